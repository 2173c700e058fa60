"""What a second run of `certify` or `verify` reuses, and what the user sees meanwhile."""

import subprocess
import sys
import time
from threading import get_ident

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.experimental.compilation_cache import compilation_cache

import zono_jax
from brink_jax._runner import meter, programs
from brink_jax._runner.fingerprint import structure_of
from zono_jax._engine import keeping
from zono_jax._schedule import Traced


@pytest.fixture
def folder(tmp_path):
    def use(*values):
        for name, value in zip(names, values, strict=True):
            jax.config.update(name, value)
        compilation_cache.reset_cache()

    names = "jax_compilation_cache_dir", "jax_persistent_cache_min_compile_time_secs"
    before = [jax.config.values[name] for name in names]
    use(str(tmp_path), 0)
    yield tmp_path
    use(*before)


@pytest.mark.versions
def test_a_new_process_can_run_a_kept_program_that_calls_lapack(folder):
    def values(x):
        return jnp.linalg.eigvalsh(x)

    programs.prepared(values, "eigenvalues", np.eye(2, dtype="f"))()
    (path,) = folder.glob("program-*-cache")
    code = f"""
import numpy, pathlib
from brink_jax._runner.programs import _Entry
program, _ = _Entry(None, None).loaded(pathlib.Path({str(path)!r}).read_bytes()[32:])
print(program(3 * numpy.eye(2, dtype="f")))
"""
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "[3. 3.]\n"


@pytest.mark.versions
def test_a_program_is_kept_by_content_and_made_anew_when_damaged(folder):
    traces, x = [], np.float32([1, 2])

    def run(model):
        flat = Traced(model, x)
        programs._LOADED.clear()  # as in a new process

        def doubled(weights, x):
            traces.append(model)
            return 2 * flat.with_weights(weights)(x)

        program = programs.prepared(doubled, structure_of(flat.jaxpr), flat.weights, x)()
        return program(flat.weights, x).tolist(), len(traces)

    assert run(lambda x: x * np.float32([1, 10])) == ([2, 40], 1)
    assert run(lambda x: x * np.float32([3, 4])) == ([6, 16], 1)  # other weights
    assert run(lambda x: x + np.float32([3, 4])) == ([8, 12], 2)  # another operation
    assert run(lambda x: x + 3) == ([8, 10], 3)
    assert run(lambda x: x + 4) == ([10, 12], 4)  # another literal
    programs_of_jax = set(folder.glob("jit_*"))
    assert programs_of_jax
    for path in folder.glob("program-*"):
        path.write_bytes(path.read_bytes()[:-40] + bytes(40))
    # What comes out of JAX's own cache cannot be stored again.
    assert run(lambda x: x + 4) == ([10, 12], 5)
    assert run(lambda x: x + 4) == ([10, 12], 6)
    for path in programs_of_jax:
        path.unlink()
    assert run(lambda x: x + 4) == ([10, 12], 7)
    assert run(lambda x: x + 4) == ([10, 12], 7)


@pytest.mark.versions
def test_no_program_is_kept_unless_jax_is_heard_to_compile_it(folder, monkeypatch):
    monkeypatch.setattr("jax._src.monitoring._event_listeners", [])
    x = np.float32([1, 2])
    assert programs.prepared(lambda x: 2 * x, (), x)()(x).tolist() == [2, 4]
    assert not list(folder.glob("program-*"))


@pytest.mark.versions
def test_kept_stages_give_the_same_bounds_untraced_and_never_another_models(folder, monkeypatch):
    built, build, x = [], keeping._Build.lowered, np.float32([[1, -2], [0, 3]])
    monkeypatch.setattr(keeping._Build, "lowered", lambda *args: built.append(1) or build(*args))

    def traces(weight, threshold):
        def upper(x):
            f = lambda x: jnp.maximum(x @ jnp.full((2, 2), weight), threshold)  # noqa: E731
            return zono_jax.bounds(f, x, x + 1).upper

        monkeypatch.setattr(programs, "_LOADED", {})  # as in a new process
        built.clear()
        with programs.keeping_stages():
            true = np.maximum(weight * (x + 1).sum(1), threshold)
            np.testing.assert_allclose(jax.vmap(upper)(x)[:, 0], true, 1e-4)
        return len(built)

    assert traces(1.0, 2.0) > 3
    assert traces(1.0, 2.0) == 0
    assert traces(1.0, 4.0) == 1  # the layer with another literal


def test_a_rehearsal_compiles_each_stage_in_another_thread_and_changes_no_margin(
    folder, monkeypatch
):
    threads, compiled = [], keeping._Build.compiled
    monkeypatch.setattr(programs, "_LOADED", {})
    monkeypatch.setattr(
        keeping._Build, "compiled", lambda *args: threads.append(get_ident()) or compiled(*args)
    )
    w, xs = np.float32([[1, -1], [2, 1]]), np.float32([[2, 0], [1, 0.4], [0, 1]])
    f = lambda x: jax.nn.relu(jax.nn.relu(x @ w) @ w.T - 1) @ w  # noqa: E731
    margins = jax.vmap(lambda x: zono_jax.certify(f, x, 0, 0.3).margins)
    with programs.keeping_stages():
        found = margins(xs)
    assert len(threads) > 10
    assert get_ident() not in threads
    np.testing.assert_array_equal(found, margins(xs))


def test_the_largest_array_is_one_that_depends_on_the_input():
    weights = jnp.ones((9, 2))
    assert Traced(lambda x: x @ weights.T, np.zeros(2, "f")).largest == 9


@pytest.mark.parametrize("precision", ["bfloat16", "highest"])
def test_a_flat_model_keeps_the_precision_that_its_user_has_chosen(precision):
    x = np.zeros(2, "f")
    with jax.default_matmul_precision(precision):
        flat = Traced(lambda x: jnp.ones((9, 2)) @ x, x)
    text = jax.jit(flat.with_weights(flat.weights)).lower(x).as_text()
    assert ("HIGHEST, HIGHEST" in text) == (precision == "highest")


def test_a_wait_with_no_steps_is_named(monkeypatch, capsys):
    monkeypatch.setattr(meter, "DELAY", 0.1)
    seen, deadline = "", time.monotonic() + 60
    with meter.waiting("compiling the attack"):
        while not seen and time.monotonic() < deadline:
            time.sleep(0.1)
            seen = capsys.readouterr().err
    assert seen.startswith("compiling the attack: 00:")
