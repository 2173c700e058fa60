"""What a command found, and how that is written down."""

from .outcome import Gallery, Outcome, Plot, Section, Table, Tile
from .pictures import new_plot

__all__ = ["Gallery", "Outcome", "Plot", "Section", "Table", "Tile", "new_plot"]
