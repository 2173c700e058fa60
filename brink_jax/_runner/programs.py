"""Programs that a later run need not trace again.

JAX's own cache spares the compiling, but finds a program only once it has been traced and lowered.
So programs are also kept beside it, under a hash of all that went into the trace.
"""

import contextlib
import functools
import hashlib
import importlib.metadata
import io
import os
import pickle
import platform
import re
import threading
import time
from collections.abc import Callable, Hashable
from pathlib import Path
from typing import Any

import jax
import numpy as np
from jax.experimental import serialize_executable
from jax.extend import core

from .cache import is_private, trusted_folder
from .fingerprint import fingerprint, our_code
from .stopwatch import note_compiling

_CPUINFO = Path("/proc/cpuinfo")
_DIGEST_BYTES = 32
#: With XLA's older emitters a CPU compiles in half the time, and no search of ours is slower.
_QUICK = {"xla_cpu_use_fusion_emitters": False, "xla_backend_optimization_level": 2}
_UNPICKLABLE = (pickle.PicklingError, TypeError, AttributeError, ValueError, NotImplementedError)


def prepared(
    function: Callable[..., Any], identity: Any, *args: Any, donated: Any = (), options: Any = None
) -> Callable[[], Any]:
    """What gives `jax.jit(function)` compiled for `args`, which are plain trees of arrays.

    Any tracing is done now, and the rest may be left to a thread. Besides the types of `args`, the
    function may depend on `identity` and on our own code alone, and so may XLA's `options`.
    """
    shapes = jax.tree.map(lambda x: (x.shape, str(x.dtype)), args)
    key = fingerprint(function.__name__, identity, repr(shapes)), _settings()
    if (known := _LOADED.get(key)) is not None:
        return lambda: known
    entry = _Entry(key, trusted_folder())
    if (stored := entry.read()) is not None:
        return lambda: _remembered(key, entry.loaded(stored)[0])

    def named(*args: Any) -> Any:
        return function(*args)

    named.__name__ = entry.name
    lowered = jax.jit(named, donate_argnums=donated).lower(*args)
    return lambda: _remembered(key, entry.written(lambda _: (_compiled(lowered, options), None))[0])


def _compiled(lowered: Any, options: dict[str, Any] | None) -> Any:
    if jax.default_backend() == "cpu":
        with contextlib.suppress(jax.errors.JaxRuntimeError):  # from an XLA without these options
            return lowered.compile(_QUICK | (options or {}))
    return lowered.compile()


def _remembered(key: Hashable, program: Any) -> Any:
    """For the next call from Python, which may have no cache on disk."""
    if jax.device_count() == 1:
        _LOADED[key] = program
        if len(_LOADED) > _MOST_LOADED:
            del _LOADED[next(iter(_LOADED))]
    return program


def keeping_stages(
    compiling: Callable[[], contextlib.AbstractContextManager[Any]] = contextlib.nullcontext,
) -> contextlib.AbstractContextManager[None]:
    """Inside, the stages of `zono_jax` are kept likewise. Each is made or read in `compiling`."""
    if jax.device_count() > 1:
        return contextlib.nullcontext()
    from zono_jax._schedule import keeping  # which the fuzzer has no use for

    settings, folder = _settings(), trusted_folder()

    def keeper(key: Hashable, build: Callable[[str], Any]) -> Any:
        if (found := _LOADED.get((key, settings))) is None:
            with compiling():
                entry = _Entry((key, settings), folder)
                stored = entry.read()
                found = entry.written(build) if stored is None else entry.loaded(stored)
            _remembered((key, settings), found)
        return found

    return keeping(keeper)


@functools.cache
def _load_lapack() -> None:
    """JAX finds LAPACK's routines when it first lowers one. Until then, calling one crashes."""
    jax.jit(jax.lax.linalg.cholesky).lower(np.ones((1, 1), np.float32))


def _note_lookup(event: str, **_: Any) -> None:
    """A program is fresh if JAX looked for it in its cache, and then reported no hit."""
    if event == "/jax/compilation_cache/compile_requests_use_cache":
        _THREAD.is_fresh = True
    elif event == "/jax/compilation_cache/cache_hits":
        _THREAD.is_fresh = False


_MOST_LOADED = 2048
_LOADED: dict[Hashable, Any] = {}
_THREAD = threading.local()
jax.monitoring.register_event_listener(_note_lookup)


class _Entry:
    """The file of a compiled program and a plain value. Like JAX's cache, it is trusted as code."""

    def __init__(self, key: Any, folder: Path | None) -> None:
        self._primitives: dict[str, core.Primitive] = {}
        self._path: Path | None = None
        if folder and jax.device_count() == 1:
            with contextlib.suppress(*_UNPICKLABLE):
                name = hashlib.sha256(self._pickled((key, _machine()))).hexdigest()
                self._path = Path(folder, f"program-{name}-cache")

    @property
    def name(self) -> str:
        """For the program, so that JAX's own cache has none from another version to offer."""
        return self._path.name[:24] if self._path else "program"

    def read(self) -> bytes | None:
        with contextlib.suppress(OSError):
            stored = self._path.read_bytes() if self._path and is_private(self._path) else b""
            if hashlib.sha256(stored[_DIGEST_BYTES:]).digest() == stored[:_DIGEST_BYTES]:
                return stored[_DIGEST_BYTES:]
        return None

    def loaded(self, stored: bytes) -> tuple[Any, Any]:
        primitives = self._primitives

        class Reader(pickle.Unpickler):
            def persistent_load(self, name: str) -> core.Primitive:
                return primitives[name]

        start = time.time()
        if b"lapack_" in stored:
            _load_lapack()
        parts, value = Reader(io.BytesIO(stored)).load()
        program = serialize_executable.deserialize_and_load(*parts)
        note_compiling(start, time.time())  # as JAX counts a read from its own cache
        return program, value

    def written(self, build: Callable[[str], tuple[Any, Any]]) -> tuple[Any, Any]:
        """A file that is cut short fails its checksum, so it needs no care in the writing."""
        _THREAD.is_fresh = False  # It stays so if other code has cleared JAX's listeners.
        program, value = build(self.name)
        # A program that JAX read from its own cache would be serialised without its kernels.
        if self._path is not None and _THREAD.is_fresh:
            with contextlib.suppress(OSError, jax.errors.JaxRuntimeError, *_UNPICKLABLE):
                data = self._pickled((serialize_executable.serialize(program), value))
                self._path.parent.mkdir(0o700, parents=True, exist_ok=True)
                self._path.touch(0o600)
                self._path.write_bytes(hashlib.sha256(data).digest() + data)
        return program, value

    def _pickled(self, value: Any) -> bytes:
        """Each primitive is stored by name, and the key has them all."""
        primitives, file = self._primitives, io.BytesIO()

        class Writer(pickle.Pickler):
            def persistent_id(self, x: Any) -> str | None:
                return (
                    primitives.setdefault(x.name, x).name if isinstance(x, core.Primitive) else None
                )

        writer = Writer(file)
        writer.fast = True  # Equal values then give equal bytes, whichever objects they share.
        writer.dump(value)
        return file.getvalue()


def _settings() -> str:
    words = ("x64", "prng", "threefry", "precision")
    values = jax.config.values
    return repr([values[name] for name in sorted(values) if any(word in name for word in words)])


@functools.cache
def _machine() -> str:
    """Our own code, and all else that a compiled program depends on."""
    flags = [os.environ.get(name) for name in ("XLA_FLAGS", "LIBTPU_INIT_ARGS")]
    libraries = np.__version__, importlib.metadata.version("optax")
    backend = jax.devices()[0].client.platform_version
    return fingerprint(our_code(), libraries, backend, flags, _processor())


def _processor() -> list[Any]:
    """Its model and every feature, since XLA compiles for those. NumPy knows only some."""
    first = _CPUINFO.read_text().partition("\n\n")[0] if _CPUINFO.exists() else ""
    lines = re.findall(r"^(?:model name|flags|Features|CPU part|isa)\s*:.*", first, re.MULTILINE)
    return [platform.machine(), lines, np.show_config("dicts")["SIMD Extensions"]]
