"""Other ways to search between two seeds.

Each baseline asks an `Oracle`, which remembers the best 8-bit image that it was ever shown.
"""

import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax
from flax import nnx

import mimicry_jax

POPULATION = 100
BISECTION_STEPS = 20


class Oracle:
    """The classifier, as the search for one candidate sees it."""

    def __init__(self, generator: Any, classifier: Any, seeds: Any, budgets: list[int]) -> None:
        self.generator, self.classifier, self.seeds = generator, classifier, seeds
        self.origin, self.styles, self.budgets = int(seeds.origin), len(seeds.kappa), budgets
        self.queries = 0
        self.best = seeds._replace(distance=np.float32(np.inf))
        self.best_at: dict[int, Any] = {}

    @property
    def spent(self) -> bool:
        return self.queries >= max(self.budgets)

    def mix(self, kappas: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The origin's probability and its strongest rival's, for each row of κ."""
        return self.show(_draw(self.generator, self.seeds.styles, kappas.astype(np.float32)))

    def show(self, images: jax.Array) -> tuple[np.ndarray, np.ndarray]:
        """The same for images on the 8-bit grid."""
        answers = _judge(self.classifier, images, self.origin)
        probabilities, targets, distances = map(np.asarray, answers)
        for i, p in enumerate(probabilities):
            self.queries += 1
            if distances[i] < self.best.distance:
                escaped = (p > p[self.origin]).sum() > 1
                self.best = self.best._replace(
                    image=np.asarray(images)[i],
                    probabilities=p,
                    target=targets[i],
                    distance=distances[i],
                    found=~escaped,
                    status=mimicry_jax.Status.ESCAPED if escaped else mimicry_jax.Status.FOUND,
                )
            if self.queries in self.budgets:
                self.best_at[self.queries] = self.result()
        return probabilities[:, self.origin], probabilities[np.arange(len(targets)), targets]

    def result(self) -> Any:
        return self.best._replace(queries=self.queries)


@jax.jit
def _draw(generator: Any, styles: jax.Array, kappas: jax.Array) -> jax.Array:
    w = kappas[..., None] * styles[0] + (1 - kappas[..., None]) * styles[1]
    return jax.vmap(lambda w: mimicry_jax.to_pixels(generator.synthesize(w)))(w)


@jax.jit
@functools.partial(jax.vmap, in_axes=(None, 0, None))
def _judge(classifier: Any, image: jax.Array, origin: jax.Array) -> tuple[jax.Array, ...]:
    p = jax.nn.softmax(classifier(image))
    target = p.at[origin].set(-1).argmax()
    return p, target, mimicry_jax.boundary_distance(p, origin, target)


def random_search(oracle: Oracle, source: np.random.Generator) -> None:
    while not oracle.spent:
        oracle.mix(source.random((POPULATION, oracle.styles)))


def random_paths(oracle: Oracle, source: np.random.Generator) -> None:
    """Bisection on the straight path, then on curves κ = t^a, with a random a for each style."""
    _bisect(oracle, np.ones(oracle.styles))
    while not oracle.spent:
        _bisect(oracle, np.exp(1.5 * source.standard_normal(oracle.styles)), steps=14)


def _bisect(oracle: Oracle, powers: np.ndarray, steps: int = BISECTION_STEPS) -> None:
    low, high = 0.0, 1.0
    for _ in range(steps):
        middle = (low + high) / 2
        ours, theirs = oracle.mix(middle ** powers[None])
        low, high = (low, middle) if ours[0] > theirs[0] else (middle, high)


def age_moea2(oracle: Oracle, source: np.random.Generator) -> None:
    """pymoo's AGE-MOEA-2 with the paper's settings and both of its objectives."""
    from pymoo.algorithms.moo.age2 import AGEMOEA2
    from pymoo.core.problem import Problem
    from pymoo.operators.sampling.lhs import LHS

    algorithm = AGEMOEA2(pop_size=POPULATION, sampling=LHS())
    problem = Problem(n_var=oracle.styles, n_obj=2, xl=0.0, xu=1.0)
    algorithm.setup(problem, seed=int(source.integers(2**31)), termination=("n_gen", 10**6))
    while not oracle.spent:
        children = algorithm.ask()
        kappas = children.get("X")
        ours, theirs = oracle.mix(kappas)
        parents = algorithm.pop.get("X") if algorithm.is_initialized else kappas
        gaps = np.sqrt(((kappas[:, None] - parents[None]) ** 2).mean(2))
        novelty = 1 - np.where(gaps > 0, gaps, 1).min(1)
        children.set("F", np.column_stack([np.abs(ours - theirs) / (ours + theirs), novelty]))
        algorithm.tell(infills=children)


class Autoencoder(nnx.Module):
    """A small variational autoencoder of flat images."""

    def __init__(self, pixels: int, *, rngs: nnx.Rngs) -> None:
        dense = functools.partial(nnx.Linear, rngs=rngs)
        self.encode = nnx.Sequential(dense(pixels, 256), nnx.relu, dense(256, 2 * 20))
        self.decode = nnx.Sequential(dense(20, 256), nnx.relu, dense(256, pixels))


def sinvad(images: np.ndarray) -> Callable[[Oracle, np.random.Generator], None]:
    """A genetic search near the origin's seed, in a VAE that is trained here on `images`."""
    vae = _train_vae(images.reshape(len(images), -1) / np.float32(255))

    @jax.jit
    def decode(z: jax.Array) -> jax.Array:
        drawn = 2 * jax.nn.sigmoid(vae.decode(z)).reshape(-1, *images.shape[1:]) - 1
        return jax.vmap(mimicry_jax.to_pixels)(drawn)

    def search(oracle: Oracle, source: np.random.Generator) -> None:
        size, spread = 25, 0.7
        start = np.split(np.asarray(vae.encode(oracle.seeds.seed_images[0].ravel())), 2)[0]
        children = start + spread * source.standard_normal((size, len(start)))
        parents, fitness = children[:0], np.zeros(0)
        while not oracle.spent:
            ours, theirs = oracle.show(decode(children.astype(np.float32)))
            score = np.hypot(ours - 0.5, theirs - 0.5)
            if score.min() >= fitness.min(initial=np.inf):
                spread = max(0.7 * spread, 1e-3)
            fitness = np.concatenate([fitness, score])
            keep = fitness.argsort()[:10]
            parents, fitness = np.concatenate([parents, children])[keep], fitness[keep]
            mothers, fathers = parents[source.integers(len(parents), size=(2, size))]
            children = np.where(source.random(mothers.shape) < 0.5, mothers, fathers)
            children = children + spread * source.standard_normal(children.shape)

    return search


def _train_vae(x: np.ndarray, steps: int = 1000) -> Autoencoder:
    vae, adam = Autoencoder(x.shape[1], rngs=nnx.Rngs(0)), optax.adam(2e-3)

    def loss(vae: Autoencoder, batch: jax.Array, noise: jax.Array) -> jax.Array:
        mean, log_std = jnp.split(vae.encode(batch), 2, axis=1)
        logits = vae.decode(mean + jnp.exp(log_std) * noise)
        divergence = jnp.sum((mean**2 + jnp.exp(2 * log_std)) / 2 - log_std)
        return (optax.sigmoid_binary_cross_entropy(logits, batch).sum() + divergence) / len(batch)

    @jax.jit
    def update(vae: Autoencoder, state: Any, batch: jax.Array, noise: jax.Array) -> Any:
        updates, state = adam.update(jax.grad(loss)(vae, batch, noise), state)
        return optax.apply_updates(vae, updates), state

    source, state = np.random.default_rng(0), adam.init(vae)
    for _ in range(steps):
        batch = x[source.integers(len(x), size=128)]
        vae, state = update(vae, state, batch, source.standard_normal((128, 20), np.float32))
    return vae
