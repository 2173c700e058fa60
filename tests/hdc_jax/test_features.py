"""Float features: the search starts from the user's row, and makes rows that could exist."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import hdc_jax
from hdc_jax import Features
from hdc_jax._fuzzing.spaces import FeatureSpace
from tests.hdc_jax import plain

N = 60
_rng = np.random.default_rng(0)
#: Real, real with an outlier, whole, wide and whole, 0/1, coded, constant, and one-hot of three.
ROWS = np.column_stack(
    [
        _rng.normal(size=N),
        np.append(_rng.random(N - 1), 1e4),
        _rng.permutation(N) + 18,
        _rng.integers(0, 10**6, N),
        _rng.integers(0, 2, N),
        _rng.choice([10, 25, 70], N),
        np.full(N, 0.3),
        np.eye(3)[_rng.integers(0, 3, N)],
    ]
).astype(np.float32)
WEIGHTS = (_rng.normal(size=(10, 3)) / np.maximum(ROWS.std(axis=0), 0.1)[:, None]).astype("f4")
CENTRE = ROWS.mean(axis=0)


def linear(x):
    return (x - CENTRE) @ WEIGHTS


def fuzzed(features, **options):
    search = jax.vmap(lambda key, x: hdc_jax.fuzz(key, linear, x, features=features, **options))
    return jax.device_get(jax.jit(search)(plain.keys(N), ROWS))


def assert_could_exist(rows):
    assert (rows >= ROWS.min(axis=0)).all()
    assert (rows <= ROWS.max(axis=0)).all()
    assert (rows[:, 2:6] % 1 == 0).all()
    assert np.isin(rows[:, 5], [10, 25, 70]).all()
    assert np.isin(rows[:, 7:], [0, 1]).all()
    assert (rows[:, 7:].sum(axis=1) == 1).all()


def test_kinds_are_read_from_the_data():
    kinds = ["real"] * 2 + ["whole"] * 3 + ["category", "real"] + ["category"] * 3
    assert list(Features.from_data(ROWS).kinds) == kinds


def test_every_level_is_a_row_that_could_exist_and_every_end_is_reached():
    features = Features.from_data(ROWS)

    def rows_of(x):
        space = FeatureSpace(features, x)
        levels = jnp.broadcast_to(jnp.arange(256)[:, None], (256, 10))
        return space.values(space.original), jax.vmap(lambda m: space.values(space.settle(m)))(
            levels
        )

    with jax.numpy_dtype_promotion("standard"):
        same, rows = map(np.asarray, jax.jit(jax.vmap(rows_of))(ROWS))
    np.testing.assert_array_equal(same, ROWS)
    assert_could_exist(rows.reshape(-1, 10))
    span = np.ptp(ROWS, axis=0)
    assert (np.ptp(rows, axis=1) >= 0.99 * span).all()


@pytest.mark.parametrize(
    "options",
    [
        {"max_queries": 300},
        {"norm": "l0", "max_distance": 1, "strategy": "gauss:100", "shrink": True},
        {"norm": "linf", "max_distance": 40},
    ],
)
def test_findings_are_rows_that_could_exist_within_the_limit(options):
    result = fuzzed(Features.from_data(ROWS), **options)
    np.testing.assert_array_equal(result.label_before, ((ROWS - CENTRE) @ WEIGHTS).argmax(1))
    after = ((result.adversarial - CENTRE) @ WEIGHTS).argmax(1)
    np.testing.assert_array_equal(result.found, after != result.label_before)
    np.testing.assert_array_equal(result.adversarial[~result.found], ROWS[~result.found])
    assert result.found.sum() > N / 3
    assert_could_exist(result.adversarial)
    changed = result.adversarial != ROWS
    np.testing.assert_array_equal(result.l0, changed[:, :7].sum(1) + changed[:, 7:].any(1))
    if options.get("norm") == "linf":
        assert not changed[:, 4:].any()
        assert (np.abs(result.adversarial - ROWS)[:, :2] <= np.ptp(ROWS, 0)[:2] * 40 / 255).all()
    else:
        assert changed[:, [4, 5, 7]].any(axis=0).all()
    assert result.l0.max() <= (1 if options.get("norm") == "l0" else 10)
    assert result.queries.max() <= options.get("max_queries", 3000)


def test_a_feature_moves_no_further_than_it_may():
    move = np.array([0.5, 0.01, 3, 1000, 0, 0, np.nan, np.nan, 0, np.nan])
    result = fuzzed(Features.from_data(ROWS, move=move), strategy="gauss:60", max_distance=9)
    moved = np.abs(result.adversarial.astype(float) - ROWS).max(axis=0)
    assert (moved[:4] > 0.5 * move[:4]).all()
    assert (moved <= np.nan_to_num(move)).all()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"kinds": "integer"}, "kinds is one of"),
        ({"move": -1}, "not negative"),
        ({"low": 2, "high": 1}, "from low to high"),
        ({"low": [1, 2]}, "the input's shape"),
    ],
)
def test_mistakes_are_named(options, message):
    with pytest.raises(ValueError, match=message):
        Features.from_data(ROWS, **options)
