import gzip
import io
import tracemalloc
import warnings

import numpy as np
import pytest

from brink_jax import InputError, _bundled, load_dataset
from brink_jax._base import limits
from brink_jax._formats.data import delimited
from brink_jax._models.pairing import check_held_out
from tests.brink_jax.damage import damaged, survivors

RNG = np.random.default_rng(0)
IMAGES = np.pad(
    RNG.integers(0, 256, (5, 3, 3), np.uint8).repeat(4, 1).repeat(4, 2), ((0, 0), (2, 2), (2, 2))
)[..., None]
LABELS = np.array([7, 2, 10, 0, 4])
ROWS = np.column_stack([LABELS, IMAGES.reshape(5, -1)])
HEADER = ["label", *(f"pixel{i}" for i in range(256))]


def text(rows, delimiter=",", end="\n"):
    return "".join(delimiter.join(map(str, row)) + end for row in rows)


def savetxt(**options):
    np.savetxt(file := io.StringIO(), ROWS, **options)
    return file.getvalue()


ERAN, KAGGLE = text(ROWS), text([HEADER, *ROWS])
FRACTIONS = [[row[0], *(f"{value / 255:.3f}" for value in row[1:])] for row in ROWS]
SAME = {
    "ERAN": ERAN,
    "Kaggle": KAGGLE,
    "no last newline": ERAN.rstrip(),
    "BOM and CRLF": "\ufeff" + text([HEADER, *ROWS], end="\r\n"),
    "BOM without header": "\ufeff" + ERAN,
    "CR": text(ROWS, end="\r"),
    "UTF-16 with tabs": text([HEADER, *ROWS], "\t").encode("utf-16"),
    "Windows code page": ("Données\n" + KAGGLE).encode("cp1252"),
    "gzip": gzip.compress(KAGGLE.encode(), mtime=0),
    "titles": "MNIST, 2024 export\nRows: 5" + "," * 256 + "\n\n" + KAGGLE,
    "sep line": "sep=;\n" + text([HEADER, *ROWS], ";"),
    "blank rows": "\n" + ERAN.replace("\n", "\n\n" + "," * 256 + "\n"),
    "comments": "# digits\n" + ERAN + "# end\n",
    "a comment with commas": "# " + "a, " * 200 + "\n" + ERAN,
    "savetxt with spaces and a header": savetxt(header=" ".join(HEADER)),
    "pandas twice": text([["Unnamed: 0.1", "Unnamed: 0", *HEADER], *([1, 1, *r] for r in ROWS)]),
    "trailing commas": text(ROWS, end=",\n"),
    "spaces after commas": text([HEADER, *ROWS], ", "),
    "quoted": text([[f'"{cell}"' for cell in row] for row in [HEADER, *ROWS]]),
    "fractions": text(FRACTIONS),
    "decimal commas": text(FRACTIONS, ";").replace(".", ","),
    "savetxt": savetxt(),
    "savetxt with header": savetxt(delimiter=",", header=",".join(HEADER)),
    "pandas": text([["", *range(257)], *([i, *row] for i, row in enumerate(ROWS))]),
    "pandas without index": text([range(257), *ROWS]),
    "id column": text([["ImageId", *HEADER], *([i, *row] for i, row in enumerate(ROWS))]),
    "label last": text([*row[1:], row[0]] for row in [HEADER, *ROWS]),
    "columns sorted by name": text(np.array(row)[np.argsort(HEADER)] for row in [HEADER, *ROWS]),
    "column of remarks": text([[*HEADER, "note"], *([*row, "checked"] for row in ROWS)]),
    "remarks in some rows": text([[*HEADER, "note"], *([*r, "odd" * (r[0] % 2)] for r in ROWS)]),
    "two files joined": text([HEADER, *ROWS[:2], HEADER, *ROWS[2:]]),
}


@pytest.fixture
def load(tmp_path):
    def run(content, **options):
        (tmp_path / "d.csv").write_bytes(content.encode() if isinstance(content, str) else content)
        return load_dataset(tmp_path / "d.csv", **options)

    return run


@pytest.mark.parametrize("form", SAME)
def test_ordinary_forms_read_as_the_clean_file(load, form):
    data = load(SAME[form])
    np.testing.assert_array_equal(data.x, IMAGES, strict=True)
    np.testing.assert_array_equal(data.y, LABELS.astype(np.int32), strict=True)
    assert data.classes is None


@pytest.mark.parametrize("header", [[], [HEADER[1:]]])
def test_images_need_no_labels(load, header):
    data = load(text([*header, *ROWS[:, 1:]]))
    np.testing.assert_array_equal(data.x, IMAGES)
    assert data.y is None


REFUSED = {
    "line 5 .*has 2.. values, but line 1 has 257": ERAN[:-100],
    "line 1 .*has 3 values|has 257 values, but line 1 has 3": "1,2,3\n" + ERAN,
    "line 2, column 3 is empty": KAGGLE.replace("7,0,0,", "7,0,,", 1),
    "line 2, column 2 holds 'nan'": KAGGLE.replace("\n7,0,", "\n7,nan,"),
    "holds '1_0'": KAGGLE.replace("\n7,0,", "\n7,1_0,"),
    "line 2 has no label": KAGGLE.replace("\n7,", "\n,"),
    "label 'seven'": KAGGLE.replace("\n7,", "\nseven,"),
    "label -1": KAGGLE.replace("\n7,", "\n-1,"),
    "label 7.5": KAGGLE.replace("\n7,", "\n7.5,"),
    "which column holds the labels": text(np.roll(ROWS, -1, axis=1)),
    "not clear which column": text(ROWS[:, :-1]),
    "--labels first, last": "1,0.5,3\n0,0.25,4\n",
    "'1,234' in line 2, column 1 could": "a;b;label\n1,234;5;cat\n",
    "'1.234' in line 2, column 1 could": "a;b;label\n1.234;5;cat\n",
    "both '1.234' in line 3.* and '0,5' in line 2": "a;b;label\n0,5;5;cat\n1.234;5;dog\n",
    "'Cat', and line 2 has 'cat.'": "0.5,1.5,Cat\n0.5,2.5,cat.\n",
    "no label, but 'N/A'": "0.5,1.5,cat\n0.5,2.5,N/A\n",
    "column 2 holds 'red'": "a,colour,b,label\n0.5,red,1,0\n",
    "line 1, column 1 holds '.'": "?,?,1.5,cat\n0.5,1.5,2.5,dog\n0.5,1.5,2.5,cat\n",
    "line 2, column 1 is empty": "a,b,c,label\n,,1.5,cat\n0.5,1.5,2.5,dog\n",
    "a header but no rows": text([HEADER]),
    "4 values, but line 1 has 2": "3.5,owl\n4.9,3,1.4,owl\n7,3.2,4.7,tit\n",
    "4 values, but line 1 has 1": "tit\nowl,4.9,3,1.4\ntit,7,3.2,4.7\n",
    "line 2 .starting '3.5'. has 2 values": "a,b,c,d,label\n3.5,?\n" + "4.9,3,1.4,1,0\n" * 2,
    "line 2, column 1 holds '#REF!'": "a,b,label\n#REF!,x,1\n4.9,3,1\n",
    "line 4 is a row of totals": "date,a,y\n1/2/24,0.5,0\n1/2/24,1.5,1\nTotal,2,1\n",
    "line 1, column 1 holds 'x'": "x,z,1.5,owl\n4.9,3,1.4,owl\n7,3.2,4.7,tit\n",
    "first column differs in every row": "ann,0.5,1.5\nbob,2.5,1.5\n",
    "last column differs in every row": "0.5,1.5,ann\n2.5,1.5,bob\n3.5,0.5,eve\n",
    "which column.*sex, lived": "sex,fare,lived\nm,7.5,0\nf,8.5,1\nm,9.5,1\n",
    "which column.*heat, busy": "date,heat,busy\n2024-01-01,0.5,1\n2024-01-02,1.5,0\n",
    "empty": "",
    "not IDX": b"\x7fELF\x02\x01\x01\x00",
    "limit of 1,000,000 columns": "0," * 1_000_002,
}


@pytest.mark.parametrize("cause", REFUSED)
def test_refusals_name_the_cause(load, cause):
    with pytest.raises(InputError, match=rf"d\.csv: .*({cause})"):
        load(REFUSED[cause])


def test_options_settle_what_the_file_leaves_open(load):
    assert load(text(np.roll(ROWS, -1, axis=1)), labels="last").y.tolist() == LABELS.tolist()
    assert load("a,kind,b\n1,3,2\n", labels="kind").x.tolist() == [[1, 2]]
    assert load("1,0.5,3\n", labels="none").x.tolist() == [[1, 0.5, 3]]
    data = load("1,0,10,20,30,40,150\n", shape=(2, 3))
    assert (data.x[..., 0].tolist(), data.y.tolist()) == ([[[0, 10, 20], [30, 40, 150]]], [1])


def test_features_with_class_names_and_file_names(load):
    content = "id;file;x;y;species\n1;a.wav;-1,5;2e3;wren\n2;b.wav;0,25;4;owl\n"
    data = load(content)
    np.testing.assert_array_equal(data.x, np.float32([[-1.5, 2000], [0.25, 4]]), strict=True)
    assert (data.y.tolist(), data.classes, data.names) == (
        [1, 0],
        ("owl", "wren"),
        ("a.wav", "b.wav"),
    )
    assert "order (x, y)" in data.rules["table"]
    assert load("0.5,1.5,caf\u00e9\n0.5,2.5,cafe\u0301\n").classes == ("caf\u00e9",)
    assert "0 owl, 1 wren" in data.rules["classes"]
    assert load(content, classes=["wren", "tit", "owl"]).y.tolist() == [0, 2]
    with pytest.raises(InputError, match="'owl' is not among"):
        load(content, classes=["wren", "tit"])


def test_remarks_are_neither_features_nor_labels(load):
    assert load("a,label,Notes\n0.5,1,torn\n1.5,0,ok\n").x.tolist() == [[0.5], [1.5]]
    assert load("a,b,comment\n0.5,0.5,ok\n1.5,1.5,ok\n").y is None
    assert load("a,b,note\n0.5,0.5,A\n1.5,1.5,C#\n").classes == ("A", "C#")
    assert load("a,note,label\n0.5,2,1\n").features == ("a", "note")


def test_a_header_of_numbers_is_told_by_its_label(load):
    for name, labels in (("class", ("owl", "wren")), ("y", (0, 1))):
        data = load(text([[400, 450, name], [0.5, 1.5, labels[0]], [2.5, 3.5, labels[1]]]))
        assert (data.features, data.y.tolist()) == (("400", "450"), [0, 1])
    assert load("0.5,1.5,y\n2.5,3.5,n\n").y.tolist() == [1, 0]


def test_input_columns_are_picked_and_ordered_by_name(tmp_path):
    path = tmp_path / "d.csv"
    path.write_text("Petal width,note,length,y,kind,more\n0.5,torn,2,1,7,\n1.5,,4,0,8,x\n")
    data = load_dataset(f"{path}:length,petal_width")
    assert (data.x.tolist(), data.y.tolist()) == ([[2, 0.5], [4, 1.5]], [1, 0])
    assert data.features == ("length", "Petal width")
    assert load_dataset(f"{path}:y,length", labels="kind").y.tolist() == [7, 8]
    assert load_dataset(f"{path}:y,length").y is None
    for source, options, cause in (
        (path, {}, "column 6 is empty.*FILE:A,B,C"),
        (f"{path}:length,height", {}, "no columns called 'height'"),
        (f"{path}:length,length", {}, "twice"),
        (f"{path}:length", {"labels": "length"}, "unpicked"),
    ):
        with pytest.raises(InputError, match=cause):
            load_dataset(source, **options)


def test_held_out_features_have_to_come_in_the_same_order(load):
    data = load("a,b,label\n0.5,1.5,0\n")
    check_held_out(data, load("a,label,b\n0.5,1,2.5\n"), "test")
    with pytest.raises(InputError, match="another order; give it as FILE:a,b"):
        check_held_out(data, load("b,a,label\n1.5,0.5,0\n"), "test")


def test_the_layout_of_colour_rows_follows_the_picture(load, shared):
    images = np.load(shared / "data/cifar10_test_1000.npz")["x"][:3]
    for stored in (images, images.transpose(0, 3, 1, 2)):
        np.testing.assert_array_equal(load(text([1, *row.ravel()] for row in stored)).x, images)
    eran = load_dataset(shared / "verification/images/cifar10_test.csv")
    np.testing.assert_array_equal(eran.x[:3], images)


@pytest.mark.parametrize("form", ["ERAN", "Kaggle", "quoted", "decimal commas", "gzip"])
def test_damage_gives_only_clear_errors(tmp_path, form):
    content = SAME[form].encode() if isinstance(SAME[form], str) else SAME[form]
    for data in survivors(load_dataset, tmp_path / "d.csv", damaged(content, 20)):
        assert len(data.x) <= 5


def test_damage_to_a_small_table_gives_only_clear_errors(tmp_path):
    content = b'title\nid;a;"b";label\n1;0,5;2;cat\n2;1e3;4;dog\n'
    assert survivors(load_dataset, tmp_path / "d.csv", damaged(content, 200))


WORDS = [f"word_{a}{b}" for a in "abcdefghijklmnop" for b in "abcdefghijklmnop"]


@pytest.mark.parametrize(
    "names", [WORDS, *([f"{s}{i}" for i in range(256)] for s in ("gene", "x"))]
)
@pytest.mark.parametrize("rows", [RNG.poisson(1, (6, 256)), RNG.random((6, 256), np.float32)])
def test_named_columns_that_are_not_pixels_are_features(load, names, rows):
    with warnings.catch_warnings(action="error"):
        data = load(text([names, *rows]))
    np.testing.assert_array_equal(data.x, np.float32(rows), strict=True)
    assert (data.y, data.features) == (None, tuple(names))


def test_the_width_of_an_image_picks_no_label_among_named_features(load):
    content = text([[*WORDS, "spam"], *RNG.poisson(1, (6, 257))])
    with pytest.raises(InputError, match="which column"):
        load(content)
    assert load(content, labels="spam").features == tuple(WORDS)
    assert load(content, labels="spam", shape=(16, 16), scale=255).x.shape == (6, 16, 16, 1)


@pytest.mark.parametrize("stem", [None, "pixel", "V", "px_"])
def test_real_pictures_need_no_telling_names(load, stem):
    digits = load_dataset(_bundled.MNIST_TEST).x[:3]
    header = [[f"{stem}{i}" for i in range(784)]] if stem else []
    with warnings.catch_warnings(action="error"):
        np.testing.assert_array_equal(load(text([*header, *digits.reshape(3, -1)])).x, digits)


@pytest.mark.parametrize(
    ("heading", "values"),
    [
        ("day", ["2024-01-01", "2024-01-01", "2024-01-02"]),
        ("on", ["1/2/24", "1/2/24", "13/2/24"]),
        ("at", ["5 Jan 2024", "5 Jan 2024", "6 Feb 2024"]),
        ("clock", ["12:30", "12:30", "9:05:01"]),
        ("patient_id", ["ann", "ann", "bob"]),
        ("sample", ["S1", "S2", "S3"]),
        ("who", [a + b for a in "abcde" for b in "abcde"]),
    ],
)
def test_dates_and_identifiers_are_not_classes_unasked(load, heading, values):
    rows = [[value, 0.5, 1.5 + i] for i, value in enumerate(values)]
    for content in (
        [[heading, "a", "b"], *rows],
        [["a", "b", heading], *(r[1:] + r[:1] for r in rows)],
    ):
        data = load(text(content))
        assert (data.y, data.features) == (None, ("a", "b"))
        assert data.rules["left_out"].startswith(f"{heading} (")
    assert load(text(content), labels=heading).classes == tuple(sorted(set(values)))
    data = load(text([[heading, "a", "b", "kind"], *([*row, "owl"] for row in rows)]))
    assert (data.classes, data.features) == (("owl",), ("a", "b"))


def test_a_last_column_headed_name_holds_labels_or_files(load):
    assert load("a,b,Name\n0.5,1.5,owl\n0.5,2.5,tit\n").classes == ("owl", "tit")
    assert load("Name,a,b\ncm,cm\nowl,0.5,1.5\nowl,0.5,2.5\n").classes == ("owl",)
    assert load("a,b,Name\n0.5,1.5,1\n0.5,2.5,0\n", labels="last").y.tolist() == [1, 0]
    data = load("a,b,Name\n0.5,1.5,a.wav\n0.5,2.5,b.wav\n")
    assert (data.y, data.names) == (None, ("a.wav", "b.wav"))


def test_a_header_of_numbers_is_not_a_sample(load):
    rows = "0.5,0.1,0.7,0.2\n0.25,0.9,0.3,0.5\n"
    with warnings.catch_warnings(action="error"):
        assert len(load("0,1,2,3\n" + rows)) == 2
        assert load("kind,400,450,500\n1,0.5,0.1,0.7\n0,0.2,0.9,0.3\n", labels="kind").y.size == 2
        assert len(load("1,2,3,4\n5,6,7,8\n", labels="none")) == 2
        assert len(load("0.1,0.2,0.4,0.9\n" + rows)) == 3
    assert load("400,450,500,550\n" + rows).features == ("400", "450", "500", "550")
    with pytest.raises(InputError, match="could be a header or a sample"):
        load("0,1,2,3\n5,1,7,2\n", labels="none")


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
@pytest.mark.parametrize("name", ["§", "°C", "Größe – µm", "½ €"])
def test_a_name_is_read_as_it_was_written(load, encoding, name):
    assert load(f"{name},b\n0.5,1.5\n".encode(encoding)).features == (name, "b")


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"1,2,3\n" * 2_000_000, "2,000,000 lines"),
        ((b"1x," * 5_000 + b"\n") * 80, "12,800,000 bytes"),
    ],
    ids=["lines", "cells"],
)
def test_a_small_gzip_is_refused_in_little_more_memory_than_its_text(
    load, monkeypatch, content, cause
):
    monkeypatch.setattr(delimited, "_SAMPLE_CELLS", 10_000)
    monkeypatch.setattr(limits, "ANY_RATIO_BYTES", 10 * len(content))
    packed = gzip.compress(content)
    tracemalloc.start()
    try:
        with pytest.raises(InputError, match=cause):
            load(packed)
        assert tracemalloc.get_traced_memory()[1] < 10 * len(content)
    finally:
        tracemalloc.stop()
