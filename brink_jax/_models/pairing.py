"""Checks that a data set and a classifier belong together, before any long work."""

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from .._base.blame import listed
from .._base.errors import InputError
from .._formats.data import Dataset
from .._formats.data.class_names import places_of
from .._formats.data.feature_file import feature_names
from .._formats.data.for_model import BY_NAME, places_by_name
from .._formats.data.labels import IN_SORTED_ORDER
from .._formats.data.pixels import show, square_shape
from .classifier import Classifier
from .feeding import check_digits, check_order, in_its_scale

#: With fewer labelled inputs, a poor score says little.
_LEAST_INPUTS = 10
#: Up to this many classes, a sample may well lack most of them.
_FEW_CLASSES = 1024


def pair(
    classifier: Classifier, data: Dataset, source: object, *, tags: bool = False
) -> tuple[Classifier, Dataset]:
    """Both, fitted to each other. `source` names the data in messages.

    Grey images are repeated for a model of colour images, and a signal's two axes are put in the
    model's order. Any other mismatch is refused, and so are independent tags unless `tags` is set.
    """
    have, want = data.x.shape[1:], classifier.input_shape
    if want is not None and not _fits(classifier, data):
        if (have, want) == ((*want[:2], 1), (*have[:2], 3)):
            rules = data.rules | {"channels": "grey, repeated for a model of colour images"}
            data = replace(data, x=np.repeat(data.x, 3, axis=3), rules=rules)
        elif len(have) == 2 and classifier.layout.accepts(have[::-1]):
            rules = data.rules | {
                "channels": f"the axes swapped, for a model of {show(have[::-1])}"
            }
            data = replace(data.swapped(), rules=rules)
        else:
            flag = f" --shape {','.join(map(str, want))}"
            hint = f"{flag} converts image files." if data.names and len(have) == 3 else ""
            hint += f"{flag} reads them as pixels." if have == (math.prod(want),) else ""
            raise InputError(
                f"{source}: its inputs are {_kind(have)}, but {classifier.notes.source} takes "
                f"{_kind(want)}.{hint}"
            )
    if not tags:
        refuse_tags(data, source)
    classifier = classifier.for_inputs(data.x.shape[1:]).for_labels(data.y)
    if classifier.outputs == "tags" and not tags:
        raise InputError(
            f"{classifier.notes.source}: its outputs are independent tags, which only brink "
            "certify takes. If the largest is its label, give --outputs probabilities."
        )
    data = _in_models_order(data, classifier.notes.features, source)
    classifier, data = _with_texts(classifier, data, source)
    _check_missing(classifier, data, source)
    assert classifier.n_classes is not None
    if classifier.outputs != "values":
        data = _in_models_classes(data, classifier.notes.classes, source)
        check_labels(data, classifier.n_classes, source, tags=tags)
    if len(data):  # A run that is replayed may have found nothing.
        classifier = in_its_scale(classifier, data)
        check_order(classifier, data, source)
        check_digits(classifier, data, source)
    return classifier, data


def _in_models_order(data: Dataset, names: tuple[str, ...] | None, source: object) -> Dataset:
    """The columns matched with the inputs of a model that has several."""
    if names is None:
        return data
    places = places_by_name(data.features or (), names)
    order = [place for place in places if place is not None]
    if len(order) == len(names) == len(data.features or ()):
        return replace(
            data.with_columns(order),
            rules=data.rules | {"columns": BY_NAME},
        )
    if any(place not in (i, None) for i, place in enumerate(places)):
        raise InputError(
            f"{source}: only some of its columns are named as the model's inputs "
            f"({listed(names)}), and in other places. Name them all so, or give them in the "
            "model's order, as FILE:A,B,C."
        )
    rule = f"given to the model's inputs in turn: {listed(names)}"
    return replace(data, rules=data.rules | {"columns": rule})


def _with_texts(
    classifier: Classifier, data: Dataset, source: object
) -> tuple[Classifier, Dataset]:
    """The classifier for the table's codes, and the data with a rule on texts that it lacks."""
    schema, names, unknown = classifier.notes.schema, feature_names(data), []
    for i in sorted(set(data.texts).symmetric_difference(schema.texts if schema else ())):
        have, want = ("text", "numbers") if i in data.texts else ("numbers", "text")
        raise InputError(
            f"{source}: its column {names[i]} holds {have}, but the model takes {want}."
        )
    for i, known in schema.texts.items() if schema else ():
        if others := [repr(text) for text in data.texts[i] if text not in known]:
            unknown.append(f"{listed(others)} in {names[i]}")
            if schema and i in schema.strict:
                raise InputError(
                    f"{source}: {classifier.notes.source} refuses {unknown[-1]}. It knows "
                    f"{listed(map(repr, known))}."
                )
    rules = data.rules | ({"unknown": "; ".join(unknown)} if unknown else {})
    return classifier.for_texts(data.texts), replace(data, rules=rules)


def _check_missing(classifier: Classifier, data: Dataset, source: object) -> None:
    """The model has to answer for the first row that lacks a value, in each column."""
    if not data.has_missing:
        return
    schema, is_missing = classifier.notes.schema, np.isnan(data.x)
    for i in np.flatnonzero(is_missing.any(0)):
        row = is_missing[:, i].argmax()
        is_refused = schema is None or not schema.takes_missing or schema.is_whole[i]
        alone = np.where(is_missing[row] & (np.arange(len(data.x.T)) != i), 0, data.x[row])
        if is_refused or np.isnan(classifier.outputs_of(alone[None].astype(np.float32))).any():
            raise InputError(
                f"{source}: input {row} has no value for {feature_names(data)[i]}, and "
                f"{classifier.notes.source} takes no missing value there."
            )


def _in_models_classes(data: Dataset, names: tuple[str, ...] | None, source: object) -> Dataset:
    """The labels as places among the classes that the model names."""
    if names is None or names in (data.classes, tuple(map(str, range(len(names))))):
        return data
    if data.y is None or data.y.ndim == 2:
        return replace(data, classes=data.classes or names)
    labels = [data.classes[y] if data.classes else str(y) for y in data.y]
    places = places_of(names)
    found = [places.get(label, places.get(label.casefold())) for label in labels]
    if None not in found:
        y = np.array(found, np.int32)
        rules = data.rules | {"classes": f"matched by name with the model's: {listed(names)}"}
        return replace(data, y=y, classes=names, rules=rules)
    are_numbers = all(name.lstrip("-").isdecimal() for name in names)
    if data.classes is None and not are_numbers:
        rules = data.rules | {"classes": f"places among the model's: {listed(names)}"}
        return replace(data, classes=names, rules=rules)
    if data.classes is None or data.rules.get("classes", "").startswith(IN_SORTED_ORDER):
        stranger = labels[found.index(None)]
        raise InputError(
            f"{source}: its label {stranger!r} is not among the model's classes ({listed(names)}). "
            "Label the data with those, or list its labels in that order with --class-names."
        )
    return data


def check_classes(model: object, theirs: Sequence[str], source: object) -> None:
    """Refuses a model to which another's labels, as places among `theirs`, mean other classes."""
    ours = model.notes.classes or () if isinstance(model, Classifier) else ()
    if any(name != other and name in theirs for name, other in zip(ours, theirs, strict=False)):
        raise InputError(
            f"{source}: the two models have their classes in other places ({listed(theirs)}; "
            f"{listed(ours)}). Export both with one order."
        )


def _fits(classifier: Classifier, data: Dataset) -> bool:
    layout, have = classifier.layout, data.x.shape[1:]
    # Named columns for a model of square images could be pixels that were never scaled.
    is_guess = data.features is not None and not data.rules.get("shape", "").endswith("as given")
    if is_guess and not layout.flat and layout.shape == square_shape(have[0]):
        return False
    return layout.accepts(have)


def _kind(shape: tuple[int, ...]) -> str:
    if not shape:
        return "texts"
    return show(shape) + {1: " features", 2: " signals"}.get(len(shape), "")


def check_labels(data: Dataset, n_classes: int, source: object, *, tags: bool = False) -> None:
    """Refuses labels that a model with `n_classes` classes cannot have meant."""
    if data.y is None:
        return
    if not tags:
        refuse_tags(data, source)
    if data.y.ndim == 2 and data.y.shape[1] != n_classes:
        raise InputError(f"{source}: it has {data.y.shape[1]} tags, but the model has {n_classes}.")
    # Names are numbered by their place, so one missing class would shift those after it.
    if data.classes is not None and len(data.classes) != n_classes:
        raise InputError(
            f"{source}: it names {len(data.classes)} classes, but the model has {n_classes}. "
            "List all of the model's classes, in its order, with --class-names."
        )
    if data.y.ndim == 1 and data.y.max() >= n_classes:
        raise InputError(
            f"{source}: input {data.y.argmax()} has the label {data.y.max()}, but the model's "
            f"classes are 0 to {n_classes - 1}."
        )


def refuse_tags(data: Dataset, source: object) -> None:
    """For work that needs one class for each input."""
    if data.y is not None and data.y.ndim == 2:
        raise InputError(
            f"{source}: its labels are not one-hot rows but {data.y.shape[1]} independent tags, "
            "which only brink certify takes."
        )


def classes_to_learn(data: Dataset, source: object) -> int:
    """How many classes a new model of the data has."""
    if data.y is None:
        raise InputError(f"{source}: has no labels, which training needs")
    refuse_tags(data, source)
    if data.classes:
        return len(data.classes)
    present = np.unique(data.y)
    count = int(present[-1]) + 1
    if count > max(_FEW_CLASSES, 2 * len(present)):
        raise InputError(
            f"{source}: its label {count - 1} means {count:,} classes, of which it has only "
            f"{len(present):,}. If the labels are codes, list them with --class-names "
            f"{','.join(map(str, present[:8]))}{',…' if len(present) > 8 else ''}"
        )
    return count


def check_held_out(data: Dataset, test: Dataset, source: object) -> None:
    """Refuses test data whose classes or features mean something else than the training data's."""
    if test.y is None:
        raise InputError(f"{source}: has no labels, which --test needs")
    if data.classes and test.classes and data.classes != test.classes:
        raise InputError(f"{source}: names other classes than the data; list all in --class-names")
    ours, theirs = data.features or (), test.features or ()
    if ours != theirs and sorted(ours) == sorted(theirs):
        raise InputError(
            f"{source}: has the data's features in another order; give it as "
            f"FILE:{','.join(ours[:8])}{',…' if len(ours) > 8 else ''}"
        )


def chance_warnings(correct: int, total: int, n_classes: int) -> list[str]:
    """A warning if the accuracy is less than a quarter of the way from chance to 1."""
    chance = 1 / n_classes
    if total < _LEAST_INPUTS or correct / total >= chance + (1 - chance) / 4:
        return []
    return [
        f"the model gets {correct} of {total} inputs right, and chance is {chance:.0%}. Likely "
        "causes: missing --mean and --std (--std 1/255 for a model that takes 0–255), the wrong "
        "--layout, a model of BGR images (--channels bgr), inverted images, or classes in another "
        "order (--class-names)."
    ]


def one_label_warning(data: Dataset, label: int) -> str:
    return (
        f"the model gives every input the label {data.class_name(label)}, and the data has no "
        "labels to show whether that is right"
    )
