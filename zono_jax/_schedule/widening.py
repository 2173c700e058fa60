"""A float32 model in a float64 analysis, whose own rounding then costs next to nothing.

The model is still charged for float32, as one in float16 is charged in a float32 analysis.
"""

import contextlib
from collections.abc import Iterator
from typing import Any

import jax
import jax.experimental
import numpy as np
from jax.extend import core

from zono_jax._floats import formats
from zono_jax._schedule.forests import Splitter
from zono_jax._schedule.problems import Problem
from zono_jax._schedule.programs import Progress
from zono_jax._schedule.tally import Tally
from zono_jax._schedule.traced import Traced

_MODULE: Any = jax if hasattr(jax, "enable_x64") else jax.experimental
enable_x64 = _MODULE.enable_x64


def can_widen(model: Traced, problem: Problem) -> bool:
    """Trees are bounded in float32 alone."""
    is_single = problem.lower.dtype == np.float32
    return is_single and formats.backend() in ("cpu", "gpu") and not Splitter.suits(model)


def in_float64() -> contextlib.AbstractContextManager[Any]:
    """For this thread alone, and without a change to the process's setting."""
    return enable_x64(True)  # type: ignore[no-any-return]


def widened(model: Traced, problems: list[Problem]) -> tuple[Traced, list[Problem]]:
    """The same operations in their own dtypes, between two casts. Call it `in_float64`."""
    jaxpr, problems = _with_typed_literals(model.jaxpr), _cast(problems, np.float64)

    def f(x: Any) -> Any:
        (y,) = jax.core.eval_jaxpr(jaxpr, model.weights, x.astype(np.float32))
        return y.astype(np.float64)

    return Traced(f, problems[0].lower), problems


def _with_typed_literals(x: Any) -> Any:
    """JAX 0.7 keeps bare Python numbers in a jaxpr, and widens those once float64 is on."""
    if isinstance(x, core.Literal):
        return core.Literal(np.asarray(x.val, x.aval.dtype), x.aval)  # type: ignore[attr-defined]
    if isinstance(x, core.JaxprEqn):
        invars, params = _with_typed_literals((x.invars, x.params))
        return x.replace(invars=invars, params=params)
    if isinstance(x, core.Jaxpr):
        eqns, outvars = _with_typed_literals((x.eqns, x.outvars))
        return x.replace(eqns=eqns, outvars=outvars)
    if isinstance(x, core.ClosedJaxpr):
        return x.replace(jaxpr=_with_typed_literals(x.jaxpr))
    if type(x) is dict:
        return {name: _with_typed_literals(value) for name, value in x.items()}
    return type(x)(map(_with_typed_literals, x)) if type(x) in (list, tuple) else x


@contextlib.contextmanager
def reporting_to(tally: Tally, indices: list[int]) -> Iterator[Tally]:
    """A tally for the widened copies of these problems. All that it learns goes to `tally`.

    Enter it before `in_float64`, so that witnesses are judged under the caller's setting.
    """
    setting = jax.config.values["jax_enable_x64"]

    def accept(index: int, *example: np.ndarray) -> bool:
        with enable_x64(setting):  # It may run the model, whose dtypes follow that.
            return tally.accept(indices[index], *_cast(example, np.float32))

    wide = Tally(set(range(len(indices))), accept, in_flight=tally.in_flight, is_retry=True)
    if first := tally.stuck.get(indices[0]):
        wide.suspect = _in_dtype(first, np.float64)
    try:
        yield wide
    finally:
        tally.subproblems += wide.subproblems
        for place, index in enumerate(indices):
            if place not in wide.unproved:
                tally.prove(index, wide.margin)
        if wide.witness is not None:
            place, found = wide.witness
            tally.witness = indices[place], _in_dtype(found, np.float32)


def _in_dtype(progress: Progress, dtype: Any) -> Progress:
    """The first cast of the widened model rounds its input in the same way."""
    witness, output = _cast((progress.witness, progress.output), dtype)
    return progress._replace(witness=witness, output=output)


def _cast(arrays: Any, dtype: Any) -> Any:
    return jax.tree.map(lambda x: x.astype(dtype), arrays)
