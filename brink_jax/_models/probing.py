"""Settles what a model's outputs mean, where neither its file nor the user says."""

import contextlib
from collections.abc import Callable
from typing import Any

import jax
import numpy as np

from .._base.errors import InputError
from .._formats.data.pixels import as_floats
from .outputs import (
    SUM_TOLERANCE,
    UNSETTLED,
    Reading,
    answered,
    are_distributions,
    within_unit_range,
)

#: How far from zero the inputs reach. Wider intervals would overflow in all but shallow models.
_REACHES = (1e12, 1e6, 1e3)
#: What a bound on a probability may lose to rounding.
_SLACK = 1e-3


def near_probes(shape: tuple[int, ...]) -> np.ndarray:
    """A few inputs in [0, 1], or a few texts."""
    if not shape:
        return np.array(["It is good.", "what a bad day", "Call 555 now to win a prize!"])
    noise = np.random.default_rng(0).random((4, *shape), np.float32)
    return np.concatenate([noise[:2], noise[2:] > 0.8, 0 * noise[:1], 1 + 0 * noise[:1]])


def far_probes(shape: tuple[int, ...]) -> np.ndarray:
    """As many, of both signs and up to 10,000 in size, or odd texts."""
    if not shape:
        return np.array(["x", "love " * 20, "hate " * 20, "0 ?!"])
    noise = np.random.default_rng(0).standard_normal((1, *shape), np.float32)
    return np.concatenate([scale * noise for scale in (3, -3, 1e2, -1e2, 1e4, -1e4)])


def settle(
    given: Reading,
    rows: np.ndarray,
    far_rows: Callable[[], np.ndarray],
    is_proved_bounded: Callable[[], bool],
) -> tuple[Reading, str | None]:
    """The reading of a model that returned `rows` for the near probes, and why, if it was open.

    `far_rows` gives its outputs for the far probes, and `is_proved_bounded` tells whether intervals
    show that they always lie in [0, 1].
    """
    rows, size = answered(rows), rows.shape[1]
    if len(rows) == 0:
        raise InputError("it returns NaN.")
    if given.outputs == "tags":
        if not given.lacks_threshold(size):
            return given, None
        if within_unit_range(rows) and is_proved_bounded():
            return Reading("tags", 0.5), "tags, each above 0.5, since they are probabilities"
        raise InputError(
            "its outputs are tags, and nothing in it shows above which value a tag is on. Give "
            "--outputs tags with --threshold T, such as 0 for logits or 0.5 for probabilities."
        )
    if given.threshold is not None and size > 1 and not (size == 2 and are_distributions(rows)):
        raise InputError(
            f"it has {size} outputs, and --threshold is for one, or for the probabilities of two "
            "classes. If each is a yes or a no of its own, add --outputs tags."
        )
    if given.outputs is not None:
        return given, None
    if size == 1:
        if within_unit_range(rows) and is_proved_bounded():
            return Reading("probabilities"), "probabilities, since intervals keep it in [0, 1]"
        raise InputError(UNSETTLED)
    # Two sigmoids of features that run to thousands are both a half on all the near probes.
    far = rows
    if within_unit_range(rows):
        with contextlib.suppress(Exception):  # The user's code may refuse such inputs in any way.
            far = np.concatenate([rows, far_rows()])
    may_be_tags = within_unit_range(far)
    if are_distributions(rows) and not (may_be_tags and far.sum(1).max() > 1 + SUM_TOLERANCE):
        return Reading("probabilities"), "probabilities, by what it returns on a few probes"
    return Reading("logits", may_be_tags=may_be_tags), "logits, by what it returns on a few probes"


def stays_in_unit_range(f: Callable[[jax.Array], jax.Array], shape: tuple[int, ...]) -> bool:
    """Whether the outputs lie in [0, 1] over the widest box on which intervals are finite."""
    import zono_jax

    for reach in _REACHES:
        end = np.full(shape, reach, np.float32)
        try:
            lower, upper = map(np.asarray, zono_jax.bounds(f, -end, end, method="interval"))
        except zono_jax.UnsupportedOperation:
            return False
        if np.isfinite([lower, upper]).all():
            return bool(lower.min() >= -_SLACK and upper.max() <= 1 + _SLACK)
    return False


def ignores_its_input(classifier: Any, xs: np.ndarray, label: int) -> bool:
    """Whether inputs far from these get their one label too. A pass then shows nothing."""
    probes = np.concatenate([near_probes(xs.shape[1:]), far_probes(xs.shape[1:])])
    if not classifier.takes_text:
        opposite = 1 - as_floats(xs) if xs.ndim == 4 else -xs
        probes = np.concatenate([probes, opposite], dtype=np.float32)
    return set(classifier.labels(probes).tolist()) <= {label, -1}
