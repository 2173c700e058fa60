"""Training as `train_init` and `train_step`."""

import dataclasses
import functools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax
from flax import nnx
from jax import Array

from .._stylegan2.config import GeneratorConfig
from .._stylegan2.discriminator import Discriminator
from .._stylegan2.generator import Generator
from .augment import augment
from .losses import non_saturating, path_length, r1_penalty


@dataclasses.dataclass(frozen=True, kw_only=True)
class TrainConfig:
    """How to train. It is static under `jit`.

    Attributes:
        learning_rate: of Adam, for both networks.
        r1_gamma: weight of the R1 penalty; 0 turns it off.
        path_weight: weight of path-length regularisation; 0 turns it off.
        interval: steps from one regularised step to the next.
        mixing: probability that a sample mixes the styles of two latents.
        average_half_life: of the average of the generator's weights, in images.
        augment_target: the mean sign of the real images' logits that adaptive augmentation
            holds; None turns it off.
        augment_ramp: images in which the augmentation probability can go from 0 to 1.
    """

    learning_rate: float = 0.0025
    r1_gamma: float = 0.01
    path_weight: float = 2.0
    interval: int = 16
    mixing: float = 0.9
    average_half_life: float = 500_000
    augment_target: float | None = 0.6
    augment_ramp: float = 500_000


class TrainState(NamedTuple):
    """All that training needs to go on. `average` is the generator to use."""

    key: Array
    step: Array
    generator: Generator
    discriminator: Discriminator
    average: Generator
    optimizer: Any
    path_mean: Array
    augment_p: Array


def train_init(key: Array, architecture: GeneratorConfig) -> TrainState:
    """Fresh networks of this architecture."""
    key, key_weights = jax.random.split(key)
    rngs = nnx.Rngs(key_weights)
    generator = Generator(architecture, rngs=rngs)
    discriminator = Discriminator(architecture, rngs=rngs)
    return TrainState(
        key=key,
        step=jnp.zeros((), jnp.int32),
        generator=generator,
        discriminator=discriminator,
        average=jax.tree.map(jnp.copy, generator),
        optimizer=_adam().init((generator, discriminator)),
        path_mean=jnp.zeros((), jnp.float32),
        augment_p=jnp.zeros((), jnp.float32),
    )


def train_step(
    state: TrainState,
    images: Array,
    labels: Array | None = None,
    *,
    config: TrainConfig = TrainConfig(),
    regularize: bool = False,
) -> tuple[TrainState, dict[str, Array]]:
    """Update both networks on a batch of NHWC images in [0, 1]; also return the two losses.

    The updates are simultaneous, so that one batch of generated images serves both.
    Regularisation is lazy: pass `regularize=True` on one step in `config.interval`, and its
    penalties count that many times. The flag is static, and the loop is best left in Python,
    since on a CPU the gradient of a convolution is some fifty times slower inside `cond` or `scan`.
    """
    generator, discriminator, size = state.generator, state.discriminator, len(images)
    if not jnp.issubdtype(images.dtype, jnp.floating):
        raise TypeError(f"images are floats in [0, 1], not {images.dtype}")
    if labels is None and generator.n_classes:
        raise ValueError("a conditional generator needs labels")
    classes = labels if labels is not None and generator.n_classes else jnp.zeros(size, jnp.int32)
    keys = jax.random.split(jax.random.fold_in(state.key, state.step), (4, size))
    real = 2 * images - 1

    def draw(generator: Generator) -> tuple[Array, Array]:
        return jax.vmap(functools.partial(_draw, generator, config.mixing))(keys[0], classes)

    def score(discriminator: Discriminator, images: Array, keys: Array) -> Array:
        if config.augment_target is not None:
            images = jax.vmap(augment, (0, 0, None))(keys, images, state.augment_p)
        return discriminator(images, classes)

    def r1(discriminator: Discriminator) -> Array:
        return r1_penalty(lambda x: score(discriminator, x, keys[2]), real)

    def path(generator: Generator) -> tuple[Array, Array]:
        half = (size + 1) // 2
        lengths = jax.vmap(functools.partial(_path, generator))(keys[3, :half], classes[:half])
        # A plain mean at first: a target that crept up from zero would make the styles inert.
        rate = jnp.maximum(0.01, 1 / (1 + state.step // config.interval))
        mean = jax.lax.stop_gradient(state.path_mean + rate * (lengths.mean() - state.path_mean))
        return jnp.mean((lengths - mean) ** 2), mean

    fake, pull_generator, w = jax.vjp(draw, generator, has_aux=True)
    fake_logits, pull_fake = jax.vjp(lambda d, x: score(d, x, keys[1]), discriminator, fake)
    real_logits, pull_real = jax.vjp(lambda d: score(d, real, keys[2]), discriminator)
    slope = jax.grad(non_saturating)
    (g_grad,) = pull_generator(pull_fake(slope(fake_logits))[1])
    d_grad = optax.tree.add(pull_real(slope(real_logits))[0], pull_fake(-slope(-fake_logits))[0])

    path_mean = state.path_mean
    if regularize and config.r1_gamma:
        penalty = jax.grad(r1)(discriminator)
        d_grad = optax.tree.add_scale(d_grad, config.r1_gamma * config.interval, penalty)
    if regularize and config.path_weight:
        penalty, path_mean = jax.grad(path, has_aux=True)(generator)
        g_grad = optax.tree.add_scale(g_grad, config.path_weight * config.interval, penalty)

    # No gradient reaches a buffer, since training uses random noise and no truncation.
    updates, optimizer = _adam().update((g_grad, d_grad), state.optimizer)
    generator, discriminator = optax.tree.add_scale(
        (generator, discriminator), -config.learning_rate, updates
    )
    generator.w_avg[...] = 0.995 * generator.w_avg[...] + 0.005 * w.mean(0)

    # The average forgets quickly at first, while the early weights are still far off.
    half_life = jnp.minimum(config.average_half_life, 0.05 * size * (state.step + 1))
    average = optax.incremental_update(generator, state.average, 1 - 0.5 ** (size / half_life))

    augment_p = state.augment_p
    if config.augment_target is not None:
        overfitting = jnp.sign(jnp.sign(real_logits).mean() - config.augment_target)
        augment_p = jnp.clip(augment_p + overfitting * size / config.augment_ramp, 0, 1)

    losses = {
        "generator_loss": non_saturating(fake_logits),
        "discriminator_loss": non_saturating(real_logits) + non_saturating(-fake_logits),
    }
    state = TrainState(
        state.key,
        state.step + 1,
        generator,
        discriminator,
        average,
        optimizer,
        path_mean,
        augment_p,
    )
    return state, losses


def _adam() -> optax.GradientTransformation:
    return optax.scale_by_adam(b1=0.0, b2=0.99)


def _draw(generator: Generator, mixing: float, key: Array, label: Array) -> tuple[Array, Array]:
    """An image with random noise and perhaps mixed styles, and its first style."""
    key_z, key_mix, key_cut, key_noise = jax.random.split(key, 4)
    zs = jax.random.normal(key_z, (2, generator.z_dim))
    first, second = jax.vmap(generator.map, (0, None))(zs, label)
    cut = jax.random.randint(key_cut, (), 1, generator.num_ws)
    swapped = jax.random.bernoulli(key_mix, mixing) & (jnp.arange(generator.num_ws) >= cut)
    w = jnp.where(swapped[:, None], second, first)
    return generator.synthesize(w, noise="random", key=key_noise), first[0]


def _path(generator: Generator, key: Array, label: Array) -> Array:
    key_z, key_noise, key_y = jax.random.split(key, 3)
    w = generator.map(jax.random.normal(key_z, (generator.z_dim,)), label)
    return path_length(key_y, lambda w: generator.synthesize(w, noise="random", key=key_noise), w)
