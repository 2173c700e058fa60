"""Lanes that run side by side on one CPU, and black boxes that are called between programs."""

import threading
import time

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from brink_jax import Runner, black_box
from brink_jax._runner import devices, recent
from tests.brink_jax.test_runner import Collatz, calls, collatz, collatz_steps  # noqa: F401

pytestmark = [
    pytest.mark.versions,
    pytest.mark.skipif(jax.default_backend() != "cpu", reason="crews are for a CPU"),
]
STARTS = np.arange(1, 30, dtype=np.int32)


@pytest.fixture(autouse=True)
def three_cores(monkeypatch):
    monkeypatch.setattr(devices, "cores", lambda: 3)


def runner(*folder):
    return Runner(*folder, devices=jax.local_devices()[:1], progress=False)


def test_an_interrupted_run_resumes_the_searches_of_every_crew(tmp_path, calls):  # noqa: F811
    whole = collatz(runner(), STARTS, lanes=4)
    assert whole[0].tolist() == [collatz_steps(n) for n in STARTS]
    needed, calls.count, calls.stop = calls.count, 0, calls.count // 4
    with pytest.raises(KeyboardInterrupt):
        collatz(runner(tmp_path), STARTS, lanes=4)
    (saved,) = tmp_path.rglob("lanes*")
    assert len(set(np.load(saved)["index"])) > 8
    calls.count, calls.stop = 0, None
    np.testing.assert_array_equal(collatz(runner(tmp_path), STARTS, lanes=4), whole)
    assert calls.count < needed


@pytest.mark.parametrize("digest", [None, "known"])
def test_threads_share_only_a_black_box_that_is_known_and_its_time_counts_once(digest):
    threads = set()

    def following(xs):
        threads.add(threading.current_thread())
        time.sleep(0.004)
        return np.concatenate([np.where(xs % 2, 3 * xs + 1, xs // 2), 0 * xs], 1)

    def step(box, s):
        value = box(s.value[None].astype(jnp.float32))[0].astype(jnp.int32)
        return Collatz(s.key, value, s.steps + 1, value == 1)

    box, ours, start = black_box(following, 2, outputs="logits"), runner(), time.perf_counter()
    box.digest = digest
    counts = ours.lanes(
        lambda _, x: Collatz(x, x, jnp.int32(0), x == 1),
        step,
        lambda _, state: state.steps,
        box,
        STARTS[:24],
        lanes=4,
    )
    assert 0 < ours.seconds < time.perf_counter() - start - ours.compile_seconds
    assert counts.tolist() == [collatz_steps(n) for n in STARTS[:24]]
    assert (threads == {threading.current_thread()}) == (digest is None)


def test_other_black_boxes_reuse_the_programs_between_their_calls():
    xs, offsets = np.arange(12, dtype=np.float32).reshape(4, 3), np.float32([1, 2, 3])
    recent._compiled.cache_clear()
    for factor in (2, 5):
        box = black_box(lambda xs, factor=factor: factor * xs, 3, outputs="logits")

        def twice(box, x):
            first = box(x + offsets)
            return {"same": x, "first": first, "both": box(first * x) - offsets, "fixed": 7}

        first = factor * (xs + offsets)
        both = factor * first * xs - offsets
        expected = {"same": xs, "first": first, "both": both, "fixed": [7] * 4}
        np.testing.assert_equal(runner().map(twice, box, xs), expected)
    assert recent._compiled.cache_info()[:2] == (3, 3)
