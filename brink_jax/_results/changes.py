"""How the reports tell what a counterexample changed, and to which answer."""

import difflib
import re
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from .outcome import Table

#: How many of a counterexample's changes a report lists.
LISTED = 8
#: So many words are kept on each side of a change in a long text.
_CONTEXT = 24
_WORD = re.compile(r"\s*(?:\w{1,24}|\S)|\s+")


class Marked(str):
    """A text with its changes, as in "a very [funny→fumny] film". A page colours them.

    Attributes:
        parts: Each stretch of the text, before and after.
    """

    parts: Sequence[tuple[str, str]]


def changed_words(old: str, new: str) -> Marked:
    """Empty if nothing changed."""
    before, after = _WORD.findall(old), _WORD.findall(new)
    matcher = difflib.SequenceMatcher(None, before, after, autojunk=False)
    parts, end = [], 0
    for group in matcher.get_grouped_opcodes(_CONTEXT):
        parts += [(" …", " …")] * (group[0][1] > end)
        for _, start, end, first, last in group:
            was, now = "".join(before[start:end]), "".join(after[first:last])
            if was[:1] == now[:1] == " ":
                parts, was, now = [*parts, (" ", " ")], was[1:], now[1:]
            parts.append((was, now))
    parts += [(" …", " …")] * (0 < end < len(before))
    text = Marked("".join(was if was == now else f"[{was}→{now}]" for was, now in parts))
    text.parts = parts
    return text


def changed_features(
    names: Sequence[str],
    old: np.ndarray,
    new: np.ndarray,
    most: int | None = None,
    texts: Mapping[int, Sequence[str]] | None = None,
) -> str:
    """Such as "age 41 → 43; income 52000 → 51000". Of more than `most`, the furthest moved."""
    if old.ndim == 4:  # A volume has too many to list.
        return f"{np.sum(old != new):,} values, by up to {np.abs(new - old).max():.3g}"
    old, new = old.ravel(), new.ravel()
    changed = np.flatnonzero((old != new) & ~np.isnan(old))
    order = np.argsort(-np.abs(new[changed].astype(np.float64) - old[changed]), kind="stable")
    shown = np.sort(changed[order[:most]])
    told = [
        f"{names[i]} {value_of(i, old[i], texts)} → {value_of(i, new[i], texts)}" for i in shown
    ]
    rest = len(changed) - len(shown)
    return "; ".join([*told, f"and {rest:,} more"] if rest else told)


def value_of(i: int, x: np.floating, texts: Mapping[int, Sequence[str]] | None) -> str:
    """A cell of column i, as the user wrote it."""
    return texts[i][int(x)] if texts and i in texts else _exactly(x)


def by_class(
    labels: np.ndarray,
    name: Callable[[Any], str],
    counted: Mapping[str, np.ndarray],
    note: str = "",
) -> Table:
    """For each class, how many of its inputs each of these masks holds."""
    rows = [[name(c), *(x[labels == c].sum() for x in counted.values())] for c in np.unique(labels)]
    return Table("By class", ["class", *counted], rows, note)


def answer(logits: np.ndarray, name: Callable[[Any], str]) -> str:
    """The label of these logits, with the confidence that a softmax gives it."""
    if not np.isfinite(best := logits.max()):
        return name(-1 if np.isnan(best) else logits.argmax())
    return f"{name(logits.argmax())} ({1 / np.exp(logits - best).sum():.0%})"


def by_input(total: int, index: np.ndarray, values: Sequence[Any] | np.ndarray) -> list[Any]:
    """A column that is empty but for these inputs."""
    given = dict(zip(index.tolist(), values, strict=True))
    return [given.get(i) for i in range(total)]


def _exactly(value: np.floating) -> str:
    """The fewest digits that read back as the same float, so that the row can be typed in."""
    return str(value + 0).removesuffix(".0")
