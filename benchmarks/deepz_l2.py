"""Inputs proved in L2 balls, beside auto_LiRPA: `deepz` and Fast-Lin, `tight` and CROWN.

    python benchmarks/deepz_l2.py --peer PYTHON [NAME ...]

--peer names a Python that has auto_LiRPA, and NAME keeps the networks that contain it. The balls
are not cut to [0, 1], since the peer's are not. The exit status is 1 if a count falls short of the
peer's by more than one, or if the attack breaks an input that was proved.
"""

import argparse
import json
import math
import subprocess
import sys
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np

ROOT = Path(__file__).resolve().parents[1]
FOLDER = ROOT.parent / "shared" / "verification"
IMAGES = FOLDER / "images" / "mnist_test.csv"
COUNT, BATCH = 100, 10
#: For each network, a radius at which about half of the images are proved.
RADII = {"mnist_relu_3_50": 0.35, "mnist_relu_6_100": 0.22, "mnist_convSmallRELU__Point": 0.46}
#: For each of our methods, the slopes that make the peer Fast-Lin or CROWN.
PEERS = {"deepz": "same-slope", "tight": "adaptive"}


def theirs(network: str, eps: float) -> dict[str, int]:
    """Runs in the peer's Python."""
    import auto_LiRPA
    import torch

    from benchmarks.speed.peer_lirpa import FastLin

    peer, counts = FastLin(network, str(IMAGES), eps), {}
    xs = peer.normalise(peer.xs[:COUNT])
    scale = float(peer.normalise(torch.ones(())) - peer.normalise(torch.zeros(())))
    ball = auto_LiRPA.PerturbationLpNorm(norm=2, eps=eps * scale)
    for method, slopes in PEERS.items():
        options = {"activation_bound_option": slopes}
        bounded = auto_LiRPA.BoundedModule(peer.model, xs[:1], bound_opts=options)
        with torch.no_grad():
            lower, _ = bounded.compute_bounds(
                x=(auto_LiRPA.BoundedTensor(xs, ball),),
                C=peer.rivals[:COUNT],
                method="backward",
                bound_upper=False,
            )
        counts[method] = int((lower > 0).all(1).sum())
    return counts


def ours(network: str, eps: float) -> dict[str, np.ndarray]:
    """Which images each method proves, and which the attack breaks."""
    import jax

    import brink_jax
    import zono_jax

    model, data = brink_jax.load_classifier(network), brink_jax.load_dataset(IMAGES).first(COUNT)
    xs, ys, ball = data.x / np.float32(255), np.asarray(data.y), {"clip": None, "norm": "l2"}

    def proved(method: str, x: jax.Array, y: jax.Array) -> jax.Array:
        return zono_jax.certify(model, x, y, eps, method=method, **ball).verified

    def broken(x: jax.Array, y: jax.Array) -> jax.Array:
        return zono_jax.attack(jax.random.key(0), model, x, y, eps, **ball).found

    def over(work: Callable, index: np.ndarray) -> np.ndarray:
        found = np.zeros(COUNT, bool)
        for batch in np.resize(index, (math.ceil(len(index) / BATCH), BATCH)):
            found[batch] = jax.vmap(work)(xs[batch], ys[batch])
        return found

    deepz = over(partial(proved, "deepz"), np.arange(COUNT))
    # `tight` includes `deepz`, so it is spared what that has proved.
    tight = deepz | over(partial(proved, "tight"), np.flatnonzero(~deepz))
    return {"deepz": deepz, "tight": tight, "attack": over(jax.jit(broken), np.arange(COUNT))}


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", default=[""])
    parser.add_argument("--peer", metavar="PYTHON", required=True)
    args = parser.parse_args()
    passed = []
    print("| Network | Radius | `deepz` | Fast-Lin | `tight` | CROWN | Not broken |")
    print("|---|---|---|---|---|---|---|")
    for name, eps in RADII.items():
        if not any(part in name for part in args.names):
            continue
        case = str(FOLDER / "nets" / f"{name}.onnx"), eps
        code = f"from benchmarks.deepz_l2 import json, theirs; print(json.dumps(theirs(*{case})))"
        printed = subprocess.check_output([args.peer, "-c", code], cwd=ROOT, text=True)
        peer, found = json.loads(printed.splitlines()[-1]), ours(*case)
        counts = " | ".join(f"{found[method].sum()} | {peer[method]}" for method in PEERS)
        print(f"| `{name}` | {eps:g} | {counts} | {COUNT - found['attack'].sum()} |", flush=True)
        passed += [found[method].sum() >= peer[method] - 1 for method in PEERS]
        passed += [not (found[method] & found["attack"]).any() for method in PEERS]
    return int(not passed or not all(passed))


if __name__ == "__main__":
    sys.exit(main())
