"""`brink train generator`."""

from typing import TYPE_CHECKING

from .command import command
from .groups import DATA, DataOptions, ModelOptions, Seeded, ToFile
from .options import option

if TYPE_CHECKING:
    from .._results import Outcome


class Options(ModelOptions, DataOptions, Seeded, ToFile):
    preset: str = option(
        "cpu",
        "cpu|guided|paper",
        "0.2M parameters; the same, led by a classifier, for photographs; or 20M.",
    )
    steps: int = option(12_000, "N", "Train up to this step.", low=1)
    batch_size: int = option(32, "N", "Images a step.", low=2)
    augment: bool = option(
        True,
        None,
        "Adaptive augmentation, which small data sets need.",
        flag="--augment/--no-augment",
    )
    mixed_precision: bool = option(False, None, "Convolve in bfloat16, for an accelerator.")
    checkpoint_every: int = option(500, "N", "Steps between checkpoints and sample sheets.", low=1)
    classifier: str | None = option(
        None, "MODEL", "Watch the Fréchet distance on this model's outputs.", role="input"
    )


@command(data=DATA)
def train_generator(data: str, options: Options) -> "Outcome":
    """Train a StyleGAN2, class-conditional if the data has labels.

    Checkpoints and sample sheets go to the folder FILE.training, from which the same command
    resumes.
    """
    from .._commands.train import generator
    from .._models.opening import open_classifier

    critic = None
    if options.classifier is not None:
        critic = open_classifier(options.classifier, **options.of_model)
    return generator.run(
        options.read(data).first(options.first),
        data,
        options.out,
        generator.Plan(options.preset, options.batch_size, options.augment, options.seed),
        steps=options.steps,
        every=options.checkpoint_every,
        critic=critic,
        mixed_precision=options.mixed_precision,
    )
