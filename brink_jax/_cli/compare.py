"""The flags of `brink compare`."""

from typing import TYPE_CHECKING, Annotated, Any

import typer

from .._base.errors import InputError
from . import data_flags, fuzz_flags, options
from .deliver import to_folder

if TYPE_CHECKING:
    from .._results import Outcome


def command(
    context: typer.Context,
    old: Annotated[str, typer.Argument(metavar="OLD", help="The model to measure against.")],
    new: Annotated[str, typer.Argument(metavar="NEW", help="The model that is to replace it.")],
    data: options.Data,
    eps: Annotated[
        str | None,
        typer.Option(metavar="E", help="The region's radius, for images in [0, 1] units."),
    ] = None,
    norm: Annotated[
        str | None,
        typer.Option(metavar="linf|l2|l1", help="In which --eps is measured; by default linf."),
    ] = None,
    features: fuzz_flags.Features = None,
    method: options.Method = None,
    clip: options.Clip = None,
    max_queries: fuzz_flags.MaxQueries = None,
    fail_on_regression: Annotated[
        bool,
        typer.Option("--fail-on-regression", help="Exit with 1 if NEW loses more than it may."),
    ] = False,
    max_loss: Annotated[
        float,
        typer.Option(min=0, max=1, metavar="F", help="The share of all inputs that NEW may lose."),
    ] = 0.01,
    max_class_loss: Annotated[
        float,
        typer.Option(min=0, max=1, metavar="F", help="The share of a class that NEW may lose."),
    ] = 0.05,
    mean: options.Mean = None,
    std: options.Std = None,
    layout: options.Layout = None,
    outputs: options.Outputs = None,
    output: options.Output = None,
    shape: data_flags.Shape = None,
    resize: data_flags.Resize = None,
    data_layout: data_flags.DataLayout = None,
    scale: data_flags.Scale = None,
    labels: data_flags.Labels = None,
    class_names: data_flags.ClassNames = None,
    first: options.First = None,
    seed: options.Seed = 0,
    junit: options.Junit = None,
    out: options.OutDir = None,
    overwrite: options.Overwrite = False,
    json: options.Json = False,
) -> None:
    """Tell which of two classifiers is better and where, and prove where they agree.

    It counts the inputs that each gets right, and with --eps or --features those that it is proved
    on, and those with no finding. The flags of a model apply to both.
    """

    def work() -> "Outcome":
        from .._commands.compare import work as compare
        from .._commands.compare.regression import Tolerance
        from .._models.classifier import image_size
        from .._models.levels import open_models

        radii = options.numbers(eps, "--eps")
        if radii is not None and len(radii) > 1:
            raise InputError(f"--eps {eps}: brink compare takes one radius")
        if not max_loss + max_class_loss >= 0:
            raise InputError("--max-loss and --max-class-loss are shares from 0 to 1, not NaN")
        asked: dict[str, Any] = {"eps": radii, "features": features, "method": method}
        asked |= {"norm": norm and norm.lower(), "clip": options.clip_of(clip)}
        models = open_models(
            [old, new],
            mean=options.numbers(mean, "--mean"),
            std=options.numbers(std, "--std"),
            layout=layout,
            outputs=outputs,
            output=output,
        )
        reading = shape, data_layout, scale, labels, class_names
        return compare.run(
            models,
            data_flags.read(data, *reading, resize=resize, fit=image_size(models[0])),
            data,
            tolerance=Tolerance(max_loss, max_class_loss),
            fail_on_regression=fail_on_regression,
            first=first,
            seed=seed,
            max_queries=max_queries,
            **{name: value for name, value in asked.items() if value is not None},
        )

    to_folder(context, work, out=out, overwrite=overwrite, json=json, junit=junit)
