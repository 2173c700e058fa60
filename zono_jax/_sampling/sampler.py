"""Bounds the share of a region on which a property fails."""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

import spec_jax
from zono_jax._sampling import sequence

Function = Callable[[Array], Array]
#: Counts are exact in float32 up to here.
_MOST_SAMPLES = 2**24


class Share(NamedTuple):
    """What `sample` returns.

    Attributes:
        likely: Whether the property fails on less than the share that was asked about.
        bound: The share on which it fails is below this, with the same confidence.
        samples: How many were drawn.
        lost: On how many of them it failed.
        point: The first of those, as a point of the region; or else the region's center.
    """

    likely: Array
    bound: Array
    samples: Array
    lost: Array
    point: Array


class SamplerState(NamedTuple):
    """The question, and the counts so far."""

    key: Array
    x: Array
    reference: Array
    radius: Array
    share: Array
    samples: Array
    lost: Array
    point: Array
    done: Array


@dataclasses.dataclass(frozen=True, kw_only=True)
class Sampler:
    """`sample` as `init`, `step` and `result`.

    Attributes:
        region: Its `draw` gives the samples.
        property: What has to hold at each. A sample at which the model returns NaN is lost.
        confidence: A result is wrong with a probability of at most 1 - confidence.
        max_samples: The most that are drawn.
        batch: How many a step draws.
        exhaustive: Whether to go on once the answer is `likely`, for the best bound.

    Example:
        >>> sampler = Sampler(region=spec_jax.Ball((0, 1)))
        >>> state = sampler.init(key, x, label, 0.1, 0.01)
        >>> while not state.done:
        ...     state = sampler.step(model, state)
        >>> sampler.result(state).likely
    """

    region: spec_jax.Region = dataclasses.field(default_factory=spec_jax.Ball)
    property: spec_jax.Property = dataclasses.field(default_factory=spec_jax.SameLabel)
    confidence: float = 0.999
    max_samples: int = 100_000
    batch: int = 64
    exhaustive: bool = False

    def __post_init__(self) -> None:
        if not 0.5 <= self.confidence < 1:
            raise ValueError(f"the confidence is from 0.5 to below 1, not {self.confidence}")
        if not (1 <= self.max_samples <= _MOST_SAMPLES and self.batch >= 1):
            raise ValueError(f"max_samples is from 1 to {_MOST_SAMPLES:,}, and batch at least 1")

    def init(
        self, key: Array, x: ArrayLike, reference: ArrayLike, radius: ArrayLike, share: ArrayLike
    ) -> SamplerState:
        """`radius` is the region's. Several shares are settled by the same samples."""
        x, radius, share = (jnp.asarray(each, jnp.float32) for each in (x, radius, share))
        center, none = jnp.asarray(self.region.center(x)), jnp.int32(0)
        low, high = self.region.limits(center) or (center, center)
        low, high = (jnp.broadcast_to(jnp.float32(end), center.shape) for end in (low, high))
        is_valid = (radius >= 0).all() & ((low <= center) & (center <= high)).all()
        counts = none, none, center, ~is_valid
        return SamplerState(key, x, jnp.asarray(reference), radius, share, *counts)

    def step(self, f: Function, state: SamplerState) -> SamplerState:
        """Draws one batch. A state that is done stays as it is, and passes `f` inputs of NaN."""
        center, input_at = self.region.center(state.x), self.region.around(state.x)

        def trial(number: Array) -> tuple[Array, Array, Array]:
            point = self.draw(jax.random.fold_in(state.key, number), center, state.radius)
            counts = ~state.done & (number < self.max_samples)
            outputs = spec_jax.stateless(f)(jnp.where(counts, input_at(point), jnp.nan))
            return point, counts, counts & self.property.is_violated(outputs, state.reference)

        numbers = state.samples + jnp.arange(self.batch, dtype=jnp.int32)
        points, counts, is_lost = jax.vmap(trial)(numbers)
        samples = state.samples + counts.sum(dtype=jnp.int32)
        lost = state.lost + is_lost.sum(dtype=jnp.int32)

        def is_open(share: Array) -> Array:
            test = lost, samples, share, self.confidence
            goes_on = (samples < self.max_samples) & (self.exhaustive | ~sequence.is_below(*test))
            return goes_on & sequence.is_within_reach(*test, self.max_samples)

        point = jnp.where((state.lost == 0) & (lost > 0), points[is_lost.argmax()], state.point)
        done = state.done | ~jax.vmap(is_open)(state.share.ravel()).any()
        return state._replace(samples=samples, lost=lost, point=point, done=done)

    def result(self, state: SamplerState) -> Any:
        """The `Share` so far, which is valid at any step."""
        bound = sequence.upper_bound(state.lost, state.samples, self.confidence)
        likely = (bound <= state.share) & (bound < 1)
        return Share(likely, bound, state.samples, state.lost, state.point)

    def draw(self, key: Array, center: Array, radius: Array) -> Array:
        """One sample, as a point of the region."""
        for kind in type(self.region).__mro__:
            if "draw" in vars(kind):
                break
            if "contains" in vars(kind):
                raise ValueError(f"{kind.__name__} is only a part of its ball, so it needs a draw")
        return self.region.draw(key, center, radius)

    def run(self, f: Function, state: SamplerState) -> Any:
        """The result, after as many steps as it takes."""
        step = functools.partial(self.step, f)
        return self.result(jax.lax.while_loop(lambda state: ~state.done, step, state))


@spec_jax.on_any_mesh
def sample(
    key: Array,
    f: Function,
    x: ArrayLike,
    label: ArrayLike,
    eps: float = 0.0,
    *,
    share: ArrayLike = 0.01,
    **options: Any,
) -> Share:
    """Tests whether `f` loses its label on less than a `share` of the region around `x`.

    It draws random points until a confidence sequence settles that, and says nothing of the points
    that an attacker would choose.

    Args:
        key: For the samples.
        f: From one input to logits. It may be a black box.
        x: The input.
        label: The one to keep; or for a property of your own, its reference.
        eps: The size of the region, which is static. By default that is an unclipped L∞ ball.
        share: The share to stay below, or several.
        **options: Those of `Sampler`, such as `region`, `property` and `confidence`.

    Example:
        >>> sample(key, model, image, label, 8 / 255, region=spec_jax.Ball((0, 1))).likely
    """
    sampler = Sampler(**options)
    return sampler.run(f, sampler.init(key, x, label, sampler.region.radius(eps), share))
