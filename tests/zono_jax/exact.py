"""Evaluates a JAX function in 700-bit arithmetic, on a batch of points. It shares no code with
zono_jax: sums and products of float32 numbers come out exact, and the rest to 200 digits."""

import operator

import jax
import jax.numpy as jnp
import mpmath
import numpy as np
from jax import lax
from jax.extend import core

mp = mpmath.mp.clone()
mp.prec = 700
precise = np.frompyfunc(lambda v: mp.mpf(float(v)), 1, 1)


def _real(f, defined=lambda x: True):
    return lambda x: f(x) if defined(x) else mp.nan


def _exp(x):
    return mp.exp(min(max(x, -1e4), 1e4))  # far beyond any float, and quick


ELEMENTWISE = {
    "add": operator.add,
    "sub": operator.sub,
    "mul": operator.mul,
    "div": lambda x, y: x / y if y else mp.nan,
    "neg": operator.neg,
    "abs": abs,
    "max": max,
    "min": min,
    "clamp": lambda low, x, high: min(max(x, low), high),
    "square": lambda x: x * x,
    "pow": lambda x, y: x**y if x > 0 or (y > 0 and (x == 0 or y == int(y))) else mp.nan,
    "exp": _exp,
    "expm1": lambda x: _exp(x) - 1,
    "log": _real(mp.log, lambda x: x > 0),
    "log1p": _real(mp.log1p, lambda x: x > -1),
    "sqrt": _real(mp.sqrt, lambda x: x >= 0),
    "rsqrt": _real(lambda x: 1 / mp.sqrt(x), lambda x: x > 0),
    "tanh": lambda x: 1 - 2 / (_exp(2 * x) + 1),
    "logistic": lambda x: 1 / (1 + _exp(-x)),
    "erf": lambda x: mp.erf(x) if abs(x) < 12 else mp.sign(x),
    "erfc": lambda x: mp.erfc(x) if abs(x) < 12 else 1 - mp.sign(x),
    **{name: getattr(mp, name) for name in ("sin", "cos", "tan", "atan", "atan2")},
    "sinh": lambda x: (_exp(x) - _exp(-x)) / 2,
    "cosh": lambda x: (_exp(x) + _exp(-x)) / 2,
    "exp2": lambda x: _exp(x * mp.log(2)),
    "rem": lambda x, y: mp.sign(x) * mp.fmod(abs(x), abs(y)) if y else mp.nan,
    "floor": mp.floor,
    "ceil": mp.ceil,
    "sign": mp.sign,
    "gt": operator.gt,
    "ge": operator.ge,
    "lt": operator.lt,
    "le": operator.le,
    "eq": operator.eq,
    "ne": operator.ne,
    "and": lambda x, y: x and y,
    "or": lambda x, y: x or y,
    "not": operator.not_,
    "select_n": lambda which, *cases: cases[int(which)],
    "convert_element_type": lambda x: mp.mpf(int(x)) if isinstance(x, bool) else x,
    "stop_gradient": lambda x: x,
}


def evaluate(f, *batches):
    """`f` on each row of the arguments."""
    closed = jax.make_jaxpr(lambda *args: f(*args))(*(batch[0] for batch in batches))
    (y,) = _run(closed, [precise(batch) for batch in batches])
    return np.broadcast_to(y, (len(batches[0]), *y.shape[1:]))


def _batched(constant):
    constant = np.asarray(constant)
    return precise(constant[None]) if constant.dtype.kind == "f" else constant[None]


def _run(closed, args):
    jaxpr = getattr(closed, "jaxpr", closed)
    consts = map(_batched, getattr(closed, "consts", ()))
    env = dict(zip([*jaxpr.constvars, *jaxpr.invars], [*consts, *args], strict=True))

    def read(atom):
        if isinstance(atom, core.Literal):
            return _batched(np.asarray(atom.val, atom.aval.dtype))
        return env[atom]

    for eqn in jaxpr.eqns:
        env.update(zip(eqn.outvars, _apply(eqn, [read(a) for a in eqn.invars]), strict=True))
    return [read(atom) for atom in jaxpr.outvars]


def _apply(eqn, args):
    name, params = eqn.primitive.name, eqn.params
    for key in ("jaxpr", "call_jaxpr"):
        if key in params and name != "scan":
            return _run(params[key], args)
    if all(x.dtype != object for x in args):
        result = eqn.primitive.bind(*(x[0] for x in args), **params)
        return [_batched(y) for y in (result if eqn.primitive.multiple_results else [result])]
    if name == "integer_pow":
        power = _real(lambda x: x ** params["y"], lambda x: x or params["y"] >= 0)
        return [np.frompyfunc(power, 1, 1)(args[0])]
    if name in ELEMENTWISE:
        rank = max(x.ndim for x in args)
        args = [x.reshape(x.shape + (1,) * (rank - x.ndim)) for x in args]
        return [np.frompyfunc(ELEMENTWISE[name], len(args), 1)(*args)]
    if name == "sort":
        return [np.sort(args[0], params["dimension"] + 1)]
    if name in ("reduce_max", "reduce_min", "reduce_prod"):
        return [
            getattr(np, name.removeprefix("reduce_"))(
                args[0], tuple(axis + 1 for axis in params["axes"])
            )
        ]
    if name in ("reduce_window_max", "reduce_window_min"):
        ((which,),) = _pattern(eqn, args, lax.reduce_window_sum_p)
        rows = args[0].reshape(len(args[0]), -1)
        extremes = [getattr(np, name[-3:])(rows[:, members != 0], 1) for members in which]
        return [np.stack(extremes, 1).reshape(-1, *eqn.outvars[0].aval.shape)]
    return (_bilinear if name in ("dot_general", "conv_general_dilated") else _linear)(eqn, args)


def _pattern(eqn, args, primitive):
    """For each result and each float operand, which elements it sums: a matrix of small counts."""
    floats = [i for i, x in enumerate(args) if x.dtype == object]

    def apply(*parts):
        given = dict(zip(floats, parts, strict=True))
        operands = [given[i] if i in given else x[0] for i, x in enumerate(args)]
        return [y.ravel() for y in jax.tree.leaves(primitive.bind(*operands, **eqn.params))]

    zeros = [np.zeros(args[i].shape[1:], eqn.invars[i].aval.dtype) for i in floats]
    jacobians = jax.jit(jax.jacfwd(apply, tuple(range(len(floats)))))(*zeros)
    return [[np.asarray(m).reshape(len(m), -1) for m in row] for row in jacobians]


def _linear(eqn, args):
    floats, results = [x for x in args if x.dtype == object], []
    for matrices, var in zip(_pattern(eqn, args, eqn.primitive), eqn.outvars, strict=True):
        y = precise(np.zeros((max(map(len, floats)), var.aval.size)))
        for matrix, x in zip(matrices, floats, strict=True):
            for row, column in np.argwhere(matrix):
                y[:, row] += int(matrix[row, column]) * x.reshape(len(x), -1)[:, column]
        results.append(y.reshape(-1, *var.aval.shape))
    return results


def _bilinear(eqn, args):
    def apply(x, w):
        return eqn.primitive.bind(x, w, **eqn.params).ravel()

    def basis(atom):
        return jnp.eye(atom.aval.size, dtype=atom.aval.dtype).reshape(-1, *atom.aval.shape)

    on_pairs = jax.vmap(jax.vmap(apply, (None, 0)), (0, None))
    pairs = np.asarray(jax.jit(lambda: on_pairs(*map(basis, eqn.invars)))())
    x, w = (a.reshape(len(a), -1) for a in args)
    y = precise(np.zeros((max(len(x), len(w)), pairs.shape[-1])))
    for i, j, k in np.argwhere(pairs):
        y[:, k] += x[:, i] * w[:, j]
    return [y.reshape(-1, *eqn.outvars[0].aval.shape)]
