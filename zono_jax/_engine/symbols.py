"""The zonotope of a narrow network, in which every error has a symbol.

A pass from its output is one small product, however deep the network. Each symbol is known to come
from some inputs, which shows where a cut gains most. And each product of two inputs has a symbol,
so that the terms of a quadratic form, such as a Lyapunov function, cancel as they do in algebra.
"""

from dataclasses import dataclass, field
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from zono_jax._engine import maps
from zono_jax._engine.carrying import Carrier, Reduced, padded
from zono_jax._engine.forms import Value, total
from zono_jax._engine.forward import Outcome, underflow_bound
from zono_jax._engine.graph import Pass
from zono_jax._engine.stages import stage
from zono_jax._engine.vertices import Vertex, link_slack
from zono_jax._floats import rounding
from zono_jax._graph.layers import Kind, Step
from zono_jax._graph.program import Type
from zono_jax._relaxations.band import ratio

Birth = tuple[Array, list[Array]] | None
"""The errors of a layer that got symbols, and the rows of its inputs. None is the pairs."""


class Symbols(NamedTuple):
    """What the symbols stand for. The first are inputs."""

    inputs: Array
    """`[first symbols, inputs]`: the radius of each one's input, and zeros."""
    causes: Array
    """`[symbols, first symbols]`: each one's part grows as these powers of the widths."""
    pairs: Array | None = None
    """The places of the symbols for products of two inputs, in the order of `np.triu_indices`."""

    def with_squares(self, bound: Array, line: Array) -> tuple[Array, Array]:
        """An upper bound that this line gave, and the line, with what is concave in it taken out.

        A sum of squares ‖Mᵀε‖² may be added, whatever M is. It is linear in the pairs' symbols, and
        cancels the negative eigenvalues of the line's quadratic form.
        """
        if self.pairs is None:
            return bound, line
        count, before = len(self.inputs), line[self.pairs]
        i, j = np.triu_indices(count)
        per_symbol = np.where(i == j, 0.5, 2).astype(line.dtype)
        entries = before / per_symbol
        form = jnp.zeros((count, count), line.dtype).at[i, j].set(entries).at[j, i].set(entries)
        values, vectors = jnp.linalg.eigh(form)
        roots = lax.optimization_barrier(vectors * jnp.sqrt(jnp.maximum(-values, 0))[None])
        after = before + per_symbol * (roots[i] * roots[j]).sum(1)
        change = jnp.abs(after).sum() - jnp.abs(before).sum() + 0.5 * jnp.square(roots).sum()
        # The terms of the squares add up to (Σ|M[:, k]|)² for each k, and the pairs count twice.
        mass = jnp.abs(bound) + 2 * jnp.abs(before).sum() + jnp.square(jnp.abs(roots).sum(0)).sum()
        lowered = bound + change + rounding.error(mass, count * count + count + 4)
        gains = lowered < bound
        line = line.at[self.pairs].set(jnp.where(gains, after, before))
        return jnp.where(gains, lowered, bound), line

    def on_inputs(self, lines: Array) -> Array:
        """Coefficients on the symbols, as those on the inputs. An input without one gets 0."""
        owns, most = self.inputs > 0, jnp.finfo(lines.dtype).max
        radii = jnp.where(owns.any(0), self.inputs.max(0), jnp.inf)
        # A coefficient that is too small clips less, but an infinite one would clip too much.
        slopes = lines[..., owns.argmax(0)] / jnp.expand_dims(radii, range(lines.ndim - 1))
        return jnp.clip(slopes, -most, most)

    def votes(self, lines: Array) -> Array:
        """For each input, how fast the bound of each line falls with its width."""
        return self.on_inputs(jnp.abs(lines) @ self.causes)


@dataclass
class FullCarrier(Carrier):
    """Its rows are the inputs, and then the symbols of each of its `births` in turn."""

    inputs: Any = None
    values: dict[int, Any] = field(default_factory=dict)
    births: list[Birth] = field(default_factory=list)
    pairs: int = 0
    """The first row of the products of two inputs, once there is a product."""

    def start(self, x: Value, vertex: Vertex, symbols: int) -> None:
        super().start(x, vertex, symbols)
        self.inputs, self.values[0] = self.known[0].rows[1:], x

    def written_out(self, variable: int, y: Value, underflow: Array) -> tuple[Pass, Symbols]:
        """The pass from this variable, whose value is `y`, to the symbols."""
        given = self.known[variable], y, underflow, self.inputs, self.births
        return _written_out(*given, pairs=self.pairs)

    def _through(self, step: Step, outcome: Outcome, operands: list[Any]) -> Any:
        self.values.update(zip(step.outputs, outcome.results, strict=True))
        if any(z is None for z in operands) or not _is_product(step):
            return super()._through(step, outcome, operands)
        if not self.pairs:
            self.births.append(None)
            self.pairs = self.count
            self.count += len(self.inputs) * (len(self.inputs) + 1) // 2
        first, second = ((self.values[x], z) for x, z in zip(step.inputs, operands, strict=True))
        center = outcome.results[0].center
        z = product(first, second, center, inputs=len(self.inputs), pairs=self.pairs)
        return {outcome.places[0]: z}

    def _with_errors(self, z: Reduced, operands: list[Any]) -> Reduced:
        self.births.append((z.radius, [x.rows for x in operands if x is not None]))
        return self._with_symbols(z, z.radius.size)


def _is_product(step: Step) -> bool:
    """Whether the layer multiplies its two inputs, in our own dtype, and does nothing else."""
    if step.layer.kind is not Kind.ACTIVATION or len(step.layer.block.ops) != 1:
        return False
    ((call, inputs, _),) = step.layer.block.ops
    is_plain = call.precision is None and set(call.operands) == set(call.results)
    return call.name == "mul" and inputs == (0, 1) and len(step.outputs) == 1 and is_plain


@stage("inputs", "pairs", hot=True)
def product(
    first: tuple[Value, Reduced],
    second: tuple[Value, Reduced],
    center: Array,
    *,
    inputs: int,
    pairs: int,
) -> Reduced:
    """The deviation from `center` of the exact product of any evaluations of the two.

    With the inputs' symbols ε, and p and q for all else that moves,

        (a + Aε + p) (b + Bε + q) = ab + b (Aε + p) + a (Bε + q) + Aε · Bε + Aε · q + p (Bε + q).

    From row `pairs` on, there is a symbol for each εᵢεⱼ with i < j, and for each 2εᵢ² - 1.
    """
    i, j = np.triu_indices(inputs)
    count = max(len(first[1].rows), len(second[1].rows), pairs + len(i))
    x, y = (_factor(*each, inputs, count) for each in (first, second))
    a, b = x.rows[1 : 1 + inputs], y.rows[1 : 1 + inputs]
    halves = np.where(i == j, 0.25, 1).astype(a.dtype)[:, None]
    rows = y.rows[:1] * x.rows + x.rows[:1] * y.rows
    rows = rows.at[0].set(x.rows[0] * y.rows[0] + 0.5 * (a * b).sum(0) - center.ravel())
    rows = rows.at[pairs : pairs + len(i)].add(halves * (a[i] * b[j] + a[j] * b[i]))
    radius = jnp.abs(y.rows[0]) * x.noise + jnp.abs(x.rows[0]) * y.noise
    radius += x.linear * y.rest + x.rest * (y.linear + y.rest)
    # The sizes of the terms in all rows add up to that of the whole product. A term is made of two
    # rounded factors, and in the first row goes through an addition for each input, and two more.
    radius += rounding.error(x.size * y.size + jnp.abs(center.ravel()), inputs + 5)
    # Each factor of the radius is a sum over the rows.
    radius = rounding.up(radius, 2 * count + 8)
    return Reduced(rows, radius, rounding.up(jnp.abs(rows[1:]).sum(0) + radius, count))


class _Factor(NamedTuple):
    """`rows[0] + Σ symbol[j] * rows[j] ± noise`, with bounds on its parts."""

    rows: Array
    noise: Array
    linear: Array
    """On the inputs' symbols."""
    rest: Array
    """On the other symbols and the noise."""
    size: Array


def _factor(x: Value, z: Reduced, inputs: int, count: int) -> _Factor:
    rows = padded(z.rows, count).at[0].add(x.center.ravel())
    # The floor covers each row being flushed, and so scales with the other factor.
    noise = rounding.size(z.radius) + (0 if x.chain is None else x.chain.error.ravel())
    linear, rest = jnp.abs(rows[1 : 1 + inputs]).sum(0), jnp.abs(rows[1 + inputs :]).sum(0) + noise
    return _Factor(rows, noise, linear, rest, jnp.abs(rows[0]) + linear + rest)


@stage("pairs")
def _written_out(
    z: Reduced, y: Value, underflow: Array, inputs: Array, births: list[Birth], *, pairs: int
) -> tuple[Pass, Symbols]:
    each = jnp.eye(len(inputs), dtype=inputs.dtype)
    i, j = np.triu_indices(len(inputs))
    parts = (each[i] + each[j] if x is None else _causes(*x, len(inputs)) for x in births)
    causes = jnp.concatenate([each, *parts])
    z = z._replace(rows=padded(z.rows, 1 + len(causes)))
    places = pairs - 1 + jnp.arange(len(i)) if pairs else None
    return as_pass(z, y, underflow), Symbols(inputs, causes, places)


def as_pass(z: Reduced, y: Value, underflow: Array) -> Pass:
    """A vertex for the symbols, and one for `y`, whose deviation lies in `z`."""
    (size,), shift, generators = z.radius.shape, z.rows[0], z.rows[1:].T
    ones, deviation = jnp.ones(len(z.rows) - 1, shift.dtype), jnp.abs(shift) + z.reach
    matrix = maps.Map(maps.matrix, None, (Type(ones.shape, ones.dtype),), 0, size, ones.size)
    # A pass sums `size` products of its row with each generator, and with the shift.
    radius = rounding.up(z.radius + link_slack(deviation, size), 1)
    underflow += underflow_bound([ones, deviation], ones.dtype)
    nodes = Vertex(ones), Vertex(radius, (generators,), (matrix,), shift=shift)
    return Pass(y, nodes, underflow, ((), (0,)))


def _causes(errors: Array, operands: list[Array], inputs: int) -> Array:
    """An error grows with the width of each operand, and that with the inputs' parts in it."""

    def shares(rows: Array) -> Array:
        parts = jnp.abs(rows[1 : 1 + inputs])
        parts = parts if parts.shape[1] == errors.size else parts.sum(1, keepdims=True)
        return ratio(parts, parts.sum(0, keepdims=True))

    return total([jnp.zeros((inputs, errors.size), errors.dtype), *map(shares, operands)]).T
