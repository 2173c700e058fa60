"""Rows that go no further than a cut through the network, once their ReLU is known to be dead.

Through a deep network most rows only show that, and the layers in front of the cut cost most. Each
row is bounded by the intervals at the cut, and those that need more are packed and sent on.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple

import jax
import numpy as np
from jax import Array

from spec_jax.threads import Batch, side_by_side
from zono_jax._engine.backward import Rows, swept, swept_to
from zono_jax._engine.graph import Cut, Pass
from zono_jax._engine.pooling import Pool
from zono_jax._engine.rehearsing import is_rehearsal

#: A thread takes at most so many steps in a run, whose last rows leave a step partly empty.
_RUN = 20
#: A bound has to clear the kink by more than rounding will add to it.
_ROOM = 1.01


class _Halfway(NamedTuple):
    """Rows at the cut, along the second axis of arrays for one lane."""

    rows: Rows
    bound: Any
    indices: Batch


@dataclass(frozen=True, kw_only=True)
class Sieve(Pool):
    """A pool for a pass without hulls, whose array a ReLU reads. Only a CPU's host sifts rows."""

    units: Callable[[Any, Any], tuple[Rows, Array]]
    """From the tree and some indices, their rows and a bound to start from."""
    place: int

    @classmethod
    def of(cls, pool: Pool, units: Any, cut: Cut, center: Array) -> Callable[[Any, Any], Array]:
        """What stands for the pool, whose tree has to start with the pass."""
        parts: Any = vars(pool) | {"of_tile": lambda tree, indices: pool.of_tile(tree[0], indices)}
        sieve = cls(**parts, units=units, place=cut.place)
        return lambda tree, wanted: sieve((tree, cut.box, center), wanted)

    def _on_host(self, structure: Any, leaves: list[Any], wanted: np.ndarray) -> np.ndarray:
        size, tiles = self._tiling([x.size for x in leaves if isinstance(x, Batch)], wanted[:1])
        size, bounds = size * tiles, np.full(wanted.shape, np.inf, self.dtype)
        for lane, mask in enumerate(wanted):
            # The stages take one lane's arrays as a batch of one, as a pool's lone tile does.
            own = (Batch(x.arrays[lane, None]) if isinstance(x, Batch) else x for x in leaves)
            tree = jax.tree.unflatten(structure, own)
            indices = np.flatnonzero(mask)[: 1 if is_rehearsal() else None].astype(np.int32)
            # They are even in number, whatever the cores, and so no result depends on those.
            count = min(2 * math.ceil(len(indices) / (2 * _RUN * size)), len(indices) // size)
            runs = np.array_split(indices, max(count, 1))
            side_by_side(partial(self._fill, bounds[lane], tree, size), runs)
        return bounds[:, None]

    def _fill(self, bounds: np.ndarray, tree: Any, size: int, indices: np.ndarray) -> None:
        given, box, center = tree
        backward: Pass = given[0]
        centers = np.ravel(center.arrays if isinstance(center, Batch) else center)
        at_cut = replace(backward, nodes=(box,), sources=((),))
        ends = self.place + 1
        before = replace(backward, nodes=backward.nodes[:ends], sources=backward.sources[:ends])

        def to_the_cut(places: np.ndarray) -> _Halfway:
            self.tell(f"bounding neuron {indices[places[0]] + 1:,} of {len(bounds):,}")
            own = Batch(indices[None, places])
            rows, bound = swept_to(backward, self.place, *self.units(given, own))
            bounds[indices[places]] = found = _of_lane(swept(at_cut, rows, bound)[0])
            is_dead = centers[indices[places]] + _ROOM * found < 0
            is_new = np.diff(places, prepend=-1) > 0
            left = np.flatnonzero(is_new & (~is_dead | is_rehearsal()))
            return _mapped(partial(_taken, places=left), _Halfway(rows, bound, own))

        def from_the_cut(step: _Halfway) -> None:
            bounds[_of_lane(step.indices)] = _of_lane(swept(before, step.rows, step.bound)[0])

        waiting: list[_Halfway] = []
        for places in _steps(len(indices), size):
            waiting.append(to_the_cut(places))
            if sum(len(x.indices) for x in waiting) >= size:
                packed = _mapped(_joined, *waiting)
                from_the_cut(_mapped(lambda x: x[:, :size], packed))
                waiting = [_mapped(lambda x: x[:, size:], packed)]
        for places in _steps(sum(len(x.indices) for x in waiting), size):
            from_the_cut(_mapped(partial(_taken, places=places), _mapped(_joined, *waiting)))


def _steps(count: int, size: int) -> list[np.ndarray]:
    """The places that each step takes. The last of them fills any that are spare."""
    return [np.minimum(np.arange(size) + start, count - 1) for start in range(0, count, size)]


def _taken(x: Any, places: np.ndarray) -> np.ndarray:
    return np.asarray(x).take(places, 1)


def _joined(*xs: np.ndarray) -> np.ndarray:
    return np.concatenate(xs, 1)


def _of_lane(x: Any) -> np.ndarray:
    return np.asarray(x.arrays)[0]


def _mapped(function: Callable[..., np.ndarray], *parts: _Halfway) -> _Halfway:
    """`function` of the arrays that have something for each row. A window is the same for all."""

    def of_leaves(*xs: Any) -> Any:
        return Batch(function(*(x.arrays for x in xs))) if isinstance(xs[0], Batch) else xs[0]

    return jax.tree.map(of_leaves, *parts)  # type: ignore[no-any-return]
