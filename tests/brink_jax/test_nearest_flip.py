"""`--shrink` on a table, against enumeration."""

import itertools

import numpy as np
import pandas as pd

import brink_jax
from hdc_jax import Features, Nearest
from tests.brink_jax import graphs, pipelines
from tests.brink_jax.pipelines import JOBS, PLANS, changed, labels

MODEL, ROWS = pipelines.pipeline(), pipelines.rows()


def test_the_least_move_of_one_column_is_found_and_proved(tmp_path):
    model = graphs.save(MODEL, tmp_path / "model.onnx")
    results = brink_jax.fuzz(model, ROWS, strategy="auto", shrink=True)
    table, own = results.table, labels(MODEL, ROWS)
    found = changed(ROWS, table)
    assert (labels(MODEL, found) != own[found.index]).all()

    values = {"job": JOBS, "plan": PLANS, "age": range(ROWS.age.min(), ROWS.age.max() + 1)}
    values["income"] = np.arange(100 * ROWS.income.min(), 100 * ROWS.income.max() + 1) / 100
    least = np.full(len(ROWS), np.inf)
    for name, each in values.items():
        tried = ROWS.dropna(subset=name).merge(pd.Series(each, name="new"), "cross")
        index = np.repeat(np.flatnonzero(ROWS[name].notna()), len(each))
        flips = labels(MODEL, tried.assign(**{name: tried.new})) != own[index]
        is_text = name in ("job", "plan")
        size = np.ones(len(tried)) if is_text else abs(tried.new - tried[name]) / np.ptp(each)
        np.minimum.at(least, index[flips], np.asarray(size)[flips])
    is_single = np.isfinite(least)
    assert is_single.sum() > 10
    assert (table.l0 == 1).tolist() == is_single.tolist()
    np.testing.assert_allclose(table.move[is_single], least[is_single], atol=1e-5)
    assert table.nearest_proved.tolist() == is_single.tolist()
    assert (np.diff(least[results.summary["most_vulnerable"][:10]]) > -1e-6).all()


def test_a_narrow_flip_that_the_sweep_misses_is_not_proved_away():
    xs = np.float32([[500, 0], [0, 0], [1000, 0]])
    search, index = Nearest(Features.from_data(xs), xs), np.array([0])
    for island, is_nearest in ((477, False), (77, True)):
        flipping = np.array([island, *range(701, 1001)])

        def flips(_, rows, flipping=flipping):
            return np.isin(rows[:, 0], flipping)

        def holds(_, lower, upper, flipping=flipping):
            return ~((lower[:, :1] <= flipping) & (flipping <= upper[:, :1])).any(1)

        rows = search.alone(flips, index)[index]
        assert rows.tolist() == [[701, 0]]
        assert search.proved(holds, index, rows)[0] == is_nearest


def test_a_coarse_column_does_not_come_before_a_smaller_move():
    xs = np.float32([[0, 0], [1000, 10]])
    rows = Nearest(Features.from_data(xs), xs).alone(
        lambda _, x: (x > (70, 0)).any(1), np.array([0])
    )
    assert rows[0].tolist() == [71, 0]


def test_a_flip_of_two_columns_keeps_no_step_that_it_does_not_need():
    xs = np.float32([*itertools.product((0, 37, 100), repeat=2)])
    search = Nearest(Features.from_data(xs), xs)
    rows = search.reduced(lambda _, x: (x > (60, 20)).all(1), np.array([0]), xs[-1:])
    assert rows.tolist() == [[61, 21]]
