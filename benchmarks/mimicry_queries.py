"""Boundary distance against queries, for our strategies and the baselines, from the same seeds.

    pip install ".[bench]"
    python benchmarks/mimicry_queries.py MODEL.onnx --plot docs/images/mimicry_queries.png

Our searches pay for their seeds out of the budget, and the baselines get them free. The last two
columns compare a row's distances with the default's: p is from a Mann–Whitney test, and A is the
probability that the default's is the smaller.
"""

import argparse
import functools
import time
from typing import Any

import jax
import mimicry_baselines as baselines
import numpy as np
import scipy.stats
from matplotlib.figure import Figure

import brink_jax
import mimicry_jax
from brink_jax._bundled import GENERATOR

SHORT = [30, 100, 300, 1000]
LONG = [*SHORT, 15_000]
MEASURES = ("escape_ratio", "label_coverage", "laplacian_variance")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model")
    parser.add_argument("--generator", default=GENERATOR)
    parser.add_argument("--data", default="mnist:train", help="to train the VAE on")
    parser.add_argument("--pairs", type=int, default=30)
    parser.add_argument("--quick", action="store_true", help="stop all at 1,000 queries")
    parser.add_argument("--budget", type=int, help="run all with this many queries alone")
    parser.add_argument("--mean", type=float, nargs="+")
    parser.add_argument("--std", type=float, nargs="+")
    parser.add_argument("--plot")
    args = parser.parse_args()

    generator = brink_jax.load_model(args.generator)
    classifier = brink_jax.load_classifier(args.model, mean=args.mean, std=args.std)
    origins = np.arange(args.pairs) % generator.n_classes
    short = [args.budget] if args.budget else SHORT
    long = short if args.quick or args.budget else LONG

    @functools.partial(jax.jit, static_argnames="strategy")
    def ours(seed: int, budget: int, strategy: str = "project") -> Any:
        search = functools.partial(
            mimicry_jax.search, max_queries=budget, tolerance=0, strategy=strategy
        )
        keys = jax.random.split(jax.random.key(seed), args.pairs)
        return jax.vmap(search, (0, None, None, 0))(keys, generator, classifier, origins)

    seeds = jax.device_get(ours(0, args.budget or 100))
    assert np.isfinite(seeds.distance).all(), "some class has no usable seed"

    def baseline(search: Any, budgets: list[int]) -> dict[int, Any]:
        oracles = []
        for i in range(args.pairs):
            pair = jax.tree.map(lambda leaf, i=i: leaf[i], seeds)
            oracles.append(baselines.Oracle(generator, classifier, pair, budgets))
            search(oracles[-1], np.random.default_rng(i))
        return {n: _stack([o.best_at.get(n, o.result()) for o in oracles]) for n in budgets}

    def redrawing(budget: int) -> Any:
        tries = _stack([jax.device_get(ours(seed, budget // 3)) for seed in range(3)])
        return jax.tree.map(
            lambda leaf: leaf[tries.distance.argmin(0), np.arange(args.pairs)], tries
        )

    methods = {
        "project (default)": lambda: {n: seeds if args.budget else ours(0, n) for n in short},
        "project, best of 3 seed pairs": lambda: {n: redrawing(n) for n in short[1:3]},
        "one bisection": lambda: baseline(baselines.one_bisection, short),
        "bisection on random paths": lambda: baseline(baselines.random_paths, short),
        "random search": lambda: baseline(baselines.random_search, short),
        "Sinvad-style, in a VAE": lambda: baseline(
            baselines.sinvad(brink_jax.load_dataset(args.data).x), short
        ),
        "AGE-MOEA-2 (pymoo)": lambda: baseline(baselines.age_moea2, long),
        "paper (two objectives)": lambda: {n: ours(0, n, "paper") for n in long},
    }
    print("| Method | Queries | Median | 90th percentile |", " | ".join(MEASURES), "| p | A |")
    curves, default = {}, {}
    for name, method in methods.items():
        start = time.process_time()
        curves[name] = {}
        for n, results in method().items():
            curves[name][n] = np.percentile(results.distance, [50, 90])
            figures = jax.jit(mimicry_jax.measures)(results)
            cells = [*curves[name][n], *(figures[key] for key in MEASURES)]
            if name == "project (default)":
                default[n] = results.distance
            elif n in default:
                cells += _compare(default[n], results.distance)
            print(f"| {name} | {n} |", " | ".join(f"{cell:.2g}" for cell in cells), "|")
        print(f"<!-- {time.process_time() - start:.0f} s of CPU -->", flush=True)
    if args.plot:
        _plot(curves).savefig(args.plot)


def _compare(ours: np.ndarray, theirs: np.ndarray) -> list[float]:
    """The p of a two-sided Mann–Whitney test, and Vargha and Delaney's effect size A."""
    test = scipy.stats.mannwhitneyu(theirs, ours)
    return [test.pvalue, test.statistic / (len(ours) * len(theirs))]


def _stack(results: list[Any]) -> Any:
    return jax.tree.map(lambda *leaves: np.stack(leaves), *results)


def _plot(curves: dict[str, dict[int, np.ndarray]]) -> Figure:
    figure = Figure(figsize=(10, 4), dpi=90, layout="constrained")
    panels = figure.subplots(1, 2, sharey=True)
    for column, (axes, title) in enumerate(zip(panels, ("Median", "90th percentile"), strict=True)):
        for name, curve in curves.items():
            axes.loglog(list(curve), [pair[column] for pair in curve.values()], "o-", label=name)
        axes.set(title=title, xlabel="queries")
    panels[0].set_ylabel("boundary distance")
    figure.legend(*panels[0].get_legend_handles_labels(), loc="outside right center", frameon=False)
    return figure


if __name__ == "__main__":
    main()
