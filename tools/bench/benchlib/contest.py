"""Runs contestants in alternation, so that a change in the machine's mood hits them all."""

import sys
from collections.abc import Container, Sequence
from functools import partial

from .contestants import Contestant, Setup
from .model import BenchError, Case, Reading, middle
from .placement import Placement
from .process import say


def show_progress(text: str) -> None:
    if sys.stderr.isatty():
        print(f"\r\033[K{text}", end="", file=sys.stderr, flush=True)


class Contest:
    def __init__(self, placement: Placement) -> None:
        self.placement = placement
        self.failures: list[str] = []

    def fail(self, what: str, error: BenchError) -> None:
        show_progress("")
        self.failures.append(f"{what}: {' '.join(str(error).split())}")
        say(self.failures[-1])

    def run(
        self,
        label: str,
        contestants: Sequence[Contestant],
        case: Case,
        size: int,
        setup: Setup,
        rounds: int,
        only_once: Container[str] = (),
    ) -> dict[str, Reading]:
        """Medians over the rounds. Whoever fails is recorded, and left out of the results."""
        taken: dict[str, list[Reading]] = {each.name: [] for each in contestants}
        self.placement.choose()
        # Waking an idle CPU is part of what these measure.
        keep_busy = not (case.wait or case.one_core)
        for number in range(rounds):
            # Nobody always follows the same neighbour.
            for contestant in contestants if number % 2 == 0 else reversed(contestants):
                if contestant.name not in taken or (number > 0 and contestant.name in only_once):
                    continue
                show_progress(f"{label}: round {number + 1} of {rounds}, {contestant.name}")
                read = partial(contestant.read, case, size, setup)
                try:
                    taken[contestant.name].append(self.placement.hold(read, keep_busy))
                except BenchError as error:
                    self.fail(f"{label}, {contestant.name}", error)
                    del taken[contestant.name]
        show_progress("")
        return {name: middle(readings) for name, readings in taken.items()}
