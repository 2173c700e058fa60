"""What a search does with two seeds, and what it does with more.

A genome holds, for each target's seed and each style, the log-odds of the origin's seed against it.
"""

from dataclasses import replace
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from . import line as lines
from . import plane as planes
from .objectives import Candidate, logits_of, margin, margins
from .state import Phase, SearchState, put

# sigmoid of this is 1 in float32.
SEED = 100.0


class TwoSeeds:
    """A boundary between two classes, found by a line search."""

    def blank(self, n_classes: int) -> tuple[Any, Any]:
        """The search for a tie and its anchor, before there are seeds."""
        return lines.start(jnp.float32(0), jnp.float32(1)), jnp.zeros(3, jnp.float32)

    def strongest(self, scores: Array) -> Array:
        """The target among classes with these scores."""
        return jnp.argmax(scores).astype(jnp.int32)

    def due(self, state: SearchState) -> Array:
        """Which seed is drawn next."""
        return jnp.minimum(state.phase, 1)

    def wanted(self, state: SearchState) -> Array:
        """The class of that seed."""
        return jnp.where(state.phase == Phase.ORIGIN, state.origin, state.target)

    def shifted(self, state: SearchState, genome: Array) -> Array:
        """A proposal, at the point that the search for a tie tries next."""
        return genome + state.line.shift

    def ends(self, state: SearchState, like: Array) -> tuple[Array, Array]:
        """The genomes of the origin's seed, and of the target's that is due."""
        ends = jnp.full_like(like, SEED)
        return ends, -ends

    def mix(self, genome: Array, styles: Array) -> Array:
        """The styles that a genome stands for."""
        kappa = jax.nn.sigmoid(genome)[:, None]
        return kappa * styles[0] + (1 - kappa) * styles[1]

    def accept(self, state: SearchState, seed: Candidate, w: Array, rival: Array) -> SearchState:
        """Keep the seed that was due. `rival` becomes the target, unless there is one."""
        first = jax.tree.map(lambda x: x[0], state.sides)
        line = lines.between(margin(first), margin(seed))
        return replace(
            state,
            phase=state.phase + 1,
            target=jnp.where(state.target < 0, rival, state.target),
            styles=state.styles.at[state.phase].set(w),
            seed_images=state.seed_images.at[state.phase].set(seed.image),
            sides=put(state.sides, state.phase, seed),
            line=line,
            anchor=jnp.array([jnp.inf, 0, line.slope], jnp.float32),
        )

    def observe(self, line: Any, candidate: Candidate) -> Any:
        """The search for a tie, after this candidate."""
        return lines.observe(line, margin(candidate))

    def imbalance(self, candidate: Candidate) -> Array:
        """How far the logits are from a tie."""
        return jnp.abs(margin(candidate))

    def anchored(self, anchor: Any, line: Any, fitness: Array) -> Any:
        """The anchor, after a search that ended at this fitness."""
        slope = jnp.maximum(line.slope, anchor[2] / 2)
        return jnp.where(fitness[0] < anchor[0], jnp.stack([fitness[0], line.shift, slope]), anchor)

    def start(self, anchor: Any) -> Any:
        """The search for the next proposal's tie."""
        return lines.start(anchor[1], anchor[2])


class MoreSeeds:
    """A junction of three or more classes. The methods are those of `TwoSeeds`.

    While seeds are drawn, the plane's `steps` counts them, and its `slope` sums their parts.
    """

    def __init__(self, ways: int) -> None:
        self.ways = ways

    def blank(self, n_classes: int) -> tuple[Any, Any]:
        slope = jnp.zeros((n_classes, self.ways - 1), jnp.float32)
        return planes.start(slope[0], slope), (jnp.float32(jnp.inf), slope[0], slope)

    def strongest(self, scores: Array) -> Array:
        return jax.lax.top_k(scores, self.ways - 1)[1].astype(jnp.int32)

    def due(self, state: SearchState) -> Array:
        return jnp.minimum(state.line.steps, self.ways - 1)

    def wanted(self, state: SearchState) -> Array:
        return jnp.append(state.origin, state.target)[self.due(state)]

    def shifted(self, state: SearchState, genome: Array) -> Array:
        return genome + jnp.repeat(state.line.shift, state.styles.shape[1])

    def ends(self, state: SearchState, like: Array) -> tuple[Array, Array]:
        seed = 1 + jnp.arange(len(like)) // state.styles.shape[1]
        ends = jnp.full_like(like, SEED)
        return ends, jnp.where(seed == state.line.steps, -ends, ends)

    def weights(self, genome: Array) -> Array:
        """Each seed's share in each style, `[ways, num_ws]`."""
        return jax.nn.softmax(jnp.pad(-genome.reshape(self.ways - 1, -1), ((1, 0), (0, 0))), 0)

    def mix(self, genome: Array, styles: Array) -> Array:
        return jnp.sum(self.weights(genome)[..., None] * styles, 0)

    def accept(self, state: SearchState, seed: Candidate, w: Array, rival: Array) -> SearchState:
        index = state.line.steps
        # The slopes at an even mix, if the logits were linear in the seeds' shares.
        is_own = (jnp.arange(1, self.ways) == index).astype(jnp.float32)
        part = (1 / self.ways - is_own) / self.ways
        slope = state.line.slope + jnp.outer(logits_of(seed.probabilities), part)
        is_last = index == self.ways - 1
        return replace(
            state,
            phase=jnp.where(is_last, Phase.SEARCH, Phase.TARGET).astype(jnp.int32),
            phase_queries=jnp.int32(0),
            target=jnp.where(state.target < 0, rival, state.target),
            styles=state.styles.at[index].set(w),
            seed_images=state.seed_images.at[index].set(seed.image),
            sides=put(state.sides, state.phase, seed),
            line=state.line._replace(slope=slope, steps=jnp.where(is_last, 0, index + 1)),
            anchor=(*state.anchor[:2], slope),
        )

    def observe(self, line: Any, candidate: Candidate) -> Any:
        return planes.observe(line, candidate)

    def imbalance(self, candidate: Candidate) -> Array:
        return jnp.abs(margins(candidate)).max()

    def anchored(self, anchor: Any, line: Any, fitness: Array) -> Any:
        new = (fitness[0], line.shift, line.slope)
        return jax.tree.map(lambda a, b: jnp.where(fitness[0] < anchor[0], a, b), new, anchor)

    def start(self, anchor: Any) -> Any:
        return planes.start(*anchor[1:])


def mixing(ways: int) -> TwoSeeds | MoreSeeds:
    """The way to mix that many seeds."""
    return TwoSeeds() if ways == 2 else MoreSeeds(ways)
