import csv
import json
from pathlib import Path

import jax
import numpy as np
import onnx
import onnxruntime
import pytest
from onnx import helper, numpy_helper

import brink_jax
import zono_jax
from zono_jax._engine import policy


def write_model(path, nodes, **weights):
    graph = helper.make_graph(
        nodes,
        "model",
        [helper.make_tensor_value_info("x", onnx.TensorProto.FLOAT, [1, 1, 2, 2])],
        [helper.make_tensor_value_info("y", onnx.TensorProto.FLOAT, [1, 2])],
        [numpy_helper.from_array(np.float32(w), name) for name, w in weights.items()],
    )
    onnx.save(
        helper.make_model(graph, opset_imports=[helper.make_opsetid("", 13)], ir_version=8), path
    )


@pytest.fixture
def files(tmp_path):
    """The model says which of the top two pixels is brighter, so a lead of d survives eps < d/2."""
    nodes = [
        helper.make_node("Flatten", ["x"], ["flat"]),
        helper.make_node("MatMul", ["flat", "w"], ["logits"]),
        helper.make_node("Softmax", ["logits"], ["y"]),
    ]
    write_model(tmp_path / "m.onnx", nodes, w=np.eye(4, 2))
    x = np.full((4, 2, 2, 1), 100, np.uint8)
    x[:, 0, 0, 0] = 200, 130, 110, 90
    np.savez(tmp_path / "d.npz", x=x, y=np.zeros(4, np.int32))
    return "m.onnx", "d.npz"


def test_a_sweep_decides_each_input_as_arithmetic_does(brink, files):
    flags = "--eps", "20/255,2/255", "--eps", "10/255", "--fail-under", 0.5
    run = brink("certify", *files, *flags, "--out", "r", "--json")
    summary = run.summary
    assert run.status == 1
    assert [summary[k] for k in ("total", "correct", "verified", "falsified")] == [4, 3, 1, 2]
    counts = [(row["verified"], row["falsified"], row["unknown"]) for row in summary["sweep"]]
    assert counts == [(3, 0, 0), (2, 1, 0), (1, 2, 0)]
    with open("r/results.csv") as file:
        verdicts = [row["verdict"] for row in csv.DictReader(file)]
    assert verdicts == ["verified", "falsified", "falsified", "misclassified"]

    arrays, x = np.load("r/arrays.npz"), np.load("d.npz")["x"] / 255
    assert arrays["verified"].tolist() == [True, False, False, False]
    np.testing.assert_allclose(arrays["margin"][:3], np.array([60, -10, -30]) / 255, atol=1e-5)
    assert arrays["counterexample_index"].tolist() == [1, 2]
    np.testing.assert_allclose(arrays["counterexample_eps"], np.array([20, 10]) / 255)
    session = onnxruntime.InferenceSession("m.onnx")
    for found, index, eps in zip(
        *(arrays[f"counterexample{key}"] for key in ("", "_index", "_eps")), strict=True
    ):
        assert np.abs(found - x[index]).max() <= eps
        assert session.run(None, {"x": found.reshape(1, 1, 2, 2)})[0].argmax() == 1
    assert Path("r/report.html").read_text().count("<img") >= 6


def test_many_inputs_are_decided_as_arithmetic_does(brink, files):
    x = np.tile(np.load("d.npz")["x"], (300, 1, 1, 1))
    np.savez("many.npz", x=x, y=np.zeros(len(x), np.int32))
    summary = brink(
        "certify", "m.onnx", "many.npz", "--eps", "20/255", "--out", "r", "--json"
    ).summary
    assert [summary[k] for k in ("correct", "verified", "falsified")] == [900, 300, 600]
    margins = np.load("r/arrays.npz")["margin"].reshape(300, 4)[:, :3]
    np.testing.assert_allclose(255 * margins, np.tile([60, -10, -30], (300, 1)), atol=1e-2)


def test_the_attack_alone_falsifies_and_proves_nothing(brink, files):
    run = brink("certify", *files, "--eps", "20/255", "--method", "attack", "--json")
    assert [run.summary[k] for k in ("verified", "falsified", "unknown")] == [0, 2, 1]


def test_bounds_that_would_take_hours_say_what_to_try_instead(brink, files, monkeypatch):
    assert "may take" not in brink("certify", *files, "--eps", 0.01).err
    monkeypatch.setattr(policy, "operations", lambda network: 1e17)
    run = brink("certify", *files, "--eps", 0.01)
    assert run.err.count("may take about") == 1
    assert "--method attack" in run.err


def test_without_labels_the_models_own_are_kept(brink, files):
    run = brink(
        "certify", *files, "--labels", "none", "--eps", "2/255", "--fail-under", 1, "--json"
    )
    assert (run.status, run.summary["correct"], run.summary["verified"]) == (0, 4, 4)


def test_nothing_is_verified_when_every_input_is_misclassified(brink, files):
    np.savez("wrong.npz", x=np.load("d.npz")["x"][:2], y=np.ones(2, np.int32))
    summary = brink("certify", "m.onnx", "wrong.npz", "--eps", 0.1, "--json").summary
    assert [summary[k] for k in ("total", "correct", "verified", "unknown")] == [2, 0, 0, 0]


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ((), "--eps is needed"),
        (("--eps", "-0.1"), "must not be negative"),
        (("--l0", "1"), "HDC models only"),
        (("--eps", "nan"), "expected numbers"),
        (("--eps", "0.1", "--method", "best"), "--method is one of"),
        (("--eps", "0.1", "--clip", "0,0.5"), "outside --clip"),
        (("--eps", "0.1", "--clip", "1"), "a low and a high"),
    ],
)
def test_bad_flags_are_named(brink, files, flags, message):
    run = brink("certify", *files, *flags)
    assert run.status == 2
    assert message in run.err


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("lambda x: jnp.arcsinh(x.ravel()[:2])", "'asinh' at"),
        ("brink_jax.black_box(lambda xs: xs.reshape(len(xs), 4)[:, :2], 2)", "black box"),
    ],
)
def test_a_model_that_cannot_be_analysed_is_refused(brink, files, body, message):
    name = f"user_{len(body)}.py"
    Path(name).write_text(f"import brink_jax\nimport jax.numpy as jnp\nf = {body}\n")
    run = brink("certify", f"{name}:f", "d.npz", "--eps", 0.1)
    assert run.status == 2
    assert message in run.err


def test_deepz_reaches_the_reference_count_and_holds_onnxruntimes_output(brink, shared):

    folder = shared / "verification"
    net, images = folder / "nets/mnist_relu_6_100.onnx", folder / "images/mnist_test.csv"
    run = brink("certify", net, images, "--eps", 0.02, "--first", 100, "--out", "r")
    summary = json.loads(Path("r/summary.json").read_text())
    assert (run.status, summary["correct"]) == (0, 99)
    assert summary["verified"] >= 31

    model, session = brink_jax.load_model(net), onnxruntime.InferenceSession(net)
    xs = (brink_jax.load_dataset(images).x[:10] / np.float32(255)).reshape(-1, *model.input_shape)
    lower, upper = jax.jit(jax.vmap(lambda x: zono_jax.bounds(model, x, x, method="interval")))(xs)
    ys = np.concatenate([session.run(None, {session.get_inputs()[0].name: x[None]})[0] for x in xs])
    assert ((lower <= ys) & (ys <= upper)).all()


@pytest.mark.slow
def test_each_method_proves_more_than_the_one_before(brink, tmp_path):
    """d is the difference of the top two pixels, and e that of the bottom two."""
    nodes = [
        helper.make_node("Flatten", ["x"], ["flat"]),
        helper.make_node("MatMul", ["flat", "v"], ["hidden"]),
        helper.make_node("Relu", ["hidden"], ["active"]),
        helper.make_node("Gemm", ["active", "w", "b"], ["y"]),
    ]
    # The margin is 0.02 + relu(d) - relu(d) + relu(e), whose first two terms need a split.
    v = np.array([[1, 1, 0], [-1, -1, 0], [0, 0, 1], [0, 0, -1]])
    write_model(tmp_path / "m.onnx", nodes, v=v, w=[[1, 0], [0, 1], [1, 0]], b=[0.02, 0])
    x = np.full((2, 2, 2, 1), 128, np.uint8)
    x[0, 0, 0] = 220  # here d is positive throughout, and only relu(e) is in doubt
    np.savez(tmp_path / "d.npz", x=x, y=np.zeros(2, np.int32))

    def verified(method):
        run = brink("certify", "m.onnx", "d.npz", "--eps", 0.1, "--method", method, "--out", method)
        assert run.status == 0, run.err
        arrays = np.load(f"{method}/arrays.npz")
        assert (arrays["margin"] <= 0.02).all()
        return arrays["verified"].tolist()

    assert [*map(verified, ("deepz", "tight", "complete"))] == [
        [False, False],
        [True, False],
        [True, True],
    ]
    assert brink("certify", "m.onnx", "d.npz", "--eps", 0.1, "--timeout", 5).status == 2
