"""Any model as a function from an HWC image in [0, 1], or a row of features, to logits."""

import math
import os
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import jax
import jax.numpy as jnp
import numpy as np

from .._blame import blame, one_line
from .._data.pixels import show
from .._errors import InputError, Unsupported
from .._store import package_of
from .black_box import BlackBox
from .imported import import_model, names_object
from .layout import Layout, find_layout
from .load import load_model
from .lone_output import settle_lone_output
from .outputs import answered, check_outputs, look_like_probabilities, to_logits

if TYPE_CHECKING:
    from .._onnx import Network

#: A graph that ends in one of these has normalised its outputs only if it holds a softmax.
_UNBOUNDED = {"Gemm", "MatMul", "Conv", "Add", "Relu"}


@dataclass(frozen=True)
class _Notes:
    """Text for people. All notes are equal, so that they never cause another compilation."""

    source: str = field(compare=False)
    rules: dict[str, str] = field(compare=False)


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
        with blame(self.notes.source):
            x = self._prepare(jnp.asarray(x))
        return to_logits(self.model(x).reshape(-1), self.outputs or "logits")

    def for_inputs(self, shape: Sequence[int]) -> "Classifier":
        """This classifier, checked on inputs of `shape`, with `n_classes` and `outputs` settled.

        A model that does not say what it returns is run on a few probes.
        """
        shape = tuple(shape)
        with blame(self.notes.source):
            jax.eval_shape(self._prepare, jax.ShapeDtypeStruct(shape, jnp.float32))
            bound = replace(self, layout=self.layout._replace(shape=shape))
            settled = self.outputs is not None and self.n_classes is not None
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
                rows = np.asarray(jax.jit(lambda f, xs: jax.vmap(f)(xs))(self.model, xs))
        except InputError:
            raise
        except Exception as error:  # The user's code may raise anything.
            tracing = isinstance(error, jax.errors.JAXTypeError)
            raise InputError(
                f"it failed on an input of {show(self.input_shape)} ({type(error).__name__}: "
                f"{one_line(error)})."
                + ("\nWrap a model that is not JAX in brink_jax.black_box." if tracing else "")
            ) from error
        if rows.dtype.kind in "biuO":
            raise InputError(f"it returns {rows.dtype}, and not a score for each class.")
        n_classes = _count_classes(rows.shape[1:])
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


def _own_output(classifier: Classifier, x: jax.Array) -> jax.Array:
    return classifier.model(classifier._prepare(x))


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
        path: An ONNX file, a file from `save_model`, `module:name` or `file.py:name`.
        mean: Subtracted from the input: one number, or one for each channel.
        std: Divides the input after that.
        layout: `"hwc"` or `"chw"`: the order in which the model takes an image.
        outputs: `"logits"` or `"probabilities"`: what the model returns.
        output: The name of the output to use, for a model with several.

    Raises:
        ValueError: The model or an option is unusable. The message names it and the cause.
    """
    source, layout = os.fspath(path), layout and layout.lower()
    check_outputs(outputs)
    if layout not in (None, "hwc", "chw"):
        raise InputError(f"--layout is hwc or chw, not {layout}.")
    means, stds = _per_channel(mean, "--mean"), _per_channel(std, "--std")
    if stds is not None and stds.min() < np.finfo(np.float32).tiny:
        raise InputError(f"--std must be positive, not {stds.min():g}.")

    if names_object(source):
        with blame(source):
            classifier = _from_object(import_model(source), layout, outputs)
    else:
        classifier = _from_file(source, layout, outputs, output)

    if "pixels" in classifier.rules and (means is not None or stds is not None):
        raise InputError(f"{source}: it takes uint8 pixels, so --mean and --std cannot apply.")

    steps = [
        f"{verb} {', '.join(f'{x:g}' for x in values)}"
        for verb, values in (("minus", means), ("divided by", stds))
        if values is not None
    ]
    rules = classifier.rules | {"normalisation": "; then ".join(steps) or "none"}
    classifier = replace(
        classifier,
        mean=jax.device_put(means),
        std=jax.device_put(stds),
        notes=_Notes(source, rules),
    )
    return classifier.for_inputs(classifier.input_shape) if classifier.input_shape else classifier


def _per_channel(values: float | Sequence[float] | None, flag: str) -> np.ndarray | None:
    if values is None:
        return None
    with np.errstate(over="ignore"):
        array = np.asarray(values, np.float32).reshape(-1)
    if array.size == 0 or not np.isfinite(array).all():
        raise InputError(f"{flag} needs finite numbers, not {values}.")
    return array


def _count_classes(shape: tuple[int, ...]) -> int:
    if math.prod(shape) != max(shape, default=1) or 0 in shape:
        raise InputError(f"its output of {show(shape)} is not one score for each class.")
    return max(math.prod(shape), 2)


def _assemble(
    model: Any, layout: Layout, outputs: str | None, n_classes: int | None, /, **rules: str
) -> Classifier:
    return Classifier(model, None, None, layout, outputs, n_classes, _Notes("", rules))


def _from_object(model: Any, layout: str | None, outputs: str | None) -> Classifier:
    arranged = Layout(None, layout or "hwc", None)
    rules = {"layout": f"{layout.upper()}, as given" if layout else "HWC, the default"}
    rules["outputs"] = f"{outputs}, as given" if outputs else "logits, the default"
    if isinstance(model, BlackBox) and outputs is not None:
        model, outputs = BlackBox(model.fn, model.n_classes, outputs), "logits"
    return _assemble(model, arranged, outputs, None, **rules)


def _from_stored(model: Any, layout: str | None, outputs: str | None) -> Classifier:
    if package_of(model) == "mimicry_jax":
        raise InputError("it holds a generator, and not a classifier.")
    if layout == "chw" or outputs == "probabilities":
        raise InputError("Brink's own models take HWC and return logits, so leave those flags out.")
    arranged = Layout(None, "hwc", model.shape)
    if package_of(model) != "hdc_jax":
        return _assemble(model, arranged, "logits", model.n_classes, outputs="logits")
    import hdc_jax

    if len(model.shape) < 3:
        arranged, _ = find_layout(model.shape, "hwc", "")
    rule = "logits: the HDC model's cosines times 100"
    logits = hdc_jax.as_classifier(model, scale=100)
    return _assemble(logits, arranged, "logits", model.n_classes, outputs=rule)


def _from_file(
    path: str, layout: str | None, outputs: str | None, output: str | None
) -> Classifier:
    try:
        model = load_model(path, output=output)
    except Unsupported as refusal:
        return _from_runtime(path, layout, outputs, refusal)
    with blame(path):
        adapt = _from_network if package_of(model) == "brink_jax" else _from_stored
        return adapt(model, layout, outputs)


def _from_runtime(
    path: str, layout: str | None, outputs: str | None, refusal: InputError
) -> Classifier:
    from .. import _onnx

    model = _onnx.read_model(Path(path))
    try:
        session = _onnx.Session(model)
    except ImportError:
        raise InputError(f"{refusal}\nInstall onnxruntime to run it as a black box.") from None
    except InputError as error:
        raise InputError(f"{refusal}\n{error}") from error
    rules = {"runtime": "onnxruntime: " + str(refusal).removeprefix(f"{Path(path)}: ").rstrip(".")}
    with blame(path):
        arranged, rules["layout"] = find_layout(session.shapes[0], layout, model.producer_name)
    if outputs is not None:
        rules["outputs"] = f"{outputs}, as given"
    if session.takes_levels:
        rules["pixels"] = "0–255, since its input is uint8"
    box = BlackBox(session, max(session.n_outputs, 2), outputs)
    return _assemble(box, arranged, outputs and "logits", box.n_classes, **rules)


def _from_network(network: "Network", layout: str | None, outputs: str | None) -> Classifier:
    from .._onnx.signature import only_output

    only_output([port.name for port in network.outputs])
    rules = {"outputs": f"{outputs}, as given"} if outputs else {}
    arranged, rules["layout"] = find_layout(network.input_shape, layout, network.origin.producer)
    n_classes = _count_classes(network.output_shape)
    headless, head = (network, None) if outputs == "logits" else network.without_head()
    is_lone = math.prod(network.output_shape) == 1
    has_softmax = any(step.operator == "Softmax" for step in network.program.steps)
    if head is not None:
        network, outputs, rules["outputs"] = headless, "logits", f"logits, before its final {head}"
    elif outputs is None and network.last_operator in _UNBOUNDED and not (is_lone or has_softmax):
        outputs, rules["outputs"] = "logits", f"logits, since it ends in {network.last_operator}"
    if is_lone:
        rules["lone_output"] = "it speaks for class 1, against class 0"
    return replace(_assemble(network, arranged, outputs, n_classes, **rules), head=head)
