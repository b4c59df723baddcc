"""Rows that other programs measure: the verbs device in the guest, and the C++ API."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from .contest import Contest
from .model import BenchError, Line, Target, number_text
from .process import Command, output

LONG_DEADLINE = 900.0


@dataclass(frozen=True)
class Meaning:
    title: str
    unit: str
    rival: str
    target: Target | None = None


TCP_SOCKET = "Asio's TCP socket"
CPP_ROWS = {
    "datagram_latency_us": Meaning(
        "datagram latency, 8 B", "us mean", "raw DAT", Target("at most", 1.15)
    ),
    "stream_latency_us": Meaning(
        "stream latency, 64 B", "us mean", TCP_SOCKET, Target("at most", 0.5)
    ),
    "stream_async_latency_us": Meaning("asynchronous stream latency, 64 B", "us mean", TCP_SOCKET),
    "stream_bandwidth_gib_s": Meaning(
        "stream bandwidth, 1 MiB", "GiB/s", TCP_SOCKET, Target("at least", 1)
    ),
    "stream_async_bandwidth_gib_s": Meaning(
        "asynchronous stream bandwidth, 1 MiB", "GiB/s", TCP_SOCKET
    ),
}
VERBS_ROWS = {
    f"instructions_per_{name}": Meaning(title, "instructions", "stock DAPL", Target("at most", 0.5))
    for name, title in (
        ("post_send", "post a send, 8 B"),
        ("post_recv", "post a receive, 8 B"),
        ("lone_completion", "dequeue a lone completion"),
        ("burst_completion", "dequeue a completion in a burst"),
    )
} | {
    "connections_per_second": Meaning(
        "`dtestcm -c 1000 -w`", "a second", "stock DAPL", Target("at least", 1.5)
    )
}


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


def compare(path: str, meanings: dict[str, Meaning], text: str) -> list[Line]:
    """A line for each row that is expected, measured or not, and for any other that is printed."""
    figures = named_figures(text, 2)
    lines = []
    for name in meanings | figures:
        meaning = meanings.get(name, Meaning(f"`{name}`", "", "the other"))
        if name not in figures:
            lines.append(Line(path, meaning.title, meaning.target))
            continue
        ours, theirs = figures[name]
        mine, other = (f"{number_text(figure)} {meaning.unit}".strip() for figure in figures[name])
        rival = f"{other} ({meaning.rival})"
        lines.append(Line(path, meaning.title, meaning.target, mine, rival, ours / theirs))
    return lines


def measure_verbs(build: Path, contest: Contest, cpus: tuple[int, int]) -> list[Line]:
    path = "Verbs, Soft-RoCE in QEMU"
    guest: Command = ["test/vm/rdma-vm", "--share", build, "scripts/bench-verbs", build]
    try:
        return compare(path, VERBS_ROWS, output(guest, deadline=LONG_DEADLINE))
    except BenchError as error:
        contest.fail("verbs", error)
        return [Line(path, "all rows", None)]


def measure_cpp(build: Path, contest: Contest, cpus: tuple[int, int]) -> list[Line]:
    program = build / "bin/cpp_bench"
    if not program.exists():
        return [Line("C++ API", "all rows: this build has no `cpp_bench`", None)]
    try:
        command = ["taskset", "-c", ",".join(map(str, cpus)), str(program)]
        text = output(command, {"DAPL_DEVICE": "soft 1 netdev=lo"}, LONG_DEADLINE)
        return compare("C++ API", CPP_ROWS, text)
    except BenchError as error:
        contest.fail("cpp", error)
        return [Line("C++ API", "all rows", None)]


EXTERNAL: dict[str, Callable[[Path, Contest, tuple[int, int]], list[Line]]] = {
    "cpp": measure_cpp,
    "verbs": measure_verbs,
}
