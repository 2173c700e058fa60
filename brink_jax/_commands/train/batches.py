"""A step of training on all local devices, which hold the data and get only each batch's rows."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from ..._runner.devices import DeviceGroup, allocating

# A table, since XLA would turn a division by 255 into a product that differs in the last bit.
_LEVELS = np.arange(256, dtype=np.float32) / np.float32(255)


def on_rows(
    step: Callable[..., Any], xs: np.ndarray, labels: np.ndarray, size: int, options: Any = None
) -> tuple[Callable[..., Any], int]:
    """`step(state, xs, labels, *static)` as `f(state, rows, *static)`, and how many devices it has.

    `size` is that of a batch, and `options` are XLA's.
    """
    devices = jax.local_devices()
    count = max(n for n in range(1, len(devices) + 1) if size % n == 0)
    group = DeviceGroup(devices[:count], size // count)
    with allocating("training"):
        data = jax.device_put((xs, labels), group.whole)

    def train(state: Any, data: Any, rows: jax.Array, static: tuple[Any, ...]) -> Any:
        xs, labels = (each[rows] for each in data)
        return step(
            state, jnp.asarray(_LEVELS)[xs] if xs.dtype == np.uint8 else xs, labels, *static
        )

    # The compiler follows the rows' split, and sums gradients over the devices.
    places = {"in_shardings": (group.whole, group.whole, group.split), "out_shardings": group.whole}
    program = jax.jit(train, static_argnums=3, compiler_options=options, **places)
    return lambda state, rows, *static: program(state, data, rows, static), count
