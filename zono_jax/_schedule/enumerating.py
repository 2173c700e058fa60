"""A box whose whole inputs have few cells: the model runs in each, and then each is bounded."""

import hashlib
import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import jax
import numpy as np

from spec_jax.threads import side_by_side
from zono_jax._api.bounds import bounds, bounds_in
from zono_jax._branch.cells import Cells, cells_of, range_of
from zono_jax._branch.discrete import discrete_part
from zono_jax._branch.unsafe import Unsafe
from zono_jax._engine.model import Model, analysed
from zono_jax._engine.points import NEAR_POINT
from zono_jax._engine.policy import most_lanes
from zono_jax._engine.stages import stage
from zono_jax._graph.tracing import UnsupportedOperation
from zono_jax._schedule import choices
from zono_jax._schedule.host import Program
from zono_jax._schedule.problems import Problem
from zono_jax._schedule.search import Context
from zono_jax._schedule.tally import Tally, is_firm
from zono_jax._schedule.whole_box import atoms_of, margin_of

#: The model runs in so many cells at most.
_MOST_CELLS = 2**16
#: So many distinct ones are bounded if they are points, and so many if other inputs vary too.
_MOST_POINTS, _FEW = 2**13, 2**8
#: The elements in all lanes of the largest array, as the discrete part is bounded, and in a run.
_IN_KEYS, _IN_RUNS = 2**24, 2**19
_MOST_RUNS = 32


class Enumeration:
    """The cells of a lone problem. What it finds goes to the tally."""

    def __init__(
        self, context: Context, problem: Problem, places: np.ndarray, cells: np.ndarray
    ) -> None:
        """Each row of `cells` has a value for the input at each of these flat places."""
        self._context, self._problem, self._places = context, problem, places
        self._host, self._model, self._tally, _ = context
        self._f = self._model.with_weights(self._model.weights)
        try:
            self._cells = self._distinct(cells)
        except UnsupportedOperation:  # A witness needs no bounds.
            self._cells = cells
        are_points = not np.delete(problem.inner_lower < problem.inner_upper, places).any()
        self.is_quick = are_points and len(self._cells) <= _FEW
        """Whether to bound every cell costs no more than a few bounds on the whole box."""
        self.is_worth_bounding = len(self._cells) <= (_MOST_POINTS if are_points else _FEW)

    @classmethod
    def of(cls, context: Context, problem: Problem) -> "Enumeration | None":
        """None without few cells, or where a search of inputs reaches them at little cost."""
        model = context.model
        if not choices.is_heavy(model) and choices.verifier_for(model, problem).split == "inputs":
            return None
        if not (ways := cells_of(model.with_weights(model.weights), problem.lower, ())):
            return None
        found = _cells_in(problem, ways)
        return None if found is None else cls(context, problem, *found)

    def prepare(self, elsewhere: np.ndarray) -> None:
        """Compiles what the cells need, with the other inputs at a made-up point."""
        self._runs()
        made_up = replace(self._problem, lower=elsewhere, upper=elsewhere)
        self._margins(made_up, self._cells[:1])

    def finds_witness(self) -> bool:
        """With any other input in its middle. The firmest of a run is tried first."""
        problem, tally = self._problem, self._tally
        if not np.all(problem.inner_lower <= problem.inner_upper):
            return False
        runs, middle = self._runs(), problem.inner_lower / 2 + problem.inner_upper / 2
        for cells in _in_lanes(self._cells, self._lanes(_IN_RUNS, _MOST_RUNS)):
            xs = self._filled(middle, cells).clip(problem.inner_lower, problem.inner_upper)
            self._host.wait(found := runs(self._model.weights, xs, self._unsafe))
            ys, excess = jax.device_get(found)
            for i in np.argsort(excess):
                is_firmer = tally.witness is None or excess[i] < tally.witness[1].excess
                if not is_firmer or tally.note_point(0, xs[i], ys[i], excess[i]) or excess[i] > 0:
                    break
            if tally.witness is not None and is_firm(tally.witness[1]):
                break
        return tally.witness is not None

    def decide(self, search: Callable[[Context, Sequence[Problem]], None]) -> None:
        """Bounds each cell, and gives `search` those that are left."""
        margins = self._margins(self._problem, self._cells)
        is_proved, tally = margins > 0, self._tally
        left = [self._as_problem(cell) for cell in self._cells[~is_proved]]
        own = Tally(set(range(len(left))), lambda _, x, y: tally.accept(0, x, y))
        own.in_flight = tally.in_flight
        try:
            if left:
                search(self._context._replace(tally=own), left)
        finally:
            tally.subproblems += len(margins) + own.subproblems
            if own.witness is not None:
                tally.witness = 0, own.witness[1]
        if not own.unproved:
            tally.prove(0, margins[is_proved].min(initial=own.margin))

    def _distinct(self, cells: np.ndarray) -> np.ndarray:
        """One of each set of cells in which the discrete part is proved to be the same."""
        if (part := discrete_part(self._f, self._problem.lower, self._places)) is None:
            return cells
        ends, kept = (self._problem.lower, self._problem.upper), dict[Any, np.ndarray]()
        intervals = jax.vmap(partial(bounds, part, method="interval"))
        for some in _in_lanes(cells, self._lanes(_IN_KEYS, len(cells))):
            flat = (self._filled(end.ravel(), some) for end in ends)
            box = ({x: end[:, at] for x, at in part.places.items()} for end in flat)
            self._host.wait(found := intervals(*box))
            for cell, least, most in zip(some, *jax.device_get(found), strict=True):
                is_certain = np.array_equal(least, most)
                key = is_certain, hashlib.sha256((least if is_certain else cell).tobytes()).digest()
                kept.setdefault(key, cell)
        return np.stack(list(kept.values()))

    def _margins(self, problem: Problem, cells: np.ndarray) -> np.ndarray:
        """By how much each cell misses the unsafe outputs at least. The cores take turns."""

        def of_turn(model: Model, some: np.ndarray) -> list[float]:
            box: Any = (self._filled(end, some) for end in (problem.lower, problem.upper))
            self._host.wait(found := jax.vmap(partial(bounds_in, [NEAR_POINT], model))(*box))
            return [margin_of(least, problem) for least in jax.device_get(found.lower)]

        def work(model: Model) -> np.ndarray:
            turns = _in_lanes(cells, most_lanes(model.network))
            return np.concatenate(side_by_side(partial(of_turn, model), turns))

        with self._host.showing(f"bounding {len(cells):,} cells"):
            margins = analysed(atoms_of(self._f, problem), problem.lower, work, rules=None)  # type: ignore[arg-type]
        return margins[: len(cells)]

    def _runs(self) -> Any:
        """From weights, inputs and the unsafe set: the outputs, and by how much they miss it."""

        def runs(weights: Any, xs: jax.Array, unsafe: Sequence[Any]) -> tuple[jax.Array, jax.Array]:
            ys = jax.vmap(self._model.with_weights(weights))(xs)
            return ys, jax.vmap(Unsafe(*unsafe).excess)(ys).min(1)

        xs = np.stack([self._problem.lower] * self._lanes(_IN_RUNS, _MOST_RUNS))
        identity = "cells", self._host.identity(self._model)
        program = Program(runs, identity, (self._model.weights, xs, self._unsafe))
        return self._host.compiled([program])[0]

    @property
    def _unsafe(self) -> list[np.ndarray]:
        return [self._problem.coefficients, self._problem.limits]

    def _lanes(self, elements: int, most: int) -> int:
        return min(max(elements // self._model.largest, 1), most)

    def _filled(self, x: np.ndarray, cells: np.ndarray) -> np.ndarray:
        """A copy of the input for each cell, with that cell's values."""
        copies = np.tile(x.ravel(), (len(cells), 1))
        copies[:, self._places] = cells
        return copies.reshape(len(cells), *x.shape)

    def _as_problem(self, cell: np.ndarray) -> Problem:
        whole = self._problem
        lower, upper = (self._filled(end, cell[None])[0] for end in (whole.lower, whole.upper))
        # In this order, an inner box that is empty stays so.
        least = np.maximum(np.minimum(lower, whole.inner_upper), whole.inner_lower)
        most = np.minimum(np.maximum(upper, whole.inner_lower), whole.inner_upper)
        return Problem(lower, upper, least, most, whole.coefficients, whole.limits)


def _cells_in(problem: Problem, ways: Cells) -> tuple[np.ndarray, np.ndarray] | None:
    """The flat places of the whole inputs that vary, and a row of their values for each cell."""

    def ranges(lower: np.ndarray, upper: np.ndarray) -> list[np.ndarray]:
        found = _ranges(lower, upper, list(ways.values()), ways=tuple(ways))
        return [x.ravel() for x in jax.device_get(found)]

    def end_in(number: np.ndarray, outer: np.ndarray, inner: np.ndarray) -> np.ndarray:
        """The inner end can be a witness, so it stands for the cell if it certainly lies there."""
        _, least, most = ranges(inner, inner)
        return np.where((least == number) & (most == number), inner.ravel(), outer.ravel())

    is_whole, first, last = ranges(problem.lower, problem.upper)
    places = np.flatnonzero(is_whole & (first < last))
    counts = [int(last[i] - first[i]) + 1 for i in places]
    if not 1 < math.prod(counts) <= _MOST_CELLS:
        return None
    numbers = first[places] + np.indices(counts, first.dtype).reshape(len(places), -1).T
    # A number outside the box belongs to the cell of its nearer end.
    cells = numbers.clip(
        end_in(first, problem.lower, problem.inner_lower)[places],
        end_in(last, problem.upper, problem.inner_upper)[places],
    )
    # Of cells that are one problem the first is kept, so those outside the inner box go last.
    inside = cells.clip(problem.inner_lower.flat[places], problem.inner_upper.flat[places])
    return places, cells[np.argsort((cells != inside).any(1), stable=True)]


@stage("ways")
def _ranges(lower: Any, upper: Any, masks: Sequence[Any], *, ways: Sequence[Any]) -> Any:
    return range_of(dict(zip(ways, masks, strict=True)), lower, upper)


def _in_lanes(cells: np.ndarray, lanes: int) -> list[np.ndarray]:
    """So many at a time. The first ones fill the last turn."""
    return list(np.resize(cells, (math.ceil(len(cells) / lanes), lanes, cells.shape[1])))
