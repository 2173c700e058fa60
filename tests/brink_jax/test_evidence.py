"""A gate passes only on evidence, and `--features` means the same to every command."""

import itertools
from fractions import Fraction
from pathlib import Path
from xml.etree import ElementTree

import jax
import numpy as np
import onnx
import pytest

import brink_jax
import hdc_jax
import spec_jax
from brink_jax._commands.columns import read_columns
from brink_jax._commands.fuzz.features import with_features
from brink_jax._formats.data import Dataset
from brink_jax._models.levels import open_models, subject_of
from brink_jax._results.gate import junit_xml, share_gate
from hdc_jax._fuzzing.spaces import FeatureSpace
from spec_jax import comparing
from tests.brink_jax import graphs
from tests.brink_jax.graphs import node
from tests.brink_jax.test_compare import rows_of

A = np.float32([-3, -2, -1.5, -1, -0.7, -0.6, 0.6, 0.7, 1, 1.5, 2, 3])
AUTO = "--strategy", "auto", "--max-queries", 60
GATE = "--fail-under", 1, "--json", "--out", "r", "--overwrite"
_noise = np.random.default_rng(0)
noisy = brink_jax.black_box(lambda xs: xs + _noise.normal(0, 0.3, xs.shape), 2)


def save(name, weight=1.0, bias=0.0, hole=-1.0):
    """Class 1 where `weight * a + bias` is positive, and NaN where that is within `hole` of 0."""
    nodes = [
        node("Gemm", ["x", "w", "b"], ["logits"]),
        node("Abs", ["logits"], ["size"]),
        node("Sub", ["size", "hole"], ["room"]),
        node("Sqrt", ["room"], ["scale"]),
        node("Mul", ["logits", "scale"], ["y"]),
    ]
    arrays = {"w": [[-weight, weight], [0, 0]], "b": [-bias, bias], "hole": [hole]}
    graphs.save(graphs.model(nodes, ["n", 2], **arrays), Path(name))


def write(a, labels=None, b=None):
    b = np.arange(len(a)) % 3 if b is None else b
    rows = zip(a, b, np.int32(a > 0) if labels is None else labels, strict=True)
    Path("d.csv").write_text("\n".join(["a,b,label", *(f"{a},{b},{y}" for a, b, y in rows)]))


@pytest.fixture(autouse=True)
def files(brink):
    save("good.onnx")
    save("constant.onnx", 0.0, -1.0)
    save("hole.onnx", hole=0.49)
    write(A)
    Path("f.csv").write_text("feature,move\na,0.3\nb,0.3")


def fuzz(brink, model, *flags):
    return brink("fuzz", model, "d.csv", *AUTO, *flags, *GATE)


def test_an_input_that_was_not_tested_does_not_pass(brink):
    run = fuzz(brink, "good.onnx", "--max-distance", 1e-6)
    assert (run.status, run.summary["passed"], run.summary["untested"]) == (1, 0, 12)
    run = fuzz(brink, "good.onnx", "--max-distance", 0.01)
    assert (run.status, run.summary["passed"]) == (0, 12)
    empty = brink("replay", "r", "constant.onnx", "--fail-under", 0.5)
    assert empty.status == 1
    assert "nothing to test" in empty.err


def test_a_constant_model_passes_nothing_without_labels(brink):
    run = fuzz(brink, "constant.onnx")
    assert run.summary["passed"] == 6
    Path("d.csv").write_text("\n".join(["a,b", *(f"{a},{i % 3}" for i, a in enumerate(A))]))
    run = fuzz(brink, "constant.onnx", "--labels", "none")
    assert (run.status, run.summary["passed"]) == (1, 0)
    assert fuzz(brink, "good.onnx", "--labels", "none").summary["found"] == 12
    run = brink("replay", "r", "constant.onnx", "--fail-under", 1, "--json")
    assert (run.status, run.summary["reproduced"], run.summary["passed"]) == (1, 0, 6)


def test_the_lowest_row_has_as_much_room_as_the_highest(brink):
    save("edge.onnx", bias=-2.5)
    write(A, np.int32(A > 2.5), b=np.arange(12))
    assert fuzz(brink, "edge.onnx").summary["found"] == 12


def test_a_corrected_answer_is_no_finding(brink):
    write(A, np.int32(A > 0.65))
    summary = fuzz(brink, "good.onnx").summary
    assert (summary["found"], summary["corrected"], summary["passed"]) == (11, 1, 0)
    assert rows_of("r")["status"][6] == "corrected"
    assert 6 not in [*np.load("r/arrays.npz")["index"], *summary["most_vulnerable"]]


def test_an_input_near_which_the_model_gives_nan_does_not_pass(brink):
    assert fuzz(brink, "good.onnx", "--features", "f.csv").status == 0
    run = fuzz(brink, "hole.onnx", "--features", "f.csv")
    assert (run.status, run.summary["undefined"], run.summary["passed"]) == (1, 4, 8)
    found = np.load("r/arrays.npz")
    assert found["index"].tolist() == np.flatnonzero(np.abs(A) - 0.3 < 0.49).tolist()
    assert np.isnan(graphs.run("hole.onnx", found["adversarial_features"])).all()
    for model, passed in (("hole.onnx", 0), ("good.onnx", 4)):
        assert brink("replay", "r", model, "--json").summary["passed"] == passed


def test_a_random_model_gives_no_findings_and_no_pass(brink):
    run = brink("fuzz", f"{__name__}:noisy", "d.csv", *AUTO, "--fail-under", 0.1, "--out", "r")
    assert run.status == 1
    assert "is random" in run.out
    assert set(rows_of("r")["status"]) == {"invalid"}
    assert not np.load("r/arrays.npz")["index"].size


def test_a_column_that_the_file_leaves_out_stays_fixed(brink):
    Path("f.csv").write_text("feature,kind\nb,category")
    run = fuzz(brink, "good.onnx", "--features", "f.csv")
    assert (run.status, run.summary["rules"]["features"]) == (
        0,
        "category: b; fixed: a; b takes 0, 1, 2",
    )


@pytest.mark.slow
def test_a_lone_row_moves_both_ways_or_is_refused(brink):
    write(np.float32([0.02]))
    assert "--features" in fuzz(brink, "good.onnx").err
    assert fuzz(brink, "good.onnx", "--features", "f.csv").summary["found"] == 1


@pytest.mark.slow
@pytest.mark.parametrize("method", ["attack", "deepz"])
def test_nan_near_an_input_is_a_regression(brink, method):
    flags = "--eps", 0.3, "--method", method, "--fail-on-regression", "--json"
    run = brink("compare", "good.onnx", "hole.onnx", "d.csv", *flags)
    assert run.status == 1
    lost = {(c["measure"], c["class"]): c["old"] - c["new"] for c in run.summary["regressions"]}
    assert lost["free of NaN", None] == 4


@pytest.mark.parametrize("has_mask", [False, True])
def test_tokens_become_others_of_the_data_and_their_mask_stays(brink, has_mask):
    rng = np.random.default_rng(0)
    nodes = [node("Gather", ["table", "x"], ["rows"])]
    if has_mask:  # It indexes a small table too, as segment ids do.
        nodes += [node("Gather", ["scales", "mask"], ["m"]), node("Mul", ["rows", "m"], ["kept"])]
    nodes.append(node("ReduceSum", [nodes[-1].output[0], "axis"], ["y"], keepdims=0))
    arrays = {"table": rng.normal(size=(3000, 2)), "scales": [[0.0], [1.0]], "axis": [1]}
    model = graphs.model(nodes, [1, 5], **arrays)
    model.graph.input[0].type.tensor_type.elem_type = onnx.TensorProto.INT64
    ids, mask = rng.integers(1000, 3000, (6, 5)), np.arange(5) < rng.integers(3, 6, (6, 1))
    names = [f"x[{i}]" for i in range(5)]
    if has_mask:
        model.graph.input.add().CopyFrom(model.graph.input[0])
        model.graph.input[1].name, names = "mask", names + [f"mask[{i}]" for i in range(5)]
    graphs.save(model, Path("m.onnx"))
    rows = np.hstack([ids, mask]) if has_mask else ids
    np.savetxt("t.csv", rows, "%d", ",", header=",".join(names), comments="")
    run = brink("fuzz", "m.onnx", "t.csv", "--labels", "none", "--out", "r")
    assert "6 of 6 inputs, within at most 3 changed tokens" in run.out, run.err
    found = np.load("r/arrays.npz")["adversarial_features"]
    assert np.isin(found[:, :5], ids).all()
    assert (found != rows).sum(1).max() <= 3
    np.testing.assert_array_equal(found[:, 5:], rows[:, 5:])


@pytest.mark.slow
def test_a_pytorch_module_that_embeds_its_input_takes_tokens():
    torch = pytest.importorskip("torch")
    torch.manual_seed(0)
    ids = np.random.default_rng(0).integers(300, 500, (6, 5)).astype(np.float32)
    results = brink_jax.fuzz(torch.nn.EmbeddingBag(500, 2), ids, max_queries=50)
    found = results.arrays["adversarial_features"]
    assert len(found) > 3
    assert np.isin(found, ids).all()


def columns(text, *rows):
    Path("f.csv").write_text(f"feature,move,low,high,kind\n{text}")
    return read_columns(Path("f.csv"), Dataset(np.float32(rows).T), None)


def test_the_fuzzers_rows_are_those_of_the_proof():
    """Six rows: a whole number, numbered categories of which the data lacks one, and a group."""
    text = "0,1.5,0,,whole\n1,,0,2,category\n2,,,,category\n3,,,,category\n4,,,,category"
    xs = np.float32([np.arange(6), [0, 1] * 3, *np.eye(3)[[0, 1, 2] * 2].T, np.arange(6) / 7]).T
    columns(text, *xs.T)
    graphs.save(graphs.dense([1, 6]), Path("m.onnx"))
    subject = subject_of(*open_models(["m.onnx"]), Dataset(xs), "data")
    features = with_features(subject, Path("f.csv")).features
    levels = np.random.default_rng(0).integers(-50, 400, (2000, 6), np.int32)

    def row_at(level):
        space = FeatureSpace(features, xs[0])
        return space.values(space.settle(level))

    with jax.numpy_dtype_promotion("standard"):
        reached = jax.jit(jax.vmap(row_at))(levels)
    allowed = {(a, b, *hot, 0) for a, b, hot in itertools.product((0, 1), range(3), np.eye(3))}
    assert set(map(tuple, reached.tolist())) == allowed


@pytest.mark.parametrize(
    ("text", "rows", "cause"),
    [
        ("0,,,,category", [[3] * 12], "every value of the category 0"),
        ("0,,,,category", [[3, 3, 5]], "every value of the category 0"),
        ("0,,0,99,category", [[10, 25, 70] * 4], "every value of the category 0"),
        ("0,,,,category\n1,,,,category", [[0, 1], [1, 0]], "are one one-hot group"),
        ("0,,0,,whole", [[1, 2]], "how far 0 may move"),
    ],
)
def test_a_region_that_would_be_a_guess_is_refused(text, rows, cause):
    with pytest.raises(brink_jax.InputError, match=cause):
        columns(text, *rows)


def test_a_searched_measure_needs_more_losses_than_luck_explains():
    for lost, gained in itertools.product(range(6), range(4)):
        signs = list(itertools.product((0, 1), repeat=lost + gained))
        exact = Fraction(sum(sum(each) >= lost for each in signs), len(signs))
        assert spec_jax.sign_test(lost, gained) == exact

    def is_worse(lost, gained, is_lucky):
        meets = np.ones((2, 150), bool)
        meets[1, :lost] = meets[0, 100 : 100 + gained] = False
        measures = {"unbroken": comparing.Measure(meets, np.full(150, is_lucky))}
        names, tolerance = ["#"] * 150, comparing.Tolerance(0.01, 0.05)
        found = comparing.counts(measures, np.arange(150) // 30, str, names, tolerance)
        return any(count.is_regression for count in found)

    assert [is_worse(*pair, True) for pair in ((3, 3), (4, 0), (7, 0), (12, 12))] == [0, 0, 1, 1]
    assert is_worse(2, 0, False)


def test_junit_cases_have_distinct_names():
    gate = share_gate(["ann", "ann", "ann (2)", "\x01", "\\x01"], ["", "a", "", "", ""], None)
    cases = ElementTree.fromstring(junit_xml(gate, "certify", [], 0)).iter("testcase")
    assert [case.get("name") for case in cases] == [
        "ann",
        "ann (3)",
        "ann (2)",
        "\\x01",
        "\\x01 (2)",
    ]


@pytest.mark.slow
def test_a_proof_for_text_covers_characters_that_the_data_lacks(brink):
    rng, alphabet = np.random.default_rng(0), "ACGT"
    model = hdc_jax.init(
        jax.random.key(0), (9,), 2, dim=300, encoder="ngram", alphabet=alphabet + "\ufffd"
    )
    texts = ["".join(rng.choice(list(alphabet), 12, p=[0.4, 0.3, 0.2, 0.1])) for _ in range(100)]
    other = [text.translate(str.maketrans(alphabet, alphabet[::-1])) for text in texts]
    model = hdc_jax.fit(model, model.from_text(texts + other), np.repeat([0, 1], 100))
    brink_jax.save_model("m", model)
    Path("t.csv").write_text("\n".join(["text", *texts]))
    run = brink("certify", "m", "t.csv", "--l0", 1, "--out", "r")
    assert "replacing 1 character by any other" in run.out
    edited = [t[:i] + c + t[i + 1 :] for t in texts for c in "ACGTN" for i in range(12)]
    labels = jax.vmap(hdc_jax.predict, (None, 0))(model, model.from_text(edited))
    labels = np.reshape(labels, (100, 5, 12))
    holds, holds_if_known = (np.ptp(labels[:, :end], axis=(1, 2)) == 0 for end in (5, 4))
    assert holds.any()
    assert (holds != holds_if_known).any()
    np.testing.assert_array_equal(np.load("r/arrays.npz")["verified"], holds)


@pytest.mark.parametrize(("levels", "low", "high"), [(9, 0, 16), (11, 0, 1), (100, -1.7, 2.3)])
def test_an_imported_model_rounds_as_torchhd_does_and_keeps_that_when_stored(levels, low, high):
    table = np.ones((levels, 8))
    model = hdc_jax.from_arrays(table[:1], table, table[:2], shape=(1,), low=low, high=high)
    brink_jax.save_model("m", model)
    halves = np.linspace(low, high, 2 * levels - 1).astype(np.float32)
    xs = np.concatenate([halves + steps * np.spacing(halves) for steps in range(-3, 4)])
    expected = np.rint((levels - 1) * (xs - low) / (high - low)).clip(0, levels - 1)
    found = jax.vmap(brink_jax.load_model("m").quantise)(xs[:, None])
    np.testing.assert_array_equal(found[:, 0], expected)
