"""The objectives, Pareto selection, image fitting and the paper's measures."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import scipy.ndimage

import mimicry_jax
from mimicry_jax import Candidate, SearchResult, Status
from mimicry_jax._search.pareto import crowding_distance, pareto_rank


def test_objectives_on_a_worked_example():
    candidate = Candidate(
        jnp.array([0.5, 1.0]), None, jnp.array([0.1, 0.5, 0.4]), jnp.int32(2), jnp.int32(0)
    )
    parents = jnp.array([[0.0, 0.0], [0.5, 0.8]])
    assert mimicry_jax.confidence_balance(candidate, parents) == pytest.approx(0.3 / 0.5)
    assert mimicry_jax.novelty(candidate, parents) == pytest.approx(1 - 0.2 / 2**0.5)
    met = np.array([0.2, 0.5, 0.2]) / 0.9
    expected = np.linalg.norm(met - [0.5, 0, 0.5])
    assert mimicry_jax.balanced_distance(candidate, parents) == pytest.approx(expected)


def test_pareto_rank_equals_peeling_by_hand():
    fitness = np.random.default_rng(0).integers(6, size=(40, 2)).astype(np.float32)
    expected, left, front = np.zeros(40, int), set(range(40)), 0
    while left:
        left = {
            i
            for i in left
            if any(
                (fitness[j] <= fitness[i]).all() and (fitness[j] < fitness[i]).any() for j in left
            )
        }
        front += 1
        expected[list(left)] = front
    np.testing.assert_array_equal(pareto_rank(fitness), expected)


def test_crowding_distance_on_a_worked_example():
    fitness = jnp.array([[1.0, 6], [0, 8], [4, 0], [2, 2], [5, 9]])
    distances = jax.jit(crowding_distance)(fitness, jnp.array([0, 0, 0, 0, 1]))
    np.testing.assert_allclose(distances, [2 / 4 + 6 / 8, np.inf, np.inf, 3 / 4 + 6 / 8, np.inf])


@pytest.mark.parametrize(
    ("source", "shape", "rule"),
    [
        ((32, 32, 3), (28, 28, 1), "crop"),
        ((64, 64, 3), (28, 28, 3), "resize"),
        ((28, 28, 1), (32, 32, 3), "resize"),
        ((28, 28, 1), (28, 28, 3), "none"),
    ],
)
def test_the_fitting_rule(source, shape, rule):
    assert mimicry_jax.fit_rule(source, shape) == rule
    pixels = jax.jit(lambda x: mimicry_jax.to_pixels(x, shape=shape))(np.full(source, -0.6))
    np.testing.assert_array_equal(pixels, np.full(shape, 51 / np.float32(255)))


def test_cropping_keeps_the_centre_and_colour_becomes_luma():
    drawn = np.random.default_rng(0).uniform(-1.2, 1.2, (8, 8, 3))
    expected = np.clip((drawn[1:7, 1:7] + 1) / 2, 0, 1) @ [0.299, 0.587, 0.114]
    pixels = jax.jit(lambda x: mimicry_jax.to_pixels(x, shape=(6, 6, 1)))(drawn)
    np.testing.assert_allclose(pixels[..., 0], expected, atol=0.501 / 255)


def test_measures_on_a_worked_example():
    images = np.random.default_rng(0).random((5, 3, 6, 6, 1), np.float32)
    status = np.array([Status.FOUND] * 3 + [Status.ESCAPED, Status.NO_TARGET_SEED])
    results = SearchResult(*[None] * len(SearchResult._fields))._replace(
        found=status == Status.FOUND,
        status=status,
        image=images[:, 2],
        seed_images=images[:, :2],
        probabilities=np.zeros((5, 3)),
        origin=np.array([0, 0, 1, 1, 1]),
        target=np.array([1, 2, 0, 2, 0]),
        kappa=np.array([[1, 0.5], [1, 0.2], [0.4, 0.2], [0, 0], [0, 0]]),
        distance=np.array([0.1, 0.3, 0.2, 0.6, np.inf]),
        queries=np.array([10, 20, 30, 40, 50]),
    )
    differences = (images[:3, 0] - images[:3, 2])[..., 0]
    variances = [scipy.ndimage.laplace(d)[1:-1, 1:-1].var() for d in differences]
    expected = {
        "median_boundary_distance": 0.3,
        "escape_ratio": 1 / 4,
        "label_coverage": (1 + 1 / 3 * 1 / 3) / 2,
        "label_coverage_ks": (1 + 1 / 2) / 2,
        "laplacian_variance": np.median(variances),
        "median_seed_distance": np.median([np.linalg.norm(d) for d in differences]),
        "layer_use": [0.2, 0.7],
        "mean_queries": 30,
    }
    measured = jax.jit(mimicry_jax.measures)(results)
    assert measured.keys() == expected.keys()
    for name, value in expected.items():
        np.testing.assert_allclose(measured[name], value, rtol=1e-5, err_msg=name)
