"""Calls a user's model without changing it."""

import functools
import inspect
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.extend import core
from jax.interpreters import partial_eval

from spec_jax._leaves import rebuilt, split_arrays

TRAINING_MODE = (
    "Is the model in training mode? Call model.eval() on an NNX model; give a Linen model "
    "deterministic=True and use_running_average=True."
)


def stateless(
    model: Callable[..., Any], *, refusal: type[Exception] = ValueError
) -> Callable[..., Any]:
    """`model` as a function that any trace may close over, and that leaves it as it is.

    An NNX module that uses `nnx.RNN`, `nnx.scan`, `nnx.remat` or `nnx.jit` writes to itself when
    it is called, which Flax allows only in the trace that made it. So each call is made on a copy.

    Args:
        model: A function, a callable pytree, a method of one, or a `functools.partial` of those.
        refusal: What a call raises if the model keeps statistics or draws new random numbers, so
            that no verdict about one call would hold for the next.

    Example:
        >>> f = stateless(model)
        >>> jax.jit(lambda x: f(x))(x)
    """
    tree = _as_pytree(model)
    if not any(map(_is_nnx, jax.tree.leaves(tree, is_leaf=_is_nnx))):
        return model

    def call(*args: Any, **kwargs: Any) -> Any:
        copy = rebuilt(tree)
        before = jax.tree.leaves(copy)
        result = copy(*args, **kwargs)
        is_untouched = list(map(id, jax.tree.leaves(copy))) == list(map(id, before))
        if not is_untouched and _changes_its_state(tree, args, kwargs):
            raise refusal(
                f"the model changes its state or draws random numbers when called. {TRAINING_MODE}"
            )
        return result

    return call


def _is_nnx(node: Any) -> bool:
    """By name, since Flax takes long to import."""
    return any(kind.__module__.startswith("flax.nnx") for kind in type(node).__mro__)


def _as_pytree(model: Any) -> Any:
    """With any module that a method or a `partial` holds among its leaves."""
    if inspect.ismethod(model):
        return jax.tree_util.Partial(model.__func__, model.__self__)
    if type(model) is functools.partial:
        return jax.tree_util.Partial(_call, _as_pytree(model.func), *model.args, **model.keywords)
    return model


def _call(function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    return function(*args, **kwargs)


def _changes_its_state(model: Any, args: Any, kwargs: Any) -> bool:
    """Whether a call computes a new value for a float of the model, or for a leaf that it reads.

    A counter that no result depends on may move, as that of `nnx.RNN`'s unused random keys does.
    """
    weights, with_weights = split_arrays(model)
    paths = [path for path, x in jax.tree.leaves_with_path(model) if isinstance(x, jax.Array)]

    def run(weights: list[Any]) -> tuple[list[Any], Any]:
        copy = with_weights(weights)
        result = copy(*args, **kwargs)
        after = dict(jax.tree.leaves_with_path(copy))
        return [after.get(path, 0) for path in paths], result

    jaxpr = jax.make_jaxpr(run)(weights).jaxpr
    results = len(jaxpr.outvars) - len(weights)
    _, is_read = partial_eval.dce_jaxpr(jaxpr, [False] * len(weights) + [True] * results)
    matters = [
        read or bool(jnp.issubdtype(x.dtype, jnp.floating))
        for x, read in zip(weights, is_read, strict=True)
    ]
    updates, is_source = partial_eval.dce_jaxpr(jaxpr, matters + [False] * results)
    return list(is_source) != matters or _computes(updates) or _rearranges(updates)


def _rearranges(jaxpr: Any) -> bool:
    """Whether moves alone leave a value in another place, as a swap or a transposition does."""
    if not jaxpr.eqns:
        return list(jaxpr.invars) != list(jaxpr.outvars)
    rng = np.random.default_rng(0)

    def sample(aval: Any) -> Any:
        if jnp.issubdtype(aval.dtype, jax.dtypes.prng_key):
            like = jax.eval_shape(jax.random.key_data, aval)
            return jax.random.wrap_key_data(rng.integers(0, 100, like.shape).astype(like.dtype))
        return rng.integers(0, 100, aval.shape).astype(aval.dtype)

    with jax.core.eval_context():
        before = [sample(each.aval) for each in jaxpr.invars]
        after = jax.core.eval_jaxpr(jaxpr, [None] * len(jaxpr.constvars), *before)
        return not all(
            a.shape == b.shape and (a == b).all() for a, b in zip(before, after, strict=True)
        )


def _computes(jaxpr: Any) -> bool:
    """Whether it does more than hand its operands on, through calls and loops."""
    for eqn in jaxpr.eqns:
        if eqn.effects and not eqn.outvars:  # debug_print and the like
            continue
        bodies = [x for x in eqn.params.values() if isinstance(x, core.Jaxpr | core.ClosedJaxpr)]
        # `nnx.scan` and `nnx.vmap` move a stack's axis to the front, and back.
        is_move = eqn.primitive.name == "transpose"
        if any(map(_computes, bodies)) or not (bodies or is_move):
            return True
    return False


def tie_margin_of(f: Any, x: Any) -> float:
    """The lead that a logit of `f` needs at inputs like `x`, since a smaller one counts as a tie.

    A model says so as its `tie_margin`. A classifier whose final softmax was dropped has one, since
    that rounds near logits to equal probabilities. One that was a PyTorch module knows its last
    operator only once `for_shape` has told it the shape of its inputs.
    """
    sized = f.for_shape(np.shape(x)) if hasattr(f, "for_shape") else f
    return getattr(sized, "tie_margin", 0.0)
