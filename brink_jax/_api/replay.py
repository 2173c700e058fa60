"""`brink_jax.replay`, and `brink replay`."""

from pathlib import Path
from typing import TYPE_CHECKING, Any

from .._base.blame import name_of
from .._base.errors import InputError
from .command import command
from .groups import MODEL, Gated, ModelOptions
from .options import option

if TYPE_CHECKING:
    from .._results import Outcome


class Options(ModelOptions, Gated):
    property: Any = option(
        None, None, "The `spec_jax.Property` of your own that the findings broke.", has_flag=False
    )


@command(
    results="A result folder of brink fuzz, certify, compare or boundary.",
    model=MODEL,
    figures=("reproduced", "passed", "regressed"),
)
def replay(results: Any, model: Any, options: Options) -> "Outcome":
    """Run saved findings, counterexamples or boundary candidates, against a model.

    For --fail-under, a finding or a candidate passes if it no longer reproduces, and the model
    does not get it wrong.

    Args:
        results: The `Results` of `fuzz`, `certify`, `compare` or `boundary`, or their folder.
        model: The path of a model, or the model itself.

    Returns:
        `Results`, whose table says which are `reproduced`.

    Example:
        >>> findings = brink_jax.fuzz("released.onnx", "test.npz")
        >>> assert brink_jax.replay(findings, "model.onnx", fail_under=0.8).passed
    """
    from spec_jax import Monotone

    from .._commands import replay as work
    from .._commands.saved_properties import saved_property
    from .._formats.data.results import read_results
    from .._models.levels import open_models
    from .._models.opening import open_scorer
    from .._results.results import Results

    if isinstance(results, Results):
        path, arrays = Path(name_of(results)), dict(results.arrays)
    elif isinstance(results, str):
        path, arrays = read_results(Path(results))
    else:
        raise InputError(f"{name_of(results)}: expected Results, or their folder, before the model")
    asked = saved_property(path, arrays, options.property)
    if isinstance(asked, Monotone):
        loaded = open_scorer(model, None, **options.of_model)
    else:
        (loaded,) = open_models([model], asked, **options.of_model)
    if asked is not None:
        return work.run_property(path, arrays, loaded, asked, options.fail_under)
    return work.run(path, arrays, loaded, fail_under=options.fail_under)
