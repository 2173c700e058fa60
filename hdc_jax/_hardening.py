"""Training against the certificate's own margin.

The margin is a concave function of the prototypes: linear over the signs that a region leaves
fixed, less the gaps' magnitudes over the others. So it can be raised by gradient descent, which
moves each class's weight off the dimensions that small changes can flip.
"""

import dataclasses
import functools

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.typing import ArrayLike

from . import _memory
from ._certificate import fixed_signs, region
from ._encoding import bits
from ._entry import entry_point
from ._model import BUILT_IN_ENCODERS, Model, packed_query, read_input
from ._training import examples

_BATCH, _CHUNK = 64, 16
#: From cosines to logits.
_SCALE = 100.0
#: Adam's first step, as a share of a prototype's typical entry.
_RATE = 0.05
#: The margin is taken against so many classes, the nearest.
_RIVALS = 3


@entry_point
def harden(
    key: Array,
    model: Model,
    xs: ArrayLike,
    labels: ArrayLike,
    *,
    linf: ArrayLike | None = None,
    l0: ArrayLike | None = None,
    findings: ArrayLike | None = None,
    steps: int = 400,
) -> Model:
    """Moves the classes so that `certify` proves more of these examples, in this region.

    Args:
        key: Draws the batches.
        model: One that has been trained, with a built-in encoder.
        xs: `[n, *model.shape]`, as levels or floats.
        labels: `[n]` integers.
        linf: As for `certify`.
        l0: Likewise.
        findings: A changed input for each of `xs`, which is to get its label too.
        steps: Of gradient descent, on 64 examples each.

    Example:
        >>> model = harden(key, model, xs, labels, linf=8)
    """
    if not isinstance(model, Model) or not isinstance(model.encoder, BUILT_IN_ENCODERS):
        raise TypeError("only an HDC model with a built-in encoder can be hardened")
    xs, labels = examples(model, xs, labels)
    if not len(xs) or steps < 1:
        raise ValueError(f"cannot harden on {len(xs)} examples for {steps} steps")
    if findings is not None:
        findings = examples(model, findings, labels)[0]
    radius, pixels, _ = region(model, xs[0], linf, l0)
    return _harden(key, model, (xs, findings, labels), radius, pixels, steps)


@functools.partial(jax.jit, static_argnums=5)
def _harden(
    key: Array,
    model: Model,
    data: tuple[Array, Array | None, Array],
    radius: Array,
    pixels: Array,
    steps: int,
) -> Model:
    xs, findings, labels = data

    def encode(x: Array) -> tuple[Array, Array]:
        x = read_input(model, x)[0]
        is_fixed = fixed_signs(model, x, radius, pixels)[1]
        return packed_query(model, x), bits.pack(jnp.where(is_fixed, 1, -1))

    whole = jnp.resize(xs, (len(xs) + -len(xs) % _CHUNK, *xs.shape[1:]))
    queries, free = lax.map(encode, whole, batch_size=_CHUNK)
    if findings is not None:
        # A finding has no region. Around a noisy one nearly all signs are free, and a margin that
        # cannot be raised would only take weight off the dimensions that the label needs.
        found = jax.vmap(lambda x: packed_query(model, read_input(model, x)[0]))(findings)
        queries = jnp.concatenate([found, queries])
        free, labels = jnp.concatenate([jnp.zeros_like(found), free]), jnp.tile(labels, 2)
    import optax  # which takes longer to import than a small model takes to train

    optimiser = optax.adam(optax.linear_schedule(_RATE, 0, steps))

    def step(carry: tuple[Array, tuple], batch: Array) -> tuple[tuple, None]:
        weights, state = carry
        signs = bits.unpack(queries[batch], model.dim).astype(jnp.float32)
        loose = bits.unpack_bits(free[batch], model.dim)
        slope = jax.grad(_loss)(weights, signs, loose, labels[batch], model.memory)
        change, state = optimiser.update(slope, state)
        return (weights + change, state), None

    sums = model.accumulators.astype(jnp.float32)
    sizes = _typical(sums)
    batches = jax.random.randint(key, (steps, _BATCH), 0, len(labels))
    weights = lax.scan(step, (sums / sizes, optimiser.init(sums)), batches)[0][0]
    # Each class keeps its weight against further training, or gets enough to be rounded finely.
    accumulators = jnp.round(weights * jnp.clip(sizes, 2**8, 2**24)).astype(jnp.int32)
    prototypes = _memory.prototypes_of(accumulators, model.ties, model.memory)
    return dataclasses.replace(
        model, accumulators=accumulators, prototypes=prototypes, fidelity="exact"
    )


def _typical(weights: Array) -> Array:
    return jnp.sqrt(jnp.mean(jnp.square(weights), axis=1, keepdims=True) + 1e-12)


def _loss(weights: Array, signs: Array, free: Array, labels: Array, memory: str) -> Array:
    """The cross-entropy of the inputs themselves, and of the worst that their regions allow."""
    units = weights / _typical(weights)
    if memory == "bipolar":
        units += lax.stop_gradient(jnp.sign(units) - units)
    units *= _SCALE / units.shape[1]
    logits = jnp.matmul(signs, units.T, precision="highest")
    is_own = jax.nn.one_hot(labels, len(units), dtype=bool)
    rivals = lax.top_k(jnp.where(is_own, -jnp.inf, logits), min(_RIVALS, len(units) - 1))[1]
    choice = is_own[:, None].astype(jnp.float32) - jax.nn.one_hot(rivals, len(units))
    gaps = jnp.matmul(choice, units, precision="highest")
    margins = jnp.sum(jnp.where(free[:, None] > 0, -jnp.abs(gaps), signs[:, None] * gaps), axis=2)
    worst = jax.nn.softplus(jax.nn.logsumexp(-margins, axis=1))
    own = jnp.take_along_axis(jax.nn.log_softmax(logits), labels[:, None], 1)[:, 0]
    return jnp.mean(worst - own)
