"""Times Brink and each installed peer in turn, and prints the tables of benchmarks/README.md.

Run it in the checkout. That page has the method, and what to install for the peers.
"""

import argparse
import os
import shutil
import sys
import tempfile
import time
from pathlib import Path

from . import growth, tables, works
from .bench import ROOT, Bench

WORKS = {
    "encode": works.encode,
    "fuzz": works.fuzz,
    "deepz": works.deepz,
    "synthesis": works.synthesis,
    "boundary": works.boundary,
    "scale": growth.scale,
    "startup": works.startup,
}
ALONE = list(WORKS)[:5]


def parse() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.speed", description=__doc__)
    add = parser.add_argument
    add(
        "works",
        nargs="*",
        metavar="WORK[:PART]",
        help=f"any of {', '.join(WORKS)}; by default all. PART keeps the rows that have it in "
        "their first column, as in deepz:9_200",
    )
    add("--peers", default=sys.executable, metavar="PYTHON", help="the one that has the peers")
    add("--shared", type=Path, default=ROOT.parent / "shared", help="the reference files")
    add("--alone", action="store_true", help="no peers, commands or files outside the checkout")
    add("--full", action="store_true", help="give the peers all the data and every setting")
    add("--no-commands", action="store_true", help="leave out the rows of brink's commands")
    add("--cpu-time", action="store_true", help="likewise, on one core of a busy Linux machine")
    add("--cache", type=Path, help="keep compiled programs in this folder, for a quick rerun")
    add("--batch-size", type=int, default=100, help="of our DeepZ; it has to divide 100")
    args = parser.parse_args()
    known = ALONE if args.alone else list(WORKS)
    args.works = [work.partition(":")[::2] for work in args.works or known]
    if unknown := {name for name, _ in args.works} - set(known):
        parser.error(f"{min(unknown)} is none of {', '.join(known)}")
    if args.batch_size < 1 or 100 % args.batch_size:
        parser.error("--batch-size has to divide 100")
    if args.alone and args.cpu_time:
        parser.error("--alone goes by the wall clock, and so not with --cpu-time")
    if not (python := shutil.which(args.peers)):
        parser.error(f"--peers: {args.peers} is not a program")
    args.peers = os.path.abspath(python)
    return args


def main() -> int:
    args, failed = parse(), False
    if args.cpu_time:
        # On several cores, threads that spin while they wait would count as work.
        os.sched_setaffinity(0, {max(os.sched_getaffinity(0))})
    with tempfile.TemporaryDirectory() as scratch:
        bench = Bench(
            scratch=Path(scratch),
            shared=args.shared.resolve(),
            peers=args.peers,
            alone=args.alone,
            commands=not (args.no_commands or args.cpu_time or args.alone),
            cpu_time=args.cpu_time,
            full=args.full,
            batch_size=args.batch_size,
            cache=args.cache and args.cache.resolve(),
        )
        rate = tables.number(bench.machine["rate"] / 1e9)
        print(f"{bench.machine['about']}: matrix products run at {rate} GFLOP/s.", flush=True)
        for name, part in args.works:
            start = time.perf_counter()
            try:
                WORKS[name](bench, part)
            except (FileNotFoundError, RuntimeError, ValueError) as error:
                failed = True
                print(f"{name} failed: {error}", file=sys.stderr)
            print(f"({name} took {time.perf_counter() - start:.0f} s)", file=sys.stderr)
    return int(failed)


if __name__ == "__main__":
    sys.exit(main())
