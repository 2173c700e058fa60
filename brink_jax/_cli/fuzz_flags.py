"""The flags of the search, which `brink fuzz` and `brink harden` share."""

from typing import Annotated

import typer

Strategy = Annotated[
    str,
    typer.Option(
        "--strategy",
        metavar="S[,S..]",
        help="gauss, rand, row_rand, col_rand, shift or mixed; a size is given as in gauss:16.",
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
