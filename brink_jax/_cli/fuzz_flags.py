"""The flags of the search, which `brink fuzz` and `brink harden` share."""

from pathlib import Path
from typing import Annotated, Any

import typer

_SEARCH = (
    *("strategy", "max_distance", "norm", "max_iterations", "max_queries"),
    *("guide", "mutants", "survivors"),
)

Strategy = Annotated[
    str,
    typer.Option(
        "--strategy",
        metavar="S[,S..]",
        help="auto, the strongest; square, sparse or rays; natural, or some of brightness, "
        "contrast, blur, rotation, translation, zoom, occlusion, noise and jpeg; or the paper's "
        "gauss, rand, row_rand, col_rand, shift or mixed. A size is given as in blur:2.",
    ),
]
MaxDistance = Annotated[
    float, typer.Option("--max-distance", metavar="D", help="The limit, from the original.")
]
Norm = Annotated[
    str,
    typer.Option(
        "--norm",
        metavar="l0|l1|l2|linf",
        help="Of the limit: l0 in pixels, linf in levels, the others over the original's L2 norm.",
    ),
]
MaxIterations = Annotated[
    int,
    typer.Option(
        "--max-iterations", min=1, max=10**8, metavar="N", help="When to give an input up."
    ),
]
Guide = Annotated[
    str,
    typer.Option(
        "--guide",
        metavar="margin|cosine|none",
        help="Who survives: the nearest to another class, the paper's fittest, or any.",
    ),
]
Mutants = Annotated[
    int, typer.Option("--mutants", min=1, max=4096, metavar="N", help="Mutants an iteration.")
]
Survivors = Annotated[
    int, typer.Option("--survivors", min=1, metavar="N", help="How many of them become parents.")
]
MaxQueries = Annotated[
    int | None,
    typer.Option(
        "--max-queries",
        min=1,
        max=10**7,
        metavar="N",
        help="The most predictions for an input, its own included.",
    ),
]
Features = Annotated[
    Path | None,
    typer.Option(
        "--features", metavar="FILE", help="A CSV table of each feature's move, range and kind."
    ),
]


def is_typed(context: typer.Context, name: str) -> bool:
    """Whether the user gave this flag."""
    source = context.get_parameter_source(name)
    return source is not None and source.name != "DEFAULT"


def search_options(context: typer.Context) -> dict[str, Any]:
    """The options of `hdc_jax.Fuzzer` that the user gave."""
    return {name: context.params[name] for name in _SEARCH if is_typed(context, name)}
