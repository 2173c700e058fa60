"""Enumerated cells and bounds near a point, against every cell in NumPy and exact arithmetic."""

import itertools
from dataclasses import replace
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import zono_jax
from tests.zono_jax import exact
from zono_jax._api.bounds import bounds_in
from zono_jax._engine import analysis
from zono_jax._engine.model import analysed
from zono_jax._engine.points import NEAR_POINT
from zono_jax._schedule import Host, Problem, Schedule, Traced, choices, enumerating
from zono_jax._schedule.search import Context
from zono_jax._schedule.tally import Tally

RNG = np.random.default_rng(0)
IMAGE, WEIGHTS = RNG.uniform(1, 2, 12).astype("f"), RNG.normal(size=(12, 5)).astype("f")


@pytest.fixture(autouse=True)
def _every_model_is_heavy(monkeypatch):
    monkeypatch.setattr(choices, "_MANY_OPERATIONS", 0)


def blanked(x, np=jnp):
    """One pixel of a 3 x 4 image is set to zero, unless its place lies outside."""
    row, column = x[0].astype(np.int32), x[1].astype(np.int32)
    is_hit = (np.arange(3)[:, None] == row) & (np.arange(4)[None] == column)
    return np.maximum(np.where(is_hit.ravel(), 0, x[2:]) @ WEIGHTS, 0).sum(keepdims=True)


def problem_of(lower, upper, limit=0):
    lower, upper = np.float32(lower), np.float32(upper)
    return Problem(lower, upper, lower, upper, np.ones((1, 1, 1), "f"), np.float32([[limit]]))


def enumeration_of(f, problem):
    context = Context(Host(), Traced(f, problem.lower), Tally({0}, lambda *_: True), np.inf)
    return enumerating.Enumeration.of(context, problem)


def test_cells_are_decided_as_by_running_each():
    lower, upper = [-1.5, 0.5, *IMAGE], [5.5, 6, *IMAGE]
    places = list(itertools.product(range(-1, 6), range(7)))
    outputs = [blanked(np.array([*place, *IMAGE]), np)[0] for place in places]
    least, schedule = min(outputs), Schedule(Host())

    safe = schedule.decide(blanked, [problem_of(lower, upper, least - 1e-3)])
    assert (safe.verdict, safe.subproblems) == ("verified", 3 * 4 + 1)
    assert 8e-4 < safe.margin <= 1e-3
    unsafe = schedule.decide(blanked, [problem_of(lower, upper, least + 1e-3)])
    assert unsafe.verdict == "falsified"
    assert tuple(unsafe.witness[:2].astype(int)) == places[np.argmin(outputs)]
    assert ((lower <= unsafe.witness) & (unsafe.witness <= upper)).all()


@pytest.mark.parametrize("whole", [jnp.trunc, jnp.floor, jnp.ceil, jnp.round])
def test_each_cell_has_one_value_in_the_box(whole, monkeypatch):
    monkeypatch.setattr(enumerating, "discrete_part", lambda *_: None)
    f = (lambda x: x.astype(jnp.int32).astype(x.dtype)) if whole is jnp.trunc else whole
    lower, upper = np.float32([-1.7, 0.5, 3]), np.float32([0.6, 2.5, 3])
    cells = enumeration_of(f, problem_of(lower, upper))._cells
    assert ((lower[:2] <= cells) & (cells <= upper[:2])).all()
    grid = np.float32(list(itertools.product(*np.linspace(lower[:2], upper[:2], 50).T)))
    assert sorted(whole(cells).tolist()) == np.unique(whole(grid), axis=0).tolist()


def second_reader(x):
    place = x[0].astype(jnp.int32)
    return jnp.where(place > 1, x[1], 0) + (place % 2).astype(x.dtype)


def with_an_open_number(x):
    first, second = x.astype(jnp.int32)
    return (first * second > 0).astype(x.dtype)


def wraps_around(x):
    return (x[0].astype(jnp.int32) * 2**30 == 1).astype(x.dtype)


def bounds_a_filled_array(x):
    least = jnp.stack([x[0].astype(jnp.int32)] * 2)
    return jax.lax.clamp(least, jnp.full(2, 3), jnp.full(2, 8)).astype(x.dtype)


@pytest.mark.parametrize(
    ("f", "distinct"),
    [
        (bounds_a_filled_array, [0, 4, 5]),
        (second_reader, [0, 1, 2, 3]),
        (with_an_open_number, range(6)),
        (wraps_around, range(6)),
    ],
)
def test_cells_are_one_only_if_all_that_the_rest_reads_is_certainly_the_same(f, distinct):
    problem = problem_of([0, 0], [5, 1])
    enumeration = enumerating.Enumeration(
        Context(Host(), Traced(f, problem.lower), Tally({0}, None), np.inf),
        problem,
        np.array([0]),
        np.arange(6, dtype="f")[:, None],
    )
    assert enumeration._cells.ravel().tolist() == list(distinct)


def test_a_witness_needs_no_rule_for_the_discrete_part():
    def f(x):
        return -jax.lax.population_count(x.astype(jnp.int32)).astype(x.dtype)

    assert Schedule(Host()).decide(f, [problem_of([0], [20], -4)]).witness == 15


def folded(x):
    """At least 0.1, and 0 in cell 3, where x[1] is 0.3."""
    level = jnp.where(x[0].astype(jnp.int32) == 3, 0, np.float32(0.1))
    return jnp.stack([jax.nn.relu(x[1] - 0.3) + jax.nn.relu(0.3 - x[1]) + level])


@pytest.mark.slow
@pytest.mark.parametrize(("limit", "verdict"), [(-0.01, "verified"), (0.01, "falsified")])
def test_a_cell_that_one_bound_leaves_open_is_searched(limit, verdict, monkeypatch):
    monkeypatch.setattr(enumerating, "margin_of", lambda *_: -1.0)
    monkeypatch.setattr(
        "zono_jax._schedule.schedule._Attempt._attack_and_bound_whole_box", lambda _: 0
    )
    asked = []

    def accept(index, x, y):
        asked.append(index)
        return True

    problem = problem_of([0, -1], [5, 1], limit)
    decision = Schedule(Host()).decide(folded, [problem], accept=accept)
    assert decision.verdict == verdict
    if verdict == "falsified":
        assert (decision.problem, set(asked), int(decision.witness[0])) == (0, {0}, 3)
        assert folded(decision.witness) <= limit


def test_nothing_is_verified_while_a_cell_is_open(monkeypatch):
    enumeration = enumeration_of(jnp.floor, problem_of([0], [2.5]))
    monkeypatch.setattr(enumeration, "_margins", lambda *_: np.array([1, np.nan, 0]))
    left = []
    enumeration.decide(lambda context, cells: left.extend(x.lower[0] for x in cells))
    assert left == [1, 2]
    assert enumeration._tally.unproved == {0}


def cells_left_by(enumeration, monkeypatch):
    monkeypatch.setattr(enumeration, "_margins", lambda _, cells: np.zeros(len(cells)))
    left = []
    enumeration.decide(lambda _, cells: left.extend(cells))
    return left


def has_an_inner_input(problem):
    least = np.maximum(problem.lower, problem.inner_lower)
    return (least <= np.minimum(problem.upper, problem.inner_upper)).all()


def test_there_is_no_witness_where_no_float_lies_in_the_box(monkeypatch):
    below, above = np.nextafter(np.float32(0.1), np.float32(0)), np.float32(0.1)
    inner = {"inner_lower": np.float32([0, above]), "inner_upper": np.float32([3, below])}
    problem = replace(problem_of([0, below], [3, above], 9), **inner)
    enumeration = enumeration_of(lambda x: jnp.floor(x[:1]) + x[1:], problem)
    assert not enumeration.finds_witness()
    assert list(map(has_an_inner_input, cells_left_by(enumeration, monkeypatch))) == [False] * 4


@pytest.mark.parametrize("whole", [jnp.floor, jnp.ceil])
def test_the_cells_at_the_ends_keep_an_input_of_the_inner_box(whole, monkeypatch):
    outer, inner = zono_jax.region(np.float32([1.5]), 1)
    problem = Problem(*jax.device_get((*outer, *inner)), np.ones((1, 1, 1), "f"), np.zeros((1, 1)))
    left = cells_left_by(enumeration_of(whole, problem), monkeypatch)
    assert [whole(x.lower[0]) for x in left] == list(whole(np.float32([0.5, 1.5, 2.5])))
    assert all(map(has_an_inner_input, left))


def test_a_cell_outside_the_inner_box_stands_for_none_inside():
    def f(x):
        place = jnp.floor(x).astype(jnp.int32)
        return ((place >= 0) & (place != 2)).astype(x.dtype)

    outer, inner = jax.device_get(zono_jax.region(np.float32([2]), 2))
    problem = replace(problem_of(*outer, 0.5), inner_lower=inner[0], inner_upper=inner[1])
    decision = Schedule(Host()).decide(f, [problem], max_steps=0)
    assert decision.verdict == "falsified"
    assert np.floor(decision.witness) == 2


def test_near_a_point_few_rows_give_nearly_the_bounds_of_deepz(monkeypatch):
    rng = np.random.default_rng(1)
    weights, x = rng.normal(size=(14, 32, 32)).astype("f") / 4, rng.normal(size=32).astype("f")
    rows, tightened = [], analysis.tightened

    def counted(backward, wanted, *rest):
        rows[-1] += len(backward.nodes) * (32 if wanted is None else int(wanted.sum()))
        return tightened(backward, wanted, *rest)

    def deep(x):
        for w in weights:
            x = jax.nn.relu(x) @ w
        return x

    monkeypatch.setattr(analysis, "tightened", counted)
    rows.append(0)
    plain = zono_jax.bounds(deep, x, x)
    rows.append(0)
    lower, upper = analysed(deep, x, partial(bounds_in, [NEAR_POINT]), x, x, rules=None)
    assert rows[1] < 0.7 * rows[0]
    assert np.sum(upper - lower) < 3 * np.sum(plain.upper - plain.lower)
    true = exact.evaluate(deep, x[None])[0]
    for y in (true, exact.precise(np.asarray(jax.jit(deep)(x)))):
        assert (
            (exact.precise(np.asarray(lower)) <= y) & (y <= exact.precise(np.asarray(upper)))
        ).all()
