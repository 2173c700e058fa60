"""Settles the signs of an array's elements, each by a search of its own.

That is for an output that counts decisions, such as a segmentation's right pixels. No line leads
through a decision, so the count improves only with the intervals in front of it.
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

import jax
import numpy as np
from jax import Array

from spec_jax.threads import cores, side_by_side
from zono_jax._branch.refining import split_bound
from zono_jax._engine import crops, progress
from zono_jax._engine.analysis import Stop
from zono_jax._engine.forms import Value
from zono_jax._engine.graph import Pass
from zono_jax._engine.model import Model
from zono_jax._engine.stages import stage
from zono_jax._engine.tighten import within_reach

#: The subproblems that an open element gets, round by round.
_EFFORTS = 1, 8, 32, 128
#: An element leaves the rounds once it lacks so many times what its last round gained.
_HOPELESS = 4
#: A core searches so many elements side by side.
_LANES = 16


def tighter_outputs(model: Model, stops: Sequence[Stop]) -> Iterator[Pass]:
    """Passes of the output, as more signs are settled right after the last layer of ReLUs."""
    stop = max(stops, key=lambda each: len(each.backward.kinks), default=None)
    if stop is not None and stop.backward.kinks:
        for x in settled(stop.backward):
            yield model.resumed(stop, x).pass_from(model.network.output)


def settled(backward: Pass) -> Iterator[Value]:
    """The pass's array, in ever narrower intervals. It runs outside `jit` and `vmap`.

    The elements that are nearest to having a sign go first.
    """
    x, windows = backward.x, crops.plan(backward)
    bare, tell = replace(backward, x=None), progress.reporter(0, 1)  # type: ignore[arg-type]
    lacking = _lacking(x)
    signs = np.where(lacking == np.ravel(x.upper), 1, -1).astype(lacking.dtype)
    is_hopeful = lacking > 0
    for effort in _EFFORTS:

        def search(indices: np.ndarray, effort: int = effort) -> np.ndarray:
            given: Any = indices.astype(np.int32), signs[indices], bare, np.int32(effort)
            return np.asarray(_bounds(*given, windows=windows))

        order = np.flatnonzero(is_hopeful)[np.argsort(lacking[is_hopeful], kind="stable")]
        for start in range(0, len(order), cores() * _LANES):
            tell(f"searching decision {start + 1:,} of {len(order):,}")
            taken = order[start : start + cores() * _LANES]
            shares = np.resize(taken, (-(-len(taken) // _LANES), _LANES))
            reach = np.full((2, len(signs)), np.inf, signs.dtype)
            reach[(signs[shares] > 0).astype(int), shares] = side_by_side(search, list(shares))
            yield (x := within_reach(x, reach))
        before, lacking = lacking, _lacking(x)
        # The first round only tunes, which says little of what splits would gain.
        is_hopeful = (lacking > 0) & ((lacking < _HOPELESS * (before - lacking)) | (effort == 1))


def _lacking(x: Value) -> np.ndarray:
    """How far each element's nearer end is past zero."""
    return np.minimum(np.ravel(x.upper), -np.ravel(x.lower))


@stage("windows", large=True)
def _bounds(
    indices: Array, signs: Array, backward: Pass, effort: Array, *, windows: crops.Windows | None
) -> Array:
    """How far each element reaches from its center, on the side of its sign."""
    if windows is None:
        size = backward.nodes[-1].radius.size  # type: ignore[union-attr]
        rows = signs[:, None] * jax.nn.one_hot(indices, size, dtype=signs.dtype)
        return split_bound(rows, backward, effort)

    def in_its_crop(index: Array, sign: Array) -> Array:
        crop, row = crops.around(backward, windows, index)
        return split_bound(sign * row, crop, effort)[0]

    return jax.vmap(in_its_crop)(indices, signs)
