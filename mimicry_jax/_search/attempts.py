"""A search with `patience`, which moves the seeds too.

Between many seeds of two classes lies a third, whatever κ. So when the search stalls it draws seeds
near the best so far, and goes on from the best κ.
"""

import math
from dataclasses import replace

import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from .mixing import mixing
from .objectives import Candidate, odds_against_tie
from .ranking import empty_front, is_enough
from .result import is_better, search_result
from .state import Attempts, Champion, Phase, SearchState, select

# Progress is odds against a tie that are below this share of the last ones that counted.
_PROGRESS = 0.5
# With fewer queries left, new seeds could not reach a boundary.
_FEWEST = 12
# The weight of fresh noise in a new latent. The champion's makes the variance up to 1.
_FRESH = 0.6


def first_attempt(
    state: SearchState, patience: ArrayLike, z_dim: int, *, insists: bool
) -> Attempts:
    """For a search that has made no prediction yet. Unless it `insists`, its target may yield."""
    never, latents = jnp.float32(jnp.inf), jnp.zeros((len(state.styles), z_dim), jnp.float32)
    return Attempts(
        patience=jnp.asarray(patience, jnp.int32),
        reserve=jnp.int32(0) if insists else state.max_queries // 6,
        stalled=jnp.int32(0),
        record=never,
        latents=latents,
        centre=state.best_genome,
        champion=Champion(never, latents, state.best_genome),
        earlier=search_result(state),
        target=state.target,
        generation=state.generation,
    )


def latent(state: SearchState, attempts: Attempts, noise: Array) -> Array:
    """The latent of the seed that is due: near the champion's, if there is one."""
    near = (
        math.sqrt(1 - _FRESH**2) * attempts.champion.latents[mixing(len(state.styles)).due(state)]
    )
    return jnp.where(jnp.isfinite(attempts.champion.odds), near + _FRESH * noise, noise)


def take_note(
    state: SearchState, attempts: Attempts, z: Array, genome: Array, candidate: Candidate
) -> Attempts:
    """After the prediction that `state` asked for, keep track of seeds and of progress."""
    drawn = attempts.latents.at[mixing(len(state.styles)).due(state)].set(z)
    latents = jnp.where(state.phase < Phase.SEARCH, drawn, attempts.latents)
    searching = state.phase == Phase.SEARCH
    odds = jnp.where(searching, odds_against_tie(candidate), jnp.inf)
    advanced = ~searching | (odds < _PROGRESS * attempts.record)
    champion = attempts.champion
    return attempts._replace(
        stalled=jnp.where(advanced, 0, attempts.stalled + 1),
        record=jnp.where(advanced, odds, attempts.record),
        latents=latents,
        champion=select(odds < champion.odds, Champion(odds, latents, genome), champion),
    )


def persevere(state: SearchState, attempts: Attempts) -> SearchState:
    """Give up seeds that have stalled, and draw new ones while the tolerance is not met."""
    left, ours = state.max_queries - state.queries, search_result(replace(state, attempts=None))
    is_over = (state.phase == Phase.SEARCH) & (attempts.stalled >= attempts.patience)
    is_over &= left > 2 * _FEWEST
    state = replace(
        state,
        attempts=attempts,
        # Only seeds that lead are worth the queries that step over the boundary.
        phase=jnp.where(is_over, state.phase + 1, state.phase),
        phase_queries=jnp.where(is_over, 0, state.phase_queries),
        done=state.done | (is_over & ~(ours.found & is_better(ours, attempts.earlier))),
    )

    result = search_result(state)
    # Some pairs of classes do not meet. Another rival's boundary is worth more than none.
    yields = (attempts.target >= 0).all() & ~result.found & (left <= attempts.reserve)
    blank = Champion(jnp.float32(jnp.inf), attempts.latents, jnp.zeros_like(attempts.centre))
    attempts = select(
        yields,
        attempts._replace(target=jnp.full_like(attempts.target, -1), champion=blank),
        attempts,
    )
    line, anchor = mixing(len(state.styles)).blank(len(result.probabilities))
    fresh = replace(
        state,
        done=jnp.bool_(False),
        phase=jnp.int32(Phase.ORIGIN),
        phase_queries=jnp.int32(0),
        target=attempts.target,
        generation=attempts.generation,
        line=line,
        anchor=anchor,
        front=state.front and empty_front(state.best, state.front.objectives.shape[1]),
        attempts=attempts._replace(earlier=result, centre=attempts.champion.genome),
    )
    # A class that has never given a seed would only waste the rest of the budget.
    is_met = result.found & is_enough(result.objectives, result.distance, state.tolerance)
    wanted = jnp.isfinite(result.distance) & ~is_met
    return select(state.done & wanted & (left >= _FEWEST), fresh, state)
