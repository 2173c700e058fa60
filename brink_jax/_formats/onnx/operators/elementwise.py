"""Arithmetic, comparisons and activations."""

import functools
from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
import onnx

from .base import (
    Operator,
    Tensor,
    Unsupported,
    align,
    is_float,
    namespace,
    refuse_training,
    working_type,
)

_LARGEST = float(np.finfo(np.float32).max)


def _named(name: str) -> Operator:
    """The function that NumPy and jax.numpy both have under this name."""
    return Operator(lambda *xs: getattr(namespace(*xs), name)(*align(*xs)))


def _chained(name: str) -> Callable[..., Tensor]:
    return lambda *xs: functools.reduce(getattr(namespace(*xs), name), align(*xs))


def _unary(function: Callable[[Tensor], Tensor]) -> Operator:
    """Hides the function's own keywords, which are no attributes."""
    return Operator(lambda x: function(x))


def div(a: Tensor, b: Tensor) -> Tensor:
    a, b = align(a, b)
    if a.dtype.kind == "f":
        return a / b
    if namespace(a, b) is jnp:
        return jax.lax.div(a, b)
    return np.sign(a) * np.sign(b) * (abs(a) // abs(b))  # ONNX truncates toward zero.


def mod(a: Tensor, b: Tensor, *, fmod: int = 0) -> Tensor:
    return (namespace(a, b).fmod if fmod else namespace(a, b).mod)(*align(a, b))


def power(x: Tensor, exponent: Tensor) -> Tensor:
    x, exponent = align(x, exponent)
    is_one = exponent.size == 1 and not isinstance(exponent, jax.Array)
    if is_one and (value := float(exponent.item())).is_integer() and abs(value) <= 16:
        return x.reshape(np.broadcast_shapes(x.shape, exponent.shape)) ** int(value)
    if namespace(x, exponent) is np:
        return np.power(x, exponent).astype(x.dtype)
    if x.dtype.kind != "f":
        raise Unsupported("such powers of integers are not supported")
    return jnp.power(x, exponent.astype(x.dtype))


def is_nan(x: Tensor) -> Tensor:
    return namespace(x).isnan(x)


def celu(x: Tensor, *, alpha: float = 1.0) -> Tensor:
    if alpha > 0:
        return alpha * jax.nn.elu(x / alpha)
    if alpha == 0:
        raise ValueError("its alpha is 0")
    return jax.nn.relu(x) + alpha * jnp.expm1(jnp.minimum(x, 0) / alpha)


def thresholded_relu(x: Tensor, *, alpha: float = 1.0) -> Tensor:
    return jnp.where(x > alpha, x, 0)


def clip(
    x: Tensor,
    low: Tensor = None,
    high: Tensor = None,
    *,
    min: float = -_LARGEST,
    max: float = _LARGEST,
) -> Tensor:
    """The bounds are attributes before opset 11, and inputs from then on."""
    xp = namespace(x, low, high)
    if low is not None or min > -_LARGEST:
        x = xp.maximum(x, min if low is None else low.reshape(()))
    if high is not None or max < _LARGEST:
        x = xp.minimum(x, max if high is None else high.reshape(()))
    return x


def leaky_relu(x: Tensor, *, alpha: float = 0.01) -> Tensor:
    return jax.nn.leaky_relu(x, alpha)


def prelu(x: Tensor, slope: Tensor) -> Tensor:
    x, slope = align(x, slope)
    return jnp.where(x >= 0, x, slope * x)


def elu(x: Tensor, *, alpha: float = 1.0) -> Tensor:
    return jax.nn.elu(x, alpha)


def selu(
    x: Tensor, *, alpha: float = 1.6732631921768188, gamma: float = 1.0507010221481323
) -> Tensor:
    return gamma * jax.nn.elu(x, alpha)


def hard_sigmoid(x: Tensor, *, alpha: float = 0.2, beta: float = 0.5) -> Tensor:
    return jnp.minimum(jnp.maximum(alpha * x + beta, 0.0), 1.0)


def swish(x: Tensor, *, alpha: float = 1.0) -> Tensor:
    return x * jax.nn.sigmoid(x if alpha == 1 else alpha * x)


def gelu(x: Tensor, *, approximate: str = "none") -> Tensor:
    if approximate not in ("none", "tanh"):
        raise Unsupported(f"approximate={approximate} is not supported")
    return jax.nn.gelu(x, approximate=approximate == "tanh")


def dropout(
    x: Tensor,
    rate: np.ndarray | None = None,
    training: np.ndarray | None = None,
    *,
    ratio: float = 0.5,
    seed: int = 0,
) -> Tensor:
    """The rate and the seed act in training only."""
    if training is not None and training.any():
        refuse_training()
    return x


def cast(
    x: Tensor, *, to: int, saturate: int = 1, round_mode: str = "up", from_double: bool = False
) -> Tensor:
    """`saturate` and `round_mode` concern 8-bit floats only, which are refused."""
    dtype = onnx.helper.tensor_dtype_to_np_dtype(to)
    if not (is_float(dtype) or dtype.kind in "biu"):
        raise Unsupported(f"a cast to {dtype} is not supported")
    if not isinstance(x, jax.Array):
        return x.astype(dtype)
    if dtype.kind == "b" and x.dtype.kind != "b":
        return x != 0
    if not is_float(dtype):
        return x.astype(working_type(dtype))
    x = x if is_float(x.dtype) else x.astype(np.float32)
    if dtype.itemsize == 2:
        return x.astype(dtype).astype(x.dtype)
    # The verifier charges a product one rounding, which is what narrowing a float64 costs.
    return x * 1.0 if from_double and dtype == np.float32 else x


OPERATORS = {
    "Abs": _named("abs"),
    "And": _named("logical_and"),
    "Atan": _named("arctan"),
    "Cast": Operator(cast, exact=True),
    "CastLike": Operator(cast, exact=True),
    "Ceil": _named("ceil"),
    "Celu": Operator(celu),
    "Clip": Operator(clip),
    "Cos": _named("cos"),
    "Cosh": _named("cosh"),
    "Div": Operator(div),
    "Dropout": Operator(dropout, static=(1, 2), exact=True),
    "Elu": Operator(elu),
    "Equal": _named("equal"),
    "Erf": _unary(jax.lax.erf),
    "Exp": _named("exp"),
    "Expm1": _named("expm1"),
    "Floor": _named("floor"),
    "Gelu": Operator(gelu),
    "Greater": _named("greater"),
    "GreaterOrEqual": _named("greater_equal"),
    "HardSigmoid": Operator(hard_sigmoid),
    "HardSwish": _unary(lambda x: x * hard_sigmoid(x, alpha=1 / 6)),
    "Identity": Operator(lambda x: x, exact=True),
    "IsNaN": Operator(is_nan),
    "LeakyRelu": Operator(leaky_relu),
    "Less": _named("less"),
    "LessOrEqual": _named("less_equal"),
    "Log": _named("log"),
    "Log1p": _named("log1p"),
    "Max": Operator(_chained("maximum")),
    "Mean": Operator(lambda *xs: _chained("add")(*xs) / len(xs)),
    "Min": Operator(_chained("minimum")),
    "Mish": _unary(jax.nn.mish),
    "Mod": Operator(mod),
    "Mul": _named("multiply"),
    "Neg": _named("negative"),
    "Not": _named("logical_not"),
    "Or": _named("logical_or"),
    "PRelu": Operator(prelu),
    "Pow": Operator(power, literal=(1,)),
    "Reciprocal": _unary(lambda x: 1.0 / x),
    "Relu": _unary(jax.nn.relu),
    "Round": _named("round"),
    "Selu": Operator(selu),
    "Sigmoid": _unary(jax.nn.sigmoid),
    "Sign": _named("sign"),
    "Sin": _named("sin"),
    "Sinh": _named("sinh"),
    "Softplus": _unary(jax.nn.softplus),
    "Softsign": _unary(jax.nn.soft_sign),
    "Sqrt": _named("sqrt"),
    "Sub": _named("subtract"),
    "Sum": Operator(_chained("add")),
    "Swish": Operator(swish),
    "Tan": _named("tan"),
    "Tanh": _named("tanh"),
    "ThresholdedRelu": Operator(thresholded_relu),
    "Xor": _named("not_equal"),
}
