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
from .._results import Outcome
from .._runner import Runner, input_keys
from .boundary_report import sections

_MNIST_SHAPES = ((28, 28, 1), (784,))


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


def search(
    generator: mimicry_jax.Generator,
    classifier: Classifier,
    plan: Plan,
    judge: Classifier | None = None,
) -> Outcome:
    """`plan.per_class` candidates for each class that the two models share."""
    drawn = generator.config.shape
    classifier = _for_images(classifier, drawn)
    origins = np.repeat(_origins(generator, classifier, plan), plan.per_class).astype(np.int32)
    options = _options(plan)

    def init(models: Any, example: Any) -> mimicry_jax.SearchState:
        key, origin = example
        return mimicry_jax.search_init(key, models[0], models[1], origin, **options)

    keys = input_keys(plan.seed, len(origins))
    try:
        shape = jax.eval_shape(
            init, (generator, classifier), (keys[0], origins[0])
        ).best.image.shape
    except ValueError as error:
        raise InputError(str(error)) from error

    judge = judge and _for_images(judge, shape)
    if judge and judge.n_classes != classifier.n_classes:
        raise InputError(
            f"--judge has {judge.n_classes} classes, and the model {classifier.n_classes}"
        )

    runner = Runner()
    results: SearchResult = runner.lanes(
        init,
        lambda models, state: mimicry_jax.search_step(models[0], models[1], state),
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
    summary, more = {"total": len(origins), "found": found, **figures}, {}
    if judge:
        more["judge_label"] = labels = runner.map(
            lambda f, x: f(
                mimicry_jax.to_pixels(2 * x - 1, shape=f.input_shape, fit=plan.fit)
            ).argmax(),
            judge,
            results.image,
            chunk=256,
            label="judging",
        )
        for name, classes in (("origin", results.origin), ("target", results.target)):
            agreed = (results.found & (labels == classes)).sum()
            summary[f"model_labelled_{name}"] = agreed / found if found else None
    return _outcome(results, summary | {"rules": rules} | runner.timing, more)


def _for_images(classifier: Classifier, offered: tuple[int, ...]) -> Classifier:
    """The classifier on images of its own shape, or of the one offered if it takes a flat row."""
    shape = classifier.input_shape or offered
    return classifier.for_inputs(shape if len(shape) == 3 else offered)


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
    options: dict[str, Any] = dataclasses.asdict(plan) | {"outputs": "logits"}
    del options["per_class"], options["seed"], options["tolerance"]
    if plan.tolerance is not None or plan.strategy != "project":
        # The paper never stops early.
        options["tolerance"] = plan.tolerance or 0.0
    for name in ("psi", "tolerance"):
        if not math.isfinite(options.get(name, 0)):
            raise InputError(f"--{name} {options[name]}: expected a finite number")
    return options


def _outcome(results: SearchResult, summary: dict[str, Any], more: dict[str, Any]) -> Outcome:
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
        columns={"index": np.arange(len(results.found)), **columns, **more},
        arrays=results._asdict() | more,
        sections=sections(results, summary),
        images={int(row): results.image[row] for row in np.flatnonzero(results.found)},
        warnings=warnings,
    )
