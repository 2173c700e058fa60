"""A model, a region and a property, and the one judge of a counterexample."""

import abc
from collections.abc import Callable
from typing import Any

import jax
import numpy as np

import spec_jax
from spec_jax import Verdicts
from zono_jax._questions.goals import Goal

Examples = tuple[np.ndarray, ...]
"""Inputs, their references, and a radius for each."""


class Question(abc.ABC):
    """Does the goal hold in the region around each input, at each eps?

    An input goes by its `index`, and an eps by its place, its `level`.
    """

    region: spec_jax.Region
    goal: Goal
    eps: np.ndarray

    @property
    @abc.abstractmethod
    def model(self) -> Any:
        """The JAX function of one input."""

    @property
    @abc.abstractmethod
    def rounding(self) -> float | np.ndarray:
        """The most that reading moved each entry of an input."""

    @property
    @abc.abstractmethod
    def identity(self) -> str:
        """A hash of `traced`."""

    @abc.abstractmethod
    def inputs(self, index: Any) -> np.ndarray:
        """One input or a batch, as floats."""

    @abc.abstractmethod
    def outputs_of(self, inputs: np.ndarray) -> np.ndarray:
        """For a batch, by the model's own runtime."""

    def center(self, index: int) -> np.ndarray:
        """The point that stands for an input itself."""
        return np.asarray(self.region.center(self.inputs(index)))

    def examples(self, index: np.ndarray, level: np.ndarray) -> Examples:
        radii = np.stack([self.region.radius(eps) for eps in self.eps])
        return self.inputs(index), self.goal.references[index], radii[level]

    def inputs_at(self, index: np.ndarray, points: np.ndarray) -> np.ndarray:
        """The inputs that these points stand for, each in the region of its own input."""
        xs = self.inputs(index)
        inputs = np.zeros_like(xs)
        for i, (x, point) in enumerate(zip(xs, points, strict=True)):
            inputs[i] = self.region.around(x.astype(np.float64))(point.astype(np.float64))
        return inputs

    def judge(self, index: np.ndarray, level: Any, points: Any) -> spec_jax.Counterexamples:
        """Those points that are in their region, and at which the model's own runtime fails."""
        level = np.broadcast_to(level, index.shape)
        inside = map(self.region.contains, points, map(self.center, index), self.eps[level])
        inputs = self.inputs_at(index, points)
        outputs = self.outputs_of(inputs)
        kept = np.fromiter(inside, bool, len(index)) & self.goal.is_violated(index, outputs)
        is_usual = np.isfinite(inputs) | np.isnan(self.inputs(index))
        kept &= is_usual.all(axis=tuple(range(1, inputs.ndim)))
        found = index.astype(np.int32), level.astype(np.int32), points, inputs, outputs
        return spec_jax.Counterexamples(*(array[kept] for array in found))

    def untried(self) -> Verdicts:
        none = self.judge(np.zeros(0, np.int32), 0, self.center(0)[None][:0])
        return Verdicts.untried(self.eps, self.goal.correct, none)

    def refuted(
        self, search: Callable[[np.ndarray, Examples], np.ndarray], verdicts: Verdicts
    ) -> Verdicts:
        """Judges the point at which `search(index, examples)` ends for each open pair."""
        index, level = np.nonzero(verdicts.unknown)
        if not index.size:
            return verdicts
        points = search(index, self.examples(index, level))
        return verdicts.with_counterexamples(self.judge(index, level, points))

    def random_inputs(self, index: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """One from each largest region's box. Half of a point's entries lie at an end."""
        region, points = self.region, []
        for center in map(self.center, index):
            shares = np.clip(rng.uniform(-2, 2, center.shape), -1, 1)
            if region.norm != "linf":
                shares /= np.linalg.norm(shares.ravel(), spec_jax.ORDERS[region.norm])
            point = center + shares * np.minimum(region.radius(self.eps[-1]), 2.0**100)
            points.append(np.clip(point, *(region.limits(center) or (None, None))))
        return self.inputs_at(index, np.array(points, np.float32))

    def traced(self) -> tuple[Any, ...]:
        """What the region and the property compute, which may be the user's own code."""
        region, goal, x = self.region, self.goal, self.inputs(0)

        def asked(x: Any, point: Any, radius: Any, outputs: Any, reference: Any) -> Any:
            center = region.center(x)
            logits, label = goal.property.as_logits(lambda y: y, reference)
            snapped = region.snap(lambda point: point.sum(), point, center, radius)
            found = region.over_points(lambda x: x, x)(snapped)
            return found, region.limits(center), logits(outputs), label

        like = x, region.center(x), region.radius(0), goal.outputs[0], goal.references[0]
        kinds = [type(each).__qualname__ for each in (region, goal, goal.property)]
        return jax.make_jaxpr(asked)(*like), region.limits(like[1]), region.norm, kinds
