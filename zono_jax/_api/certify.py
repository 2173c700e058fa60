"""Proofs that a classifier keeps its label throughout a ball."""

import enum
from dataclasses import dataclass, replace
from functools import partial, reduce
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.typing import ArrayLike

from spec_jax import on_any_mesh, tie_margin_of
from spec_jax.threads import is_staged
from zono_jax._engine.analysis import Analysis
from zono_jax._engine.backward import swept
from zono_jax._engine.forms import Value
from zono_jax._engine.graph import Pass
from zono_jax._engine.model import Function, Model, analysed
from zono_jax._engine.policy import (
    BEST_STEPS,
    OUTPUT_STEPS,
    chunk,
    domains,
    has_few_slopes,
    is_tunable,
    tuning_gain,
)
from zono_jax._engine.pooling import Pool
from zono_jax._engine.rules.custom import Rules
from zono_jax._engine.rules.operation import Domain
from zono_jax._engine.skipping import where_open
from zono_jax._engine.stages import inlined, stage
from zono_jax._engine.tuning import ARRAYS, best_bound, tuned_bound
from zono_jax._floats import rounding
from zono_jax._floats.balls import check_norm
from zono_jax._floats.regions import Clip, checked_ball, checked_label, clip_limits, outer_region
from zono_jax._graph.tracing import stateless
from zono_jax._graph.trees import widened


class Status(enum.IntEnum):
    """The values of `Certificate.status`."""

    VERIFIED = 0
    UNKNOWN = 1
    """The bounds are too loose for a proof, or the label does change."""
    INVALID_LABEL = 2
    """The label is not one of the model's classes."""
    INVALID_EPS = 3
    """eps is negative or NaN."""
    OUTSIDE_CLIP = 4
    """The input lies outside `clip`, or is NaN. Scale it, or pass another `clip`."""
    OVERFLOW = 5
    """Somewhere in the region the model may overflow or give NaN."""


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Certificate:
    """The outcome of `certify`."""

    verified: Array
    margin: Array
    """The least of `margins`. The input is verified when it is above zero."""
    margins: Array
    """For each class, a lower bound on the label's logit less its own; inf for the label."""
    status: Array


class _Query(NamedTuple):
    x: Array
    label: Array
    eps: Array
    limits: tuple[Array, Array]
    tie_margin: Array


def checked_query(x: ArrayLike, label: ArrayLike, eps: ArrayLike) -> tuple[Array, Array, Array]:
    """The three as arrays, or an error that names what is wrong with their shapes or dtypes."""
    x, eps = checked_ball(x, eps)
    return x, checked_label(label), eps


def count_classes(shape: tuple[int, ...]) -> int:
    if not shape or shape[-1] < 2 or np.prod(shape) != shape[-1]:
        raise ValueError(
            f"the model must map one input to a vector of two or more logits, not to shape {shape}"
        )
    return shape[-1]


@on_any_mesh
def certify(
    f: Function,
    x: ArrayLike,
    label: ArrayLike,
    eps: ArrayLike,
    *,
    clip: Clip = "auto",
    method: str = "deepz",
    rules: Rules | None = None,
    norm: str = "linf",
    best_margin: bool = False,
) -> Certificate:
    """Try to prove that `label` has the largest logit at every input within `eps` of `x`.

    Args:
        f: Maps one input to a vector of logits. It is proved at the precision at which it runs.
        x: One input; use `jax.vmap` for a batch.
        label: The class that has to win.
        eps: The radius: a number, or one for each element of `x`.
        clip: `(low, high)` to cut the region to, or None. By default an input of three axes is
            taken for an image, and clipped to [0, 1]; no other input is clipped.
        method: "interval", "deepz", "deepz-paper", "crown", "crown-ibp" or "tight".
        rules: For primitives that have no rule here; see `Relaxation`.
        norm: "linf", "l2" or "l1".
        best_margin: "tight" goes from cheap bounds to dear ones, and stops once the input is
            verified, misclassified, or too far from a proof. With this it tries them all.

    For a model from `brink_jax.load_classifier`, a margin up to its `tie_margin` counts as 0,
    since its dropped softmax rounds near logits to equal probabilities.
    """
    check_norm(norm)
    tie_margin = tie_margin_of(f, x)
    f, x = widened(f, x)
    x, label, eps = checked_query(x, label, eps)
    first, *dearer = domains(method)
    logits = stateless(f)(x) if dearer and not best_margin else None

    def work(model: Model, query: _Query, logits: Array | None) -> Certificate:
        count_classes(model.network.types[model.network.output].shape)
        known, gain = model.apply(_certified, query, norm, first), tuning_gain(model.network)
        for domain in dearer:
            if domain.steps and gain == 1:
                continue
            improve = partial(_improved, model, norm, domain, logits is None)
            is_open = _is_open(known, logits, query.label, gain=gain if domain.steps else None)
            known = where_open(is_open, improve, known, is_open, model.weights, query)
        return known

    query = _Query(x, label, eps, clip_limits(clip, x), jnp.asarray(tie_margin, x.dtype))
    return analysed(f, x, work, query, logits, rules=rules)


def _certified(model: Model, query: _Query, norm: str, domain: Domain) -> Certificate:
    return _untuned(_analysis(model, query, norm, domain), model.network.output, query)


def _improved(
    model: Model,
    norm: str,
    domain: Domain,
    every_rival: bool,
    known: Certificate,
    is_open: Array,
    weights: Any,
    query: _Query,
) -> Certificate:
    """The better of what is known and another analysis, with the margins that need it tuned."""
    output, model = model.network.output, replace(model, weights=weights)
    analysis = _analysis(model, query, norm, domain, is_open=is_open)
    known, backward = _better(known, _untuned(analysis, output, query)), analysis.pass_from(output)
    if not is_tunable(backward):
        return known
    rivals = _open_rivals(known.margins, is_open, every=every_rival)
    gains = _gains(backward, query.label, analysis.lanes, rivals, best=every_rival)
    return _better(known, _certificate(backward.x, [gains], backward.underflow, query))


@stage("gain")
def _is_open(
    known: Certificate, logits: Array | None, label: Array, *, gain: float | None
) -> Array:
    """Whether to go on, if that could at best divide each margin's range by `gain`.

    The range reaches down from the label's lead at the input itself, where the logits are these.
    """
    if logits is None:
        return jnp.array(True)
    logits = logits.ravel().astype(known.margins.dtype)
    is_open = (logits.argmax() == label) & ~known.verified
    leads = logits[label] - logits
    return is_open if gain is None else is_open & jnp.all(leads - known.margins <= gain * leads)


@stage("every")
def _open_rivals(margins: Array, is_open: Array, *, every: bool) -> Array:
    return is_open & (margins < jnp.inf if every else margins <= 0)


def _analysis(model: Model, query: _Query, norm: str, domain: Domain, **options: Any) -> Analysis:
    region = _region(query.x, query.eps, query.limits)
    if norm == "linf":
        return model.over_box(*region, domain, **options)
    return model.over_ball(query.x, query.eps, norm, region, domain, **options)


def _untuned(analysis: Analysis, output: int, query: _Query) -> Certificate:
    """A margin is the best of the intervals', the last layer's and the whole network's."""
    analysis.tell("bounding the margins")
    passes = [analysis.pass_from(output, 1, centered=False)]
    passes += [analysis.pass_from(output)] if analysis.domain.relational else []
    gains = [_gains(backward, query.label, analysis.lanes) for backward in passes]
    return _certificate(analysis.values[output], gains, analysis.ledger.underflow, query)


@stage()
def _region(x: Array, eps: Array, limits: tuple[Array, Array]) -> tuple[Array, Array]:
    return outer_region(x, eps, *rounding.without_subnormals(*limits))


def _gains(
    backward: Pass,
    label: Array,
    lanes: int | None,
    tuned: Array | None = None,
    *,
    best: bool = False,
) -> Array:
    """For each class, a bound on how far its logit less the label's can rise from the center.

    With a mask of rivals, only theirs are found, and those are tuned.
    """
    classes, width = backward.x.center.size, backward.width * (1 if tuned is None else ARRAYS)

    def of_tile(given: tuple[Pass, Array], rivals: Array) -> Array:
        backward, label = given
        rows, start = _differences(rivals, label, backward.underflow, classes=classes)
        if tuned is None:
            return swept(backward, rows, start)[0]
        if best or has_few_slopes(backward):
            return best_bound(rows, backward, steps=BEST_STEPS)
        return tuned_bound(rows, backward, steps=OUTPUT_STEPS)

    pool = Pool(of_tile, chunk(classes, width, lanes, False), 1, width, backward.x.center.dtype)
    wanted: Any = np.ones(classes, bool) if tuned is None else tuned
    return pool((backward, label), wanted)


@stage("classes")
def _differences(
    rivals: Array, label: Array, underflow: Array, *, classes: int
) -> tuple[Array, Array]:
    rows, own = (jax.nn.one_hot(i, classes, dtype=underflow.dtype) for i in (rivals, label[None]))
    return rows - own, jnp.broadcast_to(underflow, len(rows))


def _margins(logits: Value, gains: list[Array], label: Array) -> Array:
    center, lower, upper, size = (
        a.ravel() for a in (logits.center, logits.lower, logits.upper, logits.size)
    )
    margins = lower[label] - upper - rounding.error(size[label] + size, 1)
    for (gain,) in gains:
        bound = (
            center[label] - center - gain - rounding.error(size[label] + size + jnp.abs(gain), 3)
        )
        margins = jnp.where((bound > margins) & jnp.isfinite(gain), bound, margins)
    return margins


@stage()
@inlined()
def _certificate(logits: Value, gains: list[Array], underflow: Array, query: _Query) -> Certificate:
    x, label, eps, (least, most), tie = query
    margins, classes = _margins(logits, gains, label), logits.center.size
    faults = {
        Status.INVALID_LABEL: (label < 0) | (label >= classes),
        Status.INVALID_EPS: ~jnp.all(eps >= 0),
        Status.OUTSIDE_CLIP: ~jnp.all((x >= least) & (x <= most)),
        Status.OVERFLOW: ~jnp.isfinite(underflow),
    }
    # A compiled `min` may drop NaN, and would then give the label's own infinity.
    margins = jnp.where(jnp.isnan(margins), -jnp.inf, margins)
    margins = jnp.where(jnp.arange(classes) == label, jnp.inf, margins)
    margins = jnp.where(jnp.stack(list(faults.values())).any(), -jnp.inf, margins)
    margins = jnp.where(margins > tie, margins, jnp.minimum(margins, 0))
    margin = margins.min()
    outcome = jnp.where(margin > 0, Status.VERIFIED.value, Status.UNKNOWN.value)
    status = jnp.select(list(faults.values()), [fault.value for fault in faults], outcome)
    return Certificate(margin > 0, margin, margins, status.astype(jnp.int32))


@stage()
def _better(known: Certificate, new: Certificate) -> Certificate:
    """The better margin for each class. A fault stays only if both analyses have it."""
    margins = jnp.maximum(known.margins, new.margins)
    margin = margins.min()
    status = jnp.where(margin > 0, Status.VERIFIED.value, jnp.minimum(known.status, new.status))
    return Certificate(margin > 0, margin, margins, status)


@on_any_mesh
def certified_radius(
    f: Function,
    x: ArrayLike,
    label: ArrayLike,
    *,
    max_eps: ArrayLike = 1.0,
    steps: int = 16,
    clip: Clip = "auto",
    method: str = "deepz",
    rules: Rules | None = None,
    norm: str = "linf",
) -> Array:
    """The largest eps that `certify` proved in a bisection of `steps` steps below `max_eps`.

    It is 0 if none was proved, which says nothing of `x` itself.
    """
    if steps < 0:
        raise ValueError(f"steps must not be negative, but is {steps}")
    _, label, max_eps = checked_query(widened(f, x)[1], label, max_eps)
    if max_eps.ndim:
        raise ValueError(f"max_eps must be one number, not of shape {max_eps.shape}")

    def bisect(step: Any, ends: tuple[Array, Array]) -> tuple[Array, Array]:
        proved, failed = ends
        eps = jnp.where(step == 0, failed, (proved + failed) / 2)
        verified = certify(
            f, x, label, eps, clip=clip, method=method, rules=rules, norm=norm
        ).verified
        return jnp.where(verified, eps, proved), jnp.where(verified, failed, eps)

    ends = jnp.zeros_like(max_eps), max_eps
    if is_staged():
        return reduce(lambda ends, step: bisect(step, ends), range(steps + 1), ends)[0]
    return lax.fori_loop(0, steps + 1, bisect, ends)[0]
