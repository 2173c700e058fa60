"""Small programs that compile once for a shape, and serve every layer and network that has it.

Outside `jit`, an analysis is a Python loop over such stages. Inside, they become parts of the
caller's program. A stage is keyed on the content of its static arguments, and weights are data.
"""

import contextlib
import functools
import operator
from collections.abc import Callable, Iterator, Sequence
from contextvars import ContextVar
from typing import Any, TypeVar, cast

import jax
import numpy as np

from spec_jax.threads import Batch, are_concrete, is_staged, known_options
from zono_jax._engine.keeping import kept_call

Stage = TypeVar("Stage", bound=Callable[..., Any])

# On a CPU these take half of XLA's time to compile, and make no stage of ours faster.
# Level 1 is no quicker, and can abort in LLVM.
_PLAIN = {"xla_cpu_use_fusion_emitters": False, "xla_backend_optimization_level": 2}
# Unoptimised code compiles three times as fast again, and runs a few times slower.
_UNOPTIMISED = {"xla_backend_optimization_level": 0}
# This leaves sums to XLA's own loops, which are many times quicker over short axes.
SHORT_SUMS = {
    "xla_cpu_experimental_ynn_fusion_type": (
        "LIBRARY_FUSION_TYPE_INDIVIDUAL_DOT,LIBRARY_FUSION_TYPE_INDIVIDUAL_CONVOLUTION"
    )
}
# A small program compiles a third sooner in one piece. A large one is split among the cores.
_WHOLE = {"xla_cpu_parallel_codegen_split_count": 1}
_TIERS: dict[str, dict[str, Any]] = {
    "large": _PLAIN,
    "plain": _PLAIN | _WHOLE,
    "unoptimised": _PLAIN | _WHOLE | _UNOPTIMISED,
    "repeated": _PLAIN | SHORT_SUMS,
}
_IS_REPEATED = ContextVar("is_repeated", default=False)
_IS_BRIEF = ContextVar("is_brief", default=False)
_SMALL, _FEW = 2**13, 2**13


def repeated() -> contextlib.AbstractContextManager[None]:
    """Inside, stages are compiled to be run many times, in many lanes."""
    return _switched_on(_IS_REPEATED)


def briefly() -> contextlib.AbstractContextManager[None]:
    """Inside, there is too little work to repay the time that a large program takes to compile."""
    return _switched_on(_IS_BRIEF)


is_brief = _IS_BRIEF.get


@contextlib.contextmanager
def inlined() -> Iterator[None]:
    """Inside a trace, this saves a third of its time: `jnp` makes no program for each operation.

    It is for code without a `scan` or a `fori_loop`, which would be unrolled.
    """
    with jax.disable_jit():
        yield


@contextlib.contextmanager
def _switched_on(switch: ContextVar[bool]) -> Iterator[None]:
    token = switch.set(True)
    try:
        yield
    finally:
        switch.reset(token)


def compiler_options(tier: str) -> dict[str, Any]:
    """XLA's options for a program that is "large", "plain", "unoptimised" or "repeated"."""
    if jax.default_backend() != "cpu":
        return {}
    # One question to the compiler serves all tiers.
    known = known_options(functools.reduce(operator.or_, _TIERS.values()))
    return {name: value for name, value in _TIERS[tier].items() if name in known}


def stage(*static: str, hot: bool = False, large: bool = False) -> Callable[[Stage], Stage]:
    """Like `jax.jit` with these static arguments.

    A `hot` stage is optimised even if its arrays are small, and a `large` one is a whole analysis.
    """

    def decorate(function: Stage) -> Stage:
        @functools.cache
        def compiled(tier: str | None) -> Any:
            options = None if tier is None else compiler_options(tier)
            return jax.jit(function, static_argnames=static, compiler_options=options)

        @functools.wraps(function)
        def call(*args: Any, **kwargs: Any) -> Any:
            if not is_staged():
                return compiled(None)(*args, **kwargs)
            tier = "large" if large else _tier(args, hot)
            if set(kwargs) <= set(static):
                place = function.__qualname__, function.__code__.co_firstlineno
                name = function.__module__, place, tier, *kwargs.items()
                options = functools.partial(compiler_options, tier)
                result = kept_call(functools.partial(function, **kwargs), name, options, *args)
                if result is not None:
                    return result
            # JAX takes options only for a program of its own, and so not for a part of a gradient.
            return compiled(tier if are_concrete(jax.tree.leaves(args)) else None)(*args, **kwargs)

        return cast(Stage, call)

    return decorate


def _tier(args: Sequence[Any], hot: bool) -> str:
    if _IS_REPEATED.get() and not is_brief():
        return "repeated"
    # Stages take what varies first, and weights later.
    leaves = jax.tree.leaves(args[0])
    if hot and not _IS_REPEATED.get():
        is_small = is_brief() and all(
            isinstance(x, Batch) and x.arrays.size <= _FEW for x in leaves
        )
    else:
        is_small = all(np.size(x) <= _SMALL * (2 if is_brief() else 1) for x in leaves)
    return "unoptimised" if is_small else "plain"
