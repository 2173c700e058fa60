"""Attention and layer norm, which are bounded with ellipsoids around their operands' groups."""

import math
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from flax import nnx
from jax import lax

import zono_jax
from tests.zono_jax.terms.made import operation
from tests.zono_jax.trials import check_bounds, draw
from zono_jax._engine import policy
from zono_jax._engine.forms import Value, opened
from zono_jax._engine.rules import remainders
from zono_jax._relaxations.ellipsoids import Enclosure

slow = pytest.mark.slow
RNG = np.random.default_rng(0)
TOKENS, WIDTH = 3, 8
EMBED, HEADS, UP = (RNG.normal(size=s).astype("f") / 3 for s in [(12, 8), (3, 8, 8), (8, 8)])
X = RNG.normal(size=(TOKENS, 12)).astype("f")


def attention(h):
    q, k, v = jnp.einsum("id,nde->nie", h, HEADS)
    return jax.nn.softmax(q @ k.T / 3) @ v


def by_hand(h):
    return (h - h.mean(0, keepdims=True)) / jnp.sqrt(h.var(0, keepdims=True) + 1e-3)


def block(h):
    h += attention(jax.nn.standardize(h))
    return h + jax.nn.relu(jax.nn.standardize(h) @ UP)


def remainder(f):
    """`f` of an embedding, less its linear part at X: all that is left is what is relaxed."""
    value, slopes = f(X @ EMBED), jax.jacobian(lambda x: f(x @ EMBED))(X)
    mixing = np.random.default_rng(1).normal(size=(value.size, 6)).astype("f")
    slopes = np.asarray(slopes).reshape(value.size, -1).T @ mixing
    return lambda x: (f(x @ EMBED) - value).ravel() @ mixing - (x - X).ravel() @ slopes


def extremes(f, project, radius):
    """The least and the greatest of each result that gradient steps find, from several starts."""

    def climbed(row, x):
        def step(x, stride):
            return project(x + stride * jnp.sign(jax.grad(lambda x: row @ f(x))(x))), None

        return f(lax.scan(step, project(x), radius * jnp.geomspace(1, 0.03, 16))[0])

    rows = np.tile(np.concatenate([np.eye(6), -np.eye(6)]), (4, 1)).astype("f")
    starts = X + radius * np.random.default_rng(2).uniform(-1, 1, (len(rows), *X.shape)).astype("f")
    found = np.asarray(jax.jit(jax.vmap(climbed))(rows, starts))
    return found.min(0), found.max(0)


def in_box(f, radius):
    return extremes(f, lambda x: jnp.clip(x, X - radius, X + radius), radius)


def assert_holds(bounds, least, most):
    assert np.isfinite(bounds).all()
    assert (bounds[0] <= least).all()
    assert (most <= bounds[1]).all()


@pytest.mark.parametrize(
    ("f", "gain"),
    [
        pytest.param(jax.nn.standardize, 1.5, marks=slow, id="standardize"),
        pytest.param(attention, 1.3, marks=slow, id="attention"),
        pytest.param(lambda h: h @ (h @ UP).T, 1.5, marks=slow, id="scores"),
        pytest.param(lambda h: h @ h.T, 1.3, marks=slow, id="one operand twice"),
        pytest.param(
            nnx.LayerNorm(8, scale_init=jax.random.normal, rngs=nnx.Rngs(0)),
            1.5,
            marks=pytest.mark.versions,
            id="flax",
        ),
        pytest.param(nnx.RMSNorm(8, rngs=nnx.Rngs(0)), 1.5, marks=slow, id="rms"),
        pytest.param(lambda h: by_hand(h.T), 1.5, marks=slow, id="along the first axis"),
    ],
)
def test_what_is_relaxed_is_held_and_more_tightly_than_by_boxes(f, gain, monkeypatch):
    f = remainder(f)
    for radius in (0.5, 0.2, 0.03):
        found = zono_jax.bounds(f, X - radius, X + radius)
        assert_holds(found, *in_box(f, radius))
    monkeypatch.setattr(policy, "encloses", lambda *_: False)
    boxes = zono_jax.bounds(f, X - radius, X + radius)
    assert gain * (found.upper - found.lower).sum() < (boxes.upper - boxes.lower).sum()


@pytest.mark.parametrize(
    "divided",
    [lambda h, v: h / jnp.sqrt(v), pytest.param(lambda h, v: h * lax.rsqrt(v), marks=slow)],
)
def test_an_epsilon_for_each_feature_gives_a_group_no_common_divisor(divided):
    def f(x):
        y = divided(x, (x * x).mean() + np.float32([1e-3, 1e-3, 1, 1]))
        return y[:1] - y[2:3]

    x = np.ones(4, "f")
    assert_holds(zono_jax.bounds(f, x - 0.01, x + 0.01), f(x), f(x))


@slow
def test_ellipsoids_hold_through_earlier_ellipsoids_and_hulls():
    f = remainder(lambda h: jax.nn.standardize(block(h)))
    assert_holds(zono_jax.bounds(f, X - 0.02, X + 0.02, method="crown"), *in_box(f, 0.02))


@slow
def test_a_loop_gives_the_bounds_of_its_turns_written_out():
    def f(h):
        for _ in range(5):
            h = h @ UP
            h *= lax.rsqrt((h * h).sum(1, keepdims=True))
        return h

    f = remainder(f)
    staged = zono_jax.bounds(f, X - 1e-3, X + 1e-3)
    rolled = jax.jit(lambda x: zono_jax.bounds(f, x - 1e-3, x + 1e-3))
    assert "while" in rolled.lower(X).as_text()
    np.testing.assert_allclose(rolled(X), staged, 0.02)


@slow
def test_an_l2_ball_is_no_box():
    f = remainder(jax.nn.standardize)

    def project(x):
        return X + (x - X) * jnp.minimum(0.2 / jnp.linalg.norm(x - X), 1)

    def logits(x):
        return jnp.concatenate([jnp.zeros(1), f(x), -f(x)])

    margins = zono_jax.certify(logits, X, 0, 0.2, norm="l2").margins
    bounds = margins[7:], -margins[1:7]
    assert_holds(bounds, *extremes(f, project, 0.05))
    assert (4 * bounds[1] < zono_jax.bounds(f, X - 0.2, X + 0.2).upper).all()


@slow
def test_the_bounds_have_gradients_for_training():
    def width(scale, radius):
        def f(x):
            h = jax.nn.standardize(x @ (scale * EMBED))
            return h @ (h @ UP).T

        lower, upper = zono_jax.bounds(f, X - radius, X + radius)
        return (upper - lower).sum()

    both = jax.jit(jax.value_and_grad(width))
    way = np.random.default_rng(3).normal(size=EMBED.shape).astype("f")
    for radius in (0.0, 3.0):
        assert np.isfinite(both(1 + 0 * way, radius)[1]).all()
    assert np.isfinite(both(1e7 + 0 * way, 0.01)[1]).all()  # too long a center for a cone
    more, less = (both(1 + step * way, 0.05)[0] for step in (1e-3, -1e-3))
    slope = (both(1 + 0 * way, 0.05)[1] * way).sum()
    np.testing.assert_allclose(slope, (more - less) / 2e-3, 0.1)


def _moving_by(moved, axis):
    """A form with this one deviation, and ellipsoids along the axis that hold nothing else."""
    groups = np.moveaxis(moved, axis or 0, -1)
    q = groups[..., None] * groups[..., None, :]
    q = q.reshape(-1, math.prod(moved.shape[(axis or 0) + 1 :]), *q.shape[-2:])
    enclosure = None if axis is None else Enclosure(q)
    return opened(Value(0 * moved, -abs(moved), abs(moved), enclosure=enclosure), 0)


@pytest.mark.parametrize(
    ("shapes", "summed", "axes", "result_axis"),
    [
        ([(2, 3, 4), (2, 4, 5)], (2, 1), (2, 1), None),
        ([(2, 3, 4), (2, 4, 5)], (2, 1), (None, 2), 2),
        ([(2, 4, 5), (2, 3, 4)], (1, 2), (2, None), 1),
        ([(2, 5, 4), (2, 3, 4)], (2, 2), (1, None), 1),
    ],
)
def test_the_product_of_two_deviations_is_held_in_each_layout(shapes, summed, axes, result_axis):
    x, y = (RNG.integers(-9, 9, shape).astype("f") for shape in shapes)
    product = partial(lax.dot_general, dimension_numbers=(tuple(zip(summed)), ((0,), (0,))))

    @jax.jit
    def relaxed():
        call, forms = operation(product, x, y).call, map(_moving_by, (x, y), axes)
        terms, noise = remainders.remainder(call, *forms, product(abs(x), abs(y)))
        return [symbol.enclosure.matrices for symbol in terms], noise

    (matrices, noise), true = jax.device_get((relaxed(), product(x, y)))
    if result_axis is None:
        assert (abs(true) <= noise).all()
        assert noise.sum() < 1.1 * abs(true).sum()
        return
    true = np.moveaxis(true, result_axis, -1).reshape(-1, 5).astype(float)
    room = matrices[0].reshape(-1, 5, 5) - true[:, :, None] * true[:, None]
    least = np.linalg.eigvalsh(room + room.swapaxes(1, 2))[:, 0]
    # Four vectors span no fifth direction.
    assert ((least >= 0) & (least < 0.01 * np.trace(room, axis1=1, axis2=2))).all()


def _attends(x, w):
    h = x[:2, None] * w[:2, :4] + x[None, 2:] * w[2:4, :4]
    return jax.nn.softmax(h @ (h * w[4:, :4]).T) @ h


@slow
@pytest.mark.parametrize(
    "f",
    [
        lambda x, w: jax.nn.standardize(x @ w) @ w,
        lambda x, w: by_hand(x @ w) @ w,
        lambda x, w: x * (lax.rsqrt((x * x).mean()) * w[0]) @ w,
        _attends,
    ],
    ids=["by moments", "by hand", "no epsilon", "attention"],
)
def test_the_bounds_hold_exact_and_compiled_results_on_hard_boxes(f):
    check_bounds(f, draw(7))
