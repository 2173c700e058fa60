"""The generator of `brink boundary`: a bundled one, a file, or the user's own code."""

import os
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

import mimicry_jax

from ... import _bundled
from ..._base.blame import blame, name_of, users_code
from ..._base.errors import InputError
from ..._formats.diffusers import load_diffusion
from ..._formats.hub import HUB
from ..._models.classifier import Classifier
from ..._models.imported import import_object, names_object
from ..._models.load import load_model

_MNIST_SHAPES = ((28, 28, 1), (784,))
_BUNDLED = {"mnist": _bundled.GENERATOR, "cifar10": _bundled.CIFAR10_GENERATOR}


def load_generator(source: str | os.PathLike[str]) -> Any:
    """A generator for `mimicry_jax.search`.

    Args:
        source: "mnist" or "cifar10" for a bundled one; a StyleGAN's file; or a diffusion model as
            diffusers saves it, in a folder or as `hf://OWNER/NAME`.
    """
    name = os.fspath(source)
    # A folder that has a bundled generator's name is likelier to hold the data set.
    path = _BUNDLED[name] if name in _BUNDLED and not Path(name).is_file() else Path(name)
    if name.startswith(HUB) or path.is_dir():
        return load_diffusion(name)
    if not path.exists():
        raise InputError(
            f"{path}: no such file; --generator is mnist, cifar10, FILE or module:name, or for a "
            "diffusion model a folder or hf://OWNER/NAME"
        )
    generator = load_model(path)
    if not isinstance(generator, mimicry_jax.Generator | mimicry_jax.StyleGAN3):
        raise InputError(f"{path}: holds no generator")
    return generator


def open_generator(source: Any, classifier: Classifier, model: str) -> tuple[Any, list[str]]:
    """The generator that `--generator` stands for, and any warnings. By default it is MNIST's."""
    if source is None:
        _check_mnist(classifier, model)
        return load_generator("mnist"), []
    if isinstance(source, str) and not names_object(source):
        return load_generator(source), []
    if isinstance(source, mimicry_jax.Generator | mimicry_jax.StyleGAN3 | mimicry_jax.Diffusion):
        return source, []
    with blame(name_of(source, "the generator")):
        return _imported(import_object(source) if isinstance(source, str) else source)


def _check_mnist(classifier: Classifier, model: str) -> None:
    if classifier.input_shape is None:
        try:
            classifier = classifier.for_inputs(_MNIST_SHAPES[0])
        except InputError as error:
            raise InputError(f"{error}\nPass --generator, unless it takes MNIST.") from error
    if classifier.input_shape not in _MNIST_SHAPES:
        raise InputError(
            f"{model}: takes inputs of {classifier.input_shape}, and the default generator draws "
            "MNIST digits; pass --generator, which for CIFAR-10 is hf://google/ddpm-cifar10-32"
        )


def _imported(thing: Any) -> tuple[Any, list[str]]:
    """The user's object in the form that the search takes, after a trial on two latents."""
    advice = "The manual's page on Mimicry has the forms that one may take."
    with users_code("drawing an image", advice):
        generator = mimicry_jax.as_generator(thing)
        draw = jax.jit(lambda g, z: g.synthesize(g.map(z, jnp.int32(0), psi=jnp.float32(1))))
        zs = np.random.default_rng(0).standard_normal((2, generator.z_dim), np.float32)
        first, again, second = (np.asarray(draw(generator, zs[i])) for i in (0, 0, 1))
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
