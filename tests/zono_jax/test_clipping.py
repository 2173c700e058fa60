"""Only an image's region is clipped unasked, and every function agrees on that."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import zono_jax

STATE = np.float32([0.02, 0.3])


def policy(state):
    """Class 1 where the first element is below -0.01, which [0, 1] would hide."""
    angle = state.ravel()[0]
    return jnp.stack([angle + 0.01, -angle - 0.01])


@pytest.mark.parametrize("shape", [(2,), (1, 2), (1, 2, 1), (1, 1, 2, 1)])
def test_only_an_input_of_three_axes_is_clipped_unasked(shape):
    outer, inner = zono_jax.region(STATE.reshape(shape), 0.1)
    least = 0 if len(shape) == 3 else -0.08
    np.testing.assert_allclose([outer.lower.min(), inner.lower.min()], least, atol=1e-6)


def test_a_row_of_features_has_one_region_for_proofs_attacks_and_losses():
    key, query = jax.random.key(0), (policy, STATE, 0, 0.1)
    assert not zono_jax.certify(*query).verified
    assert zono_jax.certify(*query, clip=(0, 1)).verified
    assert zono_jax.attack(key, *query, restarts=1).found
    assert 0.029 < zono_jax.certified_radius(policy, STATE, 0, steps=10) <= 0.03
    worst = -jax.nn.log_softmax(policy(STATE - 0.1))[0]
    losses = zono_jax.certified_loss(*query), zono_jax.interval_loss(*query)
    np.testing.assert_allclose([*losses, zono_jax.adversarial_loss(key, *query)], worst, atol=1e-3)


def test_another_word_for_clip_is_refused():
    with pytest.raises(ValueError, match="clip must be"):
        zono_jax.region(STATE, 0.1, clip="none")
