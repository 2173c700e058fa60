"""`brink_jax.boundary`, and `brink boundary`."""

import dataclasses
from typing import TYPE_CHECKING, Any

from .._base.blame import name_of
from .command import command
from .groups import MODEL, ModelOptions, Seeded, ToFolder
from .options import Integers, integers, option

if TYPE_CHECKING:
    from .._results import Outcome


def _classes(given: Any) -> Integers:
    return tuple(sorted(set(integers(given))))


class Options(ModelOptions, Seeded, ToFolder):
    generator: Any = option(
        None,
        "mnist|cifar10|FILE|module:name",
        "One of ours, a StyleGAN's file, or your own in JAX or PyTorch; by default mnist.",
        role="input",
    )
    per_class: int = option(10, "N", "Candidates a class.", low=1)
    max_queries: int = option(15_000, "N", "Predictions a candidate.", low=2, high=2**31 - 1)
    tolerance: float | None = option(
        None, "D", "Stop at this distance; by default 0.0005, and in the paper 0.", low=0
    )
    strategy: str = option(
        "project",
        "project|paper|balance",
        "Ours; the paper's settings; or those without the novelty objective.",
    )
    ways: int = option(2, "K", "Seek boundaries where K classes tie.", low=2)
    coverage: bool = option(False, None, "Spread each class's candidates over all its rivals.")
    classes: Integers | None = option(
        None, "C,C..", "The only origins and targets.", parse=_classes
    )
    target: int | None = option(None, "C", "Seek the boundary with this class.", low=0)
    dynamic: bool | None = option(
        None, None, "May the target change? By default, without --target.", flag="--dynamic/--fixed"
    )
    psi: float = option(1.0, "P", "Below 1, seeds are more typical and less varied.")
    fit: str = option("auto", "auto|crop|resize", "How images get the model's size.")
    judge: Any = option(
        None, "MODEL", "A second classifier, which labels the candidates.", role="input"
    )


@command(model=MODEL, figures=("escape_ratio", "label_coverage", "distinct_images"))
def boundary(model: Any, options: Options) -> "Outcome":
    """Generate realistic inputs on which a classifier is undecided (Mimicry).

    Args:
        model: The path of a model, a `black_box`, or a JAX, Flax, Equinox or PyTorch model.

    Returns:
        `Results`, whose arrays hold each candidate as `image`.

    Example:
        >>> results = brink_jax.boundary("model.onnx", classes=(3, 8), per_class=2)
        >>> results.arrays["image"].shape
        (4, 28, 28, 1)
    """
    from .._commands.boundary import work
    from .._commands.boundary.generators import load_generator
    from .._models.opening import open_classifier

    plan = work.Plan(**options.given(*(field.name for field in dataclasses.fields(work.Plan))))
    classifier = open_classifier(model, **options.of_model)
    judge = None if options.judge is None else open_classifier(options.judge)
    generator, warnings = load_generator(options.generator, classifier, name_of(model, "the model"))
    return work.search(generator, classifier, plan, judge, warnings)
