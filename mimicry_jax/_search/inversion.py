"""From an image to styles that draw it."""

import jax
import jax.numpy as jnp
import optax
from jax import Array
from jax.typing import ArrayLike

from spec_jax import on_any_mesh, stateless

from .._promotion import standard_promotion
from .adapters import as_generator
from .images import from_pixels, to_floats, to_shape
from .layout import call_channels_last
from .state import StyleGenerator

_SAMPLES, _STEPS = 64, 40
# In standard deviations of each entry of a style.
_LEARNING_RATE = 0.15


@on_any_mesh
@standard_promotion()
def invert(
    key: Array,
    generator: StyleGenerator,
    image: ArrayLike,
    label: ArrayLike = 0,
    *,
    start: Array | None = None,
    fit: str = "auto",
) -> Array:
    """Styles with which the generator draws nearly this HWC image, in [0, 1] or as uint8.

    A generator that has an `invert` of its own, as `Diffusion` has, is asked. For any other, Adam
    lowers the squared error from the styles `start`, or else from the average of the class `label`.
    So JAX has to be able to differentiate that generator.
    """
    generator, image = as_generator(generator), to_floats(image)
    synthesize = stateless(generator.synthesize)

    def loss(w: Array) -> Array:
        return jnp.mean((to_shape(synthesize(w), shape=image.shape, fit=fit) - image) ** 2)

    with jax.default_matmul_precision("highest"):
        latents = jax.random.normal(key, (_SAMPLES, generator.z_dim), jnp.float32)
        to_styles = stateless(generator.map)
        samples = jax.vmap(lambda z: to_styles(z, jnp.asarray(label), psi=jnp.float32(1)))(latents)
        if hasattr(generator, "invert"):
            shape = jax.eval_shape(lambda w: synthesize(w), samples[0]).shape
            return stateless(generator.invert)(from_pixels(image, shape=shape, fit=fit))

        spread = samples.std(0)
        adam = optax.adam(optax.linear_schedule(_LEARNING_RATE, 0, _STEPS), b1=0.7)

        def step(_: Array, carry: tuple[Array, optax.OptState]) -> tuple[Array, optax.OptState]:
            w, state = carry
            update, state = adam.update(call_channels_last(jax.grad(loss), w), state)
            return (w + spread * update).astype(w.dtype), state

        first = samples.mean(0) if start is None else start
        try:
            return jax.lax.fori_loop(0, _STEPS, step, (first, adam.init(first)))[0]
        except ValueError as error:
            if "callback" not in str(error):
                raise
            raise ValueError(
                "a photo is projected into the generator by gradients, so that has to be in JAX; "
                "for a StyleGAN, pass its checkpoint"
            ) from error
