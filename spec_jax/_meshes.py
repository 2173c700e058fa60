"""Lets code that was written for one device run on a batch that is spread over several.

JAX puts an array's place on a mesh into its type. A loop that starts from a constant then fails to
trace, and inside `shard_map` a gradient at a constant is summed over the devices, which would mix
up their examples. So a function is traced with types that say nothing of devices.
"""

import functools
import inspect
from collections.abc import Callable
from typing import Any, TypeVar, cast

import jax
from jax import Array, lax
from jax.extend import core
from jax.interpreters import ad, batching, mlir
from jax.sharding import AxisType, PartitionSpec

from spec_jax._calling import stateless
from spec_jax._leaves import split_arrays

Function = TypeVar("Function", bound=Callable[..., Any])

DIFFERS_BETWEEN_DEVICES = (
    "inside shard_map, the model closes over an array that differs between devices. Bind it with "
    "jax.tree_util.Partial, or give shard_map check_vma=False"
)


def on_any_mesh(function: Function) -> Function:
    """A decorator, under which `function` works inside `jax.shard_map` and on sharded arrays.

    Args:
        function: Takes any pytrees and returns a pytree of arrays. Without a mesh it is called as
            it is. On explicit axes its results are replicated, but for the axes of a `vmap`.

    Example:
        >>> @on_any_mesh
        ... def cubed(x):
        ...     return jax.lax.fori_loop(0, 3, lambda _, y: y * x, 1.0)
    """

    @functools.wraps(function)
    def call(*args: Any, **kwargs: Any) -> Any:
        arrays, with_arrays = split_arrays((args, kwargs))
        meshes = jax.sharding.get_abstract_mesh(), *(jax.typeof(x).sharding.mesh for x in arrays)
        mesh = next((mesh for mesh in meshes if not mesh.empty), None)
        if mesh is None or set(mesh.axis_types) == {AxisType.Auto}:
            return function(*args, **kwargs)

        def of_arrays(*arrays: Array) -> Any:
            args, kwargs = with_arrays(arrays)
            if mesh.explicit_axes:
                args = [_on_explicit_axes(x, mesh) if _is_function(x) else x for x in args]
            return function(*args, **kwargs)

        run: Callable[..., Any] = of_arrays
        if mesh.manual_axes:
            run = functools.partial(_on_each_device, run)
        if mesh.explicit_axes:
            run = jax.sharding.auto_axes(run, axes=mesh.explicit_axes, out_sharding=PartitionSpec())
        with jax.sharding.use_abstract_mesh(mesh):
            return run(*arrays)

    return cast(Function, call)


def _is_function(x: Any) -> bool:
    return inspect.isroutine(x) or type(x) is functools.partial


def _on_explicit_axes(model: Callable[..., Any], mesh: Any) -> Callable[..., Any]:
    """A function may close over weights on the caller's mesh, and so has to run on that."""

    @functools.wraps(model)
    def call(*args: Any, **kwargs: Any) -> Any:
        arrays, with_arrays = split_arrays((args, kwargs))

        def of_arrays(*arrays: Array) -> Any:
            args, kwargs = with_arrays(arrays)
            return stateless(model)(*args, **kwargs)

        if jax.sharding.get_abstract_mesh().explicit_axes:
            return of_arrays(*arrays)
        axes, everywhere = mesh.explicit_axes, (PartitionSpec(),) * len(arrays)
        return jax.sharding.explicit_axes(of_arrays, axes=axes, in_sharding=everywhere)(*arrays)

    return call


def _on_each_device(function: Callable[..., Any], *arrays: Array) -> Any:
    """`function(*arrays)`, traced as if all devices had the same arrays."""
    axes = _varying_axes(*arrays)
    if not axes:
        return function(*arrays)
    shared = jax.typeof(lax.full((), 0.0))
    varying = jax.typeof(_varied(lax.full((), 0.0), axes))

    def entering(x: Array) -> Array:
        # JAX's own cast comes first, so that the gradient of what devices share is their sum.
        return _RETYPE.bind(_varied(x, axes), like=shared)

    inputs = list(map(entering, arrays))
    traced, result = jax.make_jaxpr(function, return_shape=True)(*inputs)
    if _varying_axes(*traced.consts):
        raise ValueError(DIFFERS_BETWEEN_DEVICES)
    program = jax.jit(functools.partial(jax.core.eval_jaxpr, traced.jaxpr))
    outputs = program(list(map(entering, traced.consts)), *inputs)
    outputs = [_RETYPE.bind(y, like=varying) for y in outputs]
    return jax.tree.unflatten(jax.tree.structure(result), outputs)


def _varying_axes(*arrays: Any) -> set[str]:
    """The mesh axes along which these differ. Older versions of JAX call them `vma`."""
    kinds = map(jax.typeof, arrays)
    return {axis for x in kinds for axis in (x.mat.varying if hasattr(x, "mat") else x.vma)}


def _varied(x: Array, axes: set[str]) -> Array:
    missing = tuple(sorted(axes - _varying_axes(x)))
    if hasattr(lax, "pcast"):
        return lax.pcast(x, missing, to="varying")
    return lax.pvary(x, missing)  # type: ignore[attr-defined]


def _retyped(x: Any, *, like: Any) -> Any:
    return like.update(shape=x.shape, dtype=x.dtype, weak_type=x.weak_type, sharding=x.sharding)


#: The identity. Its result's type says that it differs between devices as the type `like` does.
_RETYPE = core.Primitive("retype")
_RETYPE.def_impl(lambda x, *, like: x)
_RETYPE.def_abstract_eval(_retyped)
ad.deflinear2(_RETYPE, lambda cotangent, x, *, like: [_RETYPE.bind(cotangent, like=x.aval)])
batching.defvectorized(_RETYPE)
mlir.register_lowering(_RETYPE, lambda context, x, *, like: [x])
