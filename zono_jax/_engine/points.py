"""Which rows an analysis takes near a point, where every deviation comes from rounding.

Few neurons are then unstable, but intervals grow manyfold in each layer, until they leave
all in doubt. No choice here can make a bound unsound.
"""

import jax.numpy as jnp
from jax import Array

from zono_jax._engine.forms import Value
from zono_jax._engine.lanes import most_in_any_lane
from zono_jax._engine.rules.operation import Domain
from zono_jax._engine.stages import stage

NEAR_POINT = Domain(True, near_point=True)
#: An array's intervals are narrow if they are at most so many floats wide, on average.
_NARROW = 2**10
#: From this share of a layer on, the next layer would be all in doubt.
_MANY = 0.1


@stage()
def is_narrow(x: Value) -> Array:
    """Whether in every lane a pass loses little by stopping at these intervals."""
    room = _NARROW * float(jnp.finfo(x.center.dtype).eps) * jnp.abs(x.center).sum()
    return most_in_any_lane(jnp.where((x.upper - x.lower).sum() <= room, 0, 1)) == 0


@stage("is_relu")
def worth_rows(x: Value, in_doubt: Array, *, is_relu: bool) -> Array:
    """The elements in doubt, or if they are many, all that reach the next layers.

    Intervals then start afresh, and settle most neurons of those layers.
    """
    are_many = in_doubt.sum(dtype=x.center.dtype) > _MANY * in_doubt.size
    return in_doubt | (are_many & (x.upper.ravel() > 0 if is_relu else True))
