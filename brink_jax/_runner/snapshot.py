"""Resuming work that has one state, such as training, or one result."""

import functools
from collections.abc import Callable
from typing import Any

from .._base.interrupts import raise_if_interrupted
from . import journal
from .fingerprint import fingerprint, our_code
from .journal import Arrays, stage_name
from .rows import Form, PyTree, as_bytes, to_host


class Snapshot:
    """The latest state of a loop that `inputs` determine, in the running command's journal."""

    def __init__(self, label: str, inputs: Any) -> None:
        self._journal, self._label, self._inputs = journal.current(), label, inputs

    def restore(self, first: PyTree) -> PyTree:
        """The saved state, which is shaped like the `first`, or else that."""
        if self._journal is not None and self._journal.knows(self._label):
            for arrays in self._journal.read(self._stage, "state"):
                like = enumerate(to_host(first))
                leaves = [arrays[str(i)].view(x.dtype).reshape(x.shape) for i, x in like]
                return Form(first).tree(leaves)
        return first

    def save(self, state: PyTree) -> None:
        """It replaces the one before."""
        if self._journal is not None:
            arrays = {str(i): as_bytes(leaf) for i, leaf in enumerate(to_host(state))}
            self._journal.write(self._stage, "state", arrays)

    @functools.cached_property
    def _stage(self) -> str:
        return stage_name(self._label, fingerprint(self._inputs))


def once(label: str, inputs: Any, work: Callable[[], Arrays]) -> Arrays:
    """What `work` returns, or what it returned to an interrupted run with the same `inputs`."""
    if (book := journal.current()) is None:
        return work()
    stage = stage_name(label, fingerprint(inputs, our_code()))
    for arrays in book.read(stage, "result"):
        return arrays
    arrays = work()
    raise_if_interrupted()
    book.write(stage, "result", arrays)
    return arrays
