"""Runs a module as its user does, and writes down each operator that depends on the input.

PyTorch's exporters run other code than the module's: they change what `//` means, freeze what
`.item()` gives, and take the branches that are meant for tracing. Here nothing but the operators
is translated, and a value that leaves them for Python ends the recording.
"""

import contextlib
import pickle
import random
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import onnx
import torch  # type: ignore[import-not-found,unused-ignore]
from torch._decomp import decomposition_table  # type: ignore[import-not-found,unused-ignore]
from torch.utils._python_dispatch import (  # type: ignore[import-not-found,unused-ignore]
    TorchDispatchMode,
)
from torch.utils._pytree import tree_leaves  # type: ignore[import-not-found,unused-ignore]

from ..._base.blame import one_line
from ..._base.errors import InputError, Unsupported
from .builder import INPUT, Builder
from .call import Call
from .memory import Memory, as_numpy, held_type
from .recurrent import LAYERS, is_plain, recurrent
from .rules import RULES, NoRule

#: Each way through the module's branches is a run, and a part of the graph.
MAX_PATHS = 16

#: Operators whose result is a view of an argument, or depends on its shape alone.
_READ_NO_VALUES = {
    *("_unsafe_view", "unsafe_split", "unsafe_split_with_sizes"),
    *("squeeze_", "unsqueeze_", "t_", "transpose_", "detach_"),
    *("full_like", "ones_like", "zeros_like", "new_full", "new_ones", "new_zeros"),
}
#: PyTorch's definitions also use a second set of operators, of which these mean the same.
_ALSO_PRIMITIVES = {"add", "sub", "mul", "round", "where", "maximum", "minimum", "abs", "neg"}
#: Functions that may give Python something else than a tensor. A truth value is a branch.
_MAY_ANSWER = {
    *("__get__", "__len__", "__hash__", "__iter__", "dim", "ndimension", "numel", "nelement"),
    *("size", "stride", "type", "is_contiguous", "is_floating_point", "is_complex", "result_type"),
    *("__bool__", "is_nonzero", "item", "element_size", "storage_offset", "get_device"),
}
#: Functions that copy values into a new tensor without an operator.
_COPY_VALUES = {"tensor", "as_tensor", "asarray", "new_tensor", "new"}


def record(module: Any, example: Any) -> onnx.ModelProto:
    """The module's function on inputs like `example`. Raises `Unsupported` with the cause."""
    scripts = (each for each in module.modules() if isinstance(each, torch.jit.ScriptModule))
    if any("prim::tolist" in str(getattr(each, "inlined_graph", "")) for each in scripts):
        raise Unsupported(_leak("tolist"))
    builder, draws = Builder(), torch.Generator().manual_seed(0)
    other = 3 * torch.randn(example.shape, generator=draws) if example.is_floating_point() else 1
    before = _random_states()
    output, dtype = _all_paths(module, example, builder)
    # A draw that seldom changes the result would show in no recording.
    if _random_states() != before:
        raise Unsupported("it draws random numbers")
    # Equal names are equal graphs. This shows state, randomness and what passes the operators by.
    if _all_paths(module, (example + other).to(example.dtype), builder)[0] != output:
        raise Unsupported("it computes another function on each call, or works outside PyTorch")
    return builder.model(as_numpy(example), output, held_type(dtype))


def _random_states() -> tuple[Any, ...]:
    """Those of the generators that PyTorch, NumPy and Python share with every caller."""
    numpy_state = pickle.dumps(np.random.get_state())  # noqa: NPY002
    return torch.get_rng_state().tolist(), numpy_state, random.getstate()


def _all_paths(module: Any, example: Any, builder: Builder) -> tuple[str, Any]:
    """The output's name and type. Where the module branches, it is a choice between both ways."""
    kinds = []

    def explore(answers: list[bool]) -> str:
        run = _Run(builder, answers)
        name, y = run.output_of(module, example.clone())
        kinds.append((y.shape, y.dtype))
        if len(kinds) > MAX_PATHS:
            raise Unsupported(_TOO_BRANCHED)
        for i in reversed(range(len(answers), len(run.conditions))):
            otherwise = explore([*answers, *[False] * (i - len(answers)), True])
            name = builder.node("Where", run.conditions[i], otherwise, name)
        return name

    name = explore([])
    if len(set(kinds)) > 1:
        raise Unsupported("the shape of its output depends on its input's values")
    return name, kinds[0][1]


_TOO_BRANCHED = (
    f"it branches on its input's values in over {MAX_PATHS} ways, which torch.where would avoid"
)


def _leak(function: str) -> str:
    return f"it takes values that depend on its input out of their tensor, by {function}"


class _Run(TorchDispatchMode):
    """One call of the module. Its first branches get the `answers`, and later ones False."""

    def __init__(self, builder: Builder, answers: Sequence[bool]) -> None:
        super().__init__()
        self.memory, self.answers = Memory(builder), answers
        self.conditions: list[str] = []
        #: Whether an operator is being translated, and whether none is to be.
        self.is_busy = self.is_paused = False
        #: Kept here too, since the module may catch the exception.
        self._refusal: Unsupported | None = None

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        """Guarding against torch.compile would import it, which takes seconds."""
        return False

    def output_of(self, module: Any, x: Any) -> tuple[str, Any]:
        self.memory.write(x, Call(self.memory, x.dtype, x.shape).rounded(INPUT))
        try:
            # TorchScript's fused kernels would pass the operators by.
            with torch.no_grad(), torch.jit.optimized_execution(False), _Functions(self), self:
                y = module(x)
        except Exception as error:  # The user's code may raise anything.
            if self._refusal is None and isinstance(error, InputError):
                raise
            cause = f"one way through it raises {type(error).__name__}: {one_line(error)}"
            raise self._refusal or Unsupported(cause) from error
        if self._refusal is not None:
            raise self._refusal
        return self.memory.read(y), y

    def refuse(self, cause: str) -> None:
        self._refusal = self._refusal or Unsupported(cause)
        raise self._refusal

    def __torch_dispatch__(self, op: Any, _: Any, args: Any = (), kwargs: Any = None) -> Any:
        was_busy, self.is_busy = self.is_busy, True
        try:
            return self._dispatch(op, args, kwargs or {})
        except Unsupported as error:
            self.refuse(str(error))
        finally:
            self.is_busy = was_busy

    def _dispatch(self, op: Any, args: Any, kwargs: dict[str, Any]) -> Any:
        name = op.overloadpacket.__name__
        if "empty" in name:  # Or else the graph would hold whatever was in that memory.
            return op(*args, **kwargs).zero_()
        if self.is_paused or not any(map(self.memory.varies, tree_leaves((args, kwargs)))):
            return op(*args, **kwargs)
        if torch._C._dispatch_has_kernel_for_dispatch_key(op.name(), "CompositeImplicitAutograd"):
            with self:  # It is no more than calls of other operators.
                return op.decompose(*args, **kwargs)
        if op.namespace not in ("aten", "prims") or "out" in kwargs:
            raise Unsupported(f"its operator {op} is not supported")
        if op.is_view or name in _READ_NO_VALUES:
            return op(*args, **kwargs)
        if name == "_local_scalar_dense":
            return self._branch(args[0])
        if op._schema.is_mutable and name.endswith("_"):
            plain = getattr(getattr(torch.ops.aten, name[:-1], None), op._overloadname, None)
            if args[0].numel():
                (result,) = self._translated(plain or op, name[:-1], args, kwargs, [args[0]])
                self.memory.write(args[0], result)
            return op(*args, **kwargs)
        results = op(*args, **kwargs)
        tensors = tree_leaves(results)
        if not isinstance(tensors[0], torch.Tensor):
            raise Unsupported(_leak(name))
        # A mask that picks nothing of this input may pick something of another.
        picks = tree_leaves(args[1:] if name == "index" else args)
        is_sized_by_values = torch.Tag.dynamic_output_shape in op.tags
        if is_sized_by_values and not tensors[0].numel() and any(map(self.memory.varies, picks)):
            raise Unsupported(f"the shape of what its operator {op} gives depends on its input")
        names = self._translated(op, name, args, kwargs, tensors) if tensors[0].numel() else []
        for place, tensor in enumerate(tensors):
            self.memory.write(tensor, names[place] if place < len(names) else None)
        return results

    def _branch(self, value: Any) -> bool:
        if value.dtype != torch.bool:
            raise Unsupported(_leak("item"))
        if len(self.conditions) == MAX_PATHS:
            raise Unsupported(_TOO_BRANCHED)
        self.conditions.append(self.memory.builder.node("Reshape", self.memory.read(value), []))
        place = len(self.conditions) - 1
        return place < len(self.answers) and self.answers[place]

    def _translated(
        self, op: Any, name: str, args: Any, kwargs: dict[str, Any], results: Sequence[Any]
    ) -> list[str]:
        """The names of the first results, by our rule or else by PyTorch's own definition."""
        if name in RULES and (op.namespace == "aten" or name in _ALSO_PRIMITIVES):
            call = Call(self.memory, results[0].dtype, results[0].shape, op)
            with contextlib.suppress(NoRule):
                names = RULES[name](call, *args, **kwargs)
                first, *others = [names] if isinstance(names, str) else names
                return [call.rounded(first), *others]
        definition: Callable[..., Any] | None = decomposition_table.get(op)
        if definition is None or op._schema.is_mutable:
            raise Unsupported(f"its operator {op} is not supported")
        with self:
            parts = tree_leaves(definition(*args, **kwargs))
        names = []
        for part, result in zip(parts, results, strict=True):
            if not self.memory.is_known(part):
                break
            names.append(Call(self.memory, result.dtype, result.shape).converted(part))
        return names


class _Functions(torch.overrides.TorchFunctionMode):
    """Sees the module's own calls, and refuses those that read memory with no operator."""

    def __init__(self, run: _Run) -> None:
        super().__init__()
        self._run = run

    def __torch_function__(self, function: Any, _: Any, args: Any = (), kwargs: Any = None) -> Any:
        run, varies = self._run, self._run.memory.varies
        if function is torch.nn.functional.one_hot and varies(args[0]):
            return _one_hot(*args, **kwargs or {})
        if function in LAYERS and is_plain(call := Call(run.memory, torch.float32, ()), args):
            return self._recurrent(call, function, args)
        result = function(*args, **kwargs or {})
        name = getattr(function, "__name__", "")
        if run.is_busy or name in _MAY_ANSWER:
            return result
        if any(map(varies, tree_leaves((args, kwargs)))):
            are_tensors = all(isinstance(x, torch.Tensor | None) for x in tree_leaves(result))
            if not are_tensors or (name in _COPY_VALUES and not varies(result)):
                run.refuse(_leak(name))
        return result

    def _recurrent(self, call: Call, function: Any, args: Any) -> Any:
        self._run.is_paused = True
        try:
            names, results = recurrent(call, function, args), function(*args)
        finally:
            self._run.is_paused = False
        for result, name in zip(results, names, strict=True):
            call.memory.write(result, name)
        return results


def _one_hot(ids: Any, num_classes: int = -1) -> Any:
    """PyTorch's own reads the largest number, to check it."""
    count = num_classes if num_classes >= 0 else ids.max().item() + 1
    return (ids[..., None] == torch.arange(count)).long()
