"""A model as a jaxpr and its weights, and what the schedule reads from that."""

import functools
import itertools
import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import jax
import numpy as np

from zono_jax._graph import kinds, tracing


class Traced:
    """A model for inputs like `x`. Models of one architecture differ only in `weights`."""

    def __init__(self, model: Callable[..., Any], x: Any, *further: Any) -> None:
        # A jaxpr keeps the precision that it was traced with, which has to be the user's.
        f = tracing.stateless(model)
        kinds = (jax.ShapeDtypeStruct(each.shape, each.dtype) for each in (x, *further))
        closed = jax.make_jaxpr(lambda *args: f(*args))(*kinds)
        self.jaxpr, self.weights = closed.jaxpr, jax.device_put(list(closed.consts))

    def with_weights(self, weights: Sequence[Any]) -> Callable[[Any], Any]:
        return lambda x: jax.core.eval_jaxpr(self.jaxpr, weights, x)[0]

    def rewritten(self, eqns: list[Any], weights: dict[Any, Any], like: Any) -> "Traced":
        """With these equations for its own. They may also read these weights."""
        if all(new is old for new, old in zip(eqns, self.jaxpr.eqns, strict=True)):
            return self
        weights = dict(zip(self.jaxpr.constvars, self.weights, strict=True)) | weights
        jaxpr = self.jaxpr.replace(constvars=list(weights), eqns=eqns)
        return Traced(lambda x: jax.core.eval_jaxpr(jaxpr, list(weights.values()), x)[0], like)

    @functools.cached_property
    def largest(self) -> int:
        """The size of the largest array that depends on the input."""
        varying = [*self.jaxpr.invars, *(y for each in self._varying for y in each.outvars)]
        return max(math.prod(x.aval.shape) for x in varying)  # type: ignore[attr-defined]

    @functools.cached_property
    def operations(self) -> list[str]:
        """The names of those that depend on the input. A loop or an activation counts as one."""
        return [each.primitive.name for each in self._varying]

    @functools.cached_property
    def neurons(self) -> int:
        """How many results its products of matrices and its convolutions have."""
        layers = (x for x in self._varying if x.primitive.name in kinds.CONTRACTIONS)
        return sum(math.prod(layer.outvars[0].aval.shape) for layer in layers)

    @functools.cached_property
    def switches(self) -> int:
        """How many inputs have a neuron of their own in the first layer, as a formula's do."""
        eqns = [x for x in self._varying if x.primitive.name not in {*kinds.MOVES, "add", "sub"}]
        names = [each.primitive.name for each in eqns[:2]]
        if names not in (["dot_general", relu] for relu in ("custom_jvp_call", "max")):
            return 0
        (summed, _), operands = eqns[0].params["dimension_numbers"], eqns[0].invars
        for variable, w in zip(self.jaxpr.constvars, self.weights, strict=True):
            for operand, axes in zip(operands, summed, strict=True):
                if operand is variable and w.ndim == 2 and len(axes) == 1:
                    reads = np.moveaxis(np.asarray(w), axes[0], 0) != 0
                    return int(reads[:, reads.sum(0) == 1].any(1).sum())
        return 0

    @functools.cached_property
    def _varying(self) -> list[Any]:
        return list(_following(self.jaxpr, self.jaxpr.invars))


def _following(jaxpr: Any, inputs: Sequence[Any]) -> Iterator[Any]:
    """The equations that depend on these inputs. A call with no layer in it counts as one."""
    varying = set(inputs)
    for eqn in jaxpr.eqns:
        varies = [not hasattr(x, "val") and x in varying for x in eqn.invars]
        if not any(varies):
            continue
        varying.update(eqn.outvars)
        inner = []
        if (called := tracing.body(eqn)) is not None:
            body, _ = tracing.opened(called)
            inner = list(_following(body, list(itertools.compress(body.invars, varies))))
        has_layer = any(x.primitive.name in {*kinds.CONTRACTIONS, "scan"} for x in inner)
        yield from inner if has_layer else [eqn]
