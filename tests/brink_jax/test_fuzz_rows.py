"""`brink fuzz` and `brink replay` speak of the user's own rows, and pass no broken model."""

import csv
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import brink_jax
import hdc_jax

TABLE = "amount,member,label\n10,0,0\n40,1,0\n150,0,1\n180,1,1\n100000,1,1\n"
POINTS = np.random.default_rng(0).normal(size=(30, 3)).astype(np.float32)


def threshold(x):
    return jnp.stack([0.0, x[0] - 100])


def largest(x):
    return x


def never_two(x):
    return x.at[2].set(-99.0)


def constant(x):
    return jnp.array([0.0, 1.0, 0.0]) + 0 * x


def first_channel(x):
    return jnp.stack([0, x[0].sum()])


def model(function):
    return f"{__name__}:{function.__name__}"


def rows(folder):
    with Path(folder, "results.csv").open(encoding="utf-8-sig") as file:
        return list(csv.DictReader(file))


def test_the_fuzzer_starts_from_the_users_row(brink):
    Path("rows.csv").write_text(TABLE)
    flags = ("--norm", "linf", "--max-distance", 255, "--shrink", "--json")
    summary = brink("fuzz", model(threshold), "rows.csv", *flags, "--out", "a").summary
    found = np.load("a/arrays.npz")
    assert summary["correct"] == 5
    assert [row["label_before"] for row in rows("a")] == list("00111")
    given = np.loadtxt("rows.csv", np.float32, delimiter=",", skiprows=1)[found["index"]]
    np.testing.assert_array_equal(found["index"][:4], range(4))
    np.testing.assert_array_equal(found["original_features"], given[:, :2])
    np.testing.assert_array_equal(found["true_label"], given[:, 2])
    np.testing.assert_array_equal(found["adversarial_features"][:, 0] > 100, 1 - given[:, 2])
    np.testing.assert_array_equal(found["adversarial_features"][:, 1], given[:, 1])
    assert rows("a")[2]["change"] == "amount 150 → 99"
    assert brink("replay", "a", model(threshold), "--json").summary["reproduced"] == len(given)

    Path("features.csv").write_bytes(
        b"\xef\xbb\xbfFeature;Move;Kind\r\namount;60,5;Real\r\nmember;0\r\n"
    )
    brink("fuzz", model(threshold), "rows.csv", *flags, "--features", "features.csv", "--out", "b")
    found = np.load("b/arrays.npz")
    assert set(found["index"]) == {1, 2}
    assert np.abs(found["adversarial_features"] - found["original_features"]).max() <= 60.5


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("name,radius\namount,1", "its header must name"),
        ("feature,move\nincome,1", "line 2 names 'income', which is not"),
        ("feature,move\namount,1\namount,2", "line 3 names 'amount' again"),
        ("feature,move\namount,far", "not a finite number"),
        ("feature,move\namount,-1", "negative"),
        ("feature,move\namount,1,000", "has 3 values"),
        ("feature,high\namount,500", "input 4 has 100000, which is outside"),
        ("feature,kind\namount,text", "the kind is one of"),
    ],
)
def test_a_bad_feature_file_is_named(brink, text, message):
    Path("rows.csv").write_text(TABLE)
    Path("features.csv").write_text(text)
    run = brink("fuzz", model(threshold), "rows.csv", "--features", "features.csv")
    assert run.status == 2
    assert "features.csv" in run.err
    assert message in run.err


def test_an_input_that_the_model_gets_wrong_passes_no_gate(brink):
    y = POINTS.argmax(axis=1)
    np.savez("data.npz", x=POINTS, y=y)
    run = brink(
        "fuzz", model(constant), "data.npz", "--max-queries", 20, "--fail-under", 1, "--json"
    )
    assert (run.status, run.summary["found"], run.summary["passed"]) == (1, 0, np.sum(y == 1))
    assert run.summary["queries"] <= 20 * 30

    brink("fuzz", model(largest), "data.npz", "--out", "a")
    found = dict(np.load("a/arrays.npz"))
    truth = y[found["index"]]
    run = brink("replay", "a", model(constant), "--fail-under", 1, "--json")
    assert (run.status, run.summary["reproduced"]) == (1, 0)
    assert run.summary["passed"] == np.sum(truth == 1)

    # As the first release wrote it.
    np.savez("a/arrays.npz", **{name: a for name, a in found.items() if name != "true_label"})
    run = brink("replay", "a", model(never_two), "--json")
    assert run.summary["regressed"] == np.sum(truth == 2) > 0
    assert f"{np.sum(truth == 2)} of class 2" in run.err
    Path("a/results.csv").unlink()
    assert "no true labels" in brink("replay", "a", model(never_two)).err


@pytest.mark.slow
def test_an_hdc_models_counterexample_lies_around_the_users_row(brink):
    y = POINTS.argmax(axis=1)
    low, high = POINTS.min(axis=0), POINTS.max(axis=0)
    hdc = hdc_jax.init(
        jax.random.key(0), (3,), 3, dim=200, values="level", levels=9, low=low, high=high
    )
    hdc = hdc_jax.fit(hdc, POINTS, y)
    brink_jax.save_model("m", hdc)
    np.savez("data.npz", x=POINTS)
    brink("certify", "m", "data.npz", "--eps", 0.25, "--l0", 1, "--out", "c")
    found = np.load("c/arrays.npz")
    given, witnesses = POINTS[found["counterexample_index"]], found["counterexample"]
    assert len(given) > 3
    assert Path("c/results.csv").read_text("utf-8").count(" → ") == len(given)
    assert (np.count_nonzero(witnesses != given, axis=1) == 1).all()
    assert (np.abs(witnesses - given) <= 0.25 * (high - low)).all()
    predict = jax.vmap(hdc_jax.predict, (None, 0))
    assert (predict(hdc, witnesses) != predict(hdc, given)).all()
    assert brink("replay", "c", "m", "--json").summary["reproduced"] == len(given)


def test_float_signals_are_fuzzed_as_they_are(brink):
    signals = np.random.default_rng(0).normal(size=(6, 2, 8)).astype(np.float32) * [[1], [50]]
    np.savez("data.npz", x=signals.astype(np.float32))
    flags = ("--strategy", "auto", "--norm", "linf", "--max-distance", 60, "--out", "a")
    assert brink("fuzz", model(first_channel), "data.npz", *flags, "--json").summary["found"] == 6
    found = np.load("a/arrays.npz")
    np.testing.assert_array_equal(found["original_features"], signals.astype(np.float32))
    after = found["adversarial_features"]
    assert (after[:, 0].sum(axis=1) * signals[:, 0].sum(axis=1) < 0).all()
    assert (
        np.abs(after - signals).max(axis=(0, 2)) <= np.ptp(signals, axis=(0, 2)) * 60 / 255
    ).all()
    assert brink("replay", "a", model(first_channel), "--json").summary["reproduced"] == 6
