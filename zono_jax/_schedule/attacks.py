"""Attacks on a problem's whole box, apart from any search."""

from dataclasses import replace

import numpy as np

from zono_jax._schedule.problems import Problem
from zono_jax._schedule.programs import Programs, State, start_of
from zono_jax._schedule.search import FIRMING_TURNS, Context
from zono_jax._schedule.tally import is_firm


class Attacks:
    """What they find goes to the tally."""

    _state: State

    def __init__(
        self, context: Context, programs: Programs, index: int, problem: Problem, seed: int
    ) -> None:
        self._host, self._model, self._tally, _ = context
        self._programs, self.index, self.problem, self.seed = programs, index, problem, seed
        self.made, self._aims = 0, np.zeros(0, int)
        self.excess = np.inf
        """The least by which an output has missed the unsafe ones."""

    def find_witness(self, attacks: int, clauses: np.ndarray | None = None) -> bool:
        """In so many attacks, on these clauses or on all. A fragile witness gets a few more."""
        count = len(self.problem.limits)
        self._aim(np.arange(count) if clauses is None else np.resize(clauses, count))
        if not any(self._attack() for _ in range(attacks)):
            return False
        for _ in range(FIRMING_TURNS):
            if self._tally.witness is None or is_firm(self._tally.witness[1]):
                break
            self._attack()
        return True

    def _aim(self, aims: np.ndarray) -> None:
        """Some clauses stand in the places of all, so that one program serves."""
        if not np.array_equal(aims, self._aims):
            self._aims, whole = aims, self.problem
            aimed = replace(whole, coefficients=whole.coefficients[aims], limits=whole.limits[aims])
            self._programs.compile("attack", "progress")
            seed = (self.seed + self.made) % 2**31
            self._state = self._programs.init(self._model, start_of(seed, aimed))

    def _attack(self) -> bool:
        self.made += 1
        state = self._programs.attack(self._model, self._state)
        self._state = self._tally.in_flight["attack"] = state
        self._host.wait(state)
        progress = self._programs.progress(self._model, state)
        self.excess = min(self.excess, float(progress.excess))
        return self._tally.note(self.index, progress)
