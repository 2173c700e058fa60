"""`brink_jax.compare`, and `brink compare`."""

from typing import TYPE_CHECKING, Any

from .._base.blame import name_of
from .._base.errors import InputError
from .command import command
from .groups import (
    DATA,
    DataOptions,
    ModelOptions,
    ProofOptions,
    QueryOptions,
    Seeded,
    ToJunit,
)
from .options import Numbers, option

if TYPE_CHECKING:
    from .._results import Outcome


class Options(ProofOptions, QueryOptions, ModelOptions, DataOptions, Seeded, ToJunit):
    eps: Numbers | None = option(
        None, "E", "The region's radius, for images in [0, 1] units.", low=0
    )
    fail_on_regression: bool = option(
        False, None, "Exit with 1 if NEW loses more than it may.", role="delivery"
    )
    max_loss: float = option(
        0.01, "F", "The share of all inputs that NEW may lose.", low=0, high=1, role="delivery"
    )
    max_class_loss: float = option(
        0.05, "F", "The share of a class that NEW may lose.", low=0, high=1, role="delivery"
    )


@command(old="The model to measure against.", new="The model that is to replace it.", data=DATA)
def compare(old: Any, new: Any, data: Any, options: Options) -> "Outcome":
    """Tell which of two classifiers is better and where, and prove where they agree.

    It counts the inputs that each gets right, and with --eps or --features those that it is proved
    on, and those with no finding. The options of a model apply to both.

    Args:
        old: The model to measure against: a path, or the model itself.
        new: The model that is to replace it.
        data: A path, a name such as "mnist:test", an array, a pair `(x, y)` or a DataFrame.

    Returns:
        `Results`, which have `passed` unless there is a regression.

    Example:
        >>> results = brink_jax.compare("released.onnx", "model.onnx", "test.npz", eps=0.01)
        >>> assert results.passed, results
    """
    from spec_jax.comparing import Tolerance

    from .._commands.compare import work
    from .._models.classifier import image_size, schema_of
    from .._models.levels import open_models

    if options.eps is not None and len(options.eps) > 1:
        raise InputError("--eps: brink compare takes one radius")
    models = open_models([old, new], **options.of_model)
    return work.run(
        models,
        options.read(data, fit=image_size(models[0]), schema=schema_of(models[0])),
        name_of(data, "the data"),
        tolerance=Tolerance(options.max_loss, options.max_class_loss),
        **options.given("fail_on_regression", "first", "seed", "max_queries"),
        **options.given("eps", *ProofOptions.declared()),
    )
