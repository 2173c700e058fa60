"""New models: with random memories, or from the arrays of a model trained elsewhere."""

import math
import operator
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from . import _memory
from ._encoding import bits, memories
from ._encoding.ngram import MAX_N, NgramEncoder
from ._encoding.projection import ProjectionEncoder, largest_weight
from ._encoding.quantiser import imported_edges, make_grid
from ._encoding.record import RecordEncoder
from ._entry import standard_promotion
from ._model import Model

_VALUES = {"random": memories.random_vectors, "level": memories.level_vectors}
_MAX_ENTRIES = 2**23


@standard_promotion
def init(
    key: Array,
    shape: Sequence[int],
    n_classes: int,
    *,
    dim: int = 10_000,
    values: str = "random",
    memory: str = "integer",
    encoder: str | Callable[[Array], Array] = "record",
    levels: int = 256,
    low: ArrayLike = 0.0,
    high: ArrayLike = 1.0,
    n: int = 3,
    alphabet: str | None = None,
) -> Model:
    """A model that has learnt nothing.

    Args:
        key: Draws the item memories and the tie vector.
        shape: Of one input: `(H, W)`, `(H, W, C)` or `(features,)`. For n-grams, `(length,)` of
            symbols or `(length, channels)` of a signal; inputs may then have any length.
        n_classes: At least 2.
        dim: The length of a hypervector.
        values: The value memory: "random", as in the paper, or "level".
        memory: Classes are compared as "integer" sums, or as their "bipolar" signs, as in the
            paper.
        encoder: "record" binds each position to its value; "projection" weights each position by
            its level; "ngram" binds each `n` neighbours of a sequence. A function or callable
            pytree from int32 levels to `dim` integers is an encoder too.
        levels: How many values an entry can have.
        low: The float of level 0: a number, or an array with the input's shape, or for n-grams
            with that of a sample. It is not traced.
        high: Likewise, of the last level.
        n: The length of an n-gram.
        alphabet: For n-grams of text, the character of each symbol. It sets `levels`. If it holds
            U+FFFD, that stands for every other character.

    Example:
        >>> model = init(key, (28, 28, 1), 10, values="level")
    """
    shape = _checked_sizes(shape, n_classes, dim)
    _check_choice("values", values, tuple(_VALUES))
    _check_choice("memory", memory, _memory.MEMORIES)
    is_ngram = isinstance(encoder, str) and encoder == "ngram"
    _check_ngrams(n if is_ngram else None, shape, alphabet)
    levels = len(alphabet) if alphabet is not None else levels
    grid = make_grid(low, high, levels, shape[is_ngram:])
    position_key, value_key, tie_key = jax.random.split(key, 3)
    ties = memories.random_vectors(tie_key, 1, dim)[0]
    built: Any
    if callable(encoder):
        is_plain = jax.tree_util.all_leaves([encoder])
        built = jax.tree_util.Partial(encoder) if is_plain else encoder
    else:
        _check_choice("encoder", encoder, ("record", "projection", "ngram"))
        positions = memories.random_vectors(position_key, _positions(shape, is_ngram), dim)
        if is_ngram:
            built = _ngram(positions, _VALUES[values](value_key, levels, dim), ties, n, alphabet)
        elif encoder == "record":
            built = _record(positions, _VALUES[values](value_key, levels, dim))
        else:
            built = _projection(positions, 2 * np.arange(levels) - (levels - 1))
    return Model(
        encoder=built,
        ties=ties,
        grid=grid,
        accumulators=jnp.zeros((n_classes, dim), jnp.int32),
        prototypes=jnp.zeros((n_classes, dim), jnp.int16),
        shape=shape,
        memory=memory,
        fidelity="exact",
    )


@standard_promotion
def from_arrays(
    positions: ArrayLike | None,
    values: ArrayLike,
    classes: ArrayLike,
    *,
    shape: Sequence[int],
    ties: ArrayLike = -1,
    low: ArrayLike = 0.0,
    high: ArrayLike = 1.0,
    n: int | None = None,
    alphabet: str | None = None,
) -> Model:
    """A model trained elsewhere, which labels by cosine. It checks values, so call it outside jit.

    Args:
        positions: `[entries, dim]` of -1 and 1, in the row-major order of `shape`. For a
            projection, any numbers, which are rounded to 8 bits. For n-grams, `[channels, dim]`,
            or None for symbols.
        values: `[levels, dim]` of -1 and 1; or `[levels]` integers, for a projection, which
            may be any numbers if its positions are.
        classes: `[n_classes, dim]`: signs, integers or floats.
        shape: Of one input.
        ties: The sign of a sum of zero: one for all dimensions, or `[dim]`. Torchhd's is -1.
        low: The float of level 0: a number, or an array with the input's shape.
        high: Likewise, of the last level. A float between two levels is rounded as in Torchhd.
        n: The length of an n-gram, for a model of those.
        alphabet: For n-grams of text, the character of each row of `values`.

    Example:
        >>> model = from_arrays(positions, values, classes, shape=(28, 28))
    """
    if positions is None:
        positions = np.zeros((0, *np.shape(classes)[1:]), np.int8)
    positions, values, classes, ties = (
        _real(name, array)
        for name, array in zip(
            ("positions", "values", "classes", "ties"),
            (positions, values, classes, ties),
            strict=True,
        )
    )
    if classes.ndim != 2:
        raise ValueError(f"classes must be [n_classes, dim], not {list(classes.shape)}")
    shape, dim = _checked_sizes(shape, *classes.shape), classes.shape[1]
    _check_ngrams(n, shape, alphabet)
    if positions.shape != (rows := _positions(shape, n is not None), dim):
        raise ValueError(
            f"positions must be [{rows}, {dim}] for inputs of shape {shape} and "
            f"these classes, not {list(positions.shape)}"
        )
    if values.ndim == 0 or values.shape[1:] not in ((), (dim,)):
        raise ValueError(f"values must be [levels, {dim}] or [levels], not {list(values.shape)}")
    if ties.shape not in ((), (dim,)):
        raise ValueError(f"ties must be one sign or {dim}, not {list(ties.shape)}")
    if n is not None and (values.ndim != 2 or len(alphabet or values) != len(values)):
        raise ValueError(f"n-grams need values [levels, {dim}], and a character for each, if any")
    grid = make_grid(low, high, len(values), shape[n is not None :])
    signs = _signs("ties", np.broadcast_to(ties, dim))
    encoder: Any
    if is_rounded := values.ndim == 1 and not np.isin(np.abs(positions), (0, 1)).all():
        encoder = _rounded_projection(positions.astype(np.float64), values.astype(np.float64))
    elif values.ndim == 1:
        encoder = _projection(_signs("positions", positions), values)
    elif n is None:
        encoder = _record(_signs("positions", positions), _signs("values", values))
    else:
        encoder = _ngram(
            _signs("positions", positions), _signs("values", values), signs, n, alphabet
        )

    classes = classes.astype(np.float64)
    prototypes, rounded = _memory.imported_prototypes(classes)
    whole = bool((classes == np.rint(classes)).all() and np.abs(classes).max() < 2**30)
    fidelity = "integer" if rounded else "exact"
    if is_rounded or (rounded and not whole):
        fidelity = "float"
    return Model(
        encoder=encoder,
        ties=signs,
        grid=grid,
        edges=imported_edges(low, high, grid),
        accumulators=jnp.asarray((classes if whole else prototypes).astype(np.int32)),
        prototypes=jnp.asarray(prototypes),
        shape=shape,
        memory="bipolar" if (np.abs(classes) == 1).all() else "integer",
        fidelity=fidelity,
    )


@jax.jit
def _record(positions: Array, values: Array) -> RecordEncoder:
    return RecordEncoder(bits.pack(positions), bits.pack(values), positions.shape[1])


def _ngram(
    positions: Array, values: Array, ties: Array, n: int, alphabet: str | None
) -> NgramEncoder:
    packed = jax.jit(lambda *arrays: tuple(map(bits.pack, arrays)))(positions, values, ties)
    return NgramEncoder(packed[0], packed[1], packed[2], len(ties), n, alphabet)


def _positions(shape: tuple[int, ...], is_ngram: bool) -> int:
    return sum(shape[1:]) if is_ngram else math.prod(shape)


def _check_ngrams(n: int | None, shape: tuple[int, ...], alphabet: str | None) -> None:
    if n is not None and not (1 <= n <= MAX_N and len(shape) <= 2):
        raise ValueError(
            f"n-grams need an n from 1 to {MAX_N}, and the shape (length,) or (length, channels), "
            f"not {n} and {shape}"
        )
    if alphabet is not None and (n is None or len(shape) > 1 or len(set(alphabet)) < len(alphabet)):
        raise ValueError("an alphabet is for n-grams of symbols, and has each character once")


def _rounded_projection(positions: np.ndarray, values: np.ndarray) -> ProjectionEncoder:
    """Only the sign of each dimension's sum counts, so each may be scaled on its own."""
    limit = largest_weight(len(positions), 127)
    if limit < 127:
        raise ValueError(f"{len(positions)} entries are too many for a projection of real numbers")
    positions = np.rint(127 * positions / np.maximum(np.abs(positions).max(axis=0), 1e-300))
    values = np.rint(limit * values / max(np.abs(values).max(), 1e-300))
    return ProjectionEncoder(jnp.asarray(positions, jnp.int8), jnp.asarray(values, jnp.int32))


def _projection(positions: Array, values: np.ndarray) -> ProjectionEncoder:
    limit = largest_weight(len(positions))
    if (values != np.rint(values)).any() or np.abs(values.astype(np.float64)).max() > limit:
        raise ValueError(
            f"a projection of {len(positions)} entries needs values that are whole numbers from "
            f"-{limit} to {limit}, and so at most {limit + 1} evenly spaced levels"
        )
    return ProjectionEncoder(positions, jnp.asarray(values.astype(np.int32)))


def _real(name: str, array: ArrayLike) -> np.ndarray:
    array = np.asarray(array)
    is_real = jnp.issubdtype(array.dtype, jnp.integer) or jnp.issubdtype(array.dtype, jnp.floating)
    if not is_real or not np.isfinite(array).all():
        raise ValueError(f"{name} must hold finite real numbers")
    return array


def _signs(name: str, array: np.ndarray) -> Array:
    if not (np.abs(array) == 1).all():
        raise ValueError(f"{name} must hold only -1 and 1; for binary vectors, pass 1 - 2 * bits")
    return jnp.asarray(array.astype(np.int8))


def _checked_sizes(shape: Sequence[int], n_classes: int, dim: int) -> tuple[int, ...]:
    shape = tuple(map(operator.index, shape))
    if not shape or min(shape) < 1 or math.prod(shape) > _MAX_ENTRIES:
        raise ValueError(f"an input has from 1 to {_MAX_ENTRIES} entries, not the shape {shape}")
    if n_classes < 2:
        raise ValueError(f"a model needs at least 2 classes, not {n_classes}")
    if not 1 <= dim <= _memory.MAX_DIM:
        raise ValueError(f"dim must be from 1 to {_memory.MAX_DIM}, not {dim}")
    return shape


def _check_choice(name: str, value: str, choices: Sequence[str]) -> None:
    if value not in choices:
        raise ValueError(f"{name} must be one of {', '.join(choices)}, not {value!r}")
