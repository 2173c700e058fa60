"""Rows with missing cells, in trees that route NaN themselves, against onnxruntime."""

import itertools

import jax
import numpy as np
import pytest
from onnx import helper

import brink_jax
from brink_jax._commands.certify.missing import with_stand_in
from brink_jax._formats.onnx import import_network
from tests.brink_jax import graphs
from tests.brink_jax.ensembles import ML, in_runtime, model, trees
from zono_jax._schedule import STAND_IN

ORDERS = ("LT", "LEQ", "GT", "GTE")
ROWS = np.random.default_rng(0).integers(5, size=(36, 3)).astype(np.float32)
ROWS[np.arange(24), np.arange(24) % 3] = np.nan
MOVES = np.float32([*itertools.product((-0.5, 0, 0.5), repeat=3)])  # Thresholds are whole.
SCALER = helper.make_node(
    "Scaler", ["x"], ["z"], domain=ML, offset=[4.0, 0, 4], scale=[-1.0, 1, -1]
)
FILES = {
    "orders": [trees("Regressor", modes=ORDERS)],
    "inequality": [
        trees("Regressor", modes=("LT", "EQ"), nodes_missing_value_tracks_true=[0] * 90)
    ],
    "infinite": [trees("Regressor", modes=ORDERS, nodes_values=[np.inf, -np.inf, 1.0] * 30)],
    "a falling scale": [SCALER, trees("Regressor", modes=ORDERS, x="z")],
}


@pytest.mark.parametrize("name", FILES)
def test_the_stand_in_goes_the_way_of_nan(name):
    file = model(*FILES[name])
    values = np.float32([np.nan, -1e15, -1, 0, 0.5, 1, 2, 3, 3.5, 4, np.inf])
    xs = np.array(list(itertools.product(values, repeat=3)))
    changed, is_covered = with_stand_in(import_network(file), xs[-1])
    assert is_covered.all()
    found = jax.vmap(changed)(np.where(np.isnan(xs), STAND_IN, xs))
    np.testing.assert_allclose(found, in_runtime(file, xs)[0], atol=2e-6)


@pytest.mark.parametrize("norm", ["linf", "l1"])
def test_rows_with_missing_cells_are_decided(norm, tmp_path):
    file = model(trees("Classifier", 3, modes=ORDERS, count=4))
    results = brink_jax.certify(graphs.save(file, tmp_path / "m.onnx"), ROWS, eps=0.5, norm=norm)
    own = in_runtime(file, ROWS)[0]
    # Any small move reaches the next cell of the grid, so both balls meet the same cells.
    flips = np.any([in_runtime(file, ROWS + move)[0] != own for move in MOVES], 0)
    assert 4 <= flips[:24].sum() <= 20
    assert results.table.verdict.tolist() == np.where(flips, "falsified", "verified").tolist()
    assert not results.summary["warnings"]


def test_a_regressor_is_decided(tmp_path):
    file = model(*FILES["orders"])
    results = brink_jax.certify(graphs.save(file, tmp_path / "m.onnx"), ROWS, eps=0.5, tolerance=1)
    outputs = np.array([in_runtime(file, ROWS + move)[0] for move in MOVES])
    moves = np.abs(outputs - in_runtime(file, ROWS)[0]).max((0, 2))
    assert results.table.verdict.tolist() == np.where(moves > 1, "falsified", "verified").tolist()


@pytest.mark.parametrize(
    "nodes",
    [
        [helper.make_node("Neg", ["x"], ["z"]), trees("Regressor", modes=ORDERS, x="z")],
        [trees("Regressor", modes=("EQ",), nodes_missing_value_tracks_true=[1] * 90)],
    ],
)
def test_no_number_stands_in_where_it_would_go_another_way(nodes):
    assert not with_stand_in(import_network(model(*nodes)), ROWS[-1])[1].any()


def test_a_region_that_reaches_the_stand_in_proves_nothing_of_missing_cells(tmp_path):
    path = graphs.save(model(*FILES["orders"]), tmp_path / "m.onnx")
    results = brink_jax.certify(path, ROWS, eps=2.0**62, tolerance=100, method="interval")
    assert not results.arrays["verified"][:24].any()
    assert results.summary["warnings"][0].startswith("24 rows lack a value")
