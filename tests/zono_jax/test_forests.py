"""Forests against a plain walk through their trees, over all of a small grid."""

import itertools
from fractions import Fraction

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import zono_jax
from zono_jax._forests import splitting
from zono_jax._schedule import Host, Problem, Splitter, Traced

FEATURES, SIDE = 3, 5
#: A value in each stretch that whole thresholds make, and on each threshold.
VALUES = np.arange(0, SIDE - 0.5, 0.5, dtype=np.float32)
GRID = np.array(list(itertools.product(VALUES, repeat=FEATURES)))
KEY = jax.random.key(0)


def drawn(seed, trees=6, outputs=1, *, is_boosted=False):
    """The arguments of `Forest.of`. Some nodes ask for equality, and some have two parents."""
    rng, nodes = np.random.default_rng(seed), []

    def grown(depth, start, target):
        if len(nodes) > start and rng.random() < 0.1:
            return rng.integers(start, len(nodes))
        if depth == 0 or rng.random() < 0.1:
            value = rng.normal(size=outputs) * (np.arange(outputs) == target if is_boosted else 1)
            nodes.append((0, 0, 0, -1, 0, 0, value))
        else:
            ways = grown(depth - 1, start, target), grown(depth - 1, start, target)
            cut = np.float32(rng.integers(SIDE))
            ends = [(-np.inf, cut), (-np.inf, np.nextafter(cut, -1)), (cut, cut), (cut, np.inf)]
            test = rng.integers(FEATURES), *ends[rng.integers(4)]
            nodes.append((*test, *ways, ways[rng.integers(2)], np.zeros(outputs)))
        return len(nodes) - 1

    roots = [grown(3, len(nodes), tree % outputs) for tree in range(trees)]
    names = "feature", "low", "high", "yes", "no", "missing", "values"
    arrays = dict(zip(names, map(np.array, zip(*nodes, strict=True)), strict=True))
    return arrays | {"roots": roots, "values": np.float32(arrays["values"])}


def walked(arrays, xs):
    """In float64, which holds these sums of a few float32s all but exactly."""
    total = np.zeros((len(xs), arrays["values"].shape[1]))
    for (row, x), node in itertools.product(enumerate(xs.tolist()), arrays["roots"]):
        while arrays["yes"][node] != -1:
            value = x[arrays["feature"][node]]
            way = "yes" if arrays["low"][node] <= value <= arrays["high"][node] else "no"
            node = arrays["missing" if np.isnan(value) else way][node]
        total[row] += arrays["values"][node]
    return total


def boxes(seed, count):
    ends = np.sort(np.random.default_rng(seed).choice(VALUES, (2, count, FEATURES)), 0)
    inside = ((ends[0][:, None] <= GRID[None]) & (GRID[None] <= ends[1][:, None])).all(2)
    return *ends, inside


def stumps(values, cut=0.0):
    """One for each pair of values, which are for the first feature up to `cut`, and above it."""
    first = 3 * np.arange(len(values))
    return zono_jax.Forest.of(
        roots=first,
        feature=np.zeros(3 * len(values), int),
        low=np.full(3 * len(values), -np.inf),
        high=np.full(3 * len(values), cut),
        yes=np.stack([first + 1, first * 0 - 1, first * 0 - 1], 1).ravel(),
        no=np.repeat(first + 2, 3),
        missing=np.repeat(first + 2, 3),
        values=np.pad(values, ((0, 0), (1, 0))).reshape(-1, 1),
    )


KINDS = [{}, {"outputs": 3}, {"outputs": 3, "is_boosted": True}]


@pytest.mark.versions
@pytest.mark.parametrize("kind", KINDS)
def test_values_and_bounds(kind):
    arrays = drawn(0, **kind)
    forest, expected = zono_jax.Forest.of(**arrays), walked(arrays, GRID)
    odd = np.random.default_rng(0).choice(np.float32([np.nan, np.inf, -0.0, -1e-45, 1]), (99, 3))
    run = jax.jit(jax.vmap(lambda f, x: f(x), (None, 0)))
    found = run(forest, np.concatenate([GRID, odd]))
    np.testing.assert_allclose(found, np.concatenate([expected, walked(arrays, odd)]), atol=1e-5)

    lower, upper, inside = boxes(0, 50)
    bounds = jax.jit(jax.vmap(lambda *box: zono_jax.bounds(forest, *box, method="interval")))
    least, most = bounds(np.concatenate([lower, GRID]), np.concatenate([upper, GRID]))
    for i, is_inside in enumerate(inside):
        assert (least[i] <= expected[is_inside].min(0)).all()
        assert (most[i] >= expected[is_inside].max(0)).all()
    assert ((least[50:] <= expected) & (expected <= most[50:])).all()
    assert (most - least)[50:].max() < 1e-4


def test_bounds_hold_the_sum_in_any_order():
    """After the large value, float32 drops each small one. Before it, they add up."""
    values = np.float32([1] + [2.0**-24] * 999)
    forest = stumps(np.stack([values, values], 1))
    sums = np.cumsum(values)[-1], np.cumsum(values[::-1])[-1], sum(map(Fraction, values.tolist()))
    assert sums[0] < sums[1]
    box = np.float32([-1]), np.float32([1])
    (least,), (most,) = np.asarray(zono_jax.bounds(forest, *box, method="interval")).tolist()
    assert all(least <= each <= most for each in sums)
    # The exact sum is above this limit, and only one order of summation is not.
    problem = Problem(
        *(x[None] for x in (*box, *box, np.ones((1, 1, 1), "f"), np.ones((1, 1), "f")))
    )
    assert searched(forest, problem, lambda index, xs: index < 0).margin <= 0


def searched(f, problems, accepts, most_parts=np.inf, host=None):
    splitter = Splitter(host or Host(), Traced(f, problems.lower[0]))
    search = splitter.search(problems, problems.lower, (), accepts, most_parts)
    list(search.rounds())
    return search


def problems_about(expected, seed, count):
    """Problems of two clauses of two atoms, and by how much each misses its unsafe outputs."""
    rng, (lower, upper, inside) = np.random.default_rng(seed), boxes(seed, count)
    rows = rng.integers(-1, 2, (count, 2, 2, expected.shape[1])).astype(np.float32)
    limits = np.float32(rng.normal(size=(count, 2, 2)))
    excess = (np.einsum("ncak,gk->ngca", rows, expected) - limits[:, None]).max(3).min(2)
    nearest = np.where(inside, excess, np.inf).min(1)
    # The limits move until the nearest point is only just safe, or only just unsafe.
    shift = np.float32(nearest + rng.choice([-0.01, 0.01], count))
    problems = Problem(lower, upper, lower, upper, rows, limits + shift[:, None, None])
    return problems, nearest - shift


def confirming(problems, evaluate):
    def accepts(index, xs):
        assert ((problems.lower[index] <= xs) & (xs <= problems.upper[index])).all()
        atoms = np.einsum("ncak,nk->nca", problems.coefficients[index], evaluate(xs))
        return (atoms <= problems.limits[index]).all(2).any(1)

    return accepts


@pytest.mark.parametrize(("seed", "kind"), list(enumerate(KINDS)))
def test_splitting_decides_as_enumeration_does(seed, kind, monkeypatch):
    monkeypatch.setattr(splitting, "_BLOCK", 256)  # so that parts have to wait
    arrays = drawn(seed, 12, **kind)
    problems, nearest = problems_about(walked(arrays, GRID), seed, 200)
    accepts = confirming(problems, lambda xs: walked(arrays, xs))
    search = searched(zono_jax.Forest.of(**arrays), problems, accepts)
    assert (search.is_refuted == (nearest < 0)).all()
    assert ((search.margin > 0) == (nearest > 0)).all()
    assert (search.margin <= nearest).all()
    assert search.parts.max() > 15


def test_a_search_that_is_cut_short_or_finds_no_witness_proves_nothing_false():
    arrays = drawn(3, 12)
    problems, nearest = problems_about(walked(arrays, GRID), 3, 200)
    problems.lower[0], problems.upper[1] = np.nan, np.inf
    search = searched(zono_jax.Forest.of(**arrays), problems, lambda index, xs: index < 0, 6)
    assert 20 < (search.margin > 0).sum() < (nearest > 0).sum() - 5
    assert (search.margin <= nearest).all()
    assert (search.margin[:2] == -np.inf).all()


def test_forests_side_by_side_behind_a_scaler_and_before_a_curve():
    old, new = drawn(4, outputs=2), drawn(5)
    forests = [zono_jax.Forest.of(**arrays) for arrays in (old, new)]

    def model(x, run=lambda i, z: forests[i](z), xp=jnp):
        features = 4.125 - x[..., ::-1]
        return xp.tanh(run(0, features) / 4) - run(1, features)[..., np.array([0, 0])]

    def evaluate(xs):
        return model(xs, lambda i, z: walked((old, new)[i], z), np)

    fine = np.array(list(itertools.product(np.union1d(VALUES, VALUES[::2] + 0.125), repeat=3)))
    lower, upper, _ = boxes(6, 60)
    inside = ((lower[:, None] <= fine[None]) & (fine[None] <= upper[:, None])).all(2)
    least = np.where(inside, evaluate(fine)[:, 0], np.inf).min(1)
    is_safe, rows = np.arange(60) % 2 == 0, np.tile(np.float32([1, 0]), (60, 1, 1, 1))
    limits = np.float32(least + np.where(is_safe, -0.01, 0.01))[:, None, None]
    problems = Problem(lower, upper, lower, upper, rows, limits)
    search = searched(model, problems, confirming(problems, evaluate))
    assert ((search.margin > 0) == is_safe).all()
    assert (search.is_refuted == ~is_safe).all()


@pytest.mark.versions
def test_verify_sees_that_two_trees_cancel():
    forest, box = stumps([[1, -1], [-1, 1.5]], 0.25), (np.float32([-1]), np.float32([1]))
    assert zono_jax.bounds(forest, *box).lower < -1.9
    below = zono_jax.Unsafe(jnp.ones((1, 1, 1)), jnp.full((1, 1), -0.1))
    proof = zono_jax.verify(KEY, forest, *box, below)
    assert proof.verified
    assert 0.09 < proof.margin <= 0.1
    found = zono_jax.verify(KEY, forest, *box, zono_jax.Unsafe(-below.coefficients, below.limits))
    assert found.falsified
    assert 0.25 < found.witness[0] <= 1


def test_gradients_reach_the_leaves_and_not_the_features():
    forest = stumps([[1, 2], [3, 4]])
    slopes = jax.grad(lambda f, x: f(x)[0], (0, 1), allow_int=True)(forest, jnp.ones(1))
    assert slopes[0].values.ravel().tolist() == [0, 1, 0, 1]
    assert slopes[1].tolist() == [0]


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"yes": [0, -1, -1]}, "cycle"),
        ({"no": [3, 0, 0], "missing": [1, 0, 0]}, "not there"),
        ({"roots": []}, "not there"),
        ({"feature": [-1, 0, 0]}, "no feature"),
        ({"high": [np.nan, 0, 0]}, "NaN"),
        ({"missing": [0, 0, 0]}, "missing value"),
        ({"feature": [4, 0, 0]}, "at least 5 features"),
    ],
)
def test_bad_trees_are_refused(change, cause):
    links = {"roots": [0], "yes": [1, -1, -1], "no": [2, 0, 0], "missing": [2, 0, 0]}
    tests = {"feature": [0, 0, 0], "low": [0, 0, 0], "high": [1, 0, 0], "values": [[0], [1], [2]]}
    with pytest.raises(ValueError, match=cause):
        zono_jax.Forest.of(**links | tests | change)(jnp.zeros(2))
