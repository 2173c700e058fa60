"""The flags of `brink fuzz`."""

from typing import TYPE_CHECKING, Annotated

import typer

from . import data_flags, fuzz_flags, options
from .cores import use_every_core
from .deliver import to_folder

if TYPE_CHECKING:
    from .._results import Outcome


def command(
    context: typer.Context,
    model: options.Model,
    data: options.Data,
    strategy: fuzz_flags.Strategy = "gauss",
    max_distance: fuzz_flags.MaxDistance = 1.0,
    norm: fuzz_flags.Norm = "l2",
    max_iterations: fuzz_flags.MaxIterations = 100,
    max_queries: fuzz_flags.MaxQueries = None,
    guide: fuzz_flags.Guide = "margin",
    mutants: fuzz_flags.Mutants = 9,
    survivors: fuzz_flags.Survivors = 3,
    target: Annotated[
        int | None, typer.Option(metavar="C", help="Count only this label as a finding.")
    ] = None,
    against: Annotated[
        str | None,
        typer.Option(metavar="MODEL2", help="Find inputs on which this model and MODEL disagree."),
    ] = None,
    shrink: Annotated[
        bool,
        typer.Option(
            "--shrink", help="Reduce each finding to few changed pixels, or its mildest strength."
        ),
    ] = False,
    batch_size: Annotated[
        int | None,
        typer.Option(min=1, metavar="N", help="Inputs fuzzed at once. It changes no finding."),
    ] = None,
    mean: options.Mean = None,
    std: options.Std = None,
    layout: options.Layout = None,
    outputs: options.Outputs = None,
    output: options.Output = None,
    features: fuzz_flags.Features = None,
    shape: data_flags.Shape = None,
    resize: data_flags.Resize = None,
    data_layout: data_flags.DataLayout = None,
    scale: data_flags.Scale = None,
    labels: data_flags.Labels = None,
    class_names: data_flags.ClassNames = None,
    first: options.First = None,
    seed: options.Seed = 0,
    fail_under: options.FailUnder = None,
    junit: options.Junit = None,
    out: options.OutDir = None,
    overwrite: options.Overwrite = False,
    json: options.Json = False,
) -> None:
    """Find small mutations that change a classifier's label. No labels are needed."""

    def work() -> "Outcome":
        from .._commands.fuzz import work as fuzz
        from .._commands.fuzz.features import with_features
        from .._models.classifier import image_size
        from .._models.levels import open_models, second_model, subject_of

        models = open_models(
            [model] if against is None else [model, against],
            mean=options.numbers(mean, "--mean"),
            std=options.numbers(std, "--std"),
            layout=layout,
            outputs=outputs,
            output=output,
        )
        reading = (shape, data_layout, scale, labels, class_names)
        inputs = data_flags.read(data, *reading, resize=resize, fit=image_size(models[0]))
        subject = with_features(subject_of(models[0], inputs, data, first), features)
        if inputs.y is None and (classes := data_flags.classes_of(class_names)[0]):
            subject = subject.with_classes(classes)
        other = None if against is None else second_model(subject, models[1], data)
        fuzzer = fuzz.make_fuzzer(
            subject,
            **fuzz_flags.search_options(context),
            target=target,
            against=other,
        )
        return fuzz.run(
            subject, fuzzer, seed=seed, shrink=shrink, batch_size=batch_size, fail_under=fail_under
        )

    use_every_core(context, model)
    to_folder(context, work, out=out, overwrite=overwrite, json=json, junit=junit)
