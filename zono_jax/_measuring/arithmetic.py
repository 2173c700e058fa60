"""The assumptions of docs/soundness.md, each tried on the device against float64 on the host."""

import functools
import math
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from zono_jax._floats.allowances import allowances
from zono_jax._measuring.shares import Share, holds, within

_SAMPLES = 1 << 18
_TINY = float(np.finfo(np.float32).tiny)
#: Rows, terms and columns. Few terms leave little allowance, and large sides reach matrix units.
_PRODUCTS = ((1, 784, 100), (512, 2, 512), (512, 16, 512), (256, 1024, 256))
#: Images, their side, channels, and the kernel's side.
_CONVOLUTIONS = ((32, 28, 1, 4), (16, 16, 64, 3), (8, 32, 16, 5))


class _Function(NamedTuple):
    on_device: Callable[[Any], Any]
    exact: Callable[[Any], Any]
    domain: tuple[float, float]
    #: The allowance is the function's error times `relative * |value| + absolute`.
    relative: float = 1
    absolute: float = 0


_ANY, _POSITIVE = (-1e38, 1e38), (2 * _TINY, 1e38)
FUNCTIONS = {
    "tanh": _Function(lax.tanh, np.tanh, _ANY, 0, 1),
    "logistic": _Function(lax.logistic, lambda x: 0.5 + 0.5 * np.tanh(x / 2), _ANY, 0, 1),
    "erf": _Function(lax.erf, np.vectorize(math.erf), _ANY, 0, 1),
    "erfc": _Function(lax.erfc, np.vectorize(math.erfc), _ANY, 0, 2),
    "exp": _Function(lax.exp, np.exp, (-1e38, 88)),
    "expm1": _Function(lax.expm1, np.expm1, (-1e38, 88), 1, 1),
    "log": _Function(lax.log, np.log, _POSITIVE, 1, 1),
    "log1p": _Function(lax.log1p, np.log1p, (-1 + 2**-23, 1e38), 1, 1),
    "sqrt": _Function(lax.sqrt, np.sqrt, _POSITIVE),
    "sin": _Function(lax.sin, np.sin, (-8, 8), 0, 1),
    "cos": _Function(lax.cos, np.cos, (-8, 8), 0, 1),
    "atan": _Function(lax.atan, np.arctan, _ANY, 0, 2),
    "rsqrt": _Function(lax.rsqrt, lambda x: 1 / np.sqrt(x), _POSITIVE),
}


def matmul(a: Any, b: Any) -> Any:
    """The product as the proofs ask for it."""
    return jnp.matmul(a, b, precision="highest")


def _spread(source: np.random.Generator, shape: Any, octaves: float, centre: float = 0) -> Any:
    """Floats of either sign, with full mantissas, and exponents up to `octaves` from `centre`."""
    sizes = source.uniform(1, 2, shape) * 2 ** (centre + source.uniform(-octaves, octaves, shape))
    return (source.choice([-1, 1], shape) * sizes).astype(np.float32)


def operations(source: np.random.Generator) -> Iterator[Share]:
    unit, reciprocal, _, floor = allowances()
    # Operands of like size, of any size, and with subnormal products and sums.
    ranges = ((1, 0), (60, 0), (8, -63), (8, -126))
    a, b = (np.concatenate([_spread(source, _SAMPLES // 4, *r) for r in ranges]) for _ in "ab")
    divisor = _spread(source, _SAMPLES, 60)
    # Separate programs, so that the compiler cannot share or fuse their parts.
    added, multiplied, inverted, divided, (larger, less) = (
        jax.jit(function)(a, other)
        for function, other in (
            (lax.add, b),
            (lax.mul, b),
            (lambda _, x: jnp.reciprocal(x), divisor),
            (lax.div, divisor),
            (lambda x, y: (jnp.maximum(x, y), x < y), b),
        )
    )
    x, y, z = (each.astype(np.float64) for each in (a, b, divisor))
    size_x, size_y, flush = np.abs(x) + floor, np.abs(y) + floor, unit * floor
    yield within("addition", added, x + y, unit * np.abs(x + y) + flush)
    yield within("multiplication", multiplied, x * y, unit * size_x * size_y + flush)
    yield within("reciprocal", inverted, 1 / z, reciprocal / np.abs(z))
    yield within("division", divided, x / z, (reciprocal + unit) * size_x / np.abs(z) + flush)
    normal = np.minimum(np.abs(x), np.abs(y)) >= _TINY
    yield holds("comparison", ~normal | (larger == np.maximum(a, b)) & (less == (a < b)))

    huge = np.full(1024, 3e38, np.float32)
    total, product, undefined = jax.jit(lambda p, q: (p + q, matmul(p, q), jnp.log(-p)))(huge, huge)
    yield holds("overflow", ~np.isfinite(total), ~np.isfinite(product), np.isnan(undefined))


def functions(source: np.random.Generator) -> Iterator[Share]:
    allowed, n = allowances(), _SAMPLES // 4
    everywhere = [_spread(source, n, 126), _spread(source, n, 6), source.uniform(-90, 90, n)]
    near_one = np.sign(everywhere[0]) * (1 + _spread(source, n, 11, -13))
    samples = np.concatenate([*everywhere, near_one]).astype(np.float32)
    for name, function in FUNCTIONS.items():
        low, high = function.domain
        x = np.clip(np.abs(samples) if low > 0 else samples, low, high)
        exact = function.exact(x.astype(np.float64))
        scale = function.relative * np.abs(exact) + function.absolute
        limit = allowed.function * scale + allowed.unit * allowed.floor
        yield within(name, jax.jit(function.on_device)(x), exact, limit)


def contractions(source: np.random.Generator) -> Iterator[Share]:
    def operands(*shapes: tuple[int, ...]) -> list[list[np.ndarray]]:
        # Alike, positive, tiny, and so uneven that Strassen's, Winograd's or an FFT would show.
        alike = [_spread(source, shape, 0) for shape in shapes]
        return [
            alike,
            [np.abs(x) for x in alike],
            [_spread(source, shape, 4, -55) for shape in shapes],
            [_spread(source, shape, 25) * (source.random(shape) < 0.1) for shape in shapes],
        ]

    def add_up(x: Any, y: Any) -> Any:
        return (x * y).sum(axis=1)

    for terms in (3, 1000):
        cases = operands((256, terms), (256, terms))
        yield _bilinear(f"sum of {terms}", add_up, add_up, terms, cases)
    for rows, terms, columns in _PRODUCTS:
        cases, name = operands((rows, terms), (terms, columns)), f"product {rows}×{terms}×{columns}"
        yield _bilinear(name, matmul, np.matmul, terms, cases)
    convolve = functools.partial(
        lax.conv_general_dilated,
        window_strides=(1, 1),
        padding="VALID",
        dimension_numbers=("NHWC", "HWIO", "NHWC"),
        precision="highest",
    )
    for count, side, channels, width in _CONVOLUTIONS:
        cases = operands((count, side, side, channels), (width, width, channels, 32))
        name, terms = f"convolution {width}×{width}×{channels}", width * width * channels
        yield _bilinear(name, convolve, _convolve, terms, cases)


def _bilinear(name: str, on_device: Any, exact: Any, terms: int, cases: list[list[Any]]) -> Share:
    unit, _, _, floor = allowances()
    gamma = (terms + 1) * unit / (1 - (terms + 1) * unit)
    compiled, errors = jax.jit(on_device), []
    for a, b in cases:
        x, y = a.astype(np.float64), b.astype(np.float64)
        value, mass = exact(x, y), exact(np.abs(x) + floor, np.abs(y) + floor)
        # No partial sum exceeds the larger of the positive and the negative terms.
        allowed = gamma * ((mass + np.abs(value)) / 2 + floor)
        errors.append(within(name, compiled(a, b), value, allowed)[1])
    return name, float(np.max(errors))


def _convolve(x: np.ndarray, kernel: np.ndarray) -> np.ndarray:
    windows = np.lib.stride_tricks.sliding_window_view(x, kernel.shape[:2], axis=(1, 2))
    return np.tensordot(windows, kernel, ((4, 5, 3), (0, 1, 2)))
