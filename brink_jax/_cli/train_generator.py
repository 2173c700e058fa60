"""The flags of `brink train generator`."""

from typing import Annotated

import typer

from . import data_flags, options
from .deliver import to_file


def command(
    context: typer.Context,
    data: options.Data,
    out: options.OutFile,
    preset: Annotated[
        str,
        typer.Option(
            metavar="cpu|guided|paper",
            help="0.2M parameters; the same, led by a classifier, for photographs; or 20M.",
        ),
    ] = "cpu",
    steps: Annotated[int, typer.Option(min=1, metavar="N", help="Train up to this step.")] = 12_000,
    batch_size: Annotated[int, typer.Option(min=2, metavar="N", help="Images a step.")] = 32,
    augment: Annotated[
        bool, typer.Option(help="Adaptive augmentation, which small data sets need.")
    ] = True,
    mixed_precision: Annotated[
        bool, typer.Option("--mixed-precision", help="Convolve in bfloat16, for an accelerator.")
    ] = False,
    checkpoint_every: Annotated[
        int, typer.Option(min=1, metavar="N", help="Steps between checkpoints and sample sheets.")
    ] = 500,
    classifier: Annotated[
        str | None,
        typer.Option(metavar="MODEL", help="Watch the Fréchet distance on this model's outputs."),
    ] = None,
    mean: options.Mean = None,
    std: options.Std = None,
    layout: options.Layout = None,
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
    """Train a StyleGAN2, class-conditional if the data has labels.

    Checkpoints and sample sheets go to the folder FILE.training, from which the same command
    resumes.
    """
    from .._commands.train import generator as train_generator

    def work() -> "train_generator.Outcome":
        critic = None
        if classifier is not None:
            from .._models.classifier import load_classifier

            critic = load_classifier(
                classifier,
                mean=options.numbers(mean, "--mean"),
                std=options.numbers(std, "--std"),
                layout=layout,
                output=output,
            )
        dataset = data_flags.read(data, shape, data_layout, scale, labels, class_names)
        plan = train_generator.Plan(preset, batch_size, augment, seed)
        return train_generator.run(
            dataset.first(first),
            data,
            out,
            plan,
            steps=steps,
            every=checkpoint_every,
            critic=critic,
            mixed_precision=mixed_precision,
        )

    to_file(context, work, out=out, overwrite=overwrite, json=json)
