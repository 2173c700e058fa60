"""Any evosax algorithm either works as a strategy, or is refused with the cause."""

import functools
import inspect

import jax
import jax.numpy as jnp
import pytest
from evosax import algorithms
from evosax.algorithms.base import EvolutionaryAlgorithm

import mimicry_jax
from mimicry_jax import Strategy
from tests.mimicry_jax import toy

KEY = jax.random.key(0)
NEED_ARGUMENTS = {"RandomSearch", "SV_CMA_ES", "SV_Open_ES"}
QUICK = {"LM_MA_ES", "Open_ES"}
EVERY = [
    pytest.param(name, marks=() if name in QUICK else pytest.mark.slow)
    for name, value in vars(algorithms).items()
    if inspect.isclass(value) and issubclass(value, EvolutionaryAlgorithm)
    if name not in NEED_ARGUMENTS
]


def start(strategy, **options):
    return mimicry_jax.search_init(
        KEY, toy.Generator(), toy.classifier, 0, strategy=strategy, **options
    )


def history(strategy, steps):
    """The result, and at each step whether a proposal was NaN, and the generation's number."""

    def step(state, _):
        state = mimicry_jax.search_step(toy.Generator(), toy.classifier, state)
        return state, (jnp.isnan(state.generation.genomes).any(), state.generation.number)

    state, record = jax.jit(lambda: jax.lax.scan(step, start(strategy, tolerance=0), None, steps))()
    return mimicry_jax.search_result(state), *record


@pytest.mark.parametrize("name", EVERY)
def test_an_algorithm_gets_a_population_that_it_takes(name):
    result, lost, _ = history(Strategy(algorithm=getattr(algorithms, name)), 300)
    assert result.found
    assert result.distance < 0.1
    assert not lost.any()


class BreaksDown(algorithms.SimpleES):
    def _ask(self, key, state, params):
        x, state = super()._ask(key, state, params)
        return jnp.where(state.generation_counter == 2, jnp.nan, x), state


def test_an_algorithm_that_breaks_down_starts_afresh():
    _, lost, numbers = history(Strategy(algorithm=BreaksDown, population_size=4), 300)
    assert not lost.any()
    assert (jnp.diff(numbers) < 0).sum() > 1


@pytest.mark.slow
def test_cma_es_with_three_proposals_never_spends_a_query_on_nan():
    assert not history(Strategy(algorithm=algorithms.CMA_ES, population_size=3), 15_000)[1].any()


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"algorithm": algorithms.Open_ES, "population_size": 3}, "Open_ES .* refuses 3 .* even"),
        ({"algorithm": functools.partial(algorithms.ASEBO, subspace_dims=9)}, "Subspace dims"),
        ({"algorithm": algorithms.SV_CMA_ES}, "num_populations"),
        ({"algorithm": functools.partial(algorithms.SV_Open_ES, num_populations=2)}, "SV_Open_ES"),
        ({"params": {"radius_max": float("nan")}}, "NaN"),
    ],
)
def test_what_cannot_work_is_refused_with_the_cause(options, cause):
    with pytest.raises(ValueError, match=cause):
        jax.eval_shape(lambda: start(Strategy(**options)))
