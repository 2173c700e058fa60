"""Which columns of a table stand together for one category."""

import numpy as np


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
