"""The steps of `brink train generator`, on all local devices and without waiting for them."""

import collections
import time
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

import mimicry_jax

from ..._runner import Runner
from ..._runner.devices import Team

# A table, since XLA would turn a division by 255 into a product that differs in the last bit.
_LEVELS = np.arange(256, dtype=np.float32) / np.float32(255)
#: How many steps the host may run ahead. Each holds a state's memory.
_AHEAD = 2


class Trainer:
    """Holds the data on the devices, and sends them only each batch's indices.

    Attributes:
        state: after the last step whose losses are known to be finite.
        losses: of that step.
    """

    def __init__(
        self,
        runner: Runner,
        state: mimicry_jax.TrainState,
        config: mimicry_jax.TrainConfig,
        data: tuple[np.ndarray, np.ndarray],
        batch_size: int,
    ) -> None:
        devices = jax.local_devices()
        count = max(n for n in range(1, len(devices) + 1) if batch_size % n == 0)
        self.team = Team(devices[:count], batch_size // count)
        self.state, self._data = jax.device_put((state, data), self.team.whole)
        self.losses: dict[str, Any] = {}
        self._runner, self._config = runner, config
        self._programs: dict[bool, Any] = {}
        self._pending: collections.deque[Any] = collections.deque()

    def step(self, number: int, index: np.ndarray) -> None:
        """Start the step of that number, on those rows of the data."""
        config = self._config
        lazy = number % config.interval == 0 and bool(config.r1_gamma or config.path_weight)
        arguments = (self._pending[-1][0] if self._pending else self.state, self._data, index)
        if lazy not in self._programs:
            start = time.perf_counter()
            self._programs[lazy] = self._jit(lazy).lower(*arguments).compile()
            self._runner.compile_seconds += time.perf_counter() - start
        start = time.perf_counter()
        self._pending.append(self._programs[lazy](*arguments))
        self._runner.seconds += time.perf_counter() - start
        self.wait(_AHEAD)

    def wait(self, ahead: int = 0) -> None:
        """Until only so many steps are under way. A loss that is not finite raises."""
        start = time.perf_counter()
        while len(self._pending) > ahead:
            state, losses = self._pending[0]
            if not np.isfinite(list(losses.values())).all():
                raise FloatingPointError(f"training diverged by step {state.step}")
            self.state, self.losses = self._pending.popleft()
        self._runner.seconds += time.perf_counter() - start

    def _jit(self, regularize: bool) -> Any:
        def train(state: mimicry_jax.TrainState, data: Any, index: jax.Array) -> Any:
            images, labels = (rows[index] for rows in data)
            return mimicry_jax.train_step(
                state,
                jnp.asarray(_LEVELS)[images],
                labels,
                config=self._config,
                regularize=regularize,
            )

        # The compiler follows the indices' split, and sums gradients over the devices.
        whole, split = self.team.whole, self.team.split
        return jax.jit(train, in_shardings=(whole, whole, split), out_shardings=whole)
