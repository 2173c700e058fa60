"""The formats in which a model rounds, where they are coarser than the analysis's own dtype."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.typing import DTypeLike

NARROW_DTYPES = tuple(
    map(np.dtype, (jnp.float16, jnp.bfloat16, jnp.float8_e4m3fn, jnp.float8_e5m2))
)
"""A model may compute in these. The analysis itself never does."""


class Format(NamedTuple):
    """Rounding x to it errs by `max(unit * |x|, underflow)` at most, if |x| <= `largest`."""

    unit: float
    underflow: float
    largest: float


class Precision(NamedTuple):
    """Where an operation rounds more coarsely than the analysis. None is where it does not."""

    result: Format | None = None
    operands: tuple[Format | None, Format | None] = (None, None)
    """What a matrix product or a convolution rounds each operand to, before it multiplies."""
    sums: Format | None = None
    """What it adds its terms up in."""
    adds_exponents: bool = False
    """Whether it multiplies exponentials, whose exponents a compiler may add up instead."""


def backend() -> str:
    """Where the model runs."""
    return jax.default_backend()


def flushes(dtype: DTypeLike) -> bool:
    """Whether subnormals may become zero. CPUs and GPUs keep those of float16."""
    return dtype != np.float16 or backend() not in ("cpu", "gpu")


def format_of(dtype: DTypeLike) -> Format:
    info = jnp.finfo(dtype)
    underflow = float(info.tiny) if flushes(dtype) else float(info.smallest_subnormal) / 2
    return Format(float(info.eps) / 2, underflow, float(info.max))


def of_bits(exponent_bits: int, mantissa_bits: int) -> Format:
    """That of `lax.reduce_precision`, which has no subnormals."""
    unit, most = 2.0 ** -(mantissa_bits + 1), 2 ** (min(exponent_bits, 11) - 1) - 1
    return Format(unit, 2.0 ** (1 - most), (2 - 2 * unit) * 2.0**most)


def if_coarser(dtype: DTypeLike, *formats: Format | None) -> Format | None:
    """Rounding to each of these in turn as one format, without those that hold all of `dtype`."""
    info = jnp.finfo(dtype)
    unit, tiny, largest = float(info.eps) / 2, float(info.tiny), float(info.max)
    lossy = {
        x for x in formats if x and (x.unit > unit or x.underflow > tiny or x.largest < largest)
    }
    if not lossy:
        return None
    units, underflows, largests = zip(*lossy, strict=True)
    return Format(sum(units), sum(underflows), min(largests))


FLOAT32 = of_bits(8, 23)
"""That of a float32 model in a float64 analysis. Unlike a matrix unit, it rounds to the nearest."""
_BFLOAT16 = of_bits(8, 7)
# A tensor core may cut the spare bits off, which errs twice as much as rounding.
_TF32 = of_bits(8, 10)._replace(unit=2.0**-10)
# Several passes multiply pieces of the operands. What they leave out, if each piece is cut off, is
# 2⁻¹³ of a term for three passes of bfloat16, and under 2⁻¹⁸ for six, or for three of TF32.
_THREE_PASSES, _SIX_PASSES = (_BFLOAT16._replace(unit=unit) for unit in (2.0**-13, 2.0**-18))
# Matrix units cut their sums off too, and add up to nine passes.
_MATRIX_UNIT_SUMS = FLOAT32._replace(unit=2.0**-19)

_PRESETS = {
    "BF16_BF16_F32_X3": _THREE_PASSES,
    "BF16_BF16_F32_X6": _SIX_PASSES,
    "BF16_BF16_F32_X9": _SIX_PASSES,
    "TF32_TF32_F32": _TF32,
    "TF32_TF32_F32_X3": _SIX_PASSES,
}
_PRESET_DTYPES = {"F16": jnp.float16, "BF16": jnp.bfloat16, "F32": jnp.float32, "F64": jnp.float64}


def of_product(precision: Any, operands: list[Any], result: Any, analysed: Any) -> Precision | None:
    """From a product's `precision` and dtypes. None for an algorithm that is not covered."""
    if precision is lax.DotAlgorithmPreset.DEFAULT:
        precision = None
    if isinstance(precision, lax.DotAlgorithm | lax.DotAlgorithmPreset):
        if (algorithm := _of_algorithm(precision)) is None:
            return None
        *asked, sums = algorithm
    else:
        levels = precision or (lax.Precision.DEFAULT,)
        # A backend may take the lower of the two operands' levels for both.
        asked = [_of_level(min(levels, key=lambda level: level.value), result)] * 2
        is_reduced = asked[0] is not None or any(x in NARROW_DTYPES for x in (*operands, result))
        sums = format_of(np.float32 if result in NARROW_DTYPES else result)
        sums = _MATRIX_UNIT_SUMS if is_reduced and backend() != "cpu" else sums
    # A result that is narrower than the operands lets the compiler cast them down first.
    first, second = (
        if_coarser(analysed, if_coarser(dtype, each, format_of(result)))
        for dtype, each in zip(operands, asked, strict=True)
    )
    return Precision(
        if_coarser(analysed, format_of(result)), (first, second), if_coarser(analysed, sums)
    )


def _of_level(level: lax.Precision, result: Any) -> Format | None:
    """What the backend rounds operands to. A CPU has one precision, and so has a GPU's float64."""
    if level == lax.Precision.HIGHEST or backend() == "cpu":
        return None
    if backend() == "gpu":
        return None if result == np.float64 else _TF32
    return _THREE_PASSES if level == lax.Precision.HIGH and backend() == "tpu" else _BFLOAT16


def _of_algorithm(algorithm: Any) -> list[Format | None] | None:
    """The formats of the two operands and of the sums."""
    if isinstance(algorithm, lax.DotAlgorithm):
        if algorithm.allow_imprecise_accumulation or algorithm.num_primitive_operations != 1:
            return None
        dtypes = list(algorithm[:3])
    elif algorithm.name in _PRESETS:
        return [_PRESETS[algorithm.name], _PRESETS[algorithm.name], _MATRIX_UNIT_SUMS]
    else:
        dtypes = [_PRESET_DTYPES.get(part, bool) for part in algorithm.name.split("_")]
    if not all(jnp.issubdtype(x, jnp.floating) for x in dtypes):
        return None
    first, second, sums = map(format_of, dtypes)
    is_reduced = max(first.unit, second.unit) > FLOAT32.unit and sums.unit <= FLOAT32.unit
    return [first, second, _MATRIX_UNIT_SUMS if is_reduced else sums]
