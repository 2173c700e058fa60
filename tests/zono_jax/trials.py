"""Seeded boxes and weights that are hard on floating point, and the two checks of soundness."""

from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

import zono_jax
from tests.zono_jax import exact
from zono_jax._schedule import Problem, Traced, widening

SIZE = 6
POINTS = 6
#: The scale of the middles, of the radii and of the weights. Bounds must be finite for the first 3.
REGIMES = [
    (1, 0, 1),
    (1, 1e-7, 1),
    (1, 0.01, 1),
    (1, 0, 1),
    (1, 0.3, 1),
    (1, 3, 1),
    (10, 0.1, 0.1),
    (1e-3, 1e-3, 1),
    (1e-39, 0, 1e30),
    (1e-39, 1e-39, 1),
    (1e-38, 1e-38, 1e35),
    (1e-20, 1e-21, 1e-20),
    (1e30, 1e29, 1e-39),
    (1e30, 0, 1e-25),
    (1e18, 1e18, 1),
    (1e38, 1e37, 1),
]
ORDINARY = 3


class Trials(NamedTuple):
    lower: np.ndarray
    upper: np.ndarray
    weights: np.ndarray
    points: np.ndarray


def draw(seed=0, *, positive=False, dtype=np.float32):
    rng = np.random.default_rng(seed)
    middle, radius, weights = (
        np.array([scale * rng.uniform(-1, 1, shape) for scale in scales])
        for scales, shape in zip(np.array(REGIMES).T, (SIZE, SIZE, (SIZE, SIZE)), strict=True)
    )
    middle = np.abs(middle) + 2 * np.abs(radius) if positive else middle
    boxes = [*zip(middle - np.abs(radius), middle + np.abs(radius), weights, strict=True)]
    zero, some, plain = np.zeros(SIZE), rng.uniform(0, 2, SIZE), weights[0]
    boxes += [(zero, some, plain), (-some, zero, plain), (zero, zero, plain)]  # touching zero
    for width in (0, 1):  # cancellation: large, nearly equal inputs under opposite weights
        large = 1e7 + np.repeat(some[::2] * 1e6, 2) + rng.integers(0, 4, SIZE)
        opposite = np.repeat(plain[::2], 2, 0) * np.tile([1, -1], SIZE // 2)[:, None]
        boxes.append((large, large + width, opposite))
    for _ in range(3):  # sizes all over the range
        ends = rng.choice([-1, 1], (2, SIZE)) * 10 ** rng.uniform(-42, 12, (2, SIZE))
        boxes.append((*np.sort(np.abs(ends) if positive else ends, 0), plain))
    lower, upper, weights = (np.array(part, dtype) for part in zip(*boxes, strict=True))

    low, high = lower.astype(float)[:, None], upper.astype(float)[:, None]
    share = rng.uniform(size=(len(boxes), POINTS, SIZE))
    share[:, 0], share[:, 1], share[:, 2] = 0, 1, share[:, 2] > 0.5
    points = low * (1 - share) + high * share
    points[:, 3] = 0  # the kink, or the end nearest to it
    return Trials(lower, upper, weights, np.clip(points, low, high).astype(dtype))


def _exact_outputs(f, trials):
    """`f(x, w)` at each point, as `[boxes, points, outputs]`."""
    xs, ws = trials.points.reshape(-1, SIZE), np.repeat(trials.weights, POINTS, 0)
    return exact.evaluate(f, xs, ws).reshape(len(trials.lower), POINTS, -1)


def check_bounds(f, trials, *, method="deepz", rules=None, width=2e-3, in_float64=False):
    """`bounds` under jit and vmap, with the weights as constants that the compiler may fold.

    At an ordinary point they may be `width` wide, so that no check passes for being vacuous.
    """
    weights = trials.weights[0]
    trials = trials._replace(weights=np.broadcast_to(weights, trials.weights.shape))

    def bound(lower, upper):
        return zono_jax.bounds(lambda x: f(x, weights), lower, upper, method=method, rules=rules)

    if in_float64:
        model = Traced(lambda x: f(x, weights), trials.lower[0])
        with widening.in_float64():
            wide, _ = widening.widened(model, [Problem(*[trials.lower[0]] * 6)])
            bound = partial(zono_jax.bounds, wide.with_weights(wide.weights), method=method)
            result = jax.jit(jax.vmap(bound))(*(end.astype(float) for end in trials[:2]))
    else:
        result = jax.jit(jax.vmap(bound))(trials.lower, trials.upper)
    lower, upper = (np.asarray(end).reshape(len(end), 1, -1) for end in result)
    true = _exact_outputs(f, trials)
    computed = jax.jit(jax.vmap(jax.vmap(lambda x: f(x, weights))))(trials.points)
    unbounded = np.isneginf(lower) & np.isposinf(upper)
    for values in (true, exact.precise(np.asarray(computed).reshape(true.shape))):
        inside = (exact.precise(lower) <= values) & (values <= exact.precise(upper))
        assert (inside | unbounded).all(), f"unsound at {np.argwhere(~(inside | unbounded))[:3]}"
    assert not unbounded[:ORDINARY].any()
    assert (upper[0] - lower[0] <= width * (1 + np.abs(true[0]).astype(float))).all(), (
        "loose at a point"
    )


def check_zonotope(f, trials):
    """`propagate` under jit and vmap, with the weights as arguments.

    The zonotope of `(x, f(x))` must bound each output less its own linear part in x, which a wrong
    slope or offset fails even where the output's interval is right.
    """

    def push(lower, upper, w):
        def with_input(x):
            return jnp.concatenate([x, f(x, w).ravel()])

        return zono_jax.propagate(with_input, zono_jax.from_box(lower, upper))

    result = jax.jit(jax.vmap(push))(trials.lower, trials.upper, trials.weights)
    centers, matrices = (np.asarray(a, np.longdouble) for a in (result.center, result.generators))
    assert np.isfinite(matrices[:ORDINARY]).all()
    true = _exact_outputs(f, trials)
    computed = jax.jit(jax.vmap(jax.vmap(f, (0, None))))(trials.points, trials.weights)
    computed = np.asarray(computed).reshape(true.shape)
    for box, (center, matrix) in enumerate(zip(centers, matrices, strict=True)):
        if not np.isfinite(matrix).all():
            assert np.isinf(matrix).any(1).all()
            continue
        own = np.diag(matrix)[:SIZE]
        slopes = (matrix[SIZE:, :SIZE] / np.where(own == 0, 1, own)).astype(float)
        for k in (slopes, 0 * slopes):
            radius = np.abs(matrix[SIZE:] - k @ matrix[:SIZE]).sum(1)
            moved = exact.precise(trials.points[box]) - exact.precise(center[:SIZE])
            expected = exact.precise(center[SIZE:]) + moved @ exact.precise(k.T)
            for values in (true[box], exact.precise(computed[box])):
                assert (abs(values - expected) <= exact.precise(radius)).all(), f"unsound at {box}"


enable_x64 = widening.enable_x64
