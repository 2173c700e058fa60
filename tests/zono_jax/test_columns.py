"""Shares of a domain and slopes along columns, against enumeration."""

import itertools

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import spec_jax
from zono_jax._columns.shares import Found
from zono_jax._columns.slopes import is_unused
from zono_jax._columns.volumes import share_above
from zono_jax._schedule import Slopes, Survey, ignoring, rising

HIGH = np.array([1, 11, 7, 9])
DOMAIN = spec_jax.Domain.of(np.zeros(4), HIGH, np.ones(4, bool))
GRID = np.stack(np.meshgrid(*(np.arange(n + 1) for n in HIGH), indexing="ij"), -1).astype("f")
FIRST = np.arange(4) == 0


def network(seed, outputs):
    rng = np.random.default_rng(seed)
    w, v = np.float32(rng.normal(size=(4, 6))), np.float32(rng.normal(size=(6, outputs)))
    b = -np.float32(HIGH / 2) @ w
    return lambda x: jnp.maximum(x @ w + b, 0) @ v + np.float32(0.1) * np.arange(outputs, dtype="f")


def on_grid(f):
    return np.asarray(jax.vmap(f)(GRID.reshape(-1, 4))).reshape(*GRID.shape[:-1], -1)


def surveyed(shares, sides):
    """The result after each step."""
    survey = Survey(DOMAIN, shares, sides)
    states = [survey.init()]
    while not states[-1].done:
        states.append(survey.step(states[-1]))
    return np.array([survey.result(state) for state in states])


def test_the_share_above_a_plane_is_a_close_lower_bound():
    rng = np.random.default_rng(0)
    counts = rng.integers(1, 9, (300, 4))
    slopes = np.float32(rng.normal(size=(300, 4)) * (counts > 1))
    offsets = np.float32(rng.normal(size=300))
    # Many points lie on these planes, and do not count.
    slopes[:100], offsets[:100] = np.rint(slopes[:100]), 0
    found = np.asarray(jax.jit(jax.vmap(share_above))(offsets, slopes, np.float32(counts)))
    exact = []
    for offset, slope, count in zip(offsets, slopes, counts, strict=True):
        points = np.stack(np.meshgrid(*(np.linspace(-1, 1, n) for n in count)), -1)
        exact.append(np.mean(points @ slope + offset > 1e-12))
    assert (found <= exact).all()
    assert np.mean((exact - found)[100:]) < 0.02


def test_the_share_of_a_real_triangle():
    found = share_above(jnp.float32(-1), jnp.ones(2), jnp.full(2, jnp.inf))
    assert 1 / 8 - 0.01 < found <= 1 / 8


@pytest.mark.parametrize("classes", [2, pytest.param(3, marks=pytest.mark.slow)])
def test_shares_that_ignore_a_column_rise_to_the_true_ones(classes):
    f = network(1, classes)
    labels = on_grid(f).argmax(-1)
    unfair = np.mean(labels[0] != labels[1])
    results = surveyed(ignoring(f, DOMAIN, FIRST, 0.0), ~FIRST)
    assert unfair > 0.01
    assert (np.diff(results, axis=0) >= 0).all()
    assert (results <= [1 - unfair + 1e-12, unfair + 1e-12]).all()
    np.testing.assert_allclose(results[-1], [1 - unfair, unfair], atol=0.003)


@pytest.mark.parametrize("direction", [1, pytest.param(-1, marks=pytest.mark.slow)])
def test_monotone_shares_stay_under_the_true_ones(direction):
    f = network(2, 1)
    scores = on_grid(f)[:, ::direction, ..., 0]
    least_ahead = np.minimum.accumulate(scores[:, ::-1], axis=1)[:, ::-1]
    holds = np.mean(least_ahead >= scores)
    shares = rising(lambda x: f(x)[0], DOMAIN, np.array([0, direction, 0, 0]))
    results = surveyed(shares, np.ones(4, bool))
    assert 0.05 < holds < 0.95
    assert (results <= [holds + 1e-12, 1 - holds + 1e-12]).all()
    assert (results[-1] > 0.05).all()


@pytest.mark.parametrize("exception", [(0, 1), (0, 0)], ids=["falsified", "undecided"])
def test_one_point_in_a_vast_domain_keeps_a_share_below_one(exception):
    domain = spec_jax.Domain.of(np.zeros(3), np.full(3, 1e6), np.ones(3, bool))

    def shares(lower, upper):
        has_origin, is_small = (lower == 0).all(), (upper < 1).all()
        found = jnp.where(is_small, np.float32(exception), 0)
        return Found(*jnp.where(has_origin, found, np.float32([1, 0])), upper.sum())

    survey = Survey(domain, shares, np.ones(3, bool))
    state = survey.init()
    while not state.done:
        state = survey.step(state)
    assert 0.999999 < survey.result(state)[0] < 1


@jax.custom_jvp
def lying(x):
    return -x


lying.defjvps(lambda tangent, *_: tangent)
POSITIVE = np.float32([[1, 2, 0], [-1, 1, 1]])
SCORES = {
    "positive weights": (True, lambda x: jnp.tanh(jax.nn.relu(x @ POSITIVE - 1)).sum()),
    "rising steps": (True, lambda x: jnp.floor(3 * x[0]) - x[1]),
    "terms that cancel": (True, lambda x: 1.01 * x[0] - jnp.abs(x[0] - x[1])),
    "a dip after a gain": (True, lambda x: x[0] - 1.5 * jax.nn.relu(x[0] - 0.8)),
    "a dip below the start": (False, lambda x: x[0] - 6 * jax.nn.relu(x[0] - 0.8)),
    "a falling step": (False, lambda x: x[0] - jnp.where(x[0] > 0.5, 2.0, 0.0)),
    "a saw": (False, lambda x: x[0] - 2 * jnp.floor(x[0] + 0.5)),
    "a stopped gradient": (False, lambda x: x[0] - 2 * jax.lax.stop_gradient(x[0])),
    "a false rule": (False, lambda x: lying(x[0])),
    "a pole": (False, lambda x: -1 / (x[0] - 0.51)),
    "undefined": (False, lambda x: jnp.log(x[0] - 0.5)),
}


QUICK = "a dip after a gain", "a dip below the start", "a falling step", "a stopped gradient"


@pytest.mark.parametrize(
    "name",
    [name if name in QUICK else pytest.param(name, marks=pytest.mark.slow) for name in SCORES],
)
def test_slopes_prove_only_what_never_falls(name):
    holds, score = SCORES[name]
    proves = jax.jit(Slopes(score, np.array([1, 0])).proves)
    assert proves(np.float32([0, 0.3]), np.float32([1, 0.3])) == holds


def test_an_activation_times_a_computed_constant_has_slopes_under_strict_promotion():
    def score(x):
        return (jax.nn.gelu(x @ POSITIVE) * (jnp.asarray(POSITIVE[0]) + 1)).sum()

    ends = np.zeros((2, 2), np.float32)
    with jax.numpy_dtype_promotion("strict"):
        least, _ = jax.eval_shape(Slopes(score, np.array([1, 0])).within, *ends)
    assert least.shape == (1,)


def test_a_column_is_unused_only_behind_exact_zeros():
    like, column = np.zeros(2, np.float32), np.array([True, False])
    for weight, is_zero in itertools.zip_longest([0, 1e-40, -1, np.nan], [True]):
        weights = np.float32([[weight, 0], [1, 2]])
        assert is_unused(lambda x, w=weights: jnp.sin(x @ w), like, column) == bool(is_zero)
