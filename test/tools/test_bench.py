"""scripts/bench: that it compares fairly, and that it runs."""

import os
import sys
import time
from contextlib import closing
from pathlib import Path
from xml.etree import ElementTree

from harness import BUILD, ROOT, Result, ToolTest, fault, main

sys.path.insert(0, str(ROOT / "tools/bench"))

from benchlib.ballast import Ballast  # noqa: E402
from benchlib.contestants import Ucx  # noqa: E402
from benchlib.external import compare_builds  # noqa: E402
from benchlib.model import Case, Comparison, Reading, against_best  # noqa: E402
from benchlib.placement import PROBES_REMEMBERED, Placement  # noqa: E402
from benchlib.sweep import SIZES, summarise  # noqa: E402


class Bench(ToolTest):
    def bench(self, options: str, status: int = 0) -> Result:
        if len(os.sched_getaffinity(0)) < 2:
            self.skipTest("the benchmark needs two CPUs")
        words = [str(ROOT / "scripts/bench"), f"--build={BUILD}", f"--plots={self.folder}"]
        words += f"--no-install --rounds 1 --time 0.001 {options}".split()
        # With an empty PATH and cache, it finds no peers.
        alone = {"PATH": str(self.folder), "XDG_CACHE_HOME": str(self.folder)}
        return self.dapple(*words, program=sys.executable, env=alone, status=status)

    def test_compares_like_with_like_and_takes_the_worst(self) -> None:
        ours = Reading(mean=4, median=1)
        with_median, mean_only = ("a", Reading(mean=1, median=2)), ("b", Reading(mean=5))
        self.assertEqual(against_best(ours, [with_median]), Comparison("a", 1, 2, means=False))
        self.assertEqual(
            against_best(ours, [with_median, mean_only]), Comparison("b", 4, 5, means=True)
        )

    def test_sweep_finds_the_worst_size_and_the_cliff(self) -> None:
        ours = [Reading(3 if size == 4096 else 1) for size in SIZES]
        results = {"us": ours, "them": [Reading(2)] * len(SIZES)}
        line = summarise(Case("shm", "bandwidth"), results, "us")
        self.assertEqual(line.ratio, 1.5)
        self.assertIn("4 KiB", line.measure)
        self.assertIn("up to 4 KiB, where twice the size takes 3.00 times", line.details)

    def test_a_reading_is_repeated_only_if_the_cpus_moved(self) -> None:
        usual, far, near = 0.07, 0.26, 0.03
        probes = [usual] * PROBES_REMEMBERED + [far, usual, near, usual, usual] + [far] * 999
        readings = iter(map(Reading, (1, 9, 5)))
        placement = Placement(iter(probes).__next__, Ballast(()))
        placement.choose()
        self.assertEqual((placement.hold(readings.__next__), placement.displaced), (Reading(9), 0))
        self.assertEqual((placement.hold(readings.__next__), placement.displaced), (Reading(5), 1))

    def test_the_cpus_are_busy_under_a_reading_and_idle_between_tries(self) -> None:
        ballast = Ballast([min(os.sched_getaffinity(0))])
        (spinner,) = ballast.spinners

        def await_state(state: str) -> Reading:
            stat = Path(f"/proc/{spinner.pid}/stat")
            give_up = time.monotonic() + 60
            while stat.read_text().rpartition(")")[2].split()[0] != state:
                self.assertLess(time.monotonic(), give_up)
                time.sleep(0.01)
            return Reading(1)

        with closing(ballast):
            placement = Placement(iter((0.07, 0.26, 0.26)).__next__, ballast, wanted=0.25)
            placement.choose()
            await_state("S")
            placement.hold(lambda: await_state("R"))
            await_state("S")
            self.assertEqual(placement.displaced, 0)
        self.assertEqual(spinner.returncode, 0)

    def test_reads_the_columns_of_ucx_perftest(self) -> None:
        text = "size80,50,9,9,9,9,9,9,9\nsize8,  50,0.172,0.3,0.322,23.7,23.7,3000000,2000000\n"
        self.assertEqual(Ucx.parse(text, Case("shm", "latency"), 8), Reading(0.322, 0.172))
        self.assertEqual(Ucx.parse(text, Case("shm", "rate"), 8), Reading(0.5))

    def test_measures_a_row_and_draws_a_sweep(self) -> None:
        text = self.bench("shm-ud shm-write shm-mpi-rate shm-threads sweep-shm-latency").stdout
        self.assertRegex(text, r"UD latency, 8 B \| [\d.,]+ us \| [\d.,]+ us \(Dapple RC\) \|")
        self.assertRegex(text, r"us \(`process_vm_writev`\) \| [\d.,]+x \|  \|\n")
        self.assertRegex(text, r"RDMA write rate, target polling, 8 B \| [\d.,]+ M/s \|")
        self.assertRegex(text, r"M/s \(Dapple, one thread\) \| [\d.,]+x \|")
        self.assertIn("For the README:\n\n| Path | Measure | Dapple | Best peer |\n", text)
        self.assertIn("not measured", text)
        plot = ElementTree.parse(self.folder / "bench-shm-latency.svg")
        curve = plot.findall("{*}polyline")[-1]
        self.assertEqual(len(curve.attrib["points"].split()), len(SIZES))

    def test_patterns_check_their_data_on_both_links(self) -> None:
        text = self.bench("shm-fresh-* shm-watch *-peers-16 tcp-all-to-all tcp-atomic").stdout
        for row in ("send latency, fresh buffers, 16 KiB", "bandwidth, fresh buffers, 1 MiB",
                    "watching its buffer, 8 B", "16 active peers, 8 B", "2 cores, 1 KiB",
                    "fetch and add, 8 B"):
            self.assertRegex(text, rf"{row} \| [\d.,]+ (us|M/s|[GM]iB/s) \|")
        words = ("pingpong", "tcp", "64", "fresh", "2", "0.001", "0", "1")
        result = self.dapple(*words, program=str(BUILD / "bin/pattern_dat"), env=fault("corrupt"),
                             status=1)
        self.assertIn("arrived corrupted", result.stderr)

    def test_sets_datagrams_beside_plain_udp(self) -> None:
        text = self.bench("udp-latency udp-rate").stdout
        self.assertRegex(text, r"UDP \| UD latency, 8 B .* us \(spinning UDP socket\) \| [\d.,]+x")
        self.assertRegex(text, r"M/s \(one `sendto` each\) \| [\d.,]+x \|")

    def test_another_build_is_measured_on_its_own_libraries(self) -> None:
        other = self.folder / "other"
        words = f"--against={other} shm-mpi-tail"
        self.assertIn("does not have libdat2.so.2", self.bench(words, status=1).stderr)
        self.copy_tree(other)
        self.assertRegex(self.bench(words).stdout, r"us \(the other build\) \| [\d.,]+x")
        (other / "lib/libdapple.so.2").write_bytes(b"")
        text = self.bench(words, status=1).stdout
        self.assertRegex(text, r"alternating, 8 B \| [\d.,]+ us \|  \|")
        self.assertIn("- shm-mpi-tail, the other build: dapple ended with status 1", text)

    def test_two_builds_take_turns(self) -> None:
        asked = []

        def read(build: Path) -> dict[str, list[float]]:
            asked.append(build.name)
            return {"row": [len(asked), 99]}

        (line,) = compare_builds("", {}, (Path("new"), Path("old")), read, 3)
        self.assertEqual(asked, ["new", "old", "old", "new", "new", "old"])
        self.assertEqual(line.ratio, 4 / 3)


main()
