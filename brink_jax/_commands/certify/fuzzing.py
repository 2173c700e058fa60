"""The fuzzer as a method of `brink certify`: it searches the points of any region."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

import hdc_jax
import zono_jax

from ..._runner import Runner, input_keys
from .chunks import Examples, lead_of
from .question import Question
from .request import Request

QUERIES = 1000
_CHUNK = 64


def fuzzed(
    runner: Runner, question: Question, request: Request, index: np.ndarray, examples: Examples
) -> np.ndarray:
    """For each example, a point at which the property may fail, or else the region's center."""
    region, goal = question.region, question.goal
    shape = np.shape(region.center(examples[0][0]))
    size = int(np.prod(shape))
    # The fuzzer moves each entry's share of its radius, from -1 to 1.
    ends = np.repeat(np.array([[-1], [1]], np.float32), size, 1)
    shares = hdc_jax.Features.from_data(ends, kinds="real", levels=255)
    options: dict[str, Any] = {"strategy": "auto", "norm": "linf", "max_distance": shares.levels}
    options |= {"features": shares, "max_queries": request.max_queries or QUERIES}

    def one(model: Any, example: Any) -> jax.Array:
        key, x, reference, radius = example
        center = region.center(x)
        logits, label = goal.attacked(region.over_points(model, x), reference)

        def point_at(share: jax.Array) -> jax.Array:
            if region.norm != "linf":
                share /= jnp.maximum(jnp.linalg.norm(share, int(region.norm[1])), 1)
            return _within(region, center, radius, center + share.reshape(shape) * radius)

        def failure(share: jax.Array) -> jax.Array:
            # A finished search asks about NaN, which has to reach a black box as it is.
            point = jnp.where(jnp.isnan(share).any(), jnp.nan, point_at(share))
            return jnp.stack([lead_of(logits, label, point), jnp.zeros((), point.dtype)])

        result = hdc_jax.fuzz(key, failure, jnp.zeros(size, jnp.float32), **options)
        point = jnp.where(
            result.found & (result.label_before == 0), point_at(result.adversarial), center
        )
        return region.snap(lambda point: lead_of(logits, label, point), point, center, radius)

    keys = input_keys(request.seed, len(question.data))[index]
    return runner.map(one, question.model, (keys, *examples), chunk=_CHUNK, label="fuzzing")


def _within(region: Any, center: jax.Array, radius: jax.Array, point: jax.Array) -> jax.Array:
    """The nearest point of the ball's box, rounded inward as a witness has to be."""
    if region.norm != "linf":
        point = center + (point - center) * (1 - 2.0**-10)
    return jnp.clip(point, *zono_jax.region(center, radius, clip=region.limits(center)).inner)
