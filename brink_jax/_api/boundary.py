"""`brink_jax.boundary`, and `brink boundary`."""

import dataclasses
from typing import TYPE_CHECKING, Any

from .._base.blame import name_of
from .._base.errors import InputError
from .command import command
from .groups import MODEL, DataOptions, ModelOptions, Seeded, ToFolder
from .options import Integers, integers, option

if TYPE_CHECKING:
    from .._results import Outcome


def _classes(given: Any) -> Integers:
    return tuple(sorted(set(integers(given))))


class Options(ModelOptions, DataOptions, Seeded, ToFolder):
    generator: Any = option(
        None,
        "G",
        "mnist (the default) or cifar10, which are ours; a StyleGAN's file; a diffusion model, as "
        "a folder or hf://OWNER/NAME; or your own in JAX or PyTorch, as module:name.",
        role="input",
    )
    near: Any = option(None, "DATA", "Seek the boundary nearest to each image.", role="input")
    per_class: int | None = option(None, "N", "Candidates a class; by default 10.", low=1)
    max_queries: int | None = option(
        None,
        "N",
        "Predictions a candidate; by default 15,000, 200 with a diffusion model, 60 with --near.",
        low=2,
        high=2**31 - 1,
    )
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
    """Generate inputs on which a classifier is undecided (Mimicry).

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
    from .._commands.boundary.generators import open_generator
    from .._commands.boundary.plan import Plan
    from .._models.classifier import image_size
    from .._models.feeding import for_images
    from .._models.opening import open_classifier
    from .._models.pairing import pair

    plan = Plan(**options.given(*(field.name for field in dataclasses.fields(Plan))))
    classifier = open_classifier(model, **options.of_model)
    judge = None if options.judge is None else open_classifier(options.judge)
    photos = None
    if options.near is not None:
        source = name_of(options.near, "the data")
        data = options.read(options.near, "near", fit=image_size(classifier))
        if data.x.ndim != 4:
            raise InputError(f"{source}: holds no images, which --near needs")
        classifier, data = pair(classifier, data, source)
        photos = work.Photos(data, options.first)
    elif stray := options.given(*DataOptions.declared()).keys() - {"class_names"}:
        raise InputError(f"--{min(stray).replace('_', '-')} is about the data of --near")
    classifier = for_images(classifier)
    generator, warnings = open_generator(options.generator, classifier, name_of(model, "the model"))
    return work.search(
        generator,
        classifier,
        plan,
        photos=photos,
        judge=judge,
        class_names=options.named_classes()[0],
        warnings=warnings,
    )
