"""AI²'s zonotope transformer for ReLU (Gehr et al., 2018), from its description, in float64.

AI² splits a neuron that crosses zero into the cases x ≥ 0 and x < 0, and joins y = x with y = 0.
The join of Ghorbal et al. keeps, of each noise symbol, the coefficient of least magnitude between
the two. That is 0, so the neuron gets a new symbol and loses every relation to the others.
Left out is the narrowing of the symbols' ranges by each case, which needs one symbol to outweigh
the rest of the hundreds.
"""

from pathlib import Path

import numpy as np
import onnx

Layer = tuple[np.ndarray, np.ndarray]


def dense_layers(path: Path) -> list[Layer]:
    """The weights `[outputs, inputs]` and biases of a network with a ReLU after each layer."""
    graph = onnx.load(path).graph
    kinds = [node.op_type for node in graph.node if node.op_type in ("Gemm", "Relu")]
    if not kinds or kinds != ["Gemm", "Relu"] * (len(kinds) // 2):
        raise ValueError(f"{path}: expected a ReLU after each Gemm")
    arrays = {each.name: onnx.numpy_helper.to_array(each) for each in graph.initializer}
    products = (node.input for node in graph.node if node.op_type == "Gemm")
    return [(arrays[weights].astype(float), arrays[bias]) for _, weights, bias in products]


def verifies(layers: list[Layer], x: np.ndarray, label: int, eps: float) -> bool:
    """Whether it proves the label within eps of an image in [0, 1]."""
    lower, upper = np.clip(x.ravel() + np.array([[-eps], [eps]]), 0, 1)
    centre, generators = (upper + lower) / 2, np.diag((upper - lower) / 2)
    for weights, bias in layers:
        centre, generators = _relu(weights @ centre + bias, weights @ generators)
    margins = centre[label] - centre - np.abs(generators[label] - generators).sum(1)
    return bool((np.delete(margins, label) > 0).all())


def _relu(centre: np.ndarray, generators: np.ndarray) -> Layer:
    radius = np.abs(generators).sum(1)
    is_active, crosses = centre >= radius, np.abs(centre) < radius
    half = np.where(crosses, (centre + radius) / 2, 0)
    kept = is_active[:, None] * generators
    return is_active * centre + half, np.hstack([kept, np.diag(half)[:, crosses]])
