"""Finds the last steps of a classifier, which turn its logits into probabilities or a label."""

import math
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np

from .operators.layers import softmax_groups
from .program import Program, Step
from .signature import FLOATS

#: These keep the values and their order.
_RESHAPES = {"Identity", "Dropout", "Flatten", "Reshape", "Squeeze", "Unsqueeze", "ZipMap"}


class Head(NamedTuple):
    """`rest` is the program without it, whose output ranks the classes as the head does."""

    name: str
    rest: Program


def source(program: Program, slot: object) -> Step | None:
    """The step that computed a slot's values, looking through reshapes."""
    for step in reversed(program.steps):
        if slot in step.outputs:
            if step.operator not in _RESHAPES and dict(step.attributes).get("to") not in FLOATS:
                return step
            slot = step.inputs[0]
    return None


def find_head(
    program: Program, weights: Mapping[Any, Any], shape_of: Callable[[Program], tuple[int, ...]]
) -> Head | None:
    """`weights` has them by slot, and `shape_of` gives the shape of a program's output."""
    step = source(program, program.outputs[0])
    if step is not None and step.operator in _BEFORE:
        before = source(program, step.inputs[0])
        step = before if before and before.operator == _BEFORE[step.operator] else None
    if step is not None and step.operator == "Concat":
        step = _both_classes(program, weights, step)
    if step is None or not isinstance(slot := step.inputs[0], int):
        return None
    kind, attributes = step.operator, dict(step.attributes)
    if kind == "LinearClassifier":  # Its label comes from the scores before their transform.
        plain = step._replace(attributes=tuple((attributes | {"post_transform": "NONE"}).items()))
        steps = tuple(plain if other is step else other for other in program.steps)
        name = str(attributes.get("post_transform", "NONE")).lower()
        rest = Program(steps, program.weights, step.outputs[1:]).pruned()
        return None if name == "none" else Head(name, rest)
    if kind not in ("Softmax", "LogSoftmax", "Sigmoid", "ArgMax"):
        return None
    rest = program._replace(outputs=(slot,)).pruned()
    shape = shape_of(rest)
    if kind == "Sigmoid":
        return Head(kind, rest) if math.prod(shape) == 1 else None
    axis = attributes.get("axis", 0 if kind == "ArgMax" else None)
    axes = softmax_groups(shape, axis, attributes.get("opset", 13))
    # Only one that spans all outputs keeps their order.
    spans_all = 1 < math.prod(shape) == math.prod(shape[axis] for axis in axes)
    return Head(kind, rest) if spans_all else None


#: Each of these keeps the order of what the other returns.
_BEFORE = {"Log": "Softmax", "Normalizer": "LinearClassifier"}


def _both_classes(program: Program, weights: Mapping[Any, Any], concat: Step) -> Step | None:
    """The Sigmoid that gives p, if `concat` joins 1 - p and p."""
    steps = [source(program, slot) for slot in concat.inputs]
    if [step and step.operator for step in steps] != ["Sub", "Sigmoid"]:
        return None
    difference, sigmoid = steps
    assert difference is not None
    one = np.asarray(weights.get(difference.inputs[0], 0))
    is_rest = one.size == 1 and one.item() == 1 and source(program, difference.inputs[1]) is sigmoid
    return sigmoid if is_rest else None
