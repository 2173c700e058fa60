"""Splits of operands, against dense samples of networks whose many inputs act through two sums."""

from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.tree_util import Partial

import zono_jax
from zono_jax import Unsafe, Verifier
from zono_jax._branch.queue import popped

INPUTS, HIDDEN, LANES = 20, 2, 8
LOWER, UPPER = np.full(INPUTS, -1, "f"), np.full(INPUTS, 1, "f")
KEY = jax.random.key(0)
VERIFIER = Verifier(split="operands", lanes=LANES)
RNG = np.random.default_rng(0)
U, V, W = (RNG.normal(size=(3, n, HIDDEN)).astype("f") for n in (2, HIDDEN, HIDDEN))
# Each half of the inputs moves as one, which reaches every output that the box does.
FIRST = np.repeat(U, INPUTS // 2, 1) / (INPUTS // 2)
GRID = np.repeat(np.mgrid[-1:1:201j, -1:1:201j].reshape(2, -1).T, INPUTS // 2, 1)


def below(limit):
    return Unsafe(jnp.ones((1, 1, 1)), jnp.reshape(jnp.float32(limit), (1, 1)))


def layers(xp, x):
    """The operands in their order, and the output."""
    a = x @ FIRST[0]
    b = xp.tanh(a) @ V[0] + 1
    c, d = xp.sin(b), x @ FIRST[1] + 0.5
    return [a, b, c, d], (c * d) @ W[0, :, :1]


def test_each_part_bounds_its_own_inputs_and_its_children_cover_them():
    def f(x):
        return layers(jnp, x)[1]

    operands, y = layers(np, GRID[::7])
    init = jax.jit(lambda limit: VERIFIER.init(KEY, f, LOWER, UPPER, below(limit), inner=centre))
    bound, step = (jax.jit(partial(method, f)) for method in (VERIFIER.bound, VERIFIER.step))
    least, centre = layers(np, GRID)[1].min(), (0 * LOWER, 0 * UPPER)

    def members(parts):
        ends = [parts.intervals[x] for x in sorted(parts.intervals)]
        inside = [
            (np.asarray(lower)[:, None] <= x[None]) & (x[None] <= np.asarray(upper)[:, None])
            for x, (lower, upper) in zip(operands, ends, strict=True)
        ]
        return np.all(inside, (0, 3))

    def searched(limit):
        state, empty = init(limit), 0
        assert members(popped(state.queue, lanes=1)[1]).all()
        while not state.done and state.steps < 100:
            inside = members(popped(state.queue, lanes=LANES)[1])
            (left, right), bounds, _ = bounded = bound(state)
            assert (np.where(inside, limit - y.T, -np.inf).max(1) <= bounds).all()
            assert (inside <= members(left) | members(right)).all()
            state, empty = step(state, bounded), empty + np.isneginf(bounds).sum()
        return VERIFIER.result(state), empty

    safe, empty = searched(least - 0.02)
    assert safe.verified
    assert 0 < safe.margin <= 0.02
    assert safe.subproblems > 20
    assert empty
    # With the attack held to one point, the bounds alone have to refuse the proof.
    broken, _ = searched(least + 1e-4)
    assert not broken.verified
    assert not broken.falsified


def test_what_follows_a_mask_is_not_held():
    """Its stand-in differs from one analysis to the next, so a part would seem to be empty."""

    def held(mask):
        def f(x):
            return jax.nn.softmax(jnp.tanh(x @ FIRST[0]) @ V[0], where=mask)[:1]

        state = jax.eval_shape(lambda: VERIFIER.init(KEY, f, LOWER, UPPER, below(0)))
        return len(state.queue.entries.intervals)

    assert held(np.arange(HIDDEN) < 1) == 1 < held(None)


def test_a_part_that_rules_a_branch_out_is_not_taken_for_empty():
    def f(x):
        total = x.sum(keepdims=True)
        y = jax.lax.cond(total[0] > 0.1, lambda z: 0.01 * jnp.tanh(2 * z), lambda z: 0 * z, total)
        return y - 2 * jax.nn.relu(-total)

    lower, upper = 0.2 * LOWER[:2], 0.2 * UPPER[:2]
    options = {"inner": (upper, upper), "max_steps": 100, "verifier": VERIFIER}
    decide = jax.jit(lambda limit: zono_jax.verify(KEY, f, lower, upper, below(limit), **options))
    assert f(lower) < -0.5
    assert not decide(-0.5).verified
    assert decide(-0.9).verified


def test_a_model_that_may_be_undefined_has_no_parts():
    @jax.jit
    def waiting(lower):
        state = VERIFIER.init(KEY, jnp.log, lower, UPPER[:1], below(-9))
        return state.queue.length, VERIFIER.result(state).verified

    assert waiting(0.5 * UPPER[:1]) == (1, False)
    assert waiting(LOWER[:1]) == (0, False)


LAYERS = {
    "sigmoid": lambda a, b: 4 * jax.nn.sigmoid(2 * a) - 2,
    "tanh": lambda a, b: jnp.tanh(a),
    "sine": lambda a, b: jnp.sin(a),
    "product": lambda a, b: 0.3 * a * b,
    "relu": lambda a, b: jax.nn.relu(a) - jax.nn.relu(b),
    "gelu": lambda a, b: jax.nn.gelu(a),
    "larger": jnp.maximum,
    "clip": lambda a, b: jnp.clip(a, -0.5, 1),
    "floor": lambda a, b: 0.2 * jnp.floor(a) + 0.2 * b,
    "softmax": lambda a, b: jax.nn.softmax(a),
    "pool": lambda a, b: jnp.stack([a, b]).max(0),
    "bilinear": lambda a, b: 0.2 * (a[:, None] * W[2]) @ b,
}


@pytest.mark.slow
@pytest.mark.parametrize("name", LAYERS)
def test_operands_are_split_up_to_the_sampled_minimum_and_no_further(name):
    def f(shift, x):
        h = LAYERS[name](x @ FIRST[0] + shift, x @ FIRST[1])
        return LAYERS[name](h @ V[0], h @ V[1]) @ W[0, :, :1]

    @jax.jit
    @partial(jax.vmap, in_axes=(0, 0, None))
    def decide(shift, limit, reach):
        options = {"inner": (reach * LOWER, reach * UPPER), "verifier": Verifier(split="operands")}
        g = Partial(f, shift)
        return zono_jax.verify(KEY, g, LOWER, UPPER, below(limit), max_steps=200, **options)

    shifts = W[1, :2]
    ys = jax.vmap(jax.vmap(f, (None, 0)), (0, None))(shifts, np.float32(GRID))[..., 0]
    least, gap = ys.min(1), 0.05 * np.ptp(ys, axis=1)
    safe = decide(shifts, least - gap, 1.0)
    assert safe.verified.all()
    assert ((safe.margin > 0) & (safe.margin <= gap)).all()
    assert safe.subproblems.max() > 1
    assert decide(shifts, least + gap, 1.0).falsified.all()
    assert not decide(shifts, least + 1e-5, 0.0).verified.any()


@pytest.mark.slow
@pytest.mark.parametrize(
    ("f", "least"),
    [
        (lambda x: (jnp.sin(3 * x["a"]) - x["a"] ** 2).sum(keepdims=True), -2 * 1.3543),
        (lambda x: x["a"][:1] - x["a"][1:], -2),
        (lambda x: jnp.ones(1), 1),
    ],
    ids=["the input is the operand", "linear", "constant"],
)
def test_odd_models_on_a_pytree_with_bounds_in_stages(f, least):
    lower, upper = {"a": LOWER[:2]}, {"a": UPPER[:2]}
    step = jax.jit(partial(VERIFIER.step, f))

    def verified(limit):
        state = VERIFIER.init(KEY, f, lower, upper, below(limit), inner=(upper, upper))
        while not state.done and state.steps < 40:
            state = step(state, VERIFIER.bound(f, state))
        return VERIFIER.result(state).verified

    assert verified(least - 0.02)
    assert not verified(least + 0.02)
