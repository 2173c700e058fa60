"""HDC as the paper defines it, in NumPy and exact arithmetic, and small models to test on."""

import functools
from fractions import Fraction

import jax
import numpy as np

import hdc_jax


def signs(rng, *shape):
    return rng.choice(np.array([-1, 1], np.int8), shape)


def sums(positions, values, xs):
    """`[n, dim]`, for `[n, ...]` levels."""
    positions, values = np.asarray(positions, np.int64), np.asarray(values, np.int64)
    xs = np.asarray(xs).reshape(len(xs), -1)
    if values.ndim == 1:
        return values[xs] @ positions
    return np.stack([(positions * values[x]).sum(axis=0) for x in xs])


def encode(positions, values, ties, xs):
    total = sums(positions, values, xs)
    return np.where(total == 0, np.asarray(ties), np.sign(total))


def queries(model, xs):
    return encode(model.encoder.positions, model.encoder.values, model.ties, xs)


def scores(model, xs):
    return queries(model, xs) @ np.asarray(model.prototypes, np.int64).T


def labels(model, xs):
    return scores(model, xs).argmax(axis=1)


def cosine_labels(vectors, classes):
    """The class of the largest cosine, for integer classes, with no rounding."""
    classes = np.asarray(classes).astype(object)
    squares = (classes * classes).sum(axis=1)
    return np.array(
        [
            np.argmax([Fraction(d * abs(d), s) for d, s in zip(row, squares, strict=True)])
            for row in vectors.astype(object) @ classes.T
        ]
    )


def blobs(n, shape=(6, 5), n_classes=3, seed=0, noise=60):
    """Noisy uint8 copies of one pattern for each class, and their labels."""
    patterns = np.random.default_rng(0).integers(60, 200, (n_classes, *shape))
    y = np.arange(n) % n_classes
    xs = patterns[y] + np.random.default_rng(seed + 1).normal(0, noise, (n, *shape))
    return np.clip(xs, 0, 255).astype(np.uint8), y.astype(np.int32)


@functools.cache
def small_model(seed=0):
    model = hdc_jax.init(jax.random.key(seed), (6, 5), 3, dim=200, values="level")
    return hdc_jax.fit(model, *blobs(90))


def keys(n):
    return jax.random.split(jax.random.key(0), n)
