"""The course of one problem's search, a turn at a time."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from zono_jax._schedule import trials
from zono_jax._schedule.host import Host
from zono_jax._schedule.problems import Problem
from zono_jax._schedule.programs import Programs, Progress, Start, State
from zono_jax._schedule.tally import Tally, is_firm
from zono_jax._schedule.traced import Traced

#: One turn in so many is an attack from new starts.
ATTACK_EVERY = 32
#: After so many turns, a search of neurons starts again from intervals refined with this effort.
_EFFORTS = {63: 16, 191: 64, 639: 256}
#: That cannot be interrupted, so it is done only within this share of the time limit.
_REFINING_TIME = 1 / 3
#: The attacks after a search has ended without a proof.
LAST_ATTACKS = 4
#: The further turns for a witness that is only just unsafe.
FIRMING_TURNS = 4
#: A step in fewer lanes than these counts as a part of a step.
_FULL_LANES = 64
#: From so many turns on, and at each doubling, a search that has stalled gets a trial.
_FIRST_TRIAL, _FIRST_STAGED_TRIAL = 128, 8

Turns = Iterator[None]
"""It pauses each time that it has given the device work, so that other searches get their turns."""


class Context(NamedTuple):
    """What the searches for one decision share."""

    host: Host
    model: Traced
    tally: Tally
    max_steps: float


class Search:
    """Branch and bound on one problem, with one way to split. What it finds goes to the tally."""

    _state: State
    _progress: Progress

    def __init__(self, context: Context, programs: Programs, index: int, start: Start) -> None:
        self._host, self._model, self._tally, max_steps = context
        self._programs, self._index, self._start = programs, index, start
        self._turns = 0
        self._most_turns = max_steps * max(_FULL_LANES / programs.verifier.lanes, 1)
        self._subproblems = 0
        self.has_witness = False
        self._excess_before = np.inf

    @property
    def is_lost(self) -> bool:
        """Whether it has ended, with no witness, for having given a subproblem up."""
        return bool(self._progress.lost and not self._progress.falsified)

    @property
    def is_stuck(self) -> bool:
        return self._index in self._tally.stuck

    def run(self) -> Turns:
        self._programs.compile("step", "progress")
        if self._index == 0 and self._tally.suspect:
            self._try(self._tally.suspect)
        yield from self._reach(self._programs.init(self._model, self._start))
        yield from self._branch()
        yield from self._attack_once_more()
        yield from self._firm_up()
        if self.is_lost and not self.is_stuck:
            self._try(self._progress)

    def _branch(self) -> Turns:
        while not (self.has_witness or self._progress.exhausted or self._should_give_up()):
            if self._programs.solves and self._progress.solvable and not self._progress.falsified:
                self._state = self._programs.solve(self._model, self._state)
            yield from self._take_turn()

    def _try_if_stalled(self) -> None:
        """An attack that still halves the distance to the unsafe outputs may yet reach them."""
        first = _FIRST_STAGED_TRIAL if self._programs.is_staged else _FIRST_TRIAL
        if self._turns >= first and self._turns.bit_count() == 1:
            before, self._excess_before = self._excess_before, float(self._progress.excess)
            if 2 * self._progress.excess > before:
                self._try(self._progress)

    def _try(self, best: Progress) -> None:
        if trials.is_near(best):
            point = trials.point_of(Problem(*self._start[1:]), best.witness, best.output)
            if trials.fails_search(self._host, self._model, self._programs, point):
                self._tally.note_stuck(self._index, best)

    def _should_give_up(self) -> bool:
        """A search that is lost makes way for its successor, once no fresh start can mend it."""
        makes_way = self._programs.successor is not None and self._turns > max(_EFFORTS)
        return self.is_stuck or self._turns >= self._most_turns or (makes_way and self.is_lost)

    def _attack_once_more(self) -> Turns:
        for _ in range(LAST_ATTACKS):
            if not (self._progress.exhausted and self.is_lost):
                return
            yield from self._attack()

    def _firm_up(self) -> Turns:
        for _ in range(FIRMING_TURNS):
            if not self.has_witness or is_firm(self._progress):
                return
            is_over = self._progress.exhausted and self._progress.lost
            yield from self._attack() if is_over else self._take_turn()

    def _take_turn(self) -> Turns:
        self._turns += 1
        effort = _EFFORTS.get(self._turns) if self._programs.refines else None
        if self._turns % ATTACK_EVERY == 0:
            yield from self._attack()
        elif effort and self._host.share_of_time_spent() <= _REFINING_TIME:
            yield from self._reach(self._programs.refine(self._model, self._state, effort))
        else:
            yield from self._reach(self._programs.step(self._model, self._state))
        self._try_if_stalled()

    def _attack(self) -> Turns:
        return self._reach(self._programs.attack(self._model, self._state))

    def _reach(self, state: State) -> Turns:
        """Pauses while the device computes this state, and then reads it."""
        self._state = self._tally.in_flight[self._index] = state
        yield
        self._host.wait(state)
        del self._tally.in_flight[self._index]
        self._progress = self._programs.progress(self._model, state)
        self._tally.subproblems += int(self._progress.subproblems) - self._subproblems
        self._subproblems = int(self._progress.subproblems)
        self.has_witness = self._tally.note(self._index, self._progress)
