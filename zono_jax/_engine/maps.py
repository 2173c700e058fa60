"""The linear maps between vertices, as data: each says what it computes, and holds no array.

A backward pass applies their transposes, and charges each the rounding of a plain sum of `fan_out`
terms. So every function here is written in operations whose transposes are such sums.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from zono_jax._engine.convolution import convolve, is_depthwise, transposed, windows
from zono_jax._graph.program import Call, Type

WINDOW = "window_dimensions", "window_strides", "padding", "base_dilation", "window_dilation"


@dataclass(frozen=True)
class Map:
    """`function(setting, weights, *operands)`, as a linear map of the operand at `position`."""

    function: Callable[..., Array]
    setting: Any
    operands: tuple[Type, ...]
    position: int
    fan_out: int
    """The roundings in an element of the transpose."""
    fan_in: int
    """Those in an element of the result."""

    @property
    def mixes(self) -> bool:
        """Whether it has weights, and does not only move or add elements."""
        return self.function in (contraction, matrix)

    @property
    def channels(self) -> int:
        """The last axis of a convolution's result, and 0 for any other map."""
        convolves = self.function is contraction and self.setting[0].name != "dot_general"
        return self.setting[0].results[0].shape[-1] if convolves else 0

    @property
    def is_depthwise(self) -> bool:
        call = self.setting[0] if self.channels else None
        return call is not None and is_depthwise(call.params, call.operands[1].shape)

    def transpose(self, weights: Any, rows: Array) -> Array:
        """From flat rows of coefficients on the result, those on the operand."""
        if self.function is contraction and self.setting[0].name != "dot_general":
            (call, side), shape = self.setting, self.operands[0].shape
            if side == 0:
                back = partial(transposed, call.params, kernel=weights, shape=shape)
                return jax.vmap(lambda row: back(row.reshape(call.results[0].shape)).ravel())(rows)
        zero = jnp.zeros(*self.operands[self.position])
        pull = jax.vjp(partial(self._of_operand, weights), zero)[1]
        return jax.vmap(lambda row: pull(row)[0].ravel())(rows)

    def apply(self, weights: Any, rows: Array) -> Array:
        """Flat rows of values of the operand, mapped."""
        zero = jnp.zeros(*self.operands[self.position])

        def linear(x: Array) -> Array:
            if self.function is contraction:
                call, side = self.setting
                return contract(call, *((weights, x) if side else (x, weights)))
            # The derivative leaves out the constant with which a gather may fill.
            return jax.jvp(partial(self._of_operand, weights), (zero,), (x,))[1]

        return jax.vmap(lambda row: linear(row.reshape(zero.shape)).ravel())(rows)

    def _of_operand(self, weights: Any, x: Array) -> Array:
        operands = [jnp.zeros(*kind) for kind in self.operands]
        operands[self.position] = x
        return self.function(self.setting, weights, *operands).ravel()


def plain(call: Call, _: None, *xs: Array) -> Array:
    """The operation itself."""
    return call.bind(*xs)


def piece(setting: tuple[Call, int], _: None, x: Array) -> Array:
    """One of the results of a split."""
    return setting[0].bind(x)[setting[1]]


def broadcast(shape: tuple[int, ...], _: None, x: Array) -> Array:
    return jnp.broadcast_to(x, shape)


def sums(axis: int, _: None, x: Array) -> Array:
    return x.sum(axis, keepdims=True)


def chosen(_: None, which: Array, *cases: Array) -> Array:
    return lax.select_n(which, *cases)


def along(axis: int, places: Array, x: Array) -> Array:
    return jnp.take_along_axis(x, places, axis, mode="clip")


def padded(call: Call, _: None, x: Array, filler: Array) -> Array:
    """JAX would transpose the filler as the sum of everything less that of `x`, which cancels."""
    inside = call.bind(jnp.ones(x.shape, bool), False)
    return jnp.where(inside, call.bind(x, np.zeros((), x.dtype)), filler)


def sliced(call: Call, starts: tuple[Array, ...], *xs: Array) -> Array:
    """A dynamic slice or update. Under `vmap`, JAX transposes one as if no start were too large."""
    part = xs[1].shape if len(xs) == 2 else call.params["slice_sizes"]
    room = (whole - size for whole, size in zip(xs[0].shape, part, strict=True))
    limits = (min(most, int(jnp.iinfo(s.dtype).max)) for most, s in zip(room, starts, strict=True))
    return call.bind(*xs, *(jnp.clip(s, 0, most) for s, most in zip(starts, limits, strict=True)))


def without_promises(call: Call, out_of_range: lax.GatherScatterMode) -> dict[str, Any]:
    """Indexing parameters whose transpose is right even where the indices break their promises.

    `x[9]` reads the last of three elements, for one, while its gradient goes nowhere.
    """
    promised = call.params["mode"] == lax.GatherScatterMode.PROMISE_IN_BOUNDS
    mode = out_of_range if promised else call.params["mode"]
    return {"mode": mode, "unique_indices": False, "indices_are_sorted": False}


def gathered(call: Call, indices: Array, x: Array) -> Array:
    return call.bind(x, indices, **without_promises(call, lax.GatherScatterMode.CLIP))


def scattered(call: Call, indices: Array, x: Array, updates: Array) -> Array:
    params = without_promises(call, lax.GatherScatterMode.FILL_OR_DROP)
    # The rule for a scatter that overwrites has required this.
    params["unique_indices"] = call.name == "scatter"
    return call.bind(x, indices, updates, **params)


def window_sum(call: Call, _: None, x: Array) -> Array:
    """With the padding apart, since XLA's windows are not reliable where that is negative."""
    ends, steps = call.params["padding"], call.params["base_dilation"]
    config = [(*pair, step - 1) for pair, step in zip(ends, steps, strict=True)]
    x = lax.pad(x, np.zeros((), x.dtype), config)
    return call.bind(x, padding=((0, 0),) * x.ndim, base_dilation=(1,) * x.ndim)


def members(call: Call, x: Array, filler: Any) -> Array:
    """For a maximum over windows or axes, the members of each group along a new first axis."""
    if "axes" not in call.params:
        window, strides, padding, *dilations = settings = [call.params[key] for key in WINDOW]
        if window != strides or max(*dilations[0], *dilations[1]) > 1:
            return jnp.stack(windows(x, filler, *settings))
        # Windows that tile the array are a reshape, whose transpose adds nothing up.
        shape = call.results[0].shape
        tiles = list(zip(shape, window, strict=True))
        ends = zip(tiles, x.shape, padding, strict=True)
        config = [(low, n * w - size - low, 0) for (n, w), size, (low, _) in ends]
        x = lax.pad(x, jnp.asarray(filler, x.dtype), config).reshape(sum(tiles, ()))
        x = x.transpose(*range(1, x.ndim, 2), *range(0, x.ndim, 2))
        return x.reshape(math.prod(window), *shape)
    axes = call.params["axes"]
    count = math.prod(x.shape[axis] for axis in axes)
    return jnp.moveaxis(x, axes, range(len(axes))).reshape(count, *call.results[0].shape)


def winners(call: Call, wins: Array, x: Array) -> Array:
    """The one member of each group that `wins` marks."""
    return jnp.where(wins, members(call, x, 0), 0).sum(0)


def contract(call: Call, x: Array, y: Array, *, for_transpose: bool = False) -> Array:
    """A matrix product or a convolution, as plain sums of products at the highest precision."""
    if call.name == "dot_general":
        return lax.dot_general(x, y, call.params["dimension_numbers"], precision="highest")
    return convolve(call.params, x, y, for_transpose=for_transpose)


def contraction(setting: tuple[Call, int], other: Array, x: Array) -> Array:
    """That as a map of the operand on one side, with the other fixed."""
    call, side = setting
    return contract(call, *((other, x) if side else (x, other)), for_transpose=True)


def matrix(_: None, generators: Array, symbols: Array) -> Array:
    return jnp.dot(generators, symbols, precision="highest")
