"""Branch and bound on the VNN-COMP instances of verdicts.csv.

    python benchmarks/verdicts.py [PATTERN ...] [--timeout S] [--every N] [--data DIR] [--peer CMD]

A PATTERN is a regular expression, and keeps the rows that match it. Each witness is replayed in
onnxruntime. The exit status is 1 if a verdict is wrong or a witness does not replay.

With `--peer`, that command is timed in Brink's place. It gets the network, the query, the time
limit, and a file to write its answer to.
"""

import argparse
import csv
import os
import re
import shlex
import statistics
import subprocess
import sys
import tempfile
import time
from collections import defaultdict
from pathlib import Path

import numpy as np

from brink_jax._commands.branching import Decider
from brink_jax._commands.verify.instance import Instance, open_instance
from brink_jax._commands.verify.listing import Given, Task
from zono_jax._schedule import Decision

# onnxruntime reports usage unless this is set before it is imported.
os.environ["ORT_DISABLE_TELEMETRY"] = "1"
import onnxruntime

FOLDER = Path(__file__).resolve().parents[2] / "shared" / "verification"
ANSWERS = {"verified": "unsat", "falsified": "sat"}


def replays(network: Path, instance: Instance, decision: Decision) -> bool:
    session = onnxruntime.InferenceSession(network)
    (given,) = session.get_inputs()
    x = decision.witness.reshape([n if isinstance(n, int) else 1 for n in given.shape])
    y = session.run(None, {given.name: x})[0].reshape(1, -1)
    return instance.encoding.witness_at(decision.problem, x, lambda _: y) is not None


def by_peer(command: str, network: Path, query: Path, timeout: float) -> Decision:
    """Its time includes its start, for which it gets 10 s more before it is stopped."""
    with tempfile.TemporaryDirectory() as folder:
        answer, start = Path(folder) / "answer", time.perf_counter()
        words = [*shlex.split(command), *map(str, (network, query, timeout, answer))]
        subprocess.run(["timeout", str(timeout + 10), *words], capture_output=True, check=False)
        first = answer.read_text().split()[:1] if answer.exists() else []
    names = {"holds": "unsat", "violated": "sat"}
    verdict = names.get(first[0], first[0]) if first else "error"
    return Decision(verdict, seconds=time.perf_counter() - start)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("patterns", nargs="*", default=[""])
    parser.add_argument("--timeout", type=float, default=30)
    parser.add_argument("--every", type=int, default=1, help="take every Nth row")
    parser.add_argument("--data", type=Path, default=FOLDER)
    parser.add_argument("--peer", help="such as 'python -m nnenum.nnenum'")
    args = parser.parse_args()
    onnxruntime.set_default_logger_severity(3)
    header, *lines = (args.data / "verdicts.csv").read_text().splitlines()
    lines = [line for line in lines if any(re.search(p, line) for p in args.patterns)]

    decider, faults, overrun = Decider(), 0, 0.0
    results = defaultdict(list)
    for row in csv.DictReader([header, *lines[:: args.every]]):
        network, query = args.data / row["onnx"], args.data / row["vnnlib"]
        instance = open_instance(Task((Given(network),), query))
        if args.peer:
            decision = by_peer(args.peer, network, query, args.timeout)
        else:
            decision = decider.decide(
                instance.f,
                instance.problems,
                timeout=args.timeout,
                accept=lambda index, x, _, instance=instance: bool(instance.witness_at(index, x)),
            )
        answer, remark = ANSWERS.get(decision.verdict, decision.verdict), ""
        if answer == "sat" and not args.peer and not replays(network, instance, decision):
            remark, faults = " DOES NOT REPLAY", faults + 1
        elif (answer, row["verdict"]) == ("unsat", "sat"):
            remark, faults = " WRONG", faults + 1
        elif (answer, row["verdict"]) == ("sat", "unsat") and not args.peer:
            remark = " REFUTES THE PUBLISHED VERDICT"
        overrun = max(overrun, decision.seconds - args.timeout)
        results[row["benchmark"]].append((answer, decision.seconds))
        print(
            f"{network.stem} {query.name} ({row['verdict']}): {answer}{remark}, "
            f"{decision.seconds:.2f} s, {decision.subproblems} subproblems",
            flush=True,
        )

    print(
        "\n| Benchmark | Instances | Decided | unsat | sat | Median s |\n|---|---|---|---|---|---|"
    )
    for name, found in results.items():
        unsat, sat = (np.sum([answer == kind for answer, _ in found]) for kind in ("unsat", "sat"))
        median = statistics.median(seconds for _, seconds in found)
        print(f"| {name} | {len(found)} | {unsat + sat} | {unsat} | {sat} | {median:.2f} |")
    print(
        f"\ncompiled for {decider.compile_seconds:.0f} s; the limit was passed by {overrun:.2f} s"
    )
    return int(faults > 0 or not results)


if __name__ == "__main__":
    sys.exit(main())
