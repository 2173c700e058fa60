"""The paper's Tables 1 to 3 and Figures 6 and 7: Mimicry against Sinvad and DeepJanus."""

import jax
import numpy as np
import scipy.stats
from matplotlib.figure import Figure

import mimicry_jax
from mimicry_jax import SearchResult

from ..study import Study, table
from .searches import DEEPJANUS, DEFAULT, PAPER, SINVAD, budgets, methods, searched, take
from .subjects import DATA

#: The paper's escape ratio (Table 1), and seconds for 15,000 predictions (Table 3).
TABLES_1_AND_3 = {
    ("mnist", PAPER): (0, 78.98),
    ("mnist", SINVAD): (0.01, 3.34),
    ("mnist", DEEPJANUS): (0.02, 3.90),
    ("cifar10", PAPER): (0, 81.04),
    ("cifar10", SINVAD): (0.30, 4.91),
}
#: Its p for each of the `MEASURES` (Table 2).
TABLE_2 = {
    ("mnist", SINVAD): (0.283, 0.014, 0.986),
    ("mnist", DEEPJANUS): (1.19e-7, 1, 0.998),
    ("cifar10", SINVAD): (4.08e-31, 1.03e-25, 0.001),
}
#: Mimicry's median boundary distance, read from Figure 6 by eye.
MEDIANS = {"mnist": 0.043, "cifar10": 0.032}
#: Each with the side on which it is better.
MEASURES = {"Boundary distance": "less", "Laplacian variance": "greater", "Coverage": "greater"}

_measures = jax.jit(mimicry_jax.measures)


def tables(study: Study) -> None:
    """Print the three tables, and draw distance against queries, and the first candidates."""
    for data in DATA:
        _effectiveness(study, data)
    _significance(study)
    _curves(study).savefig(study.folder / "mimicry_queries.png")
    found = [searched(study, "mnist", m)[0][-1] for m in (DEFAULT, PAPER, SINVAD, DEEPJANUS)]
    # The seeds, and each method's images below them.
    rows = [found[0].seed_images[:10, 0], *(results.image[:10] for results in found)]
    study.save_sheet("mimicry_methods", np.array(rows))


def _effectiveness(study: Study, data: str) -> None:
    rows = []
    for method in methods(data):
        results, seconds = searched(study, data, method)
        figures = _measures(results[-1])
        cells = [f"{figures['escape_ratio']:.2f}", f"{15_000 * seconds:.0f}"]
        for column, value in enumerate(TABLES_1_AND_3.get((data, method), ())):
            cells[column] += f" ({value:g})"
        medians = [np.median(each.distance) for each in results]
        others = (float(figures[name]) for name in ("label_coverage", "laplacian_variance"))
        rows.append((method, *medians, *others, *cells))
    stops = [f"Distance at {budget:,}" for budget in budgets(study)]
    table(
        f"Tables 1 and 3 on {data}, {len(results[0].found)} candidates; the paper's in brackets",
        ("Method", *stops, "Coverage", "Laplacian", "Escape ratio", "CPU seconds for 15,000"),
        rows,
        f"""{PAPER} is the paper's search, whose median distance there is {MEDIANS[data]}. Here
        each method is scored by its best image, and the paper picks by the sum of its objectives.
        Its seconds are for a generator of a hundred times the parameters. A class's coverage is at
        most its number of candidates over nine.""",
    )


def _significance(study: Study) -> None:
    rows = []
    for (data, baseline), published in TABLE_2.items():
        for method in (PAPER, DEFAULT):
            ours, theirs = (_samples(searched(study, data, m)[0][-1]) for m in (method, baseline))
            cells = map(_test, ours, theirs, MEASURES.values(), published)
            rows.append((data, method, baseline, *cells))
    table(
        "Table 2: p of a one-tailed Mann–Whitney test and Cohen's d; the paper's p in brackets",
        ("Data", "Is this better", "than this?", *MEASURES),
        rows,
        """The paper has 100 candidates, and fewer cannot give a p as small. Both baselines are
        written from their descriptions, and our Sinvad's VAE learns from 2,000 to 3,000 images.""",
    )


def _samples(results: SearchResult) -> list[np.ndarray]:
    """The `MEASURES` of each candidate, or for coverage of each class."""
    singles = [_measures(take(results, [row])) for row in np.flatnonzero(results.found)]
    classes = [_measures(take(results, results.origin == c)) for c in np.unique(results.origin)]
    return [
        results.distance,
        np.array([each["laplacian_variance"] for each in singles]),
        np.array([each["label_coverage"] for each in classes]),
    ]


def _test(ours: np.ndarray, theirs: np.ndarray, better: str, published: float) -> str:
    p = scipy.stats.mannwhitneyu(ours, theirs, alternative=better).pvalue
    effect = abs(ours.mean() - theirs.mean()) / np.sqrt((ours.var(ddof=1) + theirs.var(ddof=1)) / 2)
    return f"{p:.2g} ({published:.2g}), d = {effect:.1f}"


def _curves(study: Study) -> Figure:
    figure = Figure(figsize=(10, 3.6), dpi=90, layout="constrained")
    panels = figure.subplots(1, len(DATA), sharey=True)
    for axes, data in zip(panels, DATA, strict=True):
        for method in methods(data):
            medians = [np.median(each.distance) for each in searched(study, data, method)[0]]
            colour = f"C{methods('mnist').index(method)}"
            axes.loglog(budgets(study), medians, "o-", color=colour, label=method)
        axes.plot(15_000, MEDIANS[data], "k*", ms=11, label="Mimicry in the paper")
        axes.set(title=data, xlabel="queries")
    panels[0].set_ylabel("median boundary distance")
    figure.legend(*panels[0].get_legend_handles_labels(), loc="outside right center", frameon=False)
    return figure
