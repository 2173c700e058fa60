"""Each rule against high-precision arithmetic, and against the float evaluation."""

from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

import zono_jax
from tests.zono_jax.trials import check_bounds, check_zonotope, draw
from zono_jax._engine import policy
from zono_jax._engine.model import Model
from zono_jax._engine.rules import RULES
from zono_jax._floats import rounding
from zono_jax._graph.layers import lowered


def join(*parts):
    return jnp.concatenate([part.ravel() for part in parts])


def shapes(x, w):
    y = jnp.flip(x.reshape(2, 3).T, 0)[:, None].squeeze(1)
    y = jnp.pad(jnp.tile(y, (1, 2)), 1, constant_values=w[0, 0])[1:4, ::2]
    return jnp.stack(jnp.split(y.ravel()[1:], 2))


def indexing(x, w):
    y = lax.dynamic_update_slice(x[np.array([5, 0, 0, 2])], lax.dynamic_slice(x, [1], [2]), [2])
    return y.at[np.array([3, 0])].set(w[0, :2]).at[np.array([1, 1])].add(x[:2])


def convolution(x, w):
    return lax.conv(x.reshape(1, 1, 2, 3), w[:2, :4].reshape(2, 1, 2, 2), (1, 2), "SAME")


def pool(x, start, reduce):
    return lax.reduce_window(x, start, reduce, (3,), (2,), ((1, 1),))


CASES = {
    "dense": lambda x, w: x @ w + w[0],
    "regrouped": lambda x, w: join((x[:3] + 1e8) - 1e8, (x[3:] * 1e-25) * 1e-25),
    "batch norm": lambda x, w: (x - w[0]) * (lax.rsqrt(w[1] ** 2 + 1e-5) * w[2]) + x / 3,
    "convolution": convolution,
    "sums": lambda x, w: join(x.sum(), jnp.cumsum(x[:3]), pool(x, 0.0, lax.add)),
    "shapes": shapes,
    "indexing": indexing,
    "relu": lambda x, w: jax.nn.relu(x),
    "relu network": lambda x, w: jax.nn.relu(jax.nn.relu(x @ w) @ w.T + x) @ w[:, :2],
    "leaky relu": lambda x, w: jax.nn.leaky_relu(x, 0.2),
    "clip": lambda x, w: join(jnp.clip(x[:3], w[0, :3], 0.5), lax.clamp(-0.25, x[3:], 0.0)),
    "abs": lambda x, w: -jnp.abs(x),
    "max of two": lambda x, w: jnp.maximum(x, x[::-1]),
    "pooling": lambda x, w: join(pool(x, -jnp.inf, lax.max), x.min()),
    "where": lambda x, w: jnp.where((x > w[0]) & ~(x[::-1] <= 0) | (x == 0), x + 1, w[1]),
    "jump": lambda x, w: jnp.where(x < 0, 2 * x - 0.125, x),
    "steps": lambda x, w: join(jnp.floor(x[:2]), jnp.sign(x[2:4]), (x[4:] >= 0).astype(x.dtype)),
    "sigmoid": lambda x, w: jax.nn.sigmoid(x),
    "tanh": lambda x, w: jnp.tanh(x),
    "erf": lambda x, w: join(lax.erf(x[:3]), lax.erfc(x[3:])),
    "exp": lambda x, w: join(jnp.exp(x[:3]), jnp.expm1(x[3:])),
    "product": lambda x, w: x * x[::-1],
    "matrix product": lambda x, w: x.reshape(2, 3) @ x.reshape(3, 2),
    "powers": lambda x, w: join(jnp.square(x[:3]), x[3:] ** 3),
    "gelu": lambda x, w: jax.nn.gelu(x * w[0]),
    "softmax": lambda x, w: jax.nn.softmax(x[:3] + w[0, :3]),
    "softmax of pairs": lambda x, w: jax.nn.softmax((x @ w).reshape(2, 3), 0),
    "softmax by parts": lambda x, w: jax.nn.softmax(x[:4].reshape(2, 2), (0, 1)),
    "standardize": lambda x, w: jax.nn.standardize(x[:3] * w[0, :3]),
    "division": lambda x, w: x[:3] / x[3:],
    "waves": lambda x, w: join(jnp.sin(x[:3]), jnp.cos(x[3:])),
    "angles": lambda x, w: join(jnp.arctan2(x[:3], x[3:]), jnp.arctan(x[:2])),
    "remainder": lambda x, w: lax.rem(x, w[0]),
    "sort": lambda x, w: jnp.sort(x),
    "formulas": lambda x, w: join(x[:3].prod(), jnp.sinh(x[4])),
    "distance": lambda x, w: jnp.sqrt(x[:3] ** 2 + jnp.abs(x[3:]) ** 1.5),
}
POSITIVE = {
    "roots": lambda x, w: join(jnp.sqrt(x[:3]), lax.rsqrt(x[3:])),
    "logarithms": lambda x, w: join(jnp.log(x[:3]), jnp.log1p(x[3:])),
    "real power": lambda x, w: x**0.7,
}
ALL = CASES | POSITIVE
SENSITIVE = {"dense", "regrouped", "shapes", "indexing", "leaky relu"}
NAMES = [pytest.param(n, marks=[pytest.mark.versions] * (n in SENSITIVE)) for n in ALL]


@pytest.mark.parametrize("name", NAMES)
def test_bounds_hold_with_weights_as_constants(name):
    width = 1e-5 * 1e8 if name == "regrouped" else 2e-3  # its terms are of size 1e8
    check_bounds(ALL[name], draw(1, positive=name in POSITIVE), width=width)


@pytest.mark.parametrize(
    "name", [pytest.param(*each.values, marks=each.marks or pytest.mark.slow) for each in NAMES]
)
def test_zonotopes_hold_with_weights_as_arguments(name):
    check_zonotope(ALL[name], draw(2, positive=name in POSITIVE))


@pytest.mark.parametrize("name", ["relu network", "leaky relu", "matrix product"])
def test_intervals_hold(name):
    check_bounds(ALL[name], draw(3), method="interval")


def tilted(activation):
    """Less a multiple of its operand, an activation's extremes lie where its hull has to hold."""
    return lambda x, w: activation(x) - x * (0.5 + w[0])


HULLS = {
    "relu network": CASES["relu network"],
    "relu": tilted(jax.nn.relu),
    "threshold": lambda x, w: jnp.maximum(x, w[1] / 3) - x * w[0],
    "tanh": tilted(jnp.tanh),
    "sigmoid": lambda x, w: 4 * jax.nn.sigmoid(3 * x) - x * w[0],
    "pooling": lambda x, w: pool(x, -jnp.inf, lax.max) - x[::2] * w[0, :3],
}


@pytest.fixture
def new_programs():
    """Stages are kept by what they compute, so a changed constant needs them traced anew."""
    jax.clear_caches()
    yield
    jax.clear_caches()


@pytest.fixture
def hulls_alone(monkeypatch):
    monkeypatch.setitem(policy.METHODS, "tight", (policy.HULLS,))


CARRIED = {
    "maps": lambda x, w: join(*(CASES[n](x, w) for n in ("convolution", "sums", "indexing"))),
    "curves": lambda x, w: (jnp.tanh(x @ w) * x[::-1] - x * w[0]) @ w[:, :2],
    "relus": lambda x, w: join(CASES["relu network"](x, w), HULLS["pooling"](x, w)),
}


@pytest.mark.parametrize("name", CARRIED)
def test_zonotopes_that_are_carried_forward_hold(monkeypatch, name):
    """With too few symbols, and with no backward pass to narrow the result."""

    def over_box(model, lower, upper, _):
        analysis = model.over_part(lower, upper, 4)
        analysis.tight.add(model.network.output)
        return analysis

    monkeypatch.setattr(policy, "directions", lambda *_: (True, False))
    monkeypatch.setattr(Model, "over_box", over_box)
    check_bounds(CARRIED[name], draw(6))
    if name == "relus":  # Intervals would give 0 to 4.
        ends = zono_jax.bounds(
            lambda x: jax.nn.relu(x + 2) - x[::-1][::-1], *np.float32([[-1] * 4, [1] * 4])
        )
        np.testing.assert_allclose(ends, 2, atol=1e-4)


@pytest.mark.parametrize("name", HULLS)
def test_hulls_hold(hulls_alone, name):
    check_bounds(HULLS[name], draw(5), method="tight")


def test_the_hulls_fail_without_the_rounding_terms(hulls_alone, new_programs, monkeypatch):
    monkeypatch.setattr(rounding, "unit", lambda dtype: 0.0)
    with pytest.raises(AssertionError, match="unsound"):
        check_bounds(HULLS["relu"], draw(5), method="tight")


def test_float64_holds_and_is_as_tight_as_float64():
    with jax.enable_x64():
        trials = draw(4, dtype=np.float64)
        check_bounds(CASES["relu network"], trials)
        lower, upper = zono_jax.bounds(jnp.tanh, trials.lower[0], trials.upper[0])
        assert lower.dtype == np.float64
        assert (upper - lower).max() < 1e-13


def test_every_rule_that_rounds_is_in_a_case():
    x, w = jnp.zeros(6), jnp.zeros((6, 6))
    networks = (lowered(partial(f, w=w), x, frozenset())[0] for f in ALL.values())
    seen = {call.name for network in networks for call in network.calls} - {"store"}
    untested = {RULES[name] for name in RULES} - {RULES[name] for name in seen & set(RULES)}
    # These round nothing, and test_discrete.py has them. test_forests.py has the last.
    exact = "store is_finite ne xor lt_to top_k argmax masked possibly forest"
    assert untested == {RULES[name] for name in exact.split()}


def test_a_long_sum_is_covered_in_its_worst_order():
    # From the left each small term is lost, or rounded up to twice its size; from the right, none.
    for small in (2.0**-24, 2.0**-24 * 1.001):
        x = np.array([1] + [small] * 2000, np.float32)
        ones = np.ones((len(x), 1), np.float32)
        lower, upper = zono_jax.bounds(lambda x: x @ ones, x, x)  # noqa: B023
        for order in (x, x[::-1]):
            assert lower[0] <= np.add.accumulate(order)[-1] <= upper[0]


def test_an_index_out_of_range_reads_what_jax_reads():
    def f(x):
        return x[jnp.array([9])] - x.at[jnp.array([9])].add(x[:1], mode="promise_in_bounds")[1]

    lower, upper = np.float32([-10, 0, 5]), np.float32([10, 0, 7])
    assert f(jnp.asarray(upper)) == 7
    np.testing.assert_allclose(zono_jax.bounds(f, lower, upper), [[5], [7]], atol=1e-4)


def test_factors_that_overflow_when_multiplied_first_void_the_bounds():
    x = np.float32([1e-30])
    assert np.isposinf(zono_jax.bounds(lambda x: (x * 1e25) * 1e25, x, x).upper)


def test_a_bias_may_start_the_sum():
    x, bias = np.full(500, 1.001 * 2.0**-14, np.float32), np.float32(1024)
    lower, upper = zono_jax.bounds(lambda x: x @ np.ones(500, np.float32) + bias, x, x)
    bias_first = np.add.accumulate(np.append(bias, x))[-1]
    assert bias_first - (bias + x.sum()) > 0.03
    assert lower <= bias + x.sum() < bias_first <= upper


@pytest.mark.parametrize(
    ("switched_off", "check", "name"),
    [
        ("unit", check_bounds, "dense"),
        ("unit", check_zonotope, "relu"),
        ("function_error", check_bounds, "tanh"),
        ("floor", check_zonotope, "dense"),
    ],
)
def test_the_checks_fail_without_the_rounding_terms(
    new_programs, monkeypatch, switched_off, check, name
):
    if switched_off == "floor" and jax.jit(jnp.multiply)(np.float32(1e-39), np.float32(1e30)) != 0:
        pytest.skip("this device keeps subnormals, so it needs no allowance for them")
    monkeypatch.setattr(rounding, switched_off, lambda dtype: 0.0)
    with pytest.raises(AssertionError, match="unsound"):
        check(ALL[name], draw(2))
