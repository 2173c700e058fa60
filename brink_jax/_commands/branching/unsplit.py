"""Bounds on a whole box, in stages. A heavy model gets those long before a search has compiled."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

import zono_jax

from ..._runner.programs import Flat
from .problems import Problem


def margin_of(model: Flat, problem: Problem, method: str) -> float:
    """By how much each clause is missed at least. It is -inf if the model may be undefined."""

    def atoms(x: Any) -> Any:
        y = model.with_weights(model.weights)(x).ravel()
        return jnp.dot(problem.coefficients.reshape(-1, y.size), y, precision="highest")

    bounds = zono_jax.bounds(atoms, problem.lower, problem.upper, method=method)
    least = np.float64(jax.device_get(bounds.lower)).reshape(problem.limits.shape)
    # The difference has the right sign, and the factor covers its rounding.
    return float(0.999 * (least - problem.limits).max(1).min())
