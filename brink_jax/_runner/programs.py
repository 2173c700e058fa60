"""Programs that a later run need not trace again.

JAX's own cache spares the compiling, but finds a program only once it has been traced. So the trace
is kept beside it, under a hash of all that went into it.
"""

import contextlib
import functools
import hashlib
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import jax
import numpy as np
from jax import export

import zono_jax

from .._atomic import write_bytes
from .._errors import ResourceError
from .fingerprint import fingerprint

# On a CPU these take half of XLA's time to compile, and make no search of ours faster.
_QUICK = {"xla_cpu_use_fusion_emitters": False, "xla_backend_optimization_level": 1}
_DIGEST_BYTES = 32


class Flat:
    """A model as its weights and a hash of the rest, for inputs like `x`."""

    def __init__(self, model: Any, x: Any) -> None:
        traced = jax.make_jaxpr(lambda x: model(x))(jax.ShapeDtypeStruct(x.shape, x.dtype))
        self.jaxpr, self.weights = traced.jaxpr, jax.device_put(list(traced.consts))
        self.identity = fingerprint(self.jaxpr)

    def with_weights(self, weights: Sequence[Any]) -> Callable[[Any], Any]:
        return lambda x: jax.core.eval_jaxpr(self.jaxpr, weights, x)[0]

    @property
    def largest(self) -> int:
        """The size of the largest array that depends on the input."""
        varying = set(self.jaxpr.invars)
        for equation in self.jaxpr.eqns:
            if any(not hasattr(x, "val") and x in varying for x in equation.invars):
                varying.update(equation.outvars)
        return max(int(np.prod(x.aval.shape)) for x in varying)  # type: ignore[attr-defined]


def lowered(function: Callable[..., Any], identity: Any, *args: Any, donated: Any = ()) -> Any:
    """`jax.jit(function).lower(*args)`, for tuples, lists and dicts of plain arrays.

    Besides the types of `args`, the function may depend on `identity` and on our own code alone.
    """
    shapes = jax.tree.map(lambda x: jax.ShapeDtypeStruct(x.shape, x.dtype), args)
    settings = [jax.config.values[name] for name in sorted(jax.config.values) if _matters(name)]
    name = fingerprint(function.__name__, identity, repr(shapes), _code(), settings)
    folder = jax.config.values["jax_compilation_cache_dir"]
    is_kept = folder and "://" not in folder and jax.config.values["jax_enable_compilation_cache"]
    path = Path(folder, f"trace-{name}-cache") if is_kept else None
    trace = path and _read(path)
    if not trace:
        trace = export.export(jax.jit(function))(*shapes)
        if path is not None:
            data = bytes(trace.serialize())
            with contextlib.suppress(ResourceError):
                write_bytes(path, hashlib.sha256(data).digest() + data)
            # What a later run will read, so that it finds the compiled program too.
            trace = export.deserialize(bytearray(data))
    return jax.jit(trace.call, donate_argnums=donated).lower(*args)


def compiled(program: Any) -> Any:
    if jax.default_backend() == "cpu":
        with contextlib.suppress(jax.errors.JaxRuntimeError):  # from an XLA without these options
            return program.compile(_QUICK)
    return program.compile()


def _read(path: Path) -> Any:
    try:
        stored = path.read_bytes()
    except OSError:
        return None
    digest, data = stored[:_DIGEST_BYTES], stored[_DIGEST_BYTES:]
    return export.deserialize(bytearray(data)) if hashlib.sha256(data).digest() == digest else None


def _matters(setting: str) -> bool:
    return any(word in setting for word in ("x64", "prng", "threefry", "precision"))


@functools.cache
def _code() -> tuple[str, ...]:
    folders = Path(zono_jax.__file__).parent, Path(__file__).parents[1] / "_commands"
    sources = [path.read_bytes() for folder in folders for path in sorted(folder.rglob("*.py"))]
    return fingerprint(sources), jax.__version__, jax.default_backend()
