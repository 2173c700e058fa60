"""Maps whose transposes, or whose values in XLA, are no plain sums unless they are rewritten."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

import zono_jax
from zono_jax._engine import convolution
from zono_jax._floats import formats

RNG = np.random.default_rng(0)
INDICES = np.array([3, 0, 3, 9, -1])

MAPS = {
    "filler": lambda x: jnp.pad(x[1:], (2, 1), constant_values=x[0]),
    "filler between": lambda x: lax.pad(x[1:], x[0], [(-1, 2, 1)]),
    "filler of a constant": lambda x: jnp.pad(jnp.zeros(3), 1, constant_values=x[0]),
    "edges": lambda x: jnp.pad(x, 2, "reflect"),
    "gather": lambda x: x[INDICES],
    "set": lambda x: x.at[INDICES[1:4]].set(x[2:5]),
    "add": lambda x: x.at[INDICES].add(x[1:]),
    "update": lambda x: lax.dynamic_update_slice(x, lax.dynamic_slice(x, [7], [2]), [1]),
    "cumsum": lambda x: lax.cumsum(x, reverse=True),
    "window": lambda x: lax.reduce_window(x, 0.0, lax.add, (3,), (2,), ((-1, 2),), (2,)),
}


@pytest.mark.parametrize("name", MAPS)
def test_a_small_coefficient_is_not_lost_beside_large_ones(name):
    """One input moves, and the results that it does not reach have weights of 1e8."""
    counts = np.float64(jax.jit(jax.jacfwd(MAPS[name]))(np.zeros(6, "f")))
    weights = np.where(counts > 0, 1, 1e8).T.astype("f")

    def bound(w, radius):
        return zono_jax.bounds(lambda x: MAPS[name](x) @ w, -radius, radius)

    lower, upper = jax.vmap(bound)(weights, np.eye(6, dtype="f"))
    true = counts.sum(0)
    assert ((lower <= -true) & (true <= upper) & (upper < true + 0.01)).all()


def test_a_varying_filler_gives_no_false_proof():
    w = jnp.array([1.0, 1e8, 1e8, 1e8])

    def f(x):
        return jnp.stack([jnp.pad(x[1:], (1, 0), constant_values=x[0]) @ w + 0.5, 0.0])

    result = zono_jax.certify(f, jnp.zeros(4), 0, jnp.array([1.0, 0, 0, 0]), clip=None)
    assert not result.verified
    assert result.margin == pytest.approx(-0.5, abs=1e-3)


def convolved(x, kernel, stride, padding, spread, gap):
    """The plain definition, of a signal `[length, channels]`."""
    wide = np.zeros(((len(x) - 1) * spread + 1, x.shape[1]))
    wide[::spread] = x
    wide = np.pad(wide, (np.maximum(padding, 0), (0, 0)))
    wide = wide[max(-padding[0], 0) : len(wide) + min(padding[1], 0)]
    count = len(wide) - (len(kernel) - 1) * gap
    return sum(wide[tap * gap :][:count:stride] @ matrix for tap, matrix in enumerate(kernel))


@pytest.mark.parametrize(
    ("stride", "padding", "spread", "gap"),
    [
        pytest.param(1, (-1, 1), 1, 1, marks=pytest.mark.versions),
        (1, (1, -1), 1, 1),
        (2, (-2, 3), 1, 2),
        # The transposes of these have negative padding.
        pytest.param(1, (6, 0), 1, 2, marks=pytest.mark.versions),
        (2, (4, 1), 2, 1),
    ],
)
def test_a_convolution_that_crops_has_its_exact_bounds(monkeypatch, stride, padding, spread, gap):
    monkeypatch.setattr(formats, "backend", lambda: "gpu")  # where the model is not refused
    x, kernel = (RNG.integers(-8, 9, shape).astype("f") for shape in ((16, 3), (3, 3, 2)))

    def f(x):
        layout, steps = ("NWC", "WIO", "NWC"), ((stride,), (padding,), (spread,), (gap,))
        y = lax.conv_general_dilated(
            x[None], kernel, *steps, dimension_numbers=layout, precision="highest"
        )[0]
        return jnp.concatenate([y, y - y[::-1]])  # a difference needs the backward pass

    def plain(x):
        y = convolved(x, kernel, stride, padding, spread, gap)
        return np.concatenate([y, y - y[::-1]])

    radius = sum(np.abs(plain(unit.reshape(x.shape))) for unit in np.eye(x.size))
    lower, upper = zono_jax.bounds(f, x - 1, x + 1)
    assert ((lower <= plain(x) - radius) & (plain(x) + radius <= upper)).all()
    np.testing.assert_allclose([lower, upper], [plain(x) - radius, plain(x) + radius], atol=0.02)


def test_a_negative_padding_is_refused_on_a_cpu(monkeypatch):
    """With this one, XLA reads outside the array."""
    monkeypatch.setattr(formats, "backend", lambda: "cpu")
    x, kernel = jnp.ones((1, 3, 16)), jnp.ones((2, 3, 3))
    with pytest.raises(zono_jax.UnsupportedOperation, match="crop with a slice"):
        zono_jax.bounds(lambda x: lax.conv_general_dilated(x, kernel, (1,), [(-1, 1)]), x, x)


@pytest.mark.parametrize(("terms", "period"), [(1024, 4), (4096, 4), (1024, 8)])
def test_blocks_of_opposite_signs_are_covered(terms, period):
    """Our center loses the small terms of two blocks, and a running sum rounds each one up."""
    ulp = 2.0**-23
    x = np.full(terms, 0.5 * ulp * (1 + 2**-10), np.float32)
    x[::period] = 0.5 * ulp
    x[0], x[period] = 1, -(1 + 4 * ulp)
    order = [i for i in range(terms) if i != period] + [period]
    lower, upper = zono_jax.bounds(lambda v: v @ np.ones((terms, 16), "f"), x, x)
    for value in (np.add.accumulate(x[order])[-1], x.sum(dtype=float)):
        assert lower[0] <= value <= upper[0]


@pytest.mark.versions
@pytest.mark.parametrize(
    ("space", "ends", "spread"),
    [
        ((7,), (1, 1), 1),
        ((3, 6), (2, 0), 1),
        ((4, 5), (0, 0), 1),
        ((3, 4), (2, 1), 2),
        ((4,), (0, 2), 4),
    ],
)
def test_the_transpose_by_a_flipped_kernel_is_the_gradient(space, ends, spread):
    last = len(space) + 1
    shape, spec = (2, *space, 8), (0, last, *range(1, last))
    kernel, ones = RNG.integers(-8, 9, (5, 8, *[3] * len(space))).astype("f"), (1,) * len(space)
    params = {
        **dict.fromkeys(("window_strides", "rhs_dilation"), ones),
        "lhs_dilation": (spread,) * len(space),
        "padding": [ends] * len(space),
        "feature_group_count": 1,
        "dimension_numbers": lax.ConvDimensionNumbers(spec, tuple(range(last + 1)), spec),
    }
    y, pull = jax.vjp(lambda x: lax.conv_general_dilated(x, kernel, **params), np.zeros(shape, "f"))
    rows = RNG.integers(-8, 9, y.shape).astype("f")
    found = jax.jit(lambda rows: convolution.transposed(params, rows, kernel, shape))(rows)
    np.testing.assert_array_equal(found, pull(rows)[0])
