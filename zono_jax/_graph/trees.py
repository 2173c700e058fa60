"""Pytrees as one array, which is all that the engine takes and gives."""

import math
import numbers
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import accumulate, pairwise
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from zono_jax._floats import rounding
from zono_jax._floats.formats import NARROW_DTYPES
from zono_jax._floats.regions import as_box, float_dtype
from zono_jax._graph.tracing import stateless


def _is_numbers(x: Any) -> bool:
    """A plain list of numbers counts as one array."""
    return isinstance(x, numbers.Number) or (
        type(x) in (list, tuple) and len(x) > 0 and all(map(_is_numbers, x))
    )


def leaves_of(tree: Any) -> list[Any]:
    return jax.tree.leaves(tree, is_leaf=_is_numbers)


def map_leaves(function: Callable[..., Any], *trees: Any) -> Any:
    return jax.tree.map(function, *trees, is_leaf=_is_numbers)


@jax.tree_util.register_static
@dataclass(frozen=True)
class Packing:
    """Several leaves are flattened and joined. A lone one keeps its shape."""

    structure: Any
    shapes: tuple[tuple[int, ...], ...]

    @classmethod
    def of(cls, tree: Any) -> "Packing":
        leaves, structure = jax.tree.flatten(tree, is_leaf=_is_numbers)
        if not leaves:
            raise ValueError(f"{tree!r} holds no array")
        return cls(structure, tuple(map(np.shape, leaves)))

    @property
    def is_array(self) -> bool:
        return jax.tree_util.treedef_is_leaf(self.structure)

    def leaves(self, name: str, tree: Any) -> list[Any]:
        """Those of a tree that has to have this structure."""
        try:
            return self.structure.flatten_up_to(tree)
        except ValueError as error:
            raise ValueError(f"{name} must have the structure {self.structure}: {error}") from None

    def packed(self, leaves: Sequence[Array], rest: tuple[int, ...] = ()) -> Array:
        """Each leaf may have further axes, of the shape `rest`."""
        if len(leaves) == 1:
            return leaves[0]
        sizes = map(math.prod, self.shapes)
        return jnp.concatenate([x.reshape(n, *rest) for x, n in zip(leaves, sizes, strict=True)])

    def unpacked(self, x: Array) -> Any:
        if len(self.shapes) == 1:
            return self.structure.unflatten([x])
        ends = pairwise(accumulate(map(math.prod, self.shapes), initial=0))
        return self.structure.unflatten(
            x[start:end].reshape((*shape, *x.shape[1:]))
            for (start, end), shape in zip(ends, self.shapes, strict=True)
        )


def checked_dtype(name: str, *trees: Any) -> np.dtype:
    """The one dtype of these pytrees, or an error that names a leaf that holds no floats."""
    for path, leaf in jax.tree.leaves_with_path(trees, _is_numbers):
        if path[1:] and not _is_numbers(leaf):
            try:
                float_dtype(f"{jax.tree_util.keystr(path[1:])} of {name}", leaf)
            except TypeError as error:
                raise TypeError(f"{error}. Let the function close over what is fixed") from None
    leaves = [leaf for tree in trees for leaf in leaves_of(tree)]
    if len(leaves) == len(trees):
        return float_dtype(name, *leaves)
    dtypes = {float_dtype(name, x) for x in leaves if not _is_numbers(x)}
    if len(dtypes) > 1:
        raise TypeError(
            f"the leaves of {name} must share one dtype, not {sorted(map(str, dtypes))}"
        )
    return dtypes.pop() if dtypes else float_dtype(name, *leaves)


def widened(f: Callable[[Any], Any], *inputs: Any) -> tuple[Any, ...]:
    """`f` and its inputs, with narrow leaves as float32 that the new `f` casts back."""

    def is_narrow(x: Any) -> bool:
        return hasattr(x, "dtype") and x.dtype in NARROW_DTYPES

    def cast_back(given: Any, x: Array) -> Array:
        return x.astype(given.dtype) if is_narrow(given) else x

    if not any(map(is_narrow, leaves_of(inputs[0]))):
        return f, *inputs
    wide = (map_leaves(lambda x: x.astype(np.float32) if is_narrow(x) else x, x) for x in inputs)
    return lambda x: stateless(f)(map_leaves(cast_back, inputs[0], x)), *wide


def packed_box(lower: Any, upper: Any) -> tuple[Array, Array, Packing]:
    """As `as_box`, for pytrees."""
    packing = Packing.of(lower)
    if packing.is_array:
        return (*as_box(lower, upper), packing)
    dtype = checked_dtype("lower and upper", lower, upper)
    return (
        packed_end("lower", lower, packing, dtype, -np.inf),
        packed_end("upper", upper, packing, dtype, np.inf),
        packing,
    )


def packed_end(name: str, tree: Any, packing: Packing, dtype: Any, direction: float) -> Array:
    """One end of a box, rounded toward `direction`."""
    leaves = [rounding.cast_outward(x, dtype, direction) for x in packing.leaves(name, tree)]
    if (shapes := tuple(x.shape for x in leaves)) != packing.shapes:
        raise ValueError(f"{name} must have the box's shapes, {packing.shapes}, not {shapes}")
    return packing.packed(leaves)


class Packed:
    """A function of pytrees as one of arrays of floats. A call notes the form of its result."""

    def __init__(self, f: Callable[[Any], Any], given: Packing) -> None:
        self._f, self._given = stateless(f), given

    def __call__(self, x: Array) -> Array:
        tree = self._given.unpacked(x)
        try:
            result = self._f(tree)
        except (TypeError, AttributeError):
            # A list of like arrays may stand for one array.
            if type(tree) not in (list, tuple) or len(set(self._given.shapes)) > 1:
                raise
            result = self._f(jnp.asarray(tree))
        leaves, structure = jax.tree.flatten(result)
        if not leaves:
            raise TypeError("the function must return arrays, but returns none")
        leaves = list(map(jnp.asarray, leaves))
        self.result = Packing(structure, tuple(y.shape for y in leaves))
        self.whole = [y.dtype.kind in "biu" for y in leaves]
        return self.result.packed(
            [y.astype(x.dtype) if y.dtype.kind in "biu" else y for y in leaves]
        )

    def unpacked_end(self, end: Array, inward: Callable[[Array], Array]) -> Any:
        """A bound on the result, moved `inward` to a whole number where that holds integers."""
        leaves = self.result.leaves("the bound", self.result.unpacked(end))
        return self.result.structure.unflatten(
            inward(y) if whole else y for y, whole in zip(leaves, self.whole, strict=True)
        )
