"""Finds softmaxes and normalisations by what they compute, and marks their known ranges.

A mark is an operation that passes a value on. The engine bounds what rounding can do to the range,
so all that is shown here is how the operands are related over the real numbers.
"""

from functools import partial
from typing import Any, NamedTuple

import numpy as np

from zono_jax._graph import kinds
from zono_jax._graph.program import Atom, Literal, Op, Program

_ZERO: Atom = Literal.of(0, np.float32)
_ONE: Atom = Literal.of(1, np.float32)


class _View(NamedTuple):
    """An array whose elements are copies of those of a variable: those at `places`, in turn."""

    variable: Atom
    places: np.ndarray


class _Variance(NamedTuple):
    """The squares of a group of `x`, less their mean if `centered`, summed and times `weight`."""

    x: Atom
    groups: np.ndarray
    size: int
    weight: float
    centered: bool
    mean: Atom = _ZERO
    """If it is the mean square less the square of a mean, that mean."""
    clipped: bool = False

    @property
    def by_moments(self) -> bool:
        """Such a difference can round below zero."""
        return self.mean != _ZERO


def mark_ranges(program: Program, opaque: frozenset[str]) -> None:
    """Operations named in `opaque`, and those in a narrow format, are taken for unknown ones."""
    finder, ops = _Finder(program, opaque), []
    for op in program.ops:
        varies = op.outputs and op.outputs[0] in program.varying
        if varies and _is_known(op, opaque) and op.call.results[0].dtype.kind == "f":
            ops += finder.marked(op)
        else:
            ops.append(op)
    program.ops = ops
    program.prune()


def _stride(variance: _Variance, roots: np.ndarray) -> int | None:
    """The distance between the elements of a group, if the groups lie along one axis.

    `roots` says which root each element is divided by. A group has to share one, which it does not
    under an ε for each feature.
    """
    groups, count = variance.groups, variance.size
    stride = int(np.flatnonzero(groups == groups[0])[:2][-1])
    if not stride or groups.size % (count * stride):
        return None
    along = np.stack([groups, roots]).reshape(-1, count, stride)
    return stride if (along == along[:, :1]).all() else None


def _is_known(op: Op, opaque: frozenset[str]) -> bool:
    return op.name not in opaque and op.call.precision is None


class _Finder:
    def __init__(self, program: Program, opaque: frozenset[str]) -> None:
        self._program = program
        self._makers = {y: op for op in program.ops for y in op.outputs if _is_known(op, opaque)}

    def marked(self, op: Op) -> list[Op]:
        """The operation, with a mark on its operand or its result if one applies."""
        if op.name == "sub" and self._is_below_maximum(op):
            return self._after(op, "below_maximum")
        if op.name == "reduce_sum" and (shifted := self._shifted_exponent(op)) is not None:
            return self._after(op, "sum_of_exponentials", shifted)
        if op.name in ("sqrt", "rsqrt") and (found := self._spread(self._operand(op, 0))):
            variance, epsilon = found
            params = {"count": variance.size, "signed": variance.by_moments > variance.clipped}
            mark = self._program.derived(
                "variance", [op.inputs[0], variance.x, epsilon], op, **params
            )
            return [mark, op._replace(inputs=mark.outputs)]
        if op.name == "div" and (marked := self._share(op)):
            return marked
        for first in {"mul": (0, 1), "div": (0,)}.get(op.name, ()):
            if marked := self._standardized(op, first):
                return marked
        return [op]

    def _after(self, op: Op, name: str, *others: Atom, **params: object) -> list[Op]:
        unmarked = self._program.variable(op.call.results[0], varies=True)
        mark = self._program.derived(name, [unmarked, *others], op, **params)
        return [op._replace(outputs=(unmarked,)), mark._replace(outputs=op.outputs)]

    # Following elements back through the program.

    def _operand(self, op: Op, position: int, index: np.ndarray | None = None) -> _View:
        """For these elements of an elementwise result, by default all, those of one operand."""
        x, shape = op.inputs[position], op.call.results[0].shape
        kind = self._program.type_of(x)
        if op.name == "broadcast_in_dim":
            sizes = dict(zip(op.call.params["broadcast_dimensions"], kind.shape, strict=True))
            kind = kind._replace(shape=tuple(sizes.get(axis, 1) for axis in range(len(shape))))
        every = np.broadcast_to(np.arange(kind.size).reshape(kind.shape), shape).ravel()
        return self._resolved(x, every if index is None else every[index])

    def _resolved(self, x: Atom, index: np.ndarray) -> _View:
        op = self._makers.get(x)  # type: ignore[arg-type]
        if op and kinds.is_reshape(op):
            return self._resolved(op.inputs[0], index)
        if op and op.name == "broadcast_in_dim":
            axes = list(op.call.params["broadcast_dimensions"])
            return self._operand(op, 0, index) if axes == sorted(axes) else _View(x, index)
        return _View(x, index)

    def _made(self, view: _View, *names: str) -> Op | None:
        op = self._makers.get(view.variable)  # type: ignore[arg-type]
        return op if op and op.name in names else None

    def _whole(self, view: _View) -> Atom | None:
        """The variable, if the view has each of its elements once and in order."""
        size = self._program.type_of(view.variable).size
        return view.variable if np.array_equal(view.places, np.arange(size)) else None

    def _reduced(self, view: _View, name: str) -> tuple[Atom, np.ndarray, int] | None:
        """For a view of a reduction: its operand, the group of each element, and a group's size."""
        if not (op := self._made(view, name)) or not op.call.operands[0].size:
            return None
        shape, size = op.call.operands[0].shape, op.call.results[0].size
        kept = [1 if axis in op.call.params["axes"] else n for axis, n in enumerate(shape)]
        groups = np.broadcast_to(np.arange(size).reshape(kept), shape).ravel()
        x = self._whole(self._resolved(op.inputs[0], np.arange(groups.size)))
        return None if x is None else (x, groups, groups.size // size)

    def _of_own_group(self, view: _View, name: str) -> tuple[Atom, np.ndarray, int] | None:
        """The same, if the view has for each element of the operand the result of its group."""
        found = self._reduced(view, name)
        return found if found and np.array_equal(found[1], view.places) else None

    def _input_of(self, x: Atom | None, *names: str) -> Atom | None:
        op = self._makers.get(x)  # type: ignore[arg-type]
        return self._whole(self._operand(op, 0)) if op and op.name in names else None

    def _split(self, op: Op, index: np.ndarray) -> tuple[_View, Atom] | None:
        """The varying operand of a commutative operation, and the constant one."""
        varies = [x in self._program.varying for x in op.inputs]
        if varies.count(True) != 1 or (op.name == "div" and varies[1]):
            return None
        return self._operand(op, varies.index(True), index), op.inputs[varies.index(False)]

    def _unscaled(self, view: _View) -> tuple[_View, float]:
        """The view less a factor that is written out, and that factor."""
        op = self._made(view, "mul", "div")
        parts = op and self._split(op, view.places)
        number = float(parts[1].array) if parts and isinstance(parts[1], Literal) else 0
        if op and parts and 1e-6 < number < 1e6:
            return parts[0], 1 / number if op.name == "div" else number
        return view, 1

    # Softmax.

    def _is_below_maximum(self, op: Op) -> bool:
        if not self._reads(op.inputs[1], "reduce_max"):
            return False
        found = self._of_own_group(self._operand(op, 1), "reduce_max")
        return found is not None and found[0] == self._whole(self._operand(op, 0))

    def _reads(self, x: Atom, *names: str) -> bool:
        """A quick test, before any index is computed, that `x` is a view of such a result."""
        while (op := self._makers.get(x)) and op.name not in names:  # type: ignore[arg-type]
            if not (kinds.is_reshape(op) or op.name == "broadcast_in_dim"):
                return False
            x = op.inputs[0]
        return op is not None

    def _shifted_exponent(self, op: Op) -> Atom | None:
        """`x - max(x)`, if this sums its exponential over the groups of that maximum."""
        if not self._reads(op.inputs[0], "exp"):
            return None
        found = self._reduced(_View(op.outputs[0], np.zeros(0, int)), "reduce_sum")
        shifted = found and self._input_of(found[0], "exp")
        sub = self._makers.get(shifted)  # type: ignore[arg-type]
        if not (found and sub and sub.name == "sub" and self._is_below_maximum(sub)):
            return None
        return sub.outputs[0] if np.array_equal(self._operand(sub, 1).places, found[1]) else None

    def _unmasked(self, x: Atom | None) -> tuple[Atom | None, set[tuple[Any, ...]]]:
        """What `x` is but for zeros that masks put in, and those masks."""
        op = self._makers.get(x)  # type: ignore[arg-type]
        zeros = [isinstance(y, Literal) and y.array == 0 for y in op.inputs[1:]] if op else []
        if not op or op.name != "select_n" or zeros not in ([True, False], [False, True]):
            return x, set()
        mask = self._operand(op, 0)
        x, masks = self._unmasked(self._whole(self._operand(op, 1 + zeros.index(False))))
        return x, masks | {(mask.variable, mask.places.tobytes(), zeros[0])}

    def _share(self, op: Op) -> list[Op]:
        """`exp(x) / sum(exp(x))`, where the exponential may be written twice, or be masked."""
        if not self._reads(op.inputs[0], "exp", "select_n"):
            return []
        found = self._reads(op.inputs[1], "reduce_sum") and self._of_own_group(
            self._operand(op, 1), "reduce_sum"
        )
        if not found:
            return []
        top, masks = self._unmasked(self._whole(self._operand(op, 0)))
        term, left_out = self._unmasked(found[0])
        x = self._input_of(top, "exp")
        if x is None or x != self._input_of(term, "exp") or not left_out <= masks:
            return []
        if top == term and not masks and (whole := self._softmax(op, self._makers[top])):  # type: ignore[index]
            return whole
        return self._after(op, "share", op.inputs[1], x, count=found[2], twice=top != term)

    def _softmax(self, op: Op, exp: Op) -> list[Op]:
        """The steps that bound this quotient as a whole, if it is a softmax along one axis."""
        total = self._made(self._operand(op, 1), "reduce_sum")
        shifted = total and self._shifted_exponent(total)
        if not (total and shifted) or len(axes := total.call.params["axes"]) != 1:
            return []
        x = self._makers[shifted].inputs[0]  # type: ignore[index]
        kinds_of_steps = {
            self._program.type_of(y) for y in (x, *exp.inputs, *total.inputs, *op.outputs)
        }
        if len(kinds_of_steps) > 1 or op.call.results[0].shape[axes[0]] < 2:
            return []
        step = partial(self._program.derived, like=op, axis=int(axes[0]))
        exponents = step("exponents", [x])
        logs = step("log_shares", exponents.outputs)
        exact = Op(
            exp.call, logs.outputs, (self._program.variable(op.call.results[0], varies=True),)
        )
        shares = step("shares", [*exact.outputs, *exponents.outputs])
        return [exponents, logs, exact, shares._replace(outputs=op.outputs)]

    # Layer norm and its relatives.

    def _mean(self, view: _View) -> tuple[Atom, np.ndarray, int, np.ndarray] | None:
        """As `_reduced`, for a mean, and then the group that each element of the view has."""
        total, weight = self._unscaled(view)
        found = self._reduced(total, "reduce_sum")
        return (*found, total.places) if found and abs(weight * found[2] - 1) < 1e-15 else None

    def _centered(self, d: Atom | None) -> tuple[Atom, np.ndarray] | None:
        """`x` and its groups, if `d` is `x` less the mean of each."""
        op = self._makers.get(d)  # type: ignore[arg-type]
        mean = op and op.name == "sub" and self._mean(self._operand(op, 1))
        if op and mean and mean[0] == self._whole(self._operand(op, 0)):
            return (mean[0], mean[1]) if np.array_equal(mean[1], mean[3]) else None
        return None

    def _base(self, view: _View) -> _View | None:
        """What the view is the square of."""
        op = self._made(view, "square", "integer_pow", "mul")
        if op and op.call.params.get("y", 2) == 2 and len(set(op.inputs)) == 1:
            return self._operand(op, 0, view.places)
        return None

    def _variance(self, view: _View) -> tuple[_Variance, np.ndarray] | None:
        """The variance in the view, and the group that each of its elements has."""
        if (op := self._made(view, "max")) and (parts := self._split(op, view.places)):
            is_zero = isinstance(parts[1], Literal) and parts[1].array == 0
            found = self._variance(parts[0]) if is_zero else None
            return found and (found[0]._replace(clipped=True), found[1])
        if op := self._made(view, "sub"):
            first, second = (self._operand(op, i, view.places) for i in range(2))
            squares, root = self._variance(first), self._base(second)
            if not (squares and root and (mean := self._mean(root))):
                return None
            plain, index = squares
            same = np.array_equal(plain.groups, mean[1]) and np.array_equal(index, mean[3])
            same &= abs(plain.weight * plain.size - 1) < 1e-15 and plain.x == mean[0]
            if same and not plain.centered:
                return plain._replace(centered=True, mean=root.variable, clipped=False), index
            return None
        total, weight = self._unscaled(view)
        if not (summed := self._reduced(total, "reduce_sum")):
            return None
        squared, groups, count = summed
        base = self._base(_View(squared, np.arange(groups.size)))
        if (d := base and self._whole(base)) is None:
            return None
        centered = self._centered(d)
        if centered and np.array_equal(centered[1], groups):
            return _Variance(centered[0], groups, count, weight, True), total.places
        return _Variance(d, groups, count, weight, False), total.places

    def _less_constant(self, view: _View) -> tuple[_View, Atom]:
        op = self._made(view, "add")
        return (op and self._split(op, view.places)) or (view, _ZERO)

    def _spread(self, view: _View) -> tuple[_Variance, Atom] | None:
        view, epsilon = self._less_constant(view)
        found = self._variance(view)
        return found and (found[0], epsilon)

    def _standardized(self, op: Op, first: int) -> list[Op]:
        """`(x - mean) / sqrt(variance + ε)`, in any of its usual forms."""
        if len(set(self._program.varying_inputs(op))) != 2:
            return []
        scaler, factor, outer = self._operand(op, 1 - first), _ONE, _ZERO
        if op.name == "div":
            bound: Atom = op.inputs[1]
            scaler, outer = self._less_constant(scaler)
        else:
            # Flax multiplies the scale in first.
            if (inner := self._made(scaler, "mul")) and self._whole(scaler) is not None:
                parts = self._split(inner, scaler.places)
                if parts and inner.call.results[0] == op.call.results[0]:
                    scaler, factor = parts
            bound = scaler.variable
        if not (root := self._made(scaler, "sqrt" if op.name == "div" else "rsqrt")):
            return []
        under, epsilon = self._less_constant(self._operand(root, 0, scaler.places))
        if not (found := self._variance(under)) or not np.array_equal(found[0].groups, found[1]):
            return []
        variance = found[0]
        d = numerator = self._whole(self._operand(op, first))
        if variance.centered:
            centered = self._centered(d)
            d = centered[0] if centered and np.array_equal(centered[1], variance.groups) else None
        elif (sub := self._makers.get(d)) and sub.name == "sub" and sub.inputs[1] == _ZERO:  # type: ignore[arg-type]
            d = numerator = self._whole(self._operand(sub, 0))  # Flax takes off a mean of zero.
        if numerator is None or d != variance.x:
            return []
        return self._after(
            op,
            "standardized",
            *(variance.x, numerator, variance.mean, bound, epsilon, outer, factor),
            count=variance.size,
            weight=variance.weight,
            centered=variance.centered,
            by_moments=variance.by_moments,
            divides=op.name == "div",
            stride=_stride(variance, scaler.places) if outer == _ZERO else None,
        )
