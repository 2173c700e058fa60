"""The abstract transformer of each primitive, by name."""

from collections.abc import Callable, Mapping
from functools import partial
from types import MappingProxyType
from typing import Any

from zono_jax._engine.rules import (
    activation,
    angles,
    contraction,
    conversion,
    forest,
    integers,
    linear,
    lookups,
    moves,
    norms,
    orders,
    piecewise,
    ranges,
    selection,
    smooth,
    softmax,
)
from zono_jax._relaxations import s_shapes

Rule = Callable[..., Any]


def _each(names: str, rule: Rule) -> dict[str, Rule]:
    return dict.fromkeys(names.split(), rule)


_MOVES: dict[str, Rule] = {
    **_each("reshape squeeze transpose rev slice concatenate stack", moves.move),
    **_each("broadcast_in_dim tile", moves.repeat),
    **_each("split unstack", moves.split),
    **_each("dynamic_slice dynamic_update_slice", lookups.sliced),
    "gather": lookups.gather,
    "pad": moves.pad,
    "select_n": selection.select,
}
_ORDERS: dict[str, Rule] = {
    "sort": orders.sort,
    "top_k": orders.top_k,
    **_each("argmax argmin", orders.extreme),
}
_EXACT: dict[str, Rule] = {
    "neg": linear.neg,
    "abs": piecewise.absolute,
    "max": piecewise.maximum,
    "min": piecewise.minimum,
    "clamp": piecewise.clamp,
    **_each("reduce_max reduce_window_max", piecewise.largest),
    **_each("reduce_min reduce_window_min", piecewise.smallest),
    "gt": partial(selection.compare, strict=True, flip=False),
    "ge": partial(selection.compare, strict=False, flip=False),
    "lt": partial(selection.compare, strict=True, flip=True),
    "le": partial(selection.compare, strict=False, flip=True),
    **_each("lt_to le_to", selection.precedes),
    "eq": partial(selection.equal, negated=False),
    "ne": partial(selection.equal, negated=True),
    "is_finite": selection.is_finite,
    **_each("floor ceil round sign", piecewise.step),
}
_SUMS: dict[str, Rule] = {
    **_each("add add_any", linear.add),
    "sub": linear.sub,
    "scatter": lookups.scatter,
    **_each("scatter-add scatter_add", linear.scatter_add),
    "reduce_sum": linear.reduce_sum,
    "cumsum": linear.cumsum,
    "reduce_window_sum": linear.window_sum,
    **_each("dot_general conv_general_dilated", contraction.contraction),
}
RULES: Mapping[str, Rule] = MappingProxyType(
    {
        **integers.RULES,
        **_MOVES,
        **_ORDERS,
        **_EXACT,
        **_SUMS,
        **ranges.RULES,
        **norms.RULES,
        **softmax.RULES,
        "activation": activation.activation,
        "forest": forest.forest,
        "store": moves.store,
        "masked": selection.masked,
        "possibly": selection.possibly,
        "convert_element_type": conversion.convert,
        "mul": smooth.mul,
        "div": smooth.div,
        "integer_pow": smooth.integer_pow,
        "pow": smooth.power,
        "logistic": partial(smooth.s_shaped, shape=s_shapes.LOGISTIC),
        "tanh": partial(smooth.s_shaped, shape=s_shapes.TANH),
        "erf": partial(smooth.s_shaped, shape=s_shapes.ERF),
        "erfc": smooth.erfc,
        **_each("sin cos", angles.wave),
        "atan": angles.atan,
        **_each("atan2 rem", angles.of_two),
        **dict.fromkeys(smooth.CURVES, smooth.curved),
    }
)

EXACT_ON_CONSTANTS = frozenset({*_MOVES, *_EXACT, *_ORDERS, "iota"})
"""These round nothing, so on exact constants they are simply run."""

DISCONTINUOUS = frozenset(
    {"gt", "ge", "lt", "le", "eq", "ne", "floor", "ceil", "sign", "lt_to", "le_to", *_ORDERS}
)
"""Those of them that can tell a subnormal from zero."""

PASS_FAULTS_ON = frozenset({*_MOVES, *ranges.RULES, "add", "add_any", "sub", "neg"})
"""An inf or a NaN in an operand of these, or in its mass, shows in the result."""

ON_SPANS: Mapping[str, Rule] = MappingProxyType(
    {
        **integers.RULES,
        **{name: RULES[name] for name in (*_MOVES, *_ORDERS, "scatter", "pow")},
        "convert_element_type": conversion.convert,
    }
)
"""The rules for an operation with an integer or a boolean operand that depends on the input."""
