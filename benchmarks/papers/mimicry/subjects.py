"""The data, generators and classifiers of the experiments."""

import functools
from typing import Any

import brink_jax
from brink_jax import _bundled

from ..study import NETS, SHARED

DIFFUSION = "hf://google/ddpm-cifar10-32"
#: By the name of the bundled generator: training images, test images, and the main classifier.
DATA = {
    "mnist": (_bundled.MNIST_TRAIN, _bundled.MNIST_TEST, "mnist_convSmallRELU__Point"),
    "cifar10": (
        SHARED / "data" / "cifar10_train_2000.npz",
        SHARED / "data" / "cifar10_test_1000.npz",
        "ResNet-20",
    ),
}
#: Each one's file, and its options.
CLASSIFIERS: dict[str, tuple[Any, dict[str, Any]]] = {
    "mnist_convSmallRELU__Point": (NETS / "mnist_convSmallRELU__Point.onnx", {}),
    "bundled": (_bundled.CLASSIFIER, {}),
    "ResNet-20": (
        SHARED / "models" / "cifar10_resnet20.onnx",
        {"mean": (0.485, 0.456, 0.406), "std": (0.229, 0.224, 0.225)},
    ),
    "resnet_4b": (
        NETS / "resnet_4b.onnx",
        {"mean": (0.4914, 0.4822, 0.4465), "std": (0.2471, 0.2435, 0.2616)},
    ),
}


def short(generator: str) -> str:
    """A generator's name, fit for a file."""
    return generator.rpartition("/")[2]


@functools.cache
def models(data: str) -> tuple[Any, Any]:
    """The bundled generator of some data, and its main classifier."""
    path, options = CLASSIFIERS[DATA[data][2]]
    return brink_jax.load_generator(data), brink_jax.load_classifier(path, **options)
