"""Products with weights that are nearly all zero, written as short sums of the other terms.

A term that is zero changes no sum, in any order. So bounds on the short sums, which cover every
order, hold for the long ones.
"""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.extend import core

from zono_jax._floats.regions import ANALYSED_DTYPES
from zono_jax._schedule.traced import Traced

#: A matrix is sparse if it has so many elements, and so many in each sum for one that is not zero.
_LARGE, _THIN = 2**16, 32


def thinned(model: Traced, like: np.ndarray) -> Traced:
    """The same function, in which each product with a sparse matrix skips the zeros."""
    weights = dict(zip(model.jaxpr.constvars, model.weights, strict=True))
    eqns = []
    for eqn in model.jaxpr.eqns:
        if terms := _terms(eqn, weights):
            (call,) = jax.make_jaxpr(jax.jit(_product))(eqn.invars[0].aval, *terms).eqns
            weights.update(zip(call.invars[1:], terms, strict=True))
            eqn = call.replace(invars=[eqn.invars[0], *call.invars[1:]], outvars=eqn.outvars)
        eqns.append(eqn)
    return model.rewritten(eqns, weights, like)


def is_plain_product(eqn: core.JaxprEqn) -> bool:
    """Whether it rounds as sums in its own dtype do, so that those can stand for it."""
    types = {x.aval.dtype for x in (*eqn.invars, *eqn.outvars)}  # type: ignore[attr-defined]
    precision = eqn.params["precision"]
    is_plain_on_cpu = precision is None and jax.default_backend() == "cpu"
    is_full_precision = is_plain_on_cpu or precision == (jax.lax.Precision.HIGHEST,) * 2
    return len(types) == 1 and types.pop() in ANALYSED_DTYPES and is_full_precision


def _terms(eqn: core.JaxprEqn, weights: dict[Any, Any]) -> tuple[np.ndarray, np.ndarray] | None:
    """For `x @ w` with a sparse w: the places in x of each result's terms, and their factors."""
    if eqn.primitive.name != "dot_general" or not isinstance(eqn.invars[1], core.Var):
        return None
    w, (summed, batch) = weights.get(eqn.invars[1]), eqn.params["dimension_numbers"]
    last = eqn.invars[0].aval.ndim - 1  # type: ignore[attr-defined]
    if w is None or w.ndim != 2 or w.size < _LARGE or batch[0] or tuple(summed[0]) != (last,):
        return None
    if not is_plain_product(eqn):
        return None
    w = np.moveaxis(np.asarray(w), summed[1][0], 0)
    counts = w != 0
    most = counts.sum(0).max()
    # An element that no sum reads could be infinite, and make the long sums NaN.
    if most * _THIN > len(w) or not counts.any(1).all():
        return None
    places = np.argsort(~counts, axis=0, stable=True)[:most]
    return places.astype(np.int32), np.take_along_axis(w, places, 0)


def _product(x: jax.Array, places: np.ndarray, factors: np.ndarray) -> jax.Array:
    return (jnp.take(x, places, axis=-1, mode="clip") * factors).sum(-2)
