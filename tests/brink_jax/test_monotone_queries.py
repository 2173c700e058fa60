"""A VNN-LIB query about two runs of one network, which their difference decides."""

import numpy as np
import onnx
import pytest
from onnx import helper, numpy_helper

import brink_jax
from brink_jax._commands.verify import work
from zono_jax._columns.pairs import _greatest_error

WEIGHTS = np.float32([[1.1], [-2], [3], [2], [-3], [1], [2], [-1]])


class Searched(Exception):
    pass


def verdict(tmp_path, moved, relation, unsafe):
    def port(name, size):
        return [helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, [1, size])]

    nodes = [helper.make_node("MatMul", ["x", "w"], ["z"]), helper.make_node("Sigmoid", "z", "y")]
    weights = [numpy_helper.from_array(WEIGHTS, "w")]
    graph = helper.make_graph(nodes, "logistic", port("x", 8), port("y", 1), weights)
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=9)
    onnx.save(model, tmp_path / "model.onnx")
    lines = [
        "(vnnlib-version <2.0>)",
        "(declare-network f (declare-input A real [8]) (declare-output B real [1]))",
        "(declare-network g (equal-to f) (declare-input C real [8]) (declare-output D real [1]))",
        *(f"(assert (and (>= {v}[{i}] 0.0) (<= {v}[{i}] 1.0)))" for v in "AC" for i in range(8)),
        *(f"(assert (== C[{i}] A[{i}]))" for i in range(8) if i != moved),
        *([f"(assert ({relation} C[{moved}] A[{moved}]))"] if relation else []),
        f"(assert {unsafe})",
    ]
    (tmp_path / "query.vnnlib").write_text("\n".join(lines))
    results = brink_jax.verify(tmp_path / "query.vnnlib", network=tmp_path / "model.onnx")
    return results.summary["verdict"]


FALLS, RISES = "(<= D[0] (- B[0] 0.01))", "(>= D[0] (+ B[0] 0.01))"


@pytest.mark.parametrize(
    ("moved", "relation", "unsafe", "holds"),
    [
        (0, ">=", FALLS, True),
        (1, "<=", FALLS, True),
        (1, ">=", RISES, True),
        (0, ">=", RISES, False),
        (0, "<=", FALLS, False),
        (1, ">=", FALLS, False),
        (0, None, FALLS, False),
        (0, ">=", f"(or {FALLS} {RISES})", False),
        (0, ">=", "(<= D[0] (- B[0] 0.0000001))", False),  # Rounding could do that.
    ],
)
def test_slopes_rule_out_only_a_fall_that_cannot_be(
    tmp_path, monkeypatch, moved, relation, unsafe, holds
):
    """With no probes and no search, the slopes alone have to refuse a false proof."""

    def search(*_):
        raise Searched

    monkeypatch.setattr("spec_jax.formulas.Encoding.witness_among", lambda *_: None)
    monkeypatch.setattr(work.Solver, "_arithmetic", search)
    if holds:
        assert verdict(tmp_path, moved, relation, unsafe) == "unsat"
    else:
        with pytest.raises(Searched):
            verdict(tmp_path, moved, relation, unsafe)


def test_the_bound_on_rounding_covers_float32():
    rng = np.random.default_rng(0)
    w, v = np.float32(rng.normal(size=(8, 30)) * 100), np.float32(rng.normal(size=30))

    def f(x):
        return abs(x @ w - np.float32(7)) @ v

    xs = np.float32(rng.uniform(-5, 5, (2000, 8)))
    worst = np.abs(f(xs) - f(xs.astype(np.float64))).max()
    assert 0 < worst < _greatest_error(f, np.full(8, 5, np.float32)) < np.inf
