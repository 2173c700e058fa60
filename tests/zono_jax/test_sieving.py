"""Rows that stop at a cut against rows that all go back to the input."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

import zono_jax
from zono_jax._engine import policy, sieving
from zono_jax._engine.graph import Graph
from zono_jax._graph.layers import lowered

RNG = np.random.default_rng(0)
KERNELS = RNG.normal(size=(7, 3, 1, 2, 2)).astype("f") / 2
XS = RNG.normal(size=(2, 1, 20, 1, 2)).astype("f")
EPS = np.float32(0.02)


def layer(x, index):
    layout = "NHWC", "HWIO", "NHWC"
    return lax.conv_general_dilated(x, KERNELS[index], (1, 1), "SAME", dimension_numbers=layout)


def residual(x):
    x = jax.nn.relu(layer(x, 0))
    for index in (1, 3, 5):
        x = jax.nn.relu(x + layer(jax.nn.relu(layer(x, index) - 0.3), index + 1))
    return x


def test_a_cut_is_a_layer_that_no_connection_skips(monkeypatch):
    network, _ = lowered(residual, XS[0], frozenset())
    assert policy.cut_after(network) is None
    monkeypatch.setattr(policy, "_DEEP", 2)
    relus = list(filter(policy.is_relu, network.steps))
    assert len(relus) == 7
    assert policy.cut_after(network) is relus[2]
    skipping, _ = lowered(lambda x: residual(x) + x, XS[0], frozenset())
    assert policy.cut_after(skipping) is None


@pytest.mark.parametrize("is_batch", [True, pytest.param(False, marks=pytest.mark.slow)])
def test_only_dead_neurons_stop_at_the_cut(monkeypatch, is_batch):
    monkeypatch.setattr(policy, "is_worth_pruning", lambda *_: True)
    monkeypatch.setattr(policy, "tiling", lambda *_: (2, 1))
    monkeypatch.setattr(policy, "_DEEP", 2)
    monkeypatch.setattr(sieving, "_RUN", 2)
    swept, passes = sieving.swept, []

    def noted(backward, *rows):
        passes.append("to the cut" if len(backward.nodes) == 1 else "beyond")
        return swept(backward, *rows)

    monkeypatch.setattr(sieving, "swept", noted)

    def bounds():
        def of_one(x):
            return jnp.stack(zono_jax.bounds(residual, x - EPS, x + EPS))

        return jax.vmap(of_one)(XS) if is_batch else of_one(XS[0])[None]

    sifted = bounds()
    monkeypatch.setattr(Graph, "cut", lambda *_: None)
    whole = bounds()
    assert 0 < passes.count("beyond") < passes.count("to the cut")
    np.testing.assert_allclose(sifted, whole, atol=1e-4)

    for x, (lower, upper) in zip(XS, sifted, strict=False):
        ys = jax.vmap(residual)(x + EPS * RNG.choice(np.float32([-1, 1]), (200, *x.shape)))
        assert jnp.all((lower <= ys.min(0)) & (ys.max(0) <= upper))
