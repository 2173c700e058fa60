"""The flags of `brink train hdc`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from . import data_flags, options
from .cores import use_every_core
from .deliver import to_file
from .fuzz_flags import is_typed

if TYPE_CHECKING:
    from .._formats.data import Dataset
    from .._results import Outcome


def command(
    context: typer.Context,
    data: options.Data,
    out: options.OutFile,
    test: options.Test = None,
    values: Annotated[
        str | None,
        typer.Option(
            metavar="random|level",
            help="The value memory; by default level for features and signals, else random.",
        ),
    ] = None,
    memory: Annotated[
        str,
        typer.Option(metavar="integer|bipolar", help="The class memory; the paper's is bipolar."),
    ] = "integer",
    encoder: Annotated[
        str,
        typer.Option(
            metavar="record|projection|ngram",
            help="The paper's, a random projection, or n-grams, which text and --window imply.",
        ),
    ] = "record",
    n: Annotated[
        int | None, typer.Option("--n", min=1, metavar="N", help="An n-gram's length; 3.")
    ] = None,
    window: Annotated[
        int | None,
        typer.Option(min=1, metavar="N", help="Cut a time series into windows of so many rows."),
    ] = None,
    dim: Annotated[int, typer.Option(min=1, metavar="N", help="Dimensions.")] = 10_000,
    levels: Annotated[int, typer.Option(min=2, metavar="N", help="Values of an entry.")] = 256,
    epochs: Annotated[
        int, typer.Option(min=0, metavar="N", help="Passes that retrain on mistakes.")
    ] = 0,
    weighted: Annotated[
        bool, typer.Option("--weighted", help="Weight each update by 1 - cosine.")
    ] = False,
    shape: data_flags.Shape = None,
    data_layout: data_flags.DataLayout = None,
    scale: data_flags.Scale = None,
    labels: data_flags.Labels = None,
    class_names: data_flags.ClassNames = None,
    first: options.First = None,
    seed: options.Seed = 0,
    overwrite: options.Overwrite = False,
    json: options.Json = False,
) -> None:
    """Train a hyperdimensional classifier on images, features, signals or text."""

    def work() -> "Outcome":
        from .._commands.train import hdc as train_hdc

        plan = train_hdc.Plan(
            dim=dim,
            values=values,
            memory=memory,
            encoder=encoder if is_typed(context, "encoder") else None,
            levels=levels,
            epochs=epochs,
            weighted=weighted,
            seed=seed,
            n=n,
            window=window,
        )
        inputs = data_flags.read(data, shape, data_layout, scale, labels, class_names)
        clean = read_test(test, shape, data_layout, scale, labels, class_names)
        return train_hdc.run(inputs.first(first), data, out, plan, clean)

    use_every_core(context)
    to_file(context, work, out=out, overwrite=overwrite, json=json)


def read_test(
    source: str | None,
    shape: str | None,
    data_layout: str | None,
    scale: int | None,
    labels: str | None,
    class_names: str | None,
) -> "tuple[Dataset, str] | None":
    """The data of `--test` and its name. A file of labels belongs to DATA alone."""
    if source is None:
        return None
    if labels is not None and (labels == "none" or Path(labels).is_file()):
        labels = None
    return data_flags.read(source, shape, data_layout, scale, labels, class_names), source
