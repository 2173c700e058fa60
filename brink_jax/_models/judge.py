"""The runtime that a model really runs in, which has the last word on every label."""

import dataclasses
from collections.abc import Callable
from typing import Any

import jax
import numpy as np

from .._base.blame import listed
from .._base.errors import InputError
from .._formats.onnx.signature import class_name
from .outputs import Reading

Batched = Callable[[np.ndarray], Any]


@dataclasses.dataclass(frozen=True, eq=False)
class Judge:
    """Its functions take a NumPy batch in the model's own layout.

    Attributes:
        run: Gives the outputs that Brink works with, and then the model's final output.
        has_label: The final output is the model's label, or its tags.
        classes: The label's value for each class, if that is not the class's place.
        find_difference: Says where Brink's import differs from the model, if it does.
        weights: Those of the import that it judges.
        runtime: onnxruntime on the imported graph, which may have been recorded from a module.
    """

    run: Batched
    has_label: bool = False
    classes: tuple[str, ...] | None = None
    find_difference: Callable[[np.ndarray], str | None] = lambda _: None
    weights: tuple[Any, ...] = ()
    runtime: Any = None

    def scores(self, xs: np.ndarray, reading: Reading) -> np.ndarray:
        """What `reading` makes of its outputs, in keeping with its own decision."""
        outputs, final = self.run(xs)
        with np.errstate(all="ignore"):
            scores = reading.scores(np.asarray(outputs, np.float32))
            if reading.outputs == "values":
                return scores
            if final.dtype.kind == "f":
                scores[np.isnan(final).any(1)] = np.nan
            decided = self._label(final, scores, reading) if self.has_label else None
            return reading.following(scores, reading.decide(final) if decided is None else decided)

    def judges(self, model: Any) -> bool:
        """Whether `model` still has the weights that were imported, and was not trained since."""
        pairs = zip(jax.tree.leaves(model), self.weights, strict=True)
        return all(now is then or np.array_equal(now, then) for now, then in pairs)

    def _label(self, final: np.ndarray, scores: np.ndarray, reading: Reading) -> np.ndarray:
        if reading.outputs == "tags":
            return final.astype(bool)
        names = self.classes or tuple(map(str, range(scores.shape[1])))
        places = {name: place for place, name in enumerate(names)}
        labels = final[:, 0].astype(int) if final.dtype == bool else final[:, 0]
        found = np.array([places.get(class_name(each), -1) for each in labels.tolist()], np.int32)
        if (is_odd := (found < 0) & ~np.isnan(scores).any(1)).any():
            raise InputError(
                f"it gives the label {labels[is_odd][0]}, which is none of its classes "
                f"({listed(names)}). To test its scores alone, pick them with --output NAME."
            )
        return found
