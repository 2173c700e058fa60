"""Kinds of network that need a way of their own: sparse weights, and patches at an input."""

import itertools
from fractions import Fraction
from pathlib import Path
from types import SimpleNamespace

import jax
import numpy as np
import onnx
import pytest

import zono_jax
from brink_jax import InputError
from brink_jax._commands import branching
from brink_jax._commands.branching import Decider, Problem
from brink_jax._formats.onnx import import_network
from tests.brink_jax import graphs
from tests.brink_jax.formulas import header
from tests.brink_jax.graphs import node
from tests.zono_jax import test_branching as exact
from zono_jax._schedule import Traced, choices, enumerating, programs, schedule, sparse

IMAGE = np.arange(1, 61, dtype=np.float32).reshape(5, 6, 2)


def patched(*, number=((7.0, 7.0),), step=1, last=-1, unset=-1, fill="Identity", tail="Identity"):
    """`IMAGE[a:a + 2, b:b + 2] = number` for x = (a, b), in the nodes that PyTorch writes."""
    nodes = [node("Cast", ["x"], ["whole"], to=onnx.TensorProto.INT64)]
    for i in "01":
        nodes += [
            node("Gather", ["whole", f"at{i}"], [f"start{i}"], axis=1),
            node("Add", [f"start{i}", "two"], [f"end{i}"]),
            node("Slice", [f"all{i}", f"start{i}", f"end{i}", "zero", "step"], [f"cut{i}"]),
        ]
    nodes += [
        node("Slice", ["image", "start0", "end0", "zero", "step"], ["rows"]),
        node("Slice", ["rows", "start1", "end1", "one", "step"], ["view"]),
        node("Shape", ["view"], ["size"]),
        node(fill, ["number"], ["value"]),
        node("Expand", ["value", "size"], ["spread"]),
        node("Reshape", ["spread", "size"], ["updates"], allowzero=1),
        node("Reshape", ["cut0", "column"], ["upright"]),
        node("Add", ["upright", "cut1"], ["sum"]),
        node("Shape", ["sum"], ["sizes"]),
        node(
            "ConstantOfShape", ["two"], ["ones"], value=onnx.numpy_helper.from_array(np.array([1]))
        ),
        node("Mul", ["ones", "unset"], ["open"]),
        node("Equal", ["sizes", "open"], ["is_open"]),
        node("Where", ["is_open", "ones", "sizes"], ["grid"]),
    ]
    for i, vector in enumerate(["upright", "cut1"]):
        nodes += [
            node("Expand", [vector, "grid"], [f"wide{i}"]),
            node("Unsqueeze", [f"wide{i}", "last"], [f"index{i}"]),
        ]
    nodes += [
        node("Concat", ["index0", "index1"], ["indices"], axis=-1),
        node("ScatterND", ["image", "indices", "updates"], ["z"]),
        node(tail, ["z"], ["y"]),
    ]
    places = {"all0": np.arange(5), "all1": np.arange(6), "at0": 0, "at1": 1, "column": [-1, 1]}
    numbers = {"zero": [0], "one": [1], "two": [2], "last": [last], "unset": unset, "step": [step]}
    return graphs.model(nodes, [1, 2], image=IMAGE, number=number, **places, **numbers)


@pytest.mark.parametrize("options", [{}, {"number": [[4.0, 49.0]], "fill": "Sqrt"}])
def test_a_patch_is_placed_as_onnxruntime_places_it(options):
    model = patched(**options)
    places = np.float32(list(itertools.product([-9, -3, -1, -0.5, 0, 2.7, 4, 5, 9], repeat=2)))
    found = jax.jit(jax.vmap(import_network(model)))(places)
    for x, y in zip(places, found, strict=True):
        np.testing.assert_array_equal(y.ravel(), graphs.run(model, x[None]).ravel(), str(x))
    assert {int((y != IMAGE.reshape(y.shape)).sum()) for y in found} >= {0, 2, 4, 8}


def changed(model, **changes):
    for each in model.graph.node:
        each.CopyFrom(changes.get(each.output[0], each))
    return model


def test_a_patch_may_be_computed_from_what_it_covers():
    model = changed(patched(), spread=node("Mul", ["view", "value"], ["spread"]))
    network = jax.jit(import_network(model))
    for x in np.float32([[0, 1], [4, 5], [-3, 2], [7, 0]]):
        np.testing.assert_array_equal(network(x).ravel(), graphs.run(model, x[None]).ravel())


def test_a_patch_is_placed_when_the_exporter_has_folded_its_constants():
    """`IMAGE[:, b:b + 2] = 7`: the first axis comes ready, and the number is a ConstantOfShape."""
    model = patched()
    seven = onnx.numpy_helper.from_array(np.float32([7]))
    column = onnx.numpy_helper.from_array(np.arange(5)[:, None])
    changes = {
        "rows": node("Identity", ["image"], ["rows"]),
        "value": node("ConstantOfShape", ["size"], ["value"], value=seven),
        "upright": node("Constant", [], ["upright"], value=column),
        "cut0": node("Constant", [], ["cut0"], value=column),
        "sum": node("Add", ["cut0", "cut1"], ["sum"]),
    }
    network = import_network(changed(model, **changes))
    for x in np.float32([[0, 1], [0, 5], [0, 8]]):
        np.testing.assert_array_equal(network(x).ravel(), graphs.run(model, x[None]).ravel())


def test_bounds_hold_every_place_of_a_patch():
    model = patched()
    lower, upper = np.float32([0.5, 1.5]), np.float32([1.5, 1.75])
    bounds = zono_jax.bounds(import_network(model), lower, upper, method="interval")
    outputs = np.stack([graphs.run(model, x[None]).ravel() for x in (lower, upper)])
    for found, end in zip(bounds, (outputs.min(0), outputs.max(0)), strict=True):
        np.testing.assert_allclose(found.ravel(), end, atol=1e-3)


@pytest.mark.parametrize(
    ("options", "change", "cause"),
    [
        ({"step": 2}, None, "steps have to be 1"),
        ({"last": 0}, None, "Concat node: it is not supported on a shape"),
        ({"unset": 2}, None, "Equal node: it is not supported on a shape"),
        ({"number": [[[1.0]] * 2]}, None, "with another length"),
        ({}, node("Slice", ["all1", "start0", "end0"], ["cut1"]), "ScatterND node: it is not"),
        ({}, node("ReduceSum", ["view"], ["z"]), "ReduceSum node: it is not"),
        ({}, node("Add", ["size", "one"], ["z"]), "Add node: it is not"),
        ({}, node("Relu", ["view"], ["z"]), "its output: 'y' has, or holds, a shape"),
    ],
)
def test_what_a_cut_cannot_follow_is_refused(options, change, cause):
    with pytest.raises(InputError, match=cause):
        import_network(changed(patched(**options), **{change.output[0]: change} if change else {}))


def test_repeated_indices_are_refused_where_only_some_are_written():
    model = patched()
    (places,) = (each for each in model.graph.initializer if each.name == "all0")
    places.CopyFrom(onnx.numpy_helper.from_array(np.array([0, 1, 2, 3, -2]), "all0"))
    with pytest.raises(InputError, match="no index may be repeated"):
        import_network(model)


def test_a_witness_is_found_where_no_gradient_leads(brink, monkeypatch):
    """One cell in 900 is unsafe, and they are neither enumerated nor bounded."""
    monkeypatch.setattr(enumerating, "_MOST_CELLS", 0)
    monkeypatch.setattr(choices, "_MANY_OPERATIONS", 0)
    monkeypatch.setattr(schedule, "margins_by", lambda *_: pytest.fail("the attacks found nothing"))
    graphs.save(patched(tail="ReduceSum"), Path("net.onnx"))
    box = "".join(f"(assert (>= X_{i} 0)) (assert (<= X_{i} 30))" for i in (0, 1))
    least = IMAGE.sum() - IMAGE[3:, 4:].sum() + 8 * 7
    Path("query").write_text(f"{header(None, 2, 1)}{box}(assert (<= Y_0 {least + 1}))")
    words = brink("verify", "query", "--network", "net.onnx").out.replace(")", "").split()
    assert (words[0], int(float(words[2])), int(float(words[4]))) == ("sat", 3, 4)


@pytest.mark.slow
def test_each_place_of_a_patch_is_decided(brink):
    """One cell in 900 has the least sum, and a mixture of it and its neighbours has less."""
    graphs.save(patched(tail="ReduceSum"), Path("net.onnx"))
    box = "".join(f"(assert (>= X_{i} 0)) (assert (<= X_{i} 30))" for i in (0, 1))
    least = IMAGE.sum() - IMAGE[3:, 4:].sum() + 8 * 7

    def answer(limit):
        Path("query").write_text(f"{header(None, 2, 1)}{box}(assert (<= Y_0 {limit}))")
        return brink("verify", "query", "--network", "net.onnx").out.replace(")", "").split()

    words = answer(least + 1)
    assert (words[0], int(float(words[2])), int(float(words[4]))) == ("sat", 3, 4)
    assert answer(least - 1) == ["unsat"]


@pytest.mark.slow
def test_enumeration_agrees_with_onnxruntime_at_every_place(brink, monkeypatch):
    monkeypatch.setattr(choices, "_MANY_OPERATIONS", 0)
    monkeypatch.setattr(programs.Programs, "compile", lambda *_: pytest.fail("a search began"))
    graphs.save(model := patched(tail="ReduceSum"), Path("net.onnx"))
    places = np.float32(list(itertools.product(range(-7, 9), repeat=2)))
    sums = [graphs.run(model, x[None]).item() for x in places]
    box = "".join(f"(assert (>= X_{i} -7.5)) (assert (<= X_{i} 8.5))" for i in (0, 1))
    for sign, extreme, beyond in (("<=", min(sums), -0.1), (">=", max(sums), 0.1)):
        for limit, verdict in ((extreme + beyond, "unsat"), (extreme - beyond, "sat")):
            Path("query").write_text(f"{header(None, 2, 1)}{box}(assert ({sign} Y_0 {limit}))")
            assert brink("verify", "query", "--network", "net.onnx").out.split()[0] == verdict


def test_an_output_may_count(brink):
    """In how many of three pairs the second is the larger: surely in one, and maybe in another."""
    nodes = [node("ArgMax", ["x"], ["winners"], axis=2), node("ReduceSum", ["winners"], ["y"])]
    model = graphs.model(nodes, [1, 3, 2])
    model.graph.output[0].type.tensor_type.elem_type = onnx.TensorProto.INT64
    graphs.save(model, Path("net.onnx"))
    box = "".join(f"(assert (<= {a} X_{i} {a + 1}))" for i, a in enumerate([0, 2, 0, 0, 2, 0]))
    for limit, verdict in ((0, "unsat"), (1, "sat")):
        Path("query").write_text(f"{header(None, 6, 1)}{box}(assert (<= Y_0 {limit}))")
        assert brink("verify", "query", "--network", "net.onnx").out.split()[0] == verdict


def test_time_in_which_two_programs_compile_counts_once(monkeypatch):
    now = [0.0]
    monkeypatch.setattr(branching, "time", SimpleNamespace(perf_counter=lambda: now[0]))
    clock = branching.Clock()
    now[0] = 1
    with clock.compiling():
        now[0] = 2
        with clock.compiling():
            now[0] = 5
        now[0] = 6
        assert clock.seconds == 1
    now[0] = 8
    assert (clock.seconds, clock.compile_seconds) == (3, 5)


def banded(rng):
    w = np.zeros((256, 512), np.float32)
    for shift in (0, 1, 7):
        w[(np.arange(512) + shift) % 256, np.arange(512)] = rng.normal(size=512)
    w[0, 0] = 0
    return w


@pytest.mark.parametrize("transposed", [False, True])
def test_bounds_without_the_zeros_hold_the_exact_product_and_the_dense_one(transposed):
    rng = np.random.default_rng(0)
    w, x = banded(rng), rng.normal(size=256).astype(np.float32)
    stored, axis = (w.T.copy(), 1) if transposed else (w, 0)
    model = Traced(lambda x: jax.lax.dot_general(x, stored, (((0,), (axis,)), ((), ()))), x)
    thin = sparse.thinned(model, x)
    assert max(weights.size for weights in thin.weights) == 3 * 512
    lower, upper = map(np.asarray, zono_jax.bounds(thin.with_weights(thin.weights), x, x))
    sums = [sum(Fraction(float(x[i])) * Fraction(float(c[i])) for i in c.nonzero()[0]) for c in w.T]
    assert all(float(a) <= y <= float(b) for a, y, b in zip(lower, sums, upper, strict=True))
    assert ((lower <= x @ w) & (x @ w <= upper) & (upper - lower < 1e-4)).all()


def test_a_matrix_stays_if_one_sum_is_long_or_an_input_is_not_read():
    x = np.zeros(256, np.float32)
    for place, value in [(np.s_[:, 3], 1), (np.s_[9], 0)]:
        w = banded(np.random.default_rng(0))
        w[place] = value
        assert sparse.thinned(model := Traced(lambda x, w=w: x @ w, x), x) is model


def test_a_product_in_other_arithmetic_stays():
    w, x = banded(np.random.default_rng(0)), np.zeros(256, np.float32)
    for options in ({"preferred_element_type": "bfloat16"}, {"precision": "default"}):
        model = Traced(lambda x, options=options: jax.lax.dot(x, w, **options), x)
        assert sparse.thinned(model, x) is model
    model = Traced(lambda x: x.astype("float16") @ w.astype("float16"), x)
    assert sparse.thinned(model, x) is model


@pytest.mark.slow
def test_a_search_of_neurons_gets_a_solver_and_then_a_successor(monkeypatch):
    used, solve = [], programs.Programs.solve
    monkeypatch.setattr(programs.Programs, "solve", lambda *a: used.append("LP") or solve(*a))
    monkeypatch.setattr(choices, "FEW_INPUTS", 0)
    monkeypatch.setattr(choices, "_SOME_INPUTS", 0)

    def verdict(f, lower, upper, limit):
        outputs = np.size(f(lower))
        unsafe = np.eye(outputs, dtype="f")[None], np.full((1, outputs), limit, "f")
        problem = Problem(lower, upper, lower, upper, *unsafe)
        return Decider().decide(f, [problem], timeout=300).verdict

    relus = exact.network(0)
    least = exact.least_maximum(relus.args[0], np.eye(2))
    assert verdict(relus, exact.LOWER, exact.UPPER, least - 3e-4) == "verified"
    assert used

    def wave(x):
        return jax.numpy.sin(x.sum(keepdims=True)) + jax.numpy.cos(x.sum())

    box = wave, np.float32([-1, -2]), np.float32([2, 1])
    assert verdict(*box, -(2**0.5) - 0.01) == "verified"
    monkeypatch.setattr(programs, "successor_of", lambda *_: None)
    assert verdict(*box, -(2**0.5) - 0.01) == "unknown"


@pytest.mark.slow
def test_a_heavy_model_sweeps_its_boxes_in_stages(monkeypatch):
    monkeypatch.setattr(choices, "_MANY_OPERATIONS", 0)
    monkeypatch.setattr(programs.Sweep, "init", programs.Programs.init)
    monkeypatch.setattr(programs.Programs, "init", lambda *_: pytest.fail("a box was left"))

    def f(x):
        return jax.numpy.sin(5 * x) - 2 * jax.numpy.sin(2.5 * x) * jax.numpy.cos(2.5 * x) + x

    def boxes(short):
        """On each, y = x but for rounding, and stays below the limit but on the `short` one."""
        for i in range(300):
            lower, upper = np.float32([i / 10]), np.float32([i / 10 + 0.3])
            limit = upper + np.float32(-0.01 if i == short else 0.05)
            yield Problem(lower, upper, lower, upper, np.float32([[[-1]]]), -limit[None])

    decider = Decider()
    proof = decider.decide(f, list(boxes(None)), timeout=300)
    assert (proof.verdict, proof.subproblems > 300) == ("verified", True)
    broken = decider.decide(f, list(boxes(290)), timeout=300)
    assert (broken.verdict, broken.problem) == ("falsified", 290)
    assert broken.witness[0] > 29.28
