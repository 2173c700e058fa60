"""A hash of a Python callable, such as a black box, with all that it holds and refers to."""

import hashlib
import pickle
import sys
import sysconfig
import types
import uuid
from typing import Any

_LIBRARIES = tuple({sysconfig.get_path(name) for name in ("stdlib", "purelib", "platlib")})


class OnHost:
    """Marks a model that calls code outside JAX, which one device alone may do.

    Attributes:
        digest: A hash of all that the code computes, if that is known. Threads may then share it.
    """

    digest: str | None = None


def contents_of(thing: Any) -> str:
    """It covers the user's code, with its closures, globals and attributes, and any weights.

    A library's code counts by its name, and what cannot be pickled by its type.
    """
    hashed = hashlib.sha256()
    try:
        _Walker(types.SimpleNamespace(write=hashed.update), protocol=4).dump(thing)
    except RecursionError:
        return uuid.uuid4().hex  # Nothing is known of it, so it equals nothing.
    return hashed.hexdigest()


class _Walker(pickle.Pickler):
    """Writes a pickle that is only ever hashed. Each object becomes a name and a state."""

    def persistent_id(self, thing: Any) -> Any:
        # The order of a set differs from process to process.
        return sorted(map(contents_of, thing)) if isinstance(thing, set | frozenset) else None

    def reducer_override(self, thing: Any) -> Any:
        if thing is str:
            return NotImplemented
        name = getattr(thing, "__qualname__", "") if _is_code(thing) else type(thing).__qualname__
        return str, (name,), [_state_of(thing)]


def _is_code(thing: Any) -> bool:
    return isinstance(thing, type | types.FunctionType | types.BuiltinFunctionType)


def _state_of(thing: Any) -> Any:
    if isinstance(thing, OnHost) and thing.digest:
        return thing.digest
    if isinstance(thing, types.CodeType):
        return thing.co_code, thing.co_consts, thing.co_names
    if isinstance(thing, types.CellType):
        return thing.cell_contents if thing != types.CellType() else None
    if isinstance(thing, types.FunctionType):
        own = thing.__closure__, thing.__defaults__, thing.__kwdefaults__
        if _is_library(thing.__module__):
            return own
        names = sorted(_names_in(thing.__code__) & thing.__globals__.keys())
        return own, thing.__code__, [thing.__globals__[name] for name in names]
    if isinstance(thing, types.ModuleType):
        return thing.__name__ if _is_library(thing.__name__) else _members(thing)
    if isinstance(thing, type):
        return None if _is_library(thing.__module__) else (thing.__bases__, _members(thing))
    if isinstance(thing, types.MethodType | staticmethod | classmethod):
        return thing.__func__, getattr(thing, "__self__", None)
    if isinstance(thing, property):
        return thing.fget
    try:
        if (torch := sys.modules.get("torch")) and isinstance(thing, torch.Tensor):
            # Its own pickle holds an address.
            return thing.shape, thing.detach().cpu().flatten().view(torch.uint8).numpy()
        reduced = thing.__reduce_ex__(4)
    except Exception:  # Such as a lock, an open file, or a session of another runtime.
        return type(thing), getattr(thing, "__dict__", None)
    if isinstance(reduced, str):
        return reduced, getattr(thing, "__wrapped__", None)
    return reduced[:3], [list(items or ()) for items in reduced[3:5]]


def _is_library(module: str | None) -> bool:
    """Brink's own code counts as one, so that a new release takes up saved work."""
    if (name := str(module).partition(".")[0]) in (*sys.stdlib_module_names, "brink_jax"):
        return name != "__main__"
    return (getattr(sys.modules.get(name), "__file__", None) or "").startswith(_LIBRARIES)


def _names_in(code: types.CodeType) -> set[str]:
    inner = (_names_in(each) for each in code.co_consts if isinstance(each, types.CodeType))
    return set(code.co_names).union(*inner)


def _members(owner: Any) -> dict[str, Any]:
    return {
        name: value
        for name, value in vars(owner).items()
        if not name.startswith("__") or isinstance(value, types.FunctionType)
    }
