"""Searches side by side, where a lane takes the next example as soon as its own is done."""

import contextlib
import dataclasses
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from .._base.errors import InputError
from .devices import Team
from .ledger import Clock, Ledger
from .rows import Batch, Form, PyTree, pack, to_host, unpack

Function = Callable[[PyTree, PyTree], PyTree]

#: States are larger than results, so they are saved this many times less often.
_PATIENCE = 5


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
    """The examples that wait for a lane, with first states made two chunks ahead."""

    def __init__(
        self, todo: np.ndarray, batch: Batch, team: Team, begin: Callable[[Any], PyTree], saved: Any
    ) -> None:
        self._todo, self._batch, self._team, self._begin = todo, batch, team, begin
        self._saved, self._taken, self._base = saved, 0, 0
        first = self._pool(0, None)
        self.pools = first, self._pool(team.size, first)

    def deal(self, owner: np.ndarray) -> np.ndarray:
        """Gives each free lane an example, while they last. Returns their rows in `pools`."""
        size = self._team.size
        if self._taken >= self._base + size:
            self._base += size
            self.pools = self.pools[1], self._pool(self._base + size, self.pools[1])
        free = np.flatnonzero(owner < 0)[: len(self._todo) - self._taken]
        places = self._taken + np.arange(len(free))
        source = np.full(size, -1, np.int32)
        source[free], owner[free] = places - self._base, self._todo[places]
        self._taken += len(free)
        return source

    def waiting(self) -> np.ndarray:
        """The examples that have had no lane yet."""
        return self._todo[self._taken :]

    def _pool(self, start: int, filler: PyTree) -> PyTree:
        index = self._todo[start : start + self._team.size]
        if not index.size:
            return filler
        states = self._begin(self._batch.chunk(index, self._team.size))
        return jax.device_put(self._saved.resume(index, states), self._team.whole)


class Paused:
    """The states of searches that an earlier run left halfway."""

    def __init__(self, ledger: Ledger) -> None:
        # Another process would not know of them, and would start its examples afresh.
        self._journal = ledger.journal if jax.process_count() == 1 else None
        self._ledger, self._clock = ledger, Clock(_PATIENCE)
        self._index = np.zeros(0, np.int64)
        self._arrays: dict[str, np.ndarray] = {}
        if self._journal is not None and ledger.resumes:
            for arrays in self._journal.read(ledger.stage, "lanes"):
                self._index, self._arrays = arrays["index"], arrays

    def resume(self, index: np.ndarray, states: PyTree) -> PyTree:
        """The first states of the examples `index`, with any saved state in place of its own."""
        _, here, there = np.intersect1d(index, self._index, return_indices=True)
        if not here.size:
            return states
        leaves = [leaf.copy() for leaf in to_host(states)]
        for leaf, saved in zip(leaves, unpack(self._arrays, leaves), strict=True):
            leaf[here] = saved[there]
        return Form(states).tree(leaves)

    def save(self, owner: np.ndarray, states: PyTree, queue: Queue, *, now: bool = False) -> None:
        """Stores the live lanes, if it is time, with the saved states that still wait for one."""
        if self._journal is None or not (now or self._clock.is_due()) or (owner < 0).all():
            return
        index, leaves = owner[owner >= 0], [leaf[owner >= 0] for leaf in to_host(states)]
        if (kept := np.isin(self._index, queue.waiting())).any():
            index = np.concatenate([index, self._index[kept]])
            pairs = zip(leaves, unpack(self._arrays, leaves), strict=True)
            leaves = [np.concatenate([live, saved[kept]]) for live, saved in pairs]
        self._journal.write(self._ledger.stage, "lanes", pack(index, leaves))
        self._clock.restart()


def run(
    todo: np.ndarray,
    batch: Batch,
    team: Team,
    ledger: Ledger,
    begin: Callable[[Any], PyTree],
    turn: Callable[[PyTree, PyTree, np.ndarray], PyTree],
) -> None:
    """Runs the search of each example in `todo`, and gives its result to the ledger."""
    paused = Paused(ledger)
    queue = Queue(todo, batch, team, begin, paused)
    owner, state = np.full(team.size, -1), jax.device_put(queue.pools[0], team.split)
    # An interruption can come between any two lines, so owners and states change in one step.
    lanes = owner, state
    try:
        while True:
            source = queue.deal(owner)
            if (owner < 0).all():
                return
            state, done, results = turn(queue.pools, state, source)
            lanes = owner.copy(), state
            ended = np.flatnonzero(np.asarray(done) & (owner >= 0))
            ledger.add(owner[ended], results, ended)
            owner[ended] = -1
            paused.save(owner, state, queue)
    except KeyboardInterrupt:
        with contextlib.suppress(InputError):
            paused.save(*lanes, queue, now=True)
        raise
