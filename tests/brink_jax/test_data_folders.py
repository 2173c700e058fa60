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
    "two folders down": {"test/0/a.png": GREY},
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
