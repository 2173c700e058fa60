"""Encoding beside Torchhd, in one run: MNIST with both kinds of values, and trigrams of text.

    python benchmarks/hdtest_encoding.py PYTHON

PYTHON is an interpreter that has torch and torch-hd. It runs this file too, with the same memories
and inputs, at its fastest element type and batch size. Both sides must give the same vectors.
Brink runs in a bare `vmap`, under `jit`, and on a CPU device for each core, as its commands do.
"""

import functools
import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

import numpy as np
from speed import clock

#: Torchhd encodes so many inputs, which are also those that are compared.
PEER_COUNT = 252
#: Page faults would otherwise take much of its time.
PEER_ALLOCATOR = {"MALLOC_MMAP_MAX_": "0", "MALLOC_TRIM_THRESHOLD_": str(2**34)}


def peer(path: Path) -> None:
    """Prints Torchhd's rate and setting, and writes its vectors."""
    import torch
    import torchhd
    from speed import peer_torchhd

    arrays = dict(np.load(path))

    def images(setting: Any, count: int) -> Any:
        model = peer_torchhd.Classifier(arrays, setting)
        return lambda: model.encode(model.xs[:count])

    def texts(setting: Any, count: int) -> Any:
        """One at a time, so that no padding is encoded."""
        kind = getattr(torch, setting[0])
        values = torch.from_numpy(arrays["values"]).to(kind).as_subclass(torchhd.MAPTensor)
        rows = [torch.from_numpy(x[x >= 0]).long() for x in arrays["x"][:count]]
        ties, out = torch.from_numpy(arrays["ties"]), torch.empty(count, values.shape[1])

        def encode() -> Any:
            for row, vector in zip(rows, out, strict=True):
                sums = torchhd.ngrams(torch.embedding(values, row), n=3)
                vector.copy_(torch.where(sums == 0, ties, sums.sign()))
            return out

        return encode

    if len(arrays["positions"]):
        make, settings = images, [(t, n) for t in ("int8", "int16") for n in (1, 3, 9)]
    else:
        # The sums of a long sentence overflow int8.
        make, settings = texts, [(kind, 1) for kind in peer_torchhd.TYPES if kind != "int8"]
    setting = min(
        settings, key=lambda setting: min(clock.once(make(setting, 36))[1] for _ in range(3))
    )
    vectors, seconds = clock.fastest(make(setting, PEER_COUNT))
    np.save(path.with_suffix(".npy"), vectors.to(torch.int8).numpy())
    print(
        json.dumps(
            [PEER_COUNT / seconds, f"{torchhd.__version__}, {setting[0]}, batch {setting[1]}"]
        )
    )


def main(python: str) -> None:
    import jax

    jax.config.update("jax_num_cpu_devices", os.cpu_count())
    from hdtest_accuracy import SHARED, idx_splits

    import brink_jax
    import hdc_jax

    key, images = jax.random.key(0), idx_splits(SHARED / "mnist", "mnist")[1].x
    texts = brink_jax.load_dataset(SHARED / "languages_test.csv.gz").x
    texts = np.random.default_rng(0).permutation(texts)
    reader = hdc_jax.init(key, (1,), 2, encoder="ngram", alphabet=" abcdefghijklmnopqrstuvwxyz")
    cases = {
        f"MNIST, {values} values": (hdc_jax.init(key, (28, 28, 1), 2, values=values), images)
        for values in ("random", "level")
    } | {"Text, trigrams": (reader, reader.from_text(list(texts)))}
    encode = jax.jit(bare := jax.vmap(hdc_jax.encode, (None, 0)))
    mesh, rows = jax.sharding.Mesh(jax.devices(), "rows"), jax.P("rows")
    spread = jax.jit(
        jax.shard_map(encode, mesh=mesh, in_specs=(jax.P(), rows), out_specs=rows, check_vma=False)
    )
    print("| Inputs a second | Torchhd | `vmap` | `jit(vmap)` | All devices | Same vectors |")
    for name, (model, xs) in cases.items():
        xs, rates, ours = xs[: len(xs) - len(xs) % mesh.size], [], []
        ways = (bare, None), (encode, None), (spread, jax.NamedSharding(mesh, rows))
        for function, place in ways:
            work = functools.partial(function, model, jax.device_put(xs, place))
            ours.append(np.asarray(work())[:PEER_COUNT])
            rates.append(len(xs) / clock.fastest(lambda f=work: f().block_until_ready())[1])
        with tempfile.TemporaryDirectory() as folder:
            path, encoder = Path(folder, "arrays.npz"), model.encoder
            memories = {
                "positions": encoder.positions,
                "values": encoder.values,
                "ties": model.ties,
            }
            np.savez(path, **memories, classes=model.accumulators, x=xs[:PEER_COUNT])
            command, env = [python, __file__, "--peer", str(path)], os.environ | PEER_ALLOCATOR
            rate, setting = json.loads(subprocess.check_output(command, env=env))
            same = (np.load(path.with_suffix(".npy")) == np.array(ours)).all((0, 2)).sum()
        cells = " | ".join(f"{each:,.0f} ({each / rate:.0f}×)" for each in rates)
        print(
            f"| {name} | {rate:,.0f} ({setting}) | {cells} | {same} of {PEER_COUNT} |", flush=True
        )


if __name__ == "__main__":
    if len(sys.argv) == 3 and sys.argv[1] == "--peer":
        peer(Path(sys.argv[2]))
    elif len(sys.argv) == 2:
        main(sys.argv[1])
    else:
        sys.exit(__doc__)
