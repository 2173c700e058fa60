"""The flags of `brink verify`, which follow the VNN-LIB 2.0 standard."""

import contextlib
import sys
import time
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from .._atomic import check_writable, write_bytes
from .._errors import InputError
from . import deliver, options

if TYPE_CHECKING:
    from .._commands.verify import Answer
    from .._results import Outcome


def command(
    context: typer.Context,
    query: Annotated[
        Path,
        typer.Argument(
            metavar="QUERY", help="A VNN-LIB file, or without --network a CSV list of instances."
        ),
    ],
    network: Annotated[
        list[str] | None, typer.Option(metavar="[NAME=]MODEL.onnx", help="The query's network.")
    ] = None,
    timeout: Annotated[
        float | None,
        typer.Option(metavar="S", help="Seconds for an instance; by default the list's, or 300."),
    ] = None,
    serialise_assignments: Annotated[
        Path | None,
        typer.Option(metavar="DIR", help="Save the witness as ONNX tensors, and do not print it."),
    ] = None,
    seed: options.Seed = 0,
    out: Annotated[
        Path | None,
        typer.Option(metavar="DIR", help="A result folder. A list gets a new one by default."),
    ] = None,
    overwrite: options.Overwrite = False,
    json: options.Json = False,
) -> None:
    """Decide whether a network can reach the unsafe set that a VNN-LIB query describes.

    The first line is the verdict. unsat means that the property holds, and sat is followed by an
    input on which it fails.
    """
    start = time.monotonic()
    from .._commands.verify_list import one_task, read_tasks

    if timeout is not None and not timeout > 0:
        raise InputError(f"--timeout {timeout:g}: expected a positive number of seconds")
    tasks = [one_task(query, network)] if network else read_tasks(query)
    if serialise_assignments is not None:
        if not network:
            raise InputError("--serialise-assignments is for one query, and not for a list")
        check_writable(serialise_assignments / "X.pb")
    answers: list[Answer] = []

    def work() -> "Outcome":
        from .._commands import verify, verify_report

        solver = verify.Solver(timeout=timeout, seed=seed)
        if not network:
            answers.extend(solver.solve_all(tasks))
            return verify_report.describe(answers)
        answers.append(solver.solve(tasks[0], startup=time.monotonic() - start))
        return verify_report.describe_one(answers[0])

    if not network:
        deliver.to_folder(context, work, out=out, overwrite=overwrite, json=json)
        if refused := sum(answer.verdict == "error" for answer in answers):
            raise InputError(f"{query}: {refused} of its {len(answers)} instances were refused")
        return
    if out is None:
        from .._results.folder import summary_json
        from .._runner.cache import healing, keep_programs

        keep_programs(small_ones=True)
        with healing():
            outcome = work()
        for warning in outcome.warnings:
            print(f"brink: warning: {warning}", file=sys.stderr)
        if json:
            print(summary_json(outcome, "verify", deliver._provenance(context)))
    else:
        # The standard keeps standard output for the answer.
        with contextlib.redirect_stdout(sys.stdout if json else sys.stderr):
            deliver.to_folder(context, work, out=out, overwrite=overwrite, json=json)
    _print_answer(answers[0], serialise_assignments, json=json)


def _print_answer(answer: "Answer", folder: Path | None, *, json: bool) -> None:
    from .._vnnlib import serialise

    text = answer.text
    if folder is not None and answer.query is not None and answer.witness is not None:
        for name, data in serialise(answer.query, answer.witness).items():
            write_bytes(folder / f"{name}.pb", data)
        text = answer.verdict
    if not json:
        print(text)
