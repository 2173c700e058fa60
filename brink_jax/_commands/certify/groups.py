"""The verdicts on a property of columns, by the value that each row has in them."""

import dataclasses
from collections.abc import Sequence
from typing import Any

import numpy as np

from ..._formats.data.feature_file import feature_names
from ..._results import Outcome, Table
from .question import Question

#: A column with more values is cut at its quartiles.
_MOST_GROUPS = 12


def by_group(own: Outcome, question: Question, states: dict[str, np.ndarray]) -> Outcome:
    """The property's own part of the outcome, with the groups in place of the classes."""
    data, groups = question.data, []
    assert question.named is not None
    for column in np.flatnonzero(question.named.is_named):
        for value, members in _groups(data.x[:, column], data.texts.get(int(column))):
            row: dict[str, Any] = {"column": feature_names(data)[column], "value": value}
            row["total"] = int(members.sum())
            row |= {name: int(state[members, -1].sum()) for name, state in states.items()}
            groups.append(row | {"falsified_rate": row["falsified"] / row["total"]})
    rows = [[*list(row.values())[:-1], f"{row['falsified_rate']:.1%}"] for row in groups]
    header = ["column", "value", "rows", *states, "share falsified"]
    table = Table("Each group", header, rows, "A row is in the group of its own value.")
    own = dataclasses.replace(own, summary={**own.summary, "groups": groups})
    if not question.goal.property.is_about_labels:
        return dataclasses.replace(own, sections=[table, *own.sections])
    labels = {"label": data.y} if data.y is not None and data.y.ndim == 1 else {}
    return dataclasses.replace(
        own, headline=".", columns={**own.columns, **labels}, sections=[table]
    )


def _groups(column: np.ndarray, texts: Sequence[str] | None) -> list[tuple[str, np.ndarray]]:
    is_missing = np.isnan(column)
    values = np.unique(column[~is_missing])
    if texts:
        groups = [(texts[int(value)], column == value) for value in values]
    elif len(values) <= _MOST_GROUPS:
        groups = [(f"{value:g}", column == value) for value in values]
    else:
        quarter = np.digitize(column, np.nanquantile(column, [0.25, 0.5, 0.75]), right=True)
        parts = ((quarter == i) & ~is_missing for i in np.unique(quarter[~is_missing]))
        groups = [(f"{column[at].min():g} to {column[at].max():g}", at) for at in parts]
    return [*groups, ("missing", is_missing)] if is_missing.any() else groups
