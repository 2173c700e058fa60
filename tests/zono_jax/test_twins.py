"""Pairs of ReLUs that are written as linear, against the model as it was."""

import jax
import numpy as np
import pytest
from jax import lax

import zono_jax
from tests.zono_jax.terms.arithmetic import DOUBLED, LOST, in_order
from zono_jax._schedule import Traced
from zono_jax._schedule.twins import without_twins

RNG = np.random.default_rng(0)
W, B, M = (RNG.normal(size=shape).astype("f") for shape in ((3, 4), 3, (2, 3)))
X = RNG.normal(size=(8, 4)).astype("f")


def paired(rows, signs=None):
    """Those of the three neurons, of which the ones after the first three are negated."""
    signs = np.float32(signs or [1] * 3 + [-1] * (len(rows) - 3))
    return W[rows] * signs[:, None], B[rows] * signs, M[:, rows] * signs[None]


def on_the_left(w, b, m):
    return lambda x: m @ jax.nn.relu(w @ x + b)


def on_the_right(w, b, m):
    return lambda x: jax.numpy.maximum(x[None] @ w.T + b[None], 0) @ m.T


def convolved(w, b, m):
    def f(x):
        z = lax.conv(x.reshape(1, 1, 2, 2), w.reshape(-1, 1, 2, 2), (1, 1), "SAME")
        kernel = np.stack([m, 2 * m], 2)[..., None]
        return lax.conv(jax.nn.relu(z + b.reshape(1, -1, 1, 1)), kernel, (1, 1), "SAME")

    return f


def twins_in(f):
    """How many neurons became linear, once the function is seen to be the same."""
    model = Traced(f, X[0])
    new = without_twins(model, X[0])
    if new is model:
        return 0
    found, true = (jax.jit(jax.vmap(g))(X) for g in (new.with_weights(new.weights), f))
    np.testing.assert_allclose(found, true, atol=1e-5)
    masks = [x for x in new.weights if np.isin(x, [0, 1]).all()]
    return int(masks[0].sum()) if masks else "all"


@pytest.mark.parametrize("network", [on_the_left, on_the_right, convolved])
def test_each_pair_is_found_once(network):
    assert twins_in(network(*paired([0, 1, 2, 2, 0, 1]))) == "all"
    assert twins_in(network(*paired([0, 1, 2, 1, 1]))) == 2
    assert twins_in(network(*paired([0, 1, 2, 1], [1, 1, 1, 1]))) == 0


@pytest.mark.parametrize("network", [on_the_left, on_the_right, convolved])
@pytest.mark.parametrize("part", range(3))
def test_a_pair_that_differs_by_one_float_stays(network, part):
    arrays = paired([0, 1, 2, 1])
    last = arrays[part].reshape(-1)[-1]
    arrays[part][(-1,) * arrays[part].ndim] = np.nextafter(last, np.float32(9))
    assert twins_in(network(*arrays)) == 0


def test_a_pair_stays_that_is_read_otherwise_or_is_no_relu():
    w, b, m = paired([0, 1, 2, 1])
    square = np.outer(w[:, 0], w[:, 0])  # whose rows and columns are both paired

    def read_twice(x):
        return m @ (h := jax.nn.relu(w @ x + b)) + h.sum()

    for f in (
        read_twice,
        lambda x: m @ jax.numpy.maximum(w @ x + b, 0.1),
        lambda x: m @ jax.nn.relu6(w @ x + b),
        lambda x: m @ jax.nn.relu(w @ x + x),
        lambda x: jax.nn.relu(square @ (x[:, None] * X[:4])) @ square,
        lambda x: m.astype("bfloat16") @ jax.nn.relu(w.astype("bfloat16") @ x.astype("bfloat16")),
    ):
        assert twins_in(f) == 0


@pytest.mark.parametrize("small", [LOST, DOUBLED])
def test_bounds_cover_twins_that_are_summed_in_different_orders(small):
    x = np.float32([1] + [small] * 1023)
    w = np.stack([np.ones_like(x), -np.ones_like(x)])
    limit = np.float32(1 + 1023 * small)
    f = on_the_left(w, np.float32([-limit, limit]), np.float32([[1, -1]]))
    model = without_twins(Traced(f, x), x)
    found = zono_jax.bounds(model.with_weights(model.weights), x, x, method="interval")
    zs = in_order(x) - limit, in_order(x[::-1]) - limit
    assert abs(zs[0] - zs[1]) > 5e-5
    for a in zs:
        for b in zs:
            assert found.lower[0] <= max(a, 0) - max(-b, 0) <= found.upper[0]


@pytest.mark.slow
def test_the_schedule_proves_at_once_what_twins_hide_and_nothing_false():
    rng, inputs = np.random.default_rng(0), 40
    w = np.linalg.qr(rng.normal(size=(inputs, inputs)))[0].astype("f")
    both, zeros, one = np.concatenate([w, -w]), np.zeros(2 * inputs, "f"), np.ones(inputs, "f")
    f = on_the_left(both, zeros, both[None, :, 0])  # which is x[0], but for rounding

    def decided(limit, reach):
        unsafe = zono_jax.Unsafe(np.float32([[[1]]]), np.float32([[limit]]))
        inner = -reach * one, reach * one
        return zono_jax.verify(jax.random.key(0), f, -one, one, unsafe, inner=inner, max_steps=9)

    safe, broken = decided(-1.001, 1), decided(-0.999, 1)
    assert safe.verified
    assert safe.subproblems == 0
    assert broken.falsified
    assert f(broken.witness) <= -0.999
    assert not decided(-0.9999, 0).verified
