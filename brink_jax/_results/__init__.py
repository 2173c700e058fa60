"""What a command found, and how that is written down."""

from .gate import Case, Gate, share_gate
from .outcome import Gallery, Histogram, Outcome, Plot, Section, Table, Tile
from .pictures import new_plot
from .sweep import COLOURS, sweep_plot

__all__ = [
    "COLOURS",
    "Case",
    "Gallery",
    "Gate",
    "Histogram",
    "Outcome",
    "Plot",
    "Section",
    "Table",
    "Tile",
    "new_plot",
    "share_gate",
    "sweep_plot",
]
