"""A verdict is about the file's own label, which onnxruntime gives on a grid of each region."""

import itertools

import jax
import numpy as np
import pytest
from onnx import TensorProto, helper

import brink_jax
import zono_jax
from brink_jax import InputError, load_classifier
from brink_jax._formats.onnx.operators import OPERATORS
from tests.brink_jax import graphs
from tests.brink_jax.graphs import ml, node

EPS = 0.25
ROWS = np.random.default_rng(0).normal(size=(8, 2)).astype(np.float32)
GRID = np.float32(list(itertools.product([-EPS, 0, EPS], repeat=2)))
FLOAT, INT, BOOL = TensorProto.FLOAT, TensorProto.INT64, TensorProto.BOOL
THREE, ONE = [[1.0, -1.0, 0.2], [0.3, 0.2, -1.0]], [[1.0], [0.5]]


def on_scores(nodes, outputs, w=THREE, **weights):
    """`z = x @ w`, and then the nodes. `outputs` has the type of each by its name."""
    model = graphs.model([node("MatMul", ["x", "w"], ["z"]), *nodes], ["N", 2], w=w, **weights)
    del model.graph.output[:]
    for name, kind in outputs.items():
        model.graph.output.append(helper.make_tensor_value_info(name, kind, None))
    return model


def pick(operator, source, **attributes):
    return node(operator, [source], ["label"], axis=1, **attributes)


SIGMOID = node("Sigmoid", ["z"], ["p"])
BEST = node("ArgMax", ["z"], ["best"], axis=1, keepdims=0)
DECISIONS = {
    "the least score": on_scores(
        [pick("ArgMin", "z"), node("Exp", ["z"], ["y"])], {"label": INT, "y": FLOAT}
    ),
    "other scores than it returns": on_scores(
        [node("Add", ["z", "prior"], ["s"]), pick("ArgMax", "s")],
        {"z": FLOAT, "label": INT},
        prior=[0.0, 1.0, -1.0],
    ),
    "an action beside values": on_scores(
        [node("Softmax", ["z"], ["p"]), pick("ArgMax", "p"), node("ReduceMax", ["z"], ["v"])],
        {"label": INT, "v": FLOAT, "p": FLOAT},
    ),
    "the smallest of a TopK": on_scores(
        [node("TopK", ["z", "k"], ["values", "label"], largest=0)],
        {"label": INT, "values": FLOAT},
        k=[1],
    ),
    "prototypes that share a class": on_scores(
        [BEST, node("Gather", ["table", "best"], ["label"])], {"label": INT}, table=[7, 3, 7]
    ),
    "a table of classes": on_scores(
        [BEST, ml("ArrayFeatureExtractor", ["table", "best"], ["label"])],
        {"label": INT, "z": FLOAT},
        table=[2, 0, 1],
    ),
    "a threshold": on_scores(
        [SIGMOID, node("Greater", ["p", "cut"], ["label"])],
        {"label": BOOL, "p": FLOAT},
        ONE,
        cut=0.7,
    ),
    "a threshold from below, as a float": on_scores(
        [node("LessOrEqual", ["z", "cut"], ["yes"]), node("Cast", ["yes"], ["label"], to=FLOAT)],
        {"label": FLOAT},
        ONE,
        cut=-0.4,
    ),
    "a rounded probability": on_scores(
        [SIGMOID, node("Round", ["p"], ["label"])], {"label": FLOAT}, ONE
    ),
    "scikit-learn's tags": on_scores(
        [
            SIGMOID,
            ml("Binarizer", ["p"], ["on"], threshold=0.6),
            node("Cast", ["on"], ["label"], to=INT),
        ],
        {"label": INT, "p": FLOAT},
    ),
    "a threshold for each tag": on_scores(
        [node("Greater", ["z", "cut"], ["label"])], {"label": BOOL}, cut=[0.5, -1.0, 2.0]
    ),
}


def labels_of(model, xs):
    place = [value.name for value in model.graph.output].index("label")
    return np.stack([np.ravel(graphs.run_all(model, x=x[None])[place]) for x in xs])


def expected(decide):
    """The decisions are linear, so a box has another only if one of its corners does."""
    is_kept = [(decide(x + GRID) == decide(x[None])).all() for x in ROWS]
    assert 0 < sum(is_kept) < len(ROWS)
    return np.where(is_kept, "verified", "falsified").tolist()


@pytest.mark.parametrize("name", DECISIONS)
def test_the_verdict_is_about_the_files_own_label(tmp_path, name):
    model = DECISIONS[name]
    results = brink_jax.certify(graphs.save(model, tmp_path / "m.onnx"), ROWS, eps=EPS)
    assert results.table["verdict"].tolist() == expected(lambda xs: labels_of(model, xs))
    found, index = (results.arrays[f"counterexample{end}"] for end in ("", "_index"))
    assert (labels_of(model, found) != labels_of(model, ROWS[index])).any(1).all()


@pytest.mark.parametrize("name", list(DECISIONS)[:-2])
def test_python_gets_the_files_own_label_as_the_largest_logit(tmp_path, name):
    model = DECISIONS[name]
    classifier = load_classifier(graphs.save(model, tmp_path / "m.onnx"))
    names = np.array(classifier.notes.classes or range(classifier.n_classes)).astype(int)
    own = labels_of(model, ROWS)[:, 0].tolist()
    assert names[[classifier(x).argmax() for x in ROWS]].tolist() == own
    assert names[classifier.labels(ROWS)].tolist() == own


def test_scores_that_the_user_picks_are_read_as_the_label_reads_them(tmp_path):
    model = DECISIONS["the least score"]
    classifier = load_classifier(graphs.save(model, tmp_path / "m.onnx"), output="y")
    assert classifier.labels(ROWS).tolist() == labels_of(model, ROWS)[:, 0].tolist()


def test_a_label_that_cannot_be_followed_is_tested_but_not_proved(tmp_path):
    model = on_scores(
        [BEST, node("Sub", ["two", "best"], ["label"])], {"label": INT, "z": FLOAT}, two=[2]
    )
    path = graphs.save(model, tmp_path / "m.onnx")
    assert load_classifier(path).labels(ROWS).tolist() == labels_of(model, ROWS)[:, 0].tolist()
    with pytest.raises(InputError, match=r"cannot follow how its label.*--output z"):
        brink_jax.certify(path, ROWS, eps=EPS)


def test_a_threshold_is_the_users_to_give(tmp_path):
    lone = on_scores([], {"z": FLOAT}, ONE)
    path = graphs.save(lone, tmp_path / "m.onnx")
    with pytest.raises(InputError, match="--threshold"):
        load_classifier(path)
    results = brink_jax.certify(path, ROWS, eps=EPS, threshold=0.5)
    assert results.table["verdict"].tolist() == expected(lambda xs: graphs.run(lone, xs) > 0.5)
    with pytest.raises(InputError, match="it has 3 outputs"):
        load_classifier(graphs.save(on_scores([], {"z": FLOAT}), path), threshold=0.5)


def test_sigmoids_are_tags_unless_the_labels_show_one_choice(tmp_path):
    model = on_scores([SIGMOID], {"p": FLOAT})
    path, shares = graphs.save(model, tmp_path / "m.onnx"), graphs.run(model, ROWS)
    of_tags = expected(lambda xs: graphs.run(model, xs) > 0.5)
    for data in (ROWS, (ROWS, (shares > 0.5).astype(int))):
        assert brink_jax.certify(path, data, eps=EPS).table["verdict"].tolist() == of_tags
    chosen = brink_jax.certify(path, (ROWS, shares.argmax(1)), eps=EPS, method="attack")
    of_choice = expected(lambda xs: graphs.run(model, xs).argmax(1))
    assert chosen.arrays["falsified"].tolist() == [each == "falsified" for each in of_choice]
    assert of_choice != of_tags


def test_python_proves_no_lead_that_a_softmax_rounds_away(tmp_path):
    model = graphs.model([node("Softmax", ["x"], ["y"])], [1, 2])
    classifier, x = load_classifier(graphs.save(model, tmp_path / "m.onnx")), np.float32([0, 1e-8])
    assert graphs.run(model, x[None]).argmax() == classifier.labels(x[None])[0] == 0
    assert not zono_jax.certify(classifier, x, 1, 0.0).verified
    assert zono_jax.certify(classifier, np.float32([0, 1e-2]), 1, 0.0).verified


def test_a_label_is_not_one_that_only_our_own_rounding_gives(tmp_path):
    """XLA divides by 55 as a product with its reciprocal, and 55 times that is below 1."""
    nodes = [
        node("Div", ["x", "limit"], ["share"]),
        node("GreaterOrEqual", ["share", "one"], ["reached"]),
        node("Cast", ["reached"], ["flags"], to=FLOAT),
        node("Gemm", ["flags", "w", "b"], ["y"]),
    ]
    model = graphs.model(nodes, [1, 2], limit=55.0, one=1.0, w=np.eye(2) * [1, 0], b=[0, 0.5])
    path, x = graphs.save(model, tmp_path / "m.onnx"), np.float32([[55, 55]])
    results = brink_jax.certify(path, x, eps=2, clip=(55, 99))
    assert results.table["predicted"].tolist() == [graphs.run(model, x).argmax()] == [0]
    assert results.summary["falsified"] == 0


def test_an_import_that_differs_only_inside_the_region_proves_nothing(tmp_path, monkeypatch):
    wrong = OPERATORS["Softsign"]._replace(run=lambda x: x / (1 + x))
    monkeypatch.setitem(OPERATORS, "Softsign", wrong)
    path = graphs.save(graphs.model([node("Softsign", ["x"], ["y"])], [1, 2]), tmp_path / "m.onnx")
    x = np.float32([[0.1, 5]])
    with pytest.raises(InputError, match="where the model itself gives"):
        brink_jax.certify(path, x, eps=0.5, outputs="logits")


def test_a_model_with_one_label_for_everything_passes_no_gate(tmp_path):
    xs = np.tile(np.abs(ROWS) + 1, (2, 1))
    for w, passed in (([[1.0, 0], [1, 0]], True), (np.zeros((2, 2)), False)):
        model = graphs.model([node("Gemm", ["x", "w", "b"], ["y"])], [1, 2], w=w, b=[1.0, 0])
        results = brink_jax.certify(
            graphs.save(model, tmp_path / "m.onnx"), xs, eps=0.1, fail_under=1
        )
        assert (results.summary["verified"], results.passed) == (len(xs), passed)


def test_a_model_that_was_trained_since_is_no_longer_judged_by_its_file(tmp_path):
    classifier = load_classifier(graphs.save(on_scores([], {"z": FLOAT}), tmp_path / "m.onnx"))
    negated = jax.tree.map(lambda weight: -weight, classifier)
    assert negated.labels(ROWS).tolist() == (ROWS @ THREE).argmin(1).tolist()


def test_python_knows_the_head_of_a_model_whose_sizes_are_open(tmp_path):
    nodes = [node("ReduceMax", ["x"], ["z"], axes=[2], keepdims=0), node("Softmax", ["z"], ["y"])]
    path = graphs.save(graphs.model(nodes, ["N", 2, "T"]), tmp_path / "m.onnx")
    x = np.float32([[0, 0, 0], [0, 1e-8, 0]])
    assert graphs.run(path, x[None]).argmax() == 0
    assert not zono_jax.certify(load_classifier(path), x, 1, 0.0).verified
