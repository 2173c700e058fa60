import csv
from pathlib import Path
from xml.etree import ElementTree

import jax
import numpy as np
import pytest

import brink_jax
import hdc_jax
from spec_jax.comparing import Measure, Tolerance, counts
from tests.brink_jax import graphs

#: The first feature of each row. The old model says 1 above 0, and the new one above 0.2.
PLACES = np.float32([-1, -0.25, -0.05, 0.1, 0.25, 0.45, 1, 0.1])
LABELS = np.int32([0, 0, 0, 1, 1, 1, 1, 0])
OLD = ["verified", "falsified", "falsified", "falsified", "falsified", "verified", "verified"]
NEW = ["verified", "verified", "falsified", "misclassified", "falsified", "falsified", "verified"]
NEARBY = "differs nearby"
AGREEMENT = ["proved", NEARBY, NEARBY, "differs", NEARBY, NEARBY, "proved", "differs"]


def threshold(name, at):
    nodes = [graphs.node("Gemm", ["x", "w", "b"], ["y"])]
    graphs.save(graphs.model(nodes, [1, 2], w=[[0, 1.0], [0, 0]], b=[0.0, -at]), Path(name))


def rows_of(folder):
    with open(f"{folder}/results.csv", encoding="utf-8") as file:
        rows = list(csv.DictReader(file))
    return {name: [row[name] for row in rows] for name in rows[0]}


def cases_of(path):
    (suite,) = ElementTree.parse(path).getroot()
    cases = {c.get("name"): c[0].tag if len(c) else "passed" for c in suite.iter("testcase")}
    outcomes = list(cases.values())
    told = [int(suite.get(name)) for name in ("tests", "failures", "skipped")]
    assert told == [len(cases), outcomes.count("failure"), outcomes.count("skipped")]
    return cases


@pytest.fixture
def files(brink):
    threshold("old.onnx", 0.0)
    threshold("new.onnx", 0.2)
    np.savez("d.npz", x=np.stack([PLACES, np.arange(8, dtype=np.float32)], 1), y=LABELS)
    return "old.onnx", "new.onnx", "d.npz"


def test_two_thresholds_compare_as_arithmetic_says(brink, files):
    name = '<b>&"\x01]]>é'
    flags = "--eps", 0.3, "--fail-on-regression", "--junit", "x/j.xml", "--json"
    run = brink("compare", *files, *flags, "--class-names", f"no,{name}", "--out", "r")
    summary, rows = run.summary, rows_of("r")
    assert rows["old_verdict"] == [*OLD, "misclassified"]
    assert rows["new_verdict"] == [*NEW, "falsified"]
    assert rows["agreement"] == AGREEMENT
    keys = "proofs_gained", "proofs_lost", "findings_mended", "findings_new", "agreement_proved"
    assert [summary[key] for key in keys] == [1, 1, 1, 1, 2]
    # Every total is as it was, and only one class shows the loss.
    assert summary["old_correct"] == summary["new_correct"] == 7
    assert {entry["class"] for entry in summary["regressions"]} == {name}
    assert run.status == 1
    assert 'correct in class <b>&"\\x01]]>é fell from 4 to 3 of 4' in run.err
    failed = {case for case, outcome in cases_of("x/j.xml").items() if outcome == "failure"}
    assert failed == {f'{m} in class <b>&"\\x01]]>é' for m in ("correct", "verified", "unbroken")}
    assert "<b>" not in Path("r/report.html").read_text("utf-8")

    arrays, x = np.load("r/arrays.npz"), np.load("d.npz")["x"]
    points = arrays["disagreement"]
    assert np.abs(np.float64(points) - x[arrays["disagreement_index"]]).max() <= 0.3
    for side, label in (("old", 1), ("new", 0)):
        labels = [graphs.run(f"{side}.onnx", point[None]).argmax() for point in points]
        assert labels == arrays[f"disagreement_{side}_label"].tolist() == [label] * 6

    assert brink("compare", *files, *flags, "--max-class-loss", 0.5).status == 0
    assert set(cases_of("x/j.xml").values()) == {"passed", "skipped"}
    same = brink("compare", "old.onnx", "old.onnx", "d.npz", *flags, "--max-class-loss", 0)
    assert (same.status, same.summary["disagree_nearby"]) == (0, 0)
    own = brink("compare", *files, "--eps", 0.3, "--labels", "none", "--json")
    assert (own.status, own.summary["new_correct"], own.summary["regressed"]) == (0, 6, True)


def test_a_disagreement_keeps_to_the_table_of_features(brink, files):
    Path("f.csv").write_text("feature,move,kind\n0,0.3,real\n1,2,whole\n")
    assert brink("compare", *files, "--features", "f.csv", "--out", "r").status == 0
    assert rows_of("r")["agreement"] == AGREEMENT
    assert not (np.load("r/arrays.npz")["disagreement"][:, 1] % 1).any()


@pytest.mark.slow
def test_a_black_box_is_fuzzed_in_the_region_and_nothing_is_proved(brink, files):
    Path("box.py").write_text(
        "import brink_jax, numpy as np\n"
        "new = brink_jax.black_box(lambda x: np.stack([0 * x[:, 0], x[:, 0] - 0.2], 1), 2)\n"
    )
    run = brink("compare", "old.onnx", "box.py:new", "d.npz", "--eps", 0.3, "--out", "r")
    assert "No proofs are compared, since NEW is a black box" in run.out, run.err
    rows = rows_of("r")
    assert rows["new_verdict"][:7] == [word.replace("verified", "unknown") for word in NEW]
    assert rows["agreement"] == [word.replace("proved", "unknown") for word in AGREEMENT]
    run = brink(
        "compare", "old.onnx", "box.py:new", "d.npz", "--eps", 0.3, "--norm", "l2", "--out", "s"
    )
    assert rows_of("s")["new_verdict"] == rows["new_verdict"], run.err


@pytest.mark.slow
def test_hdc_models_are_proved_and_without_a_region_only_labels_count(brink):
    x = np.random.default_rng(0).integers(0, 256, (4, 4, 4, 1), np.uint8)
    y = np.int32([0, 1, 0, 1])
    empty = hdc_jax.init(jax.random.key(0), (4, 4, 1), 2, dim=256)
    for name, labels in (("old", y), ("new", 1 - y)):
        brink_jax.save_model(f"{name}.safetensors", hdc_jax.fit(empty, x, labels))
    np.savez("d.npz", x=x, y=y)
    flags = "d.npz", "--fail-on-regression", "--json"
    same = brink("compare", "old.safetensors", "old.safetensors", *flags, "--eps", 0)
    assert (same.status, same.summary["agreement_proved"]) == (0, 4)
    run = brink("compare", "old.safetensors", "new.safetensors", *flags, "--max-queries", 10)
    assert (run.status, run.summary["disagree"]) == (1, 4)
    assert {entry["measure"] for entry in run.summary["regressions"]} == {"correct"}
    assert "nothing is proved" in run.summary["not_done"][0]


def test_a_loss_of_exactly_the_tolerance_passes():
    def regressions(lost):
        meets = np.ones((2, 100), bool)
        meets[1, :lost] = False
        found = counts(
            {"m": Measure(meets)}, np.arange(100) // 50, str, ["#"] * 100, Tolerance(0.07, 0.12)
        )
        return [count.class_name for count in found if count.is_regression]

    assert [regressions(lost) for lost in (6, 7, 8)] == [[], ["0"], [None, "0"]]


@pytest.mark.parametrize(
    ("new", "flags", "cause"),
    [
        ("three.onnx", [], "OLD has 2 classes, and NEW has 3"),
        ("new.onnx", ["--eps", "0.1,0.2"], "one radius"),
        ("new.onnx", ["--norm", "l2"], "needs a region"),
        ("new.onnx", ["--max-loss", "nan"], "--max-loss"),
        ("new.onnx", ["--junit", "."], "is a folder"),
        ("new.onnx", ["--junit", "old.onnx"], "is no .xml file"),
    ],
)
def test_bad_input_is_named(brink, files, new, flags, cause):
    graphs.save(graphs.dense([1, 2]), Path("three.onnx"))
    run = brink("compare", "old.onnx", new, "d.npz", *flags)
    assert run.status == 2
    assert cause in run.err


def test_each_gate_writes_failures_only_where_it_exits_with_1(brink, files):
    certify = "certify", "old.onnx", "d.npz", "--eps", 0.3, "--junit", "j.xml"
    assert brink(*certify, "--fail-under", 0.375).status == 0
    expected = {f"#{i}": "passed" if i in (0, 5, 6) else "skipped" for i in range(8)}
    assert cases_of("j.xml") == {"--fail-under 0.375": "passed"} | expected
    failing = {name: outcome.replace("skipped", "failure") for name, outcome in expected.items()}
    assert brink(*certify, "--fail-under", 0.4).status == 1
    assert cases_of("j.xml") == {"--fail-under 0.4": "failure"} | failing

    flags = "--fail-under", 1, "--junit", "j.xml", "--json"
    for command in (["fuzz", "old.onnx", "d.npz", "--out", "f"], ["replay", "f", "new.onnx"]):
        run = brink(*command, *flags)
        outcomes = list(cases_of("j.xml").values())
        assert (run.status, outcomes[0], len(outcomes)) == (1, "failure", 1 + run.summary["total"])
        assert outcomes.count("passed") == run.summary["passed"]


def test_moves_follow_their_columns_into_the_models_order(brink):
    nodes = [graphs.node("Concat", ["x", "z"], ["y"], axis=1)]
    model = graphs.model(nodes, [1, 1])
    model.graph.input.add().CopyFrom(model.graph.input[0])
    model.graph.input[1].name = "z"
    graphs.save(model, Path("m.onnx"))
    Path("d.csv").write_text("z,x,label\n0.5,1.5,0\n")
    Path("f.csv").write_text("feature,move\nx,0\nz,2\n")
    run = brink("compare", "m.onnx", "m.onnx", "d.csv", "--features", "f.csv", "--out", "r")
    assert run.status == 0, run.err
    ((x, z),) = np.load("r/arrays.npz")["counterexample"]
    assert x == 1.5 < z
