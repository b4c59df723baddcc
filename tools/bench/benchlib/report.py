"""The results as Markdown."""

import os
import platform
import re
from collections.abc import Sequence
from pathlib import Path

from .model import Line, number_text

COLUMNS = ("Path", "Measure", "Dapple", "Best peer", "Ratio", "Bare loop")
HEADLINE_COLUMNS = 4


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


def table(lines: Sequence[Line], width: int) -> list[str]:
    """The first `width` columns."""
    text = [table_row(COLUMNS[:width]), "|" + "---|" * width]
    for index, line in enumerate(lines):
        path = "" if index > 0 and lines[index - 1].path == line.path else line.path
        ratio = "" if line.ratio is None else f"{number_text(line.ratio)}x"
        cells = [path, line.measure, line.ours, line.rival, ratio, line.limit]
        text.append(table_row(cells[:width]))
    return text


def markdown(lines: Sequence[Line], preface: str, failures: Sequence[str]) -> str:
    """The table of docs/performance.md, then the README's, then what lies behind them."""
    text = [preface, "", *table(lines, len(COLUMNS))]
    if headlines := [line for line in lines if line.headline]:
        text += ["", "For the README:", "", *table(headlines, HEADLINE_COLUMNS)]
    details = [f"- {line.path}, {line.measure}: {line.details}." for line in lines if line.details]
    if details:
        text += ["", "Every reading:", "", *details]
    if failures:
        text += ["", "These failed, and are left out above:", ""]
        text += [f"- {failure}" for failure in failures]
    return "\n".join(text)
