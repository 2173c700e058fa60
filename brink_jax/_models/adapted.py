"""What each kind of model is brought to, on its way to being a `Classifier`."""

import functools
import math
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any, NamedTuple

import jax

from .._base.blame import listed
from .._base.errors import InputError
from .._formats.data.dataset import OwnSize, Schema, Texts
from .._formats.data.pixels import show
from .layout import Layout
from .outputs import Reading

if TYPE_CHECKING:
    from .judge import Judge


#: The layout of a model that takes strings, which have no shape.
TEXT = Layout(None, "hwc", ())


class Choices(NamedTuple):
    """What the user said about a model, as for `load_classifier`.

    A regressor's `outputs` are "values", which may have any shape.
    """

    layout: str | None = None
    outputs: str | None = None
    output: str | None = None
    threshold: float | None = None
    #: What the codes in a row stand for, if not the texts that the model knows.
    texts: Texts | None = None
    channels: str | None = None

    @property
    def reading(self) -> Reading:
        """How these choices say that the outputs are read."""
        if self.threshold is None:
            return Reading(self.outputs)
        return Reading("tags" if self.outputs == "tags" else "logits", self.threshold)

    @property
    def rule(self) -> str | None:
        """That reading, for people."""
        if self.threshold is None:
            return self.outputs and f"{self.outputs}, as given"
        what = "each tag is on" if self.outputs == "tags" else "class 1"
        return f"{what} above {self.threshold:g}, as given"


class Adapted(NamedTuple):
    """The fields of a `Classifier`, and the names that the model has for classes and features."""

    model: Any
    layout: Layout
    reading: Reading
    n_classes: int | None
    rules: dict[str, str]
    classes: tuple[str, ...] | None = None
    features: tuple[str, ...] | None = None
    #: The model's own runtime, unless that is JAX or `model` itself.
    judge: "Judge | None" = None
    #: For a graph, the role and the size of each input, as `find_roles` gives them.
    roles: tuple[tuple[str, int], ...] = ()
    #: For a graph that takes pixels from 0 to 255, the step that shows it.
    rescaling: str | None = None
    #: For a model that brings photos to its size by itself.
    own_size: OwnSize | None = None
    schema: Schema | None = None


@jax.tree_util.register_static
class Deferred:
    """A model that is adapted only once the shape of its inputs is known. It never changes."""

    def __init__(self, adapt: Callable[[tuple[int, ...]], Adapted]) -> None:
        self.adapt = functools.cache(adapt)


def deferred(adapt: Callable[[tuple[int, ...]], Adapted]) -> Adapted:
    return Adapted(Deferred(adapt), Layout(None, "hwc", None), Reading(), None, {})


class SeveralLabels(InputError):
    """A model's output has more axes than one label needs, as that of a segmentation has."""


def count_classes(shape: tuple[int, ...], outputs: str | None) -> int:
    """For tags or values, how many there are."""
    is_choice = outputs not in ("tags", "values")
    if 0 in shape or (is_choice and math.prod(shape) != max(shape, default=1)):
        raise SeveralLabels(
            f"its output of {show(shape)} is not one score for each class. Pick another with "
            "--output NAME, or use brink certify: --outputs mask keeps a label for each pixel, and "
            "--tolerance bounds its values."
        )
    return max(math.prod(shape), 2 if is_choice else 1)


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
