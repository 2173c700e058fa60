"""The state of a search, and its result."""

import dataclasses
import enum
from typing import NamedTuple, Protocol

import jax
from jax import Array
from jax.typing import ArrayLike

from .line import Line
from .objectives import Candidate
from .strategy import Generation, Strategy


class StyleGenerator(Protocol):
    """What the search needs of a generator. `n_classes` is 0 if it is unconditional."""

    @property
    def z_dim(self) -> int: ...
    @property
    def n_classes(self) -> int: ...
    def map(self, z: Array, label: Array, *, psi: ArrayLike) -> Array: ...
    def synthesize(self, w: Array) -> Array: ...


class Status(enum.IntEnum):
    """How a search ended."""

    FOUND = 0
    #: The origin is not one of the candidate's two likeliest classes. Allow more queries.
    ESCAPED = 1
    #: The classifier gave the origin to none of the seeds drawn. Check its normalisation.
    NO_ORIGIN_SEED = 2
    #: Likewise for the target's class.
    NO_TARGET_SEED = 3
    #: The origin or the target is not an allowed class, or the two are the same.
    INVALID = 4


class Phase(enum.IntEnum):
    """What the next prediction is for."""

    ORIGIN = 0
    TARGET = 1
    SEARCH = 2
    CROSS = 3


@dataclasses.dataclass(frozen=True)
class Settings:
    """The static options of `search_init`."""

    strategy: Strategy
    rivals: tuple[bool, ...]
    dynamic: bool
    shape: tuple[int, ...]
    fit: str
    outputs: str | None


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class SearchState:
    """A search between two predictions. Only `key`, `done` and `queries` are public."""

    settings: Settings = dataclasses.field(metadata={"static": True})
    key: Array
    done: Array
    queries: Array

    origin: Array
    target: Array  # The class of the target's seed; negative while it is left to the runner-up.
    psi: Array
    max_queries: Array
    max_draws: Array
    tolerance: Array
    valid: Array
    gives_probabilities: Array

    phase: Array
    phase_queries: Array
    styles: Array  # [2, num_ws, w_dim], the origin's seed first, as in all pairs here.
    seed_images: Array
    generation: Generation
    line: Line
    anchor: Array  # The fitness, shift and slope of the fittest proposal, where lines start.
    best: Candidate
    best_genome: Array
    sides: Candidate  # Two of them, on either side of the boundary.


class SearchResult(NamedTuple):
    """The candidate nearest to the boundary among all that a search evaluated.

    Attributes:
        found: the seeds were usable, and the origin is one of the two likeliest classes.
        status: a `Status`.
        image: what the classifier saw: HWC in [0, 1], on the 8-bit grid.
        probabilities: its answer on that image.
        origin: the class under test.
        target: the origin's strongest rival on the image, or the fixed target.
        kappa: the image is that of the styles `kappa * styles[0] + (1 - kappa) * styles[1]`.
        distance: the boundary distance; infinite without usable seeds.
        queries: predictions made, those of rejected seeds included.
        styles: the origin's seed and the target's, `[2, num_ws, w_dim]`.
        seed_images: their images.
        pair: an image on the origin's side of the boundary, and one just across it.
        pair_probabilities: the classifier's answers on those.
    """

    found: Array
    status: Array
    image: Array
    probabilities: Array
    origin: Array
    target: Array
    kappa: Array
    distance: Array
    queries: Array
    styles: Array
    seed_images: Array
    pair: Array
    pair_probabilities: Array
