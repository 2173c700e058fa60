"""Lone outputs, and heads that are dropped: verdicts are about the model's own decision."""

import csv
from pathlib import Path

import numpy as np
import pytest

from brink_jax import InputError, black_box, load_classifier
from tests.brink_jax import graphs
from tests.brink_jax.graphs import node

QUICK = ("--eps", 0.5, "--method", "interval")


def chain(*operators, **weights):
    """`x @ w`, and then each operator, with the weight of its name if there is one."""
    names = [f"t{i}" for i in range(len(operators))] + ["y"]
    nodes = [node("MatMul", ["x", "w"], names[:1])]
    for operator, before, after in zip(operators, names, names[1:], strict=False):
        nodes.append(node(operator, [before] + [operator] * (operator in weights), [after]))
    return graphs.save(graphs.model(nodes, [1, 2], **weights), Path("m.onnx"))


def certify(brink, model, x, y, *flags):
    np.savez("d.npz", x=np.float32(x), y=y)
    done = brink("certify", model, "d.npz", "--out", "o", "--overwrite", *flags)
    assert done.status == 0, done.err
    with open("o/results.csv") as file:
        return [row["verdict"] for row in csv.DictReader(file)], done.out.splitlines()[0], done.err


@pytest.mark.parametrize(
    ("operators", "weights"),
    [
        (("Sigmoid", "Mul", "Add"), {"Mul": 0.9, "Add": 0.05}),
        (("Tanh", "Add", "Mul", "Relu"), {"Add": 1.0, "Mul": 0.5}),
    ],
)
def test_the_graph_shows_that_a_lone_output_is_a_probability(brink, operators, weights):
    path = chain(*operators, w=[[3.0], [1]], **weights)
    assert graphs.run(path, np.float32([[-0.4, -0.4]])) < 0.5
    verdicts, headline, said = certify(brink, path, [[0.1, 0.1], [1, 1]], [1, 1], *QUICK)
    assert (verdicts, "threshold" in headline + said) == (["falsified", "verified"], False)


def test_a_lone_output_of_no_known_range_needs_its_threshold(brink):
    Path("m.py").write_text("def f(x):\n    return (0.3 * x[0] + 0.2 * x[1] + 0.1)[None]\n")
    x = [[1.2, 0]]
    for model in ("m.py:f", chain("Add", w=[[0.3], [0.2]], Add=0.1)):
        assert certify(brink, model, x, [1], *QUICK, "--outputs", "logits")[0] == ["verified"]
        done = brink("certify", model, "d.npz", *QUICK, "--fail-under", 1)
        assert (done.status, "--threshold" in done.err) == (2, True)


def test_a_probability_that_nothing_proves_is_no_guess(brink):
    Path("m.py").write_text("import jax.numpy as np\nf = lambda x: np.sin(x[:1]) ** 2\n")
    with pytest.raises(InputError, match="--threshold"):
        load_classifier("m.py:f").for_inputs((2,))
    x = np.float32([[0.2, 0.3], [0.4, 0]])
    with pytest.raises(InputError, match="--threshold"):
        black_box(lambda xs: xs[:, :1], 2).on_batch(x)
    box = black_box(lambda xs: xs[:, :1], 2, threshold=0.3)
    assert box.on_batch(x).argmax(1).tolist() == [0, 1]


@pytest.mark.parametrize(
    ("head", "method"),
    [
        (("Softmax",), "deepz"),
        (("Softmax",), "complete"),
        (("LogSoftmax",), "interval"),
        (("Softmax", "Log"), "interval"),
        (("Sigmoid",), "interval"),
    ],
)
def test_a_lead_that_the_head_rounds_away_proves_nothing(brink, head, method):
    is_lone = head == ("Sigmoid",)
    path = chain(*head, w=np.array([[0, 1e-6], [0, 0]])[:, int(is_lone) :])
    tied = graphs.run(path, np.float32([[0.011, 0]]))[0]
    assert tied[-1] == (0.5 if is_lone else tied[0])
    flags = "--eps", 0.99, "--method", method, *(["--timeout", 1] * (method == "complete"))
    verdicts, _, _ = certify(
        brink, path, [[1, 0], [1e5, 0], [0.01, 0], [-0.98, 0]], [1, 1, 1, 0], *flags
    )
    # The first keeps the larger logit, and loses its label to the tie all the same.
    # The last can give class 1 the larger logit, but the head's tie keeps it at class 0.
    assert verdicts == ["falsified", "verified", "misclassified", "unknown"]


@pytest.mark.parametrize("head", ["Softmax", "Sigmoid"])
def test_no_finding_rests_on_a_lead_that_the_head_rounds_away(brink, head):
    path = chain(head, w=np.float32([[0, 1], [0, 0]])[:, int(head == "Sigmoid") :])
    x = np.float32([[1e-9, 0.1], [0.5, 0.2], [-0.5, 0.3]])
    np.savez("d.npz", x=x)
    done = brink("fuzz", path, "d.npz", "--strategy", "auto", "--max-distance", 99, "--out", "o")
    found = np.load("o/arrays.npz")

    def labels(rows):
        scores = np.concatenate([graphs.run(path, row[None]) for row in rows])
        return scores.argmax(1) if head == "Softmax" else scores[:, 0] > 0.5

    assert labels(x).tolist() == [0, 1, 0]
    assert found["index"].tolist() == [1, 2]
    assert labels(found["adversarial_features"]).tolist() == [0, 1]
    assert "the results for 1 inputs were withdrawn" in done.err


@pytest.mark.parametrize("operator", ["Softmax", "LogSoftmax"])
@pytest.mark.parametrize("classes", [2, 1000])
def test_onnxruntime_keeps_a_lead_of_the_tie_margin(tmp_path, operator, classes):
    model = graphs.model([node(operator, ["x"], ["y"])], ["N", classes])
    margin = load_classifier(graphs.save(model, tmp_path / "m.onnx")).tie_margin
    logits = np.random.default_rng(0).uniform(-1e-3, 0, (500, classes)).astype(np.float32)
    logits[:, -1] = logits[:, :-1].max(1) + np.float32(margin)
    assert 0 < margin < 1e-2
    assert (graphs.run(model, logits).argmax(1) == classes - 1).all()


@pytest.mark.parametrize("stored", [(0, 1, 2), (0, 2, 1), None])
def test_signals_are_certified_as_they_are(brink, stored):
    model = graphs.dense([1, 2, 8])
    x = np.random.default_rng(0).standard_normal((4, 2, 8), np.float32)
    y = [graphs.run(model, signal[None]).argmax() for signal in x]
    rows = x.reshape(4, 16) if stored is None else x.transpose(stored)
    verdicts, _, said = certify(brink, graphs.save(model, Path("m.onnx")), rows, y, "--eps", 1e-4)
    assert (verdicts, said) == (["verified"] * 4, "")
