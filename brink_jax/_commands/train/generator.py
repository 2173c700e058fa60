"""`brink train generator`."""

import dataclasses
import functools
import hashlib
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx
from tqdm import tqdm

import mimicry_jax

from ..._base.atomic import write_bytes
from ..._base.blame import refusals
from ..._base.errors import InputError
from ..._formats.data import Dataset
from ..._formats.store import save_model
from ..._results import Outcome
from ..._results.outcome import show
from ..._results.pictures import sheet, to_png
from ..._runner import Runner, Step, in_steps, progress
from .batches import on_rows
from .checkpoint import load_checkpoint, save_checkpoint

_SHEET = (10, 16)
_WATCHED = 2000
#: A guide sees each image some 32 times, in batches of 128, but for this many steps at most.
_GUIDE_STEPS = 1500


@dataclasses.dataclass(frozen=True)
class Plan:
    """The choices that a resumed run has to share with its checkpoint."""

    preset: str
    batch_size: int
    augment: bool
    seed: int


def run(
    dataset: Dataset,
    data: str,
    out: Path,
    plan: Plan,
    *,
    steps: int,
    every: int,
    critic: Any,
    mixed_precision: bool = False,
) -> Outcome:
    """Train to step `steps`, from the last checkpoint if there is one, and store the average."""
    images, labels, n_classes = _training_set(dataset, data)
    with refusals("--preset: "):
        architecture, config = mimicry_jax.preset(plan.preset, images.shape[1:], n_classes)
        is_guided = plan.preset == "guided"
        guide = mimicry_jax.Guide(architecture, rngs=nnx.Rngs(plan.seed)) if is_guided else None
    config = dataclasses.replace(config, mixed_precision=mixed_precision)
    if not plan.augment:
        config = dataclasses.replace(config, augment_target=None)

    runner = Runner()
    folder = out.with_name(out.name + ".training")
    checkpoint = folder / "checkpoint.safetensors"
    digest = hashlib.sha256(repr(images.shape).encode() + images.tobytes() + labels.tobytes())
    settings = {**dataclasses.asdict(plan), "data set": digest.hexdigest()}
    init = functools.partial(mimicry_jax.train_init, architecture=architecture)
    key = jax.random.key(plan.seed)

    if checkpoint.exists():
        arrays, history = load_checkpoint(checkpoint, settings)
        state = jax.eval_shape(init, key, guide=guide).with_arrays(arrays)
        if state.step > steps:
            raise InputError(f"{checkpoint}: is at step {state.step}, past --steps {steps}")
    else:
        guide = guide and _taught(guide, key, images, labels)
        state, history = runner.jit(lambda key, guide: init(key, guide=guide))(key, guide), []
        if guide:
            save_checkpoint(checkpoint, state.arrays(), settings, history)

    def train(state: Any, xs: jax.Array, ys: jax.Array, regularize: bool) -> Any:
        return mimicry_jax.train_step(state, xs, ys, config=config, regularize=regularize)

    train_on, devices = on_rows(train, images, labels, plan.batch_size)
    measure = _watcher(runner, critic, images, labels, n_classes)

    def advance(state: Any, number: int) -> Any:
        draws = np.random.default_rng([plan.seed, number])
        regularize = number % config.interval == 0 and bool(config.r1_gamma or config.path_weight)
        return train_on(state, draws.integers(len(images), size=plan.batch_size), regularize)

    def is_watched(number: int) -> bool:
        return number % every == 0 or number == steps

    def save(step: Step) -> None:
        number, state, losses = step
        if losses and is_watched(number) and number not in (each["step"] for each in history):
            samples, quality = measure(jax.device_get(state.average))
            history.append({"step": number, **losses, "augment_p": state.augment_p} | quality)
            write_bytes(folder / f"samples-{number:07}.png", to_png(samples))
            tqdm.write(show(history[-1]), file=sys.stderr)
        save_checkpoint(checkpoint, state.arrays(), settings, history)

    try:
        first = Step(int(state.step), state, {})
        state = in_steps(runner, advance, first, steps, save, stops_at=is_watched)
    except FloatingPointError as error:
        raise InputError(f"{data}: {error}; try another --seed") from error

    last = history[-1] if history else {"step": steps}
    save_model(out, state.average)
    return Outcome(
        f"Trained a generator on {steps * plan.batch_size:,} images; its samples are in {folder}.",
        {**last, "n_classes": n_classes, "devices": devices, "history": history} | runner.timing,
    )


def _taught(
    guide: mimicry_jax.Guide, key: jax.Array, images: np.ndarray, labels: np.ndarray
) -> mimicry_jax.Guide:
    steps, taught = min(_GUIDE_STEPS, 1 + len(images) // 4), guide
    with progress(steps, "training the guide") as bar:
        for following in guide.fit(key, images, labels, steps=steps):
            jax.block_until_ready(taught)
            taught = following
            bar.update()
    return taught


def _training_set(dataset: Dataset, data: str) -> tuple[np.ndarray, np.ndarray, int]:
    images = dataset.x
    if images.ndim != 4 or images.dtype != np.uint8:
        raise InputError(f"{data}: holds features of shape {images.shape[1:]}, not images")
    if dataset.y is None:
        return images, np.zeros(len(images), np.int32), 0
    labels = dataset.y.astype(np.int32)
    return images, labels, int(labels.max()) + 1


def _watcher(
    runner: Runner, critic: Any, images: np.ndarray, labels: np.ndarray, n_classes: int
) -> Callable[[mimicry_jax.Generator], tuple[np.ndarray, dict[str, float]]]:
    """A function from a generator to a sheet with a class in each row, and its quality."""
    rows, columns = _SHEET
    draw = runner.jit(jax.vmap(lambda g, z, c: jnp.clip((g(z, c) + 1) / 2, 0, 1), (None, 0, 0)))
    features = runner.jit(jax.vmap(lambda f, x: f(x), (None, 0)))
    picks = np.random.default_rng(0).integers(len(images), size=(_WATCHED // columns, columns))
    if critic is not None:
        real = np.concatenate([features(critic, images[row] / np.float32(255)) for row in picks])

    def watch(generator: mimicry_jax.Generator) -> tuple[np.ndarray, dict[str, float]]:
        source = np.random.default_rng(0)

        def sample(classes: np.ndarray) -> jax.Array:
            z = source.standard_normal((columns, generator.z_dim), np.float32)
            return draw(generator, z, classes.astype(np.int32))

        grid = [sample(np.full(columns, row % max(n_classes, 1))) for row in range(rows)]
        quality = {}
        if critic is not None:
            fake = jnp.concatenate([features(critic, sample(labels[row])) for row in picks])
            quality["frechet_distance"] = float(mimicry_jax.frechet_distance(jnp.array(real), fake))
            if fake.shape[1] == n_classes:
                quality["class_agreement"] = float(np.mean(fake.argmax(1) == labels[picks].ravel()))
        return sheet(np.stack(grid)), quality

    return watch
