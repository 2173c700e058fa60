"""A time series, with a row for each sample, as windows that a model of signals can take."""

import dataclasses

import numpy as np

from ..._base.errors import InputError
from .dataset import Dataset


def windows(data: Dataset, length: int, source: object) -> Dataset:
    """Windows `[N, length, channels]` that follow one another, each with one label."""
    if data.x.ndim != 2:
        raise InputError(f"{source}: windows are cut from rows of numbers, one for each sample")
    if data.y is not None and data.y.ndim == 2:
        raise InputError(f"{source}: has independent tags, and a window needs one label")
    changes = [] if data.y is None else [int(i) + 1 for i in np.flatnonzero(np.diff(data.y))]
    runs = zip([0, *changes], [*changes, len(data)], strict=True)
    starts = np.concatenate([np.arange(first, end - length + 1, length) for first, end in runs])
    if 2 * len(starts) * length < len(data):
        raise InputError(
            f"{source}: under half of its {len(data):,} rows fill windows of {length} with one "
            "label. The rows must be in time order; if they are, use a shorter --window"
        )
    rule = (
        f"{len(starts):,} of {length} rows each, in the file's order; "
        f"{len(data) - len(starts) * length:,} rows at the end of a label's run fill none"
    )
    channels = data.features or [f"channel {i}" for i in range(data.x.shape[1])]
    return dataclasses.replace(
        data,
        x=data.x[starts[:, None] + np.arange(length)],
        y=None if data.y is None else data.y[starts],
        names=tuple(f"rows {start}–{start + length - 1}" for start in starts),
        rules=data.rules | {"windows": rule},
        features=tuple(f"{name}[{step}]" for step in range(length) for name in channels),
    )
