#!/usr/bin/python3
"""Runs correct DAT programs in processes that are unusual hosts.

test_host.py BUILD_FOLDER CC [SUITE]
"""

import json
import os
import shutil
import subprocess
import sys
import tempfile
import unittest
from pathlib import Path

BUILD, CC = Path(sys.argv[1]), sys.argv[2]
HERE = Path(__file__).resolve().parent
SOURCE = HERE.parent.parent
JOB, DAPPLE = BUILD / "bin/process_job", BUILD / "bin/dapple"
SOFT = ("soft 1 netdev=lo", "soft 1 netdev=lo link=tcp")
Result = subprocess.CompletedProcess[str]


class Host(unittest.TestCase):
    def setUp(self) -> None:
        self.folder = Path(self.enterContext(tempfile.TemporaryDirectory()))

    def start(self, *command: object, **variables: object) -> Result:
        clean = {k: v for k, v in os.environ.items() if not k.startswith(("DAT_", "DAPL_", "LD_"))}
        wanted = {"DAT_OVERRIDE": os.devnull, **{k: str(v) for k, v in variables.items()}}
        return subprocess.run([str(word) for word in command], env={**clean, **wanted},
                              capture_output=True, text=True, timeout=400, check=False)

    def runs(self, *command: object, devices: tuple[str, ...] = SOFT, **variables: object) -> None:
        """The command succeeds on each device, and says nothing on stderr."""
        for device in devices:
            with self.subTest(command=command, device=device):
                result = self.start(*command, DAPL_DEVICE=device, **variables)
                self.assertEqual((result.returncode, result.stderr), (0, ""), result.stderr)

    def opens(self, device: str, **variables: object) -> None:
        """The command can open the device."""
        result = self.start(DAPPLE, "info", "--json", "dapple", DAPL_DEVICE=device, **variables)
        self.assertEqual(result.returncode, 0, result.stdout + result.stderr)
        self.assertEqual(json.loads(result.stdout)["adapters"][0]["state"], "ACTIVE")

    def compile(self, source: Path, *options: str) -> Path:
        output = self.folder / source.stem
        subprocess.run([CC, "-g", "-O1", "-pthread", f"-I{SOURCE}/dat/include", source, *options,
                        "-o", output, f"-L{BUILD}/lib", f"-Wl,-rpath,{BUILD}/lib", "-ldat2"],
                       check=True)
        return output

    def programs(self, *options: str) -> list[Path]:
        """The job, and the examples that do what it does not: datagrams and shared queues."""
        sources = HERE / "job.c", SOURCE / "examples/ud.c", SOURCE / "examples/srq.c"
        return [self.compile(source, *options) for source in sources]

    def spoil(self, *libraries: str) -> Path:
        """A folder for LD_LIBRARY_PATH, in which these libraries cannot be loaded."""
        for name in libraries:
            (self.folder / name).write_text("not a library")
        return self.folder


class Runtime(Host):
    def test_an_old_and_partial_malloc(self) -> None:
        programs = self.programs()
        allocator = self.compile(HERE / "old_malloc.c", "-shared", "-fPIC", "-fno-builtin")
        for program in programs:
            self.runs(program, LD_PRELOAD=allocator)
        self.opens(SOFT[0], LD_PRELOAD=allocator)
        failed = self.start(JOB, DAPL_DEVICE="qib7 1", LD_PRELOAD=allocator)
        self.assertEqual(failed.returncode, 1, failed.stderr)
        self.assertIn('"qib7" is not an RDMA device', failed.stderr)

    def test_a_hook_on_free_that_calls_dat(self) -> None:
        program = self.compile(HERE / "free_hook.c", "-fno-builtin", f"-I{SOURCE}/examples")
        result = self.start(program, DAPL_DEVICE=SOFT[0])
        self.assertEqual(result.returncode, 0, result.stderr)
        self.assertIn("a hook on free()", result.stderr)

    def test_no_usable_libstdcxx_or_rdma_core(self) -> None:
        path = self.spoil("libstdc++.so.6", "libibverbs.so.1", "librdmacm.so.1")
        self.runs(JOB, devices=(*SOFT, "auto netdev=lo"), LD_LIBRARY_PATH=path)
        self.opens(SOFT[0], LD_LIBRARY_PATH=path)


class Limits(Host):
    def test_closed_standard_descriptors_stay_free(self) -> None:
        self.runs(JOB, "closed-stdio")

    def under(self, limits: str, program: Path) -> None:
        if self.start("bash", "-c", limits).returncode != 0:
            self.skipTest(f"the hard limits do not allow {limits}")
        self.runs("bash", "-c", f'{limits} && exec "$0"', program)

    def test_a_stack_limit_too_large_to_map(self) -> None:
        self.under("ulimit -s $((64 << 20)) -v $((16 << 20))", JOB)

    def test_a_small_stack_limit(self) -> None:
        self.under("ulimit -s 128", JOB)

    def test_thread_local_storage_larger_than_a_stack(self) -> None:
        self.under("ulimit -s 1024", self.compile(HERE / "job.c", "-DTHREAD_LOCAL_BYTES=(32<<20)"))


@unittest.skipUnless(shutil.which("valgrind"), "valgrind is not installed")
class Valgrind(Host):
    MEMCHECK = ("valgrind", "-q", "--error-exitcode=9", "--leak-check=full")

    def test_a_correct_program_is_quiet(self) -> None:
        for program in self.programs("-gdwarf-4"):
            self.runs(*self.MEMCHECK, program)

    def test_the_programs_own_mistake_is_still_seen(self) -> None:
        result = self.start(*self.MEMCHECK, JOB, "uninitialised", DAPL_DEVICE=SOFT[0])
        self.assertIn("depends on uninitialised value", result.stderr)


class Sanitizers(Host):
    """The program has the sanitizer, and our libraries do not."""

    def sanitized(self, name: str) -> list[Path]:
        empty = self.folder / "empty.c"
        empty.write_text("int main(void) { return 0; }\n")
        option, program = f"-fsanitize={name}", self.folder / "empty"
        if (self.start(CC, option, empty, "-o", program).returncode != 0
                or self.start(*self.plain_layout(), program).returncode != 0):
            self.skipTest(f"{option} does not work here, even for an empty program")
        return self.programs(option)

    def plain_layout(self) -> tuple[str, ...]:
        """These runtimes crash at random where the kernel uses 32 bits to randomise mappings."""
        return ("setarch", "-R") if self.start("setarch", "-R", "true").returncode == 0 else ()

    def test_address_sanitizer_is_quiet(self) -> None:
        for program in self.sanitized("address"):
            self.runs(*self.plain_layout(), program)

    def test_thread_sanitizer_reports_only_the_programs_own_race(self) -> None:
        programs = self.sanitized("thread")
        for program in programs:
            self.runs(*self.plain_layout(), program)
        result = self.start(*self.plain_layout(), programs[0], "race", DAPL_DEVICE=SOFT[0])
        self.assertIn("Location is global 'racy'", result.stderr)


class Rdma(Host):
    """For the guest."""

    def test_closed_standard_descriptors_stay_free(self) -> None:
        self.runs(JOB, "closed-stdio", devices=("rxe0 1", "siw0 1"))

    def test_a_missing_library_is_named_where_it_is_needed(self) -> None:
        for library, needs_it, does_not in (("librdmacm.so.1", "siw0 1", "rxe0 1"),
                                            ("libibverbs.so.1", "rxe0 1", "auto netdev=lo")):
            path = self.spoil(library)
            result = self.start(JOB, DAPL_DEVICE=needs_it, LD_LIBRARY_PATH=path)
            self.assertEqual(result.returncode, 1, result.stderr)
            self.assertIn(library, result.stderr)
            self.opens(does_not, LD_LIBRARY_PATH=path)

    def test_run_honours_a_host_name(self) -> None:
        hosts, conf = self.folder / "hosts", self.folder / "dat.conf"
        hosts.write_text("198.51.100.1 node-fast\n198.51.100.77 elsewhere\n127.0.1.1 node\n")
        script = 'mount --bind "$0" /etc/hosts && exec "$1" run -- "$1" info --json fast'
        for name, device in ("node-fast", "siw0"), ("elsewhere", "soft"), ("node", "soft"):
            conf.write_text(f'fast u2.0 nonthreadsafe default libdaplofa.so.2 d.2.0 "{name} 0"\n')
            result = self.start("unshare", "-m", "sh", "-c", script, hosts, DAPPLE,
                                DAT_OVERRIDE=conf, DAPL_FALLBACK_DEVICE=SOFT[0])
            self.assertEqual(json.loads(result.stdout)["adapters"][0]["device"], device)

    def test_opening_a_port_that_is_down_says_so(self) -> None:
        conf = self.folder / "dat.conf"
        conf.write_text('down u2.0 nonthreadsafe default libdapple.so.2 d.2.0 "rxe9 1"\n')
        self.addCleanup(self.start, "sh", "-c", "rdma link delete rxe9; ip link delete spare0")
        subprocess.run("""ip link add spare0 type dummy; rdma link add rxe9 type rxe netdev spare0
                          ip address add 203.0.113.1/24 dev spare0""", shell=True, check=True)
        result = self.start(BUILD / "bin/dat_probe", BUILD / "lib/libdat2.so", "down",
                            DAT_OVERRIDE=conf, DAPL_SCM_NETDEV="spare0")
        self.assertEqual(result.stdout, "DAT_SUCCESS\n", result.stderr)
        self.assertIn("rxe9 port 1 is DOWN", result.stderr)


def enter_private_network() -> None:
    """Starts again on a loopback of our own, if allowed, where no other program's connect lands."""
    prefix = ["unshare", "-rn", "sh", "-c", 'PATH=$PATH:/sbin ip link set lo up && exec "$@"', "-"]
    if "Rdma" in sys.argv or "IN_PRIVATE_NETWORK" in os.environ:
        return
    if subprocess.run([*prefix, "true"], capture_output=True, check=False).returncode == 0:
        os.environ["IN_PRIVATE_NETWORK"] = "1"
        os.execvp(prefix[0], [*prefix, sys.executable, *sys.argv])


enter_private_network()
unittest.main(argv=[sys.argv[0], *sys.argv[3:]], verbosity=2)
