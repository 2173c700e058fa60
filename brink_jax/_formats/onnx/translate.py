"""Translates a graph into a program, for one shape of each input.

Shapes and indices are worked out here, once. Arithmetic on weights stays in the program, since
doing it in advance would hide its rounding from a verifier. The program holds every float as
float32, in the way that `floats` explains, and every integer as int32.
"""

from collections import ChainMap
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import numpy as np
import onnx

from ..._base.errors import InputError
from . import cuts, floats
from .file import MAX_BYTES, to_array
from .nodes import NodeReader, ancestors, blame_node
from .operators import OPERATORS, Operator, Unsupported, masks
from .operators.base import check_elements, is_float, working_type
from .program import Literal, Program, Step, as_list
from .quantisation import Quantisation
from .signature import FLOATS

#: Where infinity is a bound or a mask, and no damage.
_TAKE_INFINITY = {"Add", "Attention", "Clip", "Max", "Min", "Where"}
_TAKE_INFINITY |= {"Equal", "Greater", "GreaterOrEqual", "Less", "LessOrEqual"}


class Translation(NamedTuple):
    """`floats` names the types of float in which the file computes these outputs.

    `tensors` has the name and the type in the file of each weight, by its slot.
    """

    program: Program
    weights: list[np.ndarray]
    outputs: list[jax.ShapeDtypeStruct]
    floats: set[str]
    tensors: dict[int, tuple[str, np.dtype]]


@dataclass
class _Value:
    """A tensor of the graph. It has a slot once the program computes it or takes it as a weight.

    A float has the file's own type, and so has any constant.
    """

    shape: tuple[int, ...]
    dtype: np.dtype
    constant: np.ndarray | None = None
    slot: int | None = None
    name: str = ""
    is_rounded: bool = False
    """Whether the program computes it, so that a constant is only one of its possible values."""
    unscaled: "tuple[_Value, onnx.NodeProto] | None" = None
    """If a Scaler made it of float32s: those, and the node, which trees take into themselves."""
    cut: Any = None
    """If its shape depends on the input, or it holds such a shape, what `cuts` knows of that."""


def translate(
    model: onnx.ModelProto,
    inputs: Mapping[str, tuple[tuple[int, ...], np.dtype]],
    output_names: Sequence[str],
    *,
    fixed_batch: int | None = None,
) -> Translation:
    """`inputs` has each one's shape and type. `fixed_batch` is a size to make 1 in Reshapes."""
    translator = _Translator(model, fixed_batch)
    for name, (shape, dtype) in inputs.items():
        check_elements(shape)
        translator.values[name] = _Value(shape, dtype if is_float(dtype) else working_type(dtype))
        translator.new_slot(translator.values[name])
    for value in translator.values.values():
        # A float64 input was rounded on its way here, from the user's own value.
        if is_float(value.dtype) and value.dtype != np.float32:
            translator.round(value)
    values = translator.add_graph(model.graph, output_names)
    with blame_node(None):
        slots = tuple(map(translator.slot, values))
        program = Program(tuple(translator.steps), tuple(translator.weights), slots).pruned()
        stored = [translator.weights[slot] for slot in program.weights]
        weights = list(map(_working, stored))
    types = [dtype for _, dtype in inputs.values()] + [array.dtype for array in stored]
    casts = [dict(step.attributes).get("to") for step in program.steps]
    types += [onnx.helper.tensor_dtype_to_np_dtype(to) for to in casts if to in FLOATS]
    outputs = [jax.ShapeDtypeStruct(v.shape, working_type(v.dtype)) for v in values]
    names = {t.name for t in types if is_float(t)}
    return Translation(program, weights, outputs, names, translator.tensors)


class _Translator:
    def __init__(self, model: onnx.ModelProto, fixed_batch: int | None) -> None:
        self.reader = NodeReader(model)
        self.fixed_batch = fixed_batch
        self.values: ChainMap[str, _Value] = ChainMap()
        self.steps: list[Step] = []
        self.weights: dict[int, np.ndarray] = {}
        self.tensors: dict[int, tuple[str, np.dtype]] = {}
        self.slots = 0
        self.computed_bytes = 0
        self.cuts = cuts.Cuts(self._apply, _known, self.steps)

    def add_graph(self, graph: onnx.GraphProto, outputs: Sequence[str]) -> list[_Value]:
        if graph.sparse_initializer:
            raise Unsupported("it has sparse weights. Export it with dense ones.")
        self.values = self.values.new_child(
            {tensor.name: _known(to_array(tensor)) for tensor in graph.initializer}
        )
        nodes = ancestors(graph, outputs)
        quantisation = Quantisation(nodes, lambda name: self._value(name, may_be_cut=True).constant)
        for node in nodes:
            with blame_node(node):
                if any(name in self.values for name in node.output):
                    raise ValueError("it defines a tensor that is already defined")
                is_branch = (node.op_type, node.domain) == ("If", "")
                results = self._branch(node) if is_branch else self._add(node)
                quantisation.check(node)
                if step := quantisation.bias_step(node):
                    results = [self._widened(results[0], step)]
                self._define(node, results)
        with blame_node(None):
            values = [self._value(name) for name in outputs]
        self.values = self.values.parents
        return values

    def _branch(self, node: onnx.NodeProto) -> list[_Value]:
        """The branch that is taken, or a choice between both if that depends on the input."""
        (condition,) = map(self._value, node.input)
        graphs = {attribute.name: attribute.g for attribute in node.attribute}

        def add(branch: str) -> list[_Value]:
            return self.add_graph(graphs[branch], [v.name for v in graphs[branch].output])

        if condition.constant is not None:
            return add("then_branch" if condition.constant.item() else "else_branch")
        pairs = list(zip(add("then_branch"), add("else_branch"), strict=True))
        if any(a.shape != b.shape for a, b in pairs):
            raise Unsupported("the shape of its result depends on the input")
        (scalar,) = self._apply("Reshape", {}, [condition, _known(np.zeros(0, np.int64))])
        return [self._apply("Where", {}, [scalar, *pair])[0] for pair in pairs]

    def _widened(self, value: _Value, step: float) -> _Value:
        """The same value, plus a slack of `step` that is made as in `operators.quantised`."""
        size, one, *ends = (_known(np.array(x, np.float32)) for x in (step * 2**24, 1, -step, step))
        (zero,) = self._apply("Sub", {}, [*self._apply("Mul", {}, [size, one]), size])
        return self._apply("Add", {}, [value, *self._apply("Clip", {}, [zero, *ends])])[0]

    def _add(self, node: onnx.NodeProto) -> list[_Value]:
        operator, kind = self.reader.operator(node), node.op_type
        if operator.unpack is not None:
            (x,) = map(self._value, node.input)
            x, scaler = x.unscaled or (x, None)
            attributes, arrays = operator.unpack(node, x.dtype, scaler)
            if not all(np.isfinite(array).all() for array in arrays):
                raise InputError(f"the weights of its {kind} node hold NaN or infinity.")
            return self._apply(kind, attributes, [x, *map(_known, arrays)])
        attributes = self.reader.attributes(node, operator)
        inputs = [self._value(name, may_be_cut=True) if name else None for name in node.input]
        if cuts.concerns(kind, inputs):
            return [self.cuts.result(kind, attributes, inputs)]
        if kind in ("Shape", "Size"):
            return [_known(operator.run(*inputs, **attributes))]
        if kind == "CastLike" and (like := inputs.pop()) is not None:
            kind, attributes["to"] = "Cast", onnx.helper.np_dtype_to_tensor_dtype(like.dtype)
        if kind == "Cast" and inputs[0] is not None and inputs[0].dtype == np.float64:
            attributes["from_double"] = True
        if kind == "DequantizeLinear" and inputs[0] is not None and inputs[0].slot is None:
            inputs[0], attributes["largest"] = _as_levels(inputs[0])
        if kind == "Reshape":
            inputs[1] = self._without_fixed_batch(*inputs)
        for name in operator.arrays:
            given = attributes.pop(name, None)
            inputs.append(None if given is None else _known(np.array(given, np.float32)))

        for i, (name, value) in enumerate(zip([*node.input, *operator.arrays], inputs)):  # noqa: B905
            if value is None:
                continue
            if i in operator.static:
                if value.constant is None:
                    raise Unsupported(f"its input {name!r} has to be a constant")
                if kind == "Pad" and not floats.fits_float32(value.constant):
                    raise Unsupported(f"its input {name!r} does not fit float32")
            elif not (operator.exact or _is_usable(value, kind in _TAKE_INFINITY)):
                raise InputError(f"its weights {name!r} hold NaN or infinity.")
        results = self._apply(kind, attributes, inputs)
        if kind == "Scaler" and (scaled := inputs[0]) and scaled.dtype == np.float32:
            results[0].unscaled = scaled, node
        return results

    def _apply(
        self, kind: str, attributes: dict[str, Any], inputs: Sequence[_Value | None]
    ) -> list[_Value]:
        operator = OPERATORS[kind]
        given = {i: v for i, v in enumerate(inputs) if v is not None and i not in operator.static}
        constants = [None if value is None else value.constant for value in inputs]
        computed = None
        if all(value.constant is not None for value in given.values()):
            if given:
                _check_growth(operator, attributes, constants, given)
            with jax.numpy_dtype_promotion("standard"):  # NumPy widens bfloat16 unasked.
                computed = self._compute(operator, attributes, constants)
            stored = all(value.slot is None for value in given.values())
            if (operator.exact and stored) or not any(is_float(v.dtype) for v in computed):
                return computed

        moving = {}
        for i, value in given.items():
            is_literal = i in operator.literal or value.dtype.kind in "iu"
            is_literal |= kind in masks.OPERATORS and _is_mask(value)
            if value.constant is not None and is_literal and floats.fits_float32(value.constant):
                constants[i] = _working(value.constant)
            else:
                moving[i] = value
        if computed is not None and not moving:
            return computed
        types = {i: working_type(value.dtype) for i, value in moving.items()}
        results = computed or _infer(operator, attributes, constants, moving, types)
        places = tuple(
            self.slot(moving[i]) if i in moving else None if c is None else Literal.of(c)
            for i, c in enumerate(constants)
        )
        outputs = tuple(-1 if r is _NOT_IMPORTED else self.new_slot(r) for r in results)
        self.steps.append(Step(kind, tuple(sorted(attributes.items())), places, outputs))
        for result in results:
            result.is_rounded = result.constant is not None
            if "to" in attributes and is_float(result.dtype):
                result.dtype = onnx.helper.tensor_dtype_to_np_dtype(attributes["to"])
            elif is_float(result.dtype):
                result.dtype = floats.result_type(kind, [value.dtype for value in given.values()])
                # An old Pad has its filler as a float32 attribute.
                is_exact = operator.exact and not attributes.get("value")
                is_exact |= kind == "Add" and any(map(_only_masks, given.values()))
                if not is_exact and floats.rounds_to_half(kind, result.dtype):
                    self.round(result)
        return results

    def round(self, value: _Value) -> None:
        """Moves a value to a new slot, rounded to its type or, from float64, to float32."""
        attributes: Any = (("to", onnx.helper.np_dtype_to_tensor_dtype(value.dtype)),)
        if value.dtype == np.float64:
            attributes = (("from_double", True), ("to", onnx.TensorProto.FLOAT))
        before = value.slot
        self.steps.append(Step("Cast", attributes, (before,), (self.new_slot(value),)))

    def slot(self, value: _Value) -> int:
        if value.slot is not None:
            return value.slot
        assert value.constant is not None
        slot = self.new_slot(value)
        self.weights[slot], self.tensors[slot] = value.constant, (value.name, value.dtype)
        if floats.fits_float32(value.constant):
            return slot
        rest = [self.slot(_known(term)) for term in floats.float32_terms(value.constant)[1:]]
        total = self.new_slot(value)
        self.steps.append(Step("Sum", (), (slot, *rest), (total,)))
        return total

    def new_slot(self, value: _Value) -> int:
        value.slot, self.slots = self.slots, self.slots + 1
        return value.slot

    def _value(self, name: str, *, may_be_cut: bool = False) -> _Value:
        if name not in self.values:
            raise ValueError(f"it reads {name!r}, which nothing before it defines")
        if (value := self.values[name]) is _NOT_IMPORTED:
            raise Unsupported(f"it reads {name!r}, an optional output that is not supported")
        if value.cut and not may_be_cut:
            raise Unsupported(f"{name!r} has, or holds, a shape that depends on the input")
        value.name = value.name or name
        return value

    def _define(self, node: onnx.NodeProto, results: list[_Value]) -> None:
        padded = results + [_NOT_IMPORTED] * len(node.output)
        self.values.update((n, v) for n, v in zip(node.output, padded, strict=False) if n)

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


def _as_levels(stored: _Value) -> tuple[_Value, int]:
    """Quantised weights as the floats that a program holds them in, and the largest of them."""
    assert stored.constant is not None
    if stored.dtype.name not in ("int8", "uint8", "int32"):
        raise Unsupported(f"weights of {stored.dtype} are not supported")
    levels = stored.constant.astype(np.float32)
    return _known(levels), int(np.abs(levels).max(initial=256))


def _is_mask(value: _Value) -> bool:
    """One that the program computes counts only if it has no entry that rounding could change."""
    if value.constant is None or masks.filler_of(value.constant) is None:
        return False
    return value.slot is None or _only_masks(value)


def _only_masks(value: _Value) -> bool:
    """Whether each entry is 0 or the one huge value, so that adding it rounds nothing."""
    if value.constant is None or (filler := masks.filler_of(value.constant)) is None:
        return False
    return bool(np.isin(value.constant.astype(np.float64), (0, filler)).all())


def _is_usable(value: _Value, takes_infinity: bool) -> bool:
    if value.constant is None or not is_float(value.dtype):
        return True
    return bool(
        (~np.isnan(value.constant) if takes_infinity else np.isfinite(value.constant)).all()
    )


def _working(array: np.ndarray) -> np.ndarray:
    """A constant in the program's type."""
    with np.errstate(over="ignore"):
        held = array.astype(working_type(array.dtype), copy=False)
    lost = np.isinf(held) != np.isinf(array) if is_float(array.dtype) else held != array
    if lost.any():
        raise Unsupported(f"its constant {array[lost].flat[0]} does not fit {held.dtype}")
    return held


def _check_growth(
    operator: Operator,
    attributes: dict[str, Any],
    constants: list[np.ndarray | None],
    given: dict[int, _Value],
) -> None:
    """Checks the size of an operation on constants, before it is done."""
    if odd := [
        v.dtype for v in given.values() if v.dtype.kind not in "biu" and not is_float(v.dtype)
    ]:
        raise Unsupported(
            f"tensors of {'text' if odd[0].kind == 'O' else odd[0]} are not supported"
        )
    traced = {i: value for i, value in given.items() if i not in operator.literal}
    types = {
        i: working_type(np.dtype(np.int64) if value.dtype.kind in "iu" else value.dtype)
        for i, value in traced.items()
    }
    if "to" not in attributes:  # A cast keeps the size.
        _infer(operator, attributes, constants, traced, types)


def _infer(
    operator: Operator,
    attributes: dict[str, Any],
    constants: Iterable[np.ndarray | None],
    moving: dict[int, _Value],
    types: dict[int, np.dtype],
) -> list[_Value]:
    """The results' shapes, checked against the limit before anything is allocated."""

    def run(traced: dict[int, jax.Array]) -> list[jax.Array]:
        inputs = [traced.get(i, constant) for i, constant in enumerate(constants)]
        return as_list(operator.run(*inputs, **attributes))

    abstract = {i: jax.ShapeDtypeStruct(value.shape, types[i]) for i, value in moving.items()}
    shapes = jax.eval_shape(run, abstract)
    results = [_NOT_IMPORTED if r is None else _Value(r.shape, r.dtype) for r in shapes]
    for result in results:
        check_elements(result.shape)
    return results
