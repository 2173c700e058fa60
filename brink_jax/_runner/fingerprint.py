"""A hash of a computation and its inputs, under which its results may be reused."""

import functools
import hashlib
import re
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import jax
import jaxlib
import numpy as np

from .rows import as_bytes, to_host

PACKAGES = ("spec_jax", "zono_jax", "hdc_jax", "mimicry_jax", "brink_jax")
_CALLBACKS = ("pure_callback", "io_callback")
_ADDRESS = re.compile(r"0x[0-9a-f]{6,}")


def fingerprint(*parts: Any) -> str:
    """The SHA-256 of arrays, jaxprs and plain values, in any nest of lists, tuples and dicts.

    A jaxpr counts with all its constants, so the weights that a function closes over count too.
    What a callback does on the host does not.
    """
    return _Hasher().digest(parts).hex()


def structure_of(jaxpr: Any) -> str:
    """The same without the jaxpr's own constants, which some versions of JAX keep in it."""
    return fingerprint(list(_parts_of(jaxpr, with_consts=False)))


def callbacks_of(jaxpr: Any) -> list[Any]:
    """The code outside JAX that its results depend on, which no fingerprint covers."""
    found, seen, waiting = [], set(), [jaxpr]
    while waiting:
        if hasattr(value := waiting.pop(), "eqns") and id(value) not in seen:
            seen.add(id(value))
            found += [e.params["callback"] for e in value.eqns if e.primitive.name in _CALLBACKS]
            waiting += [value for eqn in value.eqns for value in eqn.params.values()]
        elif isinstance(value, list | tuple):
            waiting += value
    return found


@functools.cache
def our_code() -> str:
    """A hash of all of Brink's source, and of the JAX and the kind of device that run it."""
    root = Path(__file__).parents[2]
    files = [path for package in PACKAGES for path in sorted((root / package).rglob("*.py"))]
    versions = jax.__version__, jaxlib.__version__, jax.local_devices()[0].device_kind
    return fingerprint([path.read_bytes() for path in files], versions)


class _Hasher:
    def __init__(self) -> None:
        # Jaxprs share their parts. Each entry holds its jaxpr, so that no id is used twice.
        self._seen: dict[int, tuple[Any, bytes]] = {}

    def digest(self, value: Any) -> bytes:
        if hasattr(value, "eqns"):
            if id(value) not in self._seen:
                self._seen[id(value)] = value, self._of_all(_parts_of(value))
            return self._seen[id(value)][1]
        if isinstance(value, dict):
            return self._of_all(sorted(value.items(), key=lambda item: str(item[0])))
        if isinstance(value, list | tuple):
            return self._of_all(value)
        if isinstance(value, bytes):
            return hashlib.sha256(b"bytes" + value).digest()
        if hasattr(value, "__array__") and not isinstance(value, type):
            array = to_host([value])[0]
            hashed = hashlib.sha256(f"{array.dtype}{array.shape}".encode())
            hashed.update(as_bytes(array).data)
            return hashed.digest()
        # The functions in a jaxpr are callbacks, and rules for transforming it.
        is_code = callable(value) and not isinstance(value, type)
        text = "code" if is_code else repr(value)
        return hashlib.sha256(
            (text if isinstance(value, str) else _ADDRESS.sub("", text)).encode()
        ).digest()

    def _of_all(self, values: Iterable[Any]) -> bytes:
        return hashlib.sha256(b"".join(map(self.digest, values))).digest()


def _parts_of(closed: Any, *, with_consts: bool = True) -> Iterable[Any]:
    jaxpr = getattr(closed, "jaxpr", closed)
    numbers: dict[Any, int] = {}

    def name(atom: Any) -> Any:
        if hasattr(atom, "val"):
            return np.asarray(atom.val)
        return f"{numbers.setdefault(atom, len(numbers))} {atom.aval.str_short()}"

    yield jax.__version__
    yield list(getattr(closed, "consts", ())) if with_consts else []
    yield [name(atom) for atom in (*jaxpr.constvars, *jaxpr.invars)]
    for eqn in jaxpr.eqns:
        yield eqn.primitive.name, [name(atom) for atom in (*eqn.invars, *eqn.outvars)], eqn.params
    yield [name(atom) for atom in jaxpr.outvars]
