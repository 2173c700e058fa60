"""Squeezed parts, against the points that they have to keep and SciPy's exact minimum."""

from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import optimize

import zono_jax
from tests.zono_jax.test_branching import KEY, LOWER, UPPER, network
from zono_jax import Unsafe, Verifier
from zono_jax._branch import squeezing


def test_each_unsafe_point_stays_within_the_ends_and_sides_of_a_waiting_part():
    f, verifier = network(0), Verifier(split="neurons", lanes=16)
    (u, a, v, b, _), step = f.args[0], jax.jit(verifier.step)
    xs = np.clip(np.random.default_rng(0).normal(size=(20_000, len(LOWER))), -1, 1).astype("f")
    ys = np.asarray(jax.vmap(f)(xs)).max(1)
    limit = np.quantile(ys, 0.01)
    first = np.float64(xs[ys < limit]) @ u + a
    operands = first, np.maximum(first, 0) @ v + b
    unsafe = Unsafe(np.eye(2, dtype="f")[None], np.full((1, 2), limit, "f"))
    state = jax.jit(verifier.init)(KEY, f, LOWER, UPPER, unsafe, inner=(0 * LOWER, 0 * UPPER))
    hulls, is_narrower = list(state.intervals.kinks.values()), False
    for _ in range(8):
        state = step(f, state)
        parts = jax.tree.map(lambda x, n=state.queue.length: np.array(x[:n]), state.queue.entries)
        holds = True
        for z, hull, side, ends in zip(operands, hulls, parts.sides, parts.ends, strict=True):
            lower, upper = (end[:, None] - np.asarray(hull.places[1]) for end in ends)
            within = (lower <= z + 1e-6) & (z - 1e-6 <= upper) & (side[:, None] * z >= 0)
            holds &= (within | ~np.asarray(hull.unstable)).all(2)
            is_narrower |= (ends[1] - ends[0] < 0.5 * (hull.places[2] - hull.places[0])[None]).any()
        assert holds.any(0).all()
    assert is_narrower


@pytest.mark.slow
def test_squeezing_saves_subproblems_and_proves_nothing_false(monkeypatch):
    rng, inputs, hidden = np.random.default_rng(0), 20, 32
    w, b, c = (rng.normal(size=shape).astype("f") for shape in ((hidden, inputs), hidden, hidden))
    x, y, on = np.split(np.eye(inputs + 2 * hidden), [inputs, inputs + hidden])
    big, gap = (np.abs(w).sum(1) + np.abs(b))[:, None], y - w @ x
    limits = [(x, -1, 1), (y, 0, np.inf), (gap, b, np.inf), (on, 0, 1), (y - big * on, -np.inf, 0)]
    limits.append((gap + big * on, -np.inf, b + big[:, 0]))
    least = optimize.milp(
        c @ y,
        constraints=[optimize.LinearConstraint(*limit) for limit in limits],
        integrality=on.sum(0),
        bounds=optimize.Bounds(-np.inf, np.inf),
        options={"mip_rel_gap": 1e-7},
    ).fun

    def decided(limit):
        unsafe, one = Unsafe(jnp.ones((1, 1, 1)), jnp.full((1, 1), limit)), np.ones(inputs, "f")
        options = {"inner": (0 * one, 0 * one), "max_steps": 500}
        verify = partial(zono_jax.verify, verifier=Verifier(split="neurons"), **options)
        return verify(KEY, lambda x: (c @ jax.nn.relu(w @ x + b))[None], -one, one, unsafe)

    ends = np.float32([least - 0.5, least + 1e-3])
    found = jax.jit(jax.vmap(lambda limit: decided(limit)))(ends)
    monkeypatch.setattr(squeezing, "_MOST_PAIRS", 0)
    plain = jax.jit(decided)(ends[0])
    assert found.verified.tolist() == [True, False]
    assert 0 < found.margin[0] <= 0.5
    assert plain.verified
    assert 2 * found.subproblems[0] < plain.subproblems
