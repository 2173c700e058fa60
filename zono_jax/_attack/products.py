"""A model's convolutions in the form that a CPU differentiates fastest, for searches.

Inside a loop, XLA's convolutions for CPUs, and all their gradients, are many times slower than
the same sums with the channels last, or written as matrix products.
"""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.extend import core

from zono_jax._attack.layout import ChannelsLast
from zono_jax._attack.rewriting import StandIn, replaces, rewritten, traced
from zono_jax._engine.convolution import convolve, transposed
from zono_jax._engine.model import Function

Params = dict[str, Any]
#: With no more channels than this on either side, XLA uses a kernel that is half as fast.
_NARROW = 16


def as_products(f: Function, like: Array, *others: StandIn) -> Function:
    """`f`, up to rounding, with quicker convolutions on a CPU. Its weights are constants."""
    closed = traced(f, like)
    if any(replaces([_convolution], eqn) for eqn in closed.eqns):
        return lambda x: rewritten(closed, x, *others, ChannelsLast(_convolution))
    changes = any(replaces(others, eqn) for eqn in closed.eqns)
    return (lambda x: rewritten(closed, x, *others)) if changes else f


def _convolution(eqn: core.JaxprEqn) -> Callable[[Array, Array], Array] | None:
    """The equation's convolution, from and to arrays whose channels are last."""
    if eqn.primitive.name != "conv_general_dilated" or eqn.params["batch_group_count"] != 1:
        return None
    avals: list[Any] = [atom.aval for atom in (*eqn.invars, *eqn.outvars)]
    if jax.default_backend() != "cpu" or len({a.dtype for a in avals}) > 1:
        return None
    (outputs, inputs, *taps), last = eqn.params["dimension_numbers"].rhs_spec, avals[0].ndim - 1
    layout = (0, last, *range(1, last))
    numbers = lax.ConvDimensionNumbers(layout, (last, last - 1, *range(last - 1)), layout)
    params = eqn.params | {"dimension_numbers": numbers}
    return lambda x, kernel: _convolved(params, x, jnp.transpose(kernel, (*taps, inputs, outputs)))


def _convolved(params: Params, x: Array, kernel: Array) -> Array:
    def backward(given: tuple[Array, Array], rows: Array) -> tuple[Array, Array]:
        x, kernel = given
        pull = jax.vjp(partial(convolve, params, x, for_transpose=True), kernel)[1]
        moved = _in_phases(params, rows, kernel, x.shape)
        return transposed(params, rows, kernel, x.shape) if moved is None else moved, pull(rows)[0]

    forward = partial(_quickly, params)
    apply = jax.custom_vjp(forward)
    apply.defvjp(lambda *given: (forward(*given), given), backward)
    return apply(x, kernel)


def _quickly(params: Params, x: Array, kernel: Array) -> Array:
    if _is_narrow(params, kernel):
        return _folded(params, x, kernel)
    if jnp.issubdtype(kernel.dtype, jnp.floating):
        # XLA moves this out of a loop, and with it the transposition, which alone it would repeat.
        kernel = jnp.minimum(kernel, jnp.finfo(kernel.dtype).max)
    return convolve(params, x, kernel)


def _in_phases(params: Params, rows: Array, kernel: Array, shape: tuple[int, ...]) -> Array | None:
    """The transpose as one convolution, which gives a stride's worth of pixels as channels.

    It is None unless XLA has a quick kernel for that, whose output is no larger than its input.
    """
    strides, (*window, inputs, outputs) = params["window_strides"], kernel.shape
    if not _is_plain(params, kernel) or inputs * math.prod(strides) < _NARROW // 2:
        return None
    padding, places = [], []
    for axis, (stride, (before, _)) in enumerate(zip(strides, params["padding"], strict=True)):
        # Pixel `stride * i + phase` gets `rows[i + j]` times tap `phase + before - stride * j`.
        back, ahead = (window[axis] - 1 - before) // stride, (before + stride - 1) // stride
        places.append(-(-shape[axis + 1] // stride))
        padding.append((back, places[-1] + ahead - rows.shape[axis + 1]))
        if min(padding[-1]) < 0 or places[-1] > rows.shape[axis + 1]:
            return None
        ends = stride * ahead - before, stride * (back + 1) + before - window[axis]
        kernel = jnp.pad(kernel, [ends if i == axis else (0, 0) for i in range(4)])
    kernel = kernel.reshape(
        -1, strides[0], kernel.shape[1] // strides[1], strides[1], inputs, outputs
    )
    kernel = lax.collapse(jnp.flip(kernel, (0, 2)).transpose(0, 2, 5, 1, 3, 4), 3)
    y = _quickly(params | {"window_strides": (1, 1), "padding": padding}, rows, kernel)
    y = y.reshape(len(y), *places, *strides, inputs).swapaxes(2, 3)
    return y.reshape(len(y), *np.multiply(places, strides), inputs)[:, : shape[1], : shape[2]]


def _is_plain(params: Params, kernel: Array) -> bool:
    steps = *params["lhs_dilation"], *params["rhs_dilation"], params["feature_group_count"]
    return kernel.ndim == 4 and {*steps} == {1} and np.min(params["padding"]) >= 0


def _is_narrow(params: Params, kernel: Array) -> bool:
    """Whether it is plain, with few channels, yet enough that few pixels need to be folded."""
    *_, inputs, outputs = kernel.shape
    return _is_plain(params, kernel) and inputs <= _NARROW and _NARROW // 2 <= outputs <= _NARROW


def _folded(params: Params, x: Array, kernel: Array) -> Array:
    """The same convolution, which gives a few neighbours in a row as one pixel of more channels."""
    (_, taps, inputs, outputs), (down, stride) = kernel.shape, params["window_strides"]
    vertical, (before, after) = params["padding"]
    width = max((before + x.shape[2] + after - taps) // stride + 1, 0)
    count = 2 if min(inputs, outputs) > _NARROW // 2 else 4
    shifted = [
        jnp.pad(kernel, ((0, 0), (i * stride, (count - 1 - i) * stride), (0, 0), (0, 0)))
        for i in range(count)
    ]
    padding = (tuple(vertical), (before, after + -width % count * stride))
    wider = params | {"window_strides": (down, count * stride), "padding": padding}
    y = convolve(wider, x, jnp.concatenate(shifted, -1))
    return y.reshape(*y.shape[:2], y.shape[2] * count, outputs)[:, :, :width]
