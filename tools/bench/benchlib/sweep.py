"""Every size from 1 B to 4 MiB: the worst ratio, the steepest step, and a plot."""

from dataclasses import replace
from pathlib import Path

from .contest import Contest
from .contestants import Contestant, Field, Libfabric, Setup
from .model import KIB, LINK_NAMES, MIB, Case, Line, Reading, against_best, figure_text, size_text
from .plot import draw
from .rows import FRESH, VETH

SWEEPS = {
    f"sweep-{case.link}-{case.measure}": case
    for link in LINK_NAMES
    for case in (Case(link, "latency"), Case(link, "bandwidth"))
} | {"sweep-shm-fresh": FRESH, "sweep-veth-fresh": VETH}
SIZES = [1 << power for power in range(23)]

Results = dict[str, list[Reading]]  # by contestant; one reading for each size


def sizes_of(case: Case) -> list[int]:
    """It makes no difference who has touched a few bytes."""
    return SIZES[SIZES.index(KIB):] if case.fresh else SIZES


def measure_name(case: Case) -> str:
    return f"{case.measure}, fresh buffers" if case.fresh else case.measure


def summarise(case: Case, results: Results, ours: str) -> Line:
    sizes = sizes_of(case)
    line = Line(case.path, f"{measure_name(case)}, {size_text(sizes[0])} to 4 MiB")
    if ours not in results or len(results) == 1:
        return line
    rivals = [name for name in results if name != ours]
    comparisons = {
        size: best
        for index, size in enumerate(sizes)
        if (best := against_best(results[ours][index], ((r, results[r][index]) for r in rivals)))
    }
    size, worst = max(comparisons.items(), key=lambda item: item[1].slowdown)
    times = [reading.typical for reading in results[ours]]
    step, after = max((times[i] / times[i - 1], sizes[i]) for i in range(1, len(sizes)))
    ratios = ", ".join(f"{size_text(at)} {best.slowdown:.2f}" for at, best in comparisons.items())
    statistic = " mean" if worst.means and not case.stream else ""
    return replace(
        line,
        measure=f"{line.measure}: time at the worst size, {size_text(size)}",
        ours=figure_text(case.measure, size, worst.ours) + statistic,
        rival=f"{figure_text(case.measure, size, worst.theirs)}{statistic} ({worst.rival})",
        ratio=worst.slowdown,
        details=f"our time over the best peer's is {ratios}. Our steepest step is up to "
        f"{size_text(after)}, where twice the size takes {step:.2f} times as long",
    )


def plot(case: Case, results: Results, file: Path) -> None:
    series = {
        name: [
            size / reading.mean * 1e6 / MIB if case.stream else reading.typical
            for size, reading in zip(sizes_of(case), readings, strict=True)
        ]
        for name, readings in results.items()
    }
    if case.stream:
        better, axis = "higher", "MiB/s"
    else:
        better, axis = "lower", "microseconds, one way"
    file.parent.mkdir(parents=True, exist_ok=True)
    title = f"{case.path}: send {measure_name(case)} ({better} is better)"
    file.write_text(draw(title, axis, sizes_of(case), series), encoding="utf-8")


def measure_sweep(
    name: str, field: Field, contest: Contest, setup: Setup, rounds: int, plots: Path
) -> Line:
    case = SWEEPS[name]
    dapple = field.dapple
    peers = [field.other_dapple] if field.other_dapple else field.peers
    # A ping-pong is no match for a stream of small messages, and the latency sweep has it already.
    rivals = [p for p in peers if p.takes(case) and not (case.stream and isinstance(p, Libfabric))]
    # fi_pingpong takes ten times as long to start as the reading does.
    slow = [rival.name for rival in rivals if isinstance(rival, Libfabric)]
    running: list[Contestant] = [dapple, *rivals]
    by_size = []
    for size in sizes_of(case):
        label = f"{name}, {size_text(size)}"
        by_size.append(contest.run(label, running, case, size, setup, rounds, only_once=slow))
        running = [each for each in running if each.name in by_size[-1]]
    results = {each.name: [readings[each.name] for readings in by_size] for each in running}
    if dapple.name in results and not field.other_build:
        plot(case, results, plots / f"bench-{name.removeprefix('sweep-')}.svg")
    return summarise(case, results, dapple.name)
