"""Bounds on a problem's whole box, which settle many a problem before a search has compiled."""

from collections.abc import Callable
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array

from zono_jax._api.bounds import bounds
from zono_jax._schedule.host import Host
from zono_jax._schedule.problems import Problem
from zono_jax._schedule.traced import Traced


def atoms_of(f: Callable[[Any], Any], problem: Problem) -> Callable[[Array], Array]:
    """The function that gives each atom's `coefficients @ y`."""

    def atoms(x: Array) -> Array:
        y = f(x).ravel()
        return jnp.dot(problem.coefficients.reshape(-1, y.size), y, precision="highest")

    return atoms


def least_atoms(f: Callable[[Any], Any], problem: Problem, method: str) -> Array:
    """A lower bound on each of those. It is -inf if the model may be undefined."""
    return bounds(atoms_of(f, problem), problem.lower, problem.upper, method=method).lower  # type: ignore[no-any-return]


def margins_of(least: Array, problem: Problem) -> np.ndarray:
    """By how much each clause is missed at least, from `least_atoms`."""
    gaps = np.asarray(least, np.float64).reshape(problem.limits.shape) - problem.limits
    # The difference has the right sign, and the factor covers its rounding.
    return 0.999 * gaps.max(1)  # type: ignore[no-any-return]


def margin_of(least: Array, problem: Problem) -> float:
    return float(margins_of(least, problem).min())


def margins_by(host: Host, model: Traced, problem: Problem, method: str) -> np.ndarray:
    with host.showing(f"bounding with {method}"):
        return margins_of(least_atoms(model.with_weights(model.weights), problem, method), problem)


def margin_by(host: Host, model: Traced, problem: Problem, method: str) -> float:
    return float(margins_by(host, model, problem, method).min())
