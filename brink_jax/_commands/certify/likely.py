"""What sampling found, for the report: which inputs are `likely`, and what that means."""

from typing import Any, NamedTuple

import numpy as np

import spec_jax
import zono_jax

from ..._results import Outcome, Section, Table, histogram
from .question import Question
from .request import Request

_SHOWN = 24
_BINS = 24


class Likely(NamedTuple):
    """The part of an outcome that is particular to sampling.

    Attributes:
        where: `[inputs, eps]`.
        title: How the headline begins.
        part: Its headline is a sentence that follows the counts.
        rules: How the samples were drawn.
    """

    where: np.ndarray
    title: str
    part: Outcome
    rules: dict[str, str]


def of_shares(
    found: zono_jax.Share, tried: np.ndarray, question: Question, request: Request
) -> Likely:
    """`found` has a row for each pair of an input and an eps that was `tried`."""

    def spread(values: Any, otherwise: Any) -> np.ndarray:
        whole = np.full(tried.shape, otherwise)
        whole[tried] = values
        return whole

    likely, bound = spread(found.likely, False), spread(found.bound, np.float32(1))
    samples, lost = spread(found.samples, 0), spread(found.lost, 0)
    what = "the label is lost" if _is_label(question) else "the property fails"
    said = (
        f"Likely means that {what} on less than {100 * request.lost_share:.4g}% of random samples, "
        f"with the confidence {request.sureness} for each input. That is no proof."
    )
    if some := np.sum(likely[:, -1] & (lost[:, -1] > 0)):
        said += f" A few samples were lost at {some:,} of the likely inputs."
    columns = {"share_bound": bound[:, -1], "samples": samples[:, -1], "lost": lost[:, -1]}
    order, names = np.argsort(-bound[:, -1], kind="stable"), question.data.input_names
    rows = [
        [names[i], f"{lost[i, -1]:,} of {samples[i, -1]:,}", _percent_up(bound[i, -1])]
        for i in order[tried[order, -1]][:_SHOWN]
    ]
    note = "The highest bounds first. Sampling stops as soon as an input is settled."
    table = Table("Shares", ["input", "samples lost", "the share is below"], rows, note)
    summary = {"share": request.lost_share, "samples": samples.sum()}
    arrays = columns | {"sweep_share_bound": bound}
    part = Outcome(said, summary, columns, arrays, [table] if rows else [])
    title = question.region.title(question.eps[-1])
    return Likely(likely, title, part, {"samples": _distribution(question.region)})


def of_smoothing(
    found: zono_jax.Smoothed, sigma: float, question: Question, request: Request
) -> Likely:
    """`found` has a row for each input."""
    how = f"the model smoothed by noise of σ {sigma:.4g}"
    how += "" if request.denoiser is None else " and a denoiser"
    what = "keeps the label" if _is_label(question) else "has the property on most of its noise"
    where = "its own L2 radius" if request.eps is None else "that radius"
    said = (
        f"Likely means that the smoothed model {what} within {where}, with the confidence "
        f"{request.sureness} for each input. That says nothing of the model without the noise."
    )
    summary: dict[str, Any] = {"sigma": sigma, "samples": found.samples.sum()}
    radii, sections = found.radius[found.radius >= 0], list[Section]()
    # With an eps, sampling stops as soon as a radius has passed it.
    if radii.size and request.eps is None:
        summary["median_radius"] = np.median(radii)
        said += f" The median radius is {np.median(radii):.3g}."
        counts, edges = np.histogram(radii, _BINS, (0, float(radii.max()) or sigma))
        series = {"likely": counts.tolist()}
        sections = [histogram("Radii", "L2 radius", edges, series, "Of the smoothed model.")]
    columns = {"radius": found.radius, "samples": found.samples, "lost": found.lost}
    start = "For" if request.eps is None else f"{question.region.title(question.eps[-1])}, for"
    rules = {"samples": "Gaussian noise, which is not clipped"}
    rules["misclassified"] = "the model is wrong, and the smoothed model is not shown to be right"
    return Likely(
        np.asarray(found.likely),
        f"{start} {how}",
        Outcome(said, summary, columns, columns, sections),
        rules,
    )


def _is_label(question: Question) -> bool:
    return type(question.goal.property) is spec_jax.SameLabel


def _distribution(region: spec_jax.Region) -> str:
    if not isinstance(region, spec_jax.Ball | spec_jax.Rows | spec_jax.Lighting):
        return f"as {type(region).__name__} draws them"
    return "even over the region" if region.norm == "linf" else "even over the ball, then clipped"


def _percent_up(share: float) -> str:
    """With few digits, and still an upper bound."""
    return f"{np.ceil(1e5 * np.float64(share)) / 1e3:g}%"
