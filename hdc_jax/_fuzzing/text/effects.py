"""What the queries so far say of each edit: Bayesian linear regression, for Thompson sampling.

A mutant's gain towards the goal is taken as a sum over its edits. Each adds the effect of its
*site*, which is a word under one kind of change, and an effect of its own. So every query teaches
about several words at once, and is a candidate too.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

#: Before any query, in units of a typical gain: the mean effect of a site of full promise, and the
#: deviations of that, of an edit's own effect, and of what no sum explains.
_MEAN, _SITE, _OWN, _NOISE = 0.5, 0.3, 0.35, 0.15
#: Draws are narrower than the belief, since most searches end within a few queries.
_NARROWING = 0.4
#: After so many queries, the doubt about a site depends half as much on its promise.
_FADING = 48
#: The variant that leaves a word out, which only the survey does.
ABSENT = -1


class Edit(NamedTuple):
    """A site, and the place of a variant in its list."""

    site: int
    variant: int


class Belief(NamedTuple):
    """The mean and the deviation of each edit's effect."""

    edits: list[Edit]
    mean: np.ndarray
    deviation: np.ndarray


class Effects:
    """`promise` has a weight from 0 to 1 for each site."""

    def __init__(self, promise: np.ndarray) -> None:
        self._promise = promise
        #: The regression's columns are the sites, and then these.
        self._edits: dict[Edit, int] = {}
        self._columns: list[int] = []
        self._ends = [0]
        self._gains: list[float] = []

    def observe(self, mutant: Sequence[Edit], gain: float) -> None:
        self._columns += [edit.site for edit in mutant]
        for edit in mutant:
            if edit.variant != ABSENT:
                column = len(self._promise) + len(self._edits)
                self._columns.append(self._edits.setdefault(edit, column))
        self._ends.append(len(self._columns))
        self._gains.append(gain)

    def belief(self, untried: Sequence[Edit]) -> Belief:
        """About these edits, and then those that were observed."""
        # Importing these takes longer than all the rest of this package.
        from scipy.sparse import csr_array
        from scipy.sparse.linalg import lsqr

        edits, gains = [*untried, *self._edits], np.array(self._gains)
        sites, columns = np.array([edit.site for edit in edits]), np.array(self._columns, int)
        doubt = np.sqrt(self._promise ** (_FADING / (_FADING + len(gains))))
        prior = np.concatenate([_SITE * doubt, _OWN * doubt[sites[len(untried) :]]])
        mean = np.pad(_MEAN * self._promise, (0, len(self._edits)))
        if len(gains):
            design = csr_array((prior[columns], columns, self._ends), (len(gains), len(prior)))
            # Only their proportions count, since a confident model's gains are all small.
            gains /= np.sqrt(np.mean(gains**2)) if gains.any() else 1
            surprise = gains - design @ (mean / prior)
            mean += prior * lsqr(design, surprise, _NOISE, atol=1e-2, btol=1e-2)[0]
        # The exact variance would take an inverse, and the count of queries guides as well.
        variance = prior**2 / (1 + np.bincount(columns, minlength=len(prior)) / 2)
        first, new = len(self._promise), sites[: len(untried)]
        own_mean = np.concatenate([np.zeros(len(new)), mean[first:]])
        own_variance = np.concatenate([(_OWN * doubt[new]) ** 2, variance[first:]])
        deviation = _NARROWING * np.sqrt(variance[sites] + own_variance)
        return Belief(edits, mean[sites] + own_mean, deviation)
