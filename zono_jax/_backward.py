"""Multiplies out chosen rows of a form's generator matrix, from the output back to the symbols."""

import math
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass

import jax
import jax.numpy as jnp
from jax import Array, lax

from zono_jax import _rounding as rounding
from zono_jax._affine import Affine, Node, Slope, intersect, scaled, scaled_size, total

_CHUNK_ELEMENTS = 2**18
_CHUNK_ROWS = (16, 128)


@dataclass(frozen=True)
class _Step:
    """What rows of coefficients on one form turn into."""

    onward: dict[Node, Slope]
    radius: Array | None
    """The size of the symbols that only this form has."""
    slack: Array | None
    """Per unit of coefficient, what rounding on the way through `onward` can change."""
    shift: Array | None = None
    """Where the pass stops at an interval, that interval's middle less the form's center."""


class Pass:
    """Bounds `row · (x - x.center)` for any rows of coefficients, of shape `[rows, *x.shape]`.

    A shallow pass stops at the inputs of the last layer with weights, and uses their intervals.
    """

    def __init__(self, x: Affine, *, shallow: bool = False) -> None:
        self._root = x
        self._shallow = shallow
        self._uses = self._count_uses()
        passed = [n for n, uses in self._uses.items() if n.operands or uses > 1]
        self._nodes = sorted(passed, key=lambda node: -node.depth)
        self._first = self._step(x)
        self._steps = {
            node: [self._stop(y) if self._stops(node) else self._step(y) for y in node.operands]
            for node in self._nodes
        }
        forms = [x, *(y for node in self._nodes for y in node.operands)]
        self._width = max(y.center.size for y in forms)
        self._roundings = self._width + len(forms) + len(self._nodes) + 4

    @property
    def chunk(self) -> int:
        """How many rows to take at a time."""
        least, most = _CHUNK_ROWS
        return min(max(_CHUNK_ELEMENTS // max(self._width, 1), least), most)

    def span(self, rows: Array) -> tuple[Array, Array]:
        """The middle and radius of `row · (x - x.center)`; the middle is 0 unless shallow."""
        shifts, radii = [jnp.zeros(len(rows), rows.dtype)], [jnp.zeros(len(rows), rows.dtype)]
        for coefficients, step in self._sweep(rows):
            weights = [w for w in (step.radius, step.slack) if w is not None]
            if weights:
                radii.append(_dot(rounding.factor_size(coefficients), total(weights)))
            if step.shift is not None:
                shifts.append(_dot(coefficients, step.shift))
        return total(shifts), rounding.up(total(radii), self._roundings)

    def generators(self, rows: Array) -> tuple[Array, Array]:
        """The rows' generators, oldest symbols first, and each row's own rounding error."""
        blocks, errors = [jnp.zeros((len(rows), 0), rows.dtype)], [jnp.zeros(len(rows), rows.dtype)]
        for coefficients, step in self._sweep(rows):
            if step.radius is not None:
                blocks.append((coefficients * step.radius[None]).reshape(len(rows), -1))
                mass = _dot(rounding.factor_size(coefficients), step.radius)
                errors.append(rounding.error(mass, 2))
            if step.slack is not None:
                errors.append(_dot(rounding.factor_size(coefficients), step.slack))
        error = rounding.up(total(errors), 2 * self._roundings)
        return jnp.concatenate(blocks[::-1], axis=1), error

    def _sweep(self, rows: Array) -> Iterator[tuple[Array, _Step]]:
        waiting: dict[Node, Array] = {}

        def visit(coefficients: Array, step: _Step) -> tuple[Array, _Step]:
            for node, slope in step.onward.items():
                part = scaled(None if slope is None else slope[None], coefficients)
                waiting[node] = waiting[node] + part if node in waiting else part
            return coefficients, step

        yield visit(rows, self._first)
        for node in self._nodes:
            coefficients = waiting.pop(node)
            if node.transpose is None:
                yield coefficients, _Step({}, node.spread, None)
            else:
                pulled = jax.vmap(node.transpose)(coefficients)
                for part, step in zip(pulled, self._steps[node], strict=True):
                    yield visit(part, step)

    def _stops(self, node: Node) -> bool:
        return self._shallow and node.mixes

    def _count_uses(self) -> Counter[Node]:
        uses: Counter[Node] = Counter()
        forms = [self._root]
        while forms:
            for node in forms.pop().terms:
                if node not in uses and not self._stops(node):
                    forms.extend(node.operands)
                uses[node] += 1
        return uses

    def _step(self, x: Affine) -> _Step:
        onward = {n: slope for n, slope in x.terms.items() if n.operands or self._uses[n] > 1}
        radii = [scaled_size(s, n.spread) for n, s in x.terms.items() if n not in onward]
        if x.noise is not None:
            radii.append(x.noise)
        # Scaling, adding to the node's other uses, and the node's own transpose.
        roundings = {
            node: (slope is not None) + (self._uses[node] - 1) + node.fan_out
            for node, slope in onward.items()
        }
        slacks = []
        if radii or any(roundings.values()):  # otherwise the coefficients are only copied
            for node, slope in onward.items():
                mass = node.spread if slope is None else rounding.factor_size(slope) * node.spread
                slacks.append(rounding.error(mass, roundings[node]))
        return _Step(
            onward,
            rounding.up(total(radii), len(radii) + 1) if radii else None,
            rounding.up(total(slacks), len(slacks)) if slacks else None,
        )

    def _stop(self, x: Affine) -> _Step:
        middle, radius = rounding.midpoint(x.lower, x.upper)
        # The shifts of a row are summed, and then added to those of the other forms.
        roundings = x.center.size + 2 * len(self._nodes) + 2
        slack = rounding.error(x.deviation, roundings) + rounding.error(x.size, 2)
        return _Step({}, radius, slack, middle - x.center)


def _dot(coefficients: Array, weights: Array) -> Array:
    return jnp.sum(coefficients * weights[None], axis=tuple(range(1, coefficients.ndim)))


def unit_rows(indices: Array, like: Array) -> Array:
    """Rows of the identity; an index past the end gives a row of zeros."""
    return jax.nn.one_hot(indices, like.size, dtype=like.dtype).reshape(len(indices), *like.shape)


def in_chunks(indices: Array, most: int) -> Array:
    """Indices as equal rows of at most `most`, padded with an index past the end."""
    count = len(indices)
    chunks = math.ceil(count / most)
    padding = -count % chunks
    return jnp.pad(indices, (0, padding), constant_values=count).reshape(chunks, -1)


def tightened(x: Affine, wanted: Array | None = None) -> Affine:
    """`x` with its interval narrowed to its zonotope's, at least where `wanted` is true."""
    count = x.center.size
    if not x.varies or count == 0:
        return x
    backward = Pass(x)

    def radii(indices: Array) -> Array:
        _, radius = backward.span(unit_rows(indices, x.center))
        return radius

    if count <= backward.chunk:
        radius = radii(jnp.arange(count))
    elif wanted is None:
        chunks = in_chunks(jnp.arange(count), backward.chunk)
        radius = lax.map(jax.checkpoint(radii), chunks).ravel()[:count]
    else:
        wanted = wanted.ravel()
        place = jnp.cumsum(wanted) - 1
        order = jnp.full(count, count).at[jnp.where(wanted, place, count)]
        chunks = in_chunks(order.set(jnp.arange(count), mode="drop"), backward.chunk)

        @jax.checkpoint
        def radii_if_live(chunk: tuple[Array, Array]) -> Array:
            indices, live = chunk
            return lax.cond(live, radii, lambda i: jnp.zeros_like(i, x.center.dtype), indices)

        found = lax.map(radii_if_live, (chunks, _in_any_lane(chunks[:, 0] < count))).ravel()
        radius = jnp.where(wanted, found[place], jnp.inf)
    return intersect(x, *rounding.around(x.center, radius.reshape(x.center.shape)))


@jax.custom_batching.custom_vmap
def _in_any_lane(flags: Array) -> Array:
    """Under `vmap`, a flag that the whole batch shares, so that `cond` still skips its work."""
    return flags


@_in_any_lane.def_vmap
def _(axis_size: int, batched: list[bool], flags: Array) -> tuple[Array, bool]:
    return _in_any_lane(flags.any(0) if batched[0] else flags), False
