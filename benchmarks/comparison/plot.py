"""The plot of docs/performance.md, as SVG: one row of panels for each kernel."""

from collections.abc import Iterator, Sequence
from math import log10
from typing import NamedTuple

from benchmarks.comparison.results import CPU, LOADS, P50, P99, PRESETS, RATE, Measured
from napictl.core.units import MS

# Okabe and Ito's colours, which stay apart for colour-blind readers.
_COLOURS = dict(zip(PRESETS, ("#000000", "#e69f00", "#009e73", "#cc79a7", "#0072b2"), strict=True))
_WIDTH, _HEIGHT = 250, 190  # of a panel's drawing area
_LEFT, _TOP, _COLUMN, _ROW = 50, 70, 305, 265


class Axis(NamedTuple):
    ticks: Sequence[float]
    logarithmic: bool = False

    def share(self, value: float) -> float:
        low, here, high = (
            log10(v) if self.logarithmic else v for v in (self.ticks[0], value, self.ticks[-1])
        )
        return (here - low) / (high - low)


_ROUND = [digit * 10**power for power in range(-3, 7) for digit in (1, 2, 5)]


def _linear(values: Sequence[float]) -> Axis:
    step = next(step for step in _ROUND if step * 6 >= max(values))
    return Axis([step * n for n in range(int(-(-max(values) // step)) + 1)])


def _logarithmic(values: Sequence[float]) -> Axis:
    low, high = (
        max(t for t in _ROUND if t <= min(values)),
        min(t for t in _ROUND if t > max(values)),
    )
    return Axis([tick for tick in _ROUND if low <= tick <= high], logarithmic=True)


def _text(x: float, y: float, text: str, anchor: str = "middle") -> str:
    return f'<text x="{x:.0f}" y="{y:.0f}" text-anchor="{anchor}">{text}</text>'


def _line(points: Sequence[tuple[float, float]], colour: str, width: float) -> str:
    path = " ".join(f"{x:.1f},{y:.1f}" for x, y in points)
    return f'<polyline points="{path}" fill="none" stroke="{colour}" stroke-width="{width}"/>'


Curves = dict[str, list[tuple[float, float]]]


def _curves(kernel: Measured, metric: str, unit: float) -> Curves:
    return {
        preset: [
            (kernel.median(load, preset, RATE) / 1000, kernel.median(load, preset, metric) / unit)
            for load in LOADS
        ]
        for preset in PRESETS
    }


def _panel(title: str, curves: Curves, across: Axis, up: Axis) -> Iterator[str]:
    def place(x: float, y: float) -> tuple[float, float]:
        return across.share(x) * _WIDTH, (1 - up.share(y)) * _HEIGHT

    yield _text(_WIDTH / 2, -12, title)
    yield _text(_WIDTH / 2, _HEIGHT + 34, "thousand requests/s")
    for tick in up.ticks:
        y = place(0, tick)[1]
        yield _line([(0, y), (_WIDTH, y)], "#dddddd", 1) + _text(-6, y + 4, f"{tick:g}", "end")
    for tick in across.ticks:
        yield _text(across.share(tick) * _WIDTH, _HEIGHT + 17, f"{tick:g}")
    for preset, curve in curves.items():
        points, colour = [place(*point) for point in curve], _COLOURS[preset]
        yield _line(points, colour, 1.6)
        yield from (f'<circle cx="{x:.1f}" cy="{y:.1f}" r="3" fill="{colour}"/>' for x, y in points)


def _parts(kernels: Sequence[Measured]) -> Iterator[str]:
    for number, (preset, colour) in enumerate(_COLOURS.items()):
        x = 220 + 110 * number
        yield _line([(x, 20), (x + 22, 20)], colour, 3) + _text(x + 28, 24, preset, "start")
    panels = (
        ("median latency, ms", P50, MS, _logarithmic),
        ("p99 latency, ms", P99, MS, _logarithmic),
        ("CPU, %", CPU, 0.01, _linear),
    )
    for column, (title, metric, unit, axis) in enumerate(panels):
        rows = [_curves(kernel, metric, unit) for kernel in kernels]
        xs, ys = zip(*(p for row in rows for curve in row.values() for p in curve), strict=True)
        for row, (kernel, curves) in enumerate(zip(kernels, rows, strict=True)):
            name = kernel.name + (" (emulated)" if kernel.raw["emulated"] else "")
            yield f'<g transform="translate({_LEFT + column * _COLUMN} {_TOP + row * _ROW})">'
            yield from _panel(f"{name}: {title}", curves, _linear(xs), axis(ys))
            yield "</g>"


def svg(kernels: Sequence[Measured]) -> str:
    size = f"0 0 {_LEFT + 3 * _COLUMN - 35} {_TOP + len(kernels) * _ROW - 25}"
    font = 'font-family="sans-serif" font-size="12"'
    start = f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="{size}" {font}>'
    ground = '<rect width="100%" height="100%" fill="white"/>'
    return "\n".join([start, ground, *_parts(kernels), "</svg>\n"])
