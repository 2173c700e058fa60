"""The loop that trains generators and classifiers: on all local devices, and resumably."""

import collections
import time
from collections.abc import Callable, Hashable, Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from ..._base.interrupts import raise_if_interrupted, saving
from ..._runner import Runner, progress
from ..._runner.devices import DeviceGroup, allocating
from ..._runner.ledger import Clock
from ..._runner.meter import waiting

# A table, since XLA would turn a division by 255 into a product that differs in the last bit.
_LEVELS = np.arange(256, dtype=np.float32) / np.float32(255)
#: How many steps the host may run ahead. Each holds a state's memory.
_AHEAD = 2

Step = Callable[[Any, jax.Array, jax.Array, Any], tuple[Any, dict[str, jax.Array]]]
"""From a state, a batch's inputs and labels, and a variant, to the next state and its losses."""


class Trainer:
    """Holds the data on the devices, and sends them only each batch's indices.

    Attributes:
        state: after the last step whose losses are known to be finite. It has the `step` number.
        losses: of that step.
    """

    def __init__(
        self,
        runner: Runner,
        step: Step,
        state: Any,
        data: tuple[np.ndarray, np.ndarray],
        batch_size: int,
        compiler_options: Mapping[str, Any] | None = None,
    ) -> None:
        devices = jax.local_devices()
        count = max(n for n in range(1, len(devices) + 1) if batch_size % n == 0)
        self.group = DeviceGroup(devices[:count], batch_size // count)
        with allocating("training"):
            self.state, self._data = jax.device_put((state, data), self.group.whole)
        self.losses: dict[str, Any] = {}
        self._runner, self._step, self._options = runner, step, dict(compiler_options or {})
        self._programs: dict[Hashable, Any] = {}
        self._pending: collections.deque[Any] = collections.deque()

    def run(
        self,
        steps: int,
        batch_of: Callable[[int], tuple[np.ndarray, Hashable]],
        save: Callable[[Any], None],
        watch: Callable[[int, Any], bool] = lambda number, bar: False,
    ) -> None:
        """Train up to step `steps`, and `save` the state every minute and when interrupted.

        `batch_of` gives a step's rows and variant from its number alone, so that a resumed run
        agrees. Each variant is compiled apart. `watch` may ask for a save after a step.
        A loss that is not finite raises a `FloatingPointError`.
        """

        def keep() -> str:
            save(self.state)
            return f"The same command resumes from step {self.state.step}."

        often, seldom, first = Clock(), Clock(patience=30), int(self.state.step)
        bar = progress(steps, "training", initial=first)
        with allocating("training"), saving(keep), bar:
            for number in range(first + 1, steps + 1):
                raise_if_interrupted()
                self._start(*batch_of(number))
                self.wait(_AHEAD if number < steps else 0)
                bar.update()
                # The last state is saved too, since testing the model may be interrupted.
                if watch(number, bar) or (seldom if number < steps else often).is_due():
                    self.wait()
                    save(self.state)
                    seldom.restart()

    def wait(self, ahead: int = 0) -> None:
        """Until only so many steps are under way."""
        start = time.perf_counter()
        while len(self._pending) > ahead:
            state, losses = self._pending[0]
            if not np.isfinite(list(losses.values())).all():
                raise FloatingPointError(f"training diverged by step {state.step}")
            self.state, self.losses = self._pending.popleft()
        self._runner.seconds += time.perf_counter() - start

    def _start(self, index: np.ndarray, variant: Hashable) -> None:
        arguments = (self._pending[-1][0] if self._pending else self.state, self._data, index)
        if variant not in self._programs:
            start = time.perf_counter()
            with waiting("compiling"):
                lowered = self._jit(variant).lower(*arguments)
                self._programs[variant] = lowered.compile(self._options)
            self._runner.compile_seconds += time.perf_counter() - start
        start = time.perf_counter()
        self._pending.append(self._programs[variant](*arguments))
        self._runner.seconds += time.perf_counter() - start

    def _jit(self, variant: Hashable) -> Any:
        def train(state: Any, data: Any, index: jax.Array) -> Any:
            xs, labels = (rows[index] for rows in data)
            xs = jnp.asarray(_LEVELS)[xs] if xs.dtype == np.uint8 else xs
            return self._step(state, xs, labels, variant)

        # The compiler follows the indices' split, and sums gradients over the devices.
        whole, split = self.group.whole, self.group.split
        return jax.jit(train, in_shardings=(whole, whole, split), out_shardings=whole)
