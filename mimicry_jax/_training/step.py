"""Training as `train_init` and `train_step`."""

import dataclasses
import functools
from collections.abc import Mapping
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax
from flax import nnx
from jax import Array

from .._promotion import standard_promotion
from .._stylegan2.config import GeneratorConfig
from .._stylegan2.discriminator import Discriminator
from .._stylegan2.generator import Generator
from .augment import augment, shift
from .guide import Guide
from .losses import non_saturating, path_length, r1_penalty
from .projected import ProjectedDiscriminator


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
        class_weight: weight of a guide's cross-entropy in the generator's loss.
        mixed_precision: compute synthesis and the discriminator in bfloat16. The weights, the
            mapping, the losses, the penalties and Adam stay in float32.
    """

    learning_rate: float = 0.0025
    r1_gamma: float = 0.01
    path_weight: float = 2.0
    interval: int = 16
    mixing: float = 0.9
    average_half_life: float = 500_000
    augment_target: float | None = 0.6
    augment_ramp: float = 500_000
    class_weight: float = 0.05
    mixed_precision: bool = False


class TrainState(NamedTuple):
    """All that training needs to go on. `average` is the generator to use."""

    key: Array
    step: Array
    generator: Generator
    discriminator: Discriminator | ProjectedDiscriminator
    average: Generator
    optimizer: Any
    path_mean: Array
    augment_p: Array

    def arrays(self) -> dict[str, Any]:
        """Its arrays by name, for a checkpoint."""
        arrays = {
            f"{part}/{name}": array
            for part, network in self._networks().items()
            for name, array in network.arrays().items()
        }
        arrays |= {name: getattr(self, name) for name in ("step", "path_mean", "augment_p")}
        return arrays | {"key": jax.random.key_data(self.key)}

    def with_arrays(self, arrays: Mapping[str, Any]) -> "TrainState":
        """The state that gave these `arrays`. This one may hold shapes alone."""
        generator, discriminator, average, *moments = (
            network.with_arrays(
                {k.partition("/")[2]: x for k, x in arrays.items() if k.startswith(f"{part}/")}
            )
            for part, network in self._networks().items()
        )
        step = jnp.asarray(arrays["step"])
        # Adam runs without momentum, so its first moment needs no storing.
        mu = jax.tree.map(jnp.zeros_like, tuple(moments))
        return TrainState(
            key=jax.random.wrap_key_data(jnp.asarray(arrays["key"])),
            step=step,
            generator=generator,
            discriminator=discriminator,
            average=average,
            optimizer=self.optimizer._replace(count=step, mu=mu, nu=tuple(moments)),
            path_mean=jnp.asarray(arrays["path_mean"]),
            augment_p=jnp.asarray(arrays["augment_p"]),
        )

    def _networks(self) -> dict[str, Any]:
        return {
            "generator": self.generator,
            "discriminator": self.discriminator,
            "average": self.average,
            "generator_moment": self.optimizer.nu[0],
            "discriminator_moment": self.optimizer.nu[1],
        }


def train_init(
    key: Array, architecture: GeneratorConfig, *, guide: Guide | None = None
) -> TrainState:
    """Fresh networks of this architecture. A `guide` lends the discriminator its features."""
    if architecture.base != (4, 4):
        raise ValueError(f"training starts from a constant of 4×4, and not {architecture.base}")
    key, key_weights = jax.random.split(key)
    rngs = nnx.Rngs(key_weights)
    generator = Generator(architecture, rngs=rngs)
    discriminator = (
        Discriminator(architecture, rngs=rngs)
        if guide is None
        else ProjectedDiscriminator(guide, rngs=rngs)
    )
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


@standard_promotion()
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
    guided = isinstance(discriminator, ProjectedDiscriminator)

    def draw(generator: Generator) -> tuple[Array, Array]:
        return jax.vmap(functools.partial(_draw, generator, config))(keys[0], classes)

    def score(discriminator: Any, images: Array, keys: Array, *, half: bool) -> Array:
        if config.augment_target is not None:
            images = jax.vmap(augment, (0, 0, None))(keys, images, state.augment_p)
        if guided:
            # The guide never adapts, so a generator could learn its quirks at fixed pixels.
            images = jax.vmap(lambda key, x: shift(jax.random.fold_in(key, 2), x))(keys, images)
        if half:
            return _halved(discriminator)(_halved(images), classes).astype(images.dtype)
        return discriminator(images, classes)

    def realness(logits: Array) -> Array:
        return logits[:, :-1] if guided else logits

    def believed(logits: Array) -> Array:
        return non_saturating(realness(logits))

    def generator_loss(logits: Array) -> Array:
        loss = believed(logits)
        return loss + config.class_weight * non_saturating(logits[:, -1]) if guided else loss

    def r1(discriminator: Any) -> Array:
        return r1_penalty(lambda x: realness(score(discriminator, x, keys[2], half=False)), real)

    def path(generator: Generator) -> tuple[Array, Array]:
        half = (size + 1) // 2
        lengths = jax.vmap(functools.partial(_path, generator))(keys[3, :half], classes[:half])
        # A plain mean at first: a target that crept up from zero would make the styles inert.
        rate = jnp.maximum(0.01, 1 / (1 + state.step // config.interval))
        mean = jax.lax.stop_gradient(state.path_mean + rate * (lengths.mean() - state.path_mean))
        return jnp.mean((lengths - mean) ** 2), mean

    judge = functools.partial(score, half=config.mixed_precision)
    fake, pull_generator, w = jax.vjp(draw, generator, has_aux=True)
    fake_logits, pull_fake = jax.vjp(lambda d, x: judge(d, x, keys[1]), discriminator, fake)
    real_logits, pull_real = jax.vjp(lambda d: judge(d, real, keys[2]), discriminator)
    slope = jax.grad(believed)
    (g_grad,) = pull_generator(pull_fake(jax.grad(generator_loss)(fake_logits))[1])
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
        overfitting = jnp.sign(jnp.sign(realness(real_logits)).mean() - config.augment_target)
        augment_p = jnp.clip(augment_p + overfitting * size / config.augment_ramp, 0, 1)

    losses = {
        "generator_loss": generator_loss(fake_logits),
        "discriminator_loss": believed(real_logits) + believed(-fake_logits),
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


def _halved(tree: Any) -> Any:
    return jax.tree.map(lambda x: x.astype(jnp.bfloat16), tree)


def _draw(
    generator: Generator, config: TrainConfig, key: Array, label: Array
) -> tuple[Array, Array]:
    """An image with random noise and perhaps mixed styles, and its first style."""
    key_z, key_mix, key_cut, key_noise = jax.random.split(key, 4)
    zs = jax.random.normal(key_z, (2, generator.z_dim))
    first, second = jax.vmap(generator.map, (0, None))(zs, label)
    cut = jax.random.randint(key_cut, (), 1, generator.num_ws)
    swapped = jax.random.bernoulli(key_mix, config.mixing) & (jnp.arange(generator.num_ws) >= cut)
    w = jnp.where(swapped[:, None], second, first)
    if config.mixed_precision:
        generator, w = _halved((generator, w))
    return generator.synthesize(w, noise="random", key=key_noise).astype(first.dtype), first[0]


def _path(generator: Generator, key: Array, label: Array) -> Array:
    key_z, key_noise, key_y = jax.random.split(key, 3)
    w = generator.map(jax.random.normal(key_z, (generator.z_dim,)), label)
    return path_length(key_y, lambda w: generator.synthesize(w, noise="random", key=key_noise), w)
