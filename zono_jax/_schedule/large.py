"""The search of a large network's neurons.

One program for its whole analysis would compile for too long. So the analysis is made once, in
stages, and the steps read its pass, or the condensate of that.
"""

from collections.abc import Generator, Iterator
from dataclasses import replace
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from spec_jax.threads import cores, side_by_side
from zono_jax._branch import neurons
from zono_jax._branch.condensing import Condensate, condensed, pass_of
from zono_jax._branch.narrowing import narrowed
from zono_jax._branch.queue import Queue, popped
from zono_jax._branch.settling import tighter_outputs
from zono_jax._branch.state import VerifierState
from zono_jax._branch.unsafe import Unsafe, clause_bounds
from zono_jax._branch.verifier import PartsVerifier
from zono_jax._engine import policy, tuning
from zono_jax._engine.analysis import Stop
from zono_jax._engine.graph import Pass
from zono_jax._engine.model import Model, analysed
from zono_jax._engine.rehearsing import rehearsed
from zono_jax._engine.stages import stage
from zono_jax._schedule import choices
from zono_jax._schedule.attacks import Attacks
from zono_jax._schedule.problems import Problem
from zono_jax._schedule.programs import Programs, Start, State, start_of
from zono_jax._schedule.search import ATTACK_EVERY, Context, Search, Turns
from zono_jax._schedule.shelf import Shelf
from zono_jax._schedule.traced import Traced
from zono_jax._schedule.whole_box import atoms_of, margin_by

#: The first turns that are attacks. By then the steps have shown which clauses are hard.
_EARLY_ATTACKS = 2, 8, 15
#: Narrowing costs about as much as so many steps, and is left out where fewer make a proof.
_NARROWING_TURN = 16
#: The share of a problem's slack that may go to rounding errors which no longer cancel.
_MOST_LOST = 0.2
_FEW_ATOMS = 256


class Analysed(NamedTuple):
    """A problem's whole box, and its unsafe set in the terms of the pass's last array."""

    whole: Pass
    unsafe: Unsafe
    later: Iterator[Pass]
    """Tighter ones for `whole`, as decisions in front of the output are settled."""
    condensate: Condensate | None = None

    def searched(self) -> Pass:
        return self.whole if self.condensate is None else _pass_of(self.condensate)

    def margin(self) -> float:
        """By how much each clause is missed at least, with no tuning."""
        # The factor is that of `Verifier.result`.
        return -0.999 * float(_largest_bound(self.searched(), self.unsafe))

    def condensed(self) -> "Analysed":
        return self._replace(condensate=condensed(self.whole))

    def roots(self) -> neurons.Part:
        return _roots(self.searched(), self.unsafe)


def search(context: Context, shelf: Shelf, attacks: Attacks) -> Generator[None, None, bool]:
    """Of the problem that is attacked. The result says whether it needs no other search."""
    (host, model, tally, max_steps), problem = context, attacks.problem
    if not attacks.made and attacks.find_witness(1):
        return True
    with host.showing("bounding with crown"):
        analysed = by_crown(model, problem)
        margin, whole = analysed.margin(), analysed.whole
        if margin <= 0 and whole.tunable and not whole.kinks:
            margin = margin_by(host, model, problem, "tight")  # for its tuned tangents
        if -np.inf < margin <= 0 and not whole.kinks:
            margin = _by_settling(analysed, max_steps)
        if margin > 0:
            tally.prove(attacks.index, margin)
            return True
        if margin == -np.inf or not whole.kinks:
            return False
        smaller = analysed.condensed()
        if margin - smaller.margin() <= _MOST_LOST * attacks.excess:
            analysed = smaller
    programs, start = _programs(model, shelf, start_of(attacks.seed, problem), analysed)
    branching = LargeSearch(context, programs, start, analysed, attacks)
    yield from branching.run()
    return branching.has_witness or not branching.is_lost


def prepare(model: Traced, shelf: Shelf, problem: Problem) -> None:
    """But for the steps in a condensate, which depend on how many neurons are unstable."""
    shelf.for_attacks(problem).compile("attack", "progress")
    analysed = by_crown(model, problem)
    analysed.margin()
    analysed.condensed().margin()
    if analysed.whole.kinks:
        programs, start = _programs(model, shelf, start_of(0, problem), analysed)
        programs.step_in(analysed.whole, analysed.unsafe, model, programs.init(model, start))
        programs.compile("progress")
    else:
        _by_settling(analysed, 1)


def _by_settling(analysed: Analysed, max_steps: float) -> float:
    """The first margin that is positive, if one is reached."""
    for steps, whole in enumerate(analysed.later, 1):
        if (margin := analysed._replace(whole=whole).margin()) > 0 or steps >= max_steps:
            return margin
    return 0.0


def _programs(
    model: Traced, shelf: Shelf, start: Start, analysed: Analysed
) -> tuple["LargePrograms", Start]:
    start = [*start, analysed.roots()]
    verifier = choices.large_verifier(model, is_condensed=analysed.condensate is not None)
    return shelf.kept(LargePrograms, verifier, start), start


def by_crown(model: Traced, problem: Problem) -> Analysed:
    """A few atoms become the outputs, since what outputs share cannot cancel in a condensate."""
    later: list[Iterator[Pass]] = []

    def analysis(model: Model, lower: Array, upper: Array) -> Pass:
        stops: list[Stop] = []
        found = model.over_box(lower, upper, policy.UNTUNED_HULLS, keeps_input=True, stops=stops)
        later.append(tighter_outputs(model, stops))
        return found.pass_from(model.network.output)

    def work(model: Model, lower: Array, upper: Array) -> Pass:
        return rehearsed(lambda: analysis(model, lower, upper))

    f = model.with_weights(model.weights)
    coefficients, limits = problem.coefficients, problem.limits
    if limits.size <= _FEW_ATOMS:
        f = atoms_of(f, problem)
        coefficients = np.eye(limits.size, dtype=limits.dtype).reshape(*limits.shape, -1)
    box = jax.device_put((problem.lower, problem.upper))
    unsafe = Unsafe(*jax.device_put((coefficients, limits)))
    whole = analysed(f, box[0], work, *box, rules=None)
    if not np.all(problem.lower <= problem.upper):  # An empty box proves nothing.
        whole = replace(whole, underflow=jnp.full_like(whole.underflow, jnp.inf))
    return Analysed(whole, unsafe, later[-1])


class LargePrograms(Programs):
    """Their start has the roots of the tree after the problem's arrays."""

    verifier: PartsVerifier

    def step_in(self, backward: Pass, unsafe: Unsafe, model: Traced, state: State) -> State:
        """Each core bounds a share of the lanes."""
        queue, lanes = self._read(state).queue, self.verifier.lanes
        is_cpu = jax.default_backend() == "cpu"
        shares = 2 ** int(np.log2(min(cores(), lanes // 2))) if is_cpu else 1

        def examined(parts: neurons.Part) -> Any:
            self._host.wait(bounded := _examined(backward, unsafe, parts))
            return bounded

        bounded = _joined(side_by_side(examined, _top(queue, lanes=lanes, shares=shares)))
        self._build({"step": (state, bounded)})
        return self._compiled["step"](model.weights, state, bounded)  # type: ignore[no-any-return]

    def open_clauses(self, state: State) -> np.ndarray:
        queue = self._read(state).queue
        return np.unique(np.asarray(queue.entries.clause)[: int(queue.length)])

    def _read(self, state: State) -> VerifierState:
        with self._host.compiling():
            return self._whole(state)

    def _begun(self, weights: Any, start: Start) -> VerifierState:
        *problem, roots = start
        return self.verifier.adopt(self._begun_by(choices.attacker(), weights, problem), roots)


class LargeSearch(Search):
    """It ends when it is lost, and leaves the problem to the searches that have more means."""

    _programs: LargePrograms

    def __init__(
        self,
        context: Context,
        programs: LargePrograms,
        start: Start,
        analysed: Analysed,
        attacks: Attacks,
    ) -> None:
        super().__init__(context, programs, attacks.index, start)
        self._analysed, self._attacks = analysed, attacks

    def run(self) -> Turns:
        self._programs.compile("progress")
        yield from self._begin()
        yield from self._branch()

    def _begin(self) -> Turns:
        self._searched = self._analysed.searched()
        self._subproblems = 0
        return self._reach(self._programs.init(self._model, self._start))

    def _should_give_up(self) -> bool:
        return super()._should_give_up() or self.is_lost

    def _take_turn(self) -> Turns:
        self._turns += 1
        whole, unsafe, _, condensate = self._analysed
        if self._turns in _EARLY_ATTACKS or self._turns % ATTACK_EVERY == 0:
            yield
            clauses = self._programs.open_clauses(self._state)
            self.has_witness = self._attacks.find_witness(1, clauses)
        elif self._turns == _NARROWING_TURN and condensate is not None:
            with self._host.showing("narrowing the neurons' intervals"):
                self._analysed = self._analysed._replace(condensate=narrowed(whole, condensate))
            yield from self._begin()
        else:
            state = self._programs.step_in(self._searched, unsafe, self._model, self._state)
            yield from self._reach(state)


@stage(hot=True)
def _pass_of(found: Condensate) -> Pass:
    return pass_of(found)


@stage()
def _roots(backward: Pass, unsafe: Unsafe) -> neurons.Part:
    return neurons.whole(backward, jnp.ones_like(unsafe.limits))


@stage()
def _largest_bound(backward: Pass, unsafe: Unsafe) -> Array:
    duals = tuning.first_duals(backward, len(unsafe.limits))
    bounds, _ = clause_bounds(backward, unsafe, jnp.ones_like(unsafe.limits), duals)
    return jnp.where(backward.holds, bounds.max(), jnp.inf)


@stage("lanes", "shares", hot=True)
def _top(queue: Queue, *, lanes: int, shares: int) -> list[neurons.Part]:
    _, parts, _ = popped(queue, lanes=lanes)
    return [jax.tree.map(lambda x, i=i: jnp.split(x, shares)[i], parts) for i in range(shares)]


@stage(large=True)
def _examined(backward: Pass, unsafe: Unsafe, parts: neurons.Part) -> Any:
    return neurons.examined(backward, unsafe, parts)


@stage(hot=True)
def _joined(shares: list[Any]) -> Any:
    return jax.tree.map(lambda *each: jnp.concatenate(each), *shares)
