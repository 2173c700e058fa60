"""Models of volumes and clips, of BGR images, of segmentations, and of Torchhd's kind."""

from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import brink_jax
from tests.brink_jax import graphs
from tests.brink_jax.graphs import node


def saved(nodes, shape, **weights):
    return graphs.save(graphs.model(nodes, shape, **weights), Path("m.onnx"))


@pytest.mark.slow
def test_volumes_are_certified_and_a_counterexample_replays(brink):
    # Class 1 where the mean of a volume is above 0, which eps moves by as much.
    nodes = [node("Conv", ["x", "k"], ["t"]), node("Flatten", ["t"], ["y"])]
    path = saved(
        nodes, [None, 1, 2, 4, 5], k=np.ones((2, 1, 2, 4, 5)) * [[[[[0]]]], [[[[1 / 40]]]]]
    )
    noise = graphs.noise(3, 2, 4, 5)
    x = (
        noise
        - noise.mean((1, 2, 3), keepdims=True)
        + np.float32([0.3, 0.05, -2])[:, None, None, None]
    )
    results = brink_jax.certify(path, (x[:, None], [1, 1, 0]), eps=0.1)
    assert results.table.verdict.tolist() == ["verified", "falsified", "verified"]
    assert results.table.change[1] == "40 values, by up to 0.1"
    assert graphs.run(str(path), results.arrays["counterexample"]).argmax() == 0
    assert brink_jax.replay(results, path).summary["reproduced"] == 1
    for same in (x, x[..., None], x.reshape(3, -1)):
        others = brink_jax.certify(path, same, eps=0.1, method="sample", share=0.1).table
        assert others.label.tolist() == [1, 1, 0]
    with pytest.raises(ValueError, match="not volumes of 1×2×4×5"):
        brink_jax.certify(path, x.swapaxes(2, 3), eps=0.1)


@pytest.mark.slow
def test_volumes_are_fuzzed(brink):
    path = graphs.save(graphs.dense([None, 1, 2, 4, 5]), Path("m.onnx"))
    results = brink_jax.fuzz(path, graphs.noise(6, 1, 2, 4, 5), strategy="auto")
    before, after = (
        graphs.run(str(path), results.arrays[f"{name}_features"]).argmax(1)
        for name in ("original", "adversarial")
    )
    assert len(before) == results.summary["found"] > 0
    assert (before != after).all()
    assert brink_jax.replay(results, path).summary["reproduced"] == len(before)


@pytest.mark.parametrize("order", [(0, 4, 1, 2, 3), (0, 1, 4, 2, 3), (0, 1, 2, 3, 4)])
def test_a_clips_channels_go_where_the_model_has_them(brink, order):
    clips = np.random.default_rng(0).integers(0, 256, (2, 2, 4, 5, 3), np.uint8)
    mean, std = np.float32([0.1, 0.2, 0.6]), np.float32([1, 2, 3])
    taken = ((clips[..., ::-1] / np.float32(255) - mean) / std).transpose(order)
    path = graphs.save(graphs.dense([None, *taken.shape[1:]]), Path("m.onnx"))
    model = brink_jax.load_classifier(path, mean=mean, std=std, channels="bgr")
    x, expected = brink_jax.load_dataset(clips, scale=255).x, graphs.run(str(path), taken)
    np.testing.assert_allclose(model.outputs_of(x), expected, atol=1e-5)
    np.testing.assert_allclose(model(x[0]), expected[0], atol=1e-5)
    with pytest.raises(ValueError, match=r"--scale 255 .* or --shape 2,4,5,3"):
        brink_jax.load_dataset(clips)
    np.testing.assert_array_equal(brink_jax.load_dataset(clips, shape=(2, 4, 5, 3)).x, clips)


def test_a_model_of_bgr_images(brink):
    # It names the strongest of its channels, which are blue, green and red, less their means.
    saved([node("ReduceMean", ["x"], ["y"], axes=[1, 2], keepdims=0)], [None, 4, 4, 3])
    for name, colour in {"blue": (0, 0, 150), "green": (0, 90, 0), "red": (200, 0, 90)}.items():
        Path(f"d/{name}").mkdir(parents=True)
        for i in range(4):
            Image.new("RGB", (4, 4), colour).save(f"d/{name}/{i}.png")
    asked = (
        "certify",
        "m.onnx",
        "d",
        "--mean",
        "0/255,10.5/255,99.5/255",
        "--std",
        "1/255",
        "--json",
    )
    wrong = brink(*asked, "--eps", "0.1", "--method", "sample", "--share", "0.5").summary
    assert (wrong["correct"], "--channels bgr" in wrong["warnings"][0]) == (4, True)
    summary = brink(*asked, "--eps", "5/255,6/255", "--channels", "bgr").summary
    # Red leads blue by 200 − 99.5 − 90.
    assert [(row["verified"], row["falsified"]) for row in summary["sweep"]] == [(12, 0), (8, 4)]
    with pytest.raises(ValueError, match="needs colour images"):
        brink_jax.certify(lambda x: x, np.eye(3), eps=0.1, channels="bgr")


def segmenter(*tail):
    """A pixel's class is 0 below 0.25, 2 above 0.75, and else 1."""
    nodes = [node("Conv", ["x", "k", "b"], ["t"]), *(tail or [node("Identity", ["t"], ["y"])])]
    return saved(
        nodes, [None, 1, 4, 5], k=np.float32([-1, 0, 1]).reshape(3, 1, 1, 1), b=[0.25, 0, -0.75]
    )


@pytest.mark.slow
def test_each_pixel_of_a_segmentation_has_its_verdict(brink):
    images = np.random.default_rng(0).choice(np.uint8([10, 128, 250]), (2, 4, 5, 1))
    images[0, 1, 2], images[0, 3, 0] = 188, 70
    path = segmenter()
    np.savez("d.npz", x=images, y=np.zeros((2, 4, 5), int))
    results = brink_jax.certify(path, "d.npz", eps=0.02)
    assert results.table.verdict.tolist() == ["falsified", "verified"]
    assert results.table.pixels_verified.tolist() == [19, 20]
    assert np.argwhere(results.arrays["pixels_falsified"]).tolist() == [[0, 1, 2]]
    np.testing.assert_array_equal(results.arrays["mask"], np.digitize(images[..., 0], [64, 192]))
    found = results.arrays["counterexample"].transpose(0, 3, 1, 2)
    after = graphs.run(str(path), found).argmax(1)
    np.testing.assert_array_equal(results.arrays["counterexample_mask"], after)
    assert brink_jax.replay(results, path).summary["reproduced"] == 1
    unbroken = brink_jax.certify(path, "d.npz", eps=0.001)
    assert brink_jax.replay(unbroken, path).summary["reproduced"] == 0


def test_a_segmentation_that_cannot_be_imported_is_not_taken_for_one_label(brink):
    path = segmenter(node("Hardmax", ["t"], ["y"], axis=1))
    with pytest.raises(ValueError, match="3×4×5 is not one score for each class"):
        brink_jax.load_classifier(path)
    images = np.full((2, 4, 5, 1), 250, np.uint8)
    images[1, 0, 0] = 200
    results = brink_jax.certify(path, images, eps=0.1, method="sample")
    assert "onnxruntime" in results.summary["rules"]["runtime"]
    assert results.table.verdict.tolist() == ["likely", "falsified"]
    assert results.table.pixels_falsified.tolist() == [0, 1]


@pytest.mark.slow
def test_scores_of_another_size_are_a_mask_only_on_request(brink):
    path = segmenter(node("MaxPool", ["t"], ["y"], kernel_shape=[2, 2]))
    images, asked = np.full((1, 4, 5, 1), 250, np.uint8), {"eps": 0.1, "method": "sample"}
    with pytest.raises(ValueError, match="Give --outputs mask"):
        brink_jax.certify(path, images, **asked)
    results = brink_jax.certify(path, images, outputs="mask", **asked)
    assert results.table.verdict.tolist() == ["likely"]
    assert results.arrays["mask"].tolist() == [[[2] * 4] * 3]


@pytest.mark.slow
def test_a_module_with_tensors_of_its_librarys_own_class():
    torch = pytest.importorskip("torch")

    class Hypervector(torch.Tensor):
        """As Torchhd's: a plain `deepcopy` refuses it."""

        def new_empty(self, *args, **options):
            return torch.empty(0)

    class Centroids(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.weight = torch.nn.Parameter(torch.eye(3).as_subclass(Hypervector))
            self.flip = -torch.ones(3).as_subclass(Hypervector)

        def forward(self, x):
            return (x * self.flip) @ self.weight

    module, rows = Centroids(), graphs.noise(5, 3)
    results = brink_jax.fuzz(module, (rows, rows.argmin(1)), strategy="auto")
    assert results.summary["correct"] == results.summary["found"] == 5
    assert module.training
