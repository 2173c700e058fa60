"""Matrix products, normalisation, softmax and reductions."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from .base import Operator, Tensor, Unsupported, align, ints, namespace, place, refuse_training
from .shapes import take_range


def einsum(*xs: Tensor, equation: str) -> Tensor:
    """Operands are multiplied in their order, and not in one that is searched for."""
    path: list[tuple[int, ...]] = [(0, 1)] if len(xs) > 1 else [(0,)]
    path += [(0, last) for last in range(len(xs) - 2, 0, -1)]  # A product goes to the end.
    return jnp.einsum(equation.replace(" ", ""), *xs, optimize=path)


def matmul(a: Tensor, b: Tensor) -> Tensor:
    if b.ndim <= 2:
        return lax.dot_general(a, b, (((a.ndim - 1,), (0,)), ((), ())))
    return jnp.matmul(*align(a, b)) if a.ndim > 1 else jnp.einsum("k,...kn->...n", a, b)


def gemm(
    a: Tensor,
    b: Tensor,
    c: Tensor = None,
    *,
    alpha: float = 1.0,
    beta: float = 1.0,
    transA: int = 0,
    transB: int = 0,
) -> Tensor:
    if a.ndim < 1 or b.ndim != 2:
        raise ValueError(f"cannot multiply the shapes {a.shape} and {b.shape}")
    inner = a.ndim - (2 if transA and a.ndim > 1 else 1)
    y = lax.dot_general(a, b, (((inner,), (1 if transB else 0,)), ((), ())))
    y = y if alpha == 1 else alpha * y
    if c is None or beta == 0:
        return y
    return y + jnp.broadcast_to(c if beta == 1 else beta * c, y.shape)


def per_channel(values: Tensor, like: Tensor) -> Tensor:
    return values.reshape((1, like.shape[1]) + (1,) * (like.ndim - 2))


def batch_normalization(
    x: Tensor,
    scale: Tensor,
    bias: Tensor,
    mean: Tensor,
    variance: Tensor,
    *,
    epsilon: float = 1e-5,
    momentum: float = 0.9,
    spatial: int = 1,
    training_mode: int = 0,
    outputs: int,
) -> Tensor:
    """`momentum` acts in training only, which old opsets mark by having more outputs."""
    if training_mode or outputs > 1:
        refuse_training()
    if spatial != 1:
        raise Unsupported("spatial=0 is not supported")
    scale, bias, mean, variance = (per_channel(v, x) for v in (scale, bias, mean, variance))
    return (x - mean) / jnp.sqrt(variance + epsilon) * scale + bias


def _standardize(x: Tensor, first_axis: int, epsilon: float) -> Tensor:
    axes = tuple(range(first_axis, x.ndim))
    deviation = x - jnp.mean(x, axes, keepdims=True)
    return deviation * lax.rsqrt(jnp.mean(deviation**2, axes, keepdims=True) + epsilon)


def _check_stash(stash_type: int) -> None:
    if stash_type != 1:
        raise Unsupported(f"stash_type={stash_type} is not supported")


def layer_normalization(
    x: Tensor,
    scale: Tensor,
    bias: Tensor = None,
    *,
    axis: int = -1,
    epsilon: float = 1e-5,
    stash_type: int = 1,
) -> Tensor:
    _check_stash(stash_type)
    y = _standardize(x, place(axis, x.ndim), epsilon) * align(x, scale)[1]
    return y if bias is None else y + align(x, bias)[1]


def rms_normalization(
    x: Tensor, scale: Tensor, *, axis: int = -1, epsilon: float = 1e-5, stash_type: int = 1
) -> Tensor:
    _check_stash(stash_type)
    axes = tuple(range(place(axis, x.ndim), x.ndim))
    return x * lax.rsqrt(jnp.mean(x**2, axes, keepdims=True) + epsilon) * align(x, scale)[1]


def lp_normalization(x: Tensor, *, axis: int = -1, p: int = 2) -> Tensor:
    """Zeros stay zeros."""
    norm = {1: _l1, 2: _l2}[p](x, axis=axis, keepdims=True)
    return x / jnp.where(norm == 0, 1, norm)


def local_response_normalization(
    x: Tensor, *, size: int, alpha: float = 1e-4, beta: float = 0.75, bias: float = 1.0
) -> Tensor:
    rest = x.ndim - 2
    padding = [(0, 0), ((size - 1) // 2, size // 2)] + [(0, 0)] * rest
    total = lax.reduce_window(x**2, 0.0, lax.add, (1, size) + (1,) * rest, (1,) * x.ndim, padding)
    return x / (bias + alpha / size * total) ** beta


def instance_normalization(
    x: Tensor, scale: Tensor, bias: Tensor, *, epsilon: float = 1e-5
) -> Tensor:
    return _standardize(x, 2, epsilon) * per_channel(scale, x) + per_channel(bias, x)


def group_normalization(
    x: Tensor,
    scale: Tensor,
    bias: Tensor,
    *,
    num_groups: int,
    epsilon: float = 1e-5,
    stash_type: int = 1,
    opset: int,
) -> Tensor:
    _check_stash(stash_type)
    if opset < 21:
        raise Unsupported("its form before opset 21 is not supported")
    groups = x.reshape(x.shape[0], num_groups, -1)
    mean = jnp.mean(groups, 2, keepdims=True)
    # As ONNX defines it and onnxruntime runs it, which loses more to rounding than `_standardize`.
    variance = jnp.mean(groups**2, 2, keepdims=True) - mean**2
    y = ((groups - mean) * lax.rsqrt(variance + epsilon)).reshape(x.shape)
    return y * per_channel(scale, x) + per_channel(bias, x)


def softmax_groups(shape: Sequence[int], axis: int | None, opset: int) -> tuple[int, ...]:
    """The axes that one softmax spans. Before opset 13 they are all from `axis` on."""
    if opset < 13:
        return tuple(range(place(1 if axis is None else axis, len(shape)), len(shape)))
    return (place(-1 if axis is None else axis, len(shape)),)


def _softmax(function: Callable[..., Tensor]) -> Operator:
    def run(x: Tensor, *, axis: int | None = None, opset: int) -> Tensor:
        return function(x, softmax_groups(x.shape, axis, opset))

    return Operator(run)


def cumsum(x: Tensor, axis: np.ndarray, *, exclusive: int = 0, reverse: int = 0) -> Tensor:
    xp, along = namespace(x), place(axis.item(), x.ndim)
    x = xp.flip(x, along) if reverse else x
    if exclusive:
        shifted = xp.pad(x, [(int(i == along), 0) for i in range(x.ndim)])
        x = take_range(shifted, along, range(x.shape[along]))
    y = xp.cumsum(x, along, dtype=x.dtype)
    return xp.flip(y, along) if reverse else y


def _l1(x: Tensor, **where: Any) -> Tensor:
    return abs(x).sum(**where)


def _squares(x: Tensor, **where: Any) -> Tensor:
    return (x**2).sum(**where)


def _l2(x: Tensor, **where: Any) -> Tensor:
    return namespace(x).sqrt(_squares(x, **where))


def _log_sum(x: Tensor, **where: Any) -> Tensor:
    return namespace(x).log(x.sum(**where))


def _log_sum_exp(x: Tensor, **where: Any) -> Tensor:
    return (jax.nn.logsumexp if isinstance(x, jax.Array) else np.logaddexp.reduce)(x, **where)


def _reduction(how: str | Callable[..., Tensor]) -> Operator:
    """`how` is a function, or the name of one in NumPy and jax.numpy."""

    def run(
        x: Tensor,
        given: np.ndarray | None = None,
        *,
        axes: Sequence[int] = (),
        keepdims: int = 1,
        noop_with_empty_axes: int = 0,
    ) -> Tensor:
        """The axes are an attribute in old opsets, and an input in new ones."""
        chosen = tuple({place(axis, x.ndim) for axis in ints(axes if given is None else given)})
        if math.prod(x.shape) == 0:
            raise Unsupported("a reduction of an empty tensor is not supported")
        reduce = getattr(namespace(x), how) if isinstance(how, str) else how
        over = chosen if chosen or noop_with_empty_axes else None
        return reduce(x, axis=over, keepdims=bool(keepdims)).astype(x.dtype)

    return Operator(run, static=(1,))


def _global(reduce: Callable[..., Tensor]) -> Operator:
    return Operator(lambda x: reduce(x, tuple(range(2, x.ndim)), keepdims=True))


OPERATORS = {
    "BatchNormalization": Operator(batch_normalization),
    "CumSum": Operator(cumsum, static=(1,)),
    "Einsum": Operator(einsum),
    "Gemm": Operator(gemm),
    "GlobalAveragePool": _global(jnp.mean),
    "GlobalMaxPool": _global(jnp.max),
    "GroupNormalization": Operator(group_normalization),
    "InstanceNormalization": Operator(instance_normalization),
    "LRN": Operator(local_response_normalization),
    "LayerNormalization": Operator(layer_normalization),
    "LogSoftmax": _softmax(jax.nn.log_softmax),
    "LpNormalization": Operator(lp_normalization),
    "MatMul": Operator(matmul),
    "RMSNormalization": Operator(rms_normalization),
    "ReduceL1": _reduction(_l1),
    "ReduceL2": _reduction(_l2),
    "ReduceLogSum": _reduction(_log_sum),
    "ReduceLogSumExp": _reduction(_log_sum_exp),
    "ReduceMax": _reduction("max"),
    "ReduceMean": _reduction("mean"),
    "ReduceMin": _reduction("min"),
    "ReduceProd": _reduction("prod"),
    "ReduceSum": _reduction("sum"),
    "ReduceSumSquare": _reduction(_squares),
    "Softmax": _softmax(jax.nn.softmax),
}
