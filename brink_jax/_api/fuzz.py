"""`brink_jax.fuzz`, and `brink fuzz`."""

import dataclasses
from typing import TYPE_CHECKING, Any

from .._base.blame import name_of
from .._base.errors import InputError
from . import groups
from .certify import scorer_and_data
from .command import command
from .groups import (
    ColumnOptions,
    DataOptions,
    FeatureOptions,
    Gated,
    ModelOptions,
    OwnQuestion,
    SearchOptions,
    Seeded,
)
from .options import option

if TYPE_CHECKING:
    from .._results import Outcome


class Options(
    SearchOptions,
    ColumnOptions,
    OwnQuestion,
    FeatureOptions,
    ModelOptions,
    DataOptions,
    Seeded,
    Gated,
):
    target: int | None = option(None, "C", "Count only this label as a finding.")
    against: Any = option(
        None, "MODEL2", "Find inputs on which this model and the first disagree.", role="input"
    )
    swaps: Any = option(
        None,
        "FILE",
        "For text: on each line, between commas, words that may stand for each other.",
        role="input",
    )
    objective: Any = option(
        None,
        None,
        "A JAX function of a mutant's outputs and the original's, which the search raises.",
        has_flag=False,
    )
    shrink: bool = option(
        False,
        None,
        "Reduce each finding to few changed pixels, its mildest strength, or a row's nearest flip.",
    )
    batch_size: int | None = option(
        None, "N", "Inputs fuzzed at once. It changes no finding.", low=1, role="delivery"
    )


@command(
    model=groups.MODEL,
    data=groups.DATA,
    figures=("found", "passed", "median_queries", "median_l0", "mean_l2"),
)
def fuzz(model: Any, data: Any, options: Options) -> "Outcome":
    """Find small mutations that change a classifier's label. No labels are needed.

    With --tolerance, the model is a regressor.

    Args:
        model: The path of a model, a `black_box`, a JAX, Flax, Equinox, PyTorch or HDC model, or a
            function of a list of strings.
        data: A path, a name such as "mnist:test", an array, a pair `(x, y)`, a DataFrame or a
            list of texts.

    Returns:
        `Results`, whose arrays hold each finding as `adversarial`.

    Example:
        >>> results = brink_jax.fuzz("model.onnx", "test.npz", strategy="natural")
        >>> results.table.query("found")
    """
    from .._commands.fuzz import work
    from .._commands.fuzz.features import with_features
    from .._models.classifier import image_size, schema_of
    from .._models.levels import open_models, second_model, subject_of

    asked, name = _asked(options), name_of(data, "the data")
    if options.is_monotone:
        return _in_region(*scorer_and_data(model, data, options), name, options)
    sources = [model] if options.against is None else [model, options.against]
    models = open_models(sources, asked, **options.of_model)
    is_regressor = asked is not None and not asked.is_about_labels
    inputs = options.read(
        data, regression=is_regressor, fit=image_size(models[0]), schema=schema_of(models[0])
    )
    if options.region is not None or options.ignores:
        return _in_region(models[0], inputs, name, options)
    subject = subject_of(models[0], inputs, name, options.first, tags=options.against is None)
    if options.tolerance is not None and len(options.tolerance) not in (1, subject.n_classes):
        raise InputError(
            f"--tolerance takes one value, or one for each of {subject.n_classes} outputs"
        )
    subject = dataclasses.replace(subject, asked=asked or subject.asked)
    subject = with_features(subject, options.features)
    if inputs.y is None and (classes := options.named_classes()[0]):
        subject = subject.with_classes(classes)
    other = None if options.against is None else second_model(subject, models[1], name)
    goal = options.given("target", "objective", "swaps")
    fuzzer = work.make_fuzzer(subject, **options.of_search, **goal, against=other)
    return work.run(subject, fuzzer, **options.given("seed", "shrink", "batch_size", "fail_under"))


def _in_region(model: Any, data: Any, name: str, options: Options) -> "Outcome":
    """The search over the points of named columns, or of the user's own region.

    The eps of that is `max_distance`.
    """
    from .._commands.certify import work
    from .._commands.certify.request import Request
    from .._models.classifier import Classifier

    others = options.of_search | options.given(
        "features", "target", "against", "objective", "swaps"
    )
    others |= {"shrink": True} if options.shrink else {}
    what, used = "a region of your own", "max_distance"
    if options.of_columns:
        what, used = f"--{min(options.of_columns)}", "features"
    if unused := set(others) - {used, "max_queries"}:
        raise InputError(f"{what} has a search of its own, so leave out {min(unused)}")
    if not isinstance(model, Classifier):
        raise InputError("an HDC model is fuzzed in levels, so it takes no region")
    asked = options.given("region", "property", "tolerance", "max_queries")
    asked |= options.given("first", "seed", "batch_size", "fail_under")
    asked |= options.of_columns | options.given("features")
    if not options.of_columns:
        asked["eps"] = (1.0 if options.max_distance is None else options.max_distance,)
    outcome = work.run(model, data, name, Request(method="fuzz", is_search=True, **asked))
    # The same findings, under the names that the fuzzer gives them.
    arrays, summary = outcome.arrays, outcome.summary
    counts = {"found": summary["falsified"], "passed": summary["verified"] + summary["unknown"]}
    findings = {"index": arrays["counterexample_index"], "adversarial": arrays["counterexample"]}
    return dataclasses.replace(
        outcome,
        summary={**summary, **counts},
        columns={**outcome.columns, "found": arrays["falsified"]},
        arrays={**arrays, **findings},
    )


def _asked(options: Options) -> Any:
    """The `spec_jax.Property` that the options give, or None for keeping the label."""
    import spec_jax

    if options.objective is not None and not callable(options.objective):
        raise InputError("objective: expected a function of a mutant's outputs and the original's")
    if options.tolerance is None:
        if not isinstance(options.property, spec_jax.Property | None):
            raise InputError("property: expected an instance of a spec_jax.Property")
        return None if type(options.property) is spec_jax.SameLabel else options.property
    if options.property is not None:
        raise InputError("a tolerance is a property already, so give one of the two")
    return spec_jax.Within(tuple(options.tolerance))
