"""A confidence sequence for the share of samples that are lost, by betting against each share.

Suppose that the share is s. A gambler who stakes a fixed part of their wealth on each sample being
kept, at the odds that s makes fair, has a martingale. By Ville's inequality it ever reaches
1 / (1 - confidence) with a probability of at most 1 - confidence. Their wealth rises with s, so
once it gets there, every share from s up is ruled out. That holds whenever one looks or stops.
"""

import math

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

#: The wealth is split among these stakes. The best is 1 - (true share) / s, so each covers an
#: octave of that. Half goes on losing nothing, the commonest case, and the weights sum to under 1.
_PLACES = np.arange(16)
_STAKES = np.float32(0.5**_PLACES)
_LOG_WEIGHTS = np.float32(-np.log((_PLACES + 1) * (_PLACES + 2)))
#: The relative error allowed to each of the wealth's two logarithms: 256 roundings.
_ROUNDING = 2.0**-16
#: In standard errors: how lucky the remaining samples are taken to be, before an input is given up.
_HOPE = 2.5


def is_below(lost: ArrayLike, samples: ArrayLike, share: ArrayLike, confidence: float) -> Array:
    """Whether `lost` of `samples` show that the true share is below `share`."""
    lost, samples, share = (jnp.asarray(x, jnp.float32) for x in (lost, samples, share))
    gain = (samples - lost) * jnp.log1p(_STAKES * (share / (1 - share)))
    loss = jnp.where(lost > 0, lost * jnp.log1p(-_STAKES), 0)
    wealth = jax.nn.logsumexp(_LOG_WEIGHTS + gain * (1 - _ROUNDING) + loss * (1 + _ROUNDING))
    return (wealth >= -math.log1p(-confidence)) & (share < 1)


def upper_bound(lost: ArrayLike, samples: ArrayLike, confidence: float) -> Array:
    """The least share that the true one is shown to be below, or 1."""

    def halve(_: Array, ends: tuple[Array, Array]) -> tuple[Array, Array]:
        # Positive floats rise with their bits, so 30 halvings try every float32 in (0, 1).
        middle = (ends[0] + ends[1]) // 2
        holds = is_below(lost, samples, middle.view(jnp.float32), confidence)
        return jnp.where(holds, ends[0], middle), jnp.where(holds, middle, ends[1])

    ends = jnp.int32(0), jnp.float32(1).view(jnp.int32)
    return jax.lax.fori_loop(0, 30, halve, ends)[1].view(jnp.float32)


def is_within_reach(
    lost: ArrayLike, samples: ArrayLike, share: ArrayLike, confidence: float, most: int
) -> Array:
    """Whether `most` samples in all may yet show that. Giving up early claims nothing."""
    lost, samples = jnp.asarray(lost, jnp.float32), jnp.asarray(samples, jnp.float32)
    # The root of a count has a standard error of at most 1/2, whatever the share.
    lucky = jnp.maximum(jnp.sqrt(lost) - _HOPE / 2, 0) ** 2 / jnp.maximum(samples, 1)
    return is_below(lost + lucky * (most - samples), most, share, confidence)
