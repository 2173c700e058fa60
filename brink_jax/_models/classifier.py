"""Any model as a function from an HWC image in [0, 1], or a row of features, to logits."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any

import jax
import jax.numpy as jnp
import numpy as np

from .._base.blame import blame, one_line
from .._base.errors import InputError
from .._formats.data.dataset import OwnSize, Schema, Texts
from .._formats.data.pixels import as_floats, show
from .adapted import Adapted, Choices, Deferred, count_classes, pick
from .black_box import BlackBox
from .layout import Layout, along_channels, channel_axis
from .outputs import Reading, answered, largest, within_unit_range
from .probing import far_probes, near_probes, settle, stays_in_unit_range

if TYPE_CHECKING:
    from .judge import Judge

#: The most values that one run of a JAX model takes.
_VALUES_AT_ONCE = 2**20
_TEXTS_AT_ONCE = 256
_NOT_JAX = "\nWrap a model that is not JAX in brink_jax.black_box, or name a PyTorch module itself."


@dataclass(frozen=True)
class Notes:
    """What no compiled code reads. All notes are equal, so that they never cause a compilation."""

    source: str = field(compare=False)
    rules: dict[str, str] = field(compare=False)
    choices: Choices = field(compare=False)
    #: Opens the model again, with other choices.
    adapt: Callable[[Choices], Adapted] = field(compare=False)
    judge: "Judge | None" = field(default=None, compare=False)
    #: The model's own names for its classes, and for the entries of a row that it takes.
    classes: tuple[str, ...] | None = field(default=None, compare=False)
    features: tuple[str, ...] | None = field(default=None, compare=False)
    roles: tuple[tuple[str, int], ...] = field(default=(), compare=False)
    rescaling: str | None = field(default=None, compare=False)
    own_size: OwnSize | None = field(default=None, compare=False)
    schema: Schema | None = field(default=None, compare=False)


@jax.tree_util.register_dataclass
@dataclass(frozen=True, eq=False, repr=False)
class Classifier:
    """What `load_classifier` returns: a callable pytree on one example."""

    model: Any
    mean: jax.Array | None
    std: jax.Array | None
    layout: Layout = field(metadata={"static": True})
    reading: Reading = field(metadata={"static": True})
    #: For a model of tags or of values, how many it has.
    n_classes: int | None = field(metadata={"static": True})
    notes: Notes = field(metadata={"static": True})

    @property
    def outputs(self) -> str | None:
        """What the model returns: "logits", "probabilities", "tags", "values" or None."""
        return self.reading.outputs

    @property
    def head(self) -> str | None:
        """The final operator that was dropped from the model, such as "Softmax"."""
        return self.reading.head

    @property
    def input_shape(self) -> tuple[int, ...] | None:
        """`(H, W, C)`, `(F,)`, `()` for a text, or None if the model does not say."""
        return self.layout.shape

    @property
    def rules(self) -> dict[str, str]:
        """How each point that the model left open was settled, by topic."""
        return dict(self.notes.rules)

    @property
    def is_black_box(self) -> bool:
        """Whether it runs outside JAX, so that nothing can be proved about it."""
        return isinstance(self.model, BlackBox) or self.takes_text

    @property
    def takes_text(self) -> bool:
        """Whether its inputs are strings. It is then called on a list of them."""
        return self.input_shape == ()

    @property
    def is_import(self) -> bool:
        """Whether it is Brink's translation of a model that has a runtime of its own."""
        return self._judge is not None

    @property
    def tie_margin(self) -> float:
        """The lead that a logit needs, so that the dropped head cannot round it to a tie."""
        if self.head is None:
            return 0.0
        import zono_jax

        # Each of two scores has the relative error of an exp, a reciprocal and a product. Its
        # logarithm, which is at most log(n) near a tie, has as much for each unit of its size.
        allowed = zono_jax.allowances()
        error = allowed.function + allowed.reciprocal + allowed.unit + 2 * self.reading.unit
        rivals = 2 if self.outputs == "tags" else self.n_classes or 2
        return 2 * error * (1 + math.log(rivals))

    def __call__(self, x: Any) -> Any:
        if self.takes_text and isinstance(x, list):
            return self.outputs_of(np.array(x, str))
        if self.takes_text:
            raise InputError(f"{self.notes.source}: it takes a list of strings.")
        sized = self.for_shape(jnp.shape(x))
        with blame(self.notes.source):
            y = _own_outputs(sized, jnp.asarray(x)).reshape(-1)
            if sized.reading.lacks_threshold(y.size):
                raise InputError(
                    "it needs a threshold. Give one, or let for_inputs(shape) look for it."
                )
            return sized.reading.scores(y)

    def outputs_of(self, xs: np.ndarray) -> np.ndarray:
        """What it gives for each of a NumPy batch, by the model's own runtime.

        That is onnxruntime for an ONNX file, and PyTorch for a module. The largest logit is the
        model's own label, also where a head rounds two to a tie. 8-bit inputs are pixels.
        """
        return self.for_inputs(xs.shape[1:])._outputs_of(as_floats(xs))

    def _outputs_of(self, xs: np.ndarray) -> np.ndarray:
        """`outputs_of` for floats, once `for_inputs` has checked their shape."""
        if len(xs) == 0:
            return np.zeros((0, self.n_classes or 0), np.float32)
        size = _TEXTS_AT_ONCE if self.takes_text else max(_VALUES_AT_ONCE // xs[0].size, 1)
        judge = self._judge
        parts = (xs[start : start + size] for start in range(0, len(xs), size))
        with blame(self.notes.source):
            if judge is not None:
                rows = [judge.scores(self._prepare_batch(part), self.reading) for part in parts]
            else:
                rows = [self._scores_in_jax(part) for part in parts]
        return np.concatenate(rows)

    def labels(self, xs: np.ndarray) -> np.ndarray:
        """The model's own label for each of a NumPy batch, or -1 where it returns NaN."""
        if self.outputs in ("tags", "values"):
            raise InputError(f"{self.notes.source}: it returns {self.outputs}, and not one label.")
        return largest(self.outputs_of(xs))

    def output_shape(self) -> tuple[int, ...]:
        """Of what the model returns, before that becomes a row. It needs `for_inputs`."""
        if self.is_black_box:
            return self.model.shape
        example = jax.ShapeDtypeStruct(self.input_shape or (), jnp.float32)
        return jax.eval_shape(_own_outputs, self, example).shape

    def check_import(self, xs: np.ndarray) -> None:
        """Refuses a model whose import differs from it on these inputs, by more than rounding."""
        if (judge := self._judge) is None or len(xs) == 0:
            return
        with blame(self.notes.source):
            if difference := judge.find_difference(self._prepare_batch(as_floats(xs))):
                raise InputError(
                    f"{difference}, so nothing can be proved about it. brink fuzz can test it."
                )

    def for_labels(self, labels: np.ndarray | None) -> "Classifier":
        """This classifier, as one of tags if the data's labels or its own outputs show that.

        It has to come from `for_inputs`.
        """
        has_tags = self.reading.may_be_tags if labels is None else labels.ndim == 2
        if self.outputs in ("tags", "values") or not has_tags:
            return self
        choices = self.notes.choices
        threshold = {"logits": 0.0, "probabilities": 0.5}.get(choices.outputs or "")
        return self._with_choices(choices._replace(outputs="tags", threshold=threshold))

    def for_texts(self, texts: Texts) -> "Classifier":
        """This classifier, for rows whose codes stand for these texts."""
        own = self.notes.choices.texts or (self.notes.schema.texts if self.notes.schema else {})
        return (
            self if own == texts else self._with_choices(self.notes.choices._replace(texts=texts))
        )

    def _with_choices(self, choices: Choices) -> "Classifier":
        with blame(self.notes.source):
            notes = replace(self.notes, choices=choices)
            reopened = assemble(notes.adapt(choices), self.mean, self.std, notes)
        return reopened.for_inputs(self.input_shape or ())

    def for_inputs(self, shape: Sequence[int]) -> "Classifier":
        """This classifier, checked on inputs of `shape`, with `n_classes` and `outputs` settled.

        A model that does not say what it returns is run on a few probes.
        """
        shape = tuple(shape)
        bound = self.for_shape(shape) if shape else self
        with blame(self.notes.source):
            if shape and not bound.takes_text:
                jax.eval_shape(bound._prepare, jax.ShapeDtypeStruct(shape, jnp.float32))
            else:
                bound._check_text(shape)
            bound = replace(bound, layout=bound.layout._replace(shape=shape))
            return bound if bound.reading.is_settled else bound._probed()

    def for_shape(self, shape: tuple[int, ...]) -> "Classifier":
        """This classifier, adapted now if that had to wait for the shape of its inputs."""
        if not isinstance(self.model, Deferred):
            return self
        with blame(self.notes.source), jax.core.eval_context():
            return assemble(self.model.adapt(shape), self.mean, self.std, self.notes)

    @property
    def _judge(self) -> "Judge | None":
        judge = self.notes.judge
        return judge if judge is not None and judge.judges(self.model) else None

    def _check_text(self, shape: tuple[int, ...]) -> None:
        if shape:
            raise InputError(f"it takes texts, and not inputs of {show(shape)}.")
        if self.input_shape or isinstance(self.model, Deferred):
            raise InputError(
                "it takes numbers, and the data holds text. Give a function of a list of strings, "
                "which calls the tokenizer and then the model."
            )
        if self.mean is not None or self.std is not None:
            raise InputError("it takes text, so --mean and --std cannot apply.")

    def _read_texts(self, xs: np.ndarray) -> np.ndarray:
        try:
            is_box = isinstance(self.model, BlackBox)
            rows = self.model.on_batch(xs) if is_box else np.asarray(self.model(xs.tolist()))
        except InputError:
            raise
        except Exception as error:  # The user's code may raise anything.
            cause = f"{type(error).__name__}: {one_line(error)}"
            raise InputError(f"it failed on a list of strings ({cause}).") from error
        if rows.shape[:1] != xs.shape or rows.dtype.kind in "OSU":
            raise InputError("it has to return a row of scores for each string of a list.")
        return rows

    def _prepare_batch(self, xs: np.ndarray) -> np.ndarray:
        """`_prepare` in NumPy, whose division is exact where XLA's is a product."""
        shape = xs.shape[1:]
        xs = self.layout.in_its_colours(xs, shape)
        for apply, values in ((np.subtract, self.mean), (np.divide, self.std)):
            if values is not None:
                # In full, since NumPy is ten times slower along a last axis of three channels.
                xs = apply(xs, np.full(shape, along_channels(np.asarray(values), shape)))
        return np.array(self.layout.arrange(xs, batch=1), order="C")

    def _raw_outputs(self, xs: np.ndarray) -> np.ndarray:
        """What `model` returns for a batch, before any reading."""
        if self.takes_text:
            return self._read_texts(xs)
        if self.is_black_box:
            return self.model.on_batch(self._prepare_batch(xs))
        # Batches are padded to a power of 4, so that few sizes are compiled.
        size = 4 ** math.ceil(math.log(max(len(xs), 16), 4)) if xs[0].size < 2**14 else len(xs)
        padded = xs[np.arange(size) % len(xs)]
        return np.asarray(_outputs_of_batch(self, padded))[: len(xs)]

    def _scores_in_jax(self, xs: np.ndarray) -> np.ndarray:
        rows = self._raw_outputs(xs).reshape(len(xs), -1).astype(np.float32)
        with np.errstate(all="ignore"):
            scores = self.reading.scores(rows)
            if self.outputs == "values" or self.head is not None:
                return scores
            return self.reading.following(scores, self.reading.decide(rows))

    def _prepare(self, x: jax.Array) -> jax.Array:
        if not jnp.issubdtype(x.dtype, jnp.floating):
            raise InputError(f"it takes floats, with pixels in [0, 1], and not {x.dtype}.")
        if not self.layout.accepts(x.shape):
            raise InputError(
                f"it takes one input of {show(self.input_shape or ())}, and not {show(x.shape)}."
            )
        for flag, values in (("--mean", self.mean), ("--std", self.std)):
            if values is not None and values.size not in (1, x.shape[channel_axis(x.shape)]):
                raise InputError(
                    f"{flag} has {values.size} values, but an input of {show(x.shape)} needs one, "
                    "or one for each channel."
                )
        x = self.layout.in_its_colours(x, x.shape)
        if self.mean is not None:
            x = x - jnp.broadcast_to(along_channels(self.mean, x.shape), x.shape)
        if self.std is not None:
            x = x / jnp.broadcast_to(along_channels(self.std, x.shape), x.shape)
        return self.layout.arrange(x)

    def _probed(self) -> "Classifier":
        assert self.input_shape is not None
        shape = self.input_shape
        try:
            rows = self._raw_outputs(near_probes(shape))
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
        n_classes = count_classes(rows.shape[1:], self.outputs)

        def far_rows() -> np.ndarray:
            far = self._raw_outputs(far_probes(shape)).astype(np.float32)
            return answered(far.reshape(len(far), -1))

        def is_proved_bounded() -> bool:
            own = jax.tree_util.Partial(_own_outputs, self)
            is_bounded = not self.is_black_box and within_unit_range(far_rows())
            return is_bounded and stays_in_unit_range(own, shape)

        rows = rows.reshape(len(rows), -1).astype(np.float32)
        reading, rule = settle(self.reading, rows, far_rows, is_proved_bounded)
        notes = replace(self.notes, rules=self.rules | ({"outputs": rule} if rule else {}))
        reading = reading._replace(is_settled=True)
        return replace(self, reading=reading, n_classes=n_classes, notes=notes)


def _own_outputs(classifier: Classifier, x: jax.Array) -> jax.Array:
    return pick(classifier.model(classifier._prepare(x)), None)


_outputs_of_batch = jax.jit(jax.vmap(_own_outputs, (None, 0)))


def assemble(
    adapted: Adapted, mean: jax.Array | None, std: jax.Array | None, notes: Notes
) -> Classifier:
    if "pixels" in adapted.rules and (mean is not None or std is not None):
        raise InputError("it takes uint8 pixels, so --mean and --std cannot apply.")
    if "normalisation" in adapted.rules and (mean is not None or std is not None):
        raise InputError("it normalises its inputs by itself, so leave out --mean and --std.")
    model, layout, reading, n_classes, rules, classes, features, judge, *_, schema = adapted
    if schema and schema.takes_missing and (mean is not None or std is not None):
        if schema.texts:
            raise InputError("it takes text, so --mean and --std cannot apply.")
        schema = replace(schema, stand_ins=np.full_like(schema.stand_ins, np.nan))
    rules = rules | {"normalisation": rules.get("normalisation", notes.rules["normalisation"])}
    notes = replace(notes, rules=rules, classes=classes, features=features, judge=judge)
    notes = replace(notes, roles=adapted.roles, rescaling=adapted.rescaling, schema=schema)
    notes = replace(notes, own_size=adapted.own_size)
    if notes.choices.channels == "bgr":
        layout, rules["channels"] = layout._replace(is_bgr=True), "BGR, as given"
    # A threshold has to suit the number of outputs, and tags may still need one.
    is_known = reading.outputs in ("logits", "probabilities", "values") and n_classes is not None
    reading = reading._replace(is_settled=is_known and reading.threshold is None)
    return Classifier(model, mean, std, layout, reading, n_classes, notes)


def image_size(model: Any) -> tuple[int, ...] | None:
    """The height and width of the images that a model takes, or its volumes' shape, if it says."""
    shape = (model.input_shape or ()) if isinstance(model, Classifier) else ()
    if len(shape) == 4:
        return shape
    if len(shape) != 3 or model.layout.flat:
        return None
    return model.notes.own_size or shape[:2]


def schema_of(model: Any) -> Schema | None:
    """What a model shows of the table that it takes, if it is a classifier that does."""
    return model.notes.schema if isinstance(model, Classifier) else None
