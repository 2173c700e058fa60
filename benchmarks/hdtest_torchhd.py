"""Trains a model in Torchhd, imports it, and compares predictions on 1,000 MNIST images.

    python benchmarks/hdtest_torchhd.py PYTHON

PYTHON is an interpreter that has torch and torch-hd, which Brink's own environment does not need.
It runs this file too, for the training.
"""

import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np

DIM, TRAINING, COMPARED = 10_000, 500, 1000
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


def main(python: str) -> None:
    import jax
    from hdtest_accuracy import SHARED, idx_splits

    import hdc_jax
    from brink_jax._commands.convert_hdc import convert

    train, test = idx_splits(SHARED / "mnist", "mnist")
    train, test = train.first(TRAINING), test.first(COMPARED)
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        np.savez(folder / "data.npz", x=np.concatenate([train.x, test.x]), y=train.y)
        subprocess.run([python, __file__, "--train", name], check=True)
        for kind, levels, _ in MODELS:
            model = convert(folder / f"{kind}.npz")
            ours = jax.vmap(hdc_jax.predict, (None, 0))(model.for_pixels(), test.x)
            same = int(np.sum(ours == np.load(folder / f"{kind}.npy")))
            print(
                f"{kind} values, {levels} levels, {model.fidelity} classes: {same} of {COMPARED} "
                f"predictions equal Torchhd's; accuracy {np.mean(ours == test.y):.1%}"
            )


if __name__ == "__main__":
    if len(sys.argv) == 3 and sys.argv[1] == "--train":
        train_in_torchhd(Path(sys.argv[2]))
    elif len(sys.argv) == 2:
        main(sys.argv[1])
    else:
        sys.exit(__doc__)
