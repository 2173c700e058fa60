"""DeepZ on the reference networks: counts, speed, and two checks of soundness.

    python benchmarks/deepz_reference.py counts [NAME ...] [--method tight]
    python benchmarks/deepz_reference.py outputs [NAME ...]

`counts` certifies each row of counts.csv, and attacks each verified input. `outputs` checks that
the bounds at eps 0 hold onnxruntime's output and JAX's. NAME keeps the networks that contain it.
The exit status is 1 if a check fails, or a count falls short by more than one: of DeepZ's, or
with `--method tight` of CROWN's.
"""

import argparse
import csv
import os
import sys
import time
from functools import partial
from pathlib import Path

import jax
import numpy as np

import brink_jax
import zono_jax

# onnxruntime reports usage unless this is set before it is imported.
os.environ["ORT_DISABLE_TELEMETRY"] = "1"
import onnxruntime

FOLDER = Path(__file__).resolve().parents[2] / "shared" / "verification"
IMAGES, BATCH = 100, 20
POINTS = 5

attack = jax.jit(jax.vmap(zono_jax.attack, (None, None, 0, 0, None)))
at_points = jax.jit(jax.vmap(lambda f, x: (*zono_jax.bounds(f, x, x), f(x)), (None, 0)))


def counts(row: dict[str, str], method: str) -> bool:
    certify = jax.jit(jax.vmap(partial(zono_jax.certify, method=method), (None, 0, 0, None)))
    reference = row["deepz" if method.startswith("deepz") else "crown"]
    mean, std = ([float(value) for value in row[key].split()] for key in ("mean", "std"))
    model = brink_jax.load_classifier(FOLDER / row["onnx"], mean=mean, std=std)
    data, eps = brink_jax.load_dataset(FOLDER / row["images"]), float(row["eps"])
    xs = data.x[:IMAGES].reshape(-1, BATCH, *data.x.shape[1:]) / np.float32(255)
    batches = list(zip(xs, data.y[:IMAGES].reshape(-1, BATCH), strict=True))

    start = time.perf_counter()
    compiled = certify.lower(model, *batches[0], eps).compile()
    middle = time.perf_counter()
    verified = np.concatenate([compiled(model, *batch, eps).verified for batch in batches])
    end = time.perf_counter()
    broken = np.concatenate([attack(jax.random.key(0), model, *b, eps).found for b in batches])
    print(
        f"{Path(row['onnx']).stem} eps {eps:.4g}: verified {verified.sum()} "
        f"(reference {reference or 'none'}), attacked {broken.sum()}, "
        f"both {(verified & broken).sum()}; {1000 * (end - middle) / IMAGES:.1f} ms an image, "
        f"compiled in {middle - start:.1f} s",
        flush=True,
    )
    return verified.sum() >= int(reference or 95) - 1 and not (verified & broken).any()


def outputs(path: Path) -> bool:
    model, session = brink_jax.load_model(path), onnxruntime.InferenceSession(path)
    (given,) = session.get_inputs()
    shape = [n if isinstance(n, int) else 1 for n in given.shape]
    xs = np.random.default_rng(0).random((POINTS, *model.input_shape), np.float32)
    lower, upper, ours = map(np.asarray, at_points(model, xs))
    theirs = np.reshape(
        [session.run(None, {given.name: x.reshape(shape)})[0] for x in xs], ours.shape
    )
    holds = all(((lower <= y) & (y <= upper)).all() for y in (ours, theirs))
    width = (upper - lower).max()
    print(f"{path.stem}: {'holds' if holds else 'FAILS'}, widest {width:.2g}", flush=True)
    return holds and np.isfinite(width)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("check", choices=["counts", "outputs"])
    parser.add_argument("names", nargs="*", default=[""])
    parser.add_argument(
        "--method", choices=["deepz", "deepz-paper", "crown", "tight"], default="deepz"
    )
    args = parser.parse_args()
    onnxruntime.set_default_logger_severity(3)

    def chosen(name: str) -> bool:
        return any(part in name for part in args.names)

    if args.check == "counts":
        rows = csv.DictReader((FOLDER / "counts.csv").read_text().splitlines())
        passed = [counts(row, args.method) for row in rows if chosen(row["onnx"])]
    else:
        passed = [outputs(p) for p in sorted(FOLDER.glob("nets/**/*.onnx")) if chosen(p.name)]
    return int(not passed or not all(passed))


if __name__ == "__main__":
    sys.exit(main())
