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
    model: Annotated[Path, typer.Argument(metavar="MODEL", help="An HDC model.")],
    data: options.Data,
    out: options.OutFile,
    epochs: Annotated[
        int, typer.Option(min=0, metavar="N", help="Further passes over the findings it misses.")
    ] = 0,
    rounds: Annotated[
        int,
        typer.Option(
            min=0,
            metavar="N",
            help="Rounds of fuzzing and of training against the certificate's margin. With 0, "
            "the findings are added once, as in the paper.",
        ),
    ] = 0,
    eps: Annotated[
        str | None,
        typer.Option(metavar="E", help="The region of those rounds, as for certify; 8/255."),
    ] = None,
    l0: Annotated[
        int | None,
        typer.Option(min=0, metavar="K", help="How many entries change in it; for text 1."),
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
    """Retrain an HDC model on half of its findings, and attack it with the rest and afresh."""

    def work() -> "Outcome":
        import hdc_jax

        from .._commands import harden
        from .._commands.fuzz import work as fuzz
        from .._commands.fuzz.features import with_features
        from .._models.levels import subject_of
        from .._models.load import load_model

        loaded = load_model(model)
        if not isinstance(loaded, hdc_jax.Model):
            raise InputError(f"{model}: is not an HDC model, and no other kind can be hardened")
        inputs = data_flags.read(data, shape, data_layout, scale, labels, class_names)
        clean = read_test(test, shape, data_layout, scale, labels, class_names)
        subject = with_features(subject_of(loaded, inputs, data, first), features)
        fuzzer = fuzz.make_fuzzer(
            subject,
            **fuzz_flags.search_options(context),
        )
        plan = harden.Rounds.checked(subject, rounds, options.numbers(eps, "--eps"), l0, epochs)
        return harden.run(
            loaded, subject, fuzzer, out, epochs=epochs, seed=seed, test=clean, rounds=plan
        )

    use_every_core(context)
    to_file(context, work, out=out, overwrite=overwrite, json=json)
