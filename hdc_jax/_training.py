"""Training (Section III-B), and retraining on mistakes."""

import dataclasses
import functools
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.typing import ArrayLike

from . import _memory
from ._batching import in_chunks
from ._encoding import bits, products
from ._entry import entry_point
from ._model import Model, check_levels, packed_query, read_input

# A weight of 1 is 2**6, so that weights up to 2 fit in int8.
_FRACTION_BITS = 6
_WIDE = 1024


@entry_point
def fit(
    model: Model,
    xs: ArrayLike,
    labels: ArrayLike,
    *,
    epochs: int = 0,
    weighted: bool = False,
    batch_size: int = 256,
) -> Model:
    """Adds examples to what the model has learnt.

    One pass adds each hypervector to its class, exactly, so data can be streamed through many
    calls in any order. Each input is encoded once and held packed, in `dim / 8` bytes.

    Args:
        model: From `init`, `from_arrays` or `fit`.
        xs: `[n, *model.shape]`, as levels or floats.
        labels: `[n]` integers. Under `jit`, an example whose label is out of range is left out.
        epochs: Further passes, in a fixed shuffled order. Each mistake is added to its class and
            subtracted from the class that was predicted.
        weighted: Weights every update, those of the first pass too, by 1 - cosine to the class,
            so that a class takes in little of what it knows already. Order then matters.
        batch_size: Examples between updates of the prototypes.

    Example:
        >>> model = fit(init(key, (28, 28, 1), 10), xs, labels, epochs=10)
    """
    trainer = Trainer(epochs=epochs, weighted=weighted, batch_size=batch_size)
    xs, labels = examples(model, xs, labels)
    if not len(xs):
        return model
    return _fit(trainer, model, xs, labels)


def examples(model: Model, xs: ArrayLike, labels: ArrayLike) -> tuple[Array, Array]:
    """Inputs and their int32 labels, checked."""
    check_levels(model, xs)
    if not isinstance(labels, jax.core.Tracer):
        outside = np.setdiff1d(np.asarray(labels), np.arange(model.n_classes))
        if outside.size:
            raise ValueError(f"the label {outside[0]} is not one of {model.n_classes} classes")
    xs, labels = jnp.asarray(xs), jnp.asarray(labels)
    if labels.shape != xs.shape[:1] or not jnp.issubdtype(labels.dtype, jnp.integer):
        raise ValueError(
            f"inputs of shape {xs.shape} need one integer label each, "
            f"not {labels.dtype}{list(labels.shape)}"
        )
    return xs, labels.astype(jnp.int32)


class _Examples(NamedTuple):
    """Encoded once, and padded to whole batches with the label -1."""

    queries: Array
    labels: Array


class _State(NamedTuple):
    """The sums in fixed point, after `passes` passes that depend on the order."""

    passes: Array
    accumulators: Array
    fractions: Array
    done: Array


@dataclasses.dataclass(frozen=True, kw_only=True)
class Trainer:
    """`fit`, a pass at a time, so that a long training can be saved and resumed.

    `examples, state = init(model, xs, labels)`, then `state = step(model, examples, state)` until
    `state.done`. The state is small, and the examples can be made again.
    """

    epochs: int = 0
    weighted: bool = False
    batch_size: int = 256

    def __post_init__(self) -> None:
        if self.epochs < 0 or self.batch_size < 1:
            raise ValueError(
                f"cannot train for {self.epochs} epochs in batches of {self.batch_size}"
            )

    @entry_point
    def init(self, model: Model, xs: ArrayLike, labels: ArrayLike) -> tuple[_Examples, _State]:
        """Encodes the inputs, and makes the first pass unless that is weighted."""
        xs, labels = examples(model, xs, labels)
        if not len(xs):
            raise ValueError("there are no examples to train on")
        size = min(self.batch_size, len(xs))
        padding = (0, -len(xs) % size)
        xs = jnp.pad(xs, [padding] + [(0, 0)] * (xs.ndim - 1))
        labels = jnp.pad(labels, padding, constant_values=-1)
        # A large batch is encoded faster, but takes longer to compile, so only a long pass has one.
        chunks = -(-len(xs) // (_WIDE if len(xs) >= 2 * _WIDE else size))
        queries = in_chunks(_queries, -(-len(xs) // chunks), model, xs)

        def add(accumulators: Array, batch: Array) -> tuple[Array, None]:
            weights = jax.nn.one_hot(labels[batch], model.n_classes, dtype=jnp.int8, axis=0)
            return accumulators + _weighted_sums(weights, queries[batch], model.dim), None

        sums = model.accumulators
        if not self.weighted:
            sums = lax.scan(add, sums, jnp.arange(len(xs)).reshape(-1, size))[0]
        done = jnp.asarray(self.weighted + self.epochs == 0)
        return _Examples(queries, labels), _State(jnp.int32(0), sums, jnp.zeros_like(sums), done)

    @entry_point
    def step(self, model: Model, encoded: _Examples, state: _State) -> _State:
        """One more pass, in an order that its number fixes."""
        queries, labels = encoded
        retraining = state.passes >= int(self.weighted)  # A weighted first pass is number 0.

        def update(fixed: tuple[Array, Array], batch: Array) -> tuple[tuple[Array, Array], None]:
            accumulators, fractions = fixed
            prototypes = _memory.prototypes_of(accumulators, model.ties, model.memory)
            weights = _weights(prototypes, queries[batch], labels[batch], retraining, self.weighted)
            change = fractions + _weighted_sums(weights, queries[batch], model.dim)
            whole = (change + (1 << _FRACTION_BITS - 1)) >> _FRACTION_BITS
            return (accumulators + whole, change - (whole << _FRACTION_BITS)), None

        shuffled = jax.random.permutation(jax.random.key(state.passes), jnp.arange(len(labels)))
        batches = shuffled.reshape(-1, min(self.batch_size, len(labels)))
        fixed = lax.scan(update, (state.accumulators, state.fractions), batches)[0]
        return _State(state.passes + 1, *fixed, state.passes + 1 >= self.weighted + self.epochs)

    @entry_point
    def result(self, model: Model, state: _State) -> Model:
        """The model with what it has learnt so far."""
        prototypes = _memory.prototypes_of(state.accumulators, model.ties, model.memory)
        return dataclasses.replace(
            model, accumulators=state.accumulators, prototypes=prototypes, fidelity="exact"
        )


@functools.partial(jax.jit, static_argnums=0)
def _fit(trainer: Trainer, model: Model, xs: Array, labels: Array) -> Model:
    encoded, state = trainer.init(model, xs, labels)
    if passes := trainer.weighted + trainer.epochs:
        state = lax.fori_loop(0, passes, lambda _, s: trainer.step(model, encoded, s), state)
    return trainer.result(model, state)


def _queries(model: Model, xs: Array) -> Array:
    return jax.vmap(lambda x: packed_query(model, read_input(model, x)[0]))(xs)


def _weights(
    prototypes: Array, queries: Array, labels: Array, retraining: Array, weighted: bool
) -> Array:
    """How much of each query goes to each class, `[n_classes, n]` in fixed point."""
    n_classes = len(prototypes)
    scores = jax.vmap(_memory.scores, (None, 0), 1)(prototypes, queries)
    right, predicted = (jax.nn.one_hot(y, n_classes, axis=0) for y in (labels, scores.argmax(0)))
    weights = (
        (right - retraining * predicted) * right.sum(axis=0, keepdims=True) * (1 << _FRACTION_BITS)
    )
    if weighted:
        weights *= 1 - scores * _memory.cosine_unit(prototypes)
    return jnp.clip(jnp.round(weights), -127, 127).astype(jnp.int8)


def _weighted_sums(weights: Array, queries: Array, dim: int) -> Array:
    # With the weights transposed, XLA's CPU backend would take a slow int32 product.
    return products.matmul(weights, bits.unpack(queries, dim))
