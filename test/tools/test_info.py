"""dapple info and dapple conf."""

from harness import BUILD, DAPPLE, FAULTY_DAT, SYSTEM_LIBRARIES, ToolTest, entry, main

ODD_NAME = b'a\\"b\\\\c #\x1b[31m\xff\xc3\xa9'


class Info(ToolTest):
    def test_describes_an_adapter(self) -> None:
        conf = self.conf("# a comment\n" + entry("mine", "soft 1 netdev=127.0.0.5"))
        (adapter,) = self.json("info", "mine", env=conf)["adapters"]
        expected = {"line": 2, "opens": True, "error": None, "device": "soft", "state": "ACTIVE"}
        self.assertEqual({key: adapter[key] for key in expected}, expected)
        self.assertEqual(adapter["address"], "127.0.0.5")
        self.assertLessEqual({"ud", "srq", "rmr", "allocator"}, set(adapter["features"]))

        text = self.dapple("info", env=conf).stdout
        for part in ("dapple-soft", "dat.conf:2", "127.0.0.5", str(adapter["mtu"]), "Dapple"):
            self.assertIn(part, text)
        self.assertRegex(text, r"GID +([0-9a-f]{4}:){7}")

    def test_says_why_each_entry_does_not_open(self) -> None:
        conf = self.conf(
            entry("device", "nosuch0 1")
            + entry("option", "soft 1 colour=red")
            + entry("library", "soft 1", "libnosuch.so.2")
            + entry("crash", "soft 1", FAULTY_DAT)
            + entry("hidden", "soft 1").replace(" default", " nondefault")
            + "short u2.0\n"
        )
        report = self.json("info", env=conf)
        errors = {adapter["name"]: adapter["error"] for adapter in report["adapters"]}
        text = self.dapple("info", env=conf).stdout
        causes = ("nosuch0", "colour=red", "libnosuch.so.2", "crashed", "nondefault")
        for name, cause in zip(("device", "option", "library", "crash", "hidden"), causes):
            self.assertIn(cause, errors[name])
            self.assertIn(errors[name], text)
            self.dapple("info", name, env=conf, status=1)
        self.assertEqual([bad["line"] for bad in report["bad_lines"]], [6])
        self.assertIn("dat.conf:6", text)

    def test_entries_that_fail_for_one_reason_share_a_line(self) -> None:
        absent = "".join(entry(f"absent{n}", f"nosuch{n} 1") for n in range(5))
        typos = entry("typo", "soft 1 colour=red") + entry("typo2", "soft 1 colour=red")
        conf = self.conf(absent + typos + entry("other", "soft 1 size=9") + entry("good", "soft 1"))
        working, failing = self.dapple("info", env=conf).stdout.split("These do not open:\n")
        self.assertIn("good (", working)
        first, second, third, hint = failing.splitlines()
        self.assertRegex(first, r'^  absent0, absent1, absent2 and 2 more: "DEVICE" is not')
        self.assertRegex(second, r"^  typo, typo2: .*colour=red")
        self.assertRegex(third, r"^  other \(.*dat.conf:8.*size=9")
        self.assertIn("dapple info NAME", hint)

    def test_gives_the_words_of_stocks_provider(self) -> None:
        self.need((SYSTEM_LIBRARIES / "libdaploscm.so.2").exists(), "stock's provider")
        conf = self.conf(entry("old", "nosuch0 1", "libdaploscm.so.2"))
        (adapter,) = self.json("info", "old", env=conf, status=1)["adapters"]
        self.assertRegex(adapter["error"], r"^(device nosuch0 not found|ibv_get_device_list)")
        self.assertIn("'dapple run'", self.dapple("info", "old", env=conf, status=1).stdout)

    def test_any_name_opens_under_dapple_run(self) -> None:
        for options in ((), ("-d", "soft")):
            report = self.json("run", *options, DAPPLE, "info", "nope")
            self.assertEqual([each["opens"] for each in report["adapters"]], [True])

    def test_unknown_name_and_unreadable_file(self) -> None:
        self.assertIn("no adapter 'nope'", self.dapple("info", "nope", status=1).stderr)
        report = self.json("info", env={"DAT_OVERRIDE": str(self.folder / "absent")})
        self.assertIn("No such file", report["dat_conf_error"])

    def test_any_bytes_in_a_name_stay_text(self) -> None:
        conf = self.conf(b'"' + ODD_NAME + b'"' + entry("", "soft 1").encode())
        adapter = self.json("info", env=conf)["adapters"][-1]
        self.assertEqual((adapter["name"], adapter["opens"]), ('a"b\\c #\x1b[31m\ufffdé', True))
        self.assertIn('a"b\\c #\\x1b[31m\\xffé', self.dapple("info", env=conf).stdout)


class Conf(ToolTest):
    def test_keeps_names_moves_stock_entries_and_puts_working_ones_first(self) -> None:
        old = self.conf(
            entry("dead", "nosuch0 1", "libdaploscm.so.2")
            + entry("moved", "soft 1", "libdaploscm.so.2")
            + entry('"two \\"words\\""', "soft 1 link=tcp")
        )
        text = self.dapple("conf", env={**old, "DAPL_DEVICE": "soft"}).stdout
        self.assertEqual(text.splitlines()[1] + "\n", entry("moved", "soft 1"))
        self.assertTrue(text.endswith("# " + entry("dead", "nosuch0 1")), text)
        entries = self.json("conf", env=old)["entries"]
        self.assertEqual((entries[-1]["name"], entries[-1]["works"]), ("dead", False))

        new = self.conf(text)
        report = self.json("info", env=new)
        self.assertEqual(report["bad_lines"], [])
        working = [each["name"] for each in report["adapters"] if each["opens"]]
        self.assertEqual(working[:4], ["moved", 'two "words"', "dapple", "dapple-soft"])

    def test_full_path_serves_stocks_registry(self) -> None:
        self.need((SYSTEM_LIBRARIES / "libdat2.so.2").exists(), "stock's libdat2")
        text = self.dapple("conf", "--full-path").stdout
        self.assertIn(str(BUILD / "lib/libdapple.so.2"), text)
        stock = {**self.conf(text), "LD_LIBRARY_PATH": str(SYSTEM_LIBRARIES)}
        self.assertTrue(self.json("info", "dapple-soft", env=stock)["adapters"][0]["opens"])

    def test_fails_when_nothing_works(self) -> None:
        result = self.dapple("conf", env={"DAPL_IB_SL": "high"}, status=1)
        self.assertIn("# Not working", result.stdout)
        self.assertIn("DAPL_IB_SL", result.stdout)


main()
