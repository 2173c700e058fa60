"""Each network of VNN-COMP 2024 in ../shared against onnxruntime, and its bounds at eps 0.

    python benchmarks/onnx_networks.py [NAME ...]

NAME keeps the networks whose path contains it. The point is the middle of the first box of the
network's first query. The exit status is 1 if an output differs from onnxruntime's by more than
1e-5 of the larger of 1 and its largest value, or if either lies outside finite bounds.
"""

import argparse
import csv
import gzip
import os
import sys
import time
from pathlib import Path

import jax
import numpy as np

import brink_jax
import zono_jax
from brink_jax._formats.vnnlib.query import read_query
from spec_jax.formulas import encode

# onnxruntime reports usage unless this is set before it is imported.
os.environ["ORT_DISABLE_TELEMETRY"] = "1"
import onnxruntime

FOLDER = Path(__file__).resolve().parents[2] / "shared" / "vnncomp2024"
TOLERANCE = 1e-5


def check(path: Path, query: Path) -> bool:
    start, network = time.perf_counter(), brink_jax.load_model(path)
    box = encode(read_query(query)).boxes[0]
    x = np.float32((box.lower + box.upper) / 2).reshape(network.input_shape)
    session = onnxruntime.InferenceSession(gzip.decompress(path.read_bytes()))
    (port,) = network.inputs
    ours = np.asarray(jax.jit(lambda f, x: f(x))(network, x))
    theirs = session.run(None, {port.name: x.reshape(port.whole)})[0].reshape(ours.shape)
    lower, upper = map(np.asarray, zono_jax.bounds(network, x, x))
    difference = np.abs(ours - theirs).max() / max(1, np.abs(theirs).max())
    width = (upper - lower).max()
    holds = all(((lower <= y) & (y <= upper)).all() for y in (ours, theirs))
    passed = bool(difference <= TOLERANCE and holds and np.isfinite(width))
    print(
        f"{path.relative_to(FOLDER)}: {'passes' if passed else 'FAILS'}, off by {difference:.1g}, "
        f"widest bounds {width:.2g}, {time.perf_counter() - start:.1f} s",
        flush=True,
    )
    return passed


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", default=[""])
    names = parser.parse_args().names
    onnxruntime.set_default_logger_severity(3)
    rows = list(csv.DictReader((FOLDER / "instances.csv").read_text().splitlines()))
    queries = {row["onnx"]: row["vnnlib"] for row in reversed(rows)}
    passed = [
        check(FOLDER / network, FOLDER / queries[network])
        for network in sorted(queries)
        if any(name in network for name in names)
    ]
    print(f"{sum(passed)} of {len(passed)} pass")
    return int(not passed or not all(passed))


if __name__ == "__main__":
    sys.exit(main())
