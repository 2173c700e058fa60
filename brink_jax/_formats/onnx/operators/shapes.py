"""Operators that make constants, or move values without changing them."""

import math
from collections.abc import Sequence

import jax
import numpy as np

from .base import Operator, Tensor, Unsupported, check_elements, ints, namespace, place

Ints = Sequence[int]
Given = np.ndarray | None


def constant(
    *,
    value: Given = None,
    value_float: float | None = None,
    value_floats: Sequence[float] | None = None,
    value_int: int | None = None,
    value_ints: Ints | None = None,
) -> np.ndarray:
    floats = [np.array(v, np.float32) for v in (value_float, value_floats) if v is not None]
    wholes = [np.array(v, np.int64) for v in (value_int, value_ints) if v is not None]
    (only,) = floats + wholes + ([] if value is None else [value])
    return only


def constant_of_shape(sizes: np.ndarray, *, value: Given = None) -> np.ndarray:
    check_elements(ints(sizes))
    return np.full(ints(sizes), np.float32(0) if value is None else value.reshape(()))


def arange(start: np.ndarray, limit: np.ndarray, delta: np.ndarray) -> np.ndarray:
    ends = [value.item() for value in (start, limit, delta)]
    if not all(float(value).is_integer() for value in ends) or (
        start.dtype.kind != "i" and max(map(abs, ends)) > 2**24
    ):
        raise Unsupported("a range whose steps round is not supported")
    values = range(*map(int, ends))
    check_elements([len(values)])
    return np.arange(values.start, values.stop, values.step).astype(start.dtype)


def shape(x: Tensor, *, start: int = 0, end: int | None = None) -> np.ndarray:
    return np.array(x.shape[start:end], np.int64)


def reshape(x: Tensor, sizes: np.ndarray, *, allowzero: int = 0) -> Tensor:
    if min(ints(sizes), default=0) < -1:
        raise ValueError(f"{ints(sizes)} is not a shape")
    return x.reshape([n or (0 if allowzero else x.shape[i]) for i, n in enumerate(ints(sizes))])


def flatten(x: Tensor, *, axis: int = 1) -> Tensor:
    axis = axis if axis == x.ndim else place(axis, x.ndim)
    return x.reshape(math.prod(x.shape[:axis]), math.prod(x.shape[axis:]))


def squeeze(x: Tensor, given: Given = None, *, axes: Ints = ()) -> Tensor:
    return x.squeeze(tuple(ints(axes if given is None else given)) or None)


def unsqueeze(x: Tensor, given: Given = None, *, axes: Ints = ()) -> Tensor:
    return namespace(x).expand_dims(x, tuple(ints(axes if given is None else given)))


def transpose(x: Tensor, *, perm: Ints | None = None) -> Tensor:
    return namespace(x).transpose(x, perm)


def concat(*xs: Tensor, axis: int) -> Tensor:
    return namespace(*xs).concatenate(xs, axis)


def take_range(x: Tensor, axis: int, indices: range) -> Tensor:
    """Evenly spaced entries of one axis, by `slice` and `rev`, where indexing may emit `gather`."""
    if not isinstance(x, jax.Array):
        return np.take(x, np.array(indices, np.int64), axis)
    if not indices:
        return jax.lax.slice_in_dim(x, 0, 0, axis=axis)
    low, high = sorted((indices[0], indices[-1]))
    y = jax.lax.slice_in_dim(x, low, high + 1, min(abs(indices.step), high + 1), axis)
    return y if indices.step > 0 else jax.lax.rev(y, (axis,))


def split(
    x: Tensor,
    given: Given = None,
    *,
    axis: int = 0,
    split: Ints = (),
    num_outputs: int | None = None,
    outputs: int,
) -> list[Tensor]:
    axis = place(axis, x.ndim)
    length, sizes = x.shape[axis], ints(split if given is None else given)
    if not sizes:
        each = -(-length // outputs)
        sizes = [each] * (outputs - 1) + [length - each * (outputs - 1) if num_outputs else each]
    if sum(sizes) != length or min(sizes) < 0 or {len(sizes), num_outputs or outputs} != {outputs}:
        raise ValueError(f"{sizes} does not cut {length} entries into {outputs} parts")
    ends = np.cumsum(sizes).tolist()
    return [take_range(x, axis, range(end - n, end)) for n, end in zip(sizes, ends, strict=True)]


def slice_(
    x: Tensor,
    given_starts: Given = None,
    given_ends: Given = None,
    given_axes: Given = None,
    steps: Given = None,
    *,
    starts: Ints = (),
    ends: Ints = (),
    axes: Ints = (),
) -> Tensor:
    starts = ints(starts if given_starts is None else given_starts)
    ends = ints(ends if given_ends is None else given_ends)
    axes = ints(axes if given_axes is None else given_axes) or range(len(starts))
    strides = [1] * len(starts) if steps is None else ints(steps)
    for start, end, axis, step in zip(starts, ends, axes, strides, strict=True):
        axis = place(axis, x.ndim)
        if step < 0 and end >= 2**31 - 1:  # onnxruntime runs these to the front, and ONNX does not.
            raise Unsupported(f"a backward slice that ends at {end} is not supported")
        # Unlike Python, ONNX clamps a start before the front to the first entry.
        x = take_range(x, axis, range(x.shape[axis])[max(start, -x.shape[axis]) : end : step])
    return x


def expand(x: Tensor, sizes: np.ndarray) -> Tensor:
    return namespace(x).broadcast_to(x, np.broadcast_shapes(x.shape, tuple(ints(sizes))))


def tile(x: Tensor, repeats: np.ndarray) -> Tensor:
    pairs = list(zip(ints(repeats), x.shape, strict=True))
    spread = x.reshape([n for size in x.shape for n in (1, size)])
    repeated = namespace(x).broadcast_to(spread, [n for pair in pairs for n in pair])
    return repeated.reshape([times * size for times, size in pairs])


def depth_to_space(x: Tensor, *, blocksize: int, mode: str = "DCR") -> Tensor:
    n, _, height, width = x.shape
    if mode == "DCR":
        x = x.reshape(n, blocksize, blocksize, -1, height, width).transpose(0, 3, 4, 1, 5, 2)
    elif mode == "CRD":
        x = x.reshape(n, -1, blocksize, blocksize, height, width).transpose(0, 1, 4, 2, 5, 3)
    else:
        raise Unsupported(f"mode={mode} is not supported")
    return x.reshape(n, -1, height * blocksize, width * blocksize)


def space_to_depth(x: Tensor, *, blocksize: int, mode: str = "DCR") -> Tensor:
    n, channels, height, width = x.shape
    x = x.reshape(n, channels, height // blocksize, blocksize, width // blocksize, blocksize)
    x = x.transpose({"DCR": (0, 3, 5, 1, 2, 4), "CRD": (0, 1, 3, 5, 2, 4)}[mode])
    return x.reshape(n, -1, *x.shape[4:])


def pad(
    x: Tensor,
    given: Given = None,
    fill: Given = None,
    axes: Given = None,
    *,
    mode: str = "constant",
    pads: Ints = (),
    value: float = 0.0,
) -> Tensor:
    if mode not in ("constant", "edge", "reflect", "wrap"):
        raise Unsupported(f"mode={mode} is not supported")
    pads = ints(pads if given is None else given)
    chosen = range(x.ndim) if axes is None else [place(axis, x.ndim) for axis in ints(axes)]
    widths = [(0, 0)] * x.ndim
    for axis, before, after in zip(chosen, pads[: len(chosen)], pads[len(chosen) :], strict=True):
        start, end = max(-before, 0), x.shape[axis] + min(after, 0)
        if start > end:
            raise Unsupported("cropping more than an axis holds is not supported")
        if min(before, after) < 0:
            x = take_range(x, axis, range(start, end))
        # Each repetition of the axis would be traced as a copy.
        if mode != "constant" and max(before, after) > 16 * x.shape[axis]:
            raise Unsupported(f"mode={mode} with padding this wide is not supported")
        widths[axis] = (max(before, 0), max(after, 0))
    if not any(map(any, widths)):
        return x
    if mode != "constant":
        return namespace(x).pad(x, widths, mode)
    filler = np.array(value if fill is None or not fill.size else fill.item(), x.dtype)
    if isinstance(x, jax.Array):
        return jax.lax.pad(x, filler, [(before, after, 0) for before, after in widths])
    return np.pad(x, widths, constant_values=filler)


OPERATORS = {
    "Concat": Operator(concat, exact=True),
    "Constant": Operator(constant, exact=True),
    "ConstantOfShape": Operator(constant_of_shape, static=(0,), exact=True),
    "DepthToSpace": Operator(depth_to_space, exact=True),
    "Expand": Operator(expand, static=(1,), exact=True),
    "Flatten": Operator(flatten, exact=True),
    "Pad": Operator(pad, static=(1, 2, 3), exact=True),
    "Range": Operator(arange, static=(0, 1, 2), exact=True),
    "Reshape": Operator(reshape, static=(1,), exact=True),
    "Shape": Operator(shape, exact=True),
    "Size": Operator(lambda x: np.array(math.prod(x.shape), np.int64), exact=True),
    "Slice": Operator(slice_, static=(1, 2, 3, 4), exact=True),
    "SpaceToDepth": Operator(space_to_depth, exact=True),
    "Split": Operator(split, static=(1,), exact=True),
    "Squeeze": Operator(squeeze, static=(1,), exact=True),
    "Tile": Operator(tile, static=(1,), exact=True),
    "Transpose": Operator(transpose, exact=True),
    "Unsqueeze": Operator(unsqueeze, static=(1,), exact=True),
}
