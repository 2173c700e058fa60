"""`brink boundary` with generators from the user's code, and its modes, on small models."""

import csv
from pathlib import Path

import numpy as np
import pytest

from brink_jax._commands.boundary.generators import open_generator
from tests.mimicry_jax import toy

CODE = """
import jax.numpy as jnp
from tests.mimicry_jax import toy

classifier, styled = toy.classifier, toy.Generator()


class Plain:
    z_dim, n_classes = 11, toy.CLASSES

    def __init__(self, change=lambda image: image):
        self.change = change

    def __call__(self, z, c):
        return self.change(styled.synthesize(jnp.tile(c + 0.3 * z[-4:], (toy.STYLES, 1))))


plain, unit = Plain(), Plain(lambda image: (image + 1) / 2)
flat, broken = Plain(jnp.ravel), Plain(lambda image: image.missing)
lost = Plain(lambda image: jnp.nan * image)
"""
TORCH = """
import torch
from tests.mimicry_jax import toy


class Plain(torch.nn.Module):
    z_dim, c_dim = toy.CLASSES, toy.CLASSES

    def __init__(self):
        super().__init__()
        self.basis, self.drop = torch.nn.Parameter(torch.tensor(toy.BASIS)), torch.nn.Dropout()

    def forward(self, z, c):
        return self.draw((c + 0.3 * z)[:, None].repeat(1, toy.STYLES, 1))

    def draw(self, w):
        flat = self.drop(torch.einsum("nsc,scp->np", w, self.basis))
        return flat.tanh().reshape(-1, 1, toy.SIDE, toy.SIDE)


class Styled(Plain):
    def mapping(self, z, c, truncation_psi=1):
        return (c + 0.3 * truncation_psi * z)[:, None].repeat(1, toy.STYLES, 1)

    def synthesis(self, w, noise_mode="random"):
        return self.draw(w if noise_mode == "const" else w + torch.randn_like(w))


plain, styled = Plain(), Styled()
"""


@pytest.fixture
def boundary(brink):
    Path("mine.py").write_text(CODE)
    Path("theirs.py").write_text(TORCH)

    def run(generator, *flags):
        common = ("--max-queries", 200, "--per-class", 3, "--out", "found", "--json")
        return brink("boundary", "mine.py:classifier", "--generator", generator, *common, *flags)

    return run


def replayed():
    """The saved arrays, once each candidate's classes are seen to be its likeliest."""
    arrays = np.load("found/arrays.npz")
    tied = np.column_stack([arrays["origin"], arrays.get("targets", arrays["target"])])
    probabilities = toy.probabilities(arrays["image"])
    likeliest = probabilities.argsort(1)[:, -tied.shape[1] :]
    np.testing.assert_array_equal(np.sort(likeliest), np.sort(tied))
    distance = np.linalg.norm(probabilities - np.eye(toy.CLASSES)[tied].mean(1), axis=1)
    np.testing.assert_allclose(arrays["distance"], distance, atol=1e-5)
    assert np.median(distance) < 0.03
    return arrays


def test_coverage_reaches_every_rival(boundary):
    summary = boundary("mine.py:styled", "--coverage").summary
    arrays = replayed()
    assert len(set(zip(arrays["origin"], arrays["target"], strict=True))) == 12
    assert summary["label_coverage"] == pytest.approx(1)
    assert summary["distinct_images"] == len(np.unique(arrays["image"], axis=0)) == 12


def test_three_classes_tie_with_a_generator_that_has_no_styles(boundary):
    summary = boundary("mine.py:plain", "--ways", 3).summary
    arrays = replayed()
    assert (summary["found"], summary["warnings"]) == (12, [])
    row = next(csv.DictReader(Path("found/results.csv").read_text().splitlines()))
    assert row["targets"].split() == [str(c) for c in arrays["targets"][0]]


@pytest.mark.parametrize("name", ["plain", "styled"])
def test_a_pytorch_generator(boundary, name):
    pytest.importorskip("torch")
    summary = boundary(f"theirs.py:{name}", "--psi", 0.5).summary
    arrays = replayed()
    assert (summary["found"], summary["warnings"]) == (12, [])
    if name == "styled":
        noise = arrays["styles"][:, 0, 0] - np.eye(toy.CLASSES)[arrays["origin"]]
        assert noise.std() == pytest.approx(0.15, rel=0.3)


def test_images_in_the_wrong_range_bring_a_warning(boundary):
    assert "2 * image - 1" in open_generator("mine.py:unit", None, "")[1][0]


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        (("mine.py:Plain",), "is a class"),
        (("mine.py:classifier",), "z_dim"),
        (("mine.py:absent",), "absent"),
        (("mine.py:flat",), "(height, width, colours)"),
        (("mine.py:broken",), "AttributeError"),
        (("mine.py:lost",), "NaN"),
        (("cifar",), "mnist, cifar10, FILE or module:name"),
        (("mine.py:styled", "--ways", 5), "--ways 5"),
        (("mine.py:styled", "--ways", 3, "--target", 1), "--classes"),
        (("mine.py:styled", "--coverage", "--dynamic"), "--dynamic"),
    ],
)
def test_refusals_name_the_cause(boundary, flags, cause):
    refused = boundary(*flags)
    assert (refused.status, cause in refused.err) == (2, True), refused.err
