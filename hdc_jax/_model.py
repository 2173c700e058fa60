"""An HDC classifier, and its predictions (Section III-C)."""

import dataclasses
import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from spec_jax.threads import has_tracers, is_staged, known_options, lanes_on_one_cpu, on_every_core

from . import _memory
from ._algebra import bipolarise
from ._encoding import bits, quantiser
from ._encoding.ngram import PADDING, NgramEncoder
from ._encoding.projection import ProjectionEncoder
from ._encoding.record import RecordEncoder
from ._entry import entry_point, standard_promotion

BUILT_IN_ENCODERS = (RecordEncoder, ProjectionEncoder, NgramEncoder)
#: In an alphabet, it stands for every character that is not there.
UNKNOWN = "\N{REPLACEMENT CHARACTER}"
#: From so many inputs threads pay, and each takes at most so many at a time.
_MANY_LANES, _TURN = 1000, 1024


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True, eq=False, kw_only=True)
class Model:
    """An HDC classifier, as `init` and `from_arrays` make it. Calling it gives `similarities`.

    An input is either integer levels, from 0 to `levels - 1`, or floats, which take the level
    that is nearest in `grid`. An n-gram model takes inputs of any length, and one of symbols takes
    -1 after the end.

    Attributes:
        encoder: From levels to integer sums, `[dim]`. The built-in ones have `positions` and
            `values`, as `from_arrays` takes them.
        ties: int8 `[dim]`: the sign that a sum of zero takes.
        grid: float32 `[1 or entries, levels]`: the float that each level stands for.
        edges: float32 `[1 or entries, levels - 1]`: the least float of each level but the first.
            With None, they lie halfway between those of `grid`.
        accumulators: int32 `[n_classes, dim]`: the sum of what each class has learnt.
        prototypes: int16 `[n_classes, dim]`. The label is the first class whose prototype has the
            largest product with the encoded input.
        shape: The shape of an input.
        memory: "integer" or "bipolar": how `fit` makes prototypes from accumulators.
        fidelity: "exact" if the prototypes define the classes. Otherwise they are rounded from
            imported class vectors, which were "integer" or "float".
    """

    encoder: Any
    ties: Array
    grid: Array
    edges: Array | None = None
    accumulators: Array
    prototypes: Array
    shape: tuple[int, ...] = dataclasses.field(metadata={"static": True})
    memory: str = dataclasses.field(metadata={"static": True})
    fidelity: str = dataclasses.field(metadata={"static": True})

    @property
    def dim(self) -> int:
        """The length of a hypervector."""
        return self.prototypes.shape[-1]

    @property
    def n_classes(self) -> int:
        """The number of classes."""
        return self.prototypes.shape[-2]

    @property
    def levels(self) -> int:
        """The number of values that an entry of an input can have."""
        return self.grid.shape[-1]

    @property
    def n(self) -> int | None:
        """The length of an n-gram, or None for a model with another encoder."""
        return self.encoder.n if isinstance(self.encoder, NgramEncoder) else None

    @property
    def takes_symbols(self) -> bool:
        """Whether an input is a sequence of symbols."""
        return self.n is not None and not self.encoder.channels

    @property
    def alphabet(self) -> str | None:
        """The character of each symbol, or None for a model that is not of text."""
        return self.encoder.alphabet if self.takes_symbols else None

    def __call__(self, x: ArrayLike) -> Array:
        """`similarities(self, x)`."""
        return similarities(self, x)

    @entry_point
    def quantise(self, x: ArrayLike) -> Array:
        """One input as levels: uint8, or uint16 past 256 levels, or int32 for symbols."""
        check_levels(self, x)
        return read_input(self, x)[0]

    @entry_point
    def dequantise(self, x: ArrayLike) -> Array:
        """The floats that one input's levels stand for."""
        return quantiser.dequantise(self.grid, self.quantise(x))

    @standard_promotion
    def for_pixels(self) -> "Model":
        """The same classifier, with 8-bit pixels as its levels: pixel `v` is the float v / 255."""
        if len(self.grid) != 1 or not isinstance(self.encoder, RecordEncoder | ProjectionEncoder):
            raise ValueError(
                "a model takes 8-bit pixels only if it has a record or projection encoder, and "
                "one low and high for all entries"
            )
        pixels = quantiser.make_grid(0, 1, 256, self.shape)
        encoder = self.encoder.with_levels(quantiser.quantise(self.grid, pixels[0], self.edges))
        return dataclasses.replace(self, encoder=encoder, grid=pixels, edges=None)

    def from_text(self, texts: str | Sequence[str], *, room: int = 0) -> np.ndarray:
        """The symbols of a text, or `[n, length]` of several, with `room` for as many more."""
        if isinstance(texts, str):
            return self.from_text([texts], room=room)[0]
        index = self._index("".join(texts))
        levels = np.full((len(texts), max([1, *map(len, texts)]) + room), PADDING, np.int32)
        for row, text in zip(levels, texts, strict=True):
            row[: len(text)] = [index[character] for character in text]
        return levels

    def to_text(self, x: ArrayLike) -> str:
        """The text that one input's symbols stand for."""
        if self.alphabet is None:
            raise ValueError("the model has no alphabet")
        return "".join(self.alphabet[level] for level in np.asarray(x) if level != PADDING)

    def for_text(self, texts: Sequence[str]) -> "Model":
        """The same classifier, with a symbol for each character of these, so findings keep them."""
        return self.with_alphabet("".join(self._index("".join(texts))))

    def with_alphabet(self, alphabet: str) -> "Model":
        """The same classifier, with these characters as its symbols, as for `against` in `fuzz`."""
        encoder = self.encoder.with_levels(self.from_text(alphabet))
        grid = quantiser.make_grid(0, 1, len(alphabet), self.shape)
        encoder = dataclasses.replace(encoder, alphabet=alphabet)
        return dataclasses.replace(self, encoder=encoder, grid=grid, edges=None)

    def _index(self, text: str) -> dict[str, int]:
        """The symbol of each character of the alphabet and of `text`."""
        if self.alphabet is None:
            raise ValueError("the model has no alphabet")
        index = {character: level for level, character in enumerate(self.alphabet)}
        for character in sorted(set(text) - set(index)):
            if UNKNOWN not in index:
                raise ValueError(f"{character!r} is not in the model's alphabet")
            index[character] = index[UNKNOWN]
        return index

    def check(self) -> None:
        """Raises ValueError if fields that were set from outside would spoil exact arithmetic."""
        if self.memory not in _memory.MEMORIES or self.fidelity not in _memory.FIDELITIES:
            raise ValueError(f"unknown memory {self.memory!r} or fidelity {self.fidelity!r}")
        classes = (len(self.accumulators), len(self.ties))
        for name, dtype in (("accumulators", np.int32), ("prototypes", np.int16)):
            array = getattr(self, name)
            if array.shape != classes or array.dtype != dtype:
                raise ValueError(f"{name} must be {np.dtype(dtype)}{list(classes)}")
        if np.abs(np.asarray(self.prototypes, np.int32)).max() > _memory.largest_entry(self.dim):
            raise ValueError(f"a prototype has an entry past {_memory.largest_entry(self.dim)}")
        entries = math.prod(self.shape[bool(self.n) :])
        quantiser.check_grid(np.asarray(self.grid), entries, self.edges)
        if isinstance(self.encoder, BUILT_IN_ENCODERS) and len(self.encoder.values) != self.levels:
            raise ValueError("the encoder and the quantiser have different numbers of levels")


def are_models(model: Any, other: Any) -> bool:
    """Whether both are HDC models, or the second None, and so can be arguments under `jit`."""
    return isinstance(model, Model) and isinstance(other, Model | None)


@entry_point
def encode(model: Model, x: ArrayLike) -> Array:
    """The bipolar hypervector of one input, int8 `[dim]`.

    Args:
        model: From `init`, `from_arrays` or `fit`.
        x: One input, as levels or floats.

    Example:
        >>> vectors = jax.vmap(encode, (None, 0))(model, xs)
    """
    return _of_input(_encode, model, x)


@entry_point
def similarities(model: Model, x: ArrayLike) -> Array:
    """The cosine between one input's hypervector and each class, float32 `[n_classes]`.

    Args:
        model: From `init`, `from_arrays` or `fit`.
        x: One input, as levels or floats.

    Example:
        >>> similarities(model, x).argmax()
    """
    return _cosines(model, _of_input(scores, model, x))


@entry_point
def predict(model: Model, x: ArrayLike) -> Array:
    """The label of one input, decided in integers.

    Args:
        model: From `init`, `from_arrays` or `fit`.
        x: One input, as levels or floats.

    Example:
        >>> labels = jax.vmap(predict, (None, 0))(model, xs)
    """
    return jnp.argmax(_of_input(scores, model, x)).astype(jnp.int32)


def as_classifier(model: Model, *, scale: ArrayLike = 100.0) -> Callable[[Array], Array]:
    """A callable pytree from one float input, such as an HWC image in [0, 1], to logits.

    The logits are the cosines times `scale`. Cosines of different classes lie close together, so
    that their own softmax would call every input undecided.

    Args:
        model: From `init`, `from_arrays` or `fit`.
        scale: Multiplies the cosines.

    Example:
        >>> jax.nn.softmax(as_classifier(model)(pixels / 255))
    """
    return jax.tree_util.Partial(_logits, model, jnp.asarray(scale, jnp.float32))


@entry_point
def _logits(model: Model, scale: Array, x: Array) -> Array:
    x = jnp.asarray(x)
    if not jnp.issubdtype(x.dtype, jnp.floating):
        raise TypeError(f"this classifier takes floats, not {x.dtype}; the model takes levels")
    levels, valid = read_input(model, x)
    return jnp.where(valid, scale * similarities(model, levels), jnp.nan)


@jax.jit
def packed_query(model: Model, levels: Array, live: Array | None = None) -> Array:
    """The hypervector of valid levels, as words. Unless `live`, it may be any."""
    if isinstance(model.encoder, RecordEncoder):
        return model.encoder.packed_signs(levels, model.ties, live)
    if isinstance(model.encoder, BUILT_IN_ENCODERS):
        return model.encoder.packed_signs(levels, model.ties)
    sums = model.encoder(levels.reshape(model.shape).astype(jnp.int32))
    if sums.shape != (model.dim,) or not jnp.issubdtype(sums.dtype, jnp.integer):
        raise TypeError(
            f"an encoder must return {model.dim} integers, not {sums.dtype}{list(sums.shape)}"
        )
    return bits.pack(bipolarise(sums, model.ties))


@jax.jit
def scores(model: Model, levels: Array, live: Array | None = None) -> Array:
    """The int32 score of each class, for valid levels. Unless `live`, they may be any."""
    return _memory.scores(model.prototypes, packed_query(model, levels, live))


@jax.jit
def _cosines(model: Model, scores: Array) -> Array:
    return scores * _memory.cosine_unit(model.prototypes)


@jax.jit
def _encode(model: Model, levels: Array) -> Array:
    return bits.unpack(packed_query(model, levels), model.dim)


def _of_input(function: Callable[[Model, Array], Array], model: Model, x: ArrayLike) -> Array:
    """`function(model, levels)`. The cores of a CPU share a wide `vmap` that is outside `jit`."""
    is_bare = isinstance(model.encoder, BUILT_IN_ENCODERS) and has_tracers([x]) and is_staged()
    if is_bare and lanes_on_one_cpu(jax.tree.leaves((model, x))) >= _MANY_LANES:
        return on_every_core(_for_turns(function), _TURN, model, x)
    return function(model, model.quantise(x))


@functools.cache
def _for_turns(function: Callable[[Model, Array], Array]) -> Callable[[Model, Array], Array]:
    # The adders are a quarter faster on whole cache lines. Their integers come out the same.
    options = known_options({"xla_cpu_prefer_vector_width": 512})
    return jax.jit(lambda model, x: function(model, model.quantise(x)), compiler_options=options)


def read_input(model: Model, x: ArrayLike) -> tuple[Array, Array]:
    """One input as levels in range, and whether it was finite, or in range, as it came."""
    x = jnp.asarray(x)
    if model.n is not None:
        _check_sequence(model, x)
        if model.takes_symbols:
            return _symbols(x, model.levels)
    elif _without_channel(x.shape) != _without_channel(model.shape):
        raise ValueError(
            f"the model takes one input of shape {model.shape}, not {x.shape}; "
            "use jax.vmap for a batch"
        )
    if jnp.issubdtype(x.dtype, jnp.floating):
        return _quantise(model.grid, x, model.edges), jnp.isfinite(x).all()
    if x.dtype == jnp.uint8 and model.levels > 256:
        raise TypeError(
            f"uint8 cannot hold the model's {model.levels} levels; pass uint16 levels or floats, "
            "or use model.for_pixels() for 8-bit pixels"
        )
    return clamp(x, model.levels)


@functools.partial(jax.jit, static_argnums=1)
def clamp(x: Array, levels: int) -> tuple[Array, Array]:
    """Integers as levels in range, and whether they were in range."""
    wide = x.astype(jnp.int32)
    inside = jnp.clip(wide, 0, levels - 1)
    valid = jnp.all((inside == wide) & (wide.astype(x.dtype) == x))
    return inside.astype(quantiser.level_dtype(levels)), valid


def _check_sequence(model: Model, x: Array) -> None:
    if not x.size or not x.ndim or x.shape[1:] != model.shape[1:]:
        wanted = ", ".join(["length", *map(str, model.shape[1:])])
        raise ValueError(
            f"the model takes one input of [{wanted}], not {x.shape}; use jax.vmap for a batch"
        )
    if model.takes_symbols and not jnp.issubdtype(x.dtype, jnp.integer):
        raise TypeError(f"symbols are integers, not {x.dtype}; a signal has an axis of channels")


@functools.partial(jax.jit, static_argnums=1)
def _symbols(x: Array, levels: int) -> tuple[Array, Array]:
    """Symbols in range, and whether they were, with padding only at their end."""
    wide = x.astype(jnp.int32)
    inside = jnp.clip(wide, PADDING, levels - 1)
    is_broken = (inside[:-1] == PADDING) & (inside[1:] != PADDING)
    return inside, jnp.all((inside == wide) & (wide.astype(x.dtype) == x)) & ~is_broken.any()


def check_levels(model: Model, x: Any) -> None:
    """Refuses inputs that stand for no level, unless they are traced and so cannot be seen."""
    if isinstance(x, jax.core.Tracer) or not (x := np.asarray(x)).size:
        return
    if x.dtype.kind not in "iub":
        if np.isnan(x).any():
            raise ValueError("the input holds NaN")
    elif x.min() < (PADDING if model.takes_symbols else 0) or x.max() >= model.levels:
        raise ValueError(
            f"the model's levels run from 0 to {model.levels - 1}, and the input from {x.min()} to "
            f"{x.max()}; pass floats to have them quantised, or use model.for_pixels()"
        )


def _without_channel(shape: tuple[int, ...]) -> tuple[int, ...]:
    return shape[:2] if shape[2:] == (1,) else shape


_quantise = jax.jit(quantiser.quantise)
