"""Numbers are scaled or rounded only on evidence, and what is rounded is recorded."""

import struct
import zlib
from fractions import Fraction
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import brink_jax
from brink_jax import InputError, _bundled, load_classifier, load_dataset
from brink_jax._base import limits
from brink_jax._formats.data import folder
from brink_jax._formats.data.dataset import Options
from brink_jax._formats.data.load import read_dataset
from brink_jax._models.pairing import pair
from tests.brink_jax import graphs

RNG = np.random.default_rng(0)
DIGITS = load_dataset(_bundled.MNIST_TEST).x[:6]
WAVES = np.rint(127 + 127 * np.sin(np.arange(256) / 30 + RNG.random((6, 1))))


def linear(path, shape, weights, bias):
    nodes = [graphs.node("Flatten", ["x"], ["f"]), graphs.node("Gemm", ["f", "w", "b"], ["y"])]
    model = graphs.model(nodes, [1, *shape], w=np.float32(weights), b=np.float32(bias))
    return graphs.save(model, Path(path))


NO_PIXELS = {
    "counts": RNG.integers(0, 17, (3, 8, 8)),
    "counts in a row": RNG.poisson(2, (5, 256)),
    "percentages": RNG.integers(0, 101, (3, 20, 20)),
    "small powers": RNG.uniform(0, 4e-4, (3, 20, 20)),
    "small powers and a peak": np.where(np.eye(20), 1, RNG.uniform(0, 4e-4, (3, 20, 20))),
    "fifths": RNG.integers(0, 6, (3, 256)) / 5,
    "bytes of a few channels": RNG.integers(0, 256, (3, 4, 100), np.uint8),
    "normalised pictures": (DIGITS[..., 0] / 255 - 0.13) / 0.31,
}


@pytest.mark.parametrize("kind", NO_PIXELS)
def test_other_numbers_are_used_as_they_are(kind):
    data = load_dataset(NO_PIXELS[kind])
    np.testing.assert_array_equal(data.x, np.float32(NO_PIXELS[kind]), strict=True)
    assert not data.is_image


EITHER = {
    "dark bytes": RNG.integers(0, 17, (3, 8, 8), np.uint8),
    "a grid of codes": RNG.integers(0, 11, (3, 7, 7, 3), np.uint8),
    "counts with a channel": RNG.integers(0, 200, (3, 1, 8, 8)),
    "decibels with a channel": RNG.uniform(0, 80, (3, 1, 8, 8)),
    "a row of bytes": RNG.integers(0, 256, (3, 256), np.uint8),
    "smooth signals": WAVES,
}


@pytest.mark.parametrize("kind", EITHER)
def test_what_could_be_either_is_refused_with_both_flags(kind):
    x = EITHER[kind]
    with pytest.raises(InputError, match=f"--scale 255.*--shape {x[0].size} "):
        load_dataset(x)
    assert load_dataset(x, scale=255).is_image
    flat = load_dataset(x, shape=(x[0].size,)).x
    np.testing.assert_array_equal(flat, np.float32(x).reshape(len(x), -1))


@pytest.mark.parametrize("shape", [(784,), (28, 28), (1, 28, 28)])
@pytest.mark.parametrize("form", [np.uint8, np.int64, np.float32, lambda x: np.round(x / 255, 3)])
def test_real_pictures_need_no_flag_even_one_at_a_time(shape, form):
    for digit in DIGITS:
        np.testing.assert_array_equal(load_dataset(form(digit).reshape(1, *shape)).x[0], digit)


def test_a_model_of_images_is_evidence():
    assert read_dataset(EITHER["a row of bytes"], Options(fit=(16, 16))).is_image


@pytest.mark.parametrize(
    ("x", "eps"),
    [(NO_PIXELS["counts"][:1], 0.1), (RNG.uniform(1e-4, 4e-4, (1, 1, 8, 8)), 5e-5)],
    ids=["counts", "small"],
)
def test_a_proof_is_about_the_users_values(tmp_path, x, eps):
    """The label changes once the sum has grown by a quarter of what the region allows."""
    model = linear(tmp_path / "m.onnx", x.shape[1:], [[0, 1]] * 64, [x.sum() + 16 * eps, 0])
    assert brink_jax.certify(model, x, eps=eps).summary["falsified"] == 1


def test_float_images_stay_floats_for_a_proof_and_else_their_rounding_is_recorded():
    x = RNG.random((2, 4, 5, 3), np.float32)
    exact = read_dataset(x, Options(keep_floats=True))
    np.testing.assert_array_equal(exact.x, x, strict=True)
    assert (exact.is_image, exact.rounding) == (True, 0)
    for data in (load_dataset(x, scale=1), load_dataset(exact)):
        assert data.rounding == pytest.approx(np.abs(x - data.x / 255).max(), abs=1e-7)
    assert read_dataset(DIGITS / np.float32(255), Options(keep_floats=True)).x.dtype == np.uint8


def test_the_rounding_of_each_column_covers_what_float32_loses():
    for rows in ([[0.1, 0.5], [1e9 + 0.3, 2.0]], [[2**24 + 1, 3], [2**60 + 1, 4]]):
        data = load_dataset(np.array(rows))
        lost = [
            abs(Fraction(row[0]) - Fraction(float(x)))
            for row, x in zip(rows, data.x[:, 0], strict=True)
        ]
        assert 0 < max(lost) <= data.rounding[0] <= 300
        assert data.rounding[1] == 0


def deep_png(path, values):
    """Pillow does not write 16-bit colour."""
    height, width, _ = values.shape
    rows = b"".join(b"\0" + row.astype(">u2").tobytes() for row in values)
    header = struct.pack(">IIBBBBB", width, height, 16, 2, 0, 0, 0)
    chunks = (b"IHDR" + header, b"IDAT" + zlib.compress(rows), b"IEND")
    framed = (struct.pack(">I", len(c) - 4) + c + struct.pack(">I", zlib.crc32(c)) for c in chunks)
    path.write_bytes(b"\x89PNG\r\n\x1a\n" + b"".join(framed))


def test_16_bit_files(tmp_path):
    values = RNG.integers(0, 1 << 16, (5, 6, 3), np.uint16)
    deep_png(tmp_path / "colour.png", values)
    (tmp_path / "colour.ppm").write_bytes(b"P6 6 5 65535\n" + values.astype(">u2").tobytes())
    Image.fromarray(values[..., 0]).save(tmp_path / "grey.png")
    Image.fromarray(~values[..., 0]).save(tmp_path / "grey.tif", tiffinfo={262: 0})
    for file in tmp_path.iterdir():
        data = load_dataset(file)
        moved = np.abs(data.x[0] / 255 - values[..., : data.x.shape[3]] / 65535).max()
        assert 0 < moved <= data.rounding + 1e-7 < 1.01 / 255
    deep_png(tmp_path / "colour.png", values >> 4)
    with pytest.raises(InputError, match="12 or fewer"):
        load_dataset(tmp_path / "colour.png")


def test_photos_of_another_size_are_refused_at_the_first(tmp_path, monkeypatch):
    for i in range(3):
        Image.new("RGB", (12, 9)).save(tmp_path / f"{i}.png")
    model = linear(tmp_path / "m.onnx", (3, 4, 4), np.ones((48, 2)), [0, 1])
    opened, read = [], folder.read_image
    monkeypatch.setattr(folder, "read_image", lambda file: opened.append(file) or read(file))
    with pytest.raises(InputError, match=r"0\.png: it is 9×12 pixels.* takes 4×4.*--resize"):
        brink_jax.certify(model, tmp_path, eps=0.01)
    assert len(opened) == 1


def test_an_oversized_table_is_refused_unread(tmp_path, monkeypatch):
    (tmp_path / "t.csv").write_text("a,b,label\n" + "0.5,0.25,1\n" * 100)
    monkeypatch.setattr(limits, "MAX_BYTES", 1000)
    monkeypatch.delattr(limits, "read_up_to")
    with pytest.raises(InputError, match=r"t\.csv: .*1,110 bytes .*limit.* 1,000"):
        load_dataset(tmp_path / "t.csv")


@pytest.mark.parametrize("kind", ["hdc", "classifier"])
def test_codes_and_tags_are_no_classes_to_train(brink, kind):
    Path("codes.csv").write_text("a,b,label\n0.5,0.1,100234\n0.3,0.2,900210\n")
    run = brink("train", kind, "codes.csv", "--out", "m")
    assert run.status == 2
    assert "900210 means 900,211 classes" in run.err
    assert "--class-names 100234,900210" in run.err
    assert load_dataset("codes.csv", classes=["100234", "900210"]).y.tolist() == [0, 1]
    np.savez("tags.npz", x=[[0.5], [1.5]], y=[[1, 1], [0, 1]])
    assert "2 independent tags" in brink("train", kind, "tags.npz", "--out", "m").err


def test_tags_are_labels_only_for_work_that_takes_them(tmp_path):
    tags = [[1, 1, 0], [0, 0, 0]]
    data = load_dataset(([[0.5, 1], [2, 3]], tags))
    classifier = load_classifier(
        linear(tmp_path / "m.onnx", (2,), np.ones((2, 3)), [0, 1, 2]), outputs="logits"
    )
    assert pair(classifier, data, "d", tags=True)[1].y.tolist() == tags
    with pytest.raises(InputError, match="3 independent tags"):
        pair(classifier, data, "d")
    with pytest.raises(InputError, match="2 tags, but the model has 3"):
        pair(classifier, load_dataset((data.x, [[1, 1], [0, 0]])), "d", tags=True)


def test_a_proof_covers_what_reading_rounded(tmp_path):
    """The pixels are 100.4 levels, and the label changes at 101.2: beyond one level from 100."""
    Image.fromarray(np.full((2, 2), round(100.4 * 257), np.uint16)).save(tmp_path / "a.png")
    model = linear(tmp_path / "m.onnx", (1, 2, 2), [[0, 0.25]] * 4, [101.2 / 255, 0])
    results = [brink_jax.certify(model, tmp_path / "a.png", eps=n / 255) for n in (1, 0.5)]
    assert [result.summary["verified"] for result in results] == [0, 1]
