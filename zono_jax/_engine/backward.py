"""The backward step: rows of coefficients, from an array back to the noise symbols.

Coefficients stay flat, since XLA fuses sums over one axis and not over several.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax

from zono_jax._engine import patches
from zono_jax._engine.crossing import Choice, crossed, dot
from zono_jax._engine.feedback import fed_back
from zono_jax._engine.forms import scaled, total
from zono_jax._engine.graph import Loop, Node, Pass, Port, Sources
from zono_jax._engine.patches import Patches
from zono_jax._engine.stages import inlined, stage
from zono_jax._engine.vertices import Vertex
from zono_jax._floats import rounding

Path = tuple[int, ...]
Rows = Array | Patches
Through = Callable[[Array, Array, Vertex, Choice], tuple[Array, list[Array]]]
"""From dense rows and what they have gathered: that with a vertex's part, and its sources' rows."""


def swept(
    backward: Pass, rows: Rows, bound: Array, choices: dict[Path, Choice] | None = None
) -> tuple[Array, dict[Path, Array]]:
    """`bound` plus one on each `row · (x - x.center)`, and the coefficients met at each choice.

    `bound` has to hold the pass's underflow bound. A result that is not finite says nothing.
    """
    waiting: dict[int, Any] = {len(backward.nodes) - 1: rows}
    return _sweep(backward.nodes, backward.sources, 0, waiting, bound, choices or {}, _through)


def gathered(backward: Pass, rows: Array, start: Array, through: Through) -> Array:
    """What `through` makes of `start`, which has a row for each row, in place of a bound."""
    waiting = {len(backward.nodes) - 1: rows}
    return _sweep(backward.nodes, backward.sources, 0, waiting, start, {}, through)[0]


def swept_to(backward: Pass, place: int, rows: Rows, bound: Array) -> tuple[Rows, Array]:
    """The coefficients on the node at the place of a `Cut`, and the bound without that node."""
    waiting: dict[int, Any] = {len(backward.nodes) - 1: rows}
    after = slice(place + 1, None)
    nodes, sources = backward.nodes[after], backward.sources[after]
    bound, _ = _sweep(nodes, sources, place + 1, waiting, bound, {}, _through)
    assert list(waiting) == [place]
    return waiting[place], bound


def upper_bound(
    backward: Pass, rows: Array, choices: dict[Path, Choice] | None = None
) -> tuple[Array, dict[Path, Array]]:
    """The same from the start, with inf where nothing is known."""
    bound, met = swept(backward, rows, jnp.broadcast_to(backward.underflow, len(rows)), choices)
    return jnp.where(jnp.isfinite(bound), bound, jnp.inf), met


def generators(backward: Pass, rows: Array) -> tuple[Array, Array]:
    """The rows' generators, oldest symbols first, and each row's own rounding error."""
    blocks, errors = [], [jnp.broadcast_to(backward.underflow, len(rows))]

    def through(rows: Array, bound: Array, vertex: Vertex, choice: Choice) -> Any:
        blocks.append(rows * vertex.radius[None])
        own = rounding.error(vertex.radius, 1) + (0 if vertex.slack is None else vertex.slack)
        errors.append(dot(jnp.abs(rows), own[None]))
        return _through(rows, bound, vertex, choice)

    gathered(backward, rows, errors[0], through)
    error = rounding.up(total(errors), backward.width + len(errors) + 1)
    return jnp.concatenate(blocks[::-1], axis=1), error


def _sweep(
    nodes: Sequence[Node | None],
    sources: Sequence[Sources],
    first: int,
    waiting: dict[int, Any],
    bound: Array,
    choices: dict[Path, Choice],
    through: Through,
) -> tuple[Array, dict[Path, Array]]:
    """`waiting` has the coefficients on each node, counted from `first`. It keeps those before."""
    met: dict[Path, Array] = {}
    for index in reversed(range(len(nodes))):
        node, rows = nodes[index], waiting.pop(first + index, None)
        if node is None:
            continue
        if rows is None and isinstance(node, Vertex):  # only a multiplier can give it a part
            rows = jnp.zeros((len(bound), node.radius.size), bound.dtype)
        parts: Sequence[Any]
        if isinstance(node, Port):
            waiting.setdefault(sources[index][0], {})[node.entry] = _dense(rows)
            continue
        if isinstance(node, Loop):
            inner = {path[1:]: x for path, x in choices.items() if path[0] == index}
            bound, parts, found = _through_loop(node, rows, bound, inner, through)
            met |= {(index, *path): x for path, x in found.items()}
        elif isinstance(rows, Patches) and (windows := patches.behind(node, rows.window)):
            bound, parts = patches.through(node, rows, windows, bound)
        else:
            rows, choice = _dense(rows), choices.get((index,), Choice())
            if node.feedback is not None:
                rows = fed_back(rows, node, choice)
            if (index,) in choices:
                met[index,] = rows
            bound, parts = through(rows, bound, node, choice)
        for source, part in zip(sources[index], parts, strict=True):
            if source is not None and part is not None:
                waiting[source] = _joined(waiting[source], part) if source in waiting else part
    return bound, met


@stage(hot=True)
@inlined()
def _through(
    rows: Array, bound: Array, vertex: Vertex, choice: Choice
) -> tuple[Array, list[Array]]:
    as_rows = jax.tree.map(lambda x: x[None], replace(vertex, weights=(), hull=None))
    as_rows = replace(as_rows, hull=vertex.hull and vertex.hull.as_rows())
    bound, rows = crossed(rows, bound, as_rows, choice)
    return bound, on_sources(vertex, rows)


def on_sources(vertex: Vertex, rows: Array) -> list[Array]:
    """From the coefficients on the results of its maps, those on its sources."""
    return [
        scaled(None if weights is None else weights[None], rows)
        if each is None
        else each.transpose(weights, rows)
        for each, weights in zip(vertex.maps, vertex.weights, strict=True)
    ]


def _dense(rows: Rows) -> Array:
    return patches.dense(rows) if isinstance(rows, Patches) else rows


_added = stage(hot=True)(lambda x, y: x + y)


def _joined(x: Rows, y: Rows) -> Rows:
    if isinstance(x, Patches) and isinstance(y, Patches) and (union := patches.joined(x, y)):
        return union
    return _added(_dense(x), _dense(y))


def _through_loop(
    loop: Loop, ports: dict[int, Array], bound: Array, choices: dict[Path, Choice], through: Through
) -> tuple[Array, list[Array | None], dict[Path, Array]]:
    """One turn at a time, from the last that was made. A choice has the turns side by side."""
    count, turns = len(bound), len(jax.tree.leaves(loop.vertices)[0])

    def filled(given: dict[int, Array]) -> dict[int, Array]:
        live = {i: size for i, size in enumerate(loop.sizes) if size is not None}
        return {i: given.get(i, jnp.zeros((count, size), bound.dtype)) for i, size in live.items()}

    def turn(state: tuple[dict[int, Array], Array], given: Any) -> tuple[Any, dict[Path, Array]]:
        (entries, bound), (_, vertices, choices) = state, given
        waiting = {loop.exits[i] if i < len(loop.exits) else i: x for i, x in entries.items()}
        first = len(loop.sizes)
        bound, met = _sweep(vertices, loop.sources, first, waiting, bound, choices, through)
        return (filled(waiting), bound), met

    def if_made(state: Any, given: Any) -> tuple[Any, dict[Path, Array]]:
        unmet = {path: jnp.zeros_like(choice.dual) for path, choice in given[2].items()}
        return lax.cond(given[0] < loop.done, turn, lambda state, _: (state, unmet), state, given)

    by_turn = jax.tree.map(lambda x: x.reshape(count, turns, -1).swapaxes(0, 1), choices)
    (entries, bound), met = lax.scan(
        turn if loop.done is None else if_made,
        (filled(ports), bound),
        (jnp.arange(turns), loop.vertices, by_turn),
        reverse=True,
    )
    met = jax.tree.map(lambda x: x.swapaxes(0, 1).reshape(count, -1), met)
    return bound, [entries.get(i) for i in range(len(loop.sizes))], met
