"""Boosted trees on the Adult data, decided by Brink and by Veritas in one run.

    python benchmarks/trees.py [--trees 300] [--depth 6] [--scale 1]

It needs xgboost, onnxmltools and dtai-veritas. Each side's time is the least of three runs, in CPU
seconds, with the model loaded and Brink's programs compiled. The exit status is 1 if they differ
on any row.
"""

import argparse
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import pandas as pd

import brink_jax
from brink_jax._commands.certify.methods import Methods
from brink_jax._commands.certify.question import ask
from brink_jax._commands.certify.request import Request
from brink_jax._commands.certify.work import decide
from brink_jax._runner import Runner

FOLDER = Path(__file__).resolve().parents[2] / "shared" / "tables"
MOVES = {
    "age": 5,
    "education_num": 1,
    "capital_gain": 1000,
    "capital_loss": 200,
    "hours_per_week": 10,
}


def adult() -> tuple[pd.DataFrame, pd.Series, pd.DataFrame]:
    """The training rows, their labels and the test rows. Each category is a number."""
    train, test = (pd.read_csv(FOLDER / name) for name in ("adult_train.csv.gz", "adult_test.csv"))
    both = pd.concat([train, test]).drop(columns="label")
    for name in both.select_dtypes(exclude="number"):
        both[name] = both[name].astype("category").cat.codes
    rows = both.astype(np.float32)
    return rows[: len(train)], train.label == ">50K", rows[len(train) :]


def by_veritas(trees: Any, rows: np.ndarray, labels: np.ndarray, moves: np.ndarray) -> np.ndarray:
    """Which rows it breaks. Each search ends at its first flip, or at a bound that has none."""
    import veritas

    broken = np.zeros(len(rows), bool)
    for i, (row, label) in enumerate(zip(rows.tolist(), labels, strict=True)):
        kind = veritas.HeuristicType.MIN_OUTPUT if label else veritas.HeuristicType.MAX_OUTPUT
        config = veritas.Config(kind)
        config.ignore_state_when_worse_than = 0.0
        config.stop_when_num_solutions_exceeds = 1
        # Its intervals are open above, and all values and thresholds are whole numbers.
        box = [veritas.Interval(x - m, x + m + 0.5) for x, m in zip(row, moves, strict=True)]
        search = config.get_search(trees, box)
        while search.steps(100) == veritas.StopReason.NONE:
            pass
        broken[i] = search.num_solutions() > 0
    return broken


def timed(work: Callable[[], Any]) -> tuple[Any, float]:
    seconds = []
    for _ in range(3):
        start = time.process_time()
        result = work()
        seconds.append(time.process_time() - start)
    return result, min(seconds)


def main() -> int:
    import onnxmltools
    import veritas
    import xgboost
    from onnxmltools.convert.common.data_types import FloatTensorType

    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--trees", type=int, default=300)
    parser.add_argument("--depth", type=int, default=6)
    parser.add_argument("--scale", type=int, default=1, help="a factor on each move")
    options = parser.parse_args()

    train, labels, test = adult()
    model = xgboost.XGBClassifier(n_estimators=options.trees, max_depth=options.depth, n_jobs=1)
    model.fit(train.to_numpy(), labels)
    moves = pd.Series(MOVES) * options.scale
    with tempfile.TemporaryDirectory() as folder:
        path, features = Path(folder, "model.onnx"), Path(folder, "features.csv")
        kinds = [("rows", FloatTensorType([None, train.shape[1]]))]
        onnx.save(onnxmltools.convert_xgboost(model, initial_types=kinds), path)
        moves.rename_axis("feature").to_frame("move").assign(kind="whole").to_csv(features)
        request, data = Request(features=features), brink_jax.load_dataset(test, labels="none")
        question = ask(brink_jax.load_classifier(path), data, "rows", request)
        _, call = timed(lambda: brink_jax.certify(path, test, features=features, labels="none"))

    methods = Methods(Runner(), question, request)
    _, splitting = timed(lambda: methods.split_trees(question.untried()))
    verdicts, deciding = timed(lambda: decide(Runner(), question, request))
    trees, own = veritas.get_addtree(model, silent=True), question.goal.references
    reach = moves.reindex(test.columns, fill_value=0).to_numpy()
    broken, peer = timed(lambda: by_veritas(trees, test.to_numpy(), own, reach))

    differ = int((np.where(broken, verdicts.falsified[:, 0], verdicts.verified[:, 0]) == 0).sum())
    print(f"Veritas breaks {broken.sum()} of {len(test)} rows, and Brink differs on {differ}")
    print(f"{peer:6.2f} s  Veritas")
    print(f"{splitting:6.2f} s  Brink's search, with each counterexample run in onnxruntime")
    print(f"{deciding:6.2f} s  with the check of the import against onnxruntime")
    print(f"{call:6.2f} s  brink_jax.certify, from the file to the results")
    return int(differ > 0)


if __name__ == "__main__":
    sys.exit(main())
