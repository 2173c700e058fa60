"""`brink boundary`."""

import dataclasses
import math
from pathlib import Path
from typing import Any

import jax
import numpy as np

import mimicry_jax
from mimicry_jax import SearchResult, Status

from .. import _bundled
from .._errors import InputError
from .._models.classifier import Classifier
from .._models.load import load_model
from .._results import Gallery, Outcome, Plot, Section, Table, Tile, new_plot
from .._runner import Runner, input_keys

_MNIST_SHAPES = ((28, 28, 1), (784,))
_SHOWN = 30


@dataclasses.dataclass(frozen=True, kw_only=True)
class Plan:
    """The flags of the command."""

    per_class: int = 10
    max_queries: int = 15_000
    tolerance: float | None = None
    strategy: str = "project"
    classes: tuple[int, ...] | None = None
    target: int | None = None
    dynamic: bool | None = None
    psi: float = 1.0
    fit: str = "auto"
    seed: int = 0


def load_generator(path: Path | None, classifier: Classifier, model: str) -> mimicry_jax.Generator:
    """The generator at `path`, or the bundled one if the classifier could be one of MNIST."""
    if path is None:
        if classifier.input_shape is None:
            try:
                classifier = classifier.for_inputs(_MNIST_SHAPES[0])
            except InputError as error:
                raise InputError(f"{error}\nPass --generator, unless it takes MNIST.") from error
        if classifier.input_shape not in _MNIST_SHAPES:
            raise InputError(
                f"{model}: takes inputs of {classifier.input_shape}, and the bundled generator "
                "draws MNIST digits; pass --generator"
            )
        path = _bundled.GENERATOR
    generator = load_model(path)
    if not isinstance(generator, mimicry_jax.Generator):
        raise InputError(f"{path}: holds no generator")
    return generator


def search(generator: mimicry_jax.Generator, classifier: Classifier, plan: Plan) -> Outcome:
    """`plan.per_class` candidates for each class that the two models share."""
    drawn = generator.config.shape
    shape = classifier.input_shape or drawn
    classifier = classifier.for_inputs(shape if len(shape) == 3 else drawn)
    origins = np.repeat(_origins(generator, classifier, plan), plan.per_class).astype(np.int32)
    options = _options(plan)

    def init(models: Any, example: Any) -> mimicry_jax.SearchState:
        key, origin = example
        return mimicry_jax.search_init(key, *models, origin, **options)

    keys = input_keys(plan.seed, len(origins))
    try:
        shape = jax.eval_shape(
            init, (generator, classifier), (keys[0], origins[0])
        ).best.image.shape
    except ValueError as error:
        raise InputError(str(error)) from error

    runner = Runner()
    results: SearchResult = runner.lanes(
        init,
        lambda models, state: mimicry_jax.search_step(*models, state),
        lambda _, state: mimicry_jax.search_result(state),
        (generator, classifier),
        (keys, origins),
        # A CPU is as fast on few lanes, and few of them then wait for the slowest search.
        lanes=10 if jax.default_backend() == "cpu" else 256,
        steps=16,
        label="searching",
    )
    figures = jax.jit(mimicry_jax.measures)(results, classes=plan.classes)
    rule = mimicry_jax.fit_rule(drawn, shape, plan.fit)
    rules = classifier.rules | {"fit": "none" if drawn == shape else f"{drawn} to {shape}: {rule}"}
    found = int(results.found.sum())
    summary = {"total": len(origins), "found": found, **figures, "rules": rules, **runner.timing}
    return _outcome(results, summary)


def _origins(generator: mimicry_jax.Generator, classifier: Classifier, plan: Plan) -> list[int]:
    known = classifier.n_classes or 0
    shared = range(min(known, generator.n_classes or known))
    classes = list(plan.classes or shared)
    if not set(classes) <= set(shared):
        raise InputError(f"--classes: the model and the generator share classes 0 to {shared[-1]}")
    if plan.target is not None and plan.target not in classes:
        raise InputError(f"--target {plan.target}: is not one of the classes {classes}")
    if len(classes) < 2:
        raise InputError(f"a boundary lies between two classes, and there is only {classes}")
    return [origin for origin in classes if origin != plan.target]


def _options(plan: Plan) -> dict[str, Any]:
    options = dataclasses.asdict(plan) | {"outputs": "logits"}
    del options["per_class"], options["seed"], options["tolerance"]
    if plan.tolerance is not None or plan.strategy != "project":
        # The paper never stops early.
        options["tolerance"] = plan.tolerance or 0.0
    for name in ("psi", "tolerance"):
        if not math.isfinite(options.get(name, 0)):
            raise InputError(f"--{name} {options[name]}: expected a finite number")
    return options


def _outcome(results: SearchResult, summary: dict[str, Any]) -> Outcome:
    warnings = []
    for status, classes, role in (
        (Status.NO_ORIGIN_SEED, results.origin, "origin"),
        (Status.NO_TARGET_SEED, results.target, "target"),
    ):
        if (failed := results.status == status).any():
            warnings.append(
                f"{failed.sum()} candidates had no usable {role} seed: the model never agreed with "
                f"the generator on the classes {np.unique(classes[failed]).tolist()}. Check that "
                "both know the same data, and --mean, --std, --fit and --max-queries."
            )
    columns = {name: getattr(results, name) for name in ("origin", "target", "found")}
    columns |= {
        "status": [Status(status).name.lower() for status in results.status],
        "distance": results.distance,
        "queries": results.queries,
    }
    return Outcome(
        f"Found {summary['found']} of {summary['total']} boundary inputs, at a median distance of "
        f"{summary['median_boundary_distance']:.2g} from an even split, with "
        f"{summary['mean_queries']:.0f} predictions each.",
        summary,
        columns={"index": np.arange(len(results.found)), **columns},
        arrays=results._asdict(),
        sections=_sections(results),
        images={int(row): results.image[row] for row in np.flatnonzero(results.found)},
        warnings=warnings,
    )


def _sections(results: SearchResult) -> list[Section]:
    rows = []
    for origin in np.unique(results.origin):
        ours = results.origin == origin
        targets = np.unique(results.target[ours & results.found])
        distance, queries = np.median(results.distance[ours]), results.queries[ours].mean()
        rows.append(
            (origin, f"{results.found[ours].sum()} of {ours.sum()}", distance, queries, targets)
        )
    table = Table(
        "By class", ("Origin", "Found", "Median distance", "Mean queries", "Targets"), rows
    )
    found = np.flatnonzero(results.found)
    if not found.size:
        return [table]

    tiles = []
    for row in found[np.unique(np.linspace(0, len(found) - 1, _SHOWN).round().astype(int))]:
        pair = (results.origin[row], results.target[row])
        seeds = results.seed_images[row]
        caption = " or ".join(f"{c} ({results.probabilities[row, c]:.1%})" for c in pair)
        tiles.append(Tile((seeds[0], results.image[row], seeds[1]), f"#{row}: {caption}"))
    gallery = Gallery(
        "Boundary inputs",
        tiles,
        "The origin's seed, the input on the boundary, and the target's seed.",
    )
    figure, axes = new_plot(xlabel="boundary distance", ylabel="share of candidates within it")
    distances = np.sort(np.maximum(results.distance[found], 1e-6))
    axes.step(distances, np.arange(1, len(found) + 1) / len(results.found), where="post")
    axes.set(xscale="log", ylim=(0, 1.02))
    return [gallery, table, Plot("Distance to the boundary", figure)]
