"""Makes sure that a model gets the values that the data holds, in their scale and their order.

Reading brings images to HWC in [0, 1], and other numbers to float32. A verdict would be about other
inputs than the user's if the model took them otherwise.
"""

from dataclasses import replace

import jax
import numpy as np

from .._base.errors import InputError
from .._formats.data import Dataset
from .._formats.data.pixels import as_floats
from .classifier import Classifier, assemble

#: On so many inputs, two readings are compared.
_SAMPLE = 64
#: Up to here, float32 holds every whole number.
_EXACT = 2**24


def for_images(classifier: Classifier) -> Classifier:
    """The classifier, given 0–255 if its graph rescales that, unless the user gave a scale."""
    step = classifier.notes.rescaling
    if step is None or "pixels" in classifier.rules:
        return classifier
    return _scaled(classifier, 1 / 255, f"0–255, since it {step}")


def in_its_scale(classifier: Classifier, data: Dataset) -> Classifier:
    """The classifier, given levels where it takes those, and other numbers as they are."""
    if "pixels" in classifier.rules:
        are_shares = 0 <= data.x.min() <= data.x.max() <= 1 and (data.x[0] % 1).any()
        if data.is_image or are_shares:
            return classifier
        # Its runtime takes [0, 1] for the 256 levels.
        return _scaled(classifier, 255, "none: its uint8 input gets the values as they are")
    if not data.is_image:
        return classifier
    is_mask = not (as_floats(data.x[0]) % 1).any() and "0–255" not in data.rules.get("scale", "")
    if "whole_numbers" in classifier.rules and not is_mask:
        return _scaled(classifier, 1 / 255, "0–255, since it takes whole numbers")
    return for_images(classifier)


def _scaled(classifier: Classifier, std: float, rule: str) -> Classifier:
    if classifier.mean is not None or classifier.std is not None:
        return classifier
    notes = replace(classifier.notes, rules=classifier.rules | {"pixels": rule})
    return replace(classifier, std=jax.device_put(np.array([std], np.float32)), notes=notes)


def check_order(classifier: Classifier, data: Dataset, source: object) -> None:
    """Refuses to reorder an image's values for a model that may well take them as they are stored.

    Labels can show that the other order is the model's. An array `[N, H, W, C]` is the usual form
    of images, and so says nothing of the model.
    """
    stored, choices = data.rules.get("data_layout", "")[:3].lower(), classifier.notes.choices
    is_telling = stored == "chw" or (stored == "hwc" and "shape" in data.rules)
    if not is_telling or choices.layout is not None or stored == classifier.layout.order:
        return
    is_fixed = "by the place" in classifier.rules.get("layout", "")
    if is_fixed or not data.is_image or data.x.shape[3] == 1:
        return
    some = data.first(_SAMPLE)
    try:
        adapted = classifier.notes.adapt(choices._replace(layout=stored))
        other = assemble(adapted, None, None, classifier.notes).for_inputs(some.x.shape[1:])
        theirs = replace(other, mean=classifier.mean, std=classifier.std).outputs_of(some.x)
    except InputError:
        return  # It does not run in that order.
    ours = classifier.outputs_of(some.x)
    if ours.shape != theirs.shape or np.allclose(ours, theirs, 1e-4, 0, equal_nan=True):
        return
    if some.y is not None and some.y.ndim == 1:
        right, rival = (np.sum(each.argmax(1) == some.y) for each in (ours, theirs))
        if right > rival:
            return
    raise InputError(
        f"{source}: its images are stored as {stored.upper()}, and {classifier.notes.source} does "
        f"not show in which order it takes them. Give --layout {stored} to keep that order, or "
        f"--layout {classifier.layout.order}."
    )


def check_digits(classifier: Classifier, data: Dataset, source: object) -> None:
    """Refuses a model whose label turns on digits of whole numbers that float32 has dropped."""
    if data.is_image or not classifier.is_import or classifier.outputs == "values":
        return
    is_cut = (np.abs(data.x) >= _EXACT) & (np.asarray(data.rounding) > 0)
    rows = np.flatnonzero(is_cut.reshape(len(data), -1).any(1))
    # A model that takes float32 rounds these back to what was read.
    xs = data.x[rows].astype(np.float64)
    reach = is_cut[rows] * 0.49 * np.spacing(np.abs(data.x[rows]))
    low, read, high = (classifier.outputs_of(xs + sign * reach) for sign in (-1, 0, 1))
    decide = (lambda y: y > 0) if classifier.outputs == "tags" else (lambda y: y.argmax(1)[:, None])
    if (turns := ((decide(low) != decide(read)) | (decide(high) != decide(read))).any(1)).any():
        raise InputError(
            f"{source}: input {rows[turns.argmax()]} has a value above {_EXACT:,}, of which Brink "
            "keeps 7 digits, and the model's label turns on the others. Export the model for "
            "smaller values, such as differences from a fixed one."
        )
