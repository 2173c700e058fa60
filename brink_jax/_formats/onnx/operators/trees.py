"""The tree ensembles of ai.onnx.ml, read as onnxruntime reads them, for `zono_jax.Forest`."""

import functools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import onnx

from ..file import to_array
from .base import Operator, Tensor, Unsupported, check_elements
from .classical import TRANSFORMS

# Each is in the order of TreeEnsemble's numbers. onnxruntime swaps ONNX's for the first two
# transforms.
_LEQ, _LT, _GTE, _GT, _EQ, _NEQ, _MEMBER, _LEAF = range(8)
_AGGREGATES = ("AVERAGE", "SUM", "MIN", "MAX")
_POSTS = ("NONE", "LOGISTIC", "SOFTMAX", "SOFTMAX_ZERO", "PROBIT")
_MODES = {b"BRANCH_" + name: i for i, name in enumerate(b"LEQ LT GTE GT EQ NEQ".split())}
_MODES[b"LEAF"] = _LEAF


class _Trees(NamedTuple):
    """The first six have an entry for each node, and the last three one for each leaf's weight."""

    mode: np.ndarray
    feature: np.ndarray
    threshold: np.ndarray
    yes: np.ndarray
    """-1 for a leaf."""
    no: np.ndarray
    missing_is_yes: np.ndarray
    roots: np.ndarray
    leaf: np.ndarray
    target: np.ndarray
    weight: np.ndarray


def ensemble(
    x: Tensor,
    nodes: Tensor,
    trees: Tensor,
    values: Tensor,
    base: Tensor,
    *,
    sizes: tuple[Any, ...],
    aggregate: str,
    post_transform: str,
    total: float | None = None,
    labels: tuple[int, ...] | None = None,
) -> Tensor:
    """With `labels`, also the label unless it is text. Two classes' scores add up to `total`."""
    import zono_jax

    forest = zono_jax.Forest(nodes, trees, values, *sizes)
    y = jax.vmap(forest)(jnp.asarray(x, base.dtype).reshape(len(x) if x.ndim > 1 else 1, -1))
    if aggregate in ("MIN", "MAX"):
        y = getattr(y.reshape(len(y), trees.shape[1], -1), aggregate.lower())(1)
    y = (y / trees.shape[1] if aggregate == "AVERAGE" else y) + base[None]
    scores = y if total is None else jnp.concatenate([total - y, y], 1)
    if total is not None and post_transform == "LOGISTIC":
        y = jnp.concatenate([-y, y], 1)
    # onnxruntime transforms no lone value, and by no softmax the scores that it makes of one.
    result = scores if y.shape[1] == 1 else TRANSFORMS[post_transform](y)
    if labels is None:
        return result
    return [jnp.take(np.array(labels, np.int32), jnp.argmax(scores, 1)) if labels else None, result]


def _unpacked(
    node: onnx.NodeProto, dtype: np.dtype, scaler: onnx.NodeProto | None
) -> tuple[dict[str, Any], list[np.ndarray]]:
    """The attributes and the arrays of `ensemble`, for an input of this type."""
    given = _attributes(node)
    is_classifier = node.op_type == "TreeEnsembleClassifier"
    aggregate = _named(given.get("aggregate_function", "SUM"), _AGGREGATES)
    post = _named(given.get("post_transform", "NONE"), _POSTS)
    if post not in TRANSFORMS or dtype == np.float16:
        raise Unsupported(f"{post if dtype != np.float16 else dtype} is not supported")
    if node.op_type == "TreeEnsemble":
        trees = _by_place(given)
    else:
        trees = _by_number(given, "class" if is_classifier else "target")
    names = given.get("classlabels_strings", given.get("classlabels_int64s", ()))
    outputs = len(names) if is_classifier else given["n_targets"]
    base = given.get("base_values", np.zeros(0, np.float32))
    attributes: dict[str, Any] = {"aggregate": aggregate, "post_transform": post}
    if is_classifier:
        attributes["labels"] = () if "classlabels_strings" in given else tuple(names.tolist())
    if is_classifier and outputs <= 2:
        if outputs < 2 or trees.target.any() or len(base) > 1:
            raise Unsupported("for two classes, it needs weights and a base for the first alone")
        # The label turns at a half if no weight is negative, as with the votes of a forest.
        outputs, attributes["total"] = 1, float((trees.weight >= 0).all())
    if len(base) not in (0, outputs) or not np.isin(trees.target, np.arange(outputs)).all():
        raise ValueError(f"its weights or base values do not fit {outputs} outputs")

    check_elements((len(trees.yes), outputs))
    values = np.full((len(trees.yes), outputs), np.nan)
    values[trees.leaf, trees.target] = trees.weight
    has_weight = ~np.isnan(values[trees.yes < 0])
    if has_weight.sum() != len(trees.weight):
        raise Unsupported("each weight has to be a number, for a leaf and an output of its own")
    forest = _forest(trees, np.where(np.isnan(values), 0, values), dtype == np.float64)
    if scaler is not None:
        forest = forest.behind(functools.partial(_scaled, **_attributes(scaler)))
    if aggregate in ("MIN", "MAX"):
        if not has_weight.all():
            raise Unsupported(f"for {aggregate}, each leaf needs a weight for each output")
        forest = forest.apart()
    if is_classifier and outputs > 1 and not len(base):
        _check_all_compete(trees, values)
    attributes["sizes"] = forest.levels, forest.inputs, forest.outputs
    base = base if len(base) else np.zeros(outputs, np.float32)
    return attributes, [forest.nodes, forest.trees, forest.values, base]


def _by_number(given: dict[str, Any], prefix: str) -> _Trees:
    """Of a classifier or a regressor, whose nodes are named by a tree's number and their own."""
    tree, modes = (
        given["nodes_treeids"],
        np.array([_MODES.get(x, -1) for x in given["nodes_modes"]]),
    )
    is_leaf, names = modes == _LEAF, (tree << 32) + given["nodes_nodeids"]
    order, starts = np.argsort(names), np.flatnonzero(np.diff(tree, prepend=tree[0] - 1))
    if len(np.unique(names)) < len(names) or len(starts) > len(np.unique(tree)):
        raise ValueError("a node is there twice, or a tree's nodes do not stand together")

    def places(trees: np.ndarray, numbers: np.ndarray) -> np.ndarray:
        wanted = (trees << 32) + numbers
        found = order[np.searchsorted(names[order], wanted) % len(names)]
        if (names[found] != wanted).any():
            raise ValueError("it names a node that is not there")
        return found

    yes, no = np.full((2, len(tree)), -1)
    for links, name in ((yes, "nodes_truenodeids"), (no, "nodes_falsenodeids")):
        links[~is_leaf] = places(tree[~is_leaf], given[name][~is_leaf])
    missing = given.get("nodes_missing_value_tracks_true", np.zeros_like(tree)) == 1
    leaf = places(given[f"{prefix}_treeids"], given[f"{prefix}_nodeids"])
    tests = np.where(is_leaf, _LEQ, modes), given["nodes_featureids"], given["nodes_values"]
    weights = given[f"{prefix}_ids"], given[f"{prefix}_weights"]
    return _Trees(*tests, yes, no, missing, starts, leaf, *weights)


def _by_place(given: dict[str, Any]) -> _Trees:
    """Of a TreeEnsemble. A test for a set becomes a chain of tests for its members."""
    modes, leaves = given["nodes_modes"].astype(int), len(given["leaf_weights"])
    missing = given.get("nodes_missing_value_tracks_true", np.zeros(len(modes))) == 1
    members = given.get("membership_values", np.zeros(0, np.float32))
    lengths = np.ones(len(modes), int)
    lengths[modes == _MEMBER] = np.diff(np.flatnonzero(np.isnan(members)), prepend=-1) - 1
    if not lengths.all():
        raise Unsupported("an empty set is not supported")
    own, first = np.repeat(np.arange(len(modes)), lengths), np.cumsum(lengths) - lengths + leaves

    def places(way: str) -> np.ndarray:
        index, is_leaf = given[f"nodes_{way}nodeids"], given[f"nodes_{way}leafs"] != 0
        if index.min() < 0 or index[is_leaf].max(initial=0) >= leaves:
            raise ValueError("it names a node that is not there")
        return np.where(is_leaf, index, first[index * ~is_leaf])[own]

    threshold, is_member = given["nodes_splits"][own], modes[own] == _MEMBER
    threshold[is_member] = members[~np.isnan(members)]
    goes_on = np.diff(own, append=-1) == 0
    no = np.where(goes_on, leaves + 1 + np.arange(len(own)), places("false"))
    tests = np.where(is_member, _EQ, modes[own]), given["nodes_featureids"][own], threshold
    columns = zip((*tests, places("true"), no, missing[own]), (_LEQ, 0, 0, -1, -1, 0), strict=True)
    nodes = (np.concatenate([np.full(leaves, filler, x.dtype), x]) for x, filler in columns)
    weights = np.arange(leaves), given["leaf_targetids"], given["leaf_weights"]
    return _Trees._make([*nodes, first[given["tree_roots"]], *weights])


def _forest(trees: _Trees, values: np.ndarray, is_double: bool) -> Any:
    """Each test becomes one for a range of float32s, or the opposite of one."""
    import zono_jax

    if ((trees.mode < _LEQ) | (trees.mode > _NEQ)).any():
        raise Unsupported("one of its nodes has a mode that is not supported")
    is_equality, is_strict = np.isin(trees.mode, (_EQ, _NEQ)), np.isin(trees.mode, (_LT, _GTE))
    with np.errstate(over="ignore"):
        threshold = trees.threshold.astype(float if is_double else np.float32).astype(float)
        below = np.nextafter(threshold, -np.inf)
        cuts = np.where([is_equality, is_strict], below, threshold)
        floats = cuts.astype(np.float32)
        floats = np.where(floats > cuts, np.nextafter(floats, np.float32(-np.inf)), floats)
        low = np.where(is_equality, np.nextafter(floats[0], np.float32(np.inf)), -np.inf)
    # Nothing is below -inf, and nothing else equals it.
    is_lowest = threshold == -np.inf
    low = np.where(is_lowest, np.where(is_strict, np.inf, -np.inf), low)
    if is_double:
        is_test = np.stack([is_equality, np.ones_like(is_equality)]) & (trees.yes >= 0)
        features = np.broadcast_to(trees.feature, cuts.shape)[is_test]
        distinct = (
            np.unique(features + 1j * x[is_test].astype(float)).size for x in (cuts, floats)
        )
        if next(distinct) > next(distinct):
            raise Unsupported(
                "it has thresholds that float32 cannot tell apart. Export it for float32 inputs"
            )
    is_opposite = np.isin(trees.mode, (_GTE, _GT, _NEQ)) & (trees.yes >= 0)
    yes, no = np.where(is_opposite, [trees.no, trees.yes], [trees.yes, trees.no])
    # NaN is unequal to everything.
    missing = np.where(trees.missing_is_yes | (trees.mode == _NEQ), trees.yes, trees.no)
    links = {"yes": yes, "no": no, "missing": missing, "roots": trees.roots}
    return zono_jax.Forest.of(
        feature=trees.feature, low=low, high=floats[1], values=values, **links
    )


def _check_all_compete(trees: _Trees, values: np.ndarray) -> None:
    """With no base values, onnxruntime never picks a class that no tree has given a weight.

    That changes nothing if each class has a weight in all leaves of some tree, or if it cannot win
    with its 0, since no weight is negative and all leaves of some tree have a positive one.
    """
    is_inner = (trees.yes >= 0)[:, None]
    marks = np.concatenate([~np.isnan(values), (values > 0).any(1, keepdims=True)], 1) | is_inner
    in_a_tree = np.logical_and.reduceat(marks, trees.roots).sum(0) > 0
    if not (in_a_tree[:-1].all() or (in_a_tree[-1] and (trees.weight >= 0).all())):
        raise Unsupported("without base values, each class needs a weight in each leaf of a tree")


def _scaled(x: np.ndarray, feature: np.ndarray, offset: np.ndarray, scale: np.ndarray) -> Any:
    if not scale.all():
        raise Unsupported("a Scaler before it has a scale of 0")
    return (x - offset[feature % len(offset)]) * scale[feature % len(scale)]


def _attributes(node: onnx.NodeProto) -> dict[str, Any]:
    return {each.name.removesuffix("_as_tensor"): _value(each) for each in node.attribute}


def _value(attribute: onnx.AttributeProto) -> Any:
    value = onnx.helper.get_attribute_value(attribute)
    if isinstance(value, onnx.TensorProto):
        return to_array(value).ravel()
    kind = {attribute.FLOATS: np.float32, attribute.INTS: np.int64}.get(attribute.type)
    return np.array(value, kind) if kind else value.decode() if isinstance(value, bytes) else value


def _named(value: str | int, names: tuple[str, ...]) -> str:
    if value not in (*names, *range(len(names))):
        raise ValueError(f"{value} is none of {', '.join(names)}")
    return value if isinstance(value, str) else names[value]


OPERATORS = dict.fromkeys(
    ("TreeEnsemble", "TreeEnsembleClassifier", "TreeEnsembleRegressor"),
    Operator(ensemble, unpack=_unpacked, domain=onnx.defs.ONNX_ML_DOMAIN),
)
