"""The public functions against the paper's theorems, written out plainly in float64."""

from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from flax import nnx
from jax.tree_util import Partial

import zono_jax
from zono_jax import Status

RNG = np.random.default_rng(0)
X = RNG.uniform(0.2, 0.8, 5).astype(np.float32)


def layers(*widths):
    return [RNG.normal(size=(m, n)).astype("f") / m**0.5 for m, n in zip(widths, widths[1:])]  # noqa: B905, RUF007


def mlp(weights, x):
    for w in weights[:-1]:
        x = jax.nn.relu(x @ w)
    return x @ weights[-1]


WEIGHTS = layers(5, 8, 3)
MODEL = Partial(mlp, WEIGHTS)
LABEL = int(MODEL(X).argmax())


def plain_deepz(weights, lower, upper):
    """Forward, with a dense matrix, and an interval beside it."""
    center, generators = (lower + upper) / 2.0, np.diag(upper - lower) / 2.0
    for w in weights:
        middle, radius = (lower + upper) / 2 @ w, (upper - lower) / 2 @ np.abs(w)
        center, generators = center @ w, generators @ w
        lower = np.maximum(center - np.abs(generators).sum(0), middle - radius)
        upper = np.minimum(center + np.abs(generators).sum(0), middle + radius)
        if w is not weights[-1]:
            slope = np.clip(upper / (upper - lower), 0, 1)
            mu = np.where((lower < 0) & (upper > 0), -slope * lower / 2, 0)
            center, generators = slope * center + mu, np.vstack([generators * slope, np.diag(mu)])
            lower, upper = np.maximum(lower, 0), np.maximum(upper, 0)
    return lower, upper


def test_a_product_keeps_its_cancellation_through_a_sum():
    lower, upper = np.float32([0.49] * 2), np.float32([0.51] * 2)
    found = zono_jax.bounds(lambda x: (x * (1 - x)).sum(), lower, upper)
    np.testing.assert_allclose(found, 0.5, atol=3e-4)


def test_theorem_3_1():
    zonotope = zono_jax.from_box(np.float32([-1, 1, -3]), np.float32([2, 2, -1]))
    result = zono_jax.propagate(jax.nn.relu, zonotope)
    np.testing.assert_allclose(result.center, [2 / 3 * 0.5 + 1 / 3, 1.5, 0], atol=1e-5)
    np.testing.assert_allclose(np.diag(result.generators), [2 / 3 * 1.5, 0.5, 0], atol=1e-5)
    np.testing.assert_allclose(np.abs(result.generators[:, 3:]).sum(1), [1 / 3, 0, 0], atol=1e-4)


@pytest.mark.parametrize(
    ("f", "plain"), [(jnp.tanh, np.tanh), (jax.nn.sigmoid, lambda x: 1 / (1 + np.exp(-x)))]
)
def test_theorem_3_2(f, plain):
    lower, upper = np.array([-1.0, 0.5, 0.3]), np.array([2.0, 1.0, 0.3])
    slope = np.minimum(*((plain(x + 1e-6) - plain(x - 1e-6)) / 2e-6 for x in (lower, upper)))
    result = zono_jax.propagate(f, zono_jax.from_box(lower, upper), method="deepz-paper")
    np.testing.assert_allclose(result.lower, plain(lower), atol=1e-4)
    np.testing.assert_allclose(result.upper, plain(upper), atol=1e-4)
    np.testing.assert_allclose(np.diag(result.generators), slope * (upper - lower) / 2, atol=1e-4)


@pytest.mark.versions
def test_wide_layers_match_the_plain_definition_under_vmap_of_inputs_and_weights():
    # The wide layer is tightened in chunks, and the three boxes need different numbers of them.
    stacks = [np.stack([w, -w, w]) for w in layers(5, 20, 300, 3)]
    eps = np.float32([[0.001], [0.05], [0.5]])

    def bound(weights, lower, upper):
        return zono_jax.bounds(Partial(mlp, weights), lower, upper)

    result = jax.jit(jax.vmap(bound))(stacks, X - eps, X + eps)
    for i in range(3):
        expected = plain_deepz([w[i].astype(float) for w in stacks], X - eps[i], X + eps[i])
        np.testing.assert_allclose([result.lower[i], result.upper[i]], expected, atol=1e-3)


@pytest.mark.versions
def test_the_gradient_of_the_bounds_is_that_of_the_plain_definition():
    weights = layers(5, 6, 140, 2)
    direction = [RNG.normal(size=w.shape) for w in weights]

    def plain(step):
        moved = [w + step * d for w, d in zip(weights, direction, strict=True)]
        return plain_deepz(moved, X - 0.1, X + 0.1)[1].sum()

    def ours(weights):
        return zono_jax.bounds(Partial(mlp, weights), X - 0.1, X + 0.1).upper.sum()

    gradient = jax.jit(jax.grad(ours))(weights)
    slope = sum(np.vdot(g, d) for g, d in zip(gradient, direction, strict=True))
    assert slope == pytest.approx((plain(1e-7) - plain(-1e-7)) / 2e-7, rel=1e-2)


def test_any_zonotope_and_a_budget_of_symbols():
    generators = RNG.normal(size=(5, 9)).astype("f") / 10
    zonotope = zono_jax.Zonotope(X, generators)
    w = WEIGHTS[0][:, :2]
    full = zono_jax.propagate(lambda x: x @ w, zonotope)
    small = zono_jax.propagate(lambda x: x @ w, zonotope, max_symbols=6)
    np.testing.assert_allclose(full.generators[:, :9], w.T @ generators, atol=1e-5)
    assert small.generators.shape == (2, 6)
    np.testing.assert_allclose([small.lower, small.upper], [full.lower, full.upper], atol=1e-4)
    directions = RNG.normal(size=(50, 2))
    support = [np.abs(directions @ np.asarray(z.generators)).sum(1) for z in (small, full)]
    assert (support[0] >= support[1] - 1e-6).all()
    with pytest.raises(ValueError, match="at least the output's size"):
        zono_jax.propagate(lambda x: x @ w, zonotope, max_symbols=1)


def test_a_box_given_in_float64_is_rounded_outward():
    lower, upper = zono_jax.bounds(lambda x: x, np.array([0.1, 1e-60]), np.array([0.7, 1e-50]))
    assert (np.asarray(lower, float) <= [0.1, 1e-60]).all()
    assert (np.asarray(upper, float) >= [0.7, 1e-50]).all()


@pytest.mark.parametrize("method", ["interval", "deepz"])
def test_each_fault_has_its_status_and_is_never_verified(method):
    certify = jax.jit(partial(zono_jax.certify, method=method, clip=(0, 1)))
    outside, nan = (np.append(X[1:], np.float32(value)) for value in (1.5, np.nan))
    cases = [
        (Status.VERIFIED, WEIGHTS, X, LABEL, 0.001),
        (Status.UNKNOWN, WEIGHTS, X, LABEL, 1.0),
        (Status.UNKNOWN, WEIGHTS, X, (LABEL + 1) % 3, 0.0),
        (Status.UNKNOWN, [0 * w for w in WEIGHTS], X, 0, 0.0),
        (Status.INVALID_LABEL, WEIGHTS, X, LABEL - 3, 0.001),
        (Status.INVALID_LABEL, WEIGHTS, X, 3, 0.001),
        (Status.INVALID_EPS, WEIGHTS, X, LABEL, -0.001),
        (Status.INVALID_EPS, WEIGHTS, X, LABEL, np.nan),
        (Status.OUTSIDE_CLIP, WEIGHTS, outside, LABEL, 0.001),
        (Status.OUTSIDE_CLIP, WEIGHTS, nan, LABEL, 0.001),
        (Status.OVERFLOW, [w * np.float32(1e25) for w in WEIGHTS], X, LABEL, 0.001),
        (Status.OVERFLOW, [WEIGHTS[0] * np.float32(np.nan), WEIGHTS[1]], X, LABEL, 0.001),
    ]
    for status, weights, *query in cases:
        result = certify(Partial(mlp, weights), *query)
        assert result.status == status
        assert result.verified == (status == Status.VERIFIED) == (result.margin > 0)
        assert result.margin == min(result.margins.tolist())


def test_a_nan_behind_a_bounded_function_voids_the_bounds():
    result = zono_jax.bounds(lambda x: jnp.tanh(x * 1e38 - x * 1e38), X + 9, X + 10)
    assert np.isneginf(result.lower).all()
    assert np.isposinf(result.upper).all()


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"x": (X * 255).astype(np.uint8)}, "divide 8-bit pixels"),
        ({"label": 1.0}, "one integer"),
        ({"label": np.array([1, 2])}, "vmap"),
        ({"eps": np.ones(2)}, "x's shape"),
        ({"method": "best"}, "interval, deepz"),
        ({"f": lambda x: x[:1]}, "two or more logits"),
        ({"f": lambda x: (x, x)}, "one array"),
    ],
)
def test_static_mistakes_are_named(changes, message):
    with pytest.raises((TypeError, ValueError), match=message):
        zono_jax.certify(**{"f": MODEL, "x": X, "label": 0, "eps": 0.1} | changes)


def linear_case():
    """A linear model, its label at X, and the radius at which that label changes."""
    w = WEIGHTS[0][:, :3].astype(float)
    label = int((X @ w).argmax())
    gaps = np.delete(w[:, [label]] - w, label, 1)
    return Partial(mlp, [w.astype("f")]), label, (X @ gaps / np.abs(gaps).sum(0)).min()


def test_the_certified_radius_of_a_linear_model_is_its_true_radius():
    model, label, radius = linear_case()
    find = jax.jit(jax.vmap(partial(zono_jax.certified_radius, model, X, clip=None)))
    found, none = find(np.array([label, (label + 1) % 3]))
    assert radius - 1e-4 < found <= radius
    assert none == 0


def test_the_attack_succeeds_just_past_the_true_radius_and_stays_in_the_region():
    model, label, radius = linear_case()
    eps = np.float32([0.99, 1.01, -5]) * np.float32(radius)
    attack = partial(zono_jax.attack, jax.random.key(0), model, X, label, clip=None)
    result = jax.jit(jax.vmap(attack))(eps)
    assert result.found.tolist() == [False, True, False]
    assert np.abs(np.asarray(result.adversarial[1], float) - X).max() <= eps[1]
    assert model(result.adversarial[1]).argmax() == result.label[1] != label


@pytest.mark.versions
@pytest.mark.parametrize("options", [{}, {"padding": "VALID"}, {"feature_group_count": 2}])
def test_the_attack_reaches_the_worst_corner_through_a_strided_convolution(options):
    convolution = nnx.Conv(2, 4, (3, 4), (2, 3), rngs=nnx.Rngs(0), **options)
    x = jnp.full((7, 9, 2), 0.5)
    weights = np.random.default_rng(1).normal(size=convolution(x).shape).astype("f")

    def margin(x):
        return (convolution(x) * weights).sum()

    def model(x):
        return jnp.stack([margin(x), 0])

    with jax.default_matmul_precision("highest"):
        worst = margin(x) - 0.1 * jnp.abs(jax.grad(margin)(x)).sum()
    result = jax.jit(lambda x: zono_jax.attack(jax.random.key(0), model, x, 0, 0.1))(x)
    assert result.margin == pytest.approx(float(worst), abs=1e-3)


@pytest.mark.versions
def test_the_losses_are_ordered_and_train_under_nnx_grad():
    model = nnx.Sequential(
        nnx.Linear(5, 8, rngs=nnx.Rngs(0)), nnx.relu, nnx.Linear(8, 3, rngs=nnx.Rngs(1))
    )

    @nnx.jit
    def step(model, x, eps):
        loss = nnx.value_and_grad(lambda model: zono_jax.certified_loss(model, x, 1, eps))
        certified, gradient = loss(model)
        attacked = zono_jax.adversarial_loss(jax.random.key(0), model, x, 1, eps)
        plain = -jax.nn.log_softmax(model(x))[1]
        nnx.update(model, jax.tree.map(lambda w, g: w - 0.1 * g, nnx.state(model), gradient))
        return plain, attacked, certified

    # Every ReLU is at its kink here, where a careless slope has a gradient of NaN.
    plain, _, certified = step(model, 0 * X, 0.0)
    assert abs(certified - plain) < 1e-4
    history = np.array([step(model, X, 0.1) for _ in range(30)])
    assert (np.diff(history, axis=1) > 0).all()
    assert history[-1, 2] < history[0, 2] / 3


@pytest.mark.versions
def test_a_batch_of_many_turns_equals_its_examples_and_has_their_derivatives():
    def margin(x, eps):
        return zono_jax.certify(MODEL, x, LABEL, eps).margin

    radii = np.linspace(0, 0.1, 151, dtype="f")
    together = jax.jit(jax.vmap(margin, (None, 0)))
    margins, slopes = jax.jvp(partial(together, X), (radii,), (np.ones_like(radii),))
    one = jax.jit(jax.value_and_grad(margin, 1))
    expected = np.array([one(X, eps) for eps in radii])
    np.testing.assert_allclose(together(X, radii), expected[:, 0], atol=1e-5)
    np.testing.assert_allclose(np.transpose([margins, slopes])[1:], expected[1:], atol=1e-3)


def test_the_room_for_regrouping_costs_ordinary_models_nothing():
    def f(x):
        logistic_map = x[:1]
        for _ in range(5):
            logistic_map = 2.5 * logistic_map * (1 - logistic_map)
        large, swish = jnp.exp(x[1:3]), x[3:] / (1 + jnp.exp(-x[3:]))
        return jnp.concatenate([logistic_map, large / large.sum(), swish])

    x = np.float32([0.6, 45, 44, -80, 1])
    np.testing.assert_allclose(zono_jax.bounds(f, x, x), [f(x)] * 2, atol=5e-3)
