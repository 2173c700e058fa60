"""Runs a function of one example on many."""

import contextlib
import functools
import os
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.stages import Traced

from .._base.atomic import check_writable
from . import hosts, journal
from .cache import healing, keep_programs
from .contents import OnHost, contents_of
from .devices import DeviceGroup, allocating, assemble, at_once
from .fingerprint import callbacks_of, fingerprint
from .lanes import Function, Queue, Search, in_lanes
from .ledger import Identity, Ledger, Round, in_turn
from .meter import waiting
from .recent import compiled
from .relay import is_call
from .rows import Batch, PyTree, to_host
from .stopwatch import compile_seconds


def input_keys(seed: int, count: int) -> jax.Array:
    """A key for each input, from its index alone, so that no result depends on the chunks."""
    return jax.vmap(jax.random.fold_in, (None, 0))(jax.random.key(seed), jnp.arange(count))


class Runner:
    """Runs a function of one example on many: in chunks, on all devices, and resumably.

    Throughout, `shared` is a pytree of arrays that every example sees, such as a model, and
    `batch` is a pytree whose arrays have a row for each example. Results are NumPy arrays with a
    row for each example. Under `jax.distributed`, every process makes the same calls with the
    same arguments, computes its share, and gets all results.

    Args:
        folder: Where finished work is kept. A later call reuses it only if its function, as JAX
            traces it, and all its arrays are the same. Nothing in the folder is ever removed.
        tag: Stands for code outside JAX, such as a black box, whose changes no trace shows. With a
            folder, a function that calls such code needs one. Change it when that code changes.
        devices: The local devices to use; by default all.
        memory: The bytes that a chunk may take on a device; by default what the device has.
        progress: Whether long work shows a bar on standard error.
        cache: Whether to give JAX a folder for compiled programs, if it has none.

    Attributes:
        seconds: The time spent in compiled work so far.
        compile_seconds: The time spent tracing and compiling.
    """

    def __init__(
        self,
        folder: str | os.PathLike[str] | None = None,
        *,
        tag: str | None = None,
        devices: Sequence[Any] | None = None,
        memory: int | None = None,
        progress: bool = True,
        cache: bool = True,
    ) -> None:
        self.seconds = 0.0
        self.compile_seconds = 0.0
        self._lock, self._running, self._since = threading.Lock(), 0, 0.0
        self._devices = list(jax.local_devices() if devices is None else devices)
        if not self._devices or (memory is not None and memory < 1):
            raise ValueError("a runner needs a device at least, and some memory")
        self._memory, self._progress = memory, progress
        self._journal, self._has_folder, self._tag = journal.current(), folder is not None, tag
        if folder is not None:
            path = Path(folder).absolute()
            if hosts.is_first():
                check_writable(path / "stage")
            self._journal = journal.Journal(lambda _: path)
        if cache:
            keep_programs()

    @property
    def timing(self) -> dict[str, float]:
        """The two times, as a summary names them."""
        return {"seconds": self.seconds, "compile_seconds": self.compile_seconds}

    @contextlib.contextmanager
    def timed(self) -> Iterator[None]:
        """Adds to the two times, for work that compiles as it goes."""
        start, before = time.perf_counter(), compile_seconds()
        yield
        compiling = compile_seconds() - before
        self.compile_seconds += compiling
        self.seconds += time.perf_counter() - start - compiling

    def jit(self, function: Callable[..., PyTree]) -> Callable[..., PyTree]:
        """Like `jax.jit`, on one device, but timed. Each call waits for its result."""
        programs: dict[Any, Any] = {}

        def call(*args: PyTree) -> PyTree:
            leaves, structure = jax.tree.flatten(args)
            signature = (structure, tuple(map(jax.typeof, leaves)))
            if signature not in programs:
                with self._compiling():
                    programs[signature] = jax.jit(function).lower(*args).compile()
            with allocating("running a step"):
                return self._run(programs[signature], *args)

        return call

    def map(
        self,
        function: Function,
        shared: PyTree,
        batch: PyTree,
        *,
        chunk: int = 256,
        label: str = "running",
    ) -> PyTree:
        """`function(shared, example)` for each example.

        A device takes at most `chunk` examples at a time, and fewer if those do not fit. `label`
        names the work in the progress bar and in the folder.
        """
        examples = Batch(batch)

        def build(group: DeviceGroup) -> tuple[Any]:
            return (compiled(trace_map(function, shared, examples, group), group),)

        def rounds(todo: np.ndarray) -> Iterator[Round]:
            group, (program,) = self._assemble(shared, examples, chunk, build)
            run = functools.partial(self._run, program, jax.device_put(shared, group.whole))
            ledger.start()
            return in_turn(todo, group.size, lambda index: run(examples.chunk(index, group.size)))

        ledger = self._ledger(lambda *args: (function(*args), ()), shared, examples, label)
        return ledger.run(rounds)

    def lanes(
        self,
        init: Function,
        step: Function,
        result: Function,
        shared: PyTree,
        batch: PyTree,
        *,
        lanes: int = 64,
        label: str = "searching",
        steps: int = 1,
    ) -> PyTree:
        """A search for each example, in lanes that take a new example when theirs is done.

        `init(shared, example)` gives a state with a boolean `done`, `step(shared, state)` the
        next one, and `result(shared, state)` the answer. A program has at most `lanes` lanes,
        which are refilled every `steps` steps, and a CPU runs a few side by side. Searches that are
        under way are saved too.
        """
        if steps < 1:
            raise ValueError(f"cannot refill lanes every {steps} steps")
        examples, search = Batch(batch), Search(init, step, result, steps)
        is_shareable = False

        def build(group: DeviceGroup) -> tuple[Any, Any]:
            nonlocal is_shareable
            begin = trace_map(init, shared, examples, group)
            turn = trace_turn(search, shared, begin, group)
            is_shareable = _bears_threads(turn, shared)
            return compiled(begin, group), compiled(turn, group)

        def rounds(todo: np.ndarray) -> Iterator[Round]:
            group, (begin, turn) = self._assemble(shared, examples, lanes, build)
            placed = jax.device_put(shared, group.whole)
            ledger.start()
            first = functools.partial(self._run, begin, placed)
            queue = Queue(todo, examples, group, first, ledger.saved_halfway())
            crews = at_once(turn, group, self._memory) if is_shareable else 1

            def advance(pools: PyTree, *split: PyTree) -> PyTree:
                return self._run(turn, (placed, pools), split)

            return in_lanes(queue, group, ledger, advance, min(crews, -(-len(todo) // group.size)))

        ledger = self._ledger(search.once, shared, examples, label)
        return ledger.run(rounds)

    def on_host(
        self,
        function: Callable[[PyTree, PyTree], Iterator[tuple[int, PyTree]]],
        shared: Any,
        batch: PyTree,
        like: PyTree,
        *,
        label: str = "running",
    ) -> PyTree:
        """For work in Python: `function(shared, some)` yields each place in `some`, and its result.

        A result has the form and the types of `like`. Saved work is filed under all that `shared`
        holds.
        """
        examples = Batch(batch)

        def identify() -> Identity:
            digest = fingerprint(examples.leaves, self._tag)
            return Identity(digest, fingerprint(digest, contents_of(shared)), like)

        def rounds(todo: np.ndarray) -> Iterator[Round]:
            ledger.start()
            start, some = time.perf_counter(), examples.chunk(todo, len(todo))
            for i, result in function(shared, examples.form.tree(some)):
                now = time.perf_counter()
                self.seconds, start = self.seconds + now - start, now
                row = jax.tree.map(lambda x, form: np.asarray(x, form.dtype)[None], result, like)
                yield todo[i : i + 1], row, np.zeros(1, int)

        ledger = Ledger(
            examples.count, label, self._journal, identify, stopwatch=self, show=self._progress
        )
        if self._journal is not None:
            ledger.identify()  # Now, before the calls change what the model holds.
        return ledger.run(rounds)

    def _ledger(self, once: Function, shared: PyTree, examples: Batch, label: str) -> Ledger:
        def identify() -> Identity:
            # A new function each time, since a trace is cached on the function's identity.
            trace = jax.make_jaxpr(lambda *args: once(*args), return_shape=True)
            with self._compiling():
                traced, (like, _) = trace(shared, examples.example(0))
            if self._has_folder and self._tag is None and callbacks_of(traced):
                raise ValueError(
                    "this function calls code outside JAX, so saved work could be from another "
                    "version of it; name this one with Runner(folder, tag=...)"
                )
            inputs = to_host(shared), examples.leaves, self._tag
            return Identity.of(traced, *inputs, like=like, is_tagged=self._tag is not None)

        ledger = Ledger(
            examples.count, label, self._journal, identify, stopwatch=self, show=self._progress
        )
        if self._has_folder:
            ledger.keep_everything()
        elif self._journal is not None and not all(box.digest for box in _on_host(shared)):
            ledger.identify()  # Now, before the calls change what a black box holds.
        return ledger

    def _assemble(
        self, shared: PyTree, examples: Batch, limit: int, build: Callable[[DeviceGroup], Any]
    ) -> tuple[DeviceGroup, Any]:
        if limit < 1:
            raise ValueError(f"cannot work on {limit} examples at a time")
        # Several devices would call a black box from several threads at once.
        devices = self._devices[:1] if _on_host(shared) else self._devices
        with self._compiling():
            return assemble(devices, examples.count, limit, self._memory, build)

    @contextlib.contextmanager
    def _compiling(self) -> Iterator[None]:
        start = time.perf_counter()
        with healing(), waiting("compiling", show=self._progress and hosts.is_first()):
            yield
        self.compile_seconds += time.perf_counter() - start

    def _run(self, program: Any, *args: PyTree) -> PyTree:
        self._count_running(1)
        try:
            return jax.block_until_ready(program(*args))
        finally:
            self._count_running(-1)

    def _count_running(self, change: int) -> None:
        """A second counts once, however many programs run in it."""
        with self._lock:
            now = time.perf_counter()
            self.seconds += (now - self._since) * (self._running > 0)
            self._running, self._since = self._running + change, now


def _on_host(tree: PyTree) -> list[OnHost]:
    parts = jax.tree.leaves(tree, is_leaf=lambda part: isinstance(part, OnHost))
    return [part for part in parts if isinstance(part, OnHost)]


def _bears_threads(traced: Traced, shared: PyTree) -> bool:
    """Whether all that it calls outside JAX are black boxes with a digest, between its legs."""
    calls, boxes = len(callbacks_of(traced.jaxpr)), _on_host(shared)
    are_known = bool(boxes) and all(box.digest for box in boxes)
    return calls == are_known * sum(map(is_call, traced.jaxpr.eqns)) and not traced.jaxpr.effects


def trace_map(function: Function, shared: PyTree, examples: Batch, group: DeviceGroup) -> Traced:
    """`function` on a chunk of examples, which the group's devices share."""

    def mapped(shared: PyTree, leaves: list[jax.Array]) -> PyTree:
        return jax.vmap(function, (None, 0))(shared, examples.form.tree(leaves))

    chunk = [
        jax.ShapeDtypeStruct((group.size, *x.shape[1:]), jax.dtypes.canonicalize_dtype(x.dtype))
        for x in examples.leaves
    ]
    return group.jit(mapped).trace(shared, chunk)


def trace_turn(search: Search, shared: PyTree, begin: Traced, group: DeviceGroup) -> Traced:
    """A turn of the group's lanes, on states like those that `begin` gives."""
    state = jax.tree.map(lambda x: jax.ShapeDtypeStruct(x.shape, x.dtype), begin.out_info)
    source = jax.ShapeDtypeStruct((group.size,), np.int32)
    return group.jit(search.turn).trace((shared, (state, state)), (state, source))
