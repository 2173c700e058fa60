"""Cuts a program into layers: short runs of operations, each of which is compiled as a whole.

Intervals are tightened between layers, so a cut falls wherever a nonlinear operation reads what is
no elementwise function of one earlier result. Any other cut would be sound too.
"""

import enum
import math
from collections import Counter, defaultdict
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
from jax import Array

from zono_jax._graph import kinds, tracing
from zono_jax._graph.activations import fuse_activations
from zono_jax._graph.channels import put_channels_last
from zono_jax._graph.groups import Groups, groups_of, softmaxes
from zono_jax._graph.inlining import inlined
from zono_jax._graph.masks import replace_masks
from zono_jax._graph.precision import note_precisions
from zono_jax._graph.program import Block, Call, Op, Program, Type, extracted
from zono_jax._graph.ranges import mark_ranges
from zono_jax._graph.signs import mark_signs
from zono_jax._graph.slices import join_slices
from zono_jax._graph.squares import write_out_squares

_MOST_OPS = 24
_ORDERINGS = frozenset({"max", "min", "gt", "ge", "lt", "le"})
_REORDERINGS = frozenset({"transpose", "rev"})
_NEVER_REPEATED = kinds.CONTRACTIONS | kinds.SUMS | {"store"}


class Kind(enum.Enum):
    LINEAR = "linear"
    """Moves, sums and at most one contraction, with the bias and the batch norm after it."""
    ACTIVATION = "activation"
    """Elementwise operations."""
    POOL = "pool"
    CUSTOM = "custom"
    """One operation with a rule of the user's."""


@dataclass(frozen=True)
class Layer:
    """What a layer computes, with no weights in it. Equal layers share their compiled programs."""

    kind: Kind
    block: Block
    joins: int
    """A bound on the links that other layers have to any one of its inputs."""
    separate: bool
    """Whether each element of its one result is affine in an input element of its own."""
    groups: tuple[tuple[int, Groups], ...] = ()
    """The inputs that it bounds better if it is given ellipsoids around these groups."""
    _hash: int = field(init=False, repr=False, compare=False)

    def __post_init__(self) -> None:
        object.__setattr__(self, "_hash", hash(self.block))

    def __hash__(self) -> int:
        return self._hash

    def __reduce__(self) -> tuple[Any, ...]:
        """Without the hash, which differs between processes."""
        return Layer, (self.kind, self.block, self.joins, self.separate, self.groups)

    def has(self, names: frozenset[str] | set[str]) -> bool:
        return any(op.name in names for op in self.block.ops)


class Step(NamedTuple):
    """A layer at its place in a network."""

    layer: Layer
    inputs: tuple[int, ...]
    outputs: tuple[int, ...]
    sole: tuple[bool, ...]
    """For each input, whether nothing else reads it."""


class Network(NamedTuple):
    """Variable 0 is the input. Those that no step produces are weights. It compares by content."""

    steps: tuple[Step, ...]
    output: int
    types: tuple[Type, ...]
    varying: frozenset[int]
    calls: tuple[Call, ...]
    """Those that depend on the input."""


def lowered(
    f: Callable[[Array], Array], like: Array, custom: frozenset[str]
) -> tuple[Network, dict[int, Any]]:
    """The layers of `f`, and its weights as they are now. `custom` names the user's own rules."""
    program = inlined(*tracing.trace(f, like), custom)
    note_precisions(program, custom)
    join_slices(program, custom)
    write_out_squares(program, custom)
    replace_masks(program, custom)
    fuse_activations(program, custom)
    mark_ranges(program, custom)
    mark_signs(program, custom)
    if not custom:  # A rule of the user's sees the arrays as they are written.
        put_channels_last(program)
    _add_gaps(program, custom)

    # A cheap operation on weights alone is done anew in each layer that needs it.
    on_weights: dict[int, tuple[int, Op]] = {}
    cutter = _Cutter(program, custom)
    for place, op in enumerate(program.ops):
        of_weights = all(x in program.weights or x in on_weights for x in op.variables)
        if op.outputs and of_weights and op.name not in _NEVER_REPEATED | custom:
            on_weights.update(dict.fromkeys(op.outputs, (place, op)))
        else:
            cutter.add(op)
    runs = [run for run in cutter.runs if run.ops]

    readers = Counter(x for run in runs for x in run.reads)
    readers[program.output] += 1
    paths: dict[int, int] = defaultdict(int)
    for run in runs:
        count = sum(len(program.varying_inputs(op)) + len(op.outputs) for op in run.ops)
        for x in run.reads:
            paths[x] += count

    steps, shares = [], softmaxes(program)
    for run in runs:
        outputs = tuple(y for y in run.anchors if readers[y])
        block, inputs = extracted([*_needed(run.ops, on_weights), *run.ops], outputs)
        # A rule makes at most two vertices for each operand and result, and each vertex has one
        # link to an input. Few distinct values let layers be shared.
        shared = [paths[x] for x in inputs if x not in program.weights and readers[x] > 1]
        joins = 4 ** math.ceil(math.log(2 * max(shared), 4)) if shared else 0
        reorders = any(op.name in _REORDERINGS for op in run.ops)
        separate = len(outputs) == 1 and all(
            _keeps_apart(program, op, reorders=reorders) for op in run.ops
        )
        asked = {} if run.kind is Kind.CUSTOM else groups_of(program, run.ops, shares)
        groups = tuple((i, asked[x]) for i, x in enumerate(inputs) if x in asked)
        layer = Layer(run.kind or Kind.LINEAR, block, joins, separate, groups)
        steps.append(Step(layer, inputs, outputs, tuple(readers[x] == 1 for x in inputs)))
    calls = tuple(op.call for op in program.ops if program.varying_inputs(op))
    parts = tuple(steps), program.output, tuple(program.types), frozenset(program.varying), calls
    return Network(*parts), program.weights


def _add_gaps(program: Program, custom: frozenset[str]) -> None:
    """Give a maximum or a comparison of two results their difference, which can be tightened."""
    ops: list[Op] = []
    roots: dict[int, int] = {}
    for op in program.ops:
        sources = {roots.get(x, x) for x in program.varying_inputs(op)}
        if len(sources) == 1 and op.name in kinds.ELEMENTWISE:
            roots[op.outputs[0]] = sources.pop()
        elif len(sources) == 2 and op.name in _ORDERINGS - custom:
            kind = Type(op.call.results[0].shape, op.call.operands[0].dtype)
            if kind.dtype.kind == "f":
                gap = program.variable(kind, varies=True)
                ops.append(Op(Call("sub", op.call.operands, (kind,)), op.inputs, (gap,)))
                op = op._replace(inputs=(*op.inputs, gap))
        ops.append(op)
    program.ops = ops


def _needed(ops: list[Op], on_weights: dict[int, tuple[int, Op]]) -> list[Op]:
    found: dict[int, Op] = {}
    waiting = [x for op in ops for x in op.variables]
    while waiting:
        place, op = on_weights.get(waiting.pop(), (None, None))
        if op is not None and place is not None and place not in found:
            found[place] = op
            waiting += op.variables
    return [found[place] for place in sorted(found)]


def _keeps_apart(program: Program, op: Op, *, reorders: bool) -> bool:
    """In a layer that `reorders`, two varying operands may have come from different elements."""
    varying = program.varying_inputs(op)
    plain = op.name in kinds.ELEMENTWISE | _REORDERINGS or kinds.is_reshape(op)
    plain = plain or (_scales_channels(op) and varying == list(op.inputs[:1]))
    whole = all(program.types[x].size == op.call.results[0].size for x in varying)
    return plain and whole and not (kinds.is_nonlinear(program, op) or (reorders and varying[1:]))


def _scales_channels(op: Op) -> bool:
    """Whether it is a convolution with one weight for each channel, as normalises an input."""
    if op.name != "conv_general_dilated":
        return False
    params, kernel = op.call.params, op.call.operands[1]
    return kernel.size == params["feature_group_count"] and not np.any(params["padding"])


@dataclass
class _Run:
    kind: Kind | None = None
    """None while it has only reshaped and broadcast its inputs."""
    ops: list[Op] = field(default_factory=list)
    reads: dict[int, None] = field(default_factory=dict)
    anchors: dict[int, int | None] = field(default_factory=dict)
    """For each result, the one input of the layer of which it is an elementwise function."""


class _Cutter:
    def __init__(self, program: Program, custom: frozenset[str]) -> None:
        self._program, self._custom = program, custom
        self._readers = program.readers()
        self.runs = [_Run()]

    def add(self, op: Op) -> None:
        if op.name == "barrier":
            self.runs.append(_Run())
            return
        varying = self._program.varying_inputs(op)
        varying = varying[:1] if op.name in kinds.RANGES else varying
        kind, joins = self._place(op, varying, self.runs[-1])
        if not joins or self.runs[-1].kind is Kind.CUSTOM:
            self.runs.append(_Run())
        run = self.runs[-1]
        run.kind = run.kind or kind
        run.ops.append(op)
        run.reads.update(dict.fromkeys(x for x in op.variables if x not in run.anchors))
        anchors = {run.anchors.get(x, x) for x in varying}
        follows = op.name in kinds.ELEMENTWISE | kinds.RANGES or _only_copies(op)
        anchor = anchors.pop() if follows and len(anchors) == 1 else None
        run.anchors.update(dict.fromkeys(op.outputs, anchor))

    def _place(self, op: Op, varying: list[int], run: _Run) -> tuple[Kind | None, bool]:
        """The kind of layer that the operation starts, and whether it can join `run` instead."""
        if op.name in self._custom:
            return Kind.CUSTOM, not run.ops
        if op.name in kinds.CONTRACTIONS | kinds.POOLS | kinds.ORDERS | {"log_shares"}:
            return Kind.LINEAR if op.name in kinds.CONTRACTIONS else Kind.POOL, run.kind is None
        if op.name in kinds.RANGES or op.name == "store":
            return Kind.LINEAR, True
        fits = len(run.ops) < _MOST_OPS
        is_local = any(x in run.anchors for x in varying)
        if kinds.is_reshape(op):
            return None, is_local or run.kind in (None, Kind.ACTIVATION)
        if op.name == "broadcast_in_dim":  # whose operand is the cheaper one to tighten
            return None, fits and run.kind in (None, Kind.ACTIVATION)
        if op.name not in kinds.ELEMENTWISE:
            return Kind.LINEAR, fits and run.kind in (None, Kind.LINEAR)
        if kinds.is_nonlinear(self._program, op):
            anchored = all(run.anchors.get(x, x) is not None for x in varying)
            return Kind.ACTIVATION, fits and anchored and run.kind in (None, Kind.ACTIVATION)
        # The `0.01 * x` of a leaky ReLU belongs with the comparison that also reads x.
        shared = len(varying) == 1 and self._readers[varying[0]] > 1
        return Kind.ACTIVATION, fits and not (shared and run.kind in (Kind.LINEAR, Kind.POOL))


def _only_copies(op: Op) -> bool:
    return kinds.is_reshape(op) or op.name == "broadcast_in_dim"
