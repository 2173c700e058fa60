"""VNN-LIB queries: read exactly, and turned into boxes with unsafe outputs for a solver."""

from .answer import Witness, check_witness, format_answer, serialise
from .cases import Case, expand
from .query import Query, read_query
from .rounding import Box, Unsafe, related, round_box, round_unsafe
from .syntax import timeout_word

__all__ = [
    "Box",
    "Case",
    "Query",
    "Unsafe",
    "Witness",
    "check_witness",
    "expand",
    "format_answer",
    "read_query",
    "related",
    "round_box",
    "round_unsafe",
    "serialise",
    "timeout_word",
]
