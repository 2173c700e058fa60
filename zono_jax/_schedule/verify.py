"""A proof that no input in a box has an unsafe output, or an input that has."""

from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.typing import ArrayLike

from spec_jax import on_any_mesh
from spec_jax.threads import has_tracers, is_staged
from zono_jax._branch.state import Verdict, VerifierState
from zono_jax._branch.unsafe import Unsafe
from zono_jax._branch.verifier import Verifier
from zono_jax._engine.model import Function
from zono_jax._schedule.host import Host
from zono_jax._schedule.problems import Problem
from zono_jax._schedule.schedule import Schedule
from zono_jax._schedule.traced import Traced


@on_any_mesh
def verify(
    key: Array,
    f: Function,
    lower: Any,
    upper: Any,
    unsafe: Unsafe,
    *,
    inner: tuple[Any, Any] | None = None,
    max_steps: ArrayLike = 1000,
    verifier: Verifier | None = None,
) -> Verdict:
    """Prove that no input in the box has an unsafe output, or find one that has.

    Called plainly, it follows the schedule of `brink verify`: bounds first, then the kind of split
    that suits the model, with attacks, refinements and an LP solver in between. Under `jit`,
    `vmap` or a mesh, or with a `verifier`, it is one loop of `Verifier.step`, which decides less.

    Args:
        key: For the attacks.
        f: The model, of one input. That and its result may be pytrees.
        lower, upper: The ends of the box, each like an input.
        unsafe: The outputs to rule out, such as `misclassified(label, n_classes)`.
        inner: The box in which to seek a witness, if it is smaller. `region` gives both.
        max_steps: The most steps of a search. In the schedule, a step of fewer than 64 subproblems
            counts as a part of one.
        verifier: One search of your choice, in place of the schedule.

    Returns:
        A `Verdict`, which is `verified`, `falsified` or neither.

    Example:
        >>> outer, inner = region(x, 0.05)
        >>> verify(key, model, *outer, misclassified(label, 10), inner=inner).verified
    """
    if verifier is None and is_staged():
        # A search that splits inputs bounds nothing at its start, so this only checks the query.
        checker = Verifier(split="inputs", lanes=1, capacity=1)
        start = checker.init(key, f, lower, upper, unsafe, inner=inner)
        model = Traced(start.packed(f), start.box[0])
        if _are_plain_arrays(start, model.weights, max_steps):
            return _scheduled(model, start, float(max_steps))  # type: ignore[arg-type]
    search = verifier or Verifier()
    state = lax.while_loop(
        lambda state: ~state.done & (state.steps < max_steps),
        partial(search.step, f),
        search.init(key, f, lower, upper, unsafe, inner=inner),
    )
    return search.result(state)


def _are_plain_arrays(*trees: Any) -> bool:
    return not has_tracers(jax.tree.leaves(trees)) and jax.sharding.get_abstract_mesh().empty


def _scheduled(model: Traced, start: VerifierState, max_steps: float) -> Verdict:
    problem = Problem(*jax.device_get((*start.box, *start.inner, *start.unsafe)))

    def replays(index: int, x: np.ndarray, y: np.ndarray) -> bool:
        """Clear of ties, and in the model as it is written, which the schedule's may not be."""
        output = model.with_weights(model.weights)(jnp.asarray(x))
        return bool(start.unsafe.excess(output.astype(x.dtype)).min() <= -start.ties)

    decision = Schedule(Host()).decide(
        model.with_weights(jax.device_get(model.weights)),
        [problem],
        seed=int(jax.random.randint(start.key, (), 0, 2**31 - 1)),
        accept=replays,
        max_steps=max_steps,
    )
    tried = (x for x in (decision.witness, decision.nearest) if x is not None)
    return Verdict(
        verified=jnp.asarray(decision.verdict == "verified"),
        falsified=jnp.asarray(decision.verdict == "falsified"),
        margin=jnp.asarray(decision.margin, start.margin.dtype),
        witness=start.unpacked(jnp.asarray(next(tried, start.best.x))),
        subproblems=jnp.asarray(decision.subproblems, jnp.int32),
    )
