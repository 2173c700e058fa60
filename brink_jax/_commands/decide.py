"""Branch and bound against a clock, for `brink verify` and `brink certify --method complete`."""

import contextlib
import time
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import jax
import numpy as np

import zono_jax

from .._runner.cache import keep_programs
from .._runner.meter import waiting
from .._runner.programs import Flat
from .verifier_programs import Programs, Standing, State

Accept = Callable[[int, np.ndarray, np.ndarray], bool]
"""Whether an input and its output are a witness for the problem of this index."""

_POLL = 0.001
#: So many problems take steps in turn, so that a hard one does not hide another's witness.
_AT_ONCE = 8
#: A witness that is unsafe by less than this share of its outputs gets further steps.
_FIRM, _FIRMING_STEPS = 1e-4, 4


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
        self._compiled: dict[Any, Programs] = {}
        self._running: list[_Search] = []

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
        jax.block_until_ready([search.state for search in self._running])
        start = time.perf_counter() - self.compile_seconds
        queued, self._running = deque(enumerate(problems)), []
        decision = Decision("verified", margin=np.inf)
        if not problems:
            return decision
        model, key = Flat(f, problems[0].lower), jax.random.key_data(jax.random.key(seed))

        def seconds() -> float:
            return time.perf_counter() - self.compile_seconds - start

        subproblems = 0
        while queued or self._running:
            if seconds() > timeout:
                if decision.verdict != "falsified":
                    decision = Decision("timeout")
                break
            if queued and len(self._running) < _AT_ONCE:
                self._running.append(self._begun(model, *queued.popleft(), key))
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
                if accept is None or accept(search.index, result.witness, y):
                    decision = Decision("falsified", result.witness, y, search.index)
                    firm = result.excess < -_FIRM * np.abs(y).max()
                    if firm or search.firming_steps == _FIRMING_STEPS:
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
        return replace(decision, subproblems=subproblems, seconds=seconds())

    def _begun(self, model: Flat, index: int, problem: Problem, key: jax.Array) -> _Search:
        # With few inputs, each lane bounds every clause.
        most = 64 if jax.default_backend() == "cpu" else 1024
        few = problem.lower.size <= 16
        lanes = min(max(64 * most // len(problem.limits), 1), most) if few else min(most, 256)
        verifier = zono_jax.Verifier(split="inputs" if few else "neurons", lanes=lanes)
        arrays = [key, *jax.tree.leaves(problem)]
        kind = model.identity, verifier, tuple(x.shape for x in arrays)
        if kind not in self._compiled:
            with self._compiling():
                self._compiled[kind] = Programs(verifier, model, arrays)
        programs = self._compiled[kind]
        return _Search(index, programs, programs.init(model, arrays))

    @contextlib.contextmanager
    def _compiling(self) -> Iterator[None]:
        start = time.perf_counter()
        with waiting("compiling branch and bound"):
            yield
        self.compile_seconds += time.perf_counter() - start


def _with(decision: Decision, result: Standing) -> Decision:
    """The answer so far, once another problem has ended without an accepted witness."""
    if decision.verdict != "verified":
        return decision
    if not result.verified:
        return Decision("unknown")
    return replace(decision, margin=min(decision.margin, float(result.margin)))
