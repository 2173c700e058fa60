"""A query as the arrays that a solver takes, and the way back from a point to a witness."""

import dataclasses
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from spec_jax.formulas._cases import Case, expand
from spec_jax.formulas._products import Product, values_of
from spec_jax.formulas._query import Query
from spec_jax.formulas._rounding import Box, Unsafe, related, round_box, round_unsafe
from spec_jax.formulas._witness import Witness, check_witness

#: From rows of the query's inputs to rows of its outputs.
Run = Callable[[np.ndarray], np.ndarray]


@dataclasses.dataclass(frozen=True, eq=False)
class Encoding:
    """The query is satisfiable only if some box has an input whose z is in the box's unsafe set.

    There are no boxes if the formula contradicts itself.

    Attributes:
        sources: The query's input i is the boxes' input `sources[i]`.
        related: The inputs of the boxes that z holds.
        halves: Each type of half precision, with the inputs of the boxes that have it.
    """

    query: Query
    cases: list[Case]
    boxes: list[Box]
    unsafe: list[Unsafe]
    sources: np.ndarray
    related: np.ndarray
    halves: list[tuple[np.dtype, np.ndarray]]

    @property
    def width(self) -> int:
        """The length of z."""
        return self.unsafe[0].coefficients.shape[-1]

    @property
    def products(self) -> tuple[Product, ...]:
        """Those of variables, which follow the outputs in z."""
        return self.cases[0].products

    @property
    def reads_outputs(self) -> bool:
        if any(v.is_output for product in self.products for v in product.factors):
            return True
        atoms = (atom for case in self.cases for clause in case.clauses for atom in clause)
        return any(j < self.query.outputs for atom in atoms for j, _ in atom.weights)

    def z(self, x: Any, y: Any) -> Any:
        """From a box's flat input and the flat outputs, in NumPy or in JAX."""
        if self.products:
            y = y.__array_namespace__().concatenate(
                [y, *values_of(self.products, x, y, self.sources)]
            )
        parts = [y, abs(y)] if self.width > len(y) + len(self.related) else [y]
        if self.related.size:
            parts.append(taken(x, self.related))
        return y.__array_namespace__().concatenate(parts)

    def probes(self, count: int, seed: int) -> tuple[np.ndarray, np.ndarray]:
        """The indices of some boxes, and a point in each: a centre, a corner or any other."""
        rng = np.random.default_rng(seed)
        indices = np.resize(rng.permutation(len(self.boxes)), count)
        lower = np.stack([self.boxes[i].inner_lower for i in indices])
        upper = np.stack([self.boxes[i].inner_upper for i in indices])
        shares = rng.random(lower.shape, np.float32)
        shares[1::2] = shares[1::2].round()
        shares[:3] = np.array([[0.5], [0], [1]])
        return indices, np.clip(lower * (1 - shares) + upper * shares, lower, upper)

    def witness_at(self, index: int, x: np.ndarray, run: Run) -> Witness | None:
        """The witness that an input of a box makes, if it satisfies the query."""
        x = _held(np.array(x, np.float32).ravel(), self.boxes[index], self.halves)
        case, sources = self.cases[index], self.sources
        return check_witness(self.query, case, x, lambda x: run(x[None, sources])[0])

    def witness_among(self, indices: np.ndarray, xs: np.ndarray, run: Run) -> Witness | None:
        """The most unsafe of these points, if it is a witness."""
        excesses = []
        with np.errstate(all="ignore"):
            for index, x, y in zip(indices, xs, run(xs[:, self.sources]), strict=True):
                coefficients, limits = self.unsafe[index]
                excesses.append((coefficients @ self.z(x, y) - limits).max(1).min())
        best = int(np.argmin(np.nan_to_num(excesses, nan=np.inf)))
        return self.witness_at(indices[best], xs[best], run) if excesses[best] <= 0 else None


def encode(query: Query, inputs: Sequence[tuple[int, np.dtype]] = ()) -> Encoding:
    """`inputs` has the size and the type of each input of the networks, in the query's order."""
    cases = expand(query)
    sources = cases[0].inputs.sources if cases else np.arange(query.inputs)
    parts = np.split(sources, np.cumsum([size for size, _ in inputs], dtype=int))
    halves = [(kind, at) for (_, kind), at in zip(inputs, parts, strict=False) if kind.itemsize < 4]
    boxes = [
        box._replace(
            inner_lower=_held(box.inner_lower, box, halves),
            inner_upper=_held(box.inner_upper, box, halves),
        )
        for box in (round_box(query, case) for case in cases)
    ]
    unsafe, read = round_unsafe(query, cases), np.array(related(query, cases), int)
    return Encoding(query, cases, boxes, unsafe, sources, read, halves)


def taken(x: Any, places: np.ndarray) -> Any:
    """`x[places]`, as a slice where it is one, which a verifier follows more cheaply."""
    is_slice = (np.diff(places) == 1).all()
    return x[int(places[0]) : int(places[-1]) + 1] if is_slice else x[places]


def _held(x: np.ndarray, box: Box, halves: Sequence[tuple[np.dtype, np.ndarray]]) -> np.ndarray:
    """`x` moved to the nearest values that half precision holds, where the inner box has one."""
    x = x.copy()
    for dtype, at in halves:
        lower, upper = box.inner_lower[at], box.inner_upper[at]
        with np.errstate(over="ignore"):
            near = x[at].astype(dtype)
            inward = np.where(near.astype(x.dtype) < lower, np.inf, -np.inf).astype(dtype)
            for value in (np.nextafter(near, inward).astype(x.dtype), near.astype(x.dtype)):
                x[at] = np.where((lower <= value) & (value <= upper), value, x[at])
    return x
