"""A DeepJanus-style search (Riccio and Tonella, 2020), written from its description.

A digit is modelled by the control points of its outline. An individual is a pair of such digits,
and evolution seeks pairs that are close to each other, far from other pairs, and labelled apart.
"""

from typing import NamedTuple

import contourpy
import numpy as np
from PIL import Image, ImageDraw

from .baselines import Oracle

POPULATION = 10
# In pixels: the distance between control points, and the range of one's displacement.
_SPACING, _MOVES = 2, (0.05, 3.0)
_SUBPIXELS = 4
# How much a pair's own distance counts against its distance from the others.
_CLOSENESS = 0.1


class Digit(NamedTuple):
    """Closed curves of control points, their image, and the origin's lead on that image."""

    curves: list[np.ndarray]
    image: np.ndarray
    lead: float


def deepjanus(oracle: Oracle, source: np.random.Generator) -> None:
    """Evolve pairs from the origin's seed, until the oracle's budget is spent."""
    seed = np.asarray(oracle.seeds.seed_images[0])[..., 0]

    def judged(outlines: list[list[np.ndarray]]) -> list[Digit]:
        images = np.stack([rasterise(curves, seed.shape) for curves in outlines])
        ours, theirs = oracle.show(images[..., None])
        # Probabilities level off, and their logarithms do not.
        leads = np.log(ours + 1e-37) - np.log(theirs + 1e-37)
        return [Digit(*parts) for parts in zip(outlines, images, leads, strict=True)]

    outline = vectorise(seed)
    first = judged([outline, *(_mutated(outline, source) for _ in range(POPULATION - 1))])
    pairs = [(first[0], digit) for digit in first]
    while not oracle.spent:
        # The lesser of two ranks wins a tournament, and one member of the winner changes.
        winners = source.integers(POPULATION, size=(2, POPULATION)).min(0)
        parents = [pairs[rank][:: source.choice([1, -1])] for rank in winners]
        mutants = judged([_mutated(changed.curves, source) for changed, _ in parents])
        children = [(kept, mutant) for (_, kept), mutant in zip(parents, mutants, strict=True)]
        pairs = _ranked(pairs + children)[:POPULATION]


def vectorise(image: np.ndarray) -> list[np.ndarray]:
    """Evenly spaced points on each closed line of half brightness, in pixels."""
    curves = []
    for line in contourpy.contour_generator(z=np.pad(image, 1)).lines(0.5):
        along = np.r_[0, np.linalg.norm(np.diff(line, axis=0), axis=1).cumsum()]
        places = np.linspace(0, along[-1], max(round(along[-1] / _SPACING), 3), endpoint=False)
        curves.append(np.column_stack([np.interp(places, along, axis) for axis in line.T]) - 0.5)
    return curves


def rasterise(curves: list[np.ndarray], shape: tuple[int, ...]) -> np.ndarray:
    """The 8-bit image of what an odd number of smoothed curves enclose."""
    height, width = shape
    ink = np.zeros((_SUBPIXELS * height, _SUBPIXELS * width), bool)
    for points in curves:
        # Chaikin's corner cutting, which tends to the quadratic spline of the control points.
        for _ in range(2):
            step = np.roll(points, -1, 0) - points
            points = np.stack([points + step / 4, points + 3 * step / 4], 1).reshape(-1, 2)
        canvas = Image.new("1", ink.shape[::-1])
        ImageDraw.Draw(canvas).polygon((_SUBPIXELS * points).ravel().tolist(), fill=1)
        ink ^= np.asarray(canvas)
    cover = ink.reshape(height, _SUBPIXELS, width, _SUBPIXELS).mean((1, 3))
    return (np.rint(255 * cover) / 255).astype(np.float32)


def _mutated(curves: list[np.ndarray], source: np.random.Generator) -> list[np.ndarray]:
    """With one control point displaced."""
    points, angle = np.concatenate(curves), source.uniform(0, 2 * np.pi)
    move = source.uniform(*_MOVES) * np.array([np.cos(angle), np.sin(angle)])
    points[source.integers(len(points))] += move
    return np.split(points, np.cumsum([len(curve) for curve in curves])[:-1])


def _ranked(pairs: list[tuple[Digit, Digit]]) -> list[tuple[Digit, Digit]]:
    """By how many others dominate each, in nearness to the frontier and in quality."""
    leads = np.array([[digit.lead for digit in pair] for pair in pairs])
    images = np.array([[digit.image.ravel() for digit in pair] for pair in pairs])
    frontier = np.maximum(leads.prod(1), -1)
    middles = images.mean(1)
    sparseness = np.sort(np.linalg.norm(middles[:, None] - middles, axis=2))[:, 1]
    quality = sparseness - _CLOSENESS * np.linalg.norm(images[:, 0] - images[:, 1], axis=1)
    beaten_by = ((frontier < frontier[:, None]) & (quality >= quality[:, None])).sum(1)
    return [pairs[i] for i in np.lexsort((-quality, frontier, beaten_by))]
