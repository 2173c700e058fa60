"""The flags of `brink harden`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from .._base.errors import InputError
from . import data_flags, fuzz_flags, options
from .cores import use_every_core
from .deliver import to_file
from .train_hdc import read_test

if TYPE_CHECKING:
    from .._results import Outcome


def command(
    context: typer.Context,
    model: Annotated[
        Path,
        typer.Argument(metavar="MODEL", help="An HDC model, an ONNX network, or one of Brink's."),
    ],
    data: options.Data,
    out: options.OutFile,
    epochs: Annotated[
        int,
        typer.Option(
            min=0,
            metavar="N",
            help="For HDC, further passes over the findings it misses. For a network, passes in a "
            "round; with 0, enough for 200 steps.",
        ),
    ] = 0,
    rounds: Annotated[
        int,
        typer.Option(
            min=0,
            metavar="N",
            help="Rounds of fuzzing and of training, for HDC against the certificate's margin. "
            "With 0, the findings are added once, as in the paper.",
        ),
    ] = 0,
    eps: Annotated[
        str | None,
        typer.Option(
            metavar="E",
            help="The region of those rounds, as for certify; for HDC by default 8/255. A "
            "network is trained on its interval bounds there.",
        ),
    ] = None,
    l0: Annotated[
        int | None,
        typer.Option(min=0, metavar="K", help="How many entries change in it; for text 1."),
    ] = None,
    learning_rate: Annotated[
        float | None, typer.Option(metavar="R", help="For a network; by default 0.001.")
    ] = None,
    test: options.Test = None,
    strategy: fuzz_flags.Strategy = "gauss",
    max_distance: fuzz_flags.MaxDistance = 1.0,
    norm: fuzz_flags.Norm = "l2",
    max_iterations: fuzz_flags.MaxIterations = 100,
    max_queries: fuzz_flags.MaxQueries = None,
    guide: fuzz_flags.Guide = "margin",
    mutants: fuzz_flags.Mutants = 9,
    survivors: fuzz_flags.Survivors = 3,
    mean: options.Mean = None,
    std: options.Std = None,
    layout: options.Layout = None,
    outputs: options.Outputs = None,
    output: options.Output = None,
    features: fuzz_flags.Features = None,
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
    """Retrain a model on half of its findings, and attack it with the rest and afresh."""

    def work() -> "Outcome":
        import hdc_jax

        from .._commands import harden
        from .._commands.fuzz import work as fuzz
        from .._commands.fuzz.features import with_features
        from .._models.levels import open_models, subject_of

        (loaded,) = open_models(
            [str(model)],
            mean=options.numbers(mean, "--mean"),
            std=options.numbers(std, "--std"),
            layout=layout,
            outputs=outputs,
            output=output,
        )
        inputs = data_flags.read(data, shape, data_layout, scale, labels, class_names)
        clean = read_test(test, shape, data_layout, scale, labels, class_names)
        subject = with_features(subject_of(loaded, inputs, data, first), features)
        fuzzer = fuzz.make_fuzzer(
            subject,
            **fuzz_flags.search_options(context),
        )
        radii, plan, mending = options.numbers(eps, "--eps"), None, None
        if isinstance(loaded, hdc_jax.Model):
            if learning_rate is not None:
                raise InputError("--learning-rate does not apply to an HDC model")
            plan = harden.Rounds.checked(subject, rounds, radii, l0, epochs)
        elif l0 is not None:
            raise InputError("--l0 applies only to an HDC model; give a network --eps")
        else:
            from .._commands.train.mending import Mending

            mending = Mending(
                subject.model,
                rounds=rounds,
                epochs=epochs,
                eps=radii,
                learning_rate=learning_rate,
                seed=seed,
            )
        return harden.run(
            loaded,
            subject,
            fuzzer,
            out,
            epochs=epochs,
            seed=seed,
            test=clean,
            rounds=plan,
            mending=mending,
        )

    use_every_core(context, model)
    to_file(context, work, out=out, overwrite=overwrite, json=json)
