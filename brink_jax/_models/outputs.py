"""The rule that tells logits from probabilities, and the way from either to logits."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from .._base.errors import InputError

#: Admits probabilities that were rounded to float16, to a few decimals or to 8 bits.
SUM_TOLERANCE = 0.02
_TINY = float(np.finfo(np.float32).tiny)


def check_outputs(outputs: str | None) -> None:
    if outputs not in (None, "logits", "probabilities"):
        raise InputError(f"--outputs is logits or probabilities, not {outputs}.")


def answered(rows: np.ndarray) -> np.ndarray:
    """The rows without NaN."""
    return rows[~np.isnan(rows).any(axis=1)]


def look_like_probabilities(rows: np.ndarray) -> bool:
    """Whether each row is a distribution, or a lone output in [0, 1]."""
    sums_to_one = rows.shape[1] == 1 or (np.abs(rows.sum(axis=1) - 1) <= SUM_TOLERANCE).all()
    return bool(sums_to_one and within_unit_range(rows))


def within_unit_range(rows: np.ndarray) -> bool:
    return bool(((rows >= 0) & (rows <= 1 + SUM_TOLERANCE)).all())


def to_logits(y: Any, outputs: str) -> Any:
    """Logits along the last axis. A lone output speaks for class 1, against class 0."""
    xp: Any = jnp if isinstance(y, jax.Array) else np
    if y.shape[-1] == 1:
        y = xp.concatenate([1 - y if outputs == "probabilities" else xp.zeros_like(y), y], -1)
    # The floor keeps a probability of zero from becoming -inf, and then NaN in a difference.
    return xp.log(xp.maximum(y, _TINY)) if outputs == "probabilities" else y
