"""What a command found, and how that is written down."""

from .charts import COLOURS, Axis, Chart, Series, histogram
from .gate import Case, Gate, share_gate
from .outcome import Gallery, Outcome, Section, Table, Tile
from .sweep import sweep_plot

__all__ = [
    "COLOURS",
    "Axis",
    "Case",
    "Chart",
    "Gallery",
    "Gate",
    "Outcome",
    "Section",
    "Series",
    "Table",
    "Tile",
    "histogram",
    "share_gate",
    "sweep_plot",
]
