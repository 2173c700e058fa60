import jax
import jax.numpy as jnp
import numpy as np
import pytest

import hdc_jax
from brink_jax import InputError, black_box
from tests.brink_jax.graphs import noise

pytestmark = pytest.mark.versions


class Recorded:
    """Scores a batch of 2×2×3 images by their channels' sums, and keeps each batch's size."""

    def __init__(self, finish=lambda logits: logits):
        self.sizes, self.finish = [], finish

    def __call__(self, xs):
        assert (type(xs), xs.dtype, xs.shape[1:]) == (np.ndarray, np.float32, (2, 2, 3))
        self.sizes.append(len(xs))
        return self.finish(xs.sum((1, 2)))


def test_a_whole_batch_is_one_call():
    fn, xs = Recorded(), noise(4, 5, 2, 2, 3)
    box = black_box(fn, 3)
    results = jax.jit(lambda f, xs: jax.vmap(jax.vmap(f))(xs))(box, xs)
    np.testing.assert_allclose(results, xs.sum((2, 3)), 1e-6)
    np.testing.assert_allclose(box(xs[0, 0]), xs[0, 0].sum((0, 1)), 1e-6)
    assert fn.sizes == [20, 1]


def test_lanes_of_nan_are_left_out_in_a_loop():
    fn, x = Recorded(), noise(2, 2, 3)
    box = black_box(fn, 3)

    def total(steps):
        def step(state):
            return state[0] + 1, state[1] + box(jnp.where(state[0] < steps, x, jnp.nan))

        return jax.lax.while_loop(lambda state: state[0] < steps, step, (0, jnp.zeros(3)))[1]

    results = jax.jit(jax.vmap(total))(jnp.array([1, 3, 2]))
    np.testing.assert_allclose(results, np.outer([1, 3, 2], x.sum((0, 1))), 1e-6)
    assert np.isnan(box(x * np.nan)).all()
    assert fn.sizes == [3, 2, 1]


def test_probabilities_become_logits():
    xs = noise(4, 2, 2, 3)
    shares = xs.sum((1, 2)) / xs.sum((1, 2, 3))[:, None]
    fn = Recorded(lambda sums: sums / sums.sum(1, keepdims=True))
    np.testing.assert_allclose(black_box(fn, 3).on_batch(xs), np.log(shares), 1e-5)
    np.testing.assert_allclose(black_box(fn, 3, outputs="logits").on_batch(xs), shares, 1e-5)
    votes = black_box(Recorded(lambda sums: np.eye(3)[sums.argmax(1)]), 3).on_batch(xs)
    assert np.isfinite(votes).all()
    np.testing.assert_array_equal(votes.argmax(1), shares.argmax(1))
    lone = black_box(lambda xs: np.full((len(xs), 1), 0.25), 2, outputs="probabilities").on_batch(
        xs
    )
    np.testing.assert_allclose(np.exp(lone), [[0.75, 0.25]] * 4, 1e-6)


def test_wrong_answers_are_errors_and_nan_passes():
    with pytest.raises(InputError, match=r"shape \(4, 3\) for 4 inputs, and not \(4, 5\)"):
        black_box(Recorded(), 5).on_batch(noise(4, 2, 2, 3))
    partly = black_box(lambda xs: [[np.nan, np.nan], [0.5, 0.5]], 2).on_batch(noise(2, 2))
    np.testing.assert_allclose(np.exp(partly), [[np.nan, np.nan], [0.5, 0.5]])
    box = black_box(lambda xs: xs, 2)
    box.on_batch(np.float32([[0.5, 0.5]]))
    with pytest.raises(InputError, match="taken to return probabilities"):
        box.on_batch(np.float32([[-3, 2]]))


def test_the_fuzzer_counts_what_the_black_box_is_asked():
    fn = Recorded()
    xs = np.full((3, 2, 2, 3), 100, np.uint8)
    xs[..., 0] += np.uint8([1, 15, 40])[:, None, None]
    keys = jax.random.split(jax.random.key(0), 3)
    results = jax.jit(jax.vmap(hdc_jax.fuzz, (0, None, 0)))(keys, black_box(fn, 3), xs)
    assert results.found[0]
    assert (np.asarray(results.adversarial)[results.found].sum((1, 2)).argmax(1) != 0).all()
    assert sum(fn.sizes) == results.queries.sum()
