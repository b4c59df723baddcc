"""The command line of scripts/bench."""

import argparse
import fnmatch
import os
import time
from contextlib import closing
from pathlib import Path

from .ballast import Ballast
from .contest import Contest
from .contestants import Field, Limit, Setup
from .external import EXTERNAL
from .install import build_release, find_peers, install_guest
from .model import BenchError, Case, Line
from .placement import Placement, ProbeError
from .process import ROOT, say
from .report import describe_machine, markdown
from .rows import ROWS, measure_row
from .sweep import SWEEPS, measure_sweep

HOST_ROWS = {row.name: row for row in ROWS}
NAMES = [*HOST_ROWS, *SWEEPS, *EXTERNAL]
# A sweep takes 23 readings a round, so they are shorter, and the rounds fewer.
ROW_SECONDS, ROW_ROUNDS = 0.15, 5
SWEEP_SECONDS, SWEEP_ROUNDS = 0.04, 3
PROBE_SECONDS = 0.001
LIBRARIES = ("libdat2.so.2", "libdapple.so.2")

DESCRIPTION = """Builds Dapple, installs its peers, runs them in alternation on pinned cores over
loopback or veth, and prints a Markdown table. It installs Debian's UCX and libfabric, and, where
micromamba is present, conda-forge's ucx into ~/.cache/dapple-bench; for the verbs row, QEMU, stock
DAPL and valgrind. With --against, every row has one rival: this build's own programs on another
build's libraries. The exit status is 1 if a program failed."""


def cpu_pair(text: str) -> tuple[int, int]:
    first, second = map(int, text.split(","))
    if first == second or not {first, second} <= os.sched_getaffinity(0):
        raise argparse.ArgumentTypeError("needs two different CPUs that this process may use")
    return first, second


def folder(text: str) -> Path:
    return Path(text).resolve()


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=DESCRIPTION, allow_abbrev=False)
    add = parser.add_argument
    add("rows", nargs="*", metavar="ROW", help="names or patterns, such as 'tcp-*' (default: all)")
    add("--list", action="store_true", help="print the rows' names")
    add("--rounds", type=int, help=f"default: {ROW_ROUNDS}; {SWEEP_ROUNDS} for a sweep")
    add("--time", type=float, help=f"seconds a reading (default: {ROW_SECONDS}; {SWEEP_SECONDS})")
    add("--cpus", type=cpu_pair, metavar="A,B", help="default: the first two that are allowed")
    add("--line", type=float, metavar="NS", help="wait for CPUs this far apart (default: as usual)")
    add("--build", type=folder, metavar="DIR", help="measure this build folder as it is")
    add("--against", type=folder, metavar="DIR", help="another build or prefix, in place of peers")
    add("--ucx", type=folder, metavar="PREFIX", action="append", help="in place of conda-forge's")
    add("--no-install", action="store_true", help="use only the peers that are here")
    add("--plots", type=folder, metavar="DIR", default=ROOT / "docs", help="default: docs/")
    options = parser.parse_args()

    for pattern in options.rows:
        if not fnmatch.filter(NAMES, pattern):
            parser.error(f"no row matches '{pattern}'; --list prints their names")
    amounts = (options.rounds, options.time, options.line)
    if any(value is not None and not value > 0 for value in amounts):
        parser.error("--rounds, --time and --line must be above 0")
    options.cpus = options.cpus or tuple(sorted(os.sched_getaffinity(0))[:2])
    if len(options.cpus) < 2 and not options.list:
        parser.error("the benchmark needs two CPUs")
    patterns = options.rows or ["*"]
    options.rows = [name for name in NAMES if any(fnmatch.fnmatch(name, p) for p in patterns)]
    return options


def run(options: argparse.Namespace, ballast: Ballast) -> int:
    build = options.build or build_release(install=not options.no_install)
    if not (build / "bin/dapple").exists():
        raise BenchError(f"{build} has no bin/dapple")
    if options.against is None:
        field = Field(build, find_peers(build, options.ucx or [], install=not options.no_install))
    elif all((options.against / "lib" / name).exists() for name in LIBRARIES):
        field = Field(build, other_build=options.against)
    else:
        raise BenchError(f"{options.against}/lib does not have {' and '.join(LIBRARIES)}")
    if "verbs" in options.rows and not options.no_install:
        install_guest()
    row_setup = Setup(options.cpus, options.time or ROW_SECONDS)
    sweep_setup = Setup(options.cpus, options.time or SWEEP_SECONDS)
    row_rounds, sweep_rounds = options.rounds or ROW_ROUNDS, options.rounds or SWEEP_ROUNDS

    line = Limit(build / "bin/bare_limits", "probe", "cache-line")
    probe_setup = Setup(options.cpus, PROBE_SECONDS)
    placement = Placement(
        lambda: line.read(Case("shm", "latency"), 8, probe_setup).typical,
        ballast,
        (options.line or 0) / 1000,
    )
    contest = Contest(placement)
    lines: list[Line] = []
    started = time.monotonic()
    for number, name in enumerate(options.rows, start=1):
        say(f"[{number}/{len(options.rows)}] {name}, {time.monotonic() - started:.0f} s in")
        if name in HOST_ROWS:
            lines.append(measure_row(HOST_ROWS[name], field, contest, row_setup, row_rounds))
        elif name in SWEEPS:
            lines.append(
                measure_sweep(name, field, contest, sweep_setup, sweep_rounds, options.plots)
            )
        else:
            lines += EXTERNAL[name](field, contest, options.cpus, row_rounds)

    preface = (
        f"{describe_machine(build)} Processes are pinned to CPUs {options.cpus[0]} and "
        f"{options.cpus[1]}. Each figure is the median of {row_rounds} rounds ({sweep_rounds} in a "
        "sweep, where libfabric has one). A latency is the median one-way time, unless marked "
        '"mean": `fi_pingpong` gives only means, so it is compared with ours. The best peer is the '
        "one that gives the worst ratio. The C++ and verbs rows have rounds of their own."
    )
    if placement.chosen:
        nearest, farthest = (f"{1000 * pick(placement.chosen):.0f}" for pick in (min, max))
        distance = nearest if nearest == farthest else f"{nearest} to {farthest}"
        preface += (
            " The others' readings wait for a placement of the CPUs at which a cache line crosses "
            f"in about {distance} ns, and are repeated if it has changed afterwards; "
            f"{placement.displaced} of {placement.readings} had to be kept without it."
        )
    print(markdown(lines, preface, contest.failures))
    return 1 if contest.failures else 0


def main() -> int:
    options = parse_arguments()
    if options.list:
        print("\n".join(options.rows))
        return 0
    try:
        with closing(Ballast(options.cpus)) as ballast:
            return run(options, ballast)
    except (BenchError, ProbeError) as error:
        say(str(error))
        return 1
    except KeyboardInterrupt:
        return 130
