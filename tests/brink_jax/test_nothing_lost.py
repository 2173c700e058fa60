"""Runs that meet another run, a full disk or a damaged file."""

import errno
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import safetensors.numpy

from brink_jax import InputError, load_model
from brink_jax._base.lock import FolderLock
from brink_jax._commands.fuzz import work as fuzz
from brink_jax._commands.train import hdc as train_hdc
from brink_jax._commands.train.checkpoint import load_checkpoint
from brink_jax._formats import store
from tests.brink_jax.test_long_runs import files  # noqa: F401

pytestmark = pytest.mark.usefixtures("files")

TRAIN = ("train", "hdc", "labelled.npz", "--dim", "64")
FUZZ = ("fuzz", "hdc", "data.npz")


def contents(folder):
    return {path.name: path.read_bytes() for path in Path(folder).iterdir() if path.is_file()}


def meanwhile(monkeypatch, module, *commands):
    """Runs each command in a process of its own, while `module.run` is at work in this one."""
    run, others = module.run, []

    def slow(*args, **options):
        for command in commands:
            arguments = [sys.executable, "-m", "brink_jax", *command]
            others.append(subprocess.run(arguments, capture_output=True, text=True))
        return run(*args, **options)

    monkeypatch.setattr(module, "run", slow)
    return others


@pytest.mark.parametrize(
    ("module", "command", "flags"), [(train_hdc, TRAIN, ()), (fuzz, FUZZ, ("--overwrite",))]
)
def test_a_second_run_at_one_place_is_refused(brink, monkeypatch, module, command, flags):
    others = meanwhile(monkeypatch, module, [*command, "--seed", "1", "--out", "a/b", *flags])
    assert brink(*command, "--out", "a/b").status == 0
    assert [(other.returncode, "another run" in other.stderr) for other in others] == [(2, True)]
    assert os.listdir("a") == ["b"]


def test_a_default_folder_that_is_in_use_is_passed_over(brink):
    lock = FolderLock(Path("brink-fuzz/brink-progress"))
    assert brink(*FUZZ).out.endswith("brink-fuzz-2/report.html\n")
    lock.release()
    assert not Path("brink-fuzz").exists()


def test_overwriting_on_a_full_disk_never_mixes_two_runs(brink, monkeypatch):
    brink(*FUZZ, "--out", "run")
    old, outcomes = contents("run"), []
    for room in range(99):
        calls = iter(range(99))

        def sync(_, room=room, calls=calls):
            if next(calls) >= room:
                raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

        with monkeypatch.context() as patch:
            patch.setattr(os, "fsync", sync)
            if (done := brink(*FUZZ, "--seed", 1, "--out", "run", "--overwrite")).status == 0:
                break
        assert (done.status, "No space left" in done.err) == (2, True)
        outcomes.append(contents("run") == old)
        if not outcomes[-1]:
            for results in ("run", "run/arrays.npz"):
                refused = brink("replay", results, "hdc")
                assert (refused.status, "may mix two runs" in refused.err) == (2, True)
    # Only a failure among the last renames, once every file is written, touches the old ones.
    assert outcomes == [True] * (len(outcomes) - 1) + [False]
    assert len(outcomes) > len(old)
    assert brink("replay", "run", "hdc").status == 0


def test_zeroed_bytes_in_a_stored_file_are_refused():
    weights = np.random.default_rng(0).standard_normal(999, np.float32)
    store.write(Path("checkpoint"), "training checkpoint", {"settings": {}}, {"w": weights})
    readers = {"hdc": load_model, "checkpoint": lambda path: load_checkpoint(path, {})}
    for path, load in zip(map(Path, readers), readers.values(), strict=True):
        # Zeros are valid values of these two arrays, so only a checksum can tell.
        arrays = safetensors.numpy.load_file(path)
        part = arrays.get("accumulators", weights).tobytes()[:400]
        path.write_bytes(path.read_bytes().replace(part, bytes(400)))
        with pytest.raises(InputError, match="checksum"):
            load(path)


def test_a_damaged_cache_of_programs_heals_in_silence(tmp_path):
    script = """
import pathlib, jax, numpy as np, brink_jax
assert brink_jax.Runner().map(lambda _, x: 2 * x, None, np.ones(3)).tolist() == [2, 2, 2]
for path in pathlib.Path("programs").glob("*-cache"):
    path.write_bytes(path.read_bytes()[:40] + bytes(40))
for _ in range(2):
    jax.clear_caches()
    brink_jax._runner.recent._compiled.cache_clear()
    assert brink_jax.Runner().map(lambda _, x: 2 * x, None, np.ones(3)).tolist() == [2, 2, 2]
    jax.config.update("jax_raise_persistent_cache_errors", True)
"""
    settings = {
        "JAX_COMPILATION_CACHE_DIR": "programs",
        "JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS": "0",
    }
    done = subprocess.run(
        [sys.executable, "-c", script], env=os.environ | settings, capture_output=True, text=True
    )
    assert (done.returncode, "cache" in done.stderr) == (0, False), done.stderr
    assert min(path.stat().st_size for path in (tmp_path / "programs").glob("*-cache")) > 80
