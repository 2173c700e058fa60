"""`--arithmetic real`: a search in float64, whose proofs cover the real numbers and not float32."""

import dataclasses
from collections.abc import Callable
from typing import Any

import jax
import numpy as np

from ..branching.problems import Decision, Problem
from .instance import Instance


def in_float64(work: Callable[..., Any], instance: Instance, **options: Any) -> Any:
    """`work(f, problems)`. A network computes in the type of its input."""
    problems: list[Problem] = jax.tree.map(lambda x: x.astype(np.float64), instance.problems)
    with jax.enable_x64():
        return work(instance.f, problems, **options)


def decided_over_reals(decide: Callable[..., Decision], instance: Instance) -> Decision:
    """A witness is still one of the float32 network, so that it replays."""

    def narrowed(x: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        # The ends of the inner box are float32, so this stays inside.
        x = x.astype(np.float32)
        with jax.enable_x64(False), jax.default_matmul_precision("highest"):
            # Not under jit, where XLA would fold constants that the network adds one by one.
            return x, np.asarray(instance.f(x))

    def accept(index: int, x: np.ndarray, _: np.ndarray) -> bool:
        return instance.accept(index, *narrowed(x))

    decision = in_float64(decide, instance, accept=accept)
    if decision.witness is None:
        return decision
    witness, output = narrowed(decision.witness)
    return dataclasses.replace(decision, witness=witness, output=output)
