"""An ellipsoid holds what the exact one does. Around a single vector, it has no room to spare."""

import jax.numpy as jnp
import numpy as np
import pytest

from tests.zono_jax.exact import mp
from tests.zono_jax.terms.arithmetic import (
    FUNCTION,
    LONG,
    LOST,
    TPU_FUNCTION,
    U,
    assert_ordered,
    each,
    exact,
    floats,
    full,
    signed,
)
from tests.zono_jax.terms.made import pass_of, varying
from zono_jax._engine import crossing, enclosing
from zono_jax._engine.forms import Form, Symbol
from zono_jax._engine.vertices import Vertex
from zono_jax._graph.groups import Groups
from zono_jax._relaxations import crown, ellipsoids

GROUPS, COUNT = 16, 4
# Of so few bits that their products are exact.
VECTORS = floats(np.random.default_rng(0).integers(-999, 999, (GROUPS, COUNT)))
OTHERS = floats(np.random.default_rng(1).integers(-999, 999, (GROUPS, COUNT)))


def around(x):
    return x[..., None] * x[..., None, :]


def assert_holds(q, x):
    """Along the vector, and at a right angle to it, where only rounding gives `q` any width."""
    x = exact(x) if x.dtype != object else x
    for c in (x, x[..., [1, 0, 3, 2]] * np.array([1, -1, 1, -1])):
        square = (c[..., None] * exact(q) * c[..., None, :]).sum((-2, -1))
        assert_ordered((c * x).sum(-1) ** 2, square, 1e300)


def test_a_matrix_is_raised_by_a_long_sum():
    assert_ordered(LONG * LOST, ellipsoids.raised(full(0, (1, 1)), floats(1), LONG), 1)


def test_a_matrix_is_raised_by_roots(tpu_allowances):
    raised = ellipsoids.raised(full(0, (1, 1)), floats(1), 0)
    assert_ordered(4 * TPU_FUNCTION, raised, 1)


@pytest.mark.parametrize("scale", [1, 1e-21])
def test_the_support_holds_the_dot_product(scale):
    c = signed(0, shape=VECTORS.shape) * scale
    true = abs((exact(c) * exact(VECTORS * 2.0**20)).sum(1))
    assert_ordered(true * (1 + FUNCTION), ellipsoids.support(c, around(VECTORS * 2.0**20)), 1e300)


def test_the_support_and_the_dot_product_cover_their_roots(tpu_allowances):
    one = full(1, (1, 1, 1))
    assert_ordered(1 + TPU_FUNCTION, ellipsoids.support(one[0], one), 2)
    assert_ordered(1 + 3 * TPU_FUNCTION, ellipsoids.dot(one, one, (0, 0), jnp.dot), 2)


def test_the_dot_product_of_two_groups_covers_a_trace_that_cancels():
    """At a right angle the trace is 0, and each of its sixteen terms may have lost a rounding."""
    x, y = (around(floats([row])) for row in ([1, 1, 1, 1], [1, -1, 1, -1]))
    assert_ordered(4 * (16 * U) ** 0.25, ellipsoids.dot(x, y, (0, 0), jnp.dot), 1)


def test_the_dot_product_of_two_groups_holds():
    def product(x, y):
        return (x * y).sum(1)

    found = ellipsoids.dot(around(VECTORS)[:, None], around(OTHERS)[:, None], (1, 1), product)
    true = abs((exact(VECTORS) * exact(OTHERS)).sum(1))
    assert_ordered(true, found, 1.01 * true + 0.1 * 4e6)


def test_the_longest_vector_is_held():
    true = (exact(VECTORS) ** 2).sum(1)
    assert_ordered(true, ellipsoids.longest(around(VECTORS)), 1.001 * true)
    assert_ordered(1, ellipsoids.longest(jnp.eye(16)), 1.2)


@pytest.mark.parametrize("factor", [0.3, 1e-30])
def test_a_mixture_holds_a_sum(factor):
    factor, x = floats(factor), VECTORS * 2.0**-50
    q = ellipsoids.mixture(jnp.stack([around(x), around(2 * x)]), lambda z: (factor * z).sum(0), 2)
    assert_holds(q, 3 * exact(factor) * exact(x))


def test_the_noise_of_a_form_widens_its_ellipsoids():
    symbol = Symbol(full(0, 4), 0, enclosure=ellipsoids.Enclosure(full(0, (1, 1, 4, 4))))
    x = Form(*[full(0, 4)] * 3, {symbol: None}, VECTORS[0] ** 2)
    assert_holds(x.ellipsoids[0, 0], VECTORS[0] ** 2)
    assert varying(full(0), full(1)).ellipsoids is None


def test_a_pass_adds_up_its_groups_in_any_order():
    rows, nothing = full(1, (1, LONG)), full(np.inf, (1, LONG // 4, 1, 4, 4))
    found = crossing._in_ellipsoids(rows, rows, nothing)
    assert_ordered(LONG * (1 + (LONG - 1) * LOST), found, 2 * LONG)


def enclosure(*vertices, underflow=0):
    backward = pass_of(*vertices, underflow=underflow)
    return enclosing.enclosed(backward, Groups(COUNT, 1), 1).matrices[:, 0]


def copying(radius, **options):
    return Vertex(radius, (None,), (None,), **options)


def test_a_pass_holds_each_kind_of_symbol():
    x, zero = abs(VECTORS[:1]), full(0, COUNT)
    within = Vertex(2 * x[0], ellipsoids=around(x)[None])
    assert_holds(enclosure(within, copying(zero)), x)
    assert_holds(enclosure(Vertex(x[0])), x)
    assert_holds(enclosure(Vertex(zero, shift=x[0])), x)
    assert_holds(enclosure(Vertex(zero, ball=x[0])), x / 2)
    assert_holds(enclosure(Vertex(zero)), 0 * x)
    assert_holds(enclosure(Vertex(zero, ellipsoids=full(0, (1, 1, 4, 4)))), 0 * x)


def test_each_row_of_a_pass_rounds_and_underflows_on_its_own():
    """Here the radius is left out, which is what the rows have in common."""
    zero, signs = full(0, COUNT), floats([[1, -1, 1, -1]])
    assert_holds(enclosure(Vertex(zero), underflow=1), signs)
    assert_holds(enclosure(Vertex(zero), copying(zero, slack=full(1, COUNT))), signs)
    far, one = full(2.0**24, COUNT), full(1, COUNT)
    line = crown.Hull(*[(-far, -far, far)] * 3, one, one, None)
    own = enclosing._through(jnp.eye(4), full(0, (4, 6)), Vertex(zero, hull=line), None)[0][:, -1]
    assert_ordered(1, own, 9)


def test_the_pass_along_the_centers_may_underflow():
    backward = pass_of(Vertex(full(0, COUNT)), underflow=1)
    assert_ordered(1, enclosing.enclosed(backward, Groups(COUNT, 1, True), 1).along[1], 2)


def test_the_rows_on_an_ellipsoid_may_have_squares_that_are_flushed():
    symbols = enclosing._of_ellipsoids(full(1e-25, (1, 1, 4)), full(1e10, (1, 1, 4, 4)))
    assert_ordered(16e10 * each(mp.mpf, 1e-25) ** 2, symbols.masses, 1)


def test_the_weights_of_a_pass_may_differ_between_their_uses():
    sums = floats(np.concatenate([np.eye(COUNT), np.ones((COUNT, 1)), np.zeros((COUNT, 1))], 1))
    few, many = (enclosing._matrices(sums, terms=terms)[0] for terms in (0, LONG))
    # The matrix's own sum adds its trace for each term, and each weight's sum has four for each.
    assert_ordered(exact(few) + 2 * COUNT * LONG * U, many, 2)
