"""A model that is called on a copy computes what the original does, or is refused."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from flax import nnx
from flax.core import FrozenDict
from jax.tree_util import Partial

import spec_jax
import zono_jax

pytestmark = pytest.mark.versions
X = np.linspace(0.1, 0.9, 4, dtype=np.float32)


class Recurrent(nnx.Module):
    def __init__(self):
        self.rnn = nnx.RNN(nnx.SimpleCell(2, 2, rngs=nnx.Rngs(0)))

    def __call__(self, x):
        return self.rnn(x.reshape(1, 2, 2))[0, -1]


class Noisy(nnx.Module):
    def __init__(self):
        self.rngs = nnx.Rngs(0)

    def __call__(self, x):
        return x + jax.random.normal(self.rngs(), x.shape)


class Counting(nnx.Module):
    def __init__(self):
        self.calls = nnx.Variable(jnp.zeros((), jnp.int32))

    @nnx.jit
    def __call__(self, x):
        self.calls[...] += 1
        return x * self.calls[...].astype(x.dtype)


class Unsorted(nnx.Module):
    def __init__(self):
        self.z, self.a = nnx.Param(jnp.float32(2)), nnx.Param(jnp.float32(-1))

    def __call__(self, x):
        return in_order({k: v[...] for k, v in vars(self).items() if k in "az"}, x)


def in_order(weights, x):
    for w in weights.values():
        x = x * w + 1
    return x


@pytest.mark.parametrize("held", [lambda m: m, lambda m: m.__call__, functools.partial])
def test_an_rnn_is_bounded_and_left_as_it_was(held):
    model = Recurrent()
    before = jax.tree.leaves(model)
    lower, upper = zono_jax.bounds(held(model), X, X, method="interval")
    assert list(map(id, jax.tree.leaves(model))) == list(map(id, before))
    assert np.all((lower <= model(X)) & (model(X) <= upper) & (upper - lower < 1e-4))


@pytest.mark.parametrize("make", [Noisy, Counting, lambda: nnx.BatchNorm(4, rngs=nnx.Rngs(0))])
def test_a_model_whose_next_call_differs_is_refused(make):
    with pytest.raises(zono_jax.UnsupportedOperation, match="changes its state"):
        zono_jax.bounds(make(), X, X)


@pytest.mark.parametrize("mapping", [dict, FrozenDict])
def test_a_copy_keeps_the_order_of_keys_and_attributes(mapping):
    def apply(module, weights, x):
        return in_order(weights, module(x))

    model = Partial(apply, Unsorted(), mapping({"z": jnp.float32(3), "a": jnp.float32(5)}))
    np.testing.assert_allclose(spec_jax.stateless(model)(X), ((-2 * X) * 3 + 1) * 5 + 1, rtol=1e-6)


@pytest.mark.parametrize("change", [lambda a, b: (b, a), lambda a, b: (a.T, b.T)])
def test_a_model_that_only_moves_its_weights_is_refused_too(change):
    class Restless(nnx.Module):
        def __init__(self):
            self.a, self.b = nnx.Param(jnp.tri(2)), nnx.Param(jnp.eye(2))

        def __call__(self, x):
            self.a[...], self.b[...] = change(self.a[...], self.b[...])
            return x @ self.a[...] @ self.b[...]

    with pytest.raises(ValueError, match="changes its state"):
        jax.jit(spec_jax.stateless(Restless()))(jnp.ones(2))
