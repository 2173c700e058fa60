"""How near to their photos, and to the boundary, `brink boundary --near` gets.

python benchmarks/mimicry_near.py MODEL DATA [--generator G] [--mean M,M,M --std S,S,S]
"""

import argparse
import time
from pathlib import Path

import numpy as np
from PIL import Image

import brink_jax


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model")
    parser.add_argument("near", metavar="data")
    for flag in ("--generator", "--mean", "--std", "--class-names", "--out"):
        parser.add_argument(flag)
    parser.add_argument("--first", type=int, default=20)
    parser.add_argument("--sheet", type=Path, help="a PNG of all photos over their results")
    options = vars(parser.parse_args())
    model, sheet = options.pop("model"), options.pop("sheet")

    start = time.process_time()
    results = brink_jax.boundary(model, max_queries=60, **options)
    seconds, arrays = time.process_time() - start, results.arrays

    data = brink_jax.load_dataset(options["near"])
    photos, shares = data.x / np.float32(255), []
    for row, image in zip(arrays["index"], arrays["image"], strict=True):
        others = photos[data.y != data.y[row]] - photos[row]
        nearest = np.linalg.norm(others.reshape(len(others), -1), axis=1).min()
        shares.append(np.linalg.norm(image - photos[row]) / nearest)
    print(
        f"found {arrays['found'].sum()} of {len(shares)}; "
        f"median boundary distance {np.median(arrays['distance']):.2g}; "
        f"median distance from the photo {np.median(shares):.2f} of that to the nearest photo of "
        f"another class, among {len(data)}; {seconds:.0f} CPU seconds"
    )
    if sheet:
        pairs = np.concatenate([photos[arrays["index"]], arrays["image"]], 1)
        pairs = np.pad(pairs, ((0, -len(pairs) % 10), (0, 4), (0, 1), (0, 0)), constant_values=1)
        grid = np.vstack([np.hstack(row) for row in pairs.reshape(-1, 10, *pairs.shape[1:])])
        pixels = np.rint(255 * grid).astype(np.uint8).repeat(3, 0).repeat(3, 1)
        Image.fromarray(pixels.squeeze()).save(sheet)


if __name__ == "__main__":
    main()
