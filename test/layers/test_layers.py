#!/usr/bin/env python3
"""An include that points the wrong way does not compile: test_layers.py SOURCE_DIR BUILD_DIR.

Each target's own compile command is asked which of the project's headers it can find.
"""

import json
import re
import shlex
import subprocess
import sys
import unittest
from pathlib import Path

ROOT, BUILD = (Path(folder).resolve() for folder in sys.argv[1:3])

# The layers by folder, and those that each may use beside itself and DAT's C headers.
C_API = "dat/include"
DEVICE = {"base", "status", "cm", "dapl/device"}
MAY_USE = {
    C_API: set(),
    "base": set(),
    "status": set(),
    "dat": {"base", "dat/conf"},
    "dat/conf": {"base"},
    "dat/cxx": set(),
    # It links to libdat2, which brings the C++ API's headers, and reports as the registry does.
    "dat/v1": {"base", "dat", "dat/conf", "dat/cxx"},
    "cm": {"base"},
    "cm/socket": {"base", "cm"},
    "cm/rdma": {"base", "cm", "cm/socket"},
    "dapl/device": DEVICE,
    "dapl/device/udp": DEVICE,
    "dapl/device/soft": DEVICE | {"dapl/device/udp", "cm/socket"},
    "dapl/device/verbs": DEVICE | {"dapl/device/udp", "cm/socket", "cm/rdma"},
    "dapl/device/open": DEVICE | {"cm/rdma", "dapl/device/udp", "dapl/device/soft",
                                  "dapl/device/verbs"},
    "dapl/core": DEVICE,
    "dapl/api": DEVICE | {"dapl/core"},
    # The command reads dat.conf with the registry's own code.
    "tools": {"dat/cxx", "dat/conf", "status"},
    "examples": {"dat/cxx"},
}


def layer_of(path):
    return max((name for name in MAY_USE if path.is_relative_to(name)), key=len, default=None)


def allowed(user, used):
    return used in MAY_USE[user] | {user, C_API}


def sources(*suffixes):
    folders = {name.split("/")[0] for name in MAY_USE} | {"test"}
    return sorted(path.relative_to(ROOT) for folder in folders
                  for path in (ROOT / folder).rglob("*") if path.suffix in suffixes)


def targets():
    """The folder of each of the product's targets, and its command less the input and output."""
    found = {}
    for entry in json.loads((BUILD / "compile_commands.json").read_text()):
        words = shlex.split(entry["command"])
        output = Path(entry["directory"], words[words.index("-o") + 1]).resolve()
        folder, target = str(output.relative_to(BUILD)).split("/CMakeFiles/")
        if layer_of(Path(folder)):
            language = "c" if entry["file"].endswith(".c") else "c++"
            found[target.split("/")[0]] = Path(folder), words[:words.index("-o")] + ["-x", language]
    return found


def preprocess(command, text, *options):
    return subprocess.run([*command, "-E", *options, "-"], input=text, text=True,
                          capture_output=True, cwd=BUILD)


def visible_headers(command):
    """Tries every tail of every header's path, and asks where those that are found lead."""
    spellings = {"/".join(header.parts[start:]) for header in sources(".h", ".hpp")
                 for start in range(len(header.parts))}
    probe = "".join(f'#if __has_include(<{name}>)\n"{name}"\n#endif\n' for name in spellings)
    result = preprocess(command, probe, "-P", "-v")
    assert result.returncode == 0, result.stderr
    path = result.stderr.split("#include <...> search starts here:")[1].split("End of search")[0]
    files = {Path(BUILD, folder.strip(), name).resolve() for folder in path.strip().splitlines()
             for name in re.findall(r'"(.*)"', result.stdout)}
    return {file.relative_to(ROOT) for file in files
            if file.is_file() and file.is_relative_to(ROOT) and not file.is_relative_to(BUILD)}


class Layers(unittest.TestCase):
    def test_no_target_can_find_a_header_that_it_may_not_use(self):
        for name, (folder, command) in targets().items():
            with self.subTest(name):
                user = layer_of(folder)
                self.assertEqual([], [str(header) for header in sorted(visible_headers(command))
                                      if not allowed(user, layer_of(header))])

    def test_a_layer_finds_those_below_it_and_fails_on_those_above(self):
        _, command = targets()["device.dir"]
        self.assertIn(Path("cm/manager.hpp"), visible_headers(command))
        self.assertEqual(preprocess(command, '#include "base/assert.hpp"\n').returncode, 0)
        self.assertTrue((ROOT / "dapl/core/evd.hpp").exists())
        result = preprocess(command, '#include "core/evd.hpp"\n')
        self.assertNotEqual(result.returncode, 0)
        self.assertIn("core/evd.hpp", result.stderr)

    def test_no_include_goes_round_the_include_path(self):
        """The compiler also looks beside the including file, whatever the path says."""
        wrong = []
        for source in sources(".c", ".h", ".cpp", ".hpp"):
            text = (ROOT / source).read_text()
            for name in map(Path, re.findall(r'^\s*#\s*include\s*["<](.*?)[">]', text, re.M)):
                beside = source.parent / name
                crosses = (layer_of(source) and (ROOT / beside).is_file()
                           and not allowed(layer_of(source), layer_of(beside)))
                if crosses or name.is_absolute() or ".." in name.parts:
                    wrong.append(f"{source}: {name}")
        self.assertEqual(wrong, [])


unittest.main(argv=sys.argv[:1], verbosity=2)
