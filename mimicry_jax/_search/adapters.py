"""The user's generators as pytrees with `z_dim`, `n_classes`, `map` and `synthesize`."""

import dataclasses
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.tree_util import Partial

from spec_jax import stateless

from .state import StyleGenerator

_STATIC = {"static": True}
_CHUNKS = 8


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Styled:
    """A generator that has styles, from its two functions."""

    to_styles: Any
    synthesize: Any
    z_dim: int = dataclasses.field(metadata=_STATIC)
    n_classes: int = dataclasses.field(metadata=_STATIC)

    def map(self, z: Array, label: Array, *, psi: Any) -> Array:
        return self.to_styles(z, label, psi)


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Chunked:
    """A generator without styles: `draw(z)`, or `draw(z, c)` with a one-hot class.

    Up to eight parts of the latent, and the class, stand in for styles, and mix on their own.
    """

    draw: Any
    z_dim: int = dataclasses.field(metadata=_STATIC)
    n_classes: int = dataclasses.field(metadata=_STATIC)

    def map(self, z: Array, label: Array, *, psi: Any) -> Array:
        parts = jnp.array_split(psi * z, min(_CHUNKS, self.z_dim))
        if self.n_classes:
            parts.append(jax.nn.one_hot(label, self.n_classes, dtype=z.dtype))
        width = max(map(len, parts))
        return jnp.stack([jnp.pad(part, (0, width - len(part))) for part in parts])

    def synthesize(self, w: Array) -> Array:
        parts = np.array_split(np.arange(self.z_dim), min(_CHUNKS, self.z_dim))
        z = jnp.concatenate([w[row, : len(part)] for row, part in enumerate(parts)])
        return self.draw(z, w[-1, : self.n_classes]) if self.n_classes else self.draw(z)


def as_generator(thing: Any) -> StyleGenerator:
    """A generator in any form as a pytree with `z_dim`, `n_classes`, `map` and `synthesize`.

    It needs `z_dim`, and if it is conditional `n_classes` or `c_dim`. In JAX it has `map` and
    `synthesize`, or is called as `g(z)` or `g(z, c)`, on one example. A PyTorch module has
    `mapping` and `synthesis`, or is called likewise, on batches. The search calls this itself.
    """
    if isinstance(thing, type):
        raise ValueError("the generator is a class. Pass one that has been built")
    z_dim = getattr(thing, "z_dim", None)
    n_classes = getattr(thing, "n_classes", getattr(thing, "c_dim", 0))
    if not (isinstance(z_dim, int | np.integer) and isinstance(n_classes, int | np.integer)):
        raise ValueError(
            "a generator needs the attribute z_dim, the size of its latent, and if it is "
            "conditional n_classes, both as whole numbers"
        )
    if any(kind.__module__ == "torch.nn.modules.module" for kind in type(thing).__mro__):
        from .pytorch import from_torch

        return from_torch(thing, int(z_dim), int(n_classes))
    has_styles = hasattr(thing, "map") and hasattr(thing, "synthesize")
    if not (has_styles or callable(thing)):
        raise ValueError("a generator has the methods map and synthesize, or can be called")
    if has_styles and hasattr(thing, "n_classes") and _holds_only_arrays(thing):
        return thing
    return _from_jax(thing, int(z_dim), int(n_classes), has_styles=has_styles)


def _holds_only_arrays(thing: Any) -> bool:
    return all(isinstance(leaf, jax.Array | np.ndarray) for leaf in jax.tree.leaves(thing))


def _from_jax(thing: Any, z_dim: int, n_classes: int, *, has_styles: bool) -> Styled | Chunked:
    """An object of JAX functions on one example."""

    def bound(function: Callable[..., Array]) -> Partial:
        # Weights are arguments where they can be, since constants slow the compiler down.
        if _holds_only_arrays(thing):
            return Partial(function, thing)
        return Partial(lambda *args: stateless(Partial(function, thing))(*args))

    if not has_styles:
        return Chunked(bound(lambda g, *args: g(*args)), z_dim, n_classes)
    to_styles = bound(lambda g, z, label, psi: g.map(z, label, psi=psi))
    return Styled(to_styles, bound(lambda g, w: g.synthesize(w)), z_dim, n_classes)
