"""Convolutions as sums of products.

A GPU library may pick a Winograd or FFT convolution, whose error no dot-product bound covers.
"""

import itertools
import math
from collections.abc import Mapping, Sequence
from functools import partial, reduce
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

_MANY_CHANNELS, _HALF_FILLED = 8, 16


def windows(
    x: Array,
    filler: Any,
    window: Sequence[int],
    strides: Sequence[int],
    padding: Sequence[tuple[int, int]],
    base_dilation: Sequence[int],
    window_dilation: Sequence[int],
) -> list[Array]:
    """For each position within a sliding window, what every window holds there."""
    config = [(*ends, step - 1) for ends, step in zip(padding, base_dilation, strict=True)]
    x = lax.pad(x, jnp.asarray(filler, x.dtype), config)
    dilation, steps = np.array(window_dilation), np.array(strides)
    counts = np.maximum((np.array(x.shape) - (np.array(window) - 1) * dilation - 1) // steps + 1, 0)
    taps = list(itertools.product(*map(range, window)))
    if not counts.all():
        return [jnp.zeros(tuple(counts), x.dtype)] * len(taps)
    starts = [np.array(tap) * dilation for tap in taps]
    extent = (counts - 1) * steps + 1
    return [lax.slice(x, s.tolist(), (s + extent).tolist(), tuple(strides)) for s in starts]


def convolve(
    params: Mapping[str, Any], x: Array, kernel: Array, *, for_transpose: bool = False
) -> Array:
    """`lax.conv_general_dilated` with these parameters, by plain sums of products."""
    (n, c, *space), (o, i, *taps), (out_n, out_c, *out_space) = params["dimension_numbers"]
    x, kernel = x.transpose(n, *space, c), kernel.transpose(*taps, i, o)
    dilated = max(*params["lhs_dilation"], *params["rhs_dilation"], 1) > 1
    # XLA's CPU convolution is a plain sum too, but wrong where the padding is negative. That of a
    # transposed convolution can be so whatever the original's is.
    crops = min((end for ends in params["padding"] for end in ends), default=0) < 0
    # With a kernel larger than the map, XLA swaps the two, and is many times slower.
    swaps = np.prod(x.shape[1:-1]) < np.prod(kernel.shape[:-2])
    if for_transpose and not dilated and params["feature_group_count"] == 1:
        y = _as_shifted_products(
            *_without_strides(x, kernel, params["window_strides"], params["padding"])
        )
    elif jax.default_backend() == "cpu" and not (for_transpose or crops or swaps):
        y = _direct(params, x, kernel)
    else:
        y = _as_products(params, x, kernel)
    return y.transpose(np.argsort([out_n, *out_space, out_c]))


def is_depthwise(params: Mapping[str, Any], kernel: Sequence[int]) -> bool:
    """Whether each of several channels has a window of its own, and stays one channel."""
    outputs, inputs, *window = (kernel[axis] for axis in params["dimension_numbers"].rhs_spec)
    return params["feature_group_count"] == outputs > inputs == 1 < math.prod(window)


def transposed(
    params: Mapping[str, Any], rows: Array, kernel: Array, shape: Sequence[int]
) -> Array:
    """The transpose of `convolve` in its first operand, which has this shape."""

    def by_products(rows: Array, kernel: Array) -> Array:
        forward = partial(convolve, params, kernel=kernel, for_transpose=True)
        return jax.vjp(forward, jnp.zeros(shape, rows.dtype))[1](rows)[0]

    (n, c, *space), (o, i, *taps), (out_n, out_c, *out_space) = params["dimension_numbers"]
    strides, window = params["window_strides"], [kernel.shape[axis] for axis in taps]
    is_dilated = max(*params["lhs_dilation"], *params["rhs_dilation"], 1) > 1
    if is_depthwise(params, kernel.shape) and not is_dilated and jax.default_backend() == "cpu":
        rows, kernel = rows.transpose(out_n, *out_space, out_c), kernel.transpose(*taps, i, o)
        x = _depthwise_transposed(params, rows, kernel, [shape[axis] for axis in space])
        return x.transpose(np.argsort([n, *space, c]))
    # The transpose of a transposed convolution is one with strides, and needs no zeros in between.
    spread = params["lhs_dilation"] if max(params["lhs_dilation"], default=1) > 1 else ()
    steps = *(strides if spread else ()), *params["rhs_dilation"], params["feature_group_count"]
    sides = zip(params["padding"], window, strides, out_space, strict=True)
    is_plain = set(steps) == {1} and all(
        0 <= min(ends) <= max(ends) < size and (stride == 1 or rows.shape[axis] * stride >= size)
        for ends, size, stride, axis in sides
    )
    is_wide = shape[c] * math.prod(strides) >= _MANY_CHANNELS
    if not (is_plain and is_wide and jax.default_backend() == "cpu"):
        return by_products(rows, kernel)

    # XLA's own convolution is then faster, though its derivatives are slower. It also keeps XLA
    # from computing the rows anew for each tap.
    @jax.custom_jvp
    def flipped(rows: Array, kernel: Array) -> Array:
        rows, kernel = rows.transpose(out_n, *out_space, out_c), kernel.transpose(*taps, i, o)
        if set(strides) <= {1}:
            x = _flipped(params, rows, kernel, params["padding"])
        else:
            fold = partial(
                _without_strides, kernel=kernel, strides=strides, padding=params["padding"]
            )
            like = jnp.zeros([shape[axis] for axis in (n, *space, c)], rows.dtype)
            _, unfold, kernel = jax.vjp(fold, like, has_aux=True)
            (x,) = unfold(_flipped(params, rows, kernel, [(0, 0)] * len(space)))
        return x.transpose(np.argsort([n, *space, c]))

    flipped.defjvp(lambda given, moved: (flipped(*given), jax.jvp(by_products, given, moved)[1]))
    return flipped(rows, kernel)


def _depthwise_transposed(
    params: Mapping[str, Any], rows: Array, kernel: Array, space: Sequence[int]
) -> Array:
    """For a kernel on each channel alone, with channels last, as one loop that adds up the taps.

    Along an axis of stride s, pixel s·q + a reads row q - j through tap s·j + a. Zeros around the
    kernel bring its taps and its padding to multiples of s.
    """
    strides, zero = params["window_strides"], jnp.zeros((), rows.dtype)
    counts, shifts, around_rows, around_kernel = [], [], [], []
    for axis, (stride, (low, _)) in enumerate(zip(strides, params["padding"], strict=True)):
        taps = -low % stride + kernel.shape[axis]
        counts.append(math.ceil(space[axis] / stride))
        shifts.append(math.ceil(taps / stride))
        ahead = math.ceil(low / stride)
        around_rows.append((shifts[-1] - 1 - ahead, counts[-1] + ahead - rows.shape[axis + 1], 0))
        around_kernel.append((-low % stride, -taps % stride, 0))

    def summed(rows: Array, kernel: Array) -> Array:
        def part(*shift: int) -> Array:
            starts = np.subtract(shifts, shift) - 1
            read = (
                i for t, n in zip(starts, counts, strict=True) for i in (np.s_[t : t + n], None)
            )
            pairs = zip(shift, strides, strict=True)
            taps = (i for j, s in pairs for i in (None, np.s_[s * j : s * j + s]))
            return rows[:, *read] * kernel[None, *taps, 0]

        return reduce(jnp.add, itertools.starmap(part, np.ndindex(*shifts)))

    none = (0, 0, 0)
    rows = lax.pad(rows, zero, [none, *around_rows, none])
    kernel = lax.pad(kernel, zero, [*around_kernel, none, none])
    # Only a branch keeps XLA from fusing the loop with the reshapes around it, whose divisions
    # would make it scalar, and eight times as slow.
    x = lax.cond(kernel.sum() > 0, summed, summed, rows, kernel)
    x = x.reshape(len(x), *np.multiply(counts, strides), x.shape[-1])
    return x[:, *map(slice, space)]


def _flipped(
    params: Mapping[str, Any], rows: Array, kernel: Array, padding: Sequence[tuple[int, int]]
) -> Array:
    """The transpose of a convolution of stride 1 with this padding, and with channels last."""
    window, strides, ones = kernel.shape[:-2], tuple(params["lhs_dilation"]), (1,) * (rows.ndim - 2)
    rest = [(n - 1 - low, n - 1 - high) for n, (low, high) in zip(window, padding, strict=True)]
    changed = {**params, "padding": rest, "window_strides": strides, "lhs_dilation": ones}
    # A pair's kernel is wider by one, and must not outgrow the map either.
    has_room = window and math.prod(rows.shape[1:-1]) >= math.prod(window[:-1]) * (window[-1] + 1)
    is_thin = kernel.shape[-2] <= _HALF_FILLED and strides == ones
    direct = _in_pairs if has_room and is_thin else _direct
    return direct(changed, rows, lax.rev(kernel, range(len(window))).swapaxes(-1, -2))


def _direct(params: Mapping[str, Any], x: Array, kernel: Array) -> Array:
    keys = "window_strides", "padding", "lhs_dilation", "rhs_dilation", "feature_group_count"
    options = {key: params[key] for key in keys}
    space, last = tuple(range(x.ndim - 2)), x.ndim - 1
    layout = (0, last, *(axis + 1 for axis in space))
    numbers = lax.ConvDimensionNumbers(layout, (last, last - 1, *space), layout)
    return lax.conv_general_dilated(
        x, kernel, dimension_numbers=numbers, precision="highest", **options
    )


def _in_pairs(params: Mapping[str, Any], x: Array, kernel: Array) -> Array:
    """A convolution of stride 1, with two neighbouring pixels as one of twice the channels.

    That takes a column of zeros more, which round nothing, but fills the vectors of XLA's kernel.
    """
    *others, (before, after) = params["padding"]
    width, axis = x.shape[-2] + before + after - kernel.shape[-3] + 1, kernel.ndim - 3
    both = [
        jnp.pad(kernel, [ends if i == axis else (0, 0) for i in range(kernel.ndim)])
        for ends in ((0, 1), (1, 0))
    ]
    changed = {
        "padding": [*others, (before, after + width % 2)],
        "window_strides": (1,) * axis + (2,),
    }
    y = _direct({**params, **changed}, x, jnp.concatenate(both, -1))
    return y.reshape(*y.shape[:-2], 2 * y.shape[-2], kernel.shape[-1])[..., :width, :]


def _without_strides(
    x: Array, kernel: Array, strides: Sequence[int], padding: Sequence[tuple[int, int]]
) -> tuple[Array, Array]:
    """The same convolution with each stride's worth of pixels folded into the channels.

    The transpose of a strided convolution would spend most of its time multiplying zeros.
    """
    # A kernel that fits once, as where MATLAB writes a dense layer, folds whole.
    strides = [
        max(taps, stride) if sum(ends) + width - taps < stride else stride
        for width, taps, stride, ends in zip(
            x.shape[1:-1], kernel.shape[:-2], strides, padding, strict=True
        )
    ]
    x_config, kernel_config = [], []
    for width, taps, stride, (before, after) in zip(
        x.shape[1:-1], kernel.shape[:-2], strides, padding, strict=True
    ):
        places, extra = max((before + width + after - taps) // stride + 1, 0), -taps % stride
        x_config.append((before, (places - 1) * stride + taps + extra - before - width, 0))
        kernel_config.append((0, extra, 0))
    none, zero = (0, 0, 0), jnp.zeros((), x.dtype)

    def folded(y: Array, first: int) -> Array:
        last = first + len(strides)
        split = [n for w, s in zip(y.shape[first:last], strides, strict=True) for n in (w // s, s)]
        y = y.reshape(*y.shape[:first], *split, *y.shape[last:])
        within = range(first + 1, first + len(split), 2)
        y = jnp.moveaxis(y, within, range(last, last + len(strides)))
        return lax.collapse(y, last, last + len(strides) + 1)

    x = folded(lax.pad(x, zero, [none, *x_config, none]), 1)
    return x, folded(lax.pad(kernel, zero, [*kernel_config, none, none]), 0)


def _as_shifted_products(x: Array, kernel: Array) -> Array:
    """A convolution of stride 1 without padding, whose transpose is one matrix product.

    XLA's convolutions for CPUs are several times slower than that inside a loop.
    """
    *window, inputs, outputs = kernel.shape
    taps = list(itertools.product(*map(range, window)))
    places = [max(width - w + 1, 0) for width, w in zip(x.shape[1:-1], window, strict=True)]

    def shifted(y: Array, tap: tuple[int, ...]) -> Array:
        return y[:, *(slice(t, t + count) for t, count in zip(tap, places, strict=True))]

    if inputs < outputs:  # copy whichever side has fewer channels
        columns = jnp.concatenate([shifted(x, tap) for tap in taps], -1)
        return jnp.dot(columns, kernel.reshape(-1, outputs), precision="highest")
    weights = jnp.moveaxis(kernel, -2, 0).reshape(inputs, -1)
    parts = jnp.split(jnp.dot(x, weights, precision="highest"), len(taps), axis=-1)
    return reduce(jnp.add, map(shifted, parts, taps))


def _as_products(params: Mapping[str, Any], x: Array, kernel: Array) -> Array:
    patches = windows(
        x,
        0,
        (1, *kernel.shape[:-2], 1),
        (1, *params["window_strides"], 1),
        ((0, 0), *params["padding"], (0, 0)),
        (1, *params["lhs_dilation"], 1),
        (1, *params["rhs_dilation"], 1),
    )
    groups, inputs = params["feature_group_count"], kernel.shape[-2]
    places = patches[0].shape[:-1]
    columns = jnp.concatenate([p.reshape(*places, groups, inputs) for p in patches], axis=-1)
    weights = kernel.reshape(len(patches) * inputs, groups, -1)
    y = jnp.einsum("...gi,igo->...go", columns, weights, precision="highest")
    return y.reshape(*places, kernel.shape[-1])
