"""Mimicry's search, from its options to its result."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from spec_jax import on_any_mesh, stateless

from .._promotion import standard_promotion
from . import drafts
from .adapters import as_generator
from .asking import Classifier
from .attempts import first_attempt
from .images import to_pixels
from .mixing import mixing
from .objectives import Candidate
from .ranking import empty_front
from .result import search_result
from .state import Phase, SearchResult, SearchState, Settings, StyleGenerator
from .step import search_step
from .strategy import Strategy, check, first_generation, named

_DRAWS = 32


@on_any_mesh
def search(
    key: Array,
    generator: StyleGenerator,
    classifier: Classifier,
    origin: ArrayLike,
    *,
    max_queries: ArrayLike = 15_000,
    **options: Any,
) -> SearchResult:
    """Find an image on the boundary of the class `origin`. The options are `search_init`'s.

    It draws a seed of that class and one of its runner-up, and searches the weights κ with which
    their styles are mixed. `jax.vmap` runs many searches at once.
    """
    state = search_init(key, generator, classifier, origin, max_queries=max_queries, **options)
    return run(generator, classifier, state)


def run(generator: StyleGenerator, classifier: Classifier, state: SearchState) -> SearchResult:
    """The result of a search, once it is done."""
    return search_result(
        jax.lax.while_loop(
            lambda s: ~s.done, lambda s: search_step(generator, classifier, s), state
        )
    )


@on_any_mesh
@standard_promotion()
def search_init(
    key: Array,
    generator: StyleGenerator,
    classifier: Classifier,
    origin: ArrayLike,
    *,
    max_queries: ArrayLike = 15_000,
    tolerance: ArrayLike = 5e-4,
    strategy: str | Strategy = "project",
    ways: int = 2,
    target: ArrayLike | Sequence[int] | None = None,
    dynamic: bool | None = None,
    patience: ArrayLike | None = None,
    classes: Sequence[int] | None = None,
    seeds: ArrayLike | None = None,
    psi: ArrayLike = 1.0,
    shape: tuple[int, int, int] | None = None,
    fit: str = "auto",
    outputs: str | None = None,
) -> SearchState:
    """A search that has made no prediction yet.

    Args:
        key: fixes the seeds, which are the same for every strategy, and the search.
        generator: in any form that `as_generator` takes.
        classifier: from one HWC image in [0, 1] to logits or probabilities.
        origin: the class under test.
        max_queries: the most predictions to make.
        tolerance: stop at this boundary distance, or this value of an objective of your own.
        strategy: "project", "paper", "balance", or a `Strategy`.
        ways: how many classes are to tie. Each has a seed.
        target: the class of the second seed, or with more than two ways a vector of the other
            seeds' classes; by default the first seed's runners-up.
        dynamic: whether any rival may take the target's place; by default, if none is given.
        patience: after this many queries without progress, draw new seeds near the best so far,
            and report the best candidate of all. A `target` that five sixths of the budget have
            not reached then yields to the runner-up, unless `dynamic` is False. By default the
            first seeds stay.
        classes: the only classes that may be origin or target.
        seeds: your own in place of drawn ones, as styles `[1 or 2, num_ws, w_dim]`: the origin's,
            and that of `target`. The classifier has to agree with their classes.
        psi: the truncation of the seeds.
        shape: of the classifier's input; by default its `input_shape`, or else the generator's.
        fit: how to get there: "crop", "resize" or "auto" (see `fit_rule`).
        outputs: "logits" or "probabilities". By default, probabilities if the classifier's first
            answer has no negative number and sums to 1.
    """
    if outputs not in (None, "logits", "probabilities"):
        raise ValueError(f"outputs is 'logits' or 'probabilities', not {outputs!r}")
    origin, fixed = _label(origin, "origin"), target is not None
    if not isinstance(ways, int) or ways < 2:
        raise ValueError(f"ways is a whole number of classes from 2 up, not {ways!r}")
    unknown, count = (-1, None) if ways == 2 else ([-1] * (ways - 1), ways - 1)
    target = _label(unknown if target is None else target, "target", count)
    generator, psi = as_generator(generator), jnp.asarray(psi, jnp.float32)
    z = jnp.zeros(generator.z_dim, jnp.float32)
    w = jax.eval_shape(lambda: stateless(generator.map)(z, origin, psi=psi))
    shape = shape or getattr(classifier, "input_shape", None)
    image = jax.eval_shape(
        lambda w: to_pixels(stateless(generator.synthesize)(w), shape=shape, fit=fit), w
    )
    scores = jax.eval_shape(lambda x: stateless(classifier)(x), image)
    if w.ndim != 2 or scores.ndim != 1 or scores.size < 2:
        raise ValueError(
            f"expected styles [num_ws, w_dim] and a score for each of two or more classes, "
            f"got the shapes {w.shape} and {scores.shape}"
        )

    if seeds is not None:
        if ways > 2 or patience is not None:
            raise ValueError("seeds of your own go with neither more ways nor patience")
        seeds = _checked_seeds(seeds, w, has_target=fixed)

    every = np.arange(scores.size)
    if classes is not None and not np.isin(classes, every).all():
        raise ValueError(f"classes {list(classes)} go beyond the classifier's {scores.size}")
    allowed = np.isin(every, every if classes is None else classes)
    drawable = every[allowed][every[allowed] < (generator.n_classes or scores.size)]
    if len(drawable) < ways:
        needed = "two" if ways == 2 else ways
        raise ValueError(
            f"the generator, the classifier and `classes` share fewer than {needed} classes"
        )
    valid = jnp.isin(origin, drawable)
    if fixed and ways == 2:
        valid &= jnp.isin(target, drawable) & (target != origin)
    elif fixed:
        valid &= jnp.isin(drawable, jnp.append(target, origin)).sum() == ways

    strategy = named(strategy)
    insists = dynamic is False
    dynamic = not fixed if dynamic is None else dynamic
    key, key_generation = jax.random.split(key)
    zero, styles = jnp.int32(0), (ways - 1) * len(w)
    check(strategy, styles)
    nothing = Candidate(
        jnp.ones(styles, jnp.float32),
        jnp.zeros(image.shape, jnp.float32),
        jnp.full(scores.size, jnp.nan, jnp.float32),
        origin,
        target,
        jnp.float32(0),
    )
    objectives = len(strategy.objectives)
    sides = jax.tree.map(lambda x: jnp.stack([x, x]), nothing)
    state = SearchState(
        settings=Settings(strategy, tuple(allowed.tolist()), dynamic, image.shape, fit, outputs),
        key=key,
        done=~valid | (jnp.asarray(max_queries) < 1),
        queries=zero,
        origin=origin,
        target=target,
        psi=psi,
        max_queries=jnp.asarray(max_queries, jnp.int32),
        # An unconditional generator draws the class that is wanted only now and then.
        max_draws=jnp.int32(_DRAWS * (1 if generator.n_classes else scores.size)),
        tolerance=jnp.asarray(tolerance, jnp.float32),
        valid=valid,
        # Computed, since under shard_map a literal boolean belongs to no mesh.
        gives_probabilities=zero < int(outputs == "probabilities"),
        phase=jnp.int32(Phase.ORIGIN),
        phase_queries=zero,
        styles=jnp.zeros((ways, *w.shape), w.dtype),
        seed_images=sides.image if ways == 2 else jnp.stack([nothing.image] * ways),
        generation=first_generation(key_generation, strategy, styles),
        line=(blank := mixing(ways).blank(scores.size))[0],
        anchor=blank[1],
        best=nothing,
        best_genome=jnp.zeros(styles, jnp.float32),
        sides=sides,
        score=jnp.full(objectives, jnp.inf, jnp.float32) if strategy.has_own_objective else None,
        front=empty_front(nothing, objectives) if objectives > 1 else None,
        given=seeds,
    )
    if seeds is None and getattr(generator, "has_drafts", False):
        state = replace(state, drafting=drafts.start(state.max_queries))
    if patience is None:
        return state
    return replace(state, attempts=first_attempt(state, patience, generator.z_dim, insists=insists))


def _checked_seeds(seeds: ArrayLike, like: Any, *, has_target: bool) -> Array:
    seeds = jnp.asarray(seeds, like.dtype)
    if seeds.shape not in ((1, *like.shape), (2, *like.shape)):
        raise ValueError(f"seeds are one or two styles of {like.shape}, not {seeds.shape}")
    if len(seeds) == 2 and not has_target:
        raise ValueError("pass the class of the second seed as target")
    return seeds


def _label(value: Any, name: str, count: int | None = None) -> Array:
    label = jnp.asarray(value)
    if label.shape != (() if count is None else (count,)) or label.dtype.kind not in "iu":
        expected = "one integer" if count is None else f"{count} integers"
        raise ValueError(f"{name} is {expected}, not {label.dtype}{list(label.shape)}; use vmap")
    return label.astype(jnp.int32)
