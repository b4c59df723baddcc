"""Draws a log-log line plot as SVG."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from xml.sax.saxutils import escape

from .model import size_text

WIDTH, HEIGHT = 760, 440
LEFT, RIGHT, TOP, BOTTOM = 76, 730, 72, 384
INK, GRID, FINE_GRID = "#24292f", "#d0d7de", "#f0f2f4"
# Colours that stay apart for colour-blind readers; the dashes tell them apart in print.
STYLES = (
    ("#d55e00", "none"),
    ("#0072b2", "7 3"),
    ("#009e73", "2 3"),
    ("#cc79a7", "9 3 2 3"),
    ("#555555", "4 4"),
)


@dataclass(frozen=True)
class LogScale:
    least: float
    most: float
    start: float
    end: float

    def place(self, value: float) -> float:
        share = math.log(value / self.least) / math.log(self.most / self.least)
        return round(self.start + share * (self.end - self.start), 1)


def label(x: float, y: float, words: str, anchor: str = "middle", more: str = "") -> str:
    return f'<text x="{x}" y="{y}" text-anchor="{anchor}" {more}>{escape(words)}</text>'


def rule(x1: float, y1: float, x2: float, y2: float, colour: str) -> str:
    return f'<line x1="{x1}" y1="{y1}" x2="{x2}" y2="{y2}" stroke="{colour}"/>'


def curve(points: Sequence[tuple[float, float]], index: int) -> str:
    colour, dashes = STYLES[index % len(STYLES)]
    path = " ".join(f"{x},{y}" for x, y in points)
    return (
        f'<polyline points="{path}" fill="none" stroke="{colour}" stroke-linejoin="round" '
        f'stroke-width="{3 if index == 0 else 2}" stroke-dasharray="{dashes}"/>'
    )


def grid(sizes: Sequence[int], powers: range, x: LogScale, y: LogScale) -> Iterator[str]:
    for power in powers[:-1]:
        for multiple in range(2, 10):
            height = y.place(multiple * 10.0**power)
            yield rule(LEFT, height, RIGHT, height, FINE_GRID)
    for power in powers:
        height = y.place(10.0**power)
        yield rule(LEFT, height, RIGHT, height, GRID)
        yield label(LEFT - 8, height + 4, f"{10.0**power:,.{max(0, -power)}f}", "end")
    for size in sizes[::2]:
        yield rule(x.place(size), TOP, x.place(size), BOTTOM, GRID)
        yield label(x.place(size), BOTTOM + 18, size_text(size))


def legend(names: Sequence[str]) -> Iterator[str]:
    left = 20.0
    for index, name in enumerate(names):
        yield curve([(left, 52), (left + 26, 52)], index)
        yield label(left + 31, 56, name, "start")
        left += 46 + 6.5 * len(name)


def draw(title: str, axis: str, sizes: Sequence[int], series: Mapping[str, Sequence[float]]) -> str:
    """The first series is drawn boldest, and on top."""
    values = [value for line in series.values() for value in line]
    lowest = math.floor(math.log10(min(values)))
    powers = range(lowest, max(lowest + 1, math.ceil(math.log10(max(values)))) + 1)
    x = LogScale(sizes[0], sizes[-1], LEFT, RIGHT)
    y = LogScale(10.0 ** powers[0], 10.0 ** powers[-1], BOTTOM, TOP)
    curves = [
        curve([(x.place(s), y.place(v)) for s, v in zip(sizes, line, strict=True)], index)
        for index, line in enumerate(series.values())
    ]
    middle = (TOP + BOTTOM) / 2
    parts = [
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{WIDTH}" height="{HEIGHT}" '
        f'viewBox="0 0 {WIDTH} {HEIGHT}" font-family="sans-serif" font-size="12" fill="{INK}">',
        f"<title>{escape(title)}</title>",
        # Its own background keeps it readable on a dark page.
        f'<rect width="{WIDTH}" height="{HEIGHT}" rx="8" fill="#ffffff"/>',
        label(20, 28, title, "start", 'font-size="16" font-weight="bold"'),
        *legend(list(series)),
        *grid(sizes, powers, x, y),
        label((LEFT + RIGHT) / 2, BOTTOM + 42, "message size"),
        label(0, 0, axis, more=f'transform="translate(20 {middle}) rotate(-90)"'),
        *reversed(curves),
        "</svg>",
    ]
    return "\n".join(parts) + "\n"
