"""Objectives of one's own choose the result, and seeds and photos of one's own start the search."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import mimicry_jax
from mimicry_jax import Status, Strategy
from tests.mimicry_jax import toy

KEYS = jax.random.split(jax.random.key(0), 8)


class Pixels:
    """Each of eight styles is one pixel, which is dark in class 0 and bright in class 1."""

    z_dim, n_classes = 8, 2

    def map(self, z, label, *, psi):
        return (label - 0.5 + 0.1 * z)[:, None]

    def synthesize(self, w):
        return w.reshape(2, 4, 1)


def brightness(image):
    return jnp.array([-1.0, 1.0]) * (image - 0.5).sum()


def first_stay(candidate, parents):
    return (1 - candidate.kappa[:4]).mean()


def last_stay(candidate, parents):
    return (1 - candidate.kappa[4:]).mean()


def run(**options):
    search = functools.partial(mimicry_jax.search, max_queries=600, **options)
    return jax.device_get(jax.jit(jax.vmap(lambda key: search(key, Pixels(), brightness, 0)))(KEYS))


def test_the_objective_chooses_the_result_and_when_to_stop():
    found = run(strategy=Strategy(objectives=[first_stay]), tolerance=0.2)
    penalty = (1 - found.kappa[:, :4]).mean(1)
    # The origin's seed has no penalty at all, but is far from the boundary.
    np.testing.assert_allclose(found.image.sum((1, 2, 3)), 4, atol=0.01)
    np.testing.assert_allclose(found.objectives[:, 0], penalty + found.distance, atol=1e-5)
    assert (penalty <= 0.2).all()
    assert (found.queries < 500).all()


def test_two_objectives_give_their_pareto_front():
    found = run(strategy=Strategy(objectives=[first_stay, last_stay], population_size=8))
    for valid, kappa, objectives, probabilities in zip(*found.front, strict=True):
        values = objectives[valid]
        np.testing.assert_allclose(values, (1 - kappa[valid]).reshape(-1, 2, 4).mean(2), atol=1e-6)
        np.testing.assert_allclose(probabilities[valid], 0.5, atol=0.0051)
        assert len(values) >= 8
        assert (np.diff(values[:, 0]) > 0).all()
        assert (np.diff(values[:, 1]) < 0).all()
    least = found.front.objectives[:, 0, 0]
    np.testing.assert_allclose((1 - found.kappa[:, :4]).mean(1), least, atol=0.01)


def test_a_decoder_needs_no_styles():
    def decoder(z, c):
        return (c[1] - 0.5 + 0.1 * z).reshape(2, 4, 1)

    decoder.z_dim, decoder.n_classes = 8, 2
    found = jax.jit(lambda: mimicry_jax.search(KEYS[0], decoder, brightness, 0, max_queries=50))()
    assert found.image.sum() == pytest.approx(4, abs=0.01)


def test_seeds_of_ones_own_are_mixed_or_reported():
    dark, bright = np.full((8, 1), -0.3, "f"), np.linspace(0, 1, 8, dtype="f")[:, None]
    seeds = np.array([[dark, bright], [bright, dark], [dark, dark], [dark, bright]])

    def search(seeds, budget):
        options = {"seeds": seeds, "target": 1, "max_queries": budget}
        return mimicry_jax.search(KEYS[0], Pixels(), brightness, 0, **options)

    found = jax.jit(jax.vmap(search))(seeds, np.array([100, 100, 100, 2]))
    failures = [Status.NO_ORIGIN_SEED, Status.NO_TARGET_SEED, Status.ONLY_A_SEED]
    assert found.status.tolist() == [Status.FOUND, *failures]
    assert found.queries[1:].tolist() == [1, 2, 2]
    np.testing.assert_array_equal(found.styles[0], seeds[0])


def test_near_a_photo_every_prediction_is_counted():
    labels = np.arange(24) % toy.CLASSES
    source = np.random.default_rng(0)
    styles = np.eye(toy.CLASSES)[labels] + 0.1 * source.normal(size=(24, toy.CLASSES))
    # The noise is beyond the generator, so that the residuals matter.
    drawn = np.tanh(styles @ toy.BASIS.sum(0)) + 0.05 * source.normal(size=(24, toy.SIDE**2))
    photos = np.rint(127.5 * (1 + drawn)).clip(0, 255).astype(np.uint8).reshape(24, 6, 6, 1)
    seen = []

    def host(image):
        if not np.isnan(image).all():
            seen.append(image)
        return np.nan_to_num(toy.probabilities(image)[0]).astype(np.float32)

    def outside_jax(image):
        shape = jax.ShapeDtypeStruct((toy.CLASSES,), jnp.float32)
        return jax.pure_callback(host, shape, image, vmap_method="sequential")

    def search(key, photo, budget):
        options = {"others": (photos, labels), "max_queries": budget}
        return mimicry_jax.search_near(key, toy.Generator(), outside_jax, photo, **options)

    budgets = np.array([60, 60, 60, 60, 60, 30, 12, 2])
    found = jax.device_get(jax.jit(jax.vmap(search))(KEYS, photos[:8], budgets))
    assert len(seen) == found.queries.sum()
    assert (found.queries <= budgets).all()
    assert found.found.tolist() == [True] * 7 + [False]
    np.testing.assert_array_equal(found.seed_images[:, 0], photos[:8] / np.float32(255))

    replayed = np.sort(toy.probabilities(found.image[:5]))
    np.testing.assert_allclose(replayed[:, -1], replayed[:, -2], atol=0.01)
    for photo, label, image in zip(photos / 255, labels, found.image[:5], strict=False):
        nearest = min(np.linalg.norm(other / 255 - photo) for other in photos[labels != label])
        assert np.linalg.norm(image - photo) < 0.7 * nearest
