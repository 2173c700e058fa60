"""DeepZ and HDC as they run on the device, against their plain definitions in NumPy."""

import itertools
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

import hdc_jax
import zono_jax

from ... import _bundled
from ..._formats.data import load_dataset
from ..._runner import Runner, input_keys
from .arithmetic import matmul
from .check import Check

_WIDTHS = (64, 128, 128, 10)
_DIM = 10_000
_INPUTS = 24


def proof_checks(runner: Runner, seed: int) -> list[Check]:
    """Bounds hold the exact outputs and the device's own, and an overflow proves nothing."""
    source = np.random.default_rng(seed)
    shapes = itertools.pairwise(_WIDTHS)
    weights = [(source.standard_normal(s) / np.sqrt(s[0])).astype(np.float32) for s in shapes]

    def network(weights: Any, x: Any, xp: Any = jnp, product: Any = matmul) -> Any:
        hidden = xp.maximum(product(x, weights[0]), 0)
        return product(xp.tanh(product(hidden, weights[1])), weights[2])

    def analyse(weights: Any, lower: jax.Array, upper: jax.Array) -> Any:
        box = zono_jax.bounds(lambda x: network(weights, x), lower, upper)
        return box.lower, box.upper

    # Where a box has no width, or almost none, only the rounding terms keep its bounds true.
    centre = source.standard_normal((256, _WIDTHS[0])).astype(np.float32)
    radius = np.resize(np.array([0, 1e-7, 1e-5, 1e-2], np.float32), len(centre))[:, None]
    ends = centre - radius, centre + radius
    compiled = runner.jit(jax.vmap(analyse, (None, 0, 0)))
    lower, upper = map(np.asarray, compiled(weights, *ends))
    corners = np.where(source.random((16, *centre.shape)) < 0.5, *ends)
    outputs = {
        "exact": network(weights, corners.astype(np.float64), np, np.matmul),
        "the device's": np.asarray(runner.jit(network)(weights, corners)),
    }
    checks = [
        Check.holds(f"bounds hold {name} outputs", lower <= y, y <= upper, upper - lower < 10)
        for name, y in outputs.items()
    ]
    lower, upper = compiled([w * np.float32(1e25) for w in weights], *ends)
    return [*checks, Check.holds("an overflow has no bounds", np.isinf(lower), np.isinf(upper))]


def hdc_checks(runner: Runner, seed: int) -> list[Check]:
    """Encoding, training, labels and findings are exactly those of the paper's integers."""
    data, source = load_dataset(_bundled.MNIST_TEST).first(_INPUTS), np.random.default_rng(seed)
    assert data.y is not None
    xs, shape = data.x, data.x.shape[1:]
    positions, table, (ties,) = (
        source.choice(np.array([-1, 1], np.int8), (rows, _DIM)) for rows in (xs[0].size, 256, 1)
    )
    classes, checks = source.integers(-999, 1000, (10, _DIM)), []
    for name, values in (("projection", 2 * np.arange(256) - 255), ("record", table)):
        model = hdc_jax.from_arrays(positions, values, classes, shape=shape, ties=ties)
        vectors = _encoded(positions, values, ties, xs)
        computed = runner.jit(jax.vmap(hdc_jax.encode, (None, 0)))(model, xs)
        checks.append(Check.holds(f"HDC {name} encoding", computed == vectors))

    # The record model goes on.
    trained = runner.jit(hdc_jax.fit)(model, xs, data.y)
    sums = classes + np.eye(10, dtype=np.int64)[data.y].T @ vectors
    checks.append(Check.holds("HDC training", trained.accumulators == sums))
    # Short sums take other kernels, and compilers have got those wrong.
    in_sevens = runner.jit(lambda *args: hdc_jax.fit(*args, batch_size=7))(model, xs, data.y)
    checks.append(Check.holds("HDC training in small batches", in_sevens.accumulators == sums))

    def labels(levels: np.ndarray) -> np.ndarray:
        prototypes = np.asarray(trained.prototypes, np.int64)
        return (_encoded(positions, table, ties, levels) @ prototypes.T).argmax(axis=1)

    fuzz = runner.jit(jax.vmap(hdc_jax.fuzz, (0, None, 0)))
    result = jax.device_get(fuzz(input_keys(seed, len(xs)), trained, xs))
    before, after = labels(xs), labels(result.adversarial)
    replays = after == result.label_after, result.found == (after != before), result.found.any()
    checks.append(Check.holds("HDC labels", result.label_before == before))
    return [*checks, Check.holds("HDC findings replay", *replays)]


def _encoded(positions: Any, values: Any, ties: Any, xs: np.ndarray) -> np.ndarray:
    rows = xs.reshape(len(xs), -1)
    if values.ndim == 1:
        # These whole numbers are exact in float64.
        sums = values[rows].astype(np.float64) @ positions
    else:
        sums = np.stack([(positions * values[x]).sum(axis=0, dtype=np.int32) for x in rows])
    return np.where(sums == 0, ties, np.sign(sums)).astype(np.int64)
