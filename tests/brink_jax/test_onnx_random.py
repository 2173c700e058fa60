"""Random graphs against onnxruntime: the import's values, its check, and its bounds."""

import random
from dataclasses import replace

import jax
import numpy as np
import onnx
import pytest
from onnx import helper

import zono_jax
from brink_jax._formats.onnx import Runtime, find_difference, import_network
from brink_jax._formats.onnx.training import learnt_weights, write_weights
from tests.brink_jax import graphs
from tests.brink_jax.graphs import node
from tests.brink_jax.random_graphs import points, random_graph


def test_each_operator_has_onnxruntimes_values_on_ties_too():
    """With one link, both get the same numbers, so no rounding can move a step."""
    models, xs = [random_graph(random.Random(seed), links=1) for seed in range(60)], points(0)
    run = jax.jit(lambda networks: [jax.vmap(network)(xs) for network in networks])
    for model, ys in zip(models, run(list(map(import_network, models))), strict=True):
        expected = np.concatenate([graphs.run(model, x[None]) for x in xs])
        text = onnx.printer.to_text(model.graph)
        np.testing.assert_allclose(ys, expected, 1e-5, 1e-5, err_msg=text)


@pytest.mark.parametrize("dtype", ["float32", "float16", "bfloat16", "float64"])
def test_chains_pass_the_check(dtype):
    for seed in range(100, 108):
        model = random_graph(random.Random(seed), dtype)
        assert find_difference(import_network(model), Runtime(model, ["y"]), points(seed)) is None


@pytest.mark.slow
@pytest.mark.parametrize("dtype", ["float32", "float16", "float64"])
def test_bounds_hold_what_onnxruntime_gives(dtype):
    finite = 0
    for seed in range(200, 204):
        model, xs = random_graph(random.Random(seed), dtype, links=2), points(seed)
        xs = xs[0] + xs / 100
        lower, upper = map(np.ravel, zono_jax.bounds(import_network(model), xs.min(0), xs.max(0)))
        (ys,) = Runtime(model, ["y"])(xs)
        assert ((lower <= ys) & (ys <= upper)).all(), seed
        finite += np.isfinite(upper).all()
    assert finite >= 3


def test_half_precision_rounds_after_each_operator():
    nodes = [node("Add", ["x", "big"], "a"), node("Sub", ["a", "big"], "y")]
    for dtype, big in (("float16", 1024), ("bfloat16", 128)):
        network = import_network(graphs.typed(nodes, [2], dtype, big=[big]))
        assert jax.jit(network.__call__)(np.float32([0.25, 0.75])).tolist() == [0, 1]


def test_a_float64_that_is_narrowed_is_charged_for_it():
    """No float32 input shows that x differs from its rounding."""
    casts = [node("Cast", "x", "a", to=1), node("Cast", "a", "b", to=11)]
    model = graphs.typed([*casts, node("Sub", "xb", "y")], [1], "float64")
    x = np.float32([1, 1 + 2.0**-23])
    (y,) = graphs.run(model, np.float64([1 + 2.0**-24]))
    assert zono_jax.bounds(import_network(model), x[:1], x[1:]).upper >= y > 0


def test_defaults_of_functions_hold_through_calls_that_pass_an_attribute_on():
    def function(name, callee, domain, attribute, **default):
        body = node(callee, "a", "b", domain=domain)
        body.attribute.add(name=attribute, ref_attr_name="slope", type=onnx.AttributeProto.FLOAT)
        defaults = [helper.make_attribute(*item) for item in default.items()]
        plain = [] if default else ["slope"]
        return helper.make_function("f", name, "a", "b", [body], opsets, plain, defaults)

    opsets = [helper.make_opsetid("", 17), helper.make_opsetid("f", 1)]
    calls = [
        node("Inner", "x", "a", domain="f"),
        node("Inner", "x", "b", domain="f", slope=2.0),
        node("Outer", "x", "c", domain="f"),
        node("Outer", "x", "d", domain="f", slope=3.0),
        node("Own", "x", "e", domain="f"),
    ]
    model = graphs.model([*calls, node("Concat", "abcde", "y", axis=0)], [1])
    model.opset_import.append(opsets[1])
    model.functions.append(function("Inner", "LeakyRelu", "", "alpha", slope=0.5))
    model.functions.append(function("Outer", "Inner", "f", "slope"))
    model.functions.append(function("Own", "Inner", "f", "slope", slope=4.0))
    x = np.float32([-1])
    ours = import_network(model)(x).tolist()
    assert ours == graphs.run(model, x).tolist() == [-0.5, -2, -0.5, -3, -4]


def test_a_batch_does_not_share_a_quantisers_scale():
    nodes = [node("DynamicQuantizeLinear", "x", "qsz"), node("DequantizeLinear", "qsz", "y")]
    model, xs = graphs.model(nodes, ["N", 2]), np.float32([[1, 0.3], [900, 1], [1, 0.3]])
    alone = np.concatenate([graphs.run(model, x[None]) for x in xs])
    np.testing.assert_array_equal(Runtime(model, ["y"])(xs)[0], alone)


@pytest.mark.parametrize("operator", ["GroupNormalization", "Resize"])
def test_bounds_hold_where_onnxruntime_rounds_in_a_way_of_its_own(operator):
    """It takes a variance as a difference of squares, and cubic weights in float32."""
    if operator == "Resize":
        nodes, weights = [node(operator, ["x", "", "s"], "y", mode="cubic")], {"s": [1, 0.37]}
        x = np.float32(graphs.noise(1, 200) > 0.9)
    else:
        nodes, weights = [node(operator, "xsb", "y", num_groups=1)], {"s": [1.0], "b": [0.0]}
        x = 100 + graphs.noise(1, 1, 200) / 10
    model = graphs.model(nodes, x.shape, opset=21, **weights)
    lower, upper = zono_jax.bounds(import_network(model), x[0], x[0])
    (y,) = graphs.run(model, x)
    assert np.where(np.isnan(y), np.isinf(upper), (lower <= y) & (y <= upper)).all()


def test_a_fixed_float64_input_stands_for_the_values_that_round_to_it():
    nodes = [node("Greater", ["x", "limit"], "a"), node("Cast", "a", "y", to=11)]
    model = graphs.typed(nodes, [1], "float64", limit=[2.0**24])
    x = np.float64([2**24 + 1])
    upper = zono_jax.bounds(import_network(model), *[np.float32(x)] * 2).upper
    assert upper >= graphs.run(model, x) == 1


@pytest.mark.parametrize("dtype", ["float16", "float64"])
def test_the_weights_of_any_type_of_float_can_be_trained_and_written(dtype, tmp_path):
    nodes = [node("MatMul", "xw", "a"), node("Add", "ab", "y")]
    model = graphs.typed(nodes, [1, 1], dtype, w=[[0.1]], b=[0.3])
    network = import_network(model)
    learnt = learnt_weights(model, network)
    weights = [2 * w if place in learnt else w for place, w in enumerate(network.weights)]
    write_weights(tmp_path / "m.onnx", model, replace(network, weights=tuple(weights)))
    np.testing.assert_allclose(graphs.run(tmp_path / "m.onnx", np.ones((1, 1), dtype)), 0.8, 1e-3)


def test_a_masked_softmax_in_half_precision_has_narrow_bounds():
    nodes = [node("Add", "xm", "a"), node("Softmax", "a", "y")]
    model, x = graphs.typed(nodes, [3], "float16", m=[0, 0, -np.inf]), graphs.noise(3)
    lower, upper = zono_jax.bounds(import_network(model), x, x)
    y = np.float32(graphs.run(model, np.float16(x)))
    assert ((lower <= y) & (y <= upper) & (upper - lower < 0.01)).all()
