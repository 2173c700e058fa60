"""What the three cores share: how a question is put to a model."""

from spec_jax._calling import TRAINING_MODE, stateless
from spec_jax._meshes import on_any_mesh

__all__ = [
    "TRAINING_MODE",
    "on_any_mesh",
    "stateless",
]
