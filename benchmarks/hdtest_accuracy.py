"""Test accuracy of HDC models on MNIST, Fashion-MNIST and ISOLET.

    python benchmarks/hdtest_accuracy.py [--fashion FOLDER]

A row is what `brink train hdc DATA --test TEST` gives with that row's flags.
"""

import argparse
import tempfile
from pathlib import Path

import numpy as np

from brink_jax._commands.train import hdc as train_hdc
from brink_jax._commands.train.hdc import Plan
from brink_jax._formats.data import Dataset, load_dataset

SHARED = Path(__file__).resolve().parents[2] / "shared" / "data"
PLANS = {
    "--values random --memory bipolar": Plan(values="random", memory="bipolar"),
    "--values level": Plan(values="level"),
    "--values level --epochs 10": Plan(values="level", epochs=10),
    "--values level --epochs 10 --weighted": Plan(values="level", epochs=10, weighted=True),
    "--encoder projection --epochs 10": Plan(encoder="projection", epochs=10),
}


def idx_splits(folder: Path | None, name: str) -> tuple[Dataset, Dataset]:
    """The training and test data in a folder of IDX files, or else downloaded by name."""
    if folder is None or not folder.is_dir():
        return load_dataset(f"{name}:train"), load_dataset(f"{name}:test")
    train, test = (load_dataset(folder / f"{s}-images-idx3-ubyte.gz") for s in ("train", "t10k"))
    return train, test


def isolet_splits(path: Path) -> tuple[Dataset, Dataset]:
    """The rows are grouped by class, so every fifth is held out."""
    data = load_dataset(path)
    held = np.arange(len(data)) % 5 == 4
    return Dataset(data.x[~held], data.y[~held]), Dataset(data.x[held], data.y[held])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--fashion", type=Path, help="a folder of Fashion-MNIST's IDX files")
    fashion = parser.parse_args().fashion
    sets = {
        "MNIST": idx_splits(SHARED / "mnist", "mnist"),
        "Fashion-MNIST": idx_splits(fashion, "fashion-mnist"),
    }
    if (SHARED / "isolet_1560.npz").exists():
        sets["ISOLET"] = isolet_splits(SHARED / "isolet_1560.npz")
    else:
        print("ISOLET is left out, since it needs ../shared/data/isolet_1560.npz")
    print(f"| Flags | {' | '.join(sets)} |\n|---|{'---|' * len(sets)}")
    with tempfile.TemporaryDirectory() as folder:
        for flags, plan in PLANS.items():
            print(f"| `{flags}` |", end="", flush=True)
            for name, (train, test) in sets.items():
                outcome = train_hdc.run(train, name, Path(folder, "model"), plan, (test, name))
                print(f" {outcome.summary['test_accuracy']:.1%} |", end="", flush=True)
            print()


if __name__ == "__main__":
    main()
