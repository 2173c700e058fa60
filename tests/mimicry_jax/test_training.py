import dataclasses
import functools
import re

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import scipy.linalg
from flax import nnx

import mimicry_jax
from mimicry_jax._training.augment import augment
from mimicry_jax._training.losses import path_length, r1_penalty

SOURCE = np.random.default_rng(0)


@pytest.mark.slow
def test_training_learns_two_classes_with_every_feature_on():
    architecture = mimicry_jax.GeneratorConfig(
        shape=(4, 4, 1), channels=(16,), n_classes=2, z_dim=8, w_dim=8
    )
    config = mimicry_jax.TrainConfig(
        learning_rate=0.01, r1_gamma=0.5, path_weight=0.1, interval=1, augment_target=-2
    )
    patterns = np.stack([np.eye(4), np.tri(4)]).astype(np.float32)[..., None]
    labels = np.arange(16) % 2
    state = jax.jit(mimicry_jax.train_init, static_argnums=1)(jax.random.key(0), architecture)
    noise = state.generator.arrays()["blocks.0.conv.noise"]
    step = jax.jit(functools.partial(mimicry_jax.train_step, config=config, regularize=True))
    for _ in range(600):
        state, _ = step(state, patterns[labels], labels)

    drawn = jax.jit(jax.vmap(state.average))(SOURCE.normal(size=(16, 8)), labels)
    assert np.abs((drawn + 1) / 2 - patterns[labels]).mean() < 0.1
    # No mean of signs is below the target, so the probability rises at every step.
    assert state.augment_p == pytest.approx(600 * 16 / config.augment_ramp, rel=1e-3)
    assert state.path_mean > 0
    assert np.abs(state.average.arrays()["w_avg"]).max() > 0.1
    np.testing.assert_array_equal(state.generator.arrays()["blocks.0.conv.noise"], noise)


SMALL = mimicry_jax.GeneratorConfig(shape=(7, 8, 1), channels=(4, 4), n_classes=2, z_dim=4, w_dim=4)


@pytest.mark.slow
def test_a_guide_learns_and_then_leads_without_changing():
    patterns = np.stack([np.eye(7, 8), np.tri(7, 8)]).astype(np.float32)[..., None]
    labels = np.arange(16) % 2
    guide = mimicry_jax.Guide(SMALL, rngs=nnx.Rngs(0))
    *_, guide = guide.fit(jax.random.key(0), np.uint8(255 * patterns), np.arange(2), steps=60)
    np.testing.assert_array_equal(guide(2 * patterns - 1)[1].argmax(1), [0, 1])

    config = dataclasses.replace(
        mimicry_jax.preset("guided", SMALL.shape, 2)[1], augment_target=None
    )
    state = jax.jit(lambda g: mimicry_jax.train_init(jax.random.key(0), SMALL, guide=g))(guide)
    step = jax.jit(functools.partial(mimicry_jax.train_step, config=config))
    for _ in range(500):
        state, _ = step(state, patterns[labels], labels)
    drawn = (jax.jit(jax.vmap(state.average))(SOURCE.normal(size=(16, 4)), labels) + 1) / 2
    errors = np.abs(np.asarray(drawn)[:, None] - patterns[None]).mean((2, 3, 4))
    np.testing.assert_array_equal(errors.argmin(1), labels)
    np.testing.assert_equal(*jax.device_get((state.discriminator.guide.arrays(), guide.arrays())))


@pytest.mark.parametrize("guided", [False, True])
def test_mixed_precision_convolves_in_bfloat16_and_keeps_the_state_in_float32(guided):
    def init():
        guide = mimicry_jax.Guide(SMALL, rngs=nnx.Rngs(0)) if guided else None
        return mimicry_jax.train_init(jax.random.key(0), SMALL, guide=guide)

    state, config = jax.eval_shape(init), mimicry_jax.TrainConfig(mixed_precision=True)
    step = jax.jit(functools.partial(mimicry_jax.train_step, config=config))
    lowered = step.lower(state, np.zeros((2, *SMALL.shape), np.float32), np.arange(2))
    assert set(re.findall(r"stablehlo\.convolution.*x(\w+)>$", lowered.as_text(), re.M)) == {"bf16"}
    before, after = (jax.tree.leaves(tree) for tree in (state, lowered.out_info[0]))
    assert [x.dtype for x in after] == [x.dtype for x in before]


def test_r1_of_a_linear_score_is_half_its_squared_weights():
    weights = SOURCE.normal(size=5)
    penalty = r1_penalty(lambda x: x @ weights, jnp.ones((3, 5)))
    assert penalty == pytest.approx(weights @ weights / 2, rel=1e-5)


def test_path_length_of_a_linear_generator_has_the_expected_square():
    jacobian = SOURCE.normal(size=(2, 3, 4, 4, 1))
    length = functools.partial(
        path_length, synthesize=lambda w: jnp.tensordot(w, jacobian), w=jnp.ones((2, 3))
    )
    lengths = jax.jit(jax.vmap(length))(jax.random.split(jax.random.key(0), 4000))
    assert np.mean(lengths**2) == pytest.approx(np.sum(jacobian**2) / (16 * 2), rel=0.05)


def test_augmentation_happens_with_its_probability():
    image = SOURCE.uniform(-1, 1, (5, 6, 3)).astype(np.float32)
    batched = jax.jit(jax.vmap(augment, (0, None, None)))
    keys = jax.random.split(jax.random.key(0), 2000)
    for p in (0.0, 0.1, 1.0):
        unchanged = np.abs(batched(keys, image, p) - image[None]).max((1, 2, 3)) < 1e-5
        # A chosen flip is made half of the time.
        assert unchanged.mean() == pytest.approx((1 - p) ** 6 * (1 - p / 2), abs=0.03)


def test_frechet_distance_equals_its_definition():
    a, b = SOURCE.normal(size=(50, 4)), 1 + SOURCE.normal(size=(70, 4)) @ SOURCE.normal(size=(4, 4))
    cov_a, cov_b = np.cov(a.T), np.cov(b.T)
    trace = np.trace(cov_a + cov_b - 2 * scipy.linalg.sqrtm(cov_a @ cov_b).real)
    expected = np.sum((a.mean(0) - b.mean(0)) ** 2) + trace
    assert jax.jit(mimicry_jax.frechet_distance)(a, b) == pytest.approx(expected, rel=1e-4)
