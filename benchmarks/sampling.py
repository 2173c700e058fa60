"""How many samples `--method smooth` takes to decide a radius, beside Cohen's fixed 100,000.

    python benchmarks/sampling.py [--first 500] [--sigma 0.5]

The network has one hidden layer, and is trained here on noisy MNIST. Cohen's CERTIFY is written
from the paper, in NumPy and SciPy. Times include compiling.
"""

import argparse
import time

import jax
import numpy as np
import optax
from scipy import stats

import brink_jax
from brink_jax import _bundled

SAMPLES, SELECTING, ALPHA = 100_000, 100, 0.001


def network(weights: list[jax.Array], x: jax.Array) -> jax.Array:
    return jax.nn.relu(x.ravel() @ weights[0] + weights[1]) @ weights[2]


def trained(sigma: float) -> list[np.ndarray]:
    data, rng = brink_jax.load_dataset(_bundled.MNIST_TRAIN), np.random.default_rng(0)
    weights = [rng.normal(0, 0.03, shape).astype("f") for shape in ((784, 128), 128, (128, 10))]
    optimiser = optax.adam(optax.cosine_decay_schedule(2e-3, 1500))

    @jax.jit
    def step(
        weights: list[jax.Array], state: optax.OptState, xs: jax.Array, ys: jax.Array
    ) -> tuple:
        def loss(weights: list[jax.Array]) -> jax.Array:
            logits = jax.vmap(network, (None, 0))(weights, xs)
            return optax.softmax_cross_entropy_with_integer_labels(logits, ys).mean()

        updates, state = optimiser.update(jax.grad(loss)(weights), state)
        return optax.apply_updates(weights, updates), state

    state = optimiser.init(weights)
    for rows in rng.integers(len(data), size=(1500, 64)):
        noise = sigma * rng.standard_normal((64, 28, 28, 1), "f")
        weights, state = step(weights, state, data.x[rows] / np.float32(255) + noise, data.y[rows])
    return jax.device_get(weights)


def cohen(weights: list[np.ndarray], xs: np.ndarray, ys: np.ndarray, sigma: float) -> np.ndarray:
    """Each input's radius, or -1. They share their noise, which changes no one input's odds."""
    rng, (first, bias, last) = np.random.default_rng(1), weights
    parts = [rng.standard_normal((SELECTING, 784), "f") @ first for _ in range(SAMPLES // 100 + 1)]
    noise, radii = sigma * np.concatenate(parts), []
    for x, y in zip(xs.reshape(len(xs), -1), ys, strict=True):
        votes = (np.maximum(noise + (x @ first + bias), 0) @ last).argmax(1)
        chosen = np.bincount(votes[:SELECTING]).argmax()
        count = np.sum(votes[SELECTING:] == chosen)
        share = stats.beta.ppf(ALPHA, count, SAMPLES - count + 1)
        radii.append(sigma * stats.norm.ppf(share) if chosen == y and share > 0.5 else -1)
    return np.array(radii)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--first", type=int, default=500)
    parser.add_argument("--sigma", type=float, default=0.5)
    args = parser.parse_args()
    data, weights = (
        brink_jax.load_dataset(_bundled.MNIST_TEST).first(args.first),
        trained(args.sigma),
    )
    xs = data.x / np.float32(255)
    radii, model = cohen(weights, xs, data.y, args.sigma), jax.tree_util.Partial(network, weights)
    print("| Radius | Cohen's count | Ours | Samples an input | CPU ms an input |")
    for eps in args.sigma * np.array([0.5, 1, 2, 3]):
        start = time.process_time()
        summary = brink_jax.certify(model, data, method="smooth", eps=eps, sigma=args.sigma).summary
        each = 1000 * (time.process_time() - start) / len(data)
        counts = f"{np.sum(radii >= eps)} | {summary['likely']}"
        print(f"| {eps:g} | {counts} | {summary['samples'] / len(data):,.0f} | {each:.0f} |")


if __name__ == "__main__":
    main()
