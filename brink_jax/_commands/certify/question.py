"""Makes a model, data and a request into one question: a model, a region and a property."""

import dataclasses
import functools
from typing import Any

import jax
import numpy as np

import spec_jax
from zono_jax import _questions
from zono_jax._questions import Goal, Mask, Tolerance

from ..._base.blame import refusals
from ..._base.errors import InputError
from ..._formats.data import Dataset
from ..._formats.data.dataset import Schema
from ..._formats.data.pixels import as_floats
from ..._models.classifier import Classifier
from ..._models.pairing import pair
from ..._runner.fingerprint import fingerprint
from ..columns import all_numbers, read_columns
from .masks import mask_of
from .missing import lacks_value, with_routed_cells
from .named import Named, read_named
from .request import Request

Clip = tuple[float, float] | None
#: A region of at most so many points is decided by trying them all.
MOST_POINTS = 2**12


@dataclasses.dataclass(frozen=True, eq=False)
class Question(_questions.Question):
    """About a classifier and a data set.

    Attributes:
        is_swapped: The data keeps the file's order of a signal's axes, and the model takes the
            other, so that --features and the counterexamples go by the file's.
        rules: How each open point was settled.
        named: The columns that it is about, if any.
    """

    classifier: Classifier
    data: Dataset
    is_swapped: bool
    region: spec_jax.Region
    goal: Goal
    eps: np.ndarray
    rules: dict[str, str]
    warnings: list[str]
    named: Named | None = None

    @property
    def model(self) -> Any:
        return self.taking(self.classifier)

    @property
    def rounding(self) -> float | np.ndarray:
        return self.data.rounding

    @functools.cached_property
    def identity(self) -> str:
        return fingerprint(*self.traced())

    def inputs(self, index: Any) -> np.ndarray:
        return as_floats(self.data.x[index])

    def outputs_of(self, inputs: np.ndarray) -> np.ndarray:
        return self.classifier.outputs_of(self.as_taken(inputs))

    def taking(self, model: Any) -> Any:
        """A function of the classifier's inputs as one of the data's."""
        return jax.tree_util.Partial(_with_axes_swapped, model) if self.is_swapped else model

    def as_taken(self, xs: np.ndarray) -> np.ndarray:
        """A batch with its axes in the model's order."""
        return xs.swapaxes(1, 2) if self.is_swapped else xs


def ask(classifier: Classifier, everything: Dataset, source: object, request: Request) -> Question:
    """All of the data says which values a category has, and `source` names it in messages."""
    data = everything.first(request.first)
    classifier, paired = _paired(classifier, data, source)
    is_swapped = data.x.ndim == 3 and paired.x.shape != data.x.shape
    if is_swapped:
        paired = dataclasses.replace(paired, x=data.x, features=data.features)
    if paired.features and everything.features and paired.features != everything.features:
        # The columns were put in the order of the model's inputs, and so are their moves.
        order = [everything.features.index(name) for name in paired.features]
        everything = everything.with_columns(order)
    named = read_named(request, classifier, everything, source) if request.named() else None
    if named is None:
        region, rules, warnings = _region(
            request, paired, everything, source, classifier.notes.schema
        )
    else:
        region, rules, warnings = named.region, dict(named.rules), []
    warnings = paired.omissions + warnings
    eps = np.unique(request.eps or 0.0)
    if lacks_value(region, paired).any() and not classifier.is_black_box:
        classifier, region = with_routed_cells(classifier, region, paired, eps[-1], named)
    if count := lacks_value(region, paired).sum():
        warnings.append(
            f"{count:,} rows lack a value that no imputer fills in, so bounds prove nothing of "
            "them; --method fuzz can test them"
        )
    if classifier.is_black_box and request.method != "fuzz" and not request.samples:
        _check_listable(classifier, region, paired, eps[-1])
    outputs = classifier.outputs_of(paired.x.swapaxes(1, 2) if is_swapped else paired.x)
    has_tags = classifier.outputs == "tags"
    asked = request.asked() or (named and named.monotone)
    if request.mask is not None:
        asked, rules["outputs"] = mask_of(classifier, is_given=request.mask == "given")
    asked = asked or (spec_jax.SameTags() if has_tags else spec_jax.SameLabel())
    if isinstance(asked, spec_jax.Within):
        if (count := np.size(asked.tolerance)) not in (1, size := outputs.shape[1]):
            raise InputError(
                f"--tolerance has {count} values, but the model has {size} "
                f"output{'s' if size > 1 else ''}; give one value, or one for each"
            )
        goal: Goal = Tolerance(asked, outputs, len(eps))
    elif isinstance(asked, spec_jax.SameMask):
        goal = Mask(asked, outputs, len(eps))
        rules["labels"] = "the model's own for each pixel"
    else:
        tie_margin = 0 if named and named.monotone else classifier.tie_margin
        goal = Goal(asked, outputs, None if named else paired.y, tie_margin)
    if asked.is_about_labels and named:
        rules["labels"] = "the model's own, so that misclassified rows count too"
    elif asked.is_about_labels and paired.y is None:
        rules["labels"] = "the model's own, since the data has none"
    rules = paired.rules | classifier.rules | rules
    return Question(classifier, paired, is_swapped, region, goal, eps, rules, warnings, named)


def default_clip(data: Dataset) -> Clip:
    """Pixels lie in [0, 1], and features anywhere."""
    is_clip = data.x.ndim == 5 and "scale" in data.rules
    return (0.0, 1.0) if data.is_image or is_clip else None


def _paired(classifier: Classifier, data: Dataset, source: object) -> tuple[Classifier, Dataset]:
    if data.x.dtype.kind == "U":
        raise InputError(f"{source}: it holds texts, which brink fuzz tests; only HDC has proofs")
    try:
        classifier, paired = pair(classifier, data, source, tags=True)
    except InputError as error:
        width = np.prod(classifier.input_shape or 0)
        if classifier.outputs != "values" or data.x.ndim != 2 or data.x.shape[1] <= width:
            raise
        raise InputError(
            f"{error} If a column holds the targets, name it with --labels, or name the inputs "
            "as FILE:A,B,C."
        ) from error
    return classifier, paired


def _check_listable(model: Classifier, region: spec_jax.Region, data: Dataset, eps: float) -> None:
    """All that can be proved about a black box is what trying every point shows."""
    centers = (np.asarray(region.center(x)) for x in as_floats(data.x))
    if any(region.points(center, eps, MOST_POINTS) is None for center in centers):
        cause = model.rules.get("runtime", "").partition(": ")[2]
        raise InputError(
            f"{model.notes.source}: {cause or 'it is a black box'}, so nothing can be proved "
            "about it. --method fuzz, brink fuzz and brink boundary can test it, and --method "
            "sample or smooth gives a guarantee with a confidence."
        )


def _with_axes_swapped(model: Any, x: jax.Array) -> jax.Array:
    return model(x.T)


def _region(
    request: Request, data: Dataset, everything: Dataset, source: object, schema: Schema | None
) -> tuple[spec_jax.Region, dict[str, str], list[str]]:
    """The region, with its rules and warnings."""
    is_mixed = bool(data.texts) or data.has_missing
    if request.region is not None:
        if is_mixed:
            raise InputError(f"{source}: it has text or missing cells, which region= cannot keep")
        return request.region, {}, []
    if strategy := request.natural_changes():
        return _natural(strategy, data, source), {"change": "as in brink fuzz"}, []
    clip, norm = request.clip or default_clip(data), request.norm
    _check_range(data, clip, source)
    is_open = clip is None or np.isinf(clip).all()
    rules = {"clip": "none" if clip is None or is_open else f"{clip[0]:g} to {clip[1]:g}"}
    if request.features is not None:
        columns = read_columns(request.features, everything, request.eps, clip, norm, schema)
        return columns.region(norm), rules | {"features": columns.rule}, columns.warnings
    if (is_mixed or (schema and schema.is_category.any())) and request.change is None:
        return all_numbers(data, schema, clip, norm), rules, []
    # Every ball already covers the one rounding that makes a float32 of a number in a table.
    moved = np.broadcast_to(data.rounding if data.is_image else 0.0, data.x.shape[1:]).ravel()
    rounding = float(np.linalg.norm(moved, spec_jax.ORDERS[norm]))
    if rounding:
        rules["rounding"] = f"the region is wider by {rounding:.3g}, which reading moved an image"
    if request.change is None:
        return spec_jax.Ball(clip, norm, rounding), rules, []
    if not data.is_image:
        raise InputError(f"{source}: it holds no images, which --change needs")
    rules["change"] = "as in brink fuzz, but not rounded to 8 bits"
    pixels = data.x[0].size if max(request.eps or [0]) > 0 or rounding else 0
    low, high = np.clip(clip or (0, 1), 0, 1).tolist()
    is_8_bit = data.x.dtype == np.uint8
    light = spec_jax.Lighting(request.light, pixels, norm, (low, high), is_8_bit, rounding)
    return light, rules, []


def _natural(strategy: str, data: Dataset, source: object) -> spec_jax.Region:
    import hdc_jax

    if data.x.dtype != np.uint8:
        raise InputError(
            f"{source}: it holds no 8-bit images, which natural changes need. For another region, "
            "give --eps or --features."
        )
    with refusals("--change: "):
        return hdc_jax.NaturalChanges(data.x.shape[1:], strategy)


def _check_range(data: Dataset, clip: Clip, source: object) -> None:
    x = np.delete(data.x, list(data.texts), 1) if data.texts else data.x
    if not x.size:
        return
    least, most = as_floats(np.array([np.nanmin(x), np.nanmax(x)]))
    if clip is not None and (least < np.float32(clip[0]) or most > np.float32(clip[1])):
        raise InputError(
            f"{source}: its values run from {least:g} to {most:g}, outside --clip "
            f"{clip[0]:g},{clip[1]:g}"
        )
