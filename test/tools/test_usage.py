"""Help, exit codes, and the files that repeat the options."""

import re
import subprocess

from harness import DAPPLE, ROOT, ToolTest, main

COMMANDS = ("run", "status", "info", "doctor", "conf", "ping", "perf", "check")


class Usage(ToolTest):
    def options_of(self, command: str) -> set[str]:
        text = self.dapple(command, "--help").stdout
        return set(re.findall(r"^  (?:-\w \[ )?(--[a-z-]+)", text, re.MULTILINE))

    def complete(self, *words: str) -> set[str]:
        script = 'source "$0"; COMP_WORDS=("$@"); COMP_CWORD=$(($# - 1)); _dapple'
        command = ["bash", "-c", script + '; echo "${COMPREPLY[@]}"', ROOT / "tools/dapple.bash"]
        return set(subprocess.check_output([*command, DAPPLE, *words], text=True).split())

    def test_help_and_version(self) -> None:
        self.assertRegex(self.dapple("--version").stdout, r"^dapple \d+\.\d+\.\d+\n$")
        overview = self.dapple("--help").stdout
        self.assertEqual(set(re.findall(r"^  ([a-z]+) ", overview, re.MULTILINE)), set(COMMANDS))
        for command in COMMANDS:
            self.assertIn(f"Usage: dapple {command}", self.dapple("help", command).stdout)

    def test_wrong_usage_names_the_cause(self) -> None:
        cases = {
            "": "Usage",
            "frobnicate": "unknown command 'frobnicate'",
            "--frobnicate": "unknown option",
            "doctor --jso": "--jso",
            "doctor extra": "unexpected argument 'extra'",
            "run": "name a program",
            "run --device": "--device",
            "status me": "not a process id",
            "status -- -1": "not a process id",
            "status --count 2": "--count needs --watch",
            "status --prometheus --json": "cannot be used together",
            "ping": "name a host",
            "ping a b": "unexpected argument 'b'",
            "ping a --once": "--once needs --listen",
            "ping a --count -1": "--count",
            "ping a --timeout 31": "at most 30",
            "ping a --interval 0": "at most 30,",
            "ping --listen --ud": "cannot be used together",
            "perf --size 0": "--size",
            "perf --size 2G": "--size",
            "perf --size 17179869185G": "--size",
            "perf --size 64:8": "--size",
            "perf --size 8,": "--size",
            "perf --time nan": "--time",
            "perf --operation atomic": "send, write, read, ud",
            "perf --cpus 0,0,0": "two at most",
            "perf -n 1 -t 1": "cannot be used together",
            "perf -a x -d soft": "cannot be used together",
            "perf --listen --size 8": "belongs on the client",
            "check --listen a": "--listen takes no host",
            "check --port 5000": "--port needs a host",
        }
        for line, cause in cases.items():
            with self.subTest(line):
                result = self.dapple(*line.split(), status=2)
                self.assertIn(cause, result.stderr)
                self.assertEqual(result.stdout, "")

    def test_output_that_cannot_be_written_is_a_failure(self) -> None:
        result = self.dapple("-c", '"$0" conf >/dev/full', DAPPLE, program="sh", status=1)
        self.assertIn("cannot write", result.stderr)

    def test_every_option_is_documented_and_completed(self) -> None:
        manual = (ROOT / "tools/dapple.1").read_text().replace("\\-", "-")
        page = (ROOT / "docs/command.md").read_text()
        for command in COMMANDS:
            options = self.options_of(command)
            self.assertGreater(len(options), 1)
            self.assertEqual(self.complete(command, "--"), options)
            for option in options:
                self.assertIn(option, manual)
                self.assertIn(option, page)

    def test_completion_of_commands_and_values(self) -> None:
        self.assertEqual(self.complete("p"), {"ping", "perf"})
        self.assertEqual(self.complete("perf", "--operation", "send,r"), {"send,read"})
        self.assertEqual(self.complete("run", "--device", "so"), {"soft"})
        self.assertIn("dapple-soft", self.complete("info", "dapple-"))


main()
