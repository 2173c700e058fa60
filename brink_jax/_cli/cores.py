"""Gives HDC's encoder every core. XLA runs its adders on one thread for each device."""

import contextlib
import os
from pathlib import Path

from .._base.cores import cores

_MOST_DEVICES = 32


def use_every_core(model: str | None) -> None:
    """Makes each core a CPU device, unless the user has chosen, or `model` is not an HDC model."""
    import jax

    from .._formats.store import stored_kind

    is_chosen = "device_count" in os.environ.get("XLA_FLAGS", "")
    if is_chosen or "JAX_NUM_CPU_DEVICES" in os.environ or jax.distributed.is_initialized():
        return
    if model is None or stored_kind(Path(model)) == "hdc":
        with contextlib.suppress(RuntimeError):  # JAX has started already.
            jax.config.update("jax_num_cpu_devices", min(cores(), _MOST_DEVICES))
