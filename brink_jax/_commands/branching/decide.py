"""Branch and bound against a clock, for `brink verify` and `brink certify --method complete`."""

import time
from collections import defaultdict, deque
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import jax
import numpy as np

import zono_jax

from ..._runner.cache import keep_programs
from ..._runner.meter import waiting
from ..._runner.programs import Flat
from .programs import Programs, Standing, State, Sweep

Accept = Callable[[int, np.ndarray, np.ndarray], bool]
"""Whether an input and its output are a witness for the problem of this index."""

_POLL = 0.001
#: So many problems take steps in turn, so that a hard one does not hide another's witness.
_AT_ONCE = 8
#: A witness that is unsafe by less than this share of its outputs gets further steps.
_FIRM, _FIRMING_STEPS = 1e-4, 4
#: The inputs are split if there are so few, or if all but so few are fixed.
_FEW_INPUTS, _FEW_FREE = 16, 2
#: So many problems of one shape are worth compiling a sweep for.
_MANY = 32
#: The steps of each sweep over the problems that are still open.
_SWEEPS = (1, 8, 32)
#: The seconds that one call of a later sweep may be expected to take.
_LONGEST_CALL = 2.0


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Problem:
    """One box, with the outputs that are unsafe for it. All arrays are float32."""

    lower: np.ndarray
    upper: np.ndarray
    """The box rounded outward, which a proof covers."""
    inner_lower: np.ndarray
    inner_upper: np.ndarray
    """The box rounded inward, where a witness is sought."""
    coefficients: np.ndarray
    limits: np.ndarray
    """An output is unsafe if, in some clause, `coefficients @ y <= limits` for every atom."""


@dataclass(frozen=True)
class Decision:
    """The answer for a union of problems."""

    verdict: str
    """One of "verified", "falsified", "unknown" and "timeout"."""
    witness: np.ndarray | None = None
    output: np.ndarray | None = None
    problem: int | None = None
    """Which of the problems the witness is for."""
    subproblems: int = 0
    seconds: float = 0.0
    margin: float = -np.inf
    """If verified, by how much every output misses the unsafe ones at least."""


@dataclass
class _Search:
    """One problem's progress."""

    index: int
    programs: Programs
    state: State
    subproblems: int = 0
    firming_steps: int = 0


class Decider:
    """Decides one instance after another, and compiles once for each shape of them."""

    def __init__(self) -> None:
        keep_programs()
        self.compile_seconds = 0.0
        self._compiled: dict[Any, Any] = {}
        self._running: list[_Search] = []
        self._sweeping: Standing | None = None

    def prepare(self, f: Any, problems: Sequence[Problem]) -> None:
        """Compiles what `decide` may need, and analyses nothing."""
        if not problems:
            return
        model = Flat(f, problems[0].lower)
        for group in _by_shape(problems):
            if len(group) >= _MANY:
                self._sweep(model, _stacked(0, problems, group, _sweep_lanes(model)))
        for problem in problems:
            self._programs(model, problem, 0)

    def decide(
        self,
        f: Any,
        problems: Sequence[Problem],
        *,
        timeout: float,
        seed: int = 0,
        accept: Accept | None = None,
    ) -> Decision:
        """Whether some problem has an unsafe output. `timeout` leaves compilation out."""
        # A step that outlasted the last instance's clock is not charged to this one.
        _wait([[search.state for search in self._running], self._sweeping], lambda: False)
        start = time.perf_counter() - self.compile_seconds
        self._running, self._sweeping = [], None
        if not problems:
            return Decision("verified", margin=np.inf)
        model = Flat(f, problems[0].lower)
        accept = accept or (lambda *_: True)

        def seconds() -> float:
            return time.perf_counter() - self.compile_seconds - start

        def is_late() -> bool:
            return seconds() > timeout

        swept, left = self._swept(model, problems, seed, accept, is_late)
        decision = self._searched(model, [(i, problems[i]) for i in left], seed, accept, is_late)
        subproblems = swept.subproblems + decision.subproblems
        if swept.verdict != "verified" and decision.verdict != "falsified":
            decision = swept
        margin = min(swept.margin, decision.margin)
        return replace(decision, margin=margin, subproblems=subproblems, seconds=seconds())

    def _swept(
        self,
        model: Flat,
        problems: Sequence[Problem],
        seed: int,
        accept: Accept,
        is_late: Callable[[], bool],
    ) -> tuple[Decision, list[int]]:
        """The answer for the problems that short searches side by side settle, and those left."""
        decision, subproblems = Decision("verified", margin=np.inf), 0
        left: list[int] = []
        for group in _by_shape(problems):
            lanes, pace = _sweep_lanes(model) if len(group) >= _MANY else 0, 0.0
            for steps in _SWEEPS if lanes else ():
                if steps * pace > _LONGEST_CALL:
                    break
                todo, group = group, []
                for chunk in (todo[i : i + lanes] for i in range(0, len(todo), lanes)):
                    arrays = _stacked(seed, problems, chunk, lanes)
                    sweep = self._sweep(model, arrays)
                    start, self._sweeping = time.perf_counter(), sweep.start(model, arrays, steps)
                    if not _wait(self._sweeping, is_late):
                        late = decision if decision.verdict == "falsified" else Decision("timeout")
                        return replace(late, subproblems=subproblems), []
                    pace = (time.perf_counter() - start) / steps
                    results = jax.device_get(self._sweeping)
                    for lane, index in enumerate(chunk):
                        result = Standing(*(x[lane] for x in results[:-1]))
                        subproblems += int(result.subproblems)
                        if result.verified:
                            decision = _with(decision, result)
                        elif result.falsified and accept(index, result.witness, result.output):
                            decision = Decision("falsified", result.witness, result.output, index)
                            if _is_firm(result):
                                return replace(decision, subproblems=subproblems), []
                            left.insert(0, index)
                        else:
                            group.append(index)
            left += group
        return replace(decision, subproblems=subproblems), left

    def _searched(
        self,
        model: Flat,
        problems: Sequence[tuple[int, Problem]],
        seed: int,
        accept: Accept,
        is_late: Callable[[], bool],
    ) -> Decision:
        """The answer for these numbered problems, each of which gets all lanes in its turn."""
        queued, decision, subproblems = deque(problems), Decision("verified", margin=np.inf), 0
        while queued or self._running:
            if is_late():
                if decision.verdict != "falsified":
                    decision = Decision("timeout")
                break
            if queued and len(self._running) < _AT_ONCE:
                index, problem = queued.popleft()
                programs = self._programs(model, problem, seed)
                state = programs.init(model, [np.int32(seed), *jax.tree.leaves(problem)])
                self._running.append(_Search(index, programs, state))
            search = self._running[0]
            # Polled, since a step cannot be interrupted, and one on a large network takes seconds.
            if not search.state[-1].is_ready():
                time.sleep(_POLL)
                continue
            self._running.pop(0)
            result = search.programs.standing(model, search.state)
            subproblems += int(result.subproblems) - search.subproblems
            search.subproblems = int(result.subproblems)
            if result.falsified:
                y = result.output
                if accept(search.index, result.witness, y):
                    decision = Decision("falsified", result.witness, y, search.index)
                    if _is_firm(result) or search.firming_steps == _FIRMING_STEPS:
                        break
                    search.firming_steps += 1
                    queued.clear()
                    self._running.clear()
                elif result.exhausted or decision.verdict == "falsified":
                    decision = _with(decision, result)
                    continue
            elif result.exhausted:
                decision = _with(decision, result)
                continue
            search.state = search.programs.step(model, search.state)
            self._running.append(search)
        return replace(decision, subproblems=subproblems)

    def _programs(self, model: Flat, problem: Problem, seed: int) -> Programs:
        arrays = [np.int32(seed), *jax.tree.leaves(problem)]
        return self._kept(Programs, _verifier(problem), model, arrays)

    def _sweep(self, model: Flat, arrays: Sequence[Any]) -> Sweep:
        verifier = zono_jax.Verifier(split="inputs", lanes=1, capacity=_SWEEPS[-1] + 1)
        return self._kept(Sweep, verifier, model, arrays)

    def _kept(
        self, make: Any, verifier: zono_jax.Verifier, model: Flat, arrays: Sequence[Any]
    ) -> Any:
        kind = make, model.identity, verifier, tuple(x.shape for x in arrays)
        if kind not in self._compiled:
            start = time.perf_counter()
            try:
                with waiting("compiling branch and bound"):
                    self._compiled[kind] = make(verifier, model, arrays)
            finally:
                self.compile_seconds += time.perf_counter() - start
        return self._compiled[kind]


def _verifier(problem: Problem) -> zono_jax.Verifier:
    most = 64 if jax.default_backend() == "cpu" else 1024
    size, free = problem.lower.size, np.count_nonzero(problem.inner_lower < problem.inner_upper)
    if size > _FEW_INPUTS and not 0 < free <= _FEW_FREE:
        return zono_jax.Verifier(split="neurons", lanes=min(most, 256))
    if size > _FEW_INPUTS or size <= _FEW_FREE:
        most //= 8  # The tree is narrow, and the network may be large.
    # Each lane bounds every clause.
    lanes = min(max(64 * most // len(problem.limits), 1), most)
    return zono_jax.Verifier(split="inputs", lanes=lanes)


def _by_shape(problems: Sequence[Problem]) -> list[list[int]]:
    groups = defaultdict(list)
    for index, problem in enumerate(problems):
        groups[problem.coefficients.shape].append(index)
    return list(groups.values())


def _sweep_lanes(model: Flat) -> int:
    most = 128 if jax.default_backend() == "cpu" else 1024
    return min(max(512 * most // model.largest, 1), most)


def _stacked(
    seed: int, problems: Sequence[Problem], chosen: Sequence[int], lanes: int
) -> list[Any]:
    """The seed, and the arrays of the first problems that are chosen, repeated to fill lanes."""
    rows = [jax.tree.leaves(problems[chosen[lane % len(chosen)]]) for lane in range(lanes)]
    return [np.int32(seed), *map(np.stack, zip(*rows, strict=True))]


def _wait(arrays: Any, is_late: Callable[[], bool]) -> bool:
    """Whether they were ready in time."""
    while not is_late():
        if all(x.is_deleted() or x.is_ready() for x in jax.tree.leaves(arrays)):
            return True
        time.sleep(_POLL)
    return False


def _is_firm(result: Standing) -> bool:
    return bool(result.excess < -_FIRM * np.abs(result.output).max())


def _with(decision: Decision, result: Standing) -> Decision:
    """The answer so far, once another problem has ended without an accepted witness."""
    if decision.verdict != "verified":
        return decision
    if not result.verified:
        return Decision("unknown")
    return replace(decision, margin=min(decision.margin, float(result.margin)))
