"""One call of an operator of PyTorch's, to which a rule adds ONNX nodes."""

import dataclasses
from collections.abc import Sequence
from typing import Any

import numpy as np
import onnx
import torch  # type: ignore[import-not-found,unused-ignore]

from .memory import HALVES, Memory, held_type


@dataclasses.dataclass(frozen=True)
class Call:
    """Adds nodes for one call of `op`, whose result has this type and shape."""

    memory: Memory
    dtype: Any
    shape: Sequence[int]
    op: Any = None

    def __call__(self, operator: str, *inputs: Any, **attributes: Any) -> str:
        """Tensors and numbers among the inputs are first brought to the call's type."""
        return self.memory.builder.node(operator, *map(self.operand, inputs), **attributes)

    def of(self, dtype: Any) -> "Call":
        return dataclasses.replace(self, dtype=dtype)

    def operand(self, value: Any) -> Any:
        if isinstance(value, torch.Tensor):
            return self.converted(value)
        if not isinstance(value, int | float):
            return value
        with np.errstate(over="ignore"):
            number = np.array(value, held_type(self.dtype))
        if self.dtype not in HALVES or float(torch.tensor(value, dtype=self.dtype)) == number:
            return number
        # Some kernels round a number to half precision. As a computed value, it is bounded so.
        return self.rounded(self("Mul", number, 1))

    def converted(self, tensor: Any) -> str:
        name = self.memory.read(tensor)
        if tensor.dtype == self.dtype:
            return name
        to = onnx.helper.np_dtype_to_tensor_dtype(held_type(self.dtype))
        if self.dtype in HALVES and not self.memory.varies(tensor):
            return self.rounded(self("Mul", self("Cast", name, to=to), 1))
        return self.rounded(self("Cast", name, to=to))

    def rounded(self, name: str) -> str:
        if self.dtype not in HALVES:
            return name
        return self("Cast", self("Cast", name, to=HALVES[self.dtype]), to=onnx.TensorProto.FLOAT)

    def scaled(self, value: Any, factor: float) -> Any:
        return value if factor == 1 else self("Mul", value, factor)
