"""Indices, counts and branches that depend on the input; masks, constants and pytrees."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax
from jax.experimental import io_callback

import zono_jax

RNG = np.random.default_rng(0)
X = np.float32([0.3, -0.7, 1.1, 0.55])
TABLE = RNG.normal(size=(4, 3)).astype("f")
MASK = np.array([True, True, False, True])
RADII = np.float32([1e-4, 0.2, 0.6, 3])


def looked_up(x):
    i, table = x.argmax(), jnp.asarray(TABLE)
    return (
        x[i],
        table[x.argmin()],
        table.T[:, x.argsort()[:2]],
        x.at[i].set(5),
        jax.nn.one_hot(i, 4),
    )


def counted(x):
    count, cell = (x > 0).sum(), jnp.floor(2 * x).astype(int)
    return count, abs(cell * count - 3) // 2, cell % 3, (x[0] > 0.4) ^ (x[1] > 0), cell.max() ** 2


def branched(x):
    first = lax.cond(x[0] > 0.4, lambda y: 2 * y, lambda y: 1 - y, x)
    return first, lax.switch(x[:3].argmax(), [jnp.min, lambda y: y[0], lambda y: 3.0], x)


def masked(x):
    causal = jnp.where(np.tri(4, dtype=bool), jnp.outer(x, X), jnp.finfo(x.dtype).min)
    least = x.min(where=MASK, initial=jnp.inf)
    return (
        jax.nn.softmax(x, where=MASK),
        jax.nn.softmax(causal),
        least,
        jnp.where(MASK, x, -jnp.inf).argmax(),
    )


def finite(x):
    kept = jnp.where(x < jnp.inf, jnp.nan_to_num(x), 0)
    return (
        jnp.linalg.norm(x),
        x.std(),
        jnp.clip(kept, 0, jnp.inf),
        jnp.where(jnp.isnan(x), 1.0, 2.0),
    )


@jax.numpy_dtype_promotion("standard")
def of_constants(x):
    inverse = jnp.linalg.inv(jnp.eye(4) + 0.1 * TABLE @ TABLE.T)
    drawn = jax.random.normal(jax.random.key(0), (4,))
    doubled = lax.while_loop(lambda y: y < 5, lambda y: 2 * y, 1).astype(x.dtype)
    return x @ inverse + drawn * doubled + jnp.abs(jnp.fft.fft(X)) * 2.0 ** jnp.arange(4)


CASES = {
    "lookups": looked_up,
    "orders": lambda x: (lax.top_k(x, 2), jnp.median(x), lax.cummax(x), jnp.cumprod(x)),
    "counts": counted,
    "branches": branched,
    "interp": lambda x: jnp.interp(x, jnp.linspace(-1, 1, 4), TABLE[:, 0], right=2.0),
    "search": lambda x: (jnp.searchsorted(np.float32([0, 0.5]), x), x % 0.4),
    "formulas": lambda x: (jnp.tan(x / 4), jnp.cosh(x), jnp.arccos(x / 5), jnp.exp2(x)),
    "masks": masked,
    "finite": finite,
    "constants": of_constants,
}
SENSITIVE = {"interp", "orders", "constants"}


@pytest.mark.parametrize(
    "name", [pytest.param(n, marks=[pytest.mark.versions] * (n in SENSITIVE)) for n in CASES]
)
def test_bounds_are_finite_hold_samples_and_close_in_on_a_point(name):
    f, shares = CASES[name], np.random.default_rng(1).uniform(-1.3, 1.3, (500, 4)).clip(-1, 1)
    samples = jax.jit(jax.vmap(f))
    for radius in RADII:
        found = zono_jax.bounds(f, X - radius, X + radius)
        ys = samples(X + radius * shares.astype("f"))
        assert jax.tree.structure(found.lower) == jax.tree.structure(ys)
        for lower, y, upper in zip(
            *map(jax.tree.leaves, (found.lower, ys, found.upper)), strict=True
        ):
            lower, y, upper = (np.asarray(a, float) for a in (lower, y, upper))
            assert np.isfinite(upper - lower).all()
            assert (lower <= y.min(0)).all()
            assert (y.max(0) <= upper).all()
            assert radius > 0.1 or (upper - lower).max() < 0.01


@pytest.mark.parametrize(
    "f",
    [
        lambda x: (x > 0).astype(jnp.int8) * jnp.int8(100) * jnp.int8(2),
        lambda x: jnp.take(X, (3 * x + 3).astype(int)),
        lambda x: x.max(where=np.zeros(4, bool), initial=-jnp.inf),
        lambda x: jnp.interp(x, np.float32([0, 2, 1]), X[:3]),
    ],
    ids=["wraps around", "fills with NaN", "all masked", "knots out of order"],
)
def test_what_may_not_be_a_plain_number_voids_the_bounds(f):
    assert np.isposinf(zono_jax.bounds(f, X - 0.5, X + 0.5).upper).all()


@pytest.mark.parametrize(
    ("constant", "true"),
    [
        (lambda c: 1e8 * jnp.arcsinh(jnp.sinh(c * 1e-8)), 1),
        (lambda c: jnp.cbrt((c + 1e8) - 1e8), 1),
        (lambda c: ((c + 1e8) - 1e8).astype(int) << 1, 2),
        (lambda c: c * jnp.copysign(1.0, jnp.ceil(-0.5)), -1),
    ],
)
def test_what_has_no_rule_keeps_the_rounding_of_its_constants(constant, true):
    lower, upper = zono_jax.bounds(
        lambda x: x * constant(jnp.ones(1)).astype(x.dtype), [1.0], [1.0]
    )
    assert lower <= true <= upper


def test_code_outside_jax_is_no_constant():
    with pytest.raises(zono_jax.UnsupportedOperation, match="outside JAX"):
        zono_jax.bounds(lambda x: x + io_callback(lambda: X, X), X, X)


def test_a_masked_softmax_keeps_its_range():
    assert zono_jax.bounds(masked, X - 3, X + 3).upper[0].max() < 1.02


def test_a_certain_index_keeps_the_correlation():
    lower, upper = zono_jax.bounds(lambda x: x[x.argmax()] - x[2], X - 0.1, X + 0.1)
    assert -1e-5 < lower <= 0 <= upper < 1e-5


def moved(state):
    return {"to": state["at"] + 2 * state["speed"].sum(), "same": (state["speed"],)}


LOWER, UPPER = ({"at": 1.0 * s, "speed": np.float32([s, 2 * s])} for s in (-1, 1))


def test_pytrees_go_through_bounds_and_zonotopes():
    pushed = zono_jax.propagate(moved, zono_jax.from_box(LOWER, UPPER))
    for found in (zono_jax.bounds(moved, LOWER, UPPER), pushed):
        np.testing.assert_allclose([found.lower["to"], found.upper["to"]], [-7, 7], atol=1e-4)
        np.testing.assert_allclose(found.upper["same"][0], [1, 2], atol=1e-4)
    back = zono_jax.propagate(lambda y: y["to"] - 2 * y["same"][0].sum(), pushed)
    np.testing.assert_allclose(back.upper, 1, atol=1e-3)


def test_pytrees_go_through_branch_and_bound():
    coefficients = {"to": -np.ones((1, 1), "f"), "same": (np.zeros((1, 1, 2), "f"),)}

    @jax.jit
    def reaches(limit):
        unsafe = zono_jax.Unsafe(coefficients, -limit.reshape(1, 1))
        verifier = zono_jax.Verifier(lanes=1)
        return zono_jax.verify(jax.random.key(0), moved, LOWER, UPPER, unsafe, verifier=verifier)

    assert reaches(7.1).verified
    assert moved(reaches(6.9).witness)["to"] >= 6.9


def test_a_pytree_that_does_not_fit_is_named():
    with pytest.raises(TypeError, match=r"\['speed'\] of lower and upper must be float32"):
        zono_jax.bounds(moved, LOWER, UPPER | {"speed": np.arange(2)})
    with pytest.raises(ValueError, match="upper must have the structure"):
        zono_jax.bounds(moved, LOWER, {"at": 1.0})
    with jax.enable_x64(), pytest.raises(TypeError, match="share one dtype"):
        zono_jax.bounds(moved, LOWER, UPPER | {"speed": np.ones(2)})
    with pytest.raises(TypeError, match="bounds and verify take pytrees"):
        zono_jax.certify(moved, LOWER, 0, 0.1)


def test_a_list_may_stand_for_one_array():
    assert zono_jax.bounds(lambda x: x.sum(), [X, X], [X, X]).upper >= 2 * X.sum()
    assert zono_jax.bounds(lambda x: x.sum(), [0.0, 1.0], [1.0, 2.0]).upper >= 3
