"""Small programs that compile once for a shape, and serve every layer and network that has it.

Outside `jit`, an analysis is a Python loop over such stages. Inside, they become parts of the
caller's program. A stage is keyed on the content of its static arguments, and weights are data.
"""

import functools
from collections.abc import Callable, Sequence
from typing import Any, TypeVar, cast

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.ad_checkpoint import checkpoint_name

from zono_jax._engine.keeping import can_keep, kept_call

Stage = TypeVar("Stage", bound=Callable[..., Any])

# On a CPU these take half of XLA's time to compile, and make no stage of ours faster.
# Level 1 is no quicker, and can abort in LLVM.
_PLAIN = {"xla_cpu_use_fusion_emitters": False, "xla_backend_optimization_level": 2}
# Unoptimised code compiles three times as fast again, and runs a few times slower.
_HASTY = {"xla_backend_optimization_level": 0}
_SMALL = 2**13
_ZERO = np.zeros((), np.float32)


def is_staged() -> bool:
    """Whether each stage runs when it is called: so under `vmap` or `grad`, but not `jit`."""
    # Naming a value is the cheapest operation there is, and only a trace records it.
    return not isinstance(checkpoint_name(_ZERO, "zono_jax"), jax.core.Tracer)


@functools.cache
def _options(hasty: bool) -> dict[str, Any]:
    """Those that this version of XLA has."""

    def is_known(option: tuple[str, Any]) -> bool:
        try:
            jax.jit(lambda: _ZERO).lower().compile(dict([option]))
        except jax.errors.JaxRuntimeError:
            return False
        return True

    if jax.default_backend() != "cpu":
        return {}
    return _options(False) | _HASTY if hasty else dict(filter(is_known, _PLAIN.items()))


def stage(*static: str, hot: bool = False) -> Callable[[Stage], Stage]:
    """Like `jax.jit` with these static arguments. A `hot` stage is optimised at any size."""

    def decorate(function: Stage) -> Stage:
        @functools.cache
        def compiled(hasty: bool | None) -> Any:
            options = None if hasty is None else _options(hasty)
            return jax.jit(function, static_argnames=static, compiler_options=options)

        @functools.wraps(function)
        def call(*args: Any, **kwargs: Any) -> Any:
            # JAX takes options only for a program of its own, and so not for a part of a gradient.
            leaves = jax.tree.leaves(args)
            is_whole = is_staged() and all(map(_is_concrete, leaves))
            hasty = (not hot and _is_small(args)) if is_whole else None
            if is_whole and can_keep(leaves) and set(kwargs) <= set(static):
                name = function.__module__, function.__code__.co_firstlineno, hasty, *kwargs.items()
                options = functools.partial(_options, hasty)
                return kept_call(functools.partial(function, **kwargs), name, options, *args)
            return compiled(hasty)(*args, **kwargs)

        return cast(Stage, call)

    return decorate


def in_turn(function: Callable[[Any], Array], starts: range) -> Array:
    """The results for each start, joined: by a Python loop over stages, or a compiled one."""
    if len(starts) == 1:
        return function(starts[0])
    if is_staged():
        return jnp.concatenate([function(start) for start in starts])
    return lax.collapse(lax.map(function, np.array(starts, np.int32)), 0, 2)


def _is_concrete(x: Any) -> bool:
    """Whether it is an array, or under `vmap` a batch of them."""
    while type(x).__name__ == "BatchTracer":
        x = x.val
    return not isinstance(x, jax.core.Tracer)


def _is_small(args: Sequence[Any]) -> bool:
    """Whether the first argument is. Stages take what varies first, and weights later."""
    return all(np.size(x) <= _SMALL for x in jax.tree.leaves(args[0]))
