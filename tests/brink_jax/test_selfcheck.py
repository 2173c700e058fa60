"""The self-check passes here, and fails on arithmetic that is made worse on purpose."""

import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

import hdc_jax
import zono_jax
from brink_jax import _bundled, load_dataset
from hdc_jax import _measuring as hdc
from zono_jax._measuring import arithmetic, narrow, proofs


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
    monkeypatch.setattr(narrow, "precisions", lambda *_: [])
    monkeypatch.setattr(arithmetic, "_PRODUCTS", [(512, 16, 512)])
    monkeypatch.setattr(arithmetic, "_CONVOLUTIONS", [])
    monkeypatch.setattr(proofs, "networks", lambda *_: [])
    monkeypatch.setattr(hdc, "checks", lambda *_: {})
    finished = brink("selfcheck", "--no-throughput", "--json")
    assert (finished.status, finished.summary["failed"]) == (1, ["tanh", "product 512×16×512"])


def test_bounds_without_rounding_terms_fail(monkeypatch):
    monkeypatch.setattr(proofs, "bounds", lambda f, a, b: zono_jax.Bounds(f(a), f(b)))
    assert [share for _, share in proofs.networks(np.random.default_rng(0))] == [np.inf] * 3


def test_one_wrong_sign_fails(monkeypatch):
    encode = hdc_jax.encode
    monkeypatch.setattr(hdc, "encode", lambda model, x: encode(model, x).at[9].multiply(-1))
    data = load_dataset(_bundled.MNIST_TEST).first(24)
    failed = [name for name, share in hdc.checks(data.x, data.y, 0).items() if share]
    assert failed == ["HDC projection encoding", "HDC record encoding"]


def test_a_precision_below_the_one_that_is_charged_fails(monkeypatch):
    """The device rounds its operands to bfloat16, and the bounds are for float32."""

    def exactly(f, x, _, **options):
        return zono_jax.bounds(lambda z: jnp.matmul(z, x.T, precision="highest").ravel(), x, x)

    monkeypatch.setattr(narrow, "bounds", exactly)
    x = jnp.full((1, 2), 1 + 2.0**-8)
    _, share = narrow._check("default", lambda x, w: [lax.reduce_precision(x, 8, 7) @ w], x, x.T)
    assert share > 1
