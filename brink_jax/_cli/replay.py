"""The flags of `brink replay`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from .._base.errors import InputError
from . import options
from .deliver import to_folder

if TYPE_CHECKING:
    from .._results import Outcome


def command(
    context: typer.Context,
    results: Annotated[
        Path,
        typer.Argument(
            metavar="RESULTS", help="A result folder of brink fuzz, certify, compare or boundary."
        ),
    ],
    model: options.Model,
    mean: options.Mean = None,
    std: options.Std = None,
    layout: options.Layout = None,
    outputs: options.Outputs = None,
    output: options.Output = None,
    fail_under: options.FailUnder = None,
    junit: options.Junit = None,
    out: options.OutDir = None,
    overwrite: options.Overwrite = False,
    json: options.Json = False,
) -> None:
    """Run saved findings, counterexamples or boundary candidates, against a model.

    For --fail-under, a finding or a candidate passes if it no longer reproduces, and the model
    does not get it wrong.
    """

    def work() -> "Outcome":
        from .._commands import replay
        from .._models.levels import open_models

        (loaded,) = open_models(
            [model],
            mean=options.numbers(mean, "--mean"),
            std=options.numbers(std, "--std"),
            layout=layout,
            outputs=outputs,
            output=output,
        )
        return replay.run(results, loaded, fail_under=fail_under)

    if (
        out is not None
        and out.resolve() == (results if results.is_dir() else results.parent).resolve()
    ):
        raise InputError(f"{out}: holds the results to replay, which writing there would destroy")
    to_folder(context, work, out=out, overwrite=overwrite, json=json, junit=junit)
