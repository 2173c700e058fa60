"""Short searches of many problems side by side. A lane whose search ends takes the next one."""

from collections.abc import Iterator, Sequence

import numpy as np

from zono_jax._schedule import trials
from zono_jax._schedule.problems import Problem
from zono_jax._schedule.programs import Progress, Sweep, starts_of
from zono_jax._schedule.search import Context

#: A problem that needs more steps is better served by all lanes at once.
MOST_STEPS = 64
#: Once a search has taken so many steps, all lanes get a trial, and then none for as long.
_TRIAL_EVERY = 8


def swept(
    context: Context, sweep: Sweep, problems: Sequence[Problem], chosen: Sequence[int], seed: int
) -> Iterator[tuple[int, Progress]]:
    """The index and the last progress of each chosen problem, as its search ends."""
    host, model, tally, _ = context
    sweep.compile("step", "progress", "restart")
    held, is_live = np.resize(chosen, sweep.lanes), np.arange(sweep.lanes) < len(chosen)
    waiting, since_trial, every = np.array(chosen[sweep.lanes :], int), 0, _TRIAL_EVERY
    state = sweep.init(model, starts_of(seed, [problems[i] for i in held]))
    while is_live.any():
        state = tally.in_flight["sweep"] = sweep.step(model, state)
        host.wait(state)
        now, since_trial = sweep.progress(model, state), since_trial + 1
        has_ended = now.falsified | now.exhausted | (now.subproblems >= MOST_STEPS)
        is_suspect = is_live & ~now.verified & trials.is_near(now)
        is_slow = (now.subproblems >= every) & (since_trial >= every)
        if (is_suspect & (is_slow | (has_ended & now.lost))).any():
            points = list(
                map(trials.point_of, (problems[i] for i in held), now.witness, now.output)
            )
            is_stuck, since_trial = is_suspect & trials.fail_sweep(host, model, sweep, points), 0
            has_ended |= is_stuck
            # Where most are stuck, a trial ends more searches than a step does.
            every = 1 if 2 * is_stuck.sum() > is_live.sum() else _TRIAL_EVERY
            for lane in np.flatnonzero(is_stuck):
                tally.note_stuck(int(held[lane]), Progress(*(x[lane] for x in now)))
        for lane in np.flatnonzero(is_live & has_ended):
            yield int(held[lane]), Progress(*(x[lane] for x in now))
        is_live &= ~has_ended
        is_fresh = ~is_live & (np.cumsum(~is_live) <= len(waiting))
        if count := is_fresh.sum():
            held[is_fresh], waiting = waiting[:count], waiting[count:]
            starts = starts_of(seed, [problems[i] for i in held])
            state, is_live = sweep.restart(model, state, starts, is_fresh), is_live | is_fresh
