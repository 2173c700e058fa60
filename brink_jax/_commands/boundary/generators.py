"""The generator of `brink boundary`: a bundled one, a file, or the user's own code."""

import functools
import sys
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

import mimicry_jax

from ... import _bundled
from ..._base.blame import blame, one_line
from ..._base.errors import InputError
from ..._models.classifier import Classifier
from ..._models.imported import _import, names_object
from ..._models.load import load_model
from .adapters import from_jax, from_torch

_MNIST_SHAPES = ((28, 28, 1), (784,))
_BUNDLED = {"mnist": _bundled.GENERATOR, "cifar10": _bundled.CIFAR10_GENERATOR}


def load_generator(name: str | None, classifier: Classifier, model: str) -> tuple[Any, list[str]]:
    """The generator of that name, and any warnings. By default it is the bundled one of MNIST."""
    if name is None:
        _check_mnist(classifier, model)
    elif names_object(name):
        with blame(name):
            return _imported(_object(name))
    # A folder of that name is likelier to hold the data set.
    is_file = name is not None and (name not in _BUNDLED or Path(name).is_file())
    path = Path(str(name)) if is_file else _BUNDLED[name or "mnist"]
    if not path.exists():
        raise InputError(
            f"{path}: no such file; --generator is mnist, cifar10, FILE or module:name"
        )
    generator = load_model(path)
    if not isinstance(generator, mimicry_jax.Generator | mimicry_jax.StyleGAN3):
        raise InputError(f"{path}: holds no generator")
    return generator, []


def _check_mnist(classifier: Classifier, model: str) -> None:
    if classifier.input_shape is None:
        try:
            classifier = classifier.for_inputs(_MNIST_SHAPES[0])
        except InputError as error:
            raise InputError(f"{error}\nPass --generator, unless it takes MNIST.") from error
    if classifier.input_shape not in _MNIST_SHAPES:
        raise InputError(
            f"{model}: takes inputs of {classifier.input_shape}, and the default generator draws "
            "MNIST digits; pass --generator cifar10, or a generator of your own"
        )


def _object(source: str) -> Any:
    where, _, name = source.rpartition(":")
    try:
        return functools.reduce(getattr, name.split("."), _import(where))
    except (Exception, SystemExit) as error:  # The user's code may raise anything.
        cause = f"{type(error).__name__}: {one_line(error)}"
        raise InputError(f"importing it failed ({cause}).") from error


def _imported(thing: Any) -> tuple[Any, list[str]]:
    """The user's object in the form that the search takes, after a trial on two latents."""
    if isinstance(thing, type):
        raise InputError("it is a class. Name a generator that has been built.")
    z_dim = getattr(thing, "z_dim", None)
    n_classes = getattr(thing, "n_classes", getattr(thing, "c_dim", 0))
    if not all(isinstance(n, int | np.integer) for n in (z_dim, n_classes)):
        raise InputError(
            "a generator needs the attribute z_dim, the size of its latent, and if it is "
            "conditional n_classes, both as whole numbers."
        )
    sizes, torch = (int(z_dim or 0), int(n_classes)), sys.modules.get("torch")
    try:
        is_torch = torch is not None and isinstance(thing, torch.nn.Module)
        generator = (from_torch if is_torch else from_jax)(thing, *sizes)
        draw = jax.jit(lambda g, z: g.synthesize(g.map(z, jnp.int32(0), psi=jnp.float32(1))))
        zs = np.random.default_rng(0).standard_normal((2, sizes[0]), np.float32)
        first, again, second = (np.asarray(draw(generator, zs[i])) for i in (0, 0, 1))
    except Exception as error:  # The user's code may raise anything.
        raise InputError(
            f"drawing an image failed ({type(error).__name__}: {one_line(error)}). "
            "The manual's page on generators has the forms that one may take."
        ) from error
    if first.ndim != 3 or first.shape[2] > 4:
        raise InputError(f"it draws {first.shape}, and not (height, width, colours).")
    both = np.stack([first, second])
    if not np.isfinite(both).all():
        raise InputError("it draws NaN or infinity.")
    warnings = []
    if both.min() >= 0 or np.abs(both).mean() > 2:
        warnings.append(
            f"The generator's first images lie in {both.min():.3g} to {both.max():.3g}, and Brink "
            "takes -1 for black and 1 for white. If it draws in 0 to 1, return 2 * image - 1."
        )
    if np.abs(first - again).max() > 1 / 255:
        warnings.append(
            "The generator draws differently each time from the same styles, which blunts the "
            "search. Saved images still replay. Make its noise constant."
        )
    return generator, warnings
