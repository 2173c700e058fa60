"""Convolution and pooling."""

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
from jax import lax

from .base import Operator, Tensor, Unsupported
from .layers import per_channel
from .shapes import take_range

Ints = Sequence[int]

_DISPUTED = "is a case on which ONNX and onnxruntime disagree"


class Axis(NamedTuple):
    """How a window moves along one spatial axis.

    `overhang` is how far the last window reaches past the padding, which `ceil_mode` allows.
    """

    size: int
    kernel: int
    stride: int
    dilation: int
    before: int
    after: int
    overhang: int
    windows: int


def _axes(
    x: Tensor, kernel: Ints, strides: Ints, dilations: Ints, pads: Ints, auto_pad: str, ceil: int
) -> list[Axis]:
    rank = x.ndim - 2
    if auto_pad not in ("NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER"):
        raise Unsupported(f"auto_pad={auto_pad} is not supported")
    if auto_pad != "NOTSET" and any(pads):
        raise ValueError("it has both auto_pad and pads")
    if auto_pad == "VALID" and ceil:
        raise Unsupported(f"ceil_mode with auto_pad=VALID {_DISPUTED}")
    strides, dilations, pads = (
        strides or [1] * rank,
        dilations or [1] * rank,
        pads or [0] * 2 * rank,
    )
    if min(*kernel, *strides, *dilations) < 1 or min(pads) < 0:
        raise ValueError("its kernel, strides and dilations must be positive, and no pad negative")

    axes = []
    for size, k, stride, dilation, before, after in zip(
        x.shape[2:], kernel, strides, dilations, pads[:rank], pads[rank:], strict=True
    ):
        span = (k - 1) * dilation + 1
        if auto_pad.startswith("SAME"):
            total = (-(-size // stride) - 1) * stride + span - size
            if total < -1:  # Runtimes differ on whether such a negative padding shifts the windows.
                raise Unsupported(f"auto_pad={auto_pad} with strides this large is not supported")
            total = max(total, 0)
            before = total // 2 if auto_pad == "SAME_UPPER" else total - total // 2
            after = total - before
        room = size + before + after - span
        windows = (-(-room // stride) if ceil else room // stride) + 1
        if ceil and (windows - 1) * stride >= size + before:
            windows -= 1  # No window starts in the padding at the end.
        if windows < 1:
            raise ValueError(f"a window of {span} does not fit an axis of {size}")
        overhang = max((windows - 1) * stride - room, 0)
        axes.append(Axis(size, k, stride, dilation, before, after, overhang, windows))
    return axes


def conv(
    x: Tensor,
    weights: Tensor,
    bias: Tensor = None,
    *,
    auto_pad: str = "NOTSET",
    dilations: Ints = (),
    group: int = 1,
    kernel_shape: Ints = (),
    pads: Ints = (),
    strides: Ints = (),
) -> Tensor:
    if kernel_shape and tuple(kernel_shape) != weights.shape[2:]:
        raise ValueError(f"kernel_shape {kernel_shape} is not that of the weights {weights.shape}")
    axes = _axes(x, weights.shape[2:], strides, dilations, pads, auto_pad, ceil=0)
    y = lax.conv_general_dilated(
        x,
        weights,
        window_strides=[axis.stride for axis in axes],
        padding=[(axis.before, axis.after) for axis in axes],
        rhs_dilation=[axis.dilation for axis in axes],
        feature_group_count=group,
    )
    return y if bias is None else y + per_channel(bias, y)


def conv_transpose(
    x: Tensor,
    weights: Tensor,
    bias: Tensor = None,
    *,
    auto_pad: str = "NOTSET",
    dilations: Ints = (),
    group: int = 1,
    kernel_shape: Ints = (),
    output_padding: Ints = (),
    output_shape: Ints = (),
    pads: Ints = (),
    strides: Ints = (),
) -> Tensor:
    """A convolution of the input, spread out by the strides, with the kernel turned around."""
    rank, kernel = x.ndim - 2, weights.shape[2:]
    if kernel_shape and tuple(kernel_shape) != kernel:
        raise ValueError(f"kernel_shape {kernel_shape} is not that of the weights {weights.shape}")
    if auto_pad not in ("NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER"):
        raise Unsupported(f"auto_pad={auto_pad} is not supported")
    strides, dilations = strides or [1] * rank, dilations or [1] * rank
    pads, output_padding = pads or [0] * 2 * rank, output_padding or [0] * rank
    if min(*strides, *dilations) < 1 or min(*pads, *output_padding) < 0:
        raise ValueError("its strides and dilations must be positive, and no pad negative")
    padding = []
    for i, size in enumerate(x.shape[2:]):
        reach, before, after = (kernel[i] - 1) * dilations[i], pads[i], pads[rank + i]
        if output_shape or auto_pad.startswith("SAME"):
            wanted = output_shape[i - rank] if output_shape else size * strides[i]
            total = (size - 1) * strides[i] + reach + 1 + output_padding[i] - wanted
            if total < 0 and not output_shape:
                raise Unsupported(f"auto_pad={auto_pad} with strides this large {_DISPUTED}")
            before = max(total // 2 if auto_pad == "SAME_UPPER" else total - total // 2, 0)
            after = total - before
        padding.append((reach - before, reach - after + output_padding[i]))
    grouped = weights.reshape(group, -1, *weights.shape[1:]).swapaxes(1, 2)
    y = lax.conv_general_dilated(
        x,
        lax.rev(grouped.reshape(-1, *grouped.shape[2:]), tuple(range(2, x.ndim))),
        window_strides=[1] * rank,
        # XLA gets a negative padding wrong on the CPU, so the result is cropped instead.
        padding=[(max(before, 0), max(after, 0)) for before, after in padding],
        lhs_dilation=strides,
        rhs_dilation=dilations,
        feature_group_count=group,
    )
    for axis, (before, after) in enumerate(padding, 2):
        if min(before, after) < 0:
            y = take_range(y, axis, range(max(-before, 0), y.shape[axis] + min(after, 0)))
    return y if bias is None else y + per_channel(bias, y)


def _pool(
    x: Tensor, start: float, combine: Callable[..., Tensor], axes: list[Axis], auto_pad: str
) -> Tensor:
    if auto_pad.startswith("SAME") and any(axis.dilation > 1 for axis in axes):
        raise Unsupported(f"dilations with auto_pad={auto_pad} {_DISPUTED}")
    if any(max(axis.before, axis.after) >= axis.kernel for axis in axes):
        raise Unsupported("padding as large as the kernel is not supported")
    y = lax.reduce_window(
        x,
        start,
        combine,
        window_dimensions=(1, 1, *(axis.kernel for axis in axes)),
        window_strides=(1, 1, *(axis.stride for axis in axes)),
        padding=((0, 0), (0, 0), *((axis.before, axis.after + axis.overhang) for axis in axes)),
        window_dilation=(1, 1, *(axis.dilation for axis in axes)),
    )
    assert y.shape[2:] == tuple(axis.windows for axis in axes)
    return y


def max_pool(
    x: Tensor,
    *,
    kernel_shape: Ints,
    auto_pad: str = "NOTSET",
    ceil_mode: int = 0,
    dilations: Ints = (),
    pads: Ints = (),
    storage_order: int = 0,
    strides: Ints = (),
) -> Tensor:
    """`storage_order` concerns the second output only, which is refused if it is used."""
    axes = _axes(x, kernel_shape, strides, dilations, pads, auto_pad, ceil_mode)
    return _pool(x, -math.inf, lax.max, axes, auto_pad)


def average_pool(
    x: Tensor,
    *,
    kernel_shape: Ints,
    auto_pad: str = "NOTSET",
    ceil_mode: int = 0,
    count_include_pad: int = 0,
    dilations: Ints = (),
    pads: Ints = (),
    strides: Ints = (),
) -> Tensor:
    axes = _axes(x, kernel_shape, strides, dilations, pads, auto_pad, ceil_mode)
    if count_include_pad and any(axis.overhang and axis.dilation > 1 for axis in axes):
        raise Unsupported(f"dilations with ceil_mode and count_include_pad {_DISPUTED}")
    total = _pool(x, 0.0, lax.add, axes, auto_pad)
    counts = np.ones((1, 1), np.float32)
    for axis in axes:
        first, end = (-axis.before, axis.size + axis.after) if count_include_pad else (0, axis.size)
        starts = np.arange(axis.windows) * axis.stride - axis.before
        skipped = np.maximum(-((starts - first) // axis.dilation), 0)
        reached = np.minimum(-((starts - end) // axis.dilation), axis.kernel)
        counts = np.multiply.outer(counts, (reached - skipped).astype(np.float32))
    return total / (float(counts.max()) if counts.min() == counts.max() else counts)


OPERATORS = {
    "AveragePool": Operator(average_pool),
    "Conv": Operator(conv),
    "ConvTranspose": Operator(conv_transpose),
    "MaxPool": Operator(max_pool),
}
