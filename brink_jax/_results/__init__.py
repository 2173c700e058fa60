"""What a command found, and how that is written down."""

from .outcome import Gallery, Histogram, Outcome, Plot, Section, Table, Tile
from .pictures import new_plot
from .sweep import COLOURS, sweep_plot

__all__ = [
    "COLOURS",
    "Gallery",
    "Histogram",
    "Outcome",
    "Plot",
    "Section",
    "Table",
    "Tile",
    "new_plot",
    "sweep_plot",
]
