"""dapple perf: its arithmetic, its checks on the data, and its ways of failing."""

import json
import os
import pty
import socket
import subprocess
import time
from itertools import product
from pathlib import Path
from typing import Any

from harness import DAPPLE, DEVICE, LOOPBACK, PATIENCE, ToolTest, environment, fault, main

OPERATIONS = ("send", "write", "read", "ud")
PERF = ("perf", "-d", DEVICE)


class Perf(ToolTest):
    def rows(self, options: str, *words: str, **settings: Any) -> Any:
        return self.json(*PERF, *options.split(), *words, **settings)["results"]

    def test_default_table(self) -> None:
        result = self.dapple(*PERF, "-t", "0.01")
        for operation in OPERATIONS:
            self.assertRegex(result.stdout, rf"\n{operation} latency +8 B +[\d.]+ +[\d.]+ +- +-")
            self.assertEqual(result.stdout.count(f"\n{operation} stream"), 2)
        self.assertEqual(result.stderr, "")

    def test_every_mode_moves_the_number_of_messages_asked_for(self) -> None:
        for mode in ("", "--wait", "--signal-all", "--memory dapple", "--window 1", "--window 7"):
            with self.subTest(mode):
                measures = "rate" if "window" in mode else "latency,rate"
                rows = self.rows(f"-m {measures} -s 100 -n 70 {mode}")
                self.assertEqual(len(rows), len(OPERATIONS) * len(measures.split(",")))
                for row in rows:
                    self.assertEqual(row["iterations"] + row.get("lost", 0), 70, row)

    def test_every_target_mode_moves_the_number_of_messages_asked_for(self) -> None:
        modes = ("poll", "watch", "alternate")
        rows = self.rows(f"--target {','.join(modes)} -m latency,rate -s 1,100 -n 70")
        self.assertEqual(
            [(row["operation"], row["measure"], row["size"], row["target"]) for row in rows],
            list(product(("write", "read"), ("latency", "stream"), (1, 100), modes)),
        )
        self.assertEqual({row["iterations"] for row in rows}, {70})

    def test_only_a_polling_target_dequeues(self) -> None:
        for mode, polls in (("watch", False), ("poll", True), ("alternate", True)):
            server, port = self.serve("perf", env=fault("count"))
            # The client is slow, so that the target has time to poll however busy the machine is.
            words = f"--target {mode} -o write -m rate -n 100".split()
            self.dapple(*PERF, *words, "-p", port, LOOPBACK, env=fault("slow"))
            self.assertEqual("1000 dequeues" in server.communicate(timeout=PATIENCE)[1], polls)

    def test_a_released_server_is_not_asked_for_a_target_mode(self) -> None:
        with socket.create_server((LOOPBACK, 0)) as old:
            port = str(old.getsockname()[1])
            client = self.start(*PERF, "--target", "poll", "-p", port, LOOPBACK)
            old.settimeout(PATIENCE)
            with old.accept()[0] as control:
                control.sendall(b'{"address": "127.0.0.1", "qualifier": 1, "max_datagram": 0}\n')
                self.assertIn("too old for --target", client.communicate(timeout=PATIENCE)[1])
        self.assertEqual(client.returncode, 1)

    def test_each_thread_moves_the_number_of_messages_asked_for(self) -> None:
        for mode in ("", "--signal-all", "--memory dapple", "--window 1", "--window 7"):
            rows = self.rows(f"--threads 1,3 -s 100 -n 700 {mode}")
            totals = [(row["threads"], row["iterations"]) for row in rows]
            self.assertEqual(totals, [(1, 700), (3, 2100)], mode)
        (row,) = self.rows("--threads 2 -t 0.02")
        self.assertGreaterEqual(row["seconds"], 0.02)
        cpus = f"{min(os.sched_getaffinity(0))},1023"
        result = self.dapple(*PERF, "--threads", "2", "-c", cpus, status=1)
        self.assertIn("cannot run on CPU 1023", result.stderr)

    def test_options_that_do_not_fit_a_mode_are_refused(self) -> None:
        for words, cause in (
            ("--target spin", "--target takes poll, watch, alternate"),
            ("--target poll -o send", "needs --operation write or read"),
            ("--target poll --wait", "--wait"),
            ("--target poll --listen", "belongs on the client"),
            ("--threads 0", "--threads"),
            ("--threads 2 -m latency", "only the rate and bandwidth of sends"),
            ("--threads 2 -o write", "only the rate and bandwidth of sends"),
            (f"--threads 2 {LOOPBACK}", "takes no host"),
        ):
            self.assertIn(cause, self.dapple(*PERF, *words.split(), status=2).stderr)

    def test_sizes_sweep_and_stop_at_the_mtu(self) -> None:
        result = self.dapple(*PERF, *"-o write,ud -m rate -s 1:5,1K,2M -n 3 --json".split())
        sizes = [row["size"] for row in json.loads(result.stdout)["results"]]
        self.assertEqual(sizes, [1, 2, 4, 5, 1024, 2 << 20, 1, 2, 4, 5, 1024])
        self.assertIn("a datagram holds at most", result.stderr)
        self.assertIn("holds at most", self.dapple(*PERF, "-o", "ud", "-s", "2M", status=1).stderr)

    def test_figures_match_a_known_delay(self) -> None:
        started = time.monotonic()
        latency, stream = self.rows("-o send -m latency,rate -s 1K -n 41 --wait", env=fault("slow"))
        self.assertLess(latency["seconds"] + stream["seconds"], time.monotonic() - started)
        # Each side takes 5 ms to send, so that is the one-way time, or more on a busy machine.
        self.assertGreater(latency["median_us"], 4900)
        self.assertAlmostEqual(latency["mean_us"], latency["seconds"] * 1e6 / 41 / 2, delta=1)
        self.assertLess(latency["median_us"], 1.98 * latency["mean_us"])
        self.assertGreater(latency["p99_us"], max(latency["median_us"], 0.99 * latency["mean_us"]))
        # The stream's time includes the receiver's answer.
        self.assertGreater(stream["seconds"], 42 * 0.005)
        self.assertAlmostEqual(stream["messages_per_second"], 41 / stream["seconds"], delta=0.01)
        self.assertAlmostEqual(stream["bytes_per_second"], 41 * 1024 / stream["seconds"], delta=1)

    def test_corrupt_data_fails_the_run(self) -> None:
        for operation in ("send", "write", "ud"):
            for measure in ("latency", "rate"):
                words = (*PERF, "-o", operation, "-m", measure, "-n", "5")
                result = self.dapple(*words, env=fault("corrupt"), status=1)
                self.assertIn("corrupted", result.stderr)
        for mode in ("--threads 2", "--target poll -o write -m rate"):
            result = self.dapple(*PERF, *mode.split(), "-n", "5", env=fault("corrupt"), status=1)
            self.assertIn("corrupted", result.stderr)

    def test_lost_datagrams_are_counted(self) -> None:
        for measure in ("latency", "rate"):
            (row,) = self.rows(f"-o ud -m {measure} -n 1200 --wait", env=fault("lossy"))
            self.assertGreater(row["lost"], 0)
            self.assertLessEqual(row["iterations"] + row["lost"], 1200)

    def test_client_tells_a_server_what_to_do(self) -> None:
        server, port = self.serve("perf")
        rows = self.rows("-o read,ud -m rate -s 24 -n 300 -w 5 --wait", "-p", port, LOOPBACK)
        self.assertEqual([(row["size"], row["window"]) for row in rows], [(24, 5)] * 2)
        self.assertEqual(server.wait(PATIENCE), 0)

    def test_both_sides_are_pinned_and_either_notices_the_others_death(self) -> None:
        cpus = sorted(os.sched_getaffinity(0))
        for operation, victim in (("send", 0), ("write", 1), ("read", 1), ("ud", 0), ("ud", 1)):
            server, port = self.serve("perf")
            words = f"-o {operation} -m latency -t 100 -c {cpus[0]},{cpus[-1]} -p {port}".split()
            client = self.start(*PERF, *words, LOOPBACK)
            assert client.stdout is not None
            self.assertIn("Adapter", client.stdout.readline())
            time.sleep(0.3)
            sides = [client, server]
            for side, cpu in zip(sides, (cpus[0], cpus[-1])):
                for thread in Path(f"/proc/{side.pid}/task").iterdir():
                    self.assertEqual(os.sched_getaffinity(int(thread.name)), {cpu})
            sides.pop(victim).kill()
            self.assertEqual(sides[0].wait(20), 1)

    def test_no_server(self) -> None:
        with socket.socket() as closed:
            closed.bind((LOOPBACK, 0))
            result = self.dapple(*PERF, "-p", str(closed.getsockname()[1]), LOOPBACK, status=1)
        self.assertIn("Connection refused; run 'dapple perf --listen'", result.stderr)

    def test_a_failure_names_the_server(self) -> None:
        _, port = self.serve("perf")
        cpus = f"{min(os.sched_getaffinity(0))},1023"
        result = self.dapple(*PERF, "-c", cpus, "-p", port, LOOPBACK, status=1)
        self.assertIn(f"against {LOOPBACK} port {port}: the peer failed", result.stderr)

    def test_a_servers_failure_reaches_the_client(self) -> None:
        result = self.dapple(*PERF, "-c", f"{min(os.sched_getaffinity(0))},1023", status=1)
        self.assertIn("cannot run on CPU 1023", result.stderr)

    def test_server_refuses_what_is_not_our_protocol(self) -> None:
        hello = b'{"dapple_perf": 1}\n'
        for message, cause in (
            (b"GET / HTTP/1.0\r\n\r\n", "does not speak"),
            (b"x" * 5000, "does not speak"),
            (b'{"dapple_perf": 99}\n', "different versions"),
            (hello + b'{"operation": 0, "stream": true, "size": -1}\n', "'size'"),
            (b'{"error": "\\u001b[2J"}\n', "\\x1b[2J"),
        ):
            server, port = self.serve("perf")
            with socket.create_connection((LOOPBACK, int(port))) as stranger:
                stranger.sendall(message)
                self.assertIn(cause, server.communicate(timeout=PATIENCE)[1])
            self.assertEqual(server.returncode, 1)

    def test_progress_shows_at_a_terminal(self) -> None:
        screen, terminal = pty.openpty()
        self.addCleanup(os.close, screen)
        self.addCleanup(os.close, terminal)
        words = [DAPPLE, *PERF, *"-o send -m rate -t 0.01 --json".split()]
        settings = environment({"TERM": "xterm"})
        text = subprocess.check_output(words, stderr=terminal, env=settings, timeout=PATIENCE)
        self.assertEqual(len(json.loads(text)["results"]), 1)
        self.assertIn(b"[1/1] send stream 8 B: ", os.read(screen, 4096))


main()
