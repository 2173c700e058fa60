"""One call of zono_jax from a cold start. benchmarks/waits.py times each as a whole process.

python benchmarks/first_bounds.py CASE [SHARED]
"""

import gzip
import itertools
import sys
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

import brink_jax
import zono_jax
from brink_jax import _bundled

RNG = np.random.default_rng(0)


def weights(*shape: int) -> np.ndarray:
    return RNG.standard_normal(shape, np.float32) / np.float32(np.sqrt(shape[-2]))


def compiling(depth: int) -> str:
    """The seconds to trace and compile `jit(vmap(certify))` for layers of 100 ReLUs."""

    def mlp(layers: list[Any], x: jax.Array) -> jax.Array:
        for w, b in layers[:-1]:
            x = jax.nn.relu(x @ w + b)
        return x @ layers[-1][0] + layers[-1][1]

    widths = itertools.pairwise([784, *[100] * depth, 10])
    model = jax.tree_util.Partial(mlp, [(weights(m, n), np.zeros(n, "f")) for m, n in widths])
    certify, start = jax.jit(jax.vmap(zono_jax.certify, (None, 0, 0, None))), time.perf_counter()
    certify.lower(model, np.zeros((100, 784), "f"), np.zeros(100, np.int32), 0.01).compile()
    return f"{time.perf_counter() - start:.1f}"


def resnet_2b(shared: Path) -> str:
    """The milliseconds an image under `jit(vmap(certify))`, on the first 20."""
    normalisation = {"mean": [0.4914, 0.4822, 0.4465], "std": [0.2471, 0.2435, 0.2616]}
    model = brink_jax.load_classifier(shared / "verification/nets/resnet_2b.onnx", **normalisation)
    data = brink_jax.load_dataset(shared / "verification/images/cifar10_test.csv")
    given = model, data.x[:20] / np.float32(255), data.y[:20], 2 / 255
    certify = jax.jit(jax.vmap(zono_jax.certify, (None, 0, 0, None))).lower(*given).compile()
    start = time.perf_counter()
    certify(*given).verified.block_until_ready()
    return f"{1000 * (time.perf_counter() - start) / 20:.0f}"


def margin(f: Any, x: Any, eps: float, **options: Any) -> str:
    label = jax.jit(lambda x: f(x).argmax())(x)
    return f"margin {zono_jax.certify(f, x, label, eps, **options).margin:.3g}"


def vnncomp_vit(shared: Path) -> str:
    with tempfile.NamedTemporaryFile(suffix=".onnx") as file:
        file.write(
            gzip.decompress((shared / "vnncomp2024/vit_2023/onnx/ibp_3_3_8.onnx.gz").read_bytes())
        )
        file.flush()
        normalisation = {"mean": [0.4914, 0.4822, 0.4465], "std": [0.2023, 0.1994, 0.201]}
        model = brink_jax.load_classifier(file.name, **normalisation)
    return margin(
        model, np.load(shared / "data/cifar10_test_1000.npz")["x"][0] / np.float32(255), 1 / 255
    )


def first_digit() -> np.ndarray:
    return brink_jax.load_dataset(_bundled.MNIST_TEST).x[0] / np.float32(255)


def lstm(_: Path) -> str:
    """28 steps of 32 units with random weights, over the rows of a digit."""
    first, second, last = weights(28, 128), weights(32, 128), weights(32, 10)

    def step(state: Any, row: jax.Array) -> Any:
        i, f, g, o = jnp.split(row @ first + state[0] @ second, 4)
        c = jax.nn.sigmoid(f) * state[1] + jax.nn.sigmoid(i) * jnp.tanh(g)
        return (jax.nn.sigmoid(o) * jnp.tanh(c), c), None

    def model(x: jax.Array) -> jax.Array:
        return lax.scan(step, (jnp.zeros(32), jnp.zeros(32)), x[..., 0])[0][0] @ last

    return margin(model, first_digit(), 0.001)


def generator(_: Path, radius: float = 1e-4) -> str:
    """The bundled classifier on the images of a box of κ between a 3 and an 8."""
    g, classifier = (
        brink_jax.load_model(_bundled.GENERATOR),
        brink_jax.load_classifier(_bundled.CLASSIFIER),
    )
    z = RNG.standard_normal((2, g.z_dim), np.float32)
    origin, target = jax.jit(jax.vmap(g.map))(z, np.array([3, 8]))

    def f(kappa: jax.Array) -> jax.Array:
        image = g.synthesize(origin + kappa[:, None] * (target - origin))
        return classifier(jnp.clip(0.5 * image + 0.5, 0, 1))

    return f"{margin(f, np.full(len(origin), 0.1, 'f'), radius)} for κ = 0.1 ± {radius:g}"


def mnist_vit(_: Path) -> str:
    """One block of width 32, with layer norm and GELU, trained here on the bundled sample."""
    import optax

    def model(p: dict[str, Any], x: jax.Array) -> jax.Array:
        h = x.reshape(4, 7, 4, 7).swapaxes(1, 2).reshape(16, 49) @ p["embed"] + p["places"]
        q, k, v = (jax.nn.standardize(h) @ p["heads"]).reshape(16, 3, 2, 16).swapaxes(0, 1)
        shares = jax.nn.softmax(jnp.einsum("ihd,jhd->hij", q, k) / 4)
        h += jnp.einsum("hij,jhd->ihd", shares, v).reshape(16, 32) @ p["out"]
        h += jax.nn.gelu(jax.nn.standardize(h) @ p["up"]) @ p["down"]
        return jax.nn.standardize(h).mean(0) @ p["last"]

    shapes = {"embed": (49, 32), "places": (16, 32), "heads": (32, 96), "out": (32, 32)}
    shapes |= {"up": (32, 64), "down": (64, 32), "last": (32, 10)}
    train, test = map(brink_jax.load_dataset, (_bundled.MNIST_TRAIN, _bundled.MNIST_TEST))
    p, adam = {name: weights(*shape) for name, shape in shapes.items()}, optax.adam(3e-3)

    def step(state: Any, rows: jax.Array) -> Any:
        def loss(p: Any) -> jax.Array:
            logits = jax.vmap(partial(model, p))(jnp.asarray(train.x)[rows] / 255)
            return optax.softmax_cross_entropy_with_integer_labels(
                logits, jnp.asarray(train.y)[rows]
            ).mean()

        updates, moments = adam.update(jax.grad(loss)(state[0]), state[1])
        return (optax.apply_updates(state[0], updates), moments), None

    (p, _), _ = lax.scan(step, (p, adam.init(p)), RNG.integers(len(train), size=(600, 32)))
    f, xs = partial(model, p), test.x / np.float32(255)
    accuracy = (jax.jit(jax.vmap(f))(xs).argmax(1) == test.y).mean()
    proved = jax.vmap(partial(zono_jax.certify, f, eps=0.01))(xs[:100], test.y[:100]).verified
    return f"{accuracy:.0%} right; {proved.sum()} of 100 verified at eps 0.01"


CASES: dict[str, Callable[[Path], str]] = {
    "6": lambda _: compiling(6),
    "48": lambda _: compiling(48),
    **{case.__name__: case for case in (resnet_2b, vnncomp_vit, lstm, generator, mnist_vit)},
}

if __name__ == "__main__":
    print(CASES[sys.argv[1]](Path(sys.argv[2] if sys.argv[2:] else "../shared")))
