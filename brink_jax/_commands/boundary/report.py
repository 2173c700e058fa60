"""What `brink boundary` has to say."""

import dataclasses
from collections.abc import Sequence
from typing import Any

import numpy as np

from mimicry_jax import SearchResult, Status

from ..._results import Axis, Chart, Gallery, Outcome, Section, Series, Table, Tile
from ..._results.charts import decades, share_within

_SHOWN, _PHOTOS_SHOWN = 30, 100
_BINS = 10


@dataclasses.dataclass(frozen=True)
class Naming:
    """The classes' names, and with `--near` each candidate's photo and the names of all photos."""

    classes: Sequence[str] | None
    index: np.ndarray | None = None
    photos: Sequence[str] | None = None

    def of_class(self, label: Any) -> str:
        return str(label) if self.classes is None or label < 0 else self.classes[label]

    def of_candidate(self, row: Any) -> str:
        if self.index is None:
            return f"#{row}"
        return f"#{self.index[row]}" if self.photos is None else self.photos[self.index[row]]


def targets_of(results: SearchResult) -> np.ndarray:
    """A row of targets for each candidate, however many classes tie."""
    return np.reshape(results.target, (len(results.target), -1))


def outcome(
    results: SearchResult,
    summary: dict[str, Any],
    naming: Naming,
    more: dict[str, Any],
    warnings: Sequence[str],
) -> Outcome:
    """The outcome of a batch of results. `more` are further columns, which are arrays too."""
    targets, rows = targets_of(results), np.arange(len(results.found))
    if naming.index is not None:
        more = more | {"index": naming.index}
    arrays = {name: values for name, values in results._asdict().items() if values is not None}
    if front := arrays.pop("front", None):
        arrays |= {f"front_{name}": values for name, values in front._asdict().items()}
    arrays |= {"target": targets[:, 0]} | more
    columns = {"index": rows} | {name: arrays[name] for name in ("origin", "target", "found")}
    if targets.shape[1] > 1:
        arrays["targets"], columns["targets"] = targets, [" ".join(map(str, t)) for t in targets]
    columns |= {
        "status": [Status(status).name.lower() for status in results.status],
        "distance": results.distance,
        "queries": results.queries,
    }
    if naming.photos is not None:
        columns["name"] = [naming.of_candidate(row) for row in rows]
    if naming.classes is not None:
        for role in ("origin", "target"):
            columns[f"{role}_name"] = [naming.of_class(label) for label in arrays[role]]
    return Outcome(
        _headline(summary, ways=1 + targets.shape[1], is_near=naming.index is not None),
        summary,
        columns=columns | more,
        arrays=arrays,
        sections=_sections(results, summary, naming),
        images={int(row): results.image[row] for row in np.flatnonzero(results.found)},
        warnings=[*warnings, *_seedless(results, is_near=naming.index is not None)],
    )


def _headline(summary: dict[str, Any], *, ways: int, is_near: bool) -> str:
    parts = [f"Found {summary['found']} of {summary['total']} boundary inputs"]
    if np.isfinite(median := summary["median_boundary_distance"]):
        among = f" among {ways} classes" if ways > 2 else ""
        parts.append(f"at a median distance of {median:.2g} from an even split{among}")
        if is_near and summary["found"]:
            parts[-1] += f" and {summary['median_seed_distance']:.2g} (L2) from their photos"
    return ", ".join([*parts, f"with {summary['mean_queries']:.0f} predictions each."])


def _seedless(results: SearchResult, *, is_near: bool) -> list[str]:
    warnings = []
    for status, classes, role in (
        (Status.NO_ORIGIN_SEED, results.origin, "origin"),
        (Status.NO_TARGET_SEED, results.target, "target"),
    ):
        if not (failed := results.status == status).any():
            continue
        which = "the" if classes.ndim == 1 else "one of the"
        cause = (
            f"had no usable {role} seed: the model never agreed with the generator on {which} "
            f"classes {np.unique(classes[failed]).tolist()}. Check that both know the same data"
        )
        if is_near:
            cause = "found no rival that the model gives another class. Add photos of other classes"
        warnings.append(
            f"{failed.sum()} candidates {cause}, and see to --mean, --std, --fit and --max-queries."
        )
    return warnings


def _sections(results: SearchResult, summary: dict[str, Any], naming: Naming) -> list[Section]:
    if not results.found.any():
        return [_by_class(results, naming)]
    return [
        _gallery(results, naming) if naming.index is None else _photos(results, naming),
        _class_map(results, naming),
        _by_class(results, naming),
        _distances(results),
        _layers(results, np.asarray(summary["layer_use"])),
    ]


def _caption(results: SearchResult, row: int, naming: Naming) -> str:
    tied = (results.origin[row], *targets_of(results)[row])
    shares = (f"{naming.of_class(c)} ({results.probabilities[row, c]:.1%})" for c in tied)
    return f"{naming.of_candidate(row)}: {' or '.join(shares)}"


def _photos(results: SearchResult, naming: Naming) -> Gallery:
    tiles = []
    for row in np.flatnonzero(results.found)[:_PHOTOS_SHOWN]:
        photo, image = results.seed_images[row, 0], results.image[row]
        channels = (0.5 + image - photo).transpose(2, 0, 1)
        tiles.append(Tile((photo, image, *channels), _caption(results, row, naming)))
    note = (
        "Each photo, its input on the boundary, and that input less the photo, for each channel in "
        "turn. There grey is no change, and black and white are half the range or more."
    )
    return Gallery("Boundary inputs", tiles, note)


def _gallery(results: SearchResult, naming: Naming) -> Gallery:
    found, tiles = np.flatnonzero(results.found), []
    for row in found[np.unique(np.linspace(0, len(found) - 1, _SHOWN).round().astype(int))]:
        seeds = results.seed_images[row]
        difference = (1 + results.image[row] - seeds[0]) / 2
        pictures = (seeds[0], results.image[row], *seeds[1:], difference)
        tiles.append(Tile(pictures, _caption(results, row, naming)))
    note = (
        "The origin's seed, the input on the boundary, each target's seed, and the input less the "
        "origin's seed, in which grey is no change."
    )
    return Gallery("Boundary inputs", tiles, note)


def _class_map(results: SearchResult, naming: Naming) -> Chart:
    pairs = np.stack(np.broadcast_arrays(results.origin[:, None], targets_of(results)))
    pairs = pairs[:, results.found].reshape(2, -1)
    classes = np.union1d(results.origin, pairs[1])
    places = np.searchsorted(classes, pairs)
    (origins, targets), counts = np.unique(places, axis=1, return_counts=True)
    cells = Series("cells", targets, origins, shades=counts / counts.max())
    names = {i: naming.of_class(classes[i]) for i in range(0, len(classes), -(-len(classes) // 15))}
    across = Axis("target", -0.5, len(classes) - 0.5, names=names)
    down = Axis("origin", across.high, across.low, names=names)
    note = f"Candidates between each pair of classes. The darkest cell has {counts.max():,}."
    return Chart("Boundaries found", across, down, [cells], note)


def _by_class(results: SearchResult, naming: Naming) -> Table:
    rows = []
    for origin in np.unique(results.origin):
        ours = results.origin == origin
        found = f"{results.found[ours].sum()} of {ours.sum()}"
        median, queries = np.median(results.distance[ours]), results.queries[ours].mean()
        rows.append((naming.of_class(origin), found, median, queries))
    return Table("By class", ("Origin", "Found", "Median distance", "Mean queries"), rows)


def _distances(results: SearchResult) -> Chart:
    distances = results.distance[results.found]
    across = decades("boundary distance", distances, least=1e-6)
    steps = share_within(distances, len(results.found), across)
    return Chart("Distance to the boundary", across, Axis("% within it", 0, 100), [steps])


def _layers(results: SearchResult, use: np.ndarray) -> Chart:
    kappa = results.kappa[results.found]
    kappa = kappa if kappa.ndim == 2 else kappa[:, 0]
    counts = np.stack([np.histogram(k, _BINS, (0, 1))[0] for k in kappa.T])
    style, share = counts.nonzero()
    cells = Series("cells", style, share, shades=counts[style, share] / counts.max())
    means = Series("marked", range(len(use)), _BINS * (1 - use) - 0.5, "darkorange", "mean")
    styles = {i: str(i) for i in range(0, len(use), -(-len(use) // 20))}
    across = Axis("style, from coarse to fine", -0.5, len(use) - 0.5, names=styles)
    weights = {_BINS * share - 0.5: f"{share:g}" for share in (0, 0.5, 1)}
    up = Axis("κ, the origin's weight", -0.5, _BINS - 0.5, names=weights)
    note = "A histogram of κ for each style, darker where more candidates lie."
    return Chart("Use of each layer", across, up, [cells, means], note)
