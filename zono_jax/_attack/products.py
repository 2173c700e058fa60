"""A model in the form that a CPU differentiates fastest, for searches that prove nothing.

Inside a loop, XLA's convolutions for CPUs, and all their gradients, are many times slower than
the same sums with the channels last, or written as matrix products.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

import jax
from jax import Array
from jax.extend import core

from zono_jax._attack.rewriting import rewritten
from zono_jax._engine.convolution import convolve, transposed
from zono_jax._engine.model import Function


def as_products(f: Function, like: Array) -> Function:
    """`f`, up to rounding, with quicker convolutions on a CPU. Its weights are constants."""
    return rewritten(f, like, quick_convolution)


def quick_convolution(eqn: core.JaxprEqn) -> Callable[..., Array] | None:
    if eqn.primitive.name != "conv_general_dilated" or eqn.params["batch_group_count"] != 1:
        return None
    avals: list[Any] = [atom.aval for atom in (*eqn.invars, *eqn.outvars)]
    fits = jax.default_backend() == "cpu" and len({a.dtype for a in avals}) == 1
    return partial(_convolved, eqn.params) if fits else None


def _convolved(params: dict[str, Any], x: Array, kernel: Array) -> Array:
    def backward(given: tuple[Array, Array], rows: Array) -> tuple[Array, Array]:
        x, kernel = given
        pull = jax.vjp(partial(convolve, params, x, for_transpose=True), kernel)[1]
        return transposed(params, rows, kernel, x.shape), pull(rows)[0]

    apply = jax.custom_vjp(partial(convolve, params))
    apply.defvjp(lambda *given: (convolve(params, *given), given), backward)
    return apply(x, kernel)
