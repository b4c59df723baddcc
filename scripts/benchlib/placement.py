"""Keeps readings comparable while a hypervisor moves the two CPUs about.

Whenever a virtual CPU idles, its host may move it: onto the other's core, or away from its cache.
A cache line then takes half or four times as long to cross, and so does a small message.
"""

import statistics
import time
from collections import deque
from collections.abc import Callable

from .model import BenchError, Reading

PROBES_REMEMBERED = 41
TOLERANCE = 1.35
NAP = 0.01  # lets the CPUs idle, and so move
MOST_NAPS = 20
MOST_ATTEMPTS = 4


class ProbeError(Exception):
    """No contestant is to blame, and no reading can be trusted."""


class Placement:
    def __init__(self, probe: Callable[[], float]) -> None:
        """`probe` gives the time that one cache line takes to cross, now."""
        self.probe = probe
        self.recent: deque[float] = deque(maxlen=PROBES_REMEMBERED)
        self.usual = 0.0
        self.readings = 0
        self.displaced = 0

    def choose(self) -> None:
        """Settles on the commonest placement of late, for readings that will be compared."""
        while len(self.recent) < PROBES_REMEMBERED:
            self.look()
            time.sleep(NAP)
        self.usual = statistics.median_low(self.recent)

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
            time.sleep(NAP)
        return False

    def hold(self, read: Callable[[], Reading]) -> Reading:
        """Repeats a reading that the CPUs moved under. Its own result has no say in that."""
        self.readings += 1
        for _ in range(MOST_ATTEMPTS):
            began_well = self.await_usual()
            reading = read()
            if not began_well:
                break
            if self.is_usual():
                return reading
        self.displaced += 1
        return reading
