"""Outside `jit`, `verify` follows the schedule of the commands."""

from dataclasses import dataclass

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import zono_jax
from spec_jax.threads import are_concrete
from zono_jax._schedule import Decision, Host, OutOfTime, Problem, Schedule, Traced, programs

KEY = jax.random.key(0)
ENDS = -np.ones(20, "f"), np.ones(20, "f")


def at_least(limit):
    return zono_jax.Unsafe(np.float32([[[-1]]]), np.float32([[-limit]]))


def curved(x):
    """At most 2 tanh(1.5) = 1.8103, at x[0] = 0. The other inputs add up to 0.019 to that."""
    # The last two cancel, but their relaxations do not.
    hidden = jnp.tanh(np.float32([3, -3, 2, -2]) * x[0] + np.float32([1.5, 1.5, 0, 0]))
    return hidden.sum(keepdims=True) + 1e-3 * x[1:].sum()


def test_a_tanh_network_of_twenty_inputs_is_decided():
    """It has no ReLU to split, which is all that one loop of steps tries with so many inputs."""
    verdict = zono_jax.verify(KEY, curved, *ENDS, at_least(1.85))
    assert (verdict.verified, verdict.falsified) == (True, False)
    assert 0 < verdict.margin <= 1.85 - 1.8293
    assert verdict.subproblems > 1


@pytest.mark.slow
def test_the_schedule_gives_a_witness_of_pytrees_and_stops_at_its_last_step():
    def f(x):
        return {"y": curved(jnp.concatenate([x["a"], x["b"]]))}

    lower, upper = ({"a": end[:1], "b": end[1:]} for end in ENDS)
    verdict = zono_jax.verify(KEY, f, lower, upper, at_least(1.82))
    assert verdict.falsified
    assert f(verdict.witness)["y"] >= 1.82
    cut_short = zono_jax.verify(KEY, f, lower, upper, at_least(1.85), max_steps=1)
    assert (cut_short.verified, cut_short.falsified, cut_short.subproblems) == (False, False, 1)
    assert f(cut_short.witness)["y"] > 1.8


def test_no_search_is_compiled_for_what_intervals_settle(monkeypatch):
    monkeypatch.setattr(programs.Programs, "compile", lambda *_: pytest.fail("it was compiled"))

    def recurrent(x):
        states, _ = jax.lax.scan(lambda h, x: (jnp.tanh(h[::-1] * h + x), None), x[:2], x[:3])
        return states.sum(keepdims=True)

    verdict = zono_jax.verify(KEY, recurrent, *ENDS, at_least(2.5))
    assert verdict.verified
    assert 0.49 < verdict.margin < 0.6
    assert verdict.subproblems == 0


def test_a_union_is_not_verified_while_one_problem_is_open():
    class Hurried(Host):
        def compiled(self, programs):
            raise OutOfTime

    easy, hard = (Problem(*ENDS, *ENDS, *at_least(limit)) for limit in (4.5, 1.85))
    schedule = Schedule(Hurried())
    assert schedule.decide(curved, [easy, hard, easy]) == Decision("timeout")
    assert schedule.decide(curved, [easy, easy]).verdict == "verified"


@dataclass(frozen=True)
class Tied:
    tie_margin: float = 1e-3

    def __call__(self, x):
        return jnp.concatenate([x, 0 * x])


@pytest.mark.slow
@pytest.mark.parametrize("verifier", [None, zono_jax.Verifier(lanes=1)])
def test_a_lead_within_the_tie_margin_is_neither_a_proof_nor_a_witness(verifier):
    def outcome(lead):
        box = np.float32([lead]), np.float32([1])
        unsafe = zono_jax.misclassified(0, 2)
        verdict = zono_jax.verify(KEY, Tied(), *box, unsafe, max_steps=2, verifier=verifier)
        found = zono_jax.attack(KEY, Tied(), np.float32([1]), 0, 1 - lead, clip=None).found
        return bool(verdict.verified), bool(verdict.falsified), bool(found)

    assert outcome(2e-3) == (True, False, False)
    assert outcome(5e-4) == outcome(-5e-4) == (False, False, False)
    assert outcome(-2e-3) == (False, True, True)


def test_the_layers_of_a_compiled_model_count():
    def f(x):
        return jax.nn.relu(x @ np.ones((20, 99), "f")).sum()

    plain, compiled = Traced(f, ENDS[0]), Traced(jax.jit(f), ENDS[0])
    assert (compiled.operations, compiled.largest) == (plain.operations, 99)
    assert len(plain.operations) == 3


@pytest.mark.versions
def test_arrays_are_concrete_under_vmap_alone():
    seen = []

    def look(x):
        seen.append(are_concrete([np.ones(2), x]))
        return x.sum()

    x = jnp.ones((2, 2))
    twice = jax.vmap(jax.vmap(look))
    for run in (look, twice, jax.jit(twice), jax.vmap(jax.grad(look))):
        run(x)
    jax.grad(lambda x: twice(x).sum())(x)
    assert seen == [True, True, False, False, False]
