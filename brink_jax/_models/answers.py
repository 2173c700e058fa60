"""A model's own answers, by which every finding is confirmed."""

import contextlib
from dataclasses import replace
from typing import Any

import jax
import numpy as np

import hdc_jax
import spec_jax

from .._base.errors import InputError
from .._runner import Runner
from .._runner.contents import contents_of
from .black_box import BlackBox
from .classifier import Classifier
from .outputs import Reading, largest

#: On so many inputs, an import is compared with its file or module.
_COMPARED = 16
#: So many inputs are predicted so many times, to see whether a black box is random.
_REPEATS = 8
#: The share of the largest score by which a sum in another order may move one.
_JITTER = 1e-3
#: A label has to lead by this share of the largest logit, so that another runtime gives it too.
_FIRM = 2.0**-16
#: From so many values in an image, onnxruntime runs a network on a CPU in a third of XLA's time.
_PHOTO = 3 * 128 * 128
#: It also wins from so many weights of convolutions times pixels, since XLA runs those on one core.
_HEAVY = 2**25
#: Two runtimes within this share of the largest logit agree on each label that a search accepts.
_SAME = 5e-5


def labels_of(runner: Runner, model: Any, xs: np.ndarray) -> np.ndarray:
    """The label of each input, of levels or floats. It is -1 where the logits hold NaN."""
    if not len(xs):
        return np.zeros(0, np.int32)
    if isinstance(model, hdc_jax.Model):
        # Wide chunks are encoded faster, and take longer to compile.
        chunk = 1024 if len(xs) >= 4096 else 256
        return runner.map(hdc_jax.predict, model, xs, chunk=chunk, label="predicting")
    return model.labels(xs)


def firm_labels(
    runner: Runner, model: Any, inputs: np.ndarray, least: float = 0.0
) -> tuple[np.ndarray, np.ndarray]:
    """The labels, and which of them are beyond the reach of rounding.

    Logits count as at least `least` in size, since near 0 they hide how large their terms were.
    """
    if not isinstance(model, Classifier) or not len(inputs):
        return labels_of(runner, model, inputs), np.ones(len(inputs), bool)
    logits = model.outputs_of(inputs)
    labels = largest(logits)
    second, best = np.sort(logits, 1)[:, -2:].T
    size = np.abs(np.where(np.isfinite(logits), logits, 0)).max(1, initial=least)
    with np.errstate(invalid="ignore"):
        return labels, (labels < 0) | (best - second > model.tie_margin + _FIRM * size)


def violations(asked: spec_jax.Property, outputs: np.ndarray, references: Any) -> np.ndarray:
    """A label for each row of outputs: 0 if the property holds, 1 if not, and -1 if not finite."""
    with np.errstate(all="ignore"):
        fails = np.fromiter(map(asked.is_violated, outputs, references), bool, len(outputs))
    return np.where(np.isfinite(outputs).all(1), fails, -1).astype(np.int32)


class RandomModel(InputError):
    """A model gave one input different answers, so no finding or pass would mean anything."""


def check_repeatable(model: Any, xs: np.ndarray) -> None:
    """Raises `RandomModel` if a few of these inputs show that. Only a black box can be random."""
    if not (isinstance(model, Classifier) and model.is_black_box and len(xs)):
        return
    # Each input changes its place too, which shows noise that is seeded anew on each call.
    xs = xs[:_REPEATS]
    first, *others = (
        np.roll(model.outputs_of(np.roll(xs, turn, 0)), -turn, 0) for turn in range(_REPEATS)
    )
    size = np.abs(first[np.isfinite(first)]).max(initial=0)
    if not np.allclose(others, first, rtol=0, atol=_JITTER * size, equal_nan=True):
        raise RandomModel(
            f"{model.notes.source} is random: it answers the same input in different ways. Switch "
            "off its dropout or noise, or fix its seed for each input."
        )


def as_it_runs(model: Any, xs: np.ndarray) -> Any:
    """The model for a search: itself, or a black box where that is quicker or more faithful."""
    if not isinstance(model, Classifier):
        return model
    if _is_quicker_in_onnxruntime(model, xs) or _is_heavy(model, xs):
        return _in_onnxruntime(model, xs[:2])
    try:
        model.check_import(xs[:_COMPARED])
    except InputError:
        return _boxed(model)
    return model


def own_runtime(model: Classifier, xs: np.ndarray) -> Any:
    """The model as a function in JAX that asks its own runtime, and never Brink's import."""
    if _is_quicker_in_onnxruntime(model, xs):
        return _in_onnxruntime(model, xs[:2])
    return _boxed(model) if model.is_import else model


def _is_quicker_in_onnxruntime(model: Classifier, xs: np.ndarray) -> bool:
    is_photo = xs.ndim == 4 and xs[0].size >= _PHOTO
    return is_photo and model.is_import and jax.default_backend() == "cpu"


def _is_heavy(model: Classifier, xs: np.ndarray) -> bool:
    if xs.ndim != 4 or not model.is_import or jax.default_backend() != "cpu":
        return False
    kernels = sum(np.size(leaf) for leaf in jax.tree.leaves(model) if np.ndim(leaf) == 4)
    return kernels * xs.shape[1] * xs.shape[2] >= _HEAVY


def _in_onnxruntime(model: Classifier, xs: np.ndarray) -> BlackBox:
    """A module's recording runs there too, if it gives the module's outputs on these inputs."""
    judge = model.notes.judge
    assert judge is not None
    quick = replace(model, notes=replace(model.notes, judge=replace(judge, run=judge.runtime)))
    own = model.outputs_of(xs)
    with contextlib.suppress(InputError):
        if np.abs(quick.outputs_of(xs) - own).max() <= _SAME * np.abs(own).max():
            around = jax.device_get((model.mean, model.std)), model.layout, model.reading
            digest = contents_of((judge.runtime.digest, around))
            # Checking the shape at each step would take as long as a few queries.
            return _boxed(model, quick.for_inputs(xs.shape[1:])._outputs_of, digest)
    return _boxed(model)


def _boxed(model: Classifier, run: Any = None, digest: str | None = None) -> BlackBox:
    assert model.n_classes is not None
    takes_missing = bool(model.notes.schema and model.notes.schema.takes_missing)
    return BlackBox(
        run or model.outputs_of, model.n_classes, Reading("values"), digest, takes_missing
    )
