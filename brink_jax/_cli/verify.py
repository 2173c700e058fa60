"""The flags of `brink verify`, which follow the VNN-LIB 2.0 standard."""

import contextlib
import math
import os
import sys
import time
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from .._base.atomic import check_writable, write_bytes
from .._base.deadline import last_words
from .._base.errors import InputError
from . import deliver, options

if TYPE_CHECKING:
    from .._commands.verify.work import Answer, Solver
    from .._results import Outcome

#: The seconds past a deadline after which the process ends, whatever it is doing.
_GRACE = 1.0
#: The seconds that a list keeps back from its deadline, to draw its report.
_REPORTING = 1.0


def command(
    context: typer.Context,
    query: Annotated[
        Path,
        typer.Argument(
            metavar="QUERY", help="A VNN-LIB file, or without --network a CSV list of instances."
        ),
    ],
    network: Annotated[
        list[str] | None,
        typer.Option(metavar="[NAME=]MODEL.onnx", help="The query's network; once for each."),
    ] = None,
    output: options.Output = None,
    timeout: Annotated[
        float | None,
        typer.Option(
            metavar="S",
            help="Seconds for an instance, counting reading and solving but not compiling. By "
            "default the list's, or 300, or for one query its deadline.",
        ),
    ] = None,
    deadline: Annotated[
        float | None,
        typer.Option(
            metavar="S",
            help="Seconds for the whole command, counting everything from the start of the "
            "process, compiling too. It ends within 2 more.",
        ),
    ] = None,
    arithmetic: Annotated[
        str,
        typer.Option(
            metavar="float|real",
            help="What unsat covers: real numbers and any float32 evaluation, or real numbers "
            "only, for a property that holds by less than float32 rounds.",
        ),
    ] = "float",
    compile_only: Annotated[
        bool,
        typer.Option("--compile-only", help="Fill the cache of programs, and decide nothing."),
    ] = False,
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
    # A program that calls `main` keeps its process. Our own has done nothing but compute so far.
    is_ours, start = context.obj == sys.argv[1:], time.monotonic()
    born = start - time.process_time() * is_ours
    from .._commands.verify.listing import one_task, read_tasks

    for flag, seconds in (("--timeout", timeout), ("--deadline", deadline)):
        if seconds is not None and not seconds > 0:
            raise InputError(f"{flag} {seconds:g}: expected a positive number of seconds")
    if arithmetic not in ("float", "real"):
        raise InputError(f"--arithmetic {arithmetic}: expected float or real")
    tasks = [one_task(query, network)] if network else read_tasks(query)
    if compile_only and (out or json or serialise_assignments):
        raise InputError("--compile-only has no result to print or save")
    if serialise_assignments is not None:
        if not network:
            raise InputError("--serialise-assignments is for one query, and not for a list")
        check_writable(serialise_assignments / "X.pb")
    end = born + (deadline or math.inf) - (0 if network else _REPORTING)
    timeout = timeout or (deadline if network else None)
    answers: list[Answer] = []

    def solver() -> "Solver":
        from .._commands.verify.work import Solver

        real = arithmetic == "real"
        return Solver(timeout=timeout, seed=seed, deadline=end, output=output, real=real)

    def work() -> "Outcome":
        from .._commands.verify import report

        if not network:
            answers.extend(solver().solve_all(tasks))
            return report.describe(answers)
        answers.append(solver().solve(tasks[0], startup=time.monotonic() - start))
        return report.describe_one(answers[0])

    if compile_only:
        with _cached():
            for task in tasks:
                solver().prepare(task)
    elif not network:
        deliver.to_folder(context, work, out=out, overwrite=overwrite, json=json)
    elif out is None:
        is_watched = is_ours and deadline and not json
        with _watched(tasks[0].query, end) if is_watched else contextlib.nullcontext(), _cached():
            outcome = deliver._with_doubts(work)
        for warning in outcome.warnings:
            print(f"brink: warning: {warning}", file=sys.stderr)
        if json:
            from .._results.folder import summary_json

            print(summary_json(outcome, "verify", deliver._provenance(context)))
    else:
        # The standard keeps standard output for the answer.
        with contextlib.redirect_stdout(sys.stdout if json else sys.stderr):
            deliver.to_folder(context, work, out=out, overwrite=overwrite, json=json)
    if network and answers:
        _print_answer(answers[0], serialise_assignments, json=json)
    if refused := sum(answer.verdict == "error" for answer in answers):
        message = f"{query}: {refused} of its {len(answers)} instances were refused"
        print(f"brink: {message}", file=sys.stderr)
    if deadline and is_ours:
        _leave(2 if refused else 0)
    if refused:
        raise typer.Exit(2)


@contextlib.contextmanager
def _cached() -> Iterator[None]:
    from .._runner.cache import healing, keep_programs

    keep_programs(small_ones=True)
    with healing():
        yield


def _watched(query: Path, end: float) -> contextlib.AbstractContextManager[None]:
    from .._formats.vnnlib import timeout_word

    word = timeout_word(query)
    return last_words(end + _GRACE - time.monotonic(), word)


def _leave(status: int) -> None:
    """Ends the process now. Python would wait for a compilation or a step that is under way."""
    sys.stdout.flush()
    sys.stderr.flush()
    if getattr(sys.stdout, "error", None) is None:
        os._exit(status)


def _print_answer(answer: "Answer", folder: Path | None, *, json: bool) -> None:
    from .._formats.vnnlib import serialise

    text = answer.text
    if folder is not None and answer.query is not None and answer.witness is not None:
        for name, data in serialise(answer.query, answer.witness).items():
            write_bytes(folder / f"{name}.pb", data)
        text = answer.verdict
    if not json:
        print(text)
