import csv
import gzip
import json
import re
import signal
import subprocess
import sys
import threading
import time
from fractions import Fraction
from pathlib import Path

import numpy as np
import onnx
import pytest
from jax import lax
from jax.tree_util import Partial

from brink_jax import InputError
from brink_jax._base.deadline import within
from brink_jax._commands.branching import Decider, Problem
from brink_jax._commands.verify.listing import Given, Task, read_tasks
from brink_jax._commands.verify.work import Solver
from tests.brink_jax import graphs
from tests.brink_jax.damage import damaged, survivors
from tests.brink_jax.formulas import header
from tests.zono_jax import test_branching as exact
from zono_jax._schedule import Traced, choices, groups, programs, search, sweeping


def network(path, gain=1.0):
    """y = (gain·|a - b|, a + b), from ReLUs that all cross zero."""
    nodes = [
        graphs.node("MatMul", ["x", "v"], ["h"]),
        graphs.node("Relu", ["h"], ["r"]),
        graphs.node("MatMul", ["r", "w"], ["y"]),
    ]
    v, w = [[1.0, -1, 1, -1], [-1, 1, 1, -1]], [[gain, 0.0], [gain, 0], [0, 1], [0, -1]]
    return graphs.save(graphs.model(nodes, [1, 2], v=v, w=w), Path(path))


def query(path, unsafe, kind=None, low=-0.1, high=0.3):
    text = "".join(f"(assert (>= X_{i} {low})) (assert (<= X_{i} {high}))\n" for i in (0, 1))
    text += f"(assert {unsafe})\n"
    Path(path).write_text(header(kind, 2, 2) + (re.sub(r"_(\d)", r"[\1]", text) if kind else text))


@pytest.fixture
def files(brink):
    """On the box, |a - b| reaches 0.4 and no more."""
    network("net.onnx")
    query("safe.vnnlib", "(>= Y_0 0.41)")
    query("unsafe.vnnlib", "(>= Y_0 0.39)")
    query("searched.vnnlib", "(and (>= Y_0 0.3) (>= Y_1 0.35))")  # Each can hold, but not both.


def check(inputs, outputs, model="net.onnx"):
    """The witness lies in the box as decimals, and onnxruntime gives its unsafe output."""
    assert all(Fraction("-0.1") <= Fraction(value) <= Fraction("0.3") for value in inputs)
    y = graphs.run(model, np.float32([inputs]))[0]
    np.testing.assert_allclose(y, np.float32(outputs), atol=1e-6)
    assert y[0] >= 0.39


def pairs(text):
    names, values = zip(*re.findall(r"\(([XY]_\d+) ([^\s()]+)\)", text), strict=True)
    assert names == ("X_0", "X_1", "Y_0", "Y_1")
    return values[:2], values[2:]


def test_version_1_answers_in_the_competitions_form(brink, files):
    Path("safe.vnnlib.gz").write_bytes(gzip.compress(Path("safe.vnnlib").read_bytes()))
    assert brink("verify", "safe.vnnlib.gz", "--network", "net.onnx")[:2] == (0, "unsat\n")
    status, out, _ = brink("verify", "unsafe.vnnlib", "--network", "net.onnx", "--out", "o")
    assert (status, out[:6], out[-3:]) == (0, "sat\n((", "))\n")
    check(*pairs(out))
    assert Path("o/answers/instance-00000.txt").read_text() == out
    assert json.loads(Path("o/summary.json").read_text())["verdict"] == "sat"


def test_version_2_answers_in_the_standards_form(brink, files):
    query("q", "(>= Y_0 0.39)", "real")
    lines = brink("verify", "q", "--network", "net=net.onnx", "--timeout", 60).out.splitlines()
    assert (lines[0], lines[1], lines[4], len(lines)) == ("sat", "X real [2]", "Y real [2]", 7)
    check(lines[2:4], lines[5:])

    done = brink("verify", "q", "--network", "net=net.onnx", "--serialise-assignments", "a")
    assert done.out == "sat\n"
    check(*(onnx.numpy_helper.to_array(onnx.load_tensor(f"a/{n}.pb")).tolist() for n in "XY"))


def test_a_list_runs_on_one_compilation_and_outlives_a_refusal(brink, files):
    network("double.onnx", gain=2.0)
    query("beyond.vnnlib", "(<= (/ X_0 Y_0) 0)")
    rows = [f"net.onnx,{name}.vnnlib,60" for name in ("searched", "beyond", "unsafe")]
    Path("list.csv").write_text("\n".join([*rows, "double.onnx,searched.vnnlib,60"]))
    done = brink("verify", "list.csv", "--out", "o", "--json")
    assert done.status == 2
    assert "beyond.vnnlib: line 7: a division by a variable" in done.err
    assert [json.loads(done.out)[key] for key in ("total", "sat", "unsat", "error")] == [4, 2, 1, 1]
    results = list(csv.DictReader(Path("o/results.csv").read_text().splitlines()))
    assert [row["verdict"] for row in results] == ["unsat", "error", "sat", "sat"]
    assert float(results[0]["compile_seconds"]) > 0 == float(results[3]["compile_seconds"])
    check(*pairs(Path("o/answers/instance-00003.txt").read_text()), "double.onnx")


def test_formulas_get_the_verdicts_that_hold(brink, files):
    corners = "(or (and (<= X_0 0) (<= X_1 0)) (and (>= X_0 0.2) (>= X_1 0.2)))"
    cases = [
        ("unsat", None, f"(and {corners} (>= Y_0 0.15))"),
        ("sat", None, f"(and {corners} (>= Y_1 0.55))"),
        # Each atom can hold, but a + b + |a - b| is twice the larger input.
        ("unsat", None, "(and (>= Y_0 0.35) (>= Y_1 0.3))"),
        ("sat", None, "(and (>= Y_0 0.25) (>= Y_1 0.3))"),
        ("unsat", "float32", "(>= (+ (* 0.1 Y_0) (* 0.1 Y_1)) 0.061)"),
        ("sat", "float32", "(>= (+ (* 0.1 Y_0) (* 0.1 Y_1)) 0.059)"),
    ]
    for i, (_, kind, unsafe) in enumerate(cases):
        query(f"{i}.vnnlib", unsafe, kind)
    Path("list.csv").write_text("".join(f"net.onnx,{i}.vnnlib\n" for i in range(len(cases))))
    assert brink("verify", "list.csv", "--timeout", 60, "--out", "o").status == 0
    assert np.load("o/arrays.npz")["verdict"].tolist() == [verdict for verdict, *_ in cases]


def test_an_interrupted_list_resumes_but_not_for_a_changed_file(brink, files, monkeypatch):
    query("last.vnnlib", "(>= Y_0 0.5)")
    Path("list.csv").write_text(
        "".join(f"net.onnx,{n}.vnnlib\n" for n in ("unsafe", "safe", "last"))
    )
    solver, solved = Solver, []
    solve = solver.solve

    def watched(self, task):
        solved.append(task.query.stem)
        if len(solved) == 3:
            raise KeyboardInterrupt
        return solve(self, task)

    monkeypatch.setattr(solver, "solve", watched)
    assert brink("verify", "list.csv", "--out", "o").status == 130
    query("safe.vnnlib", "(>= Y_0 0.2)")
    assert brink("verify", "list.csv", "--out", "o").status == 0
    assert solved[3:] == ["safe", "last"]
    arrays = np.load("o/arrays.npz")
    assert arrays["verdict"].tolist() == ["sat", "sat", "unsat"]
    check(arrays["input_0"].tolist(), arrays["output_0"])


@pytest.mark.parametrize(("kind", "word"), [(None, "timeout"), ("real", "timed-out")])
def test_each_version_has_its_word_for_a_timeout(brink, files, kind, word):
    query("q", "(>= Y_0 0.41)", kind)
    assert brink("verify", "q", "--network", "net.onnx", "--timeout", 1e-6)[:2] == (0, word + "\n")


def test_a_deadline_stops_work_that_swallows_exceptions(monkeypatch):
    def stubborn():
        for _ in range(10_000):
            try:  # noqa: SIM105
                time.sleep(0.01)
            except Exception:
                pass
        return "finished"

    def converting():
        try:
            time.sleep(100)
        except BaseException as error:
            raise ImportError from error

    class Slow:
        def __del__(self):
            time.sleep(100)

    dropped = []
    monkeypatch.setattr(sys, "unraisablehook", dropped.append)
    assert within(0.02, stubborn) is None
    assert within(0.02, converting) is None
    assert within(0.02, lambda: (bool(Slow()), stubborn())) is None
    assert not dropped
    with pytest.raises(ZeroDivisionError):
        within(60, lambda: 1 / 0)
    assert within(60, lambda: "finished") == "finished"


def test_a_deadline_stops_compiling_and_the_results_are_written(brink, files, monkeypatch):
    over, waits = threading.Event(), []

    def endless(*_):
        waits.append(threading.current_thread())
        signal.setitimer(signal.ITIMER_REAL, 1e-3, 0.1)  # The deadline comes now.
        over.wait(600)

    monkeypatch.setattr("brink_jax._runner.programs._compiled", endless)
    monkeypatch.setattr("brink_jax._runner.programs._LOADED", {})
    monkeypatch.setattr("brink_jax._runner.programs._Entry.read", lambda _: None)
    Path("list.csv").write_text("net.onnx,safe.vnnlib\n" * 2)
    try:
        one = brink(
            "verify", "searched.vnnlib", "--network", "net.onnx", "--deadline", 500, "--out", "o"
        )
        several = brink("verify", "list.csv", "--deadline", 1e-3, "--out", "list", "--json")
    finally:
        over.set()
    assert waits
    assert threading.main_thread() not in waits
    assert (one.status, one.out, several.summary["timeout"]) == (0, "timeout\n", 2)
    assert Path("o/answers/instance-00000.txt").read_text() == "timeout\n"


def test_the_process_answers_at_its_deadline_from_within_a_library(brink, files):
    script = (
        "import sys, time; from brink_jax._cli import main; from brink_jax._api import command\n"
        "command.Command._carried_out = lambda *_: time.sleep(100)\n"
        "sys.exit(main())"
    )
    arguments = "verify", "safe.vnnlib", "--network", "net.onnx", "--deadline", "0.1"
    done = subprocess.run(
        [sys.executable, "-c", script, *arguments], capture_output=True, text=True
    )
    assert (done.returncode, done.stdout, done.stderr) == (0, "timeout\n", "")


def test_many_boxes_are_swept_and_only_the_rest_are_searched(brink, files, monkeypatch):
    def boxes(path, limit):
        """On each, |a - b| reaches 0.1, and on one 0.39."""
        ends = [(i / 100, i / 100 + (0.39 if i == 140 else 0.1)) for i in range(-20, 180)]
        parts = (f"(and (<= {a} X_0 {b}) (<= {a} X_1 {b}) (>= Y_0 {limit(a)}))" for a, b in ends)
        query(path, f"(or {' '.join(parts)})", low=-9, high=9)

    boxes("0", lambda a: 0.4)
    boxes("1", lambda a: 0.38)
    Path("list.csv").write_text("net.onnx,0\nnet.onnx,1\n")
    searched, init = [], programs.Programs.init
    monkeypatch.setattr(programs.Programs, "init", lambda *a: searched.append(1) or init(*a))
    # Bounds on whole boxes leave too few for a sweep.
    monkeypatch.setattr(programs.Sweep, "init", lambda *_: pytest.fail("it was swept"))
    assert brink("verify", "0", "--network", "net.onnx").out == "unsat\n"
    assert brink("verify", "1", "--network", "net.onnx").out.startswith("sat")
    assert len(searched) <= 1
    searched.clear()
    monkeypatch.setattr(groups.Groups, "bound", lambda _: None)
    monkeypatch.setattr(programs.Sweep, "init", init)
    assert brink("verify", "list.csv", "--out", "o").status == 0
    arrays = np.load("o/arrays.npz")
    assert (arrays["verdict"].tolist(), searched) == (["unsat", "sat"], [])
    assert 1.4 <= arrays["input_1"].min() <= arrays["input_1"].max() <= 1.79
    assert graphs.run("net.onnx", arrays["input_1"][None])[0, 0] >= 0.38
    # A box that a sweep leaves open is neither lost nor taken as proved.
    monkeypatch.setattr(programs.Sweep, "step", lambda _, model, state: state)
    monkeypatch.setattr(sweeping, "MOST_STEPS", 0)
    assert brink("verify", "1", "--network", "net.onnx").out.startswith("sat")
    assert searched


def test_fixed_inputs_do_not_count_against_splitting_inputs():
    def split(size, free, f=abs):
        lower, upper = np.zeros(size, np.float32), np.float32(np.arange(size) < free)
        unsafe = np.ones((1, 1, 1), np.float32), np.ones((1, 1), np.float32)
        problem = Problem(lower - 1e-9, upper, lower, upper, *unsafe)
        return choices.verifier_for(Traced(f, lower), problem).split

    assert {split(16, 16), split(154, 1), split(400, 16), split(99, 64, lax.sin)} == {"inputs"}
    assert {split(17, 17), split(154, 17), split(784, 0), split(99, 65, lax.sin)} == {"neurons"}


@pytest.mark.slow
def test_a_heavy_model_is_attacked_and_bounded_before_a_search_compiles(brink, files, monkeypatch):
    monkeypatch.setattr(choices, "_MANY_OPERATIONS", 0)
    steps, step = [], programs.Programs.step
    monkeypatch.setattr(programs.Programs, "step", lambda *a: steps.append(1) or step(*a))
    query("loose.vnnlib", "(or (>= Y_0 0.81) (and (>= Y_1 0.0) (<= Y_0 -0.5)))")
    assert brink("verify", "loose.vnnlib", "--network", "net.onnx").out == "unsat\n"
    check(*pairs(brink("verify", "unsafe.vnnlib", "--network", "net.onnx").out))
    assert not steps
    query("close.vnnlib", "(and (>= Y_0 0.3) (>= Y_1 0.31))")
    query("broken.vnnlib", "(and (>= Y_0 0.3) (>= Y_1 0.29))")
    assert brink("verify", "close.vnnlib", "--network", "net.onnx").out == "unsat\n"
    assert steps
    assert brink("verify", "broken.vnnlib", "--network", "net.onnx").out.startswith("sat")


def test_real_arithmetic_proves_what_holds_by_less_than_rounding(brink):
    """Over the reals y = x, and in float32 it is 0 or 1."""
    nodes = [graphs.node("Add", ["x", "b"], ["h"]), graphs.node("Sub", ["h", "b"], ["y"])]
    graphs.save(graphs.model(nodes, [1, 2], b=[1e7, 1e7]), Path("net.onnx"))
    query("safe", "(>= Y_0 0.9)", low=0.1, high=0.8)
    query("unsafe", "(<= Y_0 0.2)", low=0.1, high=0.8)
    real = "--network", "net.onnx", "--arithmetic", "real"
    assert brink("verify", "safe", "--network", "net.onnx", "--timeout", 1).out != "unsat\n"
    status, out, err = brink("verify", "safe", *real)
    assert (status, out, "float32 may break it" in err) == (0, "unsat\n", True)
    inputs, outputs = pairs(brink("verify", "unsafe", *real).out)
    np.testing.assert_array_equal(
        graphs.run("net.onnx", np.float32([inputs]))[0], np.float32(outputs)
    )
    assert "float, real" in brink("verify", "safe", *real[:-1], "exact").err


@pytest.mark.slow
def test_a_margin_within_the_allowance_is_unknown_and_says_so(brink):
    """y is at most 1, but a library's sigmoid may err by more than 1e-6."""
    graphs.save(graphs.model([graphs.node("Sigmoid", ["x"], ["y"])], [1, 2]), Path("net.onnx"))
    query("close", "(>= Y_0 1.000003)", low=30, high=31)
    query("closer", "(>= Y_0 1.000001)", low=30, high=31)
    assert brink("verify", "close", "--network", "net.onnx").out == "unsat\n"
    status, out, err = brink("verify", "closer", "--network", "net.onnx")
    assert (status, out) == (0, "unknown\n")
    assert "safe by only 9.5e-07" in err
    assert "--arithmetic real" in err


def test_a_query_that_decides_itself_brings_a_warning(brink, files):
    query("empty", "(>= Y_0 0)", low=1, high=0)
    query("cut", "(<= X_0 1)")
    for name, verdict, warning in (("empty", "unsat", "contradict"), ("cut", "sat", "cut short")):
        done = brink("verify", name, "--network", "net.onnx")
        assert done.out.splitlines()[0] == verdict
        assert warning in done.err


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("safe.vnnlib", "needs its network"),
        ("safe.vnnlib --network gone.onnx", "gone.onnx: no such file"),
        ("safe.vnnlib --network safe.vnnlib", "not an ONNX file"),
        ("net.onnx --network net.onnx", "not a VNN-LIB file"),
        ("safe.vnnlib --network wide.onnx", "declares 2 inputs, and wide.onnx has 5"),
        ("second --network other=net.onnx", "called net, and not other"),
        ("second --network wide.onnx", "has the shape [2]"),
        ("second --network a=net.onnx --network b=net.onnx", "called net, and not a"),
        ("safe.vnnlib --network net.onnx --network wide.onnx", "1.0 has one network"),
        ("safe.vnnlib --network [(net.onnx", "expected networks as"),
        ("safe.vnnlib --network net.onnx --output z", "has no output z"),
        ("safe.vnnlib --network net.onnx --deadline -1", "positive"),
        ("safe.vnnlib --network net.onnx --compile-only --json", "no result"),
        ("safe.vnnlib --network net.onnx --timeout 0", "positive"),
        ("safe.vnnlib --network net.onnx --timeout nan", "positive"),
        ("safe.vnnlib --network net.onnx --out net.onnx/o", "cannot write"),
        ("safe.vnnlib --network net.onnx --serialise-assignments net.onnx/o", "cannot write"),
    ],
)
def test_bad_input_leaves_standard_output_empty(brink, files, arguments, cause):
    graphs.save(graphs.dense([1, 5]), Path("wide.onnx"))
    query("second", "(>= Y_0 0)", "float32")
    done = brink("verify", *arguments.split())
    assert (done.status, done.out) == (2, "")
    assert cause in done.err


@pytest.mark.parametrize(
    "content",
    [
        "net.onnx,q,1.5\n",
        "\ufeffnet.onnx; q; 1,5\r\n;;\r\n",
        '# a remark\n"net.onnx"\t"q"\t1.5',
        "Timeout,benchmark,vnnlib,onnx\n1.5,test,q,net.onnx\n",
    ],
)
def test_forms_of_a_list(tmp_path, content):
    for name in ("net.onnx", "q.gz"):
        (tmp_path / name).touch()
    (tmp_path / "list.csv").write_bytes(content.encode())
    tasks = read_tasks(tmp_path / "list.csv")
    assert tasks == [Task((Given(tmp_path / "net.onnx"),), tmp_path / "q.gz", 1.5)]


def test_a_list_is_checked_before_any_work(tmp_path):
    (tmp_path / "a").touch()
    for row, cause in (("a,b", "b: no such file"), ("a,a,soon", "'soon'"), ("a", "expected")):
        (tmp_path / "list.csv").write_text(f"a,a,1\n{row}\n")
        with pytest.raises(InputError, match=f"list.csv: line 2: .*{cause}"):
            read_tasks(tmp_path / "list.csv")
    content = b'onnx,vnnlib,timeout\na,"a",10\n./a,a,\n'
    for data in (content, gzip.compress(content, mtime=0)):
        assert survivors(read_tasks, tmp_path / "list.csv", damaged(data, 400))


def test_the_standards_other_commands(brink):
    assert brink("supports", "--vnnlib-versions").out == "1.0\n2.0\n"
    assert brink("supports", "--onnx-element-types").out.split() == ["float32", "real"]
    assert "Relu" in brink("supports", "--onnx-operators").out.splitlines()
    assert brink("supports").status == 2
    assert re.fullmatch(r"\d+\.\d+\.\d+\n", brink("--version").out)
    assert brink("--name").out.lower() == "brink\n"


@pytest.mark.slow
def test_a_search_that_goes_on_is_refined_and_still_decides_rightly(monkeypatch):
    efforts, refine = [], programs.Programs.refine
    monkeypatch.setattr(search, "_EFFORTS", {2: 4})
    monkeypatch.setattr(
        programs.Programs, "refine", lambda *args: efforts.append(args[-1]) or refine(*args)
    )
    decider, ends, rows = Decider(), np.ones(20, "f"), np.eye(2, dtype="f")

    def verdict(index, limit):
        # With the attack held to one point, the bounds alone have to refuse a proof.
        box = -ends, ends, 0 * ends, 0 * ends
        problem = Problem(*box, rows[None], np.full((1, 2), limit, "f"))
        f = Partial(lambda f, x: f(x[: exact.INPUTS]), exact.network(index))
        return decider.decide(f, [problem], timeout=np.inf).verdict

    for index, least in enumerate(exact.minima(rows)):
        assert verdict(index, least - 0.02) == "verified"
        assert verdict(index, least + 0.001) != "verified"
    assert set(efforts) == {4}
