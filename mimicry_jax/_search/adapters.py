"""The user's generators as pytrees with `z_dim`, `n_classes`, `map` and `synthesize`."""

import dataclasses
import hashlib
import inspect
import sys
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
    if (torch := sys.modules.get("torch")) and isinstance(thing, torch.nn.Module):
        return _from_torch(thing, int(z_dim), int(n_classes))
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


def _from_torch(module: Any, z_dim: int, n_classes: int) -> Styled | Chunked:
    """A PyTorch module on batches, with NCHW images. It runs in PyTorch, on its own device."""
    import torch  # type: ignore[import-not-found, unused-ignore]

    module.eval()
    tensors = [t for t in module.state_dict().values() if isinstance(t, torch.Tensor)]
    like = next((t for t in tensors if t.is_floating_point()), torch.zeros(()))
    # Saved progress is kept under a hash of the arrays, and the weights have to be among them.
    digest = hashlib.sha256()
    for tensor in tensors:
        digest.update(tensor.cpu().double().numpy().tobytes())

    def on_host(function: Callable[..., Any], *examples: np.ndarray) -> Partial:
        def run(*arrays: np.ndarray) -> np.ndarray:
            lanes = arrays[0].shape[: arrays[0].ndim - examples[0].ndim]
            batches = [
                torch.from_numpy(np.array(a).reshape(np.prod(lanes, dtype=int), *e.shape)).to(like)
                for a, e in zip(arrays, examples, strict=True)
            ]
            with torch.no_grad():
                result = function(*batches).float().cpu().numpy()
            return result.reshape(*lanes, *result.shape[1:])

        result = jax.ShapeDtypeStruct(run(*examples).shape, np.float32)
        return Partial(
            lambda _, *args: jax.pure_callback(run, result, *args, vmap_method="broadcast_all"),
            np.frombuffer(digest.digest(), np.uint8),
        )

    def hwc(images: Any) -> Any:
        if images.ndim != 4:
            raise ValueError(f"expected NCHW images, got the shape {tuple(images.shape)}")
        return images.movedim(1, 3)

    z, c = np.ones(z_dim, np.float32), np.eye(1, n_classes, dtype=np.float32)[0]
    if not (hasattr(module, "mapping") and hasattr(module, "synthesis")):
        examples = (z, c) if n_classes else (z,)
        return Chunked(on_host(lambda *args: hwc(module(*args)), *examples), z_dim, n_classes)

    def mapping(z: Any, c: Any, psi: Any) -> Any:
        # Every lane has the same psi.
        return module.mapping(z, c, **{"truncation_psi": float(psi[0])} if psi[0] != 1 else {})

    to_styles = on_host(mapping, z, c, np.ones((), np.float32))
    styled = Partial(
        lambda f, z, label, psi: f(z, jax.nn.one_hot(label, n_classes), psi), to_styles
    )
    w = jax.eval_shape(styled, z, 0, np.float32(1))
    options = _accepted(module.synthesis, noise_mode="const", force_fp32=True)
    draw = on_host(lambda w: hwc(module.synthesis(w, **options)), np.ones(w.shape, np.float32))
    return Styled(styled, draw, z_dim, n_classes)


def _accepted(function: Any, **options: Any) -> dict[str, Any]:
    """Those of the options that a function or a PyTorch module takes."""
    parameters = inspect.signature(getattr(function, "forward", function)).parameters
    takes_any = any(p.kind is p.VAR_KEYWORD for p in parameters.values())
    return {name: value for name, value in options.items() if takes_any or name in parameters}
