"""The loop of branch and bound, as `init`, `step` and `result`."""

from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.typing import ArrayLike

from spec_jax import on_any_mesh, tie_margin_of
from spec_jax.threads import is_staged
from zono_jax._attack.witness import Candidate, attacked
from zono_jax._branch import inputs, linear, neurons, operands
from zono_jax._branch.cells import cells_of
from zono_jax._branch.inputs import FEW_INPUTS
from zono_jax._branch.queue import popped, pushed, queue_of
from zono_jax._branch.refining import split_bound
from zono_jax._branch.state import Verdict, VerifierState
from zono_jax._branch.unsafe import Unsafe, checked, with_ties
from zono_jax._engine.graph import Pass
from zono_jax._engine.model import Function, Model, analysed
from zono_jax._engine.policy import HULLS
from zono_jax._engine.rules.custom import Rules
from zono_jax._engine.stages import repeated
from zono_jax._floats import rounding
from zono_jax._graph.trees import Packed, packed_box, packed_end

#: The subproblems that may wait, for each lane.
_DEPTH = 128
#: A search of neurons makes 16 descents of 40 steps, in its first 8 steps and then in every eighth.
_ATTACK_LANES, _ATTACK_STEPS, _ATTACK_EVERY = 16, 40, 8
#: The steps of the descent in each box of a search of inputs, and of those of `attack`.
_LANE_STEPS, _LONG_STEPS = 5, 100


class _Branched(NamedTuple):
    """What a step makes of each lane, and the best input of all."""

    children: tuple[Any, Any]
    counts: Array
    """How many of the two count."""
    bounds: Array
    """For each clause."""
    best: Candidate
    margins: Array | float = np.inf
    """Of what was clipped away."""


@dataclass(frozen=True, kw_only=True)
class Verifier:
    """Branch and bound, a step at a time. Give every step the model that `init` had.

    Each method but `solve` is a pure function, for `jit` and `vmap`.

    Example:
        >>> verifier = Verifier(split="inputs")
        >>> state = verifier.init(key, model, lower, upper, unsafe)
        >>> step = jax.jit(verifier.step)
        >>> while not state.done:
        ...     state = step(model, state)
        >>> verifier.result(state).verified
    """

    split: str = "auto"
    """"inputs", "neurons" for ReLUs, or "operands" for those of any nonlinear operation.

    "auto" splits the inputs if at most 16 are free, and otherwise the neurons.
    """
    lanes: int = 64
    """The subproblems in one step."""
    capacity: int | None = None
    """The subproblems that may wait, 128 a lane by default. One more, and there is no proof."""
    rules: Rules | None = None
    free: int | None = None
    """How many inputs vary, if not all. A wrong number costs time, and never soundness."""
    inherits: bool = False
    """Whether half of a box starts from the whole's hidden intervals. It pays for wide layers."""

    def __post_init__(self) -> None:
        if self.split not in ("auto", "inputs", "neurons", "operands"):
            raise ValueError(f"split must be auto, inputs, neurons or operands, not {self.split!r}")
        if self.lanes < 1 or (self.capacity is not None and self.capacity < 1):
            raise ValueError(
                f"lanes and capacity must be at least 1, not {self.lanes} and {self.capacity}"
            )
        if self.free is not None and self.free < 0:
            raise ValueError(f"free is a number of inputs, and cannot be {self.free}")

    @on_any_mesh
    def init(
        self,
        key: Array,
        f: Function,
        lower: Any,
        upper: Any,
        unsafe: Unsafe,
        *,
        inner: tuple[Any, Any] | None = None,
    ) -> VerifierState:
        """The start of a search. The arguments are those of `verify`."""
        least, most = (lower, upper) if inner is None else inner
        tie_margin = tie_margin_of(f, lower)
        lower, upper, packing = packed_box(lower, upper)
        least = packed_end("inner", least, packing, lower.dtype, np.inf)
        most = packed_end("inner", most, packing, lower.dtype, -np.inf)
        f = Packed(f, packing)
        least, most = _within(least, most, lower, upper)
        unsafe, ties = with_ties(checked(unsafe, f, lower), tie_margin)

        intervals, valid = None, _is_box(lower, upper)
        parts: inputs.Part | neurons.Part | operands.Part
        if self.split == "inputs" or (self.split == "auto" and self._free(lower) <= FEW_INPUTS):
            known = (
                analysed(f, lower, inputs.unbounded, rules=self.rules) if self.inherits else None
            )
            parts = inputs.whole(lower, upper, unsafe, known)
        elif self.split == "operands":
            parts, holds = analysed(
                f, lower, operands.whole, lower, upper, unsafe, rules=self.rules
            )
            valid &= holds
        else:
            parts, intervals = analysed(f, lower, _unsplit, lower, upper, unsafe, rules=self.rules)
        roots = len(parts[0])
        capacity = max(self.capacity or _DEPTH * self.lanes + roots, roots)
        return VerifierState(
            key=key,
            box=(lower, upper),
            inner=(least, most),
            unsafe=unsafe,
            intervals=intervals,
            queue=queue_of(parts, capacity, valid),
            best=Candidate(least, jnp.asarray(jnp.inf, lower.dtype)),
            margin=jnp.asarray(jnp.inf, lower.dtype),
            steps=jnp.zeros((), jnp.int32),
            subproblems=jnp.zeros((), jnp.int32),
            ties=ties,
            packing=None if packing.is_array else packing,
        )

    @on_any_mesh
    def bound(self, f: Function, state: VerifierState) -> Any:
        """The analysis in a step, for `step` to take. Outside `jit` it compiles in small stages."""
        _, parts, _ = popped(state.queue, lanes=self.lanes)
        if state.intervals is not None:
            return neurons.examined(state.intervals, state.unsafe, parts)

        def each(model: Model, box: Any, unsafe: Unsafe, parts: Any) -> Any:
            if isinstance(parts, operands.Part):
                return jax.vmap(partial(operands.examined, model, box, unsafe))(parts)
            examine = partial(inputs.examined, model, self._free(box[0]), unsafe)
            if self.lanes > 1:
                return jax.vmap(examine)(parts)
            # Stages are kept under one `vmap` at most, and that one may be the caller's.
            return jax.tree.map(lambda x: x[None], examine(jax.tree.map(lambda x: x[0], parts)))

        f = state.packed(f)
        with repeated():
            return analysed(f, state.box[0], each, state.box, state.unsafe, parts, rules=self.rules)

    @on_any_mesh
    def step(self, f: Function, state: VerifierState, bounded: Any = None) -> VerifierState:
        """Bound up to `lanes` subproblems, attack them, and split those that stay open.

        `bounded` may be what `bound` gave for this very state.
        """
        bounded = self.bound(f, state) if bounded is None else bounded
        f = state.packed(f)
        key, subkey = jax.random.split(state.key)
        queue, parts, live = popped(state.queue, lanes=self.lanes)
        if isinstance(parts, inputs.Part):
            branched = self._on_inputs(subkey, f, state, bounded)
        else:
            branched = self._on_neurons(subkey, f, state, parts, *bounded)
        children, counts, bounds, best, margins = branched
        closed = bounds < 0
        margins = jnp.minimum(margins, jnp.where(closed, -bounds, jnp.inf).min(1))
        return replace(
            state,
            key=key,
            queue=pushed(queue, children, counts, bounds.max(1), live & ~closed.all(1)),
            best=best,
            margin=jnp.minimum(state.margin, jnp.where(live, margins, jnp.inf).min()),
            steps=state.steps + 1,
            subproblems=state.subproblems + live.sum(dtype=jnp.int32),
        )

    @on_any_mesh
    def attack(self, f: Function, state: VerifierState) -> VerifierState:
        """Bound nothing, and make `lanes` long descents from new starts in the whole box."""
        f = state.packed(f)
        key, clause_key, subkey = jax.random.split(state.key, 3)
        order = jax.random.permutation(clause_key, len(state.unsafe.limits))
        clauses = order[np.arange(self.lanes) % len(order)]
        return replace(state, key=key, best=_descended(subkey, f, state, clauses, _LONG_STEPS))

    @on_any_mesh
    def refine(self, f: Function, state: VerifierState, effort: ArrayLike = 16) -> VerifierState:
        """Start splitting neurons afresh, from narrower hidden intervals.

        Each end of each gets `effort` subproblems, from 1 to 256, which may be a traced number.
        A search that splits anything else, or has its answer, stays as it is.
        """
        if state.intervals is None:
            return state
        f = state.packed(f)
        given = *state.box, state.unsafe, jnp.asarray(effort, jnp.int32)
        parts, intervals = analysed(f, state.box[0], _unsplit, *given, rules=self.rules)
        queue = queue_of(parts, len(state.queue.entries.weights), _is_box(*state.box))
        verdict = self.result(state)
        queue, margin = jax.tree.map(
            partial(jnp.where, verdict.verified | verdict.falsified),
            (state.queue, state.margin),
            (queue, jnp.full_like(state.margin, jnp.inf)),
        )
        return replace(state, intervals=intervals, queue=queue, margin=margin)

    def solve(self, f: Function, state: VerifierState) -> VerifierState:
        """Give an LP solver up to `lanes` waiting subproblems that have no ReLU left to split.

        The model is run on its solutions, and the next `step` bounds them from its duals. It runs
        on the host, and so outside `jit` and `vmap`.
        """
        if not is_staged() or isinstance(state.queue.length, jax.core.Tracer):
            raise ValueError("solve runs on the host; call it between steps, outside jit and vmap")
        if state.intervals is None or not state.solvable:
            return state
        queue, points = linear.solved(state.intervals, state.unsafe, state.queue, self.lanes)
        f = state.packed(f)
        best = linear.tried(f, state.unsafe, state.box, state.inner, state.best, points)
        return replace(state, queue=queue, best=best)

    @on_any_mesh
    def result(self, state: VerifierState) -> Verdict:
        """The answer so far, which is unknown until the state is `done`."""
        falsified = state.best.excess <= -state.ties
        verified = (state.queue.length == 0) & ~state.queue.lost & ~(state.best.excess <= 0)
        # The weights of a clause's atoms add up to a little over 1 at most.
        margin = jnp.where(verified, 0.999 * state.margin, -jnp.inf)
        return Verdict(verified, falsified, margin, state.unpacked(state.best.x), state.subproblems)

    def _free(self, x: Array) -> int:
        return x.size if self.free is None else min(self.free, x.size)

    def _on_inputs(
        self, key: Array, f: Function, state: VerifierState, found: inputs.Examined
    ) -> _Branched:
        unsafe, free = state.unsafe, self._free(state.box[0])
        attack_key, cut_key = jax.random.split(key)
        cells = cells_of(f, state.box[0], [str(getattr(x, "name", x)) for x in self.rules or ()])
        halves, split = jax.vmap(partial(inputs.halved, cut_key, f, unsafe, free, cells))(found)
        hardest, boxes = found.bounds.argmax(1), (found.part.lower, found.part.upper)
        best = attacked(
            attack_key, f, unsafe.excess, state.inner, state.best, boxes, hardest, _LANE_STEPS
        )
        return _Branched(halves, jnp.where(split, 2, 0), found.bounds, best, found.margin)

    def _on_neurons(
        self, key: Array, f: Function, state: VerifierState, parts: Any, *bounded: Any
    ) -> _Branched:
        children, bounds, counts, *margins = bounded

        def descended() -> Candidate:
            lanes = min(_ATTACK_LANES, self.lanes)
            # Of the harder half, as copies fill the lanes while the queue is short.
            hard = parts.clause[jnp.argsort(-bounds)[jnp.arange(lanes) * self.lanes // (2 * lanes)]]
            return _descended(key, f, state, hard, _ATTACK_STEPS)

        due = (state.steps < _ATTACK_EVERY) | (state.steps % _ATTACK_EVERY == 0)
        best = lax.cond(due, descended, lambda: state.best)
        return _Branched(children, counts, bounds[:, None], best, *margins)


@dataclass(frozen=True, kw_only=True)
class PartsVerifier(Verifier):
    """It only keeps the tree of a search of neurons. Its caller bounds the parts, and attacks."""

    split: str = "neurons"

    def adopt(self, state: VerifierState, roots: neurons.Part) -> VerifierState:
        """A fresh state of any search, made one of this."""
        capacity = _DEPTH * self.lanes + len(roots.clause)
        return replace(state, queue=queue_of(roots, capacity, _is_box(*state.box)))

    def _on_neurons(
        self, key: Array, f: Function, state: VerifierState, parts: Any, *bounded: Any
    ) -> _Branched:
        children, bounds, counts, margins = bounded
        return _Branched(children, counts, bounds[:, None], state.best, margins)


def _unsplit(
    model: Model, lower: Array, upper: Array, unsafe: Unsafe, effort: Array | None = None
) -> tuple[neurons.Part, Pass]:
    """A part for each clause, and the pass from the output, with the hulls of the whole box."""
    tuner = None if effort is None else lambda rows, backward: split_bound(rows, backward, effort)
    backward = model.over_box(lower, upper, HULLS, tuner=tuner).pass_from(model.network.output)
    return neurons.whole(backward, jnp.ones_like(unsafe.limits)), backward


def _is_box(lower: Array, upper: Array) -> Array:
    return jnp.all((lower <= upper) & jnp.isfinite(lower) & jnp.isfinite(upper))


def _descended(
    key: Array, f: Function, state: VerifierState, clauses: Array, steps: int
) -> Candidate:
    """The best input after a descent in the whole box toward each of these clauses."""
    lower, upper = (jnp.broadcast_to(end, (len(clauses), *end.shape)) for end in state.box)
    excess = state.unsafe.excess
    return attacked(key, f, excess, state.inner, state.best, (lower, upper), clauses, steps)


def _within(least: Array, most: Array, lower: Array, upper: Array) -> tuple[Array, Array]:
    """The part of the inner box that is in the box, and whose ends a comparison cannot mistake."""

    def inward(end: Array, way: int) -> Array:
        outside = jnp.signbit(end) == (way > 0)
        normal = jnp.where(outside, 0, way * jnp.finfo(end.dtype).tiny)
        return jnp.where(rounding.is_subnormal(end), normal, end)

    return (
        jnp.maximum(inward(least, 1), inward(lower, 1)),
        jnp.minimum(inward(most, -1), inward(upper, -1)),
    )
