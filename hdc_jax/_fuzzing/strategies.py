"""Which search a strategy names."""

from . import changes
from .evolution import Evolution
from .mutators import Strategy
from .natural import Natural
from .search import Search
from .spaces import Space
from .sparse import Sparse
from .squares import Squares

WALKS = ("square", "sparse", "rays", "auto")
_NATURAL = ("natural", *changes.KINDS)


def family(strategy: Strategy) -> str:
    """One of `WALKS`, "natural", or "mutators" for the paper's search."""
    names = [part.partition(":")[0] for part in _parts(strategy)]
    families = {n if n in WALKS else "natural" if n in _NATURAL else "mutators" for n in names}
    if len(families) > 1 or (families & set(WALKS) and _parts(strategy) != names[:1]):
        raise ValueError(
            f"{', '.join(WALKS)} stand alone and take no size, and natural changes mix only with "
            "each other"
        )
    return families.pop() if families else "mutators"


def search(
    space: Space, strategy: Strategy, norm: str, guide: str, mutants: int, survivors: int
) -> Search:
    """The search for these options of `fuzz`."""
    name = family(strategy)
    if name == "mutators":
        return Evolution(space, norm, strategy, guide, mutants, survivors)
    if name == "natural":
        return Natural(space, norm, _changes(space, _parts(strategy)))
    if name == ("square" if norm == "l0" else "sparse"):
        raise ValueError(
            f"{name} is not for the norm {norm}: sparse is for l0, square for the rest"
        )
    return (Sparse if norm == "l0" else Squares)(space, norm, name)


def _parts(strategy: Strategy) -> list[str]:
    """The names in a strategy, with their sizes. A function has the empty name."""
    parts = [strategy] if isinstance(strategy, str) or callable(strategy) else strategy
    return [name.strip() for part in parts for name in ("" if callable(part) else part).split(",")]


def _changes(space: Space, parts: list[str]) -> changes.Changes:
    shape = space.original.shape
    if len(shape) not in (2, 3) or space.levels != 256 or not space.is_plain:
        raise ValueError(f"the strategy {parts[0]} needs an 8-bit image")
    return changes.Changes.named(parts, shape)
