"""A command's flags, made from the options that `_api` declares."""

import dataclasses
import inspect
from collections.abc import Callable
from typing import Any

import click

from .._api.command import Command
from .._api.options import Option
from .terminal import Invocation

_OF_THE_TERMINAL = {
    "json": "Print the summary as one JSON object.",
    "verbose": "Print every figure, and the rules by which the files were read.",
}


def with_flags(command: Command, run: Callable[[Invocation], None]) -> click.Command:
    """The command as Click parses it. Each value stays text, for its option."""

    @click.pass_obj
    def invoked(words: list[str], /, **values: Any) -> None:
        arguments = {name: values.pop(name) for name in command.arguments}
        terminal = {name: values.pop(name) for name in _OF_THE_TERMINAL}
        options = command.options(**{name: x for name, x in values.items() if x != ()})
        run(Invocation(command, arguments, options, words, **terminal))

    parameters: list[click.Parameter] = [click.Argument([name]) for name in command.arguments]
    parameters += [_flag(each) for each in command.options.declared().values() if each.has_flag]
    parameters += [switch(name, help) for name, help in _OF_THE_TERMINAL.items()]
    about = [(inspect.getdoc(command.work) or "").partition("\nArgs:")[0]]
    about += [f"{name.upper()}: {help}" for name, help in command.arguments.items()]
    name = command.name.rpartition(" ")[2]
    return click.Command(name, callback=invoked, params=parameters, help="\n\n".join(about))


def switch(name: str, help: str = "") -> click.Option:
    """A flag that takes no value."""
    return click.Option([f"--{name}"], is_flag=True, default=False, help=help)


def _flag(option: Option) -> click.Option:
    details: dict[str, Any] = {"type": str, "multiple": option.repeats}
    if option.kind is bool:
        details = {"is_flag": True}
    if option.default is dataclasses.MISSING:
        details["required"] = True
    else:
        details |= {"default": option.default, "show_default": True}
    names = option.spelling, option.name
    return click.Option(names, metavar=option.metavar, help=option.help, **details)
