"""A generator and a classifier that are small enough to check by hand, and quick to compile."""

import jax
import jax.numpy as jnp
import numpy as np
from flax import struct

CLASSES, STYLES, SIDE = 4, 5, 6
_source = np.random.default_rng(0)
BASIS = _source.normal(size=(STYLES, CLASSES, SIDE * SIDE)).astype(np.float32) / 5
WEIGHTS = 6 * np.linalg.pinv(BASIS.sum(0)).astype(np.float32)


@struct.dataclass
class Generator:
    n_classes: int = struct.field(pytree_node=False, default=CLASSES)
    z_dim = CLASSES

    def map(self, z, label, *, psi=1.0):
        w = jax.nn.one_hot(label, CLASSES) + 0.3 * psi * z if self.n_classes else z
        return jnp.tile(w[None], (STYLES, 1))

    def synthesize(self, w):
        return jnp.tanh(jnp.einsum("sc,scp->p", w, BASIS)).reshape(SIDE, SIDE, 1)


def classifier(image):
    return 2 * (2 * image.ravel() - 1) @ WEIGHTS


def probabilities(images):
    """The classifier in float64 NumPy, on a batch."""
    flat = np.asarray(images, np.float64).reshape(-1, SIDE * SIDE)
    scores = np.exp(2 * (2 * flat - 1) @ WEIGHTS)
    return scores / scores.sum(1, keepdims=True)
