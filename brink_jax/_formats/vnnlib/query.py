"""Reads a query in either version."""

import itertools
from pathlib import Path

from spec_jax.formulas import Apply, Assertion, Bounded, Query, Term

from ..._base.blame import blame
from ..._base.errors import InputError
from .bounds import Runs
from .declarations import Constants, Networks
from .syntax import ErrorInRun, Run, Tree, commands, head, number, read_text, show

VERSIONS = ("1.0", "2.0")

_COMPARISONS = ("<=", "<", ">=", ">", "=", "==", "!=")
_REMARKS = ("set-logic", "set-info", "set-option")
_ENDINGS = ("check-sat", "get-model", "exit")


def read_query(path: Path) -> Query:
    """The query in a file, which may be gzipped."""
    with blame(path):
        return parse_query(read_text(path))


def parse_query(text: str) -> Query:
    reader = _Reader()
    for line, command in commands(text, lambda: reader.scope.pattern):
        try:
            reader.add(line, command)
        except InputError as error:
            if isinstance(error, ErrorInRun) and isinstance(command[-1], Run):
                line += error.lines
            raise InputError(f"line {line}: {error}") from None
    if not reader.assertions:
        raise InputError("it asserts nothing. Is it empty or truncated?")
    return Query(reader.scope.networks(), tuple(reader.assertions), reader.runs.bounds)


class _Reader:
    def __init__(self) -> None:
        self.scope: Constants | Networks = Constants()
        self.runs = Runs()
        self.assertions: list[Assertion] = []
        self.versioned = self.ended = False

    def add(self, line: int, command: list[Tree]) -> None:
        name = head(command)
        if name in _ENDINGS:
            self.ended = True
        elif self.ended:
            raise InputError(f"{show(command)} follows check-sat or exit; a file is one query.")
        elif name == "assert":
            if len(command) != 2:
                raise InputError(f"assert takes one formula, and has {len(command) - 1}.")
            self.assertions.append(Assertion(line, self.formula(command[1])))
        elif name == "vnnlib-version":
            if command[1:] not in (["<2.0>"], ["2.0"]):
                raise InputError(f"{show(command)} is not supported; 1.0 and <2.0> are.")
            self.versioned = True
        elif name == "declare-network":
            if isinstance(self.scope, Constants):
                if self.scope.places or not self.versioned:
                    raise InputError("only (vnnlib-version <2.0>) comes before declare-network.")
                self.scope = Networks()
            self.scope.declare(command)
        elif name in ("declare-const", "declare-fun"):
            if self.versioned:
                raise InputError(f"{name} belongs to version 1.0, and this file is in 2.0.")
            self.scope.declare(command)
        elif name not in _REMARKS:
            raise InputError(f"the command {show(name or command)} is not supported.")

    def formula(self, tree: Tree) -> Apply | Bounded:
        if isinstance(tree, Run):
            return Bounded(self.runs.rows(tree, self.scope.place))
        name = head(tree)
        if name in ("and", "or"):
            if len(tree) < 2:
                raise InputError(f"{show(tree)} has no operands.")
            return Apply(name, tuple(map(self.formula, tree[1:])))
        if name not in _COMPARISONS:
            raise InputError(
                f"{show(name or tree)} is not supported: a formula is made of and, or and "
                "comparisons."
            )
        sides = list(map(self.term, tree[1:]))
        if len(sides) < 2 or (name == "!=" and len(sides) > 2):
            raise InputError(f"{show(tree)} needs two sides.")
        # SMT-LIB reads (<= a b c) as a chain.
        links = [Apply("==" if name == "=" else name, pair) for pair in itertools.pairwise(sides)]
        return links[0] if len(links) == 1 else Apply("and", tuple(links))

    def term(self, tree: Tree) -> Term:
        if isinstance(tree, str):
            if (term := self.scope.find(tree)) is not None:
                return term
            if (value := number(tree)) is None:
                raise InputError(f"{show(tree)} is neither a number nor a declared variable.")
            return value
        name = head(tree)
        if name not in ("+", "-", "*", "/") or (name == "/" and self.versioned):
            raise InputError(
                f"{show(name or tree)} is not supported: a side of a comparison is a polynomial."
            )
        if len(tree) < (3 if name == "/" else 2):
            raise InputError(f"{show(tree)} has too few operands.")
        return Apply(name, tuple(map(self.term, tree[1:])))
