"""Whether a model's one output is a logit or a probability, which fixes its threshold."""

from collections.abc import Callable

import jax
import numpy as np

from .._base.doubts import doubt
from .outputs import answered, within_unit_range

#: How far from zero the inputs reach. Wider intervals would overflow in all but shallow models.
_REACHES = (1e12, 1e6, 1e3)
#: What a bound on a probability may lose to rounding.
_SLACK = 1e-3


def settle_lone_output(
    f: Callable[[jax.Array], jax.Array], shape: tuple[int, ...], probed: np.ndarray
) -> tuple[str, str]:
    """What `f` returns, and why. It has given `probed` on a few inputs in [0, 1]."""
    if not (within_unit_range(probed) and within_unit_range(_far_away(f, shape))):
        note_threshold("logits")
        return "logits", "taken as logits, since it leaves [0, 1]"
    if (reach := _reach_of_unit_range(f, shape)) is not None:
        return "probabilities", f"probabilities, since intervals over ±{reach:g} keep it in [0, 1]"
    note_threshold("probabilities")
    return "probabilities", "taken as probabilities, since it lies in [0, 1] on every probe"


def note_threshold(outputs: str) -> None:
    """Warns that `outputs` is a guess."""
    kind, threshold = ("logit", 0) if outputs == "logits" else ("probability", 0.5)
    doubt(
        f"The model's one output was taken as a {kind}, with class 1 above the threshold "
        f"{threshold}.",
        "Nothing in the model shows that. Give --outputs logits or --outputs probabilities. If it "
        "is a regression, this says nothing of how far its value moves.",
    )


def _far_away(f: Callable[[jax.Array], jax.Array], shape: tuple[int, ...]) -> np.ndarray:
    noise = np.random.default_rng(0).standard_normal((4, *shape), np.float32)
    probes = np.concatenate([scale * noise for scale in (3, -3, 1e2, -1e2, 1e4, -1e4)])
    rows = np.asarray(jax.jit(lambda f, xs: jax.vmap(f)(xs))(f, probes), np.float32)
    return answered(rows.reshape(len(probes), 1))


def _reach_of_unit_range(
    f: Callable[[jax.Array], jax.Array], shape: tuple[int, ...]
) -> float | None:
    """The widest box with finite bounds, if those lie in [0, 1]."""
    import zono_jax

    for reach in _REACHES:
        end = np.full(shape, reach, np.float32)
        try:
            lower, upper = map(np.asarray, zono_jax.bounds(f, -end, end, method="interval"))
        except zono_jax.UnsupportedOperation:
            return None
        if np.isfinite([lower, upper]).all():
            return reach if lower.min() >= -_SLACK and upper.max() <= 1 + _SLACK else None
    return None
