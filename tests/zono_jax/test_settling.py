"""Outputs that count decisions, against the exact extremes that SciPy's MILP solver finds."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

import zono_jax
from tests.zono_jax.test_branching import INPUTS, KEY, least_maximum, network
from zono_jax._engine import crops
from zono_jax._schedule import Problem, Traced, choices, large

U, A, V, B, W = WEIGHTS = network(1).args[0]
#: By how much each place's decision holds. The middle two are the close ones.
LEADS = np.float32([-1, -0.2, -1e-3, 0.03, 0.1, 3])
ONES = np.ones((1, 1, len(LEADS) + INPUTS - 1), "f")


def scores(x):
    """The reference network slides along a signal."""
    for kernel, bias in ((U.T[:, None], A), (V.T[..., None], B)):
        x = jax.nn.relu(lax.conv(x, kernel, (1,), "VALID") + bias[None, :, None])
    return lax.conv(x, W.T[..., None], (1,), "VALID")


def above_zero():
    offsets = LEADS - np.float32(least_maximum(WEIGHTS, np.array([[1, -1]])))
    return lambda y: np.float32([1, -1]) @ y[0] + offsets > 0


def second_is_likelier():
    offsets = LEADS - np.float32(least_maximum(WEIGHTS, np.array([[-1, 1]])))
    both = np.stack([0 * offsets, offsets])[None]
    return lambda y: jax.nn.softmax(y + both, axis=1).argmax(1) == 1


@pytest.mark.slow
@pytest.mark.parametrize(
    ("decision", "is_cropped"),
    [(above_zero, False), (second_is_likelier, True)],
)
def test_a_count_is_proved_as_far_as_each_decision_holds(monkeypatch, decision, is_cropped):
    monkeypatch.setattr(choices, "is_large", lambda *_: True)
    plans, plan, decide = [], crops.plan, decision()
    monkeypatch.setattr(crops, "plan", lambda x: plans.append(plan(x)) or plans[-1])

    def count(x):
        return jnp.sum(decide(scores(x)), dtype="f")[None]

    unsafe = zono_jax.Unsafe(np.ones((1, 1, 1), "f"), np.float32([[2.5]]))
    assert zono_jax.bounds(count, -ONES, ONES, method="crown").lower < 2
    assert zono_jax.verify(KEY, count, -ONES, ONES, unsafe, max_steps=4).verified
    assert [x is not None for x in plans] == [is_cropped]
    # Whether the other three can fail at once, no bound on each alone can know.
    problem = Problem(-ONES, ONES, -ONES, ONES, *unsafe)
    *_, last = large.by_crown(Traced(count, ONES), problem).later
    assert 2.99 < last.x.lower <= 3
