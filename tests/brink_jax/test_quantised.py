"""Files in QDQ form: their bounds hold for what onnxruntime computes, which is not as written."""

import itertools

import jax
import numpy as np
import pytest
from onnx import ValueInfoProto, helper
from onnxruntime import quantization as tools

import brink_jax
import zono_jax
from brink_jax._commands.train.trainee import of_classifier
from brink_jax._formats.onnx import import_network, quantisation
from tests.brink_jax import graphs
from tests.brink_jax.graphs import node

f32, i8 = np.float32, np.int8


@pytest.fixture(autouse=True)
def _sums_in_int32(monkeypatch):
    """The weights here are small enough for any processor, unless a test says otherwise."""
    monkeypatch.setattr(quantisation, "saturates", lambda: True)


def rounded(x, y, scale):
    return [
        node("QuantizeLinear", [x, scale, "zero"], [f"{y} levels"]),
        node("DequantizeLinear", [f"{y} levels", scale, "zero"], [y]),
    ]


def layer(*middle, weights=((3, -5), (7, 1)), bias=(0.0, 0.0), **constants):
    """A Gemm. The steps are 1/8 for its two inputs, 1/4 for its weights and 1/16 for outputs."""
    middle = middle or [node("Gemm", ["a", "w", "b"], ["t"])]
    nodes = [*rounded("x", "a", "in"), node("DequantizeLinear", ["q", "of_w", "none"], ["w"])]
    given = {"in": 1 / 8, "of_w": 1 / 4, "out": 1 / 16, "b": bias, "zero": np.array(127, np.uint8)}
    given |= {"q": np.array(weights, i8), "none": np.array(0, i8)} | constants
    return graphs.model([*nodes, *middle, *rounded("t", "y", "out")], [None, 2], **given)


def bounds_at(model, xs, eps=0.0, method="interval"):
    network = import_network(model)
    return jax.vmap(lambda x: zono_jax.bounds(network, x - eps, x + eps, method=method))(xs)


SAME = helper.make_graph([node("Identity", ["a"], ["s"])], "same", [], [ValueInfoProto(name="s")])
GRID = f32(list(itertools.product(range(-4, 5), repeat=2))) / 8


def test_bounds_have_both_levels_at_a_tie_and_one_elsewhere():
    model = layer(node("Gemm", ["a", "w"], ["t"]))
    lower, upper = bounds_at(model, GRID)
    ys, exact = graphs.run(model, GRID), np.float64(GRID) @ [[3, -5], [7, 1]] / 4
    assert ((lower <= ys) & (ys <= upper)).all()
    np.testing.assert_allclose(lower, np.floor(16 * exact) / 16, atol=1e-3)
    np.testing.assert_allclose(upper, np.ceil(16 * exact) / 16, atol=1e-3)


def test_bounds_allow_for_a_kernel_that_adds_the_zero_point_before_it_rounds():
    x = f32([[0.5 - 2.0**-17, 0.49]])
    assert np.rint(x[0, 0] + f32(253)) == 254
    model = graphs.model(rounded("x", "y", "one"), [1, 2], one=1.0, zero=np.array(253, np.uint8))
    np.testing.assert_allclose(bounds_at(model, x).upper, [[1, 0]], atol=1e-3)


def test_a_level_at_the_zero_point_has_the_slack_of_the_largest_one():
    model = graphs.model(rounded("x", "y", "one"), [1, 2], one=1.0, zero=np.array(0, np.uint8))
    assert (bounds_at(model, f32([[0, 0]])).upper >= 8 * 255 * 2.0**-24).all()


@pytest.mark.parametrize(
    "middle", [(), (node("MatMul", ["a", "w"], ["p"]), node("Add", ["p", "b"], ["t"]))]
)
def test_bounds_cover_a_float_bias_that_onnxruntime_rounds(middle):
    model = layer(*middle, bias=(0.4 / 32, -0.4 / 32))
    ys, (lower, upper) = graphs.run(model, GRID), bounds_at(model, GRID)
    assert ((lower <= ys) & (ys <= upper)).all()
    as_written = np.rint(16 * (GRID @ [[3, -5], [7, 1]] / 4 + [0.4 / 32, -0.4 / 32])) / 16
    assert ((lower <= as_written) & (as_written <= upper)).all()
    assert (upper - lower).max() < 0.13
    assert middle or (ys != as_written).any()


@pytest.mark.parametrize(
    ("model", "cause"),
    [
        (layer(weights=((127, 0), (127, 0))), "saturate"),
        (layer(node("Gemm", ["a", "b"], ["t"]), bias=np.eye(2)), "only one operand"),
        (layer(node("Relu", ["a"], ["r"]), node("MatMul", ["r", "w"], ["t"])), "only one operand"),
        (
            layer(node("Gemm", ["a", "w"], ["t"], transB=1), of_w=f32([1, 2]), none=i8([0, 0])),
            "one to each output",
        ),
        (
            layer(
                node("Pad", ["a", "ends"], ["p"]),
                node("Gemm", ["p", "b"], ["t"]),
                bias=np.eye(2),
                ends=[0] * 4,
            ),
            "only one operand",
        ),
        (
            layer(
                node("If", ["yes"], ["t"], then_branch=SAME, else_branch=SAME), yes=np.array(True)
            ),
            "a branch",
        ),
        (layer(node("Relu", ["a"], ["t"])), "twice in a row"),
        (layer(node("Mul", ["b", "a"], ["t"]), bias=1.0), "twice in a row"),
        (layer(node("Sub", ["a", "b"], ["t"]), bias=0.0), "twice in a row"),
        (layer(node("Softmax", ["a"], ["t"])), "--output a"),
        (layer(node("Gemm", ["a", "w"], ["t"], alpha=2.0)), "with a factor"),
        (layer(bias=(1e9, 0.0)), "overflow"),
        (
            layer(
                node("DequantizeLinear", ["whole", "out"], ["c"]),
                node("Gemm", ["a", "w", "c"], ["t"]),
                whole=np.array([1, 2], np.int32),
            ),
            "scale of its products",
        ),
    ],
)
def test_what_onnxruntime_may_compute_otherwise_is_not_imported(model, cause):
    with pytest.raises(brink_jax.InputError, match=cause):
        import_network(model)


def test_a_quantised_file_is_not_trained(tmp_path):
    model = brink_jax.load_classifier(graphs.save(layer(), tmp_path / "m.onnx"))
    with pytest.raises(brink_jax.InputError, match="it is quantised"):
        of_classifier(model)


def test_the_probe_sees_what_a_layer_does_on_this_processor(monkeypatch):
    monkeypatch.undo()
    model, x = layer(weights=((127, 0), (127, 0)), out=8.0), f32([[16, 16]])
    assert quantisation.saturates() == (graphs.run(model, x)[0, 0] != 1016)


@pytest.mark.slow
def test_a_network_from_onnxruntimes_quantiser_is_certified(tmp_path):
    nodes = [
        node("Conv", ["x", "k", "c"], ["a"], pads=[1] * 4),
        node("Relu", ["a"], ["r"]),
        node("Add", ["r", "x"], ["s"]),
        node("AveragePool", ["s"], ["p"], kernel_shape=[2, 2], strides=[2, 2]),
        node("Flatten", ["p"], ["f"]),
        node("Gemm", ["f", "w", "b"], ["y"]),
    ]
    shapes = {"k": (3, 3, 3, 3), "c": (3,), "w": (12, 4), "b": (4,)}
    weights = {name: graphs.noise(*shape, seed=len(shape)) for name, shape in shapes.items()}
    path = graphs.save(graphs.model(nodes, [None, 3, 4, 4], **weights), tmp_path / "m.onnx")
    rng = np.random.default_rng(0)
    pixels = rng.integers(0, 256, (16, 3, 4, 4), np.uint8)
    xs = pixels / f32(255)

    class Reader(tools.CalibrationDataReader):
        batches = iter([{"x": xs}])

        def get_next(self):
            return next(self.batches, None)

    options = {"per_channel": True, "reduce_range": True, "activation_type": tools.QuantType.QInt8}
    tools.quantize_static(path, path, Reader(), tools.QuantFormat.QDQ, **options)
    results = brink_jax.certify(path, pixels, eps=[1 / 255, 0.9])
    assert results.summary["sweep"][0]["verified"] > 8
    assert brink_jax.replay(results, path).summary["reproduced"] == results.summary["falsified"] > 0

    network = brink_jax.load_model(path)
    for eps in (0, 0.02):
        lower, upper = jax.vmap(lambda x, e=eps: zono_jax.bounds(network, x - e, x + e))(xs)
        moves = f32(rng.choice([-eps, eps, eps / 3], (200, *xs.shape)))
        ys = graphs.run(str(path), (xs + moves).reshape(-1, 3, 4, 4)).reshape(200, 16, 4)
        assert ((np.asarray(lower) <= ys) & (ys <= np.asarray(upper))).all()


def test_rounding_over_several_levels_keeps_what_two_values_share():
    def gap(x):
        return jax.numpy.round(x) - jax.numpy.round(x + 0.25)

    lower, upper = zono_jax.bounds(gap, f32([-3.2, 0.3, 0.0]), f32([9, 0.6, 0.2]))
    np.testing.assert_allclose([lower, upper], [[-1.25, -1, 0], [0.75, 0, 0]], atol=1e-4)
    assert (lower <= f32([-1, -1, 0])).all()
    assert (upper >= 0).all()
