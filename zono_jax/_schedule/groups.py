"""Large groups of problems of one shape, which are bounded and searched side by side."""

from collections.abc import Sequence

import numpy as np

from zono_jax._schedule import choices, sweeping
from zono_jax._schedule.problems import Problem, by_shape, elsewhere
from zono_jax._schedule.programs import Sweep, starts_of
from zono_jax._schedule.search import Context
from zono_jax._schedule.shelf import Shelf
from zono_jax._schedule.tally import is_firm
from zono_jax._schedule.whole_box import margin_of

#: So many problems of one shape are worth compiling a sweep for.
MANY = 32
#: The lanes of a sweep in float64, which gets few problems.
_RETRY_LANES = 8


class Groups:
    """What they show goes to the tally."""

    def __init__(
        self, context: Context, shelf: Shelf, problems: Sequence[Problem], many: int
    ) -> None:
        self._host, self._model, self._tally, _ = self._context = context
        self._shelf, self._problems, self._many = shelf, problems, many
        self.large = [group for group in by_shape(problems) if len(group) >= many]
        """The indices of the problems in each."""

    def prepare(self) -> None:
        for group in self.large:
            sweep = self._programs(group)
            starts = starts_of(0, [elsewhere(self._problems[group[0]])] * sweep.lanes)
            sweep.prepare(self._model, starts, "restart")

    def bound(self) -> None:
        """Their whole boxes. What is left of a group is swept only if it is still large."""
        if choices.is_heavy(self._model):
            return
        for group in self.large:
            sweep = self._programs(group)
            for first in range(0, len(group), sweep.lanes):
                self._bound(sweep, np.resize(group[first : first + sweep.lanes], sweep.lanes))
        left = ([index for index in group if index in self._tally.unproved] for group in self.large)
        self.large = [group for group in left if len(group) >= self._many]

    def sweep(self, seed: int) -> list[int]:
        """Until a witness is firm. It gives the problems with a witness, the latest first."""
        falsified: list[int] = []
        for group in self.large:
            sweep = self._programs(group)
            for index, last in sweeping.swept(self._context, sweep, self._problems, group, seed):
                self._tally.subproblems += int(last.subproblems)
                if self._tally.note(index, last):
                    falsified.insert(0, index)
                    if is_firm(last):
                        return falsified
        return falsified

    def _bound(self, sweep: Sweep, indices: np.ndarray) -> None:
        problems = [self._problems[i] for i in indices]
        self._host.wait(least := sweep.least_atoms(self._model, starts_of(0, problems)))
        for index, problem, atoms in zip(indices, problems, np.asarray(least), strict=True):
            if (margin := margin_of(atoms, problem)) > 0:
                self._tally.prove(int(index), margin)

    def _programs(self, group: list[int]) -> Sweep:
        lanes = _RETRY_LANES if self._tally.is_retry else choices.sweep_lanes(self._model)
        return self._shelf.for_sweep([self._problems[i] for i in group], lanes)
