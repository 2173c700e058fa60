"""A model and a data set as the fuzzer takes them."""

import dataclasses
import functools
import math
import os
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np

import hdc_jax
import spec_jax

from .._base.blame import name_of, refusals
from .._base.errors import InputError
from .._formats.data import Dataset
from .._formats.data.pixels import show
from .._formats.data.series import windows
from .._formats.store import is_stored
from .._runner import Runner
from .answers import violations
from .classifier import Classifier
from .load import load_model
from .opening import load_regressor, open_classifier
from .pairing import check_classes, check_labels, pair

_PIXELS = np.arange(256, dtype=np.float32)[None] / np.float32(255)
#: How many characters typos may add to the longest text.
_ROOM = 16


@dataclasses.dataclass(frozen=True, eq=False)
class Subject:
    """What is to be fuzzed.

    Attributes:
        model: An HDC model, or a classifier of levels / 255, or of floats.
        data: The inputs as they were read.
        all_data: Those, and the ones that `--first` left out.
        levels: The inputs as levels. Those of an image are its pixels, and strings stay strings.
        grid: The float that each level stands for, `[1 or entries, levels]`.
        n_classes: The model's.
        rules: How each open point of the model and the data was settled.
        features: What floats may become. With these, the fuzzer takes the floats themselves.
        asked: What has to hold of the model's outputs, if not that the label stays.
        has_region: Whether the user said how far each feature moves.
        is_swapped: Whether a signal's two axes were swapped for the model.
        warnings: For the user, about what was settled.
    """

    model: Any
    data: Dataset
    all_data: Dataset
    levels: np.ndarray
    grid: np.ndarray
    n_classes: int
    rules: dict[str, str]
    features: hdc_jax.Features | None = None
    asked: spec_jax.Property | None = None
    has_region: bool = False
    is_swapped: bool = False
    warnings: Sequence[str] = ()

    @property
    def is_image(self) -> bool:
        """Whether the inputs are images."""
        return self.data.x.dtype == np.uint8

    @property
    def is_text(self) -> bool:
        """Whether the inputs are texts."""
        return self.data.x.dtype.kind == "U"

    @property
    def has_strings(self) -> bool:
        """Whether the model takes texts as they are, and not as an HDC model's symbols."""
        return self.levels.dtype.kind == "U"

    def text_of(self, x: np.ndarray) -> str:
        """One of `inputs`, or a finding, as a string."""
        return str(x) if self.has_strings else self.model.to_text(x)

    @property
    def has_symbols(self) -> bool:
        """Whether the entries are characters or tokens, which have no order."""
        if self.has_strings:
            return True
        if isinstance(self.model, hdc_jax.Model):
            return self.model.takes_symbols
        roles = {role for role, _ in self.model.notes.roles}
        return roles - {"mask"} == {"token"} and not (self.has_region or self.is_image)

    @property
    def inputs(self) -> np.ndarray:
        """What the fuzzer starts from, and so the form of its findings."""
        return self.levels if self.features is None else self.data.x

    @property
    def truth(self) -> np.ndarray | None:
        """The data's labels or tags, if it has any and the question is about those."""
        return self.data.y if self.asked is None or self.asked.is_about_labels else None

    @functools.cached_property
    def outputs(self) -> np.ndarray:
        """A classifier's for each input, by its own runtime."""
        return self.model.outputs_of(self.inputs)

    @functools.cached_property
    def wanted(self) -> np.ndarray:
        """For each input, what `asked` compares with, given any true labels."""
        assert self.asked is not None
        truth = [None] * len(self.data) if self.truth is None else self.truth
        return np.stack(list(map(self.asked.reference, self.outputs, truth)))

    def take(self, index: np.ndarray) -> "Subject":
        """The same model, with some of the inputs."""
        return dataclasses.replace(self, data=self.data.take(index), levels=self.levels[index])

    def with_classes(self, names: Sequence[str]) -> "Subject":
        """The subject, with names for the labels that the model gives to unlabelled data."""
        if len(names) != self.n_classes:
            raise InputError(f"--class-names has {len(names)}, and the model {self.n_classes}")
        return dataclasses.replace(self, data=dataclasses.replace(self.data, classes=tuple(names)))

    def floats(self, levels: np.ndarray) -> np.ndarray:
        """The floats that inputs in levels stand for."""
        entries = np.arange(math.prod(levels.shape[1:])).reshape(levels.shape[1:])
        return self.grid[entries % len(self.grid), levels]

    def quantised(self, floats: np.ndarray) -> np.ndarray:
        """The nearest levels of float inputs."""
        return _quantised(self.model, self.grid, floats)

    def is_right(self, labels: np.ndarray) -> np.ndarray:
        """Which of these labels for the inputs are right, as far as the data shows."""
        if self.truth is None:
            return labels >= 0
        if self.asked is None:
            return labels == self.truth
        return violations(self.asked, self.outputs, self.wanted) == 0


def open_models(
    sources: Sequence[Any], asked: spec_jax.Property | None = None, **flags: Any
) -> list[Any]:
    """From paths or objects: each HDC model as it is, and each other as a classifier.

    For a property that is about values, a model is opened as a regressor.
    """
    opener = open_classifier if asked is None or asked.is_about_labels else load_regressor
    models = [_open(source, opener, flags) for source in sources]
    if asked is not None and isinstance(models[0], hdc_jax.Model):
        raise InputError("an HDC model gives labels, so it takes no tolerance or property")
    given = [name for name, value in flags.items() if value not in (None, "hwc", "logits")]
    if given and all(isinstance(model, hdc_jax.Model) for model in models):
        raise InputError(
            f"{name_of(sources[0], 'the model')}: --{given[0]} does not apply to an HDC model"
        )
    return models


def subject_of(
    model: Any, data: Dataset, source: object, first: int | None = None, *, tags: bool = False
) -> Subject:
    """The `first` inputs of `data`, fitted to a model from `open_models`.

    A model of independent tags is refused, unless `tags` is set.
    """
    if isinstance(model, hdc_jax.Model):
        subject = _hdc_subject(model, sequences(model, data, source), source, first)
    else:
        subject = _network_subject(model, data, source, first, tags)
    is_swapped = data.x.ndim == 3 and data.x.shape != subject.all_data.x.shape
    return dataclasses.replace(subject, is_swapped=is_swapped)


def _network_subject(
    model: Any, data: Dataset, source: object, first: int | None, tags: bool
) -> Subject:
    classifier, data = pair(model, data, source, tags=tags)
    assert classifier.n_classes is not None
    rules, some = data.rules | classifier.rules, data.first(first)
    grid, levels = _PIXELS, some.x
    if data.x.dtype.kind == "f":
        low, high = feature_range(np.nan_to_num(data.x.reshape(len(data), -1)), 256)
        grid = np.linspace(low, high, 256, axis=1).astype(np.float32)
        levels = _quantised(classifier, grid, some.x)
    asked = spec_jax.SameTags() if classifier.outputs == "tags" else None
    return Subject(classifier, some, data, levels, grid, classifier.n_classes, rules, asked=asked)


def paired(model: Any, data: Dataset, source: object) -> tuple[Any, Dataset, dict[str, str]]:
    """A model from `open_models`, the inputs as it takes them, and the model's rules."""
    if isinstance(model, hdc_jax.Model):
        model = fitted(model, data := sequences(model, data, source), source)
        x = _symbols(model, data.x, source) if model.takes_symbols else data.x
        return model, dataclasses.replace(data, x=x), {}
    model, data = pair(model, data, source)
    return model, data, model.rules


def second_model(subject: Subject, model: Any, source: object) -> Any:
    """Another model from `open_models`, as the fuzzer's `against` for this subject."""
    if subject.is_text and subject.has_strings == isinstance(model, hdc_jax.Model):
        raise InputError("an HDC model of text is compared only with another HDC model")
    if subject.is_text and isinstance(model, hdc_jax.Model) and model.alphabet is not None:
        with refusals(f"{source}: "):
            model = model.with_alphabet(subject.model.alphabet)
    else:
        model, data, _ = paired(model, subject.data, source)
        check_classes(model, subject.data.classes or (), source)
        if data.x.shape != subject.data.x.shape or data.features != subject.data.features:
            raise InputError(
                "--against: the two models take the inputs in different shapes or orders"
            )
    if model.n_classes != subject.n_classes:
        raise InputError(
            f"--against: the two models have {subject.n_classes} and {model.n_classes} classes"
        )
    return model


def fitted(model: hdc_jax.Model, data: Dataset, source: object) -> hdc_jax.Model:
    """An HDC model with the data's shape, and for images with pixels as its levels."""
    if model.alphabet is None and data.x.dtype.kind == "U":
        raise InputError(f"{source}: holds text, and the HDC model has no alphabet")
    if data.texts or data.has_missing:
        raise InputError(f"{source}: an HDC model takes no columns of text, and no missing values")
    if model.n is not None:
        check_labels(data, model.n_classes, source)
        return _for_sequences(model, sequences(model, data, source).x, source)
    have = data.x.shape[1:]
    grey = (have[:2], (math.prod(have),)) if have[2:] == (1,) else ()
    if model.shape not in (have, *grey):
        raise InputError(
            f"{source}: its inputs are {show(have)}, but the HDC model takes {show(model.shape)}"
        )
    check_labels(data, model.n_classes, source)
    model = dataclasses.replace(model, shape=have)
    with refusals(f"{source}: holds images, and "):
        return model.for_pixels() if data.x.dtype == np.uint8 else model


def sequences(model: hdc_jax.Model, data: Dataset, source: object) -> Dataset:
    """The data as signals `[N, length, channels]`, if that is what the model takes."""
    if model.n is None or model.takes_symbols or data.x.dtype.kind != "f":
        return data
    (length, channels), have = model.shape, data.x.shape[1:]
    if have == (channels,):
        return windows(data, length, source)
    if len(have) == channels == 1:
        return dataclasses.replace(data, x=data.x[..., None])
    if len(have) == 2 and have[0] == channels != have[1]:
        rules = data.rules | {"channels": f"the first axis, since the model has {channels}"}
        return dataclasses.replace(data.swapped(), rules=rules)
    return data


def feature_range(features: np.ndarray, levels: int) -> tuple[np.ndarray, np.ndarray]:
    """Each feature's range, widened where float32 could not tell that many levels apart."""
    low, high = features.min(axis=0).astype(np.float64), features.max(axis=0).astype(np.float64)
    least = levels * 2.0**-20 * np.maximum(np.maximum(-low, high), 1e-20)
    return low, low + np.where(high > low, np.maximum(high - low, least), np.maximum(least, 1))


def _for_sequences(model: hdc_jax.Model, x: np.ndarray, source: object) -> hdc_jax.Model:
    if x.dtype.kind == "U":
        with refusals(f"{source}: "):
            return model.for_text(x.tolist())
    if x.dtype.kind != "f" or x.shape[2:] != model.shape[1:] or model.alphabet is not None:
        wanted = (
            "rows of symbols" if model.takes_symbols else f"signals of {model.shape[1]} channels"
        )
        wanted = wanted if model.alphabet is None else "text"
        raise InputError(
            f"{source}: its inputs are {show(x.shape[1:])}, but the model takes {wanted}"
        )
    return model


def _symbols(model: hdc_jax.Model, x: np.ndarray, source: object) -> np.ndarray:
    """Texts or rows of whole numbers as the model's symbols, with room for typos."""
    if x.dtype.kind == "U":
        return model.from_text(x.tolist(), room=_ROOM)
    wrong = (x % 1 != 0) | (x < -1) | (x >= model.levels)
    wrong[:, 1:] |= (x[:, :-1] == -1) & (x[:, 1:] != -1)
    if wrong.any():
        raise InputError(
            f"{source}: input {wrong.any(axis=1).argmax()} holds {x[wrong][0]:g}, but the model's "
            f"symbols are 0 to {model.levels - 1}, with -1 after the end"
        )
    return x.astype(np.int32)


def _open(source: Any, opener: Callable[..., Classifier], flags: dict[str, Any]) -> Any:
    is_path = isinstance(source, str | os.PathLike)
    model = load_model(source) if is_path and is_stored(Path(source)) else source
    return model if isinstance(model, hdc_jax.Model) else opener(source, **flags)


def _quantised(model: Any, grid: np.ndarray, floats: np.ndarray) -> np.ndarray:
    if not isinstance(model, hdc_jax.Model):
        low, high = (grid[:, end].astype(np.float64).reshape(floats.shape[1:]) for end in (0, -1))
        return np.rint(np.clip((np.nan_to_num(floats) - low) / (high - low), 0, 1) * 255).astype(
            np.uint8
        )
    if not len(floats):
        return floats.astype(np.min_scalar_type(model.levels - 1))
    return Runner().map(hdc_jax.Model.quantise, model, floats, chunk=4096, label="quantising")


def _hdc_subject(model: hdc_jax.Model, data: Dataset, source: object, first: int | None) -> Subject:
    rules, some = dict(data.rules), data.first(first)
    if data.x.dtype == np.uint8 and model.levels != 256:
        rules["levels"] = f"8-bit pixels, which the model maps to its {model.levels} levels"
    model, levels = fitted(model, some, source), some.x
    grid = np.asarray(model.grid)
    if model.takes_symbols:
        levels = _symbols(model, some.x, source)
    elif data.x.dtype.kind == "f":
        rules["levels"] = f"{model.levels} for each feature, by the model's quantiser"
        levels = _quantised(model, grid, some.x)
    return Subject(model, some, data, levels, grid, model.n_classes, rules)
