"""Neurons that the output does not depend on are not tightened, and no bound suffers for it."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import zono_jax
from tests.zono_jax.test_patches import KERNELS, X, channels_last, pooled, residual, same
from zono_jax._engine import policy
from zono_jax._engine.reach import reaching
from zono_jax._graph.layers import lowered


def two_cells(x):
    """As a query names them: by a matrix that is mostly zeros."""
    y = residual(x).ravel()
    return jnp.dot(np.eye(y.size, dtype="f")[[3, 700]] * np.float32([[1], [-1]]), y)


def masks_of(f):
    return reaching(*lowered(f, X, frozenset()))


@pytest.mark.parametrize(
    "f",
    [
        pytest.param(two_cells, marks=pytest.mark.versions),
        pytest.param(lambda x: pooled(x)[np.array([0, 7]), 2], marks=pytest.mark.versions),
        lambda x: channels_last(x)[4, 1:3],
        lambda x: jnp.maximum(same(x, KERNELS[0])[..., :2], x)[5, 5],
    ],
)
def test_the_mask_of_the_input_holds_the_pixels_that_move_the_output(f):
    xs = np.random.default_rng(0).normal(size=(300, *X.shape)).astype("f")
    moving = np.any(jax.jit(jax.vmap(jax.jacrev(f)))(xs).reshape(-1, X.size), 0)
    assert 0 < int(moving.sum()) < X.size / 2
    np.testing.assert_array_equal(masks_of(f)[0], moving)


def test_what_may_be_undefined_needs_every_neuron_before_it():
    def hidden(x):
        return same(jax.nn.relu(same(x, KERNELS[0])), KERNELS[1]) + 50

    assert 0 in masks_of(lambda x: (hidden(x) / 3)[0, 0])
    assert 0 not in masks_of(lambda x: (3 / hidden(x))[0, 0])
    assert 0 not in masks_of(lambda x: jnp.log(hidden(x))[0, 0])


def test_fewer_neurons_are_tightened_for_the_same_bounds(monkeypatch):
    def analysed():
        tasks = []
        with zono_jax.watching(lambda task, _: tasks.append(task)):
            bounds = jax.vmap(lambda x: zono_jax.bounds(two_cells, x - 0.2, x + 0.2))(
                np.stack([X, -X])
            )
        counts = (x.split()[-1].replace(",", "") for x in tasks if "bounding neuron 1 of" in x)
        return bounds, sum(map(int, counts))

    whole, every = analysed()
    monkeypatch.setattr(policy, "_COSTLY", 0)
    pruned, fewer = analysed()
    assert fewer < every / 5
    np.testing.assert_allclose(pruned, whole, atol=1e-4)
