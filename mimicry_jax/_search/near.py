"""The boundary nearest to a photo of the user's own.

The photo is the origin's seed, and a rival of another class is the target's. Both are inverted, and
then the search runs as ever, but that by default its last stage is `polishing`.
"""

from dataclasses import replace
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from spec_jax import on_any_mesh, stateless

from .._promotion import standard_promotion
from . import polishing, rivals
from .adapters import as_generator
from .asking import Classifier, are_probabilities, ask, to_probabilities
from .images import quantize, to_floats, to_pixels
from .inversion import invert
from .search import run, search_init
from .state import Photos, SearchResult, SearchState, StyleGenerator
from .strategy import NEAR, Strategy, named

# A conditional generator draws this many images of each of a photo's three runners-up.
_DRAWN = 16


@on_any_mesh
def search_near(
    key: Array,
    generator: StyleGenerator,
    classifier: Classifier,
    photo: ArrayLike,
    *,
    max_queries: ArrayLike = 60,
    **options: Any,
) -> SearchResult:
    """Find an image on the boundary of a photo's class, and close to that photo.

    The options are `near_init`'s. `jax.vmap` runs many searches at once.
    """
    state = near_init(key, generator, classifier, photo, max_queries=max_queries, **options)
    return run(generator, classifier, state)


@on_any_mesh
@standard_promotion()
def near_init(
    key: Array,
    generator: StyleGenerator,
    classifier: Classifier,
    photo: ArrayLike,
    *,
    others: tuple[ArrayLike, ArrayLike] | None = None,
    max_queries: ArrayLike = 60,
    strategy: str | Strategy = "project",
    **options: Any,
) -> SearchState:
    """A search that has chosen its seeds, for `search_step` and `search_result`.

    Args:
        key: fixes the generator's rivals, and the search.
        generator: one that `invert` takes.
        classifier: from one HWC image in [0, 1] to logits or probabilities.
        photo: such an image, or one of uint8. The classifier's label for it is the origin.
        others: more photos and their labels, as `(images, labels)`, to take a rival from. By
            default the generator draws some.
        max_queries: the most predictions to make, those on the photo and its rivals included.
        strategy: as for `search_init`, but "project" minimises `near_photo`, and spends its last
            queries on retouching the mix.
        options: `search_init`'s, but for `ways`, `patience`, `seeds` and `shape`.
    """
    if refused := {"ways", "patience", "seeds", "shape"} & options.keys():
        raise ValueError(f"a search near a photo takes no {min(refused)}")
    generator, photo = as_generator(generator), quantize(to_floats(photo))
    strategy = NEAR if strategy == "project" else named(strategy)
    options |= {"max_queries": max_queries, "strategy": strategy, "shape": photo.shape}
    key_rivals, key_invert, key_search = jax.random.split(key, 3)
    blank = search_init(key_search, generator, classifier, 0, **options)
    fit, outputs = blank.settings.fit, blank.settings.outputs

    with jax.default_matmul_precision("highest"):
        output = ask(classifier, photo)
        kind = are_probabilities(output) if outputs is None else blank.gives_probabilities

        def predict(image: Array, is_skipped: Array) -> Array:
            answer = to_probabilities(ask(classifier, image, unless=is_skipped), kind)
            return jnp.where(is_skipped, jnp.nan, answer)

        probabilities = to_probabilities(output, kind)
        origin, every = jnp.argmax(probabilities), jnp.arange(len(probabilities))
        wanted = np.array(blank.settings.rivals) & (every != origin)
        wanted &= (blank.target < 0) | (every == blank.target)
        seen = rivals.Photo(photo, probabilities, wanted, predict)
        if others is None:
            listed = _drawn_rivals(key_rivals, generator, seen, fit)
        else:
            listed = rivals.shortlist(seen, *_checked(others, photo))
        rival, fades = rivals.choose(seen, listed, budget=blank.max_queries // 2)
        images = jnp.stack([photo, rival.image])
        seeds = _inverted(key_invert, generator, images, origin, fit)

    options |= {"dynamic": blank.settings.dynamic, "target": rival.label, "seeds": seeds}
    state = search_init(key_search, generator, classifier, origin, **options)
    queries = (1 + rival.queries).astype(jnp.int32)
    # The first proposal mixes all styles alike, as the cross-fades did that chose the rival.
    genomes = state.generation.genomes.at[0].set(0)
    return replace(
        state,
        queries=queries,
        done=state.done | (queries >= state.max_queries),
        gives_probabilities=kind,
        best=state.best._replace(image=photo, probabilities=probabilities),
        seed_images=images,
        generation=state.generation._replace(genomes=genomes),
        photos=Photos(images, jnp.zeros_like(images), listed.gap),
        polish=polishing.start(listed.images, fades) if strategy is NEAR else None,
    )


def _checked(others: tuple[ArrayLike, ArrayLike], photo: Array) -> tuple[Array, Array]:
    images, labels = map(jnp.asarray, others)
    if images.shape[1:] != photo.shape or labels.shape != images.shape[:1] or not labels.size:
        raise ValueError(
            f"others are images like the photo, {photo.shape}, and a label for each; "
            f"got the shapes {images.shape} and {labels.shape}"
        )
    return images, labels


def _drawn_rivals(
    key: Array, generator: StyleGenerator, photo: rivals.Photo, fit: str
) -> rivals.Shortlist:
    """As `rivals.shortlist`, from the generator's own images."""

    def draw(key: Array, label: Array) -> Array:
        z = jax.random.normal(key, (generator.z_dim,), jnp.float32)
        w = stateless(generator.map)(z, label, psi=jnp.float32(1))
        return to_pixels(stateless(generator.synthesize)(w), shape=photo.image.shape, fit=fit)

    if not generator.n_classes:
        keys = jax.random.split(key, rivals.SHORTLIST)
        return rivals.shortlist(photo, jax.vmap(draw, (0, None))(keys, jnp.int32(0)), None)
    scores = jnp.where(photo.wanted, photo.probabilities, -1)[: generator.n_classes]
    labels = jax.lax.top_k(scores, min(3, len(scores)))[1].repeat(_DRAWN)
    images = jax.vmap(draw)(jax.random.split(key, len(labels)), labels)
    return rivals.shortlist(photo, images, labels)


def _inverted(
    key: Array, generator: StyleGenerator, images: Array, origin: Array, fit: str
) -> Array:
    """Both images' styles. The rival's start from the photo's, so the way between is short."""
    z = jnp.zeros(generator.z_dim, jnp.float32)
    average = stateless(generator.map)(z, origin, psi=jnp.float32(1))

    def step(start: Array, image: Array) -> tuple[Array, Array]:
        w = invert(key, generator, image, origin, start=start, fit=fit)
        return w, w

    return jax.lax.scan(step, average, images)[1]
