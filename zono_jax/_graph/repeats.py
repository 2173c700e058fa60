"""Finds runs of like layers, such as the steps of a scan or the middle of a deep MLP.

Inside a caller's `jit` the engine makes one loop of such a run, so that its program does not grow.
"""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from zono_jax._graph.layers import Kind, Network, Step

_PERIODS = 8


class Repeat(NamedTuple):
    """Turns with the same layers, each of which reads only the turn before and what none makes."""

    turns: Sequence[Sequence[Step]]

    def wiring(self) -> "Wiring | None":
        """How the turns hand on their results, or None if they do not all do so alike."""
        made = [[y for step in turn for y in step.outputs] for turn in self.turns]
        reads = [[x for step in turn for x in step.inputs] for turn in self.turns]
        places = {y: (t, i) for t, outputs in enumerate(made) for i, y in enumerate(outputs)}
        carried: dict[int, int] = {}
        stacked: dict[int, tuple[int, ...]] = {}
        meanings: dict[int, object] = {}
        for xs in zip(*reads, strict=True):
            sources = [places.get(x) for x in xs]
            meaning: object = xs
            if sources[1] is not None:
                lag, i = 1 - sources[1][0], sources[1][1]
                expected = [(t - lag, i) if t >= lag else None for t in range(len(xs))]
                if sources != expected:
                    return None
                if lag and carried.setdefault(i, xs[0]) != xs[0]:
                    return None
            elif any(sources):
                return None
            elif len(set(xs)) > 1:
                stacked[xs[0]] = xs
            # The loop's body is the first turn, so each of its variables must mean one thing.
            if meanings.setdefault(xs[0], meaning) != meaning:
                return None
        return Wiring([Carry(x, made[0][i], made[-1][i]) for i, x in carried.items()], stacked)


class Carry(NamedTuple):
    """What one turn hands to the next: before the first, after it, and after the last."""

    start: int
    next: int
    end: int


class Wiring(NamedTuple):
    carried: list[Carry]
    stacked: dict[int, tuple[int, ...]]
    """For a weight of the first turn, that of each turn."""


def rolled(network: Network, fewest: Callable[[Sequence[Step]], int]) -> list[Step | Repeat]:
    """The network's steps, with a `Repeat` for each run of at least `fewest(turn)` turns."""
    steps, numbers = network.steps, {}  # type: ignore[var-annotated]
    codes = np.array([numbers.setdefault((s.layer, s.sole), len(numbers)) for s in steps])
    produced = {0, *(y for step in steps for y in step.outputs)}
    last_read = {x: place for place, step in enumerate(steps) for x in step.inputs}
    last_read[network.output] = len(steps)

    def is_closed(repeat: Repeat, end: int) -> bool:
        wiring = repeat.wiring()
        if wiring is None or any(produced.intersection(xs) for xs in wiring.stacked.values()):
            return False
        ends = {carry.end for carry in wiring.carried}
        made = (y for turn in repeat.turns for step in turn for y in step.outputs)
        return all(y in ends or last_read[y] < end for y in made)

    def repeat_at(start: int) -> Repeat | None:
        for period in np.flatnonzero(codes[start + 1 :] == codes[start])[:_PERIODS] + 1:
            alike = np.append(codes[start:-period] == codes[start + period :], False)
            count, first = 1 + alike.argmin() // period, steps[start : start + period]
            # An activation and the linear layer before it are one step of a backward pass.
            if first[0].layer.kind is Kind.ACTIVATION and first[-1].layer.kind is Kind.LINEAR:
                continue
            for turns in range(count, max(count - 2, fewest(first) - 1), -1):
                end = start + turns * period
                repeat = Repeat([steps[i : i + period] for i in range(start, end, period)])
                if is_closed(repeat, end):
                    return repeat
        return None

    result: list[Step | Repeat] = []
    start = 0
    while start < len(steps):
        repeat = repeat_at(start)
        result.append(repeat or steps[start])
        start += sum(map(len, repeat.turns)) if repeat else 1
    return result
