"""Rows that many lanes share, turns in threads, and stages that are joined into one program."""

import threading

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.tree_util import Partial

import zono_jax
from spec_jax.threads import _pool as threads
from tests.zono_jax.test_deepz import mlp, plain_deepz
from zono_jax._engine import policy
from zono_jax._engine.pooling import Pool
from zono_jax._engine.stages import stage

X = np.float32([0.2, 0.4, 0.6, 0.8])


@stage()
def _looked_up(tables, indices):
    own, shared = tables
    return jnp.concatenate([own[indices], shared[indices]])


@pytest.mark.versions
@pytest.mark.parametrize("transform", [lambda f: f, jax.jit], ids=["stages", "loop"])
@pytest.mark.parametrize("is_pooled", [True, False], ids=["pooled", "alone"])
def test_each_wanted_element_gets_its_own_lanes_bounds(monkeypatch, transform, is_pooled):
    monkeypatch.setattr(policy, "tiling", lambda *_: (3, 4))
    rng, pool = np.random.default_rng(0), Pool(_looked_up, 4, 2, 1, jnp.float32)
    own, shared = rng.random((11, 7), "f"), rng.random(11, "f")
    bound = transform(jax.vmap(pool if is_pooled else pool.alone, ((1, None), 0)))
    for shares in ([0, 1, 0, 0, 0.5, 0.3, 0], [0] * 7, [1] * 7, *rng.random((9, 7))):
        wanted = rng.random((7, 11)) < np.array(shares)[:, None]
        expected = np.stack(np.broadcast_arrays(own.T, shared), 1)
        expected = np.where(wanted[:, None], expected, np.inf)
        np.testing.assert_array_equal(bound((own, shared), wanted), expected)


@pytest.mark.parametrize("is_joined", [False, pytest.param(True, marks=pytest.mark.versions)])
def test_a_batch_in_turns_matches_the_plain_definition(monkeypatch, is_joined):
    monkeypatch.setattr(policy, "most_lanes", lambda network: 2)
    monkeypatch.setattr(policy, "is_worth_joining", lambda network, lanes: is_joined and lanes > 0)
    radii, rivals = np.linspace(0.01, 0.3, 7, dtype="f"), np.float32([[1, 1], [-1, 0], [0, -1]])
    for seed in range(2):  # A program must not keep the weights that it was made for.
        rng = np.random.default_rng(seed)
        weights = [rng.normal(size=s).astype("f") / 2 for s in ((4, 12), (12, 12), (12, 3))]
        found = jax.vmap(zono_jax.certify, (None, None, None, 0))(
            Partial(mlp, weights), X, 0, radii
        )
        leads = [*weights[:-1], np.float64(weights[-1]) @ rivals]
        for eps, margins in zip(radii, np.asarray(found.margins), strict=True):
            single = zono_jax.certify(Partial(mlp, weights), X, 0, eps).margins
            np.testing.assert_allclose(margins, single, atol=1e-4)
            assert (margins[1:] > plain_deepz(leads, X - eps, X + eps)[0] - 1e-3).all()


def test_threads_work_at_once_and_hand_on_an_error(monkeypatch):
    monkeypatch.setattr(threads, "cores", lambda: 2)
    both = threading.Barrier(2, timeout=60)
    assert threads.side_by_side(lambda x: both.wait() * 0 + x, range(4)) == [0, 1, 2, 3]
    with pytest.raises(ZeroDivisionError):
        threads.side_by_side(lambda x: 1 / both.wait(), range(2))


def test_a_setting_of_one_thread_holds_for_all_of_its_work(monkeypatch):
    monkeypatch.setattr(threads, "cores", lambda: 2)

    def precision(_):
        threading.Event().wait(0.01)
        return jax.config.jax_default_matmul_precision

    with jax.default_matmul_precision("bfloat16"):
        assert set(threads.side_by_side(precision, range(4))) == {"bfloat16"}
