"""`brink boundary --near`, and a generator that cannot be the model's."""

import csv
from pathlib import Path

import numpy as np
import pytest

import brink_jax
from brink_jax import _bundled
from tests.mimicry_jax import toy

NAMES = ["ant", "<b>ee", "$c_$", "dog"]


@pytest.fixture
def photos():
    labels = np.arange(12) % toy.CLASSES
    styles = np.eye(toy.CLASSES)[labels] + np.random.default_rng(0).normal(0, 0.1, (12, 4))
    drawn = np.tanh(styles @ toy.BASIS.sum(0)).reshape(12, toy.SIDE, toy.SIDE, 1)
    return np.rint(127.5 * (1 + drawn)).astype(np.uint8), labels


def test_each_candidate_names_its_photo_and_classes(photos, tmp_path):
    options = {"first": 6, "target": 1, "class_names": NAMES, "out": tmp_path / "found"}
    brink_jax.boundary(toy.classifier, generator=toy.Generator(), near=photos, **options)
    arrays = np.load(tmp_path / "found/arrays.npz")
    assert arrays["index"].tolist() == [0, 2, 3, 4]
    np.testing.assert_allclose(255 * arrays["seed_images"][:, 0], photos[0][arrays["index"]])
    probabilities = toy.probabilities(arrays["image"])
    np.testing.assert_allclose(probabilities[:, 1], probabilities.max(1), atol=0.01)
    np.testing.assert_allclose(
        probabilities[range(4), [0, 2, 3, 0]], probabilities[:, 1], atol=0.01
    )
    rows = list(csv.DictReader((tmp_path / "found/results.csv").read_text().splitlines()))
    assert [rows[2][name] for name in ("index", "origin_name")] == ["3", "dog"]
    page = (tmp_path / "found/report.html").read_text("utf-8")
    assert "#3: dog (" in page
    assert "or &lt;b&gt;ee (" in page


@pytest.mark.slow
def test_a_lone_photo_gets_its_rivals_from_the_generator():
    photo = np.load(_bundled.MNIST_TEST)["x"][:1]
    results = brink_jax.boundary(_bundled.CLASSIFIER, near=photo)
    runner_up, likeliest = np.sort(results.arrays["probabilities"][0])[-2:]
    assert results.summary["found"] == 1
    assert likeliest - runner_up < 0.01


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"near": None, "first": 3}, "--first is about"),
        ({"ways": 3}, "leave out"),
        ({"near": np.ones((5, 7), np.float32)}, "no images"),
        ({"first": 1, "classes": (2, 3)}, "none of the photos"),
        ({"near": None, "class_names": ("a", "b")}, "lists 2"),
        ({"generator": toy.Generator(n_classes=3)}, "4 classes, and the generator 3"),
    ],
)
def test_refusals_name_the_cause(photos, options, cause):
    with pytest.raises(brink_jax.InputError, match=cause):
        brink_jax.boundary(
            toy.classifier, **{"generator": toy.Generator(), "near": photos} | options
        )


def test_a_headline_has_no_distance_without_seeds(brink):
    Path("mine.py").write_text(
        "from tests.mimicry_jax import toy\n"
        "generator, constant = toy.Generator(), lambda x: 0 * toy.classifier(x)\n"
    )
    done = brink(
        "boundary", "mine.py:constant", "--generator", "mine.py:generator", "--per-class", 1
    )
    assert "Found 0 of 4 boundary inputs, with" in done.out
