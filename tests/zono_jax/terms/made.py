"""Forms, operations and passes that are made by hand, with no room to spare."""

import jax
import numpy as np

from tests.zono_jax.terms.arithmetic import (
    LONG,
    assert_near,
    assert_within,
    exact,
    floats,
    full,
    rounded_down,
    rounded_up,
)
from zono_jax._engine.forms import Form, Symbol, Value
from zono_jax._engine.graph import Pass
from zono_jax._engine.rules.operation import ZONOTOPES, Notes, Operation
from zono_jax._floats.chains import Chain
from zono_jax._graph.program import Call, Type

SIZE, DRIFT = 256, 0.06
"""`LONG` terms whose partial sums reach that size can evaluate so far from their exact sum."""


def varying(center, deviation, *, chain=None, position=0):
    """A layer's input that is exactly `center ± deviation`."""
    lower = rounded_down(exact(center) - exact(deviation))
    upper = rounded_up(exact(center) + exact(deviation))
    return Form(center, lower, upper, {Symbol(deviation, position): None}, None, chain)


def point(center, **options):
    return varying(center, full(0, center.shape), **options)


def cancelled(size=SIZE):
    """The chain of a long sum whose terms mostly cancel."""
    return Chain(full(size), LONG)


def drifting(value, *, varies=True):
    """Exactly this value, but evaluated anywhere within `DRIFT` of it."""
    x = full(value)
    return point(x, chain=cancelled()) if varies else Form(x, x, x, chain=cancelled())


def operation(f, *shapes, domain=ZONOTOPES):
    """The last operation of `f` on float32 arrays of these shapes, or on these arrays."""
    args = (np.zeros(x, np.float32) if isinstance(x, tuple) else x for x in shapes)
    eqn = jax.make_jaxpr(f)(*args).eqns[-1]
    types = (
        tuple(Type(x.aval.shape, x.aval.dtype) for x in xs) for xs in (eqn.invars, eqn.outvars)
    )
    call = Call(eqn.primitive.name, *types, eqn.primitive, eqn.params)
    return Operation(call, domain, Notes(10**6), None)


def derived(shape, **params):
    """An operation that the lowering brings in."""
    call = Call("derived", (), (Type(shape, np.dtype("float32")),), None, params)
    return Operation(call, ZONOTOPES, Notes(10**6), None)


def assert_holds(form, value, symbols=None):
    """The exact value is in the form's interval, and in its affine part at these symbols.

    A symbol that is not given may be anywhere within its deviation.
    """
    symbols = symbols or {}
    center, radius = exact(form.center), exact(0 if form.noise is None else form.noise)
    for symbol, slope in form.terms.items():
        slope = 1 if slope is None else exact(slope)
        if symbol in symbols:
            center = center + slope * symbols[symbol]
        else:
            radius = radius + abs(slope) * exact(symbol.deviation)
    assert_within(form.interval, value)
    assert_near(center, value, radius)


def pass_of(*vertices, underflow=0, x=None):
    """Each vertex reads the one before it, on every link. The array's center is 0 by default."""
    shape = vertices[-1].radius.shape
    x = x or Value(full(0, shape), full(-np.inf, shape), full(np.inf, shape))
    sources = tuple((i - 1,) * len(vertex.maps) for i, vertex in enumerate(vertices))
    return Pass(x, vertices, floats(underflow), sources)
