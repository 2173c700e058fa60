"""What a search keeps between its steps, and what it answers."""

from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from zono_jax._attack.witness import Candidate
from zono_jax._branch import linear
from zono_jax._branch.queue import Queue
from zono_jax._branch.unsafe import Unsafe
from zono_jax._engine.graph import Pass
from zono_jax._engine.model import Function
from zono_jax._graph.trees import Packed, Packing


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class VerifierState:
    """A search in progress. Read it with `done` and `Verifier.result`."""

    key: Array
    box: tuple[Array, Array]
    inner: tuple[Array, Array]
    unsafe: Unsafe
    intervals: Pass | None
    """For splits of neurons: those of the whole box, as the hulls that were built on them."""
    queue: Queue
    best: Candidate
    margin: Array
    steps: Array
    subproblems: Array
    packing: Packing | None = None
    """If the box is a pytree, how the arrays here hold it."""
    ties: Array | float = 0.0
    """A witness has to lie so far inside `unsafe`, which was widened by the model's tie margin."""

    @property
    def done(self) -> Array:
        return (self.best.excess <= -self.ties) | (self.queue.length == 0)

    @property
    def solvable(self) -> Array:
        """Whether some subproblem waits that `Verifier.solve` has yet to see."""
        return jnp.array(False) if self.intervals is None else linear.unsolved(self.queue).any()

    def packed(self, f: Function) -> Packed:
        """The model as a function of the arrays here."""
        return Packed(f, self.packing or Packing.of(self.box[0]))

    def unpacked(self, x: Array) -> Any:
        """One of the arrays here as an input of the model."""
        return self.packing.unpacked(x) if self.packing else x


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Verdict:
    """The outcome of `verify`. With neither `verified` nor `falsified`, it is unknown."""

    verified: Array
    """No input in the box has an unsafe output, exactly or in floating point."""
    falsified: Array
    """The model, run on `witness`, gave an unsafe output."""
    margin: Array
    """If verified, every output exceeds some limit of each clause by this much; otherwise -inf.

    It is enough for the proof, and seldom the largest such number.
    """
    witness: Any
    """The input that came nearest to an unsafe output, or furthest into one."""
    subproblems: Array
    """How many were bounded. Bounds on the whole box before a search count as none."""
