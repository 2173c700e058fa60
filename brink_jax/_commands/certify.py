"""`brink certify`, for neural networks."""

import dataclasses
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

import zono_jax

from .._data import Dataset
from .._errors import InputError
from .._models.classifier import Classifier
from .._models.levels import labels_of
from .._models.pairing import chance_warnings, pair
from .._results import Outcome
from .._runner import Runner, input_keys
from .certify_report import Verdicts, describe

Clip = tuple[float, float] | None

_METHODS = ("interval", "deepz")
_BATCH_SIZE = 16


def run(
    classifier: Classifier,
    data: Dataset,
    source: object,
    *,
    eps: Sequence[float],
    method: str = "deepz",
    clip: Clip = None,
    seed: int = 0,
    batch_size: int | None = None,
    fail_under: float | None = None,
) -> Outcome:
    """Certifies each input at each eps, and attacks those that stay unproved.

    `source` names the data in messages. Without `clip`, the kind of data decides it.
    """
    _check_request(classifier, eps, method)
    classifier, data = pair(classifier, data, source)
    assert classifier.n_classes is not None
    clip = clip or default_clip(data)
    _check_range(data, clip, source)

    runner = Runner()
    predicted = labels_of(runner, classifier, data.x)
    labels = predicted if data.y is None else data.y
    verdicts = Verdicts.untried(np.unique(eps), labels, predicted)
    job = _Job(runner, classifier, data, clip, batch_size or _BATCH_SIZE)
    try:
        verdicts = job.prove(verdicts, method)
    except zono_jax.UnsupportedOperation as error:
        raise InputError(f"{classifier.notes.source}: cannot be analysed: {error}") from error
    verdicts = job.refute(verdicts, seed)

    warnings = chance_warnings(int(verdicts.correct.sum()), len(data), classifier.n_classes)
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


def _check_request(classifier: Classifier, eps: Sequence[float], method: str) -> None:
    if method not in _METHODS:
        raise InputError(f"--method is one of {', '.join(_METHODS)}, not {method}")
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
    batch_size: int

    def prove(self, verdicts: Verdicts, method: str) -> Verdicts:
        def certify(model: Any, example: Any) -> zono_jax.Certificate:
            result = zono_jax.certify(model, *example, clip=self.clip, method=method)
            return dataclasses.replace(result, margins=result.margins[:0])

        wanted = np.broadcast_to(verdicts.correct[:, None], verdicts.margin.shape)
        margin, overflow = verdicts.margin.copy(), verdicts.overflow.copy()
        if wanted.any():
            found = self._map(certify, self._examples(verdicts, wanted), "certifying")
            margin[wanted] = found.margin
            overflow[wanted] = found.status == zono_jax.Status.OVERFLOW
        # A bound for a region holds in each smaller one.
        margin = np.maximum.accumulate(margin[:, ::-1], axis=1)[:, ::-1]
        return dataclasses.replace(verdicts, margin=margin, overflow=overflow)

    def refute(self, verdicts: Verdicts, seed: int) -> Verdicts:
        def attack(model: Any, example: Any) -> zono_jax.Attack:
            key, query = example
            return zono_jax.attack(key, model, *query, clip=self.clip)

        wanted = verdicts.correct[:, None] & ~verdicts.verified
        if not wanted.any():
            return verdicts
        index, level = np.nonzero(wanted)
        keys = input_keys(seed, len(self.data))[index]
        attacks = self._map(attack, (keys, self._examples(verdicts, wanted)), "attacking")
        after = labels_of(self.runner, self.classifier, attacks.adversarial)
        confirmed = np.flatnonzero(attacks.found & (after >= 0) & (after != verdicts.labels[index]))
        # An input's first counterexample is at its smallest eps, and serves the larger ones too.
        rows = confirmed[np.unique(index[confirmed], return_index=True)[1]]
        return dataclasses.replace(
            verdicts,
            broken=index[rows],
            broken_level=level[rows],
            counterexamples=attacks.adversarial[rows],
            labels_after=after[rows],
        )

    def _examples(self, verdicts: Verdicts, wanted: np.ndarray) -> tuple[np.ndarray, ...]:
        index, level = np.nonzero(wanted)
        eps = verdicts.eps[level].astype(np.float32)
        return as_floats(self.data.x[index]), verdicts.labels[index], eps

    def _map(self, function: Callable[[Any, Any], Any], examples: Any, label: str) -> Any:
        return self.runner.map(
            function, self.classifier, examples, chunk=self.batch_size, label=label
        )
