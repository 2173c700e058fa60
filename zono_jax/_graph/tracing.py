"""From a Python function to a jaxpr. All that depends on the version of JAX or Flax is here."""

from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array
from jax.extend import core, source_info_util

import spec_jax
from spec_jax import TRAINING_MODE

# The parameter under which each kind of call keeps its body.
_BODIES = {
    "jit": "jaxpr",
    "pjit": "jaxpr",
    "closed_call": "call_jaxpr",
    "custom_jvp_call": "call_jaxpr",
    "custom_vjp_call": "call_jaxpr",
    "custom_vmap_call": "call",
    "checkpoint": "jaxpr",
    "remat2": "jaxpr",
}
_STATE_ERRORS = "TraceContextError", "ModifyScopeVariableError", "InvalidRngError"


class UnsupportedOperation(NotImplementedError):
    """The function does something that the analysis has no sound rule for."""


def stateless(f: Callable[[Any], Any]) -> Callable[[Any], Any]:
    """A user's model as a function that a trace may close over."""
    return spec_jax.stateless(f, refusal=UnsupportedOperation)


def trace(f: Callable[[Array], Array], like: Array) -> tuple[core.Jaxpr, list[Any]]:
    """The jaxpr of `f` and its weights, as they are now."""
    spec = jax.ShapeDtypeStruct(like.shape, like.dtype)
    try:
        # A new function each time: make_jaxpr caches by identity, and would hand back the old
        # weights of a model that was updated in place.
        closed, output = jax.make_jaxpr(lambda x: stateless(f)(x), return_shape=True)(spec)
    except Exception as error:
        # By name, since Flax takes long to import.
        if type(error).__module__ != "flax.errors" or type(error).__name__ not in _STATE_ERRORS:
            raise
        raise UnsupportedOperation(
            f"the model changes its state or draws random numbers when called. {TRAINING_MODE}"
        ) from error
    if not isinstance(output, jax.ShapeDtypeStruct) or not jnp.issubdtype(
        output.dtype, jnp.floating
    ):
        raise TypeError(f"the function must return one array of floats, but returns {output}")
    return closed.jaxpr, list(closed.consts)


def on_this_mesh(weight: Any) -> Any:
    """A weight that a model holds on explicit axes, for an analysis that runs without them."""
    mesh = jax.sharding.get_abstract_mesh()
    if mesh.empty or not jax.typeof(weight).sharding.mesh.explicit_axes:
        return weight
    return jax.sharding.reshard(weight, jax.NamedSharding(mesh, jax.sharding.PartitionSpec()))


def without_shardings(params: dict[str, Any]) -> dict[str, Any]:
    """An equation's parameters, so that it can be applied to other shapes and on any mesh."""
    return {name: None if isinstance(x, jax.NamedSharding) else x for name, x in params.items()}


def opened(jaxpr: Any) -> tuple[core.Jaxpr, Sequence[Any]]:
    """A jaxpr and its constants, whether or not it is closed."""
    return getattr(jaxpr, "jaxpr", jaxpr), getattr(jaxpr, "consts", ())


def body(eqn: core.JaxprEqn) -> Any | None:
    """The jaxpr that a call runs, or None if the equation is no call."""
    key = _BODIES.get(eqn.primitive.name)
    return None if key is None else eqn.params[key]


def scan_layout(eqn: core.JaxprEqn) -> tuple[int, int]:
    """How many of a scan's operands are constants, and how many are carried.

    Read from the ranks, since the parameters that say so differ between versions.
    """
    inner, _ = opened(eqn.params["jaxpr"])

    def unstacked(outer: Sequence[Any], within: Sequence[Any]) -> int:
        return sum(a.aval.ndim == b.aval.ndim for a, b in zip(outer, within, strict=True))

    carried = unstacked(eqn.outvars, inner.outvars)
    return unstacked(eqn.invars, inner.invars) - carried, carried


def is_random(eqn: core.JaxprEqn) -> bool:
    """Whether it is dropout's draw, or has no key. Other draws from a fixed key are constants."""
    return eqn.params.get("name") == "_bernoulli" or eqn.primitive.name == "rng_uniform"


def source_line(sources: Sequence[Any]) -> str:
    """Where the user wrote an equation, from its `source_info` and that of the calls around it.

    JAX caches the bodies of its own jitted functions with the lines of their first caller, so the
    outermost line is always given, and the innermost too where it differs.
    """
    lines = [source_info_util.summarize(source) for source in sources]
    lines = [line for line in lines if line] or ["an unknown line"]
    return lines[0] if lines[0] == lines[-1] else f"{lines[-1]}, called from {lines[0]}"
