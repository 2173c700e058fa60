"""Short searches of many problems side by side. A lane whose search ends takes the next one."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

import jax
import numpy as np

from ..._runner.programs import Flat
from .problems import Problem
from .programs import Standing, State, Sweep

#: A problem that needs more steps is better served by all lanes at once.
MOST_STEPS = 64


def stacked(seed: int, problems: Sequence[Problem]) -> list[Any]:
    columns = zip(*map(jax.tree.leaves, problems), strict=True)
    return [np.full(len(problems), seed, np.int32), *map(np.stack, columns)]


def swept(
    sweep: Sweep,
    model: Flat,
    problems: Sequence[Problem],
    chosen: Sequence[int],
    seed: int,
    wait: Callable[[State], None],
) -> Iterator[tuple[int, Standing]]:
    """The index and the last standing of each chosen problem, as its search ends."""
    sweep.compile("step", "standing", "restart")
    held, is_live = np.resize(chosen, sweep.lanes), np.arange(sweep.lanes) < len(chosen)
    waiting = np.array(chosen[sweep.lanes :], int)
    state = sweep.init(model, stacked(seed, [problems[i] for i in held]))
    while is_live.any():
        wait(state := sweep.step(model, state))
        now = sweep.standing(model, state)
        has_ended = now.falsified | now.exhausted | (now.subproblems >= MOST_STEPS)
        for lane in np.flatnonzero(is_live & has_ended):
            yield int(held[lane]), Standing(*(x[lane] for x in now))
        is_live &= ~has_ended
        is_fresh = ~is_live & (np.cumsum(~is_live) <= len(waiting))
        if count := is_fresh.sum():
            held[is_fresh], waiting = waiting[:count], waiting[count:]
            arrays = stacked(seed, [problems[i] for i in held])
            state, is_live = sweep.restart(model, state, arrays, is_fresh), is_live | is_fresh
