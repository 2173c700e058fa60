"""The property that a run's findings broke, as arrays of its result folder, and back."""

from pathlib import Path

import numpy as np

import spec_jax

from .._base.errors import InputError
from .._formats.data.results import Arrays


def property_arrays(
    asked: spec_jax.Property, references: np.ndarray, outputs: np.ndarray
) -> Arrays:
    """Each has a row for each finding."""
    arrays = {"property": np.full(len(outputs), type(asked).__name__), "reference": references}
    if isinstance(asked, spec_jax.Within):
        arrays["tolerance"] = np.broadcast_to(asked.tolerance, outputs.shape)
    if isinstance(asked, spec_jax.Monotone):
        arrays["sign"] = np.full(len(outputs), asked.sign)
    if isinstance(asked, spec_jax.SameMask):
        arrays["scores_shape"] = np.tile(asked.shape, (len(outputs), 1))
        arrays["class_axis"] = np.full(len(outputs), asked.axis)
    return arrays


def saved_property(
    path: Path, arrays: Arrays, given: spec_jax.Property | None
) -> spec_jax.Property | None:
    """What the findings broke, unless that was a label. One of the user's own has to be `given`."""
    saved = {name.removeprefix("counterexample_"): array for name, array in arrays.items()}
    if "property" not in saved:
        if given is not None:
            raise InputError(f"{path}: its findings are about labels, so leave out the property")
        return None
    if given is not None:
        return given
    if "tolerance" in saved:
        return spec_jax.Within(tuple(saved["tolerance"].max(0, initial=0).tolist()))
    if "sign" in saved:
        return spec_jax.Monotone(int(saved["sign"].min(initial=1)))
    if len(shapes := saved.get("scores_shape", np.zeros(0))):
        return spec_jax.SameMask(tuple(shapes[0].tolist()), int(saved["class_axis"][0]))
    if "scores_shape" in saved:
        return spec_jax.Property()  # Without a finding, it only says that the outputs are values.
    if own := set(saved["property"].tolist()) - {"SameTags"}:
        raise InputError(f"{path}: its findings broke a {min(own)}; pass that to brink_jax.replay")
    return spec_jax.SameTags()
