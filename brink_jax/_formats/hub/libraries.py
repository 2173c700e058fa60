"""Imports transformers, which is an extra, and keeps it quiet."""

import contextlib
import importlib
import importlib.util
from collections.abc import Iterator
from typing import Any

from ..._base.blame import one_line
from ..._base.errors import InputError

_INSTALL = "pip install 'brink-jax[hub]'"


def require(*packages: str) -> None:
    """Says what to install, before any weights are downloaded."""
    if missing := [name for name in packages if importlib.util.find_spec(name) is None]:
        raise InputError(f"it needs {' and '.join(missing)}. Run {_INSTALL}.")


@contextlib.contextmanager
def quiet_transformers() -> Iterator[Any]:
    """The package, without its bars and its advice. Its errors become the user's."""
    try:
        if importlib.util.find_spec("torchvision"):
            import_torchvision()
        transformers = importlib.import_module("transformers")
    except Exception as error:  # Libraries that do not fit each other fail in any way.
        raise InputError(f"transformers does not import ({one_line(error)}).") from error
    if int(transformers.__version__.partition(".")[0]) < 5:
        raise InputError(f"it needs transformers 5 or later. Run {_INSTALL}.")
    logging = transformers.logging
    verbosity, has_bars = logging.get_verbosity(), logging.is_progress_bar_enabled()
    logging.set_verbosity_error()
    logging.disable_progress_bar()
    try:
        yield transformers
    except InputError:
        raise
    except Exception as error:  # A damaged file may raise anything.
        raise InputError(f"transformers cannot load it ({one_line(error)}).") from error
    finally:
        logging.set_verbosity(verbosity)
        if has_bars:
            logging.enable_progress_bar()


def import_torchvision() -> None:
    """Also where it was built for CUDA and PyTorch was not. timm and transformers import it.

    It then means to go on without its compiled operators, which no classifier needs, but it
    describes two of them to PyTorch regardless. Declaring those lets it through.
    """
    try:
        importlib.import_module("torchvision")
    except RuntimeError as error:
        if "torchvision::nms" not in str(error):
            raise
        schema = "(Tensor dets, Tensor scores, float iou_threshold) -> Tensor"
        for name in ("nms", "qnms"):
            importlib.import_module("torch").library.define(f"torchvision::{name}", schema)
        importlib.import_module("torchvision")
