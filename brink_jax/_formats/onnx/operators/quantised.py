"""Quantisation to 8 bits, in QDQ form. A program holds the levels as whole float32s.

onnxruntime fuses the nodes around a layer into a kernel on integers. That computes the same real
number before it rounds to a level, but by other float operations, on terms as large as the largest
level. So near a tie it may give the other level, and each operator here has slack for that.
"""

import jax.numpy as jnp
import numpy as np
import onnx

from .base import Operator, Tensor, Unsupported, place

#: A fused kernel rounds at most 8 times: thrice for its scale, once for its bias's scale, and for
#: a conversion, a product and two sums. This is twice that.
_ROUNDINGS = 16


def quantize_linear(
    x: Tensor,
    scale: np.ndarray,
    zero: np.ndarray | None = None,
    *,
    axis: int = 1,
    saturate: int = 1,
    block_size: int = 0,
    output_dtype: int = 0,
) -> Tensor:
    """`saturate` concerns 8-bit floats only, which are refused."""
    dtype = onnx.helper.tensor_dtype_to_np_dtype(output_dtype or onnx.TensorProto.UINT8)
    dtype = dtype if zero is None else zero.dtype
    if dtype.name not in ("int8", "uint8") or x.dtype != np.float32:
        raise Unsupported(f"quantising {x.dtype} to {dtype} is not supported")
    step, offset = _along(x, scale, zero, axis, block_size)
    levels = jnp.round(jnp.asarray(x) / step + _slack(256)) + offset
    return jnp.clip(levels, float(np.iinfo(dtype).min), float(np.iinfo(dtype).max))


def dequantize_linear(
    x: Tensor,
    scale: np.ndarray,
    zero: np.ndarray | None = None,
    *,
    axis: int = 1,
    block_size: int = 0,
    largest: int = 256,
) -> Tensor:
    """`largest` bounds the size of the levels, and is from the importer."""
    if x.dtype != np.float32:
        raise Unsupported(f"levels of {x.dtype} that depend on the input are not supported")
    step, offset = _along(x, scale, zero, axis, block_size)
    return (jnp.asarray(x) - offset + _slack(largest)) * step


def _slack(largest: int) -> Tensor:
    """Zero, to which the verifier allows the error of `_ROUNDINGS` roundings of `largest`."""
    # An array is a weight to the verifier. A number would be a literal, which it folds exactly.
    size = jnp.asarray(np.full(1, _ROUNDINGS * largest, np.float32)).reshape(())
    # Clipping also ends the verifier's chain of sums, which would count `size` in later terms.
    reach = _ROUNDINGS * largest * 2.0**-24
    return jnp.clip(size * 1.0 - size, -reach, reach)


def _along(
    x: Tensor, scale: np.ndarray, zero: np.ndarray | None, axis: int, block_size: int
) -> tuple[np.ndarray, np.ndarray]:
    """The scale and the zero point, for the whole tensor or along one of its axes."""
    if block_size or scale.dtype != np.float32:
        raise Unsupported("only float32 scales, for a tensor or an axis, are supported")
    if not (np.isfinite(scale) & (scale >= np.finfo(np.float32).tiny)).all():
        raise Unsupported("its scale is no positive normal number")
    shape = [1] * x.ndim
    if scale.size > 1:
        shape[place(axis, x.ndim)] = -1
    offset = np.zeros_like(scale) if zero is None else zero.astype(np.float32)
    return scale.reshape(shape), offset.reshape(shape)


OPERATORS = {
    "DequantizeLinear": Operator(dequantize_linear, static=(1, 2)),
    "QuantizeLinear": Operator(quantize_linear, static=(1, 2)),
}
