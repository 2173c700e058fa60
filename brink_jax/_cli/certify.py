"""The flags of `brink certify`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from .._base.errors import InputError
from . import data_flags, fuzz_flags, options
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
            help="The radius, for images in [0, 1] units like 2/255. Several make a sweep.",
        ),
    ] = None,
    norm: Annotated[
        str, typer.Option(metavar="linf|l2|l1", help="In which --eps is measured.")
    ] = "linf",
    features: fuzz_flags.Features = None,
    change: Annotated[
        str | None,
        typer.Option(
            metavar="brightness:B,contrast:C",
            help="For images: either or both may change by up to this share, such as 0.2.",
        ),
    ] = None,
    tolerance: Annotated[
        str | None,
        typer.Option(
            metavar="T[,T..]",
            help="For a regressor: how far each output may move from its value at the input.",
        ),
    ] = None,
    l0: Annotated[
        int | None,
        typer.Option(min=0, metavar="K", help="For an HDC model: how many entries may change."),
    ] = None,
    method: options.Method = None,
    clip: options.Clip = None,
    batch_size: Annotated[
        int | None,
        typer.Option(min=1, metavar="N", help="Inputs analysed at once; by default up to 128."),
    ] = None,
    mean: options.Mean = None,
    std: options.Std = None,
    layout: options.Layout = None,
    outputs: options.Outputs = None,
    output: options.Output = None,
    shape: data_flags.Shape = None,
    data_layout: data_flags.DataLayout = None,
    scale: data_flags.Scale = None,
    labels: data_flags.Labels = None,
    resize: data_flags.Resize = None,
    class_names: data_flags.ClassNames = None,
    first: options.First = None,
    seed: options.Seed = 0,
    fail_under: options.FailUnder = None,
    junit: options.Junit = None,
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

    Without labels, the label to keep is the model's own. With --tolerance, the model is a
    regressor.
    """

    def work() -> "Outcome":
        from .._formats.store import package_of
        from .._models.classifier import image_size

        radii = options.numbers(",".join(eps), "--eps") if eps else None
        asked: dict[str, Any] = {
            "norm": None if norm.lower() == "linf" else norm.lower(),
            "features": features,
            "change": _change(change),
            "tolerance": options.numbers(tolerance, "--tolerance"),
            "method": method,
            "timeout": timeout,
            "clip": options.clip_of(clip),
            "batch_size": batch_size,
        }
        asked = {name: value for name, value in asked.items() if value is not None}
        loaded = _open(
            model,
            is_regressor=tolerance is not None,
            mean=options.numbers(mean, "--mean"),
            std=options.numbers(std, "--std"),
            layout=layout,
            outputs=outputs,
            output=output,
        )
        if tolerance is not None and class_names is not None:
            raise InputError("--tolerance makes the model a regressor, which has no --class-names")
        reading = shape, data_layout, scale, labels, class_names
        photos: dict[str, Any] = (
            {} if resize is None else {"resize": resize, "fit": image_size(loaded)}
        )
        inputs = data_flags.read(data, *reading, regression=tolerance is not None, **photos)
        common: dict[str, Any] = {"seed": seed, "fail_under": fail_under}
        if package_of(loaded) == "hdc_jax":
            from .._commands.certify import hdc as certify_hdc

            for name in asked:
                flag = f"--{name.replace('_', '-')}"
                raise InputError(f"{model}: {flag} does not apply to an HDC model")
            if radii is not None and len(radii) > 1:
                raise InputError(f"{model}: an HDC model takes one --eps at a time")
            radius = None if radii is None else radii[0]
            return certify_hdc.run(loaded, inputs.first(first), data, eps=radius, l0=l0, **common)
        if l0 is not None:
            raise InputError(f"{model}: --l0 applies to HDC models only")
        from .._commands.certify import work as certify

        return certify.run(loaded, inputs, data, eps=radii, first=first, **common, **asked)

    to_folder(context, work, out=out, overwrite=overwrite, json=json, junit=junit)


def _open(source: str, is_regressor: bool, **flags: Any) -> Any:
    """Only a file of Brink's can be an HDC model, so no other waits for hdc_jax."""
    from .._formats.store import is_stored, package_of
    from .._models.classifier import load_classifier, load_regressor

    if is_stored(Path(source)):
        from .._models.levels import open_models

        (model,) = open_models([source], **flags)
        if not is_regressor or package_of(model) == "hdc_jax":
            return model
    return (load_regressor if is_regressor else load_classifier)(source, **flags)


def _change(text: str | None) -> dict[str, float] | None:
    if text is None:
        return None
    parts = [part.strip().lower().partition(":") for part in text.split(",")]
    sizes = {kind: size for kind, _, size in parts}
    if len(sizes) < len(parts) or not all(sizes.values()):
        raise InputError(
            f"--change {text}: expected each change once, with a size, as in "
            "brightness:0.2,contrast:0.1"
        )
    values = options.numbers(",".join(sizes.values()), "--change") or ()
    return dict(sorted(zip(sizes, values, strict=True)))
