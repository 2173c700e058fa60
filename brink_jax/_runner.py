"""Feeds one-example functions in chunks of a fixed size, so that each compiles once."""

import functools
import time
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from tqdm import tqdm

PyTree = Any


def input_keys(seed: int, count: int) -> jax.Array:
    """A key for each input, from its index alone, so that no result depends on the chunks."""
    return jax.vmap(jax.random.fold_in, (None, 0))(jax.random.key(seed), jnp.arange(count))


def progress(total: int, label: str, *, initial: int = 0) -> tqdm:
    """A bar on standard error, with the time left, which shows only if the work takes a while."""
    return tqdm(total=total, desc=label, initial=initial, delay=2, mininterval=1, leave=False)


class Runner:
    """Runs compiled work, and keeps the time of compiling apart from that of running.

    Throughout, `shared` is a pytree of arrays that every example sees, such as a model, and
    `batch` is a pytree whose arrays have a row for each example. Results are NumPy arrays with a
    row for each example.
    """

    def __init__(self) -> None:
        self.seconds = 0.0
        self.compile_seconds = 0.0

    @property
    def timing(self) -> dict[str, float]:
        """The two times, as a summary names them."""
        return {"seconds": self.seconds, "compile_seconds": self.compile_seconds}

    def jit(self, function: Callable[..., PyTree]) -> Callable[..., PyTree]:
        """Like `jax.jit`, but timed. Each call waits for its result."""
        programs: dict[Any, Any] = {}

        def call(*args: PyTree) -> PyTree:
            leaves, structure = jax.tree.flatten(args)
            signature = (structure, tuple(map(jax.typeof, leaves)))
            if signature not in programs:
                start = time.perf_counter()
                programs[signature] = jax.jit(function).lower(*args).compile()
                self.compile_seconds += time.perf_counter() - start
            start = time.perf_counter()
            result = jax.block_until_ready(programs[signature](*args))
            self.seconds += time.perf_counter() - start
            return result

        return call

    def map(
        self,
        function: Callable[[PyTree, PyTree], PyTree],
        shared: PyTree,
        batch: PyTree,
        *,
        chunk: int,
        label: str,
    ) -> PyTree:
        """`function(shared, example)` for each example, at most `chunk` at a time."""
        rows = _Rows(batch, chunk)
        compiled, shared = self.jit(jax.vmap(function, (None, 0))), jax.device_put(shared)
        with progress(rows.count, label) as bar:
            for start in range(0, rows.count, rows.width):
                index = np.arange(start, min(start + rows.width, rows.count))
                rows.store(index, compiled(shared, rows.chunk(start)), index - start)
                bar.update(len(index))
        return rows.results

    def lanes(
        self,
        init: Callable[[PyTree, PyTree], PyTree],
        step: Callable[[PyTree, PyTree], PyTree],
        result: Callable[[PyTree, PyTree], PyTree],
        shared: PyTree,
        batch: PyTree,
        *,
        lanes: int,
        label: str,
        steps: int = 1,
    ) -> PyTree:
        """A search for each example, in `lanes` that take a new example when theirs is done.

        `init(shared, example)` gives a state with a boolean `done`, `step(shared, state)` the
        next one, and `result(shared, state)` the answer. Lanes are refilled every `steps` steps.
        """
        rows = _Rows(batch, lanes)
        begin, finish = (self.jit(jax.vmap(f, (None, 0))) for f in (init, result))
        advance = self.jit(jax.vmap(functools.partial(_advance, step, steps), (None, 0)))
        refill, shared = self.jit(_refill), jax.device_put(shared)

        state = waiting = begin(shared, rows.chunk(0))
        owner, taken = np.arange(rows.width), rows.width
        with progress(rows.count, label) as bar:
            while (owner >= 0).any():
                state = advance(shared, state)
                ended = np.flatnonzero(np.asarray(state.done) & (owner >= 0))
                if ended.size:
                    rows.store(owner[ended], finish(shared, state), ended)
                    owner[ended] = -1
                bar.update(ended.size)
                while ended.size and taken < rows.count:
                    first = taken % rows.width
                    if first == 0:
                        waiting = begin(shared, rows.chunk(taken))
                    n = min(ended.size, rows.width - first, rows.count - taken)
                    source = np.full(rows.width, -1, np.int32)
                    source[ended[:n]] = first + np.arange(n)
                    owner[ended[:n]] = taken + np.arange(n)
                    state = refill(state, waiting, source)
                    ended, taken = ended[n:], taken + n
        return rows.results


class _Rows:
    """Cuts a batch into chunks of one width, and gathers the results."""

    def __init__(self, batch: PyTree, limit: int) -> None:
        counts = {len(leaf) for leaf in jax.tree.leaves(batch)}
        if len(counts) != 1 or 0 in counts or limit < 1:
            raise ValueError(f"cannot cut arrays of {sorted(counts)} rows into chunks of {limit}")
        (self.count,) = counts
        # As many chunks as the limit asks for, but evenly filled, so that little is padding.
        self.width = -(-self.count // -(-self.count // limit))
        self.batch = batch
        self.results: PyTree = None

    def chunk(self, start: int) -> PyTree:
        index = np.minimum(np.arange(start, start + self.width), self.count - 1)
        return jax.tree.map(lambda leaf: leaf[index], self.batch)

    def store(self, index: np.ndarray, chunk: PyTree, positions: np.ndarray) -> None:
        if self.results is None:
            self.results = jax.tree.map(
                lambda leaf: np.empty((self.count, *leaf.shape[1:]), leaf.dtype), chunk
            )
        for whole, part in zip(jax.tree.leaves(self.results), jax.tree.leaves(chunk), strict=True):
            whole[index] = np.asarray(part)[positions]


def _advance(
    step: Callable[[PyTree, PyTree], PyTree], steps: int, shared: PyTree, state: PyTree
) -> PyTree:
    return jax.lax.while_loop(
        lambda carry: (carry[0] < steps) & ~carry[1].done,
        lambda carry: (carry[0] + 1, step(shared, carry[1])),
        (0, state),
    )[1]


def _refill(state: PyTree, waiting: PyTree, source: jax.Array) -> PyTree:
    """Lane i takes row `source[i]` of `waiting`, unless that is negative."""
    choose = jax.vmap(jax.lax.select)
    return jax.tree.map(lambda old, new: choose(source >= 0, new[source], old), state, waiting)
