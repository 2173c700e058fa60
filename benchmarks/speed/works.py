"""Each comparison: what Brink and its peer are asked to do, and the table that it prints."""

from pathlib import Path
from typing import Any

from . import ours, tables
from .bench import Bench, Figures

PLAIN = "`jit(vmap)`"
#: Torchhd takes a few images at a time, so a part of the data gives its rate.
PEER_SEEDS = 128
COPIES = 10
ENCODING_OPERATIONS, SYNTHESIS_OPERATIONS = 2 * 784 * ours.DIM, 8.03e9


def encode(bench: Bench, part: str) -> None:
    """HDC encoding, against Torchhd."""
    names = tables.chosen(part, "random values", "level values", "`predict`", "`certify`")
    table = _table(bench, "Encoding MNIST at 10,000 dimensions", "Images")
    for name in names:
        if name.endswith("values"):
            table.add(name, *_encodings(bench, name.split()[0]), ENCODING_OPERATIONS)
        else:
            run = ours.hdc(bench, name.strip("`"), ours.hdc_model(bench, "random"), ours.SEEDS)
            table.add(name, None, {PLAIN: run})


def fuzz(bench: Bench, part: str) -> None:
    """HDTest with `gauss`, against Algorithm 1 on Torchhd."""
    (name,) = tables.chosen(part, "random values")
    table = _table(bench, f"Fuzzing {ours.SEEDS:,} MNIST images with `gauss`", "Findings")
    stem, peer = ours.hdc_model(bench, "random"), None
    if bench.has("torchhd"):
        seeds = ours.SEEDS if bench.full else PEER_SEEDS
        peer = bench.peer("peer_torchhd.fuzz", **_torchhd(bench, stem), seeds=seeds)
    runs = {PLAIN: ours.fuzz(bench, stem, ours.SEEDS)}
    if bench.commands:
        args = ("fuzz", f"{stem}.safetensors", ours.mnist(bench, "t10k"), "--first", ours.SEEDS)
        runs["`brink fuzz`"] = _findings(bench.command(*args, "--out", bench.scratch / "findings"))
        if (cores := bench.machine["cores"]) > 1 and bench.machine["is_cpu"]:
            out = bench.scratch / "findings-by-core"
            run = bench.command(*args, "--out", out, JAX_NUM_CPU_DEVICES=str(cores))
            runs[f"`brink fuzz` ({cores} CPU devices)"] = _findings(run)
    table.add(name, peer, runs, ENCODING_OPERATIONS * runs[PLAIN]["queries"] / runs[PLAIN]["count"])


def deepz(bench: Bench, part: str) -> None:
    """DeepZ, against auto_LiRPA's Fast-Lin."""
    names = tables.chosen(part, *(ours.OWN_NETWORKS if bench.alone else ours.NETWORKS))
    table, has_peer = _table(bench, "DeepZ on 100 test images", "Images"), bench.has("auto_LiRPA")
    for name in names:
        case = ours.case(bench, name)
        peer = bench.peer("peer_lirpa.certify", **case, full=bench.full) if has_peer else None
        given = {**case, "batch_size": bench.batch_size}
        runs = (
            {} if bench.alone else {"`vmap`": bench.ours("ours_deepz.certify", **given, bare=True)}
        )
        runs[PLAIN] = bench.ours("ours_deepz.certify", **given)
        if bench.commands:
            runs["`brink certify`"] = _certified(bench, name, case)
        table.add(f"`{name}`, {case['eps']}", peer, runs, runs[PLAIN]["operations"])


def synthesis(bench: Bench, part: str) -> None:
    """StyleGAN2 at the paper's size, against the matrix-product rate."""
    (name,) = tables.chosen(part, "20M parameters")
    table = _table(bench, "StyleGAN2 synthesis", "Images")
    table.add(name, None, {PLAIN: ours.synthesis(bench)}, SYNTHESIS_OPERATIONS)


def boundary(bench: Bench, part: str) -> None:
    """The time to the median boundary distance that pymoo's AGE-MOEA-2 ends with."""
    pairs, peer = 30 if bench.full else 10, None
    if bench.alone and not bench.machine["is_cpu"]:
        pairs = 256
    (name,) = tables.chosen(part, f"{pairs} seed pairs")
    table = _table(bench, "Reaching a boundary", "Seed pairs")
    if bench.has("pymoo"):
        peer = bench.peer("peer_pymoo.search", network=ours.boundary_network(bench), pairs=pairs)
    table.add(name, peer, {PLAIN: ours.search(bench, pairs, peer["median"] if peer else None)})


def startup(bench: Bench, part: str) -> None:
    """`brink --help`, and `brink demo` before and after it has kept its compiled programs."""
    names = tables.chosen(part, "`brink --help`", "`brink demo`")
    tables.head("From start to end", "Command", "Seconds")
    if "`brink --help`" in names:
        tables.row("`brink --help`", f"{min(bench.stopwatch('--help') for _ in range(3)):.2f}")
    for turn in ("first", "second") if "`brink demo`" in names else ():
        seconds = bench.stopwatch("demo", "--out", bench.scratch / f"{turn}-demo")
        tables.row(f"`brink demo`, the {turn} time", f"{seconds:.0f}")


def _table(bench: Bench, title: str, things: str) -> tables.Comparison:
    return tables.Comparison(title, things, bench.machine["rate"])


def _encodings(bench: Bench, values: str) -> tuple[Figures | None, dict[str, Figures]]:
    stem, peer = ours.hdc_model(bench, values), None
    runs = {PLAIN: ours.hdc(bench, "encode", stem, ours.IMAGES)}
    if bench.has("torchhd"):
        counts = {"count": ours.IMAGES if bench.full else ours.COMPARED, "hashed": ours.COMPARED}
        peer = bench.peer("peer_torchhd.encode", **_torchhd(bench, stem), **counts)
        if peer["result"] != runs[PLAIN]["result"]:
            raise RuntimeError(f"Torchhd's hypervectors differ from ours, with {values} values")
    if bench.commands:
        flags = ("--values", values, "--out", f"{stem}-again.safetensors")
        run = bench.command("train", "hdc", ours.mnist(bench, "train"), *flags)
        runs["`brink train hdc`"] = run | {"count": run["examples"]}
    return peer, runs


def _certified(bench: Bench, name: str, case: Figures) -> Figures:
    """The command, on 1,000 images: ten copies of the hundred."""
    images = bench.scratch / f"{name}.csv"
    images.write_text((Path(case["images"]).read_text().rstrip() + "\n") * COPIES)
    flags = ("--eps", case["eps"], "--out", bench.scratch / name)
    run = bench.command("certify", case["network"], images, *flags)
    result = ", ".join(f"{run[kind] / COPIES:.0f} {kind}" for kind in ("verified", "falsified"))
    return run | {"count": run["total"], "result": result}


def _torchhd(bench: Bench, stem: str) -> dict[str, Any]:
    """The arrays of our model, and the setting that Torchhd is fastest with."""
    # Its work does not depend on what the memories hold, so one search serves both kinds.
    tuned = bench.peer("peer_torchhd.tune", arrays=f"{ours.hdc_model(bench, 'random')}.npz")
    return {"arrays": f"{stem}.npz", "setting": tuned["setting"]}


def _findings(run: Figures) -> Figures:
    result = f"{run['found']:,} of {run['total']:,}, {run['mean_iterations']:.2f} iterations"
    return run | {"count": run["found"], "result": result}
