"""`brink certify`, for neural networks."""

import dataclasses
from collections.abc import Sequence

import jax
import numpy as np

import zono_jax

from .._data import Dataset
from .._errors import InputError
from .._models.classifier import Classifier
from .._models.pairing import chance_warnings, pair
from .._models.predicting import has_lost, own_labels, scores_of
from .._results import Outcome
from .._runner import Runner, one_by_one
from .certify_chunks import Attacker, Chunks
from .certify_report import Verdicts, describe
from .decide import Decider, Problem

Clip = tuple[float, float] | None

_METHODS = ("interval", "deepz", "tight", "complete", "attack")
TIMEOUT = 30.0


def run(
    classifier: Classifier,
    data: Dataset,
    source: object,
    *,
    eps: Sequence[float],
    method: str = "deepz",
    timeout: float | None = None,
    clip: Clip = None,
    seed: int = 0,
    batch_size: int | None = None,
    fail_under: float | None = None,
) -> Outcome:
    """Certifies each input at each eps, and attacks those that stay unproved.

    The methods "tight" and "complete" then go on with those that are still open, and
    "attack" proves nothing.
    `source` names the data in messages. Without `clip`, the kind of data decides it.
    """
    _check_request(classifier, eps, method, timeout)
    classifier, data = pair(classifier, data, source)
    assert classifier.n_classes is not None
    clip = clip or default_clip(data)
    _check_range(data, clip, source)

    runner = Runner()
    predicted = own_labels(classifier, scores_of(runner, classifier, data.x))
    labels = predicted if data.y is None else data.y
    verdicts = Verdicts.untried(np.unique(eps), labels, predicted)
    pairs = verdicts.margin.size
    work = Chunks(runner, classifier, as_floats(data.x[0]), clip, pairs, batch_size)
    job = _Job(runner, classifier, data, clip, work)
    try:
        # The attack compiles on another core while the bounds are found.
        with work.attacker(seed) as attacker:
            if method != "attack":
                verdicts = job.prove(verdicts, "interval" if method == "interval" else "deepz")
            verdicts = job.refute(verdicts, attacker)
        if method == "tight":
            verdicts = job.prove(verdicts, method)
        elif method == "complete":
            verdicts = job.branch(verdicts, timeout or TIMEOUT, seed)
    except zono_jax.UnsupportedOperation as error:
        raise InputError(f"{classifier.notes.source}: cannot be analysed: {error}") from error

    warnings = chance_warnings(int(verdicts.correct.sum()), len(data), classifier.n_classes)
    if data.x.ndim == 4 and max(eps) >= 1 and clip == default_clip(data):
        warnings.append(f"--eps is in [0, 1] units: {max(eps):g} levels are {max(eps):g}/255")
    if unbounded := int(verdicts.overflow.any(1).sum()):
        warnings.append(
            f"near {unbounded} inputs the model may overflow, so nothing is proved there"
        )
    rules = data.rules | classifier.rules
    rules["clip"] = (
        "none" if clip is None or np.isinf(clip).all() else f"{clip[0]:g} to {clip[1]:g}"
    )
    if data.y is None:
        rules["labels"] = "the model's own, since the data has none"
    outcome = describe(verdicts, data)
    return dataclasses.replace(
        outcome,
        summary={**outcome.summary, "method": method, **runner.timing, "rules": rules},
        warnings=warnings,
        gate_missed=fail_under is not None and bool(verdicts.verified.mean(0).min() < fail_under),
    )


def as_floats(x: np.ndarray) -> np.ndarray:
    """Pixels in [0, 1]. Floats stay as they are."""
    return x / np.float32(255) if x.dtype == np.uint8 else x


def default_clip(data: Dataset) -> Clip:
    """Pixels lie in [0, 1], and features anywhere."""
    return (0.0, 1.0) if data.x.ndim == 4 else None


def _check_request(
    classifier: Classifier, eps: Sequence[float], method: str, timeout: float | None
) -> None:
    if method not in _METHODS:
        raise InputError(f"--method is one of {', '.join(_METHODS)}, not {method}")
    if timeout is not None and method != "complete":
        raise InputError("--timeout applies to --method complete only")
    if timeout is not None and not timeout > 0:
        raise InputError(f"--timeout must be above 0, but is {timeout:g}")
    if min(eps) < 0:
        raise InputError(f"--eps must not be negative, but is {min(eps):g}")
    if classifier.is_black_box:
        cause = classifier.rules.get("runtime", "").removeprefix("onnxruntime: ")
        raise InputError(
            f"{classifier.notes.source}: {cause or 'it is a black box'}, so nothing can be proved "
            "about it. brink fuzz and brink boundary can test it."
        )


def _check_range(data: Dataset, clip: Clip, source: object) -> None:
    least, most = as_floats(np.array([data.x.min(), data.x.max()]))
    if clip is not None and (least < np.float32(clip[0]) or most > np.float32(clip[1])):
        raise InputError(
            f"{source}: its values run from {least:g} to {most:g}, outside --clip "
            f"{clip[0]:g},{clip[1]:g}"
        )


@dataclasses.dataclass(frozen=True)
class _Job:
    """Each pair of an input and an eps is one example to the runner, so a sweep compiles once."""

    runner: Runner
    classifier: Classifier
    data: Dataset
    clip: Clip
    work: Chunks

    def prove(self, verdicts: Verdicts, method: str) -> Verdicts:
        wanted = verdicts.unknown
        margin, overflow = verdicts.margin.copy(), verdicts.overflow.copy()
        if wanted.any():
            found, status = self.work.margins(self._examples(verdicts, wanted), method)
            # A lead that the dropped head could round away proves nothing.
            is_clear = found > self.classifier.tie_margin
            margin[wanted] = np.where(is_clear, found, np.minimum(found, 0))
            overflow[wanted] = status == zono_jax.Status.OVERFLOW
        return dataclasses.replace(verdicts.with_margins(margin), overflow=overflow)

    def refute(self, verdicts: Verdicts, attacker: Attacker) -> Verdicts:
        wanted = verdicts.unknown
        if not wanted.any():
            return verdicts
        found, points = attacker(np.nonzero(wanted)[0], self._examples(verdicts, wanted))
        return self._confirmed(verdicts, wanted, found, points)

    def branch(self, verdicts: Verdicts, timeout: float, seed: int) -> Verdicts:
        """Branch and bound on each open pair, from the smallest eps up."""
        decider, classes = Decider(), self.classifier.n_classes
        assert classes is not None
        region = self.runner.jit(lambda x, eps: zono_jax.region(x, eps, clip=self.clip))

        def decide(example: tuple[np.ndarray, ...]) -> tuple[float, bool, np.ndarray]:
            x, label, eps = example
            unsafe = zono_jax.misclassified(label, classes)
            limits = unsafe.limits + np.float32(self.classifier.tie_margin)
            parts = region(x, eps), unsafe.coefficients, limits
            problem = Problem(*jax.tree.leaves(parts))
            compiled = decider.compile_seconds
            decision = decider.decide(
                self.classifier,
                [problem],
                timeout=timeout,
                seed=seed,
                accept=lambda _, x, y: bool(has_lost(self.classifier, y[None], label[None])[0]),
            )
            self.runner.seconds += decision.seconds
            self.runner.compile_seconds += decider.compile_seconds - compiled
            found = decision.witness is not None
            return decision.margin, found, x if decision.witness is None else decision.witness

        for level in range(len(verdicts.eps)):
            wanted = verdicts.unknown & (np.arange(len(verdicts.eps)) == level)
            if not wanted.any():
                continue
            examples = self._examples(verdicts, wanted)
            x, margin = examples[0][0], verdicts.margin.copy()
            margin[wanted], found, points = one_by_one(
                self.runner,
                decide,
                examples,
                like=(np.float32(0), False, x),
                model=self.classifier,
                x=x,
                settings=(timeout, seed, self.clip, self.classifier.tie_margin),
                label="branching",
            )
            verdicts = self._confirmed(verdicts.with_margins(margin), wanted, found, points)
        return verdicts

    def _confirmed(
        self, verdicts: Verdicts, wanted: np.ndarray, found: np.ndarray, points: np.ndarray
    ) -> Verdicts:
        """Adds the points that were found, if the model, run again, gives them another label."""
        index, level = np.nonzero(wanted)
        logits = scores_of(self.runner, self.classifier, points)
        after = own_labels(self.classifier, logits)
        kept = found & has_lost(self.classifier, logits, verdicts.labels[index])
        return verdicts.with_counterexamples(index[kept], level[kept], points[kept], after[kept])

    def _examples(self, verdicts: Verdicts, wanted: np.ndarray) -> tuple[np.ndarray, ...]:
        index, level = np.nonzero(wanted)
        eps = verdicts.eps[level].astype(np.float32)
        return as_floats(self.data.x[index]), verdicts.labels[index], eps
