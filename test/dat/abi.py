#!/usr/bin/python3
"""Compares our headers and libdat2 with Debian's: abi.py INCLUDE_FOLDER LIBDAT2 CC.

Every list of names is read from Debian's headers and library, so that none can be missed.
"""

import ctypes
import os
import re
import subprocess
import sys
import tempfile
import unittest

INCLUDE, LIBRARY, CC = sys.argv[1:4]
STOCK_INCLUDE = "/usr/include/dat2"
PRELUDE = "".join(
    f"#include <{name}.h>\n"
    for name in ("stdint", "netinet/in", "dat2/udat", "dat2/dat_registry", "dat2/dat_ib_extensions")
)
# These do not compile with stock's headers. macros.c uses ours.
BROKEN_IN_STOCK = {"DAT_IA_FIELD_IA_MAX_DTO_PER_OP", "DAT_IA_HA_RELATED"} | {
    "dat_ib_" + name
    for name in "start_counter stop_counter collective_set_clock collective_read_clock "
    "collective_gatherv collective_alltoallv".split()
}


def run(*command, text=None):
    return subprocess.run(command, input=text, stdout=subprocess.PIPE, text=True, check=True).stdout


def cc(ours, source, *flags):
    include = ["-I", INCLUDE] if ours else []
    return run(CC, "-std=gnu11", "-w", *include, *flags, "-x", "c", "-", text=PRELUDE + source)


STOCK_LIBRARY = run(CC, "-print-file-name=libdat2.so.2").strip()
if not os.path.isdir(STOCK_INCLUDE) or not os.path.isabs(STOCK_LIBRARY):
    print("skipped: install libdapl-dev and libdapl2 to compare with them")
    sys.exit(1 if os.environ.get("CI") else 77)


def read_headers(ours):
    """Gives the preprocessed code of dat2/*.h, and its macros as name: (parameters, body)."""
    code, macros, inside = [], {}, False
    for line in cc(ours, "", "-E", "-dD").splitlines():
        if marker := re.match(r'# \d+ "(.*)"', line):
            inside = "/dat2/" in marker[1]
        elif inside and (macro := re.match(r"#define (\w+)(\([^)]*\))? ?(.*)", line)):
            macros[macro[1]] = (macro[2], macro[3].strip())
        elif inside and not line.startswith("#"):
            code.append(line)
    return " ".join(" ".join(code).split()), macros


CODE, MACROS = read_headers(ours=False)
NESTED = r"\{((?:[^{}]|\{[^{}]*\})*)\}"
CALLS = dict(re.findall(r"extern DAT_RETURN (dat_\w+) ?\(([^;]*)\) ?;", CODE))
TYPEDEFS = re.findall(r"typedef [^;]*;", re.sub(NESTED, "", CODE))


def typedef_name(declaration):
    return (re.search(r"\( ?\* ?(\w+)", declaration) or re.search(r"(\w+) ?;", declaration))[1]


def members(body):
    """Yields (path, declaration) for each member, and each member of a nested union."""
    for inner, outer, plain in re.findall(r"union ?\{([^}]*)\} ?(\w*) ?;|([^;{ ][^;{]*);", body):
        if plain:
            yield re.search(r"(\w+) ?(\[.*)?$", plain)[1], plain
        for path, declaration in members(inner):
            yield (f"{outer}.{path}" if outer else path), declaration


def structs():
    return re.findall(r"((?:struct|union) \w+) ?" + NESTED, CODE)


def exports(library):
    lines = run("nm", "-D", "--defined-only", library).splitlines()
    return {" ".join(line.split()[1:]) for line in lines}


class Headers(unittest.TestCase):
    maxDiff = None

    def assert_same(self, expressions, at_least):
        self.assertGreaterEqual(len(expressions), at_least)
        source = "int main(void) {\n"
        for e in expressions:
            source += f'printf(_Generic(({e}), char*: "%s\\n", default: "%llx\\n"), '
            source += f"_Generic(({e}), char*: ({e}), default: (unsigned long long)({e})));\n"
        values = []
        for ours in False, True:
            with tempfile.TemporaryDirectory() as folder:
                cc(ours, source + "}", "-o", folder + "/values")
                values.append(run(folder + "/values").splitlines())
        self.assertEqual(len(values[0]), len(expressions))
        self.assertEqual([row for row in zip(expressions, *values) if row[1] != row[2]], [])

    def test_file_names(self):
        self.assertLessEqual(set(os.listdir(STOCK_INCLUDE)), set(os.listdir(INCLUDE + "/dat2")))

    def test_enumerators(self):
        bodies = re.findall(r"enum \w+ ?\{([^}]*)\}", CODE)
        names = [item.split("=")[0].strip() for body in bodies for item in body.split(",")]
        self.assert_same([name for name in names if name], 500)

    def test_sizes_and_offsets(self):
        types = [typedef_name(t) for t in TYPEDEFS] + re.findall(r"(enum \w+) ?\{", CODE)
        types += [name for name, _ in structs()]
        facts = [f"{fact}({name})" for name in types for fact in ("sizeof", "_Alignof")]
        for name, body in structs():
            for path, _ in members(body):
                facts += [f"offsetof({name}, {path})", f"sizeof((({name}*)0)->{path})"]
        self.assert_same(facts, 1200)

    def test_types_of_members_typedefs_and_calls(self):
        # C11 accepts a repeated declaration only if its type is the same.
        source = TYPEDEFS + [f"DAT_RETURN {name}({types});" for name, types in CALLS.items()]
        for name, body in structs():
            for path, declaration in members(body):
                member = path.split(".")[-1]
                source.append(
                    f"void check{len(source)}(void) {{ typedef {declaration}; _Static_assert("
                    f"__builtin_types_compatible_p({member}, typeof((({name}*)0)->{path})), "
                    f'"{name} {path}"); }}'
                )
        cc(True, "\n".join(source), "-fsyntax-only")

    def test_macros_exist(self):
        self.assertEqual(set(MACROS) - set(read_headers(ours=True)[1]), set())

    def test_macro_constants(self):
        other = BROKEN_IN_STOCK | {"DAT_RMR_BIND_COMPLETION_STATUS", "DAT_OS_WAIT_PROXY_AGENT_NULL"}
        names = [
            name
            for name, (parameters, body) in MACROS.items()
            if not parameters and body and not body.islower() and name not in other
        ]
        names += [f"{m}(0x4abc1234)" for m in ("DAT_GET_TYPE", "DAT_GET_SUBTYPE", "DAT_IS_WARNING")]
        self.assert_same(names + [f"sizeof({name})" for name in names], 300)

    def test_macros_pass_the_same_arguments(self):
        uses = []
        for name, (parameters, body) in MACROS.items():
            if name in BROKEN_IN_STOCK or not re.search("_func|^dat_|^max_", body):
                continue
            count = parameters.count(",") + 1 if parameters else 0
            uses.append(name + (f"({', '.join(f'a{i}' for i in range(count))})" if count else ""))
        self.assertGreater(len(uses), 100)
        spelling = {"DAT_IB_OP": "", "__extension__": "", "DAT_NAME_PTR": "char", "DAT_HANDLE": ""}
        spelling["DAT_IB_COLLECTIVE_HANDLE"] = ""
        words = []
        for ours in False, True:
            texts = cc(ours, "".join(f"@ {use}\n" for use in uses), "-E", "-P").split("@")[1:]
            found = [[spelling.get(w, w) for w in re.findall(r"\w+", text)] for text in texts]
            words.append([[word for word in use if word] for use in found])
        self.assertEqual([row for row in zip(uses, *words) if row[1] != row[2]], [])


class Library(unittest.TestCase):
    maxDiff = None
    WORDS = 14  # enough machine words for the longest argument list

    @classmethod
    def setUpClass(cls):
        os.environ["DAT_OVERRIDE"] = os.devnull
        cls.stock, cls.ours = ctypes.CDLL(STOCK_LIBRARY), ctypes.CDLL(LIBRARY)

    def call(self, library, name, *words):
        words += (0,) * (self.WORDS - len(words))
        return getattr(library, name)(*map(ctypes.c_void_p, words)) & 0xFFFFFFFF

    def handle_calls(self):
        return [name for name, types in CALLS.items() if re.match(r" ?DAT_\w*HANDLE\b", types)]

    def test_exports(self):
        stock = exports(STOCK_LIBRARY)
        declared = {f"T {name}@@DAT_2.0" for name in CALLS}
        self.assertEqual(len(declared - stock), 10)
        self.assertEqual(exports(LIBRARY), stock | declared)
        self.assertIn("[libdat2.so.2]", run("readelf", "-d", LIBRARY))

    def test_null_and_unknown_handles(self):
        for name in self.handle_calls():
            code = self.call(self.ours, name, 0)
            self.assertEqual(code >> 16, 0x8005, name)
            self.assertEqual(self.call(self.ours, name, 77), code, name)
            if hasattr(self.stock, name):
                self.assertEqual(code, self.call(self.stock, name, 0), name)

    def strerror(self, library, code):
        major, minor = ctypes.c_char_p(), ctypes.c_char_p()
        result = library.dat_strerror(
            ctypes.c_uint32(code), ctypes.byref(major), ctypes.byref(minor))
        return result, major.value, minor.value

    def test_error_names(self):
        for code in [kind << 16 for kind in (*range(20), 0x3FFF, 0x8006)] + list(range(120)):
            ours, stock = self.strerror(self.ours, code), self.strerror(self.stock, code)
            if not ours[2].startswith(b"DAT_INVALID_STATE_SRQ_"):
                self.assertEqual(ours, stock)
        self.assertEqual(self.strerror(self.ours, 0x80160000), (0, b"DAT_PORT_IN_USE", b""))
        self.assertEqual(self.strerror(self.ours, 0x01230000), (0x60000, b"unknown error", b""))

    def test_each_call_reaches_its_slot_with_its_arguments(self):
        slots = [path for path, _ in members(dict(structs())["struct dat_provider"])]
        slot_type = ctypes.CFUNCTYPE(ctypes.c_uint32, *[ctypes.c_size_t] * self.WORDS)
        seen = []

        def make_slot(slot):
            def record(*words):
                seen.append((slot, words))
                if slot == "ia_open_func":
                    ctypes.c_void_p.from_address(words[3]).value = pointer
                return 0 if slot in ("ia_open_func", "ia_close_func") else 0x1234

            return slot_type(record)

        table = (slot_type * len(slots))(*map(make_slot, slots))
        provider_object = ctypes.c_void_p(ctypes.addressof(table))
        pointer = ctypes.addressof(provider_object)
        key = b"recorder".ljust(256, b"\0") + bytes((ctypes.c_uint32 * 3)(2, 0, 0))
        self.assertEqual(self.ours.dat_registry_add_provider(table, key), 0)
        evd, ia = ctypes.c_void_p(), ctypes.c_void_p()
        self.assertEqual(
            self.ours.dat_ia_openv(key, 8, ctypes.byref(evd), ctypes.byref(ia), 2, 0, 0), 0)
        names = set(self.handle_calls()) - {"dat_ia_close", "dat_extension_op"}
        self.assertGreater(len(names), 70)
        for name in names:
            types = [text.strip() for text in CALLS[name].split(",")]
            rest = [0x10000 + i for i in range(1, self.WORDS)]
            takes_ia = types[0] in ("DAT_IA_HANDLE", "DAT_HANDLE")
            handle = ia.value if takes_ia else pointer
            self.assertEqual(self.call(self.ours, name, handle, *rest), 0x1234, name)
            slot, words = seen.pop()
            self.assertEqual((slot, words[0]), (name[4:] + "_func", pointer))
            self.assertEqual([w & 0xFFFFFFFF for w in words[1:len(types)]], rest[:len(types) - 1])
            if not takes_ia:
                self.assertEqual(self.call(self.ours, name, ia.value) >> 16, 0x8005, name)
        self.assertEqual(self.call(self.ours, "dat_ia_close", ia.value), 0)
        self.assertEqual(self.ours.dat_registry_remove_provider(table, key), 0)


unittest.main(argv=sys.argv[:1])
