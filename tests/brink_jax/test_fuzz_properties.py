"""The fuzzer on regressors, tags and the user's own failures, against what arithmetic allows."""

from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import brink_jax
import hdc_jax
import spec_jax
from brink_jax import InputError
from tests.brink_jax import graphs
from tests.brink_jax.graphs import node

ROWS = np.float32([[0.1, 5], [0.5, 6], [1, 7], [3, 8]])


@pytest.fixture
def moves(brink):
    Path("f.csv").write_text("feature,move\n0,0.5")
    np.save("d.npy", ROWS)
    return {"features": "f.csv", "max_queries": 40}


def test_a_regressor_is_fuzzed_and_its_findings_replay(brink, moves):
    """Within ±0.5, x² moves by up to x + 0.25."""
    for name, last in (("square", "Mul"), ("double", "Add")):
        nodes = [node("MatMul", ["x", "w"], ["a"]), node(last, ["a", "a"], ["y"])]
        graphs.save(graphs.model(nodes, ["n", 2], w=[[1.0], [0]]), Path(f"{name}.onnx"))
    flags = "--features", "f.csv", "--tolerance", 1.1, "--fail-under", 0.6, "--out", "r", "--json"
    run = brink("fuzz", "square.onnx", "d.npy", "--labels", "none", *flags)
    assert (run.status, run.summary["passed"]) == (1, 2)
    found = np.load("r/arrays.npz")
    assert found["index"].tolist() == np.flatnonzero(ROWS[:, 0] + 0.25 > 1.1).tolist()
    before, after = (
        graphs.run("square.onnx", found[f"{n}_features"]) for n in ("original", "adversarial")
    )
    np.testing.assert_array_equal(found["output_after"], after)
    assert (np.abs(after - before) > 1.1).all()
    assert brink("replay", "r", "square.onnx", "--json").summary["reproduced"] == 2
    # 2x moves too little, but at 3 it is far from what the fuzzed model gave.
    other = brink_jax.replay("r", "double.onnx")
    assert not other.table["reproduced"].any()
    assert not other.table["passed"][1]


def test_a_tag_that_is_put_right_is_no_finding(moves):
    def tags(x):
        return jnp.stack([x[0] - 0.3, x[0] - 1.2])

    truth = np.int32([[0, 0], [1, 0], [1, 1], [1, 1]])
    results = brink_jax.fuzz(tags, (ROWS, truth), outputs="tags", threshold=0, **moves)
    assert results.table["status"].tolist() == ["found", "found", "corrected", "not_found"]
    assert (results.summary["correct"], results.summary["passed"]) == (3, 1)
    again = brink_jax.replay(results, tags, outputs="tags", threshold=0)
    assert again.summary["reproduced"] == 2


@pytest.mark.slow
def test_a_failure_of_ones_own_replays_only_with_its_property(moves):
    def price(x):
        return x[:1] + 1

    cheap = spec_jax.Unless(lambda price, before: price < 0.7 * before)
    results = brink_jax.fuzz(price, ROWS, property=cheap, **moves)
    assert results.table["found"].tolist() == (0.3 * (ROWS[:, 0] + 1) < 0.5).tolist()
    assert brink_jax.replay(results, price, property=cheap).summary["reproduced"] == 2
    with pytest.raises(InputError, match="pass that"):
        brink_jax.replay(results, price)


def test_an_objective_leads_to_a_failure_that_chance_does_not_reach():
    """Only 21 of the 2²⁰ corners have a sum above 18.5."""
    features = hdc_jax.Features.from_data(np.float32([[0] * 20, [1] * 20]), kinds="real")
    options = {"features": features, "strategy": "auto", "norm": "linf", "max_distance": 255}
    options |= {"property": spec_jax.Unless(lambda total, _: total > 18.5), "max_queries": 300}

    def search(weight):
        x = jnp.full(20, 0.5)
        objective = lambda total, before: weight * (total - before)[0]  # noqa: E731
        return hdc_jax.fuzz(jax.random.key(0), jnp.sum, x, objective=objective, **options)

    result = jax.jit(jax.vmap(search))(np.float32([1, 0, -1]))
    assert result.found.tolist() == [True, False, False]
    assert result.adversarial[0].sum() > 18.5


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"tolerance": 0}, "above 0"),
        ({"tolerance": (1, 2, 3)}, "one for each of 2"),
        ({"tolerance": 1, "target": 1}, "takes no property"),
        ({"property": len}, "spec_jax.Property"),
        ({"objective": lambda y, _: y}, "one number"),
        ({"region": spec_jax.Region(), "strategy": "gauss"}, "leave out strategy"),
    ],
)
def test_mistakes_are_named(options, cause):
    with pytest.raises(InputError, match=cause):
        brink_jax.fuzz(lambda x: x, ROWS, **options)
