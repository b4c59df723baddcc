"""The results as Markdown."""

import os
import platform
import re
from collections.abc import Sequence
from pathlib import Path

from .model import Line, number_text

COLUMNS = ("Path", "Measure", "Dapple", "Best peer", "Ratio", "Target", "Result", "Bare loop")


def describe_machine(build: Path) -> str:
    processor = Path("/proc/cpuinfo").read_text()
    model = re.search(r"^model name\s*: (.*)$", processor, re.MULTILINE)
    virtual = ", in a virtual machine" if re.search(r"\bhypervisor\b", processor) else ""
    cache = build / "CMakeCache.txt"
    settings = cache.read_text() if cache.exists() else ""
    kind = re.search(r"^CMAKE_BUILD_TYPE:\w+=(.+)$", settings, re.MULTILINE)
    kernel = ".".join(platform.release().split(".")[:2])
    return (
        f"{model.group(1) if model else platform.machine()}, {os.cpu_count()} CPUs{virtual}; "
        f"Linux {kernel}; build type {kind.group(1) if kind else 'unknown'}."
    )


def table_row(cells: Sequence[str]) -> str:
    return "| " + " | ".join(cells) + " |"


def markdown(lines: Sequence[Line], preface: str, failures: Sequence[str]) -> str:
    text = [preface, "", table_row(COLUMNS), "|" + "---|" * len(COLUMNS)]
    for index, line in enumerate(lines):
        path = "" if index > 0 and lines[index - 1].path == line.path else line.path
        ratio = "" if line.ratio is None else f"{number_text(line.ratio)}x"
        target = str(line.target or "")
        cells = [path, line.measure, line.ours, line.rival, ratio, target, line.verdict, line.limit]
        text.append(table_row(cells))
    details = [f"- {line.path}, {line.measure}: {line.details}." for line in lines if line.details]
    if details:
        text += ["", "Every reading:", "", *details]
    if failures:
        text += ["", "These failed, and are left out above:", ""]
        text += [f"- {failure}" for failure in failures]
    return "\n".join(text)
