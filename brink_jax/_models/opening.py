"""Opens a model of any kind, from a path or an object, as a `Classifier`."""

import functools
import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import jax
import numpy as np

from .._base.blame import blame
from .._base.errors import InputError
from .._formats.hub import names_pretrained
from .._formats.store import package_of
from .adapted import Adapted, Choices, pick
from .black_box import BlackBox
from .classifier import Classifier, Notes, assemble
from .imported import as_model, import_object, is_pytorch, names_object
from .layout import Layout, find_layout
from .load import is_onnx, load_model
from .outputs import UNSETTLED, Reading, check_outputs


def load_classifier(
    path: str | os.PathLike[str],
    *,
    mean: float | Sequence[float] | None = None,
    std: float | Sequence[float] | None = None,
    layout: str | None = None,
    outputs: str | None = None,
    output: str | None = None,
    threshold: float | None = None,
    channels: str | None = None,
) -> Classifier:
    """A model as a callable pytree from one HWC image in [0, 1], or one row of features, to logits.

    The result has `input_shape` and `n_classes`, which are None where the model does not say, and
    `rules`, which tells how the rules of docs/models.md were applied. An ONNX file that cannot be
    imported runs through onnxruntime, and `is_black_box` is then true. `labels(xs)` gives the
    labels of a NumPy batch by the model's own runtime.

    Args:
        path: An ONNX file, a file from `save_model`, `hf://OWNER/NAME` or its folder, `module:name`
            or `file.py:name`. The name is that of a JAX model or a PyTorch module, which may also
            be passed itself.
        mean: Subtracted from the input: one number, or one for each channel.
        std: Divides the input after that.
        layout: `"hwc"` or `"chw"`: the order in which the model takes an image.
        outputs: What the model returns: `"logits"`, `"probabilities"`, or `"tags"` for a yes or a
            no on each output. The result then gives a score for each tag, above 0 where it is on.
        output: The name of the output to use, for a model with several.
        threshold: Above it, a lone output means class 1, and a tag is on.
        channels: `"bgr"` for a model that takes blue first. `mean` and `std` follow that order.

    Raises:
        ValueError: The model or an option is unusable. The message names it and the cause.

    Example:
        model = load_classifier("model.onnx", mean=0.1307, std=0.3081)
        logits = jax.vmap(model)(images)
    """
    check_outputs(outputs)
    choices: dict[str, Any] = {
        "layout": layout,
        "outputs": outputs,
        "output": output,
        "threshold": threshold,
        "channels": channels,
    }
    return open_classifier(path, mean=mean, std=std, **choices)


def load_regressor(model: Any, **options: Any) -> Classifier:
    """As `load_classifier`, but its result returns the model's outputs as they are, in a row."""
    for name in ("outputs", "threshold"):
        if options.pop(name, None) is not None:
            raise InputError(f"--tolerance takes the outputs as they are, so leave out --{name}")
    return open_classifier(model, outputs="values", **options)


def open_scorer(model: Any, shape: tuple[int, ...] | None, **options: Any) -> Classifier:
    """A classifier for inputs of this shape, or a regressor if nothing shows where it decides."""
    try:
        opened = open_classifier(model, **options)
        return opened if shape is None else opened.for_inputs(shape)
    except InputError as error:
        if UNSETTLED not in str(error):
            raise
    return load_regressor(model, **options)


def open_classifier(
    model: Any,
    *,
    mean: float | Sequence[float] | None = None,
    std: float | Sequence[float] | None = None,
    layout: str | None = None,
    **others: Any,
) -> Classifier:
    """`load_classifier`, with any of the `Choices`."""
    choices = Choices(layout and layout.lower(), **others)
    check_outputs(None if choices.outputs == "values" else choices.outputs, choices.threshold)
    if isinstance(model, Classifier):
        return _reopened(model, mean, std, choices)
    source = os.fspath(model) if isinstance(model, str | os.PathLike) else "the model"
    if choices.layout not in (None, "hwc", "chw"):
        raise InputError(f"--layout is hwc or chw, not {choices.layout}.")
    if choices.channels not in (None, "rgb", "bgr"):
        raise InputError(f"--channels is rgb or bgr, not {choices.channels}.")
    means, stds = _per_channel(mean, "--mean"), _per_channel(std, "--std")
    if stds is not None and stds.min() < np.finfo(np.float32).tiny:
        raise InputError(f"--std must be positive, not {stds.min():g}.")
    steps = [
        f"{verb} {', '.join(f'{x:g}' for x in values)}"
        for verb, values in (("minus", means), ("divided by", stds))
        if values is not None
    ]
    adapt = _adapter(model)
    notes = Notes(source, {"normalisation": "; then ".join(steps) or "none"}, choices, adapt)
    with blame(source):
        classifier = assemble(adapt(choices), jax.device_put(means), jax.device_put(stds), notes)
    return classifier.for_inputs(classifier.input_shape) if classifier.input_shape else classifier


def _reopened(loaded: Classifier, mean: Any, std: Any, choices: Choices) -> Classifier:
    """One that the user has loaded already, and so has made the choices for."""
    if mean is not None or std is not None or choices._replace(outputs=None) != Choices():
        raise InputError(f"{loaded.notes.source}: give its options to load_classifier.")
    if choices.outputs in (None, loaded.outputs):
        return loaded
    raise InputError(
        f"{loaded.notes.source}: it was loaded as a classifier. Pass its path, or the model itself."
    )


def _per_channel(values: float | Sequence[float] | None, flag: str) -> np.ndarray | None:
    if values is None:
        return None
    with np.errstate(over="ignore"):
        array = np.asarray(values, np.float32).reshape(-1)
    if array.size == 0 or not np.isfinite(array).all():
        raise InputError(f"{flag} needs finite numbers, not {values}.")
    return array


def _adapter(source: Any) -> Callable[[Choices], Adapted]:
    """Opens a model, as far as that does not depend on the user's choices."""
    if not isinstance(source, str | os.PathLike):
        model = as_model(source, "the model")
    elif names_pretrained(source := os.fspath(source)):
        from .._formats.hub.pretrained import load_pretrained

        with blame(source):
            pretrained = load_pretrained(source)
        from .hub import adapt_pretrained  # Only now is PyTorch known to be there.

        return functools.partial(adapt_pretrained, pretrained, source)
    elif names_object(source):
        with blame(source):
            model = as_model(import_object(source), source.rpartition(":")[2])
    elif is_onnx(Path(source)):
        from .._formats.onnx import read_model
        from .graphs import adapt_graph

        with blame(source):
            return functools.partial(adapt_graph, read_model(Path(source)))
    else:
        return functools.partial(_from_stored, load_model(source))
    if is_pytorch(model):
        from .pytorch import adapt_module

        return functools.partial(adapt_module, model)
    is_ours = package_of(model) in ("hdc_jax", "mimicry_jax") and hasattr(model, "n_classes")
    return functools.partial(_from_stored if is_ours else _from_object, model)


def _from_object(model: Any, choices: Choices) -> Adapted:
    layout, reading = choices.layout, choices.reading
    rules = {"layout": f"{layout.upper()}, as given" if layout else "HWC, the default"}
    rules["outputs"] = choices.rule or "logits, the default"
    if choices.output is not None:
        model = _Picked(model, choices.output)
    elif isinstance(model, BlackBox) and reading.outputs in ("tags", "values"):
        model = BlackBox(model.fn, model.n_classes, Reading("values"))
    elif isinstance(model, BlackBox):
        model = BlackBox(model.fn, model.n_classes, reading) if reading.outputs else model
        reading = Reading("logits")  # It turns whatever its function returns into those.
    return Adapted(model, Layout(None, layout or "hwc", None), reading, None, rules)


def _from_stored(model: Any, choices: Choices) -> Adapted:
    if package_of(model) == "mimicry_jax":
        raise InputError("it holds a generator, and not a classifier.")
    if choices.output is not None:
        raise InputError("it has one output, so leave --output out.")
    reading = choices.reading if choices.rule else Reading("logits")
    if choices.layout == "chw" or choices.outputs == "probabilities":
        raise InputError("Brink's own models take HWC and return logits, so leave those flags out.")
    arranged = Layout(None, "hwc", model.shape)
    if package_of(model) != "hdc_jax":
        return Adapted(
            model, arranged, reading, model.n_classes, {"outputs": choices.rule or "logits"}
        )
    import hdc_jax

    if len(model.shape) < 3:
        arranged, _ = find_layout(model.shape, "hwc", "")
    rules = {"outputs": "logits: the HDC model's cosines times 100"}
    return Adapted(
        hdc_jax.as_classifier(model, scale=100), arranged, reading, model.n_classes, rules
    )


@jax.tree_util.register_dataclass
@dataclass(frozen=True, eq=False)
class _Picked:
    model: Any
    output: str | None = field(metadata={"static": True})

    def __call__(self, x: jax.Array) -> jax.Array:
        return pick(self.model(x), self.output)
