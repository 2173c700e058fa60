"""The stages that spare the generator: drafts far from the boundary, and retouching."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import mimicry_jax
from tests.mimicry_jax import toy

KEYS = jax.random.split(jax.random.key(0), 12)
ORIGINS = np.arange(12) % toy.CLASSES


@jax.tree_util.register_static
class Drafting:
    """An unconditional generator whose drafts are a little off, and which counts its images."""

    z_dim, n_classes, has_drafts = toy.CLASSES, 0, True

    def __init__(self):
        self.drafts = []

    def map(self, z, label, *, psi):
        return toy.Generator(0).map(z, label)

    def synthesize(self, w, *, draft=False):
        jax.debug.callback(lambda draft: self.drafts.append(bool(draft)), draft)
        return toy.Generator().synthesize(jnp.where(draft, 0.9 * w + 0.02, w))


@pytest.mark.parametrize("strategy", ["project", pytest.param("paper", marks=pytest.mark.slow)])
def test_drafts_are_counted_and_never_returned(strategy):
    generator = Drafting()

    def search(pair):
        key, origin = pair
        options = {"max_queries": 80, "strategy": strategy}
        return mimicry_jax.search(key, generator, toy.classifier, origin, **options)

    found = jax.device_get(jax.jit(functools.partial(jax.lax.map, search))((KEYS, ORIGINS)))
    jax.effects_barrier()
    assert found.found.all()
    assert len(generator.drafts) == found.queries.sum()
    assert 2 * len(KEYS) < sum(generator.drafts) < len(generator.drafts)

    def in_full(styles):
        return (1 + np.tanh(np.einsum("...sc,scp->...p", styles, toy.BASIS))) / 2

    kappa = found.kappa[..., None]
    mixes = kappa * found.styles[:, 0] + (1 - kappa) * found.styles[:, 1]
    for images, styles in ((found.image, mixes), (found.seed_images, found.styles)):
        np.testing.assert_allclose(images.ravel(), in_full(styles).ravel(), atol=0.51 / 255)


@jax.tree_util.register_static
class Fading:
    """Its one style is the image, so a mix is a cross-fade whatever κ. It counts its images."""

    z_dim, n_classes = toy.SIDE**2, 0

    def __init__(self):
        self.drawn = []

    def map(self, z, label, *, psi):
        return z[None]

    def invert(self, image):
        return image.reshape(1, -1)

    def synthesize(self, w):
        jax.debug.callback(lambda: self.drawn.append(1))
        return w.reshape(toy.SIDE, toy.SIDE, 1)


def test_retouching_removes_third_classes_that_no_mix_can():
    labels = np.arange(48) % toy.CLASSES
    styles = 0.7 * np.eye(toy.CLASSES)[labels] + np.random.default_rng(0).normal(0, 0.05, (48, 4))
    drawn = np.tanh(styles @ toy.BASIS.sum(0)).reshape(-1, toy.SIDE, toy.SIDE, 1)
    photos, generator = np.rint(127.5 * (1 + drawn)).astype(np.uint8), Fading()

    def search(pair):
        key, photo = pair
        others = (photos, labels)
        return mimicry_jax.search_near(key, generator, toy.classifier, photo, others=others)

    found = jax.device_get(jax.jit(functools.partial(jax.lax.map, search))((KEYS, photos[:12])))
    jax.effects_barrier()
    assert len(generator.drawn) < found.queries.sum() / 4

    def third_mass_at_the_tie(photo, rival):
        shares = np.linspace(0, 1, 2001)[:, None, None, None]
        ranked = np.sort(toy.probabilities(photo + shares * (rival - photo)))
        return ranked[np.argmin(ranked[:, -1] - ranked[:, -2]), :-2].sum()

    ranked = np.sort(toy.probabilities(found.image))
    np.testing.assert_allclose(ranked[:, -1], ranked[:, -2], atol=0.01)
    mixed = np.array([third_mass_at_the_tie(*pair) for pair in found.seed_images])
    assert np.median(ranked[:, :-2].sum(1) / mixed) < 0.5
    sides = toy.probabilities(found.pair).argmax(1).reshape(-1, 2) == labels[:12, None]
    assert (sides == [True, False]).all()
