"""Random tree ensembles as ONNX files, whose thresholds are whole numbers from 0 to 4."""

import numpy as np
import onnx
import onnxruntime
from onnx import helper, numpy_helper

FEATURES, SIDE = 3, 5
MODES = ("LEQ", "LT", "GTE", "GT", "EQ", "NEQ")
ML = "ai.onnx.ml"


def trees(kind, outputs=1, *, seed=0, count=6, weights="signed", modes=MODES, x="x", **attributes):
    """A Classifier or a Regressor node of full trees of depth 3, numbered as heaps.

    Weights are "signed" or "votes", for all outputs in each leaf, or "boosted", for one a tree.
    """
    rng, numbers = np.random.default_rng(seed), np.tile(np.arange(15), count)
    tree, is_leaf = np.repeat(np.arange(count), 15), numbers >= 7
    leaves = [
        (int(tree[i]), int(numbers[i]), target)
        for i in np.flatnonzero(is_leaf)
        for target in ([int(tree[i]) % outputs] if weights == "boosted" else range(outputs))
    ]
    values = rng.random(len(leaves)) / count if weights == "votes" else rng.normal(size=len(leaves))
    prefix = "class" if kind == "Classifier" else "target"
    names = (f"{prefix}_{name}" for name in ("treeids", "nodeids", "ids"))
    branches = np.char.add("BRANCH_", rng.choice(modes, len(tree)))
    given = {
        "nodes_treeids": tree,
        "nodes_nodeids": numbers,
        "nodes_featureids": rng.integers(FEATURES, size=len(tree)),
        "nodes_modes": np.where(is_leaf, "LEAF", branches),
        "nodes_values": np.float32(rng.integers(SIDE, size=len(tree))),
        "nodes_truenodeids": np.where(is_leaf, 0, 2 * numbers + 1),
        "nodes_falsenodeids": np.where(is_leaf, 0, 2 * numbers + 2),
        "nodes_missing_value_tracks_true": rng.integers(2, size=len(tree)),
        f"{prefix}_weights": values,
        **dict(zip(names, np.transpose(leaves), strict=True)),
    }
    given = {name: array.tolist() for name, array in given.items()}
    if kind == "Regressor":
        given["n_targets"] = outputs
    elif "classlabels_strings" not in attributes:
        given["classlabels_int64s"] = list(range(max(outputs, 2)))
    results = ["label", "y"] if kind == "Classifier" else ["y"]
    return helper.make_node(f"TreeEnsemble{kind}", [x], results, domain=ML, **given | attributes)


def with_sets(outputs=1, *, seed=0, count=4, **attributes):
    """A TreeEnsemble node of trees of depth 2, with tests for sets among the others."""
    rng, size = np.random.default_rng(seed), 3 * count
    modes = np.where(np.arange(size) % 4 == 0, 6, rng.integers(6, size=size))
    sets = [[*rng.choice(SIDE, 2, replace=False), np.nan] for _ in range((modes == 6).sum())]
    tree, is_last = np.repeat(np.arange(count), 3), np.tile([0, 1, 1], count)
    yes = np.where(is_last, 4 * tree + np.tile([0, 0, 2], count), 3 * tree + 1)
    tensors = {
        "nodes_modes": np.uint8(modes),
        "nodes_splits": np.float32(rng.integers(SIDE, size=size)),
        "membership_values": np.float32(sets).ravel(),
        "leaf_weights": np.float32(rng.normal(size=4 * count)),
    }
    lists = {
        "tree_roots": 3 * np.arange(count),
        "nodes_featureids": rng.integers(FEATURES, size=size),
        "nodes_truenodeids": yes,
        "nodes_falsenodeids": yes + 1,
        "nodes_trueleafs": is_last,
        "nodes_falseleafs": is_last,
        "nodes_missing_value_tracks_true": rng.integers(2, size=size),
        "leaf_targetids": rng.integers(outputs, size=4 * count),
    }
    given = {name: numpy_helper.from_array(array) for name, array in tensors.items()}
    given |= {name: array.tolist() for name, array in lists.items()} | attributes
    return helper.make_node("TreeEnsemble", ["x"], ["y"], domain=ML, n_targets=outputs, **given)


def model(*nodes, kind=onnx.TensorProto.FLOAT):
    last = nodes[-1]
    has_names = any(each.name == "classlabels_strings" for each in last.attribute)
    types = {"label": onnx.TensorProto.STRING if has_names else onnx.TensorProto.INT64}
    outputs = [helper.make_tensor_value_info(y, types.get(y, 1), None) for y in last.output]
    x = helper.make_tensor_value_info("x", kind, [None, FEATURES])
    opsets = [helper.make_opsetid(ML, 5 if last.op_type == "TreeEnsemble" else 3)]
    opsets += [helper.make_opsetid("", 17)] if any(not node.domain for node in nodes) else []
    graph = helper.make_graph(nodes, "trees", [x], outputs)
    return helper.make_model(graph, opset_imports=opsets, ir_version=10)


def in_runtime(file, xs):
    """The label, if there is one, and the scores."""
    session = onnxruntime.InferenceSession(file.SerializeToString())
    return session.run(None, {"x": xs})
