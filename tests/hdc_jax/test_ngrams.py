"""The n-gram encoder against its definition, and its certificates against exhaustive search."""

import functools
import itertools

import jax
import numpy as np
import pytest

import hdc_jax
from tests.hdc_jax import plain

RNG = np.random.default_rng(0)


def encoded(model, x):
    """The definition, for one input."""
    values, ties, n = np.asarray(model.encoder.values, int), np.asarray(model.ties), model.n
    if x.ndim == 1:
        items = values[x[x >= 0]]
    else:
        items = plain.encode(model.encoder.positions, values, ties, x)
    total = np.zeros(len(ties), int)
    for start in range(len(items) - n + 1):
        total += np.prod([np.roll(items[start + i], n - 1 - i) for i in range(n)], axis=0)
    return np.where(total == 0, ties, np.sign(total))


def scores(model, xs):
    return np.stack([encoded(model, x) for x in xs]) @ np.asarray(model.prototypes, int).T


def padded(xs, lengths):
    return np.where(np.arange(xs.shape[1]) < np.asarray(lengths)[:, None], xs, -1).astype(np.int32)


def edits(a, b):
    """Levenshtein's distance."""
    row = list(range(len(b) + 1))
    for i, p in enumerate(a, 1):
        above, row = row, [i]
        for j, q in enumerate(b):
            row.append(min(above[j] + (p != q), above[j + 1] + 1, row[j] + 1))
    return row[-1]


@functools.cache
def tiny():
    """Texts of three symbols, in which each class favours one."""
    y = np.arange(45) % 3
    xs = np.where(RNG.random((45, 16)) < 0.7, y[:, None], RNG.integers(0, 3, (45, 16)))
    xs = padded(xs, RNG.integers(4, 15, 45))
    model = hdc_jax.init(jax.random.key(0), (16,), 3, dim=100, encoder="ngram", n=2, alphabet="abc")
    return hdc_jax.fit(model, xs, y), xs


@pytest.mark.parametrize(
    ("n", "dim", "channels"),
    [pytest.param(3, 100, (), marks=pytest.mark.versions), (1, 7, ()), (4, 64, (2,))],
)
def test_the_encoder_is_its_definition_at_any_length(n, dim, channels):
    model = hdc_jax.init(
        jax.random.key(1), (9, *channels), 2, dim=dim, encoder="ngram", n=n, levels=5
    )
    xs = RNG.integers(0, 5, (9, 135, *channels))
    xs[-1] = 2
    if not channels:
        xs = padded(xs, [0, 2, 3, 4, 66, 67, 130, 135, 135])
    ours = jax.jit(jax.vmap(hdc_jax.encode, (None, 0)))(model, xs)
    np.testing.assert_array_equal(ours, [encoded(model, x) for x in xs])


def test_text_certificates_agree_with_exhaustive_search():
    model, xs = tiny()
    certify = jax.jit(jax.vmap(lambda x, k: hdc_jax.certify(model, x, l0=k), (0, None)))
    for k in (1, 2):
        proof = jax.device_get(certify(xs[:18], k))
        for x, label, margin in zip(xs, proof.label, proof.margin, strict=False):
            near = []
            for places in itertools.combinations(np.flatnonzero(x >= 0), k):
                for symbols in itertools.product(range(3), repeat=k):
                    near.append(x.copy())
                    near[-1][list(places)] = symbols
            found = scores(model, np.unique(near, axis=0))
            least = (found[:, [label]] - np.delete(found, label, axis=1)).min()
            assert margin == least if k == 1 else margin <= least
        assert 0 < proof.verified.sum() < 18 or k > 1


@pytest.mark.parametrize(("linf", "l0"), [(1, 8), (3, 1)])
def test_a_signals_sums_stay_within_their_bounds(linf, l0):
    model = hdc_jax.init(
        jax.random.key(0), (4, 2), 2, dim=70, encoder="ngram", n=2, levels=8, values="level"
    )
    x = RNG.integers(0, 8, (4, 2))
    low, high = jax.jit(model.encoder.bounds)(x, linf, l0)
    moves = np.array(list(itertools.product((-linf, 0, linf), repeat=8)))
    near = np.clip(x + moves[np.count_nonzero(moves, axis=1) <= l0].reshape(-1, 4, 2), 0, 7)
    sums = jax.jit(jax.vmap(model.encoder))(near[:: len(near) // 700 + 1])
    assert (low <= sums.min(axis=0)).all()
    assert (high >= sums.max(axis=0)).all()
    assert np.mean(high - low) < 6


@pytest.mark.slow
def test_typos_are_counted_as_edits_and_falsify_only_replaces():
    model, xs = tiny()
    xs = np.tile(xs, (4, 1))  # One search in thirty ends with a deletion.

    def search(key, x):
        options = {"strategy": "auto", "norm": "l0", "max_distance": 2, "shrink": True}
        return hdc_jax.fuzz(key, model, x, **options), hdc_jax.falsify(key, model, x, l0=2)

    typos, replaced = jax.device_get(jax.jit(jax.vmap(search))(plain.keys(len(xs)), xs))
    for result in (typos, replaced):
        assert result.found.sum() > 10
        flips = scores(model, result.adversarial).argmax(1) != scores(model, xs).argmax(1)
        np.testing.assert_array_equal(result.found, flips)
    pairs = [
        (model.to_text(a), model.to_text(b)) for a, b in zip(xs, typos.adversarial, strict=True)
    ]
    assert all(edits(*pair) <= l0 <= 2 for pair, l0 in zip(pairs, typos.l0, strict=True))
    assert {np.sign(len(b) - len(a)) for a, b in pairs} == {-1, 0, 1}
    np.testing.assert_array_equal(replaced.adversarial < 0, xs < 0)
    assert np.count_nonzero(replaced.adversarial != xs, axis=1).max() <= 2


def test_a_character_outside_the_alphabet_is_refused_or_has_a_symbol():
    with pytest.raises(ValueError, match="'é' is not in"):
        tiny()[0].from_text("abé")
    model = hdc_jax.init(jax.random.key(0), (1,), 2, dim=40, encoder="ngram", alphabet="b\ufffda")
    np.testing.assert_array_equal(model.from_text(["abé", "b"]), [[2, 0, 1], [0, -1, -1]])
    wider = model.for_text(["abéba"])
    assert wider.to_text(wider.from_text("éb")) == "éb"
    np.testing.assert_array_equal(*(encoded(m, m.from_text("abéba")) for m in (model, wider)))


def test_a_projection_of_real_numbers_is_rounded_and_its_bounds_hold():
    weights, grid = RNG.normal(size=(6, 300)), np.linspace(-1, 3, 64)
    model = hdc_jax.from_arrays(weights, grid, plain.signs(RNG, 2, 300), shape=(6,), low=-1, high=3)
    xs = RNG.integers(0, 64, (20, 6))
    ours = jax.vmap(hdc_jax.encode, (None, 0))(model, xs)
    assert np.mean(np.asarray(ours) == np.sign(grid[xs] @ weights)) > 0.99
    with pytest.raises(ValueError, match="float projection"):
        hdc_jax.certify(model, xs[0], linf=1)
    moves = np.array(list(itertools.product((-2, 0, 2), repeat=6)))
    for l0 in (1, 6):
        near = np.clip(xs[0] + moves[np.count_nonzero(moves, axis=1) <= l0], 0, 63)
        sums = plain.sums(model.encoder.positions, model.encoder.values, near)
        low, high = jax.jit(model.encoder.bounds)(xs[0], 2, l0)
        assert (low <= sums.min(axis=0)).all()
        assert (high >= sums.max(axis=0)).all()
    np.testing.assert_array_equal(high, sums.max(axis=0))
