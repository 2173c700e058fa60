"""ONNX files as JAX functions, and onnxruntime as their judge."""

from .agreement import find_difference
from .file import read_model
from .network import Network, Port, import_network, load_onnx, networks_in, with_networks
from .operators import Unsupported
from .runtime import Runtime

__all__ = [
    "Network",
    "Port",
    "Runtime",
    "Unsupported",
    "find_difference",
    "import_network",
    "load_onnx",
    "networks_in",
    "read_model",
    "with_networks",
]
