"""What is known so far about a union of problems."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np

from zono_jax._schedule.problems import Accept, Decision
from zono_jax._schedule.programs import Progress

#: A witness is firm if it is unsafe by this share of its outputs. It then replays under another
#: library's rounding.
_FIRM = 1e-4


class Stuck(Exception):
    """Nothing can prove the union any more."""


@dataclass
class Tally:
    """The union is verified only once `prove` has been called for each of its problems."""

    unproved: set[int]
    accept: Accept
    margin: float = np.inf
    subproblems: int = 0
    witness: tuple[int, Progress] | None = None
    """The latest that was accepted, with its problem's index."""
    nearest: Progress | None = None
    in_flight: dict[Any, Any] = field(default_factory=dict)
    """The latest state of each search that is under way."""
    stuck: dict[int, Progress] = field(default_factory=dict)
    """The problems with an input whose own bounds prove nothing, each with that input."""
    is_retry: bool = False
    """Whether this is the retry of such problems, which is in vain once one is stuck again."""
    suspect: Progress | None = None
    """In a retry, where the first problem was stuck. That input gets its trial before a search."""

    def prove(self, index: int, margin: Any) -> None:
        self.unproved.discard(index)
        self.stuck.pop(index, None)
        self.margin = min(self.margin, float(margin))

    def note(self, index: int, progress: Progress) -> bool:
        """Takes in a proof or a witness, and says whether there was a witness to accept."""
        if self.nearest is None or progress.excess < self.nearest.excess:
            self.nearest = progress
        if progress.verified:
            self.prove(index, progress.margin)
        elif progress.falsified and self.accept(index, progress.witness, progress.output):
            self.witness = index, progress
            return True
        return False

    def note_stuck(self, index: int, progress: Progress) -> None:
        """No search in this dtype can prove the problem, since no box is smaller than an input."""
        self.stuck[index] = progress
        if self.is_retry:
            raise Stuck

    def note_point(self, index: int, x: np.ndarray, y: np.ndarray, excess: np.ndarray) -> bool:
        """The same for one input and its output, which misses the unsafe ones by `excess`."""
        facts: dict[str, Any] = dict.fromkeys(Progress._fields, np.False_)
        facts |= {"falsified": excess <= 0, "witness": x, "output": y, "excess": excess}
        return self.note(index, Progress(**facts))

    def decision(self, *, is_late: bool) -> Decision:
        nearest = None if self.nearest is None else self.nearest.witness
        facts: dict[str, Any] = {"subproblems": self.subproblems, "nearest": nearest}
        if self.witness is not None:
            index, progress = self.witness
            return Decision("falsified", progress.witness, progress.output, index, **facts)
        if self.unproved:
            least = min((float(x.excess) for x in self.stuck.values()), default=None)
            return Decision("timeout" if is_late else "unknown", stuck_at=least, **facts)
        return Decision("verified", margin=self.margin, **facts)


def is_firm(progress: Progress) -> bool:
    return bool(progress.excess < -_FIRM * np.abs(progress.output).max())
