"""Resize and Upsample, as a constant linear map along each axis.

Which entry is the nearest can hang on how a tie rounds, and so can the last bits of a weight. ONNX
leaves both open, so the maps are read from onnxruntime, by resizing a small array there.
"""

import functools
import math
from collections.abc import Sequence
from typing import Any

import jax.numpy as jnp
import numpy as np
import onnx

from ..engines import open_engine
from .base import Operator, Tensor, Unsupported, check_elements, ints, namespace, place

Given = np.ndarray | None
#: Sizes if they are integers, and else scales.
Target = tuple[float, ...]
#: A node's attributes. Only one of opset 10 has no more than its mode.
Attributes = tuple[tuple[str, Any], ...]


def _resized(x: np.ndarray, target: Target, attributes: Attributes) -> np.ndarray:
    is_sized, is_old, helper = isinstance(target[0], int), len(attributes) == 1, onnx.helper
    left_out = [] if is_old else ["", ""] if is_sized else [""]
    graph = helper.make_graph(
        [helper.make_node("Resize", ["x", *left_out, "target"], ["y"], **dict(attributes))],
        "resize",
        [helper.make_tensor_value_info("x", helper.np_dtype_to_tensor_dtype(x.dtype), x.shape)],
        [onnx.ValueInfoProto(name="y")],
        [onnx.numpy_helper.from_array(np.array(target, "i8" if is_sized else "f4"), "target")],
    )
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 10 if is_old else 19)])
    return open_engine(model, ["y"])({"x": x})[0]


@functools.lru_cache(maxsize=256)
def _nearest(shape: tuple[int, ...], target: Target, attributes: Attributes) -> list[np.ndarray]:
    """The entries that are picked along each axis."""
    numbers = np.arange(math.prod(shape), dtype=np.int32).reshape(shape)
    picked, rank = _resized(numbers, target, attributes), len(shape)
    lines = [np.moveaxis(picked, axis, -1)[(0,) * (rank - 1)] for axis in range(rank)]
    return [np.unravel_index(line, shape)[i].astype(np.int32) for i, line in enumerate(lines)]


@functools.lru_cache(maxsize=256)
def _weights(size: int, target: float, attributes: Attributes) -> np.ndarray:
    """Row i is what entry i of an axis adds to each new entry."""
    check_elements([size, size])
    unchanged = size if isinstance(target, int) else 1.0
    return _resized(np.eye(size, dtype=np.float32), (unchanged, target), attributes)


def _targets(
    old: list[int], scales: Given, sizes: Given, policy: str
) -> tuple[list[int], np.ndarray]:
    """The new length and the scale of each axis."""
    before = np.array(old, np.float32)
    if sizes is None:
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
    if mode not in ("nearest", "linear", "cubic"):
        raise Unsupported(f"mode={mode} is not supported")
    if coordinate_transformation_mode == "tf_crop_and_resize":
        raise Unsupported("coordinate_transformation_mode=tf_crop_and_resize is not supported")
    attributes: Attributes = (("mode", mode),)
    if opset < 11:
        scales = roi
    else:
        attributes += (
            ("coordinate_transformation_mode", coordinate_transformation_mode),
            ("nearest_mode", nearest_mode),
            ("cubic_coeff_a", cubic_coeff_a),
            ("exclude_outside", exclude_outside),
            ("antialias", antialias),
            ("keep_aspect_ratio_policy", keep_aspect_ratio_policy),
        )
    sizes = sizes if sizes is not None and sizes.size else None
    chosen = [place(axis, x.ndim) for axis in axes or range(x.ndim)]
    old = [x.shape[axis] for axis in chosen]
    lengths, scales = _targets(old, scales, sizes, keep_aspect_ratio_policy)
    check_elements([x.size // max(math.prod(old), 1), *map(max, old, lengths)])
    if any(a == b and scale != 1 for a, b, scale in zip(old, lengths, scales, strict=True)):
        raise Unsupported(
            "a scale that changes no size is a case on which ONNX and onnxruntime disagree"
        )
    target = tuple((scales if sizes is None else sizes).tolist())
    changed = [i for i, size in enumerate(old) if size != lengths[i]]
    if mode == "nearest":
        for i in changed:
            picks = _nearest(tuple(old), target, attributes)[i]
            x = namespace(x).take(x, picks, chosen[i], mode="clip")
        return x
    if x.dtype.kind != "f":
        raise Unsupported("interpolating integers is not supported")
    if sizes is not None and keep_aspect_ratio_policy != "stretch":
        raise Unsupported("interpolating with a kept aspect ratio is not supported")
    for i in changed:
        weights = _weights(old[i], target[i], attributes).astype(x.dtype)
        x = jnp.moveaxis(jnp.tensordot(x, weights, (chosen[i], 0)), -1, chosen[i])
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
