"""A second call reuses a program only if it computes the same."""

import jax.numpy as jnp
import numpy as np
import pytest

from brink_jax import Runner, black_box
from brink_jax._runner import recent

pytestmark = pytest.mark.versions
XS = np.arange(12, dtype=np.float32).reshape(4, 3)


def mapped(function):
    return Runner(progress=False, cache=False).map(lambda _, x: function(x), (), XS)


@pytest.mark.parametrize("array", [np.asarray, jnp.asarray])
def test_the_weights_that_a_function_closes_over_tell_programs_apart(array):
    recent._compiled.cache_clear()
    for last in (1, 2, 1):
        weights = np.ones((3, 200), np.float32)
        weights[-1, -1] = last
        np.testing.assert_array_equal(mapped(lambda x, w=array(weights): x @ w), XS @ weights)  # noqa: B008
    assert recent._compiled.cache_info()[:2] == (1, 2)


def test_so_do_the_names_of_its_results_and_the_black_box_that_it_calls():
    assert [*mapped(lambda x: {"a": x}), *mapped(lambda x: {"b": x})] == ["a", "b"]
    for factor in (1, 2):
        box = black_box(lambda xs, factor=factor: factor * xs, 3, outputs="logits")
        np.testing.assert_array_equal(mapped(box), factor * XS)
