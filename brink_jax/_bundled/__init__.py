"""The data and models that come with the package. README.md here says how they were made."""

from pathlib import Path

_FOLDER = Path(__file__).parent

CLASSIFIER = _FOLDER / "classifier.safetensors"
CIFAR10_GENERATOR = _FOLDER / "cifar10_generator.safetensors"
GENERATOR = _FOLDER / "generator.safetensors"
MNIST_TRAIN = _FOLDER / "mnist_train.npz"
MNIST_TEST = _FOLDER / "mnist_test.npz"
