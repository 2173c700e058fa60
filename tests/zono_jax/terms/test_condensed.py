"""A condensed pass covers what its bands leave out, and what its dense matrices round."""

import numpy as np
import pytest

from tests.zono_jax.terms.arithmetic import (
    LONG,
    LOST,
    SUBNORMAL,
    TINY,
    N,
    assert_ordered,
    exact,
    floats,
    full,
    in_order,
    one_then,
    positive,
    signed,
)
from zono_jax._branch import condensing
from zono_jax._branch.condensing import Condensate
from zono_jax._relaxations import crown


def condensate(box, on_inputs, radius=0):
    """Of one neuron, whose result is zero and which nothing reads."""
    zero, rows = full(0, 1), len(on_inputs)
    hull = crown.Hull((zero,) * 3, (zero,) * 3, (zero,) * 3, zero, zero, None)
    radius = floats(np.broadcast_to(radius, rows))
    return Condensate(box, on_inputs, full(0, (rows, 1)), radius, hull, None, floats(0))


def test_a_shift_joins_the_radius():
    radius, shift = positive(0), signed(1)
    assert_ordered(exact(radius) + abs(exact(shift)), condensing._with_shift(radius, shift), 30)


@pytest.mark.parametrize("slope", [1 / 3, SUBNORMAL])
def test_a_band_covers_the_rounding_of_its_slope(monkeypatch, slope):
    monkeypatch.setattr(condensing, "band_of", lambda hull: (hull.above, full(0), full(0)))
    far, slope, c = full(1e30), full(slope), positive(0)
    band = condensing._band(crown.Hull((-far, 0 * far, far), None, None, slope, slope, None))
    lost = abs(exact(c * band.weights[0]) - exact(c) * exact(slope)) * exact(far)
    assert_ordered(lost, exact(c) * exact(band.radius), 1e26)


def test_a_coefficient_may_sum_a_term_for_each_row():
    multipliers = one_then(LOST)
    radius, _ = condensing._with_slack(condensate(full(1, 1), full(1, (LONG, 1))))
    lost = exact(multipliers).sum() - exact(in_order(multipliers))
    assert_ordered(lost, (exact(multipliers) * exact(radius)).sum(), 1e-3)


def test_the_size_of_a_long_row_is_rounded_up(monkeypatch, reductions_from_the_left):
    monkeypatch.setattr(condensing, "link_slack", lambda mass, _: mass)
    radius, _ = condensing._with_slack(condensate(one_then(LOST), full(1, (1, LONG))))
    assert_ordered(exact(one_then(LOST)).sum(), radius, 2)


def test_the_slack_is_not_lost_beside_a_large_radius():
    radius, _ = condensing._with_slack(condensate(full(1e-4, 1), full(1, (N, 1)), radius=1))
    assert_ordered(1 + exact(full(1e-4 * LOST)), radius, 2)


@pytest.mark.parametrize("sizes", [(SUBNORMAL, 1e30), (1e30, SUBNORMAL)])
def test_a_weight_or_an_input_may_be_flushed(sizes):
    box, weights = full(sizes[0], 1), full(sizes[1], (1, 1))
    radius, _ = condensing._with_slack(condensate(box, weights))
    assert_ordered(exact(box) * exact(weights[0]), radius, 1)


def test_a_multiplier_may_be_flushed_and_the_earlier_bound_stays():
    found = condensate(full(1e15, 1), full(1e15, (1, 1)))
    assert_ordered(TINY * 1e30, condensing._with_slack(found)[1], 1)
    assert condensing._with_slack(found._replace(underflow=floats(np.inf)))[1] == np.inf


def test_a_restricted_hull_holds_the_lines_between_its_former_corners():
    places, lows = (-positive(0), signed(1, -3, -2), positive(2)), tuple(map(signed, (3, 4, 5)))
    highs, one = tuple(low + 1 for low in lows), full(1)
    hull = crown.Hull(places, lows, highs, one, one, np.ones(N, bool))
    shares = np.sort(np.random.default_rng(0).uniform(-0.1, 1.1, (2, N)), 0)
    lower, upper = floats(np.asarray(places[0]) + shares * np.asarray(places[2] - places[0]))
    found = crown.restricted(hull, lower, upper)

    def line(corners, at):
        left, kink, right = map(exact, places)
        is_left = np.asarray(exact(at) < kink, bool)
        end, far = np.where(is_left, left, right), np.where(is_left, *map(exact, corners[::2]))
        return exact(corners[1]) + (exact(at) - kink) / (end - kink) * (far - exact(corners[1]))

    assert_ordered(found.places[0], np.clip(lower, places[0], places[2]))
    assert_ordered(np.clip(upper, places[0], places[2]), found.places[2])
    assert (found.places[2] - found.places[0] < places[2] - places[0]).mean() > 0.8
    assert 0.2 < found.unstable.mean() < 0.8
    for place, low, high in zip(found.places, found.lows, found.highs, strict=True):
        assert_ordered(line(lows, place) - 1e-4, low, line(lows, place), line(highs, place), high)
