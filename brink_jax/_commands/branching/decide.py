"""Branch and bound against a clock, for `brink verify` and `brink certify --method complete`."""

import contextlib
import time
from collections import defaultdict, deque
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import jax
import numpy as np

import zono_jax

from ..._runner.cache import keep_programs
from ..._runner.meter import waiting
from ..._runner.programs import Flat, keeping_stages
from .problems import Decision, Problem, attacker, is_heavy, sweep_lanes, sweeper_for, verifier_for
from .programs import Programs, Standing, State, Sweep, run_all
from .sparse import thinned
from .sweeping import MOST_STEPS, stacked, swept
from .unsplit import margin_of

Accept = Callable[[int, np.ndarray, np.ndarray], bool]
"""Whether an input and its output are a witness for the problem of this index."""

_POLL = 0.001
#: So many problems take steps in turn, so that a hard one does not hide another's witness.
_AT_ONCE = 8
#: A witness that is unsafe by less than this share of its outputs gets further steps.
_FIRM, _FIRMING_STEPS = 1e-4, 4
#: One turn of a search in so many is an attack from new starts.
_ATTACK_EVERY = 32
#: After so many turns, a search of neurons starts again from intervals refined with this effort.
_EFFORTS = {63: 16, 191: 64, 639: 256}
#: That cannot be interrupted, so the time limit has to be so many times what has been spent.
_ROOM = 3
#: The attacks after a search has ended without a proof, and on a heavy model that has no bounds.
_LAST_ATTACKS, _ONLY_ATTACKS = 4, 256
#: The first attacks on a heavy model whose gradients show no way, so that they only sample.
_BLIND_ATTACKS = 32
#: So many problems of one shape are worth compiling a sweep for.
_MANY = 32


class _Late(Exception):
    """Stops an analysis between two of its stages."""


@dataclass
class _Search:
    """One problem's progress."""

    index: int
    programs: Programs
    state: State
    subproblems: int = 0
    firming_steps: int = 0
    turns: int = 0
    last_attacks: int = 0


class Decider:
    """Decides one instance after another, and compiles once for each shape of them.

    With `is_first`, nothing has been tried on the instances, so the cheap ways come first.
    """

    def __init__(self, *, is_first: bool = True) -> None:
        keep_programs()
        self._is_first = is_first
        self.compile_seconds = 0.0
        self._compiled: dict[Any, Any] = {}
        self._running: list[_Search] = []
        self._sweeping: State | None = None

    def prepare(self, f: Any, problems: Sequence[Problem]) -> None:
        """Compiles what `decide` may need, and analyses nothing.

        Stages are compiled as they run, so they run in a made-up box.
        """
        if not problems:
            return
        model = thinned(Flat(f, problems[0].lower), problems[0].lower)
        made_up = _elsewhere(problems[0])

        def first() -> None:
            for group in (group for group in _by_shape(problems) if len(group) >= _MANY):
                sweep = self._sweep(model, problems, group)
                sweep.prepare(model, stacked(0, [_elsewhere(problems[group[0]])] * sweep.lanes))
            if self._looks_first(model, problems):
                self._programs(attacker(), model, made_up).compile("attack", "standing")
                for method in _methods(model, problems[0]):
                    self._margin(model, made_up, method)

        searches = {self._programs(verifier_for(model, x), model, x): x for x in problems}

        def later() -> None:
            for programs, problem in searches.items():
                programs.prepare(model, _arrays(0, _elsewhere(problem)))

        # A stage compiles on one core, and a whole program on all.
        run_all([first, later], at_once=any(programs.is_staged for programs in searches))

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
        _wait([[search.state for search in self._running], self._sweeping], _never)
        start = time.perf_counter() - self.compile_seconds
        self._running, self._sweeping = [], None
        if not problems:
            return Decision("verified", margin=np.inf)
        model = thinned(Flat(f, problems[0].lower), problems[0].lower)
        accept = accept or (lambda *_: True)

        def seconds() -> float:
            return time.perf_counter() - self.compile_seconds - start

        def is_late(room: float = 1) -> bool:
            return room * seconds() > timeout

        def watch(*_: Any) -> None:
            if is_late():
                raise _Late

        first = self._unsplit if self._looks_first(model, problems) else self._swept
        with zono_jax.watching(watch):
            try:
                swept, left = first(model, problems, seed, accept, is_late)
            except _Late:
                swept, left = Decision("timeout"), []
            numbered = [(i, problems[i]) for i in left]
            decision = self._searched(model, numbered, seed, accept, is_late)
        subproblems = swept.subproblems + decision.subproblems
        if swept.verdict != "verified" and decision.verdict != "falsified":
            decision = swept
        margin = min(swept.margin, decision.margin)
        return replace(decision, margin=margin, subproblems=subproblems, seconds=seconds())

    def _looks_first(self, model: Flat, problems: Sequence[Problem]) -> bool:
        return self._is_first and len(problems) == 1 and is_heavy(model)

    def _unsplit(
        self,
        model: Flat,
        problems: Sequence[Problem],
        seed: int,
        accept: Accept,
        is_late: Callable[[], bool],
    ) -> tuple[Decision, list[int]]:
        """The answer for one problem by attacks and by bounds on its whole box, or it is left."""
        (problem,) = problems
        programs = self._programs(attacker(), model, problem)
        programs.compile("attack", "standing")
        state = programs.init(model, _arrays(seed, problem))

        def attacked(rounds: int) -> Decision | None:
            nonlocal state
            for _ in range(rounds):
                if not _wait(state := programs.attack(model, state), is_late):
                    return Decision("timeout")
                result = programs.standing(model, state)
                if result.falsified and accept(0, result.witness, result.output):
                    return Decision("falsified", result.witness, result.output, 0)
            return None

        methods = _methods(model, problem)
        first = _BLIND_ATTACKS if model.has_plateaus else 1
        for method, rounds in zip(methods, (first, _LAST_ATTACKS), strict=False):
            if decision := attacked(rounds):
                return decision, []
            if (margin := self._margin(model, problem, method)) > 0:
                return Decision("verified", margin=margin), []
            if margin == -np.inf and "tight" in methods:  # which no split of a neuron mends
                return attacked(_ONLY_ATTACKS) or Decision("unknown"), []
        return Decision("verified", margin=np.inf), [0]

    def _margin(self, model: Flat, problem: Problem, method: str) -> float:
        with waiting(f"bounding with {method}"), keeping_stages(self._compiling):
            return margin_of(model, problem, method)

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

        def waited(state: State) -> None:
            self._sweeping = state
            if not _wait(state, is_late):
                raise _Late

        for group in _by_shape(problems):
            if len(group) < _MANY:
                left += group
                continue
            try:
                for index, result in swept(
                    self._sweep(model, problems, group), model, problems, group, seed, waited
                ):
                    subproblems += int(result.subproblems)
                    if result.verified:
                        decision = _with(decision, result)
                    elif result.falsified and accept(index, result.witness, result.output):
                        decision = Decision("falsified", result.witness, result.output, index)
                        if _is_firm(result):
                            return replace(decision, subproblems=subproblems), []
                        left.insert(0, index)
                    else:
                        left.append(index)
            except _Late:
                late = decision if decision.verdict == "falsified" else Decision("timeout")
                return replace(late, subproblems=subproblems), []
        return replace(decision, subproblems=subproblems), left

    def _searched(
        self,
        model: Flat,
        problems: Sequence[tuple[int, Problem]],
        seed: int,
        accept: Accept,
        is_late: Callable[..., bool],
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
                self._start(verifier_for(model, problem), model, index, problem, seed)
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
            elif (successor := search.programs.successor) and _is_spent(search, result):
                self._start(successor, model, search.index, dict(problems)[search.index], seed)
                continue
            elif result.solvable and search.programs.solves:
                search.state = search.programs.solve(model, search.state)
            elif result.exhausted:
                if result.verified or search.last_attacks == _LAST_ATTACKS:
                    decision = _with(decision, result)
                    continue
                search.last_attacks += 1
            search.turns += 1
            effort = _EFFORTS.get(search.turns) if search.programs.refines else None
            if search.last_attacks or search.turns % _ATTACK_EVERY == 0:
                search.state = search.programs.attack(model, search.state)
            elif effort and not is_late(_ROOM):
                search.state = search.programs.refine(model, search.state, effort)
            else:
                with contextlib.suppress(_Late):
                    search.state = search.programs.step(model, search.state)
            self._running.append(search)
        return replace(decision, subproblems=subproblems)

    def _start(
        self, verifier: zono_jax.Verifier, model: Flat, index: int, problem: Problem, seed: int
    ) -> None:
        programs = self._programs(verifier, model, problem)
        programs.compile("step", "standing")
        self._running.append(_Search(index, programs, programs.init(model, _arrays(seed, problem))))

    def _programs(self, verifier: zono_jax.Verifier, model: Flat, problem: Problem) -> Programs:
        return self._kept(Programs, verifier, model, _arrays(0, problem))

    def _sweep(self, model: Flat, problems: Sequence[Problem], group: list[int]) -> Sweep:
        like = [problems[i] for i in group]
        arrays = stacked(0, like[:1] * sweep_lanes(model))
        return self._kept(Sweep, sweeper_for(like, MOST_STEPS), model, arrays)

    def _kept(
        self, make: Any, verifier: zono_jax.Verifier, model: Flat, arrays: Sequence[Any]
    ) -> Any:
        kind = make, model.identity, verifier, tuple(x.shape for x in arrays)
        if kind not in self._compiled:
            self._compiled[kind] = make(verifier, model, arrays, self._compiling)
        return self._compiled[kind]

    @contextlib.contextmanager
    def _compiling(self) -> Iterator[None]:
        start = time.perf_counter()
        try:
            yield
        finally:
            self.compile_seconds += time.perf_counter() - start


def _never() -> bool:
    return False


def _methods(model: Flat, problem: Problem) -> tuple[str, ...]:
    """Those for a whole box. Input splitting starts with a bound that is as good as "tight"."""
    return ("deepz", "tight") if verifier_for(model, problem).split == "neurons" else ("deepz",)


def _arrays(seed: int, problem: Problem) -> list[Any]:
    return [np.int32(seed), *jax.tree.leaves(problem)]


def _elsewhere(problem: Problem) -> Problem:
    """One of the same shapes, from which nothing can be learnt about this one."""
    x = np.random.default_rng(0).uniform(size=problem.lower.shape).astype(problem.lower.dtype)
    return replace(problem, lower=x, upper=x + 0.005)


def _by_shape(problems: Sequence[Problem]) -> list[list[int]]:
    groups = defaultdict(list)
    for index, problem in enumerate(problems):
        groups[problem.coefficients.shape].append(index)
    return list(groups.values())


def _wait(arrays: Any, is_late: Callable[[], bool]) -> bool:
    """Whether they were ready in time."""
    while not is_late():
        if all(x.is_deleted() or x.is_ready() for x in jax.tree.leaves(arrays)):
            return True
        time.sleep(_POLL)
    return False


def _is_spent(search: _Search, result: Standing) -> bool:
    """Whether it can prove nothing, and has had its last attacks or its last fresh start."""
    is_over = search.last_attacks == _LAST_ATTACKS or search.turns > max(_EFFORTS)
    return is_over and bool(result.lost)


def _is_firm(result: Standing) -> bool:
    return bool(result.excess < -_FIRM * np.abs(result.output).max())


def _with(decision: Decision, result: Standing) -> Decision:
    """The answer so far, once another problem has ended without an accepted witness."""
    if decision.verdict != "verified":
        return decision
    if not result.verified:
        return Decision("unknown")
    return replace(decision, margin=min(decision.margin, float(result.margin)))
