"""The loop of work that has one state, such as training."""

import collections
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import numpy as np

from .._base.interrupts import raise_if_interrupted, saving
from .devices import allocating
from .ledger import Clock
from .meter import progress, ticking
from .rows import PyTree
from .runner import Runner

#: How many steps the host may run ahead of the devices. Each holds a state's memory.
_AHEAD = 2


class Step(NamedTuple):
    """One that has been taken."""

    number: int
    state: PyTree
    losses: dict[str, Any]


def in_steps(
    runner: Runner,
    advance: Callable[[PyTree, int], tuple[PyTree, dict[str, Any]]],
    first: Step,
    last: int,
    save: Callable[[Step], None],
    *,
    patience: float = 30,
    stops_at: Callable[[int], bool] = lambda number: False,
) -> PyTree:
    """The state after step `last`. `advance(state, number)` gives a step's state and losses.

    It calls `save` when interrupted, as often as a `Clock` of this `patience` says, and after each
    step that it `stops_at`. Only a step with finite losses is saved; any other raises a
    `FloatingPointError`.
    """
    steps = collections.deque([first])

    def keep() -> str:
        save(steps[0])
        return f"The same command resumes from step {steps[0].number}."

    soon, clock = Clock(), Clock(patience)
    bar = progress(last, "training", initial=first.number)
    with allocating("training"), saving(keep), bar, ticking(bar):
        for number in range(first.number + 1, last + 1):
            raise_if_interrupted()
            # The last state is saved sooner, since testing the model may be interrupted.
            is_due = stops_at(number) or (clock if number < last else soon).is_due()
            with runner.timed():
                steps.append(Step(number, *advance(steps[-1].state, number)))
                while len(steps) > 1 + (0 if is_due or number == last else _AHEAD):
                    _check(steps[1])
                    steps.popleft()
            bar.update()
            if is_due:
                save(steps[0])
                clock.restart()
    return steps[0].state


def _check(step: Step) -> None:
    jax.block_until_ready(step.losses or step.state)
    if not np.isfinite(list(step.losses.values())).all():
        raise FloatingPointError(f"training diverged by step {step.number}")
