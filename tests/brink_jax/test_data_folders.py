import io
import struct
import zlib

import numpy as np
import pytest
from PIL import Image

from brink_jax import InputError, load_dataset
from tests.brink_jax.damage import damaged, survivors

RNG = np.random.default_rng(0)
GREY = RNG.integers(0, 256, (5, 6), np.uint8)
COLOUR = RNG.integers(0, 256, (5, 6, 3), np.uint8)


def encoded(image, form="PNG", **options):
    image = Image.fromarray(image) if isinstance(image, np.ndarray) else image
    image.save(file := io.BytesIO(), form, **options)
    return file.getvalue()


@pytest.fixture
def load(tmp_path):
    def run(files, **options):
        for name, content in files.items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_bytes(
                content if isinstance(content, bytes) else encoded(content)
            )
        return load_dataset(tmp_path, **options)

    return run


def test_every_way_to_store_a_grey_image_reads_the_same(load):
    files = {
        f"{mode}.png": Image.fromarray(GREY).convert(mode) for mode in ("L", "LA", "RGB", "RGBA")
    }
    palette = Image.fromarray(255 - GREY)
    palette.putpalette([255 - i for i in range(256) for _ in range(3)])
    turned = Image.Exif()
    turned[0x0112] = 6
    files |= {"palette.png": palette, "deep.PNG": GREY.astype(np.uint16) * 257}
    files |= {"a.bmp": encoded(GREY, "BMP"), "turned.png": encoded(np.rot90(GREY), exif=turned)}
    data = load(files)
    np.testing.assert_array_equal(data.x, np.stack([GREY[..., None]] * 8), strict=True)
    assert (data.y, data.rules["channels"]) == (None, "grey, since every pixel is")


def test_folders_are_classes_and_strays_are_skipped(load, tmp_path):
    strays = dict.fromkeys([".DS_Store", "README.txt", "dog/Thumbs.db", "dog/._1.png"], b"x")
    (tmp_path / "cow").mkdir()
    data = load(
        {"dog/10.png": GREY, "dog/2.png": COLOUR, "cat/a.png": GREY, ".cache/b.png": GREY} | strays
    )
    assert data.names == ("cat/a.png", "dog/2.png", "dog/10.png")
    assert (data.y.tolist(), data.classes) == ([0, 2, 2], ("cat", "cow", "dog"))
    np.testing.assert_array_equal(data.x[1:], [COLOUR, np.dstack([GREY] * 3)])
    assert data.rules["skipped"].startswith("2 that are not images")
    assert load({}, classes=["dog", "cat"]).y.tolist() == [1, 0, 0]


def test_a_folder_named_by_a_number_has_that_label(load):
    assert load({"10/a.png": GREY, "2/a.png": GREY, "07/a.png": GREY}).y.tolist() == [2, 7, 10]
    assert load({}, classes=["07", "10", "2"]).y.tolist() == [2, 0, 1]


def test_shape_resizes_and_converts(load, tmp_path):
    red = np.full((9, 4, 3), (200, 0, 0), np.uint8)
    data = load({"a.png": red, "b.png": np.full((2, 3), 7, np.uint8)}, shape=(2, 3, 1))
    np.testing.assert_array_equal(data.x, [np.full((2, 3, 1), 60), np.full((2, 3, 1), 7)])
    assert load_dataset(tmp_path / "b.png", shape=(2, 3, 3)).x.shape == (1, 2, 3, 3)


def huge_png():
    header = b"IHDR" + struct.pack(">IIBBBBB", 10**5, 10**5, 8, 0, 0, 0, 0)
    return encoded(GREY)[:12] + header + struct.pack(">I", zlib.crc32(header)) + encoded(GREY)[33:]


REFUSED = {
    "b.png is 3×6 pixels, but a.png is 5×6": {"a.png": GREY, "b.png": GREY[:3]},
    "b.png: .*truncated": {"a.png": GREY, "b.png": encoded(COLOUR)[:-40]},
    "a.png: it is not an image": {"a.png": b""},
    "a.png: it has transparent pixels": {"a.png": np.dstack([COLOUR, GREY])},
    "a.png: .*12 or fewer": {"a.png": GREY.astype(np.uint16)},
    "a.png: .*limit of 64,000,000 pixels": {"a.png": huge_png()},
    "several frames": {
        "a.gif": encoded(GREY, "GIF", save_all=True, append_images=[Image.fromarray(~GREY)])
    },
    "a.heic is in a format": {"a.heic": b"x", "b.png": GREY},
    "loose.png lies beside": {"0/a.png": GREY, "loose.png": GREY},
    "two folders down": {"set/0/a.png": GREY, "set/1/a.png": GREY},
    "are splits": {"training/0/a.png": GREY, "seg_test/0/a.png": GREY},
    "splits, not classes": {"train/a.png": GREY, "test/a.png": GREY},
    "no images. It holds d.csv": {"d.csv": b"1,2"},
}


@pytest.mark.parametrize("cause", REFUSED)
def test_refusals_name_the_file_and_the_cause(load, cause):
    with pytest.raises(InputError, match=cause):
        load(REFUSED[cause])


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("form", ["PNG", "JPEG", "BMP", "GIF", "TIFF"])
def test_damage_gives_only_clear_errors(tmp_path, form):
    survivors(load_dataset, tmp_path / "a.png", damaged(encoded(COLOUR, form), 100))


def test_a_class_has_every_image_below_its_folder(load, tmp_path):
    names = ("a/1.png", "a/2024/jan/2.png", "a/2024/jan/10.jfif", "b/x/y/z/1.png")
    data = load(dict.fromkeys(names, GREY))
    assert (data.names, data.y.tolist(), data.classes) == (names, [0, 0, 0, 1], ("a", "b"))
    (tmp_path / "a/2024/loop").symlink_to(tmp_path / "a")
    assert load({}).names == names


FILES = {f"images/{name}": GREY for name in ("1.png", "2.png", "10.png")}
LABEL_TABLES = {
    "names": "filename,label\n10.png,1\n1.png,2\n2.png,0\n",
    "stems": "id,breed\n10,1\n1,2\n2,0\n",
    "the label first": "label,id\n1,10\n2,1\n0,2\n",
    "no header": "10.png,1\n1.png,2\n2.png,0\n",
    "spaces": "10.png 1\n1.png 2\n2.png 0\n",
    "paths": "path;kind\nC:\\set\\images\\10.png;1\n./1.png;2\nimages/2.png;0\n",
    "pandas": ",file,kind\n1,10.png,1\n2,1.png,2\n10,2.png,0\n",
    "an index beside stems": ",id,label\n10,1,2\n1,2,0\n2,10,1\n",
    "stems as the index": ",kind\n10,1\n1,2\n2,0\n",
    "more columns": "My set\n\nw,file,class\n5,10.png,1\n5,1.png,2\n5,2.png,0\n5,2.png,0\n",
}


def labelled(load, tmp_path, table):
    load(FILES | {"labels.csv": table.encode("utf-8-sig")})
    return load_dataset(tmp_path / "images", labels=tmp_path / "labels.csv")


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("form", LABEL_TABLES)
def test_each_file_has_the_label_of_its_row(load, tmp_path, form):
    assert labelled(load, tmp_path, LABEL_TABLES[form]).y.tolist() == [2, 0, 1]


def test_rows_for_other_files_keep_their_class(load, tmp_path):
    data = labelled(load, tmp_path, "7.png,ant\n10.png,cat\n1.png,dog\n2.png,cat\n")
    assert (data.y.tolist(), data.classes) == ([2, 1, 1], ("ant", "cat", "dog"))


@pytest.mark.parametrize(
    ("table", "cause"),
    [
        ("1.png,0\n2.png,1\n", "no row for 1 of the inputs, such as 10.png"),
        ("1.png,0\n2.png,1\n10.png,1\n1.png,1\n", "line 1 and line 4 give 1.png different"),
        ("f,a,b\n1.png,0,1\n2.png,1,0\n10.png,1,0\n", "which column"),
        ("1.png,0\n2.png,\n10.png,1\n", "line 2 has no label"),
        ("a,b,label\n1,2,0\n2,10,1\n10,1,0\n", "both column 1 and column 2"),
        ("1\n2\n10\n", "none of its rows"),
    ],
)
def test_a_table_of_labels_that_does_not_fit_is_refused(load, tmp_path, table, cause):
    with pytest.raises(InputError, match=f"labels.csv: .*{cause}"):
        labelled(load, tmp_path, table)


def test_damage_to_a_table_of_labels_gives_only_clear_errors(load, tmp_path):
    load(FILES)
    copies = damaged(LABEL_TABLES["more columns"].encode(), 150)
    survivors(lambda p: load_dataset(tmp_path / "images", labels=p), tmp_path / "l.csv", copies)
