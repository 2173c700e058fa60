"""A model whose outputs are values, and not scores for classes."""

import os
from dataclasses import dataclass, replace
from typing import Any

import jax

from .adapted import pick
from .classifier import Classifier, open_classifier


def load_regressor(path: str | os.PathLike[str], **options: Any) -> Classifier:
    """As `load_classifier`, but nothing is dropped from the model's end, or guessed about it."""
    loaded = open_classifier(path, outputs="logits", regression=True, **options)
    rules = loaded.rules | {"outputs": "a regressor's, as the model returns them"}
    return replace(loaded, notes=replace(loaded.notes, rules=rules))


@jax.tree_util.register_dataclass
@dataclass(frozen=True, eq=False)
class Values:
    """The outputs of a model from `load_regressor`, flat, with no second beside a lone one."""

    loaded: Classifier

    def __call__(self, x: jax.Array) -> jax.Array:
        return pick(self.loaded.model(self.loaded._prepare(x)), None).reshape(-1)
