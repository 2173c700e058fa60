"""How κ is searched: an evosax algorithm, its objectives, and a line search or none."""

import dataclasses
import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from evosax.algorithms import GradientlessDescent
from evosax.algorithms.base import EvolutionaryAlgorithm
from evosax.algorithms.population_based.base import PopulationBasedAlgorithm
from jax import Array

from .objectives import Objective, balanced_distance, confidence_balance, near_photo, novelty
from .pareto import ParetoGA

# evosax keeps no bounds, so an algorithm moves x freely and κ = sigmoid(_SCALE · x). With this
# scale a standard normal x, which is what evosax's defaults assume, gives nearly uniform κ.
_SCALE = 1.7
# No line search comes back from a genome this large.
_LOST = 1e4


class _Unchosen(int):
    """A default, which can be told from the same number when it is asked for."""


@dataclasses.dataclass(frozen=True, kw_only=True)
class Strategy:
    """A way to search. It is static under `jit`. The defaults are the strategy "project".

    Attributes:
        algorithm: an evosax class, or a function that takes `population_size` and `solution` as
            one does. None is `GradientlessDescent`, or NSGA-II if there is no line search or
            there are several objectives.
        population_size: proposals in a generation. None, which is the default once an `algorithm`
            is given, is the first size from 4 + 3 ln(dimensions) up that it accepts.
        params: replacements for fields of the algorithm's default parameters.
        objectives: functions of a `Candidate` and of its parents' κ, to minimise. With any but
            the paper's and `balanced_distance`, the result is the candidate on the boundary with
            the least first objective, and the search stops once all are within `tolerance` of 0.
        line_search: the most predictions spent on moving one proposal onto the boundary. With 1,
            proposals are judged where they are.
    """

    algorithm: Callable[..., Any] | None = None
    population_size: int | None = _Unchosen(3)
    params: Any = ()
    objectives: Sequence[Objective] = (balanced_distance,)
    line_search: int = 16

    def __post_init__(self) -> None:
        object.__setattr__(self, "objectives", tuple(self.objectives))
        object.__setattr__(self, "params", tuple(dict(self.params).items()))
        if self.algorithm is not None and isinstance(self.population_size, _Unchosen):
            object.__setattr__(self, "population_size", None)
        if isinstance(self.algorithm, EvolutionaryAlgorithm):
            raise TypeError("pass the evosax class, or a functools.partial of it, not an instance")
        is_empty = self.population_size is not None and self.population_size < 1
        if is_empty or self.line_search < 1 or not self.objectives:
            raise ValueError("a strategy needs a population, an objective and line_search >= 1")
        if len(self.objectives) > 1 and self.algorithm is not None:
            raise ValueError("evosax's algorithms minimise one objective; leave algorithm out")

    @property
    def has_own_objective(self) -> bool:
        """Whether its objectives choose the result, and not the boundary distance."""
        ours = (balanced_distance, confidence_balance, novelty)
        return any(objective not in ours for objective in self.objectives)


#: "project", near a photo. The budget is small and the start is good, so the steps are shorter.
NEAR = Strategy(objectives=[near_photo], params={"radius_max": 1.0})


def named(strategy: str | Strategy) -> Strategy:
    """The strategy that a name stands for."""
    if isinstance(strategy, Strategy):
        return strategy
    if strategy == "project":
        return Strategy()
    if strategy in ("paper", "balance"):
        objectives = (confidence_balance, novelty)[: 2 if strategy == "paper" else 1]
        return Strategy(population_size=100, objectives=objectives, line_search=1)
    raise ValueError(f"strategy is 'project', 'paper', 'balance' or a Strategy, not {strategy!r}")


class Generation(NamedTuple):
    """Proposals, of which the first `judged` have their fitness. A genome is the logit of a κ."""

    optimizer: Any
    genomes: Array
    parents: Array
    fitness: Array
    judged: Array
    number: Array


def check(strategy: Strategy, size: int) -> None:
    """Refuse an algorithm that cannot work on `size` dimensions, or proposes NaN from the start."""
    if _is_ours(strategy):
        return
    first = jax.jit(lambda: first_generation(jax.random.key(0), strategy, size))
    try:
        jax.eval_shape(lambda: next_generation(jax.random.key(0), strategy, first()))
    except (AssertionError, IndexError, TypeError, ValueError) as error:
        raise ValueError(f"{_name(strategy)} does not work as a strategy: {error}") from error
    with jax.core.eval_context():
        if _is_lost(first().genomes):
            raise ValueError(
                f"{_name(strategy)} proposes NaN or overflows from the start, in {size} "
                "dimensions; try another population_size, or other params"
            )


def first_generation(key: Array, strategy: Strategy, size: int) -> Generation:
    """Proposals of `size` styles: a Latin hypercube, or what a distribution first gives."""
    algorithm, params = _build(strategy, size)
    key_init, key_ask = jax.random.split(key)
    fitness = jnp.zeros((algorithm.population_size, len(strategy.objectives)), jnp.float32)
    with jax.numpy_rank_promotion("allow"):
        if isinstance(algorithm, PopulationBasedAlgorithm):
            x = jax.scipy.special.logit(_latin_hypercube(key_ask, len(fitness), size)) / _SCALE
            optimizer = algorithm.init(key_init, x, _columns(algorithm, fitness), params)
        else:
            optimizer = algorithm.init(key_init, algorithm.solution, params)
            x, optimizer = algorithm.ask(key_ask, optimizer, params)
    # evosax starts some fields as Python numbers, whose weak types would change in the loop.
    optimizer = jax.tree.map(lambda leaf: jnp.asarray(leaf, jnp.result_type(leaf)), optimizer)
    genomes, zero = (_SCALE * x).astype(jnp.float32), jnp.int32(0)
    return Generation(optimizer, genomes, jax.nn.sigmoid(genomes), fitness, zero, zero)


def next_generation(key: Array, strategy: Strategy, generation: Generation) -> Generation:
    """Tell the algorithm the fitness of a whole generation, and ask it for another.

    An algorithm that has broken down, as CMA-ES does once its covariance collapses, starts afresh.
    """
    algorithm, params = _build(strategy, generation.genomes.shape[1])
    key_tell, key_ask = jax.random.split(key)
    x, fitness = generation.genomes / _SCALE, _columns(algorithm, generation.fitness)
    with jax.numpy_rank_promotion("allow"):
        optimizer, _ = algorithm.tell(key_tell, x, fitness, generation.optimizer, params)
        if isinstance(algorithm, PopulationBasedAlgorithm):
            # This family starts from an evaluated population, which exists only now.
            fresh = algorithm.init(key_tell, x, fitness, params)
            is_first = generation.number == 0
            optimizer = jax.tree.map(lambda a, b: jnp.where(is_first, a, b), fresh, optimizer)
            x = algorithm.get_population(optimizer)
        parents = jax.nn.sigmoid(_SCALE * x)
        x, optimizer = algorithm.ask(key_ask, optimizer, params)
    following = Generation(
        optimizer, _SCALE * x, parents, generation.fitness, jnp.int32(0), generation.number + 1
    )
    following = jax.tree.map(lambda new, old: jnp.asarray(new, old.dtype), following, generation)
    if _is_ours(strategy):
        return following
    fresh = first_generation(jax.random.fold_in(key, 2), strategy, generation.genomes.shape[1])
    is_lost = _is_lost(following.genomes)
    return jax.tree.map(lambda a, b: jnp.where(is_lost, a, b), fresh, following)


def _is_lost(genomes: Array) -> Array:
    return ~(jnp.abs(genomes) < _LOST).all()


def _is_ours(strategy: Strategy) -> bool:
    """Whether it is one of the built-in algorithms as they come, which cannot break down."""
    return strategy.algorithm is None and strategy.params in ((), NEAR.params)


def _name(strategy: Strategy) -> str:
    return getattr(getattr(strategy.algorithm, "func", strategy.algorithm), "__name__", "it")


def _build(strategy: Strategy, size: int) -> tuple[Any, Any]:
    make, changes = strategy.algorithm, dict(strategy.params)
    if make is None and (strategy.line_search == 1 or len(strategy.objectives) > 1):
        make = ParetoGA
    elif make is None:
        make = GradientlessDescent
        changes = {"radius_max": 2.0, "radius_min": 0.05, "radius_decay": 1.0} | changes
    # evosax makes the algorithm static in its own jit, so it must hold no tracer.
    with jax.ensure_compile_time_eval():
        solution = jnp.zeros(size, jnp.float32)
        # Hansen's rule for CMA-ES, below which several algorithms lose their rank.
        least = strategy.population_size or 4 + int(3 * math.log(size))
        refusals = []
        for count in range(least, least + (1 if strategy.population_size else 16)):
            try:
                algorithm = make(population_size=count, solution=solution)
            except AssertionError as error:
                refusals.append(str(error))
            else:
                return algorithm, algorithm.default_params.replace(**changes)
    raise ValueError(f"it refuses {least} proposals of {size} numbers: {refusals[0]}")


def _columns(algorithm: Any, fitness: Array) -> Array:
    return fitness if isinstance(algorithm, ParetoGA) else fitness[:, 0]


def _latin_hypercube(key: Array, count: int, size: int) -> Array:
    key_order, key_jitter = jax.random.split(key)
    strata = jax.random.uniform(key_order, (count, size)).argsort(0)
    return (strata + jax.random.uniform(key_jitter, (count, size), jnp.float32, 0.01, 0.99)) / count
