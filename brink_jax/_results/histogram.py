"""A histogram as SVG. Every run of `certify` has one, and Matplotlib would add most of a second."""

import math
from html import escape

from .outcome import Histogram

_WIDTH, _HEIGHT = 640, 320
_LEFT, _RIGHT, _TOP, _BOTTOM = 64, 620, 36, 268


def to_svg(histogram: Histogram) -> str:
    """The picture, with a line at zero, which its horizontal axis always includes."""
    edges, counts = histogram.edges, histogram.counts
    pad = (max(edges[-1], 0) - min(edges[0], 0)) / 30
    low, high = min(edges[0], 0) - pad, max(edges[-1], 0) + pad
    most = max(1, *map(sum, zip(*counts.values(), strict=True)))

    def x(value: float) -> float:
        return _LEFT + (value - low) / (high - low) * (_RIGHT - _LEFT)

    def y(count: float) -> float:
        return _BOTTOM - count / most * (_BOTTOM - _TOP)

    parts, below = [], [0] * (len(edges) - 1)
    for place, (name, series) in enumerate(counts.items()):
        colour, key = histogram.colours[name], _WIDTH / 2 + 110 * (place - len(counts) / 2)
        parts += [_box(key, 8, key + 18, 20, colour), _text(key + 24, 19, name, "start")]
        for i, count in enumerate(series):
            top = below[i] + count
            if count:
                parts.append(_box(x(edges[i]), y(top), x(edges[i + 1]), y(below[i]), colour))
            below[i] = top
    path = f"M{_LEFT} {_TOP}V{_BOTTOM}H{_RIGHT}M{x(0):.1f} {_TOP}V{_BOTTOM}"
    for tick in _ticks(low, high):
        path += f"M{x(tick):.1f} {_BOTTOM}v5"
        parts.append(_text(x(tick), _BOTTOM + 20, f"−{-tick:g}" if tick < 0 else f"{tick:g}"))
    for tick in filter(float.is_integer, _ticks(0, most)):
        path += f"M{_LEFT} {y(tick):.1f}h-5"
        parts.append(_text(_LEFT - 8, y(tick) + 4, f"{tick:g}", "end"))
    parts += [
        f'<path d="{path}" fill="none" stroke="black"/>',
        _text((_LEFT + _RIGHT) / 2, _HEIGHT - 8, histogram.xlabel),
        f'<g transform="rotate(-90)">{_text(-(_TOP + _BOTTOM) / 2, 14, histogram.ylabel)}</g>',
    ]
    return (
        f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {_WIDTH} {_HEIGHT}" '
        f'font-family="sans-serif" font-size="13">{"".join(parts)}</svg>'
    )


def _ticks(low: float, high: float) -> list[float]:
    """At most nine round values in the range."""
    decade = 10.0 ** math.floor(math.log10((high - low) / 8))
    step = next(n * decade for n in (1, 2, 5, 10, 20) if 8 * n * decade >= high - low)
    return [i * step for i in range(math.ceil(low / step), math.floor(high / step) + 1)]


def _box(left: float, top: float, right: float, bottom: float, colour: str) -> str:
    size = f'width="{right - left:.1f}" height="{bottom - top:.1f}"'
    return f'<rect x="{left:.1f}" y="{top:.1f}" {size} fill="{colour}"/>'


def _text(x: float, y: float, text: str, anchor: str = "middle") -> str:
    return f'<text x="{x:.1f}" y="{y:.1f}" text-anchor="{anchor}">{escape(text)}</text>'
