"""N-gram models of 21 languages and of EMG gestures: accuracy, and certificates for text.

python benchmarks/hdtest_sequences.py [--certified N]
"""

import argparse
import tempfile
from pathlib import Path

import numpy as np
from hdtest_accuracy import SHARED

import brink_jax
from brink_jax._commands.certify import hdc as certify_hdc
from brink_jax._commands.train import hdc as train_hdc
from brink_jax._formats.data import Dataset

WINDOWS = (32, 128, 256)


def emg_splits() -> tuple[Dataset, Dataset]:
    """The first quarter of each gesture's samples, as its authors train on, and the rest."""
    arrays = np.load(SHARED / "emg_subject5.npz")
    x, y = arrays["x"].astype(np.float32), arrays["y"].astype(np.int32)
    is_early = np.zeros(len(y), bool)
    for gesture in np.unique(y):
        rows = np.flatnonzero(y == gesture)
        is_early[rows[: len(rows) // 4]] = True
    return Dataset(x[is_early], y[is_early]), Dataset(x[~is_early], y[~is_early])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--certified", type=int, default=105, help="evenly spaced test sentences")
    count = parser.parse_args().certified
    with tempfile.TemporaryDirectory() as folder:
        path, (train, test) = Path(folder, "model"), emg_splits()
        for window in WINDOWS:
            plan = train_hdc.Plan(window=window)
            outcome = train_hdc.run(train, "EMG", path, plan, (test, "EMG"))
            print(f"EMG, windows of {window}:", outcome.headline, flush=True)
        train, test = (
            brink_jax.load_dataset(SHARED / f"languages_{split}.csv.gz")
            for split in ("train", "test")
        )
        outcome = train_hdc.run(train, "languages", path, train_hdc.Plan(), (test, "languages"))
        print("Languages:", outcome.headline, flush=True)
        every = slice(0, len(test), len(test) // count)
        some = Dataset(test.x[every], test.y[every], classes=test.classes)
        for k in (1, 3):
            outcome = certify_hdc.run(brink_jax.load_model(path), some, "languages", eps=None, l0=k)
            print(outcome.headline, flush=True)


if __name__ == "__main__":
    main()
