"""`brink train hdc`."""

import dataclasses
import functools
import math
from pathlib import Path
from typing import Any

import jax
import numpy as np

import hdc_jax

from ..._base.blame import refusals
from ..._base.errors import InputError
from ..._formats.data import Dataset
from ..._formats.data.series import windows
from ..._formats.store import save_model
from ..._models.answers import labels_of
from ..._models.levels import Subject, feature_range, fitted, sequences, subject_of
from ..._models.pairing import check_held_out, classes_to_learn
from ..._results import Outcome
from ..._runner import Runner, Snapshot, Step, in_steps
from ..._runner.devices import DeviceGroup
from ..._runner.rows import to_host

#: Examples between two chances to save.
CHUNK = 8192
#: The `Clock` of these saves, which are small.
_PATIENCE = 2.5
#: In an alphabet, it stands for the characters that the training data lacks.
_UNKNOWN = "\N{REPLACEMENT CHARACTER}"


@dataclasses.dataclass(frozen=True, kw_only=True)
class Plan:
    """The options of `hdc_jax.init` and `fit`. For a None, the kind of data decides."""

    dim: int = 10_000
    values: str | None = None
    memory: str = "integer"
    encoder: str | None = None
    levels: int = 256
    epochs: int = 0
    weighted: bool = False
    seed: int = 0
    n: int | None = None
    window: int | None = None


def run(
    data: Dataset, source: str, out: Path, plan: Plan, test: tuple[Dataset, str] | None = None
) -> Outcome:
    """Trains on `data`, which `source` names in messages, and stores the model at `out`."""
    plan = _settled(plan, data)
    if plan.encoder == "ngram" and data.x.dtype.kind != "U":
        data = _as_signals(data, source, plan)
    runner, model = Runner(), untrained(data, source, plan)
    if test is not None:
        check_test_data(model, data, *test)
    subject = subject_of(model, data, source)
    model = learn(
        runner, model, subject, subject.levels, data.y, epochs=plan.epochs, weighted=plan.weighted
    )

    summary: dict[str, Any] = {"examples": len(data), "classes": model.n_classes}
    summary |= dataclasses.asdict(plan)
    if model.n is None:
        del summary["n"], summary["window"]
    summary["levels"] = model.levels
    headline = f"Trained an HDC model of {plan.dim:,} dimensions on {len(data):,} examples"
    if test is not None:
        summary["test_accuracy"] = accuracy(runner, subject_of(model, *test))
        headline += f"; it gets {summary['test_accuracy']:.1%} of the test data right"
    save_model(out, model)
    summary |= runner.timing | {"rules": subject.rules}
    return Outcome(f"{headline}.", summary, warnings=data.omissions)


def untrained(data: Dataset, source: str, plan: Plan) -> hdc_jax.Model:
    """A model that fits the data's shape, range and classes."""
    n_classes = classes_to_learn(data, source)
    plan, shape, options = _settled(plan, data), data.x.shape[1:], dict[str, Any]()
    if data.x.dtype.kind == "U":
        shape = (max(map(len, data.x)),)
        options["alphabet"] = "".join(sorted(set("".join(data.x)) | {_UNKNOWN}))
    elif data.x.dtype.kind == "f":
        samples = data.x.reshape(-1, shape[-1]) if plan.encoder == "ngram" else data.x
        options["low"], options["high"] = feature_range(samples, plan.levels)
    assert plan.encoder is not None
    with refusals(f"cannot train on {source}: "):
        return hdc_jax.init(
            jax.random.key(plan.seed),
            shape,
            n_classes,
            dim=plan.dim,
            values=plan.values or "random",
            memory=plan.memory,
            encoder=plan.encoder,
            levels=plan.levels,
            n=plan.n or 1,
            **options,
        )


def check_test_data(model: hdc_jax.Model, data: Dataset, test: Dataset, source: str) -> None:
    """Refuses test data on which the accuracy would mean nothing."""
    check_held_out(data, sequences(model, test, source), source)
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
        learnt = _retrain(runner, hdc_jax.Trainer(**options), subject.model, levels, labels)
    else:
        learnt = _add(runner, subject.model, levels, np.asarray(labels, np.int32))
    return dataclasses.replace(
        learnt, encoder=model.encoder, grid=model.grid, edges=model.edges, shape=model.shape
    )


def _add(
    runner: Runner, model: hdc_jax.Model, levels: np.ndarray, labels: np.ndarray
) -> hdc_jax.Model:
    """The single pass, in chunks of one size. Its sums are exact, so the chunks change nothing."""
    group = DeviceGroup(jax.local_devices()[: len(levels)], 1)
    size = group.size * math.ceil(len(levels) / math.ceil(len(levels) / CHUNK) / group.size)
    fit = jax.jit(functools.partial(_fit_together, group))
    snapshot = Snapshot("training", (to_host(model), levels, labels))
    done, sums = snapshot.restore((np.int64(0), np.asarray(model.accumulators)))
    starts = dict(enumerate(range(done, len(levels), size), int(done) // size + 1))

    def advance(learnt: hdc_jax.Model, number: int) -> Any:
        rows = starts[number] + np.arange(size)
        # A label of -1 leaves out the rows that fill the last chunk.
        ys = np.where(rows < len(levels), labels.take(rows, mode="clip"), np.int32(-1))
        return fit(
            model, np.asarray(learnt.accumulators), levels.take(rows, 0, mode="clip"), ys
        ), {}

    def save(step: Step) -> None:
        if step.number + 1 in starts:
            snapshot.save((np.int64(starts[step.number + 1]), step.state.accumulators))

    first = Step(min(starts) - 1, dataclasses.replace(model, accumulators=sums), {})
    learnt = in_steps(runner, advance, first, max(starts), save, patience=_PATIENCE)
    return jax.device_put(jax.device_get(learnt))


def _fit_together(
    group: DeviceGroup, model: hdc_jax.Model, sums: jax.Array, xs: jax.Array, labels: jax.Array
) -> hdc_jax.Model:
    """The model of `sums` and of these examples, which the group's devices share."""
    trainer = hdc_jax.Trainer()

    def share(model: hdc_jax.Model, examples: tuple[jax.Array, jax.Array]) -> Any:
        return jax.tree.map(lambda leaf: leaf[None], trainer.init(model, *examples)[1])

    states = group.jit(share)(dataclasses.replace(model, accumulators=0 * sums), (xs, labels))
    total = sums + states.accumulators.sum(axis=0, dtype=sums.dtype)
    return trainer.result(model, states._replace(accumulators=total))


def _retrain(
    runner: Runner, trainer: hdc_jax.Trainer, model: hdc_jax.Model, levels: np.ndarray, labels: Any
) -> hdc_jax.Model:
    """Passes whose order matters. A resumed run encodes its inputs again, and does those left."""
    encoded, state = runner.jit(trainer.init)(model, levels, labels)
    snapshot = Snapshot("retraining", (to_host(model), levels, labels, trainer))
    state, step = snapshot.restore(state), jax.jit(trainer.step)
    state = in_steps(
        runner,
        lambda state, _: (step(model, encoded, state), {}),
        Step(int(state.passes), state, {}),
        trainer.epochs + trainer.weighted,
        lambda step: snapshot.save(step.state),
        patience=_PATIENCE,
    )
    return runner.jit(trainer.result)(model, state)


def accuracy(runner: Runner, subject: Subject) -> float:
    """The share of labelled inputs that the model gets right."""
    return float(np.mean(labels_of(runner, subject.model, subject.levels) == subject.data.y))


def _settled(plan: Plan, data: Dataset) -> Plan:
    """The plan, with what it leaves to the data filled in."""
    is_text = data.x.dtype.kind == "U"
    wants_ngrams = is_text or plan.n is not None or plan.window is not None
    encoder = plan.encoder or ("ngram" if wants_ngrams else "record")
    if wants_ngrams and encoder != "ngram":
        raise InputError(f"--encoder {encoder}: text, --n and --window need the encoder ngram")
    if is_text and plan.window is not None:
        raise InputError("--window cuts a time series, and the data is text")
    if encoder == "projection":
        if plan.values is not None:
            raise InputError("--values: the projection encoder has no value memory")
        return dataclasses.replace(plan, encoder=encoder)
    # Features seldom repeat a value exactly, so unrelated value vectors would learn nothing.
    values = plan.values or ("level" if data.x.dtype.kind == "f" else "random")
    n = (plan.n or 3) if encoder == "ngram" else None
    return dataclasses.replace(plan, encoder=encoder, values=values, n=n)


def _as_signals(data: Dataset, source: str, plan: Plan) -> Dataset:
    """The data as `[N, length, channels]`."""
    if data.x.dtype.kind != "f":
        raise InputError(f"{source}: holds images, and n-grams are for text and signals")
    if plan.window is not None:
        data = windows(data, plan.window, source)
    elif data.x.ndim == 2:
        rules = data.rules | {"channels": "one: without --window, each row is a signal"}
        data = dataclasses.replace(data, x=data.x[..., None], rules=rules)
    elif data.x.shape[1] < data.x.shape[2]:
        rules = data.rules | {"channels": "the first axis, which is the shorter"}
        data = dataclasses.replace(data.swapped(), rules=rules)
    if data.x.shape[1] < (plan.n or 1):
        raise InputError(f"{source}: signals of {data.x.shape[1]} samples hold no {plan.n}-gram")
    return data
