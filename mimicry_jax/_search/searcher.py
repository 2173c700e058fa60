"""The search as one object, in the form of the other cores."""

import dataclasses
from collections.abc import Sequence

import jax
from jax import Array
from jax.typing import ArrayLike

from .asking import Classifier
from .result import search_result
from .search import search_init
from .state import SearchResult, SearchState, StyleGenerator
from .step import search_step
from .strategy import Strategy

_STATIC = {"static": True}


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True, eq=False, kw_only=True)
class Searcher:
    """The search of `search`, with the same options, as `init`, `step` and `result`."""

    max_queries: ArrayLike = 15_000
    tolerance: ArrayLike = 5e-4
    strategy: str | Strategy = dataclasses.field(default="project", metadata=_STATIC)
    ways: int = dataclasses.field(default=2, metadata=_STATIC)
    target: ArrayLike | Sequence[int] | None = None
    dynamic: bool | None = dataclasses.field(default=None, metadata=_STATIC)
    patience: ArrayLike | None = None
    classes: Sequence[int] | None = dataclasses.field(default=None, metadata=_STATIC)
    seeds: ArrayLike | None = None
    psi: ArrayLike = 1.0
    shape: tuple[int, int, int] | None = dataclasses.field(default=None, metadata=_STATIC)
    fit: str = dataclasses.field(default="auto", metadata=_STATIC)
    outputs: str | None = dataclasses.field(default=None, metadata=_STATIC)

    def __post_init__(self) -> None:
        # What is static under jit has to be hashable.
        for name in ("classes", "shape"):
            if (value := getattr(self, name)) is not None:
                object.__setattr__(self, name, tuple(value))

    def init(
        self, key: Array, generator: StyleGenerator, classifier: Classifier, origin: ArrayLike
    ) -> SearchState:
        """A search of the class `origin` that has made no prediction yet."""
        return search_init(key, generator, classifier, origin, **vars(self))

    def step(
        self, generator: StyleGenerator, classifier: Classifier, state: SearchState
    ) -> SearchState:
        """One prediction. A state that is done stays as it is."""
        return search_step(generator, classifier, state)

    def result(self, state: SearchState) -> SearchResult:
        """The best candidate so far."""
        return search_result(state)
