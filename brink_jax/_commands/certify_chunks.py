"""Bounds and attacks for `brink certify`, a chunk of inputs at a time.

A chunk's size follows from the request alone, and not from how many inputs are still open. So a
run on other weights of the same network finds all its programs compiled.
"""

import contextlib
import sys
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import jax
import numpy as np

import zono_jax

from .._runner import Runner
from .._runner.devices import Team, team_for
from .._runner.meter import waiting
from .._runner.programs import Flat, compiled, lowered
from .._runner.python import in_chunks

Examples = tuple[np.ndarray, ...]
"""Inputs, their labels, and an eps for each."""
Attacker = Callable[[np.ndarray, Examples], tuple[np.ndarray, np.ndarray]]
"""From the inputs' indices and the examples: where it found a counterexample, and the points."""

#: The elements of a network's largest array in one chunk, and the most inputs.
_ELEMENTS, _MOST_BOUNDED, _MOST_ATTACKED = 2**18, 128, 16
#: Operations a second in backward passes, roughly.
_CPU_RATE, _ACCELERATOR_RATE = 5e10, 2e12


class Chunks:
    """For up to `count` examples whose inputs are like `x`."""

    def __init__(
        self, runner: Runner, model: Any, x: np.ndarray, clip: Any, count: int, limit: int | None
    ) -> None:
        self._runner, self._model, self._x, self._clip = runner, Flat(model, x), x, clip
        self._count = count
        self._limit = limit or max(min(_ELEMENTS // self._model.largest, _MOST_BOUNDED), 1)

    def margins(self, examples: Examples, method: str) -> tuple[np.ndarray, np.ndarray]:
        """The proved margin and the status of each."""
        # Tuning costs so much more that it is given no padding, and fewer at a time.
        is_tuned, left = method == "tight", len(examples[0])
        team = (
            self._team(left, _MOST_ATTACKED) if is_tuned else self._team(self._count, self._limit)
        )
        f = self._model.with_weights(jax.device_put(self._model.weights, team.whole))

        def one(*example: Any) -> tuple[jax.Array, jax.Array]:
            result = zono_jax.certify(f, *example, clip=self._clip, method=method)
            return result.margin, result.status

        def work(chunk: Examples, tell: Callable[[str], None]) -> Any:
            def watch(task: str, operations: float) -> None:
                nonlocal left
                _warn_if_long(operations * left / len(team.devices))
                left = 0
                tell(task)

            with zono_jax.watching(watch):
                return jax.vmap(one)(*chunk)

        like = np.float32(0), np.int32(0)
        return self._mapped(work, examples, team, f"certifying by {method}", like, ())

    @contextlib.contextmanager
    def attacker(self, seed: int) -> Iterator[Attacker]:
        """Its program compiles in the background until it is called."""
        model, team = self._model, self._team(self._count, _MOST_ATTACKED)

        def attack(weights: Any, key: Any, chunk: Any) -> tuple[jax.Array, jax.Array]:
            def one(index: jax.Array, *example: Any) -> zono_jax.Attack:
                own = jax.random.fold_in(jax.random.wrap_key_data(key), index)
                return zono_jax.attack(own, model.with_weights(weights), *example, clip=self._clip)

            result = jax.vmap(one)(*chunk)
            return result.found, result.adversarial

        shared = jax.device_put(
            (model.weights, jax.random.key_data(jax.random.key(seed))), team.whole
        )
        kinds = ((), np.int32), (self._x.shape, self._x.dtype), ((), np.int32), ((), np.float32)
        chunk = tuple(
            jax.ShapeDtypeStruct((team.size, *s), t, sharding=team.split) for s, t in kinds
        )
        with ThreadPoolExecutor(1) as pool:
            identity = model.identity, self._clip
            program = pool.submit(lambda: compiled(lowered(attack, identity, *shared, chunk)))

            def attacker(index: np.ndarray, examples: Examples) -> Any:
                with waiting("compiling the attack"):
                    start = time.perf_counter()
                    run = program.result()
                    self._runner.compile_seconds += time.perf_counter() - start
                batch = tuple(
                    x.astype(kind.dtype) for x, kind in zip((index, *examples), chunk, strict=True)
                )
                like = np.False_, self._x
                return self._mapped(
                    lambda part, _: run(*shared, part), batch, team, "attacking", like, seed
                )

            yield attacker

    def _team(self, count: int, most: int) -> Team:
        return team_for(jax.local_devices(), count, min(self._limit, most))

    def _mapped(self, work: Any, batch: Any, team: Team, label: str, like: Any, seed: Any) -> Any:
        model = self._model.with_weights(self._model.weights)
        identity = {"like": like, "model": model, "x": self._x, "settings": (self._clip, seed)}
        return in_chunks(self._runner, work, batch, team, label=label, **identity)


def _warn_if_long(operations: float) -> None:
    hours = operations / (_CPU_RATE if jax.default_backend() == "cpu" else _ACCELERATOR_RATE) / 3600
    if hours > 1:
        print(
            f"brink: warning: these bounds may take about {hours:,.0f} h. For a quicker answer, "
            "try --method attack, --method interval, or fewer inputs with --first.",
            file=sys.stderr,
            flush=True,
        )
