"""Cheap drafts while a search is far from what it wants, if the generator can draw them.

A draft may reject a seed, or point the way to the boundary. One that comes near is drawn again in
full, so a draft is never a seed or a result. Both count as queries.
"""

from dataclasses import replace

import jax.numpy as jnp
from jax import Array

from .mixing import mixing
from .objectives import Candidate, logits_of
from .state import Drafting, Phase, SearchState, select

# In logits. A draft this far from a tie is on the full image's side about nine times in ten.
_FAR = 4.0
# The last queries are all on full images, so that some can be the result.
_RESERVE = 16


def start(max_queries: Array) -> Drafting:
    """Before any prediction."""
    return Drafting(is_draft=max_queries > _RESERVE, is_redraw=jnp.bool_(False))


def follow(old: SearchState, new: SearchState, is_draft: Array, seen: Candidate) -> SearchState:
    """`new` if the answer stands, or else `old` again, to draw the same styles in full."""
    way, logits = mixing(len(old.styles)), logits_of(seen.probabilities)
    is_seed = old.phase < Phase.SEARCH
    is_far = jnp.where(is_seed, logits.max() - logits[way.wanted(old)], way.imbalance(seen)) > _FAR

    # A line search that has come near stays near, and without one each proposal lands anywhere.
    stays_far = is_far & (is_draft | (old.settings.strategy.line_search == 1))
    drafts = (new.phase < Phase.SEARCH) | ((new.phase == Phase.SEARCH) & (is_seed | stays_far))
    drafts &= new.max_queries - new.queries > _RESERVE
    onward = replace(new, drafting=Drafting(drafts, jnp.bool_(False)))

    # Drafts cross the boundary elsewhere, so the line search forgets its bracket.
    line = way.start((None, old.line.shift, old.line.slope))
    again = replace(
        old,
        queries=new.queries,
        gives_probabilities=new.gives_probabilities,
        line=select(is_seed, old.line, line),
        drafting=Drafting(jnp.bool_(False), jnp.bool_(True)),
    )
    return select(is_draft & ~is_far, again, onward)
