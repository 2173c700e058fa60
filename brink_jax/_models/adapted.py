"""What each kind of model is brought to, on its way to being a `Classifier`."""

import functools
import math
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import jax

from .._base.blame import listed
from .._base.errors import InputError
from .._formats.data.pixels import show
from .layout import Layout


class Choices(NamedTuple):
    """What the user said about a model, and what it is wanted for.

    Attributes:
        layout, outputs, output: As for `load_classifier`.
        as_written: It is tested and not proved, so a float32 copy does not serve in its place.
        regression: Its outputs are values, of any shape.
    """

    layout: str | None = None
    outputs: str | None = None
    output: str | None = None
    as_written: bool = False
    regression: bool = False


class Adapted(NamedTuple):
    """The fields of a `Classifier`, and the names that the model has for classes and features."""

    model: Any
    layout: Layout
    outputs: str | None
    n_classes: int | None
    rules: dict[str, str]
    head: str | None = None
    classes: tuple[str, ...] | None = None
    features: tuple[str, ...] | None = None


@jax.tree_util.register_static
class Deferred:
    """A model that is adapted only once the shape of its inputs is known. It never changes."""

    def __init__(self, adapt: Callable[[tuple[int, ...]], Adapted]) -> None:
        self.adapt = functools.cache(adapt)


def deferred(adapt: Callable[[tuple[int, ...]], Adapted]) -> Adapted:
    return Adapted(Deferred(adapt), Layout(None, "hwc", None), None, None, {})


def count_classes(shape: tuple[int, ...], regression: bool) -> int:
    if 0 in shape or not (regression or math.prod(shape) == max(shape, default=1)):
        raise InputError(
            f"its output of {show(shape)} is not one score for each class. Pick another with "
            "--output NAME, or bound its values with brink certify --tolerance."
        )
    return max(math.prod(shape), 2)


def pick(result: Any, name: str | None) -> Any:
    """One of the outputs of a model in Python: by its key, its field, or its place from 0."""
    if hasattr(result, "_asdict"):
        result = result._asdict()
    elif isinstance(result, tuple | list):
        result = dict(enumerate(result))
    if not isinstance(result, Mapping):
        if name is not None:
            raise InputError("it has one output, so leave --output out.")
        return result
    named = {str(key): value for key, value in result.items() if value is not None}
    if name is None and len(named) != 1:
        raise InputError(f"it has several outputs ({listed(named)}). Pick one with --output NAME.")
    if name is not None and name not in named:
        raise InputError(f"it has no output {name}. Its outputs are: {listed(named)}.")
    chosen = named[name or next(iter(named))]
    if not hasattr(chosen, "shape"):
        raise InputError(f"its output is a {type(chosen).__name__}. Have it return an array.")
    return chosen
