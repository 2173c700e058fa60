"""The recipe by which a classifier is trained: its loss, its schedules and its optimiser."""

import functools
import math
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from flax import nnx

import zono_jax

from ..._base.errors import InputError
from ..._formats import earlier
from ..._formats.data import Dataset
from ..._formats.data.pixels import as_floats
from ..._runner import Runner, Snapshot, journal
from ..._runner.fingerprint import fingerprint
from ..certify.question import default_clip
from .plan import Plan
from .trainee import Trainee
from .trainer import Trainer

#: The shares of the run between which eps grows from zero: for PGD, and for bounds.
_RAMPS = {False: (0.05, 0.5), True: (0.0, 0.4)}
_PGD_WEIGHT = 0.5
_WARM_UP_WEIGHT = 0.5
_FULL_RATE_INPUTS = 256
_ROWS_FOR_NORMS = 4096
# This leaves convolutions to Eigen, whose gradient in a kernel is up to three times as fast.
_ON_CPUS = {
    "xla_cpu_experimental_ynn_fusion_type": (
        "LIBRARY_FUSION_TYPE_INDIVIDUAL_DOT,LIBRARY_FUSION_TYPE_REDUCE"
    )
}


class _State(NamedTuple):
    step: Any
    weights: Any
    moments: Any
    total: Any
    """The sum of this epoch's losses."""


def fit(
    runner: Runner, trainee: Trainee, data: Dataset, source: str, plan: Plan
) -> tuple[Any, dict[str, Any]]:
    """The trained model, and figures of the run: `loss` is the mean in the last epoch."""
    assert data.y is not None
    batch_size = min(plan.batch_size, len(data))
    per_epoch = len(data) // batch_size
    steps = plan.epochs * per_epoch
    rate = optax.warmup_cosine_decay_schedule(0, plan.learning_rate, steps // 50, steps + 1)
    optimizer = optax.chain(optax.clip_by_global_norm(5.0), optax.adam(rate))
    loss = functools.partial(_loss, trainee, plan, default_clip(data))
    begin, end = _RAMPS[plan.has_bounds]

    # One call a step, since XLA's convolutions for CPUs are three times slower inside a loop.
    def step(state: _State, xs: jax.Array, ys: jax.Array, _: None) -> Any:
        key = jax.random.fold_in(jax.random.key(plan.seed), state.step)
        ramp = jnp.clip(((state.step + 1) / steps - begin) / (end - begin), 0, 1)
        value, gradient = jax.value_and_grad(loss)(state.weights, key, xs, ys, ramp)
        with jax.numpy_dtype_promotion("standard"):  # Optax raises a float to an integer power.
            updates, moments = optimizer.update(gradient, state.moments, state.weights)
        if plan.has_bounds:
            updates = jax.tree.map(_damped, updates, trainee.inputs)
        weights = optax.apply_updates(state.weights, updates)
        total = value.astype(jnp.float32) + jnp.where(state.step % per_epoch, state.total, 0)
        losses = {"loss": value, "gradient": optax.tree.norm(gradient)}
        return _State(state.step + 1, weights, moments, total), losses

    @functools.lru_cache(1)
    def order(epoch: int) -> np.ndarray:
        shuffle = np.random.default_rng(plan.seed)
        for _ in range(epoch):
            shuffle.permutation(len(data))
        rows = shuffle.permutation(len(data))[: per_epoch * batch_size]
        return rows.reshape(per_epoch, -1).astype(np.int32)

    def batch_of(number: int) -> tuple[np.ndarray, None]:
        epoch, place = divmod(number - 1, per_epoch)
        return order(epoch)[place], None

    moments = runner.jit(optimizer.init)(trainee.weights)
    inputs = plan.settings, data.x, data.y, jax.tree.leaves(trainee.weights)
    saved = Snapshot("training", inputs)
    first = _resumed(saved, inputs, _State(np.int32(0), trainee.weights, moments, np.float32(0)))
    is_tuned = jax.default_backend() == "cpu" and jax.__version_info__[:2] == (0, 10)
    trainer = Trainer(
        runner, step, first, (data.x, data.y), batch_size, _ON_CPUS if is_tuned else None
    )
    try:
        trainer.run(steps, batch_of, saved.save)
    except FloatingPointError as error:
        raise InputError(f"{source}: {error}; try a lower --learning-rate") from error
    state = jax.device_get(trainer.state)
    model = trainee.model_of(state.weights)
    if trainee.has_norms:
        model = _with_final_statistics(
            runner, model, data.x[order(0)[: -(-_ROWS_FOR_NORMS // batch_size)]]
        )
    devices = len(trainer.group.devices)
    return model, {"steps": steps, "devices": devices, "loss": float(state.total) / per_epoch}


def _loss(
    trainee: Trainee,
    plan: Plan,
    clip: tuple[float, float] | None,
    weights: Any,
    key: jax.Array,
    xs: jax.Array,
    ys: jax.Array,
    ramp: jax.Array,
) -> jax.Array:
    model = trainee.model_of(weights)
    if trainee.has_norms:
        model = zono_jax.with_batch_statistics(model, xs)
    given = {"steps": plan.pgd_steps, "restarts": plan.pgd_restarts, "share": plan.share}
    options: dict[str, Any] = {name: value for name, value in given.items() if value is not None}
    options["clip"], eps = clip, ramp * (plan.eps or 0)
    if plan.has_bounds and trainee.has_norms:
        options["warm_up"] = _WARM_UP_WEIGHT * (1 - ramp)

    def of_one(key: jax.Array, x: jax.Array, y: jax.Array) -> jax.Array:
        if plan.method == "certified":
            return zono_jax.interval_loss(model, x, y, eps, **options)
        if plan.has_bounds:
            loss = zono_jax.sabr_loss if plan.method == "sabr" else zono_jax.mtl_ibp_loss
            return loss(key, model, x, y, eps, **options)
        plain = optax.softmax_cross_entropy_with_integer_labels(model(x), y)
        if plan.method == "plain":
            return plain
        attacked = zono_jax.adversarial_loss(key, model, x, y, eps, **options)
        return plain + ramp * _PGD_WEIGHT * (attacked - plain)

    return jax.vmap(of_one)(jax.random.split(key, len(xs)), xs, ys).mean()


def _damped(update: jax.Array, inputs: int) -> jax.Array:
    """Adam moves all weights alike, which widens a neuron's interval by its number of inputs."""
    return update * math.sqrt(min(1, _FULL_RATE_INPUTS / inputs))


def _with_final_statistics(runner: Runner, model: Any, batches: np.ndarray) -> Any:
    """Batch norm's statistics under the final weights, as a mean over the batches."""
    measure = runner.jit(
        lambda model, xs: nnx.state(zono_jax.with_batch_statistics(model, xs), nnx.BatchStat)
    )
    measured = [measure(model, as_floats(xs)) for xs in batches]
    nnx.update(model, jax.tree.map(lambda *each: np.mean(each, 0), *measured))
    return model


def _resumed(snapshot: Snapshot, inputs: tuple[Any, ...], first: _State) -> _State:
    """The saved state, in today's form or an earlier one, or else the first."""
    if (book := journal.current()) is None:
        return first
    if (state := snapshot.restore(first)) is not first:
        return state
    if leaves := earlier.training_checkpoint(book.folder, fingerprint(*inputs)):
        return jax.tree.unflatten(jax.tree.structure(first), leaves)
    return _State(*earlier.training_snapshot(Snapshot("training", inputs[:3]).restore, first))
