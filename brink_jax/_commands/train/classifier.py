"""`brink train classifier`."""

import dataclasses
import functools
import math
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax
from flax import nnx

import zono_jax

from ..._base.errors import InputError
from ..._formats.data import Dataset
from ..._formats.data.pixels import show
from ..._formats.store import save_model
from ..._formats.store.classifier import ARCHITECTURES
from ..._models.levels import labels_of
from ..._models.pairing import check_held_out, check_labels
from ..._results import Outcome
from ..._runner import Runner, Snapshot, progress
from ..certify.work import as_floats, default_clip

_METHODS = ("plain", "pgd", "certified")
#: The shares of the run between which eps and the robust loss's weight grow from zero.
_RAMP = (0.05, 0.5)
_ROBUST_WEIGHT = 0.5
_ROWS_FOR_STATISTICS = 10_000


@dataclasses.dataclass(frozen=True, kw_only=True)
class Plan:
    """What to train, and how. The data decides what is left as None."""

    architecture: str | None = None
    activation: str = "relu"
    method: str = "plain"
    eps: float | None = None
    epochs: int = 10
    batch_size: int = 64
    learning_rate: float = 0.002
    mean: tuple[float, ...] | None = None
    std: tuple[float, ...] | None = None
    seed: int = 0

    def __post_init__(self) -> None:
        if self.architecture is not None and self.architecture not in ARCHITECTURES:
            names = ", ".join(ARCHITECTURES)
            raise InputError(f"--architecture is one of {names}, not {self.architecture}")
        if self.method not in _METHODS:
            raise InputError(f"--method is one of {', '.join(_METHODS)}, not {self.method}")
        if (self.method == "plain") != (self.eps is None):
            raise InputError(
                "--eps goes with --method pgd or certified, and each of those needs it"
            )
        if self.eps is not None and self.eps < 0:
            raise InputError(f"--eps must not be negative, but is {self.eps:g}")
        if not 0 < self.learning_rate < math.inf:
            raise InputError(f"--learning-rate must be positive, not {self.learning_rate:g}")


def run(
    data: Dataset, source: str, out: Path, plan: Plan, test: tuple[Dataset, str] | None = None
) -> Outcome:
    """Trains on `data`, which `source` names in messages, and stores the model at `out`."""
    plan = _settled(plan, data)
    runner, model = Runner(), _untrained(data, source, plan)
    if test is not None:
        _check_test_data(model, data, *test)
    model, loss = _train(runner, model, data, source, plan)

    summary: dict[str, Any] = {"examples": len(data), "classes": model.n_classes}
    summary |= dataclasses.asdict(plan) | {"loss": loss}
    headline = f"Trained a {type(model).__name__} on {len(data):,} examples"
    if test is not None:
        accuracy = float(np.mean(labels_of(runner, model, test[0].x) == test[0].y))
        summary["test_accuracy"] = accuracy
        headline += f"; it gets {accuracy:.1%} of the test data right"
    save_model(out, model)
    return Outcome(f"{headline}.", summary | runner.timing | {"rules": data.rules})


def _settled(plan: Plan, data: Dataset) -> Plan:
    stride = math.ceil(len(data) / _ROWS_FOR_STATISTICS)
    sample = as_floats(data.x[::stride]).reshape(-1, data.x.shape[-1])
    mean, std = sample.mean(0, np.float64), sample.std(0, np.float64)
    return dataclasses.replace(
        plan,
        architecture=plan.architecture or ("convsmall" if data.x.ndim == 4 else "ffnn"),
        batch_size=min(plan.batch_size, len(data)),
        mean=plan.mean or tuple(mean.tolist()),
        std=plan.std or tuple(np.where(std > 1e-6, std, 1).tolist()),
    )


def _untrained(data: Dataset, source: str, plan: Plan) -> Any:
    if data.y is None:
        raise InputError(f"{source}: has no labels, which training needs")
    try:
        return ARCHITECTURES[str(plan.architecture)](
            data.x.shape[1:],
            len(data.classes) if data.classes else int(data.y.max()) + 1,
            activation=plan.activation,
            mean=plan.mean,
            std=plan.std,
            rngs=nnx.Rngs(plan.seed),
        )
    except ValueError as error:
        raise InputError(f"cannot train on {source}: {error}") from error


def _check_test_data(model: Any, data: Dataset, test: Dataset, source: str) -> None:
    check_held_out(data, test, source)
    if test.x.shape[1:] != model.shape:
        raise InputError(
            f"{source}: its inputs are {show(test.x.shape[1:])}, but the data's are "
            f"{show(model.shape)}"
        )
    check_labels(test, model.n_classes, source)


def _train(runner: Runner, model: Any, data: Dataset, source: str, plan: Plan) -> tuple[Any, float]:
    """The trained model, and its mean loss in the last epoch."""
    assert data.y is not None
    per_epoch = len(data) // plan.batch_size
    steps = plan.epochs * per_epoch
    rate = optax.warmup_cosine_decay_schedule(0, plan.learning_rate, steps // 50, steps + 1)
    optimizer = optax.chain(optax.clip_by_global_norm(5.0), optax.adam(rate))
    graph, weights = nnx.split(model)
    loss = functools.partial(_loss, graph, plan, default_clip(data))

    # One call a step, since XLA's convolutions for CPUs are three times slower inside a loop.
    def step(state: Any, xs: jax.Array, ys: jax.Array, index: jax.Array) -> Any:
        weights, moments = state
        key = jax.random.fold_in(jax.random.key(plan.seed), index)
        ramp = jnp.clip(((index + 1) / steps - _RAMP[0]) / (_RAMP[1] - _RAMP[0]), 0, 1)
        value, gradient = jax.value_and_grad(loss)(weights, key, xs, ys, ramp)
        updates, moments = optimizer.update(gradient, moments, weights)
        return (optax.apply_updates(weights, updates), moments), value

    advance, state = runner.jit(step), (weights, runner.jit(optimizer.init)(weights))
    snapshot = Snapshot("training", (dataclasses.asdict(plan), data.x, data.y))
    start, state, total = snapshot.restore((np.int64(0), state, np.float64(0)))
    shuffle = np.random.default_rng(plan.seed)
    with snapshot, progress(steps, "training", initial=int(start)) as bar:
        for epoch in range(plan.epochs):
            order = shuffle.permutation(len(data))[: per_epoch * plan.batch_size]
            for index, batch in enumerate(order.reshape(per_epoch, -1), epoch * per_epoch):
                if index < start:
                    continue
                xs, ys = as_floats(data.x[batch]), data.y[batch]
                state, value = advance(state, xs, ys, np.int32(index))
                total = np.float64(value) + (total if index % per_epoch else 0)
                if not math.isfinite(total):
                    raise InputError(f"{source}: training diverged; try a lower --learning-rate")
                snapshot.offer((np.int64(index + 1), state, total))
                bar.update()
    return nnx.merge(graph, state[0]), float(total) / per_epoch


def _loss(
    graph: Any,
    plan: Plan,
    clip: tuple[float, float] | None,
    weights: Any,
    key: jax.Array,
    xs: jax.Array,
    ys: jax.Array,
    ramp: jax.Array,
) -> jax.Array:
    model = nnx.merge(graph, weights)

    def of_one(key: jax.Array, x: jax.Array, y: jax.Array) -> jax.Array:
        plain = optax.softmax_cross_entropy_with_integer_labels(model(x), y)
        if plan.eps is None:
            return plain
        if plan.method == "pgd":
            robust = zono_jax.adversarial_loss(key, model, x, y, ramp * plan.eps, clip=clip)
        else:
            robust = zono_jax.certified_loss(model, x, y, ramp * plan.eps, clip=clip)
        return plain + ramp * _ROBUST_WEIGHT * (robust - plain)

    return jax.vmap(of_one)(jax.random.split(key, len(xs)), xs, ys).mean()
