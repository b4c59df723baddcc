"""Runs the measured programs, each under a deadline."""

import os
import socket
import subprocess
import sys
import time
from collections.abc import Mapping, Sequence
from pathlib import Path

from .model import BenchError

Command = Sequence[str | int | float | Path]

ROOT = Path(__file__).resolve().parents[3]
LOOPBACK = "127.0.0.1"
DEADLINE = 60.0
TCP_LISTEN = "0A"


def say(message: str) -> None:
    """Progress goes to stderr, so that stdout is the Markdown alone."""
    print(f"bench: {message}", file=sys.stderr, flush=True)


def environment(extra: Mapping[str, str] | None) -> dict[str, str]:
    """Ours, less any tuning of the libraries: every one is measured with its defaults."""
    tuning = ("UCX_", "FI_", "DAPL_", "DAT_")
    kept = {name: value for name, value in os.environ.items() if not name.startswith(tuning)}
    return kept | dict(extra or {})


def output(
    command: Command, extra: Mapping[str, str] | None = None, deadline: float = DEADLINE
) -> str:
    words = [str(word) for word in command]
    name = Path(words[0]).name
    try:
        result = subprocess.run(
            words,
            env=environment(extra),
            cwd=ROOT,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            errors="replace",
            timeout=deadline,
            check=False,
        )
    except subprocess.TimeoutExpired:
        raise BenchError(f"{name} took more than {deadline:.0f} s") from None
    except OSError as error:
        raise BenchError(f"cannot run {words[0]}: {error.strerror}") from None
    if result.returncode != 0:
        last_words = (result.stderr.strip() or result.stdout.strip())[-400:]
        raise BenchError(f"{name} ended with status {result.returncode}: {last_words}")
    return result.stdout


def free_port() -> int:
    with socket.socket() as probe:
        probe.bind((LOOPBACK, 0))
        return int(probe.getsockname()[1])


def is_listening(port: int) -> bool:
    """Asks the kernel, since these servers take any connection for their one client."""
    tables = (Path("/proc/net/tcp"), Path("/proc/net/tcp6"))
    rows = (row.split() for table in tables if table.exists() for row in table.open())
    return any(row[1].endswith(f":{port:04X}") and row[3] == TCP_LISTEN for row in rows)


def client_output(
    server: Command, client: Command, port: int, extra: Mapping[str, str], deadline: float
) -> str:
    """Starts a server, runs its client once it listens, and ends the server whatever happens."""
    with subprocess.Popen(
        [str(word) for word in server],
        env=environment(extra),
        stdin=subprocess.DEVNULL,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
    ) as process:
        try:
            give_up = time.monotonic() + deadline
            while not is_listening(port):
                if process.poll() is not None or time.monotonic() > give_up:
                    raise BenchError("the server did not start")
                time.sleep(0.01)
            text = output(client, extra, deadline)
            # Killed too soon, a server leaves its shared-memory files behind.
            process.wait(timeout=5)
        except subprocess.TimeoutExpired:
            pass
        finally:
            process.kill()
    return text
