"""The pictures and tables of `brink boundary`."""

from typing import Any

import numpy as np

from mimicry_jax import SearchResult

from ..._results import Gallery, Plot, Section, Table, Tile, new_plot

_SHOWN = 30
_BINS = 10


def targets_of(results: SearchResult) -> np.ndarray:
    """A row of targets for each candidate, however many classes tie."""
    return np.reshape(results.target, (len(results.target), -1))


def sections(results: SearchResult, summary: dict[str, Any]) -> list[Section]:
    """The report on a batch of results."""
    if not results.found.any():
        return [_by_class(results)]
    return [
        _gallery(results),
        _class_map(results),
        _by_class(results),
        _distances(results),
        _layers(results, np.asarray(summary["layer_use"])),
    ]


def _gallery(results: SearchResult) -> Gallery:
    found, tiles = np.flatnonzero(results.found), []
    for row in found[np.unique(np.linspace(0, len(found) - 1, _SHOWN).round().astype(int))]:
        tied, seeds = (results.origin[row], *targets_of(results)[row]), results.seed_images[row]
        caption = " or ".join(f"{c} ({results.probabilities[row, c]:.1%})" for c in tied)
        difference = (1 + results.image[row] - seeds[0]) / 2
        pictures = (seeds[0], results.image[row], *seeds[1:], difference)
        tiles.append(Tile(pictures, f"#{row}: {caption}"))
    note = (
        "The origin's seed, the input on the boundary, each target's seed, and the input less the "
        "origin's seed, in which grey is no change."
    )
    return Gallery("Boundary inputs", tiles, note)


def _class_map(results: SearchResult) -> Plot:
    pairs = np.stack(np.broadcast_arrays(results.origin[:, None], targets_of(results)))
    pairs = pairs[:, results.found].reshape(2, -1)
    classes = np.union1d(results.origin, pairs[1])
    counts = np.zeros((len(classes), len(classes)), int)
    np.add.at(counts, tuple(np.searchsorted(classes, pairs)), 1)
    figure, axes = new_plot(xlabel="target", ylabel="origin")
    axes.imshow(counts, cmap="Blues", aspect="auto")
    labelled = np.arange(0, len(classes), -(-len(classes) // 20))
    axes.set_xticks(labelled, classes[labelled])
    axes.set_yticks(labelled, classes[labelled])
    if len(labelled) == len(classes):
        for i, j in np.argwhere(counts):
            colour = "white" if 2 * counts[i, j] > counts.max() else "black"
            axes.text(j, i, counts[i, j], ha="center", va="center", color=colour)
    return Plot("Boundaries found", figure, "Candidates between each pair of classes.")


def _by_class(results: SearchResult) -> Table:
    rows = []
    for origin in np.unique(results.origin):
        ours = results.origin == origin
        found = f"{results.found[ours].sum()} of {ours.sum()}"
        rows.append(
            (origin, found, np.median(results.distance[ours]), results.queries[ours].mean())
        )
    return Table("By class", ("Origin", "Found", "Median distance", "Mean queries"), rows)


def _distances(results: SearchResult) -> Plot:
    figure, axes = new_plot(xlabel="boundary distance", ylabel="share of candidates within it")
    distances = np.sort(np.maximum(results.distance[results.found], 1e-6))
    axes.step(distances, np.arange(1, len(distances) + 1) / len(results.found), where="post")
    axes.set(xscale="log", ylim=(0, 1.02))
    return Plot("Distance to the boundary", figure)


def _layers(results: SearchResult, use: np.ndarray) -> Plot:
    kappa = results.kappa[results.found]
    kappa = kappa if kappa.ndim == 2 else kappa[:, 0]
    shares = np.stack([np.histogram(k, _BINS, (0, 1))[0] for k in kappa.T], 1) / len(kappa)
    figure, axes = new_plot(xlabel="style, from coarse to fine", ylabel="κ, the origin's weight")
    extent = (-0.5, len(use) - 0.5, 0, 1)
    cells = axes.imshow(shares, cmap="Blues", vmin=0, aspect="auto", origin="lower", extent=extent)
    axes.plot(1 - use, "o", color="darkorange")
    axes.locator_params(axis="x", integer=True)
    figure.colorbar(cells, label="share of candidates")
    return Plot("Use of each layer", figure, "A histogram of κ for each style. Dots are the means.")
