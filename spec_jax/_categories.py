"""What a table's rows show of its categories: their values, and which columns stand together."""

import numpy as np

from spec_jax._rows import Category

#: Fewer rows say little of which values a feature takes.
_ENOUGH_ROWS = 10
#: With fewer rows, unrelated columns of 0s and 1s often have one 1 in each.
_ONE_HOT_ROWS = 5
_MOST_NUMBERED = 1024


def find_categories(
    xs: np.ndarray,
    names: np.ndarray,
    is_category: np.ndarray,
    is_fixed: np.ndarray,
    ranges: tuple[np.ndarray, np.ndarray],
) -> list[Category]:
    """The categories that may move, by their places in a row.

    Args:
        xs: All of the data, in NumPy. The other arguments have an entry for each feature.
        names: For messages.
        is_category: Which features are categories.
        is_fixed: Which may not move. One such holds its whole one-hot group.
        ranges: The least and the greatest values that the user gave, or NaN.

    Raises:
        ValueError: Neither the data nor a range settles a category's values.

    Example:
        >>> find_categories(xs, names, names == "plan", names == "age", (low, high))
    """
    rows, (low, high) = xs.reshape(len(xs), -1), ranges
    groups = one_hot_groups(rows, is_category) if xs.ndim == 2 else []
    is_alone, found = is_category & ~is_fixed, []
    for group in groups:
        # A column that is never 1 could as well be the last of the group before it.
        follows_another = any(other[-1] + 1 == group[0] for other in groups)
        is_unclear = len(rows) < _ONE_HOT_ROWS or (follows_another and not rows[:, group[0]].any())
        if is_unclear and not is_fixed[group].all():
            span = f"{names[group[0]]} to {names[group[-1]]}"
            raise ValueError(f"too few rows show whether {span} are one one-hot group")
        is_alone[group] = False
        if not (is_fixed | (low > 0) | (high < 1))[group].any():
            found.append(Category(np.array(group), np.eye(len(group), dtype=np.float32)))
    for i in np.flatnonzero(is_alone):
        values = _values(rows[:, i], np.float32(low[i]), np.float32(high[i]))
        if values is None:
            raise ValueError(f"the data may not show every value of the category {names[i]}")
        if len(values) > 1:
            found.append(Category(np.array([i]), values[:, None]))
    return found


def without_missing(rows: np.ndarray) -> np.ndarray:
    """The rows with each NaN replaced by its column's least value, which keeps all ranges.

    Args:
        rows: `[n, columns]`, in NumPy.

    Example:
        >>> without_missing(np.array([[2.0], [np.nan]])).ravel()
        array([2., 2.])
    """
    return np.where(np.isnan(rows), np.nan_to_num(np.fmin.reduce(rows)), rows)


def one_hot_groups(rows: np.ndarray, eligible: np.ndarray) -> list[list[int]]:
    """The places of each run of columns that hold 0s, and one 1 in every row.

    Args:
        rows: `[n, columns]`, in NumPy.
        eligible: For each column, whether it may be part of a group.

    Example:
        >>> one_hot_groups(np.eye(3), np.ones(3, bool))
        [[0, 1, 2]]
    """
    is_binary = eligible & ((rows == 0) | (rows == 1)).all(axis=0)
    groups, first = [], 0
    while first < len(is_binary):
        total, end = np.zeros(len(rows)), first
        while end < len(is_binary) and is_binary[end] and total.max() <= 1 and total.min() < 1:
            total, end = total + rows[:, end], end + 1
        if end - first > 1 and (total == 1).all():
            groups.append(list(range(first, end)))
            first = end
        else:
            first += 1
    return groups


def _values(column: np.ndarray, low: np.float32, high: np.float32) -> np.ndarray | None:
    """A category's values, or None if there is a sign of others. An end may be NaN."""
    values, counts = np.unique(column, return_counts=True)
    has_few_rows = len(column) < _ENOUGH_ROWS
    is_numbered = not (values % 1).any() and (has_few_rows or (np.diff(values) == 1).all())
    if is_numbered and high - low < _MOST_NUMBERED:
        return np.arange(np.ceil(low), np.floor(high) + 1, dtype=np.float32)
    # Where a small sample has a value only once, it is likely to lack another altogether.
    is_flag = values.tolist() == [0, 1]
    is_sparse = len(values) == 1 or (has_few_rows and counts.min() == 1 and not is_flag)
    return None if is_sparse or low < values[0] or high > values[-1] else values
