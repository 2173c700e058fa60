"""Runs the searches of many texts side by side, so that the model gets them in batches."""

import builtins
import dataclasses
import functools
import itertools
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from spec_jax import Property

from ..._entry import standard_promotion
from ..._status import Status
from ..oracle import Objective, Oracle, Verdict
from .edits import KINDS, Swaps
from .search import Stage, TextSearch

TextModel = Callable[[list[str]], Any]
#: The oracle is compiled for so many texts.
_ROWS = 256


class TextResult(NamedTuple):
    """The fields of a `FuzzResult` that apply to a text, as Python's own values.

    Attributes:
        queries: Those until the search ended, the original included.
        l0: The number of changes.
        shrinking_queries: Those that were made after that.
    """

    found: bool
    adversarial: str
    iterations: int
    queries: int
    label_before: int
    label_after: int
    other_label: int
    l0: int
    status: int
    shrinking_queries: int


@dataclasses.dataclass(frozen=True, eq=False, kw_only=True)
class TextFuzzer:
    """Searches for a few changes of a text that alter its label, with any function of strings.

    A finding has at most one change in a word, and none that it can do without, unless the queries
    ran out. `target`, `against`, `property` and `objective` are those of `fuzz`.

    Attributes:
        strategy: "auto", or some of "typos", "swaps", "case" and "punctuation" between commas.
        max_distance: The most changes. Each but a swap is of one character.
        max_queries: The most texts to predict, the original and shrinking included.
        swaps: For a casefolded word, the words or phrases that may take its place.
        shrink: Whether to go on after a finding, for one with fewer changes.

    Example:
        >>> fuzzer = TextFuzzer(strategy="typos", max_distance=2)
        >>> results = dict(fuzzer.search(jax.random.split(key, len(texts)), model, texts))
        >>> results[0].found, results[0].adversarial
    """

    strategy: str = "auto"
    max_distance: float = 3
    max_queries: int = 300
    swaps: Swaps = dataclasses.field(default_factory=dict)
    shrink: bool = False
    target: int | None = None
    against: TextModel | None = None
    property: Property | None = None
    objective: Objective | None = None

    def __post_init__(self) -> None:
        if strangers := sorted(set(self.kinds) - set(KINDS)):
            raise ValueError(
                f"the strategies for text are auto, {', '.join(KINDS)}, and not {strangers[0]!r}"
            )
        if self.strategy != "auto" and ("swaps" in self.kinds) != bool(self.swaps):
            raise ValueError("the strategy swaps and a list of swaps need each other")
        if not (self.max_distance >= 1 and self.max_queries >= 1):
            raise ValueError("a search of text needs one change and one query at least")
        Oracle(None, self.target, self.against, self.property)  # It checks the goal.

    @builtins.property
    def kinds(self) -> tuple[str, ...]:
        """The kinds of change that the strategy names."""
        named = KINDS if self.strategy == "auto" else map(str.strip, self.strategy.split(","))
        return tuple(dict.fromkeys(named))

    def search(
        self, keys: Array, model: TextModel, texts: Sequence[str], *, lanes: int = 32
    ) -> Iterator[tuple[int, TextResult]]:
        """Each text's place and result, as its search ends.

        Args:
            keys: One for each text, which with the model fixes its result.
            model: From a list of strings to logits `[N, classes]`.
            texts: The originals.
            lanes: How many searches share each call of the model.
        """
        seeds = np.asarray(jax.random.key_data(keys))
        waiting = enumerate(zip(seeds, texts, strict=True))
        running: dict[int, tuple[TextSearch, Stage, list[str]]] = {}
        while True:
            for i, (seed, text) in itertools.islice(waiting, lanes - len(running)):
                rng = np.random.default_rng(seed)
                search = TextSearch(rng, str(text), self.kinds, self.swaps, self.max_queries)
                limit = int(min(self.max_distance, len(text)))
                stage = search.run(limit, self.target, shrink=self.shrink)
                running[i] = search, stage, next(stage)
            if not running:
                return
            verdicts = self._judge(
                model, [(each[0], t) for each in running.values() for t in each[2]]
            )
            for i, (search, stage, asked) in list(running.items()):
                try:
                    running[i] = search, stage, stage.send([next(verdicts) for _ in asked])
                except StopIteration:
                    del running[i]
                    yield i, _result(search)

    def _judge(self, model: TextModel, asked: list[tuple[TextSearch, str]]) -> Iterator[Verdict]:
        texts = [text for _, text in asked]
        models = [model] if self.against is None else [model, self.against]
        outputs = np.stack([np.asarray(each(texts), np.float32) for each in models], 1)
        if outputs.ndim != 3 or len(outputs) != len(texts):
            raise ValueError("a model of text must return a row of scores for each string")
        originals = np.stack(
            [
                own if search.original is None else np.asarray(search.original.outputs)
                for (search, _), own in zip(asked, outputs[:, 0], strict=True)
            ]
        )
        for start in range(0, len(texts), _ROWS):
            rows = np.arange(start, start + _ROWS).clip(max=len(texts) - 1)
            goal = self.target, self.property, self.objective
            verdicts = jax.device_get(_verdicts(outputs[rows], originals[rows], *goal))
            yield from map(Verdict._make, zip(*verdicts, strict=True))


@functools.partial(jax.jit, static_argnums=(3, 4))
@standard_promotion
def _verdicts(
    outputs: Array,
    originals: Array,
    target: Array | None,
    asked: Property | None,
    objective: Objective | None,
) -> Verdict:
    """The oracle of every other search, on models that only hand on what was computed."""

    def judge(both: Array, original: Array) -> Verdict:
        second = (lambda x: x[1]) if len(both) > 1 else None
        oracle = Oracle(lambda x: x[0], target, second, asked, objective, original)
        verdict = oracle.judge(both, original.argmax(), jnp.bool_(True))._replace(outputs=both[0])
        if asked is not None or second is not None:
            return verdict
        # A model that counts words may tie, to the last bit of a probability, where it knows none.
        # That is no accident of rounding, and its own rule breaks the tie the same way each time.
        best, rival = jax.lax.top_k(both[0], 2)[0]
        is_exact = best - rival <= jnp.finfo(best.dtype).eps * jnp.maximum(jnp.abs(best), 1)
        return verdict._replace(hit=verdict.hit | (verdict.is_past & is_exact))

    return jax.vmap(judge)(outputs, originals)


def _result(search: TextSearch) -> TextResult:
    assert search.original is not None
    verdict, status = search.verdict, search.status
    labels = search.original.label, verdict.label, verdict.other_label
    before, after, other = (labels[0], -1, -1) if status == Status.UNDEFINED else labels
    return TextResult(
        status == Status.FOUND,
        search.text(search.witness),
        search.rounds,
        search.searched,
        int(before),
        int(after),
        int(other),
        len(search.witness),
        int(status),
        search.queries - search.searched,
    )
