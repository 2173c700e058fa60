"""A run of like layers as one `scan`, so that a caller's `jit` gets one copy of them.

Each turn writes its vertices into a stack, and the backward passes of later turns read it.
"""

from dataclasses import replace
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax

from zono_jax._engine.analysis import Analysis
from zono_jax._engine.graph import Loop, Port
from zono_jax._graph.repeats import Repeat, Wiring


def run_repeat(analysis: Analysis, repeat: Repeat) -> None:
    """Turns are written out until one hands on the kind of values that it was given."""
    turns = repeat.turns
    while turns:
        wiring = Repeat(turns).wiring() if len(turns) > 2 else None
        if wiring is not None and _Roller(analysis, Repeat(turns), wiring).rolled():
            return
        for step in turns[0]:
            analysis.run(step)
        turns = turns[1:]


class _Roller:
    def __init__(self, analysis: Analysis, repeat: Repeat, wiring: Wiring) -> None:
        self._analysis, self._turns, self._wiring = analysis, repeat.turns, wiring
        self._varying = [carry for carry in wiring.carried if carry.start in analysis.nodes]
        self._entries = [analysis.nodes[carry.start] for carry in self._varying]
        self._form: dict[str, Any] = {}
        """The fields of the `Loop` that hold no arrays. A trial turn finds them."""

    def rolled(self) -> bool:
        """Whether the turns were alike enough, and so have been run."""
        outer, wiring, count = self._analysis, self._wiring, len(self._turns)
        starts = [carry.start for carry in wiring.carried]
        if not all(x in outer.values for x in starts):
            return False
        state = [outer.values[x] for x in starts], outer.ledger
        first = {x: outer.weights[x] for x in wiring.stacked}
        after, vertices = jax.eval_shape(lambda: self._turn(state, first, None))
        if _kind(after) != _kind(state):
            return False

        def turn(carry: Any, given: tuple[Array, Any]) -> tuple[Any, None]:
            (state, stack), (index, weights) = carry, given
            state, vertices = self._turn(state, weights, Loop(stack, index, **self._form))
            return (state, jax.tree.map(lambda xs, x: xs.at[index].set(x), stack, vertices)), None

        empty = jax.tree.map(lambda x: jnp.zeros((count, *x.shape), x.dtype), vertices)
        stacked = {x: jnp.stack([outer.weights[y] for y in ys]) for x, ys in wiring.stacked.items()}
        ((values, outer.ledger), stack), _ = lax.scan(
            turn, (state, empty), (jnp.arange(count), stacked)
        )
        self._hand_on(outer, Loop(stack, None, **self._form), values, "end")
        return True

    def _hand_on(self, analysis: Analysis, loop: Loop | None, values: list[Any], when: str) -> None:
        index = analysis.graph.add(loop, tuple(self._entries))
        for carry, value in zip(self._wiring.carried, values, strict=True):
            varies = carry in self._varying
            port = (
                analysis.graph.add(Port(self._varying.index(carry)), (index,)) if varies else None
            )
            analysis.define(getattr(carry, when), value, port)

    def _turn(self, state: Any, weights: dict[int, Array], loop: Loop | None) -> tuple[Any, Any]:
        """One turn. Without the loop so far it is a trial, which tightens nothing."""
        inner = replace(self._analysis.copy(), ledger=state[1], tightens=loop is not None)
        inner.weights = {**inner.weights, **weights}
        self._hand_on(inner, loop, state[0], "start")
        graph, first = inner.graph, len(inner.graph.nodes)
        for step in self._turns[0]:
            inner.run(step)

        ports = list(range(first - len(self._varying), first))
        read = {source for sources in graph.sources[first:] for source in sources}
        shared = sorted(source for source in read if source < first and source not in ports)
        order = [*ports, *shared, *range(first, len(graph.nodes))]
        places = {index: place for place, index in enumerate(order)}
        self._entries[len(ports) :] = shared
        self._form = {
            "sources": tuple(
                tuple(places[s] for s in sources) for sources in graph.sources[first:]
            ),
            "exits": tuple(places.get(inner.nodes.get(carry.next, -1)) for carry in self._varying),
            "sizes": tuple(graph.values[index].center.size for index in (*ports, *shared)),
        }
        values = [inner.values[carry.next] for carry in self._wiring.carried]
        return (values, inner.ledger), tuple(graph.nodes[first:])


def _kind(tree: Any) -> Any:
    leaves, structure = jax.tree.flatten(tree)
    return structure, [(x.shape, x.dtype) for x in leaves]
