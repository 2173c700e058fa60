"""Resuming a loop that has one state, such as training."""

import contextlib
import functools
from typing import Any

import numpy as np

from .._base.errors import InputError
from . import journal
from .fingerprint import fingerprint
from .journal import stage_name
from .ledger import Clock
from .rows import Form, PyTree, as_bytes, to_host


class Snapshot:
    """The latest state of a loop that `inputs` determine, in the running command's journal.

    As a context, it also saves the last state offered when the loop is interrupted.
    """

    def __init__(self, label: str, inputs: Any) -> None:
        self._journal, self._label, self._inputs = journal.current(), label, inputs
        self._clock, self._state = Clock(patience=2.5), None

    def restore(self, first: PyTree) -> PyTree:
        """The saved state, which is shaped like the `first`, or else that."""
        if self._journal is not None and self._journal.knows(self._label):
            for arrays in self._journal.read(self._stage, "state"):
                return Form(first).tree(
                    [
                        arrays[str(i)].view(leaf.dtype).reshape(leaf.shape)
                        for i, leaf in enumerate(to_host(first))
                    ]
                )
        return first

    def offer(self, state: PyTree) -> None:
        """Saves the state if it is time."""
        if self._state is None:
            self._clock.restart()  # The first step has compiled, which is no work to keep.
        self._state = state
        if self._clock.is_due():
            self._save()

    def __enter__(self) -> None:
        pass

    def __exit__(self, kind: type[BaseException] | None, *_: Any) -> None:
        if kind is not None and issubclass(kind, KeyboardInterrupt) and self._state is not None:
            with contextlib.suppress(InputError):
                self._save()

    @functools.cached_property
    def _stage(self) -> str:
        return stage_name(self._label, fingerprint(self._inputs))

    def _save(self) -> None:
        if self._journal is not None:
            leaves: list[np.ndarray] = to_host(self._state)
            arrays = {str(i): as_bytes(leaf) for i, leaf in enumerate(leaves)}
            self._journal.write(self._stage, "state", arrays)
        self._clock.restart()
