import json
import shutil
from pathlib import Path

import numpy as np
import pytest

import brink_jax
from tests.brink_jax import graphs

STORED = Path(__file__).parent / "stored" / "v1"


def write_folder(name, table="", **arrays):
    Path(name).mkdir()
    np.savez(f"{name}/arrays.npz", **arrays)
    Path(f"{name}/summary.json").write_text(json.dumps({"format_version": 1}))
    Path(f"{name}/results.csv").write_text(table)


def test_released_findings_and_boundary_inputs_are_data():
    saved, data = np.load(STORED / "fuzz/arrays.npz"), brink_jax.load_dataset(STORED / "fuzz")
    np.testing.assert_array_equal(data.x, saved["adversarial"])
    truth = np.genfromtxt(STORED / "fuzz/results.csv", delimiter=",", names=True)["true_label"]
    assert data.y.tolist() == truth[saved["index"]].tolist()

    saved = np.load(STORED / "boundary/arrays.npz")
    data = brink_jax.load_dataset(STORED / "boundary")
    assert data.y.tolist() == saved["origin"][saved["found"]].tolist()
    assert np.abs(data.x - 255 * saved["image"][saved["found"]]).max() <= 0.5


def test_counterexamples_replay_as_floats_and_are_data(brink):
    """Each model says 1 where the first pixel is above its threshold."""
    for name, at in (("old", 100.2), ("new", 103)):
        nodes = [graphs.node("Flatten", ["x"], ["f"]), graphs.node("Gemm", ["f", "w", "b"], ["y"])]
        weights = {"w": np.eye(4, 2, 1) * [[1], [0], [0], [0]], "b": [0.0, -at / 255]}
        graphs.save(graphs.model(nodes, [1, 1, 2, 2], **weights), Path(f"{name}.onnx"))
    x = np.zeros((3, 2, 2, 1), np.uint8)
    x[:, 0, 0, 0] = 20, 99, 101
    np.savez("d.npz", x=x, y=[0, 0, 1])
    assert brink("certify", "old.onnx", "d.npz", "--eps", 1.4 / 255, "--out", "c").status == 0

    def replayed(folder, model):
        run = brink("replay", folder, f"{model}.onnx", "--fail-under", 0.5, "--json")
        return run.status, *(run.summary[key] for key in ("total", "reproduced", "passed"))

    # The first is between 100.2 and 100.4 levels, which rounding would mend.
    assert replayed("c", "old") == (1, 2, 2, 0)
    assert replayed("c", "new") == (0, 2, 1, 1)
    data = brink_jax.load_dataset("c")
    levels = 255 * np.load("c/arrays.npz")["counterexample"]
    assert 0.2 < np.abs(levels - levels.round()).max() == pytest.approx(255 * data.rounding, 1e-3)
    assert (data.x[:, 0, 0, 0].tolist(), data.y.tolist()) == ([100, 100], [0, 1])
    again = brink("certify", "old.onnx", "c", "--eps", 0, "--out", "c", "--overwrite")
    assert (again.status, "would destroy" in again.err) == (2, True)

    saved = dict(np.load("c/arrays.npz"))
    write_folder("moved", **saved | {"counterexample_original": 0 * x[1:] + 255})
    assert replayed("moved", "new") == (1, 2, 1, 0)
    del saved["counterexample_true_label"], saved["counterexample_original"]
    write_folder("released", **saved)
    shutil.copy("c/results.csv", "released")
    assert replayed("released", "new") == (0, 2, 1, 1)
    write_folder("none", **{name: a[:0] for name, a in np.load("c/arrays.npz").items()})
    assert replayed("none", "new") == (1, 0, 0, 0)


def test_rows_stay_as_they_are_and_other_folders_are_refused(brink):
    rows = np.random.default_rng(0).random((2, 256), np.float32)
    write_folder("r", "index,output\n", counterexample=rows, counterexample_index=[0, 1])
    data = brink_jax.load_dataset("r")
    np.testing.assert_array_equal(data.x, rows)
    assert data.y is None
    for cause, arrays in {
        "found no counterexamples": {"counterexample": rows[:0]},
        "finite features|holds NaN": {"counterexample": np.nan * rows},
        "only the results of": {"index": [0]},
        "2 inputs but 1 labels": {"counterexample": rows, "counterexample_true_label": [0]},
    }.items():
        write_folder(name := str(len(list(Path().iterdir()))), **arrays)
        with pytest.raises(brink_jax.InputError, match=cause):
            brink_jax.load_dataset(name)
