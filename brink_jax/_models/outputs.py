"""What a model's outputs mean, and the way from them to logits and to its own decision."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from .._base.errors import InputError

#: Admits probabilities that were rounded to float16, to a few decimals or to 8 bits.
SUM_TOLERANCE = 0.02
_TINY = float(np.finfo(np.float32).tiny)
_KINDS = ("logits", "probabilities", "tags")

UNSETTLED = (
    "it has one output, and nothing in it shows where the decision changes. Give --threshold T, "
    "or --outputs logits for 0, or --outputs probabilities for 0.5. For a regressor, give "
    "--tolerance."
)


class Reading(NamedTuple):
    """How a model's outputs are read.

    Attributes:
        outputs: "logits", "probabilities", "tags" for a yes or a no on each, or "values" for a
            regressor's. It is None while that is open, and they are then read as logits.
        threshold: Above it, a tag or a lone output says yes.
        head: The final operator that was dropped from the model, such as "Softmax".
        unit: The precision of that head, if it is coarser than float32's.
        may_be_tags: Each output lies in [0, 1] on its own, so only the data can tell whether they
            are tags or one choice.
        is_settled: It has been checked against the model.
    """

    outputs: str | None = None
    threshold: float | None = None
    head: str | None = None
    unit: float = 0.0
    may_be_tags: bool = False
    is_settled: bool = False

    def scores(self, y: Any) -> Any:
        """Along the last axis: logits, a score that is above 0 for each tag, or values.

        A lone output speaks for class 1, against class 0.
        """
        xp: Any = jnp if isinstance(y, jax.Array) else np
        if self.outputs == "values":
            return y
        if self.outputs == "tags":
            return y - np.float32(self.threshold) if self.threshold else y
        if self.threshold is not None:
            y = y[..., -1:]
            return xp.concatenate([xp.full_like(y, self.threshold), y], -1)
        is_share = self.outputs == "probabilities"
        if y.shape[-1] == 1:
            y = xp.concatenate([1 - y if is_share else xp.zeros_like(y), y], -1)
        # The floor keeps a probability of zero from becoming -inf, and then NaN in a difference.
        return xp.log(xp.maximum(y, _TINY)) if is_share else y

    def lacks_threshold(self, size: int) -> bool:
        """Whether so many outputs are each a yes or a no, with nothing to say where that turns."""
        if self.outputs == "tags":
            return self.threshold is None and self.head is None
        return self.outputs is None and size == 1

    def decide(self, final: np.ndarray) -> np.ndarray:
        """The label or the tags for each row that the model returns, its head included."""
        is_share = self.head == "Sigmoid" or self.outputs == "probabilities"
        usual = 0.5 if is_share else 0
        cut = np.float32(usual if self.threshold is None else self.threshold)
        if self.outputs == "tags":
            return final > cut
        if final.shape[1] == 1 or self.threshold is not None:
            return (final[:, -1] > cut).astype(np.int32)
        return final.argmax(1)

    def following(self, scores: np.ndarray, decided: np.ndarray) -> np.ndarray:
        """The scores, changed where the model's own decision is not the one that they show.

        A head rounds a narrow lead to a tie, and a kernel machine's scores need not rank as its
        label does.
        """
        scores = scores.copy()
        if self.outputs == "tags":
            is_wrong = ((scores > 0) != decided) & ~np.isnan(scores)
            return np.where(is_wrong, np.where(decided, _TINY, 0), scores).astype(scores.dtype)
        rows = np.flatnonzero((scores.argmax(1) != decided) & ~np.isnan(scores).any(1))
        best = scores[rows].max(1)
        scores[rows, decided[rows]] = np.nextafter(best, np.inf, dtype=scores.dtype) + _TINY
        return scores


def check_outputs(outputs: str | None, threshold: float | None = None) -> None:
    if outputs == "mask":
        raise InputError("--outputs mask is for brink certify, whose --method fuzz searches too.")
    if outputs not in (None, *_KINDS):
        raise InputError(f"--outputs is logits, probabilities or tags, not {outputs}.")
    if threshold is not None and not abs(threshold) <= np.finfo(np.float32).max:
        raise InputError(f"--threshold needs a finite number, not {threshold}.")


def largest(logits: np.ndarray) -> np.ndarray:
    """The label of each row, or -1 for one with NaN."""
    return np.where(np.isnan(logits).any(1), -1, logits.argmax(1)).astype(np.int32)


def answered(rows: np.ndarray) -> np.ndarray:
    """The rows without NaN."""
    return rows[~np.isnan(rows).any(axis=1)]


def are_distributions(rows: np.ndarray) -> bool:
    """Whether each row lies in [0, 1], and sums to 1."""
    return bool((np.abs(rows.sum(axis=1) - 1) <= SUM_TOLERANCE).all() and within_unit_range(rows))


def within_unit_range(rows: np.ndarray) -> bool:
    return bool(((rows >= 0) & (rows <= 1 + SUM_TOLERANCE)).all())
