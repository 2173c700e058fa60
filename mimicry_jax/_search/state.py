"""The state of a search, and its result."""

import dataclasses
import enum
from typing import Any, NamedTuple, Protocol

import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from .objectives import Candidate, boundary_distance
from .ranking import Front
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
    #: The origin is not one of the candidate's `ways` likeliest classes. Allow more queries.
    ESCAPED = 1
    #: The classifier gave the origin to none of the seeds drawn. Check its normalisation.
    NO_ORIGIN_SEED = 2
    #: Likewise for the target's class.
    NO_TARGET_SEED = 3
    #: The origin or the target is not an allowed class, or the two are the same.
    INVALID = 4
    #: A class that may not be the target is likelier than the target. Try `patience`.
    OFF_TARGET = 5
    #: The candidate is only a seed, far from the boundary. Allow more queries.
    ONLY_A_SEED = 6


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


class Photos(NamedTuple):
    """The images that the two seeds stand for, and what the generator misses of each."""

    images: Array
    residuals: Array
    gap: Array  # The Euclidean distance from the photo to the nearest of its rivals.


class Polish(NamedTuple):
    """What the last stage near a photo knows. It takes the place of the phase `CROSS`."""

    hints: Array
    images: Array  # The latest that were seen, as levels, and the newest first.
    logits: Array  # Their answers, and NaN in unused rows.
    merits: Array  # Of the two `sides`.
    is_tying: Array


class Drafting(NamedTuple):
    """Whether the next image is a draft, or the last draft in full."""

    is_draft: Array
    is_redraw: Array


class Champion(NamedTuple):
    """The seeds and the genome that have come nearest to a tie."""

    odds: Array
    latents: Array
    genome: Array


class Attempts(NamedTuple):
    """What a search with `patience` carries from one set of seeds to the next."""

    patience: Array
    reserve: Array  # With this many queries left, a target that was not reached yields.
    stalled: Array  # Queries since `record` was set.
    record: Array
    earlier: "SearchResult"
    latents: Array  # Of the present seeds.
    centre: Array  # Added to each proposal.
    champion: Champion
    target: Array  # As the search began.
    generation: Generation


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
    styles: Array  # [ways, num_ws, w_dim], the origin's seed first.
    seed_images: Array
    generation: Generation
    line: Any  # A `Line` for two classes, and a `Plane` for more.
    anchor: Any  # The fitness, shift and slope of the fittest proposal, where lines start.
    best: Candidate
    best_genome: Array
    sides: Candidate  # Two of them, on either side of the boundary.
    attempts: Attempts | None = None
    score: Array | None = None  # That of `best`, if the strategy has objectives of its own.
    front: Front | None = None
    given: Array | None = None  # The first one or two seeds, if they are not to be drawn.
    photos: Photos | None = None
    polish: Polish | None = None
    drafting: Drafting | None = None


class SearchResult(NamedTuple):
    """The best candidate that a search evaluated: by default, the nearest to the boundary.

    For a boundary among `ways` > 2 classes, `target` is a vector of `ways - 1`, there are `ways`
    seeds, and `kappa` holds each seed's share in each style, `[ways, num_ws]`.

    Attributes:
        found: it is a mix of usable seeds, and origin and target are the likeliest classes.
        status: a `Status`.
        image: what the classifier saw: HWC in [0, 1], on the 8-bit grid.
        probabilities: its answer on that image.
        origin: the class under test.
        target: the origin's strongest rival on the image, or the fixed target.
        kappa: the image is that of the styles `kappa * styles[0] + (1 - kappa) * styles[1]`.
            Near a photo it is that image, retouched.
        distance: the boundary distance; infinite without usable seeds.
        queries: predictions made, those of rejected seeds included.
        styles: the origin's seed and the target's, `[2, num_ws, w_dim]`.
        seed_images: their images.
        pair: an image on the origin's side of the boundary, and one just across it.
        pair_probabilities: the classifier's answers on those.
        objectives: with objectives of your own, their values, each plus the distance that is due
            to an uneven split. They are infinite if no candidate came within 1% of an even one.
        front: with several objectives, the Pareto `Front` of the candidates from these seeds.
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
    objectives: Array | None = None
    front: Front | None = None

    def with_answers(self, probabilities: Array) -> "SearchResult":
        """This result, given another runtime's probabilities for `image` and the two of `pair`."""
        status = placing(probabilities[0], self.origin, self.target)
        status = jnp.where(self.status == Status.ONLY_A_SEED, self.status, status)
        distance = boundary_distance(probabilities[0], self.origin, self.target)
        answered = self._replace(
            found=status == Status.FOUND,
            status=status,
            probabilities=probabilities[0],
            distance=jnp.where(jnp.isnan(distance), jnp.inf, distance),
            pair_probabilities=probabilities[1:],
        )
        return select(jnp.isfinite(self.distance), answered, self)


def placing(probabilities: Array, origin: Array, target: Array) -> Array:
    """The status of a candidate with usable seeds: whether its classes are the likeliest."""

    def is_behind(labels: Array) -> Array:
        # NaN counts as likelier.
        return jnp.sum(~(probabilities <= probabilities[labels].min())) > target.size

    off_target = jnp.where(is_behind(target), Status.OFF_TARGET, Status.FOUND)
    return jnp.where(is_behind(origin), Status.ESCAPED, off_target).astype(jnp.int32)


def put(sides: Candidate, side: Array, candidate: Candidate) -> Candidate:
    """The two candidates, with one replaced."""
    return jax.tree.map(lambda both, one: both.at[side].set(one), sides, candidate)


def select(condition: Array, a: Any, b: Any) -> Any:
    """One of two pytrees."""
    return jax.tree.map(lambda x, y: x if x is y else jnp.where(condition, x, y), a, b)
