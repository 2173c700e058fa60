"""Decides a model that has forests in it, by splitting at their thresholds.

The model is cut in three. What comes before the forests is bounded once for each box, which gives
a box of features. `Splitting` cuts that up. What comes after them is bounded for each part. Both
are ordinary analyses, so a proof covers their rounding, whatever they are.
"""

import functools
import math
from collections.abc import Callable, Hashable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from zono_jax._api.bounds import bounds
from zono_jax._forests.balls import least_moves, lengths
from zono_jax._forests.forest import FOREST, Forest, joined
from zono_jax._forests.reach import with_rounding
from zono_jax._forests.splitting import Outlook, Splitting
from zono_jax._forests.witnesses import Sources, candidates, sources_of
from zono_jax._graph import kinds
from zono_jax._schedule.host import Host, Program
from zono_jax._schedule.problems import Problem
from zono_jax._schedule.traced import Traced

Accepts = Callable[[np.ndarray, np.ndarray], np.ndarray]
"""From the indices of some problems, and an input for each, to whether those are witnesses."""

_LANES = 256
#: A witness's share of the radius, which may itself have been rounded.
_WELL_INSIDE = 1 - 2.0**-20


class Splitter:
    """For a model of an input, and of any further arrays that differ between its problems.

    With the `norm` "l2" or "l1", a problem is about the part of its box that lies in a ball.
    """

    def __init__(self, host: Host, model: Traced, norm: str = "linf") -> None:
        self._host, self._model, self._norm, self._calls = host, model, norm, _calls(model)
        self._compiled: dict[Hashable, Any] = {}
        # Forests that read the same values share them, so that one cut serves all.
        names = _names(model)
        operands = {names(call.invars[0]): call.invars[0] for call in self._calls}
        self._operands = list(operands.values())
        ends = np.cumsum([0, *(x.aval.size for x in self._operands)])
        starts = dict(zip(operands, ends.tolist(), strict=False))
        forests = [_forest(model, call) for call in self._calls]
        self._forest = joined(forests, [starts[names(call.invars[0])] for call in self._calls])

    @staticmethod
    def suits(model: Traced) -> bool:
        return bool(_calls(model))

    def prepare(self, problems: Problem, context: Sequence[np.ndarray] = ()) -> None:
        """Compiles what `search` needs for arrays like these."""
        self._programs(problems, context)

    def search(
        self,
        problems: Problem,
        centers: np.ndarray,
        context: Sequence[np.ndarray],
        accepts: Accepts,
        most_parts: float,
        radius: Any = None,
    ) -> Splitting:
        """A search that has yet to run. Each array has a first axis of problems.

        A witness leaves as much of its center unchanged as its part allows. All balls have
        one `radius`.
        """
        before, after = self._programs(problems, context)
        box, inner = (problems.lower, problems.upper), (problems.inner_lower, problems.inner_upper)
        lower, upper, least, most, *sources = self._in_lanes(before, *box, centers, *context)
        shared = problems.coefficients, problems.limits, *box, *context

        def assess(index: np.ndarray, lower: Any, upper: Any, sums: np.ndarray) -> Outlook:
            with np.errstate(over="ignore", invalid="ignore"):
                arrays = sums.astype(np.float32), *(x[index] for x in shared)
                *atoms, weights = self._in_lanes(after, *arrays)
                gaps = np.array(atoms, float) - problems.limits[index][None]
            if self._norm != "linf":
                own, residual = Sources(*(x[index] for x in sources)), (least[index], most[index])
                moves = least_moves(own, residual, lower, upper, centers[index])
                gaps[:, lengths(moves, radius, self._norm) > 1] = np.inf
            # A difference has the right sign, and the factor covers its rounding to float32.
            ends = 0.999 * gaps.max(3).min(2)
            return Outlook(ends[0], ends[1], weights)

        def refute(index: np.ndarray, lower: np.ndarray, upper: np.ndarray) -> np.ndarray:
            is_refuted = np.zeros(len(centers), bool)
            own = Sources(*(x[index] for x in sources))
            ends = (x[index] for x in inner)
            for points, is_new in candidates(own, lower, upper, centers[index], *ends):
                if self._norm != "linf":
                    moves = points.astype(float) - centers[index]
                    is_new &= lengths(moves, radius, self._norm) < _WELL_INSIDE
                if (tried := is_new & ~is_refuted[index]).any():
                    is_refuted[index[tried][accepts(index[tried], points[tried])]] = True
            return is_refuted[index]

        return Splitting(self._forest, lower, upper, assess, refute, most_parts)

    def _before(self, weights: Any, lower: Any, upper: Any, center: Any, *context: Any) -> Any:
        """Bounds on the features, on what their sources leave of them, and those sources."""
        jaxpr = self._model.jaxpr.replace(outvars=self._operands)

        def features(x: Any) -> Any:
            return jnp.concatenate(list(map(jnp.ravel, _run(jaxpr, weights, x, *context))))

        sources = sources_of(features, center)
        found = bounds(features, lower, upper, method="interval")

        def residual(x: Any) -> Any:
            return features(x) - sources.slope * (x - center).ravel()[sources.entry]

        is_box = self._norm == "linf"  # which has no use for them
        return *found, *(found if is_box else bounds(residual, lower, upper)), *sources

    def _after(self, weights: Any, sums: Any, coefficients: Any, limits: Any, *rest: Any) -> Any:
        """Bounds on each atom, and how much each output matters to the one nearest to unsafe."""
        (lower, upper, *context), whole = rest, self._model.jaxpr
        results = [call.outvars[0] for call in self._calls]
        jaxpr = whole.replace(
            constvars=[*whole.constvars, *results],
            eqns=[eqn for eqn in whole.eqns if all(eqn is not call for call in self._calls)],
        )
        cuts = np.cumsum([y.aval.size for y in results])

        def atoms(both: tuple[Any, Any]) -> Any:
            x, ys = both[0], map(jnp.reshape, jnp.split(both[1], cuts)[:-1], map(_shape, results))
            y = _run(jaxpr, [*weights, *ys], x, *context)[0].ravel()
            return jnp.dot(coefficients.reshape(-1, y.size), y, precision="highest")

        least, most = with_rounding(*sums, roundings=self._forest.trees.shape[1])
        found = bounds(atoms, (lower, least), (upper, most), method="interval")
        gaps = found.lower.reshape(limits.shape) - limits
        clause = gaps.max(1).argmin()
        nearest = clause * limits.shape[1] + gaps[clause].argmax()
        slopes = jax.grad(lambda y: atoms((lower, y))[nearest].astype(y.dtype))((least + most) / 2)
        # An output that matters has no slope behind a step, or where a curve is flat.
        sizes = jnp.nan_to_num(jnp.abs(slopes))
        sizes = jnp.where(sizes.max() > 0, sizes + sizes.max() / 1024, 1)
        return *(end.reshape(limits.shape) for end in found), sizes

    def _programs(self, problems: Problem, context: Sequence[np.ndarray]) -> list[Any]:
        box, sums = (problems.lower, problems.upper), np.zeros((1, 3, self._forest.outputs), "f4")
        examples = {
            self._before: (*box, problems.lower, *context),
            self._after: (sums, problems.coefficients, problems.limits, *box, *context),
        }
        if (shape := problems.coefficients.shape[1:]) not in self._compiled:
            identity = self._host.identity(self._model), self._norm
            self._compiled[shape] = self._host.compiled([
                Program(_mapped(work), (work.__name__, identity), (self._model.weights, _like(xs)))
                for work, xs in examples.items()
            ])  # fmt: skip
        return self._compiled[shape]  # type: ignore[no-any-return]

    def _in_lanes(self, program: Any, *arrays: np.ndarray) -> list[np.ndarray]:
        count, chunks = len(arrays[0]), []
        for start in range(0, count, _LANES):
            lanes = np.minimum(np.arange(start, start + _LANES), count - 1)
            chunks.append(program(self._model.weights, [x[lanes] for x in arrays]))
        results = [np.concatenate(parts)[:count] for parts in zip(*chunks, strict=True)]
        self._host.wait(chunks)
        return results


def _calls(model: Traced) -> list[Any]:
    """Its forests, if they take one row, and their arrays are weights. Any others are bounded."""
    return [
        eqn
        for eqn in model.jaxpr.eqns
        if eqn.primitive is FOREST
        and math.prod(_shape(eqn.invars[0])[:-1]) == 1
        and all(_weight(model, x) is not None for x in eqn.invars[1:])
    ]


def _weight(model: Traced, x: Any) -> Any:
    """The array that a variable stands for, if it is a weight or a copy of one."""
    for eqn in reversed(model.jaxpr.eqns):
        if eqn.primitive.name in kinds.COPIES and len(eqn.outvars) == 1 and eqn.outvars[0] is x:
            x = eqn.invars[0]
    weights = dict(zip(model.jaxpr.constvars, model.weights, strict=True))
    return x.val if hasattr(x, "val") else weights.get(x)


def _forest(model: Traced, call: Any) -> Forest:
    nodes, trees, values = (np.asarray(_weight(model, x)) for x in call.invars[1:])
    return Forest(nodes, trees, values, inputs=call.invars[0].aval.size, **call.params)


def _names(model: Traced) -> Callable[[Any], Hashable]:
    """Gives two arrays one name if they are the same moves of the same values."""
    makers = {y: (eqn, i) for eqn in model.jaxpr.eqns for i, y in enumerate(eqn.outvars)}

    @functools.cache
    def name(x: Any) -> Hashable:
        eqn, place = makers.get(x, (None, 0))
        if eqn is None or eqn.primitive.name not in kinds.MOVES:
            return id(x)
        return eqn.primitive, repr(eqn.params), place, *map(any_name, eqn.invars)

    def any_name(x: Any) -> Hashable:
        return id(x) if hasattr(x, "val") else name(x)

    return any_name


def _shape(x: Any) -> tuple[int, ...]:
    return x.aval.shape  # type: ignore[no-any-return]


def _run(jaxpr: Any, weights: Sequence[Any], *args: Any) -> list[Any]:
    return jax.core.eval_jaxpr(jaxpr, weights, *args)


def _mapped(work: Callable[..., Any]) -> Callable[..., Any]:
    return lambda weights, arrays: jax.vmap(functools.partial(work, weights))(*arrays)


def _like(arrays: Sequence[np.ndarray]) -> list[jax.ShapeDtypeStruct]:
    return [jax.ShapeDtypeStruct((_LANES, *x.shape[1:]), x.dtype) for x in arrays]
