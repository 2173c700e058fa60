"""ONNX files as JAX functions."""

from .file import read_model
from .network import Network, Port, import_network, load_onnx
from .operators import Unsupported
from .runtime import Session

__all__ = ["Network", "Port", "Session", "Unsupported", "import_network", "load_onnx", "read_model"]
