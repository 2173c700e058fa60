"""Batch norm in training mode, for functions that see one example at a time."""

from typing import Any, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx
from jax import Array, lax
from jax.typing import ArrayLike

Module = TypeVar("Module", bound=nnx.Module)

_AXIS = "zono_jax_batch"


def with_batch_statistics(model: Module, xs: ArrayLike) -> Module:
    """A copy of an NNX model whose every `nnx.BatchNorm` applies the statistics of the batch `xs`.

    On `xs` it computes what training mode does, gradient included, but one example at a time. So
    it can be bounded and attacked, as Shi and others do with the statistics of the clean batch.

    Args:
        model: An NNX module of one input. It is left as it is.
        xs: Inputs, along a first axis. If they are spread over devices, call it before `shard_map`.

    Example:
        >>> f = with_batch_statistics(model, xs)
        >>> jax.vmap(interval_loss, (None, 0, 0, None))(f, xs, labels, 0.1).mean()
    """
    copy = nnx.clone(model)
    if norms := _norms(copy):
        measured = _statistics(model, jnp.asarray(xs))
        for norm, (mean, variance) in zip(norms, measured, strict=True):
            norm.mean[...], norm.var[...], norm.use_running_average = mean, variance, True
    return copy


def _statistics(model: nnx.Module, xs: Array) -> Any:
    """The mean and the variance at each norm."""

    def measure(x: Array) -> Any:
        probe = nnx.clone(model)
        for norm in _norms(probe):
            # Flax's own training mode keeps its statistics without their gradient.
            object.__setattr__(norm, "__class__", _Measuring)
        probe(x)  # type: ignore[operator]
        return [(norm.mean[...], norm.var[...]) for norm in _norms(probe)]

    try:
        return jax.vmap(measure, out_axes=None, axis_name=_AXIS)(xs)
    except AssertionError as error:
        # With check_vma, JAX cannot take a mean over the axis of a `vmap`.
        if not jax.sharding.get_abstract_mesh().manual_axes:
            raise
        raise ValueError(
            "call with_batch_statistics before shard_map, on the whole batch, or give shard_map "
            "check_vma=False"
        ) from error


def _norms(model: nnx.Module) -> list[nnx.BatchNorm]:
    return [node for _, node in nnx.iter_graph(model) if isinstance(node, nnx.BatchNorm)]


class _Measuring(nnx.BatchNorm):
    def __call__(self, x: Array, *_: Any, **__: Any) -> Array:
        others = tuple(np.delete(np.arange(x.ndim), self.axis).tolist())
        mean = lax.pmean(x.mean(others, keepdims=True), _AXIS)
        self.mean[...] = mean.ravel()
        self.var[...] = lax.pmean(jnp.square(x - mean).mean(others), _AXIS).ravel()
        return super().__call__(x, use_running_average=True)
