"""Networks and a VNN-LIB query, as the problems that the solver takes, with their judge."""

import dataclasses
import functools
from collections.abc import Iterator, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from spec_jax.formulas import Encoding, FormulaError, Witness, encode, taken
from zono_jax._schedule import Problem, rules_out_falls

from ..._base.blame import blame
from ..._base.errors import InputError
from ..._formats.onnx import find_difference
from ..._formats.vnnlib.query import read_query
from .listing import Task
from .networks import Loaded, load_networks

#: The points on which onnxruntime runs before the search, and the import is checked after it.
_PROBES, _FEW_PROBES, _LARGE_INPUT = 32, 8, 2**14


@dataclasses.dataclass(frozen=True)
class Instance:
    """`f` is the imports as one function, from the input of a problem to the encoding's z."""

    f: Any
    networks: Sequence[Loaded]
    encoding: Encoding
    problems: list[Problem]

    def run_files(self, xs: np.ndarray) -> np.ndarray:
        """onnxruntime's outputs for rows of the query's inputs. float64 holds any file's."""
        outputs = []
        for (path, _, runtime), own in self._split(xs):
            with blame(path):
                outputs += runtime(own)
        return np.concatenate([y.astype(np.float64) for y in outputs], axis=1)

    def find_difference(self, xs: np.ndarray) -> str | None:
        """Where an import is not its file, on rows of the problems' inputs."""
        for (path, network, runtime), own in self._split(xs[:, self.encoding.sources]):
            with blame(path):
                if difference := find_difference(network, runtime, own):
                    return f"{path}: {difference}"
        return None

    def probes(self, seed: int) -> tuple[np.ndarray, np.ndarray]:
        is_large = self.problems[0].lower.size >= _LARGE_INPUT
        return self.encoding.probes(_FEW_PROBES if is_large else _PROBES, seed)

    def witness_at(self, index: int, x: np.ndarray) -> Witness | None:
        return self.encoding.witness_at(index, x, self.run_files)

    def is_ruled_out_by_slopes(self) -> bool:
        """Whether each clause asks for a fall from one run to the other that cannot be."""
        (first, *others), network = self.networks, self.networks[0].network

        def run(x: jax.Array) -> jax.Array:
            ys = jax.tree.leaves(network(x.reshape(network.inputs[0].shape)))
            return jnp.concatenate([y.reshape(-1) for y in ys])

        is_twice = len(others) == 1 and others[0] is first and first.runtime.types == [np.float32]
        return is_twice and rules_out_falls(run, self.encoding)

    def _split(self, xs: np.ndarray) -> Iterator[tuple[Loaded, np.ndarray]]:
        ends = np.cumsum([sum(port.size for port in each.network.inputs) for each in self.networks])
        return zip(self.networks, np.split(xs, ends[:-1], axis=1), strict=True)


def open_instance(task: Task, *, output: str | None = None) -> Instance:
    """`output` picks one of each network's outputs."""
    query = read_query(task.query)
    loaded = load_networks(query, task, output)
    ports = [port for each in loaded for port in each.network.inputs]
    types = [dtype for each in loaded for dtype in each.runtime.types]
    try:
        encoding = encode(query, [(p.size, t) for p, t in zip(ports, types, strict=True)])
    except FormulaError as error:
        raise InputError(f"{task.query}: {error}") from None
    if not encoding.boxes:
        return Instance(None, loaded, encoding, [])
    is_single = len(ports) == 1 and encoding.boxes[0].lower.size == ports[0].size
    f: Any = loaded[0].network
    is_plain = is_single and [port.dtype for port in f.outputs] == ["float32"]
    if not is_plain or encoding.width > query.outputs:
        f = functools.partial(_joined, loaded, encoding)
    problems = [
        Problem(*[end.reshape(ports[0].shape if is_single else -1) for end in box] + list(unsafe))
        for box, unsafe in zip(encoding.boxes, encoding.unsafe, strict=True)
    ]
    return Instance(f, loaded, encoding, problems)


def _joined(networks: Sequence[Loaded], encoding: Encoding, x: jax.Array) -> jax.Array:
    x, sources, parts = x.reshape(-1), encoding.sources, []
    for _, network, _ in networks:
        inputs = []
        for port in network.inputs:
            inputs.append(taken(x, sources[: port.size]).reshape(port.shape))
            sources = sources[port.size :]
        parts += [y.reshape(-1).astype(x.dtype) for y in jax.tree.leaves(network(*inputs))]
    return encoding.z(x, jnp.concatenate(parts))
