"""L2 and L1 balls, against closed forms and a plain Fast-Lin."""

from fractions import Fraction
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

import zono_jax

RNG = np.random.default_rng(0)
X = RNG.uniform(0.3, 0.7, 8).astype("f")
W1, W2, W3 = (RNG.normal(size=shape).astype("f") for shape in ((8, 8), (8, 8), (8, 3)))
NORMS = pytest.mark.parametrize(("norm", "p", "dual"), [("l2", 2, 2), ("l1", 1, np.inf)])


def network(x):
    return jax.nn.relu(jax.nn.relu(x @ W1) @ W2) @ W3


def fast_lin(eps, dual, label):
    """The margins of a zonotope whose first symbols lie in a ball, in float64."""
    center, ball, box = X.astype(float), np.diag(np.broadcast_to(eps, 8)), np.zeros((0, 8))

    def radius(ball, box):
        return np.linalg.norm(ball, dual, axis=0) + np.abs(box).sum(0)

    for w in (W1, W2):
        center, ball, box = center @ w, ball @ w, box @ w
        lower, upper = center - radius(ball, box), center + radius(ball, box)
        slope = np.clip(upper / (upper - lower), 0, 1)
        shift = np.where((lower < 0) & (upper > 0), -slope * lower / 2, 0)
        center, ball = slope * center + shift, slope * ball
        box = np.vstack([slope * box, np.diag(shift)])
    rows = W3[:, [label]] - W3
    return center @ rows - radius(ball @ rows, box @ rows)


@NORMS
def test_the_margins_are_fast_lins_and_no_attack_gets_below_them(norm, p, dual):
    label = int(network(X).argmax())
    attack = jax.jit(partial(zono_jax.attack, jax.random.key(0), network, X, label, norm=norm))
    for eps in (np.full(8, 0.2, "f"), np.linspace(0, 0.3, 8, dtype="f")):
        proof, found = zono_jax.certify(network, X, label, eps, norm=norm), attack(eps)
        assert np.all(np.delete(proof.margins - fast_lin(eps, dual, label), label) > -1e-3)
        assert zono_jax.certify(network, X, label, eps).margin < proof.margin <= found.margin
        moves = zip(np.asarray(found.adversarial).tolist(), X.tolist(), eps.tolist(), strict=True)
        shares = [abs(Fraction(y) - Fraction(x)) / Fraction(e) for y, x, e in moves if y != x]
        assert 0.5 < sum(share**p for share in shares) <= 1


@pytest.mark.slow
@NORMS
def test_both_sides_meet_on_a_convolution(norm, p, dual):
    """Its ReLUs are all on, but only a pass in patches shows that."""
    kernel = RNG.normal(size=(1, 1, 3, 3)).astype("f")
    bias = 0.11 * np.linalg.norm(kernel.ravel(), dual).astype("f")

    def f(x):
        y = jax.nn.relu(lax.conv(x[None, None], kernel, (1, 1), "SAME") + bias).ravel()
        return jnp.stack([y[0] + y[27], 0 * y[1]])

    x, options = np.zeros((8, 8), "f"), {"clip": None, "norm": norm}
    least = 2 * bias - 0.1 * np.linalg.norm(np.ravel(jax.jacfwd(f)(x)[0]), dual)
    assert least - 1e-4 < zono_jax.certify(f, x, 0, 0.1, **options).margin <= least
    found = zono_jax.attack(jax.random.key(0), f, x, 0, 0.1, **options)
    assert least <= found.margin < least + 1e-3


def test_a_norm_has_to_be_known():
    with pytest.raises(ValueError, match="linf, l2, l1"):
        zono_jax.certified_radius(network, X, 0, norm="l0")
