"""Trains the networks of README.md's "Training" with `brink train classifier`, and certifies each.

    python benchmarks/training.py FOLDER [NAME ...] [--cifar10 DATA] [--plot FILE]

Models and results that are in FOLDER already are kept. All runs take 100 minutes on one core.
"""

import argparse
import json
import resource
import shlex
import subprocess
import sys
from pathlib import Path
from typing import Any

from matplotlib.figure import Figure

SHARED = Path(__file__).resolve().parents[2] / "shared"
POINT = SHARED / "verification" / "nets" / "mnist_convSmallRELU__Point.onnx"
TRAIN = SHARED / "data" / "mnist" / "train-images-idx3-ubyte.gz"
TESTS = {
    "mnist": SHARED / "data" / "mnist" / "t10k-images-idx3-ubyte.gz",
    "cifar10": SHARED / "data" / "cifar10_test_1000.npz",
}
SWEEPS = {"mnist": "0.02,0.04,0.06,0.08,0.1,0.12", "cifar10": "0.002,0.004,0.006,0.008,0.01,0.012"}
TITLES = {"mnist": "MNIST", "cifar10": "CIFAR-10"}
COMPARED = {"plain": "o", "pgd": "s", "certified": "D"}

QUICK = "--batch-size 32 --learning-rate 0.008"
LARGE = f"--method certified --epochs 1 {QUICK}"
#: The flags of each training, and the radii at which it is certified.
RUNS = {
    "mnist-convbig": (f"--architecture convbig --eps 0.12 {LARGE}", "0.1"),
    "mnist-skip": (f"--architecture skip --eps 0.12 {LARGE}", "0.1"),
    "mnist-convsuper": (f"--architecture convsuper --eps 0.12 {LARGE}", "0.1"),
    "mnist-convbig-wide": (f"--architecture convbig --eps 0.3 {LARGE}", "0.2,0.3"),
    "mnist-tuned": (f"--from {shlex.quote(str(POINT))} --method certified --eps 0.1", "0.1"),
    "mnist-plain": ("--epochs 1", SWEEPS["mnist"]),
    "mnist-pgd": ("--method pgd --eps 0.12 --epochs 1", SWEEPS["mnist"]),
    "mnist-certified": (f"--method certified --eps 0.12 --epochs 1 {QUICK}", SWEEPS["mnist"]),
    "mnist-sabr": (f"--method sabr --pgd-steps 1 --eps 0.12 --epochs 1 {QUICK}", "0.1"),
    "mnist-mtl-ibp": (f"--method mtl-ibp --pgd-steps 1 --eps 0.12 --epochs 1 {QUICK}", "0.1"),
    "cifar10-convbig": (
        "--architecture convbig --method sabr --pgd-steps 1 --share 0.25 --eps 0.007 "
        "--epochs 20 --shift 2 --mirror",
        "0.006",
    ),
    "cifar10-plain": ("--epochs 2", SWEEPS["cifar10"]),
    "cifar10-pgd": ("--method pgd --pgd-steps 2 --eps 8/255 --epochs 2", SWEEPS["cifar10"]),
    "cifar10-certified": (f"--method certified --eps 2/255 --epochs 3 {QUICK}", SWEEPS["cifar10"]),
}


def brink(record: Path, *arguments: object) -> dict[str, Any]:
    """The command's summary, with the minutes of CPU time that its whole process took."""
    if not record.exists():
        before = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])
        command = [sys.executable, "-m", "brink_jax", *map(str, arguments), "--json", "--overwrite"]
        summary = json.loads(subprocess.run(command, stdout=subprocess.PIPE, check=True).stdout)
        minutes = (sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - before) / 60
        record.write_text(json.dumps(summary | {"minutes": minutes}))
    return json.loads(record.read_text())


def measure(name: str, folder: Path, cifar10: str) -> dict[str, Any]:
    (flags, radii), data, model = RUNS[name], name.partition("-")[0], folder / name
    trained = brink(
        folder / f"{name}.trained.json",
        *("train", "classifier", TRAIN if data == "mnist" else cifar10, *shlex.split(flags)),
        *("--test", TESTS[data], "--out", model),
    )
    certified = brink(
        folder / f"{name}.certified.json",
        *("certify", model, TESTS[data], "--eps", radii, "--first", 100),
        *("--out", folder / f"{name}.results"),
    )
    counts = ", ".join(f"{row['verified']} at {row['eps']:g}" for row in certified["sweep"])
    print(
        f"{name}: {trained['steps']:,} steps in {trained['minutes']:.1f} CPU minutes, "
        f"{trained['test_accuracy']:.1%} accurate; {certified['correct']} correct, verified "
        f"{counts}, in {certified['seconds']:.1f} s",
        flush=True,
    )
    return certified


def plot(results: dict[str, dict[str, Any]], path: Path) -> None:
    figure = Figure(figsize=(8, 3), dpi=90, layout="constrained")
    panels = figure.subplots(1, 2, sharey=True)
    for axes, (data, title) in zip(panels, TITLES.items(), strict=True):
        for method, marker in COMPARED.items():
            result = results[f"{data}-{method}"]
            points = [(0, result["correct"]), *((r["eps"], r["verified"]) for r in result["sweep"])]
            axes.plot(*zip(*points, strict=True), marker=marker, ms=4, label=method, clip_on=False)
        axes.set(title=f"ConvSmall on {title}", xlabel="eps", ylim=(0, 100))
    panels[0].set_ylabel("verified, of 100 images")
    panels[1].legend(frameon=False)
    figure.savefig(path)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("names", nargs="*", metavar="NAME", help=", ".join(RUNS))
    parser.add_argument("--cifar10", default="cifar10:train", help="its training images")
    parser.add_argument("--plot", type=Path, help="needs the plain, pgd and certified runs")
    args = parser.parse_args()
    args.folder.mkdir(parents=True, exist_ok=True)
    results = {name: measure(name, args.folder, args.cifar10) for name in args.names or RUNS}
    if args.plot:
        plot(results, args.plot)


if __name__ == "__main__":
    main()
