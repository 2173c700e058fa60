"""A region and a property from outside the package work with every method."""

import jax.numpy as jnp
import numpy as np
import pytest

import brink_jax
import spec_jax
from brink_jax import InputError

WEIGHTS = np.float32([[1, 0], [2, -1], [0, 1]])
ROWS = np.float32([[4, 4, 1], [1, 0.25, 0], [0.1, 0.1, 3], [9, -1, 2]])


def model(x):
    return jnp.maximum(x @ WEIGHTS, 0)


class Drift(spec_jax.Region):
    """Every sensor drifts by the same amount."""

    def center(self, x):
        return jnp.zeros(1)

    def around(self, x):
        return lambda point: x + point[0]


class Keeps(spec_jax.Property):
    """The first output keeps a share of its value."""

    def __init__(self, share):
        self.share = share

    def margins(self, outputs, reference):
        return outputs[:1] - self.share * reference[:1]


def breaks(share, eps=0.5):
    """The first output is x₀ + 2 x₁, so it falls by at most 3 eps."""
    value = ROWS @ WEIGHTS[:, 0]
    return (value - 3 * eps <= share * value).tolist()


@pytest.mark.parametrize("method", ["deepz", "complete", "attack", "fuzz"])
def test_a_question_of_ones_own_is_proved_attacked_and_fuzzed(method):
    results = brink_jax.certify(
        model, ROWS, eps=0.5, region=Drift(), property=Keeps(0.5), method=method
    )
    assert results.arrays["falsified"].tolist() == breaks(0.5) == [False, True, True, False]
    proves = method in ("deepz", "complete")
    assert results.arrays["verified"].tolist() == [proves and not each for each in breaks(0.5)]
    moves = results.arrays["counterexample"] - ROWS[results.arrays["counterexample_index"]]
    np.testing.assert_allclose(moves, moves[:, :1].repeat(3, 1), atol=1e-6)
    assert np.abs(moves).max() <= 0.5 + 1e-6


def test_a_question_of_ones_own_is_fuzzed_by_the_fuzzer():
    results = brink_jax.fuzz(
        model, ROWS, region=Drift(), max_distance=0.5, property=Keeps(0.5), fail_under=0.5
    )
    assert results.arrays["falsified"].tolist() == breaks(0.5)
    assert results.passed


def test_a_kept_program_is_not_taken_for_another_property_of_the_same_class():
    for share in (0.5, 0.8):
        results = brink_jax.certify(model, ROWS, eps=0.5, region=Drift(), property=Keeps(share))
        assert results.arrays["falsified"].tolist() == breaks(share)
    assert breaks(0.5) != breaks(0.8)


def test_a_black_box_is_fuzzed_in_a_region():
    box = brink_jax.black_box(lambda xs: xs @ WEIGHTS, 2, outputs="logits")
    results = brink_jax.certify(box, ROWS, eps=0.75, region=Drift(), method="fuzz")
    labels = [((ROWS + move) @ WEIGHTS).argmax(1) for move in (-0.75, 0, 0.75)]
    assert results.arrays["falsified"].tolist() == (np.ptp(labels, 0) > 0).tolist()
    assert results.arrays["falsified"].any()


def test_features_go_with_a_length_for_all_of_their_moves(tmp_path):
    """Class 1 needs x₀ + x₁ above 0, and x₀ may move by only 0.1."""
    (tmp_path / "f.csv").write_text("feature,move\n0,0.1\n1,9\n")
    xs = np.float32([[-1.5, 0], [-1.25, 0], [-1.05, 0], [-0.5, 0]])
    results = brink_jax.certify(
        lambda x: jnp.stack([0 * x[0], x.sum()]), xs, features=tmp_path / "f.csv", norm="l2", eps=1
    )
    assert results.table["verdict"].tolist() == ["verified", "verified", "falsified", "falsified"]
    moves = results.arrays["counterexample"] - xs[2:]
    assert (np.abs(moves[:, 0]) <= 0.1).all()
    assert (np.linalg.norm(moves, axis=1) <= 1).all()


@pytest.mark.parametrize("norm", ["l2", "l1"])
def test_light_goes_with_a_ball_of_any_norm(norm):
    """Class 0 needs the first pixel above 0.5, so it is lost at 0.9 x - eps."""
    images = np.full((4, 2, 2, 1), 40, np.uint8)
    images[:, 0, 0, 0] = [250, 172, 168, 150]
    results = brink_jax.certify(
        lambda x: jnp.stack([x[0, 0, 0], 0.5]),
        images,
        change={"brightness": 0.1},
        norm=norm,
        eps=0.1,
    )
    is_lost = 0.9 * images[:, 0, 0, 0] / 255 - 0.1 < 0.5
    assert is_lost.tolist() == [False, False, True, True]
    assert not (results.arrays["verified"] & is_lost).any()
    assert not (results.arrays["falsified"] & ~is_lost).any()
    assert results.table["verdict"][[0, 3]].tolist() == ["verified", "falsified"]


def test_what_is_no_region_is_refused():
    with pytest.raises(InputError, match=r"instance of a spec_jax\.Region"):
        brink_jax.certify(model, ROWS, eps=0.5, region=Drift)
