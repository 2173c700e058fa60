"""The search of a large network's neurons, among its unstable ReLUs alone."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from zono_jax._branch.condensing import Condensate, condensed, pass_of
from zono_jax._branch.narrowing import narrowed
from zono_jax._branch.state import VerifierState
from zono_jax._branch.unsafe import Unsafe, clause_bounds
from zono_jax._branch.verifier import CondensedVerifier
from zono_jax._engine import policy, tuning
from zono_jax._engine.graph import Pass
from zono_jax._engine.model import Model, analysed
from zono_jax._engine.stages import stage
from zono_jax._schedule import choices
from zono_jax._schedule.attacks import Attacks
from zono_jax._schedule.problems import Problem
from zono_jax._schedule.programs import Programs, Start, State
from zono_jax._schedule.search import Context, Search, Turns
from zono_jax._schedule.traced import Traced

#: The first turns that are attacks. By then the steps have shown which clauses are hard.
_EARLY_ATTACKS = 2, 8, 15
#: Narrowing costs about as much as so many steps, and is left out where fewer make a proof.
_NARROWING_TURN = 16
#: The share of a problem's slack that may go to rounding errors which no longer cancel.
_MOST_LOST = 0.2


def whole_pass(model: Traced, problem: Problem) -> Pass:
    """CROWN's pass from the output to the input, in stages."""

    def work(model: Model, lower: Any, upper: Any) -> Pass:
        analysis = model.over_box(lower, upper, policy.UNTUNED_HULLS, keeps_input=True)
        return analysis.pass_from(model.network.output)

    box = jax.device_put((problem.lower, problem.upper))
    return analysed(model.with_weights(model.weights), box[0], work, *box, rules=None)


def margin_by(backward: Pass | Condensate, problem: Problem) -> float:
    """By how much each clause is missed at least, with no tuning."""
    bound = _largest_bound(backward, Unsafe(problem.coefficients, problem.limits))
    return -0.999 * float(bound)  # as in `Verifier.result`


def worth_searching(
    backward: Pass, problem: Problem, margin: float, excess: float
) -> Condensate | None:
    """The pass condensed, unless that costs much of the `excess` that an attack has left."""
    found = condensed(backward)
    is_near = found is not None and margin - margin_by(found, problem) <= _MOST_LOST * excess
    return found if is_near else None


@stage()
def _largest_bound(given: Pass | Condensate, unsafe: Unsafe) -> Any:
    backward = given if isinstance(given, Pass) else pass_of(given)
    duals = tuning.first_duals(backward, len(unsafe.limits))
    bounds, _ = clause_bounds(backward, unsafe, jnp.ones_like(unsafe.limits), duals)
    return jnp.where(backward.holds, bounds.max(), jnp.inf)


class CondensedPrograms(Programs):
    """Their start has a `Condensate` after the problem's arrays."""

    verifier: CondensedVerifier

    def __init__(self, *given: Any) -> None:
        super().__init__(*given)
        self.refines, self.solves, self.successor = False, False, None

    def open_clauses(self, state: State) -> np.ndarray:
        with self._host.compiling():
            queue = self._whole(state).queue
        return np.unique(np.asarray(queue.entries.clause)[: int(queue.length)])

    def _begun(self, weights: Any, start: Start) -> VerifierState:
        *problem, found = start
        return self.verifier.adopt(self._begun_by(choices.attacker(), weights, problem), found)


class CondensedSearch(Search):
    """It ends when it is lost, since a search of the whole pass loses less to rounding."""

    _programs: CondensedPrograms

    def __init__(
        self,
        context: Context,
        programs: CondensedPrograms,
        index: int,
        start: Start,
        backward: Pass,
        attacks: Attacks,
    ) -> None:
        """`backward` is the whole pass, from which the start's condensate was made."""
        super().__init__(context, programs, index, start)
        self._backward, self._attacks = backward, attacks

    def run(self) -> Turns:
        self._programs.compile("step", "progress")
        yield from self._reach(self._programs.init(self._model, self._start))
        yield from self._branch()

    def _should_give_up(self) -> bool:
        return super()._should_give_up() or self.is_lost

    def _take_turn(self) -> Turns:
        if self._turns + 1 == _NARROWING_TURN:
            self._turns += 1
            yield from self._narrow_and_start_again()
        elif self._turns + 1 in _EARLY_ATTACKS:
            self._turns += 1
            yield from self._attack()
        else:
            yield from super()._take_turn()

    def _narrow_and_start_again(self) -> Turns:
        *problem, found = self._start
        with self._host.showing("narrowing the neurons' intervals"):
            start = [*problem, narrowed(self._backward, found)]
        self._subproblems = 0
        return self._reach(self._programs.init(self._model, start))

    def _attack(self) -> Turns:
        yield
        self.has_witness = self._attacks.find_witness(1, self._programs.open_clauses(self._state))
