"""Splits a domain where most of it is undecided, and adds up what is proved of the parts."""

import dataclasses
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

import jax
import numpy as np

from spec_jax import Domain
from zono_jax._columns.shares import Found, Shares
from zono_jax._engine.stages import compiler_options

#: Boxes in one call of the bounds.
_LANES = 256
#: A step splits this share of the open boxes.
_SPLIT_SHARE = 1 / 8
#: The most numbers in the open boxes' ends. Beyond that, the least promising boxes are closed.
_MOST_HELD = 2**25
#: After so many splits of a box, the blame of its sides is measured anew. That costs a bound for
#: each side, so it is done seldom once there are many boxes.
_GENERATIONS, _LATE_GENERATIONS, _MANY = 7, 24, 2**13
#: The boxes that it takes to shrink the slack by some factor grow as about this power of it.
_COST = 2
#: A smaller box counts as this much of the domain, so that it cannot underflow to nothing.
_LEAST_SHARE = 2.0**-900


class Boxes(NamedTuple):
    """Each array has a row for each box.

    Attributes:
        lower: Its least point.
        upper: Its greatest.
        shares: How much of the domain is verified, falsified and undecided in it.
        slack: How loose its bounds are.
        worth: How much a split promises to decide.
        blame: For each side, how much of that goes if the side has no width.
        age: How many splits ago that was measured.
    """

    lower: np.ndarray
    upper: np.ndarray
    shares: np.ndarray
    slack: np.ndarray
    worth: np.ndarray
    blame: np.ndarray
    age: np.ndarray

    def at(self, index: np.ndarray) -> "Boxes":
        """Some of them."""
        return Boxes(*(array[index] for array in self))

    def joined(self, others: "Boxes") -> "Boxes":
        """These and the others."""
        return Boxes(*map(np.concatenate, zip(self, others, strict=True)))


@dataclasses.dataclass(frozen=True)
class SurveyState:
    """How far a survey has come.

    Attributes:
        open: The boxes that may gain from a split.
        closed: The shares verified, falsified and undecided in all other boxes.
        best: The greatest shares verified and falsified so far, since a split can lose a little.
        broken: Some of the boxes in which counterexamples lie thickest.
        bounded: How many boxes have been made.
    """

    open: Boxes
    closed: np.ndarray
    best: np.ndarray
    broken: Boxes
    bounded: int

    @property
    def done(self) -> bool:
        """Whether no step could decide more."""
        return len(self.open.shares) == 0


class Survey:
    """The search, on the host. It cuts the marked `sides`; `shares` covers all of the others."""

    def __init__(self, domain: Domain, shares: Shares, sides: np.ndarray, threads: int = 1) -> None:
        self._domain, self._sides, self._threads = domain, sides, threads
        self._shares = jax.jit(jax.vmap(shares), compiler_options=compiler_options("large"))

    def init(self) -> SurveyState:
        """After bounds on the whole domain."""
        lower, upper = self._domain.lower[None], self._domain.upper[None]
        whole = self._boxes(lower, upper, np.zeros_like(lower), np.full(1, _GENERATIONS, np.int8))
        none = whole.at(np.zeros(0, int))
        return self._with(SurveyState(none, np.zeros(3), np.zeros(2), none, 0), whole)

    def step(self, state: SurveyState, most: int = 2**30) -> SurveyState:
        """Halves up to `most` promising boxes, each across the side most to blame."""
        left = state.open.worth
        count = min(max(min(int(len(left) * _SPLIT_SHARE), most), _LANES // 2), len(left))
        is_chosen = np.zeros(len(left), bool)
        is_chosen[np.argpartition(-left, count - 1)[:count]] = True
        boxes = state.open.at(is_chosen)
        is_old = boxes.age >= (_GENERATIONS if state.bounded < _MANY else _LATE_GENERATIONS)
        boxes.blame[is_old], boxes.age[is_old] = self._blame(boxes.at(is_old)), 0

        widths = self._widths(boxes)
        # A side that seems blameless can still loosen the bounds together with another.
        floor = 0.02 * widths * np.maximum(boxes.blame.max(1, keepdims=True), 2.0**-60)
        side = np.where(widths > 0, boxes.blame + floor, -1).argmax(1)
        # Bounds see nothing of a category's values until it has only one.
        boxes.blame[np.arange(count), side] *= np.where(self._domain.is_listed[side], 1, 0.5)
        halves = self._domain.halves(boxes.lower, boxes.upper, side)
        new = self._boxes(*halves, np.tile(boxes.blame, (2, 1)), np.tile(boxes.age + 1, 2))
        return self._with(dataclasses.replace(state, open=state.open.at(~is_chosen)), new)

    def result(self, state: SurveyState) -> tuple[float, float]:
        """Lower bounds on the shares of the domain that are verified and falsified."""
        if state.best.sum() > 1 + 1e-6:
            raise AssertionError("a part of the domain is both verified and falsified")
        # Rounded down. The sums in float64 err by less than the last digit that is kept.
        shares = np.floor(np.round(state.best, 12) * 1e9) / 1e9
        # A share of 1 has no exception, however small: real rows often lie at a range's very end.
        is_uniform = state.done and np.count_nonzero(state.closed) == 1
        verified, falsified = shares if is_uniform else np.minimum(shares, 1 - 1e-9)
        return float(verified), float(falsified)

    def _widths(self, boxes: Boxes) -> np.ndarray:
        return self._domain.relative_widths(boxes.lower, boxes.upper) * self._sides

    def _blame(self, boxes: Boxes) -> np.ndarray:
        box, side = np.nonzero(self._widths(boxes))
        lower, upper, blame = boxes.lower[box], boxes.upper[box], np.zeros_like(boxes.blame)
        if box.size:
            middle = self._domain.halves(lower, upper, side)[1][: len(box)]
            is_flat = side[:, None] == np.arange(lower.shape[1])
            slack = self._bounds(np.where(is_flat, middle, lower), middle).slack
            with np.errstate(invalid="ignore"):
                blame[box, side] = np.fmin(np.fmax(1 - slack / boxes.slack[box], 0), 1)
        return blame

    def _bounds(self, lower: np.ndarray, upper: np.ndarray) -> Found:
        def bounded(chunk: np.ndarray) -> np.ndarray:
            return np.array(jax.device_get(self._shares(lower[chunk], upper[chunk])), np.float64)

        chunks = np.resize(np.arange(len(lower)), (-(-len(lower) // _LANES), _LANES))
        # A chunk is too small for XLA to spread it over the cores.
        with ThreadPoolExecutor(self._threads) as pool:
            found = list(pool.map(bounded, chunks) if len(chunks) > 1 else map(bounded, chunks))
        return Found(*np.concatenate(found, axis=1)[:, : len(lower)])

    def _boxes(self, lower: np.ndarray, upper: np.ndarray, *inherited: np.ndarray) -> Boxes:
        verified, falsified, slack, needed = self._bounds(lower, upper)
        shares = np.stack([verified, falsified, 1 - verified - falsified], 1)
        shares *= np.maximum(self._domain.share_of(lower, upper), _LEAST_SHARE)[:, None]
        worth = shares[:, 2] / np.fmax(needed, 1) ** _COST
        return Boxes(lower, upper, shares, slack + 2.0**-60, worth, *inherited)

    def _with(self, state: SurveyState, new: Boxes) -> SurveyState:
        is_open = (new.shares[:, 2] > 0) & self._widths(new).any(1)
        closed = state.closed + new.shares[~is_open].sum(0)
        boxes = state.open.joined(new.at(is_open))
        if 2 * boxes.lower.size > _MOST_HELD:
            least, most = np.array_split(np.argsort(boxes.worth), [len(boxes.shares) // 4])
            closed, boxes = closed + boxes.shares[least].sum(0), boxes.at(most)
        broken = state.broken.joined(new.at(new.shares[:, 1] > 0))
        broken = broken.at(np.argsort(-broken.shares[:, 1] / broken.shares.sum(1))[:_LANES])
        best = np.maximum(state.best, (closed + boxes.shares.sum(0))[:2])
        return SurveyState(boxes, closed, best, broken, state.bounded + len(new.shares))
