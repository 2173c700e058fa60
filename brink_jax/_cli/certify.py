"""The flags of `brink certify`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from .._errors import InputError
from . import data_flags, options
from .deliver import to_folder

if TYPE_CHECKING:
    from .._results import Outcome


def command(
    context: typer.Context,
    model: options.Model,
    data: options.Data,
    eps: Annotated[
        list[str] | None,
        typer.Option(
            metavar="E[,E..]",
            help="The L∞ radius in [0, 1] units, like 2/255. Several make a sweep.",
        ),
    ] = None,
    l0: Annotated[
        int | None,
        typer.Option(min=0, metavar="K", help="For an HDC model: how many entries may change."),
    ] = None,
    method: Annotated[
        str | None,
        typer.Option(
            metavar="interval|deepz|tight|complete|attack",
            help="From the fastest to the strongest; by default deepz. attack only looks for "
            "counterexamples.",
        ),
    ] = None,
    clip: Annotated[
        str | None,
        typer.Option(
            metavar="LOW,HIGH|none",
            help="The range of inputs; by default 0,1 for images, and none for features.",
        ),
    ] = None,
    batch_size: Annotated[
        int | None,
        typer.Option(min=1, metavar="N", help="Inputs analysed at once; by default up to 128."),
    ] = None,
    mean: options.Mean = None,
    std: options.Std = None,
    layout: options.Layout = None,
    outputs: options.Outputs = None,
    shape: data_flags.Shape = None,
    data_layout: data_flags.DataLayout = None,
    scale: data_flags.Scale = None,
    labels: data_flags.Labels = None,
    class_names: data_flags.ClassNames = None,
    first: options.First = None,
    seed: options.Seed = 0,
    fail_under: options.FailUnder = None,
    out: options.OutDir = None,
    overwrite: options.Overwrite = False,
    json: options.Json = False,
    timeout: Annotated[
        float | None,
        typer.Option(
            metavar="S",
            help="For --method complete: seconds for each input and eps; by default 30.",
        ),
    ] = None,
) -> None:
    """Prove that a classifier keeps its label near each input, or find an input where it does not.

    Without labels, the label to keep is the model's own.
    """

    def work() -> "Outcome":
        from .._store import package_of

        radii = options.numbers(",".join(eps), "--eps") if eps else None
        loaded = _open(
            model,
            mean=options.numbers(mean, "--mean"),
            std=options.numbers(std, "--std"),
            layout=layout,
            outputs=outputs,
        )
        inputs = data_flags.read(data, shape, data_layout, scale, labels, class_names).first(first)
        if package_of(loaded) == "hdc_jax":
            from .._commands import certify_hdc

            for flag, value in (
                ("--method", method),
                ("--timeout", timeout),
                ("--clip", clip),
                ("--batch-size", batch_size),
            ):
                if value is not None:
                    raise InputError(f"{model}: {flag} does not apply to an HDC model")
            if radii is not None and len(radii) > 1:
                raise InputError(f"{model}: an HDC model takes one --eps at a time")
            radius = None if radii is None else radii[0]
            return certify_hdc.run(
                loaded, inputs, data, eps=radius, l0=l0, seed=seed, fail_under=fail_under
            )
        if l0 is not None:
            raise InputError(f"{model}: --l0 applies to HDC models only")
        if radii is None:
            raise InputError("--eps is needed, such as --eps 0.1 or --eps 2/255")
        from .._commands import certify

        return certify.run(
            loaded,
            inputs,
            data,
            eps=radii,
            method=method or "deepz",
            timeout=timeout,
            clip=_clip(clip),
            seed=seed,
            batch_size=batch_size,
            fail_under=fail_under,
        )

    to_folder(context, work, out=out, overwrite=overwrite, json=json)


def _open(source: str, **flags: Any) -> Any:
    """Only a file of Brink's can be an HDC model, so no other waits for hdc_jax."""
    from .._models.classifier import load_classifier
    from .._store import is_stored

    if not is_stored(Path(source)):
        return load_classifier(source, **flags)
    from .._models.levels import open_models

    return open_models([source], **flags)[0]


def _clip(text: str | None) -> tuple[float, float] | None:
    if text == "none":
        return -float("inf"), float("inf")
    ends = options.numbers(text, "--clip")
    if ends is None:
        return None
    if len(ends) != 2 or ends[0] >= ends[1]:
        raise InputError(f"--clip {text}: expected a low and a high number such as 0,1, or none")
    return ends[0], ends[1]
