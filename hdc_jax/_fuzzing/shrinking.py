"""Delta debugging: puts changed pixels back for as long as a finding remains one."""

import dataclasses
import functools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from .._batching import lanes, until_done
from .._entry import entry_point
from .._model import Model, are_models
from .._status import Status
from .distances import changed_pixels
from .oracle import Oracle
from .result import FuzzResult, Record
from .spaces import Space, around, read

QUERIES = 2000
_TRIALS = 8
_FIRST_GROUPS = 32


class _State(NamedTuple):
    done: Array
    #: Pixels in a group.
    size: Array
    #: The next group to try.
    cursor: Array
    #: Groups tried since the last success.
    failures: Array
    record: Record


@entry_point
def shrink(
    model: Any,
    x: ArrayLike,
    adversarial: ArrayLike,
    *,
    max_queries: ArrayLike = 2000,
    target: ArrayLike | None = None,
    against: Any = None,
) -> FuzzResult:
    """Reduces a finding to few changed pixels.

    No distance grows, so the result is inside any limit that the finding was. Unless
    `max_queries` runs out, no single pixel of the result can be put back. `target` and `against`
    state the goal as they do for `fuzz`; without them, the new label may be any but the original's.
    If `adversarial` does not meet the goal, nothing is found.

    Args:
        model: As for `fuzz`.
        x: The original, as levels.
        adversarial: A finding for it.
        max_queries: The most inputs to predict.
        target: As for `fuzz`.
        against: Likewise.

    Example:
        >>> shrink(model, x, fuzz(key, model, x).adversarial).l0
    """
    run = _cached_shrink if are_models(model, against) else _shrink
    return run(model, x, adversarial, max_queries, target, against)


def _shrink(
    model: Any,
    x: ArrayLike,
    adversarial: ArrayLike,
    max_queries: ArrayLike,
    target: ArrayLike | None,
    against: Any,
) -> FuzzResult:
    oracle = Oracle(model, target, against)
    if isinstance(model, Model) and model.takes_symbols:
        raise TypeError("typos move the symbols after them; shrink them with fuzz(shrink=True)")
    (x, x_is_valid), (adversarial, is_valid) = (read(model, a, None) for a in (x, adversarial))
    if x.shape != adversarial.shape:
        raise ValueError(f"the original has shape {x.shape}, and the finding {adversarial.shape}")
    space, record = around(model, x, None), _confirm(oracle, x, adversarial, x_is_valid, is_valid)
    oracle = dataclasses.replace(oracle, skips=True)
    return put_back(oracle, space, record, max_queries).result(space)


def put_back(oracle: Oracle, space: Space, record: Record, max_queries: ArrayLike) -> Record:
    """The record with fewer changes, for as long as its `queries` stay within `max_queries`."""
    count = changed_pixels(space.original, record.adversarial).sum(dtype=jnp.int32)
    done = (record.status != Status.FOUND) | (count == 0) | ~(record.queries < max_queries)
    state = _State(done, jnp.maximum(count // _FIRST_GROUPS, 1), jnp.int32(0), jnp.int32(0), record)
    step = functools.partial(_step, oracle, space, max_queries)
    return until_done(step, state, lanes=lanes(_TRIALS)).record


def _confirm(
    oracle: Oracle, x: Array, adversarial: Array, x_is_valid: Array, is_valid: Array
) -> Record:
    before = oracle.judge(x, None, x_is_valid)
    after = oracle.judge(adversarial, before.label, is_valid)
    is_target = jnp.bool_(False) if oracle.target is None else before.label == oracle.target
    status = jnp.select(
        [~(before.valid & after.valid), is_target, after.hit],
        [Status.INVALID, Status.ALREADY_TARGET, Status.FOUND],
        Status.NOT_FOUND,
    ).astype(jnp.int32)
    found = status == Status.FOUND
    return Record(
        adversarial=jnp.where(found, adversarial, x),
        iterations=jnp.int32(0),
        queries=x_is_valid.astype(jnp.int32) + is_valid,
        label_before=before.label,
        label_after=jnp.where(found, after.label, before.label),
        other_label=jnp.where(found, after.other_label, before.other_label),
        status=status,
    )


def _step(oracle: Oracle, space: Space, max_queries: ArrayLike, state: _State) -> _State:
    """Tries to put back each of a few groups, and keeps the trial that is furthest past the goal.

    That is what makes it quick: pixels that worked against the finding go first, and the margin
    that they free pays for the others.
    """
    record, original = state.record, space.original.astype(space.dtype)
    changed = changed_pixels(original, record.adversarial)
    groups = jnp.maximum(-(-changed.sum(dtype=jnp.int32) // state.size), 1)
    group = (jnp.cumsum(changed, dtype=jnp.int32) % groups).reshape(changed.shape)
    offsets = jnp.arange(_TRIALS, dtype=jnp.int32)
    trials = jax.vmap(lambda g: jnp.where(group == g, original, record.adversarial))(
        (state.cursor + offsets) % groups
    )
    live = ~state.done & (offsets < groups) & (record.queries + offsets < max_queries)
    live &= jax.vmap(space.holds)(trials)
    inputs = jax.vmap(space.values)(trials)
    verdicts = jax.vmap(oracle.judge, (0, None, 0))(inputs, record.label_before, live)

    success, best = verdicts.hit.any(), jnp.lexsort((-verdicts.progress, ~verdicts.hit))[0]
    record = record._replace(
        adversarial=jnp.where(success, trials[best], record.adversarial),
        label_after=jnp.where(success, verdicts.label[best], record.label_after),
        other_label=jnp.where(success, verdicts.other_label[best], record.other_label),
        iterations=record.iterations + ~state.done,
        queries=record.queries + live.sum(dtype=jnp.int32),
    )
    failures = jnp.where(success, 0, state.failures + _TRIALS)
    stuck = failures >= groups
    over = (stuck & (state.size == 1)) | (success & (groups == 1)) | (record.queries >= max_queries)
    moved = _State(
        done=over,
        size=jnp.where(stuck, jnp.maximum(state.size // 2, 1), state.size),
        cursor=(state.cursor + _TRIALS) % groups,
        failures=jnp.where(stuck, 0, failures),
        record=record,
    )
    return jax.tree.map(lambda old, new: jnp.where(state.done, old, new), state, moved)


_cached_shrink = jax.jit(_shrink)
