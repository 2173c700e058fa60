"""A classifier outside JAX, made callable inside compiled code."""

import math
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from .._base.errors import InputError
from .._runner.devices import OnHost
from .lone_output import note_threshold
from .outputs import answered, check_outputs, look_like_probabilities, to_logits, within_unit_range


@jax.tree_util.register_static
class BlackBox(OnHost):
    """What `black_box` returns. It has no leaves, and is called anew on every run."""

    def __init__(
        self, fn: Callable[[np.ndarray], Any], n_classes: int, outputs: str | None
    ) -> None:
        self.fn = fn
        self.n_classes = n_classes
        #: None until the first batch settles it.
        self.outputs = outputs

    def __call__(self, x: jax.Array) -> jax.Array:
        rank = jnp.ndim(x)

        def on_host(xs: np.ndarray) -> np.ndarray:
            lanes, shape = xs.shape[: xs.ndim - rank], xs.shape[xs.ndim - rank :]
            logits = self.on_batch(np.asarray(xs).reshape(math.prod(lanes), *shape))
            return logits.reshape(*lanes, self.n_classes)

        result = jax.ShapeDtypeStruct((self.n_classes,), jnp.float32)
        x = jnp.asarray(x, jnp.float32)
        return jax.pure_callback(on_host, result, x, vmap_method="expand_dims")

    def on_batch(self, xs: np.ndarray) -> np.ndarray:
        """The logits of a NumPy batch, and NaN for each input that holds NaN."""
        live = ~np.isnan(xs).any(axis=tuple(range(1, xs.ndim)))
        logits = np.full((len(xs), self.n_classes), np.nan, np.float32)
        if live.any():
            logits[live] = self._logits(np.asarray(self.fn(xs[live]), np.float32), int(live.sum()))
        return logits

    def _logits(self, rows: np.ndarray, count: int) -> np.ndarray:
        lone = self.n_classes == 2 and rows.shape == (count, 1)
        if rows.shape != (count, self.n_classes) and not lone:
            raise InputError(
                f"the black box returned shape {rows.shape} for {count} inputs, and not "
                f"{(count, self.n_classes)}."
            )
        if len(known := answered(rows)) == 0:
            return np.full((count, self.n_classes), np.nan, np.float32)
        if self.outputs is None:
            self.outputs = "probabilities" if look_like_probabilities(known) else "logits"
            if lone:
                note_threshold(self.outputs)
        if self.outputs == "probabilities" and not within_unit_range(known):
            raise InputError(
                f"the black box was taken to return probabilities, but it returned {known.min():g} "
                f'to {known.max():g}. Pass outputs="logits" if they are logits.'
            )
        return to_logits(rows, self.outputs)


def black_box(
    fn: Callable[[np.ndarray], Any], n_classes: int, *, outputs: str | None = None
) -> BlackBox:
    """Wraps a function on NumPy batches as a classifier for `fuzz` and `search`.

    The result maps one input to logits, and works under `jit`, `vmap` and `while_loop`. All lanes
    of a `vmap` reach `fn` in one call. An input that holds NaN is left out of that call and gets
    NaN logits, which is how a search keeps its finished lanes from costing predictions.

    Args:
        fn: Maps float32 `[N, ...]` to `[N, n_classes]`, for any N. Images are HWC in [0, 1].
        n_classes: The number of classes.
        outputs: `"logits"` or `"probabilities"`. By default they are probabilities if each row of
            the first batch lies in [0, 1] and sums to 1.
    """
    check_outputs(outputs)
    if not callable(fn):
        raise InputError(f"a black box needs a function, not a {type(fn).__name__}.")
    if n_classes < 2:
        raise InputError(f"a classifier has at least 2 classes, not {n_classes}.")
    return BlackBox(fn, n_classes, outputs)
