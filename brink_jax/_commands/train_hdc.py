"""`brink train hdc`."""

import dataclasses
import functools
import math
from pathlib import Path
from typing import Any

import jax
import numpy as np

import hdc_jax

from .._data import Dataset
from .._errors import InputError
from .._models.levels import Subject, feature_range, fitted, labels_of, subject_of
from .._models.pairing import check_held_out
from .._results import Outcome
from .._runner import Runner, Snapshot, progress
from .._runner.rows import to_host
from .._store import save_model

#: Examples between two chances to save.
CHUNK = 8192


@dataclasses.dataclass(frozen=True, kw_only=True)
class Plan:
    """The options of `hdc_jax.init` and `fit`. Without `values`, the kind of data decides."""

    dim: int = 10_000
    values: str | None = None
    memory: str = "integer"
    encoder: str = "record"
    levels: int = 256
    epochs: int = 0
    weighted: bool = False
    seed: int = 0


def run(
    data: Dataset, source: str, out: Path, plan: Plan, test: tuple[Dataset, str] | None = None
) -> Outcome:
    """Trains on `data`, which `source` names in messages, and stores the model at `out`."""
    runner, model = Runner(), untrained(data, source, plan)
    if test is not None:
        check_test_data(model, data, *test)
    subject = subject_of(model, data, source)
    model = learn(
        runner, model, subject, subject.levels, data.y, epochs=plan.epochs, weighted=plan.weighted
    )

    summary: dict[str, Any] = {"examples": len(data), "classes": model.n_classes}
    summary |= dataclasses.asdict(plan) | {"values": _values(data, plan)}
    headline = f"Trained an HDC model of {plan.dim:,} dimensions on {len(data):,} examples"
    if test is not None:
        summary["test_accuracy"] = accuracy(runner, subject_of(model, *test))
        headline += f"; it gets {summary['test_accuracy']:.1%} of the test data right"
    save_model(out, model)
    return Outcome(f"{headline}.", summary | runner.timing | {"rules": subject.rules})


def untrained(data: Dataset, source: str, plan: Plan) -> hdc_jax.Model:
    """A model that fits the data's shape, range and classes."""
    if data.y is None:
        raise InputError(f"{source}: has no labels, which training needs")
    if plan.values is not None and plan.encoder == "projection":
        raise InputError("--values: the projection encoder has no value memory")
    low, high = (0.0, 1.0) if data.x.ndim == 4 else feature_range(data.x, plan.levels)
    try:
        return hdc_jax.init(
            jax.random.key(plan.seed),
            data.x.shape[1:],
            len(data.classes) if data.classes else int(data.y.max()) + 1,
            dim=plan.dim,
            values=_values(data, plan) or "random",
            memory=plan.memory,
            encoder=plan.encoder,
            levels=plan.levels,
            low=low,
            high=high,
        )
    except ValueError as error:
        raise InputError(f"cannot train on {source}: {error}") from error


def check_test_data(model: hdc_jax.Model, data: Dataset, test: Dataset, source: str) -> None:
    """Refuses test data on which the accuracy would mean nothing."""
    check_held_out(data, test, source)
    fitted(model, test, source)


def learn(
    runner: Runner,
    model: hdc_jax.Model,
    subject: Subject,
    levels: np.ndarray,
    labels: Any,
    **options: Any,
) -> hdc_jax.Model:
    """`model`, after fitting inputs in the levels of a subject that was made from it."""
    if any(options.values()):
        fit = runner.jit(functools.partial(hdc_jax.fit, **options))
        learnt = fit(subject.model, levels, labels)
    else:
        learnt = _add(runner, subject.model, levels, np.asarray(labels, np.int32))
    return dataclasses.replace(learnt, encoder=model.encoder, grid=model.grid, shape=model.shape)


def _add(
    runner: Runner, model: hdc_jax.Model, levels: np.ndarray, labels: np.ndarray
) -> hdc_jax.Model:
    """The single pass, in chunks of one size. Its sums are exact, so the chunks change nothing."""
    size = math.ceil(len(levels) / math.ceil(len(levels) / CHUNK))
    fit, snapshot = (
        runner.jit(hdc_jax.fit),
        Snapshot("training", (to_host(model), levels, labels, size)),
    )
    done, sums = snapshot.restore((np.int64(0), model.accumulators))
    with snapshot, progress(len(levels), "training", initial=int(done)) as bar:
        for start in range(int(done), len(levels), size):
            rows = np.arange(start, start + size)
            # A label of -1 leaves out the rows that fill the last chunk.
            ys = np.where(rows < len(levels), labels.take(rows, mode="clip"), np.int32(-1))
            xs = levels.take(rows, axis=0, mode="clip")
            learnt = fit(dataclasses.replace(model, accumulators=sums), xs, ys)
            sums = learnt.accumulators
            if start + size < len(levels):
                snapshot.offer((np.int64(start + size), sums))
                bar.update(size)
    return learnt


def accuracy(runner: Runner, subject: Subject) -> float:
    """The share of labelled inputs that the model gets right."""
    return float(np.mean(labels_of(runner, subject.model, subject.levels) == subject.data.y))


def _values(data: Dataset, plan: Plan) -> str | None:
    if plan.encoder == "projection":
        return None
    # Features seldom repeat a value exactly, so unrelated value vectors would learn nothing.
    return plan.values or ("random" if data.x.ndim == 4 else "level")
