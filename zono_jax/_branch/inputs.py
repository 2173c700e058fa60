"""Subproblems that are smaller boxes. Each is analysed afresh, which pays for few inputs."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from zono_jax._branch.cells import Cells, cut_of
from zono_jax._branch.squeezing import SPARE
from zono_jax._branch.unsafe import Unsafe, clause_bounds, moved_weights
from zono_jax._engine import tuning
from zono_jax._engine.forms import Value
from zono_jax._engine.graph import Pass
from zono_jax._engine.model import Function, Model
from zono_jax._engine.stages import stage
from zono_jax._engine.symbols import FullCarrier, Symbols
from zono_jax._floats import rounding
from zono_jax._graph import kinds
from zono_jax._graph.layers import Kind
from zono_jax._relaxations.band import Interval, ratio

FEW_INPUTS = 16
_STEPS = 6
_SAMPLES, _FEW_SAMPLES = 16, 4
# Of more clauses than this, only the hardest are tuned. The part is split for their sake anyway.
_FEW_CLAUSES, _HARDEST = 4, 2
# Up to so many atoms in all, each also clips the box by itself.
_MOST_ATOMS = 1024
_FEW_CELLS = 256
# Among many inputs of a network without these, the ReLUs vote for the one to cut.
_CURVED = kinds.S_SHAPES | kinds.CURVES | kinds.ANGLES | kinds.STEPS | {"activation"}

Parameters = tuple[list[Array], Array]


class Part(NamedTuple):
    lower: Array
    upper: Array
    open: Array
    """The clauses that are not yet ruled out."""
    weights: Array
    intervals: dict[int, Interval] | None = None
    """Of some variables, as the last analysis of a box around it found them."""


class Examined(NamedTuple):
    part: Part
    """What is left of it."""
    bounds: Array
    """For each clause."""
    margin: Array
    """Of what was clipped away."""
    votes: Array | None = None


def whole(lower: Array, upper: Array, unsafe: Unsafe, intervals: Any = None) -> Part:
    lower, upper = rounding.without_subnormals(lower, upper)
    every, weights = jnp.ones(len(unsafe.limits), bool), jnp.ones_like(unsafe.limits)
    return jax.tree.map(lambda x: x[None], Part(lower, upper, every, weights, intervals))


def unbounded(model: Model) -> dict[int, Interval]:
    """Infinite intervals for the operands of nonlinear layers, which a part may hand on."""
    steps, _, types, varying, _ = model.network
    # After a stand-in, a variable does not mean the same value in the next analysis.
    if any(step.layer.has(kinds.STAND_INS) for step in steps):
        return {}
    read = {x for step in steps if step.layer.kind is not Kind.LINEAR for x in step.inputs}
    floats = {x: types[x] for x in read & varying if types[x].dtype.kind == "f"}
    return {x: (jnp.full(s, -jnp.inf, d), jnp.full(s, jnp.inf, d)) for x, (s, d) in floats.items()}


def examined(model: Model, free: int, unsafe: Unsafe, part: Part) -> Examined:
    """A new analysis, of a part in which so many inputs vary."""
    analysis = model.over_part(part.lower, part.upper, free, part.intervals)
    output, underflow = model.network.output, analysis.ledger.underflow
    if part.intervals:
        found = {x: analysis.values[x] for x in part.intervals}
        part = part._replace(intervals=_handed_on(part.intervals, found, underflow))
    if isinstance(carrier := analysis.carrier, FullCarrier) and output in carrier.known:
        written = carrier.written_out(output, analysis.values[output], underflow)
        return _learnt_from_symbols(part, *written, unsafe)
    backward = analysis.pass_from(output)
    reads_input = backward.nodes[0] is analysis.graph.nodes[0]
    is_curved = any(call.name in _CURVED for call in model.network.calls)
    has_votes = reads_input and free > FEW_INPUTS and bool(backward.kinks) and not is_curved
    return _learnt(part, backward, unsafe, reads_input=reads_input, has_votes=has_votes)


@stage()
def _handed_on(
    before: dict[int, Interval], found: dict[int, Any], underflow: Array
) -> dict[int, Interval]:
    """Nothing counts from an analysis that is void. Narrow intervals could then hide its fault."""
    now = {x: (y.lower, y.upper) if isinstance(y, Value) else before[x] for x, y in found.items()}
    return jax.tree.map(partial(jnp.where, jnp.isfinite(underflow)), now, before)


@stage("reads_input", "has_votes", hot=True)
def _learnt(
    part: Part, backward: Pass, unsafe: Unsafe, *, reads_input: bool, has_votes: bool
) -> Examined:
    count, atoms = unsafe.limits.shape
    if count <= _FEW_CLAUSES:
        bounds, lines, weights = _tuned(backward, unsafe, part.weights)
    else:
        bounds, lines = _untuned(backward, unsafe, part.weights)
        _, hard = lax.top_k(jnp.where(part.open, bounds, -jnp.inf), _HARDEST)
        tuned = _tuned(backward, *jax.tree.map(lambda x: x[hard], (unsafe, part.weights)))
        bounds, lines, weights = (
            x.at[hard].set(y) for x, y in zip((bounds, lines, part.weights), tuned, strict=True)
        )
    bounds, lines = bounds[:, None], lines[:, None]
    if 1 < atoms <= _MOST_ATOMS // count:
        own = _of_atoms(_tuned if has_votes else _untuned, backward, unsafe)
        bounds, lines = jnp.concatenate([bounds, own[0]], 1), jnp.concatenate([lines, own[1]], 1)
    part, bounds = _narrowed(part._replace(weights=weights), bounds, backward.holds)
    if not reads_input:
        return Examined(part, bounds.min(1), jnp.full((), jnp.inf, bounds.dtype))
    return clipped(part, bounds, lines)._replace(votes=_votes(backward) if has_votes else None)


@stage(hot=True)
def _learnt_from_symbols(part: Part, backward: Pass, symbols: Symbols, unsafe: Unsafe) -> Examined:
    """A line over all symbols shows how far an atom moves, which is then its unit."""
    bounds, lines = _of_atoms(_untuned, backward, unsafe)
    spreads = jnp.abs(lines).sum(2)
    # The atoms are joined for the hardest clauses alone. The part is split for their sake anyway.
    hardness = jnp.where(part.open, ratio(bounds, spreads).min(1), -jnp.inf)
    _, hard = lax.top_k(hardness, min(_HARDEST, len(hardness)))
    units = ratio(jnp.ones_like(spreads), spreads)
    tuned = _tuned(backward, *jax.tree.map(lambda x: x[hard], (unsafe, part.weights, units)))
    joint, line, weights = (
        x.at[hard].set(y)
        for x, y in zip((bounds[:, 0], lines[:, 0], part.weights), tuned, strict=True)
    )
    lowered = symbols.with_squares(joint[hard[0]], line[hard[0]])
    joint, line = joint.at[hard[0]].set(lowered[0]), line.at[hard[0]].set(lowered[1])
    bounds = jnp.concatenate([joint[:, None], bounds], 1)
    lines = jnp.concatenate([line[:, None], lines], 1)
    part, bounds = _narrowed(part._replace(weights=weights), bounds, backward.holds)
    found = clipped(part, bounds, symbols.on_inputs(lines))
    lines = lines[jnp.where(found.part.open, hardness, -jnp.inf).argmax()]
    votes = symbols.votes(ratio(lines, jnp.abs(lines).sum(1, keepdims=True)))
    return found._replace(votes=votes[0] + votes.mean(0))


def _narrowed(part: Part, bounds: Array, holds: Array) -> tuple[Part, Array]:
    """The part without the clauses that these bounds rule out, and the bounds that count."""
    bounds = jnp.where(part.open[:, None], jnp.where(holds, bounds, jnp.inf), -jnp.inf)
    return part._replace(open=~(bounds.min(1) < 0)), bounds


def _of_atoms(bound: Callable[..., Any], backward: Pass, unsafe: Unsafe) -> tuple[Array, Array]:
    """The bound and the line of each atom by itself."""
    count, atoms = unsafe.limits.shape
    alone = jax.tree.map(lambda x: x.reshape(count * atoms, 1, *x.shape[2:]), unsafe)
    bounds, lines, *_ = bound(backward, alone, jnp.ones_like(alone.limits))
    return bounds.reshape(count, atoms), lines.reshape(count, atoms, -1)


def _untuned(backward: Pass, clauses: Unsafe, weights: Array) -> tuple[Array, Array]:
    """Each clause's bound, and its coefficients on the input."""
    duals = tuning.first_duals(backward, len(weights))
    bounds, (*_, lines) = clause_bounds(backward, clauses, weights, duals)
    return bounds, lines


def _tuned(
    backward: Pass, clauses: Unsafe, weights: Array, units: Array | int = 1
) -> tuple[Array, Array, Array]:
    """Each clause's bound, its coefficients on the input, and the weights of its atoms."""

    def objective(parameters: Parameters) -> tuple[Array, Array]:
        duals, weights = parameters
        bounds, (*_, lines) = clause_bounds(backward, clauses, weights * units, duals)
        return bounds, lines

    def move(now: Parameters, direction: Parameters) -> Parameters:
        return tuning.moved_slopes(now[0], direction[0]), moved_weights(now[1], direction[1])

    start = tuning.first_duals(backward, len(weights)), weights
    none = jnp.zeros_like(next(backward.vertices())[1].radius)[None].repeat(len(weights), 0)
    bounds, ((_, weights), lines), _ = tuning.lowest(objective, start, move, _STEPS, found=none)
    return bounds, lines, weights


def clipped(part: Part, bounds: Array, lines: Array) -> Examined:
    """The box around where, for some open clause, none of its lines is yet below zero.

    `bounds` is `[clauses, lines]`. A line reaches its bound at one corner, and falls by its
    coefficient along each edge from there. For the lines of single atoms, this is the unit
    propagation of a SAT solver.
    """
    lower, upper = part.lower.reshape(1, 1, -1), part.upper.reshape(1, 1, -1)
    # The second spare covers the quotient's own error.
    reach = (1 + 2 * SPARE) * rounding.size(bounds)[:, :, None] / jnp.abs(lines)
    reach += rounding.error(jnp.abs(lower) + jnp.abs(upper), 1)
    least = jnp.where((lines > 0) & (upper - reach > lower), upper - reach, lower).max(1)
    most = jnp.where((lines < 0) & (lower + reach < upper), lower + reach, upper).min(1)
    margins = jnp.where(part.open, SPARE * rounding.size(bounds).min(1), jnp.inf)
    is_empty = part.open & (least > most).any(1)
    is_open = part.open & ~is_empty
    ends = (
        jnp.where(is_open[:, None], least, upper[0]).min(0),
        jnp.where(is_open[:, None], most, lower[0]).max(0),
    )
    lower, upper = (
        jnp.where(is_open.any(), new.reshape(old.shape), old)
        for new, old in zip(ends, (part.lower, part.upper), strict=True)
    )
    bounds = jnp.where(is_empty, -margins, bounds.min(1))
    return Examined(part._replace(lower=lower, upper=upper, open=is_open), bounds, margins.min())


def _votes(backward: Pass) -> Array:
    """For each input, per unit of its width, how much it keeps neurons on both sides of a kink.

    A neuron's vote is the share of its interval that lies on the shorter side. It goes to the
    inputs by their parts in that interval, which a pass over the sizes of the weights adds up.
    """
    votes = []
    for hull in tuning.hulls(backward):
        left, kink, right = hull.places
        shorter = jnp.minimum(kink - left, right - kink)
        votes.append(jnp.where(hull.unstable, shorter / (right - left) ** 2, 0))  # type: ignore[arg-type]
    sizes = jax.tree.map(lambda x: jnp.abs(x) if x.dtype.kind == "f" else x, backward)
    none = jnp.zeros((1, backward.x.center.size), backward.underflow.dtype)
    sides = [jnp.ones(x.shape, jnp.int8) for x in votes]
    return _lifted(jnp.abs(tuning.bound_with(sizes, none, votes, sides)[1][-1][0]))


def _lifted(slopes: Array) -> Array:
    """An input that seems flat can still loosen the bounds, so it gets its turn."""
    return slopes + 0.02 * slopes.mean()


def halved(
    key: Array, f: Function, unsafe: Unsafe, free: int, cells: Cells, found: Examined
) -> tuple[tuple[Part, Part], Array]:
    """The part cut across the input that matters most, and whether it could be cut."""
    part = found.part
    lower, upper = part.lower, part.upper
    if found.votes is None:
        slopes = _lifted(_slopes(key, f, unsafe, free, part, found.bounds.argmax()))
    else:
        slopes = found.votes.reshape(lower.shape)
    score = (upper - lower) * slopes
    score = jnp.where(jnp.isfinite(score).all() & (score.max() > 0), score, upper - lower)

    end, start, counts = cut_of(cells, lower, upper)
    divisible = jnp.where(counts > 0, counts > 1, (lower < end) & (start < upper))
    # No slope shows what a whole input does, so one of few cells is enumerated first.
    is_few = (counts > 1) & (counts <= _FEW_CELLS)
    axis = jnp.where(
        is_few.any(), jnp.where(is_few, counts, 0), jnp.where(divisible, score, -1)
    ).argmax()
    cut = (jnp.arange(lower.size) == axis).reshape(lower.shape)
    halves = (
        part._replace(upper=jnp.where(cut, end, upper)),
        part._replace(lower=jnp.where(cut, start, lower)),
    )
    return halves, divisible.any()


def _slopes(key: Array, f: Function, unsafe: Unsafe, free: int, part: Part, clause: Array) -> Array:
    """The mean size of the clause's gradient, at some points of the part."""
    lower, upper = part.lower, part.upper
    row = (part.weights[clause, :, None] * unsafe.coefficients[clause]).sum(0)
    samples = _FEW_SAMPLES if free <= 2 else _SAMPLES
    shares = jax.random.uniform(key, (samples, *lower.shape), lower.dtype)
    points = lower[None] * (1 - shares) + upper[None] * shares
    return jnp.abs(jax.vmap(jax.grad(lambda x: (f(x).ravel() * row).sum()))(points)).mean(0)
