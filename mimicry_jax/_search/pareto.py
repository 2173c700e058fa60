"""A genetic algorithm for several objectives, which evosax lacks: NSGA-II (Deb et al., 2002)."""

from typing import Any

import jax
import jax.numpy as jnp
from evosax.algorithms.population_based.base import Params, PopulationBasedAlgorithm, State
from jax import Array

_CROSSOVER_INDEX = 15


def pareto_rank(fitness: Array) -> Array:
    """The front of each row of `[n, objectives]`: 0 if nothing dominates it, and so on."""
    a, b = fitness[:, None], fitness[None, :]
    dominates = (a <= b).all(-1) & (a < b).any(-1)

    def peel(carry: tuple[Array, Array]) -> tuple[Array, Array]:
        rank, left = carry
        left = (dominates & left[:, None]).any(0)
        return rank + left.astype(rank.dtype), left

    start = (jnp.zeros(len(fitness), jnp.int32), jnp.ones(len(fitness), bool))
    return jax.lax.while_loop(lambda carry: carry[1].any(), peel, start)[0]


def crowding_distance(fitness: Array, rank: Array) -> Array:
    """The gap between a row's neighbours in its front, summed over objectives; ∞ at the ends."""

    def gaps(values: Array) -> Array:
        order = jnp.lexsort((values, rank))
        ordered, front = values[order], rank[order]
        same = front[:, None] == front[None, :]
        span = jnp.where(same, ordered[:, None] - ordered[None, :], 0)
        width = span.max(1) - span.min(1)
        inner = (front[2:] == front[:-2]) & (width[1:-1] > 0)
        gap = jnp.where(inner, (ordered[2:] - ordered[:-2]) / width[1:-1], jnp.inf)
        return jnp.full_like(values, jnp.inf).at[order[1:-1]].set(gap)

    return jax.vmap(gaps, 1)(fitness).sum(0)


class ParetoGA(PopulationBasedAlgorithm):
    """An elitist evosax algorithm whose fitness has a column for each objective.

    Parents win tournaments of two; children come by simulated binary crossover and by Gaussian
    mutation of one coordinate on average. The population is kept in order, best first.
    """

    @property
    def _default_params(self) -> Params:
        return Params()

    def init(self, key: Array, population: Array, fitness: Array, params: Params) -> State:
        """Start from an evaluated population."""
        return self._survivors(population, fitness, jnp.int32(0))

    def tell(
        self, key: Array, population: Array, fitness: Array, state: State, params: Params
    ) -> tuple[State, dict[str, Any]]:
        """Keep the best of parents and children, by front and then by crowding."""
        population = jnp.concatenate([state.population, population])
        fitness = jnp.concatenate([state.fitness, fitness])
        return self._survivors(population, fitness, state.generation_counter + 1), {}

    def _survivors(self, population: Array, fitness: Array, generation: Array) -> State:
        rank = pareto_rank(fitness)
        order = jnp.lexsort((-crowding_distance(fitness, rank), rank))[: self.population_size]
        best = jnp.argmin(fitness[:, 0])
        return State(
            population=population[order],
            fitness=fitness[order],
            best_solution=population[best],
            best_fitness=fitness[best, 0],
            generation_counter=generation,
        )

    def _ask(self, key: Array, state: State, params: Params) -> tuple[Array, State]:
        key_pick, key_uniform, key_normal = jax.random.split(key, 3)
        shape = size, dimensions = state.population.shape
        mother, father = state.population[
            jax.random.randint(key_pick, (2, size, 2), 0, size).min(2)
        ]
        u, swap, cross, mutate = jax.random.uniform(key_uniform, (4, *shape))
        spread = jnp.where(u < 0.5, 2 * u, 0.5 / (1 - u)) ** (1 / (_CROSSOVER_INDEX + 1))
        blend = (mother + father + jnp.where(swap < 0.5, -spread, spread) * (mother - father)) / 2
        noise = 0.3 * jax.random.normal(key_normal, shape) * (mutate < 1 / dimensions)
        return jnp.where(cross < 0.5, blend, mother) + noise, state
