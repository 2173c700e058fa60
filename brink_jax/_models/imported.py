"""A model named as `module:name` or `file.py:name`."""

import functools
import importlib
import importlib.util
import itertools
import re
import sys
from pathlib import Path
from types import ModuleType
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from .._base.blame import users_code
from .._base.ending import end_in_full
from .._base.errors import InputError

_DOTTED = r"[^\W\d]\w*(\.[^\W\d]\w*)*"


def names_object(source: str) -> bool:
    pattern = rf"({_DOTTED}|.+\.py):{_DOTTED}"
    return re.fullmatch(pattern, source) is not None and not Path(source).exists()


def import_object(source: str) -> Any:
    """What `module:name` names. This runs the module, as `import` does."""
    where, _, name = source.rpartition(":")
    end_in_full()
    with users_code(f"importing {where}"):
        module = _import(where)
    try:
        return functools.reduce(getattr, name.split("."), module)
    except AttributeError:
        raise InputError(f"{where} has no {name}.") from None


def as_model(model: Any, name: str) -> Any:
    """A callable as a pytree, or a PyTorch module as it is. `name` stands for it in messages."""
    if isinstance(model, type) or not callable(model):
        what = "a class" if isinstance(model, type) else f"a {type(model).__name__}"
        raise InputError(f"{name} is {what}. Name a function or a callable model.")
    if is_pytorch(model):
        return model
    leaves, structure = jax.tree.flatten(model)
    is_array = [isinstance(leaf, jax.Array | np.ndarray) for leaf in leaves]
    arrays = list(itertools.compress(leaves, is_array))
    if any(jnp.issubdtype(x.dtype, jnp.floating) and jnp.isnan(x).any() for x in arrays):
        raise InputError("its weights hold NaN.")
    if all(is_array):
        return model

    # An Equinox model has functions among its leaves, which cannot be arguments of `jit`.
    def call(arrays: list[Any], x: Any) -> Any:
        given = iter(arrays)
        filled = [
            next(given) if is_given else leaf
            for leaf, is_given in zip(leaves, is_array, strict=True)
        ]
        return jax.tree.unflatten(structure, filled)(x)

    return jax.tree_util.Partial(call, arrays)


def is_pytorch(model: Any) -> bool:
    """Whoever made a PyTorch module has imported PyTorch."""
    return "torch" in sys.modules and isinstance(model, sys.modules["torch"].nn.Module)


def _import(where: str) -> ModuleType:
    is_file = where.endswith(".py")
    # An installed command, unlike `python -m`, does not look in the working directory.
    folder = str(Path(where).resolve().parent if is_file else Path.cwd())
    sys.path.insert(0, folder)
    try:
        importlib.invalidate_caches()
        if not is_file:
            return importlib.import_module(where)
        spec = importlib.util.spec_from_file_location(f"_brink_model_{Path(where).stem}", where)
        assert spec is not None
        assert spec.loader is not None
        module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
        spec.loader.exec_module(module)
        return module
    finally:
        sys.path.remove(folder)
