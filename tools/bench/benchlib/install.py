"""Builds Dapple, and finds or installs its peers."""

import os
import re
import shutil
import subprocess
import sys
from collections.abc import Sequence
from pathlib import Path

from .contestants import Contestant, Libfabric, Patterns, Ucx
from .model import BenchError, Link
from .process import ROOT, Command, output, say

TARGETS = ("dat2", "dapple_provider", "dapple", "benchmarks")
# Some releases of libfabric have a second, faster TCP provider, called net.
FABRIC_PROVIDERS: dict[str, Link] = {"shm": "shm", "tcp": "tcp", "net": "tcp"}


def run_aloud(command: Command) -> bool:
    words = [str(word) for word in command]
    say("running " + " ".join(words))
    try:
        return subprocess.run(words, stdout=sys.stderr, check=False).returncode == 0
    except OSError as error:
        say(f"cannot run {words[0]}: {error.strerror}")
        return False


def build_release(install: bool) -> Path:
    build = ROOT / "build-bench"
    steps: list[Command] = [
        ["cmake", "-S", ROOT, "-B", build, "-G", "Ninja", "-DCMAKE_BUILD_TYPE=Release"],
        ["cmake", "--build", build, "--target", *TARGETS],
    ]
    if install:
        steps.insert(0, [ROOT / "scripts/packages", "build", "test", "peers"])
    if not all(run_aloud(step) for step in steps):
        raise BenchError("the build failed")
    return build


def install_guest() -> None:
    run_aloud([ROOT / "scripts/packages", "build", "stock", "guest"])


def newer_ucx(install: bool) -> list[Path]:
    """conda-forge's UCX, kept in the user's cache."""
    cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
    prefix = cache / "dapple-bench/ucx"
    program = prefix / "bin/ucx_perftest"
    if install and not program.exists() and shutil.which("micromamba"):
        run_aloud(["micromamba", "create", "--yes", "-p", prefix, "-c", "conda-forge", "ucx"])
    return [program] if program.exists() else []


def version(command: Command) -> str:
    """Major and minor, from a line such as "# Library version: 1.22.0"."""
    match = re.search(r"\d+\.\d+", output(command))
    return match.group() if match else "?"


def pattern_program(build: Path, library: str) -> Path | None:
    program = build / f"bin/pattern_{library}"
    if not program.exists():
        say(f"this build has no {program.name}, for want of the library's headers")
    return program if program.exists() else None


def find_peers(build: Path, ucx_prefixes: Sequence[Path], install: bool) -> list[Contestant]:
    if install:
        run_aloud([ROOT / "scripts/packages", "peers"])
    programs = [Path(found)] if (found := shutil.which("ucx_perftest")) else []
    programs += [prefix / "bin/ucx_perftest" for prefix in ucx_prefixes] or newer_ucx(install)
    by_name = {f"UCX {version([each.with_name('ucx_info'), '-v'])}": each for each in programs}
    peers: list[Contestant] = [Ucx(program, name) for name, program in by_name.items()]
    if not peers:
        say("UCX is not installed, and is left out")
    elif driver := pattern_program(build, "ucx"):
        peers += [Patterns(driver, name, each.parents[1] / "lib") for name, each in by_name.items()]

    if found := shutil.which("fi_pingpong"):
        info = Path(found).with_name("fi_info")
        release, present = version([info, "--version"]), output([info, "--list"]).split()
        driver = pattern_program(build, "fabric")
        for provider, link in FABRIC_PROVIDERS.items():
            name = f"libfabric {release} {provider}"
            if f"{provider}:" in present:
                peers.append(Libfabric(Path(found), name, provider, link))
                peers += [Patterns(driver, name, provider=(provider, link))] if driver else []
    else:
        say("libfabric is not installed, and is left out")
    return peers
