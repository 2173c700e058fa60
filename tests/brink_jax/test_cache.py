"""Which compiled programs may be loaded."""

import os
import shutil
import tomllib
from pathlib import Path

import jax
import numpy as np
import pytest
from jax.experimental.compilation_cache import compilation_cache

from brink_jax._runner import fingerprint, programs
from brink_jax._runner.cache import keep_programs
from tests.brink_jax.test_waits import folder  # noqa: F401

ROOT = Path(__file__).parents[2]
X = np.float32([1, 2])
posix = pytest.mark.skipif(os.name != "posix", reason="needs POSIX permissions")


def is_traced():
    """Whether a new process would trace a program, which it then keeps."""
    traces = []
    programs._LOADED.clear()
    program = programs.prepared(lambda x: traces.append(x) or 3 * x, "thrice", X)()
    assert program(X).tolist() == [3, 6]
    return bool(traces)


@posix
@pytest.mark.parametrize("part", ["folder", "parent", "file"])
def test_a_program_that_others_could_have_written_is_not_loaded(folder, part):  # noqa: F811
    jax.config.update("jax_compilation_cache_dir", str(inner := folder / "inner"))
    assert [is_traced(), is_traced()] == [True, False]
    {"folder": inner, "parent": folder, "file": next(inner.glob("program-*"))}[part].chmod(0o777)
    assert is_traced()


@posix
def test_nor_is_one_in_the_folder_of_another_user(folder, monkeypatch):  # noqa: F811
    assert [is_traced(), is_traced()] == [True, False]
    if os.getuid():
        monkeypatch.setattr(os, "getuid", lambda: 54321)
    else:
        os.chown(folder, 54321, -1)
    assert is_traced()


@posix
@pytest.mark.parametrize("mode", [0o700, 0o777, 0o1777])
def test_jaxs_own_cache_is_put_in_no_open_folder(folder, monkeypatch, capsys, mode):  # noqa: F811
    compilation_cache.reset_cache()
    jax.config.update("jax_compilation_cache_dir", None)
    monkeypatch.setenv("XDG_CACHE_HOME", str(folder))
    (ours := folder / "brink/programs").mkdir(parents=True)
    ours.chmod(mode)
    keep_programs()
    assert jax.config.values["jax_compilation_cache_dir"] == (str(ours) if mode == 0o700 else None)
    assert ("other users can write" in capsys.readouterr().err) == (mode != 0o700)


@posix
def test_a_command_turns_off_an_open_folder_that_was_chosen(folder):  # noqa: F811
    folder.chmod(0o777)
    try:
        keep_programs(is_command_line=True)
        jax.jit(lambda x: x * 17.25)(X)
        assert list(folder.iterdir()) == []
    finally:
        jax.config.update("jax_enable_compilation_cache", True)


def test_the_key_holds_every_package(tmp_path, monkeypatch):
    project = tomllib.loads((ROOT / "pyproject.toml").read_text("utf-8"))
    packages = project["tool"]["hatch"]["build"]["targets"]["wheel"]["packages"]
    for name in packages:
        shutil.copytree(ROOT / name, tmp_path / name, ignore=shutil.ignore_patterns("*.[ns]*"))
    monkeypatch.setattr(fingerprint, "__file__", str(tmp_path / "brink_jax/_runner/fingerprint.py"))
    keys = [fingerprint.our_code.__wrapped__()]
    for name in packages:
        with max((tmp_path / name).rglob("*.py")).open("a") as file:
            file.write("#")
        keys.append(fingerprint.our_code.__wrapped__())
    assert keys[0] == fingerprint.our_code()
    assert len(set(keys)) == len(packages) + 1


def test_the_key_holds_the_processors_features_and_not_its_speed(tmp_path, monkeypatch):
    def key(speed, flags):
        (tmp_path / "cpuinfo").write_text(f"cpu MHz\t: {speed}\nflags\t\t: {flags}\n\n")
        return programs._machine.__wrapped__()

    monkeypatch.setattr(programs, "_CPUINFO", tmp_path / "cpuinfo")
    assert key(1, "avx2") == key(2, "avx2") != key(1, "avx2 amx_bf16")


def test_a_second_call_in_one_process_needs_no_disk(folder):  # noqa: F811
    jax.config.update("jax_compilation_cache_dir", None)
    traces = []
    for _ in range(2):
        assert programs.prepared(lambda x: traces.append(x) or -x, "negated", X)()(X)[1] == -2
    assert len(traces) == 1
