"""Copies of a user's pytree that compute what the original does.

`jax.tree.map` sorts a dict's keys and a module's attributes, and a model may loop over either.
"""

from collections.abc import Callable, Mapping, MutableMapping, Sequence
from typing import Any

import jax
from jax import Array


def rebuilt(tree: Any, change: Callable[[Any], Any] = lambda leaf: leaf) -> Any:
    """`jax.tree.map(change, tree)`, with keys and attributes in their order."""
    if jax.tree_util.all_leaves([tree]):
        return change(tree)
    children, structure = jax.tree.flatten(tree, is_leaf=lambda node: node is not tree)
    copy = jax.tree.unflatten(structure, [rebuilt(child, change) for child in children])
    _put_in_order(getattr(copy, "__dict__", {}), getattr(tree, "__dict__", {}))
    if isinstance(copy, dict):
        _put_in_order(copy, tree)
    elif isinstance(copy, Mapping) and list(copy) != list(tree):
        return type(tree)({key: copy[key] for key in tree})
    return copy


def _put_in_order(copy: MutableMapping[Any, Any], original: Mapping[Any, Any]) -> None:
    for key in list(original):
        if key in copy:
            copy[key] = copy.pop(key)


def split_arrays(tree: Any) -> tuple[list[Array], Callable[[Sequence[Array]], Any]]:
    """The JAX arrays of `tree`, and a function that gives the tree with others in their places."""

    def with_arrays(arrays: Sequence[Array]) -> Any:
        given = iter(arrays)
        return rebuilt(tree, lambda leaf: next(given) if isinstance(leaf, Array) else leaf)

    return [leaf for leaf in jax.tree.leaves(tree) if isinstance(leaf, Array)], with_arrays
