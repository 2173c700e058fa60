"""The reports' charts, as SVG. Importing Matplotlib would take a quarter of a warm run."""

import dataclasses
import math
from collections.abc import Mapping, Sequence
from html import escape
from typing import Any, Literal, NamedTuple

import numpy as np

from .._base.escapes import printable

COLOURS = {"verified": "#2a7f62", "falsified": "#c2452d", "unknown": "#8a8f98", "likely": "#3b6fb6"}
_WIDTH, _LEFT, _RIGHT, _TOP, _BOTTOM = 640, 64, 610, 36, 268
#: A tick's name is cut to so many characters, and needs this much room to be named at all.
_LONGEST_NAME, _NAME_ROOM = 14, 70
#: Lines differ in their marks too, for readers who cannot tell red from green.
_MARKS = "●■◆▲"


class Axis(NamedTuple):
    """`names` are the ticks, if those are not round numbers."""

    label: str
    low: float
    high: float
    is_log: bool = False
    names: Mapping[Any, str] | None = None

    def place(self, values: Any, start: float, end: float) -> Any:
        scale: Any = np.log if self.is_log else np.float64
        low, high = scale(self.low), scale(self.high)
        return start + (end - start) * (scale(values) - low) / (high - low)

    def ticks(self) -> Mapping[float, str]:
        """At most nine round values, or each power of ten. With whole ends, they are whole."""
        if self.names is not None:
            return {at: _short(name) for at, name in self.names.items()}
        if self.is_log:
            powers = range(math.ceil(math.log10(self.low)), math.floor(math.log10(self.high)) + 1)
            return {10.0**n: f"{10.0**n:,g}" for n in powers}
        span = self.high - self.low
        decade = 10.0 ** math.floor(math.log10(span / 8))
        step = next(n * decade for n in (1, 2, 5, 10, 20) if 8 * n * decade >= span)
        step = max(step, 1) if isinstance(span, int) else step
        steps = range(math.ceil(self.low / step), math.floor(self.high / step) + 1)
        return {i * step: f"{i * step:g}".replace("-", "−") for i in steps}


class Series(NamedTuple):
    """Points, and how they are drawn. One with a name is in the legend.

    "steps" hold each y until the next x, and "bars" fill the space below such steps. "cells" are
    squares of side 1, as dark as their `shades`, from 0 to 1.
    """

    style: Literal["marked", "dotted", "steps", "bars", "cells"]
    x: Any
    y: Any
    colour: str = "#3b6fb6"
    name: str = ""
    shades: Any = ()


@dataclasses.dataclass(frozen=True)
class Chart:
    """A section of a report. Later series lie on top of earlier ones."""

    title: str
    x: Axis
    y: Axis
    series: Sequence[Series]
    note: str = ""

    def svg(self) -> str:
        across, up = self.x.ticks(), self.y.ticks()
        room = _NAME_ROOM if max(map(len, [*up.values(), ""])) > 6 else 0
        is_slanted = len(across) * max(map(len, [*across.values(), ""])) > _NAME_ROOM
        left, height = _LEFT + room, _BOTTOM + 52 + (_NAME_ROOM if is_slanted else 0)
        parts, legend, path = [], [], f"M{left} {_TOP}V{_BOTTOM}H{_RIGHT}"
        for number, series in enumerate(self.series):
            mark = {"marked": _MARKS[number % len(_MARKS)], "dotted": "┈"}.get(series.style, "■")
            parts.append(self._drawn(series, left, mark))
            if series.name:
                key = f'<tspan dx="16" fill="{series.colour}">{mark}</tspan>'
                legend.append(f"{key} {escape(series.name)}")
        for at, name in across.items():
            path += f"M{(x := self.x.place(at, left, _RIGHT)):.1f} {_BOTTOM}v5"
            parts.append(_text(x, _BOTTOM + 20, name, *(("end", -45) if is_slanted else ())))
        for at, name in up.items():
            path += f"M{left} {(y := self.y.place(at, _BOTTOM, _TOP)):.1f}h-5"
            parts.append(_text(left - 8, y + 4, name, "end"))
        parts += [
            f'<path d="{path}" fill="none" stroke="black"/>',
            f'<text x="{_WIDTH / 2}" y="19" text-anchor="middle">{"".join(legend)}</text>',
            _text((left + _RIGHT) / 2, height - 8, self.x.label),
            _text(14, (_TOP + _BOTTOM) / 2, self.y.label, turn=-90),
        ]
        return (
            f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {_WIDTH} {height}" '
            f'font-family="sans-serif" font-size="13">{"".join(parts)}</svg>'
        )

    def _drawn(self, series: Series, left: float, mark: str) -> str:
        def points(x: Any, y: Any) -> list[tuple[float, float]]:
            xs, ys = self.x.place(x, left, _RIGHT), self.y.place(y, _BOTTOM, _TOP)
            return list(zip(xs.round(1).tolist(), ys.round(1).tolist(), strict=True))

        def shape(tag: str, x: Any, y: Any, style: str) -> str:
            return f'<{tag} points="{" ".join(f"{a},{b}" for a, b in points(x, y))}" {style}/>'

        x, y, fill = np.asarray(series.x), np.asarray(series.y), f'fill="{series.colour}"'
        if series.style == "cells":
            across, up = np.array([[-1, 1, 1, -1], [-1, -1, 1, 1]]) / 2
            cells = zip(x, y, series.shades, strict=True)
            return "".join(
                shape("polygon", a + across, b + up, f'{fill} opacity="{shade:.2f}"')
                for a, b, shade in cells
            )
        if series.style in ("steps", "bars"):
            x, y = x.repeat(2)[1:], y.repeat(2)[:-1]
        if series.style == "bars":
            return shape("polygon", [x[0], *x, x[-1]], [0, *y, 0], fill)
        dashes = 'stroke-dasharray="2 3"' if series.style == "dotted" else 'stroke-width="2"'
        line = shape("polyline", x, y, f'fill="none" stroke="{series.colour}" {dashes}')
        marks = [_text(a, b + 4, mark) for a, b in points(x, y) if series.style == "marked"]
        return f"{line}<g {fill}>{''.join(marks)}</g>"


def share_within(values: Any, total: int, axis: Axis, colour: str = "#3b6fb6") -> Series:
    """For each place on the axis, the percentage of `total` whose value is at most that."""
    distinct, counts = np.unique(np.fmax(values, axis.low), return_counts=True)
    shares = 100 * np.cumsum(counts) / total
    return Series("steps", [axis.low, *distinct, axis.high], [0, *shares, shares[-1]], colour)


def histogram(
    title: str, label: str, edges: Any, counts: Mapping[str, Any], note: str = ""
) -> Chart:
    """For each verdict, how many inputs lie in each bin, stacked. Its axis includes zero."""
    tops = np.pad(np.cumsum(list(counts.values()), 0), ((0, 0), (0, 1)))
    bars = [
        Series("bars", edges, y, COLOURS[name], name) for name, y in zip(counts, tops, strict=True)
    ]
    width, most = edges[1] - edges[0], max(int(tops.max()), 1)
    across = Axis(label, float(min(edges[0], 0) - width), float(max(edges[-1], 0) + width))
    zero = Series("dotted", [0, 0], [0, most], "black")
    return Chart(title, across, Axis("inputs", 0, most), [*bars[::-1], zero], note)


def decades(label: str, values: Any, least: float) -> Axis:
    """A logarithmic axis between the powers of ten around the values, none below `least`."""
    low, high = np.floor(np.log10(np.fmax([np.nanmin(values), np.nanmax(values)], least)))
    return Axis(label, 10.0**low, 10.0 ** (high + 1), is_log=True)


def _short(name: str) -> str:
    name = printable(" ".join(name.split()))
    return name if len(name) <= _LONGEST_NAME else name[: _LONGEST_NAME - 1] + "…"


def _text(x: float, y: float, text: str, anchor: str = "middle", turn: int = 0) -> str:
    place = f'transform="translate({x:.1f} {y:.1f}) rotate({turn})"'
    return f'<text {place} text-anchor="{anchor}">{escape(text)}</text>'
