"""Lets Brink's shell keep compiled stages, so that another process need not even trace them.

This is not public: a keeper that hands back another key's program gives false proofs.
"""

import contextlib
from collections.abc import Callable, Hashable, Iterator, Sequence
from contextvars import ContextVar
from typing import Any

import jax

from zono_jax._engine.unwrapping import Axes, batch_axes, has_tracers, on_arrays

Built = tuple[Any, Any]
"""A `jax.stages.Compiled`, and the layout of its results."""
Keeper = Callable[[Hashable, Callable[[str], Built]], Built]

_KEEPER: ContextVar[Keeper | None] = ContextVar("keeper", default=None)


@contextlib.contextmanager
def keeping(keeper: Keeper) -> Iterator[None]:
    """Inside, each analysis outside `jit` gets its programs from `keeper(key, build)`.

    That has to return what `build(name)` does, or did for an equal key: a `jax.stages.Compiled` of
    that name, and a plain value. The key says all that the program depends on, besides the versions
    of Brink and JAX, JAX's settings and the device.
    """
    token = _KEEPER.set(keeper)
    try:
        yield
    finally:
        _KEEPER.reset(token)


def kept_call(function: Callable[..., Any], name: Hashable, options: Any, *args: Any) -> Any:
    """`function(*args)`, compiled with `options()`. `name` stands for both.

    It is None unless there is a keeper, and the arguments are arrays under one `vmap` at most.
    """
    if (keeper := _KEEPER.get()) is None:
        return None
    leaves, given = jax.tree.flatten(args)
    structure = None

    def on_leaves(*xs: Any) -> Any:
        return function(*jax.tree.unflatten(given, xs))

    def run(arrays: Sequence[Any], axes: Axes | None) -> tuple[list[Any], list[int | None]]:
        nonlocal structure
        if has_tracers(arrays):
            return [], []
        types = tuple((t.shape, str(t.dtype), t.weak_type) for t in map(jax.typeof, arrays))
        program, (structure, batched) = keeper(
            (name, given, types, axes),
            lambda title: _built(on_leaves, title, arrays, axes, options()),
        )
        parts = list(map(iter, program(*arrays)))
        return [next(parts[flag]) for flag in batched], [0 if flag else None for flag in batched]

    results = on_arrays(run, leaves)
    return None if structure is None else jax.tree.unflatten(structure, results)


def _built(
    function: Callable[..., Any], name: str, arrays: Sequence[Any], axes: Any, options: Any
) -> Built:
    """The program gives the results that all lanes share, and then those that each has."""
    layout = None

    def stage(*xs: Any) -> tuple[list[Any], list[Any]]:
        nonlocal layout
        leaves, structure = jax.tree.flatten(function(*xs))
        batched = tuple(axis is not None for axis in batch_axes(leaves))
        layout = structure, batched
        shared = [y for y, is_batched in zip(leaves, batched, strict=True) if not is_batched]
        return shared, [y for y, is_batched in zip(leaves, batched, strict=True) if is_batched]

    stage.__name__ = name
    whole = stage if axes is None else jax.vmap(stage, axes, (None, 0))
    return jax.jit(whole).lower(*arrays).compile(options or None), layout
