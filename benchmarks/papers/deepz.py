"""The DeepZ paper's Figures 3 to 7: how much is verified as eps grows, and in what time.

As there, a share is of those among the first 100 test images that a network gets right. The
paper's Table 2 needs training, and is in benchmarks/training.py.
"""

import dataclasses
import functools
import time
from collections.abc import Callable
from typing import Any

import jax
import numpy as np
import optax
from flax import nnx
from matplotlib.figure import Figure

import brink_jax
import zono_jax

from . import ai2
from .study import NETS, SHARED, Arrays, Study, run, table

IMAGES, BATCH = 100, 20
BOTH = ("deepz", "deepz-paper")
ACTIVATIONS = {"ReLU": jax.nn.relu, "sigmoid": jax.nn.sigmoid, "tanh": jax.nn.tanh}


@dataclasses.dataclass(frozen=True)
class Sweep:
    """A network, by its file or as "3x100 ACTIVATION", at six values of eps from `first` on.

    `paper` has what the paper's text gives for its like: a network, an eps and a percentage.
    """

    network: str
    data: str
    first: float
    step: float
    methods: tuple[str, ...] = ("deepz",)
    paper: tuple[str, float, int] | None = None
    std: float = 1

    @property
    def radii(self) -> np.ndarray:
        return self.first + self.step * np.arange(6)


FIGURES = {
    "figure3": (
        [Sweep("mnist_relu_6_100", "mnist", 0.005, 0.005, ("deepz", "AI²"))],
        """This is the paper's FFNNSmall. Its text gives no values, but says that AI² is far less
        precise, and slower. Our AI² joins in closed form, so its time is not the original's.""",
    ),
    "figure4": (
        [
            Sweep("mnist_relu_9_200", "mnist", 0.015, 0.005, paper=("FFNNBig, PGD", 0.04, 95)),
            Sweep("mnist_convSmallRELU__Point", "mnist", 0.02, 0.02),
            Sweep("mnist_convSmallRELU__DiffAI", "mnist", 0.02, 0.02, paper=("the same", 0.1, 95)),
        ],
        """The ConvSmall networks are the paper's. Its FFNNBig was trained against PGD at 0.3, and
        the one in its place here is deeper and undefended.""",
    ),
    "figure5": (
        [
            Sweep(name, "mnist", 0.005, 0.005, BOTH, ("FFNNBig, PGD", 0.03, 74), std)
            for name, std in (("ffnnSIGMOID__Point_6x200", 1), ("tansig_200_100_50_onnx", 1 / 255))
        ],
        """Both networks are undefended, and the paper's was trained against PGD at 0.3.
        `deepz-paper` is its Theorem 3.2, which takes the least slope; the default also tries the
        chord's.""",
    ),
    "figure6": (
        [
            Sweep("3x100 ReLU", "cifar10", 0.0005, 0.0005),
            Sweep(
                "cifar_convSmallRELU__DiffAI", "cifar10", 0.002, 0.002, paper=("the same", 0.01, 75)
            ),
        ],
        """ConvSmall is the paper's, and the allowance for rounding costs it one image. No dense
        CIFAR-10 network is among the reference files, so a small one is trained here, on 2,000
        images.""",
    ),
    "figure7": (
        [
            Sweep(f"3x100 {name}", "cifar10", 0.0002, 0.0002, BOTH, ("FFNNBig, PGD", 0.0012, share))
            for name, share in (("sigmoid", 82), ("tanh", 46))
        ],
        """Both are trained here as for Figure 6, and have half the layers and a tenth of the units
        of the paper's. Its text says eps 0.012, but its axis ends at 0.0012.""",
    ),
}


def figure(name: str, study: Study) -> None:
    """One figure of the paper, as a table and a picture."""
    sweeps, why = FIGURES[name]
    picture = Figure(figsize=(1 + 3.3 * len(sweeps), 4.6), dpi=90, layout="constrained")
    panels = picture.subplots(2, len(sweeps), sharex="col", squeeze=False, height_ratios=(2, 1))
    rows = []
    for sweep, (shares, times) in zip(sweeps, panels.T, strict=True):
        paper = "{2}% at {1:g} ({0})".format(*sweep.paper) if sweep.paper else ""
        for method in sweep.methods:
            measure = functools.partial(_measure, sweep, method)
            found = study.kept(f"{sweep.network}-{method}", measure)
            percent = 100 * found["verified"] / found["correct"]
            milliseconds = 1000 * found["seconds"] / IMAGES
            shares.plot(sweep.radii, percent, "o-", label=method, clip_on=False)
            times.plot(sweep.radii, milliseconds, "o-")
            span = f"{sweep.radii[0]:g} to {sweep.radii[-1]:g}"
            cells = ", ".join(f"{value:.0f}" for value in percent)
            rows.append(
                (sweep.network, method, found["correct"], span, cells, paper, milliseconds.mean())
            )
        if sweep.paper:
            network, *point = sweep.paper
            shares.plot(*point, "k*", ms=11)
            offset = {"xytext": (-4, -16), "textcoords": "offset points"}
            shares.annotate(f"the paper: {network}", point, ha="right", fontsize=9, **offset)
        shares.set(ylim=(0, 100))
        shares.set_title(sweep.network, fontsize=10)
        shares.legend(frameon=False, fontsize=9, loc="center right")
        times.set(xlabel="eps", xticks=sweep.radii[1::2], ylim=(0, 1.2 * times.dataLim.ymax))
    panels[0, 0].set_ylabel("verified, %")
    panels[1, 0].set_ylabel("CPU ms an image")
    picture.savefig(study.folder / f"deepz_{name}.png")
    header = ("Network", "Method", "Correct", "eps", "Verified, %", "The paper", "CPU ms an image")
    table(f"Figure {name[-1]}", header, rows, why)


def _measure(sweep: Sweep, method: str) -> dict[str, Any]:
    data = brink_jax.load_dataset(SHARED / "verification" / "images" / f"{sweep.data}_test.csv")
    xs, labels = data.x[:IMAGES] / np.float32(255), data.y[:IMAGES]
    path = NETS / f"{sweep.network}.onnx"
    if sweep.network.startswith("3x100"):
        model = _trained(sweep.network.split()[1])
    else:
        model = brink_jax.load_classifier(path, mean=0, std=sweep.std)
    outputs = jax.jit(jax.vmap(lambda f, x: f(x), (None, 0)))(model, xs)
    correct = {"correct": np.sum(np.argmax(outputs, 1) == labels)}
    if method == "AI²":
        layers = ai2.dense_layers(path)
        return correct | _swept(
            sweep,
            lambda eps: [ai2.verifies(layers, *pair, eps) for pair in zip(xs, labels, strict=True)],
        )

    certify = jax.vmap(functools.partial(zono_jax.certify, method=method), (None, 0, 0, None))
    batches = [(xs[i : i + BATCH], labels[i : i + BATCH]) for i in range(0, IMAGES, BATCH)]
    compiled = jax.jit(certify).lower(model, *batches[0], np.float32(0)).compile()
    return correct | _swept(
        sweep, lambda eps: [np.asarray(compiled(model, *b, eps).verified) for b in batches]
    )


def _swept(sweep: Sweep, verify: Callable[[np.float32], Any]) -> Arrays:
    counts, clock = [], [time.process_time()]
    for eps in sweep.radii:
        counts.append(np.sum(verify(np.float32(eps))))
        clock.append(time.process_time())
    return {"verified": np.array(counts), "seconds": np.diff(clock)}


@functools.cache
def _trained(activation: str) -> nnx.Module:
    """A dense CIFAR-10 network of three hidden layers, after 15 epochs on 2,000 images."""
    data = brink_jax.load_dataset(SHARED / "data" / "cifar10_train_2000.npz")
    dense, bend = functools.partial(nnx.Linear, rngs=nnx.Rngs(0)), ACTIVATIONS[activation]
    hidden = (dense(3072, 100), bend, dense(100, 100), bend, dense(100, 100), bend)
    model, adam = nnx.Sequential(_centred, *hidden, dense(100, 10)), optax.adam(1e-3)

    def loss(model: nnx.Module, xs: jax.Array, labels: jax.Array) -> jax.Array:
        return optax.softmax_cross_entropy_with_integer_labels(jax.vmap(model)(xs), labels).mean()

    @jax.jit
    def update(model: nnx.Module, state: Any, xs: jax.Array, labels: jax.Array) -> Any:
        updates, state = adam.update(jax.grad(loss)(model, xs / 255, labels), state)
        return optax.apply_updates(model, updates), state

    state = adam.init(model)
    for rows in np.random.default_rng(0).integers(len(data), size=(300, 100)):
        model, state = update(model, state, data.x[rows], data.y[rows])
    return model


def _centred(image: jax.Array) -> jax.Array:
    return image.ravel() - 0.5


if __name__ == "__main__":
    run(__doc__, {name: functools.partial(figure, name) for name in FIGURES})
