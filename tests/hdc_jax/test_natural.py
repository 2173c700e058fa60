"""Natural changes beside Pillow's, and the search for the mildest."""

import io

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from PIL import Image, ImageDraw, ImageEnhance, ImageFilter

import hdc_jax
from hdc_jax._fuzzing import changes
from tests.hdc_jax import plain

HEIGHT, WIDTH = 37, 50
_rng = np.random.default_rng(0)
_coarse = Image.fromarray(_rng.integers(0, 256, (7, 9, 3), np.uint8)).resize((WIDTH, HEIGHT))
PHOTO = np.clip(_coarse + _rng.normal(0, 8, (HEIGHT, WIDTH, 3)), 0, 255).astype(np.uint8)
BILINEAR = Image.Resampling.BILINEAR


def affine(image, scale=1.0, right=0, down=0):
    x, y = WIDTH / 2 * (1 - 1 / scale) - right, HEIGHT / 2 * (1 - 1 / scale) - down
    return image.transform(
        image.size, Image.Transform.AFFINE, (1 / scale, 0, x, 0, 1 / scale, y), BILINEAR
    )


def occluded(image, side, direction):
    y, x = [(2, 2), (1, 1), (1, 3), (3, 1), (3, 3)][direction]
    left, top = WIDTH * x // 4 - side // 2, HEIGHT * y // 4 - side // 2
    ImageDraw.Draw(image).rectangle((left, top, left + side - 1, top + side - 1), "#808080")
    return image


def saved(image, quality, _):
    image.save(file := io.BytesIO(), "JPEG", quality=int(quality))
    return Image.open(file)


#: Pillow's change, and how far ours may be from it, at most and on average, in levels.
PILLOW = {
    "brightness": (
        lambda image, s, d: ImageEnhance.Brightness(image).enhance(1 + s * (-1) ** d),
        1,
        0.1,
    ),
    "contrast": (
        lambda image, s, d: ImageEnhance.Contrast(image).enhance(1 + s * (-1) ** d),
        1,
        0.1,
    ),
    "blur": (lambda image, s, _: image.filter(ImageFilter.GaussianBlur(float(s))), 5, 0.5),
    "rotation": (lambda image, s, d: image.rotate(s * (-1) ** d, BILINEAR), 1, 0.6),
    "translation": (
        lambda image, s, d: affine(image, 1, *[(s, 0), (-s, 0), (0, s), (0, -s)][d]),
        0,
        0,
    ),
    "zoom": (lambda image, s, d: affine(image, 1 + s * (-1) ** d), 1, 0.6),
    "occlusion": (occluded, 0, 0),
    "jpeg": (saved, 8, 0.8),
}


def changed(kind, size, x):
    table = changes.strengths(kind, size, x.shape)
    draws = _rng.integers(0, 2**16, x.shape).astype(np.int32)
    apply = jax.jit(changes.Changes({kind: table}).apply)
    return table, lambda *setting: np.asarray(
        apply(x.astype(np.int32), *np.array(setting)[:, None], draws)
    )


@pytest.mark.parametrize(("kind", "mode"), [*((k, "RGB") for k in PILLOW), ("jpeg", "L")])
def test_a_change_is_pillows(kind, mode):
    image = Image.fromarray(PHOTO).convert(mode)
    x, (reference, most, mean) = np.atleast_3d(image), PILLOW[kind]
    table, ours = changed(kind, "2.5" * (kind == "blur"), x)
    np.testing.assert_array_equal(ours(0, 0), x)
    for step in (7, 13, 20):
        for direction in range(len(changes.KINDS[kind])):
            theirs = np.atleast_3d(reference(image.copy(), table[step], direction))
            errors = np.abs(ours(step, direction) - theirs)
            # A pixel on the very edge of the black may fall to either side.
            assert np.quantile(errors, 0.99) <= most
            assert errors.mean() <= mean
            assert np.abs(theirs.astype(int) - x).mean() > 2 * mean


def test_noise_is_as_strong_as_pillows():
    _, ours = changed("noise", "20", np.full((100, 100, 1), 128))
    theirs = np.asarray(Image.effect_noise((500, 500), 10))
    shares = [0.05, 0.25, 0.5, 0.75, 0.95]
    np.testing.assert_allclose(
        np.quantile(ours(10, 0), shares), np.quantile(theirs, shares), atol=1.5
    )


def test_shrinking_finds_the_mildest_change_alone_or_mixed():
    def darker_than(limit, x):
        return jnp.stack([x.mean(), limit])

    def search(limit, key):
        options = {"strategy": "brightness,occlusion:6,contrast:0.1", "shrink": True}
        return hdc_jax.fuzz(key, jax.tree_util.Partial(darker_than, limit), x, **options)

    x = np.full((8, 8, 1), 250, np.uint8)
    # Brightness alone reaches 150, a square alone 181.4, and both 108.4.
    limits = np.array([222, 170, 130, 100], np.float32) / 255
    result = jax.device_get(jax.jit(jax.vmap(search))(limits, plain.keys(4)))
    words = [jax.tree.map(lambda rows, i=i: rows[i], result).describe() for i in range(4)]
    assert [words[0], words[1], words[3]] == ["brightness −12%", "brightness −34%", ""]
    np.testing.assert_array_equal(result.found, [True, True, True, False])
    np.testing.assert_array_equal(result.adversarial[0], np.full_like(x, 220))
    np.testing.assert_array_equal(result.alone["occlusion"], [4, np.nan, np.nan, np.nan])
    assert np.isnan(result.alone["contrast"]).all()
    side, dimming = (result.changes[kind][0][2] for kind in ("occlusion", "brightness"))
    assert result.adversarial[2].mean() < 130
    for milder_side, milder_dimming in ((side - 1, dimming), (side, dimming - 0.02)):
        assert (250 - 122 * milder_side**2 / 64) * (1 - milder_dimming) > 129
