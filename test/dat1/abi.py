#!/usr/bin/python3
"""Holds DAT 1.2 headers and a libdat to the facts in abi.txt: abi.py INCLUDE_FOLDER LIBDAT CC.

The same command checks the table itself, given OFA DAPL 1.2's headers and library.
"""

import platform
import re
import subprocess
import sys
import tempfile
import unittest
from pathlib import Path

INCLUDE, LIBRARY, CC = sys.argv[1:4]
PRELUDE = "".join(f"#include <{name}.h>\n"
                  for name in ("netinet/in", "stddef", "stdio", "dat/udat", "dat/dat_registry"))
TABLE = re.sub(r"\n +", " ", Path(__file__).with_name("abi.txt").read_text()).splitlines()


def rows(kind):
    """The words after the first, of each row that begins with `kind`."""
    found = [line.split()[1:] for line in TABLE if line.startswith(kind + " ")]
    assert found, kind
    return found


def pairs(words):
    return [word.split("=") for word in words]


def run(*command, text=None):
    return subprocess.run(command, input=text, stdout=subprocess.PIPE, text=True, check=True).stdout


def cc(source, *flags):
    return run(CC, "-std=gnu11", "-w", "-I", INCLUDE, *flags, "-x", "c", "-", text=PRELUDE + source)


def read_headers():
    """Gives the preprocessed code of dat/*.h, and the names of its macros."""
    code, macros, inside = [], set(), False
    for line in cc("", "-E", "-dD").splitlines():
        if marker := re.match(r'# \d+ "(.*)"', line):
            inside = marker[1].startswith(INCLUDE)
        elif inside and (macro := re.match(r"#define (\w+)", line)):
            macros.add(macro[1])
        elif inside and not line.startswith("#"):
            code.append(line)
    return " ".join(" ".join(code).split()), macros


CODE, MACROS = read_headers()
CALLS = {name: " ".join(types) for name, *types in rows("call")}


class Abi(unittest.TestCase):
    maxDiff = None

    def assert_values(self, facts):
        """Each fact is a C expression and its value."""
        prints = "".join(f'printf("%llu\\n", (unsigned long long)({e}));\n' for e, _ in facts)
        with tempfile.TemporaryDirectory() as folder:
            cc(f"int main(void) {{ {prints} }}", "-o", folder + "/values")
            values = run(folder + "/values").split()
        self.assertEqual([(e, int(value, 0) % 2**64) for e, value in facts],
                         [(e, int(value)) for (e, _), value in zip(facts, values)])

    def test_files(self):
        self.assertEqual(sorted(path.name for path in Path(INCLUDE, "dat").glob("*.h")),
                         rows("files")[0])

    def test_enumerators(self):
        facts, names = [], []
        for name, *items in rows("enum"):
            facts.append((f"sizeof({name})", "4"))
            value = -1
            for item, *given in pairs(items):
                value = int(given[0], 0) if given else value + 1
                facts.append((item, str(value)))
                names.append(item)
        self.assert_values(facts)
        bodies = ",".join(re.findall(r"enum \w+ ?\{([^}]*)\}", CODE))
        self.assertCountEqual(re.findall(r"DAT_\w+", bodies), names)

    def test_macros(self):
        constants = pairs(word for row in rows("constants") for word in row)
        self.assert_values(constants)
        named = {name.partition("(")[0] for name, _ in constants} | set(rows("macros")[0])
        # Include guards, and a macro that the C library has too, may differ.
        self.assertEqual({name for name in MACROS if not re.search("_H_?$|^UINT64_C$", name)},
                         named)

    @unittest.skipUnless(platform.machine() == "x86_64", "the table has the layouts of x86-64")
    def test_layouts(self):
        facts = [(f"sizeof({name})", size) for name, size in pairs(rows("sizes")[0])]
        for name, size, *members in rows("struct"):
            facts.append((f"sizeof({name})", size))
            for member, place in pairs(members):
                offset, length = place.split("+")
                facts += [(f"offsetof({name}, {member})", offset),
                          (f"sizeof((({name}*)0)->{member})", length)]
        self.assert_values(facts)
        bodies = re.findall(r"(?:struct|union) \w+ ?\{([^}]*)\}", CODE)
        self.assertCountEqual([body.count(";") for body in bodies],
                              [len(row) - 2 for row in rows("struct")])

    def test_prototypes(self):
        self.assertCountEqual(re.findall(r"DAT_RETURN (dat_\w+) ?\(", CODE), CALLS)
        # C11 accepts a repeated declaration only if its type is the same.
        source = [f"DAT_RETURN {name}({types});" for name, types in CALLS.items()]
        source += [f"typedef typeof(&{name}) {name.upper()}_FUNC;" for name in CALLS
                   if not re.search("registry|strerror", name)]
        cc("\n".join(source), "-fsyntax-only")

    def test_symbols(self):
        exports = {" ".join(line.split()[1:])
                   for line in run("nm", "-D", "--defined-only", LIBRARY).splitlines()}
        functions = {f"T {name}@@DAT_1.2" for name in [*CALLS, *rows("undeclared")[0]]}
        self.assertEqual(len(functions), 73)
        self.assertEqual(exports - {"A DAT_1.2"}, functions)
        self.assertIn("soname: [libdat.so.1]", run("readelf", "-d", LIBRARY))


unittest.main(argv=sys.argv[:1], verbosity=2)
