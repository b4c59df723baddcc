"""Rows that other programs measure: the verbs device in the guest, and the C++ API."""

import statistics
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path

from .contest import Contest
from .contestants import OTHER_BUILD, Field
from .model import BenchError, Line, number_text
from .process import Command, output

LONG_DEADLINE = 900.0


@dataclass(frozen=True)
class Meaning:
    title: str
    unit: str
    rival: str


Figures = dict[str, list[float]]  # by row: ours, and the rival's

TCP_SOCKET = "Asio's TCP socket"
UDP_SOCKET = "Asio's UDP socket"
CPP_ROWS = {
    "datagram_latency_us": Meaning("datagram latency, 8 B", "us mean", "raw DAT"),
    "echo_round_trip_us": Meaning("sparse asynchronous echo, round trip", "us", UDP_SOCKET),
    "echo_context_switches": Meaning("its server's context switches", "a request", UDP_SOCKET),
    "echo_system_calls": Meaning("its server's system calls", "a request", UDP_SOCKET),
    "stream_latency_us": Meaning("stream latency, 64 B", "us mean", TCP_SOCKET),
    "stream_async_latency_us": Meaning("asynchronous stream latency, 64 B", "us mean", TCP_SOCKET),
    "stream_bandwidth_gib_s": Meaning("stream bandwidth, 1 MiB", "GiB/s", TCP_SOCKET),
    "stream_async_bandwidth_gib_s": Meaning(
        "asynchronous stream bandwidth, 1 MiB", "GiB/s", TCP_SOCKET
    ),
    "thread_rate_m_s": Meaning(
        "message rate of two threads on one adapter, 64 B", "M/s", "Dapple, one thread"
    ),
}
VERBS_ROWS = {
    f"instructions_per_{name}": Meaning(title, "instructions", "stock DAPL")
    for name, title in (
        ("post_send", "post a send, 8 B"),
        ("post_recv", "post a receive, 8 B"),
        ("lone_completion", "dequeue a lone completion"),
        ("burst_completion", "dequeue a completion in a burst"),
    )
} | {"connections_per_second": Meaning("`dtestcm -c 1000 -w`", "a second", "stock DAPL")}


def named_figures(text: str, count: int) -> dict[str, list[float]]:
    """The lines that are a name and then `count` numbers."""
    figures = {}
    for words in map(str.split, text.splitlines()):
        try:
            if len(words) == count + 1:
                figures[words[0]] = [float(word) for word in words[1:]]
        except ValueError:
            continue
    if not figures:
        raise BenchError("it printed no result")
    return figures


def compare(path: str, meanings: dict[str, Meaning], figures: Figures) -> list[Line]:
    """A line for each row that is expected, measured or not, and for any other that is printed."""
    lines = []
    for name in meanings | figures:
        meaning = meanings.get(name, Meaning(f"`{name}`", "", "the other"))
        if name not in figures:
            lines.append(Line(path, meaning.title))
            continue
        ours, theirs = figures[name]
        mine, other = (f"{number_text(figure)} {meaning.unit}".strip() for figure in figures[name])
        lines.append(Line(path, meaning.title, mine, f"{other} ({meaning.rival})", ours / theirs))
    return lines


def compare_builds(
    path: str,
    meanings: dict[str, Meaning],
    builds: tuple[Path, Path],
    read: Callable[[Path], Figures],
    rounds: int,
) -> list[Line]:
    """Sets the two builds' own figures side by side, having read them in alternation."""
    runs: tuple[list[Figures], list[Figures]] = [], []
    for number in range(rounds):
        for side in (0, 1) if number % 2 == 0 else (1, 0):
            runs[side].append(read(builds[side]))
    figures = {
        name: [statistics.median(run[name][0] for run in side) for side in runs]
        for name in runs[0][0]
    }
    renamed = {name: replace(meaning, rival=OTHER_BUILD) for name, meaning in meanings.items()}
    return compare(path, renamed, figures)


def measure_verbs(field: Field, contest: Contest, cpus: tuple[int, int], rounds: int) -> list[Line]:
    path = "Verbs, Soft-RoCE in QEMU"

    def read(build: Path) -> Figures:
        guest: Command = ["test/vm/rdma-vm", "--share", build, "scripts/bench-verbs", build]
        return named_figures(output(guest, deadline=LONG_DEADLINE), 2)

    try:
        if field.other_build:  # once each, since a run has rounds of its own
            return compare_builds(path, VERBS_ROWS, (field.build, field.other_build), read, 1)
        return compare(path, VERBS_ROWS, read(field.build))
    except BenchError as error:
        contest.fail("verbs", error)
        return [Line(path, "all rows")]


def measure_cpp(field: Field, contest: Contest, cpus: tuple[int, int], rounds: int) -> list[Line]:
    path = "C++ API"
    program = field.build / "bin/cpp_bench"
    if not program.exists():
        return [Line(path, "all rows: this build has no `cpp_bench`")]
    command: Command = ["taskset", "-c", ",".join(map(str, cpus)), program]

    def read(build: Path) -> Figures:
        words = [*command, "--once"] if field.other_build else command
        settings = {"DAPL_DEVICE": "soft 1 netdev=lo", "LD_LIBRARY_PATH": str(build / "lib")}
        return named_figures(output(words, settings, LONG_DEADLINE), 2)

    try:
        if field.other_build:
            return compare_builds(path, CPP_ROWS, (field.build, field.other_build), read, rounds)
        return compare(path, CPP_ROWS, read(field.build))
    except BenchError as error:
        contest.fail("cpp", error)
        return [Line(path, "all rows")]


EXTERNAL = {"cpp": measure_cpp, "verbs": measure_verbs}
