"""A few queries of `brink boundary` at ImageNet's size: StyleGAN-XL against a WideResNet-50-2.

    python benchmarks/mimicry_xl_size.py

The weights are random, so the two models share no classes. With `--psi 0` each class has one seed,
and the classifier's last layer is set to tell those of two classes apart.
"""

import subprocess
import sys
import tempfile
from pathlib import Path

import jax
import numpy as np
from flax import nnx
from mimicry_paper_size import SOURCE, Graph, wide_resnet_features
from mimicry_xl_config import imagenet256

import brink_jax
import mimicry_jax

SIDE = 224


def random_generator() -> mimicry_jax.StyleGAN3:
    shapes = nnx.eval_shape(lambda: mimicry_jax.StyleGAN3(imagenet256(), rngs=nnx.Rngs(0)))

    def array(path: tuple[object, ...], like: jax.ShapeDtypeStruct) -> np.ndarray:
        name = jax.tree_util.keystr(path)
        if "filter" in name or "magnitude" in name:
            return np.full(like.shape, 1 / like.size, "f")
        return SOURCE.standard_normal(like.shape, "f")

    return jax.tree.map_with_path(array, shapes)


def main(folder: Path) -> None:
    generator, stored = random_generator(), folder / "generator.safetensors"
    brink_jax.save_model(stored, generator)
    count = sum(leaf.size for leaf in jax.tree.leaves(nnx.state(generator, nnx.Param)))
    print(f"Generator: {count:,} parameters, {generator.num_ws} styles.", flush=True)

    @jax.jit
    def seed(generator: mimicry_jax.StyleGAN3, label: int) -> jax.Array:
        drawn = generator(np.ones(generator.z_dim), label, psi=0)
        return mimicry_jax.to_pixels(drawn, shape=(SIDE, SIDE, 3)).transpose(2, 0, 1)

    graph, network = Graph(SIDE), folder / "classifier.onnx"
    features = wide_resnet_features(graph)
    graph.save(network, 2048)
    embed, model = jax.jit(lambda f, x: f(x)), brink_jax.load_model(network)
    a, b = (np.asarray(embed(model, seed(generator, label))) for label in (0, 1))
    head, bias = np.zeros((2048, 1000)), np.full(1000, -20.0)
    head[:, 0] = 10 * (a - b) / np.sum((a - b) ** 2)
    bias[:2] = -(a + b) / 2 @ head[:, 0], 0
    graph.add("Gemm", features, head, bias)
    graph.save(network, 1000)

    flags = ["--classes=0,1", "--target=1", "--psi=0", "--per-class=1", "--max-queries=4"]
    command = ["boundary", network, "--generator", stored, *flags, f"--out={folder / 'found'}"]
    subprocess.run([sys.executable, "-m", "brink_jax", *command], check=True)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(scratch))
