"""Randomised smoothing, after Cohen, Rosenfeld and Kolter (2019).

The smoothed model gives the label that `f` gives most often under Gaussian noise. By their
Theorem 1, if the label is lost on a share q < 1/2 of that noise, the smoothed model keeps it within
the L2 radius -σ Φ⁻¹(q). For any other property, it holds on most of the noise within that radius.
"""

import dataclasses
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array
from jax.scipy.special import ndtr, ndtri
from jax.typing import ArrayLike

from spec_jax import on_any_mesh
from zono_jax._sampling.sampler import Function, Sampler, SamplerState

#: In units of σ: it covers the error of Φ and of its inverse in float32, up to 6 σ.
_ROUNDING = 2.0**-14


class Smoothed(NamedTuple):
    """What `smooth` returns. It is about the smoothed model, and not about `f`.

    Attributes:
        likely: Whether it keeps the label within the radius that was asked about.
        radius: It keeps it within this L2 radius, with the same confidence; -inf if within none.
        samples: How many were drawn.
        lost: At how many of them `f` gave another label.
    """

    likely: Array
    radius: Array
    samples: Array
    lost: Array


@dataclasses.dataclass(frozen=True, kw_only=True)
class Smoother(Sampler):
    """`smooth` as `init`, `step` and `result`, with the options of `Sampler`.

    The noise is added to the points of the region, and is not cut to its limits.
    """

    def init(  # type: ignore[override]
        self, key: Array, x: ArrayLike, reference: ArrayLike, sigma: ArrayLike, eps: ArrayLike
    ) -> SamplerState:
        """Several radii `eps` are settled by the same samples."""
        sigma, eps = jnp.asarray(sigma, jnp.float32), jnp.asarray(eps, jnp.float32)
        share = ndtr(-(eps + self.region.rounding) / sigma - 2 * _ROUNDING)
        is_valid = (sigma > 0) & (eps >= 0)
        return super().init(key, x, reference, sigma, jnp.where(is_valid, share, 0))

    def draw(self, key: Array, center: Array, radius: Array) -> Array:
        return center + radius * jax.random.normal(key, center.shape, center.dtype)

    def result(self, state: SamplerState) -> Smoothed:
        """What is known so far, which is valid at any step."""
        share = super().result(state)
        radius = -state.radius * (ndtri(share.bound) + _ROUNDING) - self.region.rounding
        radius = jnp.where((radius >= 0) & (state.radius > 0), radius, -jnp.inf)
        return Smoothed(share.likely, radius, share.samples, share.lost)


@on_any_mesh
def smooth(
    key: Array,
    f: Function,
    x: ArrayLike,
    label: ArrayLike,
    eps: ArrayLike | None = None,
    *,
    sigma: ArrayLike,
    **options: Any,
) -> Smoothed:
    """Tests whether `f`, smoothed by noise, keeps its label within an L2 radius of `x`.

    Args:
        key: For the noise.
        f: From one input to logits. It may be a black box, or begin with a denoiser.
        x: The input.
        label: The one to keep; or for a property of your own, its reference.
        eps: The radius to decide, or several. With None, all samples go to the largest radius.
        sigma: The standard deviation of the noise in each entry.
        **options: Those of `Sampler`, such as `confidence` and `max_samples`.

    Example:
        >>> smooth(key, model, image, label, 0.5, sigma=0.25).likely
    """
    options.setdefault("exhaustive", eps is None)
    smoother = Smoother(**options)
    return smoother.run(f, smoother.init(key, x, label, sigma, 0.0 if eps is None else eps))
