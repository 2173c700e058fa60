"""`brink train classifier`."""

import dataclasses
import functools
import math
from pathlib import Path
from typing import Any

import numpy as np
from flax import nnx

import zono_jax
from zono_jax._schedule.training import Trainee

from ..._base.blame import refusals
from ..._base.errors import InputError
from ..._formats.data import Dataset
from ..._formats.data.pixels import as_floats, show
from ..._formats.store import save_model
from ..._formats.store.classifier import ARCHITECTURES
from ..._models.classifier import Classifier
from ..._models.opening import open_classifier
from ..._models.pairing import (
    chance_warnings,
    check_held_out,
    check_labels,
    classes_to_learn,
    pair,
    refuse_tags,
)
from ..._results import Outcome
from ..._runner import Runner
from .fitting import fit
from .plan import Plan
from .trainee import Save, of_classifier

_ROWS_FOR_STATISTICS = 10_000
_ROWS_FOR_CHECK = 256
_ROWS_FOR_A_FINDING = 10


def run(
    data: Dataset,
    source: str,
    out: Path,
    plan: Plan,
    test: tuple[Dataset, str] | None = None,
    start: Classifier | None = None,
    findings: tuple[Dataset, str] | None = None,
) -> Outcome:
    """Trains on `data`, which `source` names in messages, and stores the model at `out`.

    It is a new model, or else the `start` with other weights. `findings` are learnt too.
    """
    for each, name in ((data, source), *filter(None, [test, findings])):
        if each.x.dtype.kind == "U":
            raise InputError(f"{name}: holds texts, which only brink train hdc takes")
    if data.y is None:
        raise InputError(f"{source}: has no labels, which training needs")
    if (plan.shift or plan.mirror) and data.x.ndim != 4:
        raise InputError(f"{source}: holds no images, which --shift and --mirror need")
    if plan.shift and plan.shift >= min(data.x.shape[1:3]):
        raise InputError(f"--shift {plan.shift} would move an image of {source} out of sight")
    if test is not None:
        check_held_out(data, *test)
    runner, warnings, before = Runner(), data.omissions, {}
    plan = dataclasses.replace(plan, batch_size=min(plan.batch_size, len(data)))
    save: Save
    if start is None:
        plan = _settled(plan, data)
        model = _untrained(data, source, plan)
        if test is not None:
            _check_test_data(model, *test)
        trainee, save = Trainee.of(model), save_model
        headline = f"Trained a {type(model).__name__}"
    else:
        model, data = pair(start, data, source)
        test = test and (pair(model, *test)[1], test[1])
        findings = findings and (pair(model, *findings)[1], findings[1])
        trainee, save = of_classifier(model)
        headline = f"Fine-tuned {Path(start.notes.source).name}"
        sample = data.first(_ROWS_FOR_CHECK)
        assert model.n_classes is not None
        warnings += chance_warnings(_correct(model, sample), len(sample), model.n_classes)
        if test is not None:
            before["test_accuracy_before"] = _correct(model, test[0]) / len(test[0])
    taught = data if findings is None else _joined(data, *findings)
    trained, figures = fit(runner, trainee, taught, source, plan)
    save(out, trained)

    summary: dict[str, Any] = {"examples": len(data), "classes": model.n_classes}
    summary |= plan.settings | figures | before
    headline += f" on {len(data):,} examples"
    if test is not None:
        summary["test_accuracy"] = accuracy = _correct(trained, test[0]) / len(test[0])
        headline += f"; it gets {accuracy:.1%} of the test data right"
    if findings is not None:
        mended = _correct(trained, findings[0])
        summary |= {"findings": len(findings[0]), "findings_right": mended}
        headline += f". It gets {mended:,} of the {len(findings[0]):,} findings right"
    rules = data.rules
    if start is not None:
        del summary["architecture"], summary["activation"]
        rules = rules | model.rules
    return Outcome(f"{headline}.", summary | runner.timing | {"rules": rules}, warnings=warnings)


def _joined(data: Dataset, findings: Dataset, source: str) -> Dataset:
    """The data and the findings, which are repeated so that most batches have some."""
    if data.y is None or findings.y is None:
        raise InputError(f"{source}: has no labels, which --findings needs")
    refuse_tags(findings, source)
    if (findings.x.shape[1:], findings.x.dtype) != (data.x.shape[1:], data.x.dtype):
        raise InputError(f"{source}: its inputs are not of the data's shape and type")
    times = math.ceil(len(data) / (_ROWS_FOR_A_FINDING * len(findings)))
    x, y = (
        np.concatenate([data.x, *[findings.x] * times]),
        np.concatenate([data.y, *[findings.y] * times]),
    )
    return Dataset(x, y)


def _correct(model: Any, data: Dataset) -> int:
    return int(np.sum(open_classifier(model).labels(data.x) == data.y))


def _settled(plan: Plan, data: Dataset) -> Plan:
    stride = math.ceil(len(data) / _ROWS_FOR_STATISTICS)
    sample = as_floats(data.x[::stride]).reshape(-1, data.x.shape[-1])
    mean, std = sample.mean(0, np.float64), sample.std(0, np.float64)
    return dataclasses.replace(
        plan,
        architecture=plan.architecture or ("convsmall" if data.x.ndim == 4 else "ffnn"),
        mean=plan.mean or tuple(mean.tolist()),
        std=plan.std or tuple(np.where(std > 1e-6, std, 1).tolist()),
    )


def _untrained(data: Dataset, source: str, plan: Plan) -> Any:
    n_classes = classes_to_learn(data, source)
    init = functools.partial(zono_jax.interval_init, batch_norm=plan.architecture == "cnn7")
    start = {"kernel_init": init} if plan.has_bounds else {}
    with refusals(f"cannot train on {source}: "):
        return ARCHITECTURES[str(plan.architecture)](
            data.x.shape[1:],
            n_classes,
            activation=plan.activation,
            mean=plan.mean,
            std=plan.std,
            rngs=nnx.Rngs(plan.seed),
            **start,
        )


def _check_test_data(model: Any, test: Dataset, source: str) -> None:
    if test.x.shape[1:] != model.shape:
        raise InputError(
            f"{source}: its inputs are {show(test.x.shape[1:])}, but the data's are "
            f"{show(model.shape)}"
        )
    check_labels(test, model.n_classes, source)
