"""A constant that a library computes may be as wrong as docs/soundness.md allows."""

import jax.numpy as jnp
import numpy as np
from jax import lax

from tests.zono_jax.exact import mp
from tests.zono_jax.terms.arithmetic import (
    FUNCTION,
    N,
    U,
    assert_ordered,
    assert_within,
    each,
    exact,
    floats,
    full,
    positive,
)
from tests.zono_jax.terms.made import DRIFT, drifting, operation
from zono_jax._engine.rules.constants import computed
from zono_jax._floats import conditioning


def test_a_special_function_may_err_as_a_library_does():
    x, op = positive(0), operation(lax.cbrt, (N,))
    assert_within(computed(op, x)[0].interval, each(mp.cbrt, exact(x)) * (1 + mp.mpf(FUNCTION)))
    assert_within(computed(op, drifting(1, varies=False))[0].interval, mp.cbrt(1 + DRIFT))


def test_an_inverse_error_function_may_be_that_of_a_rounded_operand():
    x = full(1 - 2.0**-16)
    (y,) = computed(operation(lax.erf_inv, (N,)), x)
    assert_within(y.interval, each(mp.erfinv, exact(x) + mp.mpf(U) / 2))


def test_each_part_of_a_spectrum_may_err_by_a_share_of_the_whole():
    x = jnp.asarray(np.complex64([1, 0]))
    assert_within(computed(operation(lax.imag, x), x)[0].interval, exact(FUNCTION))


def errors(name, a, *results):
    return conditioning.ERRORS[name]([conditioning.Given(a, jnp.zeros_like(a))], list(results))


def test_a_factorisation_may_be_that_of_a_nearby_matrix():
    for order in (1, 256):
        a = floats(np.diag(np.eye(order)[0]))
        (error,) = errors("svd", a, jnp.diag(a))
        assert_ordered(2 * FUNCTION + order * U, error, 1e-4)


def test_a_vector_that_cannot_turn_may_still_be_of_another_length():
    error, _ = errors("eigh", full(3, (1, 1)), full(1, (1, 1)), full(3, 1))
    assert_ordered(FUNCTION, error, 1e-4)
