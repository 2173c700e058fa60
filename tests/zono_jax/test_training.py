import itertools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from flax import nnx

import zono_jax
from zono_jax._training.augmenting import augmented

KEY, RNG = jax.random.key(0), np.random.default_rng(0)
X = np.array([0.02, 0.5, 0.7, 0.99], "f")
W1, W2, W3 = (RNG.normal(size=shape).astype("f") for shape in ((4, 6), (6, 5), (5, 3)))


def deep(x):
    return jax.nn.relu(jax.nn.relu((x - 0.5) / 0.3 @ W1 + 0.1) @ W2) @ W3 - 1


def linear(x):
    return x @ W1[:, :2]


def by_hand(lower, upper, label):
    """IBP on the ends of the intervals, in float64."""

    def through(lower, upper, w):
        plus, minus = np.maximum(w, 0), np.minimum(w, 0)
        return lower @ plus + upper @ minus, upper @ plus + lower @ minus

    ends = through(*((np.array([lower, upper], float) - 0.5) / 0.3), W1)
    ends = through(*np.maximum(np.array(ends) + 0.1, 0), W2)
    return np.log(np.exp(through(*np.maximum(ends, 0), W3 - W3[:, [label]])[1]).sum())


def test_the_interval_loss_is_ibp_with_the_last_layer_folded_in():
    loss = jax.jit(lambda label, eps: zono_jax.interval_loss(deep, X, label, eps, clip=(0, 1)))
    for label, eps in itertools.product(range(3), (0.0, 0.1)):
        expected = by_hand(np.maximum(X - eps, 0), np.minimum(X + eps, 1), label)
        assert loss(label, eps) == pytest.approx(expected, rel=1e-4, abs=1e-5)
    assert loss(3, 0.1) == loss(-1, 0.1) == loss(0, -0.1) == np.inf


@pytest.mark.versions
@pytest.mark.parametrize("activation", [jnp.tanh, jnp.square])
def test_it_agrees_with_the_proofs_intervals_or_takes_those(activation):
    conv = nnx.Conv(1, 2, (2, 2), padding="VALID", rngs=nnx.Rngs(0))

    def f(x):
        y = nnx.max_pool(activation(conv(x[None])), (1, 2)).ravel()
        return jnp.concatenate([y, -x[0, :1, 0]]) @ W3

    x = np.linspace(0, 1, 9, dtype="f").reshape(3, 3, 1)
    losses = zono_jax.interval_loss, zono_jax.certified_loss
    quick, sound = jax.jit(lambda x: [loss(f, x, 1, 0.1) for loss in losses])(x)
    assert quick == pytest.approx(float(sound), rel=1e-3)


def test_sabr_and_mtl_ibp_run_from_the_attack_to_the_intervals():
    @jax.jit
    def losses(share):
        query, search = (KEY, deep, X, 1, 0.1), {"steps": 22, "restarts": 2, "clip": (0, 1)}
        mixed = (zono_jax.sabr_loss, zono_jax.mtl_ibp_loss)
        return zono_jax.adversarial_loss(*query, **search), *(
            f(*query, share=share, **search) for f in mixed
        )

    bounded = by_hand(np.maximum(X - 0.1, 0), np.minimum(X + 0.1, 1), 1)
    attacked, *at_zero = map(float, losses(0.0))
    assert at_zero == pytest.approx([attacked] * 2, rel=1e-4)
    assert np.array(losses(1.0)[1:]) == pytest.approx([bounded] * 2, rel=1e-4)
    _, sabr, mtl = losses(0.3)
    assert attacked < sabr < bounded
    assert mtl == pytest.approx(0.7 * attacked + 0.3 * bounded, rel=1e-4)


@pytest.mark.slow
def test_restarts_find_more():
    def wavy(x):
        return jnp.stack([jnp.sin(40 * x).sum(), 0.0])

    def losses(key):
        return [
            zono_jax.adversarial_loss(key, wavy, X, 0, 0.3, steps=1, restarts=n) for n in (1, 4)
        ]

    once, often = jax.jit(jax.vmap(losses))(jax.random.split(KEY, 16))
    assert (often >= once - 1e-5).all()
    assert (often > once + 0.1).any()


def test_the_warm_up_charges_for_wide_intervals_and_for_lopsided_relus():
    @jax.jit
    def penalty(gain, shifts):
        def f(x):
            return jax.nn.relu(x @ (gain * jnp.eye(4)) + shifts) @ W1 * 1e-3

        loss = zono_jax.interval_loss
        return loss(f, 0 * X, 0, 0.01, clip=None, warm_up=1.0) - loss(f, 0 * X, 0, 0.01, clip=None)

    even, lopsided = np.array([1, 1, -1, -1], "f"), np.array([1, 1, 1, -1], "f")
    assert penalty(2.0, even) == pytest.approx(0, abs=1e-5)
    assert penalty(8.0, even) == pytest.approx((0.5 - 1 / 8) / 0.5, rel=1e-4)
    # The sums are 3 and 1, and the squares about the mean sum to 0.75 and 2.25.
    assert penalty(1.0, lopsided) == pytest.approx(2 * (0.5 - 1 / 3) / 0.5, rel=1e-4)


def test_the_initialisation_keeps_intervals_and_without_batch_norm_the_signal():
    shape, x = (3, 3, 32, 64), RNG.normal(size=288)
    theirs = zono_jax.interval_init(KEY, shape, batch_norm=True).reshape(288, 64)
    assert np.abs(theirs).sum(0).mean() / 2 == pytest.approx(1, rel=0.02)
    ours = np.reshape(zono_jax.interval_init(KEY, shape), (288, 64))
    assert np.abs(ours).sum(0).max() < 1.5
    assert np.std(x @ theirs) < 0.25 < 0.75 < np.std(x @ ours)


@pytest.mark.versions
def test_batch_statistics_give_training_mode_and_its_gradient():
    rngs, xs = nnx.Rngs(0), RNG.normal(size=(5, 2, 4)).astype("f")
    layers = nnx.Linear(4, 3, rngs=rngs), nnx.BatchNorm(3, rngs=rngs), nnx.relu
    model = nnx.Sequential(*layers, nnx.BatchNorm(3, rngs=rngs))
    graph, state = nnx.split(model)

    def ours(state):
        f = zono_jax.with_batch_statistics(nnx.merge(graph, state), xs)
        return jnp.sin(jax.vmap(lambda x: f(x))(xs)).sum()

    def flax(state):
        return jnp.sin(nnx.clone(nnx.merge(graph, state))(xs)).sum()

    results = jax.jit(lambda state: [jax.value_and_grad(f)(state) for f in (ours, flax)])(state)
    for mine, expected in zip(*map(jax.tree.leaves, results), strict=True):
        np.testing.assert_allclose(mine, expected, atol=1e-4)
    zono_jax.with_batch_statistics(model, xs)
    assert not layers[1].mean[...].any()


def test_an_image_takes_every_shift_on_both_sides_and_no_other():
    image = np.arange(5 * 6 * 2, dtype="f").reshape(5, 6, 2)
    padded = np.pad(image, ((1, 1), (1, 1), (0, 0)), mode="edge")
    moved = [padded[i : i + 5, j : j + 6] for i, j in itertools.product(range(3), repeat=2)]
    drawn = jax.jit(jax.vmap(lambda key: augmented(key, image, 1, True)))(
        jax.random.split(KEY, 300)
    )
    expected = np.unique([*moved, *(x[:, ::-1] for x in moved)], axis=0)
    np.testing.assert_array_equal(np.unique(np.asarray(drawn), axis=0), expected)
