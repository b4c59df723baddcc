#!/usr/bin/python3
"""Every extension call has a true man page: test_pages.py SOURCE_FOLDER MAN_FOLDER CC."""

import functools
import re
import subprocess
import sys
import unittest
from pathlib import Path

ROOT, MAN, CC = Path(sys.argv[1]), Path(sys.argv[2]), sys.argv[3]
INCLUDE = ROOT / "dat/include"


def calls():
    """Those of dapple/*.h, and the IB extensions but for the collectives, which Dapple lacks."""
    names = set()
    for header in [*INCLUDE.glob("dapple/*.h"), INCLUDE / "dat2/dat_ib_extensions.h"]:
        text = re.sub(r"/\*.*?\*/", "", header.read_text(), flags=re.S)
        names |= set(re.findall(r"\b(dapple_\w+|dat_ib_\w+|dat_strerror_\w+)\(", text))
        names |= set(re.findall(r"#define (dapple_\w+|dat_ib_\w+)", text))
    return {name for name in names if not name.startswith("dat_ib_collective_")}


@functools.cache
def render(page):
    """As man shows it. groff gives its warnings on stderr."""
    if link := re.fullmatch(r"\.so (.*)\n", page.read_text()):
        return render(MAN / link[1])
    result = subprocess.run(["groff", "-man", "-ww", "-Kutf8", "-Tutf8", "-P-cbou", page],
                            capture_output=True, text=True, check=True)
    assert result.stderr == "", result.stderr
    return result.stdout


def section(name, title):
    text = render(MAN / f"man3/{name}.3")
    return re.search(rf"^{title}\n(.*?)^\S", text, re.S | re.M)[1]


class Pages(unittest.TestCase):
    def test_each_call_has_a_page_and_each_page_a_call(self):
        self.assertLessEqual({"dapple_inject", "dat_ib_post_recv_ud"}, calls())
        self.assertEqual({page.stem for page in MAN.glob("man3/*")}, calls(),
                         "add or remove the entry in docs/extensions.md")

    def test_pages_name_their_calls_and_keep_no_markdown(self):
        for name in calls():
            with self.subTest(name):
                self.assertRegex(section(name, "NAME"), rf"\b{name}\b")
                self.assertGreater(len(section(name, "DESCRIPTION").split()), 10)
                self.assertNotRegex(render(MAN / f"man3/{name}.3"), r"`|\]\(|\|--|##")

    def test_each_synopsis_compiles_against_its_header(self):
        for synopsis in {section(name, "SYNOPSIS") for name in calls()}:
            source = re.findall(r"#include <.*>", synopsis)
            for result, name, parameters in re.findall(r"(\w+\*?) (\w+)\(([^;]*)\);", synopsis):
                arguments = ", ".join(re.findall(r"(\w+)(?:\[\w*\])?(?:,|$)", parameters))
                # A function must have just this type. A macro must take these arguments.
                source += [f"#ifndef {name}", f"{result} {name}({parameters});", "#endif",
                           f"{result} use_{name}({parameters}) {{ return {name}({arguments}); }}"]
            with self.subTest(synopsis):
                subprocess.run([CC, "-fsyntax-only", "-Wall", "-Werror", "-I", INCLUDE, "-xc", "-"],
                               input="\n".join(source), text=True, check=True)
        for name in calls():
            self.assertIn(f" {name}(", section(name, "SYNOPSIS"))

    def test_tables_and_references_survive(self):
        text = " ".join(render(MAN / "man3/dapple_ud_import_address.3").split())
        self.assertIn("Offset: 124 Size: 4 Content: CRC", text)
        self.assertIn("dat_ib_ud_ah_free(3)", section("dapple_ud_import_address", "SEE ALSO"))

    def test_the_written_pages_format_cleanly(self):
        for page in ROOT / "tools/dapple.1", *(ROOT / "docs/man").iterdir():
            self.assertIn("SEE ALSO", render(page))


unittest.main(argv=sys.argv[:1], verbosity=2)
