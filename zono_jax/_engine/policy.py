"""What is tightened, how deep and in what chunks. No choice here can make a bound unsound."""

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from zono_jax._engine.graph import Pass
from zono_jax._engine.rules.contraction import counts_of
from zono_jax._engine.rules.operation import INTERVALS, ZONOTOPES, Domain
from zono_jax._graph import kinds
from zono_jax._graph.layers import Kind, Network, Step
from zono_jax._graph.program import Literal
from zono_jax._graph.repeats import rolled

HIDDEN_STEPS, OUTPUT_STEPS = 8, 12
"""Gradient steps on the slopes behind a hidden neuron's bounds, and behind a margin."""
BEST_STEPS = 60
"""Steps of Adam in their place, where the best margin is asked for or a pass has few slopes."""
HULLS = Domain(True, hulls=True, steps=HIDDEN_STEPS)
UNTUNED_HULLS = Domain(True, hulls=True)
# A method's domains run from the cheapest to the dearest. A dearer one can be looser for some
# inputs, so the best of their bounds counts.
METHODS = {
    "interval": (INTERVALS,),
    "deepz": (ZONOTOPES,),
    "deepz-paper": (Domain(True, least_slopes=True),),
    "crown": (UNTUNED_HULLS,),
    "crown-ibp": (Domain(True, hulls=True, tightens=False),),
    "tight": (ZONOTOPES, UNTUNED_HULLS, HULLS),
}

WRITTEN_OUT_DEPTH = 24
"""Inside `jit`, a hidden layer's pass goes through so many layers with weights that are in no loop.

Each of those is written out for each pass, so without a limit the program would grow with the
square of the depth.
"""

# Tuning costs three passes a step. It is kept to layers whose rows hold fewer slopes than this,
# and fewer coefficients.
_MOST_TUNED, _MOST_PASSED = 2**19, 2**21
# With so few slopes in a pass, each matters, and steps by signs alone stop well short.
_FEW_SLOPES = 64
# It compiles a whole pass, and so is kept to those that write out so many nodes at most.
_MOST_TUNED_NODES = 48
# For an input that is nearly proved, layers with so many coefficients get half of the steps.
_MOST_THOROUGH = 2**25
# Operands get ellipsoids if the rows of the largest have about so many coefficients at most.
_MOST_ENCLOSED = 2**28
# Tuning a hidden layer has been seen to narrow a margin's range by a factor of 1.04 to 1.16.
_TUNING_GAIN = 1.2
# Work on rows that are not wanted is skipped in chunks of about this size.
_FEW_ROWS, _FEWEST_ROWS = 32, 16
# A pool's smallest tile has so many rows, and a step at most so many rows and coefficients.
_TILE, _MOST_POOLED, _POOLED = 10, 2560, 2**21
# A step through depthwise convolutions has so many times fewer.
_CACHE_FACTOR = 4
# From so many elements on an array is large, and a pass of so many steps is not slowed by Python.
_LARGE, _FEW_STEPS = 2**13, 256
# A CPU takes at most so many examples at a time, with so many elements in their widest array.
_MOST_LANES, _CACHED = 50, 2**17
# Stages are joined from so many lanes on, for at most so many calls, and between these operations.
_MANY_LANES, _FEW_CALLS, _TRIFLING, _QUICK = 16, 128, 1e6, 2e9
# They are also joined from so many layers on, if those are a short loop.
_LONG = 840
# In input splitting, a zonotope is carried forward if at most so many inputs vary,
_MOST_CARRIED = 64
# the network has at most so many layers,
_MOST_LAYERS = 64
# and one of them has more neurons than this.
_WIDE = 100
# A network of more layers than this compiles for one direction only,
_MOST_PASSES = 20
# which is forward if at most so many inputs vary,
_FEW_CARRIED = 16
# unless it is so deep in sums of so many terms. Each of those widens a box two to five times.
_DEEPLY_MIXED, _LONG_SUM = 9, 16
# A layer adds so many symbols, or one for each of the few neurons of a wide one that are unstable.
_FRESH, _FEW_UNSTABLE = 8, 64
# From so many operations on, it pays to compile the search for neurons that the output ignores.
_COSTLY = 2e10
# From so many layers of ReLUs on, the rows that stop at a cut repay its tight intervals.
_DEEP = 12
_KINKED = kinds.KINKS | kinds.POOLS | kinds.COMPARISONS


def domains(method: str) -> tuple[Domain, ...]:
    if method not in METHODS:
        raise ValueError(f"method must be one of {', '.join(METHODS)}, not {method!r}")
    return METHODS[method]


def worth_trying(chosen: Sequence[Domain], network: Network) -> list[Domain]:
    """Tuning is left out where there is no ReLU, or the like, whose slope it could move."""
    has_kinks = any(call.name in _KINKED for call in network.calls)
    return [chosen[0], *(domain for domain in chosen[1:] if has_kinks or not domain.steps)]


def directions(network: Network, free: int) -> tuple[bool, bool]:
    """For a box in which so many inputs vary: whether to bound neurons forward, and backward."""
    is_long = _is_too_long_for_passes(network)
    if len(network.steps) > _MOST_LAYERS or free > (_FEW_CARRIED if is_long else _MOST_CARRIED):
        return False, True
    return _widest(network) > _WIDE or is_long, not is_long


def _is_too_long_for_passes(network: Network) -> bool:
    """A deep one needs them. Errors that none cancels outgrow any margin, even at a point."""
    return len(network.steps) > _MOST_PASSES and _depth(network) < _DEEPLY_MIXED


def _depth(network: Network) -> int:
    """The most times, on one path, that a nonlinear layer follows long sums of products."""
    paths: dict[int, tuple[int, bool]] = {}
    for step in network.steps:
        depth, is_mixed = max(paths.get(x, (0, False)) for x in step.inputs or (0,))
        if step.layer.kind is not Kind.LINEAR:
            depth, is_mixed = depth + is_mixed, False
        calls = (op.call for op in step.layer.block.ops if op.name in kinds.CONTRACTIONS)
        is_mixed |= any(counts_of(call).fan_in >= _LONG_SUM for call in calls)
        paths.update(dict.fromkeys(step.outputs, (depth, is_mixed)))
    return max(paths.values(), default=(0, False))[0]


def fresh_symbols(network: Network, size: int) -> int:
    """How many errors of a layer are carried forward. Without passes, no others can cancel."""
    if not _is_too_long_for_passes(network):
        return max(size // _FEW_UNSTABLE, _FRESH)
    return min(max(_widest(network) // _WIDE, _FRESH), 32)


def is_narrow(network: Network, free: int) -> bool:
    """Whether it is bounded forward only, and every error of a nonlinear layer has a symbol."""
    nonlinear = (y for x in network.steps if x.layer.kind is not Kind.LINEAR for y in x.outputs)
    is_thin = all(network.types[y].size <= _FRESH for y in nonlinear)
    return is_thin and free > 0 and directions(network, free) == (True, False)


def _widest(network: Network) -> int:
    return max(network.types[x].size for x in network.varying)


def is_tunable(backward: Pass) -> bool:
    return bool(backward.tunable) and len(backward.nodes) <= _MOST_TUNED_NODES


def hidden_steps(backward: Pass, domain: Domain, *, thorough: bool) -> int:
    """The gradient steps on each row of a hidden layer. If `thorough`, more layers get some."""
    if not is_tunable(backward):
        return 0
    hulls = backward.tunable if thorough else backward.kinks
    slopes = sum(hull.below.size for hull in hulls.values())
    rows, passed = backward.x.center.size, sum(x.radius.size for _, x in backward.vertices())
    if 0 < rows * slopes <= _MOST_TUNED and rows * passed <= _MOST_PASSED:
        return domain.steps
    return domain.steps // 2 if thorough and slopes and rows * passed <= _MOST_THOROUGH else 0


def encloses(domain: Domain, network: Network) -> bool:
    """Ellipsoids take a dense row for each element. A generator matrix has no place for one."""
    types, steps = network.types, network.steps
    rows = max((types[x.inputs[i]].size for x in steps for i, _ in x.layer.groups), default=0)
    passed = sum(types[y].size for step in steps for y in step.outputs)
    is_possible = domain.relational and domain.tightens and not domain.generators
    return is_possible and 0 < rows * passed <= _MOST_ENCLOSED


def has_few_slopes(backward: Pass) -> bool:
    return sum(hull.below.size for hull in backward.tunable.values()) <= _FEW_SLOPES


def of_hidden_layers(domain: Domain, network: Network) -> Domain:
    """A rollout's are not tuned, since each would compile a program as long as all before it."""
    matrices = Counter(
        x
        for step in network.steps
        if step.layer.has(kinds.CONTRACTIONS)
        for x in step.inputs
        if x not in network.varying and len(network.types[x].shape) > 1
    )
    return replace(domain, steps=0) if max(matrices.values(), default=0) > 1 else domain


def tuning_gain(network: Network) -> float:
    """The most that tuning the hidden layers is expected to divide a margin's range by.

    The first layer of activations has exact intervals, and so gains nothing.
    """
    layers = sum(step.layer.has(_KINKED | kinds.S_SHAPES) for step in network.steps)
    return float(_TUNING_GAIN ** min(max(layers - 1, 0), 100))


def is_worth_pruning(network: Network, cost: float) -> bool:
    return cost > _COSTLY and any(call.name == "conv_general_dilated" for call in network.calls)


def is_relu(step: Step) -> bool:
    ops = [op for op in step.layer.block.ops if not (kinds.is_reshape(op) or op.name == "store")]
    has_zero = any(isinstance(x, Literal) and x.array == 0 for op in ops for x in op.inputs)
    return [op.name for op in ops] == ["max"] and has_zero


def cut_after(network: Network) -> Step | None:
    """The last layer of ReLUs in the first third of a deep network, that no connection skips."""
    places = [i for i, step in enumerate(network.steps) if is_relu(step)]
    for place in reversed(places[1 : math.ceil(len(places) / 3)] if len(places) >= _DEEP else []):
        later, step = network.steps[place + 1 :], network.steps[place]
        read = {x for each in later for x in each.inputs if x in network.varying}
        if read - {y for each in later for y in each.outputs} == set(step.outputs):
            return step
    return None


def chunk(count: int, width: int, lanes: int | None, is_sparse: bool) -> int:
    """How many of `count` rows to take at a time. Inside `jit` the lanes are not known.

    Stages get more at a time than a compiled loop, since each call costs a trip through Python.
    They are also given rows to spare, so that the passes of a network share their programs.
    """
    fitting = 2**18 // width if lanes is None else 2**20 // (width * lanes)
    most = max(_FEW_ROWS, count // 16) if is_sparse or count <= _FEW_ROWS else min(count, 512)
    size = 2 ** int(math.log2(max(min(fitting, most, 512), _FEWEST_ROWS)))
    return count if lanes is None and count < 2 * size else size


def room_for_row(backward: Pass, width: int) -> int:
    """What a row counts as in a step. Depthwise layers wait for memory, so theirs stay in cache."""
    maps = (each for _, vertex in backward.vertices() for each in vertex.maps if each)
    return _CACHE_FACTOR * width if any(each.is_depthwise for each in maps) else width


def tiling(count: int, sides: int, width: int, copied: int, lanes: int) -> tuple[int, int]:
    """How many of a lane's `count` elements make a tile of a pool, and how many tiles a step.

    Each tile has a copy of its lane's arrays, of up to `copied` elements, which its rows outweigh.
    A lone example of a large network has one tile, whose size is the same for all passes unless
    their rows are many. They then share their programs, which cost as much as running them.
    """
    if lanes == 1 and copied >= _LARGE:
        most = max(_POOLED // max(width, 2 * copied), min(count // _FEW_STEPS, _POOLED // width))
        return 2 ** int(math.log2(max(most, _TILE))) // sides, 1
    rows = _TILE
    while rows * width < 2 * copied and rows < sides * count:
        rows *= 2
    most = min(_POOLED // width, _MOST_POOLED, lanes * max(2 * _TILE, sides * count // 7))
    return rows // sides, 2 ** int(math.log2(max(most // rows, 1)))


def is_worth_joining(network: Network, lanes: int) -> bool:
    """Whether so many lanes repay one program for a whole analysis, in place of its stages."""
    is_short = len(network.steps) <= WRITTEN_OUT_DEPTH and len(network.calls) <= _FEW_CALLS
    return lanes >= _MANY_LANES and is_short and _TRIFLING < operations(network) < _QUICK


def is_worth_rolling(network: Network) -> bool:
    """Whether it is one long loop, whose passes would take stages in the square of its length."""
    if len(network.steps) < _LONG or operations(network) > _COSTLY:
        return False
    parts = rolled(network, lambda turn: fewest_turns(turn, ZONOTOPES))
    return sum(1 if isinstance(x, Step) else len(x.turns[0]) for x in parts) <= _MOST_LAYERS


def most_lanes(network: Network, *, in_threads: bool = True) -> int:
    """How many examples a CPU takes at a time. Without threads, XLA shares out large arrays."""
    fitting = max(_CACHED // max(_widest(network), 1), 1)
    return min(fitting, _MOST_LANES if in_threads else 2 * _MOST_LANES)


def fewest_turns(turn: Sequence[Step], domain: Domain) -> int:
    """The fewest repeats of these layers that are worth compiling as a loop, inside `jit`.

    No patch goes through a loop, and tuning in one spends time on turns that are not yet made.
    """
    convolves = any(step.layer.has({"conv_general_dilated"}) for step in turn)
    return 12 if convolves or domain.steps else 4


def operations(network: Network) -> float:
    """About how many arithmetic operations an analysis takes, if it tightens half the neurons."""
    # For each contraction so far: its cost, its positions, and its own stride and receptive field.
    layers: list[tuple[float, float, float, float, int]] = []
    stride, field, cost = 1.0, 1.0, 0.0
    for step in network.steps:
        if step.layer.kind is not Kind.LINEAR and layers:
            work, positions, strides, fields, axes = np.array(layers).T
            seen = np.minimum((1 + (field - fields) / strides) ** axes / positions, 1)
            rows = sum(network.types[x].size for x in step.inputs if x in network.varying)
            cost += 0.5 * rows * float(work @ seen)
        for call in (op.call for op in step.layer.block.ops):
            if "window_strides" in call.params:
                taps = call.params.get("window_dimensions") or [
                    call.operands[1].shape[i] for i in call.params["dimension_numbers"].rhs_spec[2:]
                ]
                field += (max(taps, default=1) - 1) * stride
                stride *= max(call.params["window_strides"], default=1)
            if call.name in kinds.CONTRACTIONS:
                space = (
                    call.params["dimension_numbers"].out_spec[2:]
                    if "padding" in call.params
                    else ()
                )
                field += 0 if space else 1e6
                positions = max(math.prod(call.results[0].shape[i] for i in space), 1)
                work = 2 * counts_of(call).fan_in * call.results[0].size
                layers.append((work, positions, stride, field, len(space)))
    return cost
