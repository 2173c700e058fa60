"""RNN, GRU and LSTM, each as a `lax.scan` over time."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from .base import Operator, Tensor, Unsupported
from .elementwise import hard_sigmoid

_ACTIVATIONS = {
    "sigmoid": jax.nn.sigmoid,
    "tanh": jnp.tanh,
    "relu": jax.nn.relu,
    "hardsigmoid": hard_sigmoid,
    "softsign": jax.nn.soft_sign,
}
_DIRECTIONS = {"forward": [False], "reverse": [True], "bidirectional": [False, True]}

State = tuple[Tensor, ...]
#: The next state from the direction, its activations, the state, and the input's share of each
#: gate. The first entry of a state is the output.
Cell = Callable[[int, list[Callable[[Tensor], Tensor]], State, Tensor], State]


def _affine(x: Tensor, weights: Tensor, bias: Tensor | None) -> Tensor:
    y = lax.dot_general(x, weights, (((x.ndim - 1,), (1,)), ((), ())))
    return y if bias is None else y + jnp.broadcast_to(bias, y.shape)


def _bias(b: Tensor | None, direction: int, half: int) -> Tensor | None:
    """The first half goes with the input, and the second with the state."""
    return None if b is None else b.reshape(len(b), 2, -1)[direction, half]


def _unroll(
    cell: Cell,
    defaults: list[str],
    x: Tensor,
    w: Tensor,
    r: Tensor,
    b: Tensor | None,
    lengths: np.ndarray | None,
    starts: Sequence[Tensor | None],
    activations: Sequence[str],
    direction: str,
    hidden_size: int | None,
    layout: int,
) -> list[Tensor]:
    """The output at each step, and each part of the last state."""
    backwards, size = _DIRECTIONS[direction], r.shape[-1]
    if layout:
        x, *starts = (None if t is None else t.swapaxes(0, 1) for t in (x, *starts))
    if x.ndim != 3 or hidden_size not in (None, size) or len(w) != len(backwards):
        raise ValueError(
            f"its weights of {w.shape} do not fit its attributes and an input of {x.shape}"
        )
    if lengths is not None and (lengths != len(x)).any():
        raise Unsupported("sequences shorter than the input are not supported")
    names = [name.lower() for name in activations] or defaults * len(backwards)
    if unknown := set(names) - set(_ACTIVATIONS):
        raise Unsupported(f"the activation {min(unknown)} is not supported")

    def step(d: int, state: State, gates: Tensor) -> tuple[State, Tensor]:
        own = names[d * len(defaults) :][: len(defaults)]
        state = cell(d, [_ACTIVATIONS[name] for name in own], state, gates)
        return state, state[0]

    ends, outputs = [], []
    for d, reverse in enumerate(backwards):
        state = tuple(jnp.zeros((x.shape[1], size), x.dtype) if s is None else s[d] for s in starts)
        shares = _affine(x, w[d], _bias(b, d, 0))
        state, ys = lax.scan(functools.partial(step, d), state, shares, reverse=reverse)
        ends.append(state)
        outputs.append(ys)
    y, lasts = jnp.stack(outputs, 1), [jnp.stack(parts) for parts in zip(*ends, strict=True)]
    return [y.transpose(2, 0, 1, 3), *(t.swapaxes(0, 1) for t in lasts)] if layout else [y, *lasts]


def rnn(
    x: Tensor,
    w: Tensor,
    r: Tensor,
    b: Tensor = None,
    lengths: np.ndarray | None = None,
    first_h: Tensor = None,
    *,
    activations: Sequence[str] = (),
    direction: str = "forward",
    hidden_size: int | None = None,
    layout: int = 0,
) -> list[Tensor]:
    def cell(d: int, functions: list[Any], state: State, gates: Tensor) -> State:
        return (functions[0](gates + _affine(state[0], r[d], _bias(b, d, 1))),)

    settings = activations, direction, hidden_size, layout
    return _unroll(cell, ["tanh"], x, w, r, b, lengths, [first_h], *settings)


def gru(
    x: Tensor,
    w: Tensor,
    r: Tensor,
    b: Tensor = None,
    lengths: np.ndarray | None = None,
    first_h: Tensor = None,
    *,
    activations: Sequence[str] = (),
    direction: str = "forward",
    hidden_size: int | None = None,
    layout: int = 0,
    linear_before_reset: int = 0,
) -> list[Tensor]:
    def cell(d: int, functions: list[Any], state: State, gates: Tensor) -> State:
        (f, g), (h,), n, bias = functions, state, 2 * r.shape[-1], _bias(b, d, 1)

        def recurrent(h: Tensor, rows: slice) -> Tensor:
            return _affine(h, r[d, rows], None if bias is None else bias[rows])

        opened = f(gates[:, :n] + recurrent(h, slice(n)))
        keep, reset = opened[:, : n // 2], opened[:, n // 2 :]
        if linear_before_reset:
            new = g(gates[:, n:] + reset * recurrent(h, slice(n, None)))
        else:
            new = g(gates[:, n:] + recurrent(reset * h, slice(n, None)))
        return ((1 - keep) * new + keep * h,)

    settings = activations, direction, hidden_size, layout
    return _unroll(cell, ["sigmoid", "tanh"], x, w, r, b, lengths, [first_h], *settings)


def lstm(
    x: Tensor,
    w: Tensor,
    r: Tensor,
    b: Tensor = None,
    lengths: np.ndarray | None = None,
    first_h: Tensor = None,
    first_c: Tensor = None,
    peepholes: Tensor = None,
    *,
    activations: Sequence[str] = (),
    direction: str = "forward",
    hidden_size: int | None = None,
    layout: int = 0,
    input_forget: int = 0,
) -> list[Tensor]:
    if input_forget:
        raise Unsupported("input_forget=1 is not supported")

    def cell(d: int, functions: list[Any], state: State, gates: Tensor) -> State:
        (f, g, squash), (h, c) = functions, state
        gates = (gates + _affine(h, r[d], _bias(b, d, 1))).reshape(len(h), 4, -1)

        def gate(i: int, c: Tensor) -> Tensor:
            """The gates are, in order, for the input, the output and forgetting."""
            if peepholes is None:
                return f(gates[:, i])
            return f(gates[:, i] + peepholes[d].reshape(3, 1, -1)[i] * c)

        c = gate(2, c) * c + gate(0, c) * g(gates[:, 3])
        return gate(1, c) * squash(c), c

    settings = activations, direction, hidden_size, layout
    defaults = ["sigmoid", "tanh", "tanh"]
    return _unroll(cell, defaults, x, w, r, b, lengths, [first_h, first_c], *settings)


OPERATORS = {
    "GRU": Operator(gru, static=(4,)),
    "LSTM": Operator(lstm, static=(4,)),
    "RNN": Operator(rnn, static=(4,)),
}
