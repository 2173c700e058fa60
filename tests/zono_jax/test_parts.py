"""What a search of inputs learns from one box, against the model's values in that box."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from zono_jax import Unsafe
from zono_jax._branch import inputs
from zono_jax._engine import policy
from zono_jax._engine.model import analysed

ONES = np.ones(3, "f")
TURN = np.float32([[0, 5, -3], [-5, 0, 4], [3, -4, 0]])


def examined(f, lower, upper, unsafe, intervals=None):
    def work(model, lower, upper):
        known = inputs.unbounded(model) if intervals == {} else intervals
        part = jax.tree.map(lambda x: x[0], inputs.whole(lower, upper, unsafe, known))
        return inputs.examined(model, lower.size, unsafe, part)

    return analysed(f, lower, work, lower, upper, rules=None)


def below(limit):
    return Unsafe(jnp.ones((1, 1, 1)), jnp.full((1, 1), limit, "f"))


@pytest.fixture
def forward_only(monkeypatch):
    monkeypatch.setattr(policy, "directions", lambda *_: (True, False))


def power(x):
    """A rotation does no work, so this is x[0]. Each of its products is far larger."""
    return (x * (x @ TURN)).sum(keepdims=True) + x[:1]


def test_the_terms_of_a_quadratic_form_cancel(forward_only):
    assert -0.001 < examined(power, -ONES, ONES, below(-1.001)).bounds[0] < 0

    found = examined(power, -ONES, ONES, below(-0.5))
    np.testing.assert_array_equal(
        [found.part.lower, found.part.upper[1:].min() * ONES], [-ONES, ONES]
    )
    assert -0.5 <= found.part.upper[0] < -0.45
    assert found.votes.argmax() == 0


def test_a_convex_quadratic_form_is_bounded_by_its_tangent_and_a_saddle_is_not(forward_only):
    def form(matrix):
        return lambda x: (x * (x @ np.float32(matrix))).sum(keepdims=True)

    assert -0.001 < examined(form(np.ones((3, 3))), -ONES, ONES, below(-0.001)).bounds[0] < 0
    # This is (x + y + z)² - 2z², which is -2 where x + y = -z = 1.
    saddle = form(np.ones((3, 3)) - np.diag([0, 0, 2]))
    assert examined(saddle, -ONES, ONES, below(-2)).bounds[0] > 0


def test_a_box_hands_on_intervals_that_hold_and_its_half_starts_from_them(monkeypatch):
    monkeypatch.setattr(policy, "directions", lambda *_: (True, True))

    def f(x):
        return jax.nn.relu(x @ TURN).sum(keepdims=True)

    ((variable, (lower, upper)),) = examined(f, -ONES, ONES, below(9), {}).part.intervals.items()
    reach = np.abs(TURN).sum(0)
    assert (lower <= -reach).all()
    assert ((reach <= upper) & (upper < 1.001 * reach)).all()
    # If the neurons were known to be dead, no sum could be above 1.
    above = Unsafe(-jnp.ones((1, 1, 1)), -jnp.ones((1, 1)))
    assert examined(f, -ONES, ONES, above, {variable: (lower, upper)}).bounds[0] > 0
    assert examined(f, -ONES, ONES, above, {variable: (lower, 0 * upper)}).bounds[0] < 0


def test_a_void_analysis_hands_on_nothing():
    def f(x):
        return jax.nn.relu(jnp.tanh(1 / x) @ TURN).sum(keepdims=True)

    intervals = examined(f, -ONES, ONES, below(9), {}).part.intervals
    assert intervals
    assert all(np.isinf(end).all() for end in jax.tree.leaves(intervals))


def test_nothing_is_handed_on_where_a_value_stands_in_for_infinity():
    def f(x):
        return jax.nn.softmax(jnp.where(np.array([True, True, False]), x, -jnp.inf))

    assert analysed(f, ONES, inputs.unbounded, rules=None) == {}
    assert analysed(jax.nn.softmax, ONES, inputs.unbounded, rules=None)


def test_a_point_of_a_deep_network_has_a_narrow_bound():
    rng = np.random.default_rng(0)
    shapes = [(3, 64)] + [(64, 64)] * 9 + [(64, 1)]
    *hidden, last = (rng.normal(size=s).astype("f") * (2 / s[0]) ** 0.5 for s in shapes)

    def f(x):
        for w in hidden:
            x = jax.nn.relu(x @ w)
        return x @ last

    (bound,) = examined(f, ONES, ONES, below(f(ONES)[0])).bounds
    assert 0 <= bound < 0.01


def test_the_errors_of_many_neurons_cancel_once_they_are_summed(forward_only):
    rng = np.random.default_rng(0)
    first, second = (rng.normal(size=s).astype("f") for s in ((3, 200), (200, 1)))

    def f(x):
        total = jax.nn.relu(x @ first) @ second
        copies = jax.nn.relu(total @ np.float32([[1, 1]]) + 1000)
        return -jax.nn.relu(copies @ np.float32([[1], [-1]]) - 1)

    (bound,) = examined(f, -ONES, ONES, below(0)).bounds
    assert 0 <= bound < 0.1
