"""A model with a label for each pixel: the question that it is asked, and each pixel's answer."""

import numpy as np

import spec_jax
from zono_jax._questions import Mask

from ..._base.errors import InputError
from ..._formats.data import Dataset
from ..._formats.data.pixels import show
from ..._models.classifier import Classifier
from ..._models.layout import channel_axis
from ..._results import COLOURS, Gallery, Outcome, Tile

_SHOWN = 12
#: For an open pixel, a verified one and one that changes.
_PALETTE = np.array(
    [list(bytes.fromhex(COLOURS[name][1:])) for name in ("unknown", "verified", "falsified")],
    np.uint8,
)


def mask_of(model: Classifier, *, is_given: bool) -> tuple[spec_jax.SameMask, str]:
    """The property and its rule, for a model that was opened as a regressor.

    Unless the user has said so, scores for each pixel must differ from the input in channels alone.
    """
    shape, have = model.output_shape(), model.layout.own or model.input_shape or ()
    axis = channel_axis(have) if len(have) == 4 else -1
    is_first = axis == -4 or (len(have) == 3 and model.layout.order == "chw")
    pixels = have if len(have) == 2 else have[1:] if is_first else have[:-1]
    fits = [place for place, rest in ((0, shape[1:]), (-1, shape[:-1])) if rest == pixels]
    start = f"{model.notes.source}: its output of {show(shape)}"
    if not is_given and (len(fits) != 1 or shape[fits[0]] == np.prod(have) // np.prod(pixels)):
        raise InputError(
            f"{start} is not one score for each class. Give --outputs mask if it has scores for "
            "each pixel, pick another with --output NAME, or bound its values with --tolerance."
        )
    place = fits[0] if len(fits) == 1 else 0 if is_first else -1
    if len(shape) < 2 or shape[place] < 2:
        raise InputError(
            f"{start} shows no axis of classes. For a yes or a no at each pixel, give --outputs "
            "tags --threshold T."
        )
    why = "as given" if is_given else "since it has the input's size"
    return spec_jax.SameMask(shape, place), f"{shape[place]} scores for each pixel, {why}"


def describe(goal: Mask, verdicts: spec_jax.Verdicts, data: Dataset, *, proves: bool) -> Outcome:
    """The part that is particular to a segmentation. Its headline goes on from the counts."""
    labels, broken = goal.references, verdicts.broken
    kept = (goal.is_kept[:, -1] | verdicts.verified[:, -1:]).reshape(labels.shape)
    after = labels.copy()
    for index, outputs in zip(broken.index, broken.outputs, strict=True):
        if not np.isnan(outputs).any():
            after[index] = goal.property.reference(outputs)
    changed = after != labels
    counts = {"pixels_verified": kept, "pixels_falsified": changed}
    columns = {name: where.reshape(len(where), -1).sum(1) for name, where in counts.items()}
    headline = f", for the labels of all their {labels[0].size:,} pixels."
    if proves:
        headline += (
            f" Of {labels.size:,} pixels, {kept.sum():,} are verified and {changed.sum():,} "
            "falsified."
        )
    tiles = [
        Tile(
            (data.x[i], _PALETTE[np.where(changed[i], 2, kept[i])]),
            f"{data.input_names[i]}: {kept[i].sum():,} verified, {changed[i].sum():,} falsified",
        )
        for i in np.argsort(columns["pixels_verified"], kind="stable")[:_SHOWN]
        if proves and data.is_image and labels.ndim == 3
    ]
    note = "Green is verified, red changes in the input's counterexample, and grey is open."
    summary = {"pixels": labels.size} | {name: where.sum() for name, where in counts.items()}
    arrays = {"mask": labels, **counts, "counterexample_mask": after[broken.index]}
    sections = [Gallery("Pixels", tiles, note)] if tiles else []
    return Outcome(headline, summary, columns, arrays, sections)
