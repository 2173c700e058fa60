"""The paper's RQ4: histograms of κ for each style, with and without the novelty objective.

python benchmarks/mimicry_layers.py MODEL.onnx --plot docs/images/mimicry_layers.png
"""

import argparse
import functools

import jax
import numpy as np
from matplotlib.figure import Figure

import brink_jax
import mimicry_jax
from brink_jax._bundled import GENERATOR

STRATEGIES = {"balance": "Confidence balance alone", "paper": "With novelty"}
BINS = 10


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model")
    parser.add_argument("--generator", default=GENERATOR)
    parser.add_argument("--candidates", type=int, default=30)
    parser.add_argument("--max-queries", type=int, default=1000)
    parser.add_argument("--plot", required=True)
    args = parser.parse_args()
    models = brink_jax.load_model(args.generator), brink_jax.load_classifier(args.model)
    keys = jax.random.split(jax.random.key(0), args.candidates)
    origins = np.arange(args.candidates) % models[0].n_classes

    figure = Figure(figsize=(9, 3.2), dpi=90, layout="constrained")
    panels = figure.subplots(1, 2, sharey=True)
    for axes, (strategy, title) in zip(panels, STRATEGIES.items(), strict=True):
        search = functools.partial(
            mimicry_jax.search, strategy=strategy, max_queries=args.max_queries, tolerance=0
        )
        results = jax.jit(jax.vmap(search, (0, None, None, 0)))(keys, *models, origins)
        kappa = np.asarray(results.kappa)[np.asarray(results.found)]
        shares = np.stack([np.histogram(k, BINS, (0, 1))[0] for k in kappa.T], 1) / len(kappa)
        extent = (-0.5, kappa.shape[1] - 0.5, 0, 1)
        cells = axes.imshow(
            shares, cmap="Blues", vmin=0, vmax=0.4, aspect="auto", origin="lower", extent=extent
        )
        axes.set(title=title, xlabel="style, from coarse to fine")
        extreme = shares[[0, -1]].sum(0).mean()
        print(f"{title}: {len(kappa)} found; {extreme:.0%} of κ lie within 0.1 of 0 or 1")
    panels[0].set_ylabel("κ, the origin's weight")
    figure.colorbar(cells, label="share of candidates", extend="max")
    figure.savefig(args.plot)


if __name__ == "__main__":
    main()
