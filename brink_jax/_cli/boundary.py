"""The flags of `brink boundary`."""

from typing import Annotated

import typer

from .._base.errors import InputError
from . import options
from .deliver import to_folder


def command(
    context: typer.Context,
    model: options.Model,
    generator: Annotated[
        str | None,
        typer.Option(
            metavar="mnist|cifar10|FILE|module:name",
            help="One of ours, a StyleGAN's file, or your own in JAX or PyTorch. [default: mnist]",
        ),
    ] = None,
    per_class: Annotated[int, typer.Option(min=1, metavar="N", help="Candidates a class.")] = 10,
    max_queries: Annotated[
        int, typer.Option(min=2, max=2**31 - 1, metavar="N", help="Predictions a candidate.")
    ] = 15_000,
    tolerance: Annotated[
        float | None,
        typer.Option(min=0, metavar="D", help="Stop at this distance. [default: 0.0005; paper: 0]"),
    ] = None,
    strategy: Annotated[
        str,
        typer.Option(
            metavar="project|paper|balance",
            help="Ours; the paper's settings; or those without the novelty objective.",
        ),
    ] = "project",
    ways: Annotated[
        int, typer.Option(min=2, metavar="K", help="Seek boundaries where K classes tie.")
    ] = 2,
    coverage: Annotated[
        bool, typer.Option("--coverage", help="Spread each class's candidates over all its rivals.")
    ] = False,
    classes: Annotated[
        str | None, typer.Option(metavar="C,C..", help="The only origins and targets.")
    ] = None,
    target: Annotated[
        int | None, typer.Option(min=0, metavar="C", help="Seek the boundary with this class.")
    ] = None,
    dynamic: Annotated[
        bool | None,
        typer.Option(
            "--dynamic/--fixed", help="May the target change? [default: without --target]"
        ),
    ] = None,
    psi: Annotated[
        float, typer.Option(metavar="P", help="Below 1, seeds are more typical and less varied.")
    ] = 1.0,
    fit: Annotated[
        str, typer.Option(metavar="auto|crop|resize", help="How images get the model's size.")
    ] = "auto",
    judge: Annotated[
        str | None,
        typer.Option(metavar="MODEL", help="A second classifier, which labels the candidates."),
    ] = None,
    mean: options.Mean = None,
    std: options.Std = None,
    layout: options.Layout = None,
    outputs: options.Outputs = None,
    output: options.Output = None,
    seed: options.Seed = 0,
    out: options.OutDir = None,
    overwrite: options.Overwrite = False,
    json: options.Json = False,
) -> None:
    """Generate realistic inputs on which a classifier is undecided (Mimicry)."""
    from .._commands.boundary import work as boundary
    from .._commands.boundary.generators import load_generator
    from .._models.classifier import open_classifier

    def work() -> "boundary.Outcome":
        chosen = options.numbers(classes, "--classes")
        if chosen and not all(c.is_integer() for c in chosen):
            raise InputError(f"--classes {classes}: expected whole numbers")
        plan = boundary.Plan(
            per_class=per_class,
            max_queries=max_queries,
            tolerance=tolerance,
            strategy=strategy,
            ways=ways,
            coverage=coverage,
            classes=None if chosen is None else tuple(sorted(set(map(int, chosen)))),
            target=target,
            dynamic=dynamic,
            psi=psi,
            fit=fit,
            seed=seed,
        )
        classifier = open_classifier(
            model,
            mean=options.numbers(mean, "--mean"),
            std=options.numbers(std, "--std"),
            layout=layout,
            outputs=outputs,
            output=output,
        )
        second = None if judge is None else open_classifier(judge)
        source, warnings = load_generator(generator, classifier, model)
        return boundary.search(source, classifier, plan, second, warnings)

    to_folder(context, work, out=out, overwrite=overwrite, json=json)
