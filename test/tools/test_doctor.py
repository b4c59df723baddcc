"""dapple doctor, with each fault really set up. Those that need a device are in test_rdma.py."""

import ctypes
import errno
import json
import platform
import resource
import struct
import subprocess
from collections.abc import Callable
from pathlib import Path

from harness import BUILD, DAPPLE, SYSTEM_LIBRARIES, ToolTest, entry, main

PROCESS_VM_WRITEV = {"x86_64": 311, "aarch64": 271}
SENDMSG = {"x86_64": 46, "aarch64": 211}
SECCOMP_ALLOW, SECCOMP_ERRNO, SECCOMP_KILL = 0x7FFF0000, 0x00050000, 0x80000000
PR_SET_SECCOMP, PR_SET_NO_NEW_PRIVS, SECCOMP_MODE_FILTER = 22, 38, 2


def limit(kind: int, soft: int, hard: int) -> Callable[[], None]:
    return lambda: resource.setrlimit(kind, (soft, hard))


def forbid(call: dict[str, int], action: int) -> Callable[[], None]:
    def install() -> None:
        load_number, jump_if_equal, give = 0x20, 0x15, 0x06
        steps = [
            (load_number, 0, 0, 0),
            (jump_if_equal, 0, 1, call[platform.machine()]),
            (give, 0, 0, action),
            (give, 0, 0, SECCOMP_ALLOW),
        ]
        code = ctypes.create_string_buffer(b"".join(struct.pack("HBBI", *step) for step in steps))
        program = struct.pack("HP", len(steps), ctypes.addressof(code))
        prctl = ctypes.CDLL(None).prctl
        assert prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) == 0
        assert prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, program, 0, 0) == 0

    return install


class Doctor(ToolTest):
    def setUp(self) -> None:
        super().setUp()
        if any(Path("/sys/class/infiniband").glob("*")):
            self.skipTest("the verdicts here are those for a machine with no RDMA device")

    def expect(
        self, findings: list[dict[str, str]], verdict: str, detail: str, remedy: str
    ) -> None:
        (finding,) = (each for each in findings if each["verdict"] == verdict)
        self.assertIn(detail, finding["detail"])
        self.assertIn(remedy, finding["remedy"] or "")

    def test_no_device_is_only_a_warning(self) -> None:
        self.expect(self.findings("device"), "warning", "soft device", "modprobe")
        self.assertEqual({each["verdict"] for each in self.findings("adapter")}, {"ok"})
        self.assertIn("Failures: 0.", self.dapple("doctor").stdout)

    def test_locked_memory(self) -> None:
        findings = self.findings(
            "locked-memory", before=limit(resource.RLIMIT_MEMLOCK, 65536, 65536)
        )
        self.expect(findings, "warning", "64 KiB", "memlock unlimited")

    def test_descriptors(self) -> None:
        for soft, hard, verdict, remedy in (
            (1024, 1024, "ok", ""),
            (64, 1024, "warning", "ulimit -n 1024"),
            (64, 64, "warning", "limits.conf"),
        ):
            findings = self.findings(
                "descriptors", before=limit(resource.RLIMIT_NOFILE, soft, hard)
            )
            self.expect(findings, verdict, f"{soft} descriptors", remedy)

    def test_too_few_descriptors_to_open_an_adapter(self) -> None:
        findings = self.findings("adapter", before=limit(resource.RLIMIT_NOFILE, 6, 6), status=1)
        self.assertIn("Too many open files", findings[0]["detail"])

    def test_cross_memory_attach(self) -> None:
        self.need(platform.machine() in PROCESS_VM_WRITEV, "this machine's system call numbers")
        for action, cause in (
            (SECCOMP_ERRNO | errno.EPERM, "not permitted"),
            (SECCOMP_KILL, "Bad"),
        ):
            findings = self.findings("cross-memory", before=forbid(PROCESS_VM_WRITEV, action))
            self.expect(findings, "warning", cause, "seccomp")

    def test_passing_shared_memory(self) -> None:
        self.need(platform.machine() in SENDMSG, "this machine's system call numbers")
        self.expect(self.findings("shared-memory"), "ok", "Unix socket", "")
        findings = self.findings(
            "shared-memory", before=forbid(SENDMSG, SECCOMP_ERRNO | errno.EPERM)
        )
        self.expect(findings, "warning", "sendmsg: Operation not permitted", "seccomp")

    def lacking(self, *options: str) -> str:
        """What doctor finds wrong with the container that unshare makes."""
        trial = subprocess.run(["unshare", *options, "true"], capture_output=True, check=False)
        if trial.returncode != 0:
            self.skipTest(f"unshare {' '.join(options)} is not allowed")
        words = *options, DAPPLE, "doctor", "--json"
        result = self.dapple(*words, program="unshare")
        findings = json.loads(result.stdout)["findings"]
        faults = [f for f in findings if f["check"] == "container" and f["verdict"] != "ok"]
        self.assertTrue(all(fault["remedy"] for fault in faults))
        return " ".join(fault["detail"] for fault in faults)

    def test_a_pid_namespace(self) -> None:
        said = self.lacking("--pid", "--fork", "--mount-proc")
        self.assertIn("lacks cross-memory attach", said)
        self.assertIn(str(Path("/proc/self/ns/net").readlink()), said)
        self.assertNotIn("/proc shows another", said)
        self.assertIn("/proc shows another", self.lacking("--pid", "--fork"))

    def test_nobody_in_a_user_namespace(self) -> None:
        self.assertIn("all unknown users", self.lacking("--map-user=65534"))
        self.assertNotIn("all unknown users", self.lacking("--map-user=1000"))

    def test_job_key(self) -> None:
        self.expect(self.findings("job-key"), "ok", "anybody", "")
        key = self.folder / "key"
        key.write_text("the key of this job")
        keyed = {"DAPL_JOB_KEY_FILE": str(key)}
        key.chmod(0o600)
        self.expect(self.findings("job-key", env=keyed), "ok", "not encrypted", "")
        key.chmod(0o644)
        self.expect(self.findings("job-key", env=keyed, status=1), "failure", "mode 644", "umask")

    def test_bad_line(self) -> None:
        conf = self.conf(entry("good", "soft 1") + "bad u2.0 sometimes\n")
        self.expect(
            self.findings("dat.conf", env=conf, status=1), "failure", "dat.conf:2", "NAME u2"
        )
        self.assertIn("To mend:", self.dapple("doctor", env=conf, status=1).stdout)

    def test_unreadable_and_oversized_files(self) -> None:
        absent = {"DAT_OVERRIDE": str(self.folder / "absent")}
        for conf, cause in ((absent, "No such file"), (self.conf("#" * (2 << 20)), "1 MiB")):
            self.expect(
                self.findings("dat.conf", env=conf, status=1), "failure", cause, "dapple conf"
            )

    def test_missing_or_wrong_library(self) -> None:
        for library, cause in (("libnosuch.so.2", "No such file"), ("libm.so.6", "not a DAT")):
            conf = self.conf(entry("x", "soft 1", library) + entry("y", "soft 1"))
            self.expect(self.findings("library", env=conf, status=1), "failure", cause, "install")

    def test_an_entry_for_dat_1_is_no_failure(self) -> None:
        conf = self.conf(entry("old", "ib0 0", "libdaplcma.so.1").replace("u2.0", "u1.2"))
        self.assertEqual(self.findings("library", env=conf), [])

    def test_a_redefined_dapple_soft_must_open(self) -> None:
        findings = self.findings("adapter", env=self.conf(entry("dapple-soft", "soft 7")), status=1)
        self.expect(findings, "failure", "dapple-soft does not open", "")
        self.dapple("doctor", env=self.conf(entry("dapple-soft", "soft 1") * 2))

    def test_quoted_commands_are_not_folded(self) -> None:
        conf = self.conf("bad u2.0 sometimes\n")
        text = self.dapple("doctor", env=conf, status=1).stdout
        self.assertIn(entry("NAME", "DEVICE PORT").strip(), text)

    def test_dead_entries_are_counted(self) -> None:
        conf = self.conf(entry("x", "nosuch0 1") + entry("y", "soft 1"))
        self.expect(self.findings("adapter", env=conf), "warning", "1 of the 2", "dapple conf")

    def test_bad_variable(self) -> None:
        findings = self.findings("adapter", env={"DAPL_IB_SL": "high"}, status=1)
        self.assertEqual(findings[0]["verdict"], "failure")
        self.assertIn("DAPL_IB_SL", findings[0]["detail"])

    def test_which_libdat2_is_loaded(self) -> None:
        ours = str(BUILD / "lib")
        self.expect(self.findings("libdat2", env={"LD_LIBRARY_PATH": ours}), "ok", ours, "")
        self.need((SYSTEM_LIBRARIES / "libdat2.so.2").exists(), "stock's libdat2")
        self.expect(self.findings("libdat2"), "warning", "not this Dapple's", "dapple run")
        findings = self.findings(
            "libdat2", env={"LD_LIBRARY_PATH": str(SYSTEM_LIBRARIES)}, status=1
        )
        self.expect(findings, "failure", str(SYSTEM_LIBRARIES.resolve()), ours)
        preloaded = {"LD_PRELOAD": str(SYSTEM_LIBRARIES / "libdat2.so.2")}
        findings = self.findings("libdat2", env=preloaded, status=1)
        self.expect(findings, "failure", "LD_PRELOAD gives", "out of LD_PRELOAD")


main()
