"""IDX, NumPy, CIFAR-10 and MATLAB files, and the rules of shape, scale and labels."""

import gzip
import io
import struct
import tarfile
import zipfile

import numpy as np
import pytest
import scipy.io

from brink_jax import InputError, load_dataset
from brink_jax._base import limits
from tests.brink_jax.damage import damaged, survivors

RNG = np.random.default_rng(0)
GREY = RNG.integers(0, 256, (4, 5, 6, 1), np.uint8)
COLOUR = RNG.integers(0, 256, (4, 32, 32, 3), np.uint8)
BLOCKS = COLOUR[:, :8, :8].repeat(4, axis=1).repeat(4, axis=2)
LABELS = np.array([3, 0, 9, 1], np.uint8)


def idx(array):
    return struct.pack(f">HBB{array.ndim}I", 0, 8, array.ndim, *array.shape) + array.tobytes()


def written(write, *args, **options):
    write(file := io.BytesIO(), *args, **options)
    return file.getvalue()


def cifar(images, labels):
    return b"".join(
        bytes([y]) + b"".join(x[..., c].tobytes() for c in range(3))
        for x, y in zip(images, labels, strict=True)
    )


def tar(members):
    with tarfile.open(fileobj=(file := io.BytesIO()), mode="w") as archive:
        for name, data in members.items():
            member = tarfile.TarInfo(name)
            member.size = len(data)
            archive.addfile(member, io.BytesIO(data))
    return gzip.compress(file.getvalue(), mtime=0)


BATCHES = {f"data_batch_{i}.bin": cifar(COLOUR[:1], [i]) for i in (5, 3, 1, 2, 4)}
BATCHES["test_batch.bin"] = cifar(COLOUR, LABELS)
ARCHIVE = tar({f"cifar-10-batches-bin/{name}": data for name, data in BATCHES.items()})
SVHN = {"X": np.stack(list(COLOUR), axis=-1), "y": np.array([[3], [10], [9], [1]], np.uint8)}


@pytest.fixture
def load(tmp_path):
    def run(content, name="data", part="", **options):
        content = written(np.savez, **content) if isinstance(content, dict) else content
        content = written(np.save, content) if isinstance(content, np.ndarray) else content
        (tmp_path / name).write_bytes(content)
        return load_dataset(f"{tmp_path / name}{part}", **options)

    return run


def assert_holds(data, images):
    np.testing.assert_array_equal(data.x, images, strict=True)
    np.testing.assert_array_equal(data.y, LABELS.astype(np.int32), strict=True)


@pytest.mark.parametrize(
    ("images", "labels"),
    [
        ("t10k-images-idx3-ubyte.gz", "t10k-labels-idx1-ubyte.gz"),
        ("t10k-images-idx3-ubyte", "t10k-labels-idx1-ubyte.gz"),
        ("train-images.idx3-ubyte", "train-labels.idx1-ubyte"),
    ],
)
def test_idx_finds_its_labels(load, tmp_path, images, labels):
    def stored(array, name):
        return gzip.compress(idx(array)) if name.endswith(".gz") else idx(array)

    assert load(stored(GREY[..., 0], images), images).y is None
    (tmp_path / labels).write_bytes(stored(LABELS, labels))
    assert_holds(load_dataset(tmp_path / images), GREY)
    assert load_dataset(tmp_path / images, labels="none").y is None
    (tmp_path / labels).write_bytes(stored(LABELS[:3], labels))
    with pytest.raises(InputError, match="4 inputs but 3 labels"):
        load_dataset(tmp_path / images)


@pytest.mark.parametrize(
    ("stored", "images", "rule"),
    [
        (GREY[..., 0], GREY, "0–255"),
        (GREY.transpose(0, 3, 1, 2), GREY, "CHW"),
        (GREY / 255, GREY, "0–1"),
        ((GREY / 255).astype(np.float16), GREY, "0–1"),
        (GREY.astype(">i4"), GREY, "0–255"),
        (GREY > 99, np.uint8(255) * (GREY > 99), "0–1"),
        (np.asfortranarray(COLOUR), COLOUR, "HWC"),
        (COLOUR.transpose(0, 3, 1, 2).astype(np.float32), COLOUR, "CHW"),
        (BLOCKS.reshape(4, -1) / 255, BLOCKS, "32×32×3"),
    ],
)
def test_scale_and_layout_are_settled_and_told(load, stored, images, rule):
    data = load({"x": stored, "y": LABELS})
    assert_holds(data, images)
    assert rule in str(data.rules)


def test_options_override_the_rules(load):
    dark, wide = (GREY > 99).astype(np.float32), RNG.integers(0, 256, (2, 3, 5, 3), np.uint8)
    np.testing.assert_array_equal(load(dark, scale=255).x, dark)
    np.testing.assert_array_equal(load(dark.astype(np.uint8), scale=1).x, 255 * dark)
    np.testing.assert_array_equal(load(wide, layout="chw").x, wide.transpose(0, 2, 3, 1))
    np.testing.assert_array_equal(
        load(GREY, shape=(30,)).x, np.float32(GREY.reshape(4, 30)), strict=True
    )
    rounded = load(np.full((1, 2, 2), 0.25), scale=1)
    assert (rounded.x.max(), "rounded" in rounded.rules["rounding"]) == (64, True)


@pytest.mark.parametrize("width", [4, 617, 784])
def test_rows_that_are_not_pixels_are_features(load, width):
    rows = RNG.normal(size=(3, width))
    np.testing.assert_array_equal(load(rows).x, rows.astype(np.float32), strict=True)


def test_the_arrays_of_an_npz(load, tmp_path):
    keras = {"x_train": COLOUR, "y_train": LABELS[::-1], "x_test": GREY, "y_test": LABELS}
    assert_holds(load(keras, part=":test"), GREY)
    assert_holds(load({"images": GREY, "labels": LABELS[:, None]}), GREY)
    assert_holds(load({"X": GREY, "Y": np.eye(10)[LABELS]}), GREY)
    assert_holds(load({"a": GREY, "b": LABELS}, part=":a", labels="b"), GREY)
    np.save(tmp_path / "y.npy", LABELS)
    assert_holds(load(GREY, labels=tmp_path / "y.npy"), GREY)
    named = load({"x": GREY, "y": np.array([b"b", b"a", b"b", b"c"])})
    assert (named.y.tolist(), named.classes) == ([1, 0, 1, 2], ("a", "b", "c"))
    assert (len(named.first(3)), named.first(3).y.tolist()) == (3, [1, 0, 1])


@pytest.mark.parametrize(
    "names", ["x_{} y_{}", "{}_images {}_labels", "{}X {}Y", "data_{} labels_{}"]
)
def test_an_array_that_is_picked_brings_its_own_labels(load, names):
    train, test = (names.format(split, split).split() for split in ("train", "test"))
    arrays = dict(zip(train + test, (COLOUR, LABELS[::-1], GREY, LABELS), strict=True))
    assert_holds(load(arrays | {"y": LABELS[::-1]}, part=f":{test[0]}"), GREY)


@pytest.mark.parametrize("content", ["3\n0\n9\n1\n", "kind\r\n3\r\n0\r\n9\r\n1"])
def test_labels_in_a_column_of_their_own(load, tmp_path, content):
    (tmp_path / "y.csv").write_text(content)
    assert_holds(load(GREY, labels=tmp_path / "y.csv"), GREY)


@pytest.mark.parametrize(
    "signals",
    [
        RNG.normal(size=(20, 128, 3)),
        RNG.normal(size=(2, 32, 32)),
        RNG.random((4, 2, 8), np.float32),
        RNG.integers(-2000, 2000, (3, 6, 50), np.int16),
    ],
)
def test_signals_with_channels_stay_as_they_are(load, signals):
    np.testing.assert_array_equal(load(signals).x, np.float32(signals), strict=True)
    rows = signals.reshape(len(signals), -1)
    np.testing.assert_array_equal(load(rows, shape=signals.shape[1:]).x, np.float32(signals))


def test_cifar10_as_an_archive_a_folder_and_a_batch(load, tmp_path):
    assert_holds(load(ARCHIVE, part=":test"), COLOUR)
    assert load(ARCHIVE, part=":train").y.tolist() == [1, 2, 3, 4, 5]
    assert_holds(load(BATCHES["test_batch.bin"], "test_batch.bin"), COLOUR)
    assert_holds(load_dataset(f"{tmp_path}:test"), COLOUR)
    like_idx = b"\0\0\x08\x03" + BATCHES["test_batch.bin"][4:]
    assert load(like_idx, "test_batch.bin").x.shape == COLOUR.shape


@pytest.mark.parametrize("compress", [False, True])
def test_svhn_calls_zero_ten(load, compress):
    assert_holds(load(written(scipy.io.savemat, SVHN, do_compression=compress)), COLOUR)


def claiming(shape):
    header = {"descr": "|u1", "fortran_order": False, "shape": shape}
    return written(np.lib.format.write_array_header_1_0, header)


def zipped(name, content):
    with zipfile.ZipFile(file := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr(name, content)
    return file.getvalue()


REFUSED = {
    "truncated: its header announces 120": idx(GREY)[:-1],
    "more than the 120 bytes": idx(GREY) + b"\0",
    "truncated within its header": idx(GREY)[:7],
    "damaged or truncated": gzip.compress(idx(GREY))[:-9],
    "file of labels": idx(LABELS),
    "would decode to 1,000,000,000,000,000,000 ": struct.pack(">HBB3I", 0, 8, 3, *[10**6] * 3),
    "would decode to 1,000,000,000,000 ": claiming((10**6, 10**6)),
    "would decode to 1,000,000,000 ": zipped("x.npy", claiming((10**6, 1000))),
    "pickled Python objects": np.array([{}, {}]),
    "empty array": np.zeros((0, 4)),
    "without NumPy arrays": zipped("0/a.png", b""),
    "which of its arrays": {"x_train": GREY, "x_test": GREY},
    "both x and images": {"x": GREY, "images": GREY},
    "input 1 holds NaN": np.array([[0], [np.nan]]),
    "too large for float32": np.array([[1e300]]),
    "not normalised": GREY / 127.5 - 1,
    "not 8-bit levels": RNG.random((2, 5, 5, 3)),
    "--data-layout": np.zeros((2, 3, 5, 3)),
    "one colour image": COLOUR[0],
    "Expected rows": np.zeros(5),
    "not one-hot": {"x": GREY, "y": np.full((4, 2), 0.5)},
    "label nan": {"x": GREY, "y": np.full(4, np.nan)},
    ":train or :test": ARCHIVE,
    "MATLAB 7.3": b"MATLAB 7.3 MAT-file".ljust(124) + b"\0\x02IM",
    "X is not plain numbers": written(scipy.io.savemat, {"X": np.array([[1], [2, 3]], object)}),
}


@pytest.mark.parametrize("cause", REFUSED)
def test_refusals_name_the_file_and_the_cause(load, cause):
    with pytest.raises(InputError, match=f"data: .*{cause}"):
        load(REFUSED[cause])


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"shape": (6, 5)}, "are 5×6×1, and not"),
        ({"shape": (7,)}, "30 values"),
        ({"shape": (0, 1)}, "--shape is"),
        ({"scale": 2}, "1 or 255"),
        ({"scale": 1}, "outside 0–1"),
        ({"layout": "whc"}, "hwc or chw"),
        ({"labels": "lost.npy"}, "not a file"),
        ({"part": ":test"}, "no parts"),
    ],
)
def test_options_that_do_not_fit_are_refused(load, options, cause):
    with pytest.raises(InputError, match=cause):
        load(GREY, **options)


def test_a_compressed_bomb_is_refused(load, monkeypatch):
    monkeypatch.setattr(limits, "ANY_RATIO_BYTES", 1 << 16)
    zeros = np.zeros((32, 32, 3, 1000), np.uint8)
    for content, name, part in [
        (gzip.compress(b"0," * 2_000_000), "d.csv", ""),
        (gzip.compress(zeros.tobytes()), "d.bin.gz", ""),
        (gzip.compress(idx(zeros)), "d", ""),
        (tar({"other": zeros.tobytes()}), "d", ":test"),
        (written(np.savez_compressed, x=zeros), "d", ""),
        (written(scipy.io.savemat, {"X": zeros}, do_compression=True), "d", ""),
    ]:
        with pytest.raises(InputError, match="would decode to"):
            load(content, name, part)


SMALL_MAT = {"X": SVHN["X"][:2, :2], "y": SVHN["y"]}
FILES = {
    "idx": idx(GREY),
    "idx.gz": gzip.compress(idx(GREY), mtime=0),
    "npy": written(np.save, GREY[:1]),
    "npz": written(np.savez_compressed, x=GREY, y=LABELS),
    "mat": b"MATLAB 5.0".ljust(116) + written(scipy.io.savemat, SMALL_MAT)[116:],
    "z.mat": b"MATLAB 5.0".ljust(116)
    + written(scipy.io.savemat, SMALL_MAT, do_compression=True)[116:],
    "bin": BATCHES["data_batch_1.bin"],
    "tar.gz": ARCHIVE,
}


@pytest.mark.parametrize("suffix", FILES)
def test_damage_gives_only_clear_errors(tmp_path, suffix):
    def read(path):
        return load_dataset(f"{path}:test" if suffix == "tar.gz" else path)

    results = survivors(read, tmp_path / f"d.{suffix}", damaged(FILES[suffix], 200))
    # These formats have checksums, so whatever is accepted has to be the original.
    original = {"idx.gz": GREY, "npz": GREY, "tar.gz": COLOUR}.get(suffix)
    for data in results:
        assert original is None or np.array_equal(data.x, original)
