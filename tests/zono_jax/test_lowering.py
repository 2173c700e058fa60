"""Functions on which a rewrite in the lowering could change a shape, a value or a correlation."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

import zono_jax
from zono_jax._graph.layers import lowered

W, V = np.float32([1, -2, 3, -1]), np.float32([2, 1, 1, 3])
OFF = np.asarray([False])


def gated_by_a_comparison(x):
    k = (x > x[::-1] + 5).astype(x.dtype)
    return k / jnp.maximum(k, 1.0)


#: Each is monotone in each input or constant, so its range is that over the corners.
CASES = {
    "filled mask": lambda x: ((x[:, None] > 0) & jnp.ones((3, 5), bool)).astype(x.dtype).sum(),
    "filled operand": lambda x: x[0] + jnp.maximum(jnp.where(False, x, 0.0), W[:1]).sum(),
    "one parameter": lambda x: (x[:1] * W + 1) @ V,
    "broadcast first": lambda x: ((x[:, None] * W[None] + 1) @ V).sum(),
    "mirrored": lambda x: (x - x[::-1]) @ np.ones(3, "f"),
    "gate": gated_by_a_comparison,
    "constant gate": lambda x: (y := (x**0)[::-1]) * jnp.tanh(y),
    "guarded branch": lambda x: lax.cond(
        jnp.asarray(OFF)[0], lambda y: jnp.log(y) / y, jnp.negative, -x
    ),
    "identity": lambda x: x,
    "constant": lambda x: jnp.asarray(W),
}


@pytest.mark.parametrize("name", CASES)
def test_the_bounds_are_the_range_over_the_corners(name):
    corners = 1 + np.indices((2, 2, 2), "f").reshape(3, -1).T
    ys = jax.vmap(CASES[name])(corners)
    lower, upper = zono_jax.bounds(CASES[name], corners[0], corners[-1])
    assert ((lower <= ys.min(0)) & (ys.max(0) <= upper)).all()
    np.testing.assert_allclose([lower, upper], [ys.min(0), ys.max(0)], atol=1e-3)


def test_an_empty_batch_has_empty_bounds():
    assert zono_jax.bounds(lambda x: jax.nn.softmax(x[None][:0]), W, W).lower.shape == (0, 4)


def test_a_write_to_a_ref_is_refused_and_not_dropped():
    def f(x):
        index = jax.new_ref(jnp.int32(0))
        index[...] = 2
        return x[index[...]]

    with pytest.raises(zono_jax.UnsupportedOperation, match="Ref"):
        zono_jax.bounds(f, W, W)


def test_layers_that_differ_only_in_a_literal_or_a_parameter_share_no_program():
    for f in (lambda x: x * 2.0, lambda x: x * 3.0, lambda x: x**2, lambda x: x**3):
        np.testing.assert_allclose(zono_jax.bounds(f, V, V), [f(V)] * 2, rtol=1e-4)


def test_slices_that_follow_each_other_become_one():
    x, rng = np.arange(143, dtype="f").reshape(11, 13), np.random.default_rng(0)
    for cuts in rng.integers([[0, 5, 1]], [[2, 12, 3]], (20, 3, 2, 3)).tolist():

        def f(x, cuts=cuts):
            for cut in cuts:
                starts, ends, strides = np.array(cut).T
                ends = np.minimum(ends, x.shape)
                x = jax.lax.slice(x, np.minimum(starts, ends - 1), ends, strides)
            return x

        network, _ = lowered(f, x, frozenset())
        (call,) = (call for call in network.calls if call.name == "slice")
        np.testing.assert_array_equal(call.bind(x), f(x))
