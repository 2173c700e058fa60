"""Balls, tables of features, changes of light and tolerances, against enumeration and Pillow."""

import csv
import itertools
import shutil
from fractions import Fraction
from pathlib import Path

import numpy as np
import pytest
from PIL import Image, ImageEnhance

from brink_jax._commands.certify.report import _margin_plot
from brink_jax._results.changes import changed_features
from brink_jax._runner import Journal, ledger
from spec_jax import Lighting, Ranges
from tests.brink_jax import graphs
from tests.brink_jax.graphs import node

NAMES = ["ratio", "visits", "plan", "north", "south", "west", "age"]
FEATURES = """feature,move,low,high,kind
ratio,,0.1,0.7,real
visits,1.5,0,,whole
plan,,,,category
north,,,,category
south,,,,category
west,,,,category
age,0
"""
PLANS = [0, 0.5, 2]


@pytest.fixture(autouse=True)
def _without_listing(monkeypatch):
    """These tests are of bounds and splits, to which a small region would not be left."""
    monkeypatch.setattr("spec_jax.Rows.fewest_points", lambda *_: np.inf)


def linear(w, b, shape=None, tail=()):
    names = [f"t{i}" for i in range(len(tail))] + ["y"]
    nodes = [node("Flatten", ["x"], ["flat"]), node("Gemm", ["flat", "w", "b"], names[:1])]
    nodes += [node(op, [a], [b]) for op, a, b in zip(tail, names, names[1:], strict=False)]
    proto = graphs.model(nodes, ["n", *(shape or [len(w)])], w=np.float64(w), b=np.float64(b))
    return graphs.save(proto, Path("m.onnx"))


def run(xs):
    return graphs.run("m.onnx", np.float32(xs))


def write_rows(header, rows):
    Path("d.csv").write_text("\n".join(",".join(map(str, row)) for row in [header, *rows]))


def certify(brink, data, *flags):
    done = brink("certify", "m.onnx", data, *flags, "--out", "r", "--overwrite", "--json")
    with open("r/results.csv", encoding="utf-8") as file:
        return done.summary, dict(np.load("r/arrays.npz")), list(csv.DictReader(file))


@pytest.mark.parametrize(("norm", "order", "dual"), [("l2", 2, 5), ("l1", 1, 4)])
def test_a_ball_is_decided_by_the_dual_norm(brink, norm, order, dual):
    linear([[3, 0], [-4, 0]], [0, 0])
    x = np.array([[0.1, 0], [0.15, 0], [0.2, 0]])
    write_rows(["a", "b"], x)
    summary, arrays, _ = certify(brink, "d.csv", "--labels", "none", "--eps", 0.1, "--norm", norm)
    margin = 3 * x[:, 0] - 0.1 * dual
    np.testing.assert_allclose(arrays["margin"], margin, atol=1e-5)
    assert (arrays["margin"] <= margin).all()
    assert (summary["norm"], arrays["falsified"].tolist()) == (norm, (margin < 0).tolist())
    found = arrays["counterexample"]
    assert (np.linalg.norm(found - x[margin < 0], order, axis=1) <= 0.1).all()
    assert (run(found).argmax(1) == 1).all()


@pytest.fixture
def table(brink):
    rng, count = np.random.default_rng(0), 12
    columns = rng.choice([0.1, 0.4, 0.7], count), rng.integers(0, 4, count), np.resize(PLANS, count)
    rows = np.column_stack(
        [*columns, np.eye(3)[rng.integers(0, 3, count)], np.linspace(0, 9.9, 12)]
    )
    write_rows(NAMES, rows)
    Path("f.csv").write_text(FEATURES)
    return rows


def allowed(row, eps, steps):
    """All the rows that FEATURES allows, with so many values of the real feature."""
    ratios = np.linspace(max(row[0] - eps, 0.1), min(row[0] + eps, 0.7), steps)
    visits = [n for n in row[1] + np.arange(-1, 2) if n >= 0]
    choices = itertools.product(ratios, visits, PLANS, np.eye(3))
    return np.array([[*first, *group, row[6]] for *first, group in choices])


def check_rows(rows, arrays, results):
    """Each counterexample is allowed, replays, and can be typed in from results.csv."""
    fields = (arrays[f"counterexample{key}"] for key in ("", "_index", "_eps"))
    for found, i, eps in zip(*fields, strict=True):
        assert abs(found[0] - rows[i, 0]) <= eps
        assert 0.1 <= float(found[0]) <= 0.7 or found[0] == np.float32(rows[i, 0])
        assert (np.float32(allowed(rows[i], eps, 1))[:, 1:] == found[1:]).all(1).any()
        assert run([found]).argmax() != run([rows[i]]).argmax()
        typed = np.float32(rows[i])
        for name, old, _, new in (change.split() for change in results[i]["change"].split("; ")):
            assert typed[NAMES.index(name)] == np.float32(old) != np.float32(new)
            typed[NAMES.index(name)] = new
        assert (typed == found).all()


def test_a_table_of_features_gives_proofs_and_rows_that_could_exist(brink, table):
    w = np.array([3, 0.4, -0.3, 0.1, 0.2, 0.5, 1])
    linear(np.column_stack([w, 0 * w]), [-6.45, 0])
    flags = "--labels", "none", "--features", "f.csv", "--eps", "0.05,0.2"
    summary, arrays, results = certify(brink, "d.csv", *flags)
    assert summary["rules"]["features"].endswith(
        "fixed: age; one-hot: north, south, west; plan takes 0, 0.5, 2"
    )
    assert summary["warnings"] == []
    for level, eps in enumerate([0.05, 0.2]):
        signs = np.sign(table @ w - 6.45)
        worst = np.array(
            [(s * (allowed(r, eps, 2) @ w - 6.45)).min() for r, s in zip(table, signs, strict=True)]
        )
        assert (arrays["sweep_margin"][:, level] <= worst).all()
        assert arrays["sweep_falsified"][:, level].tolist() == (worst < 0).tolist()
    assert min(summary["verified"], summary["falsified"]) >= 2
    check_rows(table, arrays, results)
    assert (
        "visits" in Path("r/report.html").read_text("utf-8").partition("features that changed")[2]
    )


@pytest.mark.slow
def test_branching_decides_a_table_whose_box_is_not_robust(brink, table):
    """The margin dips between whole numbers of visits, and where two regions are hot at once."""
    v = np.zeros((7, 5))
    v[1, :3], v[3:6, 3], v[0, 4] = 1, 1, 1
    nodes = [node("Gemm", ["x", "v", "a"], ["h"]), node("Relu", ["h"], ["r"])]
    nodes.append(node("Gemm", ["r", "w", "b"], ["y"]))
    w = np.column_stack([[-4, 8, -4, -2, -1], np.zeros(5)])
    weights = {"v": v, "a": [-1, -1.5, -2, -1, 0], "w": w, "b": [0.75, 0]}
    graphs.save(graphs.model(nodes, ["n", 7], **weights), Path("m.onnx"))
    flags = "--labels", "none", "--features", "f.csv", "--eps", 0.2
    assert certify(brink, "d.csv", *flags)[0]["verified"] == 0
    summary, arrays, _ = certify(brink, "d.csv", *flags, "--method", "complete")
    assert summary["verified"] == len(table)
    assert (arrays["margin"] <= [run(allowed(row, 0.2, 9))[:, 0].min() for row in table]).all()


def test_signals_keep_the_files_order_of_axes(brink):
    """The model reads channel 1 at step 0 alone: entry 1 of a file of steps × channels."""
    linear(np.eye(6)[3, :, None] * [1, -1], [0, 0], shape=[2, 3])
    x = np.full((2, 3, 2), -0.3, np.float32)
    x[:, 0, 1] = 0.7, 0.2
    np.save("d.npy", x)
    Path("f.csv").write_text("feature,move\n1,0.5\n")
    _, arrays, results = certify(brink, "d.npy", "--features", "f.csv", "--eps", 0)
    assert [row["verdict"] for row in results] == ["verified", "falsified"]
    assert results[1]["change"].startswith("1 0.2 → -0.29")
    assert run(arrays["counterexample"].swapaxes(1, 2)).argmax() == 1


def enhanced(image, brightness, contrast):
    picture = ImageEnhance.Brightness(Image.fromarray(image.squeeze())).enhance(1 + brightness)
    return np.reshape(ImageEnhance.Contrast(picture).enhance(1 + contrast), image.shape)


@pytest.mark.parametrize("is_8_bit", [False, True])
@pytest.mark.parametrize("channels", [1, 3])
def test_brightness_and_contrast_are_pillows_but_for_rounding(channels, is_8_bit):
    rng, region = (
        np.random.default_rng(0),
        Lighting({"brightness": 1, "contrast": 1}, is_8_bit=is_8_bit),
    )
    for point in [*rng.uniform(-1, 1, (50, 2)), *rng.uniform(-1, 1, (10, 2)) * [1, 0]]:
        image = (rng.integers(0, 256, (6, 5, channels)) * rng.random(channels)).astype(np.uint8)
        levels = 255 * region.around(image / 255)(point)
        most = 2 + 3 * abs(point[1]) if point[1] else 1
        assert np.abs(levels - enhanced(image, *point)).max() <= most


def test_a_change_of_light_is_proved_or_told(brink):
    """Class 0 needs the first pixel above 0.5. The other pixels are 40."""
    linear(np.eye(4, 2) * [1, 0], [0, 0.5], shape=[1, 2, 2])
    x = np.full((3, 2, 2, 1), 40, np.uint8)
    x[:, 0, 0] = [[250], [150], [135]]
    np.savez("d.npz", x=x, y=np.zeros(3, int))
    summary, arrays, results = certify(brink, "d.npz", "--change", "contrast:0.2,brightness:0.1")
    least = 0.9 * (x[:, 0, 0, 0] - 0.2 * (x[:, 0, 0, 0] - x.mean((1, 2, 3)))) / 255 - 0.5
    assert (least - 0.05 <= arrays["margin"]).all()
    assert (arrays["margin"] <= least).all()
    assert [summary[key] for key in ("verified", "falsified", "eps")] == [1, 2, None]
    assert [row["change"] for row in results] == ["", *["brightness −10%, contrast −20%"] * 2]
    fields = (arrays[f"counterexample{key}"] for key in ("", "_index", "_brightness", "_contrast"))
    for found, i, brightness, contrast in zip(*fields, strict=True):
        assert abs(float(brightness)) <= 0.1
        assert abs(float(contrast)) <= 0.2
        assert np.abs(255 * found - enhanced(x[i], brightness, contrast)).max() < 2.6
        assert run(found.reshape(1, 1, 2, 2)).argmax() == 1


def test_a_regressor_gets_ranges_and_a_verdict_for_each_tolerance(brink):
    linear([[100, 1], [50, 0]], [-70, 0], tail=["Relu"])
    x = np.array([[0.5, 1], [0.1, 0.2], [0.5, 0.3]])
    write_rows(["a", "b", "price"], [[*row, -1.5] for row in x])
    corners = np.array([run(x + corner) for corner in itertools.product([-0.1, 0.1], repeat=2)])
    flags = "--labels", "price", "--eps", "0.1,0.01", "--fail-under", 1

    # The second run would reuse the first's attack, if the tolerance were not in its key.
    for tolerance, verdicts in [
        ([14, 1], ["falsified", "verified", "verified"]),
        ([1e3, 0.09], ["falsified"] * 3),
    ]:
        given = ",".join(map(str, tolerance))
        summary, arrays, results = certify(brink, "d.csv", *flags, "--tolerance", given)
        assert [row["verdict"] for row in results] == verdicts
        assert (summary["sweep"][0]["verified"], summary["warnings"]) == (3, [])
        assert ((arrays["lower"] <= corners) & (corners <= arrays["upper"])).all()
        np.testing.assert_allclose(arrays["lower"], corners.min(0), atol=1e-3)
        np.testing.assert_allclose(arrays["upper"], corners.max(0), atol=1e-3)
        assert (arrays["within"] == (np.abs(corners - run(x)).max(0) < tolerance)).all()
        found, index = arrays["counterexample"], arrays["counterexample_index"]
        assert np.abs(found - x[index]).max() <= 0.1
        assert (np.abs(run(found) - run(x[index])) > tolerance).any(1).all()
        assert float(results[0]["upper_0"]) == arrays["upper"][0, 0]


def test_a_tolerance_is_rounded_toward_no_proof():
    rng = np.random.default_rng(0)
    for typed in ("0.1", "0.3", "1e-9", "7", "1e20"):
        rest = np.sort(np.float32(rng.normal(size=(20, 2, 1)) * 10.0 ** rng.integers(-9, 9)), 1)
        goal, exact = Ranges(np.array([float(typed)]), 20, 1), Fraction(typed)
        goal.at_rest[:] = rest
        margins = goal.narrow(np.ones((20, 1), bool), rest[:, 0], rest[:, 1])
        for i, (low, high) in enumerate(rest[..., 0].tolist()):
            below, above = map(Fraction, goal.unsafe(i)[1].ravel().tolist())
            assert below >= Fraction(high) - exact
            assert -above <= Fraction(low) + exact
            assert Fraction(margins[i].item()) <= exact - (Fraction(high) - Fraction(low))


def test_an_interrupted_run_resumes_but_not_from_another_tables_work(brink, table, monkeypatch):
    linear(np.arange(7)[:, None] / 7, [0])
    flags = "--labels", "none", "--features", "f.csv", "--eps", 0.2, "--tolerance", 0.9
    command, write, saves = ("certify", "m.onnx", "d.csv", *flags), Journal.write, []
    monkeypatch.setattr(ledger, "INTERVAL", (0, 0))

    def counted(*args):
        write(*args)
        saves.append(args)
        if len(saves) == fatal:
            raise KeyboardInterrupt

    def arrays(done):
        assert done.status == 0, done.err
        return dict(np.load(Path(done.out.split("Report: ")[1].strip()).with_name("arrays.npz")))

    monkeypatch.setattr(Journal, "write", counted)
    fatal = None
    whole, count = arrays(brink(*command)), len(saves)
    assert whole["falsified"].any()
    fatal = 2 * count - 1
    assert brink(*command).status == 130
    before = len(saves)
    np.testing.assert_equal(arrays(brink(*command)), whole)
    assert len(saves) == before + 1

    fatal = len(saves) + count - 1
    assert brink(*command).status == 130
    # The radii stay the same, and only the range tells the two regions apart.
    Path("f.csv").write_text(FEATURES.replace("1.5,0,", "1.5,0,3"))
    at_the_end = table[:, 1] == 3
    assert (arrays(brink(*command))["upper"] < whole["upper"] - 0.1)[at_the_end].all()


def test_the_margins_chart_spreads_failures_that_are_the_fewer():
    margin = np.float32([0.01] * 5 + [-20, -30, -40, -1e6])
    chart = _margin_plot(
        margin, {"verified": margin[:, None] > 0, "unknown": margin[:, None] < 0}, ""
    )
    both, verified, _ = chart.series
    assert (verified.y.sum(), (both.y - verified.y).max(), both.y.sum()) == (5, 1, 9)


@pytest.mark.parametrize(
    "flag", ["--norm l2", "--features f", "--change contrast:1", "--tolerance 1"]
)
def test_an_hdc_model_takes_none_of_the_flags(brink, flag):
    shutil.copy(Path(__file__).with_name("stored") / "v1" / "hdc_record.safetensors", "hdc")
    write_rows(["a", "b"], [[0.5, 0.25]])
    done = brink("certify", "hdc", "d.csv", "--eps", 0.1, *flag.split())
    assert f"{flag.split()[0]} does not apply to an HDC model" in done.err


def test_a_long_list_of_changes_keeps_the_largest():
    old, new = np.float32([1, 2, 3, 1, 52000]), np.float32([1, 2.5, 3.1, -0.0, 51000])
    assert changed_features("abcde", old, new, 3) == (
        "b 2 → 2.5; d 1 → 0; e 52000 → 51000; and 1 more"
    )


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--eps 1 --norm l3", "--norm is one of"),
        ("--eps 1 --norm l2 --method complete", "the strongest is tight"),
        ("--features f.csv --norm l1", "--eps is needed"),
        ("--features f.csv --change contrast:0.1", "give one"),
        ("--features open.csv", "lets no feature move"),
        ("--features open.csv --eps 0", "lets no feature move"),
        ("--features f.csv --eps 0.1,0.2", "leave out --eps"),
        ("--features none.csv", "none.csv: No such file"),
        ("--change contrast:0.1", "holds no images"),
        ("--change blur:1", "not blur"),
        ("--change brightness", "with a size"),
        ("--change contrast:0.1,contrast:0.2", "each change once"),
        ("--change brightness:20", "20% is 0.2"),
        ("--eps 1 --tolerance 0", "above 0"),
        ("--eps 1 --tolerance 1,2", "the model has 1 output;"),
        ("--eps 1 --tolerance 1 --outputs logits", "leave out --outputs"),
        ("--eps 1 --tolerance 1 --class-names a,b", "no --class-names"),
        ("--eps 1 --tolerance 1 --labels none", "name it with --labels"),
        ("--eps 1 --labels y", "For a regressor"),
    ],
)
def test_what_does_not_combine_is_refused(brink, flags, message):
    linear([[1], [2]], [0])
    write_rows(["a", "b", "y"], [[0.5, 0.25, 0.5]])
    Path("f.csv").write_text("feature,move\na,1\nb,1")
    Path("open.csv").write_text("feature,move\na,0")
    is_regressor = "--tolerance" in flags or "--labels" in flags
    rest = ["d.csv"] if is_regressor else ["d.csv:a,b", "--labels", "none", "--outputs", "logits"]
    done = brink("certify", "m.onnx", *rest, *flags.split())
    assert (done.status, message in done.err) == (2, True), done.err
