"""The methods of `brink certify`. Each takes the verdicts so far, and gives better ones.

Each pair of an input and an eps is one example to the runner, so a sweep compiles once.
"""

import contextlib
import dataclasses
import functools
from collections.abc import Callable, Iterator
from typing import Any

import jax
import numpy as np

import spec_jax
import zono_jax
from spec_jax import Verdicts
from zono_jax._schedule import Slopes, Splitter

from ..._formats.data.pixels import as_floats
from ..._runner import Runner, one_by_one
from ..._runner.devices import group_for
from ..._runner.python import in_chunks
from .branching import Brancher
from .chunks import Chunks, Examples
from .goals import Tolerance
from .question import Question
from .request import Request
from .trees import at_rest, split_trees, splitter_for

#: The import is checked on batches of at most so many inputs, and so many values.
_CHECKED, _CHECKED_VALUES = 64, 2**19
_SPLIT_AT_ONCE = 1024
_SHARES_OF_THE_WAY = np.geomspace(2.0**-16, 1, 48)


@dataclasses.dataclass(frozen=True)
class Methods:
    runner: Runner
    question: Question
    request: Request

    def untried(self) -> Verdicts:
        question, none = self.question, np.zeros(0, np.int32)
        center = np.asarray(question.region.center(as_floats(question.data.x[0])))
        found = question.judge(none, none, center[None][:0])
        return Verdicts.untried(question.eps, question.goal.correct, found)

    def check_import(self) -> None:
        """Refuses a model that Brink computes otherwise than its own runtime does.

        It is checked at each input, and at points of the regions: at least one for each.
        """
        question, rng = self.question, np.random.default_rng(self.request.seed)
        xs = question.data.x
        if not question.classifier.is_import:
            return
        half = max(min(_CHECKED, _CHECKED_VALUES // xs[0].size) // 2, 1)
        for start in range(0, len(xs), half):
            index = np.arange(start, start + half) % len(xs)
            centers = [np.asarray(question.region.center(x)) for x in as_floats(xs[index])]
            points = np.stack([self._random_point(center, rng) for center in centers])
            both = np.concatenate([as_floats(xs[index]), question.inputs_at(index, points)])
            question.classifier.check_import(question.as_taken(both))

    def prove(self, verdicts: Verdicts, method: str) -> Verdicts:
        """Bounds by one of the methods of `zono_jax.certify`."""
        goal, wanted = self.question.goal, verdicts.unknown
        if not wanted.any():
            return verdicts
        if isinstance(goal, Tolerance) and not goal.has_bounds_at_rest(np.nonzero(wanted)[0]):
            index = np.flatnonzero(goal.correct)
            *examples, radius = self._examples(index, np.zeros(len(index), int))
            radius = np.minimum(radius, np.float32(self.question.region.rounding))
            goal.ranges.at_rest[index], _ = self._chunks.bounds((*examples, radius), method)
        margin, overflow = verdicts.margin.copy(), verdicts.overflow.copy()
        found, status = self._chunks.bounds(self._examples(*np.nonzero(wanted)), method)
        margin[wanted] = goal.margins(wanted, found)
        overflow[wanted] = status == zono_jax.Status.OVERFLOW
        return dataclasses.replace(verdicts.with_margins(margin), overflow=overflow)

    def follow_slopes(self, verdicts: Verdicts) -> Verdicts:
        """For a monotone score, whose two runs differ by less than bounds on either could show."""
        question, named = self.question, self.question.named
        index = np.flatnonzero(verdicts.unknown[:, 0])
        if named is None or (monotone := named.monotone) is None or not index.size:
            return verdicts
        slopes = Slopes(lambda x: monotone.score(question.model(x)), named.directions)
        xs, columns = as_floats(question.data.x[index]), named.columns
        lower = np.where(named.directions < 0, np.float32(columns.low), xs)
        upper = np.where(named.directions > 0, np.float32(columns.high), xs)
        verdicts = self._sampled(verdicts, index, np.where(named.directions < 0, lower, upper))
        if columns.stand_ins is not None:
            lower, upper = (
                np.where(np.isnan(xs), np.float32(columns.stand_ins), x) for x in (lower, upper)
            )
        proves = self.runner.jit(jax.vmap(slopes.proves))
        chunks = np.resize(np.arange(len(index)), (-(-len(index) // _CHECKED), _CHECKED))
        is_proved = np.concatenate([proves(lower[at], upper[at]) for at in chunks])[: len(index)]
        margin, goal = verdicts.margin.copy(), question.goal
        for i in index[is_proved & verdicts.unknown[index, 0]]:
            margin[i] = goal.least_margins(i, goal.outputs[i, None])
        return verdicts.with_margins(margin)

    @contextlib.contextmanager
    def attacker(self) -> Iterator[Callable[[Verdicts], Verdicts]]:
        """The attack by gradients, whose program compiles in the background until it is called."""
        with self._chunks.attacker(self.request.seed) as search:
            yield functools.partial(self._refuted, search)

    def fuzz(self, verdicts: Verdicts) -> Verdicts:
        """The fuzzer, which needs no gradient, and so takes black boxes too."""
        from .fuzzing import fuzzed

        search = functools.partial(fuzzed, self.runner, self.question, self.request)
        return self._refuted(search, verdicts)

    def split_trees(self, verdicts: Verdicts) -> Verdicts:
        """Decides a model that has trees in it, by splitting at their thresholds."""
        splitter = self._splitter
        assert splitter is not None
        if isinstance(goal := self.question.goal, Tolerance):
            if not self.question.region.rounding:
                goal.ranges.at_rest[:] = at_rest(self.runner, self.question)
            verdicts = self.prove(verdicts, "deepz")

        def decided(level: int, batch: Examples, **identity: Any) -> Any:
            def work(chunk: Examples, _: object) -> Examples:
                index, places = np.unique(chunk[0], return_inverse=True)
                return tuple(x[places] for x in split_trees(splitter, self.question, index, level))

            group = group_for(jax.local_devices()[:1], len(batch[0]), _SPLIT_AT_ONCE)
            return in_chunks(self.runner, work, batch, group, label="splitting trees", **identity)

        return self._by_level(verdicts, decided, ())

    def branch(self, verdicts: Verdicts, timeout: float) -> Verdicts:
        """Branch and bound on each open pair."""
        brancher = Brancher(self.runner, self.question, timeout, self.request.seed)

        def decided(level: int, batch: Examples, **identity: Any) -> Any:
            def work(example: Examples) -> Any:
                return brancher.decide(int(example[0]), level)

            return one_by_one(self.runner, work, batch, label="branching", **identity)

        return self._by_level(verdicts, decided, (timeout, self.request.seed))

    @property
    def has_trees(self) -> bool:
        return self._splitter is not None

    @functools.cached_property
    def _splitter(self) -> Splitter | None:
        return splitter_for(self.question)

    def _by_level(self, verdicts: Verdicts, decided: Callable[..., Any], settings: Any) -> Verdicts:
        """From the smallest eps up. `decided` gives margins, and which inputs have which points."""
        question, goal = self.question, self.question.goal
        for level, eps in enumerate(verdicts.eps.tolist()):
            index = np.flatnonzero(verdicts.unknown[:, level])
            if not index.size:
                continue
            xs, margin = as_floats(question.data.x[index]), verdicts.margin.copy()
            # The limits and the references are here so that saved work depends on them.
            margin[index, level], found, points = decided(
                level,
                (index, xs, goal.unsafe(index)[1], goal.references[index]),
                like=(np.float32(0), np.False_, np.asarray(question.region.center(xs[0]))),
                model=question.model,
                x=xs[0],
                settings=(settings, eps, question.region.radius(eps), question.identity),
            )
            verdicts, index = verdicts.with_margins(margin), index[found]
            broken = question.judge(index, np.full_like(index, level), points[found])
            verdicts = verdicts.with_counterexamples(broken)
        if isinstance(goal, Tolerance):
            goal.ranges.narrow_to(verdicts.margin)
        return verdicts

    @functools.cached_property
    def _chunks(self) -> Chunks:
        return Chunks(self.runner, self.question, self.request.batch_size)

    def _refuted(
        self, search: Callable[[np.ndarray, Examples], np.ndarray], verdicts: Verdicts
    ) -> Verdicts:
        """The model's own runtime judges the point at which each search has ended."""
        index, level = np.nonzero(verdicts.unknown)
        if not index.size:
            return verdicts
        points = search(index, self._examples(index, level))
        return verdicts.with_counterexamples(self.question.judge(index, level, points))

    def _sampled(self, verdicts: Verdicts, index: np.ndarray, ends: np.ndarray) -> Verdicts:
        """Runs the model on the way from each row to its end, at moves of every scale.

        Slopes do not see a fall that rounding makes, and one that replays has to win over them.
        """
        question, goal, region = self.question, self.question.goal, self.question.region
        assert question.named is not None
        xs, is_whole = as_floats(question.data.x[index]), question.named.columns.kinds == "whole"
        fell, broken = np.zeros(len(index), bool), xs.copy()
        for share in _SHARES_OF_THE_WAY:
            moves = share * (np.float64(ends) - xs)
            rows = (xs + np.where(is_whole, np.rint(moves), moves)).astype(np.float32)
            outputs = question.classifier.outputs_of(rows)
            with np.errstate(all="ignore"):
                falls = goal.property.margins(outputs, goal.references[index])[0] < 0
            broken[falls], fell = rows[falls], fell | falls
        if not fell.any():
            return verdicts
        index, points = index[fell], np.stack([region.center(row) for row in broken[fell]])
        return verdicts.with_counterexamples(question.judge(index, np.zeros_like(index), points))

    def _examples(self, index: np.ndarray, level: np.ndarray) -> Examples:
        question = self.question
        radii = np.stack([question.region.radius(eps) for eps in question.eps])
        return as_floats(question.data.x[index]), question.goal.references[index], radii[level]

    def _random_point(self, center: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """A point of the largest region's box. Half of its entries lie at an end of their range."""
        region: spec_jax.Region = self.question.region
        shares = np.clip(rng.uniform(-2, 2, center.shape), -1, 1)
        if region.norm != "linf":
            shares /= np.linalg.norm(shares.ravel(), int(region.norm[1]))
        point = center + shares * np.minimum(region.radius(self.question.eps[-1]), 2.0**100)
        return np.clip(point, *(region.limits(center) or (None, None))).astype(np.float32)
