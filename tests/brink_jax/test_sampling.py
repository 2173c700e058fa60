"""`brink certify --method sample` and `--method smooth`, on models whose answers are known."""

from pathlib import Path
from xml.etree import ElementTree

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from PIL import Image, ImageEnhance

import brink_jax
import hdc_jax
import mimicry_jax
from brink_jax._commands.certify.chunks import _warn_if_long
from brink_jax._commands.certify.sampling import _denoised
from tests.brink_jax import graphs

#: The model gives class 1 where the first feature is above 0. The last label is wrong.
ROWS = np.float32([[2, 0], [0.5, 0], [-0.995, 0], [3, 0]]), np.array([1, 1, 0, 0])
DIFFUSION = Path(__file__).parent / "diffusers"


def predict(rows):
    return np.stack([np.zeros(len(rows)), rows[:, 0]], 1)


@pytest.fixture
def files(brink):
    nodes = [graphs.node("MatMul", ["x", "w"], ["y"])]
    graphs.save(graphs.model(nodes, [None, 2], w=[[0.0, 1], [0, 0]]), Path("m.onnx"))
    np.savez("d.npz", x=ROWS[0], y=ROWS[1])
    return "certify", "m.onnx", "d.npz", "--out", "r", "--overwrite"


def test_shares_of_a_box_are_bounded_and_a_lost_sample_replays(brink, files):
    summary = brink(*files, "--method", "sample", "--eps", "0.25,1", "--json").summary
    counts = [
        [row[name] for name in ("likely", "falsified", "unknown")] for row in summary["sweep"]
    ]
    assert counts == [[3, 0, 0], [2, 1, 0]]
    assert (summary["verified"], summary["confidence"], summary["share"]) == (0, 0.999, 0.01)
    arrays = np.load("r/arrays.npz")
    assert not arrays["sweep_verified"].any()
    assert arrays["likely"].tolist() == [True, False, True, False]
    assert (arrays["share_bound"][:3] > [0, 0.25, 0.0025]).all()
    assert arrays["samples"][[0, 1, 3]].tolist() == [768, 64, 0]
    (found,) = arrays["counterexample"]
    assert -0.5 <= found[0] <= 0
    assert brink("replay", "r", "m.onnx", "--json").summary["reproduced"] == 1
    page = Path("r/report.html").read_text("utf-8")
    assert "confidence 0.999" in page
    assert "verified" not in page.partition("<h2>Summary")[0]


def test_likely_passes_a_gate_only_when_it_is_accepted(brink, files):
    asked = *files, "--method", "sample", "--eps", "1", "--fail-under", "0.5", "--junit", "j.xml"
    done = brink(*asked)
    assert done.status == 1
    assert "0 of 4 pass, since likely counts only with --accept-likely" in done.err
    faults = [each.get("message") for each in ElementTree.parse("j.xml").iter("failure")]
    assert faults[1:3] == ["likely at the confidence 0.999, which is no proof", "falsified"]
    assert brink(*asked, "--accept-likely").status == 0


def test_a_black_box_is_smoothed_and_its_radii_are_below_the_true_ones():
    model = brink_jax.black_box(predict, 2, outputs="logits")
    results = brink_jax.certify(model, ROWS, method="smooth", sigma=1, confidence=0.99)
    assert results.table.verdict.tolist() == ["likely"] * 3 + ["misclassified"]
    radii, true = results.arrays["radius"][:3], np.abs(ROWS[0][:3, 0])
    assert ((0.85 * true < radii) & (radii < true)).all()
    assert "smoothed model" in results.headline
    assert "confidence 0.99 " in results.headline
    assert not results.passed

    results = brink_jax.certify(model, ROWS, method="smooth", eps=[0.25, 0.75], sigma=1)
    assert results.arrays["sweep_likely"].sum(1).tolist() == [2, 1, 2, 0]
    assert results.table.verdict[1] == "unknown"
    assert results.summary["samples"] < 5000


@pytest.mark.slow
def test_a_regressors_tolerance_is_sampled():
    rows = np.float32([[0], [3]])
    results = brink_jax.certify(jnp.square, rows, method="sample", eps=0.5, tolerance=1)
    assert results.table.verdict.tolist() == ["likely", "falsified"]


@pytest.mark.slow
def test_natural_changes_are_the_default_for_images_and_are_told():
    def is_bright(x):
        return jnp.stack([jnp.float32(0.4), x.mean()])

    images = np.uint8([0, 110])[:, None, None, None] * np.ones((8, 8, 1), np.uint8)
    results = brink_jax.certify(is_bright, images, method="sample", share=0.02)
    assert results.headline.startswith("For natural changes, 1 of 2 inputs are likely, 1 falsified")
    assert results.table.change[1]
    (found,) = results.arrays["counterexample"]
    assert found.mean() <= 0.4
    np.testing.assert_array_equal(found, np.rint(255 * found) / np.float32(255))


def test_natural_changes_are_drawn_evenly_and_are_pillows():
    image = np.random.default_rng(0).integers(0, 256, (8, 8, 3), np.uint8)
    every, keys = hdc_jax.NaturalChanges(image.shape), jax.random.split(jax.random.key(0), 3000)
    steps = np.asarray(jax.jit(jax.vmap(every.draw, (0, None, None)))(keys, None, None))[:, :9]
    np.testing.assert_allclose(np.bincount((steps > 0).sum(1)), [0, 1000, 1000, 1000], atol=90)
    np.testing.assert_allclose((steps > 0).mean(0), 2 / 9, atol=0.03)
    assert set(steps.ravel()) == set(range(21))

    region, point = hdc_jax.NaturalChanges(image.shape, "brightness:0.5"), np.float32([10, 1, 0])
    assert region.describe(point) == "brightness −25%"
    expected = ImageEnhance.Brightness(Image.fromarray(image)).enhance(0.75)
    np.testing.assert_array_equal(region.around(image / 255)(point), np.float32(expected) / 255)


@pytest.mark.parametrize("prediction", ["epsilon", "sample"])
def test_the_denoiser_gets_noise_of_the_strength_that_it_is_told(prediction):
    class Oracle(mimicry_jax.Diffusion):
        """Its U-Net takes every image to be plain grey, and checks the scale of what is left."""

        def unet(self, x, timestep):
            alpha = np.cumprod(1 - np.linspace(1e-4, 0.02, 1000))[int(timestep)]
            noise = (x - np.float32(np.sqrt(alpha) * 0.5)) / np.float32(np.sqrt(1 - alpha))
            np.testing.assert_allclose(noise, unit, rtol=0.01, atol=1e-4)
            return noise if prediction == "epsilon" else jnp.full_like(x, 0.5)

    denoiser, unit = Oracle.__new__(Oracle), graphs.noise(4, 4, 1)
    config = mimicry_jax.DiffusionConfig(shape=(4, 4, 1), channels=(32,), prediction=prediction)
    alphas = jnp.float32(np.cumprod(1 - np.linspace(1e-4, 0.02, 1000)))
    vars(denoiser).update(config=config, alphas=alphas)
    clean = _denoised(denoiser, jnp.float32(0.25), lambda x: x, jnp.asarray(0.75 + 0.25 * unit))
    np.testing.assert_allclose(clean, 0.75, atol=1e-5)


@pytest.mark.slow
def test_a_diffusion_model_denoises_for_the_command():
    seen = []

    def record(xs):
        seen.append(xs)
        return np.tile([1.0, 0], (len(xs), 1))

    shape = brink_jax.load_generator(DIFFUSION).config.shape
    model, images = brink_jax.black_box(record, 2), np.full((1, *shape), 255, np.uint8)
    results = brink_jax.certify(
        model, images, method="smooth", eps=0.1, sigma=1, denoiser=DIFFUSION
    )
    assert "and a denoiser, 1 of 1 inputs are likely" in results.headline
    assert 0 <= seen[-1].min() < seen[-1].max() <= 1
    with pytest.raises(ValueError, match="--denoiser takes images of"):
        brink_jax.certify(model, images[:, 1:], method="smooth", denoiser=DIFFUSION)


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        ("--eps 1 --sigma 1", "--sigma applies to --method smooth only"),
        ("--eps 1 --confidence 0.9", "applies to --method sample or smooth only"),
        ("--method sample --eps 1 --confidence 99.9", "from 0.5 to below 1"),
        ("--method sample --eps 1 --share 1", "1% is 0.01"),
        ("--method sample --eps 1 --max-queries 500", "500 samples cannot show that"),
        ("--method sample", "holds no 8-bit images"),
        ("--method sample --change natural --eps 1", "--eps does not go with natural changes"),
        ("--method smooth", "needs --sigma or --eps"),
        ("--method smooth --sigma 0", "above 0"),
        ("--method smooth --sigma 1 --eps 5", "a larger --sigma"),
        ("--method smooth --eps 1 --norm linf", "--norm linf does not go with --method smooth"),
    ],
)
def test_a_question_that_sampling_cannot_answer_is_refused(brink, files, flags, cause):
    done = brink(*files, *flags.split())
    assert done.status == 2
    assert cause in done.err


def test_compare_does_not_sample(brink, files):
    done = brink("compare", "m.onnx", "m.onnx", "d.npz", "--eps", "1", "--method", "sample")
    assert (done.status, "for brink certify alone" in done.err) == (2, True)


def test_bounds_that_would_take_hours_point_to_sampling(capsys):
    _warn_if_long(1e17)
    assert "--method sample and --method smooth" in capsys.readouterr().err
