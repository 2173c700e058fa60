"""Parts with every ReLU split, against the exact minimum that SciPy's MILP solver finds."""

from functools import partial

import jax
import numpy as np
import pytest

from tests.zono_jax.test_branching import KEY, LOWER, UPPER, least_maximum, network
from zono_jax import Unsafe, Verifier
from zono_jax._branch import linear

VERIFIER = Verifier(split="neurons", lanes=16)
F = network(0)
init, step = jax.jit(VERIFIER.init), jax.jit(VERIFIER.step)


@pytest.fixture(scope="module")
def least():
    return least_maximum(F.args[0], np.eye(2))


def start(limit, reach=1):
    """It is unsafe if both outputs are below the limit."""
    unsafe = Unsafe(np.eye(2, dtype="f")[None], np.full((1, 2), limit, "f"))
    return init(KEY, F, LOWER, UPPER, unsafe, inner=(reach * LOWER, reach * UPPER))


def searched(state, *, solves=True):
    while not state.done:
        state = step(F, state)
        state = VERIFIER.solve(F, state) if solves else state
    return VERIFIER.result(state)


@pytest.mark.slow
def test_the_solvers_duals_prove_what_gradient_steps_do_not(least):
    assert not searched(start(least - 3e-4), solves=False).verified
    verdict = searched(start(least - 3e-4))
    assert verdict.verified
    assert 0 < verdict.margin <= 3e-4


def test_the_solvers_point_is_a_witness_that_the_attack_misses(least):
    assert not searched(start(least + 1e-4), solves=False).falsified
    verdict = searched(start(least + 1e-4))
    assert verdict.falsified
    assert (np.abs(verdict.witness) <= 1).all()
    assert F(verdict.witness).max() <= least + 1e-4


@pytest.mark.parametrize("factor", [1, -1, 0, 1e-12, 1e30, np.inf, np.nan, "random"])
def test_no_proposal_proves_what_is_false(monkeypatch, least, factor):
    rng, honest, calls = np.random.default_rng(0), linear.proposal, []

    def proposal(bounds, lines):
        calls.append(bounds)
        duals, point = honest(bounds, lines)
        if factor == "random":
            return rng.normal(size=duals.shape), 9 * rng.normal(size=point.shape)
        return factor * duals, factor * point

    monkeypatch.setattr(linear, "proposal", proposal)
    # With witnesses held to one safe point, the bounds alone have to refuse.
    with np.errstate(all="ignore"):
        verdict = searched(start(least + 1e-5, reach=0))
    assert calls
    assert not verdict.verified
    assert not verdict.falsified


def test_solve_says_that_it_cannot_be_compiled():
    with pytest.raises(ValueError, match="outside jit"):
        jax.jit(partial(VERIFIER.solve, F))(start(0))
