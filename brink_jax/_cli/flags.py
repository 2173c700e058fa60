"""A command's flags, made from the options that `_api` declares."""

import dataclasses
import functools
import inspect
from collections.abc import Callable
from typing import Annotated, Any

import typer

from .._api.command import Command
from .._api.options import Option
from .terminal import Invocation

_OF_THE_TERMINAL = {
    "json": "Print the summary as one JSON object.",
    "verbose": "Print every figure, and the rules by which the files were read.",
}


def with_flags(command: Command, run: Callable[[Invocation], None]) -> Callable[..., None]:
    """A function that Typer can read the flags from. Each value stays text, for its option."""

    def invoked(context: typer.Context, **values: Any) -> None:
        arguments = {name: values.pop(name) for name in command.arguments}
        terminal = {name: values.pop(name) for name in _OF_THE_TERMINAL}
        run(Invocation(command, arguments, command.options(**values), context.obj, **terminal))

    parameters = [_parameter("context", typer.Context)]
    for name, help in command.arguments.items():
        argument = typer.Argument(metavar=name.upper(), help=help)
        parameters.append(_parameter(name, Annotated[str, argument]))
    parameters += [_flag(each) for each in command.options.declared().values() if each.has_flag]
    for name, help in _OF_THE_TERMINAL.items():
        parameters.append(_flag(Option(None, help, name=name, kind=bool, default=False)))
    invoked.__doc__ = (inspect.getdoc(command.work) or "").partition("\nArgs:")[0]
    return _taking(parameters, invoked)


def with_switches(*flags: str) -> Callable[[Callable[..., None]], Callable[..., None]]:
    """Gives a function of keywords these flags, which take no value."""
    options = (Option(None, "", name=f.replace("-", "_"), kind=bool, default=False) for f in flags)
    return functools.partial(_taking, list(map(_flag, options)))


def _taking(parameters: list[inspect.Parameter], function: Any) -> Callable[..., None]:
    function.__annotations__ = {each.name: each.annotation for each in parameters}
    function.__signature__ = inspect.Signature(parameters)
    return function


def _flag(option: Option) -> inspect.Parameter:
    kind = bool if option.kind is bool else list[str] if option.repeats else str
    flag = typer.Option(option.spelling, metavar=option.metavar, help=option.help)
    if option.default is dataclasses.MISSING:
        return _parameter(option.name, Annotated[kind, flag])
    return _parameter(option.name, Annotated[kind, flag], default=option.default)


def _parameter(name: str, kind: Any, **default: Any) -> inspect.Parameter:
    return inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, annotation=kind, **default)
