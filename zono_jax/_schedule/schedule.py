"""The order in which the cheap ways and the searches get a union of problems."""

import contextlib
import functools
from collections import deque
from collections.abc import Callable, Hashable, Sequence
from typing import Any

import jax
import numpy as np

from zono_jax._engine.stages import briefly
from zono_jax._graph.tracing import UnsupportedOperation
from zono_jax._schedule import choices, large, trees, trials, widening
from zono_jax._schedule.attacks import Attacks
from zono_jax._schedule.enumerating import Enumeration
from zono_jax._schedule.forests import Splitter
from zono_jax._schedule.groups import MANY, Groups
from zono_jax._schedule.host import Host, OutOfTime
from zono_jax._schedule.problems import Accept, Decision, Problem, by_shape, elsewhere
from zono_jax._schedule.programs import Programs, start_of
from zono_jax._schedule.search import LAST_ATTACKS, Context, Search, Turns
from zono_jax._schedule.shelf import Shelf
from zono_jax._schedule.sparse import thinned
from zono_jax._schedule.tally import Stuck, Tally, is_firm
from zono_jax._schedule.traced import Traced
from zono_jax._schedule.twins import without_twins
from zono_jax._schedule.whole_box import margin_by, margins_by

#: So many problems take turns, so that a hard one does not hide another's witness.
_AT_ONCE = 8
#: The first attacks on a model whose gradients show no way, so that they only sample.
_BLIND_ATTACKS = 32
#: The attacks on a model that has no bounds.
_ONLY_ATTACKS = 256


class Schedule:
    """Decides one union of problems after another, and compiles once for each shape of them.

    With `is_first`, nothing has been tried on the problems, so the cheap ways come first.
    """

    def __init__(self, host: Host, *, is_first: bool = True) -> None:
        self._host, self._is_first = host, is_first
        self._programs: dict[Hashable, Any] = {}
        self._in_flight: dict[Any, Any] = {}

    def prepare(self, f: Callable[[Any], Any], problems: Sequence[Problem]) -> None:
        """Compiles what `decide` may need, and learns nothing about these problems."""
        if problems:
            attempt = self._attempt(f, problems, 0, _any_witness, np.inf)
            attempt.prepare()
            attempt.prepare_retry()

    def decide(
        self,
        f: Callable[[Any], Any],
        problems: Sequence[Problem],
        *,
        seed: int = 0,
        accept: Accept | None = None,
        max_steps: float = np.inf,
    ) -> Decision:
        """Whether some problem has an unsafe output. Each search takes `max_steps` at most."""
        if not problems:
            return Decision("verified", margin=np.inf)
        attempt = self._attempt(f, problems, seed, accept or _any_witness, max_steps)
        self._in_flight = attempt.tally.in_flight
        try:
            attempt.run()
            attempt.retry()
        except OutOfTime:
            return attempt.tally.decision(is_late=True)
        return attempt.tally.decision(is_late=False)

    def drain(self) -> None:
        """Waits for the steps that the last decision left on the device."""
        arrays, self._in_flight = jax.tree.leaves(list(self._in_flight.values())), {}
        jax.block_until_ready([x for x in arrays if not x.is_deleted()])

    def _attempt(
        self, f: Any, problems: Sequence[Problem], seed: int, accept: Accept, max_steps: float
    ) -> "_Attempt":
        like = problems[0].lower
        model = thinned(without_twins(Traced(f, like), like), like)
        context = Context(self._host, model, Tally(set(range(len(problems))), accept), max_steps)
        return _Attempt(context, self._programs, problems, seed, is_first=self._is_first)


class _Attempt:
    """The work for one decision. Each of its steps takes problems out of `_open`."""

    def __init__(
        self,
        context: Context,
        programs: dict[Hashable, Any],
        problems: Sequence[Problem],
        seed: int,
        *,
        is_first: bool,
        many: int = MANY,
    ) -> None:
        self._context, self._problems, self._seed = context, problems, seed
        self._host, self._model, self.tally, _ = context
        self._shelf = Shelf(self._host, self._model, programs)
        self._groups = Groups(context, self._shelf, problems, many)
        self._programs, self._is_first = programs, is_first
        self._attacks: dict[int, Attacks] = {}
        self._open = list(range(len(problems)))
        is_heavy = choices.is_heavy(self._model)
        compiles_slowly = is_heavy or "scan" in self._model.operations
        self._tries_each_box = is_first and not is_heavy and not self._groups.large
        self._tries_whole_box = is_first and compiles_slowly and len(problems) == 1 < many

    def run(self) -> None:
        if Splitter.suits(self._model):
            trees.decide(self._context, self._problems)
            self._open = [] if self.tally.witness else sorted(self.tally.unproved)
        if not self._open:
            return
        if self._tries_each_box:
            self._bound_each_box()
        if self._open and self._enumeration:
            self._enumerate(self._enumeration)
        elif self._open and self._tries_whole_box:
            self._attack_and_bound_whole_box()
        self._sweep_large_groups()
        self._search_in_turn()

    def prepare(self) -> None:
        """Stages compile as they run, so they run in a made-up box."""
        model, problems = self._model, self._problems
        if Splitter.suits(model):
            trees.prepare(self._context, problems)
            return
        if self._enumeration:
            self._enumeration.prepare(elsewhere(problems[0]).lower)
            if self._enumeration.is_quick:
                return
        searches = {self._shelf.for_search(x): start_of(0, elsewhere(x)) for x in problems}

        def for_the_cheap_ways() -> None:
            for group in by_shape(problems) if self._tries_each_box else ():
                self._first_margin(elsewhere(problems[group[0]]))
            if self._tries_whole_box:
                self._shelf.for_attacks(problems[0]).compile("attack", "progress")
                for method in choices.whole_box_methods(model, problems[0]):
                    margin_by(self._host, model, elsewhere(problems[0]), method)
            self._groups.prepare()

        def for_the_searches() -> None:
            if choices.is_large(model, problems[0]):
                large.prepare(model, self._shelf, elsewhere(problems[0]))
                return
            for programs, start in searches.items():
                programs.prepare(model, start, "attack")

        # A stage compiles on one core, and a whole program on all.
        if choices.is_large(model, problems[0]) or any(x.is_staged for x in searches):
            self._host.side_by_side([for_the_cheap_ways, for_the_searches])
        else:
            for_the_cheap_ways()
            for_the_searches()

    def retry(self) -> None:
        """For the problems that the allowance for rounding has left open."""
        stuck = sorted(self.tally.stuck, key=lambda i: float(self.tally.stuck[i].excess))
        if stuck and self.tally.witness is None and self.tally.unproved == set(stuck):
            self._in_float64(stuck, _Attempt.run)
        # Their searches ended early, so each clause gets a few more descents.
        for index in [i for i in stuck if i in self.tally.stuck][:_AT_ONCE]:
            attacks = min(LAST_ATTACKS + len(self._problems[index].limits) // 4, _ONLY_ATTACKS)
            if self.tally.witness is None:
                self._attacks_on(index).find_witness(attacks)

    def prepare_retry(self) -> None:
        """Only among many problems is it likely that one needs it."""
        for group in self._groups.large:
            self._in_float64(group, lambda attempt: attempt._groups.prepare())

    def _in_float64(self, indices: list[int], work: Callable[["_Attempt"], None]) -> None:
        problems = [self._problems[i] for i in indices]
        if not widening.can_widen(self._model, problems[0]):
            return
        with (
            widening.reporting_to(self.tally, indices) as tally,
            widening.in_float64(),
            briefly() if self._groups.large else contextlib.nullcontext(),
            contextlib.suppress(Stuck, UnsupportedOperation),
        ):
            model, problems = widening.widened(self._model, problems)
            context = self._context._replace(model=model, tally=tally)
            many = 1 if self._groups.large else MANY
            given = context, self._programs, problems, self._seed
            work(_Attempt(*given, is_first=self._is_first, many=many))

    def _first_margin(self, problem: Problem) -> float:
        return margin_by(self._host, self._model, problem, choices.first_method(self._model))

    def _bound_each_box(self) -> None:
        for index in list(self._open):
            if (margin := self._first_margin(self._problems[index])) > 0:
                self.tally.prove(index, margin)
                self._open.remove(index)

    @functools.cached_property
    def _enumeration(self) -> Enumeration | None:
        is_lone = self._is_first and len(self._problems) == 1
        return Enumeration.of(self._context, self._problems[0]) if is_lone else None

    def _enumerate(self, enumeration: Enumeration) -> None:
        """The cells that one bound does not prove are a union of problems of their own."""

        def search(context: Context, cells: Sequence[Problem]) -> None:
            attempt = _Attempt(context, self._programs, cells, self._seed, is_first=False)
            attempt.run()
            attempt.retry()

        if enumeration.finds_witness():
            self._open = []
            return
        if self._tries_whole_box and not enumeration.is_quick:
            self._attack_and_bound_whole_box()
        if enumeration.is_worth_bounding and self.tally.unproved and self.tally.witness is None:
            self._open = []
            enumeration.decide(search)

    def _attack_and_bound_whole_box(self) -> None:
        """For a lone problem whose search would take long to compile."""
        model, (problem,) = self._model, self._problems
        finds_witness = self._attacks_on(0).find_witness
        self._open = []
        methods = choices.whole_box_methods(model, problem)
        splits_neurons = choices.verifier_for(model, problem).split == "neurons"
        first_attacks = _BLIND_ATTACKS if choices.has_plateaus(model, problem) else 1
        for method, attacks in zip(methods, (first_attacks, LAST_ATTACKS), strict=False):
            if not self.tally.is_retry and finds_witness(attacks):
                return
            margins = margins_by(self._host, model, problem, method)
            if (margin := margins.min()) > 0:
                self.tally.prove(0, margin)
                return
            if margin == -np.inf and splits_neurons:  # which no such split mends
                finds_witness(_ONLY_ATTACKS)
                return
            if method == "deepz" and self._is_ended_by_trial(np.flatnonzero(~(margins > 0))):
                return
        self._open = [0]

    def _is_ended_by_trial(self, clauses: np.ndarray) -> bool:
        """Of the lone problem, after attacks on the clauses that are open."""
        tally, attacks = self.tally, self._attacks_on(0)
        is_near = tally.nearest is not None and trials.is_near(tally.nearest)
        if is_near and attacks.find_witness(LAST_ATTACKS, clauses):
            return True
        if (best := tally.suspect or tally.nearest) and trials.is_near(best):
            point = trials.point_of(attacks.problem, best.witness, best.output)
            if trials.fails_bounds(self._host, self._model, point):
                tally.note_stuck(0, best)
        return bool(tally.stuck)

    def _sweep_large_groups(self) -> None:
        """A problem whose witness is not firm is then searched before the others."""
        self._groups.bound()
        falsified, tally = self._groups.sweep(self._seed), self.tally
        others = tally.unproved.difference(falsified, tally.stuck)
        self._open = falsified + [index for index in self._open if index in others]
        if falsified and tally.witness and is_firm(tally.witness[1]):
            self._open = []

    def _search_in_turn(self) -> None:
        """Until one has a witness, which is then the only one to go on."""
        queued, running = deque(self._open), deque[Turns]()
        while queued or running:
            if queued and len(running) < _AT_ONCE:
                running.append(self._searches_of(queued.popleft()))
                next(running[-1])
            turns, before = running.popleft(), self.tally.witness
            has_ended = next(turns, _ENDED) is _ENDED
            if self.tally.witness is not before:
                queued.clear()
                running.clear()
            if not has_ended:
                running.append(turns)

    def _searches_of(self, index: int) -> Turns:
        """The search that suits the problem, and its successors if that can prove nothing."""
        problem = self._problems[index]
        if choices.is_large(self._model, problem):
            yield
            attacks = self._attacks_on(index)
            if (yield from large.search(self._context, self._shelf, attacks)):
                return
        start, programs = start_of(self._seed, problem), self._shelf.for_search(problem)
        search = Search(self._context, programs, index, start)
        yield from search.run()
        if search.is_lost and not search.is_stuck and programs.successor is not None:
            successor = self._shelf.kept(Programs, programs.successor, start)
            yield from Search(self._context, successor, index, start).run()

    def _attacks_on(self, index: int) -> Attacks:
        if index not in self._attacks:
            problem = self._problems[index]
            programs = self._shelf.for_attacks(problem)
            self._attacks[index] = Attacks(self._context, programs, index, problem, self._seed)
        return self._attacks[index]


_ENDED = object()


def _any_witness(index: int, x: np.ndarray, y: np.ndarray) -> bool:
    return True
