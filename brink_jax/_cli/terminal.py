"""Runs a command that was typed, and prints its answer."""

import contextlib
import dataclasses
import gc
import json
import shlex
import sys
import time
from collections.abc import Iterator, Mapping
from typing import TYPE_CHECKING, Any

from .._api.command import Command
from .cores import use_every_core

if TYPE_CHECKING:
    from .._results.results import Results

_YOUNG_OBJECTS = 200_000


@dataclasses.dataclass(frozen=True)
class Invocation:
    """A command as it was typed, in these `words`."""

    command: Command
    arguments: Mapping[str, str]
    options: Any
    words: list[str]
    json: bool
    verbose: bool

    @property
    def owns_process(self) -> bool:
        """False if a program has called `main`. That keeps its devices, and its process."""
        return self.words == sys.argv[1:]

    def run(self, *, writes: bool = True) -> "Results":
        """Does the work, with compiled programs kept for the next run."""
        # The process has done nothing but compute so far.
        start, head_start = time.monotonic(), time.process_time() if self.owns_process else 0.0
        with _importing() if self.owns_process else contextlib.nullcontext():
            from .._runner.cache import keep_programs

        if self.owns_process and self.command.name in ("fuzz", "harden", "train hdc"):
            use_every_core(self.arguments.get("model"))
        keep_programs(is_command_line=True)
        typed = shlex.join(["brink", *self.words])
        # A user's own model may print, and standard output is for the answer alone.
        try:
            with contextlib.redirect_stdout(sys.stderr):
                return self.command.run(
                    self.arguments, self.options, writes, typed, start=start, head_start=head_start
                )
        except KeyboardInterrupt as error:
            print("brink: interrupted.", *getattr(error, "__notes__", ()), file=sys.stderr)
            raise


@contextlib.contextmanager
def _importing() -> Iterator[None]:
    """Importing and tracing make many objects that stay, so collections would find little."""
    gc.disable()
    yield
    gc.freeze()
    gc.set_threshold(_YOUNG_OBJECTS)
    gc.enable()


def run_and_print(invocation: Invocation) -> None:
    """What most commands do."""
    announce(invocation, invocation.run())


def announce(invocation: Invocation, results: "Results") -> None:
    """Prints the answer, the warnings and the place, and exits with 1 if a gate was missed."""
    from .._runner import hosts

    if not hosts.is_first():
        return
    if invocation.json:
        print(json.dumps(results.summary, indent=2), flush=True)
    else:
        print(results.headline, *_figures(invocation, results.summary), sep="\n", flush=True)
    print_warnings(results)
    if results.folder is not None and not invocation.json:
        print(f"Report: {results.folder / 'report.html'}", flush=True)
    elif not invocation.json:
        print(f"Model: {invocation.options.out}", flush=True)
    if missed := results._outcome.gate.missed:
        print(f"brink: {missed}", file=sys.stderr)
        sys.exit(1)


def print_warnings(results: "Results") -> None:
    for warning in results.summary["warnings"]:
        print(f"brink: warning: {warning}", file=sys.stderr)


def _figures(invocation: Invocation, summary: Mapping[str, Any]) -> list[str]:
    from .._results.outcome import show

    figures = {key: value for key, value in summary.items() if not isinstance(value, list | dict)}
    if invocation.verbose:
        del figures["format_version"], figures["kind"]
        figures |= {f"rule for {topic}": rule for topic, rule in summary.get("rules", {}).items()}
    elif invocation.command.name == "demo":
        return []  # Its parts run side by side, so its times add up to more than it takes.
    else:
        keys = (*invocation.command.figures, "seconds", "compile_seconds")
        figures = {key: figures[key] for key in keys if figures.get(key) is not None}
    return [f"  {key}: {show(value)}" for key, value in figures.items()]
