"""Fuzzing a CIFAR-10 ResNet-20 beside onnxruntime's forward pass, and attacking it beside PyTorch.

    python benchmarks/search_rates.py [fuzz] [attack]

The peers have every core and their best batch size. Compiling and files are left out. A rate
is the better of two runs or more, but for that of the attack's command.
"""

import functools
import sys
from typing import Any

import jax
import numpy as np
import onnx
from hdtest_accuracy import SHARED
from speed import clock

import brink_jax
import zono_jax

MODEL, DATA = SHARED.parent / "models" / "cifar10_resnet20.onnx", SHARED / "cifar10_test_1000.npz"
SCALING: Any = {"mean": (0.485, 0.456, 0.406), "std": (0.229, 0.224, 0.225)}
#: The defaults of `zono_jax.attack`.
STEPS, RESTARTS = 22, 4
EPS = 2 / 255


def forward_rate(xs: np.ndarray) -> float:
    """Images a second in onnxruntime."""
    import onnxruntime

    session = onnxruntime.InferenceSession(MODEL)

    def rate(size: int) -> float:
        feed = {session.get_inputs()[0].name: xs[:size].transpose(0, 3, 1, 2).copy()}
        return 256 / clock.fastest(lambda: [session.run(None, feed) for _ in range(256 // size)])[1]

    return max(map(rate, (16, 64, 256)))


def pgd_rate(xs: np.ndarray) -> float:
    """Gradient steps a second in PyTorch, with the file's weights and the channels last."""
    import torch
    import torch.nn.functional as F

    graph = onnx.load(MODEL).graph
    weights = {t.name: torch.tensor(onnx.numpy_helper.to_array(t)) for t in graph.initializer}
    layers = [node for node in graph.node if node.op_type in ("Conv", "Gemm")]
    first, *inner, last = ([weights[name] for name in node.input[1:]] for node in layers)

    def network(x: Any) -> Any:
        x = F.relu(F.conv2d(x, *first, padding=1))
        for one, other in zip(inner[::2], inner[1::2], strict=True):
            extra = (len(one[0]) - x.shape[1]) // 2
            y = F.conv2d(F.relu(F.conv2d(x, *one, 2 if extra else 1, 1)), *other, padding=1)
            x = F.relu(y + (F.pad(x[:, :, ::2, ::2], (0, 0, 0, 0, extra, extra)) if extra else x))
        return F.linear(x.mean((2, 3)), *last)

    def descend(x: Any) -> Any:
        point, labels = x.clone(), torch.zeros(len(x), dtype=torch.long)
        for _ in range(256 // len(x)):
            loss = F.cross_entropy(network(point.requires_grad_()), labels)
            moved = point.detach() + EPS / 4 * torch.autograd.grad(loss, point)[0].sign()
            point = moved.clamp(x - EPS, x + EPS)
        return point

    images = torch.from_numpy(xs).permute(0, 3, 1, 2)
    return max(256 / clock.fastest(lambda n=n: descend(images[:n]))[1] for n in (16, 32, 64))


def fuzzing() -> dict[str, float]:
    """Queries a second."""
    model = brink_jax.load_classifier(MODEL, **SCALING)

    def rate(strategy: str) -> float:
        limits: Any = {"norm": "linf", "max_distance": 2, "max_queries": 50, "first": 256}
        results = brink_jax.fuzz(model, DATA, strategy=strategy, **limits)
        return results.table["queries"].sum() / results.summary["seconds"]

    strategies = ("auto", "gauss")
    return {f"`brink fuzz --strategy {name}`": max(rate(name), rate(name)) for name in strategies}


def attacking(xs: np.ndarray) -> dict[str, float]:
    """Gradient steps a second."""
    # The command stops at a finding, so it gets a ball that has none, and takes every step.
    summary = brink_jax.certify(MODEL, DATA, method="attack", eps=1e-5, first=64, **SCALING).summary
    model = brink_jax.load_classifier(MODEL, **SCALING)

    @functools.partial(jax.vmap, in_axes=(None, 0))
    def attack(model: Any, x: jax.Array) -> jax.Array:
        return zono_jax.attack(jax.random.key(0), model, x, 0, EPS).margin

    def bare(count: int) -> float:
        return clock.once(lambda: attack(model, xs[:count]).block_until_ready())[1]

    run = jax.jit(attack).lower(model, xs[:8]).compile()
    seconds = clock.fastest(lambda: run(model, xs[:8]).block_until_ready())[1]
    # Each bare call traces the attack, and loads its program. One of few images stands for that.
    fixed = min(bare(2), bare(2))
    images = {
        "`brink certify --method attack`": summary["unknown"] / summary["seconds"],
        "`vmap(attack)`": 64 / (bare(66) - fixed),
        "`jit(vmap(attack))`": 8 / seconds,
    }
    return {name: rate * STEPS * RESTARTS for name, rate in images.items()}


def main(works: list[str]) -> None:
    xs = brink_jax.load_dataset(DATA).x[:256] / np.float32(255)
    print("| Work | A second | The peer | Ratio |")
    for work in works:
        rates, peer = (
            (fuzzing(), forward_rate(xs)) if work == "fuzz" else (attacking(xs), pgd_rate(xs))
        )
        for name, rate in rates.items():
            print(f"| {name} | {rate:,.0f} | {peer:,.0f} | {rate / peer:.2f}× |", flush=True)


if __name__ == "__main__":
    if not set(sys.argv[1:]) <= {"fuzz", "attack"}:
        sys.exit(__doc__)
    main(sys.argv[1:] or ["fuzz", "attack"])
