"""The abstract transformer of each primitive, by name."""

from collections.abc import Callable, Mapping
from functools import partial
from types import MappingProxyType
from typing import Any

from zono_jax._engine.rules import (
    activation,
    contraction,
    conversion,
    linear,
    moves,
    piecewise,
    ranges,
    smooth,
)

Rule = Callable[..., Any]


def _each(names: str, rule: Rule) -> dict[str, Rule]:
    return dict.fromkeys(names.split(), rule)


_MOVES: dict[str, Rule] = {
    **_each("reshape squeeze transpose rev slice concatenate stack", moves.move),
    **_each("broadcast_in_dim tile", moves.repeat),
    **_each("split unstack", moves.split),
    "dynamic_slice": moves.dynamic_slice,
    "dynamic_update_slice": moves.update_slice,
    "gather": moves.gather,
    "pad": moves.pad,
    "select_n": piecewise.select,
}
_LOGIC: dict[str, Rule] = {
    **_each("and or reduce_and reduce_or", piecewise.logical),
    "not": piecewise.logical_not,
}
_EXACT: dict[str, Rule] = {
    "neg": linear.neg,
    "abs": piecewise.absolute,
    "max": piecewise.maximum,
    "min": piecewise.minimum,
    "clamp": piecewise.clamp,
    **_each("reduce_max reduce_window_max", piecewise.largest),
    **_each("reduce_min reduce_window_min", piecewise.smallest),
    "gt": partial(piecewise.compare, strict=True, flip=False),
    "ge": partial(piecewise.compare, strict=False, flip=False),
    "lt": partial(piecewise.compare, strict=True, flip=True),
    "le": partial(piecewise.compare, strict=False, flip=True),
    "eq": piecewise.equal,
    "ne": piecewise.not_equal,
    "is_finite": piecewise.is_finite,
    **_each("floor ceil round sign", piecewise.step),
}
_SUMS: dict[str, Rule] = {
    **_each("add add_any", linear.add),
    "sub": linear.sub,
    "scatter": moves.scatter,
    **_each("scatter-add scatter_add", linear.scatter_add),
    "reduce_sum": linear.reduce_sum,
    "cumsum": linear.cumsum,
    "reduce_window_sum": linear.window_sum,
    **_each("dot_general conv_general_dilated", contraction.contraction),
}
RULES: Mapping[str, Rule] = MappingProxyType(
    {
        **_MOVES,
        **_LOGIC,
        **_EXACT,
        **_SUMS,
        **ranges.RULES,
        "activation": activation.activation,
        "store": moves.store,
        "convert_element_type": conversion.convert,
        "mul": smooth.mul,
        "div": smooth.div,
        "integer_pow": smooth.integer_pow,
        "pow": smooth.power,
        "logistic": smooth.logistic,
        "tanh": smooth.tanh,
        "erf": smooth.erf,
        "erfc": smooth.erfc,
        **dict.fromkeys(smooth.CURVES, smooth.curved),
    }
)

EXACT_ON_CONSTANTS = frozenset({*_MOVES, *_EXACT, "iota", "sort", "argmax", "argmin"})
"""These round nothing, so on exact constants they are simply run."""

DISCONTINUOUS = frozenset(
    {"gt", "ge", "lt", "le", "eq", "ne", "floor", "ceil", "sign", "argmax", "argmin"}
)
"""Those of them that can tell a subnormal from zero."""

PASS_FAULTS_ON = frozenset({*_MOVES, *ranges.RULES, "add", "add_any", "sub", "neg"})
"""An inf or a NaN in an operand of these, or in its mass, shows in the result."""

TAKE_CONDITIONS = frozenset({*_MOVES, *_LOGIC, "convert_element_type", "store"})
