"""The search for a counterexample in a ball."""

from dataclasses import dataclass
from functools import partial

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.typing import ArrayLike

from spec_jax import on_any_mesh, tie_margin_of
from zono_jax._api.certify import checked_query, count_classes
from zono_jax._attack.balls import descend_in_ball
from zono_jax._attack.descent import anywhere, descend
from zono_jax._attack.surrogates import for_attack
from zono_jax._attack.turns import in_turns
from zono_jax._engine.model import Function
from zono_jax._floats.balls import check_norm
from zono_jax._floats.regions import Clip, clip_limits, inner_region
from zono_jax._graph.tracing import stateless

#: A lead of this share of the largest logit survives another runtime, and one in half precision.
_CLEAR = 2.0**-5


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Attack:
    """The outcome of `attack`."""

    found: Array
    """Whether `adversarial` is in the region and another class has a larger logit there."""
    adversarial: Array
    """The input with the least margin that was seen."""
    label: Array
    """The model's class for it."""
    margin: Array
    """The true label's logit there, less the largest other."""


@on_any_mesh
def attack(
    key: Array,
    f: Function,
    x: ArrayLike,
    label: ArrayLike,
    eps: ArrayLike,
    *,
    clip: Clip = "auto",
    steps: int = 22,
    restarts: int = 4,
    norm: str = "linf",
    best_margin: bool = True,
) -> Attack:
    """Look for an input within `eps` of `x`, and within `clip`, that is not classified as `label`.

    Finding nothing proves nothing. If `f` has a `tie_margin`, a rival has to lead by more.

    Args:
        key: For the starts.
        f: The model, from one input to its logits.
        x, label, eps, clip, norm: The region and its class, as for `certify`.
        steps: The gradient steps of each run.
        restarts: The runs. The first lowers the margin to whichever class is nearest. Each further
            one aims at one class, starting with the likeliest.
        best_margin: Whether to go on once a rival leads clearly. Without it, an input that is easy
            to break takes few steps, though one that shares a `vmap` may wait for its neighbours.

    Example:
        >>> result = attack(key, model, x, label, 0.1)
        >>> result.found, result.adversarial
    """
    if steps < 1 or restarts < 1:
        raise ValueError(f"steps and restarts must be at least 1, not {steps} and {restarts}")
    check_norm(norm)
    x, label, eps = checked_query(x, label, eps)
    box, limits = inner_region(x, eps, clip), clip_limits(clip, x)
    tie_margin, f = tie_margin_of(f, x), stateless(f)
    options = tie_margin, steps, restarts, best_margin
    search = partial(_attacked, key, f, label, (x, eps, norm), box, limits, *options)
    return in_turns(search, f, x, restarts)


def _attacked(
    key: Array,
    f: Function,
    label: Array,
    ball: tuple[Array, Array, str],
    box: tuple[Array, Array],
    limits: tuple[ArrayLike, ArrayLike],
    tie_margin: float,
    steps: int,
    restarts: int,
    best_margin: bool,
) -> Attack:
    (x, eps, norm), (least, most) = ball, limits

    def margins(logits: Array) -> Array:
        classes = jnp.arange(count_classes(logits.shape))
        logits = logits.ravel().astype(x.dtype)
        return jnp.where(classes == label, jnp.inf, logits[label] - logits)

    quick = for_attack(f, x)
    own = margins(at_rest := quick(x))
    rivals = jnp.argsort(own)

    def is_clear(lowest: Array) -> Array:
        size = jnp.abs(at_rest).max().astype(x.dtype)
        return lax.pmax((lowest < -tie_margin - _CLEAR * size).astype(jnp.int32), "runs") > 0

    is_enough = None if best_margin else is_clear

    def run(key: Array, index: Array) -> tuple[Array, ...]:
        rival = rivals[(index - 1) % (len(rivals) - 1)]

        def objective(point: Array) -> Array:
            """The least margin, with the gradient of the one that this run lowers."""
            gaps = margins(quick(point))
            aim = jnp.where(index == 0, gaps.min(), gaps[rival])
            slope = jnp.where(jnp.isfinite(aim), aim - lax.stop_gradient(aim), 0)
            return lax.stop_gradient(gaps.min()) + slope

        if norm != "linf":
            return descend_in_ball(key, objective, ball, box, steps, is_enough)
        return descend(anywhere(key, *box), objective, *box, steps, is_enough=is_enough)

    starts = jax.random.split(key, restarts), jnp.arange(restarts)
    lowest, points = jax.vmap(run, axis_name="runs")(*starts)
    is_lower = lowest.min() < jnp.where(jnp.isnan(own).any(), jnp.inf, own.min())
    best = lax.stop_gradient(jnp.where(is_lower, points[lowest.argmin()], x))
    # What is reported comes from the model as it is.
    logits = f(best)
    margin, predicted = margins(logits).min(), logits.argmax()
    valid = jnp.all((eps >= 0) & (x >= least) & (x <= most)) & (label >= 0) & (label < len(rivals))
    found = valid & (margin < -tie_margin) & (predicted.astype(label.dtype) != label)
    return Attack(found, best, predicted, margin)
