"""HDC as it runs on the device, against its plain definition in NumPy."""

from typing import Any

import jax
import numpy as np

import hdc_jax

from ... import _bundled
from ..._formats.data import load_dataset
from ..._runner import Runner, input_keys

_DIM = 10_000
_INPUTS = 24


def checks(runner: Runner, seed: int) -> dict[str, float]:
    """Encoding, training, labels and findings are exactly those of the paper's integers.

    No error is allowed, so each check's share of its allowance is 0 or inf.
    """
    data, source = load_dataset(_bundled.MNIST_TEST).first(_INPUTS), np.random.default_rng(seed)
    assert data.y is not None
    xs, shape = data.x, data.x.shape[1:]
    positions, table, (ties,) = (
        source.choice(np.array([-1, 1], np.int8), (rows, _DIM)) for rows in (xs[0].size, 256, 1)
    )
    classes, checks = source.integers(-999, 1000, (10, _DIM)), {}
    for name, values in (("projection", 2 * np.arange(256) - 255), ("record", table)):
        model = hdc_jax.from_arrays(positions, values, classes, shape=shape, ties=ties)
        vectors = _encoded(positions, values, ties, xs)
        computed = runner.jit(jax.vmap(hdc_jax.encode, (None, 0)))(model, xs)
        checks[f"HDC {name} encoding"] = np.asarray(computed) == np.asarray(vectors)

    # The record model goes on.
    trained = runner.jit(hdc_jax.fit)(model, xs, data.y)
    sums = classes + np.eye(10, dtype=np.int64)[data.y].T @ vectors
    checks["HDC training"] = trained.accumulators == sums
    # Short sums take other kernels, and compilers have got those wrong.
    in_sevens = runner.jit(lambda *args: hdc_jax.fit(*args, batch_size=7))(model, xs, data.y)
    checks["HDC training in small batches"] = in_sevens.accumulators == sums

    def labels(levels: np.ndarray) -> np.ndarray:
        prototypes = np.asarray(trained.prototypes, np.int64)
        return (_encoded(positions, table, ties, levels) @ prototypes.T).argmax(axis=1)

    fuzz = runner.jit(jax.vmap(hdc_jax.fuzz, (0, None, 0)))
    result = jax.device_get(fuzz(input_keys(seed, len(xs)), trained, xs))
    before, after = labels(xs), labels(result.adversarial)
    replays = after == result.label_after, result.found == (after != before), result.found.any()
    checks["HDC labels"] = result.label_before == before
    checks["HDC findings replay"] = all(map(np.all, replays))
    return {name: 0.0 if np.all(same) else np.inf for name, same in checks.items()}


def _encoded(positions: Any, values: Any, ties: Any, xs: np.ndarray) -> np.ndarray:
    rows = xs.reshape(len(xs), -1)
    if values.ndim == 1:
        # These whole numbers are exact in float64.
        sums = values[rows].astype(np.float64) @ positions
    else:
        sums = np.stack([(positions * values[x]).sum(axis=0, dtype=np.int32) for x in rows])
    return np.where(sums == 0, ties, np.sign(sums)).astype(np.int64)
