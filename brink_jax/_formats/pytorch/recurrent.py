"""PyTorch's recurrent layers as ONNX's, which keeps them loops. Their operators unroll them."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch  # type: ignore[import-not-found,unused-ignore]

from .call import Call
from .memory import as_numpy

#: For each function: ONNX's operator, which of PyTorch's gates each of its own is, and attributes.
LAYERS: dict[Any, tuple[str, list[int], dict[str, Any]]] = {
    torch.lstm: ("LSTM", [0, 3, 1, 2], {}),
    torch.gru: ("GRU", [1, 0, 2], {"linear_before_reset": 1}),
    torch.rnn_tanh: ("RNN", [0], {}),
}


def is_plain(call: Call, args: Sequence[Any]) -> bool:
    """Whether it is float32, with stored weights, and with no packing, projection or dropout."""
    if len(args) != 9 or not isinstance(args[3], bool):
        return False
    x, _, weights, has_bias, layers, dropout, is_training, is_two_way, _ = args
    count = layers * (1 + is_two_way) * (4 if has_bias else 2)
    is_stored = len(weights) == count and not any(map(call.memory.varies, weights))
    return is_stored and x.dtype == torch.float32 and not (is_training and dropout)


def recurrent(call: Call, function: Any, args: Sequence[Any]) -> list[str]:
    """The output at each step, and each part of the last state."""
    x, state, weights, _, layers, _, _, is_two_way, is_batch_first = args
    (operator, gates, attributes), ways = LAYERS[function], 1 + is_two_way
    states = [state] if isinstance(state, torch.Tensor) else state
    arrays = [as_numpy(w) for w in weights]
    arrays = [w.reshape(len(gates), -1, *w.shape[1:])[gates].reshape(w.shape) for w in arrays]
    each, ends = len(arrays) // layers, []
    y = call("Transpose", x, perm=[1, 0, 2]) if is_batch_first else call.operand(x)
    for layer in range(layers):
        own = arrays[layer * each :][:each]
        w, r, *biases = (np.stack(own[i :: each // ways]) for i in range(each // ways))
        steps = call(
            operator,
            *(y, w, r, np.concatenate(biases, 1) if biases else None, None),
            *(part[layer * ways :][:ways] for part in states),
            outputs=1 + len(states),
            hidden_size=r.shape[-1],
            direction="bidirectional" if is_two_way else "forward",
            **attributes,
        )
        ends.append(steps)
        y = call("Reshape", call("Transpose", steps, perm=[0, 2, 1, 3]), [0, 0, -1])
    lasts = [call("Concat", *(f"{e}:{i + 1}" for e in ends), axis=0) for i in range(len(states))]
    return [call("Transpose", y, perm=[1, 0, 2]) if is_batch_first else y, *lasts]
