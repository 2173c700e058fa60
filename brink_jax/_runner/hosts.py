"""Messages between the processes that `jax.distributed` has joined.

Each process computes on its own devices, and only results travel, so no folder has to be shared.
"""

import contextlib
import os
from collections.abc import Iterator

import jax
import numpy as np

from .._base.blame import one_line
from .._base.errors import InputError, ResourceError

#: Messages travel in pieces of one size, so that one program carries them all.
_PIECE = 1 << 18
_FINE, _REFUSED, _FAILED = range(3)
#: What a collective raises when a peer has gone.
_LOST = (jax.errors.JaxRuntimeError, ValueError)
_first = 0


def join(
    coordinator: str | None, processes: int | None, process_id: int | None, cluster: str | None
) -> None:
    """Waits for the other processes. Without `cluster`, nothing is asked of a cluster's services.

    With it, JAX finds what is not given, and on SLURM gives each task its own GPU.
    """
    global _first
    is_local = (coordinator or "").rpartition(":")[0] in ("localhost", "127.0.0.1")
    # JAX has two kinds of TPU pod, and by default looks for both.
    method = {None: "deactivate", "tpu": None}.get(cluster, cluster)
    try:
        jax.distributed.initialize(
            coordinator,
            processes,
            process_id,
            cluster_detection_method=method,
            coordinator_bind_address=coordinator if is_local else None,
        )
    except ValueError as error:
        raise InputError(f"--cluster {cluster}: JAX found none here ({one_line(error)})") from error
    except RuntimeError as error:
        raise ResourceError(f"could not join the other processes: {one_line(error)}") from error
    # The first exchange makes the connections, and gives a late process little time. Gloo reports
    # them on standard output, which is for the summary alone.
    output = os.dup(1)
    try:
        os.dup2(2, 1)
        # On a TPU slice, JAX numbers the processes by where their chips are.
        said = exchange(b"first" if process_id == 0 else b"")
        _first = said.index(b"first") if b"first" in said else 0
    finally:
        os.dup2(output, 1)
        os.close(output)


def first() -> int:
    """JAX's number for the process that reads and writes the run's folder."""
    return _first


def is_first() -> bool:
    return jax.process_index() == first()


def exchange(message: bytes) -> list[bytes]:
    """The message of each process. Raises if one has left `together` by an exception."""
    if jax.process_count() == 1:
        return [message]
    try:
        states, messages = _gather(_FINE, message)
    except _LOST as error:
        raise _told(ResourceError(f"lost another process: {one_line(error)}")) from error
    for process in np.flatnonzero(states != _FINE):
        kind = InputError if states[process] == _REFUSED else ResourceError
        raise _told(kind(f"process {process}: {messages[process].decode(errors='replace')}"))
    return messages


@contextlib.contextmanager
def together() -> Iterator[None]:
    """An exception inside stops the other processes too, at their next exchange."""
    try:
        yield
    except BaseException as error:
        if jax.process_count() > 1 and not hasattr(error, "told_to_hosts"):
            is_refusal = isinstance(_told(error), InputError)
            text = str(error) if is_refusal else f"stopped by {error!r}"
            with contextlib.suppress(*_LOST):
                _gather(_REFUSED if is_refusal else _FAILED, text.encode(errors="replace"))
        raise
    exchange(b"")


def _told(error: BaseException) -> BaseException:
    error.told_to_hosts = True  # type: ignore[attr-defined]
    return error


def _gather(state: int, message: bytes) -> tuple[np.ndarray, list[bytes]]:
    from jax.experimental.multihost_utils import process_allgather

    heads = process_allgather(np.array([state, *divmod(len(message), _PIECE)], np.int32))
    sizes = heads[:, 1].astype(np.int64) * _PIECE + heads[:, 2]
    pieces = [
        process_allgather(np.frombuffer(message[at : at + _PIECE].ljust(_PIECE), np.uint8))
        for at in range(0, sizes.max(), _PIECE)
    ]
    return heads[:, 0], [
        b"".join(piece[process].tobytes() for piece in pieces)[:size]
        for process, size in enumerate(sizes)
    ]
