"""A program whose channels are put last computes what the function does."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

import zono_jax
from zono_jax._graph.layers import lowered
from zono_jax._graph.program import Literal

RNG = np.random.default_rng(0)
FIRST, SECOND, THIRD, DENSE, X = (
    RNG.integers(-3, 4, shape).astype("f")
    for shape in [(3, 2, 2, 3), (4, 3, 3, 2), (3, 3, 1, 1), (2, 4 * 3 * 3), (6, 5, 2)]
)
BIAS = np.float32([1, -2, 3])[None, :, None, None]


def stem(x):
    return jax.nn.relu(lax.conv(x.transpose(2, 0, 1)[None], FIRST, (1, 1), "SAME") + BIAS)


def flattened(x):
    return lax.conv(stem(x), SECOND, (2, 2), "SAME").reshape(1, -1) @ DENSE.T


def residual(x):
    x = stem(x)
    wider = jnp.pad(lax.slice(x, (0,) * 4, x.shape, (1, 1, 2, 2)), ((0, 0), (1, 0), (0, 0), (0, 0)))
    return jnp.where((y := lax.conv(x, SECOND, (2, 2), "SAME") + wider) > 0, y, y * y)


def pooled(x):
    x = lax.conv(stem(x), THIRD, (1, 1), "VALID")[0]
    return lax.reduce_window(x, -jnp.inf, lax.max, (1, 2, 3), (1, 2, 1), "SAME").sum(1)


def mirrored(x):
    x = lax.conv(stem(x).swapaxes(2, 3), THIRD, (1, 1), "VALID")
    return lax.conv(x[:, :, :1], THIRD, (1, 1), "VALID").reshape(2, 9)


def evaluated(network, weights, x):
    values = {0: x, **weights}
    for step in network.steps:
        local = [values[x] for x in step.inputs]
        for call, atoms, _ in step.layer.block.ops:
            args = [x.array if isinstance(x, Literal) else local[x] for x in atoms]
            assert [np.shape(x) for x in args] == [kind.shape for kind in call.operands]
            local.append(call.bind(*args) if call.primitive else args[0])
        values |= zip(step.outputs, (local[y] for y in step.layer.block.outputs), strict=True)
    return values[network.output]


@pytest.mark.versions
@pytest.mark.parametrize("f", [flattened, residual, pooled, mirrored])
def test_the_turned_program_is_the_same_function(f):
    network, weights = lowered(f, X, frozenset())
    convolutions = [call for call in network.calls if call.name == "conv_general_dilated"]
    assert {call.params["dimension_numbers"].out_spec for call in convolutions} == {(0, 3, 1, 2)}
    ours, theirs = jax.jit(lambda x: (evaluated(network, weights, x), f(x)))(X)
    np.testing.assert_array_equal(ours, theirs)  # The numbers are small integers.


def test_a_classifier_needs_no_transpose_and_keeps_its_bounds():
    assert "transpose" not in {call.name for call in lowered(flattened, X, frozenset())[0].calls}
    lower, upper = zono_jax.bounds(flattened, X, X, method="interval")
    np.testing.assert_allclose([lower, upper], [flattened(X)] * 2, atol=0.5)
