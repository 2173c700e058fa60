"""Mimicry's search, from its options to its result."""

from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from . import line
from .images import to_pixels
from .objectives import Candidate, distance
from .state import Phase, SearchResult, SearchState, Settings, Status, StyleGenerator
from .step import Classifier, search_step
from .strategy import Strategy, first_generation, named

_DRAWS = 32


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
    return search_result(
        jax.lax.while_loop(
            lambda s: ~s.done, lambda s: search_step(generator, classifier, s), state
        )
    )


def search_init(
    key: Array,
    generator: StyleGenerator,
    classifier: Classifier,
    origin: ArrayLike,
    *,
    max_queries: ArrayLike = 15_000,
    tolerance: ArrayLike = 5e-4,
    strategy: str | Strategy = "project",
    target: ArrayLike | None = None,
    dynamic: bool | None = None,
    classes: Sequence[int] | None = None,
    psi: ArrayLike = 1.0,
    shape: tuple[int, int, int] | None = None,
    fit: str = "auto",
    outputs: str | None = None,
) -> SearchState:
    """A search that has made no prediction yet.

    Args:
        key: fixes the seeds, which are the same for every strategy, and the search.
        generator: anything with `z_dim`, `n_classes`, `map` and `synthesize`.
        classifier: from one HWC image in [0, 1] to logits or probabilities.
        origin: the class under test.
        max_queries: the most predictions to make.
        tolerance: stop at this boundary distance.
        strategy: "project", "paper", "balance", or a `Strategy`.
        target: the class of the second seed; by default the first seed's runner-up.
        dynamic: whether any rival may take the target's place; by default, if none is given.
        classes: the only classes that may be origin or target.
        psi: the truncation of the seeds.
        shape: of the classifier's input; by default its `input_shape`, or else the generator's.
        fit: how to get there: "crop", "resize" or "auto" (see `fit_rule`).
        outputs: "logits" or "probabilities". By default, probabilities if the classifier's first
            answer has no negative number and sums to 1.
    """
    if outputs not in (None, "logits", "probabilities"):
        raise ValueError(f"outputs is 'logits' or 'probabilities', not {outputs!r}")
    origin, fixed = _label(origin, "origin"), target is not None
    target = _label(-1 if target is None else target, "target")
    w = jax.eval_shape(lambda: generator.map(jnp.zeros(generator.z_dim), origin, psi=psi))
    shape = shape or getattr(classifier, "input_shape", None)
    image = jax.eval_shape(lambda w: to_pixels(generator.synthesize(w), shape=shape, fit=fit), w)
    scores = jax.eval_shape(lambda x: classifier(x), image)
    if w.ndim != 2 or scores.ndim != 1 or scores.size < 2:
        raise ValueError(
            f"expected styles [num_ws, w_dim] and a score for each of two or more classes, "
            f"got the shapes {w.shape} and {scores.shape}"
        )

    every = np.arange(scores.size)
    if classes is not None and not np.isin(classes, every).all():
        raise ValueError(f"classes {list(classes)} go beyond the classifier's {scores.size}")
    allowed = np.isin(every, every if classes is None else classes)
    drawable = every[allowed][every[allowed] < (generator.n_classes or scores.size)]
    if len(drawable) < 2:
        raise ValueError("the generator, the classifier and `classes` share fewer than two classes")
    valid = jnp.isin(origin, drawable)
    if fixed:
        valid &= jnp.isin(target, drawable) & (target != origin)

    strategy = named(strategy)
    dynamic = not fixed if dynamic is None else dynamic
    key, key_generation = jax.random.split(key)
    zero, styles = jnp.int32(0), len(w)
    nothing = Candidate(
        jnp.ones(styles, jnp.float32),
        jnp.zeros(image.shape, jnp.float32),
        jnp.full(scores.size, jnp.nan, jnp.float32),
        origin,
        target,
    )
    sides = jax.tree.map(lambda x: jnp.stack([x, x]), nothing)
    return SearchState(
        settings=Settings(strategy, tuple(allowed.tolist()), dynamic, image.shape, fit, outputs),
        key=key,
        done=~valid | (jnp.asarray(max_queries) < 1),
        queries=zero,
        origin=origin,
        target=target,
        psi=jnp.asarray(psi, jnp.float32),
        max_queries=jnp.asarray(max_queries, jnp.int32),
        # An unconditional generator draws the class that is wanted only now and then.
        max_draws=jnp.int32(_DRAWS * (1 if generator.n_classes else scores.size)),
        tolerance=jnp.asarray(tolerance, jnp.float32),
        valid=valid,
        gives_probabilities=jnp.asarray(outputs == "probabilities"),
        phase=jnp.int32(Phase.ORIGIN),
        phase_queries=zero,
        styles=jnp.zeros((2, *w.shape), w.dtype),
        seed_images=sides.image,
        generation=first_generation(key_generation, strategy, styles),
        line=line.start(jnp.float32(0), jnp.float32(1)),
        anchor=jnp.zeros(3, jnp.float32),
        best=nothing,
        best_genome=jnp.zeros(styles, jnp.float32),
        sides=sides,
    )


def search_result(state: SearchState) -> SearchResult:
    """The best candidate so far."""
    best, seeded = state.best, state.phase >= Phase.SEARCH
    ahead = jnp.sum(best.probabilities > best.probabilities[state.origin])
    status = jnp.select(
        [~state.valid, state.phase == Phase.ORIGIN, state.phase == Phase.TARGET, ahead > 1],
        [Status.INVALID, Status.NO_ORIGIN_SEED, Status.NO_TARGET_SEED, Status.ESCAPED],
        Status.FOUND,
    ).astype(jnp.int32)
    return SearchResult(
        found=status == Status.FOUND,
        status=status,
        image=best.image,
        probabilities=best.probabilities,
        origin=state.origin,
        target=jnp.where(state.phase == Phase.TARGET, state.target, best.target),
        kappa=best.kappa,
        distance=jnp.where(seeded, distance(best), jnp.inf),
        queries=state.queries,
        styles=state.styles,
        seed_images=state.seed_images,
        pair=state.sides.image,
        pair_probabilities=state.sides.probabilities,
    )


def _label(value: ArrayLike, name: str) -> Array:
    label = jnp.asarray(value)
    if label.ndim != 0 or not jnp.issubdtype(label.dtype, jnp.integer):
        raise ValueError(f"{name} is one integer, not {label.dtype}{list(label.shape)}; use vmap")
    return label.astype(jnp.int32)
