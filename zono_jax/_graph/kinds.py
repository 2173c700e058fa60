"""The kinds of operation, by name."""

from zono_jax._graph.program import Op, Program


def _names(text: str) -> frozenset[str]:
    return frozenset(text.split())


COPIES = _names("copy stop_gradient name optimization_barrier")
COPIES |= _names("sharding_constraint device_put reshard")
MOVES = _names(
    "reshape squeeze transpose rev slice concatenate stack broadcast_in_dim tile split unstack pad"
)
"""These copy elements, by places that do not depend on the input."""
CONTRACTIONS = _names("dot_general conv_general_dilated")
SUMS = _names("reduce_sum cumsum reduce_window_sum scatter-add scatter_add")
POOLS = _names("reduce_max reduce_min reduce_window_max reduce_window_min")
ORDERS = _names("sort top_k argmax argmin")
COMPARISONS = _names("gt ge lt le eq ne lt_to le_to")
KINKS = _names("max min clamp abs")
S_SHAPES = _names("logistic tanh erf erfc atan")
CURVES = _names("square exp expm1 log log1p sqrt rsqrt integer_pow pow")
ANGLES = _names("sin cos atan2 rem")
SPECIAL_FUNCTIONS = _names("erf_inv cbrt lgamma digamma bessel_i0e bessel_i1e")
"""These are covered on constants alone. For a narrow dtype, they run in float32."""
STEPS = _names("floor ceil round sign")
RANGES = _names("below_maximum sum_of_exponentials share variance standardized not_negative")
"""These pass their first operand on, with a range that follows from how it was computed."""

_ALWAYS_NONLINEAR = COMPARISONS | KINKS | S_SHAPES | CURVES | ANGLES | STEPS | {"activation"}
ELEMENTWISE = _ALWAYS_NONLINEAR | _names(
    "add add_any sub neg mul div select_n convert_element_type and or not xor is_finite store"
)
STAND_INS = _names("masked possibly")
"""What stands for a mask's infinity, or enters a ruled-out branch, depends on the bounds."""


def is_reshape(op: Op) -> bool:
    """Whether it leaves every element at its place in the flat array."""
    params, (before, *_), (after, *_) = op.call.params, op.call.operands or [None], op.call.results
    if op.name == "reshape":
        return params["dimensions"] is None
    if op.name in ("broadcast_in_dim", "slice", "transpose"):
        assert before is not None
        axes = params.get("broadcast_dimensions") or params.get("permutation") or ()
        if op.name == "transpose":
            axes = [axis for axis in axes if before.shape[axis] > 1]
        return before.size == after.size and list(axes) == sorted(axes)
    return op.name == "squeeze"


def is_nonlinear(program: Program, op: Op) -> bool:
    """Whether an elementwise operation gains from tight intervals on its operands."""
    varies = [x in program.varying for x in op.inputs]
    if op.name == "mul":
        return all(varies)
    return varies[1] if op.name == "div" else op.name in _ALWAYS_NONLINEAR and any(varies)
