"""Compiled programs, kept between runs."""

import contextlib
import os
import re
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import jax
from jax.experimental.compilation_cache import compilation_cache

from .journal import is_in_command

_MOST_BYTES = 2 << 30
_TROUBLE = r"Error (?:reading|writing) persistent compilation cache entry for '([^']+)'"


def keep_programs(*, small_ones: bool = False) -> None:
    """Points JAX's compilation cache at Brink's folder, unless the user has chosen another.

    Whoever starts a command settles that beforehand, so inside one this does nothing.
    """
    if is_in_command():
        return
    if small_ones and "JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS" not in os.environ:
        jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)
    if (
        small_ones
    ):  # A tenth of the time to trace goes into source lines that only a profiler reads.
        jax.config.update("jax_traceback_in_locations_limit", 0)
    settings = jax.config.values
    if settings["jax_compilation_cache_dir"] or not settings["jax_enable_compilation_cache"]:
        return
    # Without a home to write in, programs are compiled each time.
    with contextlib.suppress(OSError, RuntimeError):
        folder = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
        folder = folder / "brink" / "programs"
        folder.mkdir(parents=True, exist_ok=True, mode=0o700)
        if os.access(folder, os.W_OK):
            compilation_cache.reset_cache()
            compilation_cache.set_cache_dir(str(folder))
            _prune(folder)


@contextlib.contextmanager
def healing() -> Iterator[None]:
    """Inside, a cached program that cannot be read or written is dropped, with no warning.

    JAX warns and compiles, but never replaces a file, so it would do so on every run.
    """
    with warnings.catch_warnings():
        show = warnings.showwarning

        def heal(message: Any, *rest: Any, **options: Any) -> None:
            if trouble := re.match(_TROUBLE, str(message)):
                _drop(trouble[1])
            else:
                show(message, *rest, **options)

        warnings.filterwarnings("always", _TROUBLE)
        warnings.showwarning = heal
        yield


def _drop(name: str) -> None:
    """JAX names the function and not the file, so the function's other programs go too."""
    with contextlib.suppress(OSError):
        for path in Path(jax.config.values["jax_compilation_cache_dir"]).glob("*-cache"):
            if name in (path.name.removesuffix("-cache"), path.name.rsplit("-", 2)[0]):
                path.unlink(missing_ok=True)


def _prune(folder: Path) -> None:
    """Drops the oldest programs of a large cache, and the empty files that a full disk leaves."""
    files = {path: path.stat() for path in folder.glob("*-cache")}
    total = 0
    for path in sorted(files, key=lambda path: -files[path].st_mtime):
        total += files[path].st_size
        if total > _MOST_BYTES or not files[path].st_size:
            path.unlink(missing_ok=True)
