"""What the readers take and what they give."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

#: The texts of each text column, by its place. A row holds a text's place among them, its code.
Texts = Mapping[int, tuple[str, ...]]


@dataclass(frozen=True, eq=False)
class Dataset:
    """Inputs, with their labels if the source has any.

    Attributes:
        x: Images as uint8 `[N, H, W, C]`, features as float32 `[N, F]`, signals with channels as
            float32 `[N, A, B]`, with the axes in the file's order, or texts as strings `[N]`.
            Volumes and clips are float32 `[N, A, B, C, D]`, likewise in the file's order.
            For a proof, images that are not 8-bit levels are float32 in [0, 1].
        y: Labels as int32 `[N]`, independent tags as 0s and 1s `[N, tags]`, or None.
        names: Each input's file name, or None if the inputs are not files.
        classes: The name of each label, or None if the source has only numbers.
        rules: How each point that the source left open was settled, by topic.
        features: The name of each feature, or None if the source names none.
        rounding: The most that reading moved a value, as a number or for each entry of one input.
            For images, white is 1.
        texts: For a table that was read for a model of text columns, what their codes stand for.
            In such a table, and in one for a model that imputes, a missing cell is NaN.
    """

    x: np.ndarray
    y: np.ndarray | None = None
    names: tuple[str, ...] | None = None
    classes: tuple[str, ...] | None = None
    rules: dict[str, str] = field(default_factory=dict)
    features: tuple[str, ...] | None = None
    rounding: float | np.ndarray = 0.0
    texts: Texts = field(default_factory=dict)

    def __len__(self) -> int:
        return len(self.x)

    @property
    def is_image(self) -> bool:
        """Whether the values are known to be pixels: uint8 levels, or float32 in [0, 1]."""
        return self.x.ndim == 4

    @property
    def input_names(self) -> Sequence[str]:
        """What a report calls each input: its file's name, or its place."""
        return self.names or [f"#{index}" for index in range(len(self))]

    @property
    def omissions(self) -> list[str]:
        """For the user: the columns and the texts that the model makes no use of."""
        said = {"left_out": "these columns are no inputs of the model"}
        said["unknown"] = "the model does not know these texts"
        return [f"{said[topic]}: {self.rules[topic]}." for topic in said if topic in self.rules]

    @property
    def has_missing(self) -> bool:
        """Whether some cell of a table is missing."""
        return self.x.dtype.kind == "f" and self.x.ndim == 2 and bool(np.isnan(self.x).any())

    def swapped(self) -> "Dataset":
        """Signals with their two axes the other way round."""
        x = np.ascontiguousarray(self.x.swapaxes(1, 2))
        return replace(self, x=x, rounding=np.transpose(self.rounding))

    def with_columns(self, order: list[int]) -> "Dataset":
        """A table with its named columns in another order."""
        return replace(
            self,
            x=self.x[:, order],
            features=tuple((self.features or ())[i] for i in order),
            rounding=np.broadcast_to(self.rounding, len(order))[order],
            texts={order.index(i): texts for i, texts in self.texts.items()},
        )

    def first(self, n: int | None) -> "Dataset":
        """The first `n` inputs, or all of them for None."""
        return self.take(slice(n))

    def take(self, index: np.ndarray | slice) -> "Dataset":
        """Some of the inputs."""
        names = self.names and tuple(np.array(self.names, object)[index])
        return replace(
            self, x=self.x[index], y=None if self.y is None else self.y[index], names=names
        )

    def class_name(self, label: Any) -> str:
        """A label as the user knows it. -1 stands for NaN."""
        return "NaN" if label < 0 else str(label) if self.classes is None else self.classes[label]


def are_settled(x: np.ndarray) -> bool:
    """Whether these are inputs as a `Dataset` holds them."""
    if x.dtype != np.float32:
        return (x.dtype.kind, x.ndim) == ("U", 1) or (x.dtype, x.ndim) == (np.uint8, 4)
    return 2 <= x.ndim <= 5 and bool((np.isfinite(x) if x.ndim != 4 else (x >= 0) & (x <= 1)).all())


@dataclass(frozen=True, eq=False)
class Schema:
    """What a model shows of the table that it takes. Columns go by their place in its row.

    Attributes:
        names: Of the columns, if each is an input of its own.
        texts: Those that its encoders know.
        blanks: The text that it takes for a missing one, in each text column.
        strict: The text columns in which it refuses any other text.
        is_whole: Which columns it takes as whole numbers.
        is_category: Which it takes as texts, or as numbers that only go to an encoder.
        stand_ins: For each column, a value that it treats exactly as a missing one, or NaN.
        takes_missing: Whether any part of it deals with missing values.
    """

    names: tuple[str, ...] | None
    texts: Texts
    blanks: Mapping[int, str]
    strict: set[int]
    is_whole: np.ndarray
    is_category: np.ndarray
    stand_ins: np.ndarray
    takes_missing: bool


class OwnSize(tuple[int, ...]):
    """The height and width of the images that a model takes, with its own way to that size.

    Attributes:
        prepare: From a photo to its uint8 pixels, and the most that rounding to those moved one.
        source: The model's name.
    """

    channels: int
    prepare: Callable[[np.ndarray], tuple[np.ndarray, float]]
    source: str

    def __new__(cls, shape: tuple[int, ...], prepare: Any, source: str) -> "OwnSize":
        size = super().__new__(cls, shape[:2])
        size.channels, size.prepare, size.source = shape[2], prepare, source
        return size

    @property
    def rule(self) -> str:
        """For people."""
        return f"brought to {self[0]}×{self[1]} by the image processor of {self.source}"


@dataclass(frozen=True)
class Options:
    """The user's answers to what a file leaves open. `load_dataset` describes them."""

    shape: tuple[int, ...] | None = None
    layout: str | None = None
    scale: int | None = None
    #: As `load_dataset` takes them. A reader of one format gets only a string or None.
    labels: Any = None
    classes: Sequence[str] | None = None
    resize: int | None = None
    #: Other spellings of the class names.
    aliases: Mapping[str, str] = field(default_factory=dict)
    #: The height and width of the images that the model takes.
    fit: tuple[int, ...] | None = None
    #: Image files of another size are cropped to `fit`. If not, they are refused.
    may_crop: bool = True
    #: The labels are a regressor's targets, which are set aside whatever they hold.
    regression: bool = False
    #: Images that are not exactly 8-bit levels stay float32, in [0, 1].
    keep_floats: bool = False
    #: Of the model that the data is for. Only with one can a table hold texts or missing cells.
    schema: Schema | None = None

    @property
    def own_size(self) -> OwnSize | None:
        """`fit`, if the model brings photos to it by itself, and the user gave no other way."""
        is_open = self.resize is None and len(self.shape or ()) < 2
        return self.fit if is_open and isinstance(self.fit, OwnSize) else None

    @property
    def takes_missing(self) -> bool:
        return self.schema is not None and self.schema.takes_missing


@dataclass
class Stored:
    """Inputs and labels as a file holds them, before any rule of shape or scale."""

    x: np.ndarray
    y: np.ndarray | None = None
    names: tuple[str, ...] | None = None
    classes: tuple[str, ...] | None = None
    rules: dict[str, str] = field(default_factory=dict)
    #: The format itself says that `x` is as a `Dataset` has it.
    settled: bool = False
    features: tuple[str, ...] | None = None
    #: What the names of a table's input columns say: "pixels", "features" or "either".
    named_as: str | None = None
    rounding: float | np.ndarray = 0.0
    texts: Texts = field(default_factory=dict)
