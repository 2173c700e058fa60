"""The proved ranges of a regressor's outputs, and how much of a tolerance they leave."""

import numpy as np


class Ranges:
    """What is known of each output, for each input and radius. It narrows as bounds come in.

    An output's value at the input depends on how the model is evaluated. So a proof starts from
    `at_rest`, the lower and upper bound on that value, which has to be set first.

    Attributes:
        tolerance: For each output, in float64.
        lower: The least that each output can be, `[inputs, radii, outputs]`.
        upper: The most.
        at_rest: `[inputs, 2, outputs]`.
    """

    def __init__(self, tolerance: np.ndarray, inputs: int, radii: int) -> None:
        self.tolerance = tolerance
        self.upper = np.full((inputs, radii, len(tolerance)), np.inf, np.float32)
        self.lower = -self.upper
        self.at_rest = np.stack([self.lower[:, 0], self.upper[:, 0]], 1)

    @property
    def room(self) -> np.ndarray:
        """How much of its tolerance each output is proved to leave, `[inputs, radii, outputs]`."""
        least, most = (end[:, None] for end in self._allowed)
        return np.minimum(self.lower - least, most - self.upper)

    def narrow(self, wanted: np.ndarray, lower: np.ndarray, upper: np.ndarray) -> np.ndarray:
        """Adds bounds for the `wanted` pairs of an input and a radius, and gives their margins.

        A region's range holds in each smaller one.
        """
        for known, new, best in ((self.lower, lower, np.maximum), (self.upper, upper, np.minimum)):
            known[wanted] = best(known[wanted], new)
            known[:, ::-1] = best.accumulate(known[:, ::-1], axis=1)
        return _rounded(self.room[wanted].min(1), -np.inf)

    def narrow_to(self, margin: np.ndarray) -> None:
        """Adds what margins above zero say, since branching gives no more."""
        index, proved = np.nonzero(margin > 0)[0], margin[margin > 0, None]
        least, most = (end[index] for end in self._allowed)
        # A little less of the margin makes up for the rounding of these sums.
        lower = _rounded(np.nextafter(least + proved, least), -np.inf)
        self.narrow(margin > 0, lower, _rounded(np.nextafter(most - proved, most), np.inf))

    def unsafe(self, index: int | np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """For each input, the outputs y to rule out: any with `coefficients @ y <= limits`."""
        least, most = (end[index] for end in self._allowed)
        signs = np.eye(len(self.tolerance), dtype=np.float32)[:, None]
        limits = _rounded(np.concatenate([least, -most], -1), np.inf)[..., None]
        return np.tile(np.concatenate([signs, -signs]), (*np.shape(index), 1, 1, 1)), limits

    @property
    def _allowed(self) -> tuple[np.ndarray, np.ndarray]:
        """The outputs within tolerance of every value at rest, rounded inward in float64."""
        tolerance = np.nextafter(self.tolerance, 0)
        least, most = self.at_rest[:, 1] - tolerance, self.at_rest[:, 0] + tolerance
        return np.nextafter(least, np.inf), np.nextafter(most, -np.inf)


def _rounded(wide: np.ndarray, direction: float) -> np.ndarray:
    """As float32, toward `direction` where it does not fit."""
    with np.errstate(over="ignore"):
        narrow = wide.astype(np.float32)
        is_short = narrow < wide if direction > 0 else narrow > wide
        return np.where(is_short, np.nextafter(narrow, np.float32(direction)), narrow)
