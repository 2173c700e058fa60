"""ONNX files as JAX functions."""

from brink_jax._onnx.file import read_model
from brink_jax._onnx.network import Network, import_network, load_onnx
from brink_jax._onnx.operators import Unsupported

__all__ = ["Network", "Unsupported", "import_network", "load_onnx", "read_model"]
