"""Pytrees with a row for each example, held on the host as NumPy arrays."""

from collections.abc import Sequence
from typing import Any

import jax
import numpy as np

PyTree = Any


def is_key(leaf: Any) -> bool:
    """Whether this is an array of typed random keys, which NumPy cannot hold."""
    return isinstance(leaf, jax.Array) and jax.dtypes.issubdtype(leaf.dtype, jax.dtypes.prng_key)


def to_host(tree: PyTree) -> list[np.ndarray]:
    """The leaves, with keys as their data."""
    leaves = jax.tree.leaves(tree)
    return [np.asarray(jax.random.key_data(leaf) if is_key(leaf) else leaf) for leaf in leaves]


class Form:
    """What `to_host` drops from a tree: its structure, and which leaves are keys."""

    def __init__(self, tree: PyTree) -> None:
        leaves, self._structure = jax.tree.flatten(tree)
        self._impls = [jax.random.key_impl(leaf) if is_key(leaf) else None for leaf in leaves]

    def tree(self, leaves: Sequence[Any]) -> PyTree:
        """The inverse of `to_host`, which also works under `jit`."""
        return jax.tree.unflatten(
            self._structure,
            [
                leaf if impl is None else jax.random.wrap_key_data(leaf, impl=impl)
                for leaf, impl in zip(leaves, self._impls, strict=True)
            ],
        )


class Batch:
    """The examples of a run."""

    def __init__(self, tree: PyTree) -> None:
        self.form, self.leaves = Form(tree), to_host(tree)
        counts = {len(leaf) if np.ndim(leaf) else 0 for leaf in jax.tree.leaves(tree)}
        if len(counts) != 1 or 0 in counts:
            raise ValueError(
                "each array of a batch needs a row for each example, and there must be one at "
                f"least; these have {sorted(counts)} rows"
            )
        (self.count,) = counts

    def chunk(self, index: np.ndarray, size: int) -> list[np.ndarray]:
        """The leaves of these examples, with the last repeated to make `size` rows."""
        index = index[np.minimum(np.arange(size), len(index) - 1)]
        return [leaf[index] for leaf in self.leaves]

    def example(self, row: int) -> PyTree:
        """One example, in its own form."""
        return self.form.tree([leaf[row] for leaf in self.leaves])


def as_bytes(array: np.ndarray) -> np.ndarray:
    """The array's memory, which a .npz can hold whatever the dtype."""
    return np.ascontiguousarray(array).reshape(-1).view(np.uint8)


def pack(index: np.ndarray, leaves: Sequence[np.ndarray]) -> dict[str, np.ndarray]:
    """The results or the states of the examples `index`, as they are saved and sent."""
    return {"index": index} | {str(i): as_bytes(leaf) for i, leaf in enumerate(leaves)}


def unpack(arrays: dict[str, np.ndarray], like: Sequence[np.ndarray]) -> list[np.ndarray]:
    """The leaves that were packed, whose rows are shaped like those of `like`."""
    rows = len(arrays["index"])
    return [arrays[str(i)].view(x.dtype).reshape(rows, *x.shape[1:]) for i, x in enumerate(like)]
