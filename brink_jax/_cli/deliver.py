"""Runs a command's work, and hands its outcome to the user."""

import contextlib
import contextvars
import dataclasses
import sys
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any

import typer

from .._base.doubts import noting_doubts
from .._base.errors import ResourceError

if TYPE_CHECKING:
    from .._results import Outcome
    from .._results.provenance import Provenance

_RUN: "contextvars.ContextVar[Provenance]" = contextvars.ContextVar("run")
_RESUME = "The work so far is saved, and the same command resumes it."


def to_folder(
    context: typer.Context,
    work: "Callable[[], Outcome]",
    *,
    out: Path | None,
    overwrite: bool,
    json: bool,
    resumes: bool = True,
) -> None:
    """For a command with a result folder, which is checked before the work and written after."""
    if done := _carry_out(context, work, out, overwrite, is_file=False, resumes=resumes):
        _announce(context, done[0], f"Report: {done[1] / 'report.html'}", json=json)


def to_file(
    context: typer.Context, work: "Callable[[], Outcome]", *, out: Path, overwrite: bool, json: bool
) -> None:
    """For a command whose work stores a model at `out`, which is checked first."""
    if done := _carry_out(context, work, out, overwrite, is_file=True, resumes=True):
        _announce(context, done[0], f"Model: {out}", json=json)


def note_dataset(source: str, data: Any) -> None:
    """Adds data that the running command has read to the record of its inputs."""
    if (run := _RUN.get(None)) is not None:
        run.note_dataset(source, data)


def _carry_out(
    context: typer.Context,
    work: "Callable[[], Outcome]",
    out: Path | None,
    overwrite: bool,
    *,
    is_file: bool,
    resumes: bool,
) -> "tuple[Outcome, Path] | None":
    """The outcome and its place. Of several processes, only the first writes and returns them."""
    from .._results.destination import Destination
    from .._results.folder import write_folder
    from .._runner import Journal, hosts, recording
    from .._runner.cache import healing, keep_programs

    keep_programs(small_ones=True)
    run, destination, journal = _run_of(context), None, None
    token = _RUN.set(run)
    try:
        with hosts.together():
            if hosts.is_first():
                destination = Destination(out, run, overwrite=overwrite, is_file=is_file)
                journal = Journal(destination.progress) if resumes else None
            # A user's own model may print, and standard output is for the summary alone.
            with recording(journal), healing(), contextlib.redirect_stdout(sys.stderr):
                outcome = _with_doubts(work)
            if destination is None:
                return None
            place = out if is_file and out else destination.place(claim=True)
            if not is_file:
                write_folder(place, outcome, run.name, run.record())
            destination.finish()
            return outcome, place
    except (KeyboardInterrupt, ResourceError) as error:
        if destination is not None and destination.has_saved_work:
            error.add_note(_RESUME)
        if isinstance(error, KeyboardInterrupt):
            print("brink: interrupted.", *getattr(error, "__notes__", ()), file=sys.stderr)
        raise
    finally:
        _RUN.reset(token)
        if destination is not None:
            destination.close()


def _with_doubts(work: "Callable[[], Outcome]") -> "Outcome":
    """The outcome, with each guess that could change it in its headline and its warnings."""
    with noting_doubts() as doubts:
        outcome = work()
    return dataclasses.replace(
        outcome,
        headline=" ".join([outcome.headline, *(doubt.taken for doubt in doubts)]),
        warnings=[*map(str, doubts), *outcome.warnings],
    )


def _announce(context: typer.Context, outcome: "Outcome", where: str, *, json: bool) -> None:
    from .._results.folder import summary_json
    from .._results.outcome import plain, show

    for warning in outcome.warnings:
        print(f"brink: warning: {warning}", file=sys.stderr)
    if json:
        print(summary_json(outcome, _run_of(context).name, _provenance(context)))
    else:
        print(outcome.headline)
        for key, value in plain(outcome.summary).items():
            if not isinstance(value, list | dict):
                print(f"  {key}: {show(value)}")
        for topic, rule in outcome.summary.get("rules", {}).items():
            print(f"  rule for {topic}: {rule}")
        print(where)
    if outcome.gate_missed:
        print("brink: the share asked for by --fail-under was not reached", file=sys.stderr)
        raise typer.Exit(1)


def _run_of(context: typer.Context) -> "Provenance":
    from .._results.provenance import Provenance

    if "run" not in context.meta:
        name = context.command_path.removeprefix("brink ")
        context.meta["run"] = Provenance(name, context.obj, context.params)
    return context.meta["run"]


def _provenance(context: typer.Context) -> dict[str, Any]:
    return _run_of(context).record()
