"""Checks that an import computes what the model's own runtime does, but for rounding.

How much rounding moves an output depends on the network and the point, so it is measured: the
import is run again with its inputs, weights and intermediate results jittered by a few roundings.
This is the idea of Vignes' stochastic arithmetic.
"""

import itertools
import pickle
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from ..._runner.programs import prepared
from .network import Network
from .operators import OPERATORS
from .operators.base import is_float
from .program import Program
from .runtime import split_row, to_whole

#: The relative jitter. For float32 it is 32 roundings, since runtimes sum long rows in any order.
#: Half precision sums in float32, and rounds once for each operator.
_JITTER = {"float16": 2.0**-10, "bfloat16": 2.0**-7}
_JITTER_OF_FLOAT32 = 2.0**-19
#: Each is tried with both signs, so that a value on the edge of a step crosses it.
_DRAWS = 4
#: The draws repeat in a larger array. A prime, so that they do not line up with its rows.
_PERIOD = 65521
#: A difference is a fault if it is this many times what any draw gave.
_MARGIN = 4
#: The check runs on few points, so nearly all of its time is that of compiling.
_UNOPTIMISED = {"xla_backend_optimization_level": 0}
#: Runtimes approximate these to an absolute error, so a small result has few right digits.
_APPROXIMATED = {
    *("Sigmoid", "Tanh", "Erf", "Gelu", "Softplus", "Elu", "Selu", "Celu", "Mish", "Swish"),
    *("Sin", "Cos", "Log", "LogSoftmax", "LSTM", "GRU", "RNN", "LinearClassifier"),
    *("TreeEnsemble", "TreeEnsembleClassifier", "TreeEnsembleRegressor"),
}


def find_difference(
    network: Network, judge: Callable[[np.ndarray], Any], xs: np.ndarray
) -> str | None:
    """Says where the import differs from its judge by more than rounding explains, or gives None.

    `xs` is a batch as a `Runtime` takes it. The judge returns an array, or one for each of the
    network's outputs. Each size of batch costs a compilation, so give one batch of a few dozen.
    """
    ports = network.inputs
    parts = split_row(np.asarray(xs), [port.whole for port in ports])
    inputs = [
        (x if port.dtype == "float32" else to_whole(x)).astype(port.dtype)
        for x, port in zip(parts, ports, strict=True)
    ]
    judged = judge(xs)
    expected = _rows(judged if isinstance(judged, list | tuple) else [judged])
    found = _jittered(network, inputs, 0)
    if found.shape != expected.shape:
        return f"it has {found.shape[1]} outputs, and the model itself has {expected.shape[1]}"
    with np.errstate(invalid="ignore"):
        is_same = (found == expected) | (np.isnan(found) & np.isnan(expected))
        gap = np.where(is_same, 0, np.abs(found - expected))
        sizes = np.nan_to_num(np.abs(expected), posinf=0)
        # Below 2⁻¹²⁶, XLA flushes to zero.
        allowed = _MARGIN * _jitter(network) * (sizes + np.median(sizes, 0)) + 2.0**-120
        for seed, sign in itertools.product(range(_DRAWS), (1, -1)):
            if (gap <= allowed).all():
                break
            moved = np.abs(_jittered(network, inputs, sign * _jitter(network), seed) - found)
            allowed = np.fmax(allowed, _MARGIN * moved)
    if not (wrong := np.argwhere(~(gap <= allowed))).size:
        return None
    point, output = wrong[0]
    return (
        f"Brink's import gives {found[point, output]:.7g} as output {output} at a point where the "
        f"model itself gives {expected[point, output]:.7g}"
    )


def _jitter(network: Network) -> float:
    return max([_JITTER_OF_FLOAT32, *(_JITTER.get(t, 0) for t in network.origin.other_floats)])


def _rows(outputs: Sequence[Any]) -> np.ndarray:
    return np.concatenate([np.asarray(y).astype(float).reshape(len(y), -1) for y in outputs], 1)


def _jittered(
    network: Network, inputs: Sequence[np.ndarray], jitter: float, seed: int = 0
) -> np.ndarray:
    """The outputs for one draw of the jitter."""
    rng = np.random.default_rng(seed)

    def shake(x: Any) -> Any:
        if not jitter or not is_float(x.dtype):
            return x
        factors = 1 + jitter * (2 * rng.random(min(x.size, _PERIOD), np.float32) - 1)
        return np.asarray(x) * np.resize(factors, x.shape)

    steps = (jitter * rng.uniform(-1, 1, (len(network.program.steps), 2))).astype(np.float32)
    xs = [x.reshape(len(x), *port.whole) for x, port in zip(inputs, network.inputs, strict=True)]
    arguments = (list(map(shake, network.weights)), steps, list(map(shake, xs)))
    # On the CPU, as the judge: an accelerator's own rounding is no fault of the import.
    cpu = jax.local_devices(backend="cpu")[0]
    arguments = jax.device_put(arguments, cpu)
    if jax.devices() != [cpu]:  # Programs are kept only for the one default device.
        return _rows(_jitted_run(network.program, *arguments))

    def check_import(*arguments: Any) -> list[jax.Array]:
        return _run(network.program, *arguments)

    kept = prepared(check_import, pickle.dumps(network.program), *arguments, options=_UNOPTIMISED)
    return _rows(kept()(*arguments))


def _run(
    program: Program, weights: list[jax.Array], jitter: jax.Array, xs: list[jax.Array]
) -> list[jax.Array]:
    # A tie that falls the other way in one layer can move the last one's result by a whole level.
    quantising = [i for i, step in enumerate(program.steps) if step.operator == "QuantizeLinear"]

    def after(index: int, y: Any) -> Any:
        if index in quantising[-1:]:
            return y + jitter[index, 1] / _JITTER_OF_FLOAT32
        kind = program.steps[index].operator
        if y is None or not is_float(y.dtype) or OPERATORS[kind].exact:
            return y
        moved = jnp.asarray(y, jnp.float32) * (1 + jitter[index, 0])
        return (moved + jitter[index, 1] / 8 if kind in _APPROXIMATED else moved).astype(y.dtype)

    return jax.vmap(lambda *x: program.run(weights, *x, after=after))(*xs)


_jitted_run = jax.jit(_run, static_argnums=0, compiler_options=_UNOPTIMISED)
