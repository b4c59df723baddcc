"""The rows that are measured on this host."""

from dataclasses import dataclass, replace
from typing import Literal, get_args

from .contest import Contest
from .contestants import Contestant, Field, Limit, Patterns, Setup, Ucx, Yardstick
from .model import KIB, MIB, Case, Line, Link, against_best, figure_text, size_text

LIMIT_NAMES = {
    "cache-line": "one cache line",
    "memcpy": "`memcpy`",
    "process_vm_writev": "`process_vm_writev`",
    "socket": "spinning socket",
    "socket-stream": "one `send` each",
    "udp": "spinning UDP socket",
    "udp-stream": "one `sendto` each",
}
Rivals = Literal["peers", "UCX's send", "their send", "own RC", "one thread", "limit", "none"]


@dataclass(frozen=True)
class Row:
    name: str
    title: str
    case: Case
    size: int = 8
    limit: str | None = None
    rivals: Rivals = "peers"
    headline: bool = False


SHM = Case("shm", "latency")
TCP = Case("tcp", "latency")
SHM_MPI = replace(SHM, operation="write", target="poll")
TCP_MPI = replace(TCP, operation="write", target="poll")
MPI_WRITE = "RDMA write latency, target polling"
MPI_TAIL = "RDMA write latency at the 99th percentile, target alternating"
THREADS = "message rate of two threads on one adapter"
FRESH = replace(SHM, pattern="pingpong", fresh=True)
FRESH_STREAM = replace(FRESH, measure="bandwidth", pattern="stream")
VETH = replace(FRESH, link="tcp", veth=True)
VETH_STREAM = replace(FRESH_STREAM, link="tcp", veth=True)


def crowd_rows(link: Link) -> list[Row]:
    fan = Case(link, "rate", pattern="fan", fresh=True)
    return [
        Row(f"{link}-peers-16", "message rate with 16 active peers", replace(fan, ranks=17)),
        Row(f"{link}-peers-256", "message rate with 256 active peers", replace(fan, ranks=257)),
        Row(
            f"{link}-all-to-all",
            "one all-to-all of 16 ranks on 2 cores",
            replace(fan, measure="latency", pattern="alltoall", ranks=16),
            KIB,
        ),
    ]


ROWS = (
    Row("shm-latency", "send latency", SHM, 8, "cache-line", headline=True),
    Row("shm-latency-64k", "send latency", SHM, 64 * KIB, "memcpy", headline=True),
    Row("shm-rate", "message rate", Case("shm", "rate"), headline=True),
    Row("shm-bandwidth", "bandwidth", Case("shm", "bandwidth"), MIB, "memcpy", headline=True),
    *(
        Row(
            f"shm-{operation}-bandwidth",
            f"RDMA {operation} bandwidth",
            Case("shm", "bandwidth", operation),
            MIB,
            rivals="their send",
        )
        for operation in get_args(Literal["write", "read"])
    ),
    Row("shm-fresh-latency", "send latency, fresh buffers", FRESH, 16 * KIB, headline=True),
    Row("shm-fresh-bandwidth", "bandwidth, fresh buffers", FRESH_STREAM, MIB),
    Row(
        "shm-watch",
        "send latency, target only watching its buffer",
        replace(SHM, pattern="watch"),
        limit="process_vm_writev",
        rivals="limit",
    ),
    *crowd_rows("shm"),
    Row("shm-ud", "UD latency", replace(SHM, operation="ud"), rivals="own RC"),
    Row("shm-ud-rate", "UD message rate", Case("shm", "rate", "ud"), rivals="own RC"),
    Row("shm-mpi-write", MPI_WRITE, SHM_MPI, rivals="UCX's send", headline=True),
    Row("shm-mpi-write-1k", MPI_WRITE, SHM_MPI, KIB, rivals="UCX's send"),
    Row("shm-mpi-write-4k", MPI_WRITE, SHM_MPI, 4 * KIB, rivals="UCX's send"),
    Row(
        "shm-mpi-rate",
        "RDMA write rate, target polling",
        replace(SHM_MPI, measure="rate"),
        rivals="UCX's send",
        headline=True,
    ),
    Row(
        "shm-mpi-read",
        "RDMA read, target polling",
        replace(SHM_MPI, operation="read"),
        rivals="UCX's send",
    ),
    Row("shm-mpi-tail", MPI_TAIL, replace(SHM_MPI, target="alternate", tail=True), rivals="none"),
    Row(
        "shm-write",
        "RDMA write latency, target making no DAT call",
        replace(SHM_MPI, target="watch"),
        limit="process_vm_writev",
        rivals="limit",
    ),
    Row(
        "shm-write-alloc",
        "RDMA write latency into `dapple_mem_alloc` memory",
        replace(SHM, operation="write", allocator=True),
        limit="cache-line",
    ),
    Row("shm-wait", "send latency in `dat_evd_wait`", replace(SHM, wait=True)),
    Row(
        "shm-one-core-wait",
        "send latency in `dat_evd_wait`, on one core",
        replace(SHM, wait=True, one_core=True),
    ),
    Row("shm-one-core-poll", "send latency, polling on one core", replace(SHM, one_core=True)),
    Row("shm-thread", "message rate of one thread", Case("shm", "rate", threads=1), rivals="none"),
    Row("shm-threads", THREADS, Case("shm", "rate", threads=2), rivals="one thread", headline=True),
    Row("tcp-latency", "send latency", TCP, 8, "socket", headline=True),
    Row("tcp-rate", "message rate", Case("tcp", "rate"), 8, "socket-stream", headline=True),
    Row(
        "tcp-bandwidth", "bandwidth", Case("tcp", "bandwidth"), MIB, "socket-stream", headline=True
    ),
    Row("tcp-mpi-write", MPI_WRITE, TCP_MPI, rivals="UCX's send", headline=True),
    Row("tcp-mpi-tail", MPI_TAIL, replace(TCP_MPI, target="alternate", tail=True), rivals="none"),
    Row(
        "tcp-write",
        "RDMA write latency, target making no DAT call",
        replace(TCP_MPI, target="watch"),
        rivals="own RC",
    ),
    Row(
        "tcp-write-tail",
        "RDMA write latency at the 99th percentile, target making no DAT call",
        replace(TCP_MPI, target="watch", tail=True),
        rivals="none",
    ),
    Row("tcp-read", "RDMA read", replace(TCP_MPI, operation="read"), rivals="own RC"),
    Row("tcp-atomic", "fetch and add", replace(TCP, pattern="atomic"), rivals="own RC"),
    *crowd_rows("tcp"),
    Row("tcp-wait", "send latency in `dat_evd_wait`", replace(TCP, wait=True)),
    Row("tcp-thread", "message rate of one thread", Case("tcp", "rate", threads=1), rivals="none"),
    Row("tcp-threads", THREADS, Case("tcp", "rate", threads=2), rivals="one thread"),
    Row("veth-latency", "send latency", VETH, 8, "socket"),
    *(
        Row(f"veth-bandwidth-{name}", "bandwidth, fresh buffers", VETH_STREAM, size, "socket")
        for name, size in (("64k", 64 * KIB), ("1m", MIB), ("4m", 4 * MIB))
    ),
    Row("udp-latency", "UD latency", replace(TCP, operation="ud"), 8, "udp", rivals="limit"),
    Row("udp-rate", "UD message rate", Case("tcp", "rate", "ud"), 8, "udp-stream", rivals="limit"),
)


def rivals_and_limits(row: Row, field: Field) -> tuple[list[Contestant], list[Contestant]]:
    if field.other_dapple:
        return [field.other_dapple], []
    limits: list[Contestant] = []
    if row.limit and row.case.veth:
        limits.append(Patterns(field.build / "bin/pattern_socket", LIMIT_NAMES[row.limit]))
    elif row.limit:
        limits.append(Limit(field.build / "bin/bare_limits", LIMIT_NAMES[row.limit], row.limit))
    send = Case(row.case.link, row.case.measure)
    rivals: list[Contestant] = []
    match row.rivals:
        case "peers":
            rivals += (peer for peer in field.peers if peer.takes(row.case))
        case "UCX's send":
            ucx = (peer for peer in field.peers if isinstance(peer, Ucx))
            rivals += (Yardstick(peer, send, f"{peer.name}, send") for peer in ucx)
        case "their send":
            able = (peer for peer in field.peers if peer.takes(send))
            rivals += (Yardstick(peer, send, f"{peer.name}, send") for peer in able)
        case "own RC":
            rivals.append(Yardstick(field.dapple, send, "Dapple RC"))
        case "one thread":
            rivals.append(Yardstick(field.dapple, replace(send, threads=1), "Dapple, one thread"))
        case "limit":
            return limits, []
    return rivals, limits


def measure_row(row: Row, field: Field, contest: Contest, setup: Setup, rounds: int) -> Line:
    dapple = field.dapple
    rivals, limits = rivals_and_limits(row, field)
    readings = contest.run(row.name, [dapple, *rivals, *limits], row.case, row.size, setup, rounds)

    def text(microseconds: float) -> str:
        return figure_text(row.case.measure, row.size, microseconds)

    def detail(name: str) -> str:
        reading = readings[name]
        if row.case.stream:
            return f"{name} {text(reading.mean)}"
        rank = "99th percentile" if row.case.tail else "median"
        ranked = "" if reading.median is None else f"{rank} {text(reading.median)}, "
        return f"{name} {ranked}mean {text(reading.mean)}"

    line = Line(
        row.case.path,
        f"{row.title}, {size_text(row.size)}",
        limit="".join(
            f"{text(readings[each.name].typical)} ({each.name})"
            for each in limits
            if each.name in readings
        ),
        details="; ".join(map(detail, readings)),
        headline=row.headline,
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
