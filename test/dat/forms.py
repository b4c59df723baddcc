#!/usr/bin/python3
"""Opens the real providers through dat.conf files in the forms that users have.

forms.py DAT_PROBE LIBRARY_FOLDER SHIPPED_DAT_CONF CC
"""

import os
import shutil
import subprocess
import sys
import tempfile
import unittest
from pathlib import Path

PROBE, LIB, SHIPPED, CC = sys.argv[1:5]
OK = "DAT_SUCCESS"
UNKNOWN = "DAT_PROVIDER_NOT_FOUND DAT_NAME_NOT_REGISTERED"


def line(name, library="libdapple.so.2", device="soft 1 netdev=lo", key="u2.0 nonthreadsafe"):
    return f'{name} {key} default {library} dapl.2.0 "{device}" ""\n'


class Forms(unittest.TestCase):
    def setUp(self):
        self.folder = Path(self.enterContext(tempfile.TemporaryDirectory()))
        self.conf = self.folder / "dat.conf"

    def probe(self, *names, library=LIB + "/libdat2.so", prefix=(), **variables):
        clean = {k: v for k, v in os.environ.items() if not k.startswith(("DAT_", "DAPL_", "LD_"))}
        environment = {**clean, "DAT_OVERRIDE": str(self.conf), **variables}
        result = subprocess.run([*prefix, PROBE, library, *names], env=environment, check=True,
                                capture_output=True, text=True, timeout=60)
        return result.stdout.splitlines(), result.stderr.splitlines()

    def opens(self, *names, **options):
        self.assertEqual(self.probe(*names, **options), ([OK] * len(names), []))

    def fails(self, name, *words, **options):
        output, errors = self.probe(name, **options)
        self.assertEqual((len(output), len(errors)), (1, 1), (output, errors))
        self.assertNotEqual(output, [OK])
        for word in words:
            self.assertIn(word, errors[0])
        return output[0]

    def stock(self, name):
        path = subprocess.check_output([CC, "-print-file-name=" + name], text=True).strip()
        if not os.path.isabs(path):
            self.skipTest("libdapl2 is not installed")
        return path

    def test_good_lines_open_among_bad_ones(self):
        self.conf.write_text(
            line("old", "libdaplcma.so.1", key="u1.2 nonthreadsafe")
            + line("cut")[:-5] + "\n"
            + line("gone", device="qib7 1")
            + line("unloadable", "libmissing.so.2")
            + line("safe", key="u2.0 threadsafe")
            + "\t" + line("padded", device=" soft  1 netdev=lo ")[:-1] + "  # why\n"
            + line("portless", device="soft netdev=lo")
            + line("short")[:-4]
        )
        self.opens("safe", "padded", "portless", "short")
        self.assertIn("DAT_MAJOR_NOT_FOUND", self.fails("old", "dat.conf:1", "1.2"))
        self.assertEqual(self.fails("cut", "dat.conf:2", "quote"), UNKNOWN)
        self.assertEqual(self.fails("unloadable", "libmissing.so.2: cannot open shared"), UNKNOWN)
        self.fails("gone", "qib7")

    def test_windows_file(self):
        text = "\ufeff" + line("one") + "\n" + line("two", key="U2.0 NonThreadSafe")
        for encoding in "utf-8", "utf-16-le":
            self.conf.write_bytes(text.replace("\n", "\r\n").encode(encoding))
            self.opens("one", "two")

    def test_library_paths(self):
        (self.folder / "my libs").symlink_to(LIB)
        self.conf.write_text(line("slashes", LIB + "//libdapple.so.2")
                             + line("spaces", f'"{self.folder}/my libs/libdapple.so.2"'))
        self.opens("slashes", "spaces")

    def test_blank_device(self):
        self.conf.write_text(line("blank", device=""))
        self.opens("blank")

    def test_dapple_stands_in_for_an_absent_stock_library(self):
        names = ["libdaploscm", "libdaplofa", "libdaploucm"]
        self.conf.write_text("".join(line(name, f"{self.folder}/{name}.so.2") for name in names)
                             + line("bare", "libdaplomcm.so.2"))
        self.opens(*names, "bare")

    def test_a_damaged_stock_library_is_reported(self):
        (self.folder / "libdaplomcm.so.2").write_text("not a library")
        self.conf.write_text(line("path", f"{self.folder}/libdaplomcm.so.2")
                             + line("bare", "libdaplomcm.so.2"))
        self.fails("path", "too short")
        self.fails("bare", "too short", LD_LIBRARY_PATH=str(self.folder))

    def test_stock_providers_load_and_register(self):
        for name in "libdaploscm.so.2", "libdaploucm.so.2":
            self.conf.write_text(line("stock", self.stock(name), "qib7 1"))
            errors = "\n".join(self.probe("stock", "stock", DAT_DBG_TYPE="0x11")[1])
            self.assertEqual(errors.count("dat_registry_add_provider stock"), 2, errors)
            self.assertEqual(errors.count("cannot open stock: its provider returned"), 2, errors)

    def test_stock_providers_stay_mapped_for_their_threads(self):
        library = self.stock("libdaploscm.so.2")
        self.conf.write_text(line("stock", library, "qib7 1"))
        trace = self.probe("stock", "stock", LD_DEBUG="files")[1]
        self.assertEqual(sum("calling init: " + library in entry for entry in trace), 1)

    def test_stock_registry_loads_dapple(self):
        self.conf.write_text(line("ours", LIB + "/libdapple.so.2"))
        self.opens("ours", "ours", library=self.stock("libdat2.so.2"))

    def test_dat_1_is_refused(self):
        self.conf.write_text(line("old", LIB + "/libdapple.so.2", key="u1.2 nonthreadsafe"))
        for library in LIB + "/libdat2.so", self.stock("libdat2.so.2"):
            output, errors = self.probe("old", library=library, PROBE_DAT_1="1")
            self.assertEqual(output, ["DAT_PROVIDER_NOT_FOUND DAT_MAJOR_NOT_FOUND"])
            self.assertEqual(len(errors), 1, errors)
            self.assertIn("DAT 1.2", errors[0])

    def test_a_search_says_one_line_under_either_registry(self):
        dead = [f"dead{number}" for number in range(5)]
        ours = LIB + "/libdapple.so.2"
        self.conf.write_text("".join(line(name, ours, "qib7 1") for name in dead)
                             + line("alive", ours))
        for library in LIB + "/libdat2.so", self.stock("libdat2.so.2"):
            options = {"library": library, "PROBE_KEEP_LOADED": "1"}
            output, errors = self.probe(*dead, "alive", **options)
            self.assertEqual((output[-1], len(errors)), (OK, 1), errors)
            errors = self.probe(*dead, **options)[1]
            self.assertEqual([name in said for name, said in zip(dead, errors)], [True] * 5)

    def test_repeated_load_and_unload(self):
        self.conf.write_text(line("again"))
        self.opens(*["again"] * 30)

    def test_built_in_adapters(self):
        self.conf.write_text(line("mine"))
        self.opens("dapple", "dapple-soft")
        self.assertEqual(self.probe(), (["mine"], []))
        self.conf.write_text(line("dapple-soft", device="qib7 1"))
        self.fails("dapple-soft", "qib7")

    def test_forced_device(self):
        self.conf.write_text(line("defined", "libmissing.so.2"))
        self.opens("defined", "ofa-v2-ib0", DAPL_DEVICE="soft 1 netdev=lo")
        self.fails("dapple-soft", "qib7", DAPL_DEVICE="qib7 1")

    def test_fallback_device(self):
        self.conf.write_text(line("mine", device="qib7 1")
                             + line("dead", "libdaploscm.so.2", "qib7 1")
                             + line("alive", "libdaploscm.so.2"))
        self.opens("unknown", "dead", DAPL_FALLBACK_DEVICE="soft 1 netdev=lo")
        self.opens("alive", "dapple-soft", DAPL_FALLBACK_DEVICE="qib8 1")
        self.fails("mine", "qib7", DAPL_FALLBACK_DEVICE="soft 1 netdev=lo")

    def test_shipped_file(self):
        self.conf = SHIPPED
        names, errors = self.probe()
        self.assertEqual((names[:2], errors), (["dapple", "dapple-soft"], []))
        self.opens(*names)

    def test_search_order(self):
        if subprocess.run(["unshare", "-rm", "true"], capture_output=True, check=False).returncode:
            self.skipTest("mount namespaces are not allowed here")
        etc, prefix = self.folder / "system", self.folder / "prefix"
        etc.mkdir()
        (prefix / "lib").mkdir(parents=True)
        for name in "libdat2.so.2", "libdapple.so.2":
            shutil.copy(f"{LIB}/{name}", prefix / "lib")
        options = {
            "library": prefix / "lib/libdat2.so.2",
            "prefix": ["unshare", "-rm", "sh", "-c", 'mount --bind "$0" /etc && exec "$@"', etc],
            "DAT_OVERRIDE": "",
        }
        self.assertEqual(self.probe(**options)[0][:2], ["dapple", "dapple-soft"])
        self.fails("other", "no dat.conf", "dapple-soft", **options)
        for folder in prefix / "etc", etc / "dat", etc / "ofed", etc / "rdma", etc:
            folder.mkdir(exist_ok=True)
            (folder / "dat.conf").write_text(line(folder.name))
            self.assertEqual(self.probe(**options), ([folder.name], []))
            self.opens(folder.name, **options)


unittest.main(argv=sys.argv[:1], verbosity=2)
