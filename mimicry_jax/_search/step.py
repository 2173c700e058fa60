"""One prediction of a search: choose the styles, ask the classifier, and learn from its answer.

Seeds, proposals and line searches all pass through this one step. So every prediction is counted,
and the compiled program holds the generator and the classifier once.
"""

from dataclasses import replace

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from spec_jax import on_any_mesh, stateless

from .._bands import weigh_bands
from .._promotion import standard_promotion
from . import drafts, polishing, ranking
from .adapters import as_generator
from .asking import Classifier, are_probabilities, ask, to_probabilities
from .attempts import latent, persevere, take_note
from .images import quantize, to_shape
from .layout import call_channels_last
from .mixing import mixing
from .objectives import Candidate, balanced_distance, distance, margin
from .state import Phase, SearchState, StyleGenerator, put, select
from .strategy import next_generation

# The shifts that are tried in turn at the end, to step from the best candidate over the boundary.
_CROSSING = 0.0005 * 4.0 ** np.arange(8, dtype=np.float32)
# A proposal can be judged once its margin is this small.
_NEAR = 1.0


@on_any_mesh
@standard_promotion()
def search_step(
    generator: StyleGenerator, classifier: Classifier, state: SearchState
) -> SearchState:
    """Make one prediction, unless the search is done."""
    generator = as_generator(generator)
    is_draft, is_redraw = state.drafting or (jnp.bool_(False), jnp.bool_(False))
    turn = jnp.where(is_redraw, state.queries - 1, state.queries)
    key_z, key_strategy = jax.random.split(jax.random.fold_in(state.key, turn))
    with jax.default_matmul_precision("highest"):
        genome, z, w = _propose(key_z, generator, state)
        new, kappa, image = _show(key_z, generator, state, jax.nn.sigmoid(genome), w)
        new, probabilities = _read(new, ask(classifier, image, unless=state.done))

    rivals = np.array(state.settings.rivals) & (jnp.arange(len(probabilities)) != state.origin)
    strongest = mixing(len(state.styles)).strongest(jnp.where(rivals, probabilities, -1))
    target = (
        strongest
        if state.settings.dynamic
        else jnp.where(state.target < 0, strongest, state.target)
    )
    candidate = Candidate(kappa, image, probabilities, state.origin, target, _change(state, image))
    fitness = ranking.evaluate(state.settings.strategy, candidate, state.generation.parents)

    new = replace(new, queries=state.queries + 1, phase_queries=state.phase_queries + 1)
    new = select(
        state.phase < Phase.SEARCH,
        _after_seed(
            new, candidate, w, np.arange(len(rivals)) < (generator.n_classes or np.inf), rivals
        ),
        _after_mix(new, candidate, fitness),
    )
    kept = _keep_best(new, candidate, fitness, genome, was=state.phase)
    new = kept if state.drafting is None else select(is_draft, new, kept)
    if state.polish is not None:
        new = polishing.observe(state, new, state.polish, candidate)
    new = _renew(key_strategy, _move_on(new, was=state.phase))
    if state.attempts is not None:
        new = persevere(new, take_note(state, state.attempts, z, genome, candidate))
    if state.drafting is not None:
        new = drafts.follow(state, new, is_draft, candidate)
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
    seed = stateless(generator.map)(z, label, psi=state.psi)
    if state.given is not None:
        seed = jnp.where(_is_given(state), state.given[state.phase], seed)
    mixed = way.mix(genome, state.styles)
    return genome, z, jnp.where(state.phase < Phase.SEARCH, seed, mixed)


def _is_given(state: SearchState) -> Array:
    """Whether the seed that is due is the user's own."""
    return state.phase < (0 if state.given is None else len(state.given))


def _show(
    key: Array, generator: StyleGenerator, state: SearchState, kappa: Array, w: Array
) -> tuple[SearchState, Array, Array]:
    """The κ and the image that the classifier is to see."""
    if (photos := state.photos) is None:
        return state, kappa, quantize(_draw(generator, state, w))
    is_polishing = (state.phase == Phase.CROSS) & (state.polish is not None)

    def draw(carry: tuple[Array, Array]) -> tuple[Array, Array]:
        # XLA would hoist it out of the loop, did the styles not depend on the carry.
        image = _draw(generator, state, jnp.where(carry[0], w, 0))
        return ~carry[0], image.astype(jnp.float32)

    # Under vmap a cond would draw at every step, and a loop runs only when some lane needs it.
    is_needed = ~(is_polishing | state.done)
    image = jax.lax.while_loop(lambda carry: carry[0], draw, (is_needed, state.best.image))[1]
    # What the generator misses of each photo is mixed in too, so that the ends are the photos.
    missed = photos.images[state.phase] - image
    ours, theirs = residuals = photos.residuals.at[state.phase].set(missed, mode="drop")
    shown = kappa, quantize(image + theirs + weigh_bands(ours - theirs, kappa))
    if (polish := state.polish) is not None:
        retouched = polishing.propose(key, state, polish, photos)
        shown = select(is_polishing, (polishing.centre(state, polish).kappa, retouched), shown)
    return replace(state, photos=photos._replace(residuals=residuals)), *shown


def _draw(generator: StyleGenerator, state: SearchState, w: Array) -> Array:
    """The image of some styles, in the classifier's shape."""
    options = {} if state.drafting is None else {"draft": state.drafting.is_draft}
    drawn = call_channels_last(lambda w: stateless(generator.synthesize)(w, **options), w)
    return to_shape(drawn, shape=state.settings.shape, fit=state.settings.fit)


def _change(state: SearchState, image: Array) -> Array:
    start, end = state.seed_images[:2]
    whole = jnp.sum((end - start) ** 2) if state.photos is None else state.photos.gap**2
    return jnp.sqrt(jnp.sum((image - start) ** 2) / jnp.maximum(whole, 1e-12))


def _read(state: SearchState, output: Array) -> tuple[SearchState, Array]:
    """The classifier's output as probabilities. Its first one settles what kind it is."""
    if state.settings.outputs is None:
        kind = jnp.where(state.queries == 0, are_probabilities(output), state.gives_probabilities)
        state = replace(state, gives_probabilities=kind)
    return state, to_probabilities(output, state.gives_probabilities)


def _after_seed(
    state: SearchState, seed: Candidate, w: Array, drawable: np.ndarray, rivals: Array
) -> SearchState:
    """Keep a seed that has the class it was drawn for. The origin's names the target."""
    way = mixing(len(state.styles))
    wanted = way.wanted(state)
    usable = (jnp.argmax(seed.probabilities) == wanted) & jnp.isfinite(distance(seed))
    runner_up = way.strongest(jnp.where(rivals & drawable, seed.probabilities, -1))
    accepted = way.accept(state, seed, w, runner_up)
    gives_up = _is_given(state) | (state.phase_queries >= state.max_draws)
    return select(usable, accepted, replace(state, done=gives_up))


def _after_mix(state: SearchState, candidate: Candidate, fitness: Array) -> SearchState:
    """Go on along the line, or judge the proposal here and take the next one."""
    strategy, generation = state.settings.strategy, state.generation
    way = mixing(len(state.styles))
    line = way.observe(state.line, candidate)
    is_wanted = _is_promising(state, candidate, fitness) | (way.imbalance(candidate) > _NEAR)
    goes_on = (line.steps < strategy.line_search) & is_wanted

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


def _is_promising(state: SearchState, candidate: Candidate, fitness: Array) -> Array:
    """Closing in further pays only if it can set a record, and while imbalance is what is left."""
    if state.score is None:
        floor = balanced_distance(candidate, state.generation.parents)
        return (floor < 0.9 * distance(state.best)) & (distance(candidate) > 1.1 * floor)
    if state.front is None:
        can_win = fitness[0] < state.score[0]
    else:
        can_win = ~ranking.is_dominated(state.front, fitness)
    return can_win & ~ranking.is_tied(candidate, ranking.TIE / 3)


def _keep_best(
    state: SearchState, candidate: Candidate, fitness: Array, genome: Array, *, was: Array
) -> SearchState:
    """Remember the best candidate, the latest such on each side, and the Pareto front."""
    score = None if state.score is None else ranking.score(candidate, fitness)
    wins = ranking.ranks_before(score, distance(candidate), state.score, distance(state.best))
    if state.front is not None:
        # Without a line search, the objectives have to value the boundary themselves.
        counts = ranking.is_tied(candidate) | (state.settings.strategy.line_search == 1)
        counts &= (was >= Phase.SEARCH) & jnp.isfinite(distance(candidate))
        state = replace(state, front=ranking.extend(state.front, candidate, fitness, counts=counts))
    rejected = (was < Phase.SEARCH) & (state.phase == was)
    better = (was == Phase.ORIGIN) | (~rejected & wins)
    side = jnp.where(margin(candidate) > 0, 0, 1)
    # Of the steps towards the other side, only the one that gets there joins the pair.
    across = (was == Phase.CROSS) & ((margin(candidate) > 0) != (margin(state.best) > 0))
    joins = (was >= Phase.SEARCH) & (better | (across & jnp.isfinite(distance(candidate))))
    return replace(
        state,
        best=select(better, candidate, state.best),
        score=select(better, score, state.score),
        best_genome=jnp.where(better, genome, state.best_genome),
        sides=select(joins, put(state.sides, side, candidate), state.sides),
    )


def _move_on(state: SearchState, *, was: Array) -> SearchState:
    """End the search proper at the tolerance, or in time to cross; end all at the budget."""
    left = state.max_queries - state.queries
    # Near a photo, half of the budget has gone into the choice of the rival.
    reserve = jnp.minimum(len(_CROSSING), state.max_queries // (8 if state.photos is None else 16))
    is_late = left <= reserve if state.polish is None else polishing.is_due(state)
    enough = is_late | ranking.is_enough(state.score, distance(state.best), state.tolerance)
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
