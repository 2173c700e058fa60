"""Brink's commands as functions, with the files, long runs and reports that they need."""

import importlib
from typing import TYPE_CHECKING, Any

from ._base.errors import InputError as InputError

if TYPE_CHECKING:
    from ._api.boundary import boundary as boundary
    from ._api.certify import certify as certify
    from ._api.compare import compare as compare
    from ._api.fuzz import fuzz as fuzz
    from ._api.replay import replay as replay
    from ._api.verify import verify as verify
    from ._commands.boundary.generators import load_generator as load_generator
    from ._formats.data import load_dataset as load_dataset
    from ._formats.store import save_model as save_model
    from ._models.black_box import black_box as black_box
    from ._models.load import load_model as load_model
    from ._models.opening import load_classifier as load_classifier
    from ._results.results import Results as Results
    from ._runner import Runner as Runner
    from ._runner import input_keys as input_keys

# Imported on first use, so that `brink --help` does not wait for JAX.
_HOMES = {
    "Results": "._results.results",
    "boundary": "._api.boundary",
    "certify": "._api.certify",
    "compare": "._api.compare",
    "fuzz": "._api.fuzz",
    "replay": "._api.replay",
    "verify": "._api.verify",
    "Runner": "._runner",
    "black_box": "._models.black_box",
    "input_keys": "._runner",
    "load_classifier": "._models.opening",
    "load_dataset": "._formats.data",
    "load_generator": "._commands.boundary.generators",
    "load_model": "._models.load",
    "save_model": "._formats.store",
}
__all__ = sorted(["InputError", *_HOMES])


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(_HOMES[name], __name__), name)


def __dir__() -> list[str]:
    return __all__
