"""A `Verifier` as compiled programs on plain arrays, so that a host can keep them."""

import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from zono_jax._branch.state import VerifierState
from zono_jax._branch.unsafe import Unsafe
from zono_jax._branch.verifier import PartsVerifier, Verifier
from zono_jax._engine.rehearsing import rehearsed
from zono_jax._engine.stages import SHORT_SUMS
from zono_jax._schedule.choices import gains_by_refining, gains_by_solving, is_heavy, successor_of
from zono_jax._schedule.host import Host, Program
from zono_jax._schedule.problems import Problem
from zono_jax._schedule.traced import Traced
from zono_jax._schedule.whole_box import least_atoms

State = list[Any]
"""The arrays of a `VerifierState`."""
Start = list[Any]
"""A seed, and the arrays of a `Problem`."""


class Progress(NamedTuple):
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


def start_of(seed: int, problem: Problem) -> Start:
    return [np.int32(seed), *jax.tree.leaves(problem)]


def starts_of(seed: int, problems: Sequence[Problem]) -> Start:
    """With a first axis of lanes."""
    columns = zip(*map(jax.tree.leaves, problems), strict=True)
    return [np.full(len(problems), seed, np.int32), *map(np.stack, columns)]


class Programs:
    """For models and starts like these. Each program is compiled when it is first needed."""

    def __init__(
        self, host: Host, verifier: Verifier, model: Traced, start: Start, key: Any
    ) -> None:
        """`key` is the host's identity of the model."""
        self.verifier, self._host, self._model, self._start = verifier, host, model, start
        self._identity = key, repr(verifier), [x.shape for x in jax.tree.leaves(start)]
        self._compiled: dict[str, Any] = {}
        is_given_parts = isinstance(verifier, PartsVerifier)
        # The stages of a heavy model compile in a fraction of the time of one program.
        self.is_staged = is_given_parts or (verifier.split == "inputs" and is_heavy(model))
        has_analysis = verifier.split == "neurons" and not is_given_parts
        self.refines = has_analysis and gains_by_refining(model)
        self.solves = has_analysis and gains_by_solving(model)
        self.successor = successor_of(verifier, model) if has_analysis else None

    def compile(self, *names: str) -> None:
        """These programs in one go, which is quicker. A step in stages has to run to compile."""
        missing = [name for name in names if name not in self._compiled]
        if self.is_staged:
            missing = [name for name in missing if name != "step"]
        if not missing:
            return
        self._build({"init": (self._start,)})
        kinds = self._compiled["init"].out_info
        state = [jax.ShapeDtypeStruct(x.shape, x.dtype) for x in kinds]
        self._build({name: (state, *self._further_arguments(name)) for name in missing})

    def prepare(self, model: Traced, start: Start, *also: str) -> None:
        """Compiles what a search usually needs. Stages have to run for that, from this start."""
        if self.is_staged:
            self.step(model, self.init(model, start))
        self.compile("step", "progress", *also)
        if self.refines:
            self.compile("refine")

    def init(self, model: Traced, start: Start) -> State:
        return self._run("init", model, start)

    def step(self, model: Traced, state: State) -> State:
        if not self.is_staged:
            return self._run("step", model, state)

        def bound(weights: Any, state: State) -> Any:
            return self.verifier.bound(model.with_weights(weights), self._whole(state))

        bounded = rehearsed(lambda: self._in_lanes(bound)(model.weights, state))
        self._build({"step": (state, bounded)})
        return self._compiled["step"](model.weights, state, bounded)  # type: ignore[no-any-return]

    def attack(self, model: Traced, state: State) -> State:
        return self._run("attack", model, state)

    def refine(self, model: Traced, state: State, effort: int) -> State:
        return self._run("refine", model, state, np.int32(effort))

    def solve(self, model: Traced, state: State) -> State:
        with self._host.compiling():
            whole = self._whole(state)
        return _flat(self.verifier.solve(model.with_weights(model.weights), whole))

    def progress(self, model: Traced, state: State) -> Progress:
        return Progress(*jax.device_get(self._run("progress", model, state)))

    def _run(self, name: str, model: Traced, arrays: list[Any], *further: Any) -> Any:
        self.compile(name)
        return self._compiled[name](model.weights, arrays, *further)

    def _further_arguments(self, name: str) -> tuple[Any, ...]:
        """Examples of what a program takes after the state."""
        return (np.int32(0),) if name == "refine" else ()

    def _in_lanes(self, function: Callable[..., Any]) -> Callable[..., Any]:
        return function

    def _build(self, examples: dict[str, tuple[Any, ...]]) -> None:
        """Compiles those that are missing, for these arguments after the weights."""
        if names := [name for name in examples if name not in self._compiled]:
            programs = [self._program(name, examples[name]) for name in names]
            self._compiled.update(zip(names, self._host.compiled(programs), strict=True))

    def _program(self, name: str, args: tuple[Any, ...]) -> Program:
        def program(weights: Any, arrays: list[Any], *further: Any) -> Any:
            f = self._model.with_weights(weights)
            match name:
                case "atoms":
                    return least_atoms(f, Problem(*arrays[1:]), "deepz")
                case "init":
                    return _flat(self._begun(weights, arrays))
                case "restart":
                    start, is_fresh = further
                    begun = _flat(self._begun(weights, start))
                    return jax.tree.map(functools.partial(jnp.where, is_fresh), begun, arrays)
                case "progress":
                    return _progress(self.verifier, f, self._whole(arrays))
            return _flat(getattr(self.verifier, name)(f, self._whole(arrays), *further))

        return Program(
            self._in_lanes(program),
            (name, self._identity),
            (self._model.weights, *args),
            donated=(1,) if name in ("step", "attack", "restart") else (),
            options=SHORT_SUMS if self.verifier.split == "inputs" else None,
        )

    def _begun(self, weights: Any, start: Start) -> VerifierState:
        return self._begun_by(self.verifier, weights, start)

    def _begun_by(self, verifier: Verifier, weights: Any, start: Start) -> VerifierState:
        seed, lower, upper, least, most, *unsafe = start
        f, key = self._model.with_weights(weights), jax.random.key(seed)
        return verifier.init(key, f, lower, upper, Unsafe(*unsafe), inner=(least, most))

    @functools.cached_property
    def _like(self) -> VerifierState:
        """Only what has to be traced needs to know the state's structure."""
        return jax.eval_shape(self._in_lanes(self._begun), self._model.weights, self._start)

    def _whole(self, state: State) -> VerifierState:
        leaves, structure = jax.tree.flatten(self._like)
        keyed = (
            jax.random.wrap_key_data(x) if _is_key(y) else x
            for x, y in zip(state, leaves, strict=True)
        )
        return jax.tree.unflatten(structure, keyed)


class Sweep(Programs):
    """The same for many searches side by side. Each array has a first axis of lanes."""

    @property
    def lanes(self) -> int:
        return len(self._start[0])

    def prepare(self, model: Traced, start: Start, *also: str) -> None:
        super().prepare(model, start, *also)
        if not self.is_staged:
            self.least_atoms(model, start)

    def least_atoms(self, model: Traced, starts: Start) -> Any:
        """Bounds on the whole boxes, at a tenth of the cost of a step."""
        self._build({"atoms": (self._start,)})
        return self._compiled["atoms"](model.weights, starts)

    def restart(self, model: Traced, state: State, starts: Start, is_fresh: Any) -> State:
        """With a new search in each lane that `is_fresh`."""
        return self._run("restart", model, state, starts, is_fresh)

    def _further_arguments(self, name: str) -> tuple[Any, ...]:
        return (self._start, np.zeros(self.lanes, bool)) if name == "restart" else ()

    def _in_lanes(self, function: Callable[..., Any]) -> Callable[..., Any]:
        return lambda weights, *arrays: jax.vmap(functools.partial(function, weights))(*arrays)


def _progress(verifier: Verifier, f: Any, state: VerifierState) -> tuple[Any, ...]:
    verdict = verifier.result(state)
    output = f(verdict.witness)
    queue = state.queue.length == 0, state.queue.lost, state.solvable
    return (*jax.tree.leaves(verdict), output, state.best.excess, *queue)


def _is_key(x: Any) -> bool:
    return jax.dtypes.issubdtype(x.dtype, jax.dtypes.prng_key)


def _flat(state: VerifierState) -> State:
    return [jax.random.key_data(x) if _is_key(x) else x for x in jax.tree.leaves(state)]
