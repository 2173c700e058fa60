"""Compiled programs, kept between runs. They are code, so no other user may write them."""

import contextlib
import functools
import os
import re
import stat
import sys
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import jax
from jax.experimental.compilation_cache import compilation_cache

from .journal import is_in_command

_MOST_BYTES = 2 << 30
_TROUBLE = r"Error (?:reading|writing) persistent compilation cache entry for '([^']+)'"


def keep_programs(*, is_command_line: bool = False) -> None:
    """Points JAX's compilation cache at Brink's folder, unless the user has chosen another.

    Whoever starts a command settles that beforehand, so inside one this does nothing.
    """
    if is_in_command():
        return
    if is_command_line:
        if "JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS" not in os.environ:
            jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)
        # A tenth of the time to trace goes into source lines that only a profiler reads.
        jax.config.update("jax_traceback_in_locations_limit", 0)
    if not jax.config.values["jax_enable_compilation_cache"]:
        return
    if chosen := jax.config.values["jax_compilation_cache_dir"]:
        if is_command_line and "://" not in chosen and not _is_safe(Path(chosen)):
            compilation_cache.reset_cache()
            jax.config.update("jax_enable_compilation_cache", False)
        return
    # Without a home to write in, programs are compiled each time.
    with contextlib.suppress(OSError, RuntimeError):
        home = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
        for folder in (home, home / "brink", home / "brink" / "programs"):
            folder.mkdir(0o700, parents=True, exist_ok=True)
        if _is_safe(folder) and os.access(folder, os.W_OK):
            compilation_cache.reset_cache()
            compilation_cache.set_cache_dir(str(folder))
            _prune(folder)


def trusted_folder() -> Path | None:
    """That of JAX's cache, if it is on, local, and safe from other users."""
    folder = jax.config.values["jax_compilation_cache_dir"]
    is_on = folder and "://" not in folder and jax.config.values["jax_enable_compilation_cache"]
    return Path(folder) if is_on and _open_part(Path(folder)) is None else None


def is_private(path: Path, *, above: bool = False) -> bool:
    """Whether only this user and root can change it, or for a folder `above`, their part of it."""
    if os.name != "posix":  # Windows keeps a user's folders private by access lists.
        return True
    status = path.stat()
    if status.st_uid not in (0, os.getuid()):
        return False
    if above and status.st_mode & stat.S_ISVTX:
        return True
    is_groups = status.st_mode & stat.S_IWGRP and not _is_own_group(status.st_gid)
    return not (is_groups or status.st_mode & stat.S_IWOTH)


@functools.cache
def _is_own_group(number: int) -> bool:
    """Many systems give each user a group of one, and let that write."""
    import grp
    import pwd

    with contextlib.suppress(KeyError):
        group, user = grp.getgrgid(number), pwd.getpwuid(os.getuid()).pw_name
        return {group.gr_name, *group.gr_mem} == {user}
    return False


def _open_part(folder: Path) -> Path | None:
    """The folder, or one above it, through which another user could plant a program."""
    parts = folder.resolve(), *folder.resolve().parents, *folder.absolute().parents
    existing = [path for path in parts if os.path.exists(path)]
    return next((path for path in existing if not is_private(path, above=path != parts[0])), None)


def _is_safe(folder: Path) -> bool:
    if part := _open_part(folder):
        print(
            f"brink: other users can write in {part}, so the cache of programs at {folder} is "
            "not used, and all is compiled afresh",
            file=sys.stderr,
        )
    return part is None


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
    """Drops the oldest programs of a large cache, and any that is empty or open to others."""
    files = {path: path.stat() for path in folder.glob("*-cache")}
    total = 0
    for path in sorted(files, key=lambda path: -files[path].st_mtime):
        total += files[path].st_size
        if total > _MOST_BYTES or not files[path].st_size or not is_private(path):
            path.unlink(missing_ok=True)
