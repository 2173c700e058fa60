"""How real the generators' images look to a network, and their boundary images."""

import functools
from typing import Any

import jax
import numpy as np
import onnx
import onnxruntime

import brink_jax
import mimicry_jax

from ..study import Study, table
from .near import RUNS, near_photos
from .subjects import CLASSIFIERS, DATA, DIFFUSION, models, short


def frechet(study: Study) -> None:
    """The Fréchet distance from 2,000 CIFAR-10 training images, in the ResNet-20's 64 features."""
    train, test = (_features(brink_jax.load_dataset(p).x / 255) for p in DATA["cifar10"][:2])
    sets = {
        f"Samples of {name}": _drawn(study, name, study.size(200, 500))
        for name in (DIFFUSION, "cifar10")
    }
    for data, classifier, generator, count in RUNS[:2]:
        arrays = near_photos(study, data, classifier, generator, count)
        sets[f"Boundary images of {generator}, near photos"] = arrays["image"]

    distance, rows = jax.jit(mimicry_jax.frechet_distance), []
    for name, images in sets.items():
        size = len(images)
        floors = [distance(test[i : i + size], train) for i in range(0, len(test) - size + 1, size)]
        floor = f"{np.mean(floors):.1f} ({min(floors):.1f} to {max(floors):.1f})"
        rows.append((name, size, f"{distance(_features(images), train):.1f}", floor))
    table(
        "Fréchet distance",
        ("Images", "How many", "Distance", "As many test images: mean (range)"),
        rows,
        """A small sample raises the distance, hence the floor. Boundary images lie between this
        network's classes by design, which raises it too. A classifier guided the training of
        `cifar10`, so a classifier's features flatter it. The paper's FID is in Inception's.""",
    )


def samples(study: Study) -> None:
    """How often a classifier agrees with a bundled generator's class, and how varied that is."""
    rows = []
    for data, (_, test, name) in DATA.items():
        images, real = _drawn(study, data, study.size(2000, 10_000)), brink_jax.load_dataset(test)
        by_class = images.reshape(-1, 10, *images.shape[1:]).swapaxes(0, 1)
        labels = models(data)[1].labels(images).reshape(-1, 10)
        variety = [
            drawn.var(0, ddof=1).sum() / (real.x[real.y == label] / 255).var(0, ddof=1).sum()
            for label, drawn in enumerate(by_class)
        ]
        agreed = f"{np.mean(labels == np.arange(10)):.1%} of {len(images):,}"
        rows.append((data, name, agreed, f"{min(variety):.2f} to {max(variety):.2f}"))
        study.save_sheet(f"samples_{data}", by_class[:, :16])
    header = ("Generator", "Classifier", "Given their class", "Pixel variance, against real images")
    table("The bundled generators", header, rows)


def _drawn(study: Study, source: str, count: int) -> np.ndarray:
    """Untruncated samples, of the classes in turn."""

    def measure() -> dict[str, Any]:
        generator = brink_jax.load_generator(source)
        latents = np.random.default_rng(0).standard_normal((count, generator.z_dim), np.float32)
        labels = np.arange(count) % 10
        draw = jax.jit(lambda g, z, label: mimicry_jax.to_pixels(g(z, label)))
        return {"image": [draw(generator, *pair) for pair in zip(latents, labels, strict=True)]}

    return study.kept(f"samples-{short(source)}-{count}", measure)["image"]


def _features(images: np.ndarray) -> np.ndarray:
    session, options = _extractor(), CLASSIFIERS["ResNet-20"][1]
    inputs = ((images - options["mean"]) / options["std"]).astype(np.float32).transpose(0, 3, 1, 2)
    name = session.get_inputs()[0].name
    return np.array([session.run(None, {name: x[None]})[-1].ravel() for x in inputs])


@functools.cache
def _extractor() -> onnxruntime.InferenceSession:
    """The ResNet-20, with the input of its last layer as a further output."""
    model = onnx.load(CLASSIFIERS["ResNet-20"][0])
    model.graph.output.append(onnx.ValueInfoProto(name=model.graph.node[-1].input[0]))
    return onnxruntime.InferenceSession(model.SerializeToString())
