"""Reads a graph's nodes: which are needed, whether they are valid, and their attributes."""

import inspect
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
import onnx

from ..._base.blame import one_line
from ..._base.errors import InputError
from .file import to_array
from .operators import OPERATORS, Operator, Unsupported

OLDEST_OPSET = 7
#: An operator that ONNX revised after this opset is refused until we have read the revision.
NEWEST_OPSET = 29
_NEWEST_ML_OPSET = 5


def ancestors(graph: onnx.GraphProto, outputs: Iterable[str]) -> list[onnx.NodeProto]:
    """The nodes that the outputs depend on. ONNX lists a node after those that it reads."""
    needed, nodes = set(outputs), []
    for node in reversed(graph.node):
        if needed.intersection(node.output):
            needed.update(reads(node))
            nodes.append(node)
    return nodes[::-1]


def reads(node: onnx.NodeProto) -> Iterator[str]:
    """A branch reads the tensors around it by name."""
    yield from filter(None, node.input)
    for attribute in node.attribute:
        yield from (value.name for value in attribute.g.output)
        for inner in attribute.g.node:
            yield from reads(inner)


@contextmanager
def blame_node(node: onnx.NodeProto | None) -> Iterator[None]:
    where = "its output" if node is None else f"its {node.op_type} node"
    if node is not None and node.name not in ("", node.op_type):
        where += f" {node.name}"
    try:
        yield
    except Unsupported as error:
        raise Unsupported(f"cannot import {where}: {str(error).rstrip('.')}.") from error
    except InputError:
        raise
    except (
        *(onnx.checker.ValidationError, ValueError, TypeError, LookupError, ArithmeticError),
        AttributeError,
    ) as error:
        raise InputError(f"{where} is invalid: {one_line(error)}.") from error


class NodeReader:
    """Reads nodes by the opsets that a model declares."""

    def __init__(self, model: onnx.ModelProto) -> None:
        versions = {(_domain(entry.domain), entry.version) for entry in model.opset_import}
        standard = {version for domain, version in versions if not domain}
        newest = onnx.defs.onnx_opset_version()
        is_read = len(standard) <= 1 and all(OLDEST_OPSET <= v <= newest for v in standard)
        if not is_read and any(not _domain(node.domain) for node in model.graph.node):
            raise Unsupported(
                f"it has opset {max(standard)}, and Brink imports {OLDEST_OPSET} to {newest}. "
                "Export it with one of those."
            )
        self._opsets = {d: v for d, v in versions if d in ("", onnx.defs.ONNX_ML_DOMAIN)}
        self._context = onnx.checker.C.CheckerContext()
        self._context.ir_version = onnx.IR_VERSION
        self._context.opset_imports = self._opsets | {"ai.onnx": self._opsets.get("", 0)}

    def operator(self, node: onnx.NodeProto) -> Operator:
        operator = OPERATORS.get(node.op_type)
        if operator is None or operator.domain != _domain(node.domain):
            raise Unsupported("the operator is not supported")
        try:
            onnx.checker.check_node(node, self._context)
        except onnx.checker.ValidationError as error:
            if "Unrecognized attribute" in str(error):
                raise Unsupported(one_line(error).split(" ==>")[0].lower()) from error
            if "is deprecated" not in str(error):
                raise
        schema = onnx.defs.get_schema(node.op_type, self._opsets[operator.domain], operator.domain)
        if schema.since_version > (_NEWEST_ML_OPSET if operator.domain else NEWEST_OPSET):
            raise Unsupported(f"its revision in opset {schema.since_version} is not supported")
        return operator

    def attributes(self, node: onnx.NodeProto, operator: Operator) -> dict[str, Any]:
        parameters = inspect.signature(operator.run).parameters.values()
        keywords = {p.name for p in parameters if p.kind is p.KEYWORD_ONLY}
        context = {"opset": self._opsets[operator.domain], "outputs": len(node.output)}
        attributes = {name: value for name, value in context.items() if name in keywords}
        for attribute in node.attribute:
            if attribute.name not in {*keywords, *operator.arrays} - context.keys():
                raise Unsupported(f"the attribute {attribute.name} is not supported")
            value = _plain(onnx.helper.get_attribute_value(attribute))
            # An Imputer names NaN as what it replaces.
            may_be_nan = attribute.name == "replaced_value_float"
            if np.asarray(value).dtype.kind == "f" and np.isnan(value).any():
                if not may_be_nan:
                    raise ValueError(f"its {attribute.name} is NaN")
                value = None
            attributes[attribute.name] = value
        return attributes


def _domain(name: str) -> str:
    return "" if name == "ai.onnx" else name


def _plain(value: Any) -> Any:
    if isinstance(value, onnx.TensorProto):
        return to_array(value)
    if isinstance(value, list):
        return tuple(map(_plain, value))
    return value.decode() if isinstance(value, bytes) else value
