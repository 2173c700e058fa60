"""What every public function does about the caller's JAX settings."""

import functools
from collections.abc import Callable
from typing import ParamSpec, TypeVar

import jax

from spec_jax import on_any_mesh

Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")


def standard_promotion(function: Callable[Arguments, Result]) -> Callable[Arguments, Result]:
    """Lets the function mix bits, levels and counts, also under the caller's strict promotion."""

    @functools.wraps(function)
    def call(*args: Arguments.args, **kwargs: Arguments.kwargs) -> Result:
        with jax.numpy_dtype_promotion("standard"):
            return function(*args, **kwargs)

    return call


def entry_point(function: Callable[Arguments, Result]) -> Callable[Arguments, Result]:
    """For a public function that returns arrays: it runs on any mesh, and under any promotion."""
    return on_any_mesh(standard_promotion(function))
