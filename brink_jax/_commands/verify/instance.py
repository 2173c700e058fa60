"""Networks and a VNN-LIB query, as the problems that the solver takes."""

import dataclasses
import functools
from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from ..._base.blame import blame
from ..._formats import vnnlib
from ..._formats.onnx import Network
from ..branching import Problem
from .judge import Judge
from .listing import Task
from .networks import load_networks

#: The points on which onnxruntime runs before the search, and the import is checked after it.
_PROBES, _FEW_PROBES, _LARGE_INPUT = 32, 8, 2**14


@dataclasses.dataclass(frozen=True)
class Instance:
    """The query is satisfiable only if `f` has an unsafe output in one of the problems.

    `f` gives all outputs of the networks, and whatever else the problems' comparisons read, which
    is what `extend` adds. There are no problems if the formula contradicts itself.
    """

    f: Any
    judge: Judge
    extend: "_Extension"
    query: vnnlib.Query
    cases: list[vnnlib.Case]
    problems: list[Problem]

    def accept(self, index: int, x: np.ndarray, _: np.ndarray) -> bool:
        """Whether a search's witness is one of the file itself, whatever the import gave."""
        return self.witness_at(index, x) is not None

    def witness_at(self, index: int, x: np.ndarray) -> vnnlib.Witness | None:
        """The witness that an input of a problem makes, if onnxruntime confirms it."""
        problem = self.problems[index]
        ends = problem.inner_lower.ravel(), problem.inner_upper.ravel()
        x = self.judge.nearest_input(np.array(x, np.float32).ravel(), *ends)
        return vnnlib.check_witness(
            self.query, self.cases[index], x, lambda x: self.judge(x[None])[0]
        )

    def probes(self, seed: int) -> tuple[np.ndarray, np.ndarray]:
        """The indices of some problems, and a point in each: a centre, a corner or any other."""
        rng, size = np.random.default_rng(seed), self.problems[0].lower.size
        count = _PROBES if size < _LARGE_INPUT else _FEW_PROBES
        indices = np.resize(rng.permutation(len(self.problems)), count)
        shares = rng.random((count, size), np.float32)
        shares[1::2] = shares[1::2].round()
        shares[:3] = [[0.5], [0], [1]]
        lower = np.stack([self.problems[i].inner_lower.ravel() for i in indices])
        upper = np.stack([self.problems[i].inner_upper.ravel() for i in indices])
        return indices, np.clip(lower * (1 - shares) + upper * shares, lower, upper)

    def witness_among(self, indices: np.ndarray, xs: np.ndarray) -> vnnlib.Witness | None:
        """The most unsafe of these points, if it is a witness."""
        excesses = []
        with np.errstate(all="ignore"):
            for index, x, y in zip(indices, xs, self.judge(xs), strict=True):
                problem = self.problems[index]
                excess = problem.coefficients @ self.extend(np, x, y) - problem.limits
                excesses.append(excess.max(1).min())
        best = int(np.argmin(np.nan_to_num(excesses, nan=np.inf)))
        return self.witness_at(indices[best], xs[best]) if excesses[best] <= 0 else None


class _Extension(NamedTuple):
    """Makes the z of `vnnlib.Unsafe` from the boxes' input and the networks' outputs."""

    has_magnitudes: bool = False
    related: tuple[int, ...] = ()

    def __call__(self, xp: Any, x: Any, y: Any) -> Any:
        parts = [y, abs(y)] if self.has_magnitudes else [y]
        if self.related:
            parts.append(_taken(x, np.array(self.related)))
        return xp.concatenate(parts)


def open_instance(task: Task, *, output: str | None = None) -> Instance:
    """`output` picks one of each network's outputs."""
    query = vnnlib.read_query(task.query)
    loaded = load_networks(query, task, output)
    with blame(task.query):
        cases = vnnlib.expand(query)
        boxes = [vnnlib.round_box(query, case) for case in cases]
        unsafe = vnnlib.round_unsafe(query, cases)
    if not cases:
        return Instance(None, Judge(loaded, np.arange(query.inputs)), _Extension(), query, [], [])
    related, sources = vnnlib.related(query, cases), cases[0].inputs.sources
    has_magnitudes = unsafe[0].coefficients.shape[-1] > query.outputs + len(related)
    judge, extend = Judge(loaded, sources), _Extension(has_magnitudes, tuple(related))
    networks = [each.network for each in loaded]
    first, *others = (port for network in networks for port in network.inputs)
    is_single = not others and boxes[0].lower.size == first.size
    f: Any = networks[0]
    if not is_single or len(f.outputs) > 1 or has_magnitudes or related:
        f = functools.partial(_joined, networks, sources, extend)
    shape = first.shape if is_single else -1
    problems = []
    for (lower, upper, *inner), outputs in zip(boxes, unsafe, strict=True):
        ends = [lower, upper, *(judge.nearest_input(end, *inner) for end in inner)]
        problems.append(Problem(*[end.reshape(shape) for end in ends] + list(outputs)))
    return Instance(f, judge, extend, query, cases, problems)


def _joined(
    networks: Sequence[Network], sources: np.ndarray, extend: _Extension, x: jax.Array
) -> jax.Array:
    x, parts = x.reshape(-1), []
    for network in networks:
        inputs = []
        for port in network.inputs:
            inputs.append(_taken(x, sources[: port.size]).reshape(port.shape))
            sources = sources[port.size :]
        parts += [y.reshape(-1) for y in jax.tree.leaves(network(*inputs))]
    return extend(jnp, x, jnp.concatenate(parts))


def _taken(x: Any, places: np.ndarray) -> Any:
    is_slice = (np.diff(places) == 1).all()
    return x[int(places[0]) : int(places[-1]) + 1] if is_slice else x[places]
