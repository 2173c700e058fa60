"""`brink_jax.certify`, and `brink certify`."""

from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

from .._base.blame import name_of
from .._base.errors import InputError
from .command import command
from .groups import (
    DATA,
    MODEL,
    ColumnOptions,
    DataOptions,
    Gated,
    ModelOptions,
    OwnQuestion,
    ProofOptions,
    Seeded,
)
from .options import Numbers, numbers, option, positive, seconds, text
from .options import Options as Group

if TYPE_CHECKING:
    from .._results import Outcome


def _change(given: Any) -> dict[str, float | None]:
    if not isinstance(given, Mapping):
        parts = [part.strip().partition(":") for part in text(given).lower().split(",")]
        given = {kind: size or None for kind, _, size in parts}
        if len(given) < len(parts):
            raise ValueError("expected each change once, as in brightness:0.2,contrast:0.1")
    return {
        kind: None if given[kind] is None else numbers(given[kind])[0] for kind in sorted(given)
    }


class SamplingOptions(Group):
    """Of --method sample and --method smooth."""

    confidence: float | None = option(
        None, "C", "With which each verdict of likely holds; by default 0.999."
    )
    share: float | None = option(
        None, "F", "For --method sample: the share of the region that may be lost; by default 0.01."
    )
    sigma: float | None = option(
        None,
        "S",
        "For --method smooth: the noise; by default half of --eps, or 0.25 for images.",
        parse=positive,
    )
    denoiser: Any = option(
        None,
        "MODEL",
        "For --method smooth: a diffusion model, such as hf://google/ddpm-cifar10-32.",
        role="input",
    )
    accept_likely: bool = option(
        False, None, "Let a verdict of likely pass --fail-under and --junit.", role="delivery"
    )


class Options(
    ProofOptions,
    SamplingOptions,
    ColumnOptions,
    OwnQuestion,
    ModelOptions,
    DataOptions,
    Seeded,
    Gated,
):
    eps: Numbers | None = option(
        None,
        "E[,E..]",
        "The radius, for images in [0, 1] units like 2/255. Several make a sweep.",
        low=0,
        repeats=True,
    )
    change: dict[str, float | None] | None = option(
        None,
        "brightness:B,contrast:C",
        "For images: brightness, contrast or both may change by up to this share, such as 0.2. "
        "--method sample also takes natural, its default, and the natural changes of brink fuzz.",
        parse=_change,
    )
    everywhere: bool = option(
        False, None, "Ask about the columns in all rows that the features' ranges allow."
    )
    l0: int | None = option(None, "K", "For an HDC model: how many entries may change.", low=0)
    timeout: float | None = option(
        None,
        "S",
        "Seconds for --everywhere, and in --method complete for each input and eps; by default 30.",
        parse=seconds,
    )
    max_queries: int | None = option(
        None,
        "N",
        "The most predictions for each input: by default 1,000 for --method fuzz, and 100,000 for "
        "sample and smooth.",
        low=1,
        high=10**7,
    )
    batch_size: int | None = option(
        None, "N", "Inputs analysed at once; by default up to 128.", low=1, role="delivery"
    )


@command(
    model=MODEL,
    data=DATA,
    figures=(
        "share_verified",
        "share_falsified",
        "correct",
        "verified",
        "likely",
        "falsified",
        "unknown",
        "furthest_move",
        "samples",
    ),
)
def certify(model: Any, data: Any, options: Options) -> "Outcome":
    """Prove that a classifier keeps its label near each input, or find an input where it does not.

    Without labels, the label to keep is the model's own. With --tolerance, the model is a
    regressor.

    Args:
        model: The path of a model, or a JAX, Flax, Equinox, PyTorch or HDC model itself.
        data: A path, a name such as "mnist:test", an array, a pair `(x, y)` or a DataFrame.

    Returns:
        `Results`, whose table has the verdict of each input.

    Example:
        >>> results = brink_jax.certify("model.onnx", "test.npz", eps=2 / 255, fail_under=0.9)
        >>> assert results.passed, results
    """
    from .._models.adapted import SeveralLabels

    try:
        return _certify(model, data, options, "given" if options.outputs == "mask" else None)
    except SeveralLabels:
        if (
            options.outputs
            or options.threshold is not None
            or options.property
            or options.is_monotone
        ):
            raise
    return _certify(model, data, options, "found")


def _certify(model: Any, data: Any, options: Options, mask: str | None) -> "Outcome":
    """With a `mask`, the model has scores for each pixel, which are opened as a regressor's."""
    from .._formats.store import package_of
    from .._models.classifier import image_size, schema_of

    if mask and options.threshold is not None:
        raise InputError("for a yes or a no at each pixel, give --outputs tags with --threshold")
    flags = options.of_model | ({"outputs": None} if mask else {})
    is_about_values = mask is not None or not getattr(options.property, "is_about_labels", True)
    is_regressor = options.tolerance is not None or is_about_values
    if is_regressor and options.class_names is not None:
        raise InputError("the question is about the model's values, which have no --class-names")
    asked = options.given(*ProofOptions.declared(), *OwnQuestion.declared())
    asked |= options.given("change", "timeout", "max_queries", "batch_size")
    asked |= options.of_columns | ({"everywhere": True} if options.everywhere else {})
    sampling = options.given(*SamplingOptions.declared())
    asked |= {name: value for name, value in sampling.items() if value is not False}
    if options.method == "smooth":
        asked.setdefault("norm", "l2")
    elif options.norm == "linf":
        del asked["norm"]
    its_name, source = name_of(model, "the model"), name_of(data, "the data")
    if options.is_monotone:
        loaded, inputs = scorer_and_data(model, data, options)
    else:
        loaded = _open(model, is_regressor, flags)
        # A photo is cropped to the model's size only on request: a proof is about its pixels.
        fit, keep_floats = image_size(loaded), package_of(loaded) != "hdc_jax"
        inputs = options.read(
            data,
            regression=is_regressor,
            fit=fit,
            may_crop=False,
            keep_floats=keep_floats,
            schema=schema_of(loaded),
        )
    common: dict[str, Any] = {"seed": options.seed, "fail_under": options.fail_under}
    if package_of(loaded) == "hdc_jax":
        from .._commands.certify import hdc

        asked |= options.given("outputs") if mask else {}
        for name in asked:
            flag = options.declared()[name].spelling
            raise InputError(f"{its_name}: {flag} does not apply to an HDC model")
        if options.eps is not None and len(options.eps) > 1:
            raise InputError(f"{its_name}: an HDC model takes one --eps at a time")
        eps, some = None if options.eps is None else options.eps[0], inputs.first(options.first)
        return hdc.run(loaded, some, source, eps=eps, l0=options.l0, **common)
    if options.l0 is not None:
        raise InputError(f"{its_name}: --l0 applies to HDC models only")
    from .._commands.certify import work
    from .._commands.certify.request import Request

    asked |= options.given("eps", "first")
    if options.denoiser is not None and options.method == "smooth":
        asked["denoiser"] = _open_denoiser(options.denoiser)
    return work.run(loaded, inputs, source, Request(**common, **asked, mask=mask))


def scorer_and_data(model: Any, data: Any, options: Any) -> tuple[Any, Any]:
    """For a monotone score: a classifier or a regressor, and data whose labels are set aside."""
    from .._models.classifier import schema_of
    from .._models.opening import open_scorer

    scorer = open_scorer(model, None, **options.of_model)
    inputs = options.read(data, regression=True, schema=schema_of(scorer))
    if scorer.input_shape is None:  # Only a run shows what it returns.
        scorer = open_scorer(model, inputs.x.shape[1:], **options.of_model)
    return scorer, inputs


def _open_denoiser(given: Any) -> Any:
    import mimicry_jax

    from .._formats.diffusers import load_diffusion

    if not isinstance(given, str | mimicry_jax.Diffusion):
        raise InputError("--denoiser takes a diffusion model, its folder, or hf://OWNER/NAME")
    return load_diffusion(given) if isinstance(given, str) else given


def _open(model: Any, is_regressor: bool, flags: dict[str, Any]) -> Any:
    """Only a model that may be an HDC model waits for hdc_jax."""
    from .._formats.store import is_stored, package_of
    from .._models.opening import load_regressor, open_classifier

    if is_stored(Path(model)) if isinstance(model, str) else package_of(model) == "hdc_jax":
        from .._models.levels import open_models

        (opened,) = open_models([model], **flags)
        if not is_regressor or package_of(opened) == "hdc_jax":
            return opened
    return (load_regressor if is_regressor else open_classifier)(model, **flags)
