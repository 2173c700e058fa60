"""What the operators share."""

import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, NoReturn

import jax
import jax.numpy as jnp
import numpy as np

from ...._base.errors import InputError, Unsupported

#: A NumPy array while constants are evaluated, where int64 has to stay exact; else a JAX array.
Tensor = Any

MAX_ELEMENTS = 1 << 28


def is_float(dtype: np.dtype) -> bool:
    return dtype.name in ("float32", "float64", "float16", "bfloat16")


def working_type(dtype: np.dtype) -> np.dtype:
    """The type in which a program holds a tensor of the file's `dtype`."""
    if is_float(dtype):
        return np.dtype(np.float32)
    if dtype.name not in ("bool", "int32", "int64"):
        raise Unsupported(f"it computes in {'text' if dtype.kind in 'OSU' else dtype}")
    return dtype if dtype.kind == "b" else np.dtype(np.int32)


def refuse_training() -> NoReturn:
    """Not `Unsupported`: onnxruntime would run such a model, with answers that vary."""
    raise InputError("it is in training mode. Export the model after calling eval().")


class Operator(NamedTuple):
    """How to run one kind of node.

    Attributes:
        run: Besides attributes it may take `opset`, and `outputs`, the number of them.
        static: The places of the inputs that must be constants. They arrive as NumPy arrays.
        exact: It only moves values, so applying it to weights in advance rounds nothing.
        literal: The places of the inputs that arrive as NumPy arrays if they are constants.
            Constant integers always do.
        arrays: The attributes that hold weights. They arrive as inputs, after the node's own.
        unpack: For attributes that are tables. From the node, the type of its input and any
            Scaler to take in, it gives the attributes for `run`, and arrays as further inputs.
        domain: The set of operators that it belongs to.
    """

    run: Callable[..., Any]
    static: tuple[int, ...] = ()
    exact: bool = False
    literal: tuple[int, ...] = ()
    arrays: tuple[str, ...] = ()
    unpack: Callable[..., tuple[dict[str, Any], list[np.ndarray]]] | None = None
    domain: str = ""


def namespace(*tensors: Tensor) -> Any:
    return jnp if any(isinstance(tensor, jax.Array) for tensor in tensors) else np


def align(*tensors: Tensor) -> list[Tensor]:
    """The tensors with equal ranks, which is the explicit form of ONNX's broadcasting."""
    rank = max(tensor.ndim for tensor in tensors)
    return [t.reshape((1,) * (rank - t.ndim) + t.shape) if t.ndim else t for t in tensors]


def ints(values: Sequence[int] | np.ndarray) -> list[int]:
    array = np.asarray(values)
    if array.size and array.dtype.kind not in "iu":
        raise ValueError(f"expected integers, and got {array.dtype}")
    return [int(value) for value in array.reshape(-1)]


def place(axis: int, rank: int) -> int:
    """An axis counted from the front."""
    if not -rank <= axis < rank:
        raise ValueError(f"axis {axis} is outside a tensor of rank {rank}")
    return axis % rank


def check_elements(shape: Sequence[int]) -> None:
    if math.prod(shape) > MAX_ELEMENTS:
        raise InputError(
            f"it makes a tensor of shape {tuple(shape)}, over the limit of {MAX_ELEMENTS:,} values."
        )
