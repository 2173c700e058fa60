"""`brink boundary`."""

import dataclasses
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

import mimicry_jax
from mimicry_jax import SearchResult, SearchState

from ..._base.blame import refusals
from ..._base.errors import InputError
from ..._formats.data import Dataset
from ..._models.classifier import Classifier
from ..._results import Outcome
from ..._runner import Runner, input_keys
from .plan import Plan
from .report import Naming, outcome, targets_of


@dataclasses.dataclass(frozen=True)
class Photos:
    """The data of `--near`. The `first` start searches, and any may be a rival."""

    data: Dataset
    first: int | None


@dataclasses.dataclass(frozen=True)
class _Searches:
    """`init(generator, classifier, others, example)` starts one for each example of `batch`."""

    init: Callable[..., SearchState]
    batch: tuple[Any, ...]
    others: Any = None
    #: The row of the data that each starts from, if any.
    index: np.ndarray | None = None


def search(
    generator: Any,
    classifier: Classifier,
    plan: Plan,
    *,
    photos: Photos | None = None,
    judge: Classifier | None = None,
    class_names: Sequence[str] | None = None,
    warnings: Sequence[str] = (),
) -> Outcome:
    """A candidate near each photo, or else some for each class."""
    drawn = jax.eval_shape(
        lambda g: g.synthesize(g.map(jnp.zeros(g.z_dim), jnp.int32(0), psi=1.0)), generator
    ).shape
    classifier = _for_images(classifier, drawn)
    known = classifier.n_classes or 0
    if class_names is not None and len(class_names) != known:
        raise InputError(f"--class-names lists {len(class_names)}, and the model has {known}")
    classes, options = plan.classes_of(generator, known), plan.options()
    # Each image of a diffusion model takes billions of operations.
    is_costly = isinstance(generator, mimicry_jax.Diffusion)
    if photos is None:
        budget = {"max_queries": 200} if is_costly else {}
        searches = _from_seeds(plan, classes, budget | options)
    else:
        searches = _from_photos(photos, classifier, plan, classes, options)

    def init(models: Any, example: Any) -> SearchState:
        return searches.init(*models, example)

    models = (generator, classifier, searches.others)
    with refusals():
        first = jax.tree.map(lambda rows: rows[0], searches.batch)
        shape = jax.eval_shape(init, models, first).best.image.shape
    judge = judge and _for_images(judge, shape)
    if judge and judge.n_classes != known:
        raise InputError(f"--judge has {judge.n_classes} classes, and the model {known}")

    # A CPU is as fast on few lanes, and few of them then wait for the slowest search.
    # With one, a draft does not wait for a full image.
    lanes, steps = (1, 1) if is_costly else (10, 16)
    runner = Runner()
    results: SearchResult = runner.lanes(
        init,
        lambda models, state: mimicry_jax.search_step(models[0], models[1], state),
        lambda _, state: mimicry_jax.search_result(state),
        models,
        searches.batch,
        lanes=lanes if jax.default_backend() == "cpu" else 25 * lanes,
        steps=steps,
        label="searching",
    )
    results = _confirmed(results, classifier)
    rule = mimicry_jax.fit_rule(drawn, shape, plan.fit)
    rules = classifier.rules | {"fit": "none" if drawn == shape else f"{drawn} to {shape}: {rule}"}
    summary = {
        "total": len(results.found),
        "found": int(results.found.sum()),
        **jax.jit(mimicry_jax.measures)(results, classes=plan.classes),
        "distinct_images": len({image.tobytes() for image in results.image[results.found]}),
    }
    more = {}
    if judge:
        more["judge_label"] = _labels_of(judge, results.image, plan.fit)
        summary |= _agreement(results, more["judge_label"])
    naming = Naming(class_names or classifier.notes.classes)
    if photos is not None:
        rules |= photos.data.rules
        naming = Naming(photos.data.classes or naming.classes, searches.index, photos.data.names)
    return outcome(results, summary | {"rules": rules} | runner.timing, naming, more, warnings)


def _for_images(classifier: Classifier, offered: tuple[int, ...]) -> Classifier:
    """The classifier on images of its own shape, or of the one offered if it takes a flat row."""
    shape = classifier.input_shape or offered
    return classifier.for_inputs(shape if len(shape) == 3 else offered)


def _from_seeds(plan: Plan, classes: list[int], options: dict[str, Any]) -> _Searches:
    def init(generator: Any, classifier: Classifier, _: None, example: Any) -> SearchState:
        key, origin, target = example
        own = {} if target is None else {"target": target}
        return mimicry_jax.search_init(key, generator, classifier, origin, **options | own)

    origins, targets = plan.pairs(classes)
    return _Searches(init, (input_keys(plan.seed, len(origins)), origins, targets))


def _from_photos(
    photos: Photos, classifier: Classifier, plan: Plan, classes: list[int], options: dict[str, Any]
) -> _Searches:
    def init(generator: Any, classifier: Classifier, others: Any, example: Any) -> SearchState:
        key, photo = example
        return mimicry_jax.near_init(key, generator, classifier, photo, others=others, **options)

    if plan.per_class or plan.coverage or plan.ways > 2:
        raise InputError(
            "--near gives one candidate for each photo, so leave out --per-class, --coverage "
            "and --ways"
        )
    x = photos.data.x
    index = np.arange(len(x))[: photos.first]
    if plan.classes or plan.target is not None:
        origins = [c for c in classes if c != plan.target]
        index = index[np.isin(classifier.labels(x[index]), origins)]
        if not index.size:
            raise InputError(f"--near: the model gives none of the photos a class in {origins}")
    labels = classifier.labels(x) if photos.data.y is None else photos.data.y
    present = set(labels.tolist()) & set(classes)
    has_rivals = len(present) > 1 if plan.target is None else plan.target in present
    keys = input_keys(plan.seed, len(x))[index]
    return _Searches(init, (keys, x[index]), (x, labels) if has_rivals else None, index)


def _confirmed(results: SearchResult, classifier: Classifier) -> SearchResult:
    """With the answers of the model's own runtime, where the search ran an import of it."""
    if not classifier.is_import:
        return results
    images = np.concatenate([results.image[:, None], results.pair], 1)
    logits = classifier.outputs_of(images.reshape(-1, *images.shape[2:]))
    confirm = jax.vmap(lambda result, logits: result.with_answers(jax.nn.softmax(logits)))
    return jax.device_get(jax.jit(confirm)(results, logits.reshape(len(images), 3, -1)))


def _labels_of(judge: Classifier, images: Any, fit: str) -> np.ndarray:
    fitted = jax.vmap(lambda x: mimicry_jax.to_pixels(2 * x - 1, shape=judge.input_shape, fit=fit))
    return judge.labels(np.asarray(jax.jit(fitted)(images)))


def _agreement(results: SearchResult, labels: np.ndarray) -> dict[str, float | None]:
    """The shares of found candidates that have the origin as their label, and a target."""
    shares = {}
    for name, tied in (("origin", results.origin[:, None]), ("target", targets_of(results))):
        agrees = (labels[:, None] == tied).any(1)[results.found]
        shares[f"model_labelled_{name}"] = agrees.mean() if agrees.size else None
    return shares
