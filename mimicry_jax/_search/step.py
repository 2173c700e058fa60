"""One prediction of a search: choose the styles, ask the classifier, and learn from its answer.

Seeds, proposals and line searches all pass through this one step. So every prediction is counted,
and the compiled program holds the generator and the classifier once.
"""

from collections.abc import Callable
from dataclasses import replace

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from .attempts import latent, persevere, take_note
from .images import to_pixels
from .layout import call_channels_last
from .mixing import mixing
from .objectives import Candidate, balanced_distance, distance, margin
from .state import Phase, SearchState, StyleGenerator, put, select
from .strategy import next_generation

Classifier = Callable[[Array], Array]

# The shifts that are tried in turn at the end, to step from the best candidate over the boundary.
_CROSSING = 0.0005 * 4.0 ** np.arange(8, dtype=np.float32)
# A proposal can be judged once its margin is this small.
_NEAR = 1.0


def search_step(
    generator: StyleGenerator, classifier: Classifier, state: SearchState
) -> SearchState:
    """Make one prediction, unless the search is done."""
    key_z, key_strategy = jax.random.split(jax.random.fold_in(state.key, state.queries))
    with jax.default_matmul_precision("highest"):
        genome, z, w = _propose(key_z, generator, state)
        drawn = call_channels_last(generator.synthesize, w)
        image = to_pixels(drawn, shape=state.settings.shape, fit=state.settings.fit)
        # An input of NaN tells a classifier outside JAX that this lane needs no answer.
        output = call_channels_last(classifier, jnp.where(state.done, jnp.nan, image))
        new, probabilities = _read(state, output)

    rivals = np.array(state.settings.rivals) & (jnp.arange(len(probabilities)) != state.origin)
    strongest = mixing(len(state.styles)).strongest(jnp.where(rivals, probabilities, -1))
    target = (
        strongest
        if state.settings.dynamic
        else jnp.where(state.target < 0, strongest, state.target)
    )
    candidate = Candidate(jax.nn.sigmoid(genome), image, probabilities, state.origin, target)

    new = replace(new, queries=state.queries + 1, phase_queries=state.phase_queries + 1)
    new = select(
        state.phase < Phase.SEARCH,
        _after_seed(
            new, candidate, w, np.arange(len(rivals)) < (generator.n_classes or np.inf), rivals
        ),
        _after_mix(new, candidate),
    )
    new = _keep_best(new, candidate, genome, was=state.phase)
    new = _renew(key_strategy, _move_on(new, was=state.phase))
    if state.attempts is not None:
        new = persevere(new, take_note(state, state.attempts, z, genome, candidate))
    return select(state.done, state, new)


def _propose(key: Array, generator: StyleGenerator, state: SearchState) -> tuple[Array, ...]:
    """The logit of κ, a seed's latent, and the styles to try next: that seed's, or the mix."""
    way = mixing(len(state.styles))
    on_line = way.shifted(state, state.generation.genomes[state.generation.judged])
    if state.attempts is not None:
        on_line += state.attempts.centre
    stride = jnp.asarray(_CROSSING)[jnp.minimum(state.phase_queries, len(_CROSSING) - 1)]
    across = state.best_genome + jnp.where(margin(state.best) > 0, -stride, stride)
    genome = jnp.stack([*way.ends(state, on_line), on_line, across])[state.phase]

    label = way.wanted(state)
    z = jax.random.normal(key, (generator.z_dim,), jnp.float32)
    z = z if state.attempts is None else latent(state, state.attempts, z)
    seed = generator.map(z, label, psi=state.psi)
    mixed = way.mix(genome, state.styles)
    return genome, z, jnp.where(state.phase < Phase.SEARCH, seed, mixed)


def _read(state: SearchState, output: Array) -> tuple[SearchState, Array]:
    """The classifier's output as probabilities. Its first one settles what kind it is."""
    output = output.astype(jnp.float32)
    if state.settings.outputs is None:
        sums_to_one = (output >= 0).all() & (jnp.abs(output.sum() - 1) < 1e-3)
        kind = jnp.where(state.queries == 0, sums_to_one, state.gives_probabilities)
        state = replace(state, gives_probabilities=kind)
    probabilities = jnp.where(state.gives_probabilities, output, jax.nn.softmax(output))
    # XLA's fused softmax on the CPU does not always pass NaN on.
    return state, jnp.where(jnp.isnan(output).any(), jnp.nan, probabilities)


def _after_seed(
    state: SearchState, seed: Candidate, w: Array, drawable: np.ndarray, rivals: Array
) -> SearchState:
    """Keep a seed that has the class it was drawn for. The origin's names the target."""
    way = mixing(len(state.styles))
    wanted = way.wanted(state)
    usable = (jnp.argmax(seed.probabilities) == wanted) & jnp.isfinite(distance(seed))
    runner_up = way.strongest(jnp.where(rivals & drawable, seed.probabilities, -1))
    accepted = way.accept(state, seed, w, runner_up)
    return select(usable, accepted, replace(state, done=state.phase_queries >= state.max_draws))


def _after_mix(state: SearchState, candidate: Candidate) -> SearchState:
    """Go on along the line, or judge the proposal here and take the next one."""
    strategy, generation = state.settings.strategy, state.generation
    way = mixing(len(state.styles))
    line = way.observe(state.line, candidate)
    floor, record = balanced_distance(candidate, generation.parents), distance(state.best)
    # Closing in further pays only if it can beat the record, and while imbalance is what is left.
    promising = (floor < 0.9 * record) & (distance(candidate) > 1.1 * floor)
    goes_on = (line.steps < strategy.line_search) & (promising | (way.imbalance(candidate) > _NEAR))

    fitness = jnp.stack([f(candidate, generation.parents) for f in strategy.objectives])
    fitness = jnp.nan_to_num(fitness.astype(jnp.float32), nan=1e30, posinf=1e30)
    anchor = way.anchored(state.anchor, line, fitness) if strategy.line_search > 1 else state.anchor
    judged = replace(
        state,
        generation=generation._replace(
            fitness=generation.fitness.at[generation.judged].set(fitness),
            judged=generation.judged + 1,
        ),
        line=way.start(anchor),
        anchor=anchor,
    )
    crossed = (margin(candidate) > 0) != (margin(state.best) > 0)
    return select(
        state.phase == Phase.SEARCH,
        select(goes_on, replace(state, line=line), judged),
        replace(state, done=crossed | (state.phase_queries >= len(_CROSSING))),
    )


def _keep_best(
    state: SearchState, candidate: Candidate, genome: Array, *, was: Array
) -> SearchState:
    """Remember the nearest candidate, and the latest such on each side."""
    rejected = (was < Phase.SEARCH) & (state.phase == was)
    better = (was == Phase.ORIGIN) | (~rejected & (distance(candidate) < distance(state.best)))
    side = jnp.where(margin(candidate) > 0, 0, 1)
    # Of the steps towards the other side, only the one that gets there joins the pair.
    across = (was == Phase.CROSS) & ((margin(candidate) > 0) != (margin(state.best) > 0))
    joins = (was >= Phase.SEARCH) & (better | (across & jnp.isfinite(distance(candidate))))
    return replace(
        state,
        best=select(better, candidate, state.best),
        best_genome=jnp.where(better, genome, state.best_genome),
        sides=select(joins, put(state.sides, side, candidate), state.sides),
    )


def _move_on(state: SearchState, *, was: Array) -> SearchState:
    """End the search proper at the tolerance, or in time to cross; end all at the budget."""
    left = state.max_queries - state.queries
    reserve = jnp.minimum(len(_CROSSING), state.max_queries // 8)
    enough = (distance(state.best) <= state.tolerance) | (left <= reserve)
    phase = jnp.where((state.phase == Phase.SEARCH) & enough, state.phase + 1, state.phase)
    return replace(
        state,
        phase=phase,
        phase_queries=jnp.where(phase == was, state.phase_queries, 0),
        done=state.done | (left <= 0),
    )


def _renew(key: Array, state: SearchState) -> SearchState:
    """Replace a generation that has been judged in full."""
    strategy = state.settings.strategy
    # Under vmap a cond would run at every step, and a loop runs only when some lane needs it.
    generation = jax.lax.while_loop(
        lambda generation: generation.judged == len(generation.genomes),
        lambda generation: next_generation(key, strategy, generation),
        state.generation,
    )
    return replace(state, generation=generation)
