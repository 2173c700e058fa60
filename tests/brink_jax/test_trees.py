"""Tree ensembles against onnxruntime: their values, and verdicts against all points of a grid."""

import itertools

import jax
import numpy as np
import onnx
import pandas as pd
import pytest
from onnx import helper, numpy_helper

import brink_jax
import spec_jax
from brink_jax._formats.onnx import import_network, load_onnx
from tests.brink_jax import damage
from tests.brink_jax.ensembles import FEATURES, ML, SIDE, in_runtime, model, trees, with_sets

WHOLE = np.arange(SIDE, dtype=np.float32)
NAMES = ["a", "b", "c"]
#: Each threshold, the floats beside it, and values that no comparison treats as usual.
EDGES = np.concatenate([WHOLE, np.nextafter(WHOLE, 9), np.nextafter(WHOLE, -9)])
EDGES = np.float32([*EDGES, np.nan, np.nan, np.inf, -np.inf, -0.0])
ROWS = np.float32(np.random.default_rng(0).integers(SIDE, size=(60, FEATURES)))
SCALER = helper.make_node(
    "Scaler", ["x"], ["z"], domain=ML, offset=[4.3, -0.2, 0.1], scale=[1.0, -1, -1]
)

FILES = {
    "boosted for two classes": trees("Classifier", base_values=[0.2], post_transform="LOGISTIC"),
    "votes for two classes": trees("Classifier", weights="votes", classlabels_int64s=[7, 3]),
    "votes with a sigmoid": trees("Classifier", weights="votes", post_transform="LOGISTIC"),
    "two classes with a softmax": trees("Classifier", post_transform="SOFTMAX"),
    "boosted for three": trees("Classifier", 3, weights="boosted", post_transform="SOFTMAX"),
    "votes for three": trees("Classifier", 3, weights="votes", post_transform="LOGISTIC"),
    "a lone value": trees("Regressor", base_values=[1.5], post_transform="LOGISTIC"),
    "an average": trees("Regressor", 2, aggregate_function="AVERAGE", base_values=[1.0, 2.0]),
    "a minimum": trees("Regressor", 2, aggregate_function="MIN", post_transform="SOFTMAX"),
    "a maximum": trees("Regressor", aggregate_function="MAX", base_values=[1.0]),
    "infinite thresholds": trees("Regressor", nodes_values=[np.inf, -np.inf, 1.0] * 30),
    "sets": with_sets(2, post_transform=2),
    "sets with a sigmoid": with_sets(2, seed=2, post_transform=1),
    "sets, averaged": with_sets(seed=1, aggregate_function=0, post_transform=2),
}


@pytest.fixture(autouse=True)
def _without_listing(monkeypatch):
    """These tests are of bounds and splits, to which a small region would not be left."""
    monkeypatch.setattr("spec_jax.Rows.fewest_points", lambda *_: np.inf)


@pytest.mark.parametrize("name", FILES)
def test_values_are_those_of_onnxruntime(name):
    file, xs = model(FILES[name]), np.array(list(itertools.product(EDGES, repeat=FEATURES)))
    found = jax.jit(jax.vmap(import_network(file, FILES[name].output)))(xs)
    for ours, theirs in zip(jax.tree.leaves(found), in_runtime(file, xs), strict=True):
        np.testing.assert_allclose(ours.reshape(theirs.shape), theirs, atol=2e-6)


def in_double(thresholds):
    node = trees("Regressor", modes=("LEQ", "LT", "GTE", "GT") if len(thresholds) > 2 else ("LEQ",))
    del node.attribute[[each.name for each in node.attribute].index("nodes_values")]
    tensor = numpy_helper.from_array(np.resize(thresholds, 90))
    node.attribute.append(helper.make_attribute("nodes_values_as_tensor", tensor))
    return model(node, kind=onnx.TensorProto.DOUBLE)


def test_thresholds_in_float64():
    file = in_double([0.1, 0.7])
    near = np.float32([0.1, 0.7])
    near = np.concatenate([near, np.nextafter(near, 1), np.nextafter(near, 0)])
    xs = np.array(list(itertools.product(near, repeat=FEATURES)))
    (expected,) = in_runtime(file, np.float64(xs))
    np.testing.assert_allclose(jax.vmap(import_network(file))(xs), expected, atol=2e-6)
    # A float64 input between these two takes a way that no float32 does.
    with pytest.raises(ValueError, match="float32 cannot tell apart"):
        import_network(in_double([0.1, 0.1 + 1e-12]))


@pytest.mark.parametrize(
    ("node", "cause"),
    [
        (trees("Classifier", 2), "weights and a base for the first alone"),
        (trees("Classifier", base_values=[0.1, 0.2]), "weights and a base for the first alone"),
        (trees("Classifier", 3, count=2, weights="boosted"), "each class needs a weight"),
        (trees("Regressor", post_transform="PROBIT"), "PROBIT is not supported"),
        (trees("Regressor", 2, weights="boosted", aggregate_function="MIN"), "for each output"),
        (trees("Regressor", target_nodeids=[7] * 48), "a leaf and an output of its own"),
        (trees("Regressor", nodes_truenodeids=[0] * 90), "cycle"),
        (trees("Regressor", nodes_truenodeids=[99] * 90), "not there"),
        (trees("Regressor", target_weights=[np.inf] * 48), "NaN or infinity"),
        (trees("Regressor", nodes_featureids=[3] * 90), "at least 4 features"),
    ],
)
def test_what_cannot_be_imported_is_refused_with_its_cause(node, cause):
    with pytest.raises(brink_jax.InputError, match=cause):
        import_network(model(node), "y")


@pytest.mark.parametrize("node", [trees("Classifier", 3, count=1), with_sets(count=1)])
def test_damage_gives_only_input_errors(node, tmp_path):
    copies = damage.damaged(model(node).SerializeToString(), 150)
    damage.survivors(lambda path: load_onnx(path, output="y"), tmp_path / "m.onnx", copies)


def around(row, moves, step):
    """All points of a grid that holds each threshold, and a value between each two."""
    axes = (
        np.arange(x - move, x + move + step / 2, step) for x, move in zip(row, moves, strict=True)
    )
    return np.float32(list(itertools.product(*axes)))


def certified(file, tmp_path, fails, points, **options):
    """Holds each verdict to `fails(outputs at the points of its region, outputs at its row)`."""
    onnx.save(file, tmp_path / "model.onnx")
    rows = pd.DataFrame(ROWS, columns=NAMES)
    results = brink_jax.certify(tmp_path / "model.onnx", rows, labels="none", **options)
    regions = [np.concatenate([row[None], points(row)]) for row in ROWS]
    outputs = in_runtime(file, np.concatenate(regions))[0]
    outputs = np.split(outputs, np.cumsum([len(each) for each in regions])[:-1])
    is_broken = np.array([fails(each[1:], each[0]).any() for each in outputs])
    assert 5 <= is_broken.sum() <= len(ROWS) - 5
    verdicts = results.table.groupby("index").verdict.first()
    assert verdicts.tolist() == np.where(is_broken, "falsified", "verified").tolist()
    return results


@pytest.mark.parametrize(
    "name", ["boosted for two classes", "votes for two classes", "boosted for three"]
)
def test_labels_are_decided_also_where_thresholds_lie_on_the_edge(name, tmp_path):
    moves = pd.DataFrame({"feature": ["a", "b"], "move": [1, 0]})
    points = lambda row: around(row, (1, 0, 0), 0.5)  # noqa: E731
    certified(model(FILES[name]), tmp_path, np.not_equal, points, features=moves)


def test_whole_numbers_and_categories_are_decided(tmp_path):
    node = trees(
        "Classifier",
        3,
        seed=3,
        classlabels_strings=["no", "yes", "<maybe>"],
        base_values=[2.0, 0, 0],
    )
    kinds = pd.DataFrame({"feature": ["a", "b"], "move": [1, None], "kind": ["whole", "category"]})

    def points(row):
        return np.float32([(row[0] + move, b, row[2]) for move in (-1, 0, 1) for b in WHOLE])

    results = certified(model(node), tmp_path, np.not_equal, points, features=kinds)
    assert not (results.arrays["counterexample"] % 1).any()


def scaled_onto_thresholds():
    """As XGBoost's are, each threshold is what the scaler makes of some value of the data."""
    offset, scale = np.float32([1.7, 0.3, 2.9]), np.float32([0.31, -1.3, 7.7])
    node = trees("Classifier", x="z", count=12)
    given = {each.name: each for each in node.attribute}
    features, values = given["nodes_featureids"].ints, given["nodes_values"].floats
    values[:] = ((np.float32(values) - offset[features]) * scale[features]).tolist()
    sizes = {"offset": offset.tolist(), "scale": scale.tolist()}
    return model(helper.make_node("Scaler", ["x"], ["z"], domain=ML, **sizes), node)


def test_a_scaler_rounds_as_in_onnxruntime(tmp_path):
    file, xs = scaled_onto_thresholds(), np.array(list(itertools.product(EDGES, repeat=FEATURES)))
    found = jax.jit(jax.vmap(import_network(file, "y")))(xs)
    np.testing.assert_allclose(found, in_runtime(file, xs)[1], atol=4e-6)
    moves = pd.DataFrame({"feature": ["a", "b"], "move": 1, "kind": "whole"})
    certified(file, tmp_path, np.not_equal, lambda row: around(row, (1, 1, 0), 1), features=moves)


@pytest.mark.slow
def test_trees_behind_other_arithmetic_are_decided(tmp_path):
    negated = helper.make_node("Neg", ["z"], ["w"])
    file = model(SCALER, negated, trees("Classifier", x="w", modes=("LEQ",), count=12))
    points = lambda row: around(row, [0.5] * 3, 0.5)  # noqa: E731
    certified(file, tmp_path, np.not_equal, points, eps=0.5)


def test_a_regressor_is_decided(tmp_path):
    points = lambda row: around(row, [0.25] * 3, 0.25)  # noqa: E731
    fails = lambda ys, y: abs(ys - y) > 0.5  # noqa: E731
    certified(model(FILES["an average"]), tmp_path, fails, points, eps=0.25, tolerance=[0.5])


def test_a_property_of_ones_own_is_decided(tmp_path):
    class KeepsItsSize(spec_jax.Property):
        def margins(self, outputs, reference):
            return 4 * reference**2 - outputs**2

    points = lambda row: around(row, [1] * 3, 0.5)  # noqa: E731
    fails = lambda ys, y: ys**2 >= 4 * y**2  # noqa: E731
    certified(model(FILES["a lone value"]), tmp_path, fails, points, eps=1, property=KeepsItsSize())


@pytest.mark.parametrize("norm", ["l2", pytest.param("l1", marks=pytest.mark.slow)])
def test_a_ball_is_decided_and_not_its_box(norm, tmp_path):
    file = model(trees("Classifier", modes=("LEQ",), count=12))
    onnx.save(file, tmp_path / "model.onnx")
    rows = ROWS + 0.5
    results = brink_jax.certify(tmp_path / "model.onnx", rows, labels="none", eps=0.6, norm=norm)
    # The ball reaches past one threshold at a time, and its box past several.
    steps = np.float32(0.55 * np.concatenate([np.eye(3), -np.eye(3)]))
    labels = in_runtime(file, (rows[:, None] + steps[None]).reshape(-1, 3))[0].reshape(
        len(rows), -1
    )
    is_broken = (labels != in_runtime(file, rows)[0][:, None]).any(1)
    assert results.table.verdict.tolist() == np.where(is_broken, "falsified", "verified").tolist()
    corners = np.float32([around(row, [0.55] * 3, 1.1) for row in rows]).reshape(-1, 3)
    in_box = in_runtime(file, corners)[0].reshape(len(rows), -1) != labels[:, :1]
    assert (in_box.any(1) & ~is_broken).any()


def test_a_file_of_opset_1_with_a_price(brink, shared):
    case = shared / "cases" / "tables" / "tree-regressor"
    flags = "--eps", 0.1, "--tolerance", 10, "--method", "attack", "--out", "out"
    assert brink("certify", case / "model.onnx", case / "rows.csv", *flags).status == 0
    assert pd.read_csv("out/results.csv").verdict.tolist() == ["falsified", "unknown"] * 2


def test_verify_finds_the_least_value(tmp_path):
    file = model(trees("Regressor", count=12))
    onnx.save(file, tmp_path / "model.onnx")
    least = in_runtime(file, around([2, 2, 2], [2, 2, 2], 0.5))[0].min()
    box = "".join(
        f"(declare-const X_{i} Real) (assert (>= X_{i} 0)) (assert (<= X_{i} 4))\n"
        for i in range(3)
    )
    for limit, verdict in ((least - 0.01, "unsat"), (least + 0.01, "sat")):
        query = tmp_path / "query.vnnlib"
        query.write_text(f"{box}(declare-const Y_0 Real) (assert (<= Y_0 {limit:f}))")
        assert (
            brink_jax.verify(query, network=tmp_path / "model.onnx").summary["verdict"] == verdict
        )
