"""Bounds hold for the precision that runs: narrow dtypes, casts, and a backend's products."""

from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

import zono_jax
from tests.zono_jax.trials import enable_x64
from zono_jax import Status
from zono_jax._floats import formats

pytestmark = pytest.mark.versions

F16, BF16, F32 = jnp.float16, jnp.bfloat16, jnp.float32
RNG = np.random.default_rng(0)
W1, B1, W2 = (RNG.normal(size=shape).astype("f") / 4 for shape in ((24, 8), (8,), (8, 3)))
X = RNG.uniform(0, 1, 24).astype("f")


def assert_inside(found, *values):
    for value in values:
        value = np.asarray(value).astype(float)
        assert np.all((np.asarray(found.lower) <= value) & (value <= np.asarray(found.upper)))


def width(found):
    return float((found.upper - found.lower).max())


def every_number(dtype, least, most):
    with np.errstate(invalid="ignore"):
        numbers = np.arange(2**16, dtype=np.uint16).view(dtype).astype("f")
    return numbers[(numbers >= least) & (numbers <= most)]


@jax.numpy_dtype_promotion("standard")
def mlp(x, dtype):
    hidden = jnp.maximum(x.astype(dtype) @ W1.astype(dtype) + B1.astype(dtype), 0)
    return hidden @ W2.astype(dtype)


def test_a_float16_model_is_not_taken_for_its_float32_copy():
    def margin(x, dtype):
        y = x.astype(dtype) * 0.75 + 1500
        return jnp.concatenate([jnp.full(1, 1500.9, F32), y.astype(F32)])

    x = np.float32([0.5])
    assert margin(x + 0.5, F16).argmax() == 1
    assert zono_jax.certify(partial(margin, dtype=F32), x, 0, 0.5).verified
    assert zono_jax.certify(partial(margin, dtype=F16), x, 0, 0.5).status == Status.UNKNOWN


@pytest.mark.parametrize("dtype", [F16, BF16])
def test_a_narrow_network_lies_in_its_bounds_with_and_without_excess_precision(dtype):
    f, unit = partial(mlp, dtype=dtype), float(jnp.finfo(dtype).eps) / 2
    for eps in (0, 0.01):
        points = np.clip(X + eps * RNG.choice([-1, 1], (200, 24)).astype("f"), X - eps, X + eps)
        found = zono_jax.bounds(f, X - eps, X + eps)
        w1, b1, w2 = (w.astype(dtype).astype(float) for w in (W1, B1, W2))
        never_rounded = np.maximum(points @ w1 + b1, 0) @ w2
        assert_inside(found, jax.vmap(f)(points), jax.jit(jax.vmap(f))(points), never_rounded)
        assert width(found) < 30 * eps + 100 * unit
    assert zono_jax.certify(f, X.astype(dtype), f(X).argmax(), 0.001).verified


def library(x):
    size = jnp.abs(x) + 2.0**-6
    curves = jnp.tanh, lax.logistic, lax.erf, lax.erfc, jnp.exp, jnp.expm1, jnp.sin, jnp.arctan
    of_size = jnp.log, jnp.log1p, jnp.sqrt, lax.rsqrt, lambda z: z**1.5, lambda z: z**-2
    return [*(f(x) for f in curves), *(f(size) for f in of_size), x**5, x / 3, x / size]


@pytest.mark.parametrize("dtype", [F16, pytest.param(BF16, marks=pytest.mark.slow)])
def test_every_narrow_number_through_each_library_function(dtype):
    x = every_number(dtype, -8, 8)
    x = jnp.asarray(x[(np.abs(x) > 1e-20) | (x == 0)], dtype)
    found = zono_jax.bounds(library, x, x, method="interval")
    for lower, upper, *values in zip(*found, library(x), jax.jit(library)(x), strict=True):
        assert_inside(zono_jax.Bounds(lower, upper), *values)
        assert np.all(upper - lower < 0.3 * (1 + np.abs(values[0].astype(F32))))


def test_a_value_may_be_rounded_for_one_reader_and_not_for_another():
    def f(x):
        y = x.astype(F16)
        return y.astype(F32) - lax.optimization_barrier(y).astype(F32)

    x = np.float32([1 + 2.0**-11])
    assert_inside(zono_jax.bounds(f, x, x), -(2.0**-11), 2.0**-11)


@pytest.mark.parametrize(
    "f",
    [
        lambda x: (x * 300).astype(F16),
        lambda x: x.astype(F16) * 300 * 2.0**-10,
        lambda x: jnp.tanh(x.astype(F16) @ jnp.full((2, 2), 150, F16)),
        lambda x: x.astype(F16) ** -2,
    ],
)
def test_nothing_is_proved_where_float16_may_overflow(f):
    assert zono_jax.certify(f, np.float32([256, 250]), 0, 1).status == Status.OVERFLOW
    assert np.isfinite(zono_jax.certify(f, np.float32([2, 1]), 0, 0.1).margin)


@pytest.mark.parametrize(
    ("dtype", "x", "factor", "weight"),
    [
        (np.float16, 1e-3, 1e3, 1e2),
        (np.float32, 1e-30, 1e30, 1e10),
        (np.float32, 1e30, 1e-30, 1e10),
    ],
)
def test_nothing_is_proved_where_a_moved_factor_may_overflow(dtype, x, factor, weight):
    def f(x):
        return (x.astype(dtype) * dtype(factor)) @ np.full((1, 1), weight, dtype)

    assert np.isfinite(f(jnp.float32([x])))
    assert zono_jax.bounds(f, jnp.float32([x]), jnp.float32([x])).upper == np.inf


def test_a_factor_that_is_folded_into_float16_weights_may_make_them_zero():
    factor, weights = np.float16(2**-12), np.full((8, 1), 2**-14, np.float16)
    x = jnp.full(8, 2.0**14)
    found = zono_jax.bounds(lambda x: (x.astype(np.float16) * factor) @ weights, x, x)
    assert -1 < float(found.lower[0]) <= np.float16(x) @ (factor * weights) == 0


def test_float16_subnormals_round_coarsely_and_a_tpu_may_flush_them(monkeypatch):
    def f(x):
        return (x.astype(F16) * np.full(1, 2.0**-20, F16)).astype(F32)

    x = np.float32([1.03])
    found = zono_jax.bounds(f, x, x)
    assert_inside(found, f(x), 1.03 * 2.0**-20)
    assert found.lower > 0
    monkeypatch.setattr(formats, "backend", lambda: "tpu")
    assert_inside(zono_jax.bounds(f, x * 1000, x * 1000), 0)


def test_a_long_narrow_range_may_be_rounded_or_not():
    x = np.zeros(260, "f")
    found = zono_jax.bounds(lambda x: x + lax.iota(BF16, 260).astype(F32), x, x)
    assert_inside(found, np.arange(260), np.arange(260).astype(BF16))


def test_a_rule_of_the_users_own_is_refused_at_reduced_precision():
    rules = {"asinh": lambda x, **_: zono_jax.Relaxation(-jnp.abs(x.lower), jnp.abs(x.upper))}
    with pytest.raises(zono_jax.UnsupportedOperation, match="reduced precision"):
        zono_jax.bounds(lambda x: jnp.arcsinh(x.astype(F16)), X, X, rules=rules)


@pytest.mark.slow
def test_a_narrow_loop_holds_under_jit_with_tuned_slopes():
    def f(x):
        def step(y, _):
            return jnp.maximum(y @ W1[:8].astype(F16), 0) + y / 2, None

        return lax.scan(step, x.astype(F16), length=12)[0]

    x = X[:8]
    found = jax.jit(lambda x: zono_jax.bounds(f, x - 1e-3, x + 1e-3, method="tight"))(x)
    assert_inside(found, jax.vmap(f)(x + RNG.uniform(-9e-4, 9e-4, (200, 8)).astype("f")))
    assert width(found) < 0.3 * float(f(x).max())


def test_a_narrow_sum_may_lose_every_small_term():
    x = np.float32([1] + [2.0**-11] * 63)
    found = zono_jax.bounds(lambda x: lax.reduce_sum(x.astype(F16), (0,)), x, x)
    assert_inside(found, np.add.accumulate(x.astype(F16))[-1], x.sum())
    assert width(found) < 0.1


@pytest.mark.parametrize("dtype", [F16, BF16])
def test_this_device_adds_narrow_products_up_in_float32(dtype):
    def f(x):
        x, ones = x.astype(dtype), jnp.ones((4096, 4), dtype)
        convolved = lax.conv(x[None, :, None], ones.T[..., None], (1,), "VALID")
        return jnp.concatenate([x @ ones, (x @ ones[:, 0])[None], convolved.ravel()])

    x = np.ones(4096, "f")
    assert_inside(found := zono_jax.bounds(f, x, x, method="interval"), f(x), jax.jit(f)(x))
    assert width(found) < 200


def cut(x, bits):
    """With so many bits after the point, and the others cut off."""
    return (x.view(np.uint32) >> (23 - bits) << (23 - bits)).view("f").astype(float)


def rounded(x, dtype):
    return x.astype(dtype).astype(float)


def in_three_passes(x, w):
    (x1, x2), (w1, w2) = ((cut(z, 7), cut((z - cut(z, 7)).astype("f"), 7)) for z in (x, w))
    return x1 @ w1 + x1 @ w2 + x2 @ w1


PRODUCTS = [
    ("tpu", None, lambda x, w: rounded(x, BF16) @ rounded(w, BF16), 1 + 2.0**-8 - 2.0**-20),
    ("tpu", "high", in_three_passes, 1 + 2.0**-7 - 2.0**-23),
    ("gpu", None, lambda x, w: cut(x, 10) @ cut(w, 10), 1 + 2.0**-10 - 2.0**-20),
    ("gpu", "high", lambda x, w: cut(x, 10) @ cut(w, 10), 1 + 2.0**-10 - 2.0**-20),
    ("cpu", "BF16_BF16_F32", lambda x, w: rounded(x, BF16) @ rounded(w, BF16), 1 + 2.0**-8),
    ("cpu", "F16_F16_F32", lambda x, w: rounded(x, F16) @ rounded(w, F16), 1 + 2.0**-11),
    ("cpu", "BF16_BF16_F32_X3", in_three_passes, 1 + 2.0**-7 - 2.0**-23),
    ("cpu", "TF32_TF32_F32", lambda x, w: cut(x, 10) @ cut(w, 10), 1 + 2.0**-10 - 2.0**-20),
]


@pytest.mark.parametrize(("backend", "precision", "device", "worst"), PRODUCTS)
def test_a_product_is_charged_for_its_own_precision(monkeypatch, backend, precision, device, worst):
    """Each operand is the number that the device's format holds worst."""
    monkeypatch.setattr(formats, "backend", lambda: backend)
    x, w = np.full(4, worst, "f"), np.full((4, 2), worst, "f")
    with jax.default_matmul_precision(precision):
        by_default = zono_jax.bounds(lambda x: x @ w, x, x)
    named = zono_jax.bounds(lambda x: jnp.dot(x, w, precision=precision), x, x)
    with jax.default_matmul_precision("highest"):
        full = zono_jax.bounds(lambda x: x @ w, x, x)
    assert_inside(by_default, device(x, w), x.astype(float) @ w)
    np.testing.assert_array_equal(named, by_default)
    assert np.all(device(x, w) < full.lower)
    assert width(by_default) < 20 * np.abs(device(x, w) - x.astype(float) @ w).max()


def test_a_convolution_on_a_tpu_has_bfloat16_operands(monkeypatch):
    monkeypatch.setattr(formats, "backend", lambda: "tpu")
    x = np.full((1, 1, 3), 1 + 2.0**-8, "f")
    assert_inside(zono_jax.bounds(lambda z: lax.conv(z, x, (1,), "VALID"), x, x), 3)


def test_an_algorithm_may_add_in_float16():
    x = np.float32([1] + [2.0**-11] * 63)
    found = zono_jax.bounds(lambda x: jnp.dot(x, jnp.ones(64), precision="F16_F16_F16"), x, x)
    assert_inside(found, 1, x.sum())


@pytest.mark.slow
def test_mixed_operations_lie_in_their_bounds():
    mask, places = np.arange(8) < 6, np.array([1, 1, 5])

    def f(x):
        y = jnp.dot(x.astype(BF16), W1.astype(BF16), preferred_element_type=F32)
        y = (y - y.mean()) * lax.rsqrt(y.var() + 1e-5)
        y = jax.nn.gelu(lax.reduce_precision(y, 5, 10).astype(F16)) + jnp.arange(8, dtype=F16) / 8
        y = y.at[places].add(y[:3]) + jnp.pad(y[places], (0, 5), constant_values=0.1)
        return jax.nn.softmax(y, where=mask), y.reshape(4, 2).max(1).astype(jnp.float8_e4m3fn)

    def flat(x):
        return jnp.concatenate([y.astype(F32) for y in f(x)])

    found = zono_jax.bounds(flat, X, X)
    assert_inside(found, flat(X), jax.jit(flat)(X))
    assert width(found) < 3


def test_float64_weights_may_meet_a_float32_input():
    with enable_x64():
        w, x = np.array([[1 + 2.0**-30, 0], [0, 1]]), np.float32([0.9, 0.1])
        proof = zono_jax.certify(lambda x: jnp.dot(w, x.astype(float)) + 0.1, x, 0, 0.01)
        assert 0.7799 < proof.margin < 0.78
        with jax.numpy_dtype_promotion("standard"):
            assert_inside(zono_jax.bounds(lambda x: jnp.asarray(w) @ x, x, x), w @ x)


def test_a_float64_input_may_be_cast_down():
    with enable_x64():
        x = X.astype(float) / 3
        found = zono_jax.bounds(partial(mlp, dtype=F32), x, x)
        assert_inside(found, mlp(jnp.asarray(x), F32))
        assert width(found) < 1e-4
        with pytest.raises(zono_jax.UnsupportedOperation, match="pass the input as float32"):
            zono_jax.bounds(lambda x: jnp.tanh(x.astype(F16)), x, x)


def test_logits_within_a_models_tie_margin_are_not_verified():
    def logits(x):
        return x

    x = np.float32([0, 1e-8])
    assert zono_jax.certify(logits, x, 1, 0).verified
    logits.tie_margin = 1e-6
    proof = zono_jax.certify(logits, x, 1, 0)
    assert (proof.verified, proof.margin, proof.status) == (False, 0, Status.UNKNOWN)
    assert zono_jax.certify(logits, 1000 * x, 1, 0).verified
