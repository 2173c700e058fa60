"""Pairs of ReLUs that only pass a value on, as `relu(z) - relu(-z)` does, written without them.

The model computes z twice, as a and as -b, and `relu(a) - relu(b)` lies between those two. So does
`a / 2 - b / 2`, for values that the rounding of z allows. README.md has the argument.
"""

from collections import Counter, defaultdict
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.extend import core

from zono_jax._graph import kinds, tracing
from zono_jax._schedule.sparse import is_plain_product
from zono_jax._schedule.traced import Traced


def without_twins(model: Traced, like: np.ndarray) -> Traced:
    """The same function, in which each such pair between two layers with weights is linear."""
    graph, eqns = _Graph(model), []
    weights: dict[Any, np.ndarray] = {}
    for eqn in model.jaxpr.eqns:
        if _is_relu(eqn) and (mask := graph.twins_of(eqn)).any():
            given = () if mask.all() else (mask.astype(eqn.outvars[0].aval.dtype),)
            (call,) = jax.make_jaxpr(jax.jit(_activation))(eqn.invars[0].aval, *given).eqns
            weights.update(zip(call.invars[1:], given, strict=True))
            eqn = call.replace(invars=[eqn.invars[0], *call.invars[1:]], outvars=eqn.outvars)
        eqns.append(eqn)
    return model.rewritten(eqns, weights, like)


def _activation(x: jax.Array, is_twin: jax.Array | None = None) -> jax.Array:
    if is_twin is None:
        return 0.5 * x
    # At -1 and not at its kink, a twin's ReLU is stable.
    return jax.nn.relu(jnp.subtract(x * (1 - is_twin), is_twin)) + x * (0.5 * is_twin)


def _is_relu(eqn: core.JaxprEqn) -> bool:
    if (called := tracing.body(eqn)) is not None:
        body, _ = tracing.opened(called)
        if len(body.eqns) != 1 or len(body.invars) != 1:
            return False
        (inner,) = body.eqns
        is_all = inner.invars[:1] == list(body.invars) and inner.outvars == list(body.outvars)
        return is_all and _is_relu(inner)
    return eqn.primitive.name == "max" and not np.any(getattr(eqn.invars[1], "val", 1))


class _Graph:
    def __init__(self, model: Traced) -> None:
        self._weights = dict(zip(model.jaxpr.constvars, model.weights, strict=True))
        self._makers = {y: eqn for eqn in model.jaxpr.eqns for y in eqn.outvars}
        self._readers: dict[Any, list[Any]] = defaultdict(list)
        for eqn in (*model.jaxpr.eqns, None):
            for x in model.jaxpr.outvars if eqn is None else eqn.invars:
                if isinstance(x, core.Var):
                    self._readers[x].append(eqn)

    def twins_of(self, relu: core.JaxprEqn) -> np.ndarray:
        """The neurons whose weights, bias and weights in the next layer are another's, negated."""
        none, readers = np.zeros((), bool), self._readers[relu.outvars[0]]
        before, bias = self._before_bias(relu.invars[0])
        if len(readers) != 1 or bias is None:
            return none
        first, second = self._rows(before, of_result=True), self._rows(readers[0], of_result=False)
        shape = relu.outvars[0].aval.shape  # type: ignore[attr-defined]
        if not (first and second and first[0] == second[0]):
            return none
        if before.outvars[0].aval.shape != shape:
            return none
        (axis, rows), ones = first, (1,) * len(shape)
        bias = np.moveaxis(bias.reshape(bias.shape or ones), axis, 0)
        bias = np.broadcast_to(bias, (len(rows), *bias.shape[1:]))
        mask = _opposed([x.reshape(len(rows), -1) for x in (rows, bias, second[1])])
        return mask.reshape(*ones[:axis], -1, *ones[axis + 1 :])

    def _before_bias(self, x: Any) -> tuple[Any, np.ndarray | None]:
        """The equation that makes x but for a sum, and what that adds if it is a weight."""
        eqn = self._maker(x)
        if eqn is None or eqn.primitive.name != "add":
            return eqn, np.zeros(())
        return self._maker(eqn.invars[0]), self._constant(eqn.invars[1])

    def _rows(self, eqn: Any, *, of_result: bool) -> tuple[int, np.ndarray] | None:
        """The axis of neurons in a layer's result or operand, and the weights of each of those."""
        if eqn is None or eqn.primitive.name not in kinds.CONTRACTIONS or not is_plain_product(eqn):
            return None
        known, numbers = list(map(self._constant, eqn.invars)), eqn.params["dimension_numbers"]
        side = int(known[1] is not None)
        if (w := known[side]) is None or known[1 - side] is not None or not w.size:
            return None
        if eqn.primitive.name == "conv_general_dilated":
            if not side or eqn.params["feature_group_count"] * eqn.params["batch_group_count"] > 1:
                return None
            layout = numbers.out_spec if of_result else numbers.lhs_spec
            return layout[1], np.moveaxis(w, numbers.rhs_spec[0 if of_result else 1], 0)
        summed, batch = numbers
        if w.ndim != 2 or batch[0] or len(summed[0]) != 1:
            return None
        w = np.moveaxis(w, summed[side][0], 0)
        return (
            (side * (eqn.outvars[0].aval.ndim - 1), w.T) if of_result else (summed[1 - side][0], w)
        )

    def _maker(self, x: Any) -> core.JaxprEqn | None:
        return self._makers.get(x) if isinstance(x, core.Var) else None

    def _constant(self, x: Any) -> np.ndarray | None:
        """A weight, which may have been given another shape."""
        if not isinstance(x, core.Var):
            return np.asarray(x.val)
        if x in self._weights:
            return np.asarray(self._weights[x])
        eqn = self._makers.get(x)
        if eqn is None or eqn.primitive.name not in ("reshape", "broadcast_in_dim", "transpose"):
            return None
        w, order = self._constant(eqn.invars[0]), eqn.params.get("permutation")
        if w is None or w.size != x.aval.size or eqn.params.get("dimensions") is not None:  # type: ignore[attr-defined]
            return None
        axes = list(eqn.params.get("broadcast_dimensions", ()))
        if axes != sorted(axes):
            return None
        return w.reshape(x.aval.shape) if order is None else w.transpose(order)  # type: ignore[attr-defined]


def _opposed(parts: list[np.ndarray]) -> np.ndarray:
    """Which rows, across these matrices, can be paired off with their exact negations."""
    # Opposite rows have opposite sums, which rules out nearly all others.
    sums = np.concatenate([x[:, :64] for x in parts], 1).sum(1)
    # Adding zero makes the two zeros one.
    rows = {
        i: np.concatenate([x[i] for x in parts]) + 0 for i in np.flatnonzero(np.isin(-sums, sums))
    }
    keys = {i: (row.tobytes(), (0 - row).tobytes()) for i, row in rows.items() if row.any()}
    left, mask = Counter(opposite for _, opposite in keys.values()), np.zeros(len(sums), bool)
    for i, (key, _) in keys.items():
        mask[i] = left[key] > 0
        left[key] -= 1
    return mask
