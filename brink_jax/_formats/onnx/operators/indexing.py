"""Operators that find, read or write entries by their places, which may depend on the input."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from .base import Operator, Tensor, Unsupported, align, ints, namespace, place
from .shapes import take_range

_REDUCTIONS = {"add": "add", "max": "maximum", "min": "minimum"}
_UPDATES = {"none": "set", "add": "add", "max": "max", "min": "min"}


def _checked(indices: Tensor, length: int) -> Tensor:
    """Constant indices counted from the front. Others may miss, and read NaN or write nothing."""
    if indices.dtype.kind != "i":
        raise ValueError(f"its indices are {indices.dtype}")
    if isinstance(indices, jax.Array):
        return indices
    if ((indices < -length) | (indices >= length)).any():
        raise ValueError(f"its indices are not within an axis of {length}")
    return (indices % max(length, 1)).astype(np.int32)


def gather(x: Tensor, indices: Tensor, *, axis: int = 0) -> Tensor:
    axis = place(axis, x.ndim)
    indices = _checked(indices, x.shape[axis])
    if isinstance(indices, jax.Array):
        return jnp.take(x, indices, axis)
    if indices.ndim == 0:
        return take_range(x, axis, range(int(indices), int(indices) + 1)).squeeze(axis)
    return namespace(x).take(x, indices, axis, mode="clip")


def _along(x: Tensor, indices: Tensor, axis: int) -> tuple[Tensor, ...]:
    """The index arrays that take each entry from its own place, but for one axis."""
    axis = place(axis, x.ndim)
    if indices.ndim != x.ndim:
        raise ValueError(f"its indices have the shape {indices.shape}, for data of {x.shape}")
    grid = np.indices(indices.shape, np.int32, sparse=True)
    return tuple(_checked(indices if i == axis else g, x.shape[i]) for i, g in enumerate(grid))


def _by_rows(x: Tensor, indices: Tensor, batch_dims: int = 0) -> tuple[Tensor, ...]:
    """The index arrays for indices whose last axis lists one place."""
    grid = np.indices(indices.shape[:-1], np.int32, sparse=True)[:batch_dims]
    columns = [indices[..., i] for i in range(indices.shape[-1])]
    return tuple(_checked(column, x.shape[i]) for i, column in enumerate([*grid, *columns]))


def _read(x: Tensor, where: tuple[Tensor, ...]) -> Tensor:
    if namespace(*where) is jnp:
        return jnp.asarray(x).at[where].get(mode="fill")
    return x[where]


def _write(x: Tensor, where: tuple[Tensor, ...], updates: Tensor, reduction: str) -> Tensor:
    if reduction not in _UPDATES:
        raise Unsupported(f"reduction={reduction} is not supported")
    if namespace(x, updates, *where) is np:
        x = x.copy()
        if reduction == "none":
            x[where] = updates
        else:
            getattr(np, _REDUCTIONS[reduction]).at(x, where, updates)
        return x
    if reduction == "none" and namespace(*where) is np:
        # As a gather, in which the last of several writes to one place wins on every device.
        sources = np.arange(x.size, dtype=np.int32).reshape(x.shape)
        sources[where] = x.size + np.arange(updates.size).reshape(updates.shape)
        return jnp.take(jnp.concatenate([x.ravel(), updates.ravel()]), sources, mode="clip")
    return getattr(jnp.asarray(x).at[where], _UPDATES[reduction])(updates, mode="drop")


def gather_elements(x: Tensor, indices: Tensor, *, axis: int = 0) -> Tensor:
    return _read(x, _along(x, indices, axis))


def gather_nd(x: Tensor, indices: Tensor, *, batch_dims: int = 0) -> Tensor:
    return _read(x, _by_rows(x, indices, batch_dims))


def scatter_elements(
    x: Tensor, indices: Tensor, updates: Tensor, *, axis: int = 0, reduction: str = "none"
) -> Tensor:
    return _write(x, _along(x, indices, axis), updates, reduction)


def scatter_nd(x: Tensor, indices: Tensor, updates: Tensor, *, reduction: str = "none") -> Tensor:
    return _write(x, _by_rows(x, indices), updates, reduction)


def _winner(name: str) -> Callable[..., Tensor]:
    def run(x: Tensor, *, axis: int = 0, keepdims: int = 1, select_last_index: int = 0) -> Tensor:
        xp, axis = namespace(x), place(axis, x.ndim)
        index = getattr(xp, name)(
            xp.flip(x, axis) if select_last_index else x, axis, keepdims=bool(keepdims)
        ).astype(np.int32 if xp is jnp else np.int64)
        return x.shape[axis] - 1 - index if select_last_index else index

    return run


def top_k(
    x: Tensor,
    count: np.ndarray | None = None,
    *,
    k: int = 1,
    axis: int = -1,
    largest: int = 1,
    sorted: int = 1,
) -> list[Tensor]:
    """The count is an attribute before opset 10."""
    if not sorted:
        raise Unsupported("sorted=0 leaves the order to the runtime")
    axis, (k,) = place(axis, x.ndim), ints([k] if count is None else count)
    if not 0 <= k <= x.shape[axis]:
        raise ValueError(f"it takes {k} of {x.shape[axis]} entries")
    if not isinstance(x, jax.Array):
        keys = (-x if x.dtype.kind == "f" else ~x) if largest else x
        order = take_range(np.argsort(keys, axis, kind="stable"), axis, range(k))
        return [np.take_along_axis(x, order, axis), order]
    keys = jnp.moveaxis(x if largest else -x, axis, -1)
    values, _ = lax.top_k(keys, k)
    _, order = lax.top_k(jnp.where(keys == 0, 0, keys), k)  # XLA puts -0 below 0, and they tie.
    return [jnp.moveaxis(y, -1, axis) for y in (values if largest else -values, order)]


def one_hot(indices: Tensor, depth: np.ndarray, values: Tensor, *, axis: int = -1) -> Tensor:
    xp, length, axis = namespace(indices, values), int(depth.item()), place(axis, indices.ndim + 1)
    if not isinstance(indices, jax.Array):
        indices = indices.clip(-length - 1, length)  # So that none wraps around in int32.
    indices = xp.expand_dims(indices.astype(np.int32), axis)
    places = xp.arange(length, dtype=np.int32).reshape((-1,) + (1,) * (indices.ndim - axis - 1))
    indices, places = align(indices, places)
    return xp.where((indices == places) | (indices == places - length), values[1], values[0])


def trilu(x: Tensor, k: np.ndarray | None = None, *, upper: int = 1) -> Tensor:
    rows, columns = np.indices(x.shape[-2:], sparse=True)
    offset = columns - rows - (0 if k is None else k.item())
    return namespace(x).where(*align(offset >= 0 if upper else offset <= 0, x), x.dtype.type(0))


OPERATORS = {
    "ArgMax": Operator(_winner("argmax")),
    "ArgMin": Operator(_winner("argmin")),
    "Gather": Operator(gather, exact=True, literal=(1,)),
    "GatherElements": Operator(gather_elements, exact=True, literal=(1,)),
    "GatherND": Operator(gather_nd, exact=True, literal=(1,)),
    "OneHot": Operator(one_hot, static=(1,), exact=True),
    "ScatterElements": Operator(scatter_elements, literal=(1,)),
    "ScatterND": Operator(scatter_nd, literal=(1,)),
    "TopK": Operator(top_k, static=(1,), exact=True),
    "Trilu": Operator(trilu, static=(1,), exact=True),
}
