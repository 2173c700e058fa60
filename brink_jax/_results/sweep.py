"""The chart of verdicts against eps."""

import numpy as np
from numpy.typing import ArrayLike

from .charts import COLOURS, Axis, Chart, Series


def sweep_plot(
    eps: ArrayLike, *, total: int, has_labels: bool = True, **counts: ArrayLike
) -> Chart:
    """Each verdict's count has an entry for each eps, and is drawn as a share of `total` inputs."""
    eps = np.asarray(eps, float)
    shares = {name: 100 * np.asarray(count, float) / total for name, count in counts.items()}
    series = [Series("marked", eps, share, COLOURS[name], name) for name, share in shares.items()]
    if has_labels:
        correct = sum(share[0] for share in shares.values())
        series.append(Series("dotted", eps[[0, -1]], [correct, correct], "black", "correct"))
    axis = Axis("eps", eps.min(), eps.max(), is_log=0 < 50 * eps.min() <= eps.max())
    if not axis.is_log and _are_levels(eps):
        axis = axis._replace(names={at: f"{255 * at:.0f}/255" if at else "0" for at in eps})
    note = "They add up to the inputs that the model classifies correctly." if has_labels else ""
    return Chart("Verdicts against eps", axis, Axis("% of all inputs", 0, 100), series, note)


def _are_levels(eps: np.ndarray) -> bool:
    """Whether the radii are whole levels, as they were probably typed, with room for each label."""
    levels = 255 * eps
    has_room = np.diff(np.sort(eps)).min(initial=np.inf) >= np.ptp(eps) / 9
    return bool(has_room and levels.max() < 50 and np.allclose(levels, np.rint(levels), atol=1e-4))
