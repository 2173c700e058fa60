"""`brink train classifier --from`, and `brink harden` on networks."""

import dataclasses

import numpy as np
import onnx
import pytest
from flax import nnx

import brink_jax
import zono_jax
from brink_jax._formats.onnx import import_network
from brink_jax._formats.onnx.training import learnt_weights, write_weights
from tests.brink_jax import graphs
from tests.brink_jax.graphs import node

RNG = np.random.default_rng(0)
Y = np.arange(64) % 2
X = (
    RNG.integers(0, 60, (64, 4, 4, 1)) + 150 * (np.arange(4) // 2 == Y[:, None])[:, None, :, None]
).astype(np.uint8)


def exported():
    """With the ways in which exporters store weights, and constants that are none."""
    bias = onnx.numpy_helper.from_array(np.zeros(2, "f"))
    nodes = [
        node("Sub", ["x", "mean"], ["centred"]),
        node("Conv", ["centred", "kernel", "ones"], ["c"]),
        node("Identity", ["ones"], ["variance"]),
        node("BatchNormalization", ["c", "scale", "shift", "average", "variance"], ["n"]),
        node("Relu", ["n"], ["r"]),
        node("Flatten", ["r"], ["flat"]),
        node("Transpose", ["rows"], ["columns"]),
        node("MatMul", ["flat", "columns"], ["product"]),
        node("Constant", [], ["bias"], value=bias),
        node("Add", ["product", "bias"], ["logits"]),
        node("Softmax", ["logits"], ["y"]),
    ]
    rng = np.random.default_rng(1)
    weights = {"kernel": rng.normal(size=(3, 1, 3, 3)) / 3, "rows": rng.normal(size=(2, 12)) / 9}
    weights["rows"] -= weights["rows"].reshape(2, 3, 4).mean(2).repeat(4, 1)
    weights |= {name: np.ones(3) for name in ("ones", "scale")}
    weights |= {name: np.zeros(3) for name in ("shift", "average")}
    return graphs.model(nodes, [1, 1, 4, 4], mean=0.5, **weights)


def scores(path, images):
    xs = images.transpose(0, 3, 1, 2) / np.float32(255)
    return np.concatenate([graphs.run(path, x[None]) for x in xs])


@pytest.fixture
def files(brink, tmp_path):
    np.savez("data.npz", x=X, y=Y)
    graphs.save(exported(), tmp_path / "net.onnx")


def test_the_file_computes_what_the_changed_network_does(tmp_path):
    file = exported()
    network = import_network(file)
    learnt = learnt_weights(file, network)
    names = [network.origin.tensors[slot][0] for slot in network.program.weights]
    assert {names[place]: inputs for place, inputs in learnt.items()} == {
        "kernel": 9,
        "ones": 1,
        "scale": 1,
        "shift": 1,
        "columns": 12,
        "bias": 1,
    }
    moved = [
        w + 0.3 * graphs.noise(*w.shape, seed=i) * (i in learnt)
        for i, w in enumerate(network.weights)
    ]
    network = dataclasses.replace(network, weights=tuple(moved))
    write_weights(tmp_path / "new.onnx", file, network)
    x = graphs.noise(1, 1, 4, 4)
    np.testing.assert_allclose(graphs.run(tmp_path / "new.onnx", x)[0], network(x[0]), atol=1e-5)
    assert "rows" not in [
        tensor.name for tensor in onnx.load(tmp_path / "new.onnx").graph.initializer
    ]


def test_an_onnx_network_learns_the_data_and_the_findings(brink, files):
    odd = np.full((1, 4, 4, 1), 255, np.uint8)
    np.savez("odd.npz", x=odd, y=1 - scores("net.onnx", odd).argmax(1))
    flags = "--method", "certified", "--eps", 0.05, "--learning-rate", 0.05, "--batch-size", 8
    flags += "--findings", "odd.npz", "--test", "data.npz", "--out", "new.onnx", "--json"
    summary = brink("train", "classifier", "data.npz", "--from", "net.onnx", *flags).summary
    assert summary["test_accuracy_before"] == np.mean(scores("net.onnx", X).argmax(1) == Y) < 1
    assert (summary["test_accuracy"], summary["findings_right"]) == (1, 1)
    shares = scores("new.onnx", X)
    assert (shares.argmax(1) == Y).all()
    np.testing.assert_allclose(shares.sum(1), 1, atol=1e-5)
    assert scores("new.onnx", odd).argmax() != scores("net.onnx", odd).argmax()


def test_what_cannot_be_written_back_is_refused(brink, files, tmp_path):
    (tmp_path / "code.py").write_text("def net(x):\n    return x.ravel()[:2]\n")
    flat = [node("Flatten", ["x"], ["y"])]
    graphs.save(graphs.model(flat, [1, 1, 4, 4]), tmp_path / "bare.onnx")
    for source, cause in (("code.py:net", "cannot write back"), ("bare.onnx", "nothing to train")):
        refused = brink("train", "classifier", "data.npz", "--from", source, "--out", "m")
        assert (refused.status, cause in refused.err) == (2, True), refused.err
    assert not (tmp_path / "m").exists()


@pytest.mark.slow
def test_harden_stores_the_network_that_it_reports_on(brink, files):
    flags = "--max-iterations", 20, "--learning-rate", 0.02, "--test", "data.npz", "--json"
    summary = brink("harden", "net.onnx", "data.npz", "--out", "hard.onnx", *flags).summary
    assert summary["accuracy_before"] < summary["accuracy_after"] == 1
    assert summary["fresh_rate_after"] < summary["fresh_rate_before"]
    assert (scores("hard.onnx", X).argmax(1) == Y).all()


@pytest.mark.slow
def test_one_of_ours_stays_one_through_fine_tuning_and_rounds_of_hardening(brink):
    rows = X.reshape(64, -1) / np.float32(100)
    np.savez("rows.npz", x=rows[:, :6], y=Y)
    brink_jax.save_model("new", zono_jax.FFNN((6,), 2, mean=1.0, rngs=nnx.Rngs(0)))
    command = "train", "classifier", "rows.npz", "--from", "new", "--out", "tuned", "--json"
    assert "normalises its own input" in brink(*command, "--mean", 1).err
    assert brink(*command, "--test", "rows.npz").summary["test_accuracy"] == 1
    flags = "--rounds", 2, "--epochs", 3, "--learning-rate", 1e-4, "--out", "hard", "--json"
    assert brink("harden", "tuned", "rows.npz", *flags).summary["accuracy_after"] == 1
    tuned, hard = map(brink_jax.load_model, ("tuned", "hard"))
    assert (type(hard), hard.mean) == (zono_jax.FFNN, (1.0,))
    assert not np.array_equal(hard.head.kernel[...], tuned.head.kernel[...])
