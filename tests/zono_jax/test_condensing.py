"""A search among the unstable ReLUs alone, against the network itself and against exact minima."""

from dataclasses import replace
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import zono_jax
from tests.zono_jax.test_branching import KEY, LOWER, NETWORKS, UPPER, minima, network
from zono_jax._branch import condensing, neurons
from zono_jax._branch.narrowing import narrowed
from zono_jax._branch.verifier import PartsVerifier
from zono_jax._schedule import Problem, Traced, choices, large

RNG = np.random.default_rng(0)
X = RNG.uniform(size=(1, 2, 8, 8)).astype("f")
KERNELS = [RNG.normal(size=(6, n, 3, 3)).astype("f") / n for n in (2, 6, 6)]
HEAD = RNG.normal(size=(6 * 8 * 8, 70)).astype("f") / 20


@pytest.fixture(autouse=True)
def _however_small(monkeypatch):
    monkeypatch.setattr(condensing, "_ENTRIES_A_NEURON", 10**6)
    monkeypatch.setattr(choices, "MANY_NEURONS", 0)


def residual(x):
    """It has more outputs than fit in a block, and they end in a ReLU."""
    first = jax.nn.relu(jax.lax.conv(x, KERNELS[0], (1, 1), "SAME"))
    second = jax.nn.leaky_relu(jax.lax.conv(first, KERNELS[1], (1, 1), "SAME") - 0.1)
    third = jax.nn.relu(jax.lax.conv(second, KERNELS[2], (1, 1), "SAME") + first)
    return jax.nn.relu(third.ravel() @ HEAD)


def whole_pass(f, lower, upper):
    outputs = np.eye(f(lower).size, dtype="f")[None]
    problem = Problem(lower, upper, lower, upper, outputs, outputs[:, 0])
    return large.by_crown(Traced(f, lower), problem).whole


def run(found, deviations):
    """The condensate as a network of its own, in float64: its operands, and its outputs."""
    found = jax.tree.map(np.float64, found)
    kink, floor = found.hull.places[1], found.hull.lows[1] / 2 + found.hull.highs[1] / 2
    results = np.zeros((len(deviations), len(kink)))
    for _ in range(len(kink) // condensing.BLOCK + 1):
        rows = deviations @ found.on_inputs.T + results @ found.on_neurons.T
        results = floor + np.maximum(rows[:, : len(kink)] - kink, 0)
    return rows[:, : len(kink)], found.output[0] + rows[:, len(kink) :]


@pytest.mark.slow
def test_a_condensate_computes_the_network_and_narrowing_keeps_every_operand():
    found = condensing.condensed(backward := whole_pass(residual, X - 0.03, X + 0.03))
    assert 2 * condensing.BLOCK < found.hull.unstable.sum() < 3 * 6 * 8 * 8 / 2
    # The corners at which a neuron's linear part is largest or least come nearest to its ends.
    linear = np.linalg.solve(
        np.eye(len(found.hull.below)) - 0.5 * found.on_neurons[: len(found.hull.below)],
        found.on_inputs[: len(found.hull.below)],
    )
    deviations = 0.03 * np.sign(np.concatenate([linear, -linear]))
    operands, outputs = run(found, deviations)
    true = jax.vmap(residual)(X + np.float32(deviations).reshape(-1, *X.shape))
    np.testing.assert_allclose(outputs, true, atol=1e-4)

    hull = narrowed(backward, found).hull
    (lower, _, upper), (left, _, right) = hull.places, found.hull.places
    assert ((lower <= operands.min(0)) & (operands.max(0) <= upper)).all()
    assert ((left <= lower) & (upper <= right)).all()
    assert (upper - lower).sum() < 0.97 * (right - left).sum()


@pytest.mark.slow
@pytest.mark.parametrize("narrows", [False, True])
def test_it_decides_on_both_sides_of_the_exact_minimum(narrows):
    verifier, unsafe = PartsVerifier(lanes=16), partial(zono_jax.Unsafe, jnp.eye(2)[None])

    @jax.jit
    def decide(found, limit):
        f = network(0)  # which no step reads
        state = choices.attacker().init(KEY, f, LOWER, UPPER, unsafe(jnp.full((1, 2), limit)))
        backward = condensing.pass_of(found)
        roots = neurons.whole(backward, jnp.ones((1, 2)))
        state = replace(verifier.adopt(state, roots), intervals=backward)
        state = jax.lax.while_loop(lambda s: ~s.done, partial(verifier.step, f), state)
        return verifier.result(state)

    subproblems = 0
    for index, true in zip(range(NETWORKS), minima(np.eye(2)), strict=True):
        found = condensing.condensed(backward := whole_pass(network(index), LOWER, UPPER))
        found = narrowed(backward, found) if narrows else found
        safe = decide(found, true - np.float32(0.05))
        assert safe.verified
        assert 0 < safe.margin <= 0.05
        assert not decide(found, true + np.float32(1e-4)).verified
        subproblems += safe.subproblems
    assert subproblems > 5 * NETWORKS


def test_a_box_with_its_ends_swapped_has_no_margin():
    def margin(lower, upper):
        problem = Problem(lower, upper, lower, upper, np.float32([[[1, 0]]]), np.float32([[-1e3]]))
        return large.by_crown(Traced(network(0), lower), problem).margin()

    lower, upper = np.asarray(LOWER), np.asarray(UPPER)
    assert margin(lower, upper) > 0
    assert margin(upper, lower) == -np.inf


@pytest.mark.slow
def test_the_schedule_condenses_unless_that_loses_the_margin(monkeypatch):
    searches, begun = [], large.LargeSearch.run
    monkeypatch.setattr(large.LargeSearch, "run", lambda s: searches.append(s) or begun(s))

    def verdict(limit):
        f, unsafe = lambda x: residual(x).sum(keepdims=True), ([[[-1.0]]], [[-limit]])
        return zono_jax.verify(KEY, f, X - 0.01, X + 0.01, zono_jax.Unsafe(*unsafe), max_steps=40)

    attacked = residual(verdict(0.0).witness).sum()
    bounded = zono_jax.bounds(lambda x: residual(x).sum(), X - 0.01, X + 0.01, method="crown").upper
    assert not searches
    assert verdict(float(attacked) - 1e-3).falsified
    between = verdict(float(attacked + bounded) / 2)
    assert (between.verified, len(searches)) == (True, 1)
    assert between.subproblems > 1
    assert searches[0]._analysed.condensate is not None

    monkeypatch.setattr(large, "_MOST_LOST", 0)
    assert verdict(float(0.2 * attacked + 0.8 * bounded)).verified
    assert searches[1]._analysed.condensate is None
