"""Opens a model in onnxruntime, or in ONNX's reference code where onnxruntime has no kernel."""

import os
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import onnx

from ..._base.blame import one_line
from ..._base.errors import InputError

#: From each input by its name to the outputs.
Engine = Callable[[dict[str, np.ndarray]], list[np.ndarray]]

#: Later versions of the format only add types, and onnxruntime refuses one newer than itself.
_NEWEST_FORMAT = 10


def open_engine(model: onnx.ModelProto, outputs: Sequence[str], threads: int = 0) -> Engine:
    """The outputs may be inner tensors, and 0 threads means all. It raises only `InputError`."""
    # Its official builds report usage over the network unless this is set when they start.
    os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
    import onnxruntime

    inner = sorted(set(outputs) - {value.name for value in model.graph.output})
    changes = onnx.ModelProto(
        ir_version=min(model.ir_version, _NEWEST_FORMAT),
        graph=onnx.GraphProto(output=[onnx.ValueInfoProto(name=name) for name in inner]),
    )
    settings = onnxruntime.SessionOptions()
    settings.log_severity_level, settings.intra_op_num_threads = 4, threads
    settings.add_session_config_entry("session.intra_op.allow_spinning", "0")
    try:
        # From bytes, so it opens no file. Protobuf merges messages that follow each other.
        data = model.SerializeToString() + changes.SerializeToString()
        session = onnxruntime.InferenceSession(
            data, settings, providers=["CPUExecutionProvider"], enable_fallback=False
        )
    except Exception as error:  # onnxruntime's errors have no common base of their own.
        session = _reference(model, error)

    def run(feed: dict[str, np.ndarray]) -> list[np.ndarray]:
        try:
            with np.errstate(all="ignore"):
                return [np.asarray(y) for y in session.run(list(outputs), feed)]
        except Exception as error:
            raise _refusal(error) from error

    return run


def _reference(model: onnx.ModelProto, cause: Exception) -> Any:
    """onnxruntime has no kernels for bfloat16, few for float64, and none for the newest opsets."""
    if not any(words in str(cause) for words in ("NOT_IMPLEMENTED", "only *guarantees* support")):
        raise _refusal(cause) from cause
    from onnx.reference import ReferenceEvaluator

    try:
        return ReferenceEvaluator(model)
    except Exception:
        raise _refusal(cause) from cause


def _refusal(error: Exception) -> InputError:
    return InputError(f"onnxruntime cannot run it: {one_line(error)}.")
