"""`brink_jax.verify`, and `brink verify`, whose flags follow the VNN-LIB 2.0 standard."""

import dataclasses
import math
import os
import time
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

from .._base.atomic import check_writable, write_bytes
from .._base.errors import InputError
from .command import command
from .groups import Seeded, ToFolder
from .options import option, seconds

if TYPE_CHECKING:
    from .._results import Outcome

#: The seconds that a list keeps back from its deadline, to draw its report.
_REPORTING = 1.0


def _networks(given: Any) -> tuple[Any, ...]:
    """From a path or an ONNX model, a list of them, or a dictionary by name.

    A path becomes the flag's text, and a model a pair with its name.
    """
    several = given if isinstance(given, list | tuple) else [given]
    named = given.items() if isinstance(given, Mapping) else [(None, each) for each in several]
    return tuple(_network(*pair) for pair in named)


def _network(name: str | None, given: Any) -> Any:
    if isinstance(given, str | os.PathLike):
        return os.fspath(given) if name is None else f"{name}={os.fspath(given)}"
    import onnx

    if not isinstance(given, onnx.ModelProto):
        raise ValueError("expected a path or an onnx.ModelProto")
    return name, given


class Options(Seeded, ToFolder):
    network: tuple[Any, ...] | None = option(
        None,
        "[NAME=]MODEL.onnx",
        "The query's network, or each of its networks by name.",
        parse=_networks,
        repeats=True,
        role="input",
    )
    output: str | None = option(None, "NAME", "Which of the model's outputs to use.")
    timeout: float | None = option(
        None,
        "S",
        "Seconds for an instance, counting reading and solving but not compiling. By default the "
        "list's, or 300, or for one query its deadline.",
        parse=seconds,
    )
    deadline: float | None = option(
        None,
        "S",
        "Seconds for everything, compiling too. The command line counts from the start of its "
        "process, and ends within 2 more.",
        parse=seconds,
        role="delivery",
    )
    arithmetic: str = option(
        "float",
        "float|real",
        "What unsat covers: real numbers and the file's own floats, or real numbers only, for a "
        "property that holds by less than float32 rounds.",
        is_choice=True,
    )
    compile_only: bool = option(False, None, "Fill the cache of programs, and decide nothing.")
    serialise_assignments: Path | None = option(
        None, "DIR", "Save the witness as ONNX tensors, and do not print it.", role="delivery"
    )
    out: Path | None = option(
        None, "DIR", "A result folder. On the command line a list gets a new one.", role="delivery"
    )


@command(query="A VNN-LIB file, or without --network a CSV list of instances.")
def verify(query: Any, options: Options) -> "Outcome":
    """Decide whether a network can reach the unsafe set that a VNN-LIB query describes.

    The verdict unsat means that the property holds, and sat comes with an input on which it fails.

    Args:
        query: The path of a VNN-LIB file, or without --network of a CSV list of instances.

    Returns:
        `Results`, which have `passed` if every verdict is unsat.

    Example:
        >>> brink_jax.verify("query.vnnlib", network="model.onnx").summary["verdict"]
        'unsat'
    """
    from .._commands.verify import report
    from .._commands.verify.listing import one_task, read_tasks
    from .._commands.verify.work import Solver
    from .._formats.vnnlib.answer import serialise
    from .._results import Outcome, share_gate
    from .._results.provenance import current_run

    network, folder, run = options.network, options.serialise_assignments, current_run()
    tasks = [one_task(Path(query), network)] if network else read_tasks(Path(query))
    if options.compile_only and (options.out or folder):
        raise InputError("--compile-only has no result to print or save")
    if folder is not None:
        if not network:
            raise InputError("--serialise-assignments is for one query, and not for a list")
        check_writable(folder / "X.pb")
    end = run.start - run.head_start + (options.deadline or math.inf)
    solver = Solver(
        timeout=options.timeout or (options.deadline if network else None),
        seed=options.seed,
        deadline=end if network else end - _REPORTING,
        output=options.output,
        real=options.arithmetic == "real",
    )
    if options.compile_only:
        for task in tasks:
            solver.prepare(task)
        return Outcome("The programs are compiled, and nothing is decided.", {})
    if network:
        answers = [answer := solver.solve(tasks[0], startup=time.monotonic() - run.start)]
        outcome = report.describe_one(answer)
        if folder is not None and answer.query is not None and answer.witness is not None:
            for name, data in serialise(answer.query, answer.witness).items():
                write_bytes(folder / f"{name}.pb", data)
    else:
        outcome = report.describe(answers := solver.solve_all(tasks))
    faults = ["" if answer.verdict == "unsat" else answer.verdict for answer in answers]
    names = [f"{task.files(short=True)} {task.query.name}" for task in tasks]
    return dataclasses.replace(outcome, gate=share_gate(names, faults, None))
