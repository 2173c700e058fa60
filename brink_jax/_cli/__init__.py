"""The `brink` command. Its subcommands and their flags are those that `_api` declares."""

import errno
import gc
import importlib
import signal
import sys
import traceback
from collections.abc import Sequence

import typer

from .._base.errors import InputError
from .._base.interrupts import interruptions
from . import common, supports, terminal, verify
from .flags import with_flags
from .process import guarded_streams

_COMMANDS = (
    *("demo", "certify", "verify", "fuzz", "harden", "boundary"),
    *("replay", "compare", "convert", "selfcheck"),
)
_TRAINED = ("hdc", "classifier", "generator")
_INTERRUPTED = 130
_YOUNG_OBJECTS = 100_000


def main(argv: Sequence[str] | None = None) -> int:
    """Run a command, and return its exit status: 1 for a gate, 2 for bad input, 3 for a bug."""
    if argv is None:
        # Importing and tracing make millions of objects that stay, so collections find little.
        gc.set_threshold(_YOUNG_OBJECTS)
    with guarded_streams() as output, interruptions((signal.SIGINT, signal.SIGTERM)) as signals:
        status = _status(list(sys.argv[1:] if argv is None else argv), signals)
        output.flush()
        # A reader that has left, such as `head`, has what it wanted.
        if output.error and output.error.errno != errno.EPIPE and status < 2:
            print(f"brink: cannot write standard output: {output.error.strerror}", file=sys.stderr)
            status = 2
    if argv is None:
        gc.freeze()  # Spares the last collection, as the process ends.
    return status


def _status(args: list[str], signals: list[int]) -> int:
    try:
        _app(args[:1])(args, prog_name="brink", obj=args)
    except SystemExit as stop:
        status = stop.code if isinstance(stop.code, int) else int(stop.code is not None)
        return 128 + signals[0] if signals and status == _INTERRUPTED else status
    except (Exception, KeyboardInterrupt) as error:
        # An import or a callback turns an interruption into an error of its own.
        if signals or isinstance(error, KeyboardInterrupt):
            return 128 + signals[0] if signals else _INTERRUPTED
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


def _app(first_word: Sequence[str] = ()) -> typer.Typer:
    """With all commands, unless the first word names one."""
    app = _group("Find where a classifier's decision changes, or prove that it does not.")
    app.callback()(common.flags)
    named = [word for word in first_word if word in _COMMANDS]
    train = _group("Train a model.")
    for group, prefix, names in (
        (app, "", named or _COMMANDS),
        (train, "train_", () if named else _TRAINED),
    ):
        for name in names:
            module = importlib.import_module(f".._api.{prefix}{name}", __name__)
            run = (verify if name == "verify" else terminal).run_and_print
            group.command(name)(with_flags(getattr(module, prefix + name).command, run))
    app.command("supports")(supports.command)
    app.add_typer(train, name="train")
    return app


def _group(summary: str) -> typer.Typer:
    return typer.Typer(
        help=summary,
        no_args_is_help=True,
        add_completion=False,
        rich_markup_mode=None,
        pretty_exceptions_enable=False,
    )
