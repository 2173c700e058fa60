"""A `Verifier` as compiled programs on plain arrays, which a later run need not trace."""

import contextlib
import functools
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any, NamedTuple

import jax
import numpy as np

import zono_jax

from ..._runner.programs import Flat, prepared

State = list[Any]
"""The arrays of a `VerifierState`."""


class Standing(NamedTuple):
    """A `Verdict` so far, and what the schedule needs besides."""

    verified: np.ndarray
    falsified: np.ndarray
    margin: np.ndarray
    witness: np.ndarray
    subproblems: np.ndarray
    output: np.ndarray
    """The model's, on the witness."""
    excess: np.ndarray
    """By how much that misses the unsafe outputs."""
    exhausted: np.ndarray | None = None
    """Whether no subproblem is left. A sweep does not say."""


class Programs:
    """For models and problems of one kind. A problem is a seed and a `Problem`'s arrays."""

    def __init__(self, verifier: zono_jax.Verifier, model: Flat, problem: Sequence[Any]) -> None:
        def begun(weights: Any, problem: Sequence[Any]) -> zono_jax.VerifierState:
            seed, lower, upper, least, most, *unsafe = problem
            f, key = model.with_weights(weights), jax.random.key(seed)
            return verifier.init(
                key, f, lower, upper, zono_jax.Unsafe(*unsafe), inner=(least, most)
            )

        # Only a program that has to be traced needs to know the state's structure.
        like = functools.cache(lambda: jax.eval_shape(begun, model.weights, problem))

        def whole(state: State) -> zono_jax.VerifierState:
            leaves, structure = jax.tree.flatten(like())
            keyed = (
                jax.random.wrap_key_data(x) if _is_key(y) else x
                for x, y in zip(state, leaves, strict=True)
            )
            return jax.tree.unflatten(structure, keyed)

        def init(weights: Any, problem: Sequence[Any]) -> State:
            return _flat(begun(weights, problem))

        def step(weights: Any, state: State) -> State:
            return _flat(verifier.step(model.with_weights(weights), whole(state)))

        def standing(weights: Any, flat: State) -> tuple[Any, ...]:
            state = whole(flat)
            verdict = verifier.result(state)
            with jax.default_matmul_precision("highest"):
                output = model.with_weights(weights)(verdict.witness)
            return (*jax.tree.leaves(verdict), output, state.best.excess, state.queue.length == 0)

        identity = model.identity, repr(verifier), [x.shape for x in problem]
        # Each compiles while the next is traced.
        with _compilers() as pool:
            starts = pool.submit(prepared(init, identity, model.weights, list(problem)))
            state = [jax.ShapeDtypeStruct(x.shape, x.dtype) for x in starts.result().out_info]
            steps = pool.submit(prepared(step, identity, model.weights, state, donated=1))
            stands = pool.submit(prepared(standing, identity, model.weights, state))
            self._init, self._step, self._standing = (x.result() for x in (starts, steps, stands))

    def init(self, model: Flat, problem: Sequence[Any]) -> State:
        return self._init(model.weights, list(problem))

    def step(self, model: Flat, state: State) -> State:
        return self._step(model.weights, state)

    def standing(self, model: Flat, state: State) -> Standing:
        return Standing(*jax.device_get(self._standing(model.weights, state)))


class Sweep:
    """A short search of each of many problems, whose arrays are stacked, all at once."""

    def __init__(self, verifier: zono_jax.Verifier, model: Flat, problems: Sequence[Any]) -> None:
        def sweep(weights: Any, problems: Sequence[Any], steps: jax.Array) -> tuple[Any, ...]:
            seed, *arrays = problems
            f, key = model.with_weights(weights), jax.random.key(seed)

            def one(lower: Any, upper: Any, least: Any, most: Any, *rows: Any) -> tuple[Any, ...]:
                unsafe = zono_jax.Unsafe(*rows)
                options = {"inner": (least, most), "max_steps": steps, "verifier": verifier}
                verdict = zono_jax.verify(key, f, lower, upper, unsafe, **options)  # type: ignore[arg-type]
                with jax.default_matmul_precision("highest"):
                    y = f(verdict.witness)
                return (*jax.tree.leaves(verdict), y, unsafe.excess(y).min())

            return jax.vmap(one)(*arrays)

        program = prepared(
            sweep, (model.identity, repr(verifier)), model.weights, list(problems), np.int32(0)
        )
        with _compilers() as pool:
            self._sweep = pool.submit(program).result()

    def start(self, model: Flat, problems: Sequence[Any], steps: int) -> Standing:
        """Each problem's standing after at most `steps`, as arrays that may not be ready yet."""
        return Standing(*self._sweep(model.weights, list(problems), np.int32(steps)))


@contextlib.contextmanager
def _compilers() -> Iterator[ThreadPoolExecutor]:
    """Compiling cannot be interrupted, but waiting for another thread to do it can."""
    pool = ThreadPoolExecutor()
    try:
        yield pool
    finally:
        pool.shutdown(wait=False, cancel_futures=True)


def _is_key(x: Any) -> bool:
    return jax.dtypes.issubdtype(x.dtype, jax.dtypes.prng_key)


def _flat(state: zono_jax.VerifierState) -> State:
    return [jax.random.key_data(x) if _is_key(x) else x for x in jax.tree.leaves(state)]
