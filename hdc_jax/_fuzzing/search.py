"""What the fuzzer's loop asks of a search."""

import dataclasses
from typing import Any, NamedTuple

import jax.numpy as jnp
from jax import Array

from .._status import Status
from .oracle import Verdict
from .result import FuzzResult, Record
from .spaces import Space


class FuzzState(NamedTuple):
    """A search between two steps. Only `done` and `key` are for callers to read."""

    done: Array
    key: Array
    parents: Array
    budget: Array
    record: Record
    #: The user's input.
    x: Array
    #: Whatever else the search remembers.
    memory: Any
    #: The model's outputs at `x`, if a property or an objective needs them.
    outputs: Array | None


class Proposal(NamedTuple):
    """The mutants of one step, as levels, `[width, ...]`."""

    mutants: Array
    #: The measure of each one's distance. Only those within the budget can be findings.
    sizes: Array
    #: Which are worth a query.
    wanted: Array
    #: For the search's own `update`.
    notes: Any


@dataclasses.dataclass(frozen=True)
class Search:
    """Proposes mutants, and learns from the verdicts. The fuzzer counts queries and findings."""

    space: Space
    norm: str

    def start(self, key: Array, budget: Array, verdict: Verdict) -> tuple[Array, Any]:
        """The first `parents` and `memory`, given the verdict on the original."""
        raise NotImplementedError

    def propose(self, state: FuzzState) -> Proposal:
        """The next mutants."""
        raise NotImplementedError

    def update(self, state: FuzzState, proposal: Proposal, verdicts: Verdict) -> tuple[Array, Any]:
        """The next `parents` and `memory`. A mutant that was not predicted has no valid verdict."""
        raise NotImplementedError

    def improves(self, state: FuzzState, proposal: Proposal) -> Array:
        """Whether a mutant of these that meets the goal would become the finding."""
        return jnp.not_equal(state.record.status, Status.FOUND)

    def is_over(self, memory: Any, found: Array) -> Array:
        """Whether it has nothing left to try."""
        return found

    def result(self, state: FuzzState) -> FuzzResult:
        """What it has found."""
        return state.record.result(self.space)
