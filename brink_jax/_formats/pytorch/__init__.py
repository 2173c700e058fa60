"""A PyTorch module as an ONNX graph, written down from the operators that it really runs."""

from .memory import as_numpy
from .recording import record

__all__ = ["as_numpy", "record"]
