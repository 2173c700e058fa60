"""The self-check passes here, and fails on arithmetic that is made worse on purpose."""

import jax
import jax.numpy as jnp
import pytest
from jax import lax

import hdc_jax
import zono_jax
from brink_jax import Runner
from brink_jax._commands.selfcheck import arithmetic, methods, narrow


@pytest.mark.slow
def test_this_device_passes(brink):
    finished = brink("selfcheck", "--no-throughput", "--json")
    assert (finished.status, finished.summary["failed"]) == (0, [])
    assert 0 < finished.summary["checks"]["addition"] <= 1


def test_coarse_arithmetic_fails(brink, monkeypatch):
    def coarse(x):
        return lax.reduce_precision(x, exponent_bits=8, mantissa_bits=7)

    rough = arithmetic.FUNCTIONS["tanh"]._replace(on_device=lambda x: coarse(jnp.tanh(x)))
    monkeypatch.setattr(arithmetic, "FUNCTIONS", {"tanh": rough})
    monkeypatch.setattr(arithmetic, "matmul", lambda a, b: coarse(a) @ coarse(b))
    monkeypatch.setattr(narrow, "checks", lambda *_: [])
    monkeypatch.setattr(arithmetic, "_PRODUCTS", [(512, 16, 512)])
    monkeypatch.setattr(arithmetic, "_CONVOLUTIONS", [])
    for name in ("proof_checks", "hdc_checks"):
        monkeypatch.setattr(methods, name, lambda *_: [])
    finished = brink("selfcheck", "--no-throughput", "--json")
    assert (finished.status, finished.summary["failed"]) == (1, ["tanh", "product 512×16×512"])


def test_bounds_without_rounding_terms_fail(monkeypatch):
    monkeypatch.setattr(zono_jax, "bounds", lambda f, a, b: zono_jax.Bounds(f(a), f(b)))
    assert not any(check.passed for check in methods.proof_checks(Runner(), 0))


def test_one_wrong_sign_fails(monkeypatch):
    encode = hdc_jax.encode
    monkeypatch.setattr(hdc_jax, "encode", lambda model, x: encode(model, x).at[9].multiply(-1))
    failed = [check.name for check in methods.hdc_checks(Runner(), 0) if not check.passed]
    assert failed == ["HDC projection encoding", "HDC record encoding"]


def test_a_default_precision_below_the_one_that_is_charged_fails():
    class CoarseDevice:
        """It rounds its input to bfloat16, and the analysis does not know."""

        def jit(self, f):
            return f if f.__name__ != "flat" else lambda x, w: f(lax.reduce_precision(x, 8, 7), w)

    x = jnp.full((1, 2), 1 + 2.0**-8)
    with jax.default_matmul_precision("highest"):
        check = narrow._check(CoarseDevice(), "default", lambda x, w: [x @ w], x, x.T)
    assert not check.passed
