"""A proof, in integers, that no input in a region has another label.

Each dimension of a hypervector is the sign of a sum, and the encoder bounds that sum over the
region. A sign that is the same at both bounds is fixed. Every other sign is taken to fall against
the label, separately for each rival class, which gives a lower bound on each margin.
"""

import math
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from ._algebra import bipolarise
from ._batching import rowwise
from ._encoding import products
from ._encoding.ngram import PADDING
from ._entry import entry_point
from ._model import BUILT_IN_ENCODERS, Model, read_input, scores
from ._status import Status

#: For one changed symbol, each of up to so many is tried at each place.
_MOST_SYMBOLS = 512


class Certificate(NamedTuple):
    """What `certify` proved.

    Attributes:
        verified: Whether every input in the region has `label`.
        margin: A lower bound, over the region, on the label's integer score less any other
            class's. It is positive exactly where `verified` is set.
        label: The model's label for the input itself.
        status: `Status.VERIFIED`, `UNKNOWN` or `INVALID`.
    """

    verified: Array
    margin: Array
    label: Array
    status: Array


@entry_point
def certify(
    model: Model, x: ArrayLike, *, linf: ArrayLike | None = None, l0: ArrayLike | None = None
) -> Certificate:
    """Tries to prove that the label holds when at most `l0` pixels move by at most `linf` levels.

    Give either or both. A pixel of an HWC image is all its channels. A float input is quantised
    first, and the region lies around its levels. For symbols, give `l0` alone: that many may be
    replaced by any others. For one, every replacement is tried, so the answer is exact.

    Args:
        model: One with a built-in encoder.
        x: One input, as levels or floats.
        linf: How many levels an entry may move; by default any number.
        l0: How many pixels may change; by default all.

    Example:
        >>> certify(model, x, linf=2).verified
    """
    if not isinstance(model, Model) or not isinstance(model.encoder, BUILT_IN_ENCODERS):
        raise TypeError("only an HDC model with a built-in encoder can be certified")
    if model.fidelity == "float":
        raise ValueError(
            "this model was imported with float class vectors or a float projection, for which no "
            "certificate can be exact; import integers or signs"
        )
    x, valid = read_input(model, x)
    radius, pixels, usable = region(model, x, linf, l0)
    return _certify(model, x, radius, pixels, valid & usable)


def region(
    model: Model, x: Array, linf: ArrayLike | None, l0: ArrayLike | None
) -> tuple[Array, Array, Array]:
    """The region's radius and number of pixels, as int32, and whether both make sense."""
    if linf is None and l0 is None:
        raise ValueError("give linf, in levels, or l0, in pixels, or both")
    if linf is not None and model.takes_symbols:
        raise ValueError("symbols have no order, so give l0 alone: how many may change")
    radius, radius_is_valid = _whole("linf", linf, model.levels - 1)
    pixels, pixels_are_valid = _whole("l0", l0, x.size // _channels(model))
    return radius, pixels, radius_is_valid & pixels_are_valid


@jax.jit
def _certify(model: Model, x: Array, radius: Array, pixels: Array, valid: Array) -> Certificate:
    margins = _symbol_margins if model.takes_symbols else _margins
    label, margin = margins((model, radius, pixels), x.ravel())
    margin = jnp.where(valid, margin, np.iinfo(np.int32).min)
    status = jnp.where(
        margin > 0, Status.VERIFIED, jnp.where(valid, Status.UNKNOWN, Status.INVALID)
    )
    return Certificate(margin > 0, margin, label, status.astype(jnp.int32))


def fixed_signs(model: Model, x: Array, radius: Array, pixels: Array) -> tuple[Array, Array]:
    """For valid levels, the signs at the region's least sums, and which hold in all the region."""
    lowest, highest = model.encoder.bounds(x, radius, pixels * _channels(model))
    signs = bipolarise(lowest, model.ties)
    return signs, signs == bipolarise(highest, model.ties)


def _margin(setting: tuple[Model, Array, Array], x: Array) -> Array:
    """The label, and the bound on its lead."""
    model, radius, pixels = setting
    x = x.reshape(-1, *model.shape[1:])
    label = jnp.argmax(scores(model, x)).astype(jnp.int32)
    signs, fixed = fixed_signs(model, x, radius, pixels)

    prototypes = model.prototypes.astype(jnp.int32)
    gaps = prototypes[label][None] - prototypes
    worst = jnp.where(fixed[None], signs[None] * gaps, -jnp.abs(gaps)).sum(axis=1, dtype=jnp.int32)
    is_rival = jnp.arange(model.n_classes) != label
    margin = jnp.min(worst, where=is_rival, initial=np.iinfo(np.int32).max)
    if model.takes_symbols and model.levels <= _MOST_SYMBOLS:
        places = jnp.where(pixels == 1, jnp.sum(x != PADDING), 0)
        margin = jnp.where(places > 0, _least_lead(model, x, label, places), margin)
    if model.fidelity == "integer":
        # Rounding moved each gap by at most 1, so the proof holds for the imported classes too.
        margin -= model.dim + 1
    return jnp.stack([label, margin])


def _least_lead(model: Model, x: Array, label: Array, places: Array) -> Array:
    """The label's least lead, with any one of the first `places` symbols replaced by any symbol."""
    far, is_rival = np.iinfo(np.int32).max, jnp.arange(model.n_classes)[None] != label
    limbs = products.split(model.prototypes).reshape(-1, model.dim).T

    def fold(least: Array, sums: Array) -> Array:
        high, low = jnp.split(products.matmul(bipolarise(sums, model.ties), limbs), 2, axis=1)
        found = 256 * high + low
        leads = found[:, label, None] - found
        return jnp.minimum(least, jnp.min(leads, where=is_rival, initial=far))

    return model.encoder.over_substitutions(fold, jnp.int32(far), x, places)


_margins = rowwise(jax.vmap(_margin, (None, 0)), cpu=16, accelerator=512)
_symbol_margins = rowwise(jax.vmap(_margin, (None, 0)), cpu=1, accelerator=64)


def _channels(model: Model) -> int:
    return math.prod(model.shape[2:])


def _whole(name: str, value: ArrayLike | None, largest: int) -> tuple[Array, Array]:
    if value is None:
        return jnp.int32(largest), jnp.bool_(True)
    if jnp.ndim(value):
        raise ValueError(f"{name} must be one number; use jax.vmap for several")
    if not isinstance(value, jax.core.Tracer):
        value = float(np.asarray(value))
        if 0 < value < math.inf and not value.is_integer():
            raise ValueError(f"{name} counts levels or pixels, so it cannot be {value:g}")
    number = jnp.asarray(value, float)
    valid = (number >= 0) & (number == jnp.floor(number))
    return jnp.where(valid, jnp.minimum(number, largest), 0).astype(jnp.int32), valid
