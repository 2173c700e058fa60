"""Runs through onnxruntime a model that we cannot import."""

import math
import os

import numpy as np
import onnx

from ..._base.blame import one_line
from ..._base.errors import InputError
from .signature import Input, class_name, find_classes, find_inputs, find_outputs, only_output

_TYPES = ("float32", "float64", "float16", "uint8", "int32", "int64", "bool")


class Session:
    """A function from a NumPy batch of inputs in the file's layout to a row of outputs for each.

    A model with several inputs takes them as one row. Raises ImportError without onnxruntime.
    """

    def __init__(self, model: onnx.ModelProto, output: str | None = None) -> None:
        # Its official builds report usage over the network unless this is set when they start.
        os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
        import onnxruntime

        self.inputs = inputs = find_inputs(model.graph)
        self._output = only_output(find_outputs(model.graph, output))
        if odd := [value for value in inputs if value.type_name not in _TYPES]:
            raise InputError(
                f"Brink cannot feed its input {odd[0].name} to onnxruntime either. Export the part "
                "of the model that takes numbers."
            )
        self.takes_levels = any(value.type_name == "uint8" for value in inputs)
        others = [value.name for value in model.graph.output if value.name != self._output]
        self._classes = find_classes(model.graph) or ()
        self._label = others if output is None and len(others) == 1 and self._classes else []
        for node in model.graph.node:
            if node.op_type == "ZipMap" and self._output in node.output and node.input:
                self._output = node.input[0]  # The same scores, as a tensor.
        if all(value.name != self._output for value in model.graph.output):
            model.graph.output.add(name=self._output)
        settings = onnxruntime.SessionOptions()
        settings.log_severity_level = 4
        try:
            # From bytes, whose external data `read_model` has inlined, so it opens no file.
            self._session = onnxruntime.InferenceSession(
                model.SerializeToString(),
                settings,
                providers=["CPUExecutionProvider"],
                enable_fallback=False,
            )
            out = self._run([np.zeros(value.smallest, np.float32) for value in inputs])
        except Exception as error:  # onnxruntime's errors have no common base of their own.
            raise InputError(f"onnxruntime cannot run it either: {one_line(error)}.") from error
        if out.dtype.kind != "f":
            raise InputError(
                f"Its output {self._output} holds labels, and not a score for each class. Export "
                "the model with its scores, and pick them with --output NAME."
            )
        firsts = {value.shape[0] if len(value.shape) > 1 else 0 for value in inputs}
        #: How many examples a run takes: None for any number, and 0 if it has no batch axis.
        self._batch = firsts.pop() if len(firsts) == 1 else 0
        if self._batch not in (None, 1) and out.shape[:-1][:1] != (self._batch,):
            self._batch = 0
        self.shapes = [v.example if self._batch == 0 else v.smallest[1:] for v in inputs]
        self.n_outputs = out.size // (self._batch or 1)

    def __call__(self, xs: np.ndarray) -> np.ndarray:
        size = len(xs) if self._batch is None else max(self._batch, 1)
        rows = xs.reshape(len(xs), -1)
        rows = np.concatenate([rows, np.zeros((-len(xs) % size, rows.shape[1]), xs.dtype)])
        ends = np.cumsum([math.prod(shape) for shape in self.shapes])
        results = []
        for start in range(0, len(rows), size):
            parts = zip(
                np.split(rows[start : start + size], ends[:-1], 1), self.inputs, strict=True
            )
            feed = [part.reshape([n or size for n in value.shape]) for part, value in parts]
            results.append(self._run(feed).reshape(size, -1))
        return np.concatenate(results)[: len(xs)].astype(np.float32)

    def _run(self, xs: list[np.ndarray]) -> np.ndarray:
        feed = {value.name: _typed(x, value) for x, value in zip(xs, self.inputs, strict=True)}
        scores, *labels = map(np.array, self._session.run([self._output, *self._label], feed))
        if labels and scores.shape == (labels[0].size, len(self._classes)):
            # The label has the last word: a support vector machine's scores may rank otherwise.
            own = [self._classes.index(class_name(x)) for x in labels[0].reshape(-1).tolist()]
            rows, top = np.arange(len(scores)), scores.argmax(1)
            scores[rows, own], scores[rows, top] = scores[rows, top], scores[rows, own]
        return scores


def _typed(x: np.ndarray, value: Input) -> np.ndarray:
    if value.type_name == "uint8":
        x = np.clip(x * 255, 0, 255)
    return (x if value.type_name.startswith("float") else np.rint(x)).astype(value.type_name)
