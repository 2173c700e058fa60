"""What a command found, and how that is written down."""

from .charts import Axis, Chart, Series
from .gate import Case, Gate, share_gate
from .outcome import Gallery, Outcome, Section, Table, Tile
from .sweep import COLOURS, sweep_plot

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
    "share_gate",
    "sweep_plot",
]
