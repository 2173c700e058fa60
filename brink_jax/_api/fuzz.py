"""`brink_jax.fuzz`, and `brink fuzz`."""

from typing import TYPE_CHECKING, Any

from .._base.blame import name_of
from . import groups
from .command import command
from .groups import DataOptions, FeatureOptions, Gated, ModelOptions, SearchOptions, Seeded
from .options import option

if TYPE_CHECKING:
    from .._results import Outcome


class Options(SearchOptions, FeatureOptions, ModelOptions, DataOptions, Seeded, Gated):
    target: int | None = option(None, "C", "Count only this label as a finding.")
    against: Any = option(
        None, "MODEL2", "Find inputs on which this model and the first disagree.", role="input"
    )
    shrink: bool = option(
        False, None, "Reduce each finding to few changed pixels, or its mildest strength."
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

    Args:
        model: The path of a model, a `black_box`, or a JAX, Flax, Equinox, PyTorch or HDC model.
        data: A path, a name such as "mnist:test", an array, a pair `(x, y)` or a DataFrame.

    Returns:
        `Results`, whose arrays hold each finding as `adversarial`.

    Example:
        >>> results = brink_jax.fuzz("model.onnx", "test.npz", strategy="natural")
        >>> results.table.query("found")
    """
    from .._commands.fuzz import work
    from .._commands.fuzz.features import with_features
    from .._models.classifier import image_size
    from .._models.levels import open_models, second_model, subject_of

    sources = [model] if options.against is None else [model, options.against]
    models, name = open_models(sources, **options.of_model), name_of(data, "the data")
    inputs = options.read(data, fit=image_size(models[0]))
    subject = with_features(subject_of(models[0], inputs, name, options.first), options.features)
    if inputs.y is None and (classes := options.classes()[0]):
        subject = subject.with_classes(classes)
    other = None if options.against is None else second_model(subject, models[1], name)
    fuzzer = work.make_fuzzer(subject, **options.of_search, target=options.target, against=other)
    return work.run(subject, fuzzer, **options.given("seed", "shrink", "batch_size", "fail_under"))
