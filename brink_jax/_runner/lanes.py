"""Searches side by side, where a lane takes the next example as soon as its own is done."""

import collections
import dataclasses
import functools
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from .devices import DeviceGroup
from .journal import Arrays
from .ledger import Ledger, Round
from .rows import Batch, Form, PyTree, pack, to_host, unpack

Function = Callable[[PyTree, PyTree], PyTree]


@dataclasses.dataclass(frozen=True)
class Search:
    """The arguments of `Runner.lanes`."""

    init: Function
    step: Function
    result: Function
    steps: int

    def once(self, shared: PyTree, example: PyTree) -> tuple[PyTree, PyTree]:
        """A result and a state, whose trace stands for the whole search."""
        state = self.init(shared, example)
        return self.result(shared, state), self.step(shared, state)

    def turn(
        self, whole: tuple[PyTree, PyTree], split: tuple[PyTree, jax.Array]
    ) -> tuple[PyTree, jax.Array, PyTree]:
        """Lane i takes row `source[i]` of the two pools, unless that is negative. All advance."""
        (shared, pools), (state, source) = whole, split

        def refill(old: jax.Array, *new: jax.Array) -> jax.Array:
            return jax.vmap(jax.lax.select)(source >= 0, jnp.concatenate(new)[source], old)

        state = jax.vmap(self._advance, (None, 0))(shared, jax.tree.map(refill, state, *pools))
        return state, state.done, jax.vmap(self.result, (None, 0))(shared, state)

    def _advance(self, shared: PyTree, state: PyTree) -> PyTree:
        if self.steps == 1:
            after = self.step(shared, state)
            return jax.tree.map(lambda a, b: jax.lax.select(state.done, a, b), state, after)
        return jax.lax.while_loop(
            lambda carry: (carry[0] < self.steps) & ~carry[1].done,
            lambda carry: (carry[0] + 1, self.step(shared, carry[1])),
            (0, state),
        )[1]


class Queue:
    """The examples that wait for a lane, with first states made two chunks ahead.

    `saved` has the states of searches that an earlier run left halfway.
    """

    def __init__(
        self,
        todo: np.ndarray,
        batch: Batch,
        group: DeviceGroup,
        begin: Callable[[Any], PyTree],
        saved: Arrays,
    ) -> None:
        self._todo, self._batch, self._group, self._begin = todo, batch, group, begin
        self._saved, self._taken, self._base = saved, 0, 0
        first = self._pool(0, None)
        self.pools = first, self._pool(group.size, first)

    def deal(self, owner: np.ndarray) -> np.ndarray:
        """Gives each free lane an example, while they last. Returns their rows in `pools`."""
        size = self._group.size
        if self._taken >= self._base + size:
            self._base += size
            self.pools = self.pools[1], self._pool(self._base + size, self.pools[1])
        free = np.flatnonzero(owner < 0)[: len(self._todo) - self._taken]
        places = self._taken + np.arange(len(free))
        source = np.full(size, -1, np.int32)
        source[free], owner[free] = places - self._base, self._todo[places]
        self._taken += len(free)
        return source

    def packed(self, crews: list[tuple[np.ndarray, PyTree]]) -> Arrays:
        """The states of the live lanes, and those saved earlier for other examples."""
        live = [[x[owner >= 0] for x in (owner, *to_host(states))] for owner, states in crews]
        index, *leaves = map(np.concatenate, zip(*live, strict=True))
        if (kept := np.isin(self._saved["index"], np.setdiff1d(self._todo, index))).any():
            index = np.concatenate([index, self._saved["index"][kept]])
            pairs = zip(leaves, unpack(self._saved, leaves), strict=True)
            leaves = [np.concatenate([leaf, saved[kept]]) for leaf, saved in pairs]
        return pack(index, leaves)

    def _pool(self, start: int, filler: PyTree) -> PyTree:
        index = self._todo[start : start + self._group.size]
        if not index.size:
            return filler
        states = self._begin(self._batch.chunk(index, self._group.size))
        _, here, there = np.intersect1d(index, self._saved["index"], return_indices=True)
        if here.size:
            leaves = [leaf.copy() for leaf in to_host(states)]
            for leaf, saved in zip(leaves, unpack(self._saved, leaves), strict=True):
                leaf[here] = saved[there]
            states = Form(states).tree(leaves)
        return jax.device_put(states, self._group.whole)


def in_lanes(
    queue: Queue,
    group: DeviceGroup,
    ledger: Ledger,
    turn: Callable[[PyTree, PyTree, np.ndarray], PyTree],
    crews: int,
) -> Iterator[Round]:
    """Runs the search of each example in the queue.

    A crew is the group's lanes with a state of their own. Several take turns side by side, each in
    a thread, and are refilled in a fixed order.
    """
    owners = np.full((crews, group.size), -1)
    first = jax.device_put(queue.pools[0], group.split)
    settled = dict.fromkeys(range(crews), (owners[0].copy(), first))
    running: collections.deque[tuple[int, Callable[[], PyTree]]] = collections.deque()
    with ThreadPoolExecutor(crews) as pool:

        def start(crew: int) -> None:
            source = queue.deal(owners[crew])
            work = functools.partial(turn, queue.pools, settled[crew][1], source)
            if (owners[crew] >= 0).any():
                running.append((crew, pool.submit(work).result if crews > 1 else work))

        for crew in range(crews):
            start(crew)
        while running:
            crew, wait = running.popleft()
            (state, done, results), owner = wait(), owners[crew]
            settled[crew] = owner.copy(), state
            # An interruption can come between any two lines, so owners and states change at once.
            ledger.halfway = functools.partial(queue.packed, list(settled.values()))
            ended = np.flatnonzero(np.asarray(done) & (owner >= 0))
            yield owner[ended], results, ended
            owner[ended] = -1
            start(crew)
