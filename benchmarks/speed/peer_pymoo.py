"""pymoo's AGE-MOEA-2 with the Mimicry paper's settings, on Brink's generator and seed pairs."""

from typing import Any

import jax
import numpy as np
import pymoo

from ..papers.mimicry import baselines
from . import clock
from .ours_mimicry import Searches

QUERIES = 15_000


def search(network: str, pairs: int) -> dict[str, Any]:
    """Searches between each pair of seeds, which it gets free."""
    ours = Searches(network, pairs)
    seeds = jax.device_get(ours.run(100, 0.0))
    if not np.isfinite(seeds.distance).all():
        raise RuntimeError("some class has no usable seed")

    def distance(index: int, queries: int) -> float:
        pair = jax.tree.map(lambda leaf: leaf[index], seeds)
        oracle = baselines.Oracle(ours.generator, ours.classifier, pair, [queries])
        baselines.age_moea2(oracle, np.random.default_rng(index))
        return float(oracle.result().distance)

    # JAX and numba both compile in the first generations.
    _, compiling = clock.once(lambda: distance(0, 3 * baselines.POPULATION))
    distances, seconds = clock.once(lambda: [distance(i, QUERIES) for i in range(pairs)])
    median = float(np.median(distances))
    return {
        "name": f"pymoo {pymoo.__version__}",
        "seconds": seconds,
        "count": pairs,
        "compile_seconds": compiling,
        "median": median,
        "result": f"median {median:.3g}",
        "setting": f"{baselines.POPULATION} members, {QUERIES:,} queries",
    }
