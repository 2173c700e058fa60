"""Algorithm 1: mutate, predict, and let the fittest mutants survive."""

import dataclasses

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from . import distances
from .draws import random_draws
from .mutators import EXTRA_DRAWS, Strategy, mutator
from .oracle import Verdict
from .search import FuzzState, Proposal, Search

GUIDES = ("margin", "cosine", "none")


@dataclasses.dataclass(frozen=True)
class Evolution(Search):
    """The paper's search, with the options of `fuzz`."""

    strategy: Strategy
    guide: str
    mutants: int
    survivors: int

    def start(self, key: Array, budget: Array, verdict: Verdict) -> tuple[Array, None]:
        x = self.space.original.astype(self.space.dtype)
        return jnp.broadcast_to(x, (self.survivors, *x.shape)), None

    def propose(self, state: FuzzState) -> Proposal:
        space, original = self.space, self.space.original
        mutate = mutator(self.strategy, original.shape, space.levels)
        mutating = original.size + EXTRA_DRAWS
        # A function of the user's says exactly what it wants.
        scatters = not space.is_plain and not callable(self.strategy)
        needed = mutating + scatters * 2 * original.size

        def one(key: Array, draws: Array, parent: Array) -> tuple[Array, Array, Array]:
            parent = parent.astype(jnp.int32)
            mutant = mutate(key, draws[:mutating], parent)
            if scatters:
                scattering = draws[mutating:needed].reshape(2, *parent.shape)
                mutant = space.scatter(scattering, parent, mutant)
            mutant = space.settle(mutant)
            # Noise breaks these two limits almost always, so to discard it would end the search.
            if self.norm == "linf":
                mutant = space.within_linf(mutant, state.budget)
            elif self.norm == "l0":
                mutant = distances.within_l0(draws[needed:], original, parent, mutant, state.budget)
            mutant = mutant.astype(space.dtype)
            return mutant, space.measure(self.norm, mutant), space.holds(mutant)

        turn = 2 * state.record.iterations
        keys = jax.random.split(jax.random.fold_in(state.key, turn), self.mutants)
        count = needed + (original.size if self.norm == "l0" else 0) + 1
        draws = random_draws(jax.random.fold_in(state.key, turn + 1), self.mutants, count)
        parents = state.parents[np.arange(self.mutants) % self.survivors]
        mutants, sizes, possible = jax.vmap(one)(keys, draws, parents)
        return Proposal(mutants, sizes, possible & (sizes <= state.budget), draws[:, -1])

    def update(self, state: FuzzState, proposal: Proposal, verdicts: Verdict) -> tuple[Array, None]:
        guides = {"margin": verdicts.progress, "cosine": verdicts.remoteness}
        fitness = guides.get(self.guide, proposal.notes)
        fittest = jnp.lexsort((-fitness, ~verdicts.valid))[: self.survivors]
        # Where too few mutants are inside the limit, parents stay.
        keep = jax.vmap(jax.lax.select)
        return keep(verdicts.valid[fittest], proposal.mutants[fittest], state.parents), None
