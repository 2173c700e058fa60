"""Trains models in Torchhd, imports them, and compares their predictions on 1,000 inputs.

    python benchmarks/hdtest_torchhd.py PYTHON

PYTHON is an interpreter that has torch and torch-hd, which Brink's own environment does not need.
It runs this file too, for the training.
"""

import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

import numpy as np

DIM, TRAINING, COMPARED = 10_000, 500, 1000
ALPHABET = "abcdefghijklmnopqrstuvwxyz "
#: The embedding, its levels, and whether the classes are trained to floats by OnlineHD.
MODELS = (("Random", 256, False), ("Level", 1000, True))


def train_in_torchhd(folder: Path) -> None:
    """Writes each model's arrays, as `brink convert` takes them, and its predictions."""
    import torch
    import torchhd

    torch.manual_seed(0)
    data = np.load(folder / "data.npz")
    pixels, labels = torch.from_numpy(data["x"]).flatten(1), torch.from_numpy(data["y"]).long()
    for name, levels, online in MODELS:
        positions = torchhd.embeddings.Random(784, DIM)
        values = getattr(torchhd.embeddings, name)(levels, DIM)
        inputs = pixels / 255 if name == "Level" else pixels.long()
        bound = (torchhd.bind(positions.weight, values(x)) for x in inputs)
        vectors = torch.stack([torchhd.normalize(torchhd.multiset(each)) for each in bound])
        memory = torchhd.models.Centroid(DIM, 10)
        for start in range(0, TRAINING, 10):
            batch = slice(start, start + 10)
            (memory.add_online if online else memory.add)(vectors[batch], labels[batch])
        arrays = {"positions": positions, "values": values, "classes": memory}
        arrays = {key: module.weight.numpy() for key, module in arrays.items()}
        np.savez(folder / f"{name}.npz", **arrays, shape=(28, 28))
        np.save(folder / f"{name}.npy", memory(vectors[TRAINING:]).argmax(1).numpy())


def train_others_in_torchhd(folder: Path) -> None:
    """Likewise, for a projection of images, and n-grams of text and of signals."""
    import torch
    import torchhd

    data = np.load(folder / "data.npz")
    projection = torchhd.embeddings.Projection(784, DIM)
    symbols, channels = (torchhd.embeddings.Random(count, DIM) for count in (len(ALPHABET), 4))
    levels = torchhd.embeddings.Level(21, DIM, high=20)
    models = {
        "projection": (
            lambda x: projection(x.flatten() / 255),
            {"positions": projection.weight.T, "values": np.arange(256), "shape": (28, 28)},
        ),
        "text": (
            lambda x: torchhd.ngrams(symbols(x[x >= 0].long()), n=3),
            {"values": symbols.weight, "shape": (1,), "n": 3, "alphabet": ALPHABET},
        ),
        "signals": (
            lambda x: torchhd.ngrams(
                torchhd.normalize(torchhd.multiset(torchhd.bind(channels.weight, levels(x)))), n=4
            ),
            {
                "positions": channels.weight,
                "values": levels.weight,
                "shape": (16, 4),
                "n": 4,
                "high": 20,
            },
        ),
    }
    for name, (encode, arrays) in models.items():
        vectors = torch.stack([torchhd.normalize(encode(x)) for x in torch.from_numpy(data[name])])
        labels = torch.from_numpy(data[f"{name}_y"]).long()
        memory = torchhd.models.Centroid(DIM, int(labels.max()) + 1)
        memory.add(vectors[:TRAINING], labels[:TRAINING])
        np.savez(folder / f"{name}.npz", **arrays, classes=memory.weight)
        np.save(folder / f"{name}.npy", memory(vectors[TRAINING:]).argmax(1).numpy())


def other_data(images: Any) -> dict[str, np.ndarray]:
    """Shuffled inputs and labels for those models."""
    from hdtest_accuracy import SHARED
    from hdtest_sequences import emg_splits

    from brink_jax import load_dataset
    from brink_jax._formats.data.series import windows

    texts = load_dataset(SHARED / "languages_train.csv.gz")
    symbols = np.full((len(texts), max(map(len, texts.x))), -1, np.int32)
    for row, text in zip(symbols, texts.x, strict=True):
        row[: len(text)] = [ALPHABET.index(character) for character in text]
    signals, arrays = windows(emg_splits()[1], 16, "EMG"), {}
    for name, x, y in (
        ("projection", images.x, images.y),
        ("text", symbols, texts.y),
        ("signals", signals.x, signals.y),
    ):
        rows = np.random.default_rng(0).permutation(len(x))[: TRAINING + COMPARED]
        arrays |= {name: x[rows], f"{name}_y": y[rows]}
    return arrays


def main(python: str) -> None:
    import jax
    from hdtest_accuracy import SHARED, idx_splits

    import hdc_jax
    from brink_jax._commands.convert.hdc import convert

    train, test = idx_splits(SHARED / "mnist", "mnist")
    others = other_data(train)
    train, test = train.first(TRAINING), test.first(COMPARED)
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        np.savez(folder / "data.npz", x=np.concatenate([train.x, test.x]), y=train.y, **others)
        subprocess.run([python, __file__, "--train", name], check=True)
        for kind, levels, _ in MODELS:
            model = convert(folder / f"{kind}.npz")
            ours = jax.vmap(hdc_jax.predict, (None, 0))(model.for_pixels(), test.x)
            same = int(np.sum(ours == np.load(folder / f"{kind}.npy")))
            print(
                f"{kind} values, {levels} levels, {model.fidelity} classes: {same} of {COMPARED} "
                f"predictions equal Torchhd's; accuracy {np.mean(ours == test.y):.1%}"
            )
        for kind in ("projection", "text", "signals"):
            model = convert(folder / f"{kind}.npz")
            ours = jax.vmap(hdc_jax.predict, (None, 0))(model, others[kind][TRAINING:])
            same = int(np.sum(ours == np.load(folder / f"{kind}.npy")))
            print(f"{kind}: {same} of {COMPARED} predictions equal Torchhd's")


if __name__ == "__main__":
    if len(sys.argv) == 3 and sys.argv[1] == "--train":
        train_in_torchhd(Path(sys.argv[2]))
        train_others_in_torchhd(Path(sys.argv[2]))
    elif len(sys.argv) == 2:
        main(sys.argv[1])
    else:
        sys.exit(__doc__)
