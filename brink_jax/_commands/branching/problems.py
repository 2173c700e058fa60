"""What is to be decided, the answer, and the search that suits it."""

from dataclasses import dataclass

import jax
import numpy as np

import zono_jax

from ..._runner.programs import Flat

#: The inputs are split if so few are free, or so many in a model whose neurons are not all ReLUs.
_FEW_INPUTS, _SOME_INPUTS = 16, 64
_CURVES = {"logistic", "tanh", "erf", "exp", "sin", "cos", "integer_pow", "square", "floor"}
#: A model with an array this large, or so many operations, is slow to compile or to bound.
_LARGE, _MANY_OPERATIONS = 2**13, 48


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Problem:
    """One box, with the outputs that are unsafe for it. All arrays have one dtype."""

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


def is_heavy(model: Flat) -> bool:
    return model.largest > _LARGE or len(model.operations) > _MANY_OPERATIONS


def gains_by_refining(model: Flat) -> bool:
    """Whether it has a second hidden layer, and is small enough for a search for each neuron."""
    layers = sum(name in ("dot_general", "conv_general_dilated") for name in model.operations)
    return layers > 2 and not is_heavy(model)


def gains_by_solving(model: Flat) -> bool:
    """Whether a part with every ReLU split may be linear, and a search may get that far."""
    return not (_CURVES.intersection(model.operations) or is_heavy(model))


def successor_of(verifier: zono_jax.Verifier, model: Flat) -> zono_jax.Verifier | None:
    """The search that takes over where this one can prove nothing."""
    if verifier.split != "neurons" or is_heavy(model):
        return None
    # Each lane holds every array, and so does each subproblem that waits.
    lanes = min(verifier.lanes, 256 * verifier.lanes // model.largest)
    return zono_jax.Verifier(split="operands", lanes=2 ** int(np.log2(max(lanes, 1))))


def verifier_for(model: Flat, problem: Problem) -> zono_jax.Verifier:
    most = 64 if jax.default_backend() == "cpu" else 1024
    size, free = problem.lower.size, _free(problem)
    few = _SOME_INPUTS if _CURVES.intersection(model.operations) else _FEW_INPUTS
    if size > _FEW_INPUTS and not 0 < free <= few:
        return zono_jax.Verifier(split="neurons", lanes=min(most, 256))
    # Each lane bounds every clause, and holds every array. A tree of one or two inputs is narrow,
    # but the stages of a heavy model need many lanes to be worth their trips through Python.
    lanes = min(64 * most // len(problem.limits), 2048 * most // model.largest)
    lanes = min(lanes, most // 8 if free <= 2 and not is_heavy(model) else most)
    if free > 2 and is_heavy(model):
        lanes = max(lanes, min(1024 * most // (model.largest * len(problem.limits)), 8 * most))
    lanes = 2 ** int(np.log2(max(lanes, 1)))
    return zono_jax.Verifier(split="inputs", lanes=lanes, free=_symbols(size, free))


def sweeper_for(problems: list[Problem], steps: int) -> zono_jax.Verifier:
    """For one of many problems side by side."""
    free = _symbols(problems[0].lower.size, max(map(_free, problems)))
    return zono_jax.Verifier(split="inputs", lanes=1, capacity=steps + 1, free=free)


def sweep_lanes(model: Flat) -> int:
    most = 128 if jax.default_backend() == "cpu" else 1024
    return min(max(1024 * most // model.largest, 1), most)


def attacker() -> zono_jax.Verifier:
    """One whose start analyses nothing."""
    lanes = 8 if jax.default_backend() == "cpu" else 128
    return zono_jax.Verifier(split="inputs", lanes=lanes, capacity=1)


def _free(problem: Problem) -> int:
    return int(np.count_nonzero(problem.inner_lower < problem.inner_upper))


def _symbols(size: int, free: int) -> int | None:
    """Rounded up, so that the queries of one network share their programs."""
    return None if size <= _FEW_INPUTS else 2 ** (max(free, 1) - 1).bit_length()
