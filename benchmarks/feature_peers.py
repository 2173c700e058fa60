"""The peers of `features.py`, which runs this file with a function's name and arguments as JSON.

It prints the peer's name and its seconds, or null if the peer is not installed.
"""

import json
import sys
from typing import Any

import numpy as np
from speed import clock

#: The defaults of `zono_jax.attack`.
STEPS, RESTARTS = 22, 4


def fast_lin(network: str, data: str, eps: float) -> tuple[str, float]:
    from speed.peer_lirpa import FastLin

    arrays = np.load(data)
    rows = np.column_stack([arrays["y"], arrays["x"].reshape(len(arrays["y"]), -1)])
    np.savetxt("images.csv", rows, "%d", ",")
    peer = FastLin(network, "images.csv", eps)
    setting = min((("matrix", False, size) for size in (10, 20, 50, 100)), key=peer.cost)
    return "auto_LiRPA", clock.once(lambda: peer.verified(setting, len(rows)))[1]


def pgd(network: str, data: str, eps: float) -> tuple[str, float]:
    import onnx
    import torch
    import torch.nn.functional as F

    graph, arrays = onnx.load(network).graph, np.load(data)
    weights = {t.name: torch.tensor(onnx.numpy_helper.to_array(t)) for t in graph.initializer}
    layers = [[weights[name] for name in n.input[1:]] for n in graph.node if n.op_type == "Gemm"]
    xs, labels = torch.tensor(arrays["x"]).flatten(1) / 255, torch.tensor(arrays["y"]).long()

    def descend(x: Any, y: Any) -> Any:
        low, high = (x - eps).clamp(min=0), (x + eps).clamp(max=1)
        point = low + torch.rand_like(x) * (high - low)
        for _ in range(STEPS):
            z = point.requires_grad_()
            for layer in layers[:-1]:
                z = F.linear(z, *layer).relu()
            (slope,) = torch.autograd.grad(F.cross_entropy(F.linear(z, *layers[-1]), y), point)
            point = (point.detach() + eps / 4 * slope.sign()).clamp(low, high)
        return point

    batches = list(zip(xs.split(250), labels.split(250), strict=True)) * RESTARTS
    descend(*batches[0])
    return "PyTorch's PGD", clock.once(lambda: [descend(*batch) for batch in batches])[1]


def forward(network: str, queries: int) -> tuple[str, float]:
    import onnxruntime

    session = onnxruntime.InferenceSession(network)
    feed = {session.get_inputs()[0].name: np.ones((250, 1, 28, 28), np.float32)}
    seconds = clock.once(lambda: [session.run(None, feed) for _ in range(queries // 250)])[1]
    return "onnxruntime's forward passes", seconds


def torchhd(data: str) -> tuple[str, float]:
    """Encoding alone, of the first 500 images, scaled to all."""
    from speed.peer_torchhd import Classifier

    rng, xs = np.random.default_rng(0), np.load(data)["x"]
    shapes = {"positions": 784, "values": 256, "classes": 10, "ties": ()}
    signs = {name: rng.choice([-1, 1], (*np.atleast_1d(n), 10_000)) for name, n in shapes.items()}
    peers = [Classifier(signs | {"x": xs[:500]}, (kind, 1)) for kind in ("int8", "int16")]
    seconds = min(clock.once(lambda p=peer: p.encode(p.xs))[1] for peer in peers)
    return "Torchhd's encoding", seconds * len(xs) / 500


def veritas(model: str, rows: str) -> tuple[str, float]:
    import pandas as pd
    import xgboost
    from trees import MOVES, by_veritas
    from veritas import get_addtree

    (boosted := xgboost.XGBClassifier()).load_model(model)
    table, trees = pd.read_csv(rows), get_addtree(boosted, silent=True)
    moves, xs = pd.Series(MOVES).reindex(table.columns, fill_value=0).to_numpy(), table.to_numpy()
    labels = boosted.predict(xs)
    return "Veritas", clock.once(lambda: by_veritas(trees, xs, labels, moves))[1]


if __name__ == "__main__":
    name, *arguments = json.loads(sys.argv[1])
    try:
        print(json.dumps(globals()[name](*arguments)))
    except ModuleNotFoundError:
        print("null")
