"""Readers of data files."""

from .dataset import Dataset
from .load import load_dataset

__all__ = ["Dataset", "load_dataset"]
