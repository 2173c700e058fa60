"""The mutation strategies of Table I.

They use integers only, since `jax.random.normal` differs between versions and devices.
"""

import functools
import math
import statistics
from collections.abc import Callable, Sequence

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from .._encoding.bits import rows_of
from .draws import below

#: From a key and int32 levels to levels of the same shape, which the fuzzer clips to their range.
Mutator = Callable[[Array, Array], Array]
Strategy = str | Mutator | Sequence[str | Mutator]
#: From one random draw, a draw for each entry, and levels.
_BuiltIn = Callable[[Array, Array, Array], Array]

NAMES = ("gauss", "rand", "row_rand", "col_rand", "shift")
EXTRA_DRAWS = 2
_OTHERS = "auto, square, sparse, rays, natural and the natural changes, such as blur"
_QUANTILES = 2**12
_LARGEST_SIZE = 2**14


def gauss(pick: Array, noise: Array, x: Array, *, sigma: float) -> Array:
    """Adds Gaussian noise, rounded to levels, to every entry."""
    return x + rows_of(jnp.asarray(normal_quantiles(sigma)), below(_QUANTILES, noise))


def rand(pick: Array, noise: Array, x: Array, *, amplitude: int) -> Array:
    """Adds uniform noise, from `-amplitude` to `amplitude`, to every entry."""
    return x + below(2 * amplitude + 1, noise) - amplitude


def line_rand(pick: Array, noise: Array, x: Array, *, axis: int, levels: int) -> Array:
    """Draws one row (axis 0) or one column (axis 1) afresh."""
    line = jax.lax.broadcasted_iota(jnp.int32, x.shape, axis) == below(x.shape[axis], pick)
    return jnp.where(line, below(levels, noise), x)


def shift(pick: Array, noise: Array, x: Array, *, pixels: int) -> Array:
    """Rolls the image by `pixels`, up, down, left or right."""
    moved = [jnp.roll(x, step, axis) for axis in (0, 1) for step in (-pixels, pixels)]
    return jax.lax.select_n(below(4, pick), *moved)


def mutator(
    strategy: Strategy, shape: tuple[int, ...], levels: int
) -> Callable[[Array, Array, Array], Array]:
    """A strategy as a function of a key, `x.size + EXTRA_DRAWS` random draws and levels `x`.

    A mixture picks one of its parts for each mutant.
    """
    custom: list[Mutator] = []
    built_in: list[_BuiltIn] = []
    for part in [strategy] if isinstance(strategy, str) or callable(strategy) else strategy:
        if callable(part):
            custom.append(part)
            continue
        for name in map(str.strip, part.split(",")):
            names = [name] if name != "mixed" else NAMES if len(shape) > 1 else NAMES[:2]
            built_in += [_built_in(name, shape, levels) for name in names]
    if not custom and not built_in:
        raise ValueError("the strategy is empty")

    def mutate(key: Array, draws: Array, x: Array) -> Array:
        choice, pick, noise = draws[0], draws[1], draws[EXTRA_DRAWS:].reshape(x.shape)
        options = [part(pick, noise, x) for part in built_in]
        options += [_checked(part(key, x), x.shape) for part in custom]
        return jnp.clip(jax.lax.select_n(below(len(options), choice), *options), 0, levels - 1)

    return mutate


def _checked(mutant: Array, shape: tuple[int, ...]) -> Array:
    mutant = jnp.asarray(mutant)
    if mutant.shape != shape or not jnp.issubdtype(mutant.dtype, jnp.integer):
        raise TypeError(
            f"a mutator must return integer levels of shape {shape}, "
            f"not {mutant.dtype} of shape {mutant.shape}"
        )
    return mutant.astype(jnp.int32)


def _built_in(text: str, shape: tuple[int, ...], levels: int) -> _BuiltIn:
    name, _, size = text.partition(":")
    if name not in NAMES:
        raise ValueError(f"the strategy {text!r} is none of {', '.join(NAMES)}, mixed, {_OTHERS}")
    if name == "gauss":
        default = max(8 * (levels - 1) / 255, 0.5)
        return functools.partial(gauss, sigma=_size(text, size, float) if size else default)
    if name == "rand":
        return functools.partial(rand, amplitude=int(_size(text, size or "1", int)))
    if len(shape) < 2:
        raise ValueError(f"the strategy {name} needs an image, not an input of shape {shape}")
    if name == "shift":
        return functools.partial(shift, pixels=int(_size(text, size or "1", int)))
    if size:
        raise ValueError(f"the strategy {name} takes no size")
    return functools.partial(line_rand, axis=int(name == "col_rand"), levels=levels)


def _size(text: str, size: str, kind: type[float] | type[int]) -> float:
    try:
        number = kind(size)
    except ValueError:
        number = math.nan
    if not 0 < number <= _LARGEST_SIZE:
        what = "whole number" if kind is int else "number"
        raise ValueError(f"the size in {text!r} must be a positive {what}, up to {_LARGEST_SIZE}")
    return number


def normal_quantiles(sigma: float) -> np.ndarray:
    """4,096 equally likely values of a centred normal variable, rounded."""
    normal = statistics.NormalDist(0, sigma)
    middles = (np.arange(_QUANTILES) + 0.5) / _QUANTILES
    return np.rint([normal.inv_cdf(p) for p in middles]).astype(np.int32)
