"""Searches that spend one query a step, and keep a proposal only if it is no worse.

With scores, better means nearer to the goal. With labels alone there is no such measure inside the
limit, so the walk starts outside it, at a mutant that meets the goal, and better means smaller.
"""

import dataclasses
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from .._batching import either
from .draws import draws_at
from .oracle import Verdict
from .search import FuzzState, Proposal, Search

#: After so many answers that all scored as the original did, `auto` takes them for bare labels.
_PATIENCE = 8
#: The multiples of the limit at which a first mutant with another label is sought, in turn.
_REACHES = 2 ** (np.arange(24, dtype=np.float32) / 2)
#: How much smaller the next mutant is: one that is only scaled, and one that is varied too.
_STRIDE, _CREEP = 0.8, 0.96
_NUMBERS = 16


class Turn(NamedTuple):
    """What a walk is to propose."""

    #: Proposals so far.
    number: Array
    key: Array
    #: The size to give the mutant, as a multiple of the limit.
    reach: Array
    #: Whether to start afresh, or else to scale the kept mutant, and not vary it.
    is_fresh: Array
    is_scaled: Array

    @property
    def numbers(self) -> Array:
        """A few draws."""
        return draws_at(self.key, np.arange(_NUMBERS))

    def draws(self, places: Array, which: int = 0) -> Array:
        """The first or the second draw for each of these places in the flat input."""
        return draws_at(self.key, _NUMBERS + 2 * places + which)


class _Memory(NamedTuple):
    #: What the kept mutant is made from, and what else the walk has learnt.
    kept: Any
    lessons: Any
    #: The progress of the kept mutant and of the original, and whether any other was ever seen.
    best: Array
    first: Array
    has_scores: Array
    #: The least reach that has met the goal, and whether the last proposal lowered it.
    reach: Array
    is_falling: Array


@dataclasses.dataclass(frozen=True)
class Walk(Search):
    """A random search. `name` is "square" or "sparse" for the published one, "rays" or "auto"."""

    name: str

    def begin(self) -> tuple[Any, Any]:
        """What the first mutant is made from, and the first lessons."""
        raise NotImplementedError

    def vary(self, kept: Any, lessons: Any, budget: Array, turn: Turn) -> tuple[Array, Any, Array]:
        """A mutant, what it is made from, and the reach that it has."""
        raise NotImplementedError

    def learn(self, lessons: Any, made_from: Any, gain: Array) -> Any:
        """The lessons after a proposal that gained so much on the kept mutant, or 0."""
        return lessons

    def start(self, key: Array, budget: Array, verdict: Verdict) -> tuple[Array, _Memory]:
        no, far = jnp.bool_(False), jnp.float32(jnp.inf)
        memory = _Memory(*self.begin(), -far, verdict.progress, no, far, no)
        return self.space.original.astype(self.space.dtype)[None], memory

    def propose(self, state: FuzzState) -> Proposal:
        space, memory, number = self.space, state.memory, state.record.iterations
        is_blind, is_lost = self._is_blind(state), jnp.isinf(memory.reach)
        smaller = memory.reach * jnp.where(memory.is_falling, _STRIDE, _CREEP)
        reach = jnp.where(is_lost, jnp.asarray(_REACHES)[number % len(_REACHES)], smaller)
        turn = Turn(
            number,
            jax.random.fold_in(state.key, number),
            reach=jnp.where(is_blind, jnp.maximum(reach, 1), 1),
            is_fresh=jnp.where(is_blind, is_lost, number == 0),
            is_scaled=is_blind & memory.is_falling,
        )
        mutant, made_from, reach = self.vary(memory.kept, memory.lessons, state.budget, turn)
        measure = space.measure(self.norm, mutant)
        is_same = (mutant.ravel() == state.parents.ravel()).all()
        wanted = ~is_same & (measure > 0) & space.holds(mutant)
        wanted &= is_blind | (measure <= state.budget)
        notes = made_from, reach, is_same
        return Proposal(mutant.astype(space.dtype)[None], measure[None], wanted[None], notes)

    def update(self, state: FuzzState, proposal: Proposal, verdicts: Verdict) -> tuple[Array, Any]:
        memory, is_blind = state.memory, self._is_blind(state)
        made_from, reach, is_same = proposal.notes
        valid, hit, progress = verdicts.valid[0], verdicts.hit[0], verdicts.progress[0]
        # A change too small to show costs nothing, and may add up with the next.
        fell = is_blind & (hit | (is_same & jnp.isfinite(memory.reach)))
        rose = ~is_blind & valid & (progress >= memory.best)
        gain = jnp.where(rose & jnp.isfinite(memory.best), progress - memory.best, 0)
        memory = _Memory(
            kept=either(fell | rose | is_same, made_from, memory.kept),
            lessons=self.learn(memory.lessons, made_from, jnp.where(is_blind, fell, gain)),
            best=jnp.where(rose, progress, memory.best),
            first=memory.first,
            has_scores=memory.has_scores | (valid & ~hit & (progress != memory.first)),
            reach=jnp.where(fell, reach, memory.reach),
            is_falling=fell,
        )
        return jnp.where(fell | rose, proposal.mutants, state.parents), memory

    def _is_blind(self, state: FuzzState) -> Array:
        if self.name != "auto":
            return jnp.bool_(self.name == "rays")
        return ~state.memory.has_scores & (state.record.iterations >= _PATIENCE)
