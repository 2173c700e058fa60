"""Each public function of the cores, at the papers' sizes, as a program to compile.

An entry gives a function and the shapes of its arguments; no array is made. To add one, write a
function under `@entry`. tests/test_entry_points.py fails while a public function has none.
"""

import functools
import itertools
import runpy
from collections.abc import Callable
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx

import hdc_jax
import mimicry_jax
import zono_jax

Program = tuple[Callable[..., Any], tuple[Any, ...]]
ENTRIES: dict[str, Callable[[], Program]] = {}

MNIST, CIFAR = (28, 28, 1), (32, 32, 3)
SEEDS = 4096


def entry(name: str) -> Callable[[Callable[[], Program]], Callable[[], Program]]:
    return lambda build: ENTRIES.setdefault(name, build)


def shaped(*shape: int, dtype: Any = np.float32) -> jax.ShapeDtypeStruct:
    return jax.ShapeDtypeStruct(shape, dtype)


def keys(count: int) -> Any:
    return jax.eval_shape(lambda: jax.random.split(jax.random.key(0), count))


def over(function: Callable[..., Any], model: Any, *batch: Any) -> Program:
    """`function(model, *example)` for a batch."""
    return jax.vmap(function, (None, *[0] * len(batch))), (model, *batch)


def network(architecture: Any, shape: tuple[int, ...] = MNIST) -> Any:
    return jax.eval_shape(lambda: architecture(shape, rngs=nnx.Rngs(0)))


def labelled(count: int, shape: tuple[int, ...] = MNIST) -> tuple[Any, Any]:
    return shaped(count, *shape), shaped(count, dtype=np.int32)


@entry("certify: ConvBig, 16 images")
def _() -> Program:
    certify = functools.partial(zono_jax.certify, eps=0.1)
    return over(certify, network(zono_jax.ConvBig), *labelled(16))


@entry("sample, smooth: ConvSmall, 4 images")
def _() -> Program:
    def both(model: Any, key: jax.Array, x: jax.Array, label: jax.Array) -> Any:
        share = zono_jax.sample(key, model, x, label, region=hdc_jax.NaturalChanges(MNIST))
        return share, zono_jax.smooth(key, model, x, label, 0.5, sigma=0.25)

    return over(both, network(zono_jax.ConvSmall), keys(4), *labelled(4))


def dense(weights: list[Any], x: jax.Array) -> jax.Array:
    for w in weights[:-1]:
        x = jax.nn.relu(x @ w)
    return x @ weights[-1]


def layers(*widths: int) -> list[Any]:
    return [shaped(*pair) for pair in itertools.pairwise(widths)]


@entry("certify, tight: 784×256×256×10, 16 images")
def _() -> Program:
    def certify(weights: Any, x: jax.Array, label: jax.Array) -> Any:
        return zono_jax.certify(functools.partial(dense, weights), x, label, 0.1, method="tight")

    return over(certify, layers(784, 256, 256, 10), *labelled(16, (784,)))


@entry("bounds, propagate, certified_radius: 784×256×10, 16 images")
def _() -> Program:
    def analyse(weights: Any, x: jax.Array, label: jax.Array) -> Any:
        f, box = functools.partial(dense, weights), (x - 0.1, x + 0.1)
        image = zono_jax.propagate(f, zono_jax.from_box(*box), max_symbols=512)
        lines = zono_jax.linear_bounds(f, *box)
        return zono_jax.bounds(f, *box), lines, image, zono_jax.certified_radius(f, x, label)

    return over(analyse, layers(784, 256, 10), *labelled(16, (784,)))


@entry("certify and attack in an L2 ball, bounds on angles and indices: 16 inputs")
def _() -> Program:
    def analyse(weights: Any, key: jax.Array, x: jax.Array, label: jax.Array) -> Any:
        f = functools.partial(dense, weights)
        angle = zono_jax.bounds(lambda y: jnp.sin(y)[y.argmax()], x[:8] - 0.1, x[:8] + 0.1)
        proof = zono_jax.certify(f, x, label, 1.0, norm="l2")
        return angle, proof, zono_jax.attack(key, f, x, label, 1.0, norm="l2")

    return over(analyse, layers(784, 10), keys(16), *labelled(16, (784,)))


def branching(widths: tuple[int, ...], lanes: int) -> Program:
    def verify(weights: Any, key: jax.Array, x: jax.Array) -> Any:
        lower, upper = zono_jax.region(x, 0.1).outer
        f, unsafe = functools.partial(dense, weights), zono_jax.misclassified(0, widths[-1])
        verifier = zono_jax.Verifier(lanes=lanes)
        return zono_jax.verify(key[0], f, lower, upper, unsafe, verifier=verifier)

    return verify, (layers(*widths), keys(1), shaped(widths[0]))


entry("verify, input splits: 5×50×50×5, 1,024 lanes")(lambda: branching((5, 50, 50, 5), 1024))
entry("verify, neuron splits: 784×256×256×10, 256 lanes")(
    lambda: branching((784, 256, 256, 10), 256)
)


@entry("Forest, and bounds on it: 300 trees of depth 6, 1,024 rows")
def _() -> Program:
    def analyse(tables: Any, x: jax.Array) -> Any:
        levels = tuple(300 * (128 - 2**height) for height in range(6, -1, -1))
        forest = zono_jax.Forest(*tables, levels=levels, inputs=13, outputs=1)
        return forest(x), zono_jax.bounds(forest, x - 1, x + 1)

    nodes, trees = (jax.ShapeDtypeStruct(size, jnp.int32) for size in ((6, 300 * 127), (2, 300)))
    return over(analyse, (nodes, trees, shaped(300 * 64, 1)), shaped(1024, 13))


@entry("attack: 784×256×256×10, 256 images")
def _() -> Program:
    def attack(weights: Any, key: jax.Array, x: jax.Array, label: jax.Array) -> Any:
        return zono_jax.attack(key, functools.partial(dense, weights), x, label, 0.1)

    return over(attack, layers(784, 256, 256, 10), keys(256), *labelled(256, (784,)))


@entry("gradient of certified_loss and adversarial_loss: 784×256×10, 128 images")
def _() -> Program:
    def loss(weights: Any, key: jax.Array, x: jax.Array, label: jax.Array) -> jax.Array:
        f = functools.partial(dense, weights)
        certified = zono_jax.certified_loss(f, x, label, 0.1)
        return certified + zono_jax.adversarial_loss(key, f, x, label, 0.1)

    losses, arguments = over(loss, layers(784, 256, 10), keys(128), *labelled(128, (784,)))
    return jax.grad(lambda *arguments: losses(*arguments).mean()), arguments


@entry("gradient of interval_loss, sabr_loss and mtl_ibp_loss: 16×8×4 with batch norm, 8 rows")
def _() -> Program:
    def build() -> Any:
        rngs = nnx.Rngs(0)
        first = nnx.Linear(16, 8, kernel_init=zono_jax.interval_init, rngs=rngs)
        return nnx.Sequential(
            first, nnx.BatchNorm(8, rngs=rngs), nnx.relu, nnx.Linear(8, 4, rngs=rngs)
        )

    def loss(model: Any, keys: jax.Array, xs: jax.Array, labels: jax.Array) -> jax.Array:
        f = zono_jax.with_batch_statistics(model, xs)

        def of_one(key: jax.Array, x: jax.Array, label: jax.Array) -> jax.Array:
            small = zono_jax.sabr_loss(key, f, x, label, 0.1)
            mixed = zono_jax.mtl_ibp_loss(key, f, x, label, 0.1, restarts=2)
            return small + mixed + zono_jax.interval_loss(f, x, label, 0.1, warm_up=0.5)

        return jax.vmap(of_one)(keys, xs, labels).mean()

    return jax.grad(loss), (jax.eval_shape(build), keys(8), *labelled(8, (16,)))


def hdc(**options: str) -> Any:
    return jax.eval_shape(lambda: hdc_jax.init(jax.random.key(0), MNIST, 10, **options))


def levels(count: int) -> Any:
    return shaped(count, *MNIST, dtype=np.uint8)


@entry("HDC init, fit: 60,000 images, 10,000 dimensions")
def _() -> Program:
    def train(key: jax.Array, xs: jax.Array, labels: jax.Array) -> Any:
        return hdc_jax.fit(hdc_jax.init(key[0], MNIST, 10), xs, labels, epochs=2)

    return train, (keys(1), levels(60_000), shaped(60_000, dtype=np.int32))


@entry("HDC encode, predict, similarities, algebra: 4,096 images")
def _() -> Program:
    def classify(model: Any, x: jax.Array) -> Any:
        vector = hdc_jax.encode(model, x)
        parts = jnp.stack([vector, hdc_jax.bind(vector, model.ties), hdc_jax.permute(vector)])
        answers = hdc_jax.predict(model, x), hdc_jax.similarities(model, x)
        return hdc_jax.bundle(parts), answers, hdc_jax.as_classifier(model)(x / 255)

    return over(classify, hdc(), levels(SEEDS))


@entry("fuzz: HDC model, 4,096 seeds")
def _() -> Program:
    return over(lambda m, key, x: hdc_jax.fuzz(key, m, x), hdc(), keys(SEEDS), levels(SEEDS))


@entry("fuzz, mixed: 784×256×10, 4,096 seeds")
def _() -> Program:
    def fuzz(weights: Any, key: jax.Array, x: jax.Array) -> Any:
        return hdc_jax.fuzz(key, lambda x: dense(weights, x.ravel()), x, strategy="mixed")

    return over(fuzz, layers(784, 256, 10), keys(SEEDS), levels(SEEDS))


@entry("HDC certify: 128 images")
def _() -> Program:
    return over(functools.partial(hdc_jax.certify, linf=2, l0=20), hdc(values="level"), levels(128))


@entry("HDC falsify, shrink: projection encoder, 128 images")
def _() -> Program:
    def examine(model: Any, key: jax.Array, x: jax.Array) -> Any:
        return hdc_jax.shrink(model, x, hdc_jax.falsify(key, model, x, linf=2).adversarial)

    return over(examine, hdc(encoder="projection"), keys(128), levels(128))


@entry("fuzz, auto and natural: 784×256×10, 128 seeds")
def _() -> Program:
    def fuzz(weights: Any, key: jax.Array, x: jax.Array) -> Any:
        search = functools.partial(hdc_jax.fuzz, key, lambda x: dense(weights, x.ravel()), x)
        walks = [search(strategy="auto", norm=norm) for norm in ("linf", "l2", "l0")]
        return walks, search(strategy="natural", shrink=True)

    return over(fuzz, layers(784, 256, 10), keys(128), levels(128))


@entry("fuzz, features: 12×256×10, 128 rows")
def _() -> Program:
    features = hdc_jax.Features.from_data(np.tile(np.eye(4), (5, 3)) * np.repeat([1, 2, 0.5], 4))

    def fuzz(weights: Any, key: jax.Array, x: jax.Array) -> Any:
        return hdc_jax.fuzz(key, lambda x: dense(weights, x), x, features=features)

    return over(fuzz, layers(12, 256, 10), keys(128), shaped(128, 12))


@entry("HDC n-grams: harden, fuzz and certify 128 texts")
def _() -> Program:
    def examine(key: jax.Array, xs: jax.Array, labels: jax.Array) -> Any:
        model = hdc_jax.init(key[0], (256,), 21, encoder="ngram", levels=27)
        model = hdc_jax.harden(key[0], hdc_jax.fit(model, xs, labels), xs, labels, l0=1)
        typos = jax.vmap(lambda k, x: hdc_jax.fuzz(k, model, x, strategy="auto", norm="l0"))
        return typos(key, xs), jax.vmap(lambda x: hdc_jax.certify(model, x, l0=1))(xs)

    return examine, (keys(128), shaped(128, 256, dtype=np.int32), shaped(128, dtype=np.int32))


def training_state() -> tuple[Any, Any]:
    architecture, config = mimicry_jax.preset("paper", CIFAR, 10)
    return jax.eval_shape(lambda: mimicry_jax.train_init(jax.random.key(0), architecture)), config


@entry("search, measures: 20M-parameter generator, ConvSmall, 256 searches")
def _() -> Program:
    searches, arguments = over(
        lambda models, key, origin: mimicry_jax.search(key, *models, origin),
        (training_state()[0].average, network(zono_jax.ConvSmall, CIFAR)),
        keys(256),
        shaped(256, dtype=np.int32),
    )

    def search(*arguments: Any) -> Any:
        results = searches(*arguments)
        return results, mimicry_jax.measures(results)

    return search, arguments


@entry("search_near: diffusion model of 36M parameters, ConvSmall, 32 photos")
def _() -> Program:
    config = mimicry_jax.DiffusionConfig(
        shape=CIFAR, channels=(128, 256, 256, 256), down_attention=(1,), up_attention=(1,)
    )
    generator = jax.eval_shape(lambda: mimicry_jax.Diffusion(config, rngs=nnx.Rngs(0)))
    return over(
        lambda models, key, photo: mimicry_jax.search_near(key, *models, photo),
        (generator, network(zono_jax.ConvSmall, CIFAR)),
        keys(32),
        shaped(32, *CIFAR),
    )


@entry("StyleGAN3 synthesis: StyleGAN-XL of 165M parameters, 2 images of 256×256")
def _() -> Program:
    sizes = runpy.run_path(str(Path(__file__).parents[1] / "benchmarks" / "mimicry_xl_config.py"))
    config = sizes["imagenet256"]()
    generator = jax.eval_shape(lambda: mimicry_jax.StyleGAN3(config, rngs=nnx.Rngs(0)))

    def synthesize(generator: Any, w: jax.Array) -> jax.Array:
        with jax.default_matmul_precision("highest"):
            return generator.synthesize(w)

    return over(synthesize, generator, shaped(2, generator.num_ws, config.w_dim))


@entry("train_step, regularised: 20M-parameter generator, 64 images")
def _() -> Program:
    state, config = training_state()
    step = functools.partial(mimicry_jax.train_step, config=config, regularize=True)
    return step, (state, *labelled(64, CIFAR))


@entry("frechet_distance: 2,000 rows of 10")
def _() -> Program:
    return mimicry_jax.frechet_distance, (shaped(2000, 10), shaped(2000, 10))
