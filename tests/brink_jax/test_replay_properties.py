"""Counterexamples that are not about a label replay, and pass on a mended model."""

import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest

import brink_jax
import spec_jax

TABLE = pd.DataFrame({"debt": np.arange(12) % 6, "income": np.float32(np.arange(12) / 4)})
ROWS = TABLE.to_numpy(np.float32)


def assert_replays(results, broken, mended, folder, **options):
    count = results.summary["falsified"]
    results.save(folder)
    again = brink_jax.replay(str(folder), broken, **options)
    assert again.summary["reproduced"] == count > 0
    assert not again.passed
    assert brink_jax.replay(results, mended, **options).summary["passed"] == count


def logits(weight, shift=0.0):
    return lambda x: jnp.stack([0 * x[0], weight * x[0] + x[1] + shift])


@pytest.mark.parametrize("command", [brink_jax.certify, brink_jax.fuzz])
@pytest.mark.parametrize(("flag", "sign"), [("increasing", 1), ("decreasing", -1)])
def test_a_score_that_goes_the_wrong_way(command, flag, sign, tmp_path):
    results = command(logits(-sign), TABLE, labels="none", **{flag: "debt"})
    assert_replays(results, logits(-sign), logits(sign, -50 * sign), tmp_path / "out")


def test_a_regressor_that_moves_too_far(tmp_path):
    def steep(x):
        return x[1:] + 100 * jnp.sin(jnp.pi * x[:1])

    results = brink_jax.certify(steep, ROWS, eps=0.1, tolerance=1.0, method="attack")
    assert_replays(results, steep, lambda x: x[1:], tmp_path / "out")


def test_tags_that_turn(tmp_path):
    def tags(x):
        return x - 1.05

    def mended(x):
        return jnp.stack([x[0] - 1.5, x[1] - 1.24])

    results = brink_jax.certify(tags, ROWS, eps=0.1, outputs="tags", threshold=0, method="attack")
    assert_replays(results, tags, mended, tmp_path / "out", outputs="tags", threshold=0)


def test_a_property_of_ones_own_has_to_be_given_again(tmp_path):
    class NeverDoubles(spec_jax.Property):
        def margins(self, outputs, reference):
            return 2 * reference - outputs

    def broken(x):
        return 1 + 100 * jnp.sin(jnp.pi * x[:1] + 0.001)[:1] ** 2

    results = brink_jax.certify(broken, ROWS, eps=0.1, property=NeverDoubles(), method="attack")
    with pytest.raises(brink_jax.InputError, match="NeverDoubles"):
        brink_jax.replay(results, broken)
    assert_replays(
        results, broken, lambda x: 1 + 0 * x[:1], tmp_path / "o", property=NeverDoubles()
    )


def test_a_run_that_found_nothing_replays():
    results = brink_jax.certify(logits(1), TABLE, labels="none", increasing="debt")
    assert brink_jax.replay(results, logits(1)).summary["total"] == 0
