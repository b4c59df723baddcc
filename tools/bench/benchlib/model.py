"""What is measured, and how two results are compared."""

import statistics
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Literal

Link = Literal["shm", "tcp"]
Measure = Literal["latency", "rate", "bandwidth"]
Pattern = Literal["pingpong", "watch", "atomic", "stream", "fan", "alltoall"]

KIB = 1 << 10
MIB = 1 << 20
GIB = 1 << 30
LINK_NAMES: dict[Link, str] = {"shm": "Shared memory", "tcp": "TCP"}


class BenchError(Exception):
    """A program failed, or printed no result."""


@dataclass(frozen=True)
class Case:
    """A kind of traffic, apart from its message size."""

    link: Link
    measure: Measure
    operation: Literal["send", "write", "read", "ud"] = "send"
    allocator: bool = False
    wait: bool = False
    one_core: bool = False
    target: Literal["poll", "watch", "alternate"] | None = None  # of a write or a read
    threads: int | None = None  # on one adapter, in place of two processes
    tail: bool = False  # the 99th percentile, in place of the median
    # With a pattern, every library is driven by the same program, in tools/bench/patterns.
    pattern: Pattern | None = None
    fresh: bool = False  # the sender writes each message, and the receiver reads it
    ranks: int = 2
    veth: bool = False  # between two network namespaces, in place of loopback

    @property
    def path(self) -> str:
        if self.link == "tcp" and self.operation == "ud":
            return "UDP"
        return "TCP over veth" if self.veth else LINK_NAMES[self.link]

    @property
    def stream(self) -> bool:
        return self.measure != "latency"


@dataclass(frozen=True)
class Reading:
    """Microseconds for one message: one way for latency, the gap between two for a stream."""

    mean: float
    median: float | None = None  # streams and fi_pingpong have none

    @property
    def typical(self) -> float:
        return self.mean if self.median is None else self.median


def middle(readings: Sequence[Reading]) -> Reading:
    """The median over the rounds, of each statistic."""
    medians = [reading.median for reading in readings if reading.median is not None]
    return Reading(
        statistics.median(reading.mean for reading in readings),
        statistics.median(medians) if medians else None,
    )


@dataclass(frozen=True)
class Comparison:
    """Our time and a rival's, in the same statistic."""

    rival: str
    ours: float
    theirs: float
    means: bool

    @property
    def slowdown(self) -> float:
        return self.ours / self.theirs


def against_best(ours: Reading, rivals: Iterable[tuple[str, Reading]]) -> Comparison | None:
    """The comparison that flatters us least: median with median, or else mean with mean."""
    comparisons = [
        Comparison(name, ours.mean, theirs.mean, means=True)
        if ours.median is None or theirs.median is None
        else Comparison(name, ours.median, theirs.median, means=False)
        for name, theirs in rivals
    ]
    return max(comparisons, key=lambda comparison: comparison.slowdown) if comparisons else None


@dataclass(frozen=True)
class Line:
    """One line of the results. The ratio is our figure divided by the rival's."""

    path: str
    measure: str
    ours: str = "not measured"
    rival: str = ""
    ratio: float | None = None
    limit: str = ""
    details: str = ""
    headline: bool = False  # the README shows it too


def size_text(size: int) -> str:
    for unit, name in ((MIB, "MiB"), (KIB, "KiB")):
        if size >= unit and size % unit == 0:
            return f"{size // unit} {name}"
    return f"{size} B"


def number_text(value: float) -> str:
    """Three significant digits, with no exponent."""
    return f"{value:,.0f}" if value >= 1000 else f"{value:#.3g}".rstrip(".")


def figure_text(measure: Measure, size: int, microseconds: float) -> str:
    if measure == "latency":
        return f"{number_text(microseconds)} us"
    if measure == "rate":
        return f"{number_text(1 / microseconds)} M/s"
    speed = size / microseconds * 1e6
    unit, name = (GIB, "GiB/s") if speed >= GIB else (MIB, "MiB/s")
    return f"{number_text(speed / unit)} {name}"
