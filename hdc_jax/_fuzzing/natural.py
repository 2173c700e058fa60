"""The search for a natural change: each kind alone, from mild to strong, and then mixtures."""

import dataclasses
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from .._batching import either
from .._status import Status
from .changes import KINDS, STEPS, Changes, describe
from .draws import below, noise_of, random_draws
from .oracle import Verdict
from .search import FuzzState, Proposal, Search

#: Each kind is first tried at every so many steps.
_RUNG = 5
#: The most kinds in one mixture.
PARTS = 3
_DIRECTIONS = max(map(len, KINDS.values()))


class NaturalResult(NamedTuple):
    """A `FuzzResult`, and what was done.

    Attributes:
        changes: For each kind, its strength in the finding, or 0, and the index of its direction.
        alone: For each kind, the mildest strength found that meets the goal by itself, or NaN.
    """

    found: Array
    adversarial: Array
    iterations: Array
    queries: Array
    label_before: Array
    label_after: Array
    other_label: Array
    l0: Array
    l1: Array
    l2: Array
    linf: Array
    status: Array
    changes: dict[str, tuple[Array, Array]]
    alone: dict[str, Array]

    def describe(self) -> str:
        """What was done to one input, such as "blur 1.2 px"."""
        used = [(kind, *self.changes[kind]) for kind in KINDS if kind in self.changes]
        return ", ".join(describe(k, float(size), int(way)) for k, size, way in used if size)


class _Setting(NamedTuple):
    steps: Array
    directions: Array


class _Memory(NamedTuple):
    #: `[step, kind, direction]`: the trials of one kind that have been made.
    tried: Array
    #: For each kind, the least step that has met the goal alone, or more than `STEPS`.
    mildest: Array
    finding: _Setting
    #: The mixture that came nearest to the goal, and its progress.
    mixture: _Setting
    best: Array
    is_shrinking: Array


@dataclasses.dataclass(frozen=True)
class Natural(Search):
    """It goes on after a finding until it knows, of every kind, whether that alone is enough."""

    changes: Changes

    @property
    def _kinds(self) -> int:
        return len(self.changes.tables)

    def start(self, key: Array, budget: Array, verdict: Verdict) -> tuple[Array, _Memory]:
        none = _Setting(*jnp.zeros((2, self._kinds), jnp.int32))
        tried = jnp.zeros((STEPS + 1, self._kinds, _DIRECTIONS), bool)
        memory = _Memory(
            tried, none.steps + STEPS + 1, none, none, verdict.progress, jnp.bool_(False)
        )
        return jnp.zeros(0, self.space.dtype), memory

    def propose(self, state: FuzzState) -> Proposal:
        memory, original = state.memory, self.space.original
        waiting = self._waiting(memory)
        trial = jnp.unravel_index(jnp.argmax(waiting), waiting.shape)
        base = either(
            self._shrinks_mixture(memory),
            memory.finding,
            jax.tree.map(jnp.zeros_like, memory.finding),
        )
        single = _Setting(
            base.steps.at[trial[1]].set(trial[0]), base.directions.at[trial[1]].set(trial[2])
        )
        setting = either(waiting.any(), single, self._mixed(state))

        image = original.reshape(*original.shape[:2], -1)
        draws = noise_of(jax.random.fold_in(state.key, 0), image.shape)
        mutant = self.changes.apply(image, setting.steps, setting.directions, draws).reshape(
            original.shape
        )
        size = self.space.measure(self.norm, mutant)
        wanted = (size > 0) & (size <= state.budget)
        tried = memory.tried.at[trial].max(waiting.any())
        return Proposal(
            mutant.astype(self.space.dtype)[None], size[None], wanted[None], (setting, tried)
        )

    def improves(self, state: FuzzState, proposal: Proposal) -> Array:
        is_milder = proposal.notes[0].steps.sum() < state.memory.finding.steps.sum()
        return is_milder | (state.record.status != Status.FOUND)

    def update(self, state: FuzzState, proposal: Proposal, verdicts: Verdict) -> tuple[Array, Any]:
        memory, (setting, tried), hit = state.memory, proposal.notes, verdicts.hit[0]
        is_alone = hit & (setting.steps > 0) & (setting.steps == setting.steps.sum())
        rose = verdicts.valid[0] & (verdicts.progress[0] >= memory.best)
        return state.parents, memory._replace(
            # Once one part of a mixture is milder, another may be too, though it was not before.
            tried=tried & ~(hit & self._shrinks_mixture(memory)),
            mildest=jnp.where(is_alone, jnp.minimum(memory.mildest, setting.steps), memory.mildest),
            finding=either(hit & self.improves(state, proposal), setting, memory.finding),
            mixture=either(rose, setting, memory.mixture),
            best=jnp.where(rose, verdicts.progress[0], memory.best),
        )

    def is_over(self, memory: _Memory, found: Array) -> Array:
        return ~self._waiting(memory).any() & (found | (self._kinds == 1))

    def shrinking(self, memory: _Memory) -> _Memory:
        """The memory of a search that now tries every milder step."""
        memory = memory._replace(is_shrinking=jnp.bool_(True))
        return memory._replace(tried=memory.tried & ~self._shrinks_mixture(memory))

    def result(self, state: FuzzState) -> Any:
        memory, changes, alone = state.memory, {}, {}
        for i, (kind, table) in enumerate(self.changes.tables.items()):
            strengths = jnp.asarray(np.array([0, *table[1:], np.nan], np.float32))
            changes[kind] = (strengths[memory.finding.steps[i]], memory.finding.directions[i])
            alone[kind] = strengths[memory.mildest[i]]
        return NaturalResult(*super().result(state), changes, alone)

    def _shrinks_mixture(self, memory: _Memory) -> Array:
        return memory.is_shrinking & (jnp.count_nonzero(memory.finding.steps) > 1)

    def _waiting(self, memory: _Memory) -> Array:
        """The trials of one kind that are still to be made. The mildest comes first."""
        step, _, direction = np.indices(memory.tried.shape)
        is_distinct, is_rung = np.zeros((2, *memory.tried.shape), bool)
        for i, (kind, table) in enumerate(self.changes.tables.items()):
            first = np.array([np.argmax(table == strength) for strength in table])
            is_distinct[first[first > 0], i, : len(KINDS[kind])] = True
            is_rung[first[::_RUNG], i] = True
        mildest = memory.mildest[None, :, None]
        is_fine = jnp.where(mildest <= STEPS, memory.is_shrinking, self._kinds == 1)
        alone = is_distinct & (step < mildest) & (is_rung | is_fine)
        steps, directions = (a[None, :, None] for a in memory.finding)
        part = (is_distinct | (step == 0)) & (step < steps) & (direction == directions)
        return ~memory.tried & jnp.where(self._shrinks_mixture(memory), part, alone)

    def _mixed(self, state: FuzzState) -> _Setting:
        """The best mixture, with one kind drawn afresh, and another dropped if need be."""
        key = jax.random.fold_in(state.key, state.record.iterations + 1)
        (draws,) = random_draws(key, 1, 4 + self._kinds)
        steps, directions = state.memory.mixture
        is_drawn = np.arange(self._kinds) == below(self._kinds, draws[0])
        counts = jnp.array([len(KINDS[kind]) for kind in self.changes.tables])
        others = (steps > 0) & ~is_drawn
        is_dropped = np.arange(self._kinds) == jnp.argmax(others * (draws[4:] + 1))
        steps = jnp.where(is_dropped & (others.sum() >= PARTS), 0, steps)
        step = STEPS - below(STEPS, jnp.minimum(draws[1], draws[2]))
        tables = np.stack(list(self.changes.tables.values()))
        step = jnp.where(jnp.asarray(tables != tables[:, :1])[:, step], step, STEPS)
        return _Setting(
            jnp.where(is_drawn, step, steps),
            jnp.where(is_drawn, below(counts, draws[3]), directions),
        )
