"""HDC as it runs on the device, against its plain definition in NumPy."""

from typing import Any

import jax
import numpy as np

from ._build import from_arrays
from ._fuzzing.fuzzer import fuzz
from ._model import encode
from ._training import fit

_DIM = 10_000


def checks(xs: np.ndarray, ys: np.ndarray, seed: int) -> dict[str, float]:
    """Encoding, training, labels and findings are exactly those of the paper's integers.

    No error is allowed, so each check's share of its allowance is 0 or inf. `xs` are a few
    8-bit images, and `ys` their labels, from 0 to 9.
    """
    source, shape = np.random.default_rng(seed), xs.shape[1:]
    positions, table, (ties,) = (
        source.choice(np.array([-1, 1], np.int8), (rows, _DIM)) for rows in (xs[0].size, 256, 1)
    )
    classes, checks = source.integers(-999, 1000, (10, _DIM)), {}
    for name, values in (("projection", 2 * np.arange(256) - 255), ("record", table)):
        model = from_arrays(positions, values, classes, shape=shape, ties=ties)
        vectors = _encoded(positions, values, ties, xs)
        computed = jax.jit(jax.vmap(encode, (None, 0)))(model, xs)
        checks[f"HDC {name} encoding"] = np.asarray(computed) == np.asarray(vectors)

    # The record model goes on.
    trained = jax.jit(fit)(model, xs, ys)
    sums = classes + np.eye(10, dtype=np.int64)[ys].T @ vectors
    checks["HDC training"] = trained.accumulators == sums
    # Short sums take other kernels, and compilers have got those wrong.
    in_sevens = jax.jit(lambda *args: fit(*args, batch_size=7))(model, xs, ys)
    checks["HDC training in small batches"] = in_sevens.accumulators == sums

    def labels(levels: np.ndarray) -> np.ndarray:
        prototypes = np.asarray(trained.prototypes, np.int64)
        return (_encoded(positions, table, ties, levels) @ prototypes.T).argmax(axis=1)

    fuzzed = jax.jit(jax.vmap(fuzz, (0, None, 0)))
    result = jax.device_get(fuzzed(jax.random.split(jax.random.key(seed), len(xs)), trained, xs))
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
