"""The competition's scripts, and the driver in benchmarks/vnncomp.py that runs them."""

import csv
import gzip
import importlib.util
import os
import subprocess
import sys
from pathlib import Path

import pytest

from tests.brink_jax.test_verify import network, query

ROOT = Path(__file__).resolve().parents[2]
HEADER = "benchmark,onnx,vnnlib,timeout,verdict\n"


@pytest.fixture
def driver(brink, monkeypatch):
    spec = importlib.util.spec_from_file_location("driver", ROOT / "benchmarks" / "vnncomp.py")
    spec.loader.exec_module(module := importlib.util.module_from_spec(spec))
    monkeypatch.setenv("PATH", str(Path(sys.executable).parent), prepend=os.pathsep)
    network("net.onnx")
    query("unsafe", "(>= Y_0 0.39)")
    query("second", "(>= Y_0 0.39)", "real")
    return module


def logged(*columns):
    rows = csv.DictReader(Path("vnncomp-log.csv").read_text().splitlines())
    return [tuple(map(row.get, columns)) for row in rows]


def test_the_scripts_answer_in_the_competitions_words(driver):
    Path("net.onnx.gz").write_bytes(gzip.compress(Path("net.onnx").read_bytes()))
    Path("list.csv").write_text(f"{HEADER}test,net.onnx.gz,unsafe,600,sat\n")
    assert driver.main(["--list", "list.csv", "--most", "600"]) == 0
    assert logged("answer", "remark") == [("sat", "")]

    def run(script, *arguments):
        return subprocess.run([ROOT / "vnncomp" / script, *arguments], capture_output=True)

    for files, word in ((["[('net', 'net.onnx')]", "second"], "timeout"), (["a", "b"], "error")):
        done = run("run_instance.sh", "v1", "test", *files, "a result", "0.001")
        assert (done.returncode, Path("a result").read_text()) == (0, word + "\n")
        assert b"Traceback" not in done.stderr
    assert run("prepare_instance.sh", "v1", "test", "a", "b").returncode == 0
    for script in ("install_tool.sh", "prepare_instance.sh", "run_instance.sh"):
        assert b"usage" in run(script, "v2").stderr


def test_the_driver_judges_by_the_rules_and_resumes(driver, monkeypatch):
    good, bad = "sat\n((X_0 0.3) (X_1 -0.1))", "sat\n((X_0 0.3) (X_1 0) (Y_0 0.4) (Y_1 0))"
    cases = [
        ("unsafe", "sat", good, "sat", ""),
        ("second", "sat", "sat\nX real [2]\n0.3\n-0.1", "sat", ""),
        ("unsafe", "unsat", good, "sat", driver.REFUTES),
        ("unsafe", "sat", bad, "sat", driver.NO_REPLAY),
        ("unsafe", "sat", good.replace("0.3", "0.31"), "sat", driver.NO_REPLAY),
        ("unsafe", "sat", "unsat", "unsat", driver.WRONG),
        ("unsafe", "sat", "timed-out", "error", "it wrote 'timed-out'"),
    ]
    rows = [f"{i},net.onnx,{name},60,{verdict}\n" for i, (name, verdict, *_) in enumerate(cases)]
    for i, case in enumerate(cases):
        Path(f"{i}.txt").write_text(case[2])
    Path("list.csv").write_text("".join([HEADER, *rows, "hangs,net.onnx,unsafe,0.1,sat\n"]))
    scripts = {"prepare": "echo >>calls", "run": 'cp "$2.txt" "$5" || sleep 600'}
    for name, line in scripts.items():
        Path(f"{name}_instance.sh").write_text(f"#!/bin/sh\n{line}\n")
        Path(f"{name}_instance.sh").chmod(0o755)
    monkeypatch.setattr(driver, "GRACE", 0)
    assert driver.main(["^[012],", "--list", "list.csv", "--tool", "."]) == 0
    assert driver.main(["--list", "list.csv", "--tool", "."]) == 1
    assert logged("answer", "remark") == [*(case[3:] for case in cases), ("timeout", "")]
    assert len(Path("calls").read_text()) == len(cases) + 1

    monkeypatch.setenv("JAX_COMPILATION_CACHE_DIR", "warm")
    Path("run_instance.sh").write_text('#!/bin/sh\necho "$JAX_COMPILATION_CACHE_DIR" >>caches\n')
    driver.main(["^[01],", "--list", "list.csv", "--tool", ".", "--cold", "--log", "cold.csv"])
    assert len({"warm", *Path("caches").read_text().split()}) == 3
    assert len(Path("calls").read_text()) == len(cases) + 1
