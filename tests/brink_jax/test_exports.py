"""Graphs of the kinds that exporters write, from the file to the verdict."""

import functools

import jax
import numpy as np
import pytest
from onnx import TensorProto, helper

import zono_jax
from brink_jax import InputError, _cli, load_classifier, load_dataset, load_model
from brink_jax._formats.onnx import import_network
from brink_jax._models.opening import load_regressor
from brink_jax._models.pairing import pair
from tests.brink_jax import graphs
from tests.brink_jax.graphs import ml, node, noise

apply = jax.jit(lambda model, xs: jax.vmap(model)(xs))


@pytest.fixture
def save(tmp_path):
    return lambda model: graphs.save(model, tmp_path / "m.onnx")


def table(tmp_path, text):
    (tmp_path / "rows.csv").write_text(text)
    return load_dataset(tmp_path / "rows.csv", labels="label" if "label" in text else "none")


def labelled(nodes, shape, names, **weights):
    """As scikit-learn's exporter ends a graph: `label`, and the scores `p` as a list of maps."""
    is_text = isinstance(names[0], str)
    key = TensorProto.STRING if is_text else TensorProto.INT64
    labels = {"classlabels_strings" if is_text else "classlabels_int64s": names}
    model = graphs.model([*nodes, ml("ZipMap", ["p"], ["y"], **labels)], shape, **weights)
    scores = helper.make_map_type_proto(key, helper.make_tensor_type_proto(TensorProto.FLOAT, []))
    del model.graph.output[:]
    model.graph.output.append(helper.make_tensor_value_info("label", key, None))
    model.graph.output.append(helper.make_value_info("y", helper.make_sequence_type_proto(scores)))
    return model


def logistic_regression(names, transform="SOFTMAX"):
    labels = {"classlabels_strings" if isinstance(names[0], str) else "classlabels_ints": names}
    weights = {"coefficients": np.eye(3).ravel().tolist(), "intercepts": [0.0, 0.1, 0.2]}
    nodes = [
        ml("Scaler", ["x"], ["s"], offset=[0.5, 0.0, 0.1], scale=[2.0, 1.0, 1.5]),
        ml(
            "LinearClassifier", ["s"], ["label", "q"], post_transform=transform, **weights, **labels
        ),
        ml("Normalizer", ["q"], ["p"], norm="L1"),
    ]
    return labelled(nodes, [None, 3], names)


@pytest.mark.parametrize(
    ("names", "transform"), [([1, 2, 5], "SOFTMAX"), (list("cab"), "LOGISTIC")]
)
def test_a_linear_classifier_is_cut_at_its_scores_and_names_its_classes(
    save, tmp_path, names, transform
):
    path, xs = save(logistic_regression(names, transform)), noise(20, 3)
    labels, maps = graphs.run_all(path, x=xs)
    expected = [[row[name] for name in names] for row in maps]
    np.testing.assert_allclose(apply(load_model(path), xs), expected, 1e-5)
    classifier = load_classifier(path)
    scores = (xs - [0.5, 0.0, 0.1]) * [2.0, 1.0, 1.5] + [0.0, 0.1, 0.2]
    np.testing.assert_allclose(apply(classifier, xs), scores, atol=1e-6)
    assert [names[i] for i in scores.argmax(1)] == labels.tolist()
    data = table(tmp_path, f"a,b,c,label\n0,1,0,{names[1]}\n9,0,0,{names[0]}\n")
    assert pair(classifier, data, "rows")[1].y.tolist() == [1, 0]


def test_labels_that_are_not_the_models_classes_are_refused(save, tmp_path):
    classifier = load_classifier(save(logistic_regression([1, 2, 5])))
    with pytest.raises(InputError, match=r"label '0' is not among .*1, 2, 5.*--class-names"):
        pair(classifier, table(tmp_path, "a,b,c,label\n0,1,0,1\n9,0,0,0\n"), "rows")
    placed = load_dataset(tmp_path / "rows.csv", classes=["1", "2", "5"])
    assert pair(classifier, placed, "rows")[1].y.tolist() == [1, 0]


@pytest.mark.parametrize(("one", "head"), [(1.0, "Sigmoid"), (0.5, None)])
def test_the_binary_head_is_cut_at_its_logit(save, one, head):
    nodes = [
        node("MatMul", ["x", "w"], ["z"]),
        node("Sigmoid", ["z"], ["yes"]),
        node("Sub", ["one", "yes"], ["no"]),
        node("Concat", ["no", "yes"], ["p"], axis=1),
        node("ArgMax", ["p"], ["best"], axis=1),
        ml("ArrayFeatureExtractor", ["classes", "best"], ["label"]),
    ]
    model = labelled(nodes, [None, 2], [0, 1], w=[[100.0], [-50.0]], one=one, classes=[0, 1])
    classifier = load_classifier(save(model))
    assert classifier.head == head
    if head:
        assert classifier(np.float32([3, 1])).tolist() == [0, 250]


def test_a_black_box_follows_the_label_where_its_scores_rank_otherwise(save):
    svm = {"kernel_type": "RBF", "kernel_params": [1.0, 0.0, 3.0], "vectors_per_class": [1, 1]}
    svm |= {"support_vectors": [0.0, 0.0, 1.0, 1.0], "coefficients": [1.0, -1.0], "rho": [0.0]}
    nodes = [ml("SVMClassifier", ["x"], ["label", "p"], classlabels_ints=[3, 7], **svm)]
    path, xs = save(labelled(nodes, [None, 2], [3, 7])), noise(20, 2)
    labels, maps = graphs.run_all(path, x=xs)
    assert [max(row, key=row.get) for row in maps] != labels.tolist()
    classifier = load_classifier(path)
    assert classifier.is_black_box
    assert np.array([3, 7])[apply(classifier, xs).argmax(1)].tolist() == labels.tolist()


@pytest.mark.parametrize("opaque", [False, True])
def test_columns_are_matched_with_several_inputs_by_name(save, tmp_path, opaque):
    nodes = [
        ml("OneHotEncoder", ["blood_type"], ["hot"], cats_int64s=[0, 4]),
        node("Flatten", ["hot"], ["flat"]),
        node("Concat", ["x", "flat"], ["row"], axis=1),
        node("Shrink", ["row"], ["y"], lambd=0.0) if opaque else node("Relu", ["row"], ["y"]),
    ]
    model = graphs.model(nodes, [None, 1])
    model.graph.input.append(
        helper.make_tensor_value_info("blood_type", TensorProto.INT64, [None, 1])
    )
    classifier = load_classifier(save(model), outputs="logits")
    assert classifier.is_black_box == opaque
    _, data = pair(classifier, table(tmp_path, "blood type,x\n4,0.5\n0,2.5\n"), "rows")
    assert data.features == ("x", "blood type")
    assert apply(classifier, data.x).tolist() == [[0.5, 0, 1], [2.5, 1, 0]]
    _, data = pair(classifier, table(tmp_path, "a,b\n0.5,4\n2.5,0\n"), "rows")
    assert data.x.tolist() == [[0.5, 4], [2.5, 0]]
    with pytest.raises(InputError, match=r"in other places.*FILE:A,B,C"):
        pair(classifier, table(tmp_path, "blood,x\n4,0.5\n0,2.5\n"), "rows")


def test_only_floats_that_reach_the_output_count():
    def others(*nodes, **weights):
        return import_network(graphs.model(nodes, [1, 2], **weights)).origin.other_floats

    def cast(a, b, to):
        return node("Cast", [a], [b], to=to)

    half, single, double = TensorProto.FLOAT16, TensorProto.FLOAT, TensorProto.DOUBLE
    assert others(cast("x", "h", half), cast("h", "y", single)) == ("float16",)
    stored = np.ones(2, np.float16)
    assert others(cast("w", "f", single), node("Mul", ["x", "f"], ["y"]), w=stored) == ()
    sizes = [node("Shape", ["x"], ["s"]), cast("s", "d", double), node("Floor", ["d"], ["f"])]
    assert (
        others(*sizes, cast("f", "t", TensorProto.INT64), node("Reshape", ["x", "t"], ["y"])) == ()
    )


def test_sizes_that_a_file_leaves_open_come_from_the_data(save):
    nodes = [node("GlobalMaxPool", ["x"], ["p"]), node("Flatten", ["p"], ["y"])]
    classifier = load_classifier(save(graphs.model(nodes, ["N", 3, "H", "W"])), outputs="logits")
    xs = noise(2, 4, 5, 3)
    for model in (classifier, classifier.for_inputs((4, 5, 3))):
        np.testing.assert_array_equal(apply(model, xs), xs.max((1, 2)))
    with pytest.raises(InputError, match="takes inputs of 3×any×any, and these are 4×5×1"):
        classifier.for_inputs((4, 5, 1))


@pytest.mark.parametrize("condition", ["fixed", "moving"])
def test_if_takes_the_right_branch(condition):
    def branch(operator):
        result = helper.make_tensor_value_info("r", TensorProto.FLOAT, None)
        return helper.make_graph([node(operator, ["shifted"], ["r"])], operator, [], [result])

    nodes = [
        node("Sub", ["x", "half"], ["shifted"]),
        node("ReduceSum", ["x" if condition == "moving" else "half"], ["total"]),
        node("Greater", ["total", "one"], ["c"]),
        node("If", ["c"], ["y"], then_branch=branch("Relu"), else_branch=branch("Neg")),
    ]
    model, xs = graphs.model(nodes, [1, 2], half=[0.5], one=1.0), noise(8, 2)
    expected = [graphs.run(model, x[None])[0] for x in xs]
    np.testing.assert_array_equal(apply(import_network(model), xs), expected)


def test_a_label_is_cut_at_its_scores(save):
    model = graphs.model([node("ArgMax", ["x"], ["y"], axis=1)], [1, 3])
    model.graph.output[0].type.tensor_type.elem_type = TensorProto.INT64
    assert load_model(save(model))(np.float32([1, 3, 2])).tolist() == [1]
    assert load_classifier(save(model))(np.float32([1, 3, 2])).tolist() == [1, 3, 2]
    nearest = graphs.model([node("ArgMin", ["x"], ["y"], axis=1)], [1, 3])
    nearest.graph.output[0].type.tensor_type.elem_type = TensorProto.INT64
    assert load_classifier(save(nearest))(np.float32([1, 3, 2])).tolist() == [-1, -3, -2]


def test_output_picks_from_a_file_and_from_python(save, tmp_path):
    model = graphs.model([node("Relu", ["x"], ["y"]), node("Neg", ["x"], ["value"])], [1, 2])
    model.graph.output.append(helper.make_tensor_value_info("value", TensorProto.FLOAT, None))
    (tmp_path / "m.py").write_text("f = lambda x: {'y': x, 'value': -x}")
    for source in (save(model), f"{tmp_path}/m.py:f"):
        picked = load_classifier(source, output="value").for_inputs((2,))
        assert picked(np.float32([1, 2])).tolist() == [-1, -2]
        with pytest.raises(
            InputError, match=r"several outputs \(.*value.*\). Pick one with --output"
        ):
            load_classifier(source).for_inputs((2,))
        with pytest.raises(InputError, match=r"no output v\. Its outputs are: y, value"):
            load_classifier(source, output="v").for_inputs((2,))


def test_a_regressor_may_return_a_map(save):
    path = save(
        graphs.model([node("Upsample", ["x"], ["y"], scales=[1.0, 1, 2, 2])], [1, 1, 2, 2], opset=7)
    )
    x = noise(2, 2, 1)
    lower, upper = zono_jax.bounds(load_regressor(path), x, x + 1, method="interval")
    expected = x.repeat(2, 0).repeat(2, 1).ravel()
    np.testing.assert_allclose([lower, upper], [expected, expected + 1], 1e-5)
    with pytest.raises(InputError, match=r"not one score for each class.*--tolerance"):
        load_classifier(path)


def test_every_command_that_runs_a_classifier_takes_output():
    root = _cli._app()
    commands = root.commands | root.commands["train"].commands
    flags = {name: {p.name for p in command.params} for name, command in commands.items()}
    running = {name for name, own in flags.items() if own & {"layout", "network"}}
    assert running >= {"certify", "verify", "fuzz", "boundary", "replay", "generator"}
    assert [name for name in running if "output" not in flags[name]] == []


ABOVE = np.triu(np.ones((3, 3), bool), 1)
LOWEST = np.finfo(np.float32).min
MASKINGS = {
    "add -inf": (node("Add", ["x", "m"], ["s"]), {"m": np.where(ABOVE, -np.inf, 0.5 * np.eye(3))}),
    "add the lowest": (node("Add", ["m", "x"], ["s"]), {"m": np.where(ABOVE, LOWEST, 0)}),
    "fill": (node("Where", ["c", "m", "x"], ["s"]), {"c": ABOVE, "m": [-np.inf]}),
}


@pytest.mark.parametrize("how", MASKINGS)
def test_a_masked_softmax_has_narrow_bounds(how):
    masking, weights = MASKINGS[how]
    model = graphs.model([masking, node("Softmax", ["s"], ["y"])], [1, 3, 3], **weights)
    network, x = import_network(model), noise(3, 3)
    bounds = functools.partial(zono_jax.bounds, network, method="interval")
    lower, upper = bounds(x - 1e-3, x + 1e-3)
    expected = graphs.run(model, x[None])[0]
    np.testing.assert_allclose(network(x), expected, 1e-5)
    assert ((lower <= expected) & (expected <= upper) & (upper - lower < 0.02)).all()
    if how == "add the lowest":  # Here the sum is zero, and the entry not masked at all.
        far = np.where(ABOVE, -LOWEST, x)
        assert not (bounds(far, far).upper < graphs.run(model, far[None])[0]).any()
