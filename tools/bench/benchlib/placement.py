"""Keeps readings comparable while a hypervisor moves the two CPUs about.

Whenever a virtual CPU idles, its host may move it: onto the other's core, or away from its cache.
A cache line then takes half or four times as long to cross, and so does a small message.
"""

import statistics
import time
from collections import deque
from collections.abc import Callable

from .ballast import Ballast
from .model import BenchError, Reading

PROBES_REMEMBERED = 41
TOLERANCE = 1.35
NAP = 0.01  # lets the CPUs idle, and so move
MOST_NAPS = 100
MOST_ATTEMPTS = 4


class ProbeError(Exception):
    """No contestant is to blame, and no reading can be trusted."""


class Placement:
    def __init__(self, probe: Callable[[], float], ballast: Ballast, wanted: float = 0) -> None:
        """`probe` gives the time that one cache line takes to cross, now. So does `wanted`."""
        self.probe = probe
        self.ballast = ballast
        self.wanted = wanted
        self.chosen: list[float] = []
        self.recent: deque[float] = deque(maxlen=PROBES_REMEMBERED)
        self.usual = 0.0
        self.readings = 0
        self.displaced = 0

    def choose(self) -> None:
        """Settles on the wanted placement, or else the commonest of late."""
        while not self.wanted and len(self.recent) < PROBES_REMEMBERED:
            self.look()
            self.nap()
        self.usual = self.wanted or statistics.median_low(self.recent)
        self.chosen.append(self.usual)

    def nap(self) -> None:
        with self.ballast.set_to(False):
            time.sleep(NAP)

    def look(self) -> float:
        try:
            self.recent.append(self.probe())
        except BenchError as error:
            raise ProbeError(f"cannot time a cache line: {error}") from None
        return self.recent[-1]

    def is_usual(self) -> bool:
        return self.usual / TOLERANCE <= self.look() <= self.usual * TOLERANCE

    def await_usual(self) -> bool:
        for _ in range(MOST_NAPS):
            if self.is_usual():
                return True
            self.nap()
        return False

    def hold(self, read: Callable[[], Reading], keep_busy: bool = True) -> Reading:
        """Repeats a reading that the CPUs moved under. Its own result has no say in that."""
        self.readings += 1
        with self.ballast.set_to(keep_busy):
            return self.read_in_place(read)

    def read_in_place(self, read: Callable[[], Reading]) -> Reading:
        for _ in range(MOST_ATTEMPTS):
            began_well = self.await_usual()
            reading = read()
            if not began_well:
                break
            if self.is_usual():
                return reading
        self.displaced += 1
        return reading
