"""What the proofs assume of a device's arithmetic, so that it can be tested."""

from typing import NamedTuple

import numpy as np
from jax.typing import DTypeLike

from zono_jax._floats import rounding


class Allowances(NamedTuple):
    """The largest errors that the bounds cover; docs/soundness.md says where each applies.

    Attributes:
        unit: The relative error of one addition or multiplication.
        reciprocal: That of a reciprocal.
        function: That of tanh, exp, a root and their like.
        floor: What is added to every size, to cover flushed subnormals.
    """

    unit: float
    reciprocal: float
    function: float
    floor: float


def allowances(dtype: DTypeLike = np.float32) -> Allowances:
    """The allowances on JAX's default backend."""
    return Allowances(
        rounding.unit(dtype),
        rounding.reciprocal_error(dtype),
        rounding.function_error(dtype),
        rounding.floor(dtype),
    )
