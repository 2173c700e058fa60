"""`brink boundary`."""

import dataclasses
import math
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

import mimicry_jax
from mimicry_jax import SearchResult, Status

from ..._base.errors import InputError
from ..._models.classifier import Classifier
from ..._results import Outcome
from ..._runner import Runner, input_keys
from .report import sections, targets_of

#: Queries without progress, for each target, after which a search that may draws new seeds.
_PATIENCE = 3


@dataclasses.dataclass(frozen=True, kw_only=True)
class Plan:
    """The flags of the command."""

    per_class: int = 10
    max_queries: int = 15_000
    tolerance: float | None = None
    strategy: str = "project"
    ways: int = 2
    coverage: bool = False
    classes: tuple[int, ...] | None = None
    target: int | None = None
    dynamic: bool | None = None
    psi: float = 1.0
    fit: str = "auto"
    seed: int = 0


def search(
    generator: Any,
    classifier: Classifier,
    plan: Plan,
    judge: Classifier | None = None,
    warnings: Sequence[str] = (),
) -> Outcome:
    """`plan.per_class` candidates for each class that the two models share."""
    drawn = jax.eval_shape(
        lambda g: g.synthesize(g.map(jnp.zeros(g.z_dim), jnp.int32(0), psi=1.0)), generator
    ).shape
    classifier = _for_images(classifier, drawn)
    classes = _classes(generator, classifier, plan)
    tested = [origin for origin in classes if origin != plan.target]
    origins = np.repeat(tested, plan.per_class).astype(np.int32)
    batch = (input_keys(plan.seed, len(origins)), origins, _targets(classes, plan))
    options = _options(plan)

    def init(models: Any, example: Any) -> mimicry_jax.SearchState:
        key, origin, target = example
        target = plan.target if target is None else target
        return mimicry_jax.search_init(key, models[0], models[1], origin, target=target, **options)

    try:
        first = jax.tree.map(lambda rows: rows[0], batch)
        shape = jax.eval_shape(init, (generator, classifier), first).best.image.shape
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
        batch,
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
    summary["distinct_images"] = len({image.tobytes() for image in results.image[results.found]})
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
        for name, tied in (("origin", results.origin[:, None]), ("target", targets_of(results))):
            agreed = (results.found & (labels[:, None] == tied).any(1)).sum()
            summary[f"model_labelled_{name}"] = agreed / found if found else None
    return _outcome(results, summary | {"rules": rules} | runner.timing, more, warnings)


def _for_images(classifier: Classifier, offered: tuple[int, ...]) -> Classifier:
    """The classifier on images of its own shape, or of the one offered if it takes a flat row."""
    shape = classifier.input_shape or offered
    return classifier.for_inputs(shape if len(shape) == 3 else offered)


def _classes(generator: Any, classifier: Classifier, plan: Plan) -> list[int]:
    known = classifier.n_classes or 0
    shared = range(min(known, generator.n_classes or known))
    classes = list(plan.classes or shared)
    if not set(classes) <= set(shared):
        raise InputError(f"--classes: the model and the generator share classes 0 to {shared[-1]}")
    if plan.target is not None and plan.target not in classes:
        raise InputError(f"--target {plan.target}: is not one of the classes {classes}")
    if len(classes) < 2:
        raise InputError(f"a boundary lies between two classes, and there is only {classes}")
    if len(classes) < plan.ways:
        raise InputError(f"--ways {plan.ways}: there are only the classes {classes}")
    if plan.target is not None and (plan.coverage or plan.ways > 2):
        raise InputError("--target is one class; with --coverage or --ways, choose by --classes")
    return classes


def _targets(classes: list[int], plan: Plan) -> np.ndarray | None:
    """With --coverage, each candidate's: an origin's rivals in turn, in a random order."""
    if not plan.coverage:
        return None
    if plan.dynamic:
        raise InputError("--coverage gives each candidate its target, so leave out --dynamic")
    source = np.random.default_rng(plan.seed % 2**32)
    shape = (plan.per_class,) if plan.ways == 2 else (plan.per_class, plan.ways - 1)
    rivals = (source.permutation(np.setdiff1d(classes, origin)) for origin in classes)
    return np.concatenate([np.resize(order, shape) for order in rivals]).astype(np.int32)


def _options(plan: Plan) -> dict[str, Any]:
    options: dict[str, Any] = dataclasses.asdict(plan) | {"outputs": "logits"}
    for name in ("per_class", "seed", "tolerance", "coverage", "target"):
        del options[name]
    if plan.coverage or plan.ways > 2:
        # Most seeds have no such boundary between them. The paper's strategies need generations.
        options["patience"] = _PATIENCE * (plan.ways - 1) if plan.strategy == "project" else 1000
    if plan.tolerance is not None or plan.strategy != "project":
        # The paper never stops early.
        options["tolerance"] = plan.tolerance or 0.0
    for name in ("psi", "tolerance"):
        if not math.isfinite(options.get(name, 0)):
            raise InputError(f"--{name} {options[name]}: expected a finite number")
    return options


def _outcome(
    results: SearchResult, summary: dict[str, Any], more: dict[str, Any], doubts: Sequence[str]
) -> Outcome:
    warnings, targets = list(doubts), targets_of(results)
    for status, classes, role in (
        (Status.NO_ORIGIN_SEED, results.origin, "origin"),
        (Status.NO_TARGET_SEED, results.target, "target"),
    ):
        if (failed := results.status == status).any():
            which = "the" if classes.ndim == 1 else "one of the"
            warnings.append(
                f"{failed.sum()} candidates had no usable {role} seed: the model never agreed with "
                f"the generator on {which} classes {np.unique(classes[failed]).tolist()}. Check "
                "that both know the same data, and --mean, --std, --fit and --max-queries."
            )
    arrays = results._asdict() | {"target": targets[:, 0]} | more
    columns = {name: arrays[name] for name in ("origin", "target", "found")}
    split = "an even split"
    if targets.shape[1] > 1:
        arrays["targets"], columns["targets"] = targets, [" ".join(map(str, t)) for t in targets]
        split += f" among {1 + targets.shape[1]} classes"
    columns |= {
        "status": [Status(status).name.lower() for status in results.status],
        "distance": results.distance,
        "queries": results.queries,
    }
    return Outcome(
        f"Found {summary['found']} of {summary['total']} boundary inputs, at a median distance of "
        f"{summary['median_boundary_distance']:.2g} from {split}, with "
        f"{summary['mean_queries']:.0f} predictions each.",
        summary,
        columns={"index": np.arange(len(results.found)), **columns, **more},
        arrays=arrays,
        sections=sections(results, summary),
        images={int(row): results.image[row] for row in np.flatnonzero(results.found)},
        warnings=warnings,
    )
