"""The command as a process: its streams, its exit status and what it imports."""

import errno
import io
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from brink_jax._cli import main
from brink_jax._runner import meter
from tests.brink_jax import graphs
from tests.brink_jax.test_verify import network, query

CERTIFY = ("certify", "m.onnx", "d.npz", "--eps", "0", "--method", "interval")


@pytest.fixture
def files(brink):
    graphs.save(graphs.dense([1, 4]), Path("m.onnx"))
    np.savez("d.npz", x=np.zeros((3, 4)), y=np.arange(3))


class Broken(io.StringIO):
    def __init__(self, number):
        super().__init__()
        self.number = number

    def write(self, _):
        raise OSError(self.number, os.strerror(self.number))


@pytest.mark.parametrize(
    ("stream", "number", "share", "status"),
    [
        ("stdout", errno.EPIPE, "0", 0),
        ("stdout", errno.EPIPE, "1", 1),
        ("stdout", errno.ENOSPC, "1", 2),
        ("stderr", errno.EPIPE, "1", 1),
    ],
)
def test_a_broken_stream_is_no_missed_gate(files, monkeypatch, stream, number, share, status):
    monkeypatch.setattr(sys, stream, Broken(number))
    assert main([*CERTIFY, "--fail-under", share]) == status
    assert Path("brink-certify/summary.json").exists()


@pytest.mark.skipif(os.name != "posix", reason="needs a POSIX shell")
@pytest.mark.parametrize("unbuffered", ["", "1"])
@pytest.mark.parametrize(
    ("redirection", "flag", "status"),
    [("", "--help", 0), ("", "--name", 0), (">&-", "--name", 0), ("2>&1", "--wrong", 2)],
)
def test_a_closed_stream_changes_no_status(redirection, flag, status, unbuffered):
    reader, writer = os.pipe()
    os.close(reader)
    done = subprocess.run(
        ["sh", "-c", f'"$0" -m brink_jax {flag} {redirection}', sys.executable],
        stdout=writer,
        stderr=subprocess.PIPE,
        env=os.environ | {"PYTHONUNBUFFERED": unbuffered},
    )
    os.close(writer)
    assert (done.returncode, done.stderr) == (status, b"")


@pytest.mark.parametrize(
    "command",
    [
        "certify m.onnx d.npz --eps 0 --out {long}",
        "certify m.onnx d.npz --eps 0 --out new/{long}/more",
        "certify {long} d.npz --eps 0",
        "certify m.onnx {long} --eps 0",
        "train hdc d.npz --out {long}",
        "train hdc d.npz --out {nearly}",
        "verify {long} --network m.onnx",
        "replay {long} m.onnx --out o",
    ],
)
def test_an_overlong_name_is_bad_input(brink, files, command):
    done = brink(*command.format(long="x" * 300, nearly="x" * 250).split())
    assert (done.status, done.err.count("\n"), "too long" in done.err) == (2, 1, True)
    assert sorted(os.listdir()) == ["d.npz", "m.onnx"]


def test_a_module_that_exits_is_bad_input(brink, files):
    Path("leaves.py").write_text("raise SystemExit(1)")
    assert brink("certify", "leaves.py:f", "d.npz", "--eps", 0).status == 2


@pytest.mark.slow
def test_a_users_module_gets_its_files_flushed(files):
    Path("logs.py").write_text("log = open('log', 'w')\nlog.write('kept')\nf = lambda x: x")
    command = sys.executable, "-m", "brink_jax", "certify", "logs.py:f", *CERTIFY[2:]
    subprocess.run(command, check=True, capture_output=True)
    assert Path("log").read_text() == "kept"


def test_the_answer_leads_and_the_rules_follow_on_request(brink, files):
    short, full = (brink(*CERTIFY, *flags).out.splitlines() for flags in ((), ["--verbose"]))
    assert short[0] == full[0]
    assert "of 3 inputs are verified" in short[0]
    assert [line.split()[0] for line in short[1:]] == [
        *("correct:", "verified:", "falsified:", "unknown:", "seconds:", "compile_seconds:"),
        "Report:",
    ]
    assert {"  total: 3", "  rule for inputs: the array x"} <= set(full)


def test_progress_in_a_log_is_whole_lines(capsys, monkeypatch):
    monkeypatch.setattr(meter, "DELAY", 0)
    monkeypatch.setattr(meter, "LOG_INTERVAL", 0)
    with meter.progress(2000, "working") as bar:
        bar.update(1500)
        bar.write("a remark", file=sys.stderr)
    lines = capsys.readouterr().err.split("\n")
    assert [line.partition(" after")[0] for line in lines] == [
        *("working: 0 of 2,000", "working: 1,500 of 2,000", "a remark", "")
    ]


HEAVY = {"onnx", "onnxruntime", "flax", "optax", "evosax", "matplotlib", "scipy", "requests"}
HEAVY |= {"pandas", "pooch", "torch", "chex", "pydantic"}
HEAVY |= {"hdc_jax", "mimicry_jax", "zono_jax"}


def imported_by(*commands):
    """What a process has of the heavy libraries after each command."""
    script = f"""
import sys
from brink_jax._cli import main
for command in {commands}:
    assert main(command.split()) == 0
    print("imported", *sys.modules)
"""
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    lines = [line.split() for line in done.stdout.splitlines() if line.startswith("imported")]
    return [HEAVY.intersection(line) for line in lines]


def test_a_command_imports_only_what_its_inputs_need(files):
    network("net.onnx")
    query("q", "(>= Y_0 0.41)")
    commands = " ".join(CERTIFY), "verify q --network net.onnx --out o"
    # The verifier tunes with Optax, unless an earlier run has kept its programs.
    certified, verified = imported_by(*commands)
    assert certified == verified - {"optax"} == {"onnx", "onnxruntime", "zono_jax"}
    Path("d.csv").write_text("a,b,c,d,label\n0,0.5,1,2,0\n1,2,0.5,0,1\n")
    trained, fuzzed = imported_by("train hdc d.csv --dim 64 --out h", "fuzz m.onnx d.csv")
    assert trained == fuzzed - {"onnx", "onnxruntime"} == {"hdc_jax"}
