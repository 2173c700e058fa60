"""The plot of verdicts against eps."""

import numpy as np
from numpy.typing import ArrayLike

from .outcome import Plot
from .pictures import new_plot

COLOURS = {"verified": "#2a7f62", "falsified": "#c2452d", "unknown": "#8a8f98"}
COLOURS["likely"] = "#3b6fb6"
#: The markers differ too, for readers who cannot tell red from green.
_MARKERS = {"verified": "o", "falsified": "s", "unknown": "D", "likely": "^"}


def sweep_plot(eps: ArrayLike, *, total: int, has_labels: bool = True, **counts: ArrayLike) -> Plot:
    """Each verdict's count has an entry for each eps, and is drawn as a share of `total` inputs."""
    eps = np.asarray(eps, float)
    shares = 100 * np.array(list(counts.values()), float) / total
    figure, axes = new_plot(xlabel="eps", ylabel="% of all inputs")
    for name, share in zip(counts, shares, strict=True):
        style = {"marker": _MARKERS[name], "color": COLOURS[name]}
        axes.plot(eps, share, ms=5, label=name, clip_on=False, **style)
    if has_labels:
        correct = shares[:, 0].sum()
        axes.axhline(correct, color="black", lw=0.8, ls=":", label="correct", clip_on=False)
    axes.set_ylim(0, 100)
    if eps.min() > 0 and eps.max() >= 50 * eps.min():
        axes.set_xscale("log")
    elif _are_levels(eps):
        axes.set_xticks(eps, [f"{level:.0f}/255" if level else "0" for level in 255 * eps])
    figure.legend(loc="outside upper center", ncols=4, frameon=False)
    note = "The three add up to the inputs that the model classifies correctly."
    return Plot("Verdicts against eps", figure, note if has_labels else "")


def _are_levels(eps: np.ndarray) -> bool:
    """Whether the radii are whole levels, as they were probably typed, with room for each label."""
    levels = 255 * eps
    has_room = np.diff(np.sort(eps)).min(initial=np.inf) >= np.ptp(eps) / 9
    return bool(has_room and levels.max() < 50 and np.allclose(levels, np.rint(levels), atol=1e-4))
