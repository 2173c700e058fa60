"""The same results on several devices, on several processes, and after any interruption."""

import errno
import hashlib
import json
import os
import signal
import socket
import subprocess
import sys
from pathlib import Path

import jax
import numpy as np
import pytest

import hdc_jax
from brink_jax import load_dataset, load_model, save_model
from brink_jax._runner import Journal, hosts, ledger

LINEAR = """
import numpy as np
WEIGHTS = np.random.default_rng(0).standard_normal((16, 3)).astype("float32")
def net(x):
    return (x.reshape(-1) - 0.5) @ WEIGHTS
"""
COMMANDS = {
    "fuzz": ["fuzz", "hdc", "data.npz", "--batch-size", "5"],
    "certify": ["certify", "linear.py:net", "data.npz", "--eps", "0.03", "--batch-size", "5"],
}
DATA_SHA256 = "cd52560fed82c1d9016c0cbfc5fa975b70dab33fc729ebe59a83e2a723141f58"
# Runs commands, saving after every chunk. It kills itself after a number of saves, if given one.
DRIVER = """
import json, os, signal, sys
from brink_jax._cli import main
from brink_jax._runner import Journal, ledger
commands, fatal = json.loads(sys.argv[1])
ledger.INTERVAL, write, saves = (0, 0), Journal.write, []
def counted(*args):
    write(*args)
    saves.append(1)
    if len(saves) == fatal:
        os.kill(os.getpid(), signal.SIGKILL)
Journal.write = counted
print([main(command) for command in commands])
"""


@pytest.fixture
def files(brink, tmp_path):
    x = np.random.default_rng(0).integers(256, size=(47, 4, 4, 1), dtype=np.uint8)
    np.savez("data.npz", x=x)
    np.savez("labelled.npz", x=x, y=np.arange(47) % 3)
    model = hdc_jax.init(jax.random.key(0), (4, 4, 1), 3, dim=256, values="level")
    save_model("hdc", hdc_jax.fit(model, x, np.arange(47) % 3))
    (tmp_path / "linear.py").write_text(LINEAR)


@pytest.fixture
def fail(monkeypatch):
    """`fail(n, error)` saves after every chunk, and raises after the nth save from now."""
    write = Journal.write
    monkeypatch.setattr(ledger, "INTERVAL", (0, 0))

    def arm(count, error=KeyboardInterrupt):
        saves = iter(range(1, 10**6))

        def counted(*args):
            write(*args)
            if next(saves) == count:
                raise error

        monkeypatch.setattr(Journal, "write", counted)

    return arm


def start(commands, *, devices=1, fatal=None):
    # On the CPU, so that the test needs no second accelerator, and leaves the first alone.
    env = os.environ | {"JAX_PLATFORMS": "cpu", "JAX_NUM_CPU_DEVICES": str(devices)}
    arguments = [sys.executable, "-c", DRIVER, json.dumps([commands, fatal])]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    return subprocess.Popen(arguments, env=env, text=True, **pipes)


def statuses(*processes):
    try:
        outputs = [process.communicate(timeout=240) for process in processes]
    finally:
        for process in processes:
            process.kill()
    assert [process.returncode for process in processes] == [0] * len(processes), outputs
    assert not any("Gloo" in out for out, _ in outputs)
    return [(json.loads(out.splitlines()[-1]), err) for out, err in outputs]


def assert_same(folder, expected, *, margins_within=0.0):
    ours, theirs = (dict(np.load(f"{name}/arrays.npz")) for name in (folder, expected))
    assert ours.keys() == theirs.keys()
    for name, array in theirs.items():
        if array.dtype.kind == "f" and jax.default_backend() != "cpu":
            continue  # One of the two may come from the CPU, and so be rounded otherwise.
        if name.endswith("margin"):
            np.testing.assert_allclose(ours[name], array, rtol=0, atol=margins_within)
        else:
            np.testing.assert_array_equal(ours[name], array, name)
    assert not Path(folder, "brink-progress").exists()
    return json.loads(Path(folder, "summary.json").read_text())


@pytest.mark.versions
@pytest.mark.slow
def test_devices_processes_and_a_kill_change_no_result(brink, files):
    def into(suffix):
        return [[*command, "--out", name + suffix] for name, command in COMMANDS.items()]

    fuzzed, certified = (brink(*command, "--json").summary for command in into("-one"))
    assert fuzzed["found"] > 0
    assert min(certified["verified"], certified["falsified"]) > 0

    killed = start(into("-four"), fatal=3)
    killed.communicate(timeout=240)
    assert killed.returncode == -signal.SIGKILL
    assert not Path("fuzz-four/summary.json").exists()
    ((codes, said),) = statuses(start(into("-four"), devices=4))
    assert codes == [0, 0]
    assert "were saved" in said

    with socket.socket() as free:
        free.bind(("127.0.0.1", 0))
        join = ["--coordinator", f"127.0.0.1:{free.getsockname()[1]}", "--processes", "2"]
    pair = []
    for i in range(2):
        first, second = into("-two")
        other_seed = [*COMMANDS["fuzz"], "--seed", str(i), "--out", "mixed"]
        pair.append(start([[*join, "--process-id", str(i), *first], second, other_seed, first]))
    for codes, said in statuses(*pair):
        # Both learn that their work differs, and that the first cannot use its folder again.
        assert codes == [0, 0, 2, 2]
        assert "disagree" in said
        assert "is not empty" in said

    # One device pools the rows of its inputs' bounds, so its sums round in another order.
    for name in COMMANDS:
        four, two = (
            assert_same(f"{name}-{count}", f"{name}-one", margins_within=1e-6)["run"]
            for count in ("four", "two")
        )
        assert (four["devices"], two["processes"]) == (4, 2)


@pytest.mark.slow
@pytest.mark.parametrize("name", COMMANDS)
def test_the_same_command_resumes_in_its_own_folder(brink, files, fail, name):
    brink(*COMMANDS[name], "--out", "whole")
    fail(4)
    stopped = brink(*COMMANDS[name])
    assert stopped.status == 130
    assert "the same command resumes" in stopped.err

    assert brink(*COMMANDS[name], "--first", 46).out.endswith(f"brink-{name}-2/report.html\n")
    assert "were saved" in brink(*COMMANDS[name]).err
    run = assert_same(f"brink-{name}", "whole")["run"]
    for part, file in (("data", "data.npz"), ("model", COMMANDS[name][1].split(":")[0])):
        assert run["inputs"][part]["sha256"] == hashlib.sha256(Path(file).read_bytes()).hexdigest()
    assert (run["seed"], run["versions"]["jax"]) == (0, jax.__version__)


def test_a_full_disk_loses_nothing(brink, files, fail, monkeypatch):
    command = [*COMMANDS["fuzz"], "--out", "run"]
    brink(*COMMANDS["fuzz"], "--out", "whole")
    for is_full in (
        lambda: len(list(Path("run").rglob("*.npz"))) > 3,
        Path("run/arrays.npz").exists,
    ):

        def sync(_, is_full=is_full):
            if is_full():
                raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

        with monkeypatch.context() as patch:
            patch.setattr(os, "fsync", sync)
            stopped = brink(*command)
        assert stopped.status == 2
        assert "No space left" in stopped.err
        assert "the same command resumes" in stopped.err
    assert "fuzzing: 47 of 47 were saved" in brink(*command).err
    assert_same("run", "whole")


def test_another_run_is_neither_mixed_in_nor_overwritten(brink, files, fail):
    def contents():
        return {path: path.read_bytes() for path in Path("run").rglob("*") if path.is_file()}

    command = [*COMMANDS["fuzz"], "--out", "run"]
    fail(3)
    assert brink(*command).status == 130
    saved = contents()
    np.savez("data.npz", x=255 - load_dataset("data.npz").x)
    for other, cause in (
        ([*command, "--seed", 1], "--seed 0"),
        ([*COMMANDS["certify"], "--out", "run"], "the command fuzz"),
        (command, "other contents for its data"),
    ):
        refused = brink(*other)
        assert (refused.status, contents()) == (2, saved)
        assert cause in refused.err

    brink(*command, "--overwrite")
    brink(*COMMANDS["fuzz"], "--out", "whole")
    assert_same("run", "whole")


def test_a_record_of_format_1_is_taken_up_and_a_later_one_refused(brink, files):
    inputs = {
        "model": {"source": "old", "sha256": hashlib.sha256(Path("hdc").read_bytes()).hexdigest()},
        "data": {"source": "old.npz", "arrays_sha256": DATA_SHA256},
    }
    record = {"kind": "fuzz", "arguments": [], "settings": {"seed": 0}, "inputs": inputs}
    Path("run/brink-progress").mkdir(parents=True)
    for version, status in ((2, 2), (1, 0)):
        text = json.dumps(record | {"format_version": version})
        Path("run/brink-progress/run.json").write_text(text)
        assert brink(*COMMANDS["fuzz"], "--out", "run").status == status


def test_the_retraining_of_an_hdc_model_resumes_exactly(brink, files, fail):
    command = ["train", "hdc", "labelled.npz", "--dim", 64, "--weighted", "--epochs"]
    brink(*command, 4, "--out", "whole")
    fail(2)
    assert brink(*command, 4, "--out", "parts").status == 130
    fail(4)  # Of five passes three are left, so only a run that began again saves so often.
    assert brink(*command, 4, "--out", "parts").status == 0
    np.testing.assert_array_equal(*(load_model(name).accumulators for name in ("whole", "parts")))


def test_the_training_of_a_classifier_resumes_exactly(brink, files, fail):
    command = ["train", "classifier", "labelled.npz", "--architecture", "ffnn", "--json"]
    command += ["--epochs", 3, "--batch-size", 10]
    whole = brink(*command, "--out", "whole").summary
    fail(10)
    assert brink(*command, "--out", "parts").status == 130
    assert "--epochs 3" in brink(*command, "--epochs", 4, "--out", "parts").err
    # Two of the twelve steps are left, so a third save would show that others were repeated.
    fail(3)
    assert brink(*command, "--out", "parts").summary["loss"] == whole["loss"]
    weights = (jax.tree.leaves(load_model(name)) for name in ("parts", "whole"))
    for resumed, expected in zip(*weights, strict=True):
        np.testing.assert_array_equal(resumed, expected)
    assert [path.name for path in Path().glob("parts*")] == ["parts"]


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        ("--processes 2 fuzz", "go together"),
        ("--coordinator localhost --processes 2 --process-id 0 fuzz", "a host and a port"),
        ("--coordinator localhost:1 --processes 2 --process-id 2 fuzz", "0 to 1"),
        ("--coordinator localhost:1 --processes 2 --process-id 0 harden", "only certify"),
    ],
)
def test_bad_flags_for_hosts_are_refused(brink, flags, cause):
    refused = brink(*flags.split(), "model", "data")
    assert refused.status == 2
    assert cause in refused.err


def test_process_0_writes_whichever_number_jax_gives_it(monkeypatch):
    asked = {}
    monkeypatch.setattr(jax.distributed, "initialize", lambda *_, **options: asked.update(options))
    monkeypatch.setattr(hosts, "exchange", lambda mine: [b"", mine])
    monkeypatch.setattr(hosts, "_first", 0)
    monkeypatch.setattr(jax, "process_index", lambda: 1)
    assert not hosts.is_first()
    hosts.join(None, None, 0, "slurm")
    assert hosts.is_first()
    assert asked["cluster_detection_method"] == "slurm"
