"""What only the allowance for rounding leaves open is tried again in float64, or given up soon."""

from fractions import Fraction

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import zono_jax
from tests.zono_jax.test_soundness import ALL, POSITIVE
from tests.zono_jax.trials import check_bounds, draw, enable_x64
from zono_jax._floats import formats
from zono_jax._schedule import Host, Problem, Schedule, Traced, choices, trials, widening
from zono_jax._schedule.tally import Tally

U = 2.0**-24
#: Each is lost if it is added to 1.
SMALL = np.float32([1] + [0.999 * U] * 63)
EXACT = float(sum(map(Fraction, SMALL.tolist())))


def lossy(x):
    """At x = 1 it is `EXACT` over the reals, and 1 from the left."""
    return (jnp.broadcast_to(x, 64) @ SMALL)[None]


def saturated(x):
    """Below 1.06, by less than the three errors of a sigmoid that a float32 analysis allows for."""
    return 0.125 * jax.nn.sigmoid(30 + x) + 0.9375


def problem(lower, upper, sign, limit):
    ends = np.float32([lower]), np.float32([upper])
    return Problem(*ends, *ends, np.float32([[[sign]]]), np.float32([[sign * limit]]))


@pytest.fixture
def staged(monkeypatch):
    """As for a large model: the whole box comes first, and no search is compiled for these."""
    monkeypatch.setattr(choices, "is_heavy", lambda model: True)


CLOSE, TOO_CLOSE = (problem(0, 1, -1, 1.0625 + spare * U) for spare in (12, 4))
QUICK = {"batch norm"}
SLOW = {"dense", "regrouped", "convolution", "sums", "indexing", "relu network", "where"}
SLOW |= {"gelu", "softmax", "product", "matrix product", "powers", "division", "erf", "exp"}
SLOW |= {"waves", *POSITIVE}


@pytest.mark.filterwarnings("ignore:invalid value")  # where the bounds are infinite
@pytest.mark.parametrize(
    "name", [*sorted(QUICK), *(pytest.param(x, marks=pytest.mark.slow) for x in sorted(SLOW))]
)
def test_each_rule_holds_for_float32_in_float64(name):
    width = 1e-5 * 1e8 if name == "regrouped" else 2e-3
    check_bounds(ALL[name], draw(7, positive=name in POSITIVE), width=width, in_float64=True)


@pytest.mark.versions
def test_float64_proves_what_float32_cannot_and_leaves_the_setting(staged, monkeypatch):
    schedule = Schedule(Host())
    decision = schedule.decide(saturated, [CLOSE])
    assert (decision.verdict, decision.stuck_at) == ("verified", None)
    assert 0 < decision.margin < 12 * U
    assert not jax.config.jax_enable_x64

    beyond = schedule.decide(saturated, [TOO_CLOSE])
    assert (beyond.verdict, beyond.stuck_at) == ("unknown", 4 * U)

    monkeypatch.setattr(formats, "backend", lambda: "tpu")
    monkeypatch.setattr(widening, "in_float64", lambda: pytest.fail("a TPU has no float64"))
    assert schedule.decide(saturated, [CLOSE]).stuck_at == 12 * U


@pytest.mark.slow
def test_nothing_is_proved_that_one_order_of_summation_breaks():
    assert np.add.accumulate(SMALL)[-1] == 1 < EXACT - 60 * U
    schedule = Schedule(Host())
    assert schedule.decide(lossy, [problem(1, 2, 1, 1)]).verdict in ("unknown", "falsified")
    assert schedule.decide(lossy, [problem(1, 2, 1, 1 - 4 * U)]).verdict == "verified"


@pytest.mark.slow
def test_a_search_that_is_stuck_is_retried_from_python():
    unsafe = zono_jax.Unsafe(CLOSE.coefficients, CLOSE.limits)
    verdict = zono_jax.verify(jax.random.key(0), saturated, CLOSE.lower, CLOSE.upper, unsafe)
    assert verdict.verified
    assert verdict.margin.dtype == verdict.witness.dtype == np.float32


@pytest.mark.slow
def test_among_many_problems_only_the_stuck_ones_are_retried(monkeypatch):
    retried, widened = [], widening.widened
    monkeypatch.setattr(widening, "widened", lambda *a: retried.append(len(a[1])) or widened(*a))
    schedule, many = Schedule(Host()), [problem(0, 1, -1, 1.07), CLOSE] * 32
    assert schedule.decide(saturated, many).verdict == "verified"
    assert retried == [32]
    beyond = schedule.decide(saturated, [*many, TOO_CLOSE])
    assert (beyond.verdict, beyond.stuck_at) == ("unknown", 4 * U)
    assert beyond.subproblems < 16 * len(many)
    broken = schedule.decide(saturated, [*many, problem(0, 1, -1, 1.06)])
    assert (broken.verdict, broken.problem) == ("falsified", 64)


def test_a_trial_keeps_the_atom_of_each_clause_that_is_missed_most():
    x, rows = np.zeros(1, "f"), np.float32([[[1, 0], [0, 1]], [[-1, 0], [0, -1]]])
    whole = Problem(x - 1, x + 1, x - 1, x + 1, rows, np.float32([[0, 0], [-3, -2]]))
    point = trials.point_of(whole, x, np.float32([1, 2]))
    assert point.lower == point.upper == 0
    assert point.coefficients.tolist() == [[[0, 1]] * 2, [[-1, 0]] * 2]
    assert point.limits.tolist() == [[0, 0], [-3, -3]]


@pytest.mark.slow
@pytest.mark.versions
def test_loops_branches_and_indices_keep_their_dtypes(staged):
    def f(x):
        y, _ = jax.lax.scan(lambda y, w: (0.5 * y + w, None), x, jnp.ones(3))
        y = jax.lax.cond(y[0] > 0, jnp.abs, jnp.negative, y)
        return saturated(jnp.concatenate([y, y + 1])[jnp.argmax(jnp.array([0, 1]))][None])

    assert Schedule(Host()).decide(f, [CLOSE]).verdict == "verified"


@pytest.mark.slow
def test_trees_are_not_retried():
    leaves = {"yes": [1, -1, -1], "no": [2, 0, 0], "missing": [2, 0, 0], "values": [[0], [-1], [1]]}
    stump = zono_jax.Forest.of(
        roots=[0], feature=[0] * 3, low=[-np.inf] * 3, high=[0.5] * 3, **leaves
    )
    decision = Schedule(Host()).decide(
        lambda x: stump(x), [problem(0, 1, -1, 1 + 2 * U)], max_steps=40
    )
    assert (decision.verdict, decision.stuck_at) == ("unknown", 2 * U)


def looped(x):
    return jax.lax.fori_loop(0, 2, lambda i, y: jax.lax.mul(y, 0.5) + i, x)


WITH_BARE_NUMBERS = {
    "product": lambda x: jax.lax.mul(x, 0.1),
    "where": lambda x: jnp.where(x > 0.3, x, 0.1),
    "clip": lambda x: jnp.clip(x, 0.3, 6),
    "pad": lambda x: jnp.pad(x, 1, constant_values=0.1),
    "loop": looped,
    "branch": lambda x: jax.lax.cond(x[0] > 0, looped, jnp.negative, x),
}


@pytest.mark.versions
@pytest.mark.parametrize("name", WITH_BARE_NUMBERS)
def test_a_python_number_keeps_its_dtype_in_what_a_search_makes_of_the_model(name):
    f, xs = WITH_BARE_NUMBERS[name], np.float32([[0.25], [0.5]])

    def with_slopes(f, xs):
        return jax.jit(lambda xs: (jax.vmap(f)(xs), jax.vmap(jax.jacrev(f))(xs)))(xs)

    expected, model = with_slopes(f, xs), Traced(f, xs[0])
    with widening.in_float64():
        wide, _ = widening.widened(model, [CLOSE])
        found = with_slopes(wide.with_weights(wide.weights), xs.astype(float))
    jax.tree.map(np.testing.assert_array_equal, found, expected)


def bounds_in_float64(f, x):
    model = Traced(f, x)
    with widening.in_float64():
        wide, _ = widening.widened(model, [Problem(*[x] * 6)])
        found = zono_jax.bounds(wide.with_weights(wide.weights), *[x.astype(float)] * 2)
    return float(found.lower), float(found.upper)


def test_a_bias_may_start_the_sum_of_a_product_of_constants():
    def f(x):
        return x + (jnp.dot(SMALL[1:], np.ones(63, "f")) + SMALL[0])

    lower, upper = bounds_in_float64(f, np.zeros((), "f"))
    assert 1 - 256 * U < lower <= np.add.accumulate(SMALL)[-1] < EXACT <= upper


@pytest.mark.versions
@pytest.mark.parametrize("setting", [False, True])
def test_a_witness_is_judged_in_float32_and_under_the_callers_setting(setting):
    seen = []

    def accept(index, x, y):
        seen.append((index, x.item(), y.dtype, jax.config.jax_enable_x64))
        return True

    tally = Tally({3, 5, 7}, accept)
    with enable_x64(setting), widening.reporting_to(tally, [7, 3]) as wide, widening.in_float64():
        wide.prove(0, 0.5)
        assert wide.note_point(1, np.array([0.1]), np.array([1.0]), np.array(-1.0))
        assert jax.config.jax_enable_x64
    assert seen == [(3, np.float32(0.1).item(), np.float32, setting)]
    decision = tally.decision(is_late=False)
    assert (tally.unproved, decision.problem, decision.witness.dtype) == ({3, 5}, 3, np.float32)
