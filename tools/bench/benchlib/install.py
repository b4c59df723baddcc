"""Builds Dapple, and finds or installs its peers."""

import os
import re
import shutil
import subprocess
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path

from .contestants import Contestant, Libfabric, Ucx
from .model import BenchError, Link
from .process import ROOT, Command, output, say

TARGETS = ("dat2", "dapple_provider", "dapple", "bare_limits", "cpp_bench")
DEBIAN_PEERS = {"ucx_perftest": "ucx-utils", "fi_pingpong": "libfabric-bin"}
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
        steps.insert(0, [ROOT / "scripts/packages", "build", "test"])
    if not all(run_aloud(step) for step in steps):
        raise BenchError("the build failed")
    return build


def install_missing(packages_by_program: Mapping[str, str]) -> None:
    missing = [name for program, name in packages_by_program.items() if not shutil.which(program)]
    if missing and shutil.which("apt-get"):
        apt = ["apt-get"] if os.geteuid() == 0 else ["sudo", "apt-get"]
        if run_aloud([*apt, "update"]):
            run_aloud([*apt, "install", "--yes", "--no-install-recommends", *missing])


def install_guest() -> None:
    run_aloud([ROOT / "scripts/packages", "stock", "guest"])
    install_missing({"valgrind": "valgrind"})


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


def find_peers(ucx_prefixes: Sequence[Path], install: bool) -> list[Contestant]:
    if install:
        install_missing(DEBIAN_PEERS)
    programs = [Path(found)] if (found := shutil.which("ucx_perftest")) else []
    programs += [prefix / "bin/ucx_perftest" for prefix in ucx_prefixes] or newer_ucx(install)
    by_name = {f"UCX {version([each.with_name('ucx_info'), '-v'])}": each for each in programs}
    peers: list[Contestant] = [Ucx(program, name) for name, program in by_name.items()]
    if not peers:
        say("UCX is not installed, and is left out")

    if found := shutil.which("fi_pingpong"):
        info = Path(found).with_name("fi_info")
        release, present = version([info, "--version"]), output([info, "--list"]).split()
        peers += [
            Libfabric(Path(found), f"libfabric {release} {provider}", provider, link)
            for provider, link in FABRIC_PROVIDERS.items()
            if f"{provider}:" in present
        ]
    else:
        say("libfabric is not installed, and is left out")
    return peers
