"""A list of VNN-COMP instances, run through a tool's scripts as the competition runs them.

    python benchmarks/vnncomp.py [PATTERN ...] [--list CSV] [--most S] [--tool DIR] [--cold]

A PATTERN is a regular expression, and keeps the rows that match it. Each instance is unpacked,
prepared and run, each in a process of its own. An answer that comes after the limit is a timeout.
Verdicts are compared with the published ones, and each witness is replayed in onnxruntime.

With --cold nothing is prepared, and the first instance of each benchmark finds the cache empty.
Give such a run a log of its own.

Rows that the log has already are not run again. The exit status is 1 if a verdict is wrong or a
witness does not replay.
"""

import argparse
import csv
import os
import re
import signal
import statistics
import subprocess
import sys
import tempfile
import time
from collections import Counter, defaultdict
from decimal import Decimal
from pathlib import Path

import numpy as np

from brink_jax._base.limits import open_plain
from brink_jax._commands.verify.listing import Given, Task, find_file, find_networks
from brink_jax._formats.vnnlib.query import read_query
from spec_jax.formulas import holds

# onnxruntime reports usage unless this is set before it is imported.
os.environ["ORT_DISABLE_TELEMETRY"] = "1"
import onnxruntime

ROOT = Path(__file__).resolve().parents[1]
LIST = ROOT.parent / "shared" / "vnncomp2024" / "instances.csv"
#: The seconds for preparing, and those past its limit after which a run is killed.
PREPARING, GRACE = 600, 60
WORDS = ("unsat", "sat", "timeout", "unknown", "error")
WRONG, NO_REPLAY, REFUTES = "WRONG", "DOES NOT REPLAY", "REFUTES THE PUBLISHED VERDICT"
KEY = ("benchmark", "onnx", "vnnlib", "limit", "tool")
COLUMNS = (*KEY, "published", "answer", "remark", "seconds", "prepare_seconds")


def timed(seconds: float, *command: object) -> tuple[int | None, float]:
    """A script's exit status, or None if it had to be killed, and how long it took."""
    start = time.monotonic()
    words = list(map(str, command))
    with subprocess.Popen(words, stdout=subprocess.DEVNULL, start_new_session=True) as process:
        try:
            return process.wait(seconds), time.monotonic() - start
        except subprocess.TimeoutExpired:
            return None, time.monotonic() - start
        finally:
            if process.poll() is None:
                os.killpg(process.pid, signal.SIGKILL)


def unpacked(path: Path, folder: Path) -> Path:
    if path.suffix != ".gz":
        return path
    plain = Path(tempfile.mkdtemp(dir=folder), path.stem)
    with open_plain(path) as file:
        plain.write_bytes(file.read())
    return plain


def replays(task: Task, answer: str) -> bool:
    """Whether the witness's inputs satisfy the query, with the outputs that onnxruntime gives."""
    query, files = read_query(task.query), {name: path for path, name, _ in task.networks}
    if query.versioned:
        tensors = dict(re.findall(r"^(\S+) \S+ \[.*\]\n((?:\S+\n)+)", answer + "\n", re.MULTILINE))
        names = [tensor.name for network in query.networks for tensor in network.inputs]
        texts = [text for name in names for text in tensors.get(name, "").split()]
    else:
        pairs = re.findall(r"\(\s*X_(\d+)\s+([^\s)]+)", answer)
        texts = [text for _, text in sorted((int(i), text) for i, text in pairs)]
    if len(texts) != query.inputs:
        return False
    x = rest = np.array(texts, np.float64).astype(np.float32)
    y: list[np.float32] = []
    for network in query.networks:
        path = files.get(network.equal_to or network.name, task.networks[0].path)
        session, feed = onnxruntime.InferenceSession(path), {}
        for given in session.get_inputs():
            shape = [n if isinstance(n, int) and n > 0 else 1 for n in given.shape]
            if query.versioned and len(declared := network.inputs[len(feed)].shape) == len(shape):
                shape = list(declared)
            values, rest = np.split(rest, [np.prod(shape, dtype=int)])
            feed[given.name] = values.reshape(shape)
        y += [v for out in session.run(None, feed) if out.dtype == np.float32 for v in out.flat]
    if not np.isfinite(y).all():
        return False
    if query.in_float32:
        return holds(query, list(x), y)
    return holds(query, list(map(Decimal, texts)), [Decimal(float(v)) for v in y])


def compete(row: dict[str, str], base: Path, *, is_prepared: bool) -> dict[str, str]:
    """The rest of a row of the log. Its paths start from `base`."""
    tool, limit = Path(row["tool"]), float(row["limit"])
    with tempfile.TemporaryDirectory() as name:
        folder, result = Path(name), Path(name, "result.txt")
        networks = [Given(unpacked(p, folder), n) for p, n, _ in find_networks(row["onnx"], base)]
        task = Task(tuple(networks), unpacked(find_file(base / row["vnnlib"]), folder))
        onnx = [(n, str(p)) for p, n in networks] if networks[0].name else networks[0].path
        instance = "v1", row["benchmark"], onnx, task.query
        prepare = tool / "prepare_instance.sh", *instance
        status, preparing = timed(PREPARING, *prepare) if is_prepared else (0, 0.0)
        text, seconds, remark = "error", 0.0, "" if status == 0 else "preparing failed"
        if status == 0:
            run = tool / "run_instance.sh", *instance, result, row["limit"]
            status, seconds = timed(limit + GRACE, *run)
            text = result.read_text() if status == 0 and result.exists() else "error"
        if (answer := text.partition("\n")[0].strip()) not in WORDS:
            answer, remark = "error", f"it wrote {answer[:40]!r}"
        elif answer == "sat" and not replays(task, text):
            remark = NO_REPLAY
        else:
            differences = {("unsat", "sat"): WRONG, ("sat", "unsat"): REFUTES}
            remark = differences.get((answer, row["published"]), remark)
    return {
        "answer": "timeout" if seconds > limit else answer,
        "remark": remark,
        "seconds": f"{seconds:.2f}",
        "prepare_seconds": f"{preparing:.2f}",
    }


def summarise(rows: list[dict[str, str]]) -> None:
    groups = defaultdict(list)
    for row in rows:
        groups[row["benchmark"]].append(row)
    print("\n| Benchmark | Instances | Decided | unsat | sat | error | Median s |")
    print("|---" * 7 + "|")
    for name, group in (*groups.items(), ("all", rows)):
        count = Counter(row["answer"] for row in group if row["remark"] not in (WRONG, NO_REPLAY))
        median = statistics.median(float(row["seconds"]) for row in group)
        numbers = len(group), count["unsat"] + count["sat"], *map(count.__getitem__, WORDS[:2])
        print(f"| {name} | {' | '.join(map(str, numbers))} | {count['error']} | {median:.2f} |")
    overrun = max(float(row["seconds"]) - float(row["limit"]) for row in rows)
    print(f"\nthe limit was passed by {max(overrun, 0):.2f} s")


def main(arguments: list[str] | None = None) -> int:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("patterns", nargs="*", default=[""])
    parser.add_argument("--list", type=Path, default=LIST, help="paths start from its folder")
    parser.add_argument("--most", type=float, default=120, help="seconds, if a row allows more")
    parser.add_argument("--every", type=int, default=1, help="take every Nth row")
    parser.add_argument("--tool", type=Path, default=ROOT / "vnncomp", help="the scripts' folder")
    parser.add_argument("--cold", action="store_true", help="compile within the limit")
    parser.add_argument("--log", type=Path, default=Path("vnncomp-log.csv"))
    args = parser.parse_args(arguments)
    onnxruntime.set_default_logger_severity(3)
    header, *lines = args.list.read_text().splitlines()
    lines = [line for line in lines if any(re.search(p, line) for p in args.patterns)]
    if not lines:
        parser.error("no row matches")

    rows = []
    with (
        args.log.open("a+", newline="", buffering=1) as file,
        tempfile.TemporaryDirectory() as caches,
    ):
        log = csv.DictWriter(file, COLUMNS)
        if not file.tell():
            log.writeheader()
        file.seek(0)
        done = {tuple(map(row.get, KEY)): row for row in csv.DictReader(file)}
        for listed in csv.DictReader([header, *lines[:: args.every]]):
            limit = min(float(listed["timeout"]), args.most)
            key = (*map(listed.__getitem__, KEY[:3]), f"{limit:g}", str(args.tool.resolve()))
            if (row := done.get(key)) is None:
                row = dict(zip(KEY, key, strict=True), published=listed["verdict"])
                if args.cold:
                    os.environ["JAX_COMPILATION_CACHE_DIR"] = str(Path(caches, row["benchmark"]))
                row |= compete(row, args.list.parent, is_prepared=not args.cold)
                log.writerow(row)
            rows.append(row)
            line = "{onnx} {vnnlib} ({published}): {answer}, {seconds} s {remark}"
            print(line.format(**row).rstrip(), flush=True)
    summarise(rows)
    return int(any(row["remark"] in (WRONG, NO_REPLAY) for row in rows))


if __name__ == "__main__":
    sys.exit(main())
