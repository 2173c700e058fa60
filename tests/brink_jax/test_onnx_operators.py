"""Each operator against the onnx package's node cases, and against onnxruntime."""

import importlib
import itertools
import pkgutil
import random
import re
import warnings

import jax
import numpy as np
import onnx
import pytest
from onnx import numpy_helper
from onnx.backend.test.case import node as cases

import zono_jax
from brink_jax import InputError
from brink_jax._formats.onnx import import_network
from brink_jax._formats.onnx.operators import OPERATORS
from brink_jax._formats.onnx.operators.base import working_type
from brink_jax._formats.onnx.translate import translate
from tests.brink_jax import graphs
from tests.brink_jax.graphs import ml, node
from zono_jax._engine import model as engine

#: The only reasons for which a node case may be refused.
REFUSALS = (
    r"computes in (u?int\d+|text)|does not fit|tensors of \w+|a cast to \w+|powers of integers"
    r"|training mode|an optional output|reduction of an empty tensor|steps round"
    r"|ONNX and onnxruntime disagree|cropping more than an axis holds|NaN or infinity"
    r"|softmax_precision=11|tf_crop_and_resize|reduction=(mean|mul)"
)


HELD = ("float32", "float64", "int32", "int64", "bool")
#: The cases round after each step of an operator, and we round its result alone.
HALF = {"float16": 2**-9, "bfloat16": 2**-6}
NEED_FLOAT64 = {"test_log1p_near_negative_one_float64", "test_ai_onnx_ml_tree_ensemble_single_tree"}


@pytest.fixture(scope="module")
def node_cases():
    """Importing a module of cases computes them, so only those of our operators are imported."""
    wanted = {name.lower() for name in OPERATORS} | {"batchnorm", "instancenorm"}
    wanted |= {
        "greaterequal",
        "lessequal",
        "rangeop",
    }
    with warnings.catch_warnings(action="ignore"):
        for module in pkgutil.walk_packages(cases.__path__, f"{cases.__name__}."):
            if module.name.rpartition(".")[2].replace("_", "") in wanted:
                importlib.import_module(module.name)
    return [case for case in cases._NodeTestCases if "_expanded" not in case.name]


def as_array(value):
    return (
        numpy_helper.to_array(value) if isinstance(value, onnx.TensorProto) else np.asarray(value)
    )


def translate_case(case):
    """The first input stays an input if a program can hold it, and the others become weights."""
    model = onnx.ModelProto.FromString(case.model.SerializeToString())
    inputs = {
        v.name: as_array(a) for v, a in zip(model.graph.input, case.data_sets[0][0], strict=True)
    }
    if not model.opset_import[0].domain:
        model.opset_import[0].version = max(model.opset_import[0].version, 7)
    name = next(iter(inputs), "unused")
    is_held = name in inputs and inputs[name].dtype.name in HELD
    if not is_held or 0 in OPERATORS[model.graph.node[0].op_type].static:
        name = "unused"
    x = inputs.pop(name, np.zeros((), np.float32))
    model.graph.initializer.extend(numpy_helper.from_array(a, n) for n, a in inputs.items())
    outputs = [value.name for value in model.graph.output]
    if model.graph.node[0].op_type in ("LayerNormalization", "MaxPool", "Dropout"):
        outputs = outputs[:1]
    translation = translate(model, {name: (x.shape, x.dtype)}, outputs[:3])
    return translation.program, translation.weights, x.astype(working_type(x.dtype))


#: The onnx package has no node cases for these, so `CLASSICAL` has them.
UNCOVERED = {"FeatureVectorizer", "Imputer", "LinearClassifier", "LinearRegressor"}
UNCOVERED |= {"Normalizer", "OneHotEncoder", "Scaler", "ZipMap"}
#: Nor for these, which test_trees.py has.
UNCOVERED |= {"TreeEnsembleClassifier", "TreeEnsembleRegressor"}
#: A program holds levels as floats, and test_quantised.py has these two against onnxruntime.
UNCOVERED |= {"QuantizeLinear", "DequantizeLinear"}


@pytest.mark.parametrize("operator", sorted(OPERATORS.keys() - UNCOVERED))
def test_node_cases(node_cases, operator):
    accepted, refusals = [], {}
    for case in node_cases:
        tensors = all(value.type.HasField("tensor_type") for value in case.model.graph.input)
        if case.model.graph.node[0].op_type == operator and tensors:
            try:
                accepted += [(case, *translate_case(case))] * (case.name not in NEED_FLOAT64)
            except InputError as error:
                refusals[case.name] = str(error)
    assert {name: why for name, why in refusals.items() if not re.search(REFUSALS, why)} == {}
    assert accepted

    traced = [(program, w, x) for _, program, w, x in accepted if program.steps]
    run_all = jax.jit(lambda args: [p.run(*a) for (p, *_), a in zip(traced, args, strict=True)])
    compiled = iter(run_all([arguments for _, *arguments in traced]))
    for case, program, weights, x in accepted:
        results = next(compiled) if program.steps else program.run(weights, x)
        for result, expected in zip(results, map(as_array, case.data_sets[0][1]), strict=False):
            assert result.shape == expected.shape, case.name
            assert result.dtype == working_type(expected.dtype), case.name
            np.testing.assert_allclose(
                *(np.asarray(a, np.float64) for a in (result, expected)),
                rtol=HALF.get(expected.dtype.name, case.rtol),
                atol=max(case.atol, 2e-6),
                err_msg=case.name,
            )


#: These have a tie, or a zero at which the operator is not smooth.
ON_AN_EDGE = r"test_(argmax_no_keepdims_example|top_k_same_values|l2normalization_axis_0|pow$)"


@pytest.mark.slow
@pytest.mark.parametrize("operator", sorted(OPERATORS.keys() - UNCOVERED))
def test_node_cases_lie_in_their_bounds(node_cases, operator):
    for name, program, weights, x, expected in itertools.islice(boundable(node_cases, operator), 2):
        if not all(np.isfinite(y).all() for y in (x, *expected)):
            continue
        lower, upper = zono_jax.bounds(as_floats(program, weights, x), *[np.float32(x)] * 2)
        for low, high, y in zip(lower, upper, expected, strict=False):
            slack = 1e-5 + 1e-3 * np.abs(y)  # The cases come from NumPy's own arithmetic.
            assert ((low - slack <= y) & (y <= high + slack)).all(), name
            assert (high - low <= 100 * slack).all() or re.match(ON_AN_EDGE, name), name


def test_the_engine_has_rules_for_each_operator_that_supports_lists(brink, node_cases):
    listed = set(brink("supports", "--onnx-operators").out.split())
    of_constants = {"Constant", "ConstantOfShape", "Range", "Shape", "Size"}
    traced = [
        (as_floats(program, weights, x), np.float32(x))
        for operator in sorted(listed - of_constants - UNCOVERED - {"If"})
        for _, program, weights, x, _ in [next(boundable(node_cases, operator))]
    ]
    traced += [(import_network(graphs.model(n, [1, 3])), graphs.noise(3)) for n in CLASSICAL]
    for f, x in traced:
        network, _ = engine.lowered(lambda z, f=f: jax.tree.leaves(f(z))[0], x, frozenset())
        engine._refuse_early(network, {})


def boundable(node_cases, operator):
    """The imported cases whose input reaches a step."""
    for case in node_cases:
        tensors = all(value.type.HasField("tensor_type") for value in case.model.graph.input)
        if case.model.graph.node[0].op_type == operator and tensors:
            try:
                program, weights, x = translate_case(case)
            except InputError:
                continue
            expected = [np.float64(as_array(y)) for y in case.data_sets[0][1]]
            is_read = any(0 in step.inputs for step in program.steps)
            if is_read and x.size and case.name not in NEED_FLOAT64:
                yield case.name, program, weights, x, expected


def as_floats(program, weights, x):
    return lambda z: [y.astype(np.float32) for y in program.run(weights, z.astype(x.dtype))]


def compare(models):
    """Asserts that each model that both we and onnxruntime accept agrees, and counts those."""
    accepted = []
    for model in models:
        shape = [dim.dim_value for dim in model.graph.input[0].type.tensor_type.shape.dim]
        x = graphs.noise(*shape) * 4 - 2
        try:
            network, expected = import_network(model), graphs.run(model, x)
        except (InputError, *graphs.RUNTIME_ERRORS):
            continue
        accepted.append((network, x.reshape(network.input_shape), expected, model))
    results = jax.jit(lambda pairs: [f(x) for f, x in pairs])([item[:2] for item in accepted])
    for result, (_, _, expected, model) in zip(results, accepted, strict=True):
        text = onnx.printer.to_text(model.graph)
        assert result.shape in (expected.shape, expected.shape[1:]), text
        np.testing.assert_allclose(
            result.reshape(expected.shape), expected, 1e-5, 1e-5, err_msg=text
        )
    return len(accepted)


def random_window(rng, operator):
    def pair(low, high):
        return [rng.randint(low, high) for _ in range(2)]

    attributes = {"kernel_shape": pair(1, 4), "strides": pair(1, 3)}
    if rng.random() < 0.3:
        attributes["dilations"] = pair(1, 2)
    if rng.random() < 0.4:
        attributes["auto_pad"] = rng.choice(["SAME_UPPER", "SAME_LOWER", "VALID"])
    else:
        attributes["pads"] = [rng.randrange(k) for k in attributes["kernel_shape"] * 2]
    weights = {}
    if operator == "Conv":
        attributes["group"] = group = rng.choice([1, 2])
        weights = {
            "w": graphs.noise(4, 2 // group, *attributes["kernel_shape"]),
            "b": graphs.noise(4),
        }
    else:
        attributes["ceil_mode"] = rng.randint(0, 1)
    if operator == "AveragePool":
        attributes["count_include_pad"] = rng.randint(0, 1)
    nodes = [node(operator, ["x", *weights], ["y"], **attributes)]
    return graphs.model(nodes, [1, 2, *pair(4, 9)], opset=22, **weights)


@pytest.mark.parametrize("operator", ["Conv", "MaxPool", "AveragePool"])
def test_random_windows_agree_with_onnxruntime(operator):
    rng = random.Random(0)
    assert compare(random_window(rng, operator) for _ in range(40)) >= 25


@pytest.mark.versions
def test_random_slices_and_pads_agree_with_onnxruntime():
    rng = random.Random(0)

    def bound():
        return [rng.choice([rng.randint(-7, 7), rng.randint(-7, 7), -(2**63), 2**63 - 1])]

    def slice_():
        weights = {"s": bound(), "e": bound(), "a": [-1], "t": [rng.choice([1, 2, -1, -3, 9])]}
        return graphs.model([node("Slice", ["x", *weights], ["y"])], [1, 5], **weights)

    def pad():
        mode = rng.choice(["constant", "edge", "reflect", "wrap"])
        pads = [0, rng.randint(-2, 3), 0, rng.randint(-2, 3)]
        nodes = [node("Pad", ["x", "p", "v"], ["y"], mode=mode)]
        return graphs.model(nodes, [1, 5], opset=19, p=pads, v=0.5)

    assert compare([slice_() for _ in range(60)] + [pad() for _ in range(25)]) >= 35


@pytest.mark.versions
def test_old_opsets_agree_with_onnxruntime():
    """The node cases hold each operator's newest form only."""
    v = graphs.noise(2) + 0.5
    forms = [
        ("Softmax", {}, {}),
        ("LogSoftmax", {"axis": 2}, {}),
        ("Clip", {"min": -0.5, "max": 1.0}, {}),
        ("Clip", {"max": 0.0}, {}),
        ("Pad", {"pads": [0, 0, 1, 0, 0, 0, 0, 2], "value": 3.0}, {}),
        ("Slice", {"starts": [1, 0], "ends": [9, -1], "axes": [2, 3]}, {}),
        ("Split", {"axis": 1, "split": [1, 1]}, {}),
        ("Squeeze", {"axes": [0]}, {}),
        ("Unsqueeze", {"axes": [1, 4]}, {}),
        ("ReduceMean", {"axes": [2, 3], "keepdims": 0}, {}),
        ("ReduceSum", {"axes": [1]}, {}),
        ("ReduceMax", {}, {}),
        ("Upsample", {"scales": [1.0, 1.0, 2.0, 1.5]}, {}),
        ("Upsample", {"scales": [1.0, 1.0, 2.0, 1.5], "mode": "linear"}, {}),
        ("ReduceL2", {"axes": [1, 3]}, {}),
        ("Dropout", {"ratio": 0.5}, {}),
        ("PRelu", {}, {"slope": v.reshape(2, 1, 1)}),
        (
            "BatchNormalization",
            {"spatial": 1, "epsilon": 0.1},
            {"s": v, "b": -v, "m": v / 2, "v": v},
        ),
    ]
    models = [
        graphs.model(
            [node(op, ["x", *weights], ["other", "y"] if op == "Split" else ["y"], **attributes)],
            [1, 2, 3, 4],
            opset=8,
            **weights,
        )
        for op, attributes, weights in forms
    ]
    assert compare(models) == len(forms)


def random_resize(rng):
    mode = rng.choice(["nearest", "nearest", "linear", "cubic"])
    shape, attributes = [1, 1, rng.randint(2, 7), rng.randint(2, 7)], {}
    if rng.random() < 0.5:
        names, weights = ["", "", "s"], {"s": [1, 1, rng.randint(1, 14), rng.randint(1, 14)]}
    else:
        scales = [rng.choice([0.5, 0.6, 0.7, 1.0, 1.5, 2.0, 3.0]) for _ in range(2)]
        names, weights = ["", "s"], {"s": [1.0, 1.0, *scales]}
    if mode != "cubic" and rng.random() < 0.15 and len(names) == 2:
        return graphs.model([node("Resize", "xs", "y", mode=mode)], shape, opset=10, **weights)
    if mode == "nearest":
        attributes["nearest_mode"] = rng.choice(
            ["floor", "ceil", "round_prefer_floor", "round_prefer_ceil"]
        )
    else:
        attributes["antialias"] = int(rng.random() < 0.3)
    attributes["coordinate_transformation_mode"] = rng.choice(
        ["half_pixel", "pytorch_half_pixel", "half_pixel_symmetric", "asymmetric", "align_corners"]
    )
    nodes = [node("Resize", ["x", *names], ["y"], mode=mode, **attributes)]
    return graphs.model(nodes, shape, opset=19, **weights)


def random_conv_transpose(rng):
    def pair(low, high):
        return [rng.randint(low, high) for _ in range(2)]

    group, strides = rng.choice([1, 2]), pair(1, 3)
    attributes = {"group": group, "strides": strides, "dilations": pair(1, 2)}
    attributes["output_padding"] = [rng.randrange(stride) for stride in strides]
    attributes |= rng.choice(
        [
            *({"pads": pair(0, 2) + pair(0, 2)} for _ in range(2)),
            {"auto_pad": rng.choice(["SAME_UPPER", "SAME_LOWER", "VALID"])},
            {"output_shape": [4 * stride + rng.randint(-2, 1) for stride in strides]},
        ]
    )
    weights = {"w": graphs.noise(2, 2, *pair(1, 3)), "b": graphs.noise(2 * group)}
    nodes = [node("ConvTranspose", ["x", *weights], ["y"], **attributes)]
    return graphs.model(nodes, [1, 2, 4, 4], **weights)


def random_recurrent(rng):
    operator, gates = rng.choice([("RNN", 1), ("GRU", 3), ("GRU", 3), ("LSTM", 4), ("LSTM", 4)])
    direction = rng.choice(["forward", "reverse", "bidirectional"])
    n = 1 + (direction == "bidirectional")
    shapes = {"w": (n, 2 * gates, 3), "r": (n, 2 * gates, 2), "b": (n, 4 * gates), "": None}
    shapes |= {"h": (n, 1, 2)} | ({"c": (n, 1, 2), "p": (n, 6)} if operator == "LSTM" else {})
    names = [name if name in "wr" or rng.random() < 0.7 else "" for name in shapes]
    weights = {k: graphs.noise(*shapes[k], seed=ord(k)) - 0.5 for k in names if k}
    attributes = {"linear_before_reset": rng.randint(0, 1)} if operator == "GRU" else {}
    outputs = [""] * rng.randrange(3 if operator == "LSTM" else 2) + ["out"]
    nodes = [
        node(operator, ["x", *names], outputs, hidden_size=2, direction=direction, **attributes),
        node("Flatten", ["out"], ["y"], axis=0),
    ]
    return graphs.model(nodes, [4, 1, 3], **weights)


@pytest.mark.parametrize(
    ("make", "tried", "least"),
    [(random_resize, 50, 40), (random_conv_transpose, 20, 12), (random_recurrent, 10, 10)],
)
def test_random_layers_agree_with_onnxruntime(make, tried, least):
    rng = random.Random(0)
    assert compare(make(rng) for _ in range(tried)) >= least


LINEAR = {"coefficients": [1.0, -2.0, 3.0, 0.5, 0.25, -1.0], "intercepts": [0.1, -0.3]}
CLASSICAL = [
    [ml("Scaler", "x", "y", offset=[1.0, 2.0, 3.0], scale=[0.5, 2.0, -1.0])],
    [ml("FeatureVectorizer", "xx", "y", inputdimensions=[3, 3])],
    [ml("LinearRegressor", "x", "y", targets=2, **LINEAR)],
    [ml("OneHotEncoder", "x", "y", cats_int64s=[-1, 0, 7])],
    *([ml("Normalizer", "x", "y", norm=norm)] for norm in ("L1", "L2", "MAX")),
    *(
        [ml("LinearClassifier", "x", "ly", classlabels_ints=[0, 1], post_transform=how, **LINEAR)]
        for how in ("NONE", "LOGISTIC", "SOFTMAX")
    ),
    *(
        [
            node(before, "x", "z"),
            ml("Imputer", "z", "y", imputed_value_floats=[4.0, 5.0, 6.0], replaced_value_float=old),
        ]
        for before, old in (("Log", np.nan), ("Relu", 0.0))
    ),
]


def test_an_einsum_of_four_agrees_with_onnxruntime():
    nodes = [node("Einsum", "xabx", "y", equation="ni,ij,jk,nl->nkl")]
    assert compare([graphs.model(nodes, [1, 2], a=graphs.noise(2, 3), b=graphs.noise(3, 4))]) == 1


def test_classical_operators_agree_with_onnxruntime():
    assert compare(graphs.model(nodes, [1, 3]) for nodes in CLASSICAL) == len(CLASSICAL)
