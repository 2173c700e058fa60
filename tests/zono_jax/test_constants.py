"""What a model computes from its weights alone is bounded, however ill-conditioned, or refused."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import scipy
from jax import lax

import zono_jax
from tests.zono_jax.trials import enable_x64

pytestmark = pytest.mark.versions

ONE = np.float32(1)


def matrix(seed, values, *, symmetric=False):
    rng = np.random.default_rng(seed)
    left, right = (np.linalg.qr(rng.normal(size=(3, 3)))[0] for _ in range(2))
    w = ((left * values) @ (left.T if symmetric else right)).astype(np.float32)
    return np.tril(w) + np.tril(w, -1).T if symmetric else w


def squares(arrays):
    """The signs of vectors are the library's choice."""
    return [x * x for x in arrays]


# Each takes a module, and is run by NumPy in float64 for its reference.
ALGEBRA = {
    "svd": lambda np, w: squares(np.linalg.svd(w)),
    "tall svd": lambda np, w: squares(np.linalg.svd(w[:, :2], full_matrices=False)),
    "eigh": lambda np, w: squares(np.linalg.eigh(w)),
    "cholesky": lambda np, w: [np.linalg.cholesky(w)],
    "qr": lambda np, w: squares(np.linalg.qr(w)),
    "inv": lambda np, w: [np.linalg.inv(w)],
    "solve": lambda np, w: [np.linalg.solve(3 * w, w[0] + 1)],
    "triangular": lambda np, w: [
        (jax.scipy if np is jnp else scipy).linalg.solve_triangular(w, w[0], lower=True)
    ],
}


@pytest.mark.parametrize("name", ALGEBRA)
def test_linear_algebra_holds_the_exact_result(name):
    def bound(w):
        return zono_jax.bounds(lambda x: [x * y for y in ALGEBRA[name](jnp, w)], ONE, ONE)

    spectra = [3, 2, 1], [1, 0.999, 0.1], [1, 0.5, 1e-3], [1, 1 - 1e-6, 1e-6]
    for seed in range(5):
        for values in spectra:
            w = matrix(seed, values, symmetric=name in ("eigh", "cholesky"))
            for lower, upper, exact in zip(
                *bound(w), ALGEBRA[name](np, w.astype(float)), strict=True
            ):
                assert np.all((np.asarray(lower) <= exact) & (exact <= np.asarray(upper)))
                if values == spectra[0] and name != "triangular":
                    assert np.all(upper - lower < 2e-3 * (1 + np.abs(exact).max()))


@pytest.mark.slow
def test_special_functions_and_spectra_hold_the_exact_result():
    w = np.float32([1e-3, 0.5, 0.9999, 1.0001, 1.4616, 2.0001, 30, 1e4])

    def results(np, special, w):
        spectrum = np.fft.fft(w)
        functions = special.gammaln, special.digamma, special.i0e, special.i1e, np.arcsinh, np.cbrt
        inverses = special.erfinv(w[:3]), np.arctanh(w[:3]), np.arccosh(w[3:])
        return [*(f(w) for f in functions), *inverses, spectrum.imag, np.fft.ifft(spectrum).real]

    found = zono_jax.bounds(lambda x: [x * y for y in results(jnp, jax.scipy.special, w)], ONE, ONE)
    exacts = results(np, scipy.special, w.astype(float))
    for lower, upper, exact in zip(*found, exacts, strict=True):
        assert np.all((np.asarray(lower) <= exact) & (exact <= np.asarray(upper)))
        # Near 1, erfinv magnifies the two roundings of its operand's square by up to exp(y²).
        magnified = 4 * 2.0**-24 * np.exp(exact**2) if exact is exacts[6] else 0
        assert np.all(upper - lower < 1e-4 * (1 + np.abs(exact).max()) + magnified)


@pytest.mark.parametrize(
    "constant",
    [
        lambda w: lax.while_loop(lambda z: z < 9, lambda z: z * 1.1, w[0, 0] ** 2 + 1),
        lambda w: (jnp.fft.fft(w[0]) - jnp.fft.fft(w[1])).real[0],
        lambda w: jnp.linalg.eigvals(w).real[0],
        lambda w: jax.scipy.sparse.linalg.cg(w, w[0], maxiter=1)[0][0],
    ],
)
def test_a_constant_whose_error_has_no_bound_is_refused(constant):
    w = jnp.asarray(matrix(0, [3, 2, 1], symmetric=True))
    with pytest.raises(zono_jax.UnsupportedOperation, match="outside the function"):
        zono_jax.bounds(lambda x: x * constant(w), ONE, ONE)
    weight = constant(w)
    lower, upper = zono_jax.bounds(lambda x: x * weight, ONE, ONE)
    assert lower <= weight <= upper


def test_a_solve_for_the_input_says_what_to_do_instead():
    a, box = jnp.array([[2.0, 0.5], [0.5, 1.5]]), (jnp.zeros(2), jnp.ones(2))
    with pytest.raises(zono_jax.UnsupportedOperation, match="multiply by the inverse"):
        zono_jax.bounds(lambda x: jnp.linalg.solve(a, x), *box)
    found = zono_jax.bounds(lambda x: jnp.linalg.inv(a) @ x, *box)
    np.testing.assert_allclose(found, np.array([[-2, -2], [6, 8]]) / 11, atol=1e-3)


HALVES = np.linspace(1, 2, 4).astype(jnp.bfloat16)
IN_MANY_NARROW_STEPS = {
    "acosh": lambda: lax.acosh(HALVES),
    "cumlogsumexp": lambda: lax.cumlogsumexp(HALVES),
    "nextafter": lambda: lax.nextafter(HALVES, HALVES[::-1]),
    "triangular_solve": lambda: lax.linalg.triangular_solve(np.diag(HALVES), HALVES[None]),
}


@pytest.mark.parametrize("name", IN_MANY_NARROW_STEPS)
def test_what_errs_by_more_than_a_narrow_rounding_is_refused(name):
    with pytest.raises(zono_jax.UnsupportedOperation, match=f"'{name}'.*reduced precision"):
        zono_jax.bounds(lambda x: x * IN_MANY_NARROW_STEPS[name]().astype("f4"), ONE, ONE)


def test_a_narrow_special_function_holds_what_is_computed():
    w = np.linspace(-0.99, 0.99, 99).astype(jnp.bfloat16)
    lower, upper = zono_jax.bounds(lambda x: x * lax.erf_inv(w).astype("f4"), ONE, ONE)
    y = np.float32(lax.erf_inv(w))
    assert ((lower <= y) & (y <= upper) & (upper - lower < 0.2)).all()


def test_an_inverse_error_function_holds_the_exact_value_near_one():
    w = 1 - np.geomspace(1e-12, 1e-2, 50)
    with enable_x64():
        ends = zono_jax.bounds(lambda x: x * lax.erf_inv(w), np.float64(1), np.float64(1))
    (lower, upper), y = map(np.asarray, ends), scipy.special.erfcinv(1 - w)
    assert ((lower <= y) & (y <= upper) & (upper - lower < 1e-3)).all()


def test_a_loop_that_counts_by_floats_is_refused():
    def count(goes_on):
        return zono_jax.bounds(
            lambda x: x * lax.while_loop(goes_on, lambda i: i + 1, 0).astype("f4"), ONE, ONE
        )

    lower, upper = count(lambda i: i * 7 < 70)
    assert 9.9 < lower <= 10 <= upper < 10.1
    # This ends at 10 in float32, and at 11 over the reals.
    with pytest.raises(zono_jax.UnsupportedOperation, match="'while'"):
        count(jax.jit(lambda i: i.astype("f4") * 0.7 < 7))
