"""The flags that override the rules for reading data. Every command with DATA takes all five."""

import os
import re
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from .._base.errors import InputError
from .deliver import note_dataset

if TYPE_CHECKING:
    from .._formats.data import Dataset

Shape = Annotated[
    str | None,
    typer.Option("--shape", metavar="H,W[,C]|F", help="The shape of an input in the data."),
]
DataLayout = Annotated[
    str | None,
    typer.Option("--data-layout", metavar="hwc|chw", help="The order of an image in the data."),
]
Scale = Annotated[
    int | None, typer.Option("--scale", metavar="1|255", help="The value of white in the data.")
]
Labels = Annotated[
    str | None,
    typer.Option(
        "--labels", metavar="WHERE", help="first, last, none, a column, an array or a file."
    ),
]
ClassNames = Annotated[
    str | None,
    typer.Option("--class-names", metavar="A,B,..|FILE", help="The classes, in the model's order."),
]
Resize = Annotated[
    int | None,
    typer.Option(
        "--resize", metavar="N", help="Scale each photo's shorter side to N, and crop its centre."
    ),
]


def read(
    source: str,
    shape: str | None,
    data_layout: str | None,
    scale: int | None,
    labels: str | None,
    class_names: str | None,
    *,
    resize: int | None = None,
    fit: tuple[int, ...] | None = None,
    regression: bool = False,
) -> "Dataset":
    """`load_dataset`, given the flags as they were typed. Photos are cropped to the size `fit`."""
    from .._formats.data.dataset import Options
    from .._formats.data.load import read_dataset

    try:
        sizes = None if shape is None else tuple(map(int, shape.replace("x", ",").split(",")))
    except ValueError:
        raise InputError(f"--shape {shape}: expected whole numbers such as 28,28,1") from None
    classes, aliases = classes_of(class_names)
    layout = data_layout and data_layout.lower()
    data = read_dataset(
        source, Options(sizes, layout, scale, labels, classes, resize, aliases, fit, regression)
    )
    note_dataset(source, data)
    return data


def classes_of(class_names: str | None) -> tuple[list[str] | None, dict[str, str]]:
    """The names that `--class-names` gives, and their other spellings."""
    from .._formats.data.class_names import read_class_names

    if class_names is None:
        return None, {}
    if os.path.isfile(class_names) or re.fullmatch(r"[^,]+\.(txt|json)", class_names):
        return read_class_names(Path(class_names))
    return [name.strip() for name in class_names.split(",")], {}
