"""What the searches of two models show together, and whether the new one is worse.

`brink_jax.compare` is the way to use it. These names may change.
"""

from spec_jax.comparing._comparison import AGREEMENTS, Comparison, weigh
from spec_jax.comparing._evidence import Evidence, Points, joined, segment_starts
from spec_jax.comparing._regression import Count, Measure, Tolerance, counts

__all__ = [
    "AGREEMENTS",
    "Comparison",
    "Count",
    "Evidence",
    "Measure",
    "Points",
    "Tolerance",
    "counts",
    "joined",
    "segment_starts",
    "weigh",
]
