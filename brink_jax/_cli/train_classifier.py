"""The flags of `brink train classifier`."""

from typing import TYPE_CHECKING, Annotated

import typer

from .._base.errors import InputError
from . import data_flags, options
from .deliver import to_file
from .train_hdc import read_test

if TYPE_CHECKING:
    from .._results import Outcome


def command(
    context: typer.Context,
    data: options.Data,
    out: options.OutFile,
    test: options.Test = None,
    architecture: Annotated[
        str | None,
        typer.Option(
            metavar="NAME",
            help="ffnn, convsmall, convmed, convbig, convsuper or skip; "
            "by default convsmall for images, and ffnn for features.",
        ),
    ] = None,
    activation: Annotated[
        str, typer.Option(metavar="relu|sigmoid|tanh", help="After each hidden layer.")
    ] = "relu",
    method: Annotated[
        str,
        typer.Option(
            metavar="plain|pgd|certified", help="Train on the inputs, on attacks, or on bounds."
        ),
    ] = "plain",
    eps: Annotated[
        str | None,
        typer.Option(metavar="E", help="The L∞ radius for pgd and certified, in [0, 1] units."),
    ] = None,
    epochs: Annotated[int, typer.Option(min=1, metavar="N", help="Passes over the data.")] = 10,
    batch_size: Annotated[int, typer.Option(min=1, metavar="N", help="Examples a step.")] = 64,
    learning_rate: Annotated[float, typer.Option(metavar="R", help="Adam's, at its peak.")] = 0.002,
    mean: options.Mean = None,
    std: options.Std = None,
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
    """Train one of the DeepZ paper's networks, plainly or for robustness.

    The model normalises its own input, by default with the data's mean and deviation.
    """

    def work() -> "Outcome":
        from .._commands.train import classifier as train_classifier

        radii = options.numbers(eps, "--eps")
        if radii is not None and len(radii) != 1:
            raise InputError(f"--eps {eps}: training takes one value")
        plan = train_classifier.Plan(
            architecture=architecture and architecture.lower(),
            activation=activation,
            method=method,
            eps=None if radii is None else radii[0],
            epochs=epochs,
            batch_size=batch_size,
            learning_rate=learning_rate,
            mean=options.numbers(mean, "--mean"),
            std=options.numbers(std, "--std"),
            seed=seed,
        )
        inputs = data_flags.read(data, shape, data_layout, scale, labels, class_names)
        clean = read_test(test, shape, data_layout, scale, labels, class_names)
        return train_classifier.run(inputs.first(first), data, out, plan, clean)

    to_file(context, work, out=out, overwrite=overwrite, json=json)
