"""Every method's search from the same pairs of seeds, at several budgets."""

import functools
import time
from typing import Any

import jax
import numpy as np

import brink_jax
import mimicry_jax
from mimicry_jax import SearchResult

from ..study import Study
from . import baselines
from .deepjanus import deepjanus
from .subjects import DATA, models

DEFAULT, PAPER, SINVAD, DEEPJANUS = "project", "AGE-MOEA-2", "Sinvad-style", "DeepJanus-style"
_BASELINES = {
    PAPER: baselines.age_moea2,
    DEEPJANUS: deepjanus,
    "bisection on random paths": baselines.random_paths,
    "random search": baselines.random_search,
}


def methods(data: str) -> list[str]:
    """Brink's default and the baselines. DeepJanus has no model of a photo."""
    if data == "mnist":
        return [DEFAULT, SINVAD, *_BASELINES]
    return [DEFAULT, SINVAD, PAPER]


def budgets(study: Study) -> list[int]:
    """The numbers of queries at which searches are compared."""
    return [30, 100, 300, 1000, 15_000][: study.size(3, 5)]


def searched(study: Study, data: str, method: str) -> tuple[list[SearchResult], np.ndarray]:
    """The results at each budget, and the CPU seconds of a query once all is compiled."""
    count = study.size(20 if data == "mnist" else 10, 100)

    def measure() -> dict[str, Any]:
        results, seconds = (
            _ours(study, data, count)
            if method == DEFAULT
            else _baseline(study, data, method, count)
        )
        fields = _stack(results)._asdict()
        return fields | {"seconds": seconds / results[-1].queries.sum()}

    arrays = study.kept(f"search-{data}-{method}-{count}", measure)
    results = SearchResult(**{k: v for k, v in arrays.items() if k in SearchResult._fields})
    return [take(results, i) for i in range(len(results.found))], arrays["seconds"]


def take(results: SearchResult, rows: Any) -> SearchResult:
    """Some of a batch of results."""
    return jax.tree.map(lambda leaf: leaf[rows], results)


def _stack(results: list[SearchResult]) -> SearchResult:
    return jax.tree.map(lambda *leaves: np.stack(leaves), *results)


def _ours(study: Study, data: str, count: int) -> tuple[list[SearchResult], float]:
    """It pays for its seeds out of the budget. The seconds are those of the largest."""

    @jax.jit
    @functools.partial(jax.vmap, in_axes=(0, None, 0, None))
    def search(key: jax.Array, models: Any, origin: jax.Array, budget: int) -> SearchResult:
        return mimicry_jax.search(key, *models, origin, max_queries=budget, tolerance=0)

    keys, results = jax.random.split(jax.random.key(0), count), []
    for budget in budgets(study):
        start = time.process_time()
        results.append(jax.device_get(search(keys, models(data), np.arange(count) % 10, budget)))
    return results, time.process_time() - start


def _baseline(study: Study, data: str, method: str, count: int) -> tuple[list[SearchResult], float]:
    """These get the default's seeds free, and are scored by the best image that they evaluate."""
    seeds = searched(study, data, DEFAULT)[0][-1]
    if not np.isfinite(seeds.distance).all():
        raise RuntimeError("some class has no usable seed")
    search = _BASELINES.get(method) or baselines.sinvad(brink_jax.load_dataset(DATA[data][0]).x)

    def from_seeds(row: int, stops: list[int]) -> list[SearchResult]:
        oracle = baselines.Oracle(*models(data), take(seeds, row), stops)
        search(oracle, np.random.default_rng(row))
        return [oracle.best_at[stop] for stop in stops]

    from_seeds(0, [2 * baselines.POPULATION])  # JAX and numba compile in the first generations.
    start = time.process_time()
    rows = [from_seeds(row, budgets(study)) for row in range(count)]
    return [_stack(list(column)) for column in zip(*rows, strict=True)], time.process_time() - start
