"""The command on the guest's kernel RDMA devices: rxe0 on roce0, and siw0 on iwarp0."""

import os
import resource
import subprocess
import time
from pathlib import Path
from typing import Any

from harness import BUILD, DAPPLE, ROOT, SYSTEM_LIBRARIES, ToolTest, entry, main

ADDRESSES = {"rxe0": "192.0.2.1", "siw0": "198.51.100.1"}
OWN_ADDRESSES = {"DAPL_SCM_NETDEV": ""}
NOBODY = 65534


def shell(command: str) -> None:
    subprocess.run(command.split(), check=True)


class Rdma(ToolTest):
    def setUp(self) -> None:
        super().setUp()
        self.assertTrue(Path("/sys/class/net/roce0").exists(), "run this under test/vm/rdma-vm")

    def add_roce_device(self) -> None:
        """One of the test's own, whose interface is down and has no address."""
        shell("ip link add spare0 type dummy")
        self.addCleanup(shell, "ip link delete spare0")
        shell("rdma link add rxe9 type rxe netdev spare0")
        self.addCleanup(shell, "rdma link delete rxe9")

    def about_spare(self, check: str, status: int) -> dict[str, str]:
        time.sleep(1)  # the kernel updates GIDs from a work queue
        findings = self.findings(check, env=OWN_ADDRESSES, status=status)
        (finding,) = (each for each in findings if "rxe9" in each["detail"])
        return finding

    def test_info_and_conf_cover_each_port(self) -> None:
        adapters = {each["name"]: each for each in self.json("info", env=OWN_ADDRESSES)["adapters"]}
        roce, iwarp = adapters["dapple-rxe0-1"], adapters["dapple-siw0-1"]
        self.assertEqual((roce["transport"], roce["address"]), ("roce", ADDRESSES["rxe0"]))
        self.assertTrue(roce["gid"].endswith("ffff:c000:0201"), roce)
        self.assertIn("ud", roce["features"])
        self.assertEqual((iwarp["transport"], iwarp["address"]), ("iwarp", ADDRESSES["siw0"]))
        self.assertIn("ud", iwarp["features"])
        text = self.dapple("conf", env=OWN_ADDRESSES).stdout
        self.assertIn(entry("dapple-rxe0-1", "rxe0 1") + entry("dapple-siw0-1", "siw0 1"), text)

    def test_doctor_says_which_protocol_a_peer_speaks(self) -> None:
        absent = "/absent/libdaplofa.so.2"
        conf = entry("plain", "roce0 0", absent) + entry("chosen", "roce0 0 cm=rdma", absent)
        env = OWN_ADDRESSES | dict(self.conf(conf))
        _, port = self.serve("ping", device="rxe0 1 cm=rdma", env=OWN_ADDRESSES)

        def findings(adapter: str, status: int) -> dict[str, dict[str, str]]:
            words = ("--peer", ADDRESSES["rxe0"], "-q", str(int(port) - 1000), "-a", adapter)
            report = self.json("doctor", *words, env=env, status=status)
            return {each["check"]: each for each in report["findings"]}

        self.assertIn("answers the rdma_cm protocol", findings("chosen", 0)["peer"]["detail"])
        for _ in range(5):  # the question gives up after 3 s, which a busy guest can use up
            wrong = findings("plain", 1)
            if "may use" in wrong["peer"]["detail"]:
                break
        self.assertIn("may use the rdma_cm protocol", wrong["peer"]["detail"])
        self.assertIn('"rxe0 1 cm=rdma"', wrong["peer"]["remedy"])
        self.assertIn("stands in for libdaplofa in plain, but", wrong["protocol"]["detail"])

    def test_doctors_remedies_mend_a_port_that_is_down_and_has_no_gid(self) -> None:
        self.add_roce_device()
        finding = self.about_spare("port", status=0)
        self.assertEqual(
            (finding["verdict"], finding["detail"]), ("warning", "rxe9 port 1 is DOWN")
        )
        shell(finding["remedy"].split("'")[1])

        finding = self.about_spare("gid", status=1)
        self.assertIn("no usable GID", finding["detail"])
        shell(finding["remedy"].split("'")[1].replace("ADDRESS/PREFIX", "203.0.113.1/24"))
        self.assertIn("ffff:cb00:7101", self.about_spare("gid", status=0)["detail"])

    def test_doctor_as_a_user_with_no_access_and_little_locked_memory(self) -> None:
        def restrict() -> None:
            resource.setrlimit(resource.RLIMIT_MEMLOCK, (65536, 65536))
            os.setresuid(NOBODY, NOBODY, NOBODY)

        device = Path("/dev/infiniband/uverbs0")
        self.addCleanup(device.chmod, device.stat().st_mode)
        device.chmod(0o600)
        self.folder.chmod(0o755)
        program = self.copy_tree(self.folder)  # the build folder may be closed to that user
        settings = {**OWN_ADDRESSES, "LD_LIBRARY_PATH": str(self.folder / "lib")}
        report = self.json("doctor", env=settings, before=restrict, program=program, status=1)
        findings = report["findings"]
        failures = {each["check"]: each for each in findings if each["verdict"] == "failure"}
        self.assertIn("uverbs0: Permission denied", failures["device"]["detail"])
        self.assertIn("64 KiB", failures["locked-memory"]["detail"])
        refusal = self.dapple(
            "perf", "-d", "rxe0", env=settings, before=restrict, program=program, status=1
        )
        self.assertIn("may not read and write /dev/infiniband/uverbs0", refusal.stderr)

    def test_doctor_finds_that_iwarp_has_no_rdma_cm(self) -> None:
        file = Path("/dev/infiniband/rdma_cm")
        self.addCleanup(file.rename(file.with_name("hidden")).rename, file)
        findings = self.findings("device", env=OWN_ADDRESSES, status=1)
        (failure,) = (each for each in findings if each["verdict"] == "failure")
        self.assertRegex(failure["detail"], "^siw0 .*rdma_cm: No such file")

    def test_ping_and_perf_name_a_port_that_is_down(self) -> None:
        self.add_roce_device()
        shell("ip address add 203.0.113.1/24 dev spare0")
        shell("ip link set spare0 up")
        time.sleep(1)
        shell("ip link set spare0 down")
        for words in (("ping", "203.0.113.1"), ("ping", "--listen"), ("perf",)):
            result = self.dapple(*words, "-d", "rxe9 1", status=1)
            self.assertIn("rxe9 port 1 is DOWN", result.stderr)

    def test_a_failed_handshake_is_not_the_one_client_of_once(self) -> None:
        server, port = self.serve("ping", "--once", device="rxe0", env=OWN_ADDRESSES)
        client = ("ping", ADDRESSES["rxe0"], "-p", port, "-c", "1", "-W", "30", "-d")
        report = self.json(*client, "siw0", env=OWN_ADDRESSES, status=1)
        self.assertEqual(report["failed_step"], "handshake")
        self.dapple(*client, "rxe0", env=OWN_ADDRESSES)
        self.assertEqual(server.wait(30), 0)

    def test_run_serves_a_stock_entry_on_its_own_device(self) -> None:
        conf = {**self.conf(entry("old", "siw0 1", "libdaploscm.so.2")), **OWN_ADDRESSES}
        (adapter,) = self.json("run", DAPPLE, "info", "old", env=conf)["adapters"]
        self.assertEqual((adapter["device"], adapter["transport"]), ("siw0", "iwarp"))

    def check_verdicts(self, device: str, verdict: str, *profile: str, **options: Any) -> set[str]:
        """The checks that have this verdict. `profile` is a command that runs the rest."""
        command = (*profile, DAPPLE, "check", "-d", device)
        report = self.json(*command[1:], program=command[0], **options)
        self.assertEqual(report["local"]["device"], device)
        self.assertRegex(report["local"]["rdma_core"], r"^\d+\.\d+$")
        return {row["check"] for row in report["checks"] if row["verdict"] == verdict}

    def test_check_passes_all_that_is_promised(self) -> None:
        self.assertEqual(self.check_verdicts("rxe0", "skipped", env=OWN_ADDRESSES), {"xrc"})
        self.assertEqual(
            self.check_verdicts("siw0", "skipped", env=OWN_ADDRESSES),
            {"fetch-and-add", "compare-and-swap", "rmr", "invalidate", "xrc"},
        )

    def test_check_catches_irdma_unless_its_quirk_is_on(self) -> None:
        irdma = (str(ROOT / "test/profiles/with-profile"), str(BUILD / "lib"), "irdma")
        self.assertEqual(self.check_verdicts("rxe0", "failed", *irdma, env=OWN_ADDRESSES), set())
        unmended = {**OWN_ADDRESSES, "DAPL_QUIRKS": "-inlines_one_segment"}
        failed = self.check_verdicts("rxe0", "failed", *irdma, env=unmended, status=1)
        self.assertLessEqual({"gathered-send", "write", "ud"}, failed)
        self.assertNotIn("send", failed)

    def test_ping(self) -> None:
        for device in ADDRESSES:
            _, port = self.serve("ping", device=device, env=OWN_ADDRESSES)
            client = ("ping", ADDRESSES[device], "-p", port, "-c", "2", "-W", "30")
            for service in ((), ("--ud",)):
                report = self.json(*client, "-d", device, *service, env=OWN_ADDRESSES)
                self.assertEqual(report["received"], 2)

    def test_ping_from_the_wrong_kind_of_device_fails_in_the_handshake(self) -> None:
        _, port = self.serve("ping", device="rxe0", env=OWN_ADDRESSES)
        client = ("ping", ADDRESSES["rxe0"], "-p", port, "-W", "30", "-d", "soft netdev=roce0")
        self.assertEqual(self.json(*client, status=1)["failed_step"], "handshake")

    def test_perf(self) -> None:
        for device in ADDRESSES:
            words = f"perf -d {device} -m latency,rate -s 1000 -n 80 -w 16 --wait".split()
            self.assertEqual(len(self.json(*words, env=OWN_ADDRESSES)["results"]), 8)

    def test_perf_on_stocks_provider_and_registry(self) -> None:
        stock = {
            **self.conf(entry("old", "rxe0 1", "libdaploscm.so.2")),
            "DAPL_SCM_NETDEV": "roce0",
            "LD_LIBRARY_PATH": str(SYSTEM_LIBRARIES),
        }
        words = "perf -a old -o send,write,read -m latency,rate -n 20 --wait".split()
        report = self.json(*words, env=stock)
        self.assertEqual([row["iterations"] for row in report["results"]], [20] * 6)
        result = self.dapple(*words, "--memory", "dapple", env=stock, status=1)
        self.assertIn("has no dapple_mem_alloc", result.stderr)


main()
