"""An ensemble of decision trees as one JAX operation."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.extend import core
from jax.interpreters import ad, batching, mlir
from jax.typing import ArrayLike

from zono_jax._forests.keys import LEAST, MOST, float_of, key_of

_MOST_LEVELS = 4096


class Nodes(NamedTuple):
    """An int32 for each node. It leads to `yes` if the key of `x[feature]` is in [low, high]."""

    feature: Any
    low: Any
    high: Any
    yes: Any
    no: Any
    missing: Any


@jax.tree_util.register_dataclass
@dataclass(frozen=True, eq=False)
class Forest:
    """A sum of decision trees, from a row of float32 features to a row of outputs.

    Build it with `Forest.of`. It may be any part of a model: `bounds` and `certify` bound it by
    the leaves that a box can reach, and `verify` splits at its thresholds. Its gradient is zero.
    """

    nodes: Any
    """The rows of `Nodes`, in rising order of height. The leaves come first, and lead to
    themselves."""
    trees: Any
    """Each tree's root, and the first of the outputs that it adds to."""
    values: Any
    """`[leaves, width]`: what a leaf adds to so many outputs in a row."""
    levels: tuple[int, ...] = field(metadata={"static": True})
    """Where the nodes of each height end."""
    inputs: int = field(metadata={"static": True})
    """The fewest features that it can take."""
    outputs: int = field(metadata={"static": True})

    @classmethod
    def of(
        cls,
        *,
        roots: ArrayLike,
        feature: ArrayLike,
        low: ArrayLike,
        high: ArrayLike,
        yes: ArrayLike,
        no: ArrayLike,
        missing: ArrayLike,
        values: ArrayLike,
    ) -> "Forest":
        """From NumPy arrays with an entry for each node of all trees, which may share nodes.

        Args:
            roots: The node at which each tree starts.
            feature, low, high: A node asks whether `low <= x[feature] <= high`, in float32.
            yes, no, missing: The next node if that holds, if it does not, and if the feature is
                NaN. A leaf has a `yes` of -1, and its other entries are not read.
            values: `[nodes, outputs]`, what each leaf adds to each output.

        Example:
            >>> stump = Forest.of(
            ...     roots=[0], feature=[2, 0, 0], low=[-np.inf] * 3, high=[0.5] * 3,
            ...     yes=[1, -1, -1], no=[2, 0, 0], missing=[2, 0, 0], values=[[0], [-1], [1]],
            ... )
        """
        is_leaf, starts = np.asarray(yes) == -1, np.asarray(roots, np.int64)
        own = np.arange(len(is_leaf))
        children = np.where(is_leaf, own, np.stack([yes, no, missing]))
        features = np.where(is_leaf, 0, feature)
        ends = np.asarray([low, high], np.float32)
        links = np.concatenate([children.ravel(), starts])
        if not starts.size or links.min() < 0 or links.max() >= len(own):
            raise ValueError("a tree leads to a node that is not there")
        if features.min() < 0 or features.max() > MOST or np.isnan(ends[:, ~is_leaf]).any():
            raise ValueError("a node asks about no feature, or has a threshold that is NaN")
        if ((children[2] != children[0]) & (children[2] != children[1])).any():
            raise ValueError("a missing value has to go the way of a yes or of a no")
        levels = _by_height(is_leaf, children)
        order = np.concatenate(levels)
        place = np.argsort(order)
        keys = np.where(is_leaf, [[LEAST], [MOST]], key_of(ends))
        added = np.asarray(values, np.float32) * is_leaf[:, None]
        first, kept = _narrowed(added, levels, children, starts)
        return cls(
            nodes=np.vstack([features, keys, place[children]])[:, order].astype(np.int32),
            trees=np.stack([place[starts], first]).astype(np.int32),
            values=kept[levels[0]],
            levels=tuple(np.cumsum([len(level) for level in levels]).tolist()),
            inputs=int(features.max()) + 1,
            outputs=added.shape[1],
        )

    def __call__(self, x: ArrayLike) -> Array:
        x = jnp.asarray(x)
        if x.ndim != 1 or len(x) < self.inputs:
            raise ValueError(
                f"the trees take one row of at least {self.inputs} features, not {x.shape}"
            )
        tables = self.nodes, self.trees, jnp.asarray(self.values, np.float32)
        y = FOREST.bind(x.astype(np.float32), *tables, levels=self.levels, outputs=self.outputs)
        return y.astype(jnp.promote_types(x.dtype, np.float32))  # type: ignore[no-any-return]

    def behind(self, step: Callable[[np.ndarray, np.ndarray], np.ndarray]) -> "Forest":
        """The forest of x that takes the ways which this one takes for `step(x, feature)`.

        `step` maps NumPy's float32s to others, each as the feature beside it. For each feature it
        has to be monotone, and NaN only at NaN. Its rounding is then part of the thresholds, where
        a bound on it could not tell on which side of one a value falls.
        """
        leaves, nodes = len(self.values), np.array(self.nodes)
        inner = Nodes(*nodes[:, leaves:])
        last = np.full_like(inner.low, key_of(np.float32(np.inf)))

        def image(keys: np.ndarray) -> np.ndarray:
            with np.errstate(over="ignore"):
                return key_of(step(float_of(keys.astype(np.int32)), inner.feature))  # type: ignore[no-any-return]

        signs = np.where(image(-last) <= image(last), 1, -1)

        def first_above(limit: np.ndarray) -> np.ndarray:
            """By bisection, along the direction in which the step rises."""
            below, above = -last.astype(np.int64) - 1, last.astype(np.int64) + 1
            while (is_open := above - below > 1).any():
                middle = np.where(is_open, (below + above) // 2, 0)
                is_above = image(signs * middle) > limit
                below = np.where(is_open & ~is_above, middle, below)
                above = np.where(is_open & is_above, middle, above)
            return above

        ends = signs * [first_above(inner.low - 1), first_above(inner.high) - 1]
        # A range whose ends have crossed is empty.
        ends = np.where(signs * ends[0] > signs * ends[1], [[1], [0]], np.sort(ends, 0))
        nodes[1:3, leaves:] = ends
        return replace(self, nodes=nodes)

    def apart(self) -> "Forest":
        """With outputs of its own for each tree, so that they can be joined by other than a sum."""
        count, width = self.trees.shape[1], self.values.shape[1]
        first = self.outputs * np.arange(count, dtype=np.int32)
        trees = np.stack([self.trees[0], first + self.trees[1] * (width == 1)])
        return replace(self, trees=trees, outputs=count * self.outputs)


def joined(forests: Sequence[Forest], starts: Sequence[int]) -> Forest:
    """One forest with their outputs in turn, where each reads the features from its start on."""
    if len(forests) == 1:
        return forests[0]
    firsts = np.cumsum([[0, 0], *([each.levels[-1], each.outputs] for each in forests)], 0)
    width = max(each.values.shape[1] for each in forests)
    parts: list[Any] = []
    for forest, start, (first, output) in zip(forests, starts, firsts, strict=False):
        nodes, (leaves, own) = Nodes(*forest.nodes), forest.values.shape
        yes = np.where(np.arange(len(nodes.yes)) < leaves, -1, nodes.yes + first)
        tests = nodes.feature + start, float_of(nodes.low), float_of(nodes.high)
        values = np.pad(forest.values, ((0, len(yes) - leaves), (0, width - own)))
        trees = forest.trees[0] + first, forest.trees[1] + output
        parts.append((*trees, *tests, yes, nodes.no + first, nodes.missing + first, values))
    roots, outputs, *columns = map(np.concatenate, zip(*parts, strict=True))
    names = "feature", "low", "high", "yes", "no", "missing", "values"
    whole = Forest.of(roots=roots, **dict(zip(names, columns, strict=True)))
    moved = np.stack([whole.trees[0], whole.trees[1] + outputs]).astype(np.int32)
    # A narrow forest at the end adds zeros to outputs that are not there.
    return replace(whole, trees=moved, outputs=int(firsts[-1, 1]) + width - 1)


def _by_height(is_leaf: np.ndarray, children: np.ndarray) -> list[np.ndarray]:
    """The leaves, then the nodes that lead only to leaves, and so on."""
    is_placed, levels = is_leaf.copy(), [np.flatnonzero(is_leaf)]
    waiting = np.flatnonzero(~is_leaf)
    while waiting.size:
        is_ready = is_placed[children[:2, waiting]].all(0)
        if not is_ready.any() or len(levels) > _MOST_LEVELS:
            raise ValueError(f"a tree has a cycle, or more than {_MOST_LEVELS} levels")
        levels.append(waiting[is_ready])
        is_placed[levels[-1]], waiting = True, waiting[~is_ready]
    return levels


def _narrowed(
    values: np.ndarray, levels: list[np.ndarray], children: np.ndarray, roots: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Each tree's first output, and the values, in one column if no tree needs more."""
    adds = values != 0
    for level in levels[1:]:
        adds[level] = adds[children[:2, level]].any(0)
    if adds[roots].sum(1).max() > 1:
        return np.zeros_like(roots), values
    return adds[roots].argmax(1), values.sum(1, keepdims=True)


def by_output(terms: Array, trees: Array, outputs: int) -> Array:
    """The sums of `[trees, width]` terms."""
    if terms.shape[1] == outputs:  # Each tree then starts at the first.
        return terms.sum(0)
    places = trees[1][:, None] + jnp.arange(terms.shape[1], dtype=trees.dtype)[None]
    return jnp.zeros(outputs, terms.dtype).at[places].add(terms)


def _evaluated(
    x: Array, nodes: Array, trees: Array, values: Array, *, levels: tuple[int, ...], outputs: int
) -> Array:
    """All trees take a step at a time. Any leading axes of `x` are a batch."""
    if x.ndim > 1:
        one = partial(_evaluated, levels=levels, outputs=outputs)
        return jax.vmap(one, (0, None, None, None))(x, nodes, trees, values)
    table = Nodes(*nodes)
    keys = jnp.where(jnp.isnan(x), LEAST, key_of(x))

    def step(_: Any, at: Array) -> Array:
        node = Nodes(*(_at(column, at) for column in table))
        key = _at(keys, node.feature)
        taken = jnp.where((node.low <= key) & (key <= node.high), node.yes, node.no)
        return jnp.where(key == LEAST, node.missing, taken)

    leaves = lax.fori_loop(1, len(levels), step, trees[0])
    return by_output(_at(values, leaves), trees, outputs)


def _at(table: Array, index: Array) -> Array:
    return jnp.asarray(table).at[index].get(mode="promise_in_bounds", wrap_negative_indices=False)


def _batched(args: Any, axes: Any, **params: Any) -> tuple[Array, int]:
    if any(axis is not None for axis in axes[1:]):
        return jax.vmap(partial(_evaluated, **params), tuple(axes))(*args), 0
    return FOREST.bind(jnp.moveaxis(args[0], axes[0], 0), *args[1:], **params), 0


def _in_values(
    tangent: Array, x: Array, nodes: Array, trees: Array, _: Array, **params: Any
) -> Any:
    """The outputs are linear in the leaves' values."""
    return _evaluated(x, nodes, trees, tangent, **params)


#: A primitive, so that an analysis sees trees where it would see a loop of lookups.
FOREST = core.Primitive("forest")
FOREST.def_impl(jax.jit(_evaluated, static_argnames=("levels", "outputs")))
FOREST.def_abstract_eval(lambda x, *_, levels, outputs: x.update(shape=(*x.shape[:-1], outputs)))
mlir.register_lowering(FOREST, mlir.lower_fun(_evaluated, multiple_results=False))
batching.primitive_batchers[FOREST] = _batched
ad.defjvp(FOREST, None, None, None, _in_values)
