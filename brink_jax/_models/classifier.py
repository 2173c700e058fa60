"""Any model as a function from an HWC image in [0, 1], or a row of features, to logits."""

import math
import os
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from .._base.blame import blame, one_line
from .._base.errors import InputError
from .._formats.data.pixels import show
from .._formats.store import package_of
from .adapted import Adapted, Choices, Deferred, count_classes, pick
from .black_box import BlackBox
from .imported import import_model, is_pytorch, names_object
from .layout import Layout, find_layout
from .load import is_onnx, load_model
from .lone_output import settle_lone_output
from .outputs import answered, check_outputs, look_like_probabilities, to_logits

_NOT_JAX = "\nWrap a model that is not JAX in brink_jax.black_box, or name a PyTorch module itself."


@dataclass(frozen=True)
class _Notes:
    """Text for people. All notes are equal, so that they never cause another compilation."""

    source: str = field(compare=False)
    rules: dict[str, str] = field(compare=False)
    choices: Choices = field(compare=False)
    #: The model's own names for its classes, and for the entries of a row that it takes.
    classes: tuple[str, ...] | None = field(default=None, compare=False)
    features: tuple[str, ...] | None = field(default=None, compare=False)


@jax.tree_util.register_dataclass
@dataclass(frozen=True, eq=False, repr=False)
class Classifier:
    """What `load_classifier` returns: a callable pytree on one example."""

    model: Any
    mean: jax.Array | None
    std: jax.Array | None
    layout: Layout = field(metadata={"static": True})
    #: What `model` returns, or None while that is open. It is then taken to return logits.
    outputs: str | None = field(metadata={"static": True})
    n_classes: int | None = field(metadata={"static": True})
    notes: _Notes = field(metadata={"static": True})
    #: The final operator that was dropped from the model, such as "Softmax".
    head: str | None = field(default=None, metadata={"static": True})

    @property
    def input_shape(self) -> tuple[int, ...] | None:
        """`(H, W, C)` or `(F,)`, or None if the model does not say."""
        return self.layout.shape

    @property
    def rules(self) -> dict[str, str]:
        """How each point that the model left open was settled, by topic."""
        return dict(self.notes.rules)

    @property
    def is_black_box(self) -> bool:
        """Whether it runs outside JAX, so that nothing can be proved about it."""
        return isinstance(self.model, BlackBox)

    @property
    def tie_margin(self) -> float:
        """The lead that a logit needs, so that the dropped head cannot round it to a tie."""
        if self.head is None:
            return 0.0
        import zono_jax

        # Each of two scores has the relative error of an exp, a reciprocal and a product. Its
        # logarithm, which is at most log(n) near a tie, has as much for each unit of its size.
        allowed = zono_jax.allowances()
        error = allowed.function + allowed.reciprocal + allowed.unit
        return 2 * error * (1 + math.log(self.n_classes or 2))

    def __call__(self, x: jax.Array) -> jax.Array:
        if isinstance(self.model, Deferred):
            with blame(self.notes.source), jax.core.eval_context():
                adapted = self.model.adapt(jnp.shape(x))
            return _assemble(adapted, self.mean, self.std, self.notes)(x)
        with blame(self.notes.source):
            x = self._prepare(jnp.asarray(x))
        return to_logits(pick(self.model(x), None).reshape(-1), self.outputs or "logits")

    def for_inputs(self, shape: Sequence[int]) -> "Classifier":
        """This classifier, checked on inputs of `shape`, with `n_classes` and `outputs` settled.

        A model that does not say what it returns is run on a few probes.
        """
        shape = tuple(shape)
        with blame(self.notes.source):
            bound = self
            if isinstance(self.model, Deferred):
                bound = _assemble(self.model.adapt(shape), self.mean, self.std, self.notes)
            jax.eval_shape(bound._prepare, jax.ShapeDtypeStruct(shape, jnp.float32))
            bound = replace(bound, layout=bound.layout._replace(shape=shape))
            settled = bound.outputs is not None and bound.n_classes is not None
            return bound if settled else bound._probed()

    def _prepare(self, x: jax.Array) -> jax.Array:
        if not jnp.issubdtype(x.dtype, jnp.floating):
            raise InputError(f"it takes floats, with pixels in [0, 1], and not {x.dtype}.")
        if not self.layout.accepts(x.shape):
            raise InputError(
                f"it takes one input of {show(self.input_shape or ())}, and not {show(x.shape)}."
            )
        for flag, values in (("--mean", self.mean), ("--std", self.std)):
            if values is not None and values.size not in (1, x.shape[-1]):
                raise InputError(
                    f"{flag} has {values.size} values, but an input of {show(x.shape)} needs one, "
                    "or one for each channel."
                )
        if self.mean is not None:
            x = x - jnp.broadcast_to(self.mean, x.shape)
        if self.std is not None:
            x = x / jnp.broadcast_to(self.std, x.shape)
        return self.layout.arrange(x)

    def _probed(self) -> "Classifier":
        assert self.input_shape is not None
        noise = np.random.default_rng(0).random((4, *self.input_shape), np.float32)
        probes = np.concatenate([noise[:2], noise[2:] > 0.8, 0 * noise[:1], 1 + 0 * noise[:1]])
        try:
            xs = jax.jit(jax.vmap(self._prepare))(probes)
            if self.is_black_box:
                rows = self.model.on_batch(np.asarray(xs))
            else:
                results = jax.jit(lambda f, xs: jax.vmap(f)(xs))(self.model, xs)
                rows = np.asarray(pick(results, None))
        except InputError:
            raise
        except Exception as error:  # The user's code may raise anything.
            tracing = isinstance(error, jax.errors.JAXTypeError) or "Tracer" in str(error)
            raise InputError(
                f"it failed on an input of {show(self.input_shape)} ({type(error).__name__}: "
                f"{one_line(error)})." + (_NOT_JAX if tracing else "")
            ) from error
        if rows.dtype.kind in "biuO":
            raise InputError(f"it returns {rows.dtype}, and not a score for each class.")
        n_classes = count_classes(rows.shape[1:], self.notes.choices.regression)
        rows = rows.reshape(len(probes), -1).astype(np.float32)
        if len(answered(rows)) == 0:
            raise InputError("it returns NaN.")
        outputs, rules = self.outputs, self.rules
        if outputs is None and rows.shape[1] == 1 and not self.is_black_box:
            own = jax.tree_util.Partial(_own_output, self)
            outputs, rules["outputs"] = settle_lone_output(own, self.input_shape, answered(rows))
        elif outputs is None:
            outputs = seen = (
                "probabilities" if look_like_probabilities(answered(rows)) else "logits"
            )
            if self.is_black_box:  # It has turned whatever it saw into logits.
                outputs, seen = "logits", self.model.outputs
            rules["outputs"] = f"{seen}, by what it returns on {len(probes)} probes"
        notes = replace(self.notes, rules=rules)
        return replace(self, outputs=outputs, n_classes=n_classes, notes=notes)


@jax.tree_util.register_dataclass
@dataclass(frozen=True, eq=False)
class _Picked:
    model: Any
    output: str | None = field(metadata={"static": True})

    def __call__(self, x: jax.Array) -> jax.Array:
        return pick(self.model(x), self.output)


def _own_output(classifier: Classifier, x: jax.Array) -> jax.Array:
    return pick(classifier.model(classifier._prepare(x)), None)


def load_classifier(
    path: str | os.PathLike[str],
    *,
    mean: float | Sequence[float] | None = None,
    std: float | Sequence[float] | None = None,
    layout: str | None = None,
    outputs: str | None = None,
    output: str | None = None,
) -> Classifier:
    """A model as a callable pytree from one HWC image in [0, 1], or one row of features, to logits.

    The result has `input_shape` and `n_classes`, which are None where the model does not say, and
    `rules`, which tells how the rules of docs/models.md were applied. An ONNX file that cannot be
    imported runs through onnxruntime if that is installed, and `is_black_box` is then true.

    Args:
        path: An ONNX file, a file from `save_model`, `module:name` or `file.py:name`. The name
            is that of a JAX model or a PyTorch module.
        mean: Subtracted from the input: one number, or one for each channel.
        std: Divides the input after that.
        layout: `"hwc"` or `"chw"`: the order in which the model takes an image.
        outputs: `"logits"` or `"probabilities"`: what the model returns.
        output: The name of the output to use, for a model with several.

    Raises:
        ValueError: The model or an option is unusable. The message names it and the cause.
    """
    return open_classifier(path, mean=mean, std=std, layout=layout, outputs=outputs, output=output)


def open_classifier(
    path: str | os.PathLike[str],
    *,
    mean: float | Sequence[float] | None = None,
    std: float | Sequence[float] | None = None,
    layout: str | None = None,
    **others: Any,
) -> Classifier:
    """`load_classifier`, with any of the `Choices`."""
    source, choices = os.fspath(path), Choices(layout and layout.lower(), **others)
    check_outputs(choices.outputs)
    if choices.layout not in (None, "hwc", "chw"):
        raise InputError(f"--layout is hwc or chw, not {choices.layout}.")
    means, stds = _per_channel(mean, "--mean"), _per_channel(std, "--std")
    if stds is not None and stds.min() < np.finfo(np.float32).tiny:
        raise InputError(f"--std must be positive, not {stds.min():g}.")
    steps = [
        f"{verb} {', '.join(f'{x:g}' for x in values)}"
        for verb, values in (("minus", means), ("divided by", stds))
        if values is not None
    ]
    notes = _Notes(source, {"normalisation": "; then ".join(steps) or "none"}, choices)
    adapted = _adapt(source, choices)
    with blame(source):
        classifier = _assemble(adapted, jax.device_put(means), jax.device_put(stds), notes)
    return classifier.for_inputs(classifier.input_shape) if classifier.input_shape else classifier


def _assemble(
    adapted: Adapted, mean: jax.Array | None, std: jax.Array | None, notes: _Notes
) -> Classifier:
    if "pixels" in adapted.rules and (mean is not None or std is not None):
        raise InputError("it takes uint8 pixels, so --mean and --std cannot apply.")
    model, layout, outputs, n_classes, rules, head, classes, features = adapted
    notes = replace(notes, rules=rules | notes.rules, classes=classes, features=features)
    return Classifier(model, mean, std, layout, outputs, n_classes, notes, head)


def _per_channel(values: float | Sequence[float] | None, flag: str) -> np.ndarray | None:
    if values is None:
        return None
    with np.errstate(over="ignore"):
        array = np.asarray(values, np.float32).reshape(-1)
    if array.size == 0 or not np.isfinite(array).all():
        raise InputError(f"{flag} needs finite numbers, not {values}.")
    return array


def _adapt(source: str, choices: Choices) -> Adapted:
    if names_object(source):
        with blame(source):
            if not is_pytorch(model := import_model(source)):
                return _from_object(model, choices)
            from .pytorch import adapt_module

            return adapt_module(model, choices)
    if not is_onnx(Path(source)):
        model = load_model(source, output=choices.output)
        with blame(source):
            return _from_stored(model, choices)
    from .._formats.onnx import read_model
    from .graphs import adapt_graph

    with blame(source):
        return adapt_graph(read_model(Path(source)), choices)


def _from_object(model: Any, choices: Choices) -> Adapted:
    layout, outputs = choices.layout, choices.outputs
    rules = {"layout": f"{layout.upper()}, as given" if layout else "HWC, the default"}
    rules["outputs"] = f"{outputs}, as given" if outputs else "logits, the default"
    if choices.output is not None:
        model = _Picked(model, choices.output)
    elif isinstance(model, BlackBox) and outputs is not None:
        model, outputs = BlackBox(model.fn, model.n_classes, outputs), "logits"
    return Adapted(model, Layout(None, layout or "hwc", None), outputs, None, rules)


def _from_stored(model: Any, choices: Choices) -> Adapted:
    if package_of(model) == "mimicry_jax":
        raise InputError("it holds a generator, and not a classifier.")
    if choices.layout == "chw" or choices.outputs == "probabilities":
        raise InputError("Brink's own models take HWC and return logits, so leave those flags out.")
    arranged = Layout(None, "hwc", model.shape)
    if package_of(model) != "hdc_jax":
        return Adapted(model, arranged, "logits", model.n_classes, {"outputs": "logits"})
    import hdc_jax

    if len(model.shape) < 3:
        arranged, _ = find_layout(model.shape, "hwc", "")
    rules = {"outputs": "logits: the HDC model's cosines times 100"}
    return Adapted(
        hdc_jax.as_classifier(model, scale=100), arranged, "logits", model.n_classes, rules
    )


def image_size(model: Any) -> tuple[int, ...] | None:
    """The height and width of the images that a model takes, if it is a classifier that says."""
    shape = (model.input_shape or ()) if isinstance(model, Classifier) else ()
    return shape[:2] if len(shape) == 3 and not model.layout.flat else None
