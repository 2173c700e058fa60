"""A short `brink boundary` at the paper's sizes: the 20M generator against a WideResNet-50-2.

    python benchmarks/mimicry_paper_size.py

The weights are random, so the two models share no classes. To give two classes seeds, the
classifier's last layer splits the generator's images at their median.
"""

import subprocess
import sys
import tempfile
from pathlib import Path

import jax
import numpy as np
import onnx
from flax import nnx
from onnx import helper, numpy_helper

import brink_jax
import mimicry_jax

SOURCE = np.random.default_rng(0)


class Graph:
    """An ONNX graph under construction."""

    def __init__(self, side: int = 32) -> None:
        self.side = side
        self.nodes: list[onnx.NodeProto] = []
        self.weights: list[onnx.TensorProto] = []

    def add(self, operator: str, *inputs: str | np.ndarray, **attributes: object) -> str:
        names = [x if isinstance(x, str) else self._weight(x) for x in inputs]
        self.nodes.append(helper.make_node(operator, names, [f"n{len(self.nodes)}"], **attributes))
        return self.nodes[-1].output[0]

    def _weight(self, array: np.ndarray) -> str:
        self.weights.append(numpy_helper.from_array(array.astype("f"), f"w{len(self.weights)}"))
        return self.weights[-1].name

    def conv(self, x: str, inputs: int, outputs: int, size: int, stride: int = 1) -> str:
        kernel = SOURCE.standard_normal((outputs, inputs, size, size), "f") / (size * inputs**0.5)
        x = self.add("Conv", x, kernel, strides=[stride] * 2, pads=[size // 2] * 4)
        ones = np.ones(outputs)
        return self.add("BatchNormalization", x, ones, 0 * ones, 0 * ones, ones)

    def save(self, path: Path, width: int) -> None:
        x = helper.make_tensor_value_info(
            "x", onnx.TensorProto.FLOAT, ["n", 3, self.side, self.side]
        )
        y = helper.make_tensor_value_info(
            self.nodes[-1].output[0], x.type.tensor_type.elem_type, ["n", width]
        )
        graph = helper.make_graph(self.nodes, "wide_resnet50_2", [x], [y], self.weights)
        onnx.save(
            helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8),
            path,
        )


def wide_resnet_features(graph: Graph) -> str:
    x = graph.add("Relu", graph.conv("x", 3, 64, 7, 2))
    x, inputs = graph.add("MaxPool", x, kernel_shape=[3, 3], strides=[2, 2], pads=[1] * 4), 64
    for stage, blocks in enumerate((3, 4, 6, 3)):
        width, outputs = 128 << stage, 256 << stage
        for block in range(blocks):
            stride = 2 if stage and not block else 1
            y = graph.add("Relu", graph.conv(x, inputs, width, 1))
            y = graph.add("Relu", graph.conv(y, width, width, 3, stride))
            skip = x if block else graph.conv(x, inputs, outputs, 1, stride)
            x = graph.add("Relu", graph.add("Add", graph.conv(y, width, outputs, 1), skip))
            inputs = outputs
    return graph.add("Flatten", graph.add("GlobalAveragePool", x))


def main(folder: Path) -> None:
    config, _ = mimicry_jax.preset("paper", (32, 32, 3), 10)
    generator = jax.jit(lambda: mimicry_jax.Generator(config, rngs=nnx.Rngs(0)))()
    brink_jax.save_model(folder / "generator.safetensors", generator)
    draw = jax.vmap(lambda g, z, c: mimicry_jax.to_pixels(g(z, c)), (None, 0, 0))
    images = jax.jit(draw)(generator, SOURCE.standard_normal((16, 512), "f"), np.arange(16) % 2)

    graph, network = Graph(), folder / "classifier.onnx"
    features = wide_resnet_features(graph)
    graph.save(network, 2048)
    embed = jax.jit(jax.vmap(lambda f, x: f(x), (None, 0)))
    seen = np.asarray(embed(brink_jax.load_model(network), np.moveaxis(images, 3, 1)))
    head, bias = np.zeros((2048, 10)), np.full(10, -10.0)
    head[:, 0] = SOURCE.standard_normal(2048)
    head *= 3 / (seen @ head[:, 0]).std()
    bias[:2] = -np.median(seen @ head[:, 0]), 0
    graph.add("Gemm", features, head, bias)
    graph.save(network, 10)

    count = sum(leaf.size for leaf in jax.tree.leaves(nnx.state(generator, nnx.Param)))
    print(f"Generator: {count:,} parameters. Classifier: {network.stat().st_size / 1e6:.0f} MB.")
    flags = ["--classes=0,1", "--per-class=1", "--max-queries=40", f"--out={folder / 'found'}"]
    command = ["boundary", network, "--generator", folder / "generator.safetensors", *flags]
    subprocess.run([sys.executable, "-m", "brink_jax", *command], check=True)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(scratch))
