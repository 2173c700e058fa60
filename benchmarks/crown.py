"""`crown` and `tight` beside auto_LiRPA's CROWN and α-CROWN, on the rows of counts.csv.

    python -m benchmarks.crown --peer PYTHON [NAME ...] [--ways vmap jit command]

NAME is a part of a network's name. benchmarks/README.md has the method.
"""

import argparse
import csv
import tempfile
from functools import partial
from pathlib import Path
from typing import Any

import jax
import numpy as np

import brink_jax
import zono_jax

from .speed import clock, tables
from .speed.bench import ROOT, Bench

NAMES = ("relu_6_100", "convSmallRELU__Point")
WAYS = ("vmap", "jit", "command")
#: The command gets the images so many times over.
COPIES = 10


def timed(bench: Bench, case: dict[str, Any], method: str, way: str) -> tuple[Any, float]:
    """Each image's margin, and the seconds an image. The command gives only a count."""
    if way == "command":
        images = bench.scratch / "images.csv"
        images.write_text((Path(case["images"]).read_text().rstrip() + "\n") * COPIES)
        flags = ["--eps", case["eps"], "--method", method, "--mean", *case["mean"]]
        flags += ["--std", *case["std"], "--out", tempfile.mkdtemp(dir=bench.scratch)]
        run = bench.command("certify", case["network"], images, *flags)
        return np.ones(run["verified"] // COPIES), run["seconds"] / run["total"]
    model = brink_jax.load_classifier(case["network"], mean=case["mean"], std=case["std"])
    data = brink_jax.load_dataset(case["images"])
    given = jax.device_put((model, data.x / np.float32(255), data.y, case["eps"]))
    certify = jax.vmap(partial(zono_jax.certify, method=method), (None, 0, 0, None))
    if way == "jit":
        certify = jax.jit(certify).lower(*given).compile()
    else:
        certify(*given)
    margins, seconds = clock.fastest(lambda: np.asarray(certify(*given).margin))
    is_correct = jax.vmap(model)(given[1]).argmax(1) == data.y
    return np.where(is_correct, margins, np.nan), seconds / len(data)


def compare(bench: Bench, row: dict[str, str], args: argparse.Namespace) -> None:
    """Prints a row of the table for each method."""
    case = {
        "network": bench.file(f"verification/{row['onnx']}"),
        "images": bench.file(f"verification/{row['images']}"),
        "eps": float(row["eps"]),
    } | {key: [float(x) for x in row[key].split()] for key in ("mean", "std")}
    runs = {m: {way: timed(bench, case, m, way) for way in args.ways} for m in args.methods}
    margins = runs["tight"][args.ways[0]][0] if "tight" in runs else np.zeros(0)
    left = [int(i) for i in np.argsort(-margins) if margins[i] <= 0]
    peer = bench.peer("peer_crown.compare", near=left[: args.near], **case)
    for method, ours in runs.items():
        seconds, count = peer["seconds"], str(peer["count"])
        if method == "tight":
            seconds += peer.get("tuned_seconds", 0) * len(left) / len(margins)
            count = f"{peer.get('more', 0)} more"
        cells = [f"{tables.number(1 / s)} (**{seconds / s:.1f}×**)" for _, s in ours.values()]
        ours_proved = min(int((found > 0).sum()) for found, _ in ours.values())
        name = f"`{Path(row['onnx']).stem}`, {case['eps']:.3g}"
        tables.row(
            name, f"`{method}`", tables.number(1 / seconds), *cells, f"{ours_proved}, {count}"
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("names", nargs="*", default=NAMES, metavar="NAME")
    add("--peer", required=True, metavar="PYTHON", help="the one that has auto_LiRPA")
    add("--shared", type=Path, default=ROOT.parent / "shared", help="the reference files")
    add("--methods", nargs="+", choices=("crown", "tight"), default=("crown", "tight"))
    add("--ways", nargs="+", choices=WAYS, default=WAYS[:2])
    add("--near", type=int, default=5, help="how many of the open images α-CROWN gets")
    args = parser.parse_args()
    args.ways = [way for way in WAYS if way in args.ways]
    if args.ways == ["command"] and "tight" in args.methods:
        parser.error("the open images for α-CROWN come from vmap or jit, so add one to --ways")
    with tempfile.TemporaryDirectory() as scratch:
        plain = {"alone": False, "commands": True, "cpu_time": False, "full": False}
        bench = Bench(
            scratch=Path(scratch), shared=args.shared, peers=args.peer, batch_size=100, **plain
        )
        rows = csv.DictReader(Path(bench.file("verification/counts.csv")).read_text().splitlines())
        # Of a network's rows, the one in which CROWN proves nearest to half.
        rows = sorted(rows, key=lambda row: abs(int(row["crown"]) - 50))
        tables.head("Images a second", "Work", "Method", "Peer", *args.ways, "Ours, and the peer's")
        for name in args.names:
            if not (named := [row for row in rows if name in row["onnx"]]):
                parser.error(f"{name} is in no row of counts.csv")
            compare(bench, named[0], args)


if __name__ == "__main__":
    main()
