"""Saved work serves only the model that made it, and an interruption saves wherever it lands."""

import contextlib
import functools
import json
import signal
import subprocess
import sys
import threading
from pathlib import Path

import jax
import numpy as np
import onnx
import pytest

import brink_jax
from brink_jax._formats import store
from brink_jax._runner import Journal, Runner, Snapshot, ledger, steps
from brink_jax._runner.contents import contents_of
from brink_jax._runner.fingerprint import fingerprint
from tests.brink_jax import graphs
from tests.brink_jax.test_long_runs import fail, files  # noqa: F401

X = np.random.default_rng(0).normal(size=(12, 2)).astype(np.float32)
Y = (X[:, 1] > X[:, 0]).astype(np.int32)
FUZZ = {"max_iterations": 1, "max_distance": 0.3, "batch_size": 2, "fail_under": 0.05, "out": "run"}
BOX = """
import threading, numpy as np, brink_jax
weights, lock = np.load("weights.npy"), threading.Lock()
def scores(xs):
    with lock:
        return xs @ weights
model = brink_jax.black_box(scores, 2, outputs="logits")
"""


slow = functools.partial(pytest.param, marks=pytest.mark.slow)


def external(sign):
    """In float64, which is not imported. Its own file is the same for either sign."""
    nodes = [
        graphs.node("Cast", ["x"], ["wide"], to=onnx.TensorProto.DOUBLE),
        graphs.node("Cast", ["w"], ["v"], to=onnx.TensorProto.DOUBLE),
        graphs.node("MatMul", ["wide", "v"], ["product"]),
        graphs.node("Cast", ["product"], ["narrow"], to=onnx.TensorProto.FLOAT),
        graphs.node("Hardmax", ["narrow"], ["y"]),
    ]
    Path("weights").unlink(missing_ok=True)
    model = graphs.model(nodes, ["n", 2], w=sign * np.eye(2))
    onnx.save(model, "m.onnx", save_as_external_data=True, location="weights", size_threshold=0)
    assert brink_jax.load_classifier("m.onnx").is_black_box
    return "m.onnx"


def module(sign):
    np.save("weights.npy", sign * np.eye(2, dtype="f"))
    Path("box.py").write_text(BOX)
    return "box.py:model"


def live_box(sign):
    return brink_jax.black_box(lambda xs: sign * xs, 2, outputs="logits")


def live_function(sign):
    return lambda x: sign * x


def own_callback(sign):
    return lambda x: jax.pure_callback(lambda x: sign * x, x, x, vmap_method="expand_dims")


def read_at_each_call(sign):
    np.save("sign.npy", sign)
    return brink_jax.black_box(lambda xs: np.load("sign.npy") * xs, 2, outputs="logits")


@pytest.mark.parametrize(
    "model",
    [external, *map(slow, (module, live_box, live_function, own_callback, read_at_each_call))],
)
def test_a_run_resumes_only_with_the_same_weights(brink, fail, capsys, model):  # noqa: F811
    def fuzz(sign):
        capsys.readouterr()
        return brink_jax.fuzz(model(sign), (X, Y), **FUZZ)

    for _ in range(2):
        fail(2)
        with pytest.raises(KeyboardInterrupt):
            fuzz(1)
    assert "were saved" in capsys.readouterr().err
    fail(0)
    inverted = fuzz(-1)
    assert "were saved" not in capsys.readouterr().err
    assert (inverted.summary["passed"], inverted.passed) == (0, False)


def test_contents_are_told_apart_by_any_part():
    def make(weight=1, slope=2, extra=None):
        class Model:
            def __init__(self):
                self.weights, self.lock, self.itself = np.full(9, weight), threading.Lock(), self

            def predict(self, xs):
                return slope * xs

        return Model().predict, extra

    hashes = [make(), make(weight=3), make(slope=3), make(extra={"a"}), make(extra={"b"})]
    hashes += [lambda x: x + 1, lambda x: x - 1, lambda x: x + 2]
    assert len(set(map(contents_of, hashes))) == len(hashes)
    assert contents_of(make()) == contents_of(make())


@pytest.mark.slow
def test_contents_are_the_same_in_another_process():
    script = """
import torch
from brink_jax._runner.contents import contents_of
torch.manual_seed(0)
net, names = torch.nn.Sequential(torch.nn.Linear(2, 2), torch.nn.BatchNorm1d(2)), set("abcdef")
print(contents_of(lambda x: (net(x), names)))
net[0].weight.data[0, 0] += 1e-6
print(contents_of(lambda x: (net(x), names)))
"""
    pytest.importorskip("torch")
    first, second = (subprocess.check_output([sys.executable, "-c", script]) for _ in range(2))
    assert first == second
    assert len(set(first.split())) == 2


def converted(number):
    with contextlib.suppress(KeyboardInterrupt):
        signal.raise_signal(number)
    raise ValueError("as NumPy would")


def swallowed(number):
    with contextlib.suppress(KeyboardInterrupt):
        signal.raise_signal(number)


def land_in(monkeypatch, owner, name, call, interrupt):
    """Interrupts that call of a method, and sends a second signal into each save."""
    method, write, calls = getattr(owner, name), Journal.write, iter(range(1, 10**6))

    def unlucky(*args):
        if next(calls) == call:
            interrupt()
        return method(*args)

    monkeypatch.setattr(ledger, "INTERVAL", (999, 999))
    monkeypatch.setattr(owner, name, unlucky)
    monkeypatch.setattr(
        Journal, "write", lambda *a: (signal.raise_signal(signal.SIGINT), write(*a))
    )


@pytest.mark.parametrize("how", [converted, slow(swallowed)])
def test_training_is_saved_whatever_becomes_of_the_signal(brink, files, monkeypatch, how):  # noqa: F811
    command = "train classifier labelled.npz --architecture ffnn --batch-size 10 --out m"
    with monkeypatch.context() as patch:
        land_in(patch, steps, "_check", 9, lambda: how(signal.SIGTERM))
        stopped = brink(*command.split())
    assert stopped.status == 143
    step = int(stopped.err.partition("resumes from step ")[2].partition(".")[0])
    assert step >= 6
    started = []
    monkeypatch.setattr(steps, "_check", started.append)
    assert brink(*command.split(), "--json").summary["steps"] == step + len(started)


@pytest.mark.parametrize("how", [slow(converted), swallowed])
def test_a_call_from_python_is_saved_likewise(brink, monkeypatch, capsys, how):
    with monkeypatch.context() as patch:
        land_in(patch, Runner, "_run", 6, lambda: how(signal.SIGINT))
        with pytest.raises(KeyboardInterrupt):
            brink_jax.fuzz(live_function(1), (X, Y), **FUZZ)
    assert signal.getsignal(signal.SIGINT) is signal.default_int_handler
    assert brink_jax.fuzz(live_function(1), (X, Y), **FUZZ).passed
    assert "were saved" in capsys.readouterr().err


def test_unfinished_training_of_the_last_release_is_taken_up(brink, files, monkeypatch):  # noqa: F811
    """Its record has the flags as they were typed, and its state lies in a checkpoint."""
    words = [
        "train",
        "classifier",
        "labelled.npz",
        "--architecture",
        "FFNN",
        "--mean",
        "1/2",
        "--out",
        "m",
    ]
    with monkeypatch.context() as patch:
        saved = []
        patch.setattr(Snapshot, "save", lambda self, state: saved.append((self._inputs, state)))
        patch.setattr(ledger, "INTERVAL", (0, 0))
        whole = brink(*words, "--json").summary
    Path("m").unlink()
    inputs, state = saved[3]
    progress = Path("m.brink-progress")
    leaves = {str(place): leaf for place, leaf in enumerate(jax.tree.leaves(state))}
    name = f"checkpoint-{fingerprint(*inputs)[:32]}.safetensors"
    store.write(progress / name, "training checkpoint", {"settings": {}, "history": []}, leaves)
    settings = {"architecture": "FFNN", "mean": "1/2", "epochs": 10, "method": "plain"}
    record = {"format_version": 1, "kind": "train classifier", "arguments": words}
    record |= {"settings": settings, "inputs": whole["run"]["inputs"]}
    (progress / "run.json").write_text(json.dumps(record))

    assert "unfinished run with --mean 0.5" in brink(*words, "--mean", 0.4).err
    started = []
    monkeypatch.setattr(steps, "_check", started.append)
    assert brink(*words, "--json").summary["loss"] == whole["loss"]
    assert len(started) == 6
