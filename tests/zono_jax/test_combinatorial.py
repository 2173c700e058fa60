"""Searches of switches and of whole inputs, against enumeration."""

import itertools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.tree_util import Partial

import zono_jax
from zono_jax._attack.witness import Candidate
from zono_jax._branch import inputs, verifier
from zono_jax._branch.cells import cells_of, cut_of
from zono_jax._schedule import Problem, Traced, choices

VARIABLES, CLAUSES = 18, 80
SATISFIED = zono_jax.Unsafe(np.float32([[[1, 0], [0, 1]]]), np.float32([[0, 0]]))


def formula(seed, variables=VARIABLES, clauses=CLAUSES):
    """Random clauses of three literals, as rows of signs."""
    rng, signs = np.random.default_rng(seed), np.zeros((clauses, variables), np.float32)
    for row in signs:
        row[rng.choice(variables, 3, replace=False)] = rng.choice([-1, 1], 3)
    return signs


def as_network(signs):
    """Its outputs are how far the clauses are from holding, and the inputs from 0 or 1."""
    clauses, variables = signs.shape
    w = np.concatenate([-signs, np.eye(variables), 2 * np.eye(variables)]).T
    b = np.concatenate([1 - (signs < 0).sum(1), np.zeros(variables), -np.ones(variables)])
    v = np.repeat([[1, 0], [0, 1], [0, -1]], [clauses, variables, variables], 0)
    return Partial(lambda w, b, v, x: jax.nn.relu(x @ w + b) @ v, *map(np.float32, (w, b, v)))


def is_satisfiable(signs):
    points, bits = np.arange(2**VARIABLES), 2 ** np.arange(VARIABLES)
    for row in signs:
        points = points[points & bits[row != 0].sum() != bits[row < 0].sum()]
    return bool(points.size)


@pytest.fixture
def no_attack(monkeypatch):
    """So the bounds alone have to refuse a false proof."""
    monkeypatch.setattr(verifier, "attacked", lambda *args: Candidate(*args[4]))


def searcher(**options):
    search = zono_jax.Verifier(split="inputs", **options)
    return jax.jit(Partial(zono_jax.verify, jax.random.key(0), verifier=search, max_steps=60))


@pytest.mark.slow
def test_a_formula_is_refuted_just_if_enumeration_refutes_it(no_attack):
    search, box, truths = searcher(lanes=4), (jnp.zeros(VARIABLES), jnp.ones(VARIABLES)), []
    for signs in map(formula, range(12)):
        verdict = search(as_network(signs), *box, SATISFIED)
        truths.append(is_satisfiable(signs))
        assert bool(verdict.verified) == (not truths[-1])
    assert 2 < sum(truths) < 10


def test_the_inputs_are_split_where_each_has_a_neuron_of_its_own():
    ends = np.zeros(VARIABLES, np.float32), np.ones(VARIABLES, np.float32)
    problem, network = Problem(*ends, *ends, *SATISFIED), as_network(formula(0))
    w, *rest = network.args
    for weights, split in ((w, "inputs"), (w + 1, "neurons")):
        model = Traced(Partial(network.func, weights, *rest), ends[0])
        assert choices.verifier_for(model, problem).split == split


def test_lines_that_leave_no_common_point_close_their_clause():
    """The first clause needs x ≥ 0.7 and x ≤ 0.3, and the second x ≥ 0.7 and y ≤ 0.3."""
    part = inputs.Part(jnp.zeros(2), jnp.ones(2), jnp.ones(2, bool), None)
    lines = jnp.float32([[[1, 0], [-1, 0]], [[1, 0], [0, -1]]])
    found = inputs.clipped(part, jnp.full((2, 2), 0.3), lines)
    assert found.part.open.tolist() == (found.bounds > 0).tolist() == [False, True]
    np.testing.assert_allclose(found.part[:2], [[0.68, 0], [1, 0.32]], atol=0.01)
    assert 0 < found.margin < 0.02


WAYS = {
    "cast": lambda x: x.astype(jnp.int32).astype(x.dtype),
    "floor": jnp.floor,
    "ceil": jnp.ceil,
    "round": jnp.round,
}


@pytest.mark.parametrize("whole", WAYS.values(), ids=WAYS)
def test_the_halves_of_a_whole_input_have_each_of_its_cells_once(whole):
    ends = np.float32([-2.5, -2, -1.2, -0.5, 0, 0.3, 0.5, 1, 1.5, 3.9])
    lower, upper = np.float32(list(itertools.combinations(ends, 2))).T
    end, start, counts = cut_of(cells_of(whole, lower, ()), lower, upper)
    np.testing.assert_array_equal(counts, whole(upper) - whole(lower) + 1)
    is_right = (lower <= end) & (whole(end) + 1 == whole(start)) & (start <= upper)
    assert is_right[counts > 1].all()


def test_an_input_is_whole_only_if_nothing_else_reads_it():
    def f(x):
        y = jnp.concatenate([jnp.ones(1), x[::-1]])[1:][::-1]
        return jnp.floor(y[:3]).sum() + jnp.ceil(x[2]) + x[1] + jnp.floor(2 * x[3]) + jnp.ceil(x[4])

    cells = cells_of(f, jnp.zeros(6), ())
    found = {name: np.flatnonzero(mask).tolist() for (name, _), mask in cells.items()}
    assert found == {"floor": [0], "ceil": [4]}
    assert not cells_of(lambda x: jnp.concatenate([jnp.floor(x), x]), jnp.zeros(2), ())


def test_a_property_of_each_cell_is_proved_though_no_mixture_of_two_has_it(no_attack):
    table = np.random.default_rng(0).normal(size=(7, 5)).astype(np.float32)

    def f(table, x):
        i, j = x.astype(jnp.int32)
        return jnp.stack([table[i, j] + (-table)[i, j] * 0.99])

    search, box = searcher(lanes=4), (jnp.float32([0.5, 0]), jnp.float32([6, 4.5]))
    for limit, is_safe in ((0.01 * table.min() - 1e-3, True), (0.01 * table.min() + 1e-5, False)):
        unsafe = zono_jax.Unsafe(jnp.ones((1, 1, 1)), jnp.full((1, 1), limit))
        assert bool(search(Partial(f, table), *box, unsafe).verified) == is_safe
