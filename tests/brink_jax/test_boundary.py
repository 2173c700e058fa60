import jax
import numpy as np
import onnxruntime
import pytest
import scipy.special
from PIL import Image

import mimicry_jax
from brink_jax import _bundled, load_model


@pytest.fixture
def point(shared):
    return shared / "verification/nets/mnist_convSmallRELU__Point.onnx"


def replay(network, images):
    session = onnxruntime.InferenceSession(network)
    feeds = ({session.get_inputs()[0].name: x.reshape(1, 1, 28, 28)} for x in images)
    return scipy.special.softmax(np.concatenate([session.run(None, f)[0] for f in feeds]), axis=1)


def test_saved_candidates_replay_in_onnxruntime(brink, point, tmp_path):
    flags = ("--per-class", 1, "--max-queries", 300, "--judge", _bundled.CLASSIFIER)
    summary = brink("boundary", point, *flags, "--out", "found", "--json").summary
    arrays = np.load("found/arrays.npz")
    saved = [np.asarray(Image.open(p)) for p in sorted(tmp_path.glob("found/images/*.png"))]
    images = np.array(saved) / np.float32(255)
    np.testing.assert_array_equal(images, arrays["image"][..., 0])

    probabilities = replay(point, images)
    np.testing.assert_allclose(probabilities, arrays["probabilities"], atol=1e-4)
    ideal = (np.eye(10) + np.eye(10)[arrays["target"]]) / 2
    median = np.median(np.linalg.norm(probabilities - ideal, axis=1))
    assert summary["found"] == 10
    assert summary["median_boundary_distance"] == pytest.approx(median, abs=1e-4)
    assert median <= 0.005

    second = jax.vmap(load_model(_bundled.CLASSIFIER))(arrays["image"]).argmax(1)
    assert summary["model_labelled_origin"] == pytest.approx(np.mean(second == np.arange(10)))


def test_the_bundled_generator_draws_varied_digits_of_the_class_asked_for(point):
    generator, labels = load_model(_bundled.GENERATOR), np.arange(1000) % 10
    z = np.random.default_rng(0).standard_normal((1000, generator.z_dim))
    images = np.asarray(
        jax.jit(jax.vmap(lambda z, c: mimicry_jax.to_pixels(generator(z, c))))(z, labels)
    )
    assert np.mean(replay(point, images).argmax(1) == labels) >= 0.95
    real = np.load(_bundled.MNIST_TRAIN)
    for digit in range(10):
        variance = (real["x"][real["y"] == digit] / 255).var(0).sum()
        assert images[labels == digit].var(0).sum() > 0.7 * variance


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        (("--classes", "3,12"), "share classes 0 to 9"),
        (("--classes", "3"), "two classes"),
        (("--classes", "3,4.5"), "whole numbers"),
        (("--classes", "3,4", "--target", "5"), "--target 5"),
        (("--strategy", "best"), "'best'"),
        (("--fit", "squeeze"), "'squeeze'"),
        (("--psi", "nan"), "--psi"),
        (("--generator", _bundled.CLASSIFIER), "no generator"),
    ],
)
def test_bad_flags_are_refused(brink, tmp_path, flags, cause):
    refused = brink("boundary", _bundled.CLASSIFIER, *flags)
    assert refused.status == 2
    assert cause in refused.err
    assert not list(tmp_path.iterdir())


def test_the_bundled_generator_is_for_mnist_only(brink, shared):
    refused = brink("boundary", shared / "verification/nets/cifar10_small.onnx")
    assert refused.status == 2
    assert "--generator" in refused.err


def test_the_cifar10_generator_draws_varied_images_of_the_class_asked_for(shared):
    generator, labels = load_model(_bundled.CIFAR10_GENERATOR), np.arange(200) % 10
    z = np.random.default_rng(0).standard_normal((200, generator.z_dim))
    draw = jax.vmap(lambda g, z, c: mimicry_jax.to_pixels(g(z, c)), (None, 0, 0))
    images = np.asarray(jax.jit(draw)(generator, z, labels))
    inputs = (images - [0.485, 0.456, 0.406]) / [0.229, 0.224, 0.225]
    session = onnxruntime.InferenceSession(shared / "models/cifar10_resnet20.onnx")
    feeds = ({session.get_inputs()[0].name: np.float32(x.transpose(2, 0, 1)[None])} for x in inputs)
    assert np.mean([session.run(None, feed)[0].argmax() for feed in feeds] == labels) >= 0.6
    real = np.load(shared / "data/cifar10_train_2000.npz")
    for label in range(10):
        variance = (real["x"][real["y"] == label] / 255).var(0).sum()
        assert images[labels == label].var(0).sum() > 0.4 * variance
