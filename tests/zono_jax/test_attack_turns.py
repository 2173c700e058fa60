"""An attack finds the same in any batch, whether threads share it or it stops at a finding."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import zono_jax
from zono_jax._attack import turns

RNG = np.random.default_rng(0)
WEIGHTS, XS = RNG.normal(size=(6, 3)).astype(np.float32), RNG.random((7, 6), np.float32)
LABELS, KEYS = (XS @ WEIGHTS).argmax(1), jax.random.split(jax.random.key(0), len(XS))
EPS = np.float32([0.6, 0.001, 0.3, 0.6, 0.001, 0.4, 0.5])


def attack(**options):
    def one(key, x, label, eps):
        return zono_jax.attack(key, lambda x: x @ WEIGHTS, x, label, eps, clip=None, **options)

    return jax.vmap(one)


def least_margins(norm):
    rivals = WEIGHTS.T[LABELS][:, :, None] - WEIGHTS
    reach = EPS[:, None] * np.linalg.norm(rivals, {"linf": 1, "l2": 2}[norm], axis=1)
    margins = np.einsum("ni,nic->nc", XS, rivals) - reach
    return np.where(np.arange(3) == LABELS[:, None], np.inf, margins).min(1)


@pytest.mark.versions
def test_threads_share_a_bare_vmap(monkeypatch):
    monkeypatch.setattr(turns, "_CACHED", 2 * 4 * 6)
    result = attack()(KEYS, XS, LABELS, EPS)
    np.testing.assert_allclose(result.margin, least_margins("linf"), atol=1e-4)
    assert (np.abs(result.adversarial - XS).max(1) <= EPS).all()


@pytest.mark.parametrize("norm", ["linf", pytest.param("l2", marks=pytest.mark.slow)])
def test_stopping_at_a_finding_loses_none_and_ignores_the_neighbours(norm):
    search, least = jax.jit(attack(best_margin=False, norm=norm)), least_margins(norm)
    result = search(KEYS, XS, LABELS, EPS)
    assert result.found.tolist() == (least < 0).tolist()
    assert (result.margin > least + 0.05).any()
    # The last input among its like, which all stop at once, and among some that never do.
    alike = search(*(x[np.full(len(XS), -1)] for x in (KEYS, XS, LABELS, EPS)))
    assert result.found[-1]
    np.testing.assert_array_equal(alike.adversarial[-1], result.adversarial[-1])


def test_the_margin_has_a_gradient_in_the_weights():
    def margin(weights):
        result = zono_jax.attack(KEYS[0], lambda x: x @ weights, XS[0], LABELS[0], 0.6, clip=None)
        return result.margin, result

    gradient, result = jax.grad(margin, has_aux=True)(jnp.asarray(WEIGHTS))
    rival = np.eye(3)[LABELS[0]] - np.eye(3)[result.label]
    np.testing.assert_allclose(gradient, np.outer(result.adversarial, rival), atol=1e-6)
