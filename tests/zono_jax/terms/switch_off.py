"""Switches each rounding term of zono_jax off in turn, and shows which test then fails.

    python -m tests.zono_jax.terms.switch_off [PART]

PART is a regular expression, and keeps the terms whose line of the table has it. The exit status is
1 if one survives.

The terms are found in the source: each use of a function of `rounding`, of the functions in
`OTHERS`, of a chain's or a curve's `error`, and each place where the underflow bound enters a sum.
So is each count of roundings that they are given, unless it is a literal. A wrapper such as
`Value.deviation` is one term, where it is defined. On import, each becomes `plain if it is switched
off else itself`, so the source needs no hook. The tests beside this file run without `jit`, so no
compiled program can hold on to a term.
"""

import ast
import re
import sys
import time
from collections import defaultdict
from dataclasses import dataclass, replace
from importlib.machinery import PathFinder, SourceFileLoader
from pathlib import Path

import jax.numpy as jnp
import pytest

HERE = Path(__file__).resolve().parent
PACKAGE = HERE.parents[2] / "zono_jax"
ROUNDING = PACKAGE / "_floats" / "rounding.py"

# What each function would be if nothing rounded.
IN_ROUNDING = {
    "unit": lambda dtype: 0.0,
    "floor": lambda dtype: 0.0,
    "function_error": lambda dtype: 0.0,
    "reciprocal_error": lambda dtype: 0.0,
    "gamma": lambda roundings, dtype: 0.0,
    "size": jnp.abs,
    "up": lambda x, roundings: x,
    "error": lambda mass, roundings: jnp.zeros_like(mass),
    "around": lambda center, radius: (center - radius, center + radius),
    "midpoint": lambda lower, upper: (0.5 * lower + 0.5 * upper, 0.5 * upper - 0.5 * lower),
    "without_subnormals": lambda lower, upper: (lower, upper),
    "cast_outward": lambda x, dtype, direction: jnp.asarray(x, dtype),
}
WIDEN_NOTHING = {"halved", "is_subnormal", "is_nonzero"}
OTHERS = {
    "link_slack": lambda deviation, roundings: jnp.zeros_like(deviation),
    "underflow_bound": lambda magnitudes, dtype: jnp.zeros((), dtype),
    "coarsened": lambda op, x, *_: sys.modules["zono_jax._engine.forms"].lift(x),
    "intermediate": lambda op, x: x,
    "with_library_error": lambda op, y, error_in: y,
    "summed_in_float32": lambda op, y, *_: y,
    "finished": lambda op, y: y,
    "rounded": lambda x: (
        replace(x, chain=None)
        if hasattr(x, "chain")
        else sys.modules["zono_jax._engine.forms"].lift(x)
    ),
}
COUNT_ARGUMENTS = {"gamma": 0, "up": 1, "error": 1, "link_slack": 1, "coarsened": 3}
# Counts that are worked out apart from such a call: the function, the count, and a smaller one.
COUNTS = {
    ("_in_blocks", "2 * terms"): "terms",
    ("_in_blocks", "fan_in // x.shape[axis] * math.ceil(x.shape[axis] / _BLOCKS)"): (
        "math.ceil(x.shape[axis] / _BLOCKS)"
    ),
    ("summed", "fan_in * inner"): "fan_in",
    ("summed", "roundings + 1"): "roundings",
    ("contraction", "op.count(live + 1)"): "op.count(1)",
    ("added", "x.roundings + y.roundings + 1"): "1",
    ("scaled", "x.roundings + 2 * (1 + factor.roundings)"): "2",
    ("scaled", "2 * factor.coarse"): "0",
    ("added", "_plus(x.coarse, y.coarse)"): "x.coarse",
    ("with_coarse", "_plus(x.coarse, more)"): "more",
    ("_product", "chain.gain * chain.roundings"): "0",
    ("summed_in_float32", "3 * fan_in * chain.gain * _NEGLIGIBLE"): "0",
    ("moments", "3 * chain.most_coarse"): "0",
}


@dataclass(frozen=True)
class Term:
    place: str
    function: str
    text: str

    def __str__(self):
        return f"{self.place:<36} {self.function:<20} {self.text:<32.32}"


class Switches(ast.NodeTransformer):
    """Puts a switch on each term of one file, and appends the term to `terms`."""

    def __init__(self, path, terms):
        self.path, self.terms, self.function = path, terms, ""
        self.modules = {"rounding"}
        self.names = {name: name for name in (OTHERS | IN_ROUNDING if path == ROUNDING else OTHERS)}

    def switch(self, node, text, plain):
        place = f"{self.path.relative_to(PACKAGE)}:{node.lineno}:{node.col_offset + 1}"
        self.terms.append(Term(place, self.function, text))
        is_off = _parsed(f"__is_off__({len(self.terms) - 1})")
        return ast.copy_location(ast.IfExp(is_off, plain, node), node)

    def zeroed(self, node, text):
        return self.switch(node, text, ast.Call(_parsed("__plain__['zero']"), [node], []))

    def visit(self, node):
        text = ast.unparse(node) if isinstance(node, ast.BinOp | ast.Call) else ""
        smaller, node = COUNTS.get((self.function, text)), super().visit(node)
        return self.switch(node, f"count {text}", _parsed(smaller)) if smaller else node

    def visit_ImportFrom(self, node):
        for alias in node.names:
            local = alias.asname or alias.name
            if alias.name == "rounding":
                self.modules.add(local)
            elif alias.name in (IN_ROUNDING if str(node.module).endswith("rounding") else OTHERS):
                self.names[local] = alias.name
        return node

    def visit_FunctionDef(self, node):
        if self.path == ROUNDING and node.name not in {*IN_ROUNDING, *WIDEN_NOTHING}:
            raise SystemExit(
                f"rounding.{node.name} is new: say in IN_ROUNDING how to switch it off"
            )
        outer, self.function = self.function, self.function or node.name
        self.generic_visit(node)
        self.function = outer
        return node

    def visit_Name(self, node):
        if node.id not in self.names or not isinstance(node.ctx, ast.Load):
            return node
        return self.switch(node, node.id, _parsed(f"__plain__[{self.names[node.id]!r}]"))

    def visit_Attribute(self, node):
        text = ast.unparse(node)
        if node.attr in OTHERS or (self.is_of_rounding(node) and node.attr in IN_ROUNDING):
            return self.switch(node, text, _parsed(f"__plain__[{node.attr!r}]"))
        self.generic_visit(node)
        return self.zeroed(node, text) if node.attr == "error" else node

    def visit_Call(self, node):
        called = node.func
        if _last_name(called) == "error" and not self.is_of_rounding(called):
            node.args = [self.visit(x) for x in node.args]
            is_log = _last_name(called.value) == "_log"
            return node if is_log else self.zeroed(node, ast.unparse(called))
        at = COUNT_ARGUMENTS.get(self.names.get(_last_name(called), _last_name(called)))
        count = None if at is None else node.args[at]
        text = count and f"count {ast.unparse(count)}"
        self.generic_visit(node)
        if count and not isinstance(count, ast.Constant):
            node.args[at] = self.switch(node.args[at], text, _parsed("0"))
        if _last_name(called) == "broadcast_to":
            node.args[0] = self.if_underflow(node.args[0])
        return node

    def visit_BinOp(self, node):
        self.generic_visit(node)
        node.left, node.right = self.if_underflow(node.left), self.if_underflow(node.right)
        return node

    def visit_AugAssign(self, node):
        node.value = self.if_underflow(self.visit(node.value))
        return node

    def if_underflow(self, node):
        return self.zeroed(node, ast.unparse(node)) if _last_name(node) == "underflow" else node

    def is_of_rounding(self, node):
        """A bare name counts, and is a term only if it is defined there or imported from there."""
        return isinstance(node, ast.Name) or _last_name(node.value) in self.modules


def _parsed(text):
    return ast.parse(text, mode="eval").body


def _last_name(node):
    return getattr(node, "attr", getattr(node, "id", None))


class Board:
    """The switches. It is an import hook for zono_jax, and a pytest plugin that runs the trials."""

    def __init__(self, part):
        self.terms, self.code = [], {}
        for path in sorted(PACKAGE.rglob("*.py")):
            tree = Switches(path, self.terms).visit(ast.parse(path.read_text("utf-8")))
            self.code[path] = compile(ast.fix_missing_locations(tree), path, "exec")
        found = {(term.function, term.text.removeprefix("count ")) for term in self.terms}
        if gone := set(COUNTS) - found:
            raise SystemExit(f"these COUNTS are no longer in the source: {sorted(gone)}")
        self.chosen = [i for i, term in enumerate(self.terms) if re.search(part, str(term))]
        self.off = self.test = None
        self.depths = defaultdict(dict)
        self.catchers = {}

    def find_spec(self, name, path, target=None):
        if name.partition(".")[0] != PACKAGE.name:
            return None
        spec, board = PathFinder.find_spec(name, path or [str(PACKAGE.parent)]), self

        class Loader(SourceFileLoader):
            def exec_module(self, module):
                plain = IN_ROUNDING | OTHERS | {"zero": jnp.zeros_like}
                vars(module).update(__is_off__=board.is_off, __plain__=plain)
                exec(board.code[Path(self.path)], vars(module))

        if spec is not None:
            spec.loader = Loader(name, spec.origin)
        return spec

    def is_off(self, index):
        """While no term is, note how directly the running test reaches this one."""
        if self.test is not None:
            depth, frame = 0, sys._getframe()
            while frame := frame.f_back:
                depth += "__is_off__" in frame.f_globals
            self.depths[index][self.test] = min(depth, self.depths[index].get(self.test, depth))
        return index == self.off

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_call(self, item):
        self.test = item if self.off is None else None
        try:
            return (yield)
        except AssertionError:  # any other exception shows no broken promise
            self.catchers[self.off] = f"{item.path.name}::{item.name}"
            raise
        finally:
            self.test = None

    @pytest.hookimpl(wrapper=True)
    def pytest_runtestloop(self, session):
        from _pytest.runner import runtestprotocol  # it runs a test again, and reports nothing

        result = yield
        for index in [] if session.testsfailed else self.chosen:
            self.off, reaching = index, self.depths[index]
            for item in sorted(reaching, key=reaching.get):
                runtestprotocol(item, log=False)
                if index in self.catchers:
                    break
        return result


def main(part=""):
    board = Board(part)
    if not board.chosen:
        raise SystemExit(f"no term has {part!r} in its line")
    sys.meta_path.insert(0, board)
    if pytest.main([str(HERE), "-q", "--tb=line", "-p", "no:cacheprovider"], [board]):
        raise SystemExit("the tests have to pass with every term on")
    for index in board.chosen:
        missed = "SURVIVES" if board.depths[index] else "SURVIVES: no test reaches it"
        print(board.terms[index], board.catchers.get(index, missed))
    caught = len(board.catchers)
    print(f"{caught} of {len(board.chosen)} terms caught, in {time.process_time():.0f} CPU seconds")
    return int(caught < len(board.chosen))


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
