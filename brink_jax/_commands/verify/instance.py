"""Networks and a VNN-LIB query, as the problems that the solver takes."""

import dataclasses
import functools
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from ..._base.blame import blame
from ..._formats import vnnlib
from ..._formats.onnx import Network
from ..branching.problems import Decision, Problem
from .listing import Task
from .networks import load_networks


@dataclasses.dataclass(frozen=True)
class Instance:
    """The query is satisfiable only if `f` has an unsafe output in one of the problems.

    `f` gives all outputs of the networks, and whatever else the problems' comparisons read.
    There are no problems if the formula contradicts itself.
    """

    f: Any
    query: vnnlib.Query
    cases: list[vnnlib.Case]
    problems: list[Problem]

    def accept(self, problem: int, x: np.ndarray, y: np.ndarray) -> bool:
        """Whether an input and its output satisfy the formula as it is written."""
        return vnnlib.check_witness(self.query, self.cases[problem], x, y) is not None

    def witness_of(self, decision: Decision) -> vnnlib.Witness:
        """A solver's witness, checked once more."""
        problem, x, y = decision.problem, decision.witness, decision.output
        if problem is not None and x is not None and y is not None:
            witness = vnnlib.check_witness(self.query, self.cases[problem], x, y)
            if witness is not None:
                return witness
        raise AssertionError("the solver's witness does not satisfy the query")


def open_instance(task: Task, *, output: str | None = None) -> Instance:
    """`output` picks one of each network's outputs."""
    query = vnnlib.read_query(task.query)
    networks = load_networks(query, task, output)
    with blame(task.query):
        cases = vnnlib.expand(query)
        boxes = [vnnlib.round_box(query, case) for case in cases]
        unsafe = vnnlib.round_unsafe(query, cases)
    if not cases:
        return Instance(None, query, [], [])
    related, sources = vnnlib.related(query, cases), cases[0].inputs.sources
    magnitudes = unsafe[0].coefficients.shape[-1] > query.outputs + len(related)
    first, *others = (port for network in networks for port in network.inputs)
    is_single = not others and boxes[0].lower.size == first.size
    f: Any = networks[0]
    if not is_single or len(f.outputs) > 1 or magnitudes or related:
        f = functools.partial(_joined, networks, sources, magnitudes, np.array(related, int))
    shape = first.shape if is_single else -1
    problems = [
        Problem(*[end.reshape(shape) for end in box] + list(outputs))
        for box, outputs in zip(boxes, unsafe, strict=True)
    ]
    return Instance(f, query, cases, problems)


def _joined(
    networks: Sequence[Network],
    sources: np.ndarray,
    magnitudes: bool,
    related: np.ndarray,
    x: jax.Array,
) -> jax.Array:
    """The z of `vnnlib.Unsafe`, for an input of the boxes."""
    x, parts = x.reshape(-1), []
    for network in networks:
        inputs = []
        for port in network.inputs:
            inputs.append(_taken(x, sources[: port.size]).reshape(port.shape))
            sources = sources[port.size :]
        parts += [y.reshape(-1) for y in jax.tree.leaves(network(*inputs))]
    parts += [jnp.abs(y) for y in parts if magnitudes]
    return jnp.concatenate([*parts, _taken(x, related)] if related.size else parts)


def _taken(x: jax.Array, places: np.ndarray) -> jax.Array:
    is_slice = (np.diff(places) == 1).all()
    return x[int(places[0]) : int(places[-1]) + 1] if is_slice else x[places]
