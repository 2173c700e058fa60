"""A `Verifier` as compiled programs on plain arrays, which a later run need not trace."""

import contextlib
import functools
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

import zono_jax

from ..._runner.meter import waiting
from ..._runner.programs import Flat, keeping_stages, prepared
from .problems import gains_by_refining, gains_by_solving, is_heavy, successor_of

Compiling = Callable[[], contextlib.AbstractContextManager[None]]
State = list[Any]
"""The arrays of a `VerifierState`."""

#: On a CPU, this leaves sums to XLA's own loops, which are many times quicker over short axes.
_SHORT_SUMS = {
    "xla_cpu_experimental_ynn_fusion_type": (
        "LIBRARY_FUSION_TYPE_INDIVIDUAL_DOT,LIBRARY_FUSION_TYPE_INDIVIDUAL_CONVOLUTION"
    )
}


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
    exhausted: np.ndarray
    """Whether no subproblem is left."""
    lost: np.ndarray
    """Whether one was given up, so that this search proves nothing."""
    solvable: np.ndarray


class Programs:
    """For models and problems of one kind. A problem is a seed and a `Problem`'s arrays.

    Each program is made inside `compiling()` when it is first needed.
    """

    _also = ("attack",)

    def __init__(
        self, verifier: zono_jax.Verifier, model: Flat, problem: Sequence[Any], compiling: Compiling
    ) -> None:
        self._verifier, self._model, self._compiling = verifier, model, compiling
        self._problem = list(problem)
        self._identity = model.identity, repr(verifier), [x.shape for x in problem]
        self._compiled: dict[str, Any] = {}
        # The stages of a heavy model compile in a fraction of the time of one program.
        self.is_staged = verifier.split == "inputs" and is_heavy(model)
        self.refines = verifier.split == "neurons" and gains_by_refining(model)
        self.solves = verifier.split == "neurons" and gains_by_solving(model)
        self.successor = successor_of(verifier, model)

    def compile(self, *names: str) -> None:
        """Each of these programs compiles while the next is traced. One in stages cannot."""
        names = tuple(n for n in names if n not in self._compiled)
        names = tuple(n for n in names if n != "step" or not self.is_staged)
        if not names:
            return
        with self._compiling(), waiting("compiling branch and bound"), _compilers() as pool:
            if "init" not in self._compiled:
                self._compiled["init"] = pool.submit(self._prepared("init", self._problem)).result()
            state = [
                jax.ShapeDtypeStruct(x.shape, x.dtype) for x in self._compiled["init"].out_info
            ]
            started = {
                name: pool.submit(self._prepared(name, state, *self._further(name)))
                for name in names
                if name != "init"
            }
            self._compiled |= {name: future.result() for name, future in started.items()}

    def prepare(self, model: Flat, problem: Sequence[Any]) -> None:
        """Compiles what a search usually needs. Stages have to run for that, on this problem."""
        if self.is_staged:
            self.step(model, self.init(model, problem))
        self.compile("step", "standing", *self._also)
        if self.refines:
            self.compile("refine")

    def init(self, model: Flat, problem: Sequence[Any]) -> State:
        return self._run("init", model, list(problem))

    def step(self, model: Flat, state: State) -> State:
        if not self.is_staged:
            return self._run("step", model, state)

        def bound(weights: Any, state: State) -> Any:
            return self._verifier.bound(model.with_weights(weights), self._whole(state))

        with keeping_stages(self._compiling):
            bounded = self._in_lanes(bound)(model.weights, state)
        if "step" not in self._compiled:
            with self._compiling(), _compilers() as pool:
                self._compiled["step"] = pool.submit(
                    self._prepared("step", state, bounded)
                ).result()
        return self._compiled["step"](model.weights, state, bounded)

    def attack(self, model: Flat, state: State) -> State:
        return self._run("attack", model, state)

    def refine(self, model: Flat, state: State, effort: int) -> State:
        return self._run("refine", model, state, np.int32(effort))

    def solve(self, model: Flat, state: State) -> State:
        with self._compiling():
            whole = self._whole(state)
        with keeping_stages(self._compiling):
            return _flat(self._verifier.solve(model.with_weights(model.weights), whole))

    def standing(self, model: Flat, state: State) -> Standing:
        return Standing(*jax.device_get(self._run("standing", model, state)))

    def _run(self, name: str, model: Flat, arrays: list[Any], *further: Any) -> Any:
        self.compile(name)
        return self._compiled[name](model.weights, arrays, *further)

    def _further(self, name: str) -> tuple[Any, ...]:
        """Examples of what a program takes after the state."""
        return (np.int32(0),) * (name == "refine")

    def _in_lanes(self, function: Callable[..., Any]) -> Callable[..., Any]:
        return function

    def _prepared(self, name: str, *args: Any) -> Callable[[], Any]:
        verifier, whole = self._verifier, self._whole

        def program(weights: Any, arrays: list[Any], *further: Any) -> Any:
            f = self._model.with_weights(weights)
            if name == "init":
                return _flat(self._begun(weights, arrays))
            if name == "restart":
                problem, is_fresh = further
                begun = _flat(self._begun(weights, problem))
                return jax.tree.map(functools.partial(jnp.where, is_fresh), begun, arrays)
            if name == "standing":
                return _standing(verifier, f, whole(arrays))
            return _flat(getattr(verifier, name)(f, whole(arrays), *further))

        donated = 1 if name in ("step", "attack", "restart") else ()
        identity, weights = (name, self._identity), self._model.weights
        options = _SHORT_SUMS if verifier.split == "inputs" else None
        program = self._in_lanes(program)
        return prepared(program, identity, weights, *args, donated=donated, options=options)

    def _begun(self, weights: Any, problem: Sequence[Any]) -> zono_jax.VerifierState:
        seed, lower, upper, least, most, *unsafe = problem
        f, key = self._model.with_weights(weights), jax.random.key(seed)
        return self._verifier.init(
            key, f, lower, upper, zono_jax.Unsafe(*unsafe), inner=(least, most)
        )

    @functools.cached_property
    def _like(self) -> zono_jax.VerifierState:
        """Only what has to be traced needs to know the state's structure."""
        return jax.eval_shape(self._in_lanes(self._begun), self._model.weights, self._problem)

    def _whole(self, state: State) -> zono_jax.VerifierState:
        leaves, structure = jax.tree.flatten(self._like)
        keyed = (
            jax.random.wrap_key_data(x) if _is_key(y) else x
            for x, y in zip(state, leaves, strict=True)
        )
        return jax.tree.unflatten(structure, keyed)


def _standing(
    verifier: zono_jax.Verifier, f: Any, state: zono_jax.VerifierState
) -> tuple[Any, ...]:
    verdict = verifier.result(state)
    output = f(verdict.witness)
    progress = state.queue.length == 0, state.queue.lost, state.solvable
    return (*jax.tree.leaves(verdict), output, state.best.excess, *progress)


class Sweep(Programs):
    """The same for many searches side by side. Each array has a first axis of lanes."""

    _also = ("restart",)

    @property
    def lanes(self) -> int:
        return len(self._problem[0])

    def restart(self, model: Flat, state: State, problems: Sequence[Any], fresh: Any) -> State:
        """With a new search in each lane that is `fresh`."""
        return self._run("restart", model, state, list(problems), fresh)

    def _further(self, name: str) -> tuple[Any, ...]:
        return (self._problem, np.zeros(self.lanes, bool)) * (name == "restart")

    def _in_lanes(self, function: Callable[..., Any]) -> Callable[..., Any]:
        return lambda weights, *arrays: jax.vmap(functools.partial(function, weights))(*arrays)


def run_all(jobs: Sequence[Callable[[], None]], *, at_once: bool) -> None:
    """With `at_once` each has a thread, which needs the caller's settings."""
    is_wide = jax.config.values["jax_enable_x64"]

    def run(job: Callable[[], None]) -> None:
        with jax.enable_x64() if is_wide else contextlib.nullcontext():
            job()

    with _compilers() as pool:
        list((pool.map if at_once else map)(run, jobs))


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
