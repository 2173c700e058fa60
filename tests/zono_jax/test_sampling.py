"""Guarantees by sampling, against exact probabilities and linear models."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import stats

import spec_jax
import zono_jax
from zono_jax._sampling import sequence

TRIALS = 10_000
CONFIDENCES = [0.9, pytest.param(0.999, marks=pytest.mark.slow)]
KEY = jax.random.key(0)


def linear(x):
    """Class 0 where 0.6 x₀ + 0.8 x₁ < 1: a line at the distance 1 from the origin."""
    return jnp.stack([jnp.float32(1), 0.6 * x[0] + 0.8 * x[1]])


def most_wrong(confidence):
    """A method that is wrong exactly as often as it may be passes this 999 times in 1,000."""
    return int(stats.binom.ppf(0.999, TRIALS, 1 - confidence))


@pytest.mark.parametrize("confidence", [0.9, 0.999])
@pytest.mark.parametrize("share", [0.01, 0.3, 0.9])
def test_the_exact_chance_of_ever_ruling_out_the_true_share(share, confidence):
    counts = np.arange(801)
    test = functools.partial(sequence.is_below, share=share, confidence=confidence)
    ruled_out = np.asarray(jax.jit(jax.vmap(jax.vmap(test, (0, None)), (None, 0)))(counts, counts))
    alive, wrong = np.float64(counts == 0), 0
    for row in ruled_out[1:]:
        alive = alive * (1 - share) + np.roll(alive, 1) * share
        wrong, alive = wrong + alive[row].sum(), np.where(row, 0, alive)
    assert 0.2 * (1 - confidence) < wrong <= 1 - confidence


@pytest.mark.versions
def test_rounding_never_rules_out_a_share_that_float64_does_not():
    rng, places = np.random.default_rng(0), np.arange(1, 16)[:, None]
    samples = rng.integers(10**4, 2**24, 200)
    lost = rng.binomial(samples, rng.uniform(0.01, 0.9, 200))
    bound = np.float64(jax.vmap(sequence.upper_bound, (0, 0, None))(lost, samples, 0.999))
    gain = (samples - lost) * np.log1p(0.5**places * bound / (1 - bound))
    wealth = np.exp(gain + lost * np.log1p(-(0.5**places))) / ((places + 1) * (places + 2))
    assert (wealth.sum(0) >= 1000).all()


def test_a_bound_is_a_little_above_clopper_and_pearsons():
    lost, samples = np.array([(0, 744), (3, 1500), (500, 1000), (900, 10**6), (10**6, 2**24)]).T
    bound = jax.vmap(sequence.upper_bound, (0, 0, None))(lost, samples, 0.999)
    fixed, seen = stats.beta.ppf(0.999, lost + 1, samples - lost), lost / samples
    assert (fixed < bound).all()
    assert (bound - seen < 2 * (fixed - seen)).all()
    assert bound[0] < 0.0102
    assert sequence.upper_bound(0, 0, 0.999) == sequence.upper_bound(9, 9, 0.999) == 1


@pytest.mark.parametrize("confidence", CONFIDENCES)
def test_shares_of_a_linear_model_are_wrong_no_more_often_than_allowed(confidence):
    # In the square of ±1, the line cuts off a triangle with the sides 2/3 and 1/2.
    true = 1 / 24

    @jax.jit
    def trials(share):
        options = {"share": share, "confidence": confidence, "max_samples": 1024, "batch": 16}
        one = functools.partial(zono_jax.sample, f=linear, x=np.zeros(2), label=0, eps=1, **options)
        return jax.vmap(one)(jax.random.split(KEY, TRIALS))

    false, right = trials(true), trials(3 * true)
    assert false.likely.sum() <= most_wrong(confidence)
    assert (right.bound < true).sum() <= most_wrong(confidence)
    assert right.likely.mean() > 0.99
    assert right.samples.mean() < 300
    assert (jax.vmap(linear)(false.point).argmax(1) == 1)[false.lost > 0].all()


@pytest.mark.parametrize("confidence", CONFIDENCES)
def test_radii_of_a_linear_model_are_wrong_no_more_often_than_allowed(confidence):
    # Smoothing leaves a linear model as it is, so the true radius is 1.
    @jax.jit
    def trials(eps):
        options = {"sigma": 0.8, "confidence": confidence, "max_samples": 1024, "batch": 16}
        one = functools.partial(zono_jax.smooth, f=linear, x=np.zeros(2), label=0, eps=eps)
        return jax.vmap(functools.partial(one, **options))(jax.random.split(KEY, TRIALS))

    false, right = trials(1.0001), trials(0.6)
    assert false.likely.sum() <= most_wrong(confidence)
    assert (right.radius > 1).sum() <= most_wrong(confidence)
    assert right.likely.mean() > 0.99
    assert (right.radius[right.likely] >= 0.6).all()
    assert right.samples.mean() < 300


@pytest.mark.versions
def test_without_a_radius_to_decide_all_samples_go_to_the_largest():
    smooth = jax.jit(lambda x: zono_jax.smooth(KEY, linear, x, 0, sigma=0.5, max_samples=20_000))
    near, wrong = smooth(np.zeros(2)), smooth(np.ones(2))
    assert (near.samples, near.likely) == (20_000, True)
    assert 0.93 < near.radius < 1
    assert (wrong.samples, wrong.likely, wrong.radius) == (64, False, -np.inf)


def test_a_radius_is_never_above_the_exact_one_for_its_counts():
    smoother, samples = zono_jax.Smoother(), np.int32(2 ** np.arange(5, 25))
    state = smoother.init(KEY, np.zeros(2), 0, 1.0, 0.0)
    radii = jax.vmap(lambda n: smoother.result(state._replace(samples=n)).radius)(samples)
    exact = stats.norm.isf(
        np.float64(jax.vmap(lambda n: sequence.upper_bound(0, n, 0.999))(samples))
    )
    assert ((exact - 1e-3 < radii) & (radii < exact)).all()


def test_a_mistake_in_a_value_is_never_likely():
    @jax.jit
    def likely(x, label, eps, sigma):
        region = spec_jax.Ball((-1, 1))
        return zono_jax.smooth(KEY, linear, x, label, eps, sigma=sigma, region=region).likely

    origin = np.zeros(2)
    assert likely(origin, 0, 0.1, 0.1)
    for mistake in [(7, 0.1, 0.1), (0, -0.1, 0.1), (0, 0.1, 0.0), (0, 0.1, -1.0), (0, np.nan, 0.1)]:
        assert not likely(origin, *mistake)
    assert not likely(origin - 2, 0, 0.1, 0.1)
    assert not likely(origin + np.nan, 0, 0.1, 0.1)


def drawn(region, x, eps):
    center = region.center(np.float32(x))
    draw = functools.partial(region.draw, center=center, radius=region.radius(eps))
    points = np.asarray(jax.jit(jax.vmap(draw))(jax.random.split(KEY, 2000)))
    assert all(region.contains(point, center, eps) for point in points)
    return points


def is_even(values, low, high):
    return stats.kstest(values, stats.uniform(low, high - low).cdf).pvalue > 1e-3


def test_a_box_is_drawn_evenly_within_its_limits_and_rounded_inward():
    points = drawn(spec_jax.Ball((0, 1e6)), [0.05, 5e5], 0.11)
    assert is_even(points[:, 0], 0, 0.16)
    assert np.abs(np.float64(points[:, 1]) - 5e5).max() == 3 / 32


@pytest.mark.parametrize("order", [1, 2])
def test_a_ball_is_drawn_evenly(order):
    points = drawn(spec_jax.Ball(norm=f"l{order}"), np.zeros(3), 2.0)
    assert is_even((np.linalg.norm(points, order, axis=1) / 2) ** 3, 0, 1)
    assert np.abs((points > 0).mean(0) - 0.5).max() < 0.04


def test_rows_are_drawn_evenly_over_each_kind_of_feature():
    region = spec_jax.Rows(
        moving=np.arange(4),
        move=np.array([0.5, 2, 1, 1]),
        low=np.array([-np.inf, 0, 0, 0]),
        high=np.array([np.inf, 9, 1, 1]),
        is_whole=np.array([False, True, False, False]),
        categories=[spec_jax.Category(np.array([2, 3]), np.eye(2, dtype=np.float32))],
    )
    points = drawn(region, [3, 1, 0, 1], 0.0)
    assert is_even(points[:, 0], 2.5, 3.5)
    kinds, counts = np.unique(points[:, 1:], axis=0, return_counts=True)
    assert len(kinds) == 8
    assert stats.chisquare(counts).pvalue > 1e-3


@pytest.mark.parametrize("norm", ["l1", "l2"])
def test_whole_numbers_are_not_drawn_from_a_ball_whose_samples_would_all_be_the_row(norm):
    move, low, high = np.full((3, 3), [np.nan, 0, 9]).T
    region = spec_jax.Rows(
        moving=np.arange(3), move=move, low=low, high=high, is_whole=np.ones(3, bool), norm=norm
    )

    def is_unmoved(x):
        return jnp.stack([0.5, jnp.abs(x - 4).sum()])

    with pytest.raises(ValueError, match="whole numbers"):
        zono_jax.sample(jax.random.key(0), is_unmoved, jnp.full(3, 4.0), 0, 1.0, region=region)


def test_light_is_drawn_within_its_sizes_and_not_its_stretched_ball():
    points = drawn(spec_jax.Lighting({"contrast": 0.2}, 4, "l2"), np.zeros((2, 2, 1)), 0.1)
    assert is_even(points[:, 0], -0.2, 0.2)
    assert is_even((np.linalg.norm(points[:, 1:], axis=1) / 0.1) ** 4, 0, 1)


def test_a_part_of_a_ball_needs_its_own_draw():
    class Half(spec_jax.Ball):
        def contains(self, point, center, eps):
            return point[0] > 0

    with pytest.raises(ValueError, match="Half is only a part"):
        zono_jax.sample(KEY, linear, np.zeros(2), 0, 1.0, region=Half())
