"""Reads a pickle as plain data.

`pickle.Unpickler` with an allow-list would still call constructors on the file's arguments, hash
its nested tuples and allocate what its memo indices ask for. This reader imports and calls
nothing: what the pickle would have constructed becomes an inert `Call`. So the parts that are
never read, such as a discriminator, may name any global. `refuse_foreign` checks the rest.
"""

import pickletools
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import IO, Any

from ..._base.blame import one_line
from ..._base.errors import InputError

#: A snapshot of a generator, a discriminator and their average takes some 100,000.
MAX_INSTRUCTIONS = 5_000_000

STORAGES = {
    "FloatStorage": "<f4",
    "DoubleStorage": "<f8",
    "HalfStorage": "<f2",
    "BFloat16Storage": "bfloat16",
    "LongStorage": "<i8",
    "IntStorage": "<i4",
    "ByteStorage": "u1",
    "BoolStorage": "?",
}
_DICTIONARIES = {"collections.OrderedDict", "dnnlib.util.EasyDict"}
ALLOWED = _DICTIONARIES | {
    "__builtin__.set",
    "_codecs.encode",
    "builtins.set",
    "dill._dill._get_attr",
    "dill._dill._import_module",
    "dill._dill._load_type",
    "dnnlib.tflib.network.Network",
    "numpy.dtype",
    "numpy.ndarray",
    "torch._utils._rebuild_parameter",
    "torch._utils._rebuild_tensor_v2",
    "torch.nn.modules.sparse.Embedding",
    "torch.storage._load_from_bytes",
    "torch_utils.persistence._reconstruct_persistent_obj",
    *(f"torch.{name}" for name in STORAGES),
    *(
        f"numpy.{core}.{name}"
        for core in ("core", "_core")
        for name in ("multiarray.scalar", "multiarray._reconstruct", "numeric._frombuffer")
    ),
}

_VALUES = {
    *("BININT", "BININT1", "BININT2", "LONG1", "LONG4", "BINFLOAT"),
    *("BINSTRING", "SHORT_BINSTRING", "BINUNICODE", "SHORT_BINUNICODE", "BINUNICODE8"),
    *("BINBYTES", "SHORT_BINBYTES", "BINBYTES8", "BYTEARRAY8"),
}
_CONSTANTS = {"NONE": None, "NEWTRUE": True, "NEWFALSE": False, "EMPTY_TUPLE": ()}
_EMPTY = {"EMPTY_DICT": dict, "EMPTY_LIST": list, "EMPTY_SET": list}


@dataclass(eq=False, repr=False)
class Call:
    """A global with its arguments, its state and the items that were put in it.

    An allowed one goes by the last part of its name, and a foreign one by all of it.
    """

    name: str
    args: tuple[Any, ...] | None = None
    state: Any = None
    items: list[Any] = field(default_factory=list)
    is_foreign: bool = False


def unpickle(file: IO[bytes], limit: int = MAX_INSTRUCTIONS) -> Any:
    """The next pickle in a file, of protocol 2 to 5. Sets become lists."""
    machine = _Machine()
    try:
        for count, (opcode, argument, _) in enumerate(pickletools.genops(file)):
            if count > limit:
                raise InputError(f"its pickle has more than the limit of {limit:,} instructions.")
            machine.step(opcode.name, argument)
        return machine.stack.pop()
    except InputError:
        raise
    except (ValueError, LookupError, TypeError, AttributeError, OverflowError) as error:
        raise InputError(f"its pickle is damaged or truncated ({one_line(error)}).") from error


def calls(content: Any) -> Iterator[Call]:
    """Every `Call` within, once, though a pickle may share objects or hold cycles."""
    seen, pending = set(), [content]
    while pending:
        value = pending.pop()
        if id(value) in seen:
            continue
        seen.add(id(value))
        if isinstance(value, Call):
            yield value
            pending += [value.args, value.state, value.items]
        elif isinstance(value, dict | list | tuple):
            pending += value.values() if isinstance(value, dict) else value


def refuse_foreign(content: Any) -> None:
    """Refuses what names a global outside the allow-list."""
    if (name := next((call.name for call in calls(content) if call.is_foreign), None)) is not None:
        is_classifier = name.startswith(("torch.nn.", "torchvision.", "__main__."))
        hint = "\nA PyTorch classifier has to be exported to ONNX." if is_classifier else ""
        raise InputError(
            f"its pickle names {name[:100]!r}, which is not on our allow-list. Nothing ran.{hint}"
        )


class _Machine:
    def __init__(self) -> None:
        self.stack: list[Any] = []
        self.marks: list[int] = []
        self.memo: dict[int, Any] = {}

    def step(self, code: str, argument: Any) -> None:
        stack = self.stack
        match code:
            case "PROTO" | "FRAME" | "STOP":
                pass
            case _ if code in _VALUES:
                stack.append(argument)
            case _ if code in _CONSTANTS:
                stack.append(_CONSTANTS[code])
            case _ if code in _EMPTY:
                stack.append(_EMPTY[code]())
            case "MARK":
                self.marks.append(len(stack))
            case "BINPUT" | "LONG_BINPUT" | "MEMOIZE":
                self.memo[len(self.memo) if argument is None else argument] = stack[-1]
            case "BINGET" | "LONG_BINGET":
                stack.append(self.memo[argument])
            case "TUPLE" | "TUPLE1" | "TUPLE2" | "TUPLE3" | "FROZENSET":
                items = self._pop(int(code[-1]) if code[-1].isdigit() else None)
                stack.append(tuple(items))
            case "APPEND" | "APPENDS" | "ADDITEMS":
                items = self._pop(1 if code == "APPEND" else None)
                (stack[-1].items if isinstance(stack[-1], Call) else stack[-1]).extend(items)
            case "SETITEM" | "SETITEMS":
                items = self._pop(2 if code == "SETITEM" else None)
                if isinstance(stack[-1], Call):
                    stack[-1].items += items
                else:
                    _fill(stack[-1], zip(items[::2], items[1::2], strict=True))
            case "POP" | "POP_MARK":
                self._pop(1 if code == "POP" else None)
            case "GLOBAL" | "STACK_GLOBAL":
                stack.append(_global(*(argument.split(" ") if argument else self._pop(2))))
            case "REDUCE" | "NEWOBJ":
                stack.append(_call(*self._pop(2)))
            case "NEWOBJ_EX":
                function, args, keywords = self._pop(3)
                stack.append(_call(function, (*args, keywords)))
            case "BUILD":
                state = stack.pop()
                if not isinstance(stack[-1], dict):  # A state dict's state is only metadata.
                    stack[-1].state = state
            case "BINPERSID":
                stack.append(Call("persistent_id", (stack.pop(),)))
            case _:
                raise InputError(f"its pickle uses {code}, which no checkpoint does. Nothing ran.")

    def _pop(self, count: int | None) -> list[Any]:
        """The last `count` items, or all since the last mark."""
        start = self.marks.pop() if count is None else len(self.stack) - count
        if start < 0:
            raise ValueError("an instruction lacks its operands")
        items = self.stack[start:]
        del self.stack[start:]
        return items


def _fill(dictionary: dict[Any, Any], pairs: Any) -> None:
    for key, value in pairs:
        if isinstance(key, str | int):  # Hashing a nested tuple can take exponential time.
            dictionary[key] = value


def _global(module: str, name: str) -> Call:
    if not (isinstance(module, str) and isinstance(name, str)):
        raise TypeError("the name of a global is not text")
    if (full := f"{module}.{name}") not in ALLOWED:
        return Call(full, is_foreign=True)
    return Call("dict" if full in _DICTIONARIES else name)


def _call(function: Call, args: tuple[Any, ...]) -> Any:
    if not isinstance(function, Call) or not isinstance(args, tuple):
        raise TypeError("it calls something that is not a global")
    if function.is_foreign or function.args is not None:
        return Call(function.name, args, items=[function], is_foreign=True)
    # dill spells some globals as calls.
    match function.name, args:
        case "dict", ():
            return {}
        case "_load_type", (str(name),):
            return Call(name)
        case "_get_attr", (Call(name="_import_module", args=(str(module), *_)), str(name)):
            # NumPy's two functions live in an extension module, which `multiarray` passes on.
            return _global(module.replace("._multiarray_umath", ".multiarray"), name)
    return Call(function.name, args)
