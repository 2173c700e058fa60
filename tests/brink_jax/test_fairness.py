"""--ignores, --increasing and --decreasing, and regions that are listed, against enumeration."""

import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest

import brink_jax
from tests.brink_jax import ensembles, graphs

RNG = np.random.default_rng(0)
TABLE = pd.DataFrame(
    {
        "sex": RNG.integers(0, 2, 40),
        "job": np.resize([1, 2, 9], 40),
        "years": np.resize(np.arange(10), 40),
        "income": np.float32(RNG.uniform(0, 4, 40)),
    }
)
ROWS = TABLE.to_numpy(np.float32)
WEIGHTS = np.float32([1, 0.25, -0.5, 1])


def logits(x):
    """For NumPy batches too."""
    score = x @ WEIGHTS - 1
    return (np if isinstance(x, np.ndarray) else jnp).stack([0 * score, score], -1)


def changed(column, values):
    rows = np.repeat(ROWS[None], len(values), 0)
    rows[..., TABLE.columns.get_loc(column)] = np.array(values)[:, None]
    return rows


def flips(column, values):
    return (logits(changed(column, values)).argmax(-1) != logits(ROWS).argmax(-1)).any(0)


@pytest.mark.parametrize("command", [brink_jax.certify, brink_jax.fuzz])
@pytest.mark.parametrize("is_black_box", [False, True])
def test_every_row_is_decided_whatever_its_label(command, is_black_box):
    model = brink_jax.black_box(logits, 2) if is_black_box else logits
    results = command(model, TABLE.assign(label=0), labels="label", ignores="job")
    expected = flips("job", [1, 2, 9])
    assert results.table.verdict.tolist() == np.where(expected, "falsified", "verified").tolist()
    found = results.arrays["counterexample"]
    assert set(found[:, 1]) <= {1, 2, 9}
    np.testing.assert_array_equal(np.delete(found, 1, 1), np.delete(ROWS[expected], 1, 1))
    rates = {group["value"]: group["falsified_rate"] for group in results.summary["groups"]}
    assert rates == {str(job): expected[TABLE.job == job].mean() for job in (1, 2, 9)}


def test_a_small_region_of_features_is_listed_at_each_eps():
    features = {"years": {"low": 0, "high": 9, "kind": "whole"}}
    features |= {name: {"move": 0} for name in ("sex", "job", "income")}
    results = brink_jax.certify(
        brink_jax.black_box(logits, 2), TABLE, labels="none", features=features, eps=[1, 3]
    )
    for level, eps in enumerate([1, 3]):
        is_near = np.abs(np.arange(10)[:, None] - ROWS[:, 2]) <= eps
        differs = logits(changed("years", range(10))).argmax(-1) != logits(ROWS).argmax(-1)
        expected = (differs & is_near).any(0)
        np.testing.assert_array_equal(results.arrays["sweep_falsified"][:, level], expected)
        np.testing.assert_array_equal(results.arrays["sweep_verified"][:, level], ~expected)


def test_a_listed_regressor_gets_its_exact_range():
    results = brink_jax.certify(
        lambda x: x[None] @ WEIGHTS, TABLE, labels="none", ignores="sex", tolerance=1.5
    )
    values = changed("sex", [0, 1]) @ WEIGHTS
    assert results.summary["verified"] == 40
    np.testing.assert_allclose(results.table[["lower", "upper"]].T, values, atol=1e-5)


def test_only_a_rise_of_the_column_counts():
    assert (
        brink_jax.certify(logits, TABLE, labels="none", decreasing="years").summary["verified"]
        == 40
    )
    results = brink_jax.certify(logits, TABLE, labels="none", increasing="years")
    assert (results.table.verdict == "verified").tolist() == (TABLE.years == 9).tolist()


def test_a_real_column_of_a_regressor_is_proved_by_its_slope():
    def price(x):
        return (x[3] - 2 * x[0] * jnp.maximum(x[3] - 1, 0))[None]

    results = brink_jax.certify(price, TABLE, labels="none", increasing="income")
    falls = (TABLE.sex == 1) & (TABLE.income < TABLE.income.max())
    assert results.table.verdict.tolist() == np.where(falls, "falsified", "verified").tolist()
    assert (results.arrays["counterexample"][:, 3] > TABLE.income[falls]).all()


def test_a_fall_that_rounding_makes_wins_over_the_slopes():
    def price(x):
        xp = np if isinstance(x, np.ndarray) else jnp
        return xp.maximum(1.001 * x[..., 3:] + 1e4, 0) - xp.maximum(x[..., 3:] + 1e4, 0)

    results = brink_jax.certify(price, TABLE[:4], labels="none", increasing="income")
    fell = results.arrays["falsified"]
    assert fell.any()
    assert not (fell & results.arrays["verified"]).any()
    assert (price(results.arrays["counterexample"]) < price(ROWS[:4][fell])).all()


def test_shares_of_trees_are_those_of_onnxruntime(tmp_path):
    trees = ensembles.model(ensembles.trees("Classifier", post_transform="LOGISTIC"))
    grid = np.indices((5, 5, 5), np.float32).reshape(3, -1).T
    labels = ensembles.in_runtime(trees, grid)[0].reshape(5, 25)
    unfair = np.mean(labels.min(0) != labels.max(0))
    file, table = graphs.save(trees, tmp_path / "a.onnx"), pd.DataFrame(grid, columns=[*"abc"])
    summary = brink_jax.certify(file, table, labels="none", ignores="a", everywhere=True).summary
    assert 0 < unfair < 1
    assert summary["share_falsified"] == pytest.approx(unfair)
    assert summary["share_verified"] == pytest.approx(1 - unfair)


@pytest.mark.slow
def test_a_counterexample_fails_the_gate_of_a_domain_that_is_verified():
    def price(x):
        return jnp.maximum(1.001 * x[3:] + 1e4, 0) - jnp.maximum(x[3:] + 1e4, 0)

    asked = {"increasing": "income", "everywhere": True, "fail_under": 1}
    results = brink_jax.certify(price, TABLE, labels="none", **asked)
    assert results.summary["share_verified"] == 1
    assert results.summary["pairs"] > 0
    assert not results.passed


@pytest.mark.slow
def test_shares_of_a_domain_with_reals_and_a_category():
    features = {"income": {"low": 0, "high": 4}}
    asked = {"features": features, "everywhere": True, "timeout": 60, "fail_under": 0.99}
    results = brink_jax.certify(_with_gaps, TABLE, labels="none", ignores="sex", **asked)
    # Where the job is 9, and the income above 3: a third of a quarter.
    assert results.summary["share_falsified"] == pytest.approx(1 / 12, abs=1e-5)
    assert results.summary["share_verified"] == pytest.approx(11 / 12, abs=1e-5)
    assert not results.passed
    pairs = results.arrays["pairs"]
    assert len(pairs) > 0
    assert (pairs[..., 1] == 9).all()
    assert (pairs[..., 3] > 3).all()
    assert (pairs[..., 0].sum(1) == 1).all()


def _with_gaps(x):
    is_hit = (x[0] > 0.5) & (x[1] > 5) & (x[3] > 3)
    return jnp.stack([0.0, jnp.where(is_hit, 1.0, -1.0)])


@pytest.mark.slow
@pytest.mark.parametrize(
    "asked", [{"ignores": "sex"}, {"increasing": "income", "decreasing": "years"}]
)
def test_what_holds_by_construction_is_verified_in_all_of_the_domain(asked):
    weights = WEIGHTS * np.float32([0, 1, 1, 1])
    results = brink_jax.certify(
        lambda x: jnp.stack([0.0, jnp.tanh(x @ weights - 1)]),
        TABLE,
        labels="none",
        everywhere=True,
        **asked,
    )
    assert (results.summary["share_verified"], results.summary["pairs"]) == (1, 0)


@pytest.mark.parametrize(
    ("asked", "message"),
    [
        ({"ignores": "race"}, "not one feature"),
        ({"everywhere": True, "eps": 1}, "needs --ignores"),
        ({"ignores": "sex", "eps": 1}, "leave out --eps"),
        ({"ignores": "sex", "increasing": "years"}, "two questions"),
        ({"increasing": "years", "decreasing": "years"}, "both"),
        ({"increasing": "job", "features": {"job": {"kind": "category"}}}, "no order"),
        ({"ignores": "sex", "everywhere": True}, "black box"),
        ({"ignores": "income"}, "black box"),
    ],
)
def test_refusals(asked, message):
    with pytest.raises(ValueError, match=message):
        brink_jax.certify(brink_jax.black_box(logits, 2), TABLE, labels="none", **asked)


def test_a_one_hot_group_changes_as_a_whole():
    table = TABLE.assign(job=1 - TABLE.sex)
    with pytest.raises(ValueError, match="one-hot"):
        brink_jax.certify(logits, table, labels="none", ignores="sex")
    found = brink_jax.certify(logits, table, labels="none", ignores=["sex", "job"]).arrays[
        "counterexample"
    ]
    assert len(found) > 0
    assert (found[:, :2].sum(1) == 1).all()
