"""Which boxes of a forest's features no input in an L2 or L1 ball can lead into."""

import numpy as np

from spec_jax import ORDERS
from zono_jax._forests.witnesses import Sources

#: Room for a center and a radius that were rounded to float32, and for the reals between floats.
_SPARE = 2.0**-21


def lengths(moves: np.ndarray, radius: np.ndarray, norm: str) -> np.ndarray:
    """Of a batch of moves, in units of the radius, which may be one for each entry."""
    with np.errstate(all="ignore"):
        shares = np.where(moves == 0, 0, moves / radius)
        return np.linalg.norm(shares.reshape(len(moves), -1), ORDERS[norm], 1)  # type: ignore[no-any-return]


def least_moves(
    sources: Sources,
    residual: tuple[np.ndarray, np.ndarray],
    lower: np.ndarray,
    upper: np.ndarray,
    centers: np.ndarray,
) -> np.ndarray:
    """How far each entry has to move at least, for the features to lie in a batch of boxes.

    `residual` has proved bounds on each feature less its `slope * (x[entry] - center[entry])`.
    """
    lower, upper, least, most = (x.astype(float) for x in (lower, upper, *residual))
    moves, rows = np.zeros((len(centers), centers[0].size)), np.arange(len(centers))[:, None]
    with np.errstate(all="ignore"):
        gaps = np.maximum(lower - most - _SPARE * abs(lower), least - upper - _SPARE * abs(upper))
        needed = (1 - _SPARE) * gaps / np.abs(sources.slope)
    np.maximum.at(moves, (rows, sources.entry), np.where(np.isfinite(needed), needed, 0))
    return np.maximum(moves.reshape(centers.shape) - _SPARE * np.abs(centers), 0)
