"""A diffusion model as a generator, by the deterministic DDIM of Song, Meng and Ermon (2021)."""

import math
from collections.abc import Callable, Mapping
from typing import Self

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx
from jax import Array
from jax.typing import ArrayLike

from .._bands import weigh_bands
from .._shapes import expect_shape
from .._stylegan2.layers import Buffer, Network
from .config import DiffusionConfig
from .unet import UNet

_BANDS = 6
# DDIM's choice for CIFAR-10. Above this share of the timesteps, hardly any of the image is left.
_PURE_NOISE = 0.8


class Diffusion(Network):
    """An unconditional diffusion model. It is a pytree, and each method handles one example.

    It has no styles of its own, so bands of spatial frequency of the noisy image stand in for them.
    A style is a band, followed by that band's norm and by the timestep.
    """

    n_classes = 0
    #: Tells the search that `synthesize` takes `draft`.
    has_drafts = True

    def __init__(self, config: DiffusionConfig, *, rngs: nnx.Rngs) -> None:
        self.config, self.unet = config, UNet(config, rngs=rngs)
        # DDIM's α: the image's share of the variance at each timestep. These are Ho's.
        alphas = np.cumprod(1 - np.linspace(1e-4, 0.02, config.timesteps))
        self.alphas = Buffer(jnp.asarray(alphas, jnp.float32))

    @classmethod
    def from_arrays(cls, config: DiffusionConfig, arrays: Mapping[str, ArrayLike]) -> Self:
        """The generator whose `arrays()` these are."""
        return nnx.eval_shape(lambda: cls(config, rngs=nnx.Rngs(0))).with_arrays(arrays)

    @property
    def z_dim(self) -> int:
        """The size of the latent, which is an image of noise."""
        return math.prod(self.config.shape)

    def map(self, z: Array, label: ArrayLike | None = None, *, psi: ArrayLike = 1.0) -> Array:
        """The styles of a standard normal latent, scaled by `psi`. `label` is ignored."""
        z = jnp.asarray(z, jnp.float32)
        expect_shape(z, (self.z_dim,), "z has shape [z_dim]; batch with vmap")
        noise = jnp.asarray(psi, jnp.float32) * z.reshape(self.config.shape)
        return _styles(noise, round(_PURE_NOISE * (self.config.timesteps - 1)))

    def synthesize(self, w: Array, *, draft: ArrayLike = False) -> Array:
        """The HWC image of some styles, in about -1..1. A `draft` takes half the steps."""
        expect_shape(w, (_BANDS, self.z_dim + 2), "w has shape [num_ws, w_dim]; batch with vmap")
        bands, norms, start = w[:, :-2], w[:, -2], jnp.round(w[:, -1].mean())
        # A mix of two noises is weaker than either, and would be drawn as a blur.
        gains = norms / jnp.maximum(jnp.linalg.norm(bands, axis=1), 1e-12)
        x = jnp.sum(gains[:, None] * bands, 0).reshape(self.config.shape)
        steps, timestep = self._schedule(start, effort=jnp.where(draft, 0.5, 1))

        def denoise(done: Array, x: Array) -> Array:
            now, then = timestep(steps - done), timestep(steps - done - 1)
            return self._step(x, now, then, told=now, clip=self.config.clip)

        return jax.lax.fori_loop(jnp.int32(0), steps, denoise, x)

    def invert(self, image: Array, *, depth: ArrayLike = 0.4) -> Array:
        """Styles that draw nearly this HWC image in -1..1, by DDIM run backwards.

        `depth` is the share of the timesteps to go through. With more, a mix of two inverted images
        is less of a double exposure, and takes more steps to draw.
        """
        expect_shape(image, self.config.shape, "the image has the generator's shape")
        end = jnp.round(jnp.asarray(depth, jnp.float32) * (self.config.timesteps - 1))
        steps, timestep = self._schedule(end)

        def add_noise(done: Array, x: Array) -> Array:
            now, then = timestep(done), timestep(done + 1)
            return self._step(x, now, then, told=then, clip=None)

        x = jax.lax.fori_loop(jnp.int32(0), steps, add_noise, jnp.asarray(image, jnp.float32))
        return _styles(x, end)

    def denoise(self, noisy: Array, sigma: ArrayLike) -> Array:
        """In one step, an HWC image in -1..1 from it plus noise of this standard deviation.

        That is the denoiser for randomised smoothing of Carlini and others (2023).
        """
        expect_shape(noisy, self.config.shape, "the image has the generator's shape")
        signals, spreads = self._levels(jnp.arange(self.config.timesteps))
        now = jnp.abs(spreads / signals - sigma).argmin()
        return self._step(signals[now] * noisy, now, jnp.int32(-1), told=now, clip=self.config.clip)

    def __call__(self, z: Array, label: ArrayLike | None = None, *, psi: ArrayLike = 1.0) -> Array:
        """`synthesize(map(z, label, psi=psi))`."""
        return self.synthesize(self.map(z, label, psi=psi))

    def _schedule(
        self, last: Array, *, effort: ArrayLike = 1
    ) -> tuple[Array, Callable[[Array], Array]]:
        """The steps up to a timestep, and the timestep after each number of them; -1 is the image.

        They are spaced quadratically, and less noise takes fewer of them.
        """
        share = effort * last / (_PURE_NOISE * self.config.timesteps)
        steps = jnp.maximum(jnp.round(self.config.steps * share), 1)

        def timestep(step: Array) -> Array:
            spaced = jnp.round(last * (step.astype(jnp.float32) / steps) ** 2)
            return jnp.where(step > 0, spaced, -1).astype(jnp.int32)

        return steps.astype(jnp.int32), timestep

    def _step(self, x: Array, now: Array, then: Array, *, told: Array, clip: float | None) -> Array:
        """DDIM's eq. 12 with σ = 0, from one timestep to another. The U-Net is `told` one."""
        signal, spread = self._levels(told)
        output = self.unet(x, told)
        if self.config.prediction == "sample":
            noise = (x - signal * output) / spread
        elif self.config.prediction == "v_prediction":
            noise = spread * x + signal * output
        else:
            noise = output
        signal, spread = self._levels(now)
        image = (x - spread * noise) / signal
        if clip is not None:
            image = jnp.clip(image, -clip, clip)
            noise = (x - signal * image) / spread
        signal, spread = self._levels(then)
        return signal * image + spread * noise

    def _levels(self, timestep: Array) -> tuple[Array, Array]:
        """The factors of the image and of the noise."""
        alpha = jnp.where(timestep < 0, 1, self.alphas[...][timestep])
        return jnp.sqrt(alpha), jnp.sqrt(1 - alpha)


def _styles(x: Array, timestep: ArrayLike) -> Array:
    bands = jax.vmap(weigh_bands, (None, 0))(x, jnp.eye(_BANDS, dtype=x.dtype)).reshape(_BANDS, -1)
    timesteps = jnp.full(_BANDS, timestep, jnp.float32)
    return jnp.column_stack([bands, jnp.linalg.norm(bands, axis=1), timesteps])
