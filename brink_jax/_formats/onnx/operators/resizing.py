"""Resize and Upsample, as a constant linear map along each axis.

Places are worked out in float32, as onnxruntime does. Which entry is the nearest can hang on how a
tie rounds, which ONNX leaves open, so onnxruntime itself is asked.
"""

import functools
import math
from collections.abc import Sequence

import jax.numpy as jnp
import numpy as np
import onnx

from ..engines import open_engine
from .base import Operator, Tensor, Unsupported, check_elements, ints, namespace, place

Given = np.ndarray | None


def _places(size: int, length: int, scale: np.float32, transformation: str) -> np.ndarray:
    """Where in an axis of `size` each of the `length` new entries lies."""
    new = np.arange(length, dtype=np.float32)
    centred = (new + 0.5) / scale - 0.5
    match transformation:
        case "half_pixel":
            return centred
        case "pytorch_half_pixel":
            return centred if length > 1 else new
        case "half_pixel_symmetric":
            offset = size / 2 * (1 - length / (scale * size))
            return (offset + (new.astype(np.float64) + 0.5) / scale - 0.5).astype(np.float32)
        case "asymmetric":
            return new / scale
        case "tf_half_pixel_for_nn":
            return (new + 0.5) / scale
        case "align_corners":
            return new * (size - 1) / max(length - 1, 1)
    raise Unsupported(f"coordinate_transformation_mode={transformation} is not supported")


def _weights(
    size: int, at: np.ndarray, stretch: float, cubic: float | None, inside_only: bool
) -> np.ndarray:
    """A row of weights for each place. Antialiasing widens the kernel by `stretch`."""
    reach = int(np.ceil((1 if cubic is None else 2) * stretch))
    check_elements([len(at), max(size, 2 * reach)])
    taps = np.floor(at).astype(np.int64)[:, None] + np.arange(1 - reach, reach + 1)
    d = np.abs(taps - at[:, None]) / stretch
    if cubic is None:
        kernel = np.maximum(1 - d, 0)
    else:  # Keys's kernel.
        near, far = ((cubic + 2) * d - cubic - 3) * d * d + 1, cubic * (d - 1) * (d - 2) ** 2
        kernel = np.where(d <= 1, near, np.where(d < 2, far, 0))
    if inside_only:
        kernel *= (taps >= 0) & (taps < size)
    rows = np.zeros((len(at), size))
    np.add.at(rows, (np.arange(len(at))[:, None], taps.clip(0, size - 1)), kernel)
    return (rows / rows.sum(1, keepdims=True)).astype(np.float32)


def _targets(
    old: list[int], scales: Given, sizes: Given, policy: str
) -> tuple[list[int], np.ndarray]:
    """The new length and the scale of each axis."""
    before = np.array(old, np.float32)
    if sizes is None or not sizes.size:
        if scales is None or scales.shape != before.shape or not (scales > 0).all():
            raise ValueError("it needs a positive scale, or a size, for each axis")
        return [int(length) for length in scales.astype(np.float32) * before], scales
    if sizes.shape != before.shape:
        raise ValueError("it needs a size for each axis")
    scales = sizes.astype(np.float32) / before
    if policy == "stretch":
        return ints(sizes), scales
    scales[:] = {"not_larger": np.min, "not_smaller": np.max}[policy](scales)
    return [int(length + 0.5) for length in scales * before], scales


@functools.lru_cache(maxsize=256)
def _nearest(
    shape: tuple[int, ...], target: tuple[float, ...], attributes: tuple[tuple[str, str], ...]
) -> list[np.ndarray]:
    """The entries that onnxruntime picks along each axis, found by resizing their numbers.

    `target` has sizes if it has integers, and else scales. Opset 10 has no attributes.
    """
    is_sized, helper = isinstance(target[0], int), onnx.helper
    names = ["x", *[""] * (bool(attributes) + is_sized), "target"]
    graph = helper.make_graph(
        [helper.make_node("Resize", names, ["y"], **dict(attributes))],  # type: ignore[arg-type]
        "nearest",
        [helper.make_tensor_value_info("x", onnx.TensorProto.INT32, shape)],
        [onnx.ValueInfoProto(name="y")],
        [onnx.numpy_helper.from_array(np.array(target, "i8" if is_sized else "f4"), "target")],
    )
    opsets = [helper.make_opsetid("", 19 if attributes else 10)]
    run = open_engine(helper.make_model(graph, opset_imports=opsets), ["y"])
    (numbers,) = run({"x": np.arange(math.prod(shape), dtype=np.int32).reshape(shape)})
    lines = [np.moveaxis(numbers, i, -1)[(0,) * (len(shape) - 1)] for i in range(len(shape))]
    return [np.unravel_index(line, shape)[i].astype(np.int32) for i, line in enumerate(lines)]


def resize(
    x: Tensor,
    roi: Given = None,
    scales: Given = None,
    sizes: Given = None,
    *,
    mode: str = "nearest",
    coordinate_transformation_mode: str = "half_pixel",
    nearest_mode: str = "round_prefer_floor",
    cubic_coeff_a: float = -0.75,
    exclude_outside: int = 0,
    extrapolation_value: float = 0.0,
    antialias: int = 0,
    axes: Sequence[int] = (),
    keep_aspect_ratio_policy: str = "stretch",
    opset: int,
) -> Tensor:
    """`roi` and `extrapolation_value` concern tf_crop_and_resize only, which is refused."""
    if opset < 11:
        scales, coordinate_transformation_mode = roi, "asymmetric"
    if mode not in ("nearest", "linear", "cubic"):
        raise Unsupported(f"mode={mode} is not supported")
    chosen = [place(axis, x.ndim) for axis in axes or range(x.ndim)]
    old = [x.shape[axis] for axis in chosen]
    lengths, factors = _targets(old, scales, sizes, keep_aspect_ratio_policy)
    changes = [
        change
        for change in zip(chosen, old, lengths, factors, strict=True)
        if change[1] != change[2] or change[3] != 1
    ]
    if any(size == length for _, size, length, _ in changes):
        raise Unsupported(
            "a scale that changes no size is a case on which ONNX and onnxruntime disagree"
        )
    check_elements([x.size // math.prod(old), *lengths])
    if mode == "nearest":
        if coordinate_transformation_mode == "tf_crop_and_resize":
            raise Unsupported("coordinate_transformation_mode=tf_crop_and_resize is not supported")
        attributes = {
            "coordinate_transformation_mode": coordinate_transformation_mode,
            "nearest_mode": nearest_mode,
            "keep_aspect_ratio_policy": keep_aspect_ratio_policy,
        }
        is_sized = sizes is not None and sizes.size > 0
        target = tuple(np.ravel(sizes if is_sized else factors).tolist())  # type: ignore[arg-type]
        picks = _nearest(tuple(old), target, tuple(attributes.items()) if opset >= 11 else ())
        for axis, size, nearest in zip(chosen, old, picks, strict=True):
            if not np.array_equal(nearest, np.arange(size)):
                x = namespace(x).take(x, nearest, axis, mode="clip")
        return x
    for axis, size, length, scale in changes:
        check_elements([x.size // size, length])
        at = _places(size, length, np.float32(scale), coordinate_transformation_mode)
        if x.dtype.kind != "f":
            raise Unsupported("interpolating integers is not supported")
        stretch = max(1 / float(scale), 1) if antialias else 1
        cubic = cubic_coeff_a if mode == "cubic" else None
        rows = _weights(size, at.astype(np.float64), stretch, cubic, bool(exclude_outside))
        x = jnp.moveaxis(jnp.tensordot(x, rows.astype(x.dtype), (axis, 1)), -1, axis)
    return x


def upsample(
    x: Tensor, given: Given = None, *, mode: str = "nearest", scales: Sequence[float] = ()
) -> Tensor:
    """The scales are an attribute before opset 9."""
    return resize(x, np.array(scales if given is None else given, np.float32), mode=mode, opset=10)


OPERATORS = {
    "Resize": Operator(resize, static=(1, 2, 3)),
    "Upsample": Operator(upsample, static=(1,)),
}
