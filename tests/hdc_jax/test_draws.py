import jax
import numpy as np
import pytest
from scipy import stats

from hdc_jax._fuzzing import draws

pytestmark = pytest.mark.versions


def test_draws_are_uniform_and_independent_of_their_neighbours_and_of_the_last_step():
    keys = jax.vmap(jax.random.fold_in, (None, 0))(jax.random.key(0), np.arange(64))
    table = np.asarray(jax.jit(jax.vmap(lambda key: draws.random_draws(key, 4, 1024)))(keys))
    assert stats.chisquare(np.bincount(table.ravel() >> 4, minlength=2**12)).pvalue > 1e-4
    neighbours = [(table[1:], table[:-1]), (table[:, 1:], table[:, :-1])]
    neighbours += [(table[..., lag:], table[..., :-lag]) for lag in (1, 2, 3, 32, 96)]
    for one, other in neighbours:
        for shift in (0, 12):
            cells = (one >> shift & 15) * 16 + (other >> shift & 15)
            assert stats.chisquare(np.bincount(cells.ravel(), minlength=256)).pvalue > 1e-4


def test_the_noise_of_a_saved_natural_change_stays():
    assert draws.noise_of(jax.random.key(7), (1, 5)).tolist() == [
        [10507, 32256, 10666, 44177, 63872]
    ]
