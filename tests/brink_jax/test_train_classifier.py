import json
import os
import subprocess
import sys

import jax
import numpy as np
import optax
import pytest
import safetensors.numpy
from flax import nnx

import brink_jax
import zono_jax
from brink_jax import _bundled
from brink_jax._commands.train.fitting import fit
from brink_jax._commands.train.plan import Plan
from brink_jax._formats.data import Dataset
from brink_jax._runner import Journal, Snapshot, recording
from zono_jax._schedule.training import Trainee


@pytest.fixture
def bars(tmp_path):
    """Noisy images in which the label says which half is brighter."""
    rng = np.random.default_rng(0)
    y = rng.integers(2, size=128)
    bright = (np.arange(10) // 5 == y[:, None])[:, None, :, None]
    x = rng.integers(0, 60, (128, 10, 10, 1)) + 150 * bright
    np.savez(tmp_path / "bars.npz", x=x.astype(np.uint8), y=y)
    return "bars.npz"


@pytest.mark.parametrize("method", ["plain", "pgd", "certified", "sabr", "mtl-ibp"])
@pytest.mark.slow
def test_each_method_learns_and_the_stored_model_is_the_trained_one(brink, bars, method):
    flags = "--method", method, *(() if method == "plain" else ("--eps", 0.1))
    flags += "--epochs", 12, "--batch-size", 16, "--test", bars, "--out", "m", "--json"
    assert brink("train", "classifier", bars, *flags).summary["test_accuracy"] == 1
    model, data = brink_jax.load_model("m"), brink_jax.load_dataset(bars)
    x = data.x / np.float32(255)
    assert (jax.jit(jax.vmap(model))(x).argmax(1) == data.y).all()
    if method == "certified":
        flags = "--eps", 0.1, "--method", "interval", "--first", 16, "--json"
        assert brink("certify", "m", bars, *flags).summary["verified"] == 16


@pytest.mark.slow
def test_mirroring_makes_left_and_right_the_same_to_the_model(brink, bars):
    def loss(*flags):
        flags += "--epochs", 12, "--batch-size", 16, "--out", "m", "--overwrite", "--json"
        return brink("train", "classifier", bars, *flags).summary["loss"]

    assert loss("--shift", 1) < 0.05
    assert loss("--mirror") > 0.6


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (("--method", "certified"), "--eps"),
        (("--eps", 0.1), "--eps goes with"),
        (("--method", "pgd", "--eps", -1), "negative"),
        (("--pgd-steps", 22), "go with --method"),
        (("--method", "pgd", "--eps", 0.1, "--share", 0.5), "--share goes with"),
        (("--method", "sabr", "--eps", 0.1, "--share", 2), "from 0 to 1"),
        (("--layout", "chw"), "--from"),
        (("--findings", "bars.npz"), "--from"),
        (("--from", _bundled.CLASSIFIER, "--architecture", "skip"), "keeps the model's layers"),
        (("--from", _bundled.CLASSIFIER), "its inputs are"),
        (("--architecture", "resnet"), "--architecture is one of"),
        (("--architecture", "convsuper"), "too small"),
        (("--activation", "gelu"), "activation"),
        (("--shift", 10), "out of sight"),
        (("--mirror", "--shape", 100), "holds no images"),
        (("--std", 0), "std must be positive"),
        (("--learning-rate", 0), "positive"),
        (("--labels", "none"), "no labels"),
        (("--test", _bundled.MNIST_TEST), "its inputs are"),
    ],
)
def test_bad_flags_are_named_and_nothing_is_written(brink, bars, tmp_path, flags, message):
    run = brink("train", "classifier", bars, "--out", "m", *flags)
    assert run.status == 2
    assert message in run.err
    assert not (tmp_path / "m").exists()


def test_the_progress_of_the_first_release_is_taken_up(tmp_path):
    data = Dataset(np.eye(4, dtype="f"), np.arange(4, dtype="i"))
    released = {"architecture": None, "activation": "relu", "method": "plain", "eps": None}
    released |= {"epochs": 3, "batch_size": 2, "learning_rate": 0.002, "mean": None, "std": None}
    model = nnx.Linear(4, 4, rngs=nnx.Rngs(0))
    weights = jax.tree.map(lambda w: w + 1, nnx.state(model))
    moments = optax.chain(optax.clip_by_global_norm(5.0), optax.adam(lambda _: 1)).init(weights)
    with recording(Journal(lambda _: tmp_path)):
        snapshot = Snapshot("training", (released | {"seed": 0}, data.x, data.y))
        snapshot.save((np.int64(6), (weights, moments), np.float64(5)))
        plan = Plan(epochs=3, batch_size=2)
        trained, figures = fit(brink_jax.Runner(), Trainee.of(model), data, "data", plan)
    np.testing.assert_array_equal(trained.kernel[...], model.kernel[...] + 1)
    assert figures["loss"] == 2.5


@pytest.mark.slow
def test_cnn7_is_stored_with_its_statistics_and_two_devices_agree_with_one(bars, tmp_path):
    def train(devices):
        flags = (
            "--architecture=cnn7 --method=certified --eps=0.05 --epochs=2 --batch-size=16 --json"
        )
        command = "train", "classifier", tmp_path / bars, "--test", tmp_path / bars, *flags.split()
        done = subprocess.run(
            [sys.executable, "-m", "brink_jax", *command, "--out", tmp_path / str(devices)],
            env=os.environ | {"JAX_PLATFORMS": "cpu", "JAX_NUM_CPU_DEVICES": str(devices)},
            capture_output=True,
            check=True,
        )
        return json.loads(done.stdout)

    one, two = train(1), train(2)
    assert (one["devices"], two["devices"], two["test_accuracy"]) == (1, 2, 1)
    assert two["loss"] == pytest.approx(one["loss"], rel=0.1)
    model, data = brink_jax.load_model(tmp_path / "2"), brink_jax.load_dataset(tmp_path / bars)
    xs = data.x / np.float32(255)
    whole = zono_jax.with_batch_statistics(model, xs).branches[0].norms[0].mean[...]
    np.testing.assert_allclose(model.branches[0].norms[0].mean[...], whole, atol=1e-4)
    assert (jax.vmap(model)(xs).argmax(1) == data.y).all()


@pytest.mark.versions
def test_a_stored_network_comes_back_whole_or_is_refused(tmp_path):
    path, x = tmp_path / "m", np.linspace(0, 1, 200, dtype="f").reshape(10, 10, 2)
    model = zono_jax.ConvSmall(
        x.shape, 3, activation="tanh", mean=(0.1, 0.2), std=0.5, rngs=nnx.Rngs(1)
    )
    brink_jax.save_model(path, model)
    np.testing.assert_array_equal(brink_jax.load_model(path)(x), model(x))

    with safetensors.safe_open(path, "np") as file:
        metadata = file.metadata()
    arrays = safetensors.numpy.load_file(path)
    assert json.loads(metadata["config"])["architecture"] == "convsmall"
    for damaged, message in [
        ({k: v for k, v in arrays.items() if k != "head.bias"}, "'head.bias' is missing"),
        (arrays | {"head.bias": np.zeros(1, "f")}, "not floats of shape"),
        (arrays | {"extra": np.zeros(1, "f")}, "'extra' is no weight"),
    ]:
        safetensors.numpy.save_file(damaged, path, metadata)
        with pytest.raises(brink_jax.InputError, match=message):
            brink_jax.load_model(path)


def test_the_bundled_classifier_is_verified_on_90_of_100_images(brink):
    flags = "--eps", 0.1, "--first", 100, "--method", "interval", "--json"
    summary = brink("certify", _bundled.CLASSIFIER, _bundled.MNIST_TEST, *flags).summary
    assert summary["verified"] >= 90
