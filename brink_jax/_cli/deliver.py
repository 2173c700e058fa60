"""Runs a command's work, and hands its outcome to the user."""

import contextlib
import importlib.metadata
import platform
import shlex
import sys
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any

import typer

from .._atomic import check_new_file

if TYPE_CHECKING:
    from .._results import Outcome


def to_folder(
    context: typer.Context,
    work: "Callable[[], Outcome]",
    *,
    out: Path | None,
    overwrite: bool,
    json: bool,
) -> None:
    """For a command with a result folder, which is checked before the work and written after."""
    from .._results.folder import choose_folder, write_folder

    name = _name(context)
    folder = choose_folder(out, name, overwrite=overwrite)
    outcome = _quietly(work)
    write_folder(folder, outcome, name, _provenance(context))
    _announce(context, outcome, f"Report: {folder / 'report.html'}", json=json)


def to_file(
    context: typer.Context, work: "Callable[[], Outcome]", *, out: Path, overwrite: bool, json: bool
) -> None:
    """For a command whose work stores a model at `out`, which is checked first."""
    check_new_file(out, overwrite=overwrite)
    _announce(context, _quietly(work), f"Model: {out}", json=json)


def _quietly(work: "Callable[[], Outcome]") -> "Outcome":
    # A user's own model may print, and standard output is for the summary alone.
    with contextlib.redirect_stdout(sys.stderr):
        return work()


def _announce(context: typer.Context, outcome: "Outcome", where: str, *, json: bool) -> None:
    from .._results.folder import summary_json
    from .._results.outcome import plain, show

    for warning in outcome.warnings:
        print(f"brink: warning: {warning}", file=sys.stderr)
    if json:
        print(summary_json(outcome, _name(context), _provenance(context)))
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


def _name(context: typer.Context) -> str:
    return context.command_path.removeprefix("brink ")


def _provenance(context: typer.Context) -> dict[str, Any]:
    import jax

    versions = {name: importlib.metadata.version(name) for name in ("brink-jax", "jax", "flax")}
    return {
        "command": shlex.join(["brink", *context.obj]),
        "settings": context.params,
        "device": jax.devices()[0].device_kind,
        "versions": {**versions, "python": platform.python_version()},
    }
