"""Lets a caller keep compiled stages, so that another process need not even trace them."""

import contextlib
from collections.abc import Callable, Hashable, Iterator, Sequence
from contextvars import ContextVar
from typing import Any

import jax
from jax.extend import core
from jax.interpreters import batching

Built = tuple[Any, Any]
"""A `jax.stages.Compiled`, and the layout of its results."""
Keeper = Callable[[Hashable, Callable[[str], Built]], Built]

_KEEPER: ContextVar[Keeper | None] = ContextVar("keeper", default=None)
#: Only a primitive's rule is given the arrays inside a `vmap`, with nothing traced.
_CALL = core.Primitive("kept_stage")
_CALL.multiple_results = True
_CALL.def_impl(lambda *leaves, run: run(leaves, None)[0])
batching.primitive_batchers[_CALL] = lambda leaves, axes, *, run: run(leaves, tuple(axes))


@contextlib.contextmanager
def keeping(keeper: Keeper) -> Iterator[None]:
    """Inside, each analysis outside `jit` gets its programs from `keeper(key, build)`.

    That has to return what `build(name)` does, or did for an equal key: a `jax.stages.Compiled` of
    that name, and a plain value. The key says all that the program depends on, besides the versions
    of Brink and JAX, JAX's settings and the device. Another key's program can give a false proof.
    """
    token = _KEEPER.set(keeper)
    try:
        yield
    finally:
        _KEEPER.reset(token)


def can_keep(leaves: Sequence[Any]) -> bool:
    """Whether there is a keeper, and these are arrays under one `vmap` at most."""
    tracers = [x for x in leaves if isinstance(x, jax.core.Tracer)] if _KEEPER.get() else None
    return (
        tracers is not None
        and all(_is_batch(x) and not isinstance(x.val, jax.core.Tracer) for x in tracers)  # type: ignore[attr-defined]
        and len({id(x._trace) for x in tracers}) < 2
    )


def _is_batch(x: Any) -> bool:
    return type(x).__name__ == "BatchTracer" and x.batch_dim is not None


def kept_call(function: Callable[..., Any], name: Hashable, options: Any, *args: Any) -> Any:
    """`function(*args)`, compiled with `options()`. `name` stands for both."""
    leaves, given = jax.tree.flatten(args)
    keeper, structure = _KEEPER.get(), None
    assert keeper is not None

    def on_leaves(*xs: Any) -> Any:
        return function(*jax.tree.unflatten(given, xs))

    def run(arrays: Sequence[Any], axes: tuple[int | None, ...] | None) -> Any:
        nonlocal structure
        types = tuple((t.shape, str(t.dtype), t.weak_type) for t in map(jax.typeof, arrays))
        program, (structure, batched) = keeper(
            (name, given, types, axes),
            lambda title: _built(on_leaves, title, arrays, axes, options()),
        )
        parts = list(map(iter, program(*arrays)))
        return [next(parts[flag]) for flag in batched], [0 if flag else None for flag in batched]

    results = _CALL.bind(*leaves, run=run)
    return jax.tree.unflatten(structure, results)  # type: ignore[arg-type]


def _built(
    function: Callable[..., Any], name: str, arrays: Sequence[Any], axes: Any, options: Any
) -> Built:
    """The program gives the results that all lanes share, and then those that each has."""
    layout = None

    def stage(*xs: Any) -> tuple[list[Any], list[Any]]:
        nonlocal layout
        leaves, structure = jax.tree.flatten(function(*xs))
        layout = structure, tuple(map(_is_batch, leaves))
        return [y for y in leaves if not _is_batch(y)], [y for y in leaves if _is_batch(y)]

    stage.__name__ = name
    whole = stage if axes is None else jax.vmap(stage, axes, (None, 0))
    return jax.jit(whole).lower(*arrays).compile(options or None), layout
