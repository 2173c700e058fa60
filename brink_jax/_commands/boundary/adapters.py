"""The user's generators as pytrees with `z_dim`, `n_classes`, `map` and `synthesize`."""

import dataclasses
import hashlib
import inspect
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.tree_util import Partial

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


def from_jax(thing: Any, z_dim: int, n_classes: int) -> Styled | Chunked:
    """An object of JAX functions on one example."""

    def bound(function: Callable[..., Array]) -> Partial:
        # Weights are arguments where they can be, since constants slow the compiler down.
        if all(isinstance(leaf, jax.Array | np.ndarray) for leaf in jax.tree.leaves(thing)):
            return Partial(function, thing)
        return Partial(lambda *args: function(thing, *args))

    if not hasattr(thing, "synthesize"):
        return Chunked(bound(lambda g, *args: g(*args)), z_dim, n_classes)
    to_styles = bound(lambda g, z, label, psi: g.map(z, label, psi=psi))
    return Styled(to_styles, bound(lambda g, w: g.synthesize(w)), z_dim, n_classes)


def from_torch(module: Any, z_dim: int, n_classes: int) -> Styled | Chunked:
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
