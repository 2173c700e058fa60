"""Runs a command for Python or for the command line, and delivers its results."""

import contextlib
import dataclasses
import functools
import inspect
import re
import sys
import textwrap
import time
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from .._base.atomic import check_writable, write_bytes
from .._base.errors import InputError, ResourceError
from .._base.escapes import Escaping
from .._base.folders import FILES
from .._base.interrupts import interruptions, saving
from .groups import ToFile
from .options import Options, source

if TYPE_CHECKING:
    from .._results import Outcome
    from .._results.provenance import Provenance
    from .._results.results import Results

_RESUME = "The work so far is saved, and the same command resumes it."


@dataclasses.dataclass(frozen=True)
class Command:
    """A command, as `command` declares it.

    Attributes:
        work: From the arguments and the options to the outcome.
        arguments: The help of each positional argument, by name.
        figures: The keys of its summary that the terminal shows after the headline.
        resumes: Whether its unfinished work is worth keeping.
    """

    name: str
    work: "Callable[..., Outcome]"
    options: type[Options]
    arguments: Mapping[str, str]
    figures: Sequence[str]
    resumes: bool

    def run(
        self,
        arguments: Mapping[str, Any],
        options: Any,
        writes: bool,
        typed: str | None = None,
        *,
        start: float,
        head_start: float = 0.0,
    ) -> "Results":
        """Does the work. A run that `writes` has a place, which is checked first.

        `typed` is the command line, if there is one. The times are those of `Provenance`.
        """
        from .._results.gate import junit_xml
        from .._results.provenance import Provenance
        from .._runner import hosts

        arguments = {name: source(given) for name, given in arguments.items()}
        run = Provenance(self.name, typed, arguments, options, start, head_start)
        _check_inputs_survive(run, options.out)
        if junit := getattr(options, "junit", None):
            _check_junit(junit, options)
        results = self._carried_out(run, writes)
        if junit and hosts.is_first():
            outcome, seconds = results._outcome, time.monotonic() - start
            said = [outcome.headline, *outcome.warnings]
            write_bytes(junit, junit_xml(outcome.gate, self.name, said, seconds))
        return results

    def _carried_out(self, run: "Provenance", writes: bool) -> "Results":
        """Of several processes, only the first writes."""
        from .._results.destination import Destination
        from .._results.folder import write_folder
        from .._results.results import Results
        from .._runner import Journal, hosts, recording
        from .._runner.cache import healing

        options = run.options
        is_file, place, journal = isinstance(options, ToFile), None, None
        with contextlib.ExitStack() as stack, hosts.together():
            if writes and hosts.is_first():
                place = Destination(options.out, run, overwrite=options.overwrite, is_file=is_file)
                stack.callback(place.close)
                journal = Journal(place.progress) if self.resumes else None
            try:
                with run.running(), recording(journal), healing(), saving(lambda: None):
                    outcome = self.work(*run.arguments.values(), options)
                record, folder = run.record, None
                if place is not None:
                    if not is_file:
                        write_folder(folder := place.place(claim=True), outcome, run.name, record)
                    place.finish()
            except (KeyboardInterrupt, ResourceError) as error:
                if place is not None and place.has_saved_work:
                    error.add_note(_RESUME)
                raise
        return Results(outcome, run, folder)


def command(
    *, figures: Sequence[str] = (), resumes: bool = True, **arguments: str
) -> "Callable[[Callable[..., Outcome]], Callable[..., Results]]":
    """Makes `work(*arguments, options)` a function with a keyword for each option.

    The function's `command` is what the command line runs. Its docstring is the work's, whose
    first paragraphs are also the `--help`, and whose `Args:` gain the options.
    """

    def declare(work: "Callable[..., Outcome]") -> "Callable[..., Results]":
        kind, name = work.__annotations__["options"], work.__name__.replace("_", " ")
        declared = Command(name, work, kind, arguments, figures, resumes)
        signature = _signature(arguments, kind)

        @functools.wraps(work, assigned=("__module__", "__name__", "__qualname__"))
        def function(*args: Any, **keywords: Any) -> "Results":
            start, keywords = time.monotonic(), signature.bind(*args, **keywords).arguments
            given = {name: keywords.pop(name) for name in arguments}
            options = kind(**keywords)
            if options.out is not None:
                from .._runner.cache import keep_programs

                keep_programs()
            with interruptions(), contextlib.redirect_stderr(Escaping(sys.stderr)):  # type: ignore[type-var]
                return declared.run(given, options, options.out is not None, start=start)

        function.__doc__ = _docstring(work, kind)
        vars(function).update(command=declared, __signature__=signature)
        return function

    return declare


def _signature(arguments: Mapping[str, str], kind: type[Options]) -> inspect.Signature:
    new = inspect.Parameter
    parameters = [new(name, new.POSITIONAL_OR_KEYWORD) for name in arguments]
    for name, declared in kind.declared().items():
        default = new.empty if declared.default is dataclasses.MISSING else declared.default
        parameters.append(new(name, new.KEYWORD_ONLY, default=default))
    return inspect.Signature(parameters)


def _docstring(work: Callable[..., Any], kind: type[Options]) -> str:
    head, returns, rest = (inspect.getdoc(work) or "").partition("\n\nReturns:")
    lines = [head]
    for name, declared in kind.declared().items():
        choices = f" ({declared.metavar})" if "|" in (declared.metavar or "") else ""
        entry = f"{name}{choices}: {declared.help}"
        lines.append(textwrap.fill(entry, 96, initial_indent=" " * 4, subsequent_indent=" " * 8))
    text = "\n".join(lines) + returns + rest
    return re.sub(r"--(\w[\w-]*)", lambda flag: f"`{flag[1].replace('-', '_')}`", text)


def _check_inputs_survive(run: "Provenance", out: Path | None) -> None:
    if out is None or not (out / "arrays.npz").is_file():
        return
    replaced = {out.resolve(), *((out / name).resolve() for name in FILES)}
    for name in run.inputs:
        if isinstance(given := run.values[name], str | Path) and Path(given).resolve() in replaced:
            raise InputError(f"{out}: holds the {name}, which writing there would destroy")


def _check_junit(path: Path, options: Any) -> None:
    """An earlier run's XML is replaced unasked, as test runners do, but no other file is."""
    if path.is_dir() or (options.out and options.out.resolve().is_relative_to(path.resolve())):
        raise InputError(f"{path}: is a folder; --junit names a file")
    if path.suffix.lower() != ".xml" and path.exists() and not options.overwrite:
        raise InputError(f"{path}: exists, and is no .xml file; pass --overwrite to replace it")
    if path.exists() and not path.is_file():
        raise InputError(f"{path}: is not a regular file, which --junit needs")
    if path.name in FILES:
        raise InputError(f"{path}: is named like a file of the results; give --junit an .xml file")
    check_writable(path)
