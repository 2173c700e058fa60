"""What each style does (the paper's Figure 3), and how a search uses it (Figures 8 and 9)."""

import functools
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from matplotlib.figure import Figure

import brink_jax
import mimicry_jax

from ..study import Study, table
from .subjects import DATA, DIFFUSION, models

CAR, TRUCK = 1, 9
BINS = 10
STRATEGIES = {"balance": "Confidence balance alone", "paper": "With novelty"}


def mixing(study: Study) -> None:
    """A row for each generator: a car, with a truck's coarse, middle or fine styles, the truck.

    The diffusion model has no classes, so it inverts the first car and truck of the test images.
    """
    small, large = brink_jax.load_generator("cifar10"), brink_jax.load_generator(DIFFUSION)
    latents = np.random.default_rng(0).standard_normal((2, small.z_dim), np.float32)
    data = brink_jax.load_dataset(DATA["cifar10"][1])
    photos = data.x[[np.argmax(data.y == label) for label in (CAR, TRUCK)]]

    def measure() -> dict[str, Any]:
        drawn = jax.jit(jax.vmap(type(small).map, (None, 0, 0)))(
            small, latents, np.array([CAR, TRUCK])
        )
        invert = jax.jit(jax.vmap(mimicry_jax.invert, (None, None, 0)))
        inverted = invert(jax.random.key(0), large, photos)
        return {"image": [_mixes(small, drawn), _mixes(large, inverted)]}

    study.save_sheet("mimicry_mixing", study.kept("mixing", measure)["image"])


@jax.jit
def _mixes(generator: Any, styles: jax.Array) -> jax.Array:
    third = 3 * np.arange(styles.shape[1]) // styles.shape[1]
    swapped = np.stack([third < 0, third == 0, third == 1, third == 2, third >= 0])
    mixed = jnp.where(swapped[..., None], styles[1], styles[0])
    return jax.vmap(lambda w: mimicry_jax.to_pixels(generator.synthesize(w)))(mixed)


def layers(study: Study) -> None:
    """Histograms of κ for each style on MNIST, without and with the novelty objective."""
    figure, rows = Figure(figsize=(9, 3.2), dpi=90, layout="constrained"), []
    panels = figure.subplots(1, 2, sharey=True)
    for axes, (strategy, title) in zip(panels, STRATEGIES.items(), strict=True):
        sizes = study.size(30, 100), study.size(1000, 15_000)
        measure = functools.partial(_weights, strategy, *sizes)
        kappa = study.kept(f"layers-{strategy}-{sizes[0]}", measure)["kappa"]
        shares = np.stack([np.histogram(k, BINS, (0, 1))[0] for k in kappa.T], 1) / len(kappa)
        extent = (-0.5, kappa.shape[1] - 0.5, 0, 1)
        cells = axes.imshow(
            shares, cmap="Blues", vmin=0, vmax=0.4, aspect="auto", origin="lower", extent=extent
        )
        axes.set(title=title, xlabel="style, from coarse to fine")
        rows.append((title, len(kappa), f"{shares[[0, -1]].sum(0).mean():.0%}"))
    panels[0].set_ylabel("κ, the origin's weight")
    figure.colorbar(cells, label="share of candidates", extend="max")
    figure.savefig(study.folder / "mimicry_layers.png")
    table(
        "Figure 9: the use of the styles",
        ("Objectives", "Candidates", "κ within 0.1 of 0 or 1; 20% if uniform"),
        rows,
        "The paper finds a clear trend towards the extremes with novelty, after 150 generations.",
    )


def _weights(strategy: str, count: int, queries: int) -> dict[str, Any]:
    """The κ of the candidates that are found."""
    options = {"strategy": strategy, "max_queries": queries, "tolerance": 0}
    search = jax.vmap(functools.partial(mimicry_jax.search, **options), (0, None, None, 0))
    keys, origins = jax.random.split(jax.random.key(0), count), np.arange(count) % 10
    results = jax.device_get(jax.jit(search)(keys, *models("mnist"), origins))
    return {"kappa": results.kappa[results.found]}
