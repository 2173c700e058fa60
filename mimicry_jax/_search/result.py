"""From the state of a search to its result."""

import jax.numpy as jnp
from jax import Array

from spec_jax import on_any_mesh

from .._promotion import standard_promotion
from .mixing import SEED, MoreSeeds
from .objectives import distance, margin
from .ranking import ranks_before
from .state import Phase, SearchResult, SearchState, Status, placing, select


@on_any_mesh
@standard_promotion()
def search_result(state: SearchState) -> SearchResult:
    """The best candidate so far."""
    result = _of_these_seeds(state)
    if state.attempts is None:
        return result
    earlier = state.attempts.earlier._replace(queries=state.queries)
    return select(is_better(earlier, result), earlier, result)


def is_better(a: SearchResult, b: SearchResult) -> Array:
    """Any candidate that is found beats any that is not."""
    wins = ranks_before(a.objectives, a.distance, b.objectives, b.distance)
    return jnp.where(a.found == b.found, wins, a.found)


def _of_these_seeds(state: SearchState) -> SearchResult:
    best, seeded, ways = state.best, state.phase >= Phase.SEARCH, len(state.styles)
    status = jnp.select(
        [~state.valid, state.phase == Phase.ORIGIN, state.phase == Phase.TARGET],
        [Status.INVALID, Status.NO_ORIGIN_SEED, Status.NO_TARGET_SEED],
        placing(best.probabilities, state.origin, best.target),
    ).astype(jnp.int32)
    # A seed that happens to lie near the boundary is as good as a mix.
    is_mere_seed = (jnp.abs(state.best_genome) == SEED).all() & (jnp.abs(margin(best)) > 1)
    status = jnp.where(
        (status == Status.FOUND) & is_mere_seed, jnp.int32(Status.ONLY_A_SEED), status
    )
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
        objectives=state.score,
        front=state.front,
    )
