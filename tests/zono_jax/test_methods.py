"""CROWN and its lines, the bands of S-shaped functions, squares, and when "tight" stops."""

from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import scipy
from jax import lax

import zono_jax
from zono_jax._api import certify as certify_module
from zono_jax._floats import formats

RNG = np.random.default_rng(0)
WEIGHTS = [RNG.normal(size=s).astype("f") / s[0] ** 0.5 for s in ((4, 12), (12, 12), (12, 3))]
X = RNG.uniform(0.2, 0.8, 4).astype("f")


def network(x):
    return jax.nn.relu(jax.nn.relu(x @ WEIGHTS[0]) @ WEIGHTS[1]) @ WEIGHTS[2]


LABEL = int(network(X).argmax())


def plain_crown(last, lower, upper, *, tightens=True):
    """The slopes and offsets of lines above `hidden @ last`, in float64."""
    hidden = []

    def lines(rows):
        offset = np.zeros(len(rows))
        for w, (low, high) in zip(WEIGHTS[: len(hidden)][::-1], hidden[::-1], strict=True):
            chord = np.clip(high / (high - low), 0, 1)
            offset += np.maximum(rows, 0) @ np.where(low < 0, -chord * low, 0)
            rows = (rows * np.where(rows > 0, chord, high > -low)) @ w.T
        return rows, offset

    def most(rows):
        slopes, offset = lines(rows)
        return np.maximum(slopes * lower, slopes * upper).sum(1) + offset

    low, high = lower.astype(float), upper.astype(float)
    for w in WEIGHTS[:-1]:
        ends = low[:, None] * w, high[:, None] * w
        low, high = np.minimum(*ends).sum(0), np.maximum(*ends).sum(0)
        if tightens:
            low, high = np.maximum(low, -most(-w.T)), np.minimum(high, most(w.T))
        hidden.append((low, high))
        low, high = np.maximum(low, 0), np.maximum(high, 0)
    return *lines(last.T), most(last.T)


@pytest.mark.parametrize(("method", "tightens"), [("crown", True), ("crown-ibp", False)])
def test_crown_is_its_plain_definition(method, tightens):
    gains = WEIGHTS[2] - WEIGHTS[2][:, [LABEL]]
    expected = -plain_crown(gains, X - 0.1, X + 0.1, tightens=tightens)[2]
    found = zono_jax.certify(network, X, LABEL, 0.1, method=method).margins
    np.testing.assert_allclose(np.delete(found, LABEL), np.delete(expected, LABEL), atol=1e-4)


def test_a_step_down_the_crown_ibp_loss_lowers_it():
    def loss(last):
        return zono_jax.certified_loss(
            lambda x: jax.nn.relu(x @ WEIGHTS[0]) @ last, X, 0, 0.1, method="crown-ibp"
        )

    before, gradient = jax.value_and_grad(loss)(WEIGHTS[2])
    fall = before - loss(WEIGHTS[2] - 1e-3 * gradient)
    assert fall == pytest.approx(1e-3 * float(jnp.square(gradient).sum()), rel=0.05)


@pytest.mark.versions
def test_the_lines_are_crowns_and_hold_the_network_between_them():
    below, above = jax.jit(partial(zono_jax.linear_bounds, network))(X - 0.2, X + 0.2)
    for sign, line in ((1, above), (-1, below)):
        slopes, offsets, _ = plain_crown(sign * WEIGHTS[2], X - 0.2, X + 0.2)
        np.testing.assert_allclose(sign * line.slope, slopes, atol=1e-4)
        np.testing.assert_allclose(sign * line.offset, offsets, atol=1e-4)
        points = X + RNG.uniform(-0.2, 0.2, (500, 4))
        on_line = points @ np.asarray(line.slope).T + np.asarray(line.offset)
        assert np.all(sign * (on_line - np.asarray(network(points.astype("f")))) >= 0)


def test_lines_that_ignore_the_input_or_say_nothing():
    lower, upper = np.float32([0.5, 1.5]), np.float32([2.5, 1.7])
    below, above = zono_jax.linear_bounds(jnp.floor, lower, upper)
    np.testing.assert_allclose([below.offset, above.offset], [[0, 1], [2, 1]], atol=1e-5)
    assert not np.any([below.slope, above.slope])
    for box in ((upper, lower), (-upper, upper)):
        below, above = zono_jax.linear_bounds(jnp.log, *box)
        assert np.all(np.isneginf(below.offset) & np.isposinf(above.offset))


@pytest.mark.parametrize(
    ("f", "plain"),
    [
        (jnp.tanh, np.tanh),
        (lax.logistic, scipy.special.expit),
        (lax.erf, scipy.special.erf),
        (jnp.arctan, np.arctan),
    ],
)
def test_an_s_shaped_function_gets_the_narrower_of_two_bands(f, plain):
    lower = (RNG.normal(size=200) * 10 ** RNG.uniform(-3, 1.3, 200)).astype("f")
    upper = lower + (10 ** RNG.uniform(-6, 1.5, 200)).astype("f")
    x = np.linspace(lower.astype(float), upper.astype(float), 2001)
    given, widths = zono_jax.from_box(lower, upper), {}
    for method in ("deepz", "deepz-paper"):
        found = zono_jax.propagate(f, given, method=method)
        center, generators = np.asarray(found.center), np.asarray(found.generators, float)
        slope = np.diag(generators) / np.diag(given.generators)
        widths[method] = np.abs(generators[:, 200:]).sum(1)
        assert np.all(
            abs(plain(x) - center - slope * (x - np.asarray(given.center))) <= widths[method]
        )
    chord = (plain(x[-1]) - plain(x[0])) / np.maximum(x[-1] - x[0], 1e-12)
    best = np.minimum(np.ptp(plain(x) - chord * x, axis=0) / 2, widths["deepz-paper"])
    assert np.all(widths["deepz"] <= best + 3e-5 * (1 + upper - lower))


def test_a_stable_pendulum_stays_narrow():
    def step(s, _):
        push = 12 * jnp.tanh(np.float32([-6, -1.5]) @ s)
        speed = s[1] + 0.05 * (15 * jnp.sin(s[0]) + push)
        return jnp.stack([s[0] + 0.05 * speed, speed]), None

    def final(s):
        return lax.scan(step, s, length=20)[0]

    lower, upper = np.float32([0.2, -0.1]), np.float32([0.3, 0.1])
    reached = np.asarray(jax.vmap(final)(RNG.uniform(lower, upper, (2000, 2)).astype("f")))
    least, most = map(np.asarray, zono_jax.bounds(final, lower, upper))
    assert np.all((least <= reached) & (reached <= most))
    assert np.all(most - least < 1.3 * np.ptp(reached, axis=0))


@pytest.mark.versions
@pytest.mark.parametrize(("backend", "dtype"), [("cpu", "f4"), ("cpu", "f2"), ("tpu", "f4")])
def test_a_vector_times_itself_is_a_sum_of_squares(monkeypatch, backend, dtype):
    def f(x):
        x = x.astype(dtype)
        parts = jnp.einsum("ij,ij->i", x, x), x @ x.T
        row = x[0]
        return [y.astype("f4") for y in (row @ row, jnp.sqrt(row @ row), *parts)]

    monkeypatch.setattr(formats, "backend", lambda: backend)
    lower, upper = zono_jax.bounds(f, -np.ones((2, 2), "f"), np.ones((2, 2), "f"))
    for least, most, expected in zip(lower, upper, (2, 2**0.5, 2), strict=False):
        assert np.all(
            (least > -0.02) & (least <= 0) & (expected <= most) & (most < expected + 0.05)
        )
    assert lower[3][0, 1] <= -2
    assert backend == "cpu" or upper[0] >= 2 * (1 + 2.0**-8) ** 2


EPS = np.float32([0.001, 0.01, 0.02, 0.06, 0.075, 0.085, 0.3, 0.1])
LABELS = np.array([LABEL] * 7 + [(LABEL + 1) % 3])


def margins(method, transform=lambda f: f, **options):
    def margin(label, eps):
        return zono_jax.certify(network, X, label, eps, method=method, **options).margin

    return np.asarray(transform(jax.vmap(margin))(LABELS, EPS))


@pytest.mark.slow
@pytest.mark.parametrize("transform", [lambda f: f, jax.jit])
def test_tight_stops_at_the_first_bound_that_proves_each_input(transform):
    deepz, best = margins("deepz"), margins("tight", best_margin=True)
    crown, found = np.maximum(deepz, margins("crown")), margins("tight", transform)
    stops = (deepz > 0) | (LABELS != LABEL)
    expected = np.where(stops, deepz, crown)
    np.testing.assert_allclose(found[stops | (crown > 0)], expected[stops | (crown > 0)], atol=1e-4)
    assert np.all((expected - 1e-4 <= found) & (found <= best + 2e-3))
    assert np.array_equal(found > 0, best > 0)
    assert np.any((deepz > 0) & (best > deepz + 0.004))
    assert np.any((crown < 0) & (found > crown + 0.004))


def test_tight_runs_no_dear_analysis_for_an_input_that_is_settled_or_hopeless(monkeypatch):
    analysis, steps = certify_module._analysis, []

    def noted(model, query, norm, domain, **options):
        steps.append(domain.steps)
        return analysis(model, query, norm, domain, **options)

    monkeypatch.setattr(certify_module, "_analysis", noted)
    proofs = jax.vmap(partial(zono_jax.certify, network, X, method="tight"))
    assert proofs(LABELS, np.full(8, 0.001, "f")).verified.sum() == 7
    assert steps == [0]
    proofs(LABELS, np.float32([0.001] * 6 + [1, 1]))
    assert steps == [0, 0, 0]


@pytest.mark.slow
def test_tight_tunes_the_tangents_of_an_s_shaped_network():
    def f(x):
        return jnp.tanh(jnp.tanh(3 * x @ WEIGHTS[0]) @ WEIGHTS[1]) @ WEIGHTS[2]

    grid = np.stack(np.meshgrid(*[np.linspace(-0.2, 0.2, 9, dtype="f")] * 4), -1).reshape(-1, 4)
    logits = np.asarray(f(X + grid))
    true = (logits[:, :1] - logits[:, 1:]).min(0)
    crown, tight = (
        zono_jax.certify(f, X, 0, 0.2, method=method, best_margin=True).margins[1:]
        for method in ("crown", "tight")
    )
    assert np.all(tight <= true)
    assert np.all(true - tight < 0.9 * (true - crown))
