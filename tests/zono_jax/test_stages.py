"""What is compiled: stages outside `jit`, and loops over like layers inside it."""

import warnings
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax
from jax.tree_util import Partial

import zono_jax
from spec_jax.threads import is_staged
from tests.zono_jax.test_deepz import mlp, plain_deepz
from zono_jax._engine import policy

WIDTH = 7
X = np.linspace(0.1, 0.9, 5, dtype="f")


def network(depth, seed=0):
    rng, widths = np.random.default_rng(seed), [5, *[WIDTH] * depth, 3]
    return [rng.normal(size=pair).astype("f") / 2 for pair in zip(widths, widths[1:])]  # noqa: B905, RUF007


def equations(jaxpr):
    """How many the compiler gets: a call counts each time that it is made, and a loop once."""
    parts = (x for eqn in jaxpr.eqns for x in jax.tree.leaves(eqn.params) if hasattr(x, "eqns"))
    return len(jaxpr.eqns) + sum(map(equations, parts))


@pytest.fixture
def compiled():
    """A list that gains an entry for each program that is lowered."""
    events = []

    def note(event, *_, **__):
        events.extend([event] * event.endswith("jaxpr_to_mlir_module_duration"))

    # It stays: JAX 0.7 can only clear all listeners, and the shell's are among them.
    jax.monitoring.register_event_duration_secs_listener(note)
    return events


@pytest.mark.versions
def test_stages_run_at_once_except_under_jit():
    seen = []

    def f(x):
        seen.append(is_staged())
        return x

    for transform in (lambda g: g, jax.vmap, lambda g: jax.grad(lambda x: g(x).sum()), jax.jit):
        transform(f)(X)
    assert seen == [True, True, True, False]


@pytest.mark.versions
def test_a_deeper_network_with_other_weights_needs_no_new_program(compiled):
    zono_jax.certify(Partial(mlp, network(4)), X, 0, 0.3)
    assert compiled
    compiled.clear()
    weights = network(40, seed=1)
    zono_jax.certify(Partial(mlp, weights), X, 0, 0.3)
    assert compiled == []


@pytest.mark.versions
@pytest.mark.parametrize("transform", [lambda f: f, jax.jit], ids=["stages", "loop"])
def test_a_deep_network_matches_the_plain_definition(transform):
    weights = network(9)
    bound = transform(
        jax.vmap(lambda w, e: zono_jax.bounds(Partial(mlp, w), X - e, X + e), (None, 0))
    )
    radii = np.float32([0.01, 0.2])
    for found, eps in zip(zip(*bound(weights, radii), strict=True), radii, strict=True):
        expected = plain_deepz([w.astype(float) for w in weights], X - eps, X + eps)
        np.testing.assert_allclose(found, expected, rtol=1e-3, atol=1e-3)


@pytest.mark.parametrize(
    "transform",
    [pytest.param(lambda f: f, marks=pytest.mark.versions), jax.jit],
    ids=["stages", "loop"],
)
def test_the_gradient_is_that_of_the_plain_definition(transform):
    weights, direction = network(5), network(5, seed=2)

    def plain(step):
        moved = [w + step * np.float64(d) for w, d in zip(weights, direction, strict=True)]
        return plain_deepz(moved, X - 0.1, X + 0.1)[1].sum()

    def ours(weights):
        return zono_jax.bounds(Partial(mlp, weights), X - 0.1, X + 0.1).upper.sum()

    slope = sum(map(np.vdot, transform(jax.grad(ours))(weights), direction))
    assert slope == pytest.approx((plain(1e-7) - plain(-1e-7)) / 2e-7, rel=1e-2)


def test_a_batch_may_be_empty():
    result = jax.vmap(lambda x: zono_jax.certify(Partial(mlp, network(2)), x, 0, 0.3))(X[None][:0])
    assert result.margins.shape == (0, 3)


def recurrent(steps, x):
    """It reads all of `x` at each step, a row of it as well, and returns each state."""
    w = network(1)[0][:, :4] / 2

    def step(h, item):
        h = jnp.tanh(h @ w[:4] + item * x[:4])
        return h, h[:2]

    return lax.scan(step, jnp.zeros(4), jnp.resize(x, steps))[1]


@pytest.mark.versions
def test_a_scan_is_one_loop_under_jit_with_the_bounds_of_its_stages():
    def bound(steps, x):
        return zono_jax.bounds(partial(recurrent, steps), x - 0.01, x + 0.01)

    short, long = (equations(jax.make_jaxpr(partial(bound, n))(X)) for n in (8, 80))
    assert long < short + 3 * 80
    staged, looped = bound(8, X), jax.jit(partial(bound, 8))(X)
    np.testing.assert_allclose(looped, staged, atol=1e-5)
    ys = jax.vmap(partial(recurrent, 8))(X + np.float32([[-0.01], [0], [0.01]]))
    assert ((looped.lower <= ys.min(0)) & (ys.max(0) <= looped.upper)).all()
    assert (looped.upper - looped.lower).max() < 0.1


def test_like_layers_do_not_lengthen_the_program():
    def size(depth):
        return equations(jax.make_jaxpr(zono_jax.certify)(Partial(mlp, network(depth)), X, 0, 0.1))

    assert size(48) < size(6) + 2 * 48


def test_unlike_layers_lengthen_it_in_proportion(monkeypatch):
    monkeypatch.setattr(policy, "WRITTEN_OUT_DEPTH", 2)
    monkeypatch.setattr(policy, "fewest_turns", lambda turn, domain: 99)

    def traced(depth):
        return jax.make_jaxpr(zono_jax.certify)(Partial(mlp, network(depth)), X, 0, 0.1)

    first, second, third = (equations(traced(depth)) for depth in (5, 10, 15))
    assert third - second == second - first > 0


@pytest.mark.slow
def test_neurons_in_a_loop_are_tuned_like_any_others(monkeypatch):
    f = Partial(mlp, network(5))

    def margin(turns):
        monkeypatch.setattr(policy, "fewest_turns", lambda turn, domain: turns)
        unsafe = zono_jax.Unsafe(np.ones((1, 1, 3), "f"), np.full((1, 1), -50, "f"))
        verifier = zono_jax.Verifier(split="inputs", lanes=1)

        def one_step(x):
            state = verifier.init(jax.random.key(0), f, x - 1, x + 1, unsafe)
            return verifier.result(verifier.step(f, state)).margin

        return float(jax.jit(one_step)(X))

    looped, written_out = margin(4), margin(99)
    assert 0 < looped == pytest.approx(written_out, abs=1e-3)


def test_a_watcher_hears_the_cost_and_each_layer():
    heard = {}
    with zono_jax.watching(heard.setdefault):
        zono_jax.certify(Partial(mlp, network(2)), X, 0, 0.3)
    first, second = 2 * 5 * WIDTH, 2 * WIDTH * WIDTH
    assert set(heard.values()) == {0.5 * WIDTH * (2 * first + second)}
    assert any(task.startswith("layer 4 of 5, bounding neuron 1 of") for task in heard)


def test_a_long_analysis_that_nobody_watches_warns_before_it_starts(monkeypatch):
    monkeypatch.setattr(policy, "operations", lambda network: 1e15)
    with (
        pytest.raises(UserWarning, match="hours on a CPU"),
        warnings.catch_warnings(action="error"),
    ):
        zono_jax.certify(Partial(mlp, network(2)), X, 0, 0.3)
