"""Runs through onnxruntime a model that we cannot import."""

import os

import numpy as np
import onnx

from .._blame import one_line
from .._errors import InputError
from .signature import find_signature

_DTYPES: dict[int, type[np.number]] = {
    onnx.TensorProto.FLOAT: np.float32,
    onnx.TensorProto.DOUBLE: np.float64,
    onnx.TensorProto.FLOAT16: np.float16,
    onnx.TensorProto.UINT8: np.uint8,
}


class Session:
    """A function from a NumPy batch of inputs in the file's layout to a row of outputs for each.

    Raises ImportError without onnxruntime.
    """

    def __init__(self, model: onnx.ModelProto) -> None:
        # Its official builds report usage over the network unless this is set when they start.
        os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
        import onnxruntime

        self._signature = signature = find_signature(model.graph)
        if signature.element_type not in _DTYPES:
            raise InputError("its input is neither floats nor uint8.")
        self.takes_levels = signature.element_type == onnx.TensorProto.UINT8
        settings = onnxruntime.SessionOptions()
        settings.log_severity_level = 4
        shape = tuple(size or 1 for size in signature.shape)
        try:
            # From bytes, whose external data `read_model` has inlined, so it opens no file.
            self._session = onnxruntime.InferenceSession(
                model.SerializeToString(),
                settings,
                providers=["CPUExecutionProvider"],
                enable_fallback=False,
            )
            out = self._run(np.zeros(shape, np.float32))
        except Exception as error:  # onnxruntime's errors have no common base of their own.
            raise InputError(f"onnxruntime cannot run it either: {one_line(error)}.") from error
        self._batched = len(shape) > 1 and (shape[0] == 1 or out.shape[:-1][:1] == shape[:1])
        self.input_shape = shape[1:] if self._batched else shape
        self.n_outputs = out.size // (shape[0] if self._batched else 1)

    def __call__(self, xs: np.ndarray) -> np.ndarray:
        if not self._batched:
            return np.stack([self._run(x).reshape(-1) for x in xs])
        size = self._signature.shape[0] or len(xs)
        padded = np.concatenate([xs, np.zeros((-len(xs) % size, *xs.shape[1:]), xs.dtype)])
        parts = [self._run(padded[i : i + size]) for i in range(0, len(padded), size)]
        return np.concatenate([part.reshape(size, -1) for part in parts])[: len(xs)]

    def _run(self, x: np.ndarray) -> np.ndarray:
        x = np.clip(np.rint(x * 255), 0, 255) if self.takes_levels else x
        feed = {self._signature.input: x.astype(_DTYPES[self._signature.element_type])}
        return np.asarray(self._session.run([self._signature.output], feed)[0], np.float32)
