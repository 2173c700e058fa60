"""What `brink verify` prints, as the VNN-LIB 2.0 standard asks, and when its process ends."""

import contextlib
import os
import sys
import time
from pathlib import Path

from .._base.deadline import last_words
from .._base.errors import InputError
from .terminal import Invocation, announce, print_warnings

#: The seconds past a deadline after which the process ends, whatever it is doing.
_GRACE = 1.0


def run_and_print(invocation: Invocation) -> None:
    """For one query, standard output has the verdict and any witness, and nothing else."""
    options, refused = invocation.options, 0
    if options.compile_only:
        if invocation.json:
            raise InputError("--compile-only has no result to print or save")
        invocation.run(writes=False)
    elif options.network:
        _answer_one(invocation)
    else:
        announce(invocation, results := invocation.run())
        if refused := results.summary["error"]:
            query, total = invocation.arguments["query"], results.summary["total"]
            message = f"{query}: {refused} of its {total} instances were refused"
            print(f"brink: {message}", file=sys.stderr)
    if options.deadline and invocation.owns_process:
        _leave(2 if refused else 0)
    if refused:
        sys.exit(2)


def _answer_one(invocation: Invocation) -> None:
    options = invocation.options
    with _watched(invocation):
        results = invocation.run(writes=options.out is not None)
    if invocation.json:
        announce(invocation, results)
        return
    if options.out is None:
        print_warnings(results)
    else:
        with contextlib.redirect_stdout(sys.stderr):
            announce(invocation, results)
    (text,) = results._outcome.texts.values()
    print(results.summary["verdict"] if options.serialise_assignments else text.rstrip("\n"))


def _watched(invocation: Invocation) -> contextlib.AbstractContextManager[None]:
    """Answers at the deadline from within any library, unless files are to be written."""
    options = invocation.options
    if not (options.deadline and invocation.owns_process) or invocation.json or options.out:
        return contextlib.nullcontext()
    from .._commands.verify.listing import find_file
    from .._formats.vnnlib.syntax import timeout_word

    word = timeout_word(find_file(Path(invocation.arguments["query"])))
    return last_words(options.deadline + _GRACE - time.process_time(), word)


def _leave(status: int) -> None:
    """Ends the process now. Python would wait for a compilation or a step that is under way."""
    sys.stdout.flush()
    sys.stderr.flush()
    if getattr(sys.stdout, "error", None) is None:
        os._exit(status)
