"""`brink train classifier`."""

import dataclasses
from typing import TYPE_CHECKING

from .._base.errors import InputError
from .command import command
from .groups import DATA, DataOptions, ModelOptions, Seeded, TestOptions, ToFile
from .options import option, positive, word

if TYPE_CHECKING:
    from .._results import Outcome


class Options(ModelOptions, TestOptions, Seeded, ToFile):
    start: str | None = option(
        None,
        "MODEL",
        "Fine-tune this ONNX network, or one of Brink's, and store it in the same form.",
        flag="--from",
        role="input",
    )
    findings: str | None = option(
        None, "DIR", "A result folder whose inputs that model is to learn too.", role="input"
    )
    architecture: str | None = option(
        None,
        "ffnn|convsmall|convmed|convbig|convsuper|skip|cnn7",
        "By default convsmall for images, and ffnn for features.",
        parse=word,
        is_choice=True,
    )
    activation: str = option("relu", "relu|sigmoid|tanh", "After each hidden layer.")
    method: str = option(
        "plain",
        "plain|pgd|certified|sabr|mtl-ibp",
        "Train on the inputs, on attacks, on interval bounds, or on both of those in one of two "
        "ways.",
        is_choice=True,
    )
    eps: float | None = option(None, "E", "The L∞ radius to train for, in [0, 1] units.", low=0)
    pgd_steps: int | None = option(None, "N", "The attack's steps; by default 7.", low=1)
    pgd_restarts: int | None = option(None, "N", "The attack's runs; by default 1.", low=1)
    share: float | None = option(
        None,
        "S",
        "The share of eps that sabr bounds, or of the loss that mtl-ibp does; 0.4.",
        low=0,
        high=1,
    )
    shift: int = option(0, "N", "Move each image at random, by up to N pixels.", low=0)
    mirror: bool = option(False, None, "Swap left and right in half of the images.")
    epochs: int = option(10, "N", "Passes over the data.", low=1)
    batch_size: int = option(64, "N", "Examples a step.", low=1)
    learning_rate: float = option(0.002, "R", "Adam's, at its peak.", parse=positive)


@command(data=DATA, figures=("loss",))
def train_classifier(data: str, options: Options) -> "Outcome":
    """Train a network, or fine-tune yours, plainly or for robustness.

    A new model normalises its own input, by default with the data's mean and deviation. With
    --from, the flags from --mean to --threshold describe that model.
    """
    from .._commands.train import classifier
    from .._commands.train.plan import Plan
    from .._models.opening import open_classifier

    plan = Plan(**{field.name: getattr(options, field.name) for field in dataclasses.fields(Plan)})
    model, found = None, None
    if options.start is not None:
        if options.architecture or options.activation != "relu":
            raise InputError(
                "--from keeps the model's layers, so leave --architecture and --activation out"
            )
        model = open_classifier(options.start, **options.of_model)
    elif options.of_model.keys() - {"mean", "std"}:
        raise InputError(
            "--threshold, --layout, --outputs and --output describe the model of --from"
        )
    elif options.findings is not None:
        raise InputError("--findings are those of a model, so name it with --from")
    inputs, test = options.read(data).first(options.first), options.read_test()
    if options.findings is not None:
        found = DataOptions().read(options.findings, "findings"), options.findings
    return classifier.run(inputs, data, options.out, plan, test, model, found)
