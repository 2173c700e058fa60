"""The arguments and flags that several commands share."""

import math
from fractions import Fraction
from pathlib import Path
from typing import Annotated

import typer

from .._base.errors import InputError

Model = Annotated[
    str, typer.Argument(metavar="MODEL", help="An ONNX file, a file of Brink's, or module:name.")
]
Data = Annotated[
    str, typer.Argument(metavar="DATA", help="A file, a folder, or a name such as mnist:test.")
]
Test = Annotated[
    str | None, typer.Option("--test", metavar="DATA", help="Data to measure accuracy on.")
]
Mean = Annotated[
    str | None,
    typer.Option(
        "--mean", metavar="M[,M..]", help="Subtracted from each channel, in [0, 1] units."
    ),
]
Std = Annotated[
    str | None, typer.Option("--std", metavar="S[,S..]", help="Divides each channel, after --mean.")
]
Layout = Annotated[
    str | None,
    typer.Option("--layout", metavar="hwc|chw", help="The order of the model's input axes."),
]
Outputs = Annotated[
    str | None,
    typer.Option("--outputs", metavar="logits|probabilities", help="What the model returns."),
]
Output = Annotated[
    str | None,
    typer.Option("--output", metavar="NAME", help="Which of the model's outputs to use."),
]
Method = Annotated[
    str | None,
    typer.Option(
        metavar="interval|deepz|tight|complete|attack",
        help="From the fastest to the strongest; by default deepz. attack only looks for "
        "counterexamples.",
    ),
]
Clip = Annotated[
    str | None,
    typer.Option(
        metavar="LOW,HIGH|none",
        help="The range of inputs; by default 0,1 for images, and none for features.",
    ),
]
First = Annotated[
    int | None, typer.Option("--first", min=1, metavar="N", help="Use the first N inputs only.")
]
Seed = Annotated[
    int, typer.Option("--seed", min=0, max=2**31 - 1, metavar="N", help="Fixes all random choices.")
]
OutDir = Annotated[
    Path | None,
    typer.Option("--out", metavar="DIR", help="The result folder; by default a new brink-COMMAND."),
]
OutFile = Annotated[Path, typer.Option("--out", metavar="FILE", help="Where to store the model.")]
Overwrite = Annotated[bool, typer.Option("--overwrite", help="Replace what is at --out.")]
Json = Annotated[bool, typer.Option("--json", help="Print the summary as one JSON object.")]
FailUnder = Annotated[
    float | None,
    typer.Option(
        "--fail-under", min=0, max=1, metavar="F", help="Exit with 1 if a smaller share passes."
    ),
]
Junit = Annotated[
    Path | None,
    typer.Option("--junit", metavar="FILE", help="Write what passed and what failed as JUnit XML."),
]


def numbers(text: str | None, flag: str) -> tuple[float, ...] | None:
    """The finite numbers in a comma-separated list, each a decimal or a fraction like 2/255."""
    if text is None:
        return None
    try:
        values = tuple(float(Fraction(p)) if "/" in p else float(p) for p in text.split(","))
        if all(map(math.isfinite, values)):
            return values
    except (ValueError, ZeroDivisionError, OverflowError):
        pass
    raise InputError(f"{flag} {text}: expected numbers such as 0.1 or 2/255, between commas")


def clip_of(text: str | None) -> tuple[float, float] | None:
    """The two ends that `--clip` gives."""
    if text == "none":
        return -float("inf"), float("inf")
    ends = numbers(text, "--clip")
    if ends is None:
        return None
    if len(ends) != 2 or ends[0] >= ends[1]:
        raise InputError(f"--clip {text}: expected a low and a high number such as 0,1, or none")
    return ends[0], ends[1]
