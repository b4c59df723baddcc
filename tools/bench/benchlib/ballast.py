"""Keeps CPUs from idling, with a spinner on each that runs only when nothing else wants to."""

import os
import subprocess
import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager

# Each byte starts or stops it, and it ends with its pipe.
SPINNER = """
import os, select, signal
signal.signal(signal.SIGINT, signal.SIG_IGN)
while os.read(0, 1):
    while not select.select([0], [], [], 0)[0]:
        pass
    os.read(0, 1)
"""


class Ballast:
    def __init__(self, cpus: Iterable[int]) -> None:
        self.spinning = False
        self.spinners: list[subprocess.Popen[bytes]] = []
        for cpu in cpus:
            command = [sys.executable, "-c", SPINNER]
            spinner = subprocess.Popen(command, stdin=subprocess.PIPE, bufsize=0)
            self.spinners.append(spinner)
            os.sched_setaffinity(spinner.pid, {cpu})
            os.sched_setscheduler(spinner.pid, os.SCHED_IDLE, os.sched_param(0))

    def close(self) -> None:
        for spinner in self.spinners:
            spinner.communicate()

    @contextmanager
    def set_to(self, spinning: bool) -> Iterator[None]:
        before = self.spinning
        self.switch(spinning)
        try:
            yield
        finally:
            self.switch(before)

    def switch(self, spinning: bool) -> None:
        for spinner in self.spinners if spinning != self.spinning else ():
            assert spinner.stdin is not None
            spinner.stdin.write(b".")
        self.spinning = spinning
