"""`brink train hdc`."""

import dataclasses
from typing import TYPE_CHECKING

from .command import command
from .groups import DATA, Seeded, TestOptions, ToFile
from .options import option

if TYPE_CHECKING:
    from .._results import Outcome


class Options(TestOptions, Seeded, ToFile):
    values: str | None = option(
        None,
        "random|level",
        "The value memory; by default level for features and signals, else random.",
    )
    memory: str = option("integer", "integer|bipolar", "The class memory; the paper's is bipolar.")
    encoder: str | None = option(
        None,
        "record|projection|ngram",
        "The paper's (the default), a random projection, or n-grams, which text and --window "
        "imply.",
    )
    n: int | None = option(None, "N", "An n-gram's length; by default 3.", low=1)
    window: int | None = option(None, "N", "Cut a time series into windows of so many rows.", low=1)
    dim: int = option(10_000, "N", "Dimensions.", low=1)
    levels: int = option(256, "N", "Values of an entry.", low=2)
    epochs: int = option(0, "N", "Passes that retrain on mistakes.", low=0)
    weighted: bool = option(False, None, "Weight each update by 1 - cosine.")


@command(data=DATA)
def train_hdc(data: str, options: Options) -> "Outcome":
    """Train a hyperdimensional classifier on images, features, signals or text."""
    from .._commands.train import hdc

    plan = hdc.Plan(**{f.name: getattr(options, f.name) for f in dataclasses.fields(hdc.Plan)})
    inputs = options.read(data).first(options.first)
    return hdc.run(inputs, data, options.out, plan, options.read_test())
