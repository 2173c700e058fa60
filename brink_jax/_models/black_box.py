"""A classifier outside JAX, made callable inside compiled code."""

import math
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from .._base.errors import InputError
from .._runner.contents import OnHost
from .adapted import Choices
from .outputs import (
    UNSETTLED,
    Reading,
    answered,
    are_distributions,
    check_outputs,
    within_unit_range,
)


@jax.tree_util.register_static
class BlackBox(OnHost):
    """What `black_box` returns. It has no leaves, and is called anew on every run."""

    def __init__(
        self,
        fn: Callable[[Any], Any],
        n_classes: int,
        reading: Reading,
        digest: str | None = None,
        takes_missing: bool = False,
    ) -> None:
        self.fn = fn
        self.n_classes = n_classes
        #: Of one input's outputs, before `fn` made a row of them.
        self.shape: tuple[int, ...] = (n_classes,)
        #: If it is open, the first batch settles it.
        self.reading = reading
        #: A hash of all that `fn` computes, if that is known.
        self.digest = digest
        #: Whether an input may hold NaN. One that is NaN throughout is still left out.
        self.takes_missing = takes_missing
        #: Saved work is filed under these too, for what `contents_of` cannot see of `fn`.
        self.latest_answers: np.ndarray | None = None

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
        if xs.dtype.kind == "U":
            return self._logits(np.asarray(self.fn(xs.tolist()), np.float32), len(xs))
        live = ~(np.all if self.takes_missing else np.any)(np.isnan(xs), tuple(range(1, xs.ndim)))
        logits = np.full((len(xs), self.n_classes), np.nan, np.float32)
        if live.any():
            logits[live] = self._logits(np.asarray(self.fn(xs[live]), np.float32), int(live.sum()))
        self.latest_answers = logits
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
        if self.reading.outputs is None:
            if lone:
                raise InputError(UNSETTLED)
            self.reading = Reading("probabilities" if are_distributions(known) else "logits")
        if self.reading.outputs == "probabilities" and not within_unit_range(known):
            raise InputError(
                f"the black box was taken to return probabilities, but it returned {known.min():g} "
                f'to {known.max():g}. Pass outputs="logits" if they are logits.'
            )
        if self.reading.threshold is not None and not (lone or are_distributions(known)):
            raise InputError("a threshold is for one output, or two classes' probabilities.")
        return self.reading.scores(rows)


def black_box(
    fn: Callable[[Any], Any],
    n_classes: int,
    *,
    outputs: str | None = None,
    threshold: float | None = None,
) -> BlackBox:
    """Wraps a function on NumPy batches as a classifier for `fuzz` and `search`.

    The result maps one input to logits, and works under `jit`, `vmap` and `while_loop`. All lanes
    of a `vmap` reach `fn` in one call. An input that holds NaN is left out of that call and gets
    NaN logits, which is how a search keeps its finished lanes from costing predictions.

    Args:
        fn: Maps float32 `[N, ...]` to `[N, n_classes]`, for any N. Images are HWC in [0, 1].
            For data of texts, it gets a list of N strings.
        n_classes: The number of classes.
        outputs: `"logits"` or `"probabilities"`. By default they are probabilities if each row of
            the first batch lies in [0, 1] and sums to 1.
        threshold: For two classes and one output `[N, 1]`, the value above which it means class
            1. Such a function needs this, or `outputs`.

    Example:
        model = black_box(forest.predict_proba, n_classes=3)
    """
    check_outputs(outputs, threshold)
    if outputs == "tags" or (threshold is not None and n_classes != 2):
        raise InputError("a black box picks one class, and takes a threshold only for two.")
    if not callable(fn):
        raise InputError(f"a black box needs a function, not a {type(fn).__name__}.")
    if n_classes < 2:
        raise InputError(f"a classifier has at least 2 classes, not {n_classes}.")
    return BlackBox(fn, n_classes, Choices(outputs=outputs, threshold=threshold).reading)
