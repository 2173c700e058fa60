"""Inlines a model's local functions."""

import copy
import functools

import onnx
import onnx.inliner
from google.protobuf.message import Message  # type: ignore[import-untyped]

from ..._base.blame import one_line
from ..._base.errors import InputError
from .messages import find_all

MAX_NODES = 100_000
MAX_NESTING = 32

Name = tuple[str, str, str]


def inlined(model: onnx.ModelProto) -> onnx.ModelProto:
    """A model with no local functions. The given one stays as it is, for its judge."""
    if not model.functions:
        return model
    functions, flat = _by_name(model), copy.deepcopy(model)
    del flat.functions[:]

    # ONNX's inliner drops the defaults of attributes, so each call gets a copy without any.
    def bind_calls(body: Message) -> None:
        for call in find_all(body, onnx.NodeProto):
            if (name := _called(call)) in functions:
                bound = flat.functions.add()
                bound.CopyFrom(functions[name])
                _bind_attributes(bound, call)
                bound.overload = call.overload = f"call {len(flat.functions)}"
                bind_calls(bound)

    bind_calls(flat.graph)
    try:
        return onnx.inliner.inline_local_functions(flat)
    except (RuntimeError, ValueError, onnx.checker.ValidationError) as error:
        raise InputError(f"its functions are invalid ({one_line(error)}).") from error


def _bind_attributes(function: onnx.FunctionProto, call: onnx.NodeProto) -> None:
    values = {value.name: value for value in (*function.attribute_proto, *call.attribute)}
    for node in list(find_all(function, onnx.NodeProto)):
        for reference in [value for value in node.attribute if value.ref_attr_name]:
            if (value := values.get(reference.ref_attr_name)) is None:
                node.attribute.remove(reference)
            else:
                name = reference.name
                reference.CopyFrom(value)
                reference.name = name
    del function.attribute[:], function.attribute_proto[:], call.attribute[:]


def check_node_count(model: onnx.ModelProto) -> None:
    """Counts them as they are after inlining, which nested functions can make exponential."""
    functions = _by_name(model)

    def count(body: Message, depth: int) -> int:
        calls = map(_called, find_all(body, onnx.NodeProto))
        return sum(expand(call, depth + 1) if call in functions else 1 for call in calls)

    @functools.cache
    def expand(call: Name, depth: int) -> int:
        if depth > MAX_NESTING:
            raise InputError(f"its functions nest deeper than the limit of {MAX_NESTING}.")
        return 1 + count(functions[call], depth)

    if count(model.graph, 0) > MAX_NODES:
        raise InputError(f"it has more than the limit of {MAX_NODES:,} nodes.")


def _by_name(model: onnx.ModelProto) -> dict[Name, onnx.FunctionProto]:
    return {(f.domain, f.name, f.overload): f for f in model.functions}


def _called(node: onnx.NodeProto) -> Name:
    return node.domain, node.op_type, node.overload
