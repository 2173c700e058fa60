"""The differential oracle: what counts as a finding, and how near a mutant is to being one."""

import dataclasses
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from spec_jax import Property

from .. import _memory
from .._model import Model, scores
from .masked_call import masked_call

# Float logits differ in their last bits between batch sizes and devices. A label counts only if it
# leads by this share of the largest logit, or of 1, so that a finding replays.
_CLEAR_LEAD = 1e-4
#: From a mutant's outputs and the original's to a number that rises towards a failure.
Objective = Callable[[Array, Array], Array]
_PIXELS = np.arange(256, dtype=np.float32) / np.float32(255)


class Verdict(NamedTuple):
    """The oracle's answer for one input."""

    valid: Array
    label: Array
    other_label: Array
    hit: Array
    #: Whether it meets the goal, if only by a lead that rounding could undo.
    is_past: Array
    #: The paper's fitness, 1 - cosine to the original's class, up to an increasing map.
    remoteness: Array
    #: Rises towards the goal: the margin that is left to cross, negated.
    progress: Array
    #: The model's outputs, if the goal or the objective needs them.
    outputs: Array | None = None


class _Answer(NamedTuple):
    """One model's scores: int32 for an HDC model, and float32 logits for any other."""

    scores: Array
    valid: Array
    unit: Array

    def has_class(self, label: Array) -> Array:
        return label < len(self.scores)

    @property
    def outputs(self) -> Array:
        return self.scores * self.unit

    @property
    def label(self) -> Array:
        return jnp.argmax(self.scores).astype(jnp.int32)

    @property
    def is_exact(self) -> bool:
        return bool(jnp.issubdtype(self.scores.dtype, jnp.integer))

    @property
    def is_clear(self) -> Array:
        if self.is_exact:
            return jnp.bool_(True)
        size = jnp.max(jnp.abs(self.scores), where=jnp.isfinite(self.scores), initial=1)
        return self.lead(self.label) > _CLEAR_LEAD * size

    def remoteness(self, label: Array) -> Array:
        """How unlike the class `label` the input is."""
        score = self.scores[label].astype(jnp.float32)
        if self.is_exact:
            return -score
        return jax.nn.logsumexp(self.scores, where=jnp.arange(len(self.scores)) != label) - score

    def lead(self, label: Array) -> Array:
        """The score of `label`, less the best of the others."""
        others = jnp.arange(len(self.scores)) != label
        rival = jnp.max(self.scores, where=others, initial=self.scores.min())
        return (self.scores[label] - rival).astype(jnp.float32)


class _Label(NamedTuple):
    """The answer of a model that gives a label and no scores."""

    label: Array
    valid: Array
    unit: float = 1.0
    is_clear: bool = True

    @property
    def outputs(self) -> Array:
        return self.label[None]

    def has_class(self, label: Array) -> Array:
        return jnp.bool_(True)

    def lead(self, label: Array) -> Array:
        return jnp.where(label == self.label, 1, -1).astype(jnp.float32)


@dataclasses.dataclass(frozen=True)
class Oracle:
    """A model and a goal, which is any other label unless a field of `Fuzzer` gives another.

    For a property, the label is 0 where it holds and 1 where it fails.
    """

    model: Any
    target: ArrayLike | None = None
    against: Any = None
    property: Property | None = None
    objective: Objective | None = None
    #: The original's `Verdict.outputs`, once it has been judged.
    original: Array | None = None
    #: Whether an HDC model leaves out the inputs that are not live, whose labels are then any.
    skips: bool = False

    def __post_init__(self) -> None:
        if self.target is not None and self.against is not None:
            raise ValueError("give a target or a second model, not both")
        if self.property is not None and (self.target is not None or self.against is not None):
            raise ValueError("a target or a second model is about labels, so it takes no property")
        models = [model for model in (self.model, self.against) if model is not None]
        kinds = {
            (m.levels, m.alphabet) if isinstance(m, Model) and m.takes_symbols else None
            for m in models
        }
        if len(kinds) > 1:
            raise ValueError("a model of symbols is compared only with one of the same symbols")
        target = 0 if self.target is None else self.target
        if jnp.ndim(target) or not jnp.issubdtype(jnp.result_type(target), jnp.integer):
            raise TypeError("the target must be one integer label")

    def judge(self, x: Array, before: Array | None, live: Array) -> Verdict:
        """Judges an input against the original's label, or as the original if `before` is None."""
        if self.property is not None:
            verdict = self._by_property(self.property, self._outputs(self.model, x, live), live)
        else:
            answer = self._ask(self.model, x, live)
            verdict = self._by_label(answer, x, before, live)
            if self.objective is not None:
                verdict = verdict._replace(outputs=answer.outputs)
        if self.objective is None or verdict.outputs is None:
            return verdict
        original = verdict.outputs if self.original is None else self.original
        value = jnp.asarray(self.objective(verdict.outputs, original), jnp.float32)
        if value.ndim:
            raise ValueError(f"an objective must return one number, not the shape {value.shape}")
        return verdict._replace(progress=value, remoteness=value)

    def _by_property(self, asked: Property, outputs: Array, live: Array) -> Verdict:
        outputs = outputs.ravel().astype(jnp.promote_types(outputs.dtype, jnp.float32))
        reference = asked.reference(outputs if self.original is None else self.original)
        valid = live & jnp.isfinite(outputs).all()
        fails = valid & asked.is_violated(outputs, reference)
        progress = -jnp.min(asked.margins(outputs, reference)).astype(jnp.float32)
        label = fails.astype(jnp.int32)
        # A tolerance is met at a margin of 0, and left only where the margin is below that.
        is_past = fails | (valid & (progress > 0))
        return Verdict(valid, label, label, fails, is_past, progress, progress, outputs)

    def _by_label(
        self, answer: _Answer | _Label, x: Array, before: Array | None, live: Array
    ) -> Verdict:
        label, valid = answer.label, answer.valid
        before = label if before is None else before
        if self.against is not None:
            other = self._ask(self.against, x, live)
            counts = [len(a.scores) for a in (answer, other) if isinstance(a, _Answer)]
            if len(set(counts)) > 1:
                raise ValueError(f"the two models have {counts[0]} and {counts[1]} classes")
            valid &= other.valid
            differ = label != other.label
            is_past = valid & differ
            hit = is_past & answer.is_clear & other.is_clear
            # Two models part where either is about to change its mind.
            gap = jnp.minimum(*(a.lead(a.label) * a.unit for a in (answer, other)))
            progress = jnp.where(differ, gap, -gap)
            return Verdict(valid, label, other.label, hit, is_past, progress, progress)
        if self.target is not None:
            target = jnp.asarray(self.target, jnp.int32)
            valid &= (target >= 0) & answer.has_class(target)
            hit, progress = label == target, answer.lead(target)
            remoteness = progress
        else:
            hit, progress = label != before, -answer.lead(before)
            remoteness = answer.remoteness(before) if isinstance(answer, _Answer) else progress
        is_past = valid & hit
        hit = is_past & answer.is_clear
        return Verdict(valid, label, label, hit, is_past, remoteness, progress)

    def _ask(self, model: Any, x: Array, live: Array) -> _Answer | _Label:
        if isinstance(model, Model):
            is_own = model is self.model and jnp.issubdtype(x.dtype, jnp.integer)
            is_own |= model.takes_symbols
            levels = x if is_own else model.quantise(self._floats(x))
            found = scores(model, levels, live if self.skips else None)
            return _Answer(found, live, _memory.cosine_unit(model.prototypes))
        logits = self._outputs(model, x, live)
        if logits.ndim == 0 and not jnp.issubdtype(logits.dtype, jnp.floating):
            return _Label(logits.astype(jnp.int32), live & (logits.astype(jnp.int32) >= 0))
        logits = logits.astype(jnp.float32)
        if logits.ndim != 1 or len(logits) < 2:
            raise ValueError(
                f"a classifier must return a logit for each class, not the shape {logits.shape}"
            )
        valid = live & jnp.isfinite(logits.max()) & ~jnp.isnan(logits).any()
        return _Answer(logits, valid, jnp.float32(1))

    def _outputs(self, model: Any, x: Array, live: Array) -> Array:
        if isinstance(model, Model):
            return self._ask(model, x, live).outputs
        with jax.default_matmul_precision("highest"):
            return masked_call(model, self._floats(x), live)

    def _floats(self, x: Array) -> Array:
        if jnp.issubdtype(x.dtype, jnp.floating):
            return x
        if isinstance(self.model, Model):
            return self.model.dequantise(x)
        # A table, since XLA would turn a division into a product that rounds differently.
        return jnp.asarray(_PIXELS)[x]
