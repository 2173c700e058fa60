"""What a user waits for: whole processes, from their start to the answer.

    python benchmarks/waits.py [PART ...] [--peer PYTHON] [--release CHECKOUT] [--runs N]

PART is certify, verify, depth, compiling, resnet_2b, first or resnet20; by default all.
--peer names a Python that has auto_LiRPA, and --release a checkout of another version to time.
Each figure is the least of --runs runs, but for those that take a minute.
"""

import argparse
import csv
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import onnx
from onnx import numpy_helper

ROOT = Path(__file__).resolve().parents[1]
#: For each network: its images, eps, and the setting that `speed` finds fastest for the peer.
NETWORKS = {
    "mnist_relu_6_100": ("mnist", 0.02, ("matrix", False, 20)),
    "mnist_relu_9_200": ("mnist", 0.01, ("matrix", False, 20)),
    "mnist_convSmallRELU__DiffAI": ("mnist", 0.1, ("patches", True, 5)),
    "mnist_convSmallRELU__Point": ("mnist", 0.1, ("patches", True, 10)),
    "cifar_convSmallRELU__DiffAI": ("cifar10", 0.01, ("patches", True, 20)),
}
PEER = "from benchmarks.speed.peer_lirpa import FastLin; print(FastLin(*{}).verified({}, 100))"


@dataclass(frozen=True)
class Timer:
    shared: Path
    scratch: Path
    peer: str | None
    release: Path | None
    runs: int

    def process(
        self, *command: object, root: Path = ROOT, cache: str | None = None
    ) -> tuple[float, float, str]:
        """Its seconds, its peak GB and its first line. Without `cache`, it has an empty one."""
        cache = cache or tempfile.mkdtemp(dir=self.scratch)
        environment = {**os.environ, "PYTHONPATH": str(root), "XDG_CACHE_HOME": cache}
        # An installed package has its bytecode, and a user's cache is on.
        for name in (
            "JAX_COMPILATION_CACHE_DIR",
            "JAX_ENABLE_COMPILATION_CACHE",
            "PYTHONDONTWRITEBYTECODE",
        ):
            environment.pop(name, None)
        with tempfile.TemporaryFile("w+") as output, tempfile.TemporaryFile("w+") as errors:
            start = time.perf_counter()
            child = subprocess.Popen(
                list(map(str, command)), cwd=root, env=environment, stdout=output, stderr=errors
            )
            _, child.returncode, usage = os.wait4(child.pid, 0)
            seconds = time.perf_counter() - start
            output.seek(0)
            errors.seek(0)
            if child.returncode:
                raise RuntimeError(f"{command} failed:\n{errors.read()[-2000:]}")
            return seconds, usage.ru_maxrss / 1e6, output.readline().strip()

    def in_turn(self, *commands: list[object], root: Path = ROOT) -> list[float]:
        """The seconds of `brink` commands that share a cache, which is empty for the first."""
        rounds = []
        for _ in range(self.runs):
            options = {"root": root, "cache": tempfile.mkdtemp(dir=self.scratch)}
            brink = sys.executable, "-m", "brink_jax"
            rounds.append([self.process(*brink, *each, **options)[0] for each in commands])
        return np.min(rounds, 0).tolist()

    def certifying(self, network: Path, data: Path, eps: float) -> list[object]:
        return [
            "certify",
            network,
            data,
            "--eps",
            eps,
            "--out",
            self.scratch / "out",
            "--overwrite",
        ]

    def case(self, name: str, root: Path = ROOT) -> tuple[float, float, str]:
        script = ROOT / "benchmarks" / "first_bounds.py"
        return self.process(sys.executable, script, name, self.shared, root=root)

    @property
    def versions(self) -> dict[str, Path]:
        return {"this version": ROOT} | ({"the release": self.release} if self.release else {})


def row(*cells: object) -> None:
    print(
        "|",
        " | ".join(f"{x:.1f}" if isinstance(x, float) else str(x) for x in cells),
        "|",
        flush=True,
    )


def with_other_weights(network: Path, out: Path) -> Path:
    model, rng = onnx.load(network), np.random.default_rng(0)
    tensors = [
        *model.graph.initializer,
        *(a.t for node in model.graph.node for a in node.attribute),
    ]
    for tensor in tensors:
        if tensor.data_type == onnx.TensorProto.FLOAT and np.prod(tensor.dims) > 3:
            values = numpy_helper.to_array(tensor) * rng.uniform(0.9, 1.1, tensor.dims)
            tensor.CopyFrom(numpy_helper.from_array(values.astype("f"), tensor.name))
    onnx.save(model, out)
    return out


def certify(timer: Timer) -> None:
    row("100 images, s", "Empty cache", "Warm", "Other weights", "auto_LiRPA")
    for name, (data, eps, setting) in NETWORKS.items():
        network = timer.shared / f"verification/nets/{name}.onnx"
        images = timer.shared / f"verification/images/{data}_test.csv"
        other = with_other_weights(network, timer.scratch / "other.onnx")
        ours = timer.in_turn(*(timer.certifying(x, images, eps) for x in (network, network, other)))
        code = PEER.format((str(network), str(images), eps), setting)
        peer = [
            timer.process(timer.peer, "-c", code)[0] for _ in range(timer.runs if timer.peer else 0)
        ]
        row(f"`{name}`", *ours, min(peer, default=""))


def verify(timer: Timer) -> None:
    network = timer.shared / "verification/nets/acasxu/ACASXU_run2a_1_1_batch_2000.onnx"
    command = [
        "verify",
        timer.shared / "verification/vnnlib/acasxu/prop_1.vnnlib",
        "--network",
        network,
    ]
    for version, root in timer.versions.items():
        row(
            f"ACAS Xu 1_1, property 1, empty and warm cache, s: {version}",
            *timer.in_turn(command, command, root=root),
        )


def depth(timer: Timer) -> None:
    folder = timer.shared / "cases/depth"
    commands = (timer.certifying(folder / f"d{n}.onnx", folder / "rows.npy", 0.05) for n in (4, 40))
    row("4 and 40 layers, empty cache, s", *(timer.in_turn(command)[0] for command in commands))


def compiling(timer: Timer) -> None:
    def least(layers: str, root: Path) -> float:
        return min(float(timer.case(layers, root)[2]) for _ in range(timer.runs))

    row("`jit(vmap(certify))`, 6 and 48 layers, s", least("6", ROOT), least("48", ROOT))
    if timer.release:
        row("6 layers: the release", least("6", timer.release))


def resnet_2b(timer: Timer) -> None:
    for version, root in timer.versions.items():
        row(f"`resnet_2b`, ms an image: {version}", timer.case("resnet_2b", root)[2])


def first(timer: Timer) -> None:
    for name in ("vnncomp_vit", "lstm", "generator", "mnist_vit"):
        row(f"{name}: s, GB and result", *timer.case(name))


def resnet20(timer: Timer) -> None:
    files = (
        timer.shared / "models/cifar10_resnet20.onnx",
        timer.shared / "data/cifar10_test_1000.npz",
    )
    flags = "--first", 1, "--mean", "0.485,0.456,0.406", "--std", "0.229,0.224,0.225"
    seconds, peak, _ = timer.process(
        sys.executable, "-m", "brink_jax", *timer.certifying(*files, 0.0001), *flags
    )
    (result,) = csv.DictReader(
        (timer.scratch / "out/results.csv").read_text("utf-8-sig").splitlines()
    )
    row("ResNet-20: s, GB and margin", seconds, peak, result["margin"])


PARTS: dict[str, Callable[[Timer], None]] = {
    part.__name__: part for part in (certify, verify, depth, compiling, resnet_2b, first, resnet20)
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", metavar="PART")
    parser.add_argument("--peer", metavar="PYTHON")
    parser.add_argument("--release", type=lambda text: Path(text).resolve(), metavar="CHECKOUT")
    parser.add_argument("--runs", type=int, default=2)
    parser.add_argument("--shared", type=Path, default=ROOT.parent / "shared")
    args = parser.parse_args()
    if unknown := set(args.parts) - set(PARTS):
        parser.error(f"{min(unknown)} is none of {', '.join(PARTS)}")
    with tempfile.TemporaryDirectory() as scratch:
        timer = Timer(args.shared.resolve(), Path(scratch), args.peer, args.release, args.runs)
        for name in args.parts or PARTS:
            PARTS[name](timer)


if __name__ == "__main__":
    main()
