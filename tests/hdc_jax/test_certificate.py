import itertools
import math

import jax
import numpy as np
import pytest

import hdc_jax
from hdc_jax import Status
from tests.hdc_jax import plain


@jax.jit
def certify_all(model, xs, linf, l0):
    return jax.vmap(lambda x: hdc_jax.certify(model, x, linf=linf, l0=l0))(xs)


def tiny(seed, shape, levels, kind):
    """A model, every input that it can have, and their labels by exact cosine."""
    rng, dim = np.random.default_rng(seed), 45
    positions, ties = plain.signs(rng, math.prod(shape), dim), plain.signs(rng, dim)
    values = plain.signs(rng, levels, dim)
    if kind == "level":
        values = values[:1] * np.where(np.arange(levels)[:, None] < rng.integers(1, 30, dim), 1, -1)
    if kind == "projection":
        values = rng.integers(-300, 300, levels) // 100 + 3
    xs = np.array(list(itertools.product(range(levels), repeat=math.prod(shape))), np.uint8)
    vectors = plain.encode(positions, values, ties, xs)
    classes = vectors[rng.choice(len(xs), 3)] * np.where(rng.random((3, dim)) < 0.8, 1, -1)
    classes *= rng.integers(1, 9, (3, dim)) if seed % 2 else 1
    model = hdc_jax.from_arrays(positions, values, classes, shape=shape, ties=ties)
    return model, xs.reshape(-1, *shape), plain.cosine_labels(vectors, classes)


def neighbours(xs, linf, l0):
    change = np.abs(xs[:, None].astype(np.int8) - xs[None].astype(np.int8))
    change = change.reshape(len(xs), len(xs), math.prod(xs.shape[1:3]), -1).max(axis=3)
    return (change.max(axis=2) <= linf) & (np.count_nonzero(change, axis=2) <= l0)


@pytest.mark.parametrize(
    ("shape", "levels", "kind"),
    [
        pytest.param((2, 2), 5, "level", marks=pytest.mark.versions),
        ((2, 2), 5, "random"),
        ((2, 2), 5, "projection"),
        ((1, 3, 2), 3, "level"),
    ],
)
def test_the_certificate_against_every_input_of_tiny_models(shape, levels, kind):
    proved = broken = 0
    for seed in range(4):
        model, xs, labels = tiny(seed, shape, levels, kind)
        scores = plain.scores(model, xs)
        for linf, l0 in [(1, 9), (2, 9), (9, 1), (9, 2), (1, 1), (1, 2)]:
            near = neighbours(xs, linf, l0)
            result = certify_all(model, xs, linf, l0)
            robust = ~(near & (labels[None] != np.asarray(result.label)[:, None])).any(axis=1)
            assert not (result.verified & ~robust).any()
            rivals = np.where(np.eye(3, dtype=bool)[:, None], -(2**40), scores[None]).max(axis=2)
            margins = (scores.T - rivals)[result.label]
            assert (result.margin <= np.where(near, margins, 2**40).min(axis=1)).all()
            proved, broken = proved + result.verified.sum(), broken + (~robust).sum()
    assert proved >= 10
    assert broken > 100


@pytest.mark.parametrize("kind", ["random", "projection"])
def test_the_bounds_on_each_sum_are_attained(kind):
    model, xs, _ = tiny(0, (2, 2), 5, kind)
    sums = plain.sums(model.encoder.positions, model.encoder.values, xs)
    bounds = jax.jit(jax.vmap(model.encoder.bounds, (0, None, None)))
    for linf, l0 in [(0, 4), (1, 4), (2, 4), (4, 1), (1, 2)]:
        near = neighbours(xs, linf, l0)[::7, :, None]
        low, high = bounds(xs[::7], linf, l0)
        least, most = (f(np.where(near, sums, s), 1) for f, s in ((np.min, 999), (np.max, -999)))
        assert (low <= least).all()
        assert (high >= most).all()
        if kind == "random" or l0 == 4:
            np.testing.assert_array_equal([low, high], [least, most])


def test_rounded_classes_are_not_proved_where_the_imported_ones_disagree():
    # The cosines differ by less than the rounding of a prototype.
    rng, ones = np.random.default_rng(0), np.ones((2, 64))
    disagreements = 0
    for _ in range(40):
        classes = rng.integers(10**6, 10**7, 64) + rng.integers(-40, 40, (2, 64))
        model = hdc_jax.from_arrays(ones[:1], ones, classes, shape=(1,))
        result = hdc_jax.certify(model, np.array([0]), linf=0)
        disagreements += int(result.label) != plain.cosine_labels(ones[:1].astype(int), classes)[0]
        assert not result.verified
    assert disagreements > 0


@pytest.mark.slow
@pytest.mark.parametrize(("linf", "l0"), [(12, None), (80, 1)])
def test_no_search_breaks_a_certified_input(linf, l0):
    model, xs = plain.small_model(), np.concatenate([plain.blobs(60, noise=n)[0] for n in (5, 150)])
    proof = certify_all(model, xs, linf, l0)
    attack = jax.vmap(lambda k, x: hdc_jax.falsify(k, model, x, linf=linf, l0=l0))
    result = jax.jit(attack)(plain.keys(120), xs)
    assert proof.verified.sum() >= 5
    assert result.found.sum() >= 5
    assert not (proof.verified & result.found).any()
    change = np.abs(np.asarray(result.adversarial, int) - xs)
    assert change.max() <= linf
    assert np.count_nonzero(change, axis=(1, 2)).max() <= (l0 or 30)
    flipped = plain.labels(model, result.adversarial) != plain.labels(model, xs)
    np.testing.assert_array_equal(flipped, result.found)


def test_what_makes_no_sense_is_never_verified():
    model, xs = plain.small_model(), plain.blobs(1, noise=0)[0].astype(np.int32)
    radii = np.array([0, 1, -1, 0.5, np.nan, np.inf, 1e30], np.float32)
    result = jax.vmap(lambda e: hdc_jax.certify(model, xs[0], linf=e))(radii)
    want = [Status.VERIFIED] * 2 + [Status.INVALID] * 3 + [Status.UNKNOWN] * 2
    np.testing.assert_array_equal(result.status, want)
    np.testing.assert_array_equal(result.verified, result.status == Status.VERIFIED)
    for dtype, value in [(np.int32, 256), (np.int32, -1), (np.float32, np.nan)]:
        x = xs[0].astype(dtype)
        x[0, 0] = value
        result = hdc_jax.certify(model, x, l0=0)
        assert (result.status, result.verified) == (Status.INVALID, False)


def test_refusals():
    model, x = plain.small_model(), plain.blobs(1)[0][0]
    with pytest.raises(ValueError, match="give linf"):
        hdc_jax.certify(model, x)
    with pytest.raises(ValueError, match="counts levels"):
        hdc_jax.certify(model, x, linf=2 / 255)
    memories = (model.encoder.positions, model.encoder.values)
    floats = hdc_jax.from_arrays(*memories, np.asarray(model.accumulators) * 0.3, shape=(6, 5))
    with pytest.raises(ValueError, match="float class vectors"):
        hdc_jax.certify(floats, x, linf=1)


def test_hardening_proves_more_of_inputs_that_it_never_saw():
    model, (xs, y) = plain.small_model(), plain.blobs(200, seed=7)
    taught, labels = plain.blobs(400, seed=6)
    hardened = hdc_jax.harden(jax.random.key(0), model, taught, labels, linf=6, steps=150)
    hardened.check()
    certify = jax.jit(jax.vmap(lambda m, x: hdc_jax.certify(m, x, linf=6), (None, 0)))
    before, after = (certify(each, xs) for each in (model, hardened))
    assert int(np.sum(after.verified & (after.label == y))) > 1.5 * int(before.verified.sum()) + 10
    assert np.mean(after.label == y) > np.mean(before.label == y) - 0.05


def test_hardening_teaches_findings_the_labels_of_their_originals():
    model, (xs, y) = plain.small_model(), plain.blobs(90, seed=6)
    findings = np.ascontiguousarray(xs[:, ::-1])
    hardened = hdc_jax.harden(jax.random.key(0), model, xs, y, linf=1, findings=findings, steps=150)
    before, after = (np.mean(plain.labels(each, findings) == y) for each in (model, hardened))
    assert after > before + 0.1
    assert np.mean(plain.labels(hardened, xs) == y) > 0.9
