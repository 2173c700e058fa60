"""`brink convert`."""

import math
from pathlib import Path
from typing import TYPE_CHECKING, Any

from .command import command
from .groups import ToFile
from .options import option

if TYPE_CHECKING:
    from .._results import Outcome


def _clamp(given: Any) -> float:
    try:
        return math.inf if given == "none" else float(given)
    except ValueError:
        raise ValueError("expected a number, or none") from None


class Options(ToFile):
    clamp: float | None = option(
        None, "C|none", "A state dict's limit on each convolution's output.", parse=_clamp
    )
    mapping_rate: float | None = option(
        None, "R", "A state dict's learning-rate multiplier for the mapping."
    )


@command(
    checkpoint="A StyleGAN (.pkl, .pt, .safetensors), or an HDC model's arrays (.npz).",
    figures=("parameters", "fidelity"),
)
def convert(checkpoint: str, options: Options) -> "Outcome":
    """Store a model that was trained elsewhere as a file of Brink's. No code in it runs."""
    from .._commands.convert import work

    return work.run(
        Path(checkpoint), options.out, clamp=options.clamp, mapping_rate=options.mapping_rate
    )
