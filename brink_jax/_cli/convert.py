"""The flags of `brink convert`."""

import math
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from .._base.errors import InputError
from . import options
from .deliver import to_file

if TYPE_CHECKING:
    from .._results import Outcome


def command(
    context: typer.Context,
    checkpoint: Annotated[
        Path,
        typer.Argument(
            metavar="CHECKPOINT",
            help="A StyleGAN (.pkl, .pt, .safetensors), or an HDC model's arrays (.npz).",
        ),
    ],
    out: options.OutFile,
    clamp: Annotated[
        str | None,
        typer.Option(metavar="C|none", help="A state dict's limit on each convolution's output."),
    ] = None,
    mapping_rate: Annotated[
        float | None,
        typer.Option(metavar="R", help="A state dict's learning-rate multiplier for the mapping."),
    ] = None,
    overwrite: options.Overwrite = False,
    json: options.Json = False,
) -> None:
    """Store a model that was trained elsewhere as a file of Brink's. No code in it runs."""

    def work() -> "Outcome":
        from .._commands.convert import work as convert

        try:
            limit = None if clamp is None else math.inf if clamp == "none" else float(clamp)
        except ValueError:
            raise InputError(f"--clamp {clamp}: expected a number, or none") from None
        return convert.run(checkpoint, out, clamp=limit, mapping_rate=mapping_rate)

    to_file(context, work, out=out, overwrite=overwrite, json=json)
