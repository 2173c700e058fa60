"""How much of the Adult domain `--ignores sex --everywhere` decides, on Fairify's networks.

    python benchmarks/fairness.py [--seconds 30] [--cpu] [AC-1 ...]

With --cpu the limit is in CPU seconds, which a busy machine does not change. Each share is checked
against random samples in onnxruntime, and the exit status is 1 if one contradicts them.
"""

import argparse
import contextlib
import sys
import time
from pathlib import Path
from unittest import mock

import numpy as np
import pandas as pd

import brink_jax

FOLDER = Path(__file__).resolve().parents[2] / "shared" / "tables" / "fairness"
#: The percent that FairQuant proves fair with its defaults. It proves no part unfair.
FAIRQUANT = {"AC-1": 90.68, "AC-3": 33.29, "AC-5": 0, "AC-7": 0, "AC-9": 91.13, "AC-11": 58.01}


def sampled(model: Path, samples: int) -> float:
    """The share of random points whose label changes with sex."""
    ranges, rng = pd.read_csv(FOLDER / "features.csv"), np.random.default_rng(0)
    rows = rng.integers(ranges.low, ranges.high + 1, (samples, len(ranges))).astype(np.float32)
    classifier, is_sex = brink_jax.load_classifier(model), (ranges.feature == "sex").to_numpy()
    first, second = (classifier.labels(np.where(is_sex, np.float32(sex), rows)) for sex in (0, 1))
    return float(np.mean(first != second))


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("networks", nargs="*", default=list(FAIRQUANT))
    parser.add_argument("--seconds", type=float, default=30)
    parser.add_argument("--samples", type=int, default=10**6)
    parser.add_argument("--cpu", action="store_true")
    given, contradicts = parser.parse_args(), False
    print("| Network | Verified | Falsified | Sampled | Undecided | FairQuant's | Boxes |")
    for name in given.networks:
        model, clock = FOLDER / f"{name}.onnx", "brink_jax._commands.certify.everywhere.monotonic"
        with mock.patch(clock, time.process_time) if given.cpu else contextlib.nullcontext():
            summary = brink_jax.certify(
                model,
                FOLDER / "rows.csv",
                labels="none",
                features=FOLDER / "features.csv",
                ignores="sex",
                everywhere=True,
                timeout=given.seconds,
            ).summary
        verified, falsified = summary["share_verified"], summary["share_falsified"]
        unfair = sampled(model, given.samples)
        spread = 4 * np.sqrt(max(unfair, 1 / given.samples) / given.samples)
        contradicts |= not falsified - spread <= unfair <= 1 - verified + spread
        shares = verified, falsified, unfair, summary["share_unknown"], 1 - FAIRQUANT[name] / 100
        cells = " | ".join(f"{100 * share:.2f}" for share in shares)
        print(f"| {name} | {cells} | {summary['boxes']:,} |", flush=True)
    return int(contradicts)


if __name__ == "__main__":
    sys.exit(main())
