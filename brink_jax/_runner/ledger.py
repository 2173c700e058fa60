"""The loop of a stage of a run, which knows what is done: here, on other hosts or on disk."""

import contextlib
import functools
import sys
import time
import uuid
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import jax
import numpy as np
from tqdm import tqdm

from .._base.errors import InputError
from .._base.interrupts import raise_if_interrupted, saving
from . import hosts
from .contents import contents_of
from .devices import allocating
from .fingerprint import callbacks_of, fingerprint
from .journal import Arrays, Journal, decode, encode, stage_name
from .meter import progress
from .rows import PyTree, pack, unpack

#: The least and the most seconds between two saves. Between them it is 1% of the time so far.
INTERVAL = (2.0, 60.0)
#: States are larger than results, so they are saved this many times less often.
_PATIENCE = 5

Round = tuple[np.ndarray, PyTree, np.ndarray]
"""Examples that have ended, the results of a chunk, and the row of each example in those."""


class Identity(NamedTuple):
    """Of a stage: all hosts share its `digest`, and the journal files it under `key`."""

    digest: str
    key: str
    #: The shapes of one example's result.
    like: PyTree

    @classmethod
    def of(cls, traced: Any, *inputs: Any, like: PyTree, is_tagged: bool = False) -> "Identity":
        """Code outside JAX counts by its contents, unless a tag among the inputs stands for it."""
        key = digest = fingerprint(traced, *inputs)
        if not is_tagged and (callbacks := callbacks_of(traced)):
            key = fingerprint(digest, contents_of(callbacks))
        return cls(digest, key, like)


class Clock:
    """Says when it is time to save."""

    def __init__(self, patience: float = 1) -> None:
        self._start = self._last = time.monotonic()
        self._patience = patience

    def is_due(self) -> bool:
        """Whether the work since `restart` is worth a file."""
        least, most = INTERVAL
        now = time.monotonic()
        wait = self._patience * least
        return now - self._last >= min(max(wait, (now - self._start) / 100), most)

    def restart(self) -> None:
        """To be called after a save."""
        self._last = time.monotonic()


class Ledger:
    """Gathers a row of results for each example.

    `identify` takes a trace, so it is called only when there is something to save, to restore or
    to send. The `seconds` of the `stopwatch` are saved and restored with the rows, so that rates
    hold for a resumed run.
    """

    def __init__(
        self,
        count: int,
        label: str,
        journal: Journal | None,
        identify: Callable[[], Identity],
        *,
        stopwatch: Any,
        show: bool,
    ) -> None:
        self._stopwatch, self._seconds = stopwatch, stopwatch.seconds
        self._journal = journal if hosts.is_first() else None
        self._count, self._label, self._show = count, label, show and hosts.is_first()
        self.identify = functools.cache(identify)
        self._done = np.zeros(count, bool)
        self._leaves: list[np.ndarray] = []
        self._structure: Any = None
        self._fresh: list[np.ndarray] = []
        self._clock, self._is_kept = Clock(), False
        self._bar: tqdm | None = None
        self._halfway_clock = Clock(_PATIENCE)
        #: Packs the states of the searches that are under way, if there are any.
        self.halfway: Callable[[], Arrays] | None = None

    def keep_everything(self) -> None:
        """Saves the results however quickly they come. Otherwise a short stage leaves no file."""
        self.identify()
        self._is_kept = True

    def run(self, rounds: Callable[[np.ndarray], Iterator[Round]]) -> PyTree:
        """The rows of all examples. `rounds` gets those that fall to this process, if any do."""
        with allocating(self._label), hosts.together(), saving(self._save_all):
            self._restore()
            todo = np.flatnonzero(~self._done)[jax.process_index() :: jax.process_count()]
            try:
                for ended in rounds(todo) if todo.size else ():
                    raise_if_interrupted()
                    self._add(*ended)
                if jax.process_count() > 1 or self._is_kept:
                    while not self._share(finished=True):
                        pass
            except Exception:
                # A run that fails within moments leaves nothing in the way of its correction.
                if self._is_kept:
                    with contextlib.suppress(InputError):
                        self._save()
                raise
            finally:
                if self._bar is not None:
                    self._bar.close()
        assert self._done.all()
        return self._structure.unflatten(self._leaves)

    def start(self) -> tqdm:
        """To be called once the programs are compiled, so that the estimate of time is right."""
        done = int(self._done.sum())
        self._bar = progress(self._count, self._label, initial=done, show=self._show)
        self._clock = Clock()
        return self._bar

    def saved_halfway(self) -> Arrays:
        """What `halfway` last gave an earlier run."""
        # Another process would not know of them, and would start its examples afresh.
        if self._journal is not None and self._is_kept and jax.process_count() == 1:
            for arrays in self._journal.read(self._stage, "lanes"):
                return arrays
        return pack(np.zeros(0, np.int64), [])

    @property
    def _stage(self) -> str:
        return stage_name(self._label, self.identify().key)

    def _add(self, index: np.ndarray, chunk: PyTree, positions: np.ndarray) -> None:
        if index.size:
            leaves, structure = jax.tree.flatten(chunk)
            rows = [np.asarray(leaf)[positions] for leaf in leaves]
            self._allocate(structure, rows, skip=1)
            self._fill(index, rows)
        if self._bar is not None:
            self._bar.update(index.size)
        if self._clock.is_due():
            self._share(finished=False)
        if self._halfway_clock.is_due():
            self._save_halfway()

    def _allocate(self, structure: Any, leaves: list[Any], *, skip: int) -> None:
        if self._structure is None:
            self._leaves = [np.empty((self._count, *x.shape[skip:]), x.dtype) for x in leaves]
            self._structure = structure

    def _fill(self, index: np.ndarray, rows: list[np.ndarray]) -> None:
        for whole, part in zip(self._leaves, rows, strict=True):
            whole[index] = part
        self._done[index] = True
        self._fresh.append(index)

    def _pack(self, indices: list[np.ndarray]) -> Arrays:
        index = np.concatenate([np.zeros(0, np.int64), *indices])
        return pack(index, [leaf[index] for leaf in self._leaves])

    def _unpack(self, arrays: Arrays) -> int:
        if count := len(index := arrays["index"]):
            leaves, structure = jax.tree.flatten(self.identify().like)
            self._allocate(structure, leaves, skip=0)
            self._fill(index, unpack(arrays, self._leaves))
        return count

    def _restore(self) -> None:
        if self._journal is not None and self._journal.knows(self._label):
            self._is_kept = True
            for arrays in self._journal.read(self._stage, "rows-*"):
                self._unpack(arrays)
                self._stopwatch.seconds += float(arrays["seconds"])
            self._seconds = self._stopwatch.seconds
            if self._show and (done := self._done.sum()):
                print(f"{self._label}: {done:,} of {self._count:,} were saved", file=sys.stderr)
        if jax.process_count() > 1:
            if len(set(hosts.exchange(self.identify().digest.encode()))) > 1:
                raise InputError(
                    f"the processes disagree on what they are {self._label}; give each the same "
                    "files, settings, versions and kind of device"
                )
            saved = hosts.exchange(encode(self._pack(self._fresh)))[hosts.first()]
            self._unpack(decode(saved))
        self._fresh.clear()

    def _share(self, *, finished: bool) -> bool:
        """Swaps and saves the fresh results. True once every process has finished."""
        if jax.process_count() > 1:
            mine = encode(self._pack(self._fresh) | {"finished": finished})
            for process, message in enumerate(hosts.exchange(mine)):
                if process != jax.process_index():
                    arrays = decode(message)
                    finished &= bool(arrays["finished"])
                    count = self._unpack(arrays)
                    if self._bar is not None:
                        self._bar.update(count)
        self._save()
        self._clock.restart()
        return finished

    def _save(self) -> None:
        if self._journal is not None and self._fresh:
            seconds = np.array(self._stopwatch.seconds - self._seconds)
            arrays = self._pack(self._fresh) | {"seconds": seconds}
            self._journal.write(self._stage, f"rows-{uuid.uuid4().hex}", arrays)
            self._is_kept, self._seconds = True, self._stopwatch.seconds
        self._fresh.clear()

    def _save_halfway(self) -> None:
        if self._journal and self.halfway and jax.process_count() == 1 and not self._done.all():
            self._journal.write(self._stage, "lanes", self.halfway())
        self._halfway_clock.restart()

    def _save_all(self) -> None:
        self._save()
        self._save_halfway()


def in_turn(todo: np.ndarray, size: int, work: Callable[[np.ndarray], PyTree]) -> Iterator[Round]:
    """Gives `work` the examples, `size` at a time. Its results may end in rows of padding."""
    for first in range(0, len(todo), size):
        index = todo[first : first + size]
        yield index, work(index), np.arange(len(index))
