"""Bounds take only numbers, so a missing cell needs one that the model treats the same."""

import dataclasses
from typing import Any

import numpy as np

import spec_jax
from zono_jax._schedule import FLOOR, STAND_IN, rerouted

from ..._formats.data import Dataset
from ..._models.classifier import Classifier
from .named import Named


def filled_in(region: spec_jax.Region, xs: np.ndarray) -> np.ndarray:
    """The inputs, with the region's stand-ins for their missing cells."""
    if not isinstance(region, spec_jax.Rows) or region.stand_ins is None:
        return xs
    return np.where(np.isnan(xs), region.stand_ins, xs)


def lacks_value(region: spec_jax.Region, data: Dataset) -> np.ndarray:
    """The rows with a missing cell that has no stand-in."""
    if not isinstance(region, spec_jax.Rows) or region.stand_ins is None:
        return np.zeros(len(data), bool)
    return np.isnan(filled_in(region, data.x)).any(1)


def with_routed_cells(
    model: Classifier, region: spec_jax.Region, data: Dataset, eps: float, named: Named | None
) -> tuple[Classifier, spec_jax.Region]:
    """Both, with a stand-in for the cells that go straight to trees, which route NaN themselves."""
    if not isinstance(region, spec_jax.Rows) or region.stand_ins is None:
        return model, region
    lowest = np.nanmin(data.x, initial=0)
    ends = [lowest, *np.fmax(lowest - region.radius(eps), region.low)]
    if named is not None and named.domain is not None:
        ends += [*named.domain.rows(named.domain.lower)]
    if np.min(ends) <= FLOOR / 2:  # The changed trees differ down there.
        return model, region
    model, is_covered = with_stand_in(model, data.x[0])
    stand_ins = np.where(is_covered, STAND_IN, region.stand_ins)
    return model, dataclasses.replace(region, stand_ins=stand_ins)


def with_stand_in(model: Any, row: np.ndarray) -> tuple[Any, np.ndarray]:
    """A model around one ONNX network, changed; and the columns where `STAND_IN` is then NaN."""
    from ..._formats.onnx import with_networks

    nodes, is_covered = rerouted(model, row)
    if is_covered.any():
        model = with_networks(
            model, lambda old: dataclasses.replace(old, program=old.program.with_literals(nodes))
        )
    # A network that a closure hides has kept its nodes.
    has_changed = set(rerouted(model, row)[0]) == {each.tobytes() for each in nodes.values()}
    return model, is_covered & has_changed
