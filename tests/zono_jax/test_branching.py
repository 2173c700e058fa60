"""Tight bounds, and branch and bound, against the exact minimum that SciPy's MILP solver finds."""

from dataclasses import replace
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.tree_util import Partial
from scipy import optimize

import zono_jax
from zono_jax import Unsafe, Verifier
from zono_jax._branch import squeezing
from zono_jax._engine import policy

INPUTS, HIDDEN, NETWORKS = 4, 7, 6
LOWER, UPPER = np.full(INPUTS, -1, "f"), np.full(INPUTS, 1, "f")
KEY = jax.random.key(0)
RNG = np.random.default_rng(0)
SHAPES = (INPUTS, HIDDEN), (HIDDEN,), (HIDDEN, HIDDEN), (HIDDEN,), (HIDDEN, 2)
WEIGHTS = [RNG.normal(size=(NETWORKS, *shape)).astype("f") / 2 for shape in SHAPES]


def mlp(weights, x):
    u, a, v, b, w = weights
    return jax.nn.relu(jax.nn.relu(x @ u + a) @ v + b) @ w


def network(index):
    return Partial(mlp, [w[index] for w in WEIGHTS])


def least_maximum(weights, rows):
    """The least over the box of the largest of `rows @ y`, with a binary for each ReLU."""
    u, a, v, b, w = (np.float64(part) for part in weights)
    x, h, g, p, q, t = np.split(np.eye(INPUTS + 4 * HIDDEN + 1), np.cumsum([INPUTS, *[HIDDEN] * 4]))
    big, limits = 50, [(t - rows @ w.T @ g, 0, np.inf), (x, -1, 1)]
    for out, before, bias, on in ((h, u.T @ x, a, p), (g, v.T @ h, b, q)):
        limits += [(out, 0, np.inf), (out - before, bias, np.inf), (on, 0, 1)]
        limits += [(out - big * on, -np.inf, 0), (out - before + big * on, -np.inf, bias + big)]
    found = optimize.milp(
        t[0],
        constraints=[optimize.LinearConstraint(*limit) for limit in limits],
        integrality=(p + q).sum(0),
        bounds=optimize.Bounds(-np.inf, np.inf),
        options={"mip_rel_gap": 1e-7},
    )
    return found.fun


def minima(rows):
    return np.float32([least_maximum(network(i).args[0], rows) for i in range(NETWORKS)])


def test_tight_bounds_lie_between_deepz_and_the_truth():
    def bound(weights, method):
        return zono_jax.bounds(Partial(mlp, weights), LOWER, UPPER, method=method)

    deepz, tight = (
        jax.jit(jax.vmap(partial(bound, method=m)))(WEIGHTS) for m in ("deepz", "tight")
    )
    true = minima(np.array([[1, 0]]))
    assert (deepz.lower <= tight.lower).all()
    assert (deepz.upper >= tight.upper).all()
    assert (tight.lower[:, 0] <= true).all()
    assert (true - tight.lower[:, 0]).sum() < 0.6 * (true - deepz.lower[:, 0]).sum()


@pytest.mark.slow
def test_a_tight_margin_has_the_gradient_of_its_differences():
    def margin(eps):
        options = {"clip": None, "method": "tight", "best_margin": True}
        return zono_jax.certify(network(0), 0 * LOWER, 0, eps, **options).margin

    values, slopes = jax.jit(jax.vmap(jax.value_and_grad(margin)))(np.float32([0.49, 0.5, 0.51]))
    assert slopes[1] < 0
    np.testing.assert_allclose(slopes[1], (values[2] - values[0]) / 0.02, rtol=0.1)


@pytest.mark.parametrize(
    "split",
    [
        "inputs",
        "symbols",
        pytest.param("forward", marks=pytest.mark.slow),
        pytest.param("inherited", marks=pytest.mark.slow),
        pytest.param("neurons", marks=pytest.mark.versions),
        pytest.param("unsqueezed", marks=pytest.mark.slow),
    ],
)
def test_branching_decides_on_both_sides_of_the_exact_minimum(monkeypatch, split):
    idle, inherits = 1, split == "inherited"
    if split in ("symbols", "forward", "inherited"):  # and with more clauses than are tuned
        monkeypatch.setattr(policy, "directions", lambda *_: (True, inherits))
        monkeypatch.setattr(policy, "_FRESH", HIDDEN if split == "symbols" else HIDDEN - 1)
        split, idle = "inputs", 4
    if split == "unsqueezed":
        monkeypatch.setattr(squeezing, "_MOST_PAIRS", 0)
        split = "neurons"
    # The last clause is "both outputs are below the limit", and the others can never hold.
    coefficients = np.float32([[[1, 0], [-1, 0]]] * idle + [[[1, 0], [0, 1]]])
    verifier = Verifier(split=split, lanes=16, inherits=inherits)

    @jax.jit
    @partial(jax.vmap, in_axes=(0, 0, None))
    def decide(weights, limit, reach):
        unsafe = Unsafe(coefficients, jnp.array([[-9, -9]] * idle + [[limit, limit]]))
        inner = reach * LOWER, reach * UPPER
        f = Partial(mlp, weights)
        return zono_jax.verify(
            KEY, f, LOWER, UPPER, unsafe, inner=inner, verifier=verifier, max_steps=150
        )

    true = minima(np.eye(2))
    safe = decide(WEIGHTS, true - 0.02, 1.0)
    assert safe.verified.all()
    assert not safe.falsified.any()
    assert ((safe.margin > 0) & (safe.margin <= 0.02)).all()
    assert safe.subproblems.max() > 8

    broken = decide(WEIGHTS, true + 0.02, 1.0)
    assert broken.falsified.all()
    assert (np.abs(broken.witness) <= 1).all()
    assert (jax.vmap(mlp)(WEIGHTS, broken.witness).max(1) <= true + 0.02).all()
    # With the attack held to one point, the bounds alone have to refuse the proof.
    for excess in (1e-4, 0.02):
        blind = decide(WEIGHTS, true + excess, 0.0)
        assert not blind.falsified.all()
        assert not blind.verified.any()


@pytest.mark.slow
def test_refined_intervals_close_in_on_the_exact_ones_and_keep_an_answer():
    verifier, unsafe = Verifier(split="neurons", lanes=2), zono_jax.misclassified(0, 2)

    def last(weights, x):  # its outputs are hidden neurons too, so that theirs can be read
        return jax.nn.relu(mlp(weights, x) - middle(weights))

    def middle(weights):
        return mlp(weights, 0 * LOWER)

    @jax.jit
    @partial(jax.vmap, in_axes=(0, None, None))
    def refined(weights, effort, waiting):
        f = Partial(last, weights)
        state = verifier.init(KEY, f, LOWER, UPPER, unsafe)
        state = replace(state, queue=state.queue._replace(length=waiting))
        state = verifier.refine(f, state, effort)
        *_, hull = state.intervals.kinks.values()
        return hull.places[2] - hull.places[1] + middle(weights), state.done

    true = -np.stack([minima(-row[None]) for row in np.eye(2)], 1)
    (loose, _), (narrow, done) = (refined(WEIGHTS, effort, 1) for effort in (1, 200))
    assert (true <= narrow + 1e-6).all()
    assert (narrow <= loose).all()
    assert (narrow - true).sum() < 0.2 * (loose - true).sum()
    assert not done.any()
    assert refined(WEIGHTS, 1, 0)[1].all()


def test_nothing_is_verified_after_a_subproblem_is_lost():
    def gap(x):
        return (jax.nn.relu(x) - jax.nn.relu(x)).sum(keepdims=True)

    @partial(jax.jit, static_argnums=0)
    @partial(jax.vmap, in_axes=(None, 0))
    def decide(capacity, lower):
        unsafe = Unsafe(jnp.ones((1, 1, 1)), jnp.full((1, 1), -0.01))
        verifier = Verifier(lanes=2, capacity=capacity)
        return zono_jax.verify(KEY, gap, lower, UPPER[:2], unsafe, verifier=verifier, max_steps=99)

    boxes = np.float32([[-1, -1], [2, -1], [np.nan, -1], [-np.inf, -1]])
    assert decide(64, boxes).verified.tolist() == [True, False, False, False]
    assert not decide(1, boxes).verified.any()


def test_clipping_keeps_a_subnormal_end_of_the_box():
    unsafe = Unsafe(np.float32([[[1]], [[-1]]]), np.float32([[-0.5], [-5]]))

    @jax.jit
    def verified(lower):
        def f(x):
            return jnp.floor(x) + 0.01 * x

        options = {"max_steps": 30, "verifier": Verifier(lanes=2)}
        return zono_jax.verify(KEY, f, lower, jnp.ones(1), unsafe, **options).verified

    assert verified(np.float32([0.01]))
    assert not verified(np.float32([-1e-40]))


def test_an_attack_finds_its_way_through_signs_and_a_saturated_softmax():
    hidden, last = (np.sign(RNG.normal(size=shape)).astype("f") for shape in ((64, 96), (96, 3)))
    x = RNG.normal(size=64).astype("f")

    def f(x):
        return jax.nn.softmax(100 * (jnp.sign(jnp.sign(x @ hidden) + 0.1) @ last + bias))

    # One class leads by more than any random point of the box makes up.
    bias = np.float32([44, 0, 0]) - np.sign(x @ hidden) @ last
    points = x + 0.5 * np.sign(RNG.normal(size=(2000, 64))).astype("f")
    assert not jax.vmap(f)(points).argmax(1).any()
    assert not jax.grad(lambda x: f(x)[1])(x).any()

    verifier = Verifier(split="inputs", lanes=4, capacity=1)
    state = verifier.init(KEY, f, x - 0.5, x + 0.5, zono_jax.misclassified(0, 3))
    verdict = verifier.result(jax.jit(partial(verifier.attack, f))(state))
    assert verdict.falsified
    assert f(verdict.witness)[0] <= 0.5


def test_a_region_holds_its_ball_between_its_two_boxes():
    x, eps = np.float32([0, 0.3, 0.95]), 0.1
    outer, inner = zono_jax.region(x, eps, clip=(0, 1))
    lower, upper = np.clip([np.float64(x) - eps, np.float64(x) + eps], 0, 1)
    for ends in ([outer.lower, lower, inner.lower], [inner.upper, upper, outer.upper]):
        assert (np.diff(ends, axis=0) >= 0).all()
        assert np.ptp(ends, axis=0).max() < 1e-6
    assert np.isnan(zono_jax.region(x + 1, eps, clip=(0, 1))).all()
    assert np.isnan(zono_jax.region(x, -eps)).all()


def test_misclassified_is_what_argmax_says():
    for y in RNG.normal(size=(5, 4)).astype("f"):
        for label in range(-1, 5):
            assert (zono_jax.misclassified(label, 4).excess(y).min() <= 0) == (y.argmax() != label)


def test_a_narrow_label_does_not_wrap():
    assert np.count_nonzero(zono_jax.misclassified(np.uint8(3), 300).coefficients) == 2 * 299


def test_a_witness_is_sought_inside_the_box_only():
    lower, upper = np.float32([1, 1e-45, -1]), np.float32([2, 1, 1e-45])
    inner = np.float32([-3, 0, -1]), np.float32([3, 1, 1])
    state = Verifier().init(KEY, jnp.abs, lower, upper, zono_jax.misclassified(0, 3), inner=inner)
    least, most = np.float64(jax.device_get(state.inner))
    assert ((lower <= least) & (least < most) & (most <= upper)).all()


def test_mistakes_are_named():
    with pytest.raises(ValueError, match=r"coefficients \[clauses, atoms, 2\]"):
        Verifier().init(KEY, network(0), LOWER, UPPER, zono_jax.misclassified(0, 3))
    with pytest.raises(ValueError, match="inner must"):
        Verifier().init(KEY, network(0), LOWER, UPPER, zono_jax.misclassified(0, 2), inner=(0, 1))
    with pytest.raises(ValueError, match="split must"):
        Verifier(split="layers")
    with pytest.raises(ValueError, match="at least 1"):
        Verifier(lanes=0)
    with pytest.raises(ValueError, match="free is"):
        Verifier(free=-1)
