from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from brink_jax._runner import Runner, input_keys

pytestmark = pytest.mark.versions


class Collatz(NamedTuple):
    key: jax.Array
    value: jax.Array
    steps: jax.Array
    done: jax.Array


def collatz_steps(n):
    return 0 if n == 1 else 1 + collatz_steps(3 * n + 1 if n % 2 else n // 2)


@pytest.mark.parametrize("chunk", [1, 4, 100])
def test_map_keeps_order_and_traces_once(chunk):
    traces = []

    def affine(scale, example):
        traces.append(1)
        return {"y": scale * example[0] + example[1]}

    runner = Runner()
    x = np.arange(11, dtype=np.int32)
    result = runner.map(affine, np.int32(3), (x, x[::-1]), chunk=chunk, label="")
    np.testing.assert_array_equal(result["y"], 3 * x + x[::-1])
    assert len(traces) == 1
    assert min(runner.timing.values()) > 0


@pytest.mark.parametrize(("lanes", "steps"), [(1, 5), (4, 1), (7, 3), (50, 200)])
def test_lanes_give_each_example_its_own_result(lanes, steps):
    traces = []

    def step(_, s):
        traces.append(1)
        value = jnp.where(s.value % 2, 3 * s.value + 1, s.value // 2)
        return Collatz(s.key, value, s.steps + 1, value == 1)

    starts, keys = np.arange(1, 30, dtype=np.int32), input_keys(5, 29)
    counts, bits = Runner().lanes(
        lambda _, example: Collatz(*example, jnp.int32(0), example[1] == 1),
        step,
        lambda _, state: (state.steps, jax.random.bits(state.key)),
        (),
        (keys, starts),
        lanes=lanes,
        steps=steps,
        label="",
    )
    assert counts.tolist() == [collatz_steps(n) for n in range(1, 30)]
    np.testing.assert_array_equal(bits, jax.vmap(jax.random.bits)(keys))
    assert len(traces) == 1


def test_a_key_depends_on_its_index_alone():
    assert (input_keys(1, 3) == input_keys(1, 9)[:3]).all()
    assert (input_keys(1, 3) != input_keys(2, 3)).all()


def test_ragged_batches_are_refused():
    with pytest.raises(ValueError, match=r"\[2, 3\] rows"):
        Runner().map(lambda _, x: x, (), (np.zeros(2), np.zeros(3)), chunk=2, label="")
