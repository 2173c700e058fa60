"""The flags of `brink selfcheck`."""

from typing import TYPE_CHECKING, Annotated

import typer

from . import options
from .deliver import to_folder

if TYPE_CHECKING:
    from .._results import Outcome


def command(
    context: typer.Context,
    throughput: Annotated[bool, typer.Option(help="Also time each kind of work.")] = True,
    seed: options.Seed = 0,
    out: options.OutDir = None,
    overwrite: options.Overwrite = False,
    json: options.Json = False,
) -> None:
    """Test that this device computes as the proofs assume, and that HDC is exact on it.

    The exit status is 1 if a check fails.
    """
    failed: list[str] = []

    def work() -> "Outcome":
        from .._commands import selfcheck

        outcome = selfcheck.run(seed=seed, timed=throughput)
        failed.extend(outcome.summary["failed"])
        return outcome

    to_folder(context, work, out=out, overwrite=overwrite, json=json, resumes=False)
    if failed:
        raise typer.Exit(1)
