"""A union of problems about a model with forests in it, each shape of them in one search."""

import functools
from collections.abc import Sequence

import jax
import jax.numpy as jnp
import numpy as np

from zono_jax._branch.unsafe import Unsafe
from zono_jax._schedule.forests import Splitter
from zono_jax._schedule.problems import Problem, by_shape
from zono_jax._schedule.search import Context

#: So many parts of a forest's box count as one step.
_PARTS_A_STEP = 64


def prepare(context: Context, problems: Sequence[Problem]) -> None:
    splitter = Splitter(context.host, context.model)
    for group in by_shape(problems):
        splitter.prepare(_stacked([problems[group[0]]]))


def decide(context: Context, problems: Sequence[Problem]) -> None:
    """It leaves a problem open only where rounding decides, or the forests' sum is not all."""
    host, model, tally, max_steps = context
    splitter = Splitter(host, model)

    def accepts(group: list[int], places: np.ndarray, xs: np.ndarray) -> np.ndarray:
        tried = zip((group[place] for place in places), xs, strict=True)
        return np.array([_is_witness(context, index, problems[index], x) for index, x in tried])

    for group in by_shape(problems):
        alike = _stacked([problems[i] for i in group])
        centers = alike.inner_lower / 2 + alike.inner_upper / 2
        most_parts = _PARTS_A_STEP * max_steps
        search = splitter.search(alike, centers, (), functools.partial(accepts, group), most_parts)
        try:
            for _ in search.rounds():
                if tally.witness is not None:
                    return
        finally:
            tally.subproblems += int(search.parts.sum())
        for index, margin in zip(group, search.margin, strict=True):
            if margin > 0:
                tally.prove(index, margin)


def _is_witness(context: Context, index: int, problem: Problem, x: np.ndarray) -> bool:
    _, model, tally, _ = context
    if tally.witness is not None:
        return False
    y = model.with_weights(model.weights)(x)
    unsafe = Unsafe(problem.coefficients, jnp.asarray(problem.limits))
    return tally.note_point(index, x, np.asarray(y), np.asarray(unsafe.excess(y).min()))


def _stacked(problems: Sequence[Problem]) -> Problem:
    return jax.tree.map(lambda *arrays: np.stack(arrays), *problems)  # type: ignore[no-any-return]
