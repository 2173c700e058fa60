"""The recipe by which a classifier is trained: its loss, its schedules and its optimiser."""

import dataclasses
import functools
import math
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from flax import nnx

from zono_jax._api.losses import adversarial_loss, interval_loss, mtl_ibp_loss, sabr_loss
from zono_jax._training.augmenting import augmented
from zono_jax._training.batch_norm import with_batch_statistics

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


@dataclasses.dataclass(frozen=True, kw_only=True)
class Recipe:
    """`method` is plain, pgd, certified, sabr or mtl-ibp. Its loss decides what is left as None."""

    method: str = "plain"
    eps: float | None = None
    epochs: int = 10
    batch_size: int = 64
    learning_rate: float = 0.002
    seed: int = 0
    pgd_steps: int | None = None
    pgd_restarts: int | None = None
    share: float | None = None
    shift: int = 0
    mirror: bool = False

    @property
    def has_bounds(self) -> bool:
        """Whether the loss propagates intervals."""
        return self.method not in ("plain", "pgd")


@dataclasses.dataclass(frozen=True)
class Trainee:
    """A model, apart from its weights.

    Attributes:
        weights: What training changes.
        inputs: For each of those, how many inputs a neuron reads through it.
        model_of: The function from one input to logits that has the given weights.
        has_norms: Whether it is an NNX model with batch norm.
    """

    weights: Any
    inputs: Any
    model_of: Callable[[Any], Any]
    has_norms: bool = False

    @classmethod
    def of(cls, model: nnx.Module) -> "Trainee":
        """For a model whose kernels have their outputs last."""
        graph, weights, *statistics = nnx.split(model, nnx.Param, nnx.BatchStat)
        inputs = jax.tree.map(lambda weight: math.prod(weight.shape[:-1]), weights)
        return cls(weights, inputs, lambda w: nnx.merge(graph, w, *statistics), any(statistics))


class State(NamedTuple):
    step: Any
    weights: Any
    moments: Any
    total: Any
    """The sum of this epoch's losses."""


class Training:
    """A run on `count` examples, whose values lie within `clip`.

    Call `step` once for each batch, since XLA's convolutions for CPUs are three times slower
    inside a loop, and compile it with `compiler_options`.
    """

    def __init__(
        self, recipe: Recipe, trainee: Trainee, count: int, clip: tuple[float, float] | None
    ) -> None:
        self._recipe, self._trainee, self._count, self._clip = recipe, trainee, count, clip
        self.batch_size = min(recipe.batch_size, count)
        self._per_epoch = count // self.batch_size
        self.steps = steps = recipe.epochs * self._per_epoch
        rate = optax.warmup_cosine_decay_schedule(0, recipe.learning_rate, steps // 50, steps + 1)
        self._optimizer = optax.chain(optax.clip_by_global_norm(5.0), optax.adam(rate))
        self._order = functools.lru_cache(1)(self._shuffled)
        is_tuned = jax.default_backend() == "cpu" and jax.__version_info__[:2] == (0, 10)
        self.compiler_options = _ON_CPUS if is_tuned else None

    def init(self) -> State:
        weights = self._trainee.weights
        return State(np.int32(0), weights, jax.jit(self._optimizer.init)(weights), np.float32(0))

    def rows(self, number: int) -> np.ndarray:
        """Those of a step's batch, from its number alone, so that a resumed run agrees."""
        epoch, place = divmod(number - 1, self._per_epoch)
        return self._order(epoch)[place]

    def step(self, state: State, xs: jax.Array, ys: jax.Array) -> tuple[State, dict[str, Any]]:
        """The next state, and what is not finite if the training has diverged."""
        recipe, (begin, end) = self._recipe, _RAMPS[self._recipe.has_bounds]
        key = jax.random.fold_in(jax.random.key(recipe.seed), state.step)
        if recipe.shift or recipe.mirror:
            changed = functools.partial(augmented, shift=recipe.shift, mirror=recipe.mirror)
            key, changing = jax.random.split(key)
            xs = jax.vmap(changed)(jax.random.split(changing, len(xs)), xs)
        ramp = jnp.clip(((state.step + 1) / self.steps - begin) / (end - begin), 0, 1)
        value, gradient = jax.value_and_grad(self._loss)(state.weights, key, xs, ys, ramp)
        with jax.numpy_dtype_promotion("standard"):  # Optax raises a float to an integer power.
            updates, moments = self._optimizer.update(gradient, state.moments, state.weights)
        if recipe.has_bounds:
            updates = jax.tree.map(_damped, updates, self._trainee.inputs)
        weights = optax.apply_updates(state.weights, updates)
        total = value.astype(jnp.float32) + jnp.where(state.step % self._per_epoch, state.total, 0)
        losses = {"loss": value, "gradient": optax.tree.norm(gradient)}
        return State(state.step + 1, weights, moments, total), losses

    def result(self, state: State, inputs_at: Callable[[np.ndarray], Any]) -> tuple[Any, float]:
        """The model, and the mean loss of the last epoch.

        Batch norm gets its statistics under the final weights, as a mean over some batches.
        """
        model = self._trainee.model_of(state.weights)
        if self._trainee.has_norms:
            measure = jax.jit(lambda f, xs: nnx.state(with_batch_statistics(f, xs), nnx.BatchStat))
            batches = self._order(0)[: -(-_ROWS_FOR_NORMS // self.batch_size)]
            measured = [measure(model, inputs_at(rows)) for rows in batches]
            nnx.update(model, jax.tree.map(lambda *each: np.mean(each, 0), *measured))
        return model, float(state.total) / self._per_epoch

    def _shuffled(self, epoch: int) -> np.ndarray:
        shuffle = np.random.default_rng(self._recipe.seed)
        for _ in range(epoch):
            shuffle.permutation(self._count)
        rows = shuffle.permutation(self._count)[: self._per_epoch * self.batch_size]
        return rows.reshape(self._per_epoch, -1).astype(np.int32)

    def _loss(self, weights: Any, key: Any, xs: Any, ys: Any, ramp: jax.Array) -> jax.Array:
        recipe, model = self._recipe, self._trainee.model_of(weights)
        if self._trainee.has_norms:
            model = with_batch_statistics(model, xs)
        given = {"steps": recipe.pgd_steps, "restarts": recipe.pgd_restarts, "share": recipe.share}
        options: dict[str, Any] = {name: x for name, x in given.items() if x is not None}
        options["clip"], eps = self._clip, ramp * (recipe.eps or 0)
        if recipe.has_bounds and self._trainee.has_norms:
            options["warm_up"] = _WARM_UP_WEIGHT * (1 - ramp)

        def of_one(key: jax.Array, x: jax.Array, y: jax.Array) -> jax.Array:
            if recipe.method == "certified":
                return interval_loss(model, x, y, eps, **options)
            if recipe.has_bounds:
                loss = sabr_loss if recipe.method == "sabr" else mtl_ibp_loss
                return loss(key, model, x, y, eps, **options)
            plain = optax.softmax_cross_entropy_with_integer_labels(model(x), y)
            if recipe.method == "plain":
                return plain
            attacked = adversarial_loss(key, model, x, y, eps, **options)
            return plain + ramp * _PGD_WEIGHT * (attacked - plain)

        return jax.vmap(of_one)(jax.random.split(key, len(xs)), xs, ys).mean()


def _damped(update: jax.Array, inputs: int) -> jax.Array:
    """Adam moves all weights alike, which widens a neuron's interval by its number of inputs."""
    return update * math.sqrt(min(1, _FULL_RATE_INPUTS / inputs))
