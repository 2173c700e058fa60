"""Readers of data files."""

from brink_jax._data.dataset import Dataset
from brink_jax._data.load import load_dataset

__all__ = ["Dataset", "load_dataset"]
