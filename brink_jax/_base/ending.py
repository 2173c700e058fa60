"""How a command's process ends. Freeing every object would take a twentieth of a warm run."""

import atexit
import os
import threading
from collections.abc import Callable

_runs_users_module = threading.Event()


def end_quickly(status: Callable[[], int]) -> None:
    """Leaves with this status once the exit handlers that are registered from now on have run."""
    atexit.register(lambda: _runs_users_module.is_set() or os._exit(status()))


def end_in_full() -> None:
    """For a user's module, whose open files are flushed only as Python frees them."""
    _runs_users_module.set()
