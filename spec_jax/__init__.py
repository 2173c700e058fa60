"""What the three cores share: how a question is put to a model."""

from spec_jax._calling import TRAINING_MODE, stateless
from spec_jax._meshes import on_any_mesh
from spec_jax._one_hot import one_hot_groups

__all__ = [
    "TRAINING_MODE",
    "on_any_mesh",
    "one_hot_groups",
    "stateless",
]
