"""From the state of a search to its result."""

import jax.numpy as jnp
from jax import Array

from .mixing import MoreSeeds
from .objectives import distance
from .state import Phase, SearchResult, SearchState, Status, select


def search_result(state: SearchState) -> SearchResult:
    """The best candidate so far."""
    result = _of_these_seeds(state)
    if state.attempts is None:
        return result
    earlier = state.attempts.earlier._replace(queries=state.queries)
    return select(is_better(earlier, result), earlier, result)


def is_better(a: SearchResult, b: SearchResult) -> Array:
    """Any candidate that is found beats any that is not, and then the nearer one wins."""
    return jnp.where(a.found == b.found, a.distance < b.distance, a.found)


def _of_these_seeds(state: SearchState) -> SearchResult:
    best, seeded, ways = state.best, state.phase >= Phase.SEARCH, len(state.styles)
    ahead = jnp.sum(best.probabilities > best.probabilities[state.origin])
    status = jnp.select(
        [~state.valid, state.phase == Phase.ORIGIN, state.phase == Phase.TARGET, ahead > ways - 1],
        [Status.INVALID, Status.NO_ORIGIN_SEED, Status.NO_TARGET_SEED, Status.ESCAPED],
        Status.FOUND,
    ).astype(jnp.int32)
    if not (state.settings.dynamic and all(state.settings.rivals)):
        ahead = jnp.sum(best.probabilities > best.probabilities[best.target].min())
        status = jnp.where((status == Status.FOUND) & (ahead >= ways), Status.OFF_TARGET, status)
        status = status.astype(jnp.int32)
    return SearchResult(
        found=status == Status.FOUND,
        status=status,
        image=best.image,
        probabilities=best.probabilities,
        origin=state.origin,
        target=jnp.where(state.phase == Phase.TARGET, state.target, best.target),
        kappa=best.kappa if ways == 2 else MoreSeeds(ways).weights(state.best_genome),
        distance=jnp.where(seeded, distance(best), jnp.inf),
        queries=state.queries,
        styles=state.styles,
        seed_images=state.seed_images,
        pair=state.sides.image,
        pair_probabilities=state.sides.probabilities,
    )
