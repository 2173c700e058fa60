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
    start: Annotated[
        str | None,
        typer.Option(
            "--from",
            metavar="MODEL",
            help="Fine-tune this ONNX network, or one of Brink's, and store it in the same form.",
        ),
    ] = None,
    findings: Annotated[
        str | None,
        typer.Option(
            metavar="DIR", help="A result folder whose inputs that model is to learn too."
        ),
    ] = None,
    architecture: Annotated[
        str | None,
        typer.Option(
            metavar="NAME",
            help="ffnn, convsmall, convmed, convbig, convsuper, skip or cnn7; "
            "by default convsmall for images, and ffnn for features.",
        ),
    ] = None,
    activation: Annotated[
        str, typer.Option(metavar="relu|sigmoid|tanh", help="After each hidden layer.")
    ] = "relu",
    method: Annotated[
        str,
        typer.Option(
            metavar="plain|pgd|certified|sabr|mtl-ibp",
            help="Train on the inputs, on attacks, on interval bounds, or on both of those "
            "in one of two ways.",
        ),
    ] = "plain",
    eps: Annotated[
        str | None,
        typer.Option(metavar="E", help="The L∞ radius to train for, in [0, 1] units."),
    ] = None,
    pgd_steps: Annotated[
        int | None, typer.Option(min=1, metavar="N", help="The attack's steps; by default 7.")
    ] = None,
    pgd_restarts: Annotated[
        int | None, typer.Option(min=1, metavar="N", help="The attack's runs; by default 1.")
    ] = None,
    share: Annotated[
        float | None,
        typer.Option(
            metavar="S",
            help="The share of eps that sabr bounds, or of the loss that mtl-ibp does; 0.4.",
        ),
    ] = None,
    epochs: Annotated[int, typer.Option(min=1, metavar="N", help="Passes over the data.")] = 10,
    batch_size: Annotated[int, typer.Option(min=1, metavar="N", help="Examples a step.")] = 64,
    learning_rate: Annotated[float, typer.Option(metavar="R", help="Adam's, at its peak.")] = 0.002,
    mean: options.Mean = None,
    std: options.Std = None,
    layout: options.Layout = None,
    outputs: options.Outputs = None,
    output: options.Output = None,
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
    """Train a network, or fine-tune yours, plainly or for robustness.

    A new model normalises its own input, by default with the data's mean and deviation. With
    --from, the flags --mean, --std, --layout, --outputs and --output describe that model.
    """

    def work() -> "Outcome":
        from .._commands.train import classifier as train_classifier
        from .._commands.train.plan import Plan
        from .._models.classifier import open_classifier

        radii = options.numbers(eps, "--eps")
        if radii is not None and len(radii) != 1:
            raise InputError(f"--eps {eps}: training takes one value")
        plan = Plan(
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
            pgd_steps=pgd_steps,
            pgd_restarts=pgd_restarts,
            share=share,
        )
        described = {"layout": layout, "outputs": outputs, "output": output}
        if start is None and any(described.values()):
            raise InputError("--layout, --outputs and --output describe the model of --from")
        if start is None and findings is not None:
            raise InputError("--findings are those of a model, so name it with --from")
        if start is not None and (architecture or activation != "relu"):
            raise InputError(
                "--from keeps the model's layers, so leave --architecture and --activation out"
            )
        model = (
            None
            if start is None
            else open_classifier(start, mean=plan.mean, std=plan.std, **described)
        )
        inputs = data_flags.read(data, shape, data_layout, scale, labels, class_names)
        clean = read_test(test, shape, data_layout, scale, labels, class_names)
        found = read_test(findings, None, None, None, None, None)
        return train_classifier.run(inputs.first(first), data, out, plan, clean, model, found)

    to_file(context, work, out=out, overwrite=overwrite, json=json)
