"""How near to their photos, and to the boundary, `brink boundary --near` gets in 60 queries."""

import numpy as np

import brink_jax

from ..study import Arrays, Study, table
from .subjects import CLASSIFIERS, DATA, DIFFUSION, short

SHOWN = 20
#: Data, classifier, generator, and how many of the first test images.
RUNS = (
    ("cifar10", "ResNet-20", DIFFUSION, 60),
    ("cifar10", "ResNet-20", "cifar10", 60),
    ("cifar10", "resnet_4b", DIFFUSION, 20),
    ("mnist", "mnist_convSmallRELU__Point", "mnist", 100),
    ("mnist", "bundled", "mnist", 100),
)


def near_photos(study: Study, data: str, classifier: str, generator: str, count: int) -> Arrays:
    """The command's arrays, for one of the `RUNS`."""
    (path, options), count = CLASSIFIERS[classifier], study.size(count, 500)
    options = options | {"generator": generator, "near": DATA[data][1], "first": count}
    return study.kept(
        f"near-{classifier}-{short(generator)}-{count}",
        lambda: brink_jax.boundary(path, max_queries=60, **options).arrays,
    )


def near(study: Study) -> None:
    """Print the figures of each run, and draw its first photos above their results."""
    rows = []
    for data, classifier, generator, count in RUNS:
        arrays = near_photos(study, data, classifier, generator, count)
        shares, photos = _shares(data, arrays), arrays["seed_images"][:, 0]
        for first in sorted({SHOWN, len(shares)}):
            found, distance = arrays["found"][:first].sum(), np.median(arrays["distance"][:first])
            seconds = f"{arrays['cpu_seconds']:.0f}" if first == len(shares) else ""
            cells = (f"{found} of {first}", distance, np.median(shares[:first]), seconds)
            rows.append((classifier, generator, *cells))
        strips = [x[i : i + 10] for i in range(0, SHOWN, 10) for x in (photos, arrays["image"])]
        study.save_sheet(f"near_{classifier}_{short(generator)}", np.array(strips), group=2)
    table(
        "Near photos",
        ("Classifier", "Generator", "Found", "Median distance", "Median share", "CPU seconds"),
        rows,
        "The share is the distance from the photo, over that to the nearest of another class.",
    )


def _shares(data: str, arrays: Arrays) -> np.ndarray:
    dataset = brink_jax.load_dataset(DATA[data][1])
    photos, shares = dataset.x.reshape(len(dataset), -1) / np.float32(255), []
    for row, image in zip(arrays["index"], arrays["image"], strict=True):
        gaps = np.linalg.norm(photos[dataset.y != dataset.y[row]] - photos[row], axis=1)
        shares.append(np.linalg.norm(image.ravel() - photos[row]) / gaps.min())
    return np.array(shares)
