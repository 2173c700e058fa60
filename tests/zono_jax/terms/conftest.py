import jax
import numpy as np
import pytest

from tests.zono_jax.terms import arithmetic
from zono_jax._engine import crossing, maps


@pytest.fixture(autouse=True)
def _one_operation_at_a_time():
    """So nothing is fused, every CPU rounds alike, and no compiled stage outlives a switch."""
    with jax.disable_jit():
        yield


@pytest.fixture
def products_from_the_left(monkeypatch):
    """A device whose products add their terms one by one, which a CPU's kernels do not."""

    def contract(call, x, y, for_transpose=False):
        return arithmetic.from_the_left(x.ravel() * y.ravel()).reshape(call.results[0].shape)

    monkeypatch.setattr(maps, "contract", contract)
    monkeypatch.setattr(crossing, "dot", arithmetic.dot_from_the_left)


@pytest.fixture
def reductions_from_the_left(monkeypatch):
    """One whose `x.sum(axis)` does."""

    def in_order(x, axis=None, keepdims=False):
        x, axis = (np.ravel(x), 0) if axis is None else (x, axis)
        total = arithmetic.in_order(np.moveaxis(np.asarray(x), axis, -1))
        return arithmetic.floats(np.expand_dims(total, axis) if keepdims else total)

    monkeypatch.setattr(type(arithmetic.floats(0)), "sum", in_order)


@pytest.fixture
def tpu_allowances(monkeypatch):
    """The constants for a TPU, whose library functions may err far more than its sums."""
    monkeypatch.setattr(jax, "default_backend", lambda: "tpu")
