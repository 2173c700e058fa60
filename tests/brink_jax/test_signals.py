"""Each long command is killed, then terminated, and then ends as if nothing had happened."""

import csv
import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pytest
import safetensors.numpy

from brink_jax import _bundled
from brink_jax._base.interrupts import interruptions
from brink_jax._commands.train import hdc as train_hdc
from brink_jax._formats import store
from brink_jax._runner import Journal, ledger
from tests.brink_jax.test_long_runs import assert_same, files  # noqa: F401
from tests.brink_jax.test_verify import network, query

pytestmark = pytest.mark.skipif(os.name != "posix", reason="needs POSIX signals")

FOLDERS = {
    "certify": "certify linear.py:net data.npz --eps 0.03 --batch-size 5 --method interval",
    "verify": "verify list.csv",
    "fuzz": "fuzz hdc data.npz --batch-size 5",
    "boundary": "boundary bundled --classes 3,5 --per-class 1 --max-queries 40 --tolerance 0",
}
MODELS = {
    "harden": "harden hdc labelled.npz",
    "hdc": "train hdc labelled.npz --dim 256",
    "retrained": "train hdc labelled.npz --dim 256 --epochs 3 --weighted",
    "classifier": "train classifier labelled.npz --architecture ffnn --epochs 2 --batch-size 10",
    "generator": "train generator labelled.npz --steps 3 --batch-size 4 --no-augment",
}
# Saves after every step, and kills itself after the first save.
DRIVER = """
import os, signal, sys
from brink_jax import _cli
from brink_jax._commands.train import hdc as train_hdc
from brink_jax._formats import store
from brink_jax._runner import Journal, ledger
def fatal(write):
    return lambda *args: (write(*args), os.kill(os.getpid(), signal.SIGKILL))
ledger.INTERVAL, train_hdc.CHUNK = (0, 0), 10
Journal.write, store.write = fatal(Journal.write), fatal(store.write)
_cli.main(sys.argv[1:])
"""


@pytest.fixture
def saves(monkeypatch):
    """The saves of unfinished work. A signal in `saves.next` is sent after the next one."""

    class Saves(list):
        next = None

    def counted(write):
        def call(*args):
            write(*args)
            made.append(args)
            if (number := made.next) is not None:
                made.next = None
                signal.raise_signal(number)

        return call

    made = Saves()
    monkeypatch.setattr(ledger, "INTERVAL", (0, 0))
    monkeypatch.setattr(Journal, "write", counted(Journal.write))
    monkeypatch.setattr(store, "write", counted(store.write))
    previous = signal.signal(signal.SIGTERM, lambda *_: pytest.fail("SIGTERM would have killed it"))
    yield made
    signal.signal(signal.SIGTERM, previous)


@pytest.mark.slow
@pytest.mark.parametrize("name", FOLDERS | MODELS)
def test_a_kill_and_a_termination_lose_nothing(brink, files, saves, monkeypatch, name):  # noqa: F811
    network("net.onnx")
    for i, limit in enumerate((0.41, 0.39, 0.5)):
        query(f"q{i}", f"(>= Y_0 {limit})")
    with open("list.csv", "w", newline="") as file:
        csv.writer(file).writerows(("net.onnx", f"q{i}") for i in range(3))
    Path("bundled").symlink_to(_bundled.CLASSIFIER)
    monkeypatch.setattr(train_hdc, "CHUNK", 10)
    command = [*(FOLDERS | MODELS)[name].split(), "--out"]

    assert brink(*command, "whole").status == 0
    needed = len(saves)
    killed = subprocess.run([sys.executable, "-c", DRIVER, *command, "parts"], capture_output=True)
    assert killed.returncode == -signal.SIGKILL, killed.stderr
    if name == "boundary":  # No search has ended, so what is saved is halfway.
        assert [path.name for path in Path("parts").rglob("*.npz")] == ["lanes.npz"]
    saves.next = signal.SIGTERM
    stopped = brink(*command, "parts")
    assert (stopped.status, stopped.out) == (143, "")
    assert not Path("parts/summary.json" if name in FOLDERS else "parts").exists()
    saves.clear()
    assert brink(*command, "parts").status == 0
    assert len(saves) < needed

    if name in FOLDERS:
        assert_same("parts", "whole")
    else:
        np.testing.assert_equal(*map(safetensors.numpy.load_file, ("parts", "whole")))
        assert not Path("parts.brink-progress").exists()


def test_the_chunks_of_hdc_training_change_nothing(brink, files, monkeypatch):  # noqa: F811
    brink(*MODELS["hdc"].split(), "--out", "one")
    monkeypatch.setattr(train_hdc, "CHUNK", 10)
    brink(*MODELS["hdc"].split(), "--out", "five")
    np.testing.assert_equal(*map(safetensors.numpy.load_file, ("one", "five")))


def test_a_signal_that_lands_in_a_finaliser_comes_again():
    class Unlucky:
        def __del__(self):
            signal.raise_signal(signal.SIGTERM)
            for _ in range(9):  # The handler runs between two instructions.
                pass

    def work():
        with interruptions([signal.SIGTERM]):
            Unlucky()
            for _ in range(60_000):
                time.sleep(0.001)

    with pytest.raises(KeyboardInterrupt):
        work()
