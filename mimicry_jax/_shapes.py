"""Checks of shapes, at trace time."""

from collections.abc import Sequence
from typing import Any

import chex


def expect_shape(array: Any, shape: Sequence[int | None], meaning: str) -> None:
    """Raises ValueError unless the array has this shape, in which None is any size."""
    chex.assert_shape(array, shape, exception_type=ValueError, custom_message=meaning)
