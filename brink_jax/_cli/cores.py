"""Gives HDC's encoder every core. XLA runs its adders on one thread for each device."""

import contextlib
import os
from pathlib import Path

_MOST_DEVICES = 32


def use_every_core(model: str | None) -> None:
    """Makes each core a CPU device, unless the user has chosen, or `model` is not an HDC model."""
    import jax

    if model is not None and not _is_hdc(model):
        return
    is_chosen = "device_count" in os.environ.get("XLA_FLAGS", "")
    if is_chosen or "JAX_NUM_CPU_DEVICES" in os.environ or jax.distributed.is_initialized():
        return
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    with contextlib.suppress(RuntimeError):  # JAX has started already.
        jax.config.update("jax_num_cpu_devices", min(cores or 1, _MOST_DEVICES))


def _is_hdc(model: str) -> bool:
    import safetensors

    from .._formats.store import is_stored

    if not is_stored(Path(model)):
        return False
    with safetensors.safe_open(model, "np") as file:
        return file.metadata().get("kind") == "hdc"
