"""The arguments and the groups of options that several commands share."""

import dataclasses
import math
import os
import re
from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING, Any

from .options import (
    Integers,
    Numbers,
    Options,
    integers,
    numbers,
    option,
    positive,
    source,
    text,
    word,
)

if TYPE_CHECKING:
    from .._formats.data import Dataset

MODEL = "An ONNX file, a file of Brink's, hf://OWNER/NAME or its folder, or module:name."
DATA = "A file, a folder, or a name such as mnist:test."


def _features(given: Any) -> Any:
    from .._formats.data.feature_file import GivenFeatures

    is_path = isinstance(given, str | os.PathLike) and not isinstance(given, GivenFeatures)
    return Path(given) if is_path else GivenFeatures(given)


def _shape(given: Any) -> Integers:
    try:
        return integers(given.replace("x", ",") if isinstance(given, str) else given)
    except ValueError:
        raise ValueError("expected whole numbers such as 28,28,1") from None


def _class_names(given: Any) -> Path | tuple[str, ...]:
    if isinstance(given := source(given), str):
        if os.path.isfile(given) or re.fullmatch(r"[^,]+\.(txt|json)", given):
            return Path(given)
        return tuple(name.strip() for name in given.split(","))
    if not isinstance(given, Iterable) or isinstance(given, dict | set):
        raise ValueError("expected a list of names in the model's order, or a file")
    return tuple(map(str, given))


def _clip(given: Any) -> tuple[float, float]:
    if isinstance(given, str) and given == "none":
        return -math.inf, math.inf
    ends = numbers(given)
    if len(ends) != 2 or ends[0] >= ends[1]:
        raise ValueError("expected a low and a high number such as 0,1, or none")
    return ends[0], ends[1]


def _strategy(given: Any) -> str:
    """Its text, from a list of names too, or a dictionary of names and sizes."""
    if isinstance(given, dict):
        given = [f"{name}:{size}" for name, size in given.items()]
    return ",".join(map(text, given)) if isinstance(given, list | tuple) else text(given)


class ModelOptions(Options):
    """What a model leaves open."""

    mean: Numbers | None = option(None, "M[,M..]", "Subtracted from each channel, in [0, 1] units.")
    std: Numbers | None = option(None, "S[,S..]", "Divides each channel, after --mean.")
    layout: str | None = option(None, "hwc|chw", "The order of the model's input axes.")
    channels: str | None = option(
        None, "rgb|bgr", "The order of the model's colours, and of --mean and --std.", parse=word
    )
    outputs: str | None = option(
        None, "logits|probabilities|tags|mask", "What the model returns. mask is for certify."
    )
    output: str | None = option(None, "NAME", "Which of the model's outputs to use.")
    threshold: float | None = option(None, "T", "A lone output above this means class 1.")

    @property
    def of_model(self) -> dict[str, Any]:
        """Those that were given, as keywords of `open_classifier` and `open_models`."""
        return self.given(*ModelOptions.declared())


class DataOptions(Options):
    """What data leaves open."""

    shape: Integers | None = option(
        None, "H,W[,C]|F", "The shape of an input in the data.", parse=_shape
    )
    data_layout: str | None = option(
        None, "hwc|chw", "The order of an image in the data.", parse=word
    )
    scale: int | None = option(None, "1|255", "The value of white in the data.")
    labels: Any = option(None, "WHERE", "first, last, none, a column, an array or a file.")
    class_names: Path | tuple[str, ...] | None = option(
        None, "A,B,..|FILE", "The classes, in the model's order.", parse=_class_names
    )
    resize: int | None = option(
        None, "N", "Scale each photo's shorter side to N, and crop its centre."
    )
    first: int | None = option(None, "N", "Use the first N inputs only.", low=1)

    def read(self, data: Any, name: str = "data", **details: Any) -> "Dataset":
        """All of the input `name`. The details are further fields of the reader's options."""
        from .._formats.data.dataset import Options as Reading
        from .._formats.data.load import read_dataset
        from .._results.provenance import current_run

        classes, aliases = self.named_classes()
        reading = Reading(
            shape=self.shape,
            layout=self.data_layout,
            scale=self.scale,
            labels=self.labels,
            classes=classes,
            resize=self.resize,
            aliases=aliases,
        )
        dataset = read_dataset(data, dataclasses.replace(reading, **details))
        current_run().note_dataset(name, dataset)
        return dataset

    def named_classes(self) -> tuple[list[str] | None, dict[str, str]]:
        """The class names that were given, and their other spellings."""
        from .._formats.data.class_names import read_class_names

        if isinstance(self.class_names, Path):
            return read_class_names(self.class_names)
        return None if self.class_names is None else list(self.class_names), {}


class TestOptions(DataOptions):
    """Data to learn from, and more to test on."""

    test: str | None = option(None, "DATA", "Data to measure accuracy on.", role="input")

    def read_test(self) -> "tuple[Dataset, str] | None":
        """The test data and its name. A file of labels belongs to the other data alone."""
        if self.test is None:
            return None
        is_shared = self.labels not in (None, "none") and not Path(self.labels).is_file()
        return self.read(self.test, "test", labels=self.labels if is_shared else None), self.test


class FeatureOptions(Options):
    features: Any = option(
        None,
        "FILE",
        "A table of each feature's move, range and kind.",
        parse=_features,
        role="input",
    )


class ProofOptions(FeatureOptions):
    """The region of a proof, but for its radius, and the method."""

    norm: str | None = option(
        None,
        "linf|l2|l1",
        "In which --eps is measured; by default linf.",
        parse=word,
        is_choice=True,
    )
    method: str | None = option(
        None,
        "interval|deepz|crown|tight|complete|attack|fuzz|sample|smooth",
        "From the fastest to the strongest; by default deepz. attack and fuzz only look for "
        "counterexamples, with gradients and without. In certify, sample and smooth give "
        "guarantees with a confidence, for any model.",
        is_choice=True,
    )
    clip: tuple[float, float] | None = option(
        None,
        "LOW,HIGH|none",
        "The range of inputs; by default 0,1 for images, and none for features.",
        parse=_clip,
    )


def _names(given: Any) -> tuple[str, ...]:
    parts = given if isinstance(given, list | tuple) else str(given).split(",")
    names = tuple(str(part).strip() for part in parts)
    if not names or not all(names):
        raise ValueError("expected the names of columns, such as sex,race")
    return names


class ColumnOptions(Options):
    """Questions about some columns of a table."""

    ignores: tuple[str, ...] | None = option(
        None, "COLUMNS", "Ask that no change of these columns changes the decision.", parse=_names
    )
    increasing: tuple[str, ...] | None = option(
        None,
        "COLUMNS",
        "Ask that raising these never lowers the score of class 1, or a regressor's output.",
        parse=_names,
    )
    decreasing: tuple[str, ...] | None = option(
        None, "COLUMNS", "Ask that raising these never raises it.", parse=_names
    )

    @property
    def of_columns(self) -> dict[str, Any]:
        """Those that were given."""
        return self.given(*ColumnOptions.declared())

    @property
    def is_monotone(self) -> bool:
        return bool(self.increasing or self.decreasing)


class OwnQuestion(Options):
    """Another region than a ball, or another property than keeping the label."""

    tolerance: Numbers | None = option(
        None,
        "T[,T..]",
        "For a regressor: how far each output may move from its value at the input.",
        parse=lambda given: tuple(map(positive, numbers(given))),
    )
    region: Any = option(None, None, "A `spec_jax.Region`, in place of a ball.", has_flag=False)
    property: Any = option(
        None, None, "A `spec_jax.Property`, in place of keeping the label.", has_flag=False
    )


class QueryOptions(Options):
    max_queries: int | None = option(
        None, "N", "The most predictions for an input, its own included.", low=1, high=10**7
    )


class SearchOptions(QueryOptions):
    """The fuzzer's search. Text and tokens have defaults of their own."""

    strategy: str | None = option(
        None,
        "S[,S..]",
        "auto, the strongest; square, sparse or rays; natural, or some of brightness, contrast, "
        "blur, rotation, translation, zoom, occlusion, noise and jpeg; or the paper's gauss (the "
        "default), rand, row_rand, col_rand, shift or mixed. A size is given as in blur:2. For "
        "text, some of typos, swaps, case and punctuation.",
        parse=_strategy,
    )
    max_distance: float | None = option(None, "D", "The limit, from the original; by default 1.")
    norm: str | None = option(
        None,
        "l0|l1|l2|linf",
        "Of the limit: l0 in pixels, linf in levels, the others over the original's L2 norm; by "
        "default l2.",
    )
    max_iterations: int | None = option(
        None, "N", "When to give an input up; by default 100.", low=1, high=10**8
    )
    guide: str | None = option(
        None,
        "margin|cosine|none",
        "Who survives: the nearest to another class (the default), the paper's fittest, or any.",
    )
    mutants: int | None = option(None, "N", "Mutants an iteration; by default 9.", low=1, high=4096)
    survivors: int | None = option(None, "N", "How many become parents; by default 3.", low=1)

    @property
    def of_search(self) -> dict[str, Any]:
        """Those that were given, as keywords of `hdc_jax.Fuzzer`."""
        return self.given(*SearchOptions.declared())


class Seeded(Options):
    seed: int = option(0, "N", "Fixes all random choices.", low=0, high=2**31 - 1)


class Delivery(Options):
    overwrite: bool = option(False, None, "Replace what is at --out.", role="delivery")


class ToFolder(Delivery):
    out: Path | None = option(
        None,
        "DIR",
        "The result folder, in which an interrupted run resumes. The command line makes a new "
        "one by default.",
        role="delivery",
    )


class ToFile(Delivery):
    out: Path = option(dataclasses.MISSING, "FILE", "Where to store the model.", role="delivery")


class ToJunit(ToFolder):
    junit: Path | None = option(
        None, "FILE", "Write what passed and what failed as JUnit XML.", role="delivery"
    )


class Gated(ToJunit):
    fail_under: float | None = option(
        None, "F", "Fail if a smaller share of the inputs passes.", low=0, high=1, role="delivery"
    )
