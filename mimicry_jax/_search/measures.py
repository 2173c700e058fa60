"""The paper's measures of a batch of search results."""

import jax
import jax.numpy as jnp
from jax import Array

from .._promotion import standard_promotion
from .._shapes import expect_shape
from .state import SearchResult, Status


def laplacian_variance(a: Array, b: Array) -> Array:
    """Eq. 10: the variance of the 3×3 Laplacian of the difference of two HWC images."""
    d = a - b
    return jnp.var(d[:-2, 1:-1] + d[2:, 1:-1] + d[1:-1, :-2] + d[1:-1, 2:] - 4 * d[1:-1, 1:-1])


@standard_promotion()
def measures(results: SearchResult, *, classes: Array | None = None) -> dict[str, Array]:
    """Sum up a batch of results. `classes` are the possible targets; by default all.

    Returns:
        median_boundary_distance: over all candidates, those without seeds included.
        escape_ratio: eq. 9, among the candidates that escaped or were found.
        label_coverage: the mean over origins of Σ min(1/K, h) · Σ h, where h is the share of an
            origin's candidates found with each of its K possible targets. A candidate with
            several targets is shared among them.
        label_coverage_ks: eq. 8, as 1 less the Kolmogorov–Smirnov distance from the targets found
            to a uniform choice, and 0 for an origin with none.
        laplacian_variance: the median of eq. 10 between the candidates found and their seeds.
        median_seed_distance: the median Euclidean distance between the same, in [0, 1] units.
        layer_use: for each style, the mean weight of the targets' seeds in the candidates found.
        mean_queries: predictions for a candidate.
    """
    expect_shape(results.found, (None,), "expected a batch of results")
    is_pair = results.target.ndim == 1
    every = jnp.arange(results.probabilities.shape[1])
    allowed = jnp.isin(every, every if classes is None else jnp.asarray(classes))

    def coverage(origin: Array) -> tuple[Array, Array, Array]:
        ours, possible = results.origin == origin, allowed & (every != origin)
        blank, found = jnp.zeros(len(every)), ours & results.found
        parts = found if is_pair else found[:, None] / results.target.shape[1]
        counts = blank.at[results.target].add(parts) * possible
        shares, uniform = counts / jnp.maximum(ours.sum(), 1), possible / possible.sum()
        gap = jnp.abs(jnp.cumsum(counts / jnp.maximum(counts.sum(), 1) - uniform)).max()
        return ours.any(), jnp.minimum(shares, uniform).sum() * shares.sum(), 1 - gap

    tested, overlap, closeness = jax.vmap(coverage)(every)
    escaped = results.status == Status.ESCAPED
    variance = jax.vmap(laplacian_variance)(results.seed_images[:, 0], results.image)
    gaps = jnp.sqrt(jnp.sum((results.image - results.seed_images[:, 0]) ** 2, (1, 2, 3)))
    middle = jnp.sort(results.distance)[jnp.array([len(escaped) - 1, len(escaped)]) // 2]
    return {
        "median_boundary_distance": middle.mean(),
        "escape_ratio": escaped.sum() / (escaped | results.found).sum(),
        "label_coverage": overlap.mean(where=tested),
        "label_coverage_ks": closeness.mean(where=tested),
        "laplacian_variance": jnp.nanmedian(jnp.where(results.found, variance, jnp.nan)),
        "median_seed_distance": jnp.nanmedian(jnp.where(results.found, gaps, jnp.nan)),
        "layer_use": jnp.mean(
            1 - (results.kappa if is_pair else results.kappa[:, 0]), 0, where=results.found[:, None]
        ),
        "mean_queries": results.queries.mean(),
    }
