"""dapple check, on a sound adapter and on ones that lose data in silence."""

import json
import platform
import socket
from typing import Any

from harness import BUILD, DEVICE, LOOPBACK, PATIENCE, Settings, ToolTest, fault, main


def spoil(name: str) -> Settings:
    return {**fault(name), "LD_PRELOAD": str(BUILD / "test/tools/libfaulty_transfers.so")}


def failures(report: Any) -> dict[str, str]:
    return {row["check"]: row["detail"] for row in report["checks"] if row["verdict"] == "failed"}


class Check(ToolTest):
    def test_alone_every_check_passes(self) -> None:
        report = self.json("check", "-d", DEVICE)
        self.assertEqual((report["ok"], report["peer"]), (True, None))
        local = report["local"]
        self.assertEqual((local["device"], local["rdma_core"]), ("soft", ""))
        self.assertEqual(local["kernel"], platform.release())
        rows = {row["check"]: row for row in report["checks"]}
        self.assertLessEqual({"gathered-send", "inject", "read", "rmr", "srq", "ud"}, set(rows))
        for row in rows.values():
            self.assertEqual(row["verdict"], "passed", row)
            self.assertGreater(row["transfers"], 30, row)
        self.assertGreater(rows["write"]["bytes"], 1 << 20)

    def test_it_passes_over_tcp(self) -> None:
        report = self.json("check", "-d", "soft 1 netdev=lo link=tcp")
        self.assertEqual({row["verdict"] for row in report["checks"]}, {"passed"})

    def test_both_hosts_print_the_report(self) -> None:
        server, port = self.serve("check", "--json")
        text = self.dapple("check", "-d", DEVICE, "-p", port, LOOPBACK).stdout
        report = json.loads(server.communicate(timeout=PATIENCE)[0])
        self.assertEqual((server.returncode, report["peer"]["address"]), (0, LOOPBACK))
        self.assertRegex(text, r"^This host: soft port 1 .*\n  firmware none, rdma-core none")
        self.assertIn("\nPeer: soft port 1 (soft) at 127.0.0.1", text)
        self.assertTrue(text.endswith(f"\n{len(report['checks'])} passed, 0 failed, 0 skipped\n"))

    def test_a_fault_fails_its_checks_and_no_others(self) -> None:
        writes = {"write", "rmr", "allocator"}
        cases = {
            "first-segment": (
                {"gathered-send", "suppressed-send", "inline", "srq"},
                "at the target, 2 B in 2 segments: 1 B arrived",
            ),
            "short-write": (writes, "at the target, 4097 B in 1 segment: byte 4096 is 0x0, not"),
            "long-write": (writes, "4097 B in 1 segment: a byte outside its segments changed"),
            "shifted-read": ({"read", "rmr", "allocator"}, "at the initiator, 65536 B in "),
        }
        for name, (checks, words) in cases.items():
            with self.subTest(name):
                report = self.json("check", "-d", DEVICE, env=spoil(name), status=1)
                self.assertFalse(report["ok"])
                self.assertEqual(set(failures(report)), checks)
                for detail in failures(report).values():
                    self.assertIn(words, detail)

    def test_a_fault_of_the_server_alone_is_found(self) -> None:
        server, port = self.serve("check", env=spoil("short-write"))
        report = self.json("check", "-d", DEVICE, "-p", port, LOOPBACK, status=1)
        self.assertIn("with the server as initiator, at the target", failures(report)["write"])
        self.assertRegex(server.communicate(timeout=PATIENCE)[0], r"\nwrite +FAILED ")
        self.assertEqual(server.returncode, 1)

    def test_a_peer_that_dies_ends_the_run(self) -> None:
        _, port = self.serve("check", env=spoil("crash"))
        result = self.dapple("check", "-d", DEVICE, "-p", port, LOOPBACK, status=1)
        self.assertIn("the peer has gone", result.stderr)

    def test_a_stranger_is_refused(self) -> None:
        server, port = self.serve("check")
        with socket.create_connection((LOOPBACK, int(port))) as stranger:
            stranger.sendall(b'{"check": 999, "identity": {}}\n')
            self.assertIn("another version", server.communicate(timeout=PATIENCE)[1])
        self.assertEqual(server.returncode, 1)


main()
