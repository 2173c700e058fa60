"""Short searches of many problems side by side. A lane whose search ends takes the next one."""

from collections.abc import Iterator, Sequence

import numpy as np

from zono_jax._schedule.problems import Problem
from zono_jax._schedule.programs import Progress, Sweep, starts_of
from zono_jax._schedule.search import Context

#: A problem that needs more steps is better served by all lanes at once.
MOST_STEPS = 64


def swept(
    context: Context, sweep: Sweep, problems: Sequence[Problem], chosen: Sequence[int], seed: int
) -> Iterator[tuple[int, Progress]]:
    """The index and the last progress of each chosen problem, as its search ends."""
    host, model, tally, _ = context
    sweep.compile("step", "progress", "restart")
    held, is_live = np.resize(chosen, sweep.lanes), np.arange(sweep.lanes) < len(chosen)
    waiting = np.array(chosen[sweep.lanes :], int)
    state = sweep.init(model, starts_of(seed, [problems[i] for i in held]))
    while is_live.any():
        state = tally.in_flight["sweep"] = sweep.step(model, state)
        host.wait(state)
        now = sweep.progress(model, state)
        has_ended = now.falsified | now.exhausted | (now.subproblems >= MOST_STEPS)
        for lane in np.flatnonzero(is_live & has_ended):
            yield int(held[lane]), Progress(*(x[lane] for x in now))
        is_live &= ~has_ended
        is_fresh = ~is_live & (np.cumsum(~is_live) <= len(waiting))
        if count := is_fresh.sum():
            held[is_fresh], waiting = waiting[:count], waiting[count:]
            starts = starts_of(seed, [problems[i] for i in held])
            state, is_live = sweep.restart(model, state, starts, is_fresh), is_live | is_fresh
