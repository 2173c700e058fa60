"""JAX's usual promotion of dtypes, whatever the caller has chosen."""

import contextlib
from collections.abc import Iterator

import jax


@contextlib.contextmanager
def standard_promotion() -> Iterator[None]:
    """Decorates a public function. evosax and optax mix integers with floats, and so may we."""
    with jax.numpy_dtype_promotion("standard"):
        yield
