"""An attack outside `jit` as one program, of whose `vmap` each core takes a few lanes at a time."""

import math
from collections.abc import Callable
from typing import Any, TypeVar

import jax
import jax.numpy as jnp

from spec_jax.threads import are_concrete, is_staged, on_every_core
from zono_jax._attack.rewriting import traced
from zono_jax._engine.model import Function
from zono_jax._engine.stages import compiler_options
from zono_jax._graph import tracing

Result = TypeVar("Result")

#: A layer of so many values, over all runs, stays in a core's cache with its gradient.
_CACHED = 2**16


def _widest_layer(closed: Any) -> int:
    """The size of the jaxpr's input, or of its largest convolution."""
    jaxpr, _ = tracing.opened(closed)
    layers = [e.outvars[0] for e in jaxpr.eqns if e.primitive.name == "conv_general_dilated"]
    sizes = [math.prod(getattr(x.aval, "shape", ())) for x in (*jaxpr.invars[-1:], *layers)]
    bodies = [body for eqn in jaxpr.eqns if (body := tracing.body(eqn)) is not None]
    return max([1, *sizes, *map(_widest_layer, bodies)])


def in_turns(search: Callable[[], Result], f: Function, like: jax.Array, runs: int) -> Result:
    """`search()`, which has so many runs through `f`, on inputs like this one."""
    if not is_staged():
        return search()
    # What it closes over becomes arguments, and keys become numbers, which NumPy can cut.
    closed, shapes = jax.make_jaxpr(search, return_shape=True)()
    jaxpr, consts = tracing.opened(closed)
    kinds = [jax.random.key_impl(x) if _is_key(x) else None for x in consts]
    arrays = [jax.random.key_data(x) if _is_key(x) else jnp.asarray(x) for x in consts]

    def program(*arrays: Any) -> Any:
        pairs = zip(arrays, kinds, strict=True)
        consts = [
            x if kind is None else jax.random.wrap_key_data(x, impl=kind) for x, kind in pairs
        ]
        return jax.tree.unflatten(jax.tree.structure(shapes), jax.core.eval_jaxpr(jaxpr, consts))

    options = compiler_options("large") if are_concrete(arrays) else None
    most = max(_CACHED // (runs * _widest_layer(traced(f, like))), 1)
    return on_every_core(jax.jit(program, compiler_options=options), most, *arrays)


def _is_key(x: Any) -> bool:
    return jnp.issubdtype(jax.typeof(x).dtype, jax.dtypes.prng_key)
