"""The search that suits a model and a problem."""

import jax
import numpy as np

from zono_jax._branch.cells import cells_of
from zono_jax._branch.inputs import FEW_INPUTS
from zono_jax._branch.neurons import MANY_NEURONS
from zono_jax._branch.verifier import PartsVerifier, Verifier
from zono_jax._schedule.problems import Problem
from zono_jax._schedule.traced import Traced

#: The inputs are split if few are free, or so many in a model whose neurons are not all ReLUs.
_SOME_INPUTS = 64
#: Among so many, switches do not count: to split their neurons is to split them, which gains more.
_MOST_SWITCHES = 256
_CURVES = {"logistic", "tanh", "erf", "exp", "sin", "cos", "integer_pow", "square", "floor"}
#: A model with an array this large, or so many operations, is slow to compile or to bound.
_LARGE, _MANY_OPERATIONS = 2**13, 48


def is_heavy(model: Traced) -> bool:
    """Whether one program for its whole analysis would take long to compile or to run."""
    return model.largest > _LARGE or len(model.operations) > _MANY_OPERATIONS


def gains_by_refining(model: Traced) -> bool:
    """Whether it has a second hidden layer, and is small enough for a search for each neuron."""
    layers = sum(name in ("dot_general", "conv_general_dilated") for name in model.operations)
    return layers > 2 and not is_heavy(model)


def gains_by_solving(model: Traced) -> bool:
    """Whether a part with every ReLU split may be linear, and a search may get that far."""
    return not (_CURVES.intersection(model.operations) or is_heavy(model))


def is_large(model: Traced, problem: Problem) -> bool:
    """Whether its neurons are split, and are too many for a program of the whole search."""
    return model.neurons > MANY_NEURONS and verifier_for(model, problem).split == "neurons"


def large_verifier(model: Traced, *, is_condensed: bool) -> PartsVerifier:
    """A lane costs as much while it is empty, so the widest networks get few."""
    fitting = 2 ** int(np.clip(np.log2(2**20 / model.neurons), 2, 6))
    on_cpu = 256 if is_condensed else fitting
    return PartsVerifier(lanes=on_cpu if jax.default_backend() == "cpu" else 4 * on_cpu)


def has_plateaus(model: Traced, problem: Problem) -> bool:
    """Whether an input that varies is read as a whole number. No gradient shows what that does."""
    cells = cells_of(model.with_weights(model.weights), problem.lower, ())
    return any(
        (mask & (problem.inner_lower < problem.inner_upper)).any() for mask in cells.values()
    )


def successor_of(verifier: Verifier, model: Traced) -> Verifier | None:
    """The search that takes over where this one can prove nothing."""
    if verifier.split != "neurons" or is_heavy(model):
        return None
    # Each lane holds every array, and so does each subproblem that waits.
    lanes = min(verifier.lanes, 256 * verifier.lanes // model.largest)
    return Verifier(split="operands", lanes=2 ** int(np.log2(max(lanes, 1))))


def verifier_for(model: Traced, problem: Problem) -> Verifier:
    """The first search of a problem: what it splits, and in how many lanes."""
    most = 64 if jax.default_backend() == "cpu" else 1024
    size, free = problem.lower.size, _free(problem)
    few = _SOME_INPUTS if _CURVES.intersection(model.operations) else FEW_INPUTS
    few += model.switches if few < free <= _MOST_SWITCHES else 0
    if size > FEW_INPUTS and not 0 < free <= few:
        return Verifier(split="neurons", lanes=min(most, 256))
    # A pass for each neuron costs so much that no box is worth bounding without its parent's help.
    if model.largest > _LARGE and free <= FEW_INPUTS and "conv_general_dilated" in model.operations:
        return Verifier(split="inputs", lanes=1, free=_symbols(size, free), inherits=True)
    # Each lane bounds every clause, and holds every array. A tree of one or two inputs is narrow,
    # but the stages of a heavy model need many lanes to be worth their trips through Python.
    lanes = min(64 * most // len(problem.limits), 2048 * most // model.largest)
    lanes = min(lanes, most // 8 if free <= 2 and not is_heavy(model) else most)
    if free > 2 and is_heavy(model):
        lanes = max(lanes, min(1024 * most // (model.largest * len(problem.limits)), 8 * most))
    lanes = 2 ** int(np.log2(max(lanes, 1)))
    return Verifier(split="inputs", lanes=lanes, free=_symbols(size, free))


def sweeper_for(problems: list[Problem], steps: int) -> Verifier:
    """For one of many problems side by side."""
    free = _symbols(problems[0].lower.size, max(map(_free, problems)))
    return Verifier(split="inputs", lanes=1, capacity=steps + 1, free=free)


def sweep_lanes(model: Traced) -> int:
    most = 128 if jax.default_backend() == "cpu" else 1024
    return min(max(1024 * most // model.largest, 1), most)


def attacker() -> Verifier:
    """For attacks alone. It splits inputs, since such a search bounds nothing in `init`."""
    lanes = 8 if jax.default_backend() == "cpu" else 128
    return Verifier(split="inputs", lanes=lanes, capacity=1)


def first_method(model: Traced) -> str:
    """For a model that is not heavy. Its few stages compile ten times as soon as a search."""
    return "interval" if "scan" in model.operations else "crown"


def whole_box_methods(model: Traced, problem: Problem) -> tuple[str, ...]:
    """The bounds to try first. Most searches start with a bound that is as good as "tight"."""
    verifier = verifier_for(model, problem)
    if verifier.split == "neurons" and not is_large(model, problem):
        return "deepz", "tight"
    if is_large(model, problem) and "argmax" in model.operations:
        return ()  # Its search starts with a bound that costs no more, and settles more labels.
    return ("interval",) if verifier.inherits else ("deepz",)


def _free(problem: Problem) -> int:
    return int(np.count_nonzero(problem.inner_lower < problem.inner_upper))


def _symbols(size: int, free: int) -> int | None:
    """Rounded up, so that the queries of one network share their programs."""
    return None if size <= FEW_INPUTS else 2 ** (max(free, 1) - 1).bit_length()
