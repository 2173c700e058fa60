"""Runs the methods of `brink certify` in chunks, against the clock, and resumably.

Each pair of an input and an eps is one example to the runner, so a sweep compiles once.
"""

import contextlib
import dataclasses
import functools
from collections.abc import Callable, Iterator
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

import zono_jax
from spec_jax import Verdicts
from zono_jax import _questions
from zono_jax._questions import Decided, Examples, Tolerance
from zono_jax._schedule import Splitter

from ..._runner import Runner, input_keys, progress
from ..._runner.devices import group_for
from ..._runner.python import in_chunks
from ..branching import Clock, Decider
from .chunks import Chunks
from .missing import filled_in
from .question import Question
from .request import Request

#: The import is checked on batches of at most so many inputs, and so many values.
_CHECKED, _CHECKED_VALUES = 64, 2**19
_AT_ONCE, _SPLIT_AT_ONCE = 64, 1024
_QUERIES = 1000


@dataclasses.dataclass(frozen=True)
class Methods:
    """Each takes the verdicts so far, and gives better ones."""

    runner: Runner
    question: Question
    request: Request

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
            both = np.concatenate([question.inputs(index), question.random_inputs(index, rng)])
            question.classifier.check_import(question.as_taken(both))

    def listed(self, verdicts: Verdicts, most: int) -> Verdicts:
        """Runs the model on every point of each open region that has at most so many."""
        for level, eps in enumerate(verdicts.eps):
            if self.question.region.fewest_points(eps) > most:
                continue
            index = np.flatnonzero(verdicts.unknown[:, level])
            with progress(len(index), "trying every point") as bar:
                for part in np.split(index, range(_AT_ONCE, len(index), _AT_ONCE)):
                    verdicts = _questions.listed(self.question, verdicts, part, level, most)
                    bar.update(len(part))
        return verdicts

    def prove(self, verdicts: Verdicts, method: str) -> Verdicts:
        """Bounds by one of the methods of `zono_jax.certify`."""
        return _questions.proved(self.question, verdicts, lambda x: self._chunks.bounds(x, method))

    def follow_slopes(self, verdicts: Verdicts) -> Verdicts:
        """For a monotone score."""
        if (named := self.question.named) is None or named.monotone is None:
            return verdicts
        own = named.columns
        ranges = own.low, own.high, own.kinds == "whole", own.stand_ins
        ways = _questions.Rising(named.monotone, named.directions, *ranges)
        return _questions.follow_slopes(self.question, verdicts, ways, self.runner.jit)

    @contextlib.contextmanager
    def attacker(self) -> Iterator[Callable[[Verdicts], Verdicts]]:
        """The attack by gradients, whose program compiles in the background until it is called."""
        with self._chunks.attacker(self.request.seed) as search:
            yield functools.partial(self.question.refuted, search)

    def fuzz(self, verdicts: Verdicts) -> Verdicts:
        """The fuzzer, which needs no gradient, and so takes black boxes too."""
        import hdc_jax

        question, request = self.question, self.request
        ends = np.repeat(np.array([[-1], [1]], np.float32), question.center(0).size, 1)
        shares = hdc_jax.Features.from_data(ends, kinds="real", levels=255)
        options: dict[str, Any] = {"strategy": "auto", "norm": "linf", "features": shares}
        options |= {"max_distance": shares.levels, "max_queries": request.max_queries or _QUERIES}

        def one(model: Any, example: Any) -> jax.Array:
            def search(scores: Any, start: jax.Array) -> tuple[jax.Array, jax.Array]:
                result = hdc_jax.fuzz(example[0], scores, start, **options)
                return result.found & (result.label_before == 0), result.adversarial

            return _questions.searched(question, search, model, example[1:])

        def fuzzed(index: np.ndarray, examples: Examples) -> np.ndarray:
            batch = input_keys(request.seed, len(question.data))[index], *examples
            return self.runner.map(one, question.model, batch, chunk=_AT_ONCE, label="fuzzing")

        return question.refuted(fuzzed, verdicts)

    def split_trees(self, verdicts: Verdicts) -> Verdicts:
        """Decides a model that has trees in it, by splitting at their thresholds."""
        question, splitter = self.question, self.splitter
        assert splitter is not None
        if isinstance(question.goal, Tolerance):
            if not question.region.rounding:
                question.goal.ranges.at_rest[:] = self._at_rest()
            verdicts = self.prove(verdicts, "deepz")

        def split(level: int, padded: np.ndarray) -> Any:
            index, places = np.unique(padded, return_inverse=True)
            decided = _questions.split_trees(question, Clock(), splitter, index, level)
            return tuple(each[places] for each in decided)

        return self._by_level(verdicts, split, "splitting trees", (), _SPLIT_AT_ONCE)

    def branch(self, verdicts: Verdicts, timeout: float) -> Verdicts:
        """Branch and bound on each open pair."""
        decider, seed = Decider(is_first=False), self.request.seed

        def decide(*problems: Any, **options: Any) -> Any:
            compiled = decider.compile_seconds
            decision = decider.decide(*problems, seed=seed, **options)
            self.runner.seconds += decision.seconds
            self.runner.compile_seconds += decider.compile_seconds - compiled
            return decision

        def branched(level: int, index: Any) -> Decided:
            return _questions.branched(self.question, Clock(), decide, int(index), level, timeout)

        return self._by_level(verdicts, branched, "branching", (timeout, seed))

    @functools.cached_property
    def splitter(self) -> Splitter | None:
        """If the model has trees."""
        return _questions.splitter_for(self.question, Clock())

    @functools.cached_property
    def _chunks(self) -> Chunks:
        return Chunks(self.runner, self.question, self.request.batch_size)

    def _by_level(
        self, verdicts: Verdicts, work: Callable[..., Any], label: str, settings: Any, size: int = 0
    ) -> Verdicts:
        """`work(level, index)` takes so many inputs at a time, or without a `size` one alone."""
        question, goal = self.question, self.question.goal

        def decided(index: np.ndarray, level: int) -> Decided:
            xs, eps = question.inputs(index), question.eps[level].item()
            return in_chunks(
                self.runner,
                lambda chunk, _: work(level, chunk[0]),
                # All but the index are here so that saved work depends on them.
                (index, xs, goal.unsafe(index)[1], goal.references[index]),
                group_for(jax.local_devices()[:1], len(index), size) if size else None,
                label=label,
                like=(np.float32(0), np.False_, question.center(index[0])),
                model=question.model,
                x=xs[0],
                settings=(settings, eps, question.region.radius(eps), question.identity),
            )

        return _questions.by_level(question, verdicts, decided)

    def _at_rest(self) -> np.ndarray:
        """Bounds on the outputs at each input itself. Any box around it may pass a threshold."""

        def bounded(model: Any, x: jax.Array) -> jax.Array:
            return jnp.stack(zono_jax.bounds(model, x, x, method="interval"))

        xs = filled_in(self.question.region, self.question.inputs(slice(None)))
        return self.runner.map(bounded, self.question.model, xs, chunk=16, label="bounding trees")
