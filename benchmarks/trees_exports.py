"""Brink's import of each library's trees against onnxruntime, on 10,000 rows.

    python benchmarks/trees_exports.py

It needs scikit-learn, xgboost, lightgbm, skl2onnx and onnxmltools. Three in five values lie on a
threshold or on a float beside it, and one in twenty is NaN. The exit status is 1 if a label
differs, or a score by more than 1e-6 of the largest.
"""

import sys
from collections.abc import Iterator
from typing import Any

import jax
import numpy as np
import onnx

from brink_jax._formats.onnx import Runtime, import_network

ROWS, FEATURES = 10_000, 5


def exports(rng: np.random.Generator) -> Iterator[tuple[str, onnx.ModelProto]]:
    import lightgbm
    import onnxmltools
    import xgboost
    from onnxmltools.convert.common.data_types import FloatTensorType
    from skl2onnx import to_onnx
    from sklearn import ensemble, impute, pipeline, preprocessing, tree

    x = rng.normal(size=(600, FEATURES)).astype(np.float32)
    x[:, -1] = rng.integers(5, size=len(x))
    value = x[:, 0] + x[:, 1] * x[:, 2] + x[:, -1] % 2
    with_gaps = np.where(rng.random(x.shape) < 0.05, np.nan, x)
    typed: Any = {"initial_types": [("x", FloatTensorType([None, FEATURES]))]}
    tasks = {"2 classes": np.digitize(value, [0.5]), "3 classes": np.digitize(value, [0, 1])}
    for task, y in (tasks | {"regression": 10 * value}).items():
        kind = "Classifier" if task in tasks else "Regressor"
        for name in ("RandomForest", "ExtraTrees", "GradientBoosting", "AdaBoost"):
            model = getattr(ensemble, name + kind)(n_estimators=9, random_state=0)
            yield f"{name}, {task}", to_onnx(model.fit(x, y), x[:1])
        steps = impute.SimpleImputer(), preprocessing.StandardScaler()
        single = getattr(tree, f"DecisionTree{kind}")(random_state=0)
        model = pipeline.make_pipeline(*steps, single).fit(with_gaps, y)
        yield f"imputer, scaler and DecisionTree, {task}", to_onnx(model, x[:1])
        model = getattr(ensemble, f"HistGradientBoosting{kind}")(max_iter=30).fit(with_gaps, y)
        yield f"HistGradientBoosting, {task}", to_onnx(model, x[:1])
        model = getattr(xgboost, f"XGB{kind}")(n_estimators=30, n_jobs=1).fit(with_gaps, y)
        yield f"XGBoost, {task}", onnxmltools.convert_xgboost(model, **typed)
        model = getattr(lightgbm, f"LGBM{kind}")(n_estimators=30, n_jobs=1, verbose=-1)
        model.fit(with_gaps, y, categorical_feature=[FEATURES - 1])
        yield f"LightGBM, {task}", onnxmltools.convert_lightgbm(model, **typed)


def rows_for(model: onnx.ModelProto, rng: np.random.Generator) -> np.ndarray:
    given = [each for node in model.graph.node for each in node.attribute]
    thresholds = np.float32(
        [x for each in given if each.name == "nodes_values" for x in each.floats]
    )
    features = np.array([i for each in given if each.name == "nodes_featureids" for i in each.ints])
    rows = rng.normal(size=(ROWS, FEATURES)).astype(np.float32)
    for feature in np.unique(features):
        edges = rng.choice(thresholds[features == feature], ROWS)
        edges = np.nextafter(edges, edges + rng.integers(-1, 2, ROWS).astype(np.float32))
        rows[:, feature] = np.where(rng.random(ROWS) < 0.6, edges, rows[:, feature])
    return np.where(rng.random(rows.shape) < 0.05, np.nan, rows)


def main() -> int:
    rng, faults = np.random.default_rng(0), 0
    for name, model in exports(rng):
        rows, outputs = rows_for(model, rng), [value.name for value in model.graph.output]
        *labels, scores = jax.tree.leaves(jax.jit(jax.vmap(import_network(model, outputs)))(rows))
        *own_labels, own_scores = Runtime(model, outputs)(rows)
        differ = int((np.ravel(labels) != np.ravel(own_labels)).sum())
        error = np.abs(np.ravel(scores) - np.ravel(own_scores)).max() / np.abs(own_scores).max()
        print(f"{name:46} {differ} labels differ, and scores by {error:.1e}")
        faults += differ > 0 or not error <= 1e-6
    return int(faults > 0)


if __name__ == "__main__":
    sys.exit(main())
