"""Bounds and attacks for `brink certify`, a chunk of inputs at a time.

A chunk's size follows from the request alone, and not from how many inputs are still open. So a
run on other weights of the same network finds all its programs compiled.
"""

import contextlib
import functools
import sys
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import jax
import numpy as np

import zono_jax
from zono_jax._questions import Examples, attacked, bounded
from zono_jax._schedule import Traced, briefly, compiler_options, cores, is_heavy, side_by_side

from ..._runner import Runner
from ..._runner.devices import DeviceGroup, group_for
from ..._runner.fingerprint import structure_of
from ..._runner.meter import waiting
from ..._runner.programs import keeping_stages, prepared
from ..._runner.python import in_chunks
from .question import Question

Attacker = Callable[[np.ndarray, Examples], np.ndarray]
"""From the inputs' indices and the examples to the point with the least margin for each."""

#: The elements of a network's largest array in one chunk, and the most inputs.
_ELEMENTS, _MOST_BOUNDED, _MOST_ATTACKED = 2**18, 128, 16
#: One program bounds faster than stages. From so many examples on, of which so many are open, that
#: repays the seconds that it takes longer to compile.
_MANY, _MANY_OPEN = 1000, 400
#: A chunk is then so many times as wide, for the cores to share.
_WIDER = 16
#: And the attack takes more at a time, up to so many elements.
_ATTACKED_ELEMENTS = 2**16
#: Wide convolutions get fewer inputs, so that a layer stays in a core's cache.
_CACHED = 2**14
#: Operations a second in backward passes, roughly.
_CPU_RATE, _ACCELERATOR_RATE = 5e10, 2e12


class Chunks:
    """Each takes at most `limit` examples."""

    def __init__(self, runner: Runner, question: Question, limit: int | None) -> None:
        self._runner, self._question, self._x = runner, question, question.inputs(0)
        self._model = Traced(question.model, self._x)
        self._count = len(question.data) * len(question.eps)
        self._limit = limit or max(min(_ELEMENTS // self._model.largest, _MOST_BOUNDED), 1)
        self._may_widen = not (limit or is_heavy(self._model)) and self._count >= _MANY

    def bounds(self, examples: Examples, method: str) -> tuple[np.ndarray, np.ndarray]:
        """The goal's bounds and the status of each."""
        left = len(examples[0])
        is_many = self._may_widen and left >= _MANY_OPEN
        if method == "tight":  # which costs so much more that it is given no padding
            group = self._group(left, _MOST_BOUNDED)
        elif is_many:  # The engine cuts these into turns of one width.
            group = group_for(jax.local_devices(), left, _WIDER * self._limit)
        else:
            group = self._group(self._count, self._limit)
        model = self._model.with_weights(jax.device_put(self._model.weights, group.whole))

        def in_stages(chunk: Examples, tell: Callable[[str], None]) -> Any:
            def watch(task: str, operations: float) -> None:
                nonlocal left
                _warn_if_long(operations * left / len(group.devices))
                left = 0
                tell(task)

            effort = contextlib.nullcontext if is_many else briefly
            with zono_jax.watching(watch), keeping_stages(), effort():
                return jax.vmap(functools.partial(bounded, self._question, method, model))(chunk)

        like = self._question.goal.bounds_like, np.int32(0)
        return self._mapped(in_stages, examples, group, f"certifying by {method}", like, ())

    @contextlib.contextmanager
    def attacker(self, seed: int) -> Iterator[Attacker]:
        """A light model's program compiles in the background until it is called."""
        question, model = self._question, self._model
        # A product of few rows spends its time reading the weights.
        fitting = _ATTACKED_ELEMENTS // model.largest if self._may_widen else 0
        most = max(fitting, _MOST_ATTACKED)
        if jax.default_backend() == "cpu" and "conv_general_dilated" in model.operations:
            most = most if model.largest < _CACHED // 2 else max(_CACHED // model.largest, 1)
        group = self._group(self._count, most)

        def attack(weights: Any, key: Any, chunk: Any) -> jax.Array:
            def one(index: jax.Array, *example: jax.Array) -> jax.Array:
                own = jax.random.fold_in(jax.random.wrap_key_data(key), index)
                return attacked(question, own, model.with_weights(weights), example)

            return jax.vmap(one)(*chunk)

        key = jax.random.key_data(jax.random.key(seed))
        shared = jax.device_put((model.weights, key), group.whole)
        kinds = np.int32(0), self._x, question.goal.references[0], question.region.radius(0)
        chunk = tuple(
            jax.ShapeDtypeStruct((group.size, *x.shape), x.dtype, sharding=group.split)
            for x in kinds
        )
        with ThreadPoolExecutor(1) as pool:
            identity = structure_of(model.jaxpr), question.identity

            @functools.cache
            def compiled() -> Any:
                return prepared(
                    attack, identity, *shared, chunk, options=compiler_options("plain")
                )()

            # A heavy model's would take seconds from bounds that may leave nothing to attack.
            program = compiled if is_heavy(model) else pool.submit(compiled).result

            def attacker(index: np.ndarray, examples: Examples) -> Any:
                with waiting("compiling the attack"):
                    start = time.perf_counter()
                    run = program()
                    self._runner.compile_seconds += time.perf_counter() - start
                batch = tuple(
                    x.astype(kind.dtype) for x, kind in zip((index, *examples), chunk, strict=True)
                )
                like = question.center(0)
                # XLA runs most convolutions on one core, so each core gets a chunk of its own.
                is_one_cpu = len(group.devices) == 1 and jax.default_backend() == "cpu"
                at_once = cores() * max(_MOST_ATTACKED // group.size, 1) if is_one_cpu else 1
                chunks = -(-len(index) // group.size)
                turns = -(-chunks // -(-chunks // at_once))

                def work(part: Any, _: Any) -> Any:
                    if turns == 1:
                        return run(*shared, part)
                    parts = list(zip(*(np.split(np.asarray(x), turns) for x in part), strict=True))
                    return np.concatenate(
                        side_by_side(lambda p: np.asarray(run(*shared, p)), parts)
                    )

                wide = DeviceGroup(group.devices, group.width * turns)
                return self._mapped(work, batch, wide, "attacking", like, seed)

            yield attacker

    def _group(self, count: int, most: int) -> DeviceGroup:
        return group_for(jax.local_devices(), count, min(self._limit, most))

    def _mapped(
        self, work: Any, batch: Any, group: DeviceGroup, label: str, like: Any, seed: Any
    ) -> Any:
        model = self._model.with_weights(self._model.weights)
        settings = self._question.identity, seed
        identity = {"like": like, "model": model, "x": self._x, "settings": settings}
        return in_chunks(self._runner, work, batch, group, label=label, **identity)


def _warn_if_long(operations: float) -> None:
    hours = operations / (_CPU_RATE if jax.default_backend() == "cpu" else _ACCELERATOR_RATE) / 3600
    if hours > 1:
        print(
            f"brink: warning: these bounds may take about {hours:,.0f} h. For a quicker answer, "
            "try --method attack, --method interval, or fewer inputs with --first. --method sample "
            "and --method smooth give guarantees with a confidence, at any size.",
            file=sys.stderr,
            flush=True,
        )
