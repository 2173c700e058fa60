"""A model as training sees it: one of Brink's architectures, or an ONNX network."""

import dataclasses
from collections.abc import Callable
from pathlib import Path
from typing import Any

import jax

from zono_jax._schedule.training import Trainee

from ..._base.blame import blame
from ..._base.errors import InputError
from ..._formats.hub import names_pretrained
from ..._formats.store import classifier as stored
from ..._formats.store import save_model
from ..._models.classifier import Classifier
from ..._models.imported import names_object

Save = Callable[[Path, Any], None]
"""Stores a trained model, in the form in which it came."""


def of_classifier(classifier: Classifier) -> tuple[Trainee, Save]:
    """For one that was opened from a file, and has been paired with its data."""
    source = classifier.notes.source
    with blame(source):
        if names_pretrained(source):
            raise InputError("Brink cannot write it back. Export it to ONNX, and train that.")
        if names_object(source):
            raise InputError(
                "it is code, which Brink cannot write back. Export it to ONNX, or train it in "
                "your own loop with the losses of zono_jax."
            )
        if classifier.is_black_box:
            raise InputError(f"it has no gradient, since it runs in {classifier.rules['runtime']}.")
        if not stored.owns(classifier.model):
            return _of_onnx(classifier, Path(source))
        if classifier.mean is not None or classifier.std is not None:
            raise InputError("it normalises its own input, so leave --mean and --std out.")
    return Trainee.of(classifier.model), save_model


def _of_onnx(classifier: Classifier, source: Path) -> tuple[Trainee, Save]:
    from ..._formats.onnx import Network, networks_in, read_model, with_networks
    from ..._formats.onnx.training import learnt_weights, write_weights

    def network_of(model: Classifier) -> Network:
        if not (found := networks_in(model)):
            raise InputError("it is no network. An HDC model is retrained by brink harden.")
        return found[0]

    network, file = network_of(classifier), read_model(source)
    if any(step.operator == "QuantizeLinear" for step in network.program.steps):
        raise InputError("it is quantised, so it has no gradient. Train the model of floats.")
    if not (inputs := learnt_weights(file, network)):
        raise InputError("it has no layer with weights of floats, so there is nothing to train.")

    def model_of(weights: dict[int, jax.Array]) -> Classifier:
        merged = tuple(weights.get(place, old) for place, old in enumerate(network.weights))
        return with_networks(classifier, lambda _: dataclasses.replace(network, weights=merged))

    trainee = Trainee({place: network.weights[place] for place in inputs}, inputs, model_of)
    return trainee, lambda out, model: write_weights(out, file, network_of(model))
