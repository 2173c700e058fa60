"""PyTorch's basic operators as ONNX nodes. It defines the others itself, in terms of these.

A rule takes the operator's own arguments, and returns the names of its first results.
"""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import onnx
import torch  # type: ignore[import-not-found,unused-ignore]

from .call import Call
from .memory import held_type

Rule = Callable[..., str | list[str]]


class NoRule(Exception):
    """The rule does not cover these arguments."""


def _needs(condition: Any) -> None:
    if not condition:
        raise NoRule


def _node(operator: str, **attributes: Any) -> Rule:
    def rule(call: Call, *inputs: Any, **options: Any) -> str:
        _needs(not any(options.values()))
        return call(operator, *inputs, **attributes)

    return rule


def _logical(operator: str, *, is_bitwise: bool = False) -> Rule:
    def rule(call: Call, *inputs: Any) -> str:
        _needs(not is_bitwise or call.dtype == torch.bool)
        return _typed(call, call.of(torch.bool)(operator, *inputs))

    return rule


def _comparison(operator: str, *, is_negated: bool = False) -> Rule:
    def rule(call: Call, a: Any, b: Any) -> str:
        dtype = torch.result_type(a, b)
        name = call.of(torch.int64 if dtype == torch.bool else dtype)(operator, a, b)
        return _typed(call, call("Not", name) if is_negated else name)

    return rule


def _typed(call: Call, truth: str) -> str:
    """In place, a comparison gives its first operand's type."""
    to = onnx.helper.np_dtype_to_tensor_dtype(held_type(call.dtype))
    return truth if call.dtype == torch.bool else call("Cast", truth, to=to)


def add(call: Call, a: Any, b: Any, alpha: float = 1) -> str:
    return call("Or" if call.dtype == torch.bool else "Add", a, call.scaled(b, alpha))


def div(call: Call, a: Any, b: Any, rounding_mode: str | None = None) -> str:
    if not call.dtype.is_floating_point:  # ONNX truncates, and its Mod has the divisor's sign.
        is_floor = rounding_mode == "floor"
        return call("Div", call("Sub", a, call("Mod", a, b)) if is_floor else a, b)
    quotient = call("Div", a, b)
    if rounding_mode is None:
        return quotient
    quotient = call.rounded(quotient)
    return call("Floor", quotient) if rounding_mode == "floor" else trunc(call, quotient)


def trunc(call: Call, x: Any) -> str:
    return call("Add", call("Floor", call("Relu", x)), call("Ceil", call("Min", x, 0)))


def remainder(call: Call, a: Any, b: Any) -> str:
    if not call.dtype.is_floating_point:
        return call("Mod", a, b)
    rest = call("Mod", a, b, fmod=1)
    has_other_sign = call("Less", call("Mul", rest, call("Sign", b)), 0)
    return call("Where", has_other_sign, call("Add", rest, b), rest)


def clamp(call: Call, x: Any, low: Any = None, high: Any = None) -> str:
    x = x if low is None else call("Max", x, low)
    return call("Identity", x) if high is None else call("Min", x, high)


def elu(call: Call, x: Any, alpha: float = 1, scale: float = 1, input_scale: float = 1) -> str:
    _needs(input_scale == 1)
    return str(call.scaled(call("Elu", x, alpha=float(alpha)), scale))


def softplus(call: Call, x: Any, beta: float = 1, threshold: float = 20) -> str:
    _needs(beta == 1 and threshold >= 20)  # From there on x differs from it by less than rounding.
    return call("Softplus", x)


def where(call: Call, condition: Any, yes: Any, no: Any) -> str:
    return call("Where", call.of(torch.bool).operand(condition), yes, no)


def addmm(call: Call, c: Any, a: Any, b: Any, beta: float = 1, alpha: float = 1) -> str:
    _needs(beta == alpha == 1)
    return call("Gemm", a, b, c)


def _each(sizes: Sequence[int], x: Any) -> list[int]:
    """One size may stand for all spatial axes."""
    return list(sizes) * ((x.ndim - 2) // len(sizes))


def convolution(call: Call, x: Any, w: Any, bias: Any, *settings: Any) -> str:
    stride, padding, dilation, is_transposed, output_padding, groups = settings
    attributes = {"output_padding": _each(output_padding, x)} if is_transposed else {}
    return call(
        "ConvTranspose" if is_transposed else "Conv",
        *(x, w, bias),
        strides=_each(stride, x),
        pads=_each(padding, x) * 2,
        dilations=_each(dilation, x),
        group=groups,
        **attributes,
    )


def _pool(call: Call, operator: str, x: Any, sizes: Sequence[Any], **attributes: Any) -> str:
    # PyTorch pools an input without a batch axis too.
    x = x if x.ndim == (5 if "3d" in call.op.name() else 4) else x[None]
    kernel, stride, padding, dilation = sizes
    y = call(
        operator,
        x,
        kernel_shape=_each(kernel, x),
        strides=_each(stride or kernel, x),
        pads=_each(padding, x) * 2,
        dilations=_each(dilation, x),
        **attributes,
    )
    return y if x.ndim == len(call.shape) else call("Reshape", y, call.shape)


def max_pool(
    call: Call,
    x: Any,
    kernel: Any,
    stride: Any = (),
    padding: Any = (0,),
    dilation: Any = (1,),
    ceil_mode: bool = False,
) -> str:
    return _pool(call, "MaxPool", x, (kernel, stride, padding, dilation), ceil_mode=ceil_mode)


def avg_pool(
    call: Call,
    x: Any,
    kernel: Any,
    stride: Any = (),
    padding: Any = (0,),
    ceil_mode: bool = False,
    count_include_pad: bool = True,
    divisor: int | None = None,
) -> str:
    _needs(divisor is None)
    flags = {"ceil_mode": ceil_mode, "count_include_pad": count_include_pad}
    return _pool(call, "AveragePool", x, (kernel, stride, padding, (1,)), **flags)


def _affine(scale: Any, bias: Any, shape: Sequence[int], call: Call) -> tuple[Any, Any]:
    ones = np.ones(shape, held_type(call.dtype))
    return ones if scale is None else scale, 0 * ones if bias is None else bias


def batch_norm(call: Call, x: Any, scale: Any, bias: Any, *settings: Any) -> str:
    mean, variance, uses_batch, _, eps = settings
    # Statistics stay float32 in a model of half precision.
    call = call.of(torch.promote_types(call.dtype, torch.float32))
    scale, bias = _affine(scale, bias, x.shape[1:2], call)
    if not uses_batch:
        return call("BatchNormalization", x, scale, bias, mean, variance, epsilon=eps)
    _needs(len(x) == 1 and x.ndim > 2)
    return call("InstanceNormalization", x, scale, bias, epsilon=eps)


def layer_norm(call: Call, x: Any, shape: Any, scale: Any, bias: Any, eps: float) -> str:
    scale, bias = _affine(scale, bias, shape, call)
    return call("LayerNormalization", x, scale, bias, axis=-len(shape), epsilon=eps)


def group_norm(call: Call, x: Any, scale: Any, bias: Any, *settings: Any) -> str:
    *_, groups, eps = settings
    rows = call("Reshape", x, [len(x), groups, -1])
    y = call("InstanceNormalization", rows, *_affine(None, None, [groups], call), epsilon=eps)
    y, per_channel = call("Reshape", y, x.shape), [-1, *[1] * (x.ndim - 2)]
    y = y if scale is None else call("Mul", y, scale.reshape(per_channel))
    return y if bias is None else call("Add", y, bias.reshape(per_channel))


def _reduction(operator: str) -> Rule:
    def rule(call: Call, x: Any, dim: Any = None, keepdim: bool = False, dtype: Any = None) -> str:
        _needs(x.ndim and call.dtype != torch.bool)
        axes = None if dim is None else np.array(dim, np.int64).reshape(-1)
        return call(operator, x, axes, keepdims=keepdim)

    return rule


def var(call: Call, x: Any, dim: Any = None, correction: Any = None, keepdim: bool = False) -> str:
    axes = None if dim is None else list(dim)
    deviation = call("Sub", x, call("ReduceMean", x, axes))
    count = x.numel() // math.prod(call.shape) - (1 if correction is None else correction)
    return call("Div", call("ReduceSumSquare", deviation, axes, keepdims=keepdim), max(count, 0))


def distances(call: Call, a: Any, b: Any, p: float, _: Any) -> str:
    _needs(p in (1, 2))
    differences = call("Sub", a[..., None, :], b[..., None, :, :])
    return call(f"ReduceL{int(p)}", differences, [-1], keepdims=0)


def atan2(call: Call, y: Any, x: Any) -> str:
    """It is NaN at the origin, and has no bounds where x may be 0."""
    angle = call("Atan", call("Div", y, x))
    turned = call("Add", angle, call("Where", call("Less", y, 0), -math.pi, math.pi))
    return call("Where", call("Less", x, 0), turned, angle)


def _quantifier(operator: str) -> Rule:
    def rule(call: Call, x: Any, dim: Any = None, keepdim: bool = False) -> str:
        _needs(dim != [])
        ones = call("Cast", call.of(torch.bool).operand(x), to=onnx.TensorProto.INT32)
        axes = None if dim is None or not x.ndim else np.array(dim, np.int64).reshape(-1)
        return _typed(call, call("Cast", call(operator, ones, axes, keepdims=keepdim), to=_BOOL))

    return rule


def _winner(operator: str) -> Rule:
    def rule(call: Call, x: Any, dim: int | None = None, keepdim: bool = False) -> str:
        row = call.of(torch.int64 if x.dtype == torch.bool else x.dtype).operand(x)
        if dim is None:
            return call("Reshape", call(operator, call("Reshape", row, [-1])), call.shape)
        return call(operator, row, axis=dim, keepdims=keepdim)

    return rule


def _extreme(kind: str) -> Rule:
    def rule(call: Call, x: Any, dim: int | None = None, keepdim: bool = False) -> Any:
        value = _reduction(f"Reduce{kind}")(call, x, dim, keepdim)
        return value if dim is None else [value, _winner(f"Arg{kind}")(call, x, dim, keepdim)]

    return rule


def topk(call: Call, x: Any, k: int, dim: int = -1, largest: bool = True, sort: bool = True) -> str:
    """The values alone, since PyTorch does not say which of equal ones it takes."""
    _needs(sort)
    return call("TopK", x, [k], axis=dim, largest=largest, outputs=2)


def cat(call: Call, xs: Sequence[Any], dim: int = 0) -> str:
    return call("Concat", *(x for x in xs if x.numel()), axis=dim)


def pad(call: Call, x: Any, widths: Sequence[int], value: float = 0) -> str:
    """PyTorch lists both ends of each axis, from the last axis on."""
    ends = np.reshape([*widths, *[0] * (2 * x.ndim - len(widths))], (-1, 2))
    filler = float(torch.tensor(value, dtype=call.dtype))
    return call("Pad", x, ends[::-1].T.ravel().astype(np.int64), filler)


def copy(call: Call, _: Any, source: Any, non_blocking: bool = False) -> str:
    return call("Expand", source, call.shape)


def _moved(call: Call, x: Any, *args: Any, **kwargs: Any) -> str:
    """For an operator that only moves entries, or fills in zeros: it is run on their numbers."""
    _needs(not any(map(call.memory.varies, torch.utils._pytree.tree_leaves((args, kwargs)))))
    numbers = torch.arange(1, x.numel() + 1, dtype=torch.float64).reshape(x.shape)
    # Which entry is the nearest is worked out in the type of the values.
    numbers = numbers.float() if x.numel() < 2**24 and x.dtype != torch.float64 else numbers
    places = call.op(numbers, *args, **kwargs).long().numpy()
    if places.all():
        return call.memory.builder.select(call.operand(x), x.numel(), places - 1)
    zero = np.zeros(1, held_type(call.dtype))
    return call("Gather", call("Concat", zero, call("Reshape", x, [-1]), axis=0), places)


def index_select(call: Call, x: Any, dim: int, index: Any) -> str:
    return call("Reshape", call("Gather", x, call.memory.read(index), axis=dim), call.shape)


def index(call: Call, x: Any, indices: Sequence[Any]) -> str:
    if not any(map(call.memory.varies, indices)):
        return _moved(call, x, indices)
    given = [(dim, each) for dim, each in enumerate(indices) if each is not None]
    _needs(all(each.dtype in (torch.int32, torch.int64) for _, each in given))
    if len(given) == 1:
        return index_select(call, x, *given[0])
    _needs(len(given) == len(indices))
    whole = call.of(torch.int64)
    shape = [*torch.broadcast_shapes(*(each.shape for each in indices))]
    columns = [whole("Unsqueeze", whole("Expand", each, shape), [-1]) for each in indices]
    return call("GatherND", x, call("Concat", *columns, axis=-1))


def index_put(call: Call, x: Any, indices: Any, values: Any, accumulate: bool = False) -> str:
    _needs(not accumulate)
    if any(map(call.memory.varies, indices)):  # Such as `x[x < 0] = 0`.
        mask = indices[0]
        _needs(len(indices) == values.numel() == 1 and mask.dtype == torch.bool)
        return where(call, mask[(..., *[None] * (x.ndim - mask.ndim))], values.reshape(()), x)
    numbers = torch.arange(x.numel() + values.numel())
    old, new = numbers[: x.numel()].reshape(x.shape), numbers[x.numel() :].reshape(values.shape)
    both = call("Concat", call("Reshape", x, [-1]), call("Reshape", values, [-1]), axis=0)
    return call("Gather", both, call.op(old, indices, new).numpy())


def scatter(call: Call, x: Any, dim: int, at: Any, values: Any, reduce: str = "none") -> str:
    is_number = not isinstance(values, torch.Tensor)
    # Of several values for one place, PyTorch may keep any.
    _needs(reduce == "add" or (reduce == "none" and (is_number or at.shape[dim] == 1)))
    values = call("Expand", values, at.shape) if is_number else values[tuple(map(slice, at.shape))]
    return call("ScatterElements", x, call.memory.read(at), values, axis=dim, reduction=reduce)


_BOOL = onnx.TensorProto.BOOL
_SAME = "Abs Atan Ceil Cos Cosh Erf Exp Floor Log Mish Neg Pow Reciprocal Relu Round Sigmoid Sign"
_SAME += " Sin Sinh Sqrt Tan Tanh"
_MOVES = [
    "flip",
    "roll",
    "repeat",
    "pixel_shuffle",
    "pixel_unshuffle",
    "channel_shuffle",
    "im2col",
    "tril",
    "triu",
]
_MOVES += [
    f"{name}{rank}d"
    for name in ("reflection_pad", "replication_pad", "upsample_nearest", "_upsample_nearest_exact")
    for rank in (1, 2, 3)
]

RULES: dict[str, Rule] = {
    **{name.lower(): _node(name) for name in _SAME.split()},
    **dict.fromkeys(_MOVES, _moved),
    **dict.fromkeys(["clone", "_to_copy"], lambda call, x, **_: call.operand(x)),
    **dict.fromkeys(["mm", "bmm", "mv", "dot"], _node("MatMul")),
    **dict.fromkeys(["max_pool2d_with_indices", "max_pool3d_with_indices"], max_pool),
    **dict.fromkeys(["avg_pool2d", "avg_pool3d"], avg_pool),
    **dict.fromkeys(["index", "_unsafe_index"], index),
    **dict.fromkeys(["copy", "fill"], copy),
    **{f"logical_{name.lower()}": _logical(name) for name in ("And", "Or", "Xor", "Not")},
    **{f"bitwise_{x.lower()}": _logical(x, is_bitwise=True) for x in ("And", "Or", "Xor", "Not")},
    "_cdist_forward": distances,
    "_log_softmax": lambda call, x, dim, _: call("LogSoftmax", x, axis=dim),
    # A row of nothing but -inf gets zeros here, and from us NaN, about which nothing is proved.
    "_safe_softmax": lambda call, x, dim, _=None: call("Softmax", x, axis=dim),
    "_softmax": lambda call, x, dim, _: call("Softmax", x, axis=dim),
    "add": add,
    "addmm": addmm,
    "all": _quantifier("ReduceMin"),
    "amax": _reduction("ReduceMax"),
    "amin": _reduction("ReduceMin"),
    "any": _quantifier("ReduceMax"),
    "argmax": _winner("ArgMax"),
    "argmin": _winner("ArgMin"),
    "atan2": atan2,
    "cat": cat,
    "clamp": clamp,
    "clamp_max": lambda call, x, high: clamp(call, x, None, high),
    "clamp_min": clamp,
    "constant_pad_nd": pad,
    "convolution": convolution,
    "cumsum": lambda call, x, dim, dtype=None: call("CumSum", x, np.array(dim, np.int64)),
    "div": div,
    "elu": elu,
    "embedding": lambda call, table, ids, *_: call("Gather", table, call.memory.read(ids)),
    "eq": _comparison("Equal"),
    "erfc": lambda call, x: call("Sub", 1, call("Erf", x)),
    "exp2": lambda call, x: call("Exp", call("Mul", x, math.log(2))),
    "expm1": lambda call, x: call("Sub", call("Exp", x), 1),
    "floor_divide": functools.partial(div, rounding_mode="floor"),
    "fmod": _node("Mod", fmod=1),
    "gather": lambda call, x, dim, at, **_: call(
        "GatherElements", x, call.memory.read(at), axis=dim
    ),
    "ge": _comparison("GreaterOrEqual"),
    "gelu": lambda call, x, approximate="none": call("Gelu", x, approximate=approximate),
    "gt": _comparison("Greater"),
    "hardsigmoid": _node("HardSigmoid", alpha=1 / 6),
    "hardswish": _node("HardSwish"),
    "hardtanh": lambda call, x, low=-1, high=1: clamp(call, x, low, high),
    "index_put": index_put,
    "index_select": index_select,
    "isnan": lambda call, x: call.of(torch.promote_types(x.dtype, torch.float32))("IsNaN", x),
    "le": _comparison("LessOrEqual"),
    "leaky_relu": lambda call, x, slope=0.01: call("LeakyRelu", x, alpha=float(slope)),
    "log10": lambda call, x: call("Div", call("Log", x), math.log(10)),
    "log1p": lambda call, x: call("Log", call("Add", x, 1)),
    "log2": lambda call, x: call("Div", call("Log", x), math.log(2)),
    "logsumexp": _reduction("ReduceLogSumExp"),
    "lt": _comparison("Less"),
    "masked_fill": lambda call, x, mask, value: where(call, mask, value, x),
    "max": _extreme("Max"),
    "maximum": _node("Max"),
    "mean": _reduction("ReduceMean"),
    "min": _extreme("Min"),
    "minimum": _node("Min"),
    "mul": lambda call, a, b: call("And" if call.dtype == torch.bool else "Mul", a, b),
    "native_batch_norm": batch_norm,
    "native_group_norm": group_norm,
    "native_layer_norm": layer_norm,
    "ne": _comparison("Equal", is_negated=True),
    "prod": _reduction("ReduceProd"),
    "remainder": remainder,
    "rsqrt": lambda call, x: call("Reciprocal", call("Sqrt", x)),
    "rsub": lambda call, a, b, alpha=1: call("Sub", b, call.scaled(a, alpha)),
    "scatter": scatter,
    "scatter_add": functools.partial(scatter, reduce="add"),
    "softplus": softplus,
    "sort": lambda call, x, dim=-1, descending=False, stable=None: topk(
        call, x, x.shape[dim], dim, descending
    ),
    "sub": lambda call, a, b, alpha=1: call("Sub", a, call.scaled(b, alpha)),
    "sum": _reduction("ReduceSum"),
    "topk": topk,
    "trunc": trunc,
    "var": var,
    "var_mean": lambda call, x, dim=None, correction=None, keepdim=False: [
        var(call, x, dim, correction, keepdim),
        call.rounded(_reduction("ReduceMean")(call, x, dim, keepdim)),
    ],
    "where": where,
    "zero": lambda call, x: copy(call, x, 0),
}
