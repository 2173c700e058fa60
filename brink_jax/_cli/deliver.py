"""Runs a command's work, and hands its outcome to the user."""

import contextlib
import contextvars
import dataclasses
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any

import typer

from .._base.atomic import check_writable, write_bytes
from .._base.doubts import noting_doubts
from .._base.errors import InputError, ResourceError
from .terminal import answer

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
    junit: Path | None = None,
    resumes: bool = True,
) -> None:
    """For a command with a result folder, which is checked before the work and written after."""
    start = time.perf_counter()
    data = context.params.get("data")
    if out and data and out.resolve() == Path(data).resolve() and (out / "arrays.npz").is_file():
        raise InputError(f"{out}: holds the data, which writing there would destroy")
    if junit is not None:
        _check_junit(junit, out, overwrite)
    if done := _carry_out(context, work, out, overwrite, is_file=False, resumes=resumes):
        if junit is not None:
            from .._results.gate import junit_xml

            said, name = [done[0].headline, *done[0].warnings], _run_of(context).name
            write_bytes(junit, junit_xml(done[0].gate, name, said, time.perf_counter() - start))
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


def _check_junit(path: Path, out: Path | None, overwrite: bool) -> None:
    """An earlier run's XML is replaced unasked, as test runners do, but no other file is."""
    if path.is_dir() or (out is not None and out.resolve().is_relative_to(path.resolve())):
        raise InputError(f"{path}: is a folder; --junit names a file")
    if path.suffix.lower() != ".xml" and path.exists() and not overwrite:
        raise InputError(f"{path}: exists, and is no .xml file; pass --overwrite to replace it")
    if path.exists() and not path.is_file():
        raise InputError(f"{path}: is not a regular file, which --junit needs")
    if path.name in ("summary.json", "results.csv", "arrays.npz", "report.html"):
        raise InputError(f"{path}: is named like a file of the results; give --junit an .xml file")
    check_writable(path)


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

    name = _run_of(context).name
    if json:
        print(summary_json(outcome, name, _provenance(context)), flush=True)
    else:
        print(answer(outcome, name, verbose=context.meta["verbose"]), flush=True)
    for warning in outcome.warnings:
        print(f"brink: warning: {warning}", file=sys.stderr)
    if not json:
        print(where, flush=True)
    if outcome.gate.missed:
        print(f"brink: {outcome.gate.missed}", file=sys.stderr)
        raise typer.Exit(1)


def _run_of(context: typer.Context) -> "Provenance":
    from .._results.provenance import Provenance

    if "run" not in context.meta:
        name = context.command_path.removeprefix("brink ")
        context.meta["run"] = Provenance(name, context.obj, context.params)
    return context.meta["run"]


def _provenance(context: typer.Context) -> dict[str, Any]:
    return _run_of(context).record()
