"""Whether a graph shows that it takes pixels from 0 to 255."""

import numpy as np

from .heads import Graph
from .signature import Input

#: These hand each value on as it is.
_MOVES = {"Cast", "Flatten", "Identity", "Reshape", "Squeeze", "Transpose", "Unsqueeze"}
#: What exporters divide levels by, to bring them to [0, 1] or to [-1, 1].
_DIVISORS = np.array([127.5, 128, 255, 256])
#: The mean level of a data set of photos lies in this range.
_MEANS = 64, 192


def find_rescaling(graph: Graph, value: Input) -> str | None:
    """What the graph first does to this input, if that makes sense only for levels."""
    carriers = {value.name}
    for node in graph.model.graph.node:
        if node.op_type in _MOVES and carriers.intersection(node.input[:1]):
            carriers.update(node.output)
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
        is_mean = ((means >= _MEANS[0]) & (means <= _MEANS[1])).all()
        return f"subtracts {means[0]:g} from its input" if is_mean else None
    with np.errstate(divide="ignore"):
        divisors = numbers if operator == "Div" else 1 / numbers
    is_white = np.isclose(divisors[:, None], _DIVISORS, rtol=1e-3).any(1).all()
    return f"divides its input by {divisors[0]:.4g}" if is_white else None
