"""Runs the user's file as it is, as the judge of our import and of every witness."""

import functools
import hashlib
import math
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import onnx

from ..._base.cores import cores
from ..._base.errors import InputError
from .engines import Engine, open_engine
from .messages import find_all
from .operators.base import is_float
from .signature import Input, find_inputs
from .texts import Spelling, reads_prose


class Runtime:
    """Maps a NumPy batch `[N, ...]` to one `[N, size]` array for each output, in its own type.

    An example is in the file's layout, and several inputs come in turn as one flat row. Whole
    numbers are rounded to the nearest, and a lone uint8 input takes [0, 1] as its 256 levels.
    The outputs may be inner tensors, and a ZipMap gives the scores that it would name. A text
    input takes codes, and the file gets the texts that its `spellings` have for them. A model
    that `reads_prose` takes the strings themselves.

    Nothing is loaded before the first use, which raises `InputError` if the file cannot be run.
    """

    def __init__(
        self,
        model: onnx.ModelProto,
        outputs: Sequence[str],
        spellings: Mapping[str, Spelling] | None = None,
    ) -> None:
        self._model, self._spellings = model, spellings or {}
        self.inputs = find_inputs(model.graph)
        self._reads_prose = reads_prose(model.graph)
        self.takes_levels = [value.type_name for value in self.inputs] == ["uint8"]
        scores = {n.output[0]: n.input[0] for n in model.graph.node if _is_zip_map(n)}
        self._outputs = [scores.get(name, name) for name in outputs]
        #: Whether a batch may be run at once. None until the first batch has shown it.
        self._batches: bool | None = None

    @functools.cached_property
    def digest(self) -> str:
        """A hash of the model, with the external weights that `read_model` has moved into it."""
        texts = "".join(repr([*map(list, each)]) for each in self._spellings.values()).encode()
        return hashlib.sha256(self._model.SerializeToString(deterministic=True) + texts).hexdigest()

    @property
    def shapes(self) -> list[tuple[int, ...]]:
        """The shape of each input for one example."""
        return [v.smallest[1:] if self._fixed_batch else v.example for v in self.inputs]

    @property
    def types(self) -> list[np.dtype]:
        """The type of each input in the file."""
        if self._reads_prose:
            return [np.dtype(object)]
        return [np.dtype(int) if v.name in self._spellings else _dtype(v) for v in self.inputs]

    def output_shape(self) -> tuple[int, ...]:
        """That of the first output for one example, before it becomes a row."""
        first, *_ = self._feed(
            list(map(np.zeros, (v.smallest for v in self.inputs), self.types)), 1
        )
        return first.shape[1:] if first.shape[:1] == (self._fixed_batch or 1,) else first.shape

    def __call__(self, xs: np.ndarray) -> list[np.ndarray]:
        parts = split_row(
            np.asarray(xs) * 255 if self.takes_levels else np.asarray(xs), self.shapes
        )
        batches, count = list(map(_typed, parts, self.types)), len(xs)
        if count == 0:
            zeros = np.zeros((1, sum(map(math.prod, self.shapes))), np.float32)
            return [y[:0] for y in self(zeros)]
        if count > 1 and self._batches is None:
            self._batches = self._keeps_examples_apart([x[[0, -1]] for x in batches])
        return [np.concatenate(ys) for ys in zip(*self._in_parts(batches), strict=True)]

    def _in_parts(self, batches: Sequence[np.ndarray]) -> list[list[np.ndarray]]:
        count = len(batches[0])
        is_shared = cores() > 1 and count >= _FEW * cores() and self._is_convolutional
        few = max(min(_FEW_VALUES // max(batches[0][0].size, 1), count // (2 * cores())), _FEW)
        size = 1 if not self._batches else few if is_shared else _MOST_AT_ONCE
        parts = [[x[i : i + size] for x in batches] for i in range(0, count, size)]
        if not is_shared:
            return list(map(self._run, parts))
        # A few images for each core stay in its cache, which beats all cores on each layer.
        return list(self._threads.map(functools.partial(self._run, engine=self._one_thread), parts))

    def _run(self, batches: Sequence[np.ndarray], engine: Engine | None = None) -> list[np.ndarray]:
        count = len(batches[0])
        if copies := self._fixed_batch:
            ys = self._feed([np.repeat(x, copies, 0) for x in batches], 1, engine)
            return [y[:1].reshape(1, -1) for y in ys]
        return [y.reshape(count, -1) for y in self._feed(batches, count, engine)]

    def _feed(
        self, batches: Sequence[np.ndarray], count: int, engine: Engine | None = None
    ) -> list[np.ndarray]:
        feed = {
            value.name: x.reshape([size or count for size in value.shape])
            for x, value in zip(batches, self.inputs, strict=True)
        }
        return (engine or self._engine)(
            feed | {n: each.spell(feed[n]) for n, each in self._spellings.items()}
        )

    def _keeps_examples_apart(self, pair: Sequence[np.ndarray]) -> bool:
        """Many files leave the batch size open, and then reshape or reduce as if it were 1."""
        is_open = all(value.shape[:1] == (None,) for value in self.inputs)
        if not is_open or any(map(_may_mix_examples, find_all(self._model, onnx.NodeProto))):
            return False
        alone = [self._run([x[i : i + 1] for x in pair]) for i in range(2)]
        try:
            together = self._feed(pair, 2)
        except InputError:
            return False
        for y, *singles in zip(together, *alone, strict=True):
            expected = np.concatenate(singles)
            if y.shape[:1] != (2,) or y.size != expected.size:
                return False
            y = y.reshape(expected.shape)
            if not np.all(np.isclose(y, expected, 1e-3) if y.dtype.kind == "f" else y == expected):
                return False
        return True

    @functools.cached_property
    def _fixed_batch(self) -> int:
        """The size of a first axis that all inputs and outputs share, if it is over 1. Else 0."""
        firsts = {value.shape[0] if len(value.shape) > 1 else 1 for value in self.inputs}
        batch = firsts.pop()
        if firsts or batch in (None, 1) or any(None in value.shape for value in self.inputs):
            return 0
        ys = self._feed(list(map(np.zeros, (v.smallest for v in self.inputs), self.types)), 1)
        scores = [y for y in ys if y.ndim > 1 or is_float(y.dtype)]  # A label has no other axis.
        return (batch or 0) if {y.shape[:-1][:1] for y in scores} == {(batch,)} else 0

    @functools.cached_property
    def _engine(self) -> Engine:
        return open_engine(self._model, self._outputs)

    @functools.cached_property
    def _one_thread(self) -> Engine:
        return open_engine(self._model, self._outputs, threads=1)

    @functools.cached_property
    def _threads(self) -> ThreadPoolExecutor:
        return ThreadPoolExecutor(cores())

    @functools.cached_property
    def _is_convolutional(self) -> bool:
        """Whether it is so, and large enough that a few images take longer than the call."""
        kernels = sum(math.prod(t.dims) for t in self._model.graph.initializer if len(t.dims) == 4)
        return kernels >= _MANY_WEIGHTS


#: The images that one thread takes at a time, in a network with so many weights in its kernels.
_FEW, _MANY_WEIGHTS = 4, 2**16
#: It takes more small ones, up to so many values, since each call waits for Python's lock.
_FEW_VALUES = 2**16
#: Larger batches are no faster, and every layer's output for the batch is held at once.
_MOST_AT_ONCE = 256


def split_row(xs: np.ndarray, shapes: Sequence[tuple[int, ...]]) -> list[np.ndarray]:
    """A batch for each input, from a batch of examples that hold the inputs in turn."""
    ends = np.cumsum([math.prod(shape) for shape in shapes])
    parts = np.split(xs.reshape(len(xs), ends[-1]), ends[:-1], axis=1)
    return [x.reshape(len(xs), *shape) for x, shape in zip(parts, shapes, strict=True)]


def _may_mix_examples(node: onnx.NodeProto) -> bool:
    """A scale or a maximum that is taken over the batch need not show on two examples."""
    axes = [axis for each in node.attribute if each.name == "axes" for axis in each.ints]
    is_reduction = node.op_type.startswith("Reduce") and (not axes or 0 in axes)
    return is_reduction or node.op_type.startswith("DynamicQuantize")


def _is_zip_map(node: onnx.NodeProto) -> bool:
    return node.op_type == "ZipMap" and len(node.input) == len(node.output) == 1


def _dtype(value: Input) -> np.dtype:
    if value.type_name in ("text", "of an unknown type"):
        raise InputError(
            f"Brink cannot feed its input {value.name} to onnxruntime. Export the part of the "
            "model that takes numbers."
        )
    return onnx.helper.tensor_dtype_to_np_dtype(value.element_type)


def to_whole(x: np.ndarray) -> np.ndarray:
    """The nearest whole numbers, and for a missing text its code."""
    return np.where(np.isnan(x), -1, np.rint(x))


def _typed(x: np.ndarray, dtype: np.dtype) -> np.ndarray:
    if dtype.kind == "O":
        return x.astype(str).astype(dtype)
    if dtype == np.uint8:
        x = np.clip(x, 0, 255)
    is_rounded = dtype.kind in "biu" and x.dtype.kind == "f"
    with np.errstate(over="ignore", invalid="ignore"):
        return (to_whole(x) if is_rounded else x).astype(dtype, copy=False)
