"""How often a classifier agrees with a generator's classes, and how varied each class is.

python benchmarks/mimicry_generator.py MODEL.onnx --sheet docs/images/generator_samples.png
"""

import argparse

import jax
import numpy as np
from PIL import Image

import brink_jax
import mimicry_jax
from brink_jax._bundled import GENERATOR
from brink_jax._results.pictures import sheet


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model")
    parser.add_argument("--generator", default=GENERATOR)
    parser.add_argument("--data", default="mnist:test", help="real images to compare with")
    parser.add_argument("--mean", type=float, nargs="+")
    parser.add_argument("--std", type=float, nargs="+")
    parser.add_argument("--sheet")
    args = parser.parse_args()
    generator = brink_jax.load_model(args.generator)
    classifier = brink_jax.load_classifier(args.model, mean=args.mean, std=args.std)
    real = brink_jax.load_dataset(args.data)

    @jax.jit
    @jax.vmap
    def sample(z: jax.Array, label: jax.Array) -> tuple[jax.Array, jax.Array]:
        image = mimicry_jax.to_pixels(generator(z, label))
        return image, classifier(image).argmax() == label

    source, rows, shares = np.random.default_rng(0), [], []
    for label in range(generator.n_classes):
        zs = source.standard_normal((20, 50, generator.z_dim), np.float32)
        images, agreed = map(
            np.concatenate, zip(*(sample(z, np.full(50, label)) for z in zs), strict=True)
        )
        variety = images.var(0).sum() / (real.x[real.y == label] / 255).var(0).sum()
        print(f"class {label}: {agreed.mean():.1%} agree; {variety:.2f} of the real pixel variance")
        rows.append(images[:24])
        shares.append(agreed.mean())
    print(f"all: {np.mean(shares):.1%} of {len(shares) * len(agreed):,} samples")
    if args.sheet:
        Image.fromarray(np.rint(255 * sheet(np.stack(rows))).astype(np.uint8).squeeze()).save(
            args.sheet
        )


if __name__ == "__main__":
    main()
