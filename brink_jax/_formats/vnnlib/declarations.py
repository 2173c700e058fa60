"""The variables that a query declares, in either version of the language."""

import operator
import re

from spec_jax.formulas import Network, Tensor, Variable

from ..._base.errors import InputError
from .syntax import ErrorInRun, Run, Tree, head, show

MAX_VALUES = 1 << 24
MAX_TENSORS = 256

_FLAT_NAME = re.compile(r"([XY])_(0|[1-9]\d{0,8})", re.ASCII)
_NAME = re.compile(r"[A-Za-z][\w-]*", re.ASCII)
_INDEX = re.compile(r"\[\s*(\d{1,9}(?:\s*,\s*\d{1,9}){0,31})?\s*\]", re.ASCII)
_RELATIONS = ("equal-to", "isomorphic-to")


class Constants:
    """Version 1.0, which declares `X_0`, `X_1`, … and `Y_0`, … one at a time."""

    pattern = r"X_\d++"

    def __init__(self) -> None:
        self.places: dict[str, int] = {}

    def declare(self, command: list[Tree]) -> None:
        match command:
            case [_, Run() as run]:
                for found in _FLAT_NAME.finditer(run):
                    if (name := found[0]) in self.places:
                        raise ErrorInRun(f"it declares {name} twice.", run[: found.start()])
                    self.places[name] = int(found[2])
                return
            case ["declare-const", str(name), sort] | ["declare-fun", str(name), [], sort]:
                pass
            case _:
                raise InputError(f"expected (declare-const NAME Real), not {show(command)}.")
        if not (parts := _FLAT_NAME.fullmatch(name)):
            raise InputError(f"it declares {show(name)}; only X_i and Y_j are supported.")
        if sort != "Real":
            raise InputError(f"{name} has the sort {show(sort)}; only Real is supported.")
        if name in self.places:
            raise InputError(f"it declares {name} twice.")
        self.places[name] = int(parts[2])

    def find(self, word: str) -> Variable | None:
        place = self.places.get(word)
        return None if place is None else Variable(word[0] == "Y", place)

    def place(self, word: str) -> int | None:
        """That of a word which fits `pattern`."""
        return self.places.get(word)

    def networks(self) -> tuple[Network, ...]:
        return (Network(None, (self._tensor("X"),), (self._tensor("Y"),)),)

    def _tensor(self, letter: str) -> Tensor:
        places = {place for name, place in self.places.items() if name[0] == letter}
        if missing := set(range(max(len(places), 1))) - places:
            raise InputError(f"it does not declare {letter}_{min(missing)}.")
        return Tensor(letter, "Real", (len(places),))


class Networks:
    """Version 2.0, which declares networks with typed tensors at each end."""

    def __init__(self) -> None:
        self.pattern = "(?!)"
        self._networks: dict[str, Network] = {}
        self._tensors: dict[str, tuple[Tensor, Variable]] = {}
        self._sizes = {False: 0, True: 0}

    def declare(self, command: list[Tree]) -> None:
        if len(command) < 2 or not isinstance(command[1], str) or not _NAME.fullmatch(command[1]):
            raise InputError("its declare-network has no name.")
        name, parts = command[1], command[2:]
        if name in self._networks:
            raise InputError(f"it declares the network {name} twice.")
        relation = parts.pop(0) if parts and head(parts[0]) in _RELATIONS else None
        for part in parts:
            if head(part) == "declare-hidden":
                raise InputError("hidden nodes (declare-hidden) are not supported.")
            if head(part) not in ("declare-input", "declare-output"):
                raise InputError(f"{show(part)} is not supported.")
        network = Network(name, self._add(parts, "input"), self._add(parts, "output"))
        self._networks[name] = network if relation is None else self._related(network, relation)
        names = (t.name for n in self._networks.values() for t in n.inputs)
        self.pattern = rf"(?:{'|'.join(map(re.escape, names))})(?:\s*+\[[\d\s,]*+\])?+"

    def find(self, word: str) -> Variable | None:
        name, bracket, rest = word.partition("[")
        if (found := self._tensors.get(name.rstrip())) is None:
            return None
        (_, _, shape), (is_output, first) = found
        index, place = _numbers(bracket + rest or "[]"), 0
        if len(index) != len(shape) or any(map(operator.ge, index, shape)):
            raise InputError(f"{show(word)} is outside the shape {list(shape)}.")
        for i, n in zip(index, shape, strict=True):
            place = place * n + i
        return Variable(is_output, first + place)

    def place(self, word: str) -> int | None:
        """That of a word which fits `pattern`."""
        variable = self.find(word)
        return None if variable is None else variable.place

    def networks(self) -> tuple[Network, ...]:
        return tuple(self._networks.values())

    def _add(self, parts: list[Tree], end: str) -> tuple[Tensor, ...]:
        tensors = tuple(_tensor(part, end) for part in parts if head(part) == f"declare-{end}")
        if not tensors:
            raise InputError(f"its network has no {end}.")
        is_output = end == "output"
        for tensor in tensors:
            if tensor.name in self._tensors:
                raise InputError(f"it declares {show(tensor.name)} twice.")
            if any(t.type.lower() != tensor.type.lower() for t, _ in self._tensors.values()):
                raise InputError("it mixes the types real and float32, which the standard forbids.")
            self._tensors[tensor.name] = tensor, Variable(is_output, self._sizes[is_output])
            self._sizes[is_output] += tensor.size
            if not tensor.size or self._sizes[is_output] > MAX_VALUES:
                raise InputError(f"its {end} has to have from 1 to {MAX_VALUES:,} values.")
            if len(self._tensors) > MAX_TENSORS:
                raise InputError(f"it declares over the limit of {MAX_TENSORS} tensors.")
        return tensors

    def _related(self, network: Network, relation: Tree) -> Network:
        """`isomorphic-to` is only a hint: the network has its own file, which is taken as it is."""
        match relation:
            case [kind, str(name)] if name in self._networks:
                other = self._networks[name]
            case _:
                raise InputError(f"{show(relation)} has to name a network that comes before it.")
        for ours, theirs in ((network.inputs, other.inputs), (network.outputs, other.outputs)):
            if [t.shape for t in ours] != [t.shape for t in theirs]:
                raise InputError(f"{network.name} is {kind} {name}, but their shapes differ.")
        return network._replace(equal_to=other.equal_to or name) if kind == "equal-to" else network


def _tensor(part: Tree, end: str) -> Tensor:
    words = part[1:]
    if "initialized" in words[1:]:
        raise InputError("initialized inputs are not supported.")
    # The tokenizer has joined the shape to the type before it.
    match words:
        case [str(name), str(typed)] if _NAME.fullmatch(name) and typed.endswith("]"):
            kind, bracket, sizes = typed.partition("[")
        case _:
            raise InputError(f"expected (declare-{end} NAME TYPE [SHAPE]), not {show(part)}.")
    tensor = Tensor(name, kind.strip(), _numbers(bracket + sizes))
    if tensor.type not in ("real", "Real", "float32"):
        raise InputError(f"the type {show(tensor.type)} is not supported; float32 and real are.")
    return tensor


def _numbers(text: str) -> tuple[int, ...]:
    if not (match := _INDEX.fullmatch(text)):
        raise InputError(f"expected whole numbers between commas, not {show(text)}.")
    return tuple(map(int, match[1].split(","))) if match[1] else ()
