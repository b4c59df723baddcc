"""How to ask each program for readings."""

import json
import re
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Protocol

from .model import BenchError, Case, Link, Reading
from .process import DEADLINE, LOOPBACK, ROOT, Command, client_output, free_port, output

OTHER_BUILD = "the other build"


@dataclass(frozen=True)
class Setup:
    cpus: tuple[int, int]
    seconds: float  # for one reading

    def cpus_for(self, case: Case) -> tuple[int, int]:
        return (self.cpus[0], self.cpus[0]) if case.one_core else self.cpus

    @property
    def deadline(self) -> float:
        return DEADLINE + 10 * self.seconds

    def iterations(self, case: Case, size: int) -> int:
        """A count that lasts about `seconds`, for the programs that have no time bound."""
        if case.one_core and not case.wait:
            microseconds = 4000.0  # a time slice
        elif case.link == "tcp" or case.wait:
            microseconds = 8 + size / 2000
        else:
            microseconds = (0.1 if case.stream else 0.3) + size / 4000
        legs = 1 if case.stream else 2
        return max(20, int(self.seconds * 1e6 / microseconds / legs))


class Contestant(Protocol):
    @property
    def name(self) -> str:
        ...

    def takes(self, case: Case) -> bool:
        ...

    def read(self, case: Case, size: int, setup: Setup) -> Reading:
        """Raises BenchError."""
        ...


@dataclass(frozen=True)
class Patterns:
    """One library's program in tools/bench/patterns."""

    program: Path
    name: str
    libraries: Path | None = None
    provider: tuple[str, Link] | None = None  # libfabric's, and the one link that it serves

    def takes(self, case: Case) -> bool:
        # With more ranks, that provider's posts fail for want of memory.
        if self.provider == ("shm", "shm") and case.ranks > 256:
            return False
        return case.pattern is not None and (self.provider is None or self.provider[1] == case.link)

    def read(self, case: Case, size: int, setup: Setup) -> Reading:
        command: Command = [
            *([ROOT / "tools/bench/patterns/two-hosts"] if case.veth else []),
            self.program,
            str(case.pattern),
            f"{case.link}:{self.provider[0]}" if self.provider else case.link,
            size,
            "fresh" if case.fresh else "stale",
            case.ranks,
            # A step of a crowd lasts milliseconds.
            setup.seconds * (4 if case.ranks > 2 else 1),
            *setup.cpus,
        ]
        settings = {"LD_LIBRARY_PATH": str(self.libraries)} if self.libraries else {}
        text = output(command, settings, setup.deadline + case.ranks / 2)
        # UCX logs on stdout too.
        result = re.search(r"^(\d\S*) (\d\S*)$", text, re.MULTILINE)
        if result is None:
            raise BenchError(f"{self.program.name} printed no result")
        median, mean = map(float, result.groups())
        return Reading(mean, None if case.stream or case.ranks > 2 else median)


@dataclass(frozen=True)
class Dapple:
    program: Path
    libraries: Path
    name: str = "Dapple"

    def takes(self, case: Case) -> bool:
        return True

    def read(self, case: Case, size: int, setup: Setup) -> Reading:
        if case.pattern:
            driver = Patterns(self.program.with_name("pattern_dat"), self.name, self.libraries)
            return driver.read(case, size, setup)
        command = [
            *(str(self.program), "perf", "--json"),
            "--device=soft 1 netdev=lo" + (" link=tcp" if case.link == "tcp" else ""),
            f"--operation={case.operation}",
            f"--measure={case.measure}",
            f"--size={size}",
            f"--time={setup.seconds}",
            "--cpus=" + ",".join(map(str, setup.cpus_for(case))),
            "--memory=" + ("dapple" if case.allocator else "malloc"),
            *(["--wait"] if case.wait else []),
            *([f"--target={case.target}"] if case.target else []),
            *([f"--threads={case.threads}"] if case.threads else []),
        ]
        settings = {"LD_LIBRARY_PATH": str(self.libraries)}
        (row,) = json.loads(output(command, settings, setup.deadline))["results"]
        if case.stream:
            return Reading(1e6 / row["messages_per_second"])
        return Reading(row["mean_us"], row["p99_us" if case.tail else "median_us"])


@dataclass(frozen=True)
class Yardstick:
    """A contestant that is measured on other traffic than the row's."""

    contestant: Contestant
    case: Case
    name: str

    def takes(self, case: Case) -> bool:
        return True

    def read(self, case: Case, size: int, setup: Setup) -> Reading:
        return self.contestant.read(self.case, size, setup)


@dataclass(frozen=True)
class Ucx:
    program: Path
    name: str

    def takes(self, case: Case) -> bool:
        # Its put always goes to memory that UCX allocated.
        puts = case.operation == "write" and case.allocator
        return case.pattern is None and (case.operation == "send" or puts)

    def read(self, case: Case, size: int, setup: Setup) -> Reading:
        test = "tag_bw" if case.stream else "tag_lat"
        if case.operation == "write":
            test = "ucp_put_lat"
        settings = {
            "UCX_TLS": "sm,self" if case.link == "shm" else "tcp",
            "UCX_NET_DEVICES": "lo",
            "UCX_WARN_UNUSED_ENV_VARS": "n",
            "UCX_LOG_LEVEL": "error",
        }
        port = free_port()
        client_cpu, server_cpu = setup.cpus_for(case)
        with tempfile.NamedTemporaryFile("w", prefix="bench-ucx-") as batch:
            count = setup.iterations(case, size)
            sleep = " -I -E sleep" if case.wait else ""
            batch.write(f"size{size} -t {test} -s {size} -n {count} -w {count // 4}{sleep}\n")
            batch.flush()
            common = [str(self.program), "-p", str(port), "-b", batch.name, "-f", "-v"]
            text = client_output(
                [*common, "-c", server_cpu],
                [*common, "-c", client_cpu, LOOPBACK],
                port,
                settings,
                setup.deadline,
            )
        return self.parse(text, case, size)

    @staticmethod
    def parse(text: str, case: Case, size: int) -> Reading:
        """The columns: name, iterations, median, two mean times, two bandwidths, two rates."""
        for line in text.splitlines():
            fields = line.split(",")
            if fields[0].strip() == f"size{size}" and len(fields) == 9:
                if case.stream:
                    return Reading(1e6 / float(fields[8]))
                return Reading(float(fields[4]), float(fields[2]))
        raise BenchError(f"ucx_perftest printed no result for {size} bytes")


@dataclass(frozen=True)
class Libfabric:
    """fi_pingpong gives only a mean, and has no stream: its bandwidth is that of a ping-pong."""

    program: Path
    name: str
    provider: str
    link: Link

    def takes(self, case: Case) -> bool:
        plain = case == Case(self.link, case.measure)
        return plain and case.measure != "rate"

    def read(self, case: Case, size: int, setup: Setup) -> Reading:
        endpoint = ["-e", "rdm"] if self.link == "shm" else ["-e", "msg", "-d", "lo"]
        count = setup.iterations(replace(case, measure="latency"), size)
        common = [str(self.program), "-p", self.provider, *endpoint, f"-S{size}", f"-I{count}"]
        port = free_port()
        text = client_output(
            ["taskset", "-c", setup.cpus[1], *common, "-B", port],
            ["taskset", "-c", setup.cpus[0], *common, "-P", port, LOOPBACK],
            port,
            {},
            setup.deadline,
        )
        try:
            megabytes_a_second, microseconds = map(float, text.split()[-3:-1])
        except ValueError:
            raise BenchError(f"fi_pingpong printed no result for {size} bytes") from None
        # Both have two decimals, so the larger is the more exact.
        larger = megabytes_a_second > microseconds
        return Reading(size / megabytes_a_second if larger else microseconds)


@dataclass(frozen=True)
class Limit:
    """One test of bare_limits."""

    program: Path
    name: str
    test: str

    def takes(self, case: Case) -> bool:
        return True

    def read(self, case: Case, size: int, setup: Setup) -> Reading:
        command: Command = [self.program, self.test, size, setup.seconds, *setup.cpus]
        median, mean = map(float, output(command, deadline=setup.deadline).split())
        return Reading(mean, None if case.stream else median)


@dataclass(frozen=True)
class Field:
    """Who takes part: a build, and either its peers or another build."""

    build: Path
    peers: Sequence[Contestant] = ()
    other_build: Path | None = None

    @property
    def dapple(self) -> Dapple:
        return Dapple(self.build / "bin/dapple", self.build / "lib")

    @property
    def other_dapple(self) -> Dapple | None:
        """Our own command on the other build's libraries, so that only they differ."""
        if self.other_build is None:
            return None
        return replace(self.dapple, libraries=self.other_build / "lib", name=OTHER_BUILD)
