#!/usr/bin/python3
"""Which dat.conf entries serve DAT 1.2 programs, and what the command says of them.

entries.py BUILD_FOLDER CC
"""

import json
import os
import subprocess
import sys
import tempfile
import unittest
from pathlib import Path

BUILD, CC = Path(sys.argv[1]), sys.argv[2]
PROBE, DAPPLE = BUILD / "bin/dat1_probe", BUILD / "bin/dapple"
SOFT = "soft 1 netdev=127.0.0.1"
OPENS, UNKNOWN = "127.0.0.1", "DAT_NAME_NOT_REGISTERED"

# Opens a name through both libraries at once, and says whether each open succeeded.
BOTH = """
import ctypes as c, sys
for library, version in ("libdat.so.1", (1, 2)), ("libdat2.so.2", (2, 0)):
    evd, ia = c.c_void_p(), c.c_void_p()
    dat = c.CDLL(f"{sys.argv[1]}/lib/{library}")
    print(dat.dat_ia_openv(b"same", 8, c.byref(evd), c.byref(ia), *version, 0) == 0)
"""


def line(name, api="u1.2", library="libdaplcma.so.1", device=SOFT, default="default"):
    return f'{name} {api} nonthreadsafe {default} {library} dapl.1.2 "{device}" ""\n'


def ours(name, api="u2.0", **fields):
    return line(name, api, "libdapple.so.2", **fields)


class Entries(unittest.TestCase):
    def setUp(self):
        self.conf = Path(self.enterContext(tempfile.TemporaryDirectory()), "dat.conf")

    def execute(self, *command, **variables):
        clean = {k: v for k, v in os.environ.items() if not k.startswith(("DAT_", "DAPL_", "LD_"))}
        environment = {**clean, "DAT_OVERRIDE": str(self.conf), "DAPL_SCM_NETDEV": "lo",
                       **variables}
        return subprocess.run(command, env=environment, capture_output=True, text=True, timeout=120,
                              check=False)

    def listed(self, *prefix):
        return self.execute(*prefix, PROBE).stdout.splitlines()

    def opens(self, *names, minor="2", prefix=(), **variables):
        result = self.execute(*prefix, PROBE, minor, *names, **variables)
        self.assertEqual((result.stdout.split(), result.stderr), ([OPENS] * len(names), ""))

    def fails(self, name, code, *words, minor="2", **variables):
        result = self.execute(PROBE, minor, name, **variables)
        self.assertEqual(result.stdout.split(), [code])
        self.assertEqual(len(result.stderr.splitlines()), 1, result.stderr)
        for word in words:
            self.assertIn(word, result.stderr)

    def command(self, *words, **variables):
        return json.loads(self.execute(DAPPLE, *words, "--json", **variables).stdout)

    def write_mixed(self):
        self.conf.write_text(
            ours("new") + line("cma") + line("older", "u1.1")
            + line("scm", library="/usr/lib64/libdaplscm.so.1.0.2")
            + line("ipath", library="libdaplscm.so.2") + ours("own", "u1.2")
            + line("vendor", library="libvendor.so.1") + line("off", default="nondefault")
            + line("stock2", "u2.0", "libdaploscm.so.2") + line("cma", "u1.1"))

    def test_what_is_listed_is_what_opens(self):
        self.write_mixed()
        names = ["cma 1.2", "older 1.1", "scm 1.2", "ipath 1.2", "own 1.2", "new 1.2"]
        self.assertEqual(self.listed(), names)
        for minor in "12":
            self.opens(*[name.split()[0] for name in names], "dapple-soft", minor=minor)
        self.fails("vendor", UNKNOWN, "dat.conf:7", "libvendor.so.1", "libdapple.so.2")
        self.fails("off", UNKNOWN, "dat.conf:8", "nondefault")
        self.fails("stock2", "DAT_MAJOR_NOT_FOUND", "dat.conf:9", "DAT 2.0", "asks for 1.2")
        self.fails("absent", UNKNOWN, "no such adapter")
        self.fails("cma", "DAT_MINOR_NOT_FOUND", "1.3", minor="3")

    def test_built_in_names_are_listed_when_no_entry_serves(self):
        self.conf.write_text(line("stock2", "u2.0", "libdaploscm.so.2"))
        self.assertEqual(self.listed()[:2], ["dapple 1.2", "dapple-soft 1.2"])
        self.opens("dapple-soft")

    def test_a_malformed_line_is_named(self):
        self.conf.write_text(line("cut")[:-5] + "\n" + line("whole"))
        self.fails("cut", UNKNOWN, "dat.conf:1", "quote")
        self.opens("whole")

    def test_each_version_gets_its_own_entry_in_one_process(self):
        for old, new, expected in (SOFT, "qib7 1", "True False"), ("qib7 1", SOFT, "False True"):
            self.conf.write_text(ours("same", device=new) + line("same", device=old))
            self.assertEqual(self.execute(sys.executable, "-c", BOTH, BUILD).stdout.split(),
                             expected.split())

    def test_dapple_run_serves_names_that_lead_nowhere(self):
        self.conf.write_text(line("OpenIB-cma", device="ib7 0")
                             + line("stock2", "u2.0", "libdaploscm.so.2", "qib7 1"))
        self.assertIn("ib7", self.execute(PROBE, "2", "OpenIB-cma").stderr)
        names = "OpenIB-cma", "stock2", "unknown"
        self.opens(*names, prefix=(DAPPLE, "run", "--"), DAPL_FALLBACK_DEVICE=SOFT)
        self.opens(*names, prefix=(DAPPLE, "run", "--device", SOFT, "--"))
        self.assertEqual(self.listed(DAPPLE, "run", "--"), ["OpenIB-cma 1.2", "stock2 1.2"])

    def test_stocks_libdat2_is_passed_over_or_else_named(self):
        stock = subprocess.check_output([CC, "-print-file-name=libdat2.so.2"], text=True).strip()
        if not os.path.isabs(stock):
            self.skipTest("libdapl2 is not installed")
        self.conf.write_text(ours("new"))
        self.opens("new", LD_LIBRARY_PATH=os.path.dirname(stock))
        self.fails("new", "DAT_MAJOR_NOT_FOUND", stock, LD_PRELOAD=stock)

    def test_info_opens_entries_of_both_versions(self):
        self.write_mixed()
        found = {entry["line"]: entry for entry in self.command("info")["adapters"]}
        self.assertEqual([(found[n]["api"], found[n]["opens"]) for n in (1, 2, 3, 7, 10)],
                         [("2.0", True), ("1.2", True), ("1.1", True), ("1.2", False),
                          ("1.1", False)])
        self.assertIn("libvendor.so.1", found[7]["error"])
        self.assertIn("line 2 has the same name", found[10]["error"])
        self.assertIn("DAT 1.2", self.execute(DAPPLE, "info", "scm").stdout)

    def test_conf_moves_stocks_entries_and_keeps_their_version(self):
        self.write_mixed()
        text = self.execute(DAPPLE, "conf").stdout
        self.assertIn("\n" + ours("cma", "u1.2"), text)
        self.assertIn('\n# vendor u1.2 nonthreadsafe default libvendor.so.1 dapl.1.2 "', text)
        self.conf.write_text(text)
        self.opens("cma", "older", "scm", "ipath", "own", "new", "stock2")

    def test_doctor_checks_libdat_only_if_an_entry_needs_it(self):
        def findings(**variables):
            return [(each["verdict"], each["detail"])
                    for each in self.command("doctor", **variables)["findings"]
                    if each["check"] == "libdat"]

        self.conf.write_text(ours("new"))
        self.assertEqual(findings(), [])
        self.conf.write_text(line("cma"))
        self.assertEqual([verdict for verdict, _ in findings()], ["warning"])
        self.conf.write_text(line("cma") + line("vendor", library="libvendor.so.1"))
        library, vendor = findings(LD_LIBRARY_PATH=str(BUILD / "lib"))
        self.assertEqual(library, ("ok", f"DAT 1.2 programs load Dapple's "
                                         f"{(BUILD / 'lib/libdat.so.1').resolve()}"))
        self.assertEqual(vendor[0], "warning")
        self.assertIn("dat.conf:2", vendor[1])


unittest.main(argv=sys.argv[:1], verbosity=2)
