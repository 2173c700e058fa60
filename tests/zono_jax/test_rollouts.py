"""A closed loop's bounds at every step, at a cost that stays near its length."""

from functools import partial

import jax
import numpy as np
import pytest
from jax import lax

import zono_jax
from zono_jax._engine import analysis, model, policy

RNG = np.random.default_rng(0)
FIRST, SECOND = (RNG.normal(size=shape).astype("f") / 3 for shape in ((2, 6), (6, 2)))
BOX = np.float32([-0.5, 0.1]), np.float32([0.4, 0.6])


def states(steps, x):
    def step(state, _):
        state = 0.8 * state + jax.nn.relu(state @ FIRST) @ SECOND
        return state, state

    return lax.scan(step, x, length=steps)[1]


def assert_holds_samples(found, steps):
    ys = jax.vmap(partial(states, steps))(RNG.uniform(*BOX, (500, 2)).astype("f"))
    assert ((found.lower <= ys.min(0)) & (ys.max(0) <= found.upper)).all()
    assert (found.upper - found.lower < 3 * np.ptp(ys, axis=0)).all()


def test_no_program_of_tight_grows_with_a_rollout(monkeypatch):
    tuned, tightened = [], analysis.tightened

    def noted(backward, wanted, steps, *rest):
        tuned.extend([len(backward.nodes)] if steps else [])
        return tightened(backward, wanted, 0, *rest)

    monkeypatch.setattr(analysis, "tightened", noted)
    assert_holds_samples(zono_jax.bounds(partial(states, 4), *BOX, method="tight"), 4)
    assert len(tuned) == 1  # the output
    monkeypatch.setattr(policy, "_MOST_TUNED_NODES", tuned.pop() - 1)
    zono_jax.bounds(partial(states, 4), *BOX, method="tight")
    assert not tuned


@pytest.mark.slow
def test_a_long_rollout_is_one_loop_with_the_bounds_of_its_stages(monkeypatch):
    staged, loops, run = zono_jax.bounds(partial(states, 8), *BOX), [], model.run_repeat
    monkeypatch.setattr(policy, "_LONG", 8)
    monkeypatch.setattr(model, "run_repeat", lambda *args: loops.append(run(*args)))
    joined = zono_jax.bounds(partial(states, 8), *BOX)
    assert loops
    np.testing.assert_allclose(joined, staged, atol=1e-4)
    assert_holds_samples(joined, 8)
