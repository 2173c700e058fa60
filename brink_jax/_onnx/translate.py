"""Translates a graph into a program, for one shape of input.

Shapes and indices are worked out here, once. Arithmetic on weights stays in the program, since
doing it in advance would hide its rounding from a verifier.
"""

import inspect
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import jax
import numpy as np
import onnx

from .._blame import one_line
from .._errors import InputError
from .file import MAX_BYTES, to_array
from .operators import OPERATORS, Operator, Unsupported
from .operators.base import check_elements
from .program import Literal, Program, Step, as_list

OLDEST_OPSET = 7
#: An operator that ONNX revised after this opset is refused until we have read the revision.
NEWEST_OPSET = 29

#: Where infinity is a bound or a mask, and no damage.
_TAKE_INFINITY = {"Clip", "Max", "Min", "Where"}


@dataclass
class _Value:
    """A tensor of the graph. It has a slot once the program computes it or takes it as a weight."""

    shape: tuple[int, ...]
    dtype: np.dtype
    constant: np.ndarray | None = None
    slot: int | None = None


def translate(
    model: onnx.ModelProto,
    input_name: str,
    shape: tuple[int, ...],
    output_names: Sequence[str],
    *,
    fixed_batch: int | None = None,
) -> tuple[Program, list[np.ndarray]]:
    """The program and its weights. `fixed_batch` is a batch size to replace by 1 in Reshapes."""
    check_elements(shape)
    translator = _Translator(model, fixed_batch)
    translator.values[input_name] = _Value(shape, np.dtype(np.float32), slot=0)
    for node in _ancestors(model.graph, output_names):
        with _blame_node(node):
            translator.add(node)
    with _blame_node(None):
        outputs = tuple(translator.output(name) for name in output_names)
    program = Program(tuple(translator.steps), tuple(translator.weights), outputs)
    return program, list(translator.weights.values())


def _ancestors(graph: onnx.GraphProto, outputs: Sequence[str]) -> list[onnx.NodeProto]:
    """The nodes that the outputs depend on. ONNX lists a node after those that it reads."""
    needed, nodes = set(outputs), []
    for node in reversed(graph.node):
        if needed.intersection(node.output):
            needed.update(filter(None, node.input))
            nodes.append(node)
    return nodes[::-1]


@contextmanager
def _blame_node(node: onnx.NodeProto | None) -> Iterator[None]:
    where = "its output" if node is None else f"its {node.op_type} node {node.name or ''}".strip()
    try:
        yield
    except Unsupported as error:
        raise Unsupported(f"cannot import {where}: {error}.") from error
    except InputError:
        raise
    except (
        *(onnx.checker.ValidationError, ValueError, TypeError, LookupError, ArithmeticError),
        AttributeError,
    ) as error:
        raise InputError(f"{where} is invalid: {one_line(error)}.") from error


class _Translator:
    def __init__(self, model: onnx.ModelProto, fixed_batch: int | None) -> None:
        versions = {
            entry.version for entry in model.opset_import if entry.domain in ("", "ai.onnx")
        }
        newest = onnx.defs.onnx_opset_version()
        if len(versions) != 1 or not OLDEST_OPSET <= min(versions) <= newest:
            raise Unsupported(
                f"it has opset {max(versions, default='none')}, and we import {OLDEST_OPSET} to "
                f"{newest}."
            )
        if model.graph.sparse_initializer:
            raise Unsupported("it has sparse weights, which we do not import.")
        (self.opset,) = versions
        self.context = onnx.checker.C.CheckerContext()
        self.context.ir_version = onnx.IR_VERSION
        self.context.opset_imports = {"": self.opset, "ai.onnx": self.opset}
        self.fixed_batch = fixed_batch
        self.values = {t.name: _known(to_array(t)) for t in model.graph.initializer}
        self.steps: list[Step] = []
        self.weights: dict[int, np.ndarray] = {}
        self.slots = 1
        self.computed_bytes = 0

    def add(self, node: onnx.NodeProto) -> None:
        operator = self._operator(node)
        attributes = self._attributes(node, operator)
        inputs = [self._value(name) if name else None for name in node.input]
        if any(name in self.values for name in node.output):
            raise ValueError("it defines a tensor that is already defined")
        if node.op_type in ("Shape", "Size"):
            self._define(node, [_known(operator.run(*inputs, **attributes))])
            return
        if node.op_type == "CastLike" and inputs[1] is not None:
            inputs[1] = _known(np.zeros((), inputs[1].dtype))
        if node.op_type == "Reshape":
            inputs[1] = self._without_fixed_batch(*inputs)

        moving = {i: v for i, v in enumerate(inputs) if v is not None and i not in operator.static}
        for i in operator.static:
            if i < len(inputs) and (value := inputs[i]) is not None and value.constant is None:
                raise Unsupported(f"its input {node.input[i]!r} has to be a constant")
        constants = [None if value is None else value.constant for value in inputs]
        results = _infer(operator, attributes, constants, moving) if moving else []

        other_floats = any(v.dtype in (np.float16, np.float64) for v in moving.values())
        if all(v.constant is not None for v in moving.values()) and (
            operator.exact or not other_floats
        ):
            computed = self._compute(operator, attributes, constants)
            stored = all(value.slot is None for value in moving.values())
            if (operator.exact and stored) or all(v.dtype != np.float32 for v in computed):
                self._define(node, computed)
                return
            results = computed
        elif node.op_type == "Cast" and attributes["to"] == onnx.TensorProto.DOUBLE:
            raise Unsupported("it computes in float64, and we import float32 models only")
        if dtypes := {v.dtype.name for v in (*moving.values(), *results)} - {"float32", "bool"}:
            raise Unsupported(f"it computes in {min(dtypes)}, and we import float32 models only")

        for i, value in moving.items():
            finite = value.constant is None or np.isfinite(value.constant).all()
            if not finite and node.op_type not in _TAKE_INFINITY:
                raise InputError(f"its weights {node.input[i]!r} hold NaN or infinity.")

        places = [
            self._slot(moving[i])
            if i in moving
            else (None if constant is None else Literal.of(constant))
            for i, constant in enumerate(constants)
        ]
        outputs = tuple(self._new_slot(result) for result in results)
        self.steps.append(
            Step(node.op_type, tuple(sorted(attributes.items())), tuple(places), outputs)
        )
        self._define(node, results)

    def output(self, name: str) -> int:
        return self._slot(self._value(name))

    def _slot(self, value: _Value) -> int:
        if value.slot is None:
            assert value.constant is not None
            self.weights[self._new_slot(value)] = value.constant
        assert value.slot is not None
        return value.slot

    def _new_slot(self, value: _Value) -> int:
        value.slot, self.slots = self.slots, self.slots + 1
        return value.slot

    def _value(self, name: str) -> _Value:
        if name not in self.values:
            raise ValueError(f"it reads {name!r}, which nothing before it defines")
        if (value := self.values[name]) is _NOT_IMPORTED:
            raise Unsupported(f"it reads {name!r}, an optional output that is not supported")
        return value

    def _define(self, node: onnx.NodeProto, results: list[_Value]) -> None:
        padded = results + [_NOT_IMPORTED] * (len(node.output) - len(results))
        self.values.update((n, v) for n, v in zip(node.output, padded, strict=True) if n)

    def _operator(self, node: onnx.NodeProto) -> Operator:
        if node.domain not in ("", "ai.onnx") or node.op_type not in OPERATORS:
            raise Unsupported("the operator is not supported")
        try:
            onnx.checker.check_node(node, self.context)
        except onnx.checker.ValidationError as error:
            if "Unrecognized attribute" in str(error):
                raise Unsupported(one_line(error).split(" ==>")[0].lower()) from error
            raise
        if (since := onnx.defs.get_schema(node.op_type, self.opset).since_version) > NEWEST_OPSET:
            raise Unsupported(f"its revision in opset {since} is not supported")
        return OPERATORS[node.op_type]

    def _attributes(self, node: onnx.NodeProto, operator: Operator) -> dict[str, Any]:
        parameters = inspect.signature(operator.run).parameters.values()
        keywords = {p.name for p in parameters if p.kind is p.KEYWORD_ONLY}
        context = {"opset": self.opset, "outputs": len(node.output)}
        attributes = {name: value for name, value in context.items() if name in keywords}
        for attribute in node.attribute:
            if attribute.name not in keywords - context.keys():
                raise Unsupported(f"the attribute {attribute.name} is not supported")
            value = onnx.helper.get_attribute_value(attribute)
            if isinstance(value, onnx.TensorProto):
                value = to_array(value)
            elif isinstance(value, bytes | list):
                value = value.decode() if isinstance(value, bytes) else tuple(value)
            if np.asarray(value).dtype.kind == "f" and np.isnan(value).any():
                raise ValueError(f"its {attribute.name} is NaN")
            attributes[attribute.name] = value
        return attributes

    def _compute(
        self,
        operator: Operator,
        attributes: dict[str, Any],
        constants: list[np.ndarray | None],
    ) -> list[_Value]:
        with np.errstate(all="ignore"):
            results = [np.asarray(r) for r in as_list(operator.run(*constants, **attributes))]
        self.computed_bytes += sum(r.nbytes for r in results if r.base is None)
        if self.computed_bytes > MAX_BYTES:
            raise InputError(f"its constants grow past the limit of {MAX_BYTES:,} bytes.")
        return [_known(result) for result in results]

    def _without_fixed_batch(self, x: _Value | None, target: _Value | None) -> _Value | None:
        if x is None or target is None or target.constant is None or x.constant is not None:
            return target
        if self.fixed_batch and target.constant[:1].tolist() == [self.fixed_batch]:
            return _known(np.concatenate([[1], target.constant[1:]]))
        return target


_NOT_IMPORTED = _Value((), np.dtype(object))


def _known(array: np.ndarray) -> _Value:
    return _Value(array.shape, array.dtype, array)


def _infer(
    operator: Operator,
    attributes: dict[str, Any],
    constants: list[np.ndarray | None],
    moving: dict[int, _Value],
) -> list[_Value]:
    """The results' shapes, checked against the limit before anything is allocated."""

    def run(traced: dict[int, jax.Array]) -> list[jax.Array]:
        inputs = [traced.get(i, constant) for i, constant in enumerate(constants)]
        return as_list(operator.run(*inputs, **attributes))

    if odd := [v.dtype for v in moving.values() if v.dtype.kind not in "biuf"]:
        raise Unsupported(f"tensors of {odd[0]} are not supported")
    canonical = jax.dtypes.canonicalize_dtype
    abstract = {i: jax.ShapeDtypeStruct(v.shape, canonical(v.dtype)) for i, v in moving.items()}
    results = [_Value(r.shape, r.dtype) for r in jax.eval_shape(run, abstract)]
    for result in results:
        check_elements(result.shape)
    return results
