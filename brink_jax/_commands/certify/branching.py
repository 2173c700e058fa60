"""Branch and bound for `brink certify --method complete`, on one input and eps at a time."""

import dataclasses
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

import zono_jax

from ..._runner import Runner
from ..branching import Decider, Problem
from .goals import Goal
from .regions import Ball, over_points


class Brancher:
    """Splits the region's box, and where a witness is not in the region, the region itself."""

    def __init__(
        self, runner: Runner, model: Any, region: Ball, goal: Goal, timeout: float, seed: int
    ) -> None:
        self._runner, self._model, self._region, self._goal = runner, model, region, goal
        self._timeout, self._seed, self._decider = timeout, seed, Decider(is_first=False)
        self._boxes = runner.jit(lambda x, eps: zono_jax.region(x, eps, clip=region.clip))

    def decide(self, index: int, x: np.ndarray, eps: float) -> tuple[float, bool, np.ndarray]:
        """The proved margin or -inf, whether there is a counterexample, and its point."""
        region, decider, center = self._region, self._decider, self._region.center(x)
        f = over_points(region, self._model, jnp.asarray(x))
        parts = self._boxes(center, region.radius(eps)), self._goal.unsafe(index)
        problem = Problem(*map(np.asarray, jax.tree.leaves(parts)))
        # An input on the end of a decimal range may lie beyond that end, rounded inward.
        inner = np.minimum(problem.inner_lower, center), np.maximum(problem.inner_upper, center)
        waiting = [dataclasses.replace(problem, inner_lower=inner[0], inner_upper=inner[1])]

        def accept(_: int, point: np.ndarray, y: np.ndarray) -> bool:
            is_broken = self._goal.is_broken(np.array([index]), y[None])[0]
            return bool(is_broken or not region.holds(point, center, eps))

        margin, left = np.inf, self._timeout
        while waiting and left > 0:
            problem, compiled = waiting.pop(), decider.compile_seconds
            decision = decider.decide(f, [problem], timeout=left, seed=self._seed, accept=accept)
            left -= decision.seconds
            self._runner.seconds += decision.seconds
            self._runner.compile_seconds += decider.compile_seconds - compiled
            if decision.witness is None:
                margin = min(margin, decision.margin)
            elif region.holds(decision.witness, center, eps):
                return -np.inf, True, decision.witness
            elif smaller := region.parts(problem, decision.witness):
                waiting += smaller
            else:
                margin = -np.inf
        return -np.inf if waiting else margin, False, center
