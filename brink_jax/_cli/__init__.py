"""The `brink` command. Its subcommands and their flags are those that `_api` declares."""

import errno
import importlib
import signal
import sys
import traceback
from collections.abc import Sequence

import click

from .._base.ending import end_quickly
from .._base.errors import InputError
from .._base.interrupts import interruptions
from . import supports, terminal, verify
from .common import brink
from .flags import with_flags
from .process import guarded_streams

_COMMANDS = (
    *("demo", "certify", "verify", "fuzz", "harden", "boundary"),
    *("replay", "compare", "convert", "selfcheck"),
)
_TRAINED = ("hdc", "classifier", "generator")


def main(argv: Sequence[str] | None = None) -> int:
    """Run a command, and return its exit status: 1 for a gate, 2 for bad input, 3 for a bug."""
    args, status = list(sys.argv[1:] if argv is None else argv), 3
    if argv is None:
        end_quickly(lambda: status)
    with guarded_streams() as output, interruptions((signal.SIGINT, signal.SIGTERM)) as signals:
        status = _status(args, signals)
        output.flush()
        # A reader that has left, such as `head`, has what it wanted.
        if output.error and output.error.errno != errno.EPIPE and status < 2:
            print(f"brink: cannot write standard output: {output.error.strerror}", file=sys.stderr)
            status = 2
    return status


def _status(args: list[str], signals: list[int]) -> int:
    try:
        app = _app(args[:1])
        with app.make_context("brink", args.copy(), obj=args) as context:
            app.invoke(context)
    except click.exceptions.Exit as stop:
        return stop.exit_code
    except click.UsageError as error:
        error.show()
        return 2
    except SystemExit as stop:
        return stop.code if isinstance(stop.code, int) else int(stop.code is not None)
    except (Exception, KeyboardInterrupt) as error:
        # An import or a callback turns an interruption into an error of its own.
        if signals or isinstance(error, KeyboardInterrupt):
            return 128 + (signals[0] if signals else signal.SIGINT)
        return _explain(error)
    return 0


def _explain(error: Exception) -> int:
    if isinstance(error, InputError):
        cause = str(error)
    elif isinstance(error, OSError) and error.filename is not None:
        cause = f"{error.filename}: {error.strerror}"
    elif isinstance(error, MemoryError):
        cause = "the memory gave out"
    else:
        traceback.print_exception(error)
        print("brink: this is a fault in Brink; please report it.", file=sys.stderr)
        return 3
    print(f"brink: {cause}", *getattr(error, "__notes__", ()), sep="\n", file=sys.stderr)
    return 2


def _app(first_word: Sequence[str] = ()) -> click.Group:
    """It may lack the other commands, if the first word names one."""
    named = [word for word in first_word if word in _COMMANDS]
    trained = [] if named else [_command(f"train_{name}") for name in _TRAINED]
    train = click.Group("train", trained, help="Train a model.")
    for command in (*map(_command, named or _COMMANDS), supports.command, train):
        brink.add_command(command)
    return brink


def _command(name: str) -> click.Command:
    function = getattr(importlib.import_module(f".._api.{name}", __name__), name)
    return with_flags(function.command, (verify if name == "verify" else terminal).run_and_print)
