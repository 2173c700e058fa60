"""A pipeline of imputers, encoders and a linear model, laid out as skl2onnx exports one."""

import numpy as np
import onnx
import onnxruntime
import pandas as pd
from onnx import helper, numpy_helper

from tests.brink_jax import ensembles

JOBS, PLANS = ["clerk", "cook", "nurse"], ["basic", "plus"]
TYPES = {"income": "FLOAT", "age": "INT64", "job": "STRING", "plan": "STRING"}


def node(kind, inputs, output, **attributes):
    is_ml = kind not in ("Cast", "Concat", "Reshape", "Where")
    domain = ensembles.ML if is_ml else ""
    return helper.make_node(kind, inputs.split(), output.split(), domain=domain, **attributes)


def pipeline(jobs=JOBS, *, zeros=1, bias=-5.2533, order=tuple(TYPES)):
    """A missing income is 40, and a missing job the second. The plan is encoded as a number."""
    weights = np.array([0.1, 0.02, *np.linspace(-1, 1, len(jobs)), 0.5])
    nodes = [
        node("Cast", "age", "years", to=onnx.TensorProto.FLOAT),
        node("Concat", "income years", "numbers", axis=1),
        node(
            "Imputer",
            "numbers",
            "filled",
            imputed_value_floats=[40.0, 30.0],
            replaced_value_float=np.nan,
        ),
        node("Concat", "plan job", "texts", axis=1),
        node("ArrayFeatureExtractor", "texts one", "given"),
        node("LabelEncoder", "one", "filler", keys_int64s=[1], values_strings=[jobs[1]]),
        node("LabelEncoder", "given", "is", keys_strings=[""], values_int64s=[1], default_int64=0),
        node("Cast", "is", "is_missing", to=onnx.TensorProto.BOOL),
        node("Where", "is_missing filler given", "chosen"),
        node("OneHotEncoder", "chosen", "hot", cats_strings=jobs, zeros=zeros),
        node("Reshape", "hot shape", "dummies"),
        node("LabelEncoder", "plan", "rank", keys_strings=PLANS, values_floats=[0.0, 1.0]),
        node("Concat", "filled dummies rank", "all", axis=1),
        node(
            "LinearClassifier",
            "all",
            "label scores",
            classlabels_strings=["no", "yes"],
            coefficients=[*-weights, *weights],
            intercepts=[-bias, bias],
            post_transform="LOGISTIC",
        ),
    ]
    value = helper.make_tensor_value_info
    graph = helper.make_graph(
        nodes,
        "pipeline",
        [value(name, getattr(onnx.TensorProto, TYPES[name]), [None, 1]) for name in order],
        [
            value("label", onnx.TensorProto.STRING, [None]),
            value("scores", onnx.TensorProto.FLOAT, [None, 2]),
        ],
        [
            numpy_helper.from_array(np.array([1]), "one"),
            numpy_helper.from_array(np.array([-1, len(jobs)]), "shape"),
        ],
    )
    opsets = [helper.make_opsetid("", 17), helper.make_opsetid(ensembles.ML, 2)]
    return helper.make_model(graph, opset_imports=opsets, ir_version=8)


def renamed(model, **names):
    for value in model.graph.input:
        value.name = names.get(value.name, value.name)
    for each in model.graph.node:
        each.input[:] = [names.get(name, name) for name in each.input]
    return model


def boosted():
    """The same columns, with trees in place of the linear model."""
    model = pipeline()
    trees = ensembles.trees(
        "Classifier", x="all", modes=("LEQ",), classlabels_strings=["no", "yes"]
    )
    trees.output[1] = "scores"
    model.graph.node[-1].CopyFrom(trees)
    return model


def rows(count=16):
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(
        {
            "job": rng.choice(JOBS, count),
            "age": rng.integers(20, 70, count),
            "plan": rng.choice(PLANS, count),
            "income": rng.integers(80, 240, count) / 4,
        }
    )
    frame.loc[[1, 4, 7], "income"] = np.nan
    frame.loc[[2, 4], "job"] = None
    return frame


def labels(model, frame):
    """By onnxruntime, with none of Brink between."""
    types = {"FLOAT": np.float32, "INT64": np.int64, "STRING": object}
    frame = frame.fillna({"job": ""})
    feed = {name: frame[[name]].to_numpy(types[kind]) for name, kind in TYPES.items()}
    return onnxruntime.InferenceSession(model.SerializeToString()).run(["label"], feed)[0]


def changed(frame, table):
    """The rows that a result's column `change` describes, as its reader would type them."""
    index = np.flatnonzero(table.change.fillna("") != "")
    found = frame.astype(object).loc[index]
    for i in index:
        for name, old, _, new in map(str.split, table.change[i].split("; ")):
            kind = {"income": float, "age": int}.get(name, str)
            assert frame.loc[i, name] == kind(old)
            found.loc[i, name] = kind(new)
    return found
