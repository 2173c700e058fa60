"""Whether a graph shows that it takes pixels from 0 to 255."""

import numpy as np

from .heads import Graph, attribute
from .signature import Input

#: These hand each value on as it is.
_MOVES = {"Cast", "Flatten", "Identity", "Reshape", "Squeeze", "Transpose", "Unsqueeze"}
#: What exporters divide levels by, to bring them to [0, 1] or to [-1, 1].
_DIVISORS = np.array([127.5, 128, 255, 256])
#: A mean or a threshold in this range is a level, and no share of white.
_BRIGHT = 64, 255
#: The attribute in which scikit-learn's operators hold numbers on the scale of their input.
_ON_ITS_SCALE = {"Scaler": "offset", "TreeEnsembleClassifier": "nodes_values"}
_ON_ITS_SCALE |= {"TreeEnsembleRegressor": "nodes_values"}


def find_rescaling(graph: Graph, value: Input) -> str | None:
    """What the graph first does to this input, if that makes sense only for levels."""
    carriers = {value.name}
    for node in graph.model.graph.node:
        if node.op_type in _MOVES and carriers.intersection(node.input[:1]):
            carriers.update(node.output)
        elif node.op_type in _ON_ITS_SCALE and carriers.intersection(node.input):
            cuts = np.array(attribute(node, _ON_ITS_SCALE[node.op_type], []), float)
            if _are_levels(cuts):
                return f"compares its input with values up to {cuts.max():.4g}"
        elif node.op_type in ("Add", "Sub", "Mul", "Div") and carriers.intersection(node.input):
            first, second = node.input
            is_swapped = second in carriers and node.op_type in ("Add", "Mul")
            numbers = graph.constant(first if is_swapped else second)
            if numbers is not None and numbers.size and (step := _step(node.op_type, numbers)):
                return step
    return None


def _step(operator: str, numbers: np.ndarray) -> str | None:
    numbers = numbers.astype(np.float64)
    if operator in ("Add", "Sub"):
        means = numbers if operator == "Sub" else -numbers
        return f"subtracts up to {means.max():.4g} from its input" if _are_levels(means) else None
    with np.errstate(divide="ignore"):
        # A MinMaxScaler divides each pixel by its own greatest value.
        divisor = np.median(numbers if operator == "Div" else 1 / numbers)
    is_white = np.isclose(divisor, _DIVISORS, rtol=1e-2).any()
    return f"divides its input by {divisor:.4g}" if is_white else None


def _are_levels(numbers: np.ndarray) -> bool:
    return bool(numbers.size and numbers.min() >= 0 and _BRIGHT[0] <= numbers.max() <= _BRIGHT[1])
