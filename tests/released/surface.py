"""Lists what programs may rely on: `python -m tests.released.surface > tests/released/COMMIT.json`.

Each entry maps a public name to its parameters, fields or flags in order, or to its value.
"""

import dataclasses
import enum
import importlib
import inspect
import json
from pathlib import Path

import brink_jax
from brink_jax import _bundled, _cli

PACKAGES = ("zono_jax", "hdc_jax", "mimicry_jax", "brink_jax")
_BY_PLACE = (inspect.Parameter.POSITIONAL_ONLY, inspect.Parameter.POSITIONAL_OR_KEYWORD)
_ANY_NUMBER = (inspect.Parameter.VAR_POSITIONAL, inspect.Parameter.VAR_KEYWORD)
REQUIRED = "required"


def surface():
    """The entries of the code that is imported."""
    found = {}
    for package in map(importlib.import_module, PACKAGES):
        for name in package.__all__:
            found |= _entries(f"{package.__name__}.{name}", getattr(package, name))
    # Users hold these, though they cannot name their classes.
    returned = {
        "load_dataset": brink_jax.load_dataset(_bundled.MNIST_TEST),
        "load_classifier": brink_jax.load_classifier(_bundled.CLASSIFIER),
        "load_model": brink_jax.load_model(Path(__file__).parents[1] / "pytorch/model.onnx"),
        "black_box": brink_jax.black_box(print, 2),
    }
    for name, value in returned.items():
        found |= _members(f"brink_jax.{name}()", type(value))
    return found | _commands("brink", _cli._app())


def _entries(name, value):
    if isinstance(value, enum.EnumType):
        return {f"{name}.{member.name}": {"value": member.value} for member in value}
    if isinstance(value, type) and issubclass(value, Exception):
        return {f"{name} is a {base.__name__}": {} for base in value.__mro__[1:-2]}
    if isinstance(value, type):
        # A tuple is unpacked, so not even its length may change.
        length = {"value": len(value._fields)} if hasattr(value, "_fields") else {}
        return {name: _parameters(value) | length} | _members(name, value)
    return {name: _parameters(value) if inspect.isroutine(value) else {}}


def _members(name, kind):
    """The fields, properties and methods that Brink's own classes give it."""
    fields = dataclasses.fields(kind) if dataclasses.is_dataclass(kind) else ()
    names = {field.name for field in fields}
    for base in kind.__mro__:
        names |= set(vars(base)) if base.__module__.startswith(PACKAGES) else set()
    found = {}
    for member in sorted(names):
        if not member.startswith("_") or member in ("__call__", "__len__"):
            value = getattr(kind, member, None)
            is_method = inspect.isroutine(value) and callable(value)
            found[f"{name}.{member}"] = _parameters(value) if is_method else {}
    return found


def _parameters(function):
    is_built = isinstance(function, type) and type(function).__module__.startswith("flax")
    parameters = inspect.signature(function.__init__ if is_built else function).parameters.values()
    return {
        "by place": [p.name for p in parameters if p.kind in _BY_PLACE],
        "by name": {
            p.name: REQUIRED if p.default is p.empty else _default(p.default)
            for p in parameters
            if p.kind not in (*_ANY_NUMBER, p.POSITIONAL_ONLY)
        },
    }


def _default(value):
    parts = value if isinstance(value, tuple) else [value]
    is_plain = all(isinstance(part, bool | int | float | str | None) for part in parts)
    return repr(value) if is_plain else "an object"


def _commands(name, command):
    flags = {
        spelling: REQUIRED if p.required else _default(p.to_info_dict()["default"])
        for p in command.params
        for spelling in (*p.opts, *p.secondary_opts)
    }
    arguments = [p.name for p in command.params if p.param_type_name == "argument"]
    found = {name: {"by place": arguments, "by name": flags}}
    for word, inner in getattr(command, "commands", {}).items():
        found |= _commands(f"{name} {word}", inner)
    return found


if __name__ == "__main__":
    lines = (f"{json.dumps(name)}: {json.dumps(entry)}" for name, entry in surface().items())
    print("{\n" + ",\n".join(lines) + "\n}")
