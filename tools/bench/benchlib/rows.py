"""The rows that are measured on this host, and their targets."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Literal

from .contest import Contest
from .contestants import Contestant, Dapple, Limit, Setup
from .model import KIB, LINK_NAMES, MIB, Case, Line, Target, against_best, figure_text, size_text

LIMIT_NAMES = {
    "cache-line": "one cache line",
    "memcpy": "`memcpy`",
    "process_vm_writev": "`process_vm_writev`",
    "socket": "spinning socket",
    "socket-stream": "one `send` each",
}


@dataclass(frozen=True)
class Row:
    name: str
    title: str
    case: Case
    size: int = 8
    target: Target | None = None
    limit: str | None = None
    rivals: Literal["peers", "own RC", "limit"] = "peers"


def at_most(ratio: float) -> Target:
    return Target("at most", ratio)


def at_least(ratio: float) -> Target:
    return Target("at least", ratio)


SHM = Case("shm", "latency")
TCP = Case("tcp", "latency")
ROWS = (
    Row("shm-latency", "send latency", SHM, 8, at_most(0.9), "cache-line"),
    Row("shm-latency-64k", "send latency", SHM, 64 * KIB, at_most(0.7), "memcpy"),
    Row("shm-rate", "message rate", Case("shm", "rate"), 8, at_least(1.1)),
    Row("shm-bandwidth", "bandwidth", Case("shm", "bandwidth"), MIB, at_least(1.4), "memcpy"),
    Row("shm-ud", "UD latency", replace(SHM, operation="ud"), 8, at_most(1.2), rivals="own RC"),
    Row(
        "shm-write",
        "RDMA write latency",
        replace(SHM, operation="write"),
        target=at_most(1.25),
        limit="process_vm_writev",
        rivals="limit",
    ),
    Row(
        "shm-write-alloc",
        "RDMA write latency into `dapple_mem_alloc` memory",
        replace(SHM, operation="write", allocator=True),
        target=at_most(1.0),
        limit="cache-line",
    ),
    Row("shm-wait", "send latency in `dat_evd_wait`", replace(SHM, wait=True)),
    Row(
        "shm-one-core-wait",
        "send latency in `dat_evd_wait`, on one core",
        replace(SHM, wait=True, one_core=True),
    ),
    Row("shm-one-core-poll", "send latency, polling on one core", replace(SHM, one_core=True)),
    Row("tcp-latency", "send latency", TCP, 8, at_most(0.95), "socket"),
    Row("tcp-rate", "message rate", Case("tcp", "rate"), 8, at_least(4), "socket-stream"),
    Row(
        "tcp-bandwidth", "bandwidth", Case("tcp", "bandwidth"), MIB, at_least(1.2), "socket-stream"
    ),
    Row("tcp-wait", "send latency in `dat_evd_wait`", replace(TCP, wait=True)),
)


def measure_row(
    row: Row, build: Path, peers: Sequence[Contestant], contest: Contest, setup: Setup, rounds: int
) -> Line:
    dapple = Dapple(build / "bin/dapple")
    limits: list[Contestant] = []
    if row.limit:
        limits.append(Limit(build / "bin/bare_limits", LIMIT_NAMES[row.limit], row.limit))
    rivals: list[Contestant] = [peer for peer in peers if peer.takes(row.case)]
    if row.rivals == "own RC":
        rivals = [replace(dapple, name="Dapple RC", always_rc=True)]
    elif row.rivals == "limit":
        rivals, limits = limits, []

    readings = contest.run(row.name, [dapple, *rivals, *limits], row.case, row.size, setup, rounds)

    def text(microseconds: float) -> str:
        return figure_text(row.case.measure, row.size, microseconds)

    def detail(name: str) -> str:
        reading = readings[name]
        if row.case.stream:
            return f"{name} {text(reading.mean)}"
        median = "" if reading.median is None else f"median {text(reading.median)}, "
        return f"{name} {median}mean {text(reading.mean)}"

    line = Line(
        LINK_NAMES[row.case.link],
        f"{row.title}, {size_text(row.size)}",
        row.target,
        limit="".join(
            f"{text(readings[each.name].typical)} ({each.name})"
            for each in limits
            if each.name in readings
        ),
        details="; ".join(map(detail, readings)),
    )
    if dapple.name not in readings:
        return line
    ours = readings[dapple.name]
    best = against_best(ours, ((r.name, readings[r.name]) for r in rivals if r.name in readings))
    if best is None:
        return replace(line, ours=text(ours.typical))
    statistic = " mean" if best.means and not row.case.stream else ""
    return replace(
        line,
        ours=text(best.ours) + statistic,
        rival=f"{text(best.theirs)}{statistic} ({best.rival})",
        ratio=1 / best.slowdown if row.case.stream else best.slowdown,
    )
