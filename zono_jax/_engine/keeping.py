"""Lets Brink's shell keep compiled stages, so that another process need not even trace them.

This is not public: a keeper that hands back another key's program gives false proofs.
"""

import contextlib
import functools
import threading
from collections.abc import Callable, Hashable, Iterator, Sequence
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any

import jax
import numpy as np

from spec_jax.threads import Axes, Batch, batch_axes, has_tracers, on_arrays

Built = tuple[Any, Any]
"""A `jax.stages.Compiled`, and the layout of its results."""
Keeper = Callable[[Hashable, Callable[[str], Built]], Built]

_MOST_JITTED = 4096
_KEEPING = threading.Lock()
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


def current_keeper() -> Keeper | None:
    return _KEEPER.get()


def kept_call(function: Callable[..., Any], name: Hashable, options: Any, *args: Any) -> Any:
    """`function(*args)`, compiled with `options()`. `name` stands for both.

    It is None unless the arguments are arrays, under one `vmap` at most or as a `Batch`.
    """
    leaves, given = jax.tree.flatten(args)
    keeper, structure = _KEEPER.get(), None

    def run(arrays: Sequence[Any], axes: Axes | None) -> tuple[list[Any], list[int | None]]:
        nonlocal structure
        if has_tracers(arrays) or not jax.sharding.get_abstract_mesh().empty:
            return [], []
        stage = _Stage((name, given, axes), function, options)
        if keeper is None:
            program, lock = _jitted(stage)
            with lock:  # or two threads would both compile it
                *parts, layout = program(*arrays)
        else:
            types = tuple(map(_type_of, arrays))
            with _KEEPING:
                program, _ = keeper(
                    (*stage.key, types, jax.dtypes.canonicalize_dtype(float)), _Build(stage, arrays)
                )
            *parts, layout = program(*arrays)
        structure, each = layout.structure, list(map(iter, parts))
        return [next(each[x]) for x in layout.batched], [0 if x else None for x in layout.batched]

    if any(isinstance(x, Batch) for x in leaves):
        axes = tuple(0 if isinstance(x, Batch) else None for x in leaves)
        found = run([x.arrays if isinstance(x, Batch) else x for x in leaves], axes)
        results = [x if axis is None else Batch(x) for x, axis in zip(*found, strict=True)]
    else:
        results = on_arrays(run, leaves)
    return None if structure is None else jax.tree.unflatten(structure, results)


def _type_of(x: Any) -> Hashable:
    """`jax.typeof` would take half of a call's time for NumPy's arrays."""
    if type(x) is np.ndarray:
        return x.shape, jax.dtypes.canonicalize_dtype(x.dtype), False
    kind = jax.typeof(x)
    return kind.shape, kind.dtype, kind.weak_type


@jax.tree_util.register_static
@dataclass(frozen=True)
class _Layout:
    structure: Any
    batched: tuple[bool, ...]


@dataclass(frozen=True)
class _Stage:
    key: tuple[Hashable, Any, Axes | None]
    """Its name, the structure of its arguments, and their axes."""
    function: Callable[..., Any] = field(compare=False)
    options: Any = field(compare=False)

    def on_leaves(self, title: str) -> Callable[..., Any]:
        """It gives the results that all lanes share, those that each has, and their layout."""
        _, given, axes = self.key

        def stage(*xs: Any) -> tuple[list[Any], list[Any], _Layout]:
            leaves, structure = jax.tree.flatten(self.function(*jax.tree.unflatten(given, xs)))
            batched = tuple(axis is not None for axis in batch_axes(leaves))
            shared = [y for y, is_own in zip(leaves, batched, strict=True) if not is_own]
            own = [y for y, is_own in zip(leaves, batched, strict=True) if is_own]
            return shared, own, _Layout(structure, batched)

        stage.__name__ = title
        return stage if axes is None else jax.vmap(stage, axes, (None, 0, None))


@functools.lru_cache(_MOST_JITTED)
def _jitted(stage: _Stage) -> tuple[Callable[..., Any], threading.Lock]:
    return jax.jit(stage.on_leaves("stage"), compiler_options=stage.options()), threading.Lock()


@dataclass(frozen=True)
class _Build:
    stage: _Stage
    arrays: Sequence[Any]

    def __call__(self, title: str) -> Built:
        return self.compiled(self.lowered(title))

    def lowered(self, title: str) -> Any:
        return jax.jit(self.stage.on_leaves(title)).lower(*self.arrays)

    def compiled(self, lowered: Any) -> Built:
        return lowered.compile(self.stage.options() or None), None
