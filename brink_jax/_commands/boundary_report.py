"""The pictures and tables of `brink boundary`."""

from typing import Any

import numpy as np

from mimicry_jax import SearchResult

from .._results import Gallery, Plot, Section, Table, Tile, new_plot

_SHOWN = 30


def sections(results: SearchResult, summary: dict[str, Any]) -> list[Section]:
    """The report on a batch of results."""
    if not results.found.any():
        return [_by_class(results)]
    return [
        _gallery(results),
        _class_map(results),
        _by_class(results),
        _distances(results),
        _layers(np.asarray(summary["layer_use"])),
    ]


def _gallery(results: SearchResult) -> Gallery:
    found, tiles = np.flatnonzero(results.found), []
    for row in found[np.unique(np.linspace(0, len(found) - 1, _SHOWN).round().astype(int))]:
        pair, seeds = (results.origin[row], results.target[row]), results.seed_images[row]
        caption = " or ".join(f"{c} ({results.probabilities[row, c]:.1%})" for c in pair)
        tiles.append(Tile((seeds[0], results.image[row], seeds[1]), f"#{row}: {caption}"))
    note = "The origin's seed, the input on the boundary, and the target's seed."
    return Gallery("Boundary inputs", tiles, note)


def _class_map(results: SearchResult) -> Plot:
    pairs = np.stack([results.origin, results.target])[:, results.found]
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


def _layers(use: np.ndarray) -> Plot:
    figure, axes = new_plot(xlabel="style, from coarse to fine", ylabel="mean weight of the target")
    axes.bar(np.arange(len(use)), use)
    axes.set_ylim(0, 1)
    return Plot("Use of each layer", figure)
