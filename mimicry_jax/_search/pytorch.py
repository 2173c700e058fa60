"""A PyTorch module as a generator. Only a caller who passes one has this module imported."""

import hashlib
import inspect
from collections.abc import Callable
from typing import Any

import jax
import numpy as np
import torch  # type: ignore[import-not-found, unused-ignore]
from jax.tree_util import Partial

from .adapters import Chunked, Styled


def from_torch(module: Any, z_dim: int, n_classes: int) -> Styled | Chunked:
    """A PyTorch module on batches, with NCHW images. It runs in PyTorch, on its own device."""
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
