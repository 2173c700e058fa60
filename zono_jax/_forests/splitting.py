"""Branch and bound on a forest's features, cut at its thresholds, for many boxes at once.

A part of a box keeps only the trees in which it can still reach several leaves, each from the
first node at which it can go both ways. Parts so differ in size, and shrink as they are cut, so
they are ragged NumPy arrays on the host. The search goes depth first, a block of parts at a time.
"""

from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from zono_jax._forests.forest import Forest, Nodes
from zono_jax._forests.keys import float_of, key_of
from zono_jax._forests.reach import branches

#: The open trees of the parts that are cut together. More would not stay in the processor's cache.
_BLOCK = 2**14


class Outlook(NamedTuple):
    """What bounds on the forest's outputs mean, for each of some parts."""

    least: np.ndarray
    """A lower bound on the margin. Above zero, the part is safe."""
    most: np.ndarray
    """An upper bound. At zero or less, all of the part is unsafe."""
    weights: np.ndarray
    """`[parts, outputs]`, how much each output matters. No proof rests on it."""


Assess = Callable[[np.ndarray, np.ndarray, np.ndarray, np.ndarray], Outlook]
"""From each part's box, its lower and upper features, and three sums for each output: of the trees'
least leaves, of their greatest, and of their sizes."""
Refute = Callable[[np.ndarray, np.ndarray, np.ndarray], np.ndarray]
"""Whether there is a witness in each part, from its box and its lower and upper features."""


class _Parts(NamedTuple):
    """All but the last two have an entry for each part. Those have one for each open tree."""

    box: np.ndarray
    lower: np.ndarray
    upper: np.ndarray
    settled: np.ndarray
    """`[parts, 2, outputs]`: the sum of the leaves that are certain, and of their sizes."""
    top: np.ndarray
    """The node to cut at."""
    counts: np.ndarray
    tree: np.ndarray
    node: np.ndarray

    def where(self, is_kept: np.ndarray) -> "_Parts":
        parts, trees = np.flatnonzero(is_kept), np.flatnonzero(np.repeat(is_kept, self.counts))
        return _Parts(*(x[parts] for x in self[:-2]), *(x[trees] for x in self[-2:]))


def _joined(blocks: Sequence[_Parts]) -> _Parts:
    return _Parts(*map(np.concatenate, zip(*blocks, strict=True)))


class Splitting:
    """One search. Its attributes have an entry for each box, and hold if it is interrupted.

    Attributes:
        is_refuted: Whether `refute` has found a witness.
        parts: How many were bounded. A box is given up once they are more than `most_parts`.
    """

    def __init__(
        self,
        forest: Forest,
        lower: np.ndarray,
        upper: np.ndarray,
        assess: Assess,
        refute: Refute,
        most_parts: float,
    ) -> None:
        """The boxes are `[boxes, features]`. One that is not finite is given up."""
        boxes, self._ends = len(lower), (key_of(lower), key_of(upper))
        self._nodes, (self._roots, self._first) = Nodes(*forest.nodes), forest.trees
        self._values, self._outputs = np.array(forest.values.T, float, order="C"), forest.outputs
        self._links, leaves = np.concatenate([self._nodes.yes, self._nodes.no]), len(forest.values)
        children = self._links.reshape(2, -1)[:, leaves:]
        self._shares_nodes = (np.bincount(children[children >= leaves]) > 1).any()
        self._assess, self._refute, self._most_parts = assess, refute, most_parts
        is_finite = (np.isfinite(lower) & np.isfinite(upper) & (lower <= upper)).all(1)
        self._margin, self._waiting = np.where(is_finite, np.inf, -np.inf), np.ones(boxes, int)
        self.is_refuted, self.parts = np.zeros(boxes, bool), np.zeros(boxes, int)

    @property
    def margin(self) -> np.ndarray:
        """Above zero where all parts are safe: the least of their margins. Elsewhere -inf."""
        return np.where(self._waiting == 0, self._margin, -np.inf)

    def rounds(self) -> Iterator[None]:
        """Runs the search, with a pause after each block."""
        fresh = np.flatnonzero(self._margin > 0)
        stack: list[_Parts] = []
        while stack or fresh.size:
            blocks, room = [], _BLOCK
            while stack and room > 0:
                blocks.append(self._wanted(stack.pop(), room, stack))
                room -= len(blocks[-1].node)
            halves = [self._halves(_joined(blocks))] if blocks else []
            box, fresh = np.split(fresh, [max(-(-2 * room // len(self._roots)), 0)])
            parts = _joined([*halves, self._whole(box, *self._ends)])
            if len(parts.box):
                stack += self._sifted(parts, len(parts.box) - len(box))
            yield

    def _whole(self, box: np.ndarray, lower: np.ndarray, upper: np.ndarray) -> _Parts:
        trees, settled = len(self._roots), np.zeros((len(box), 2, self._outputs))
        tree = np.tile(np.arange(trees, dtype=np.int32), len(box))
        counts = np.full(len(box), trees)
        return _Parts(box, lower[box], upper[box], settled, box, counts, tree, self._roots[tree])

    def _wanted(self, parts: _Parts, room: int, stack: list[_Parts]) -> _Parts:
        """The first parts that fill the room, of boxes still open. The others go on the stack."""
        is_spent = self.parts[parts.box] > self._most_parts
        self._margin[parts.box[is_spent]] = -np.inf
        is_open = ~self.is_refuted[parts.box] & ~is_spent
        fits = np.cumsum(parts.counts * is_open) - parts.counts < max(room, _BLOCK // 2)
        if (is_open & ~fits).any():
            stack.append(parts.where(is_open & ~fits))
        return parts if (is_open & fits).all() else parts.where(is_open & fits)

    def _halves(self, parts: _Parts) -> _Parts:
        """All lower halves, and then all upper ones. Each float32 of a part is in one of them."""
        count, node = len(parts.box), Nodes(*(column[parts.top] for column in self._nodes))
        each, halves = np.arange(count), _joined([parts, parts])
        cut = np.where(node.high < parts.upper[each, node.feature], node.high, node.low - 1)
        halves.upper[each, node.feature], halves.lower[count + each, node.feature] = cut, cut + 1
        np.add.at(self._waiting, parts.box, 1)
        return halves

    def _sifted(self, parts: _Parts, halves: int) -> list[_Parts]:
        """Bounds the parts, of which so many are halves. Gives the open ones, the riskier last."""
        parts, outlook = self._bounded(parts)
        is_safe = outlook.least > 0
        is_last = ~is_safe & ((parts.counts == 0) | (outlook.most <= 0))
        np.add.at(self.parts, parts.box, 1)
        np.minimum.at(self._margin, parts.box[is_safe], outlook.least[is_safe])
        self._margin[parts.box[is_last]] = -np.inf
        np.subtract.at(self._waiting, parts.box[is_safe | is_last], 1)
        if is_last.any():
            box, ends = parts.box[is_last], (parts.lower[is_last], parts.upper[is_last])
            self.is_refuted[box[self._refute(box, *map(float_of, ends))]] = True

        is_open = ~is_safe & ~is_last
        with np.errstate(invalid="ignore"):
            guess = np.where(is_open, outlook.least + outlook.most, np.inf)[:halves].reshape(2, -1)
        is_later, upper_first = np.zeros_like(is_open), guess[1] < guess[0]
        is_later[:halves] = np.concatenate([upper_first, ~upper_first])
        return [parts.where(x) for x in (is_open & is_later, is_open & ~is_later) if x.any()]

    def _bounded(self, parts: _Parts) -> tuple[_Parts, Outlook]:
        """The parts with only the trees that are still open, and each with its node to cut at."""
        count, outputs = len(parts.box), self._outputs
        owner = np.repeat(np.arange(count), parts.counts)
        least, most, top = self._reached(parts, owner)
        is_open = (least != most).any(0)
        places = owner * outputs + self._first[parts.tree] + np.arange(len(least))[:, None]

        def summed(terms: np.ndarray) -> np.ndarray:
            sums = np.bincount(places.ravel(), terms.ravel(), count * outputs)
            return sums.reshape(count, outputs)

        size = np.maximum(-least, most)
        sums = np.stack([summed(least), summed(most), summed(size)], 1)
        ends = float_of(parts.lower), float_of(parts.upper)
        outlook = self._assess(parts.box, *ends, sums + parts.settled[:, [0, 0, 1]])
        settled = parts.settled + np.stack([summed(x * ~is_open) for x in (least, size)], 1)

        kept = np.flatnonzero(is_open)
        spread = ((most - least)[:, kept] * outlook.weights.ravel()[places[:, kept]]).sum(0)
        owner, node = owner[kept], top[kept]
        chosen = self._chosen(count, owner, node, spread)
        counts = np.bincount(owner, minlength=count)
        return _Parts(*parts[:3], settled, chosen, counts, parts.tree[kept], node), outlook

    def _chosen(self, count: int, owner: Any, node: np.ndarray, spread: np.ndarray) -> np.ndarray:
        """For each part, the top of a tree whose leaves differ much, on a feature of many such."""
        feature = owner * self._ends[0].shape[1] + self._nodes.feature[node]
        with np.errstate(all="ignore"):
            score = spread * np.bincount(feature, spread)[feature] ** 4
        best, chosen = np.zeros(count), np.zeros(count, node.dtype)
        np.fmax.at(best, owner, score)
        is_best = ~(score < best[owner])
        chosen[owner[is_best]] = node[is_best]
        return chosen

    def _reached(
        self, parts: _Parts, owner: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """For each open tree: its least and its greatest leaf, `[width, trees]`, and its top."""
        nodes, leaves = self._nodes, len(self._values[0])
        lower, upper, start = parts.lower.ravel(), parts.upper.ravel(), owner * parts.lower.shape[1]
        tree, at = np.arange(len(owner)), parts.node.astype(np.intp)
        ends, forks = [], []
        while True:
            is_leaf = at < leaves
            done, going = np.flatnonzero(is_leaf), np.flatnonzero(~is_leaf)
            ends.append((tree[done], at[done]))
            if not going.size:
                break
            tree, at = tree[going], at[going]
            if self._shares_nodes:  # whose paths would otherwise multiply
                pairs = np.sort(tree * len(nodes.yes) + at)
                tree, at = np.divmod(pairs[np.diff(pairs, prepend=-1) > 0], len(nodes.yes))
            place = start[tree] + nodes.feature[at]
            yes, no = branches(nodes.low[at], nodes.high[at], lower[place], upper[place])
            both = np.flatnonzero(yes & no)
            forks.append((tree[both], at[both]))
            taken = self._links[at + len(nodes.yes) * ~yes]
            tree = np.concatenate([tree, forks[-1][0]])
            at = np.concatenate([taken, nodes.no[forks[-1][1]]], dtype=np.intp)

        top = parts.node.copy()
        for tree, at in reversed(forks):
            top[tree] = at
        tree, at = map(np.concatenate, zip(*ends, strict=True))
        least = np.full((len(self._values), len(owner)), np.inf)
        most = -least
        for column, values in enumerate(self._values):
            np.minimum.at(least[column], tree, values := values[at])
            np.maximum.at(most[column], tree, values)
        return least, most, top
