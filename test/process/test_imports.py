#!/usr/bin/python3
"""Holds what our binaries need of the process to the reviewed lists in imports/.

test_imports.py BUILD_FOLDER
"""

import re
import subprocess
import sys
import unittest
from pathlib import Path

BUILD = Path(sys.argv[1])
LISTS = Path(__file__).resolve().parent / "imports"
LIBRARIES = {"libdat2": "libdat2.so.2", "libdapple": "libdapple.so.2", "libdat": "libdat.so.1"}
# glibc's parts, and the unwinder, which has to be the one that pthread_cancel uses.
SYSTEM = re.compile(r"libc\.so\.6|libm\.so\.6|ld-linux.*|libgcc_s\.so\.1")


def tool(*command: object) -> str:
    return subprocess.check_output([str(word) for word in command], text=True)


def needed_beyond_system(path: Path) -> list[str]:
    names = re.findall(r"\(NEEDED\).*\[(.*)\]", tool("readelf", "-d", path))
    return [name for name in names if not SYSTEM.fullmatch(name)]


def symbols(library: str, which: str) -> set[str]:
    names = tool("nm", "-Dj", which, BUILD / "lib" / LIBRARIES[library]).split()
    return {name.partition("@")[0] for name in names}


def reviewed(*lists: str) -> set[str]:
    text = "".join((LISTS / f"{name}.txt").read_text() for name in lists)
    return set(re.sub(r"#.*", "", text).split())


def unfortified(name: str) -> str:
    return re.sub(r"^__(\w+)_(chk|2)$", r"\1", name)


class Imports(unittest.TestCase):
    def test_needed_libraries(self) -> None:
        for path in "lib/libdat2.so.2", "lib/libdapple.so.2":
            self.assertEqual(needed_beyond_system(BUILD / path), [])
        for path in "lib/libdat.so.1", "bin/dapple":
            self.assertEqual(needed_beyond_system(BUILD / path), ["libdat2.so.2"])

    def test_imports_have_been_reviewed(self) -> None:
        for library in LIBRARIES:
            with self.subTest(library):
                imports = {unfortified(name) for name in symbols(library, "--undefined-only")}
                self.assertIn("malloc", imports)
                self.assertEqual(sorted(imports - reviewed("runtime", library)), [],
                                 f"check these against the rules in {LISTS}/runtime.txt")

    def test_no_part_of_the_private_runtime_is_exported(self) -> None:
        for library in LIBRARIES:
            exports = symbols(library, "--defined-only")
            self.assertEqual([name for name in exports if not re.match("dat|dapl|DAT_", name)], [])


unittest.main(argv=sys.argv[:1], verbosity=2)
