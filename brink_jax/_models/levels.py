"""A model and a data set in the integer levels that the fuzzer works on."""

import dataclasses
import math
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

import hdc_jax

from .._data import Dataset
from .._data.pixels import show
from .._errors import InputError
from .._runner import Runner
from .._store import is_stored
from .classifier import load_classifier
from .load import load_model
from .pairing import check_labels, pair

_PIXELS = np.arange(256, dtype=np.float32)[None] / np.float32(255)
_CHUNK = 256


@dataclasses.dataclass(frozen=True, eq=False)
class Subject:
    """What is to be fuzzed.

    Attributes:
        model: An HDC model, or a classifier of levels / 255.
        data: The inputs as they were read.
        levels: The inputs as levels. Those of an image are its pixels.
        grid: The float that each level stands for, `[1 or entries, levels]`.
        n_classes: The model's.
        rules: How each open point of the model and the data was settled.
    """

    model: Any
    data: Dataset
    levels: np.ndarray
    grid: np.ndarray
    n_classes: int
    rules: dict[str, str]

    @property
    def is_image(self) -> bool:
        """Whether the inputs are images, and not features."""
        return self.levels.ndim == 4

    def take(self, index: np.ndarray) -> "Subject":
        """The same model, with some of the inputs."""
        data = self.data
        data = dataclasses.replace(
            data,
            x=data.x[index],
            y=None if data.y is None else data.y[index],
            names=None if data.names is None else tuple(data.names[i] for i in index),
        )
        return dataclasses.replace(self, data=data, levels=self.levels[index])

    def features(self, levels: np.ndarray) -> np.ndarray:
        """The floats that rows of feature levels stand for."""
        return self.grid[np.arange(levels.shape[1]) % len(self.grid), levels]

    def class_name(self, label: int) -> str:
        """A label as the user knows it."""
        return str(label) if self.data.classes is None else self.data.classes[label]


def open_models(sources: Sequence[str], **flags: Any) -> list[Any]:
    """Each stored HDC model as it is, and each other model through `load_classifier(**flags)`."""
    models = [_open(source, flags) for source in sources]
    given = [name for name, value in flags.items() if value not in (None, "hwc", "logits")]
    if given and all(isinstance(model, hdc_jax.Model) for model in models):
        raise InputError(f"{sources[0]}: --{given[0]} does not apply to an HDC model")
    return models


def subject_of(model: Any, data: Dataset, source: object, first: int | None = None) -> Subject:
    """The `first` inputs of `data`, fitted to a model from `open_models`."""
    if isinstance(model, hdc_jax.Model):
        return _hdc_subject(model, data.first(first), source)
    classifier, data = pair(model, data, source)
    assert classifier.n_classes is not None
    rules = data.rules | classifier.rules
    if data.x.ndim == 4:
        data = data.first(first)
        return Subject(classifier, data, data.x, _PIXELS, classifier.n_classes, rules)
    low, high = feature_range(data.x, 256)
    data = data.first(first)
    grid = np.linspace(low, high, 256, axis=1).astype(np.float32)
    levels = np.rint((data.x - low) / (high - low) * 255).astype(np.uint8)
    rules["levels"] = "256 for each feature, over its range in the data"
    return Subject(on_grid(classifier, grid), data, levels, grid, classifier.n_classes, rules)


def paired(model: Any, data: Dataset, source: object) -> tuple[Any, Dataset, dict[str, str]]:
    """A model from `open_models` and the data, fitted to each other, and the model's rules."""
    if isinstance(model, hdc_jax.Model):
        return fitted(model, data, source), data, {}
    model, data = pair(model, data, source)
    return model, data, model.rules


def second_model(subject: Subject, model: Any, source: object) -> Any:
    """Another model from `open_models`, as the fuzzer's `against` for this subject."""
    model, data, _ = paired(model, subject.data, source)
    if data.x.shape != subject.data.x.shape:
        raise InputError("--against: one model takes grey images, and the other colour")
    if model.n_classes != subject.n_classes:
        raise InputError(
            f"--against: the two models have {subject.n_classes} and {model.n_classes} classes"
        )
    if subject.is_image or isinstance(subject.model, hdc_jax.Model):
        return model
    is_hdc = isinstance(model, hdc_jax.Model)
    return on_grid(hdc_jax.as_classifier(model) if is_hdc else model, subject.grid)


def fitted(model: hdc_jax.Model, data: Dataset, source: object) -> hdc_jax.Model:
    """An HDC model with the data's shape, and for images with pixels as its levels."""
    have = data.x.shape[1:]
    grey = (have[:2], (math.prod(have),)) if have[2:] == (1,) else ()
    if model.shape not in (have, *grey):
        raise InputError(
            f"{source}: its inputs are {show(have)}, but the HDC model takes {show(model.shape)}"
        )
    check_labels(data, model.n_classes, source)
    model = dataclasses.replace(model, shape=have)
    try:
        return model.for_pixels() if data.x.ndim == 4 else model
    except ValueError as error:
        raise InputError(f"{source}: holds images, and {error}") from error


def feature_range(features: np.ndarray, levels: int) -> tuple[np.ndarray, np.ndarray]:
    """Each feature's range, widened where float32 could not tell that many levels apart."""
    low, high = features.min(axis=0).astype(np.float64), features.max(axis=0).astype(np.float64)
    least = levels * 2.0**-20 * np.maximum(np.maximum(-low, high), 1e-20)
    return low, low + np.where(high > low, np.maximum(high - low, least), np.maximum(least, 1))


def on_grid(classifier: Any, grid: np.ndarray) -> Any:
    """A classifier of features, as one of levels / 255."""
    return jax.tree_util.Partial(_on_grid, classifier, grid)


def labels_of(runner: Runner, model: Any, xs: np.ndarray) -> np.ndarray:
    """The label of each input, of levels or floats. It is -1 where the logits hold NaN."""
    if not len(xs):
        return np.zeros(0, np.int32)
    return runner.map(_label, model, xs, chunk=_CHUNK, label="predicting")


def _open(source: str, flags: dict[str, Any]) -> Any:
    if is_stored(Path(source)) and isinstance(model := load_model(source), hdc_jax.Model):
        return model
    return load_classifier(source, **flags)


def _label(model: Any, x: jax.Array) -> jax.Array:
    if isinstance(model, hdc_jax.Model):
        return hdc_jax.predict(model, x)
    with jax.default_matmul_precision("highest"):
        logits = model(jnp.asarray(_PIXELS[0])[x] if x.dtype == jnp.uint8 else x)
    return jnp.where(jnp.isnan(logits).any(), -1, jnp.argmax(logits)).astype(jnp.int32)


def _on_grid(classifier: Any, grid: jax.Array, x: jax.Array) -> jax.Array:
    features = jnp.asarray(grid)[jnp.arange(len(x)), jnp.round(x * 255).astype(jnp.int32)]
    return classifier(jnp.where(jnp.isnan(x), x, features))


def _hdc_subject(model: hdc_jax.Model, data: Dataset, source: object) -> Subject:
    rules = dict(data.rules)
    if data.x.ndim == 4 and model.levels != 256:
        rules["levels"] = f"8-bit pixels, which the model maps to its {model.levels} levels"
    model, levels = fitted(model, data, source), data.x
    if data.x.ndim != 4:
        rules["levels"] = f"{model.levels} for each feature, by the model's quantiser"
        levels = Runner().map(hdc_jax.Model.quantise, model, data.x, chunk=4096, label="quantising")
    return Subject(model, data, levels, np.asarray(model.grid), model.n_classes, rules)
