"""scripts/bench: that it compares fairly, and that it runs."""

import os
import sys
import time
from contextlib import closing
from pathlib import Path
from xml.etree import ElementTree

from harness import BUILD, ROOT, ToolTest, main

sys.path.insert(0, str(ROOT / "tools/bench"))

from benchlib.ballast import Ballast  # noqa: E402
from benchlib.contestants import Ucx  # noqa: E402
from benchlib.model import Case, Comparison, Line, Reading, Target, against_best  # noqa: E402
from benchlib.placement import PROBES_REMEMBERED, Placement  # noqa: E402
from benchlib.sweep import SIZES, summarise  # noqa: E402


class Bench(ToolTest):
    def test_compares_like_with_like_and_takes_the_worst(self) -> None:
        ours = Reading(mean=4, median=1)
        with_median, mean_only = ("a", Reading(mean=1, median=2)), ("b", Reading(mean=5))
        self.assertEqual(against_best(ours, [with_median]), Comparison("a", 1, 2, means=False))
        self.assertEqual(
            against_best(ours, [with_median, mean_only]), Comparison("b", 4, 5, means=True)
        )

    def test_a_miss_is_shown_as_a_miss(self) -> None:
        for target, ratio, verdict in (
            (Target("at most", 0.9), 0.9, "met"),
            (Target("at most", 0.9), 0.901, "**MISS**"),
            (Target("at least", 4), 3.99, "**MISS**"),
            (Target("at least", 4), 5, "met"),
            (Target("at least", 4), None, "not measured"),
        ):
            self.assertEqual(Line("", "", target, ratio=ratio).verdict, verdict)

    def test_sweep_finds_the_worst_size_and_the_cliff(self) -> None:
        ours = [Reading(3 if size == 4096 else 1) for size in SIZES]
        results = {"us": ours, "them": [Reading(2)] * len(SIZES)}
        line = summarise(Case("shm", "bandwidth"), results, "us")
        self.assertEqual((line.ratio, line.verdict), (1.5, "**MISS**"))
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
        if len(os.sched_getaffinity(0)) < 2:
            self.skipTest("the benchmark needs two CPUs")
        words = [str(ROOT / "scripts/bench"), f"--build={BUILD}", f"--plots={self.folder}"]
        words += "--no-install --rounds 1 --time 0.001 shm-ud shm-write sweep-shm-latency".split()
        # With an empty PATH and cache, it finds no peers.
        alone = {"PATH": str(self.folder), "XDG_CACHE_HOME": str(self.folder)}
        text = self.dapple(*words, program=sys.executable, env=alone).stdout
        self.assertRegex(text, r"UD latency, 8 B \| [\d.,]+ us \| [\d.,]+ us \(Dapple RC\) \|")
        self.assertRegex(text, r"us \(`process_vm_writev`\) \| [\d.,]+x \| at most 1.25x")
        self.assertIn("not measured", text)
        plot = ElementTree.parse(self.folder / "bench-shm-latency.svg")
        curve = plot.findall("{*}polyline")[-1]
        self.assertEqual(len(curve.attrib["points"].split()), len(SIZES))


main()
