"""A classifier's own labels, with the head that was dropped from it."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from .._runner import Runner
from .classifier import Classifier

_CHUNK = 256


def scores_of(runner: Runner, classifier: Classifier, xs: np.ndarray) -> np.ndarray:
    """The logits of 8-bit images, or of floats."""
    return runner.map(_logits, classifier, xs, chunk=_CHUNK, label="predicting")


def own_labels(classifier: Classifier, logits: np.ndarray) -> np.ndarray:
    """The label for each row, or -1 for one with NaN. A tie goes to the first class."""
    labels = logits.argmax(1)
    if classifier.head is not None:
        with np.errstate(all="ignore"):
            weights = np.exp(logits - logits.max(1, keepdims=True))
            shares = weights / weights.sum(1, keepdims=True)
        labels = np.where(np.isfinite(shares).all(1), shares.argmax(1), labels)
    return np.where(np.isnan(logits).any(1), -1, labels).astype(np.int32)


def has_lost(classifier: Classifier, logits: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """Which rows have another label than theirs, however a dropped head rounds."""
    ours = np.take_along_axis(logits, labels[:, None], 1)[:, 0]
    if classifier.head is None:
        return (logits.argmax(1) != labels) & ~np.isnan(logits).any(1)
    with np.errstate(invalid="ignore"):
        return logits.max(1) - ours > classifier.tie_margin


def _logits(classifier: Any, x: jax.Array) -> jax.Array:
    if x.dtype == jnp.uint8:  # XLA would turn a division into a product, which rounds otherwise.
        x = jnp.asarray(np.arange(256, dtype=np.float32) / np.float32(255))[x]
    with jax.default_matmul_precision("highest"):
        return classifier(x)
