"""dapple status, looking at status_job.c."""

import json
import os
import re
import resource
import shutil
import signal
import subprocess
import time

from harness import BUILD, DEVICE, PATIENCE, ToolTest, entry, environment, fault, main

JOB = BUILD / "bin/status_job"
LINK = "tcp" if "link=tcp" in DEVICE else "shm" if DEVICE.startswith("soft") else "verbs"
NOBODY = 65534


class StatusTest(ToolTest):
    def start_job(self, name=b"dapple", program=JOB, env=None, before=None):
        """Waits until both of its adapters are open."""
        settings = {"DAPL_DEVICE": DEVICE, "DAPL_SCM_NETDEV": ""} | (env or {})
        self.job = subprocess.Popen([program, name], env=environment(settings), preexec_fn=before,
                                    stdin=subprocess.PIPE, stdout=subprocess.PIPE, bufsize=0)
        self.addCleanup(self.job.__exit__, None, None, None)
        self.addCleanup(self.job.kill)
        self.pid = str(self.job.pid)
        self.tell(".")

    def tell(self, letters):
        for letter in letters:
            self.job.stdin.write(letter.encode())
            answer = self.job.stdout.readline()
            self.assertTrue(answer, f"the job ended at '{letter}'")
        return answer.decode().strip()

    def stop_job(self):
        self.job.send_signal(signal.SIGSTOP)
        os.waitid(os.P_PID, self.job.pid, os.WSTOPPED | os.WNOWAIT)

    def process(self, **options):
        (process,) = self.json("status", "-i", "0.01", self.pid, **options)["processes"]
        return process

    def ends(self, **options):
        """The server's newest connection, and the client's."""
        return [adapter["connections"][-1] for adapter in self.process(**options)["adapters"]]

    def eventually(self, look, expected):
        deadline = time.monotonic() + PATIENCE / 4
        while (seen := look()) != expected and time.monotonic() < deadline:
            pass
        self.assertEqual(seen, expected)


class Figures(StatusTest):
    """These run on every device."""

    def test_a_connection_with_its_link_totals_and_queues(self):
        self.start_job()
        self.assertEqual(self.tell("l"), "0")
        self.tell("crrrrrstststw")
        process = self.process()
        self.assertEqual((process["pid"], process["command"], process["stopped"]),
                         (self.job.pid, "status_job", False))
        (server,), (client,) = (adapter["connections"] for adapter in process["adapters"])
        for adapter, end in zip(process["adapters"], (server, client)):
            self.assertEqual((adapter["name"], adapter["device"]), ("dapple", DEVICE.split()[0]))
            self.assertEqual(adapter["totals"]["connections_made"], 1)
            self.assertEqual((end["service"], end["state"], end["link"], end["peer"], end["error"]),
                             ("rc", "connected", LINK, adapter["address"], None))
        self.assertEqual(client["remote_qualifier"], server["local_qualifier"])
        self.assertEqual(client["totals"], {
            "sends": 3, "sent_bytes": 300, "receives": 0, "received_bytes": 0, "writes": 1,
            "written_bytes": 30, "reads": 1, "read_bytes": 20, "atomics": 0})
        self.assertEqual((server["totals"]["receives"], server["totals"]["received_bytes"]),
                         (3, 300))
        self.assertEqual((server["queues"]["receives"], client["queues"]["requests"]), (2, 0))
        self.assertEqual(set(client["rates"].values()), {0})
        kind = ("shm", "tcp", "verbs").index(LINK) + 1
        self.assertEqual(self.tell("l"), f"{kind} {client['why']}")
        self.assertIn({"shm": "this host", "tcp": "link=tcp", "verbs": "RDMA"}[LINK], client["why"])

    def test_sends_that_wait_for_a_receive(self):
        self.start_job()
        self.tell("css")

        def waiting():
            server, client = self.ends()
            return (client["queues"]["requests"], client["queues"]["sends_waiting"],
                    server["queues"]["peer_waiting"])

        # An adapter that retries by itself tells nobody, and iWARP's sender holds the sends back.
        self.eventually(waiting, {"rxe0 1": (2, None, None), "siw0 1": (2, 2, None)}.get(
            DEVICE, (2, 2, 1)))
        self.tell("rrtt")
        self.assertEqual([count or 0 for count in waiting()], [0, 0, 0])


class Status(StatusTest):
    def test_text(self):
        self.start_job()
        self.tell("crsts")
        self.eventually(lambda: self.ends()[1]["queues"]["sends_waiting"], 1)
        text = self.dapple("status").stdout
        self.assertIn(f"{self.pid} status_job\n", text)
        self.assertRegex(text, rf"#1 +127\.0\.0\.1:\d+ +connected +{LINK}( +0){{4}} +1 +1 +0 +-\n")
        for remark in (f"#1: {LINK}, because", "waiting for the peer to post", "peer is waiting"):
            self.assertIn(remark, text)

    def test_completions_that_nobody_has_taken(self):
        self.start_job()
        self.tell("crrss")
        self.eventually(lambda: [end["queues"]["receive_events"] for end in self.ends()], [2, 2])

    def test_rates_follow_the_totals(self):
        self.start_job()
        self.tell("cS")
        start = time.monotonic()
        lines = self.dapple("status", "--json", "--watch", "-c", "3", "-i", "0.1", self.pid).stdout
        elapsed = time.monotonic() - start
        reports = [json.loads(line)["processes"][0] for line in lines.splitlines()]
        self.assertEqual(len(reports), 3)
        before, after = (report["adapters"][1]["connections"][0] for report in reports[1:])
        sends = after["totals"]["sends"] - before["totals"]["sends"]
        self.assertLessEqual(sends / elapsed, after["rates"]["operations_out"])
        self.assertLessEqual(after["rates"]["operations_out"], sends / 0.1)
        self.eventually(lambda: self.ends()[0]["rates"]["bytes_in"] > 0, True)

    def test_a_stopped_process(self):
        self.start_job()
        self.tell("crrst")
        self.stop_job()
        process = self.process()
        self.assertTrue(process["stopped"])
        self.assertEqual([each["connections"][0]["link"] for each in process["adapters"]],
                         [LINK] * 2)
        self.need(process["current"], "a kernel that allows process_vm_readv")
        server, client = self.ends()
        self.assertEqual((client["totals"]["sends"], server["queues"]["receives"]), (1, 1))

    def test_where_reading_memory_is_forbidden_the_process_answers(self):
        self.start_job()
        self.tell("crrst")
        self.eventually(lambda: self.process(env=fault("yama"))["current"], True)
        self.assertEqual(self.ends(env=fault("yama"))[1]["totals"]["sends"], 1)
        self.tell("st")
        self.stop_job()
        process = self.process(env=fault("yama"))
        (client,) = process["adapters"][1]["connections"]
        self.assertEqual((process["current"], client["totals"]["sends"], client["rates"]),
                         (False, 1, None))
        self.assertIn("figures are old", self.dapple("status", self.pid, env=fault("yama")).stdout)

    def test_errors_outlive_their_endpoints(self):
        self.start_job()
        self.tell("nchsb")
        server = self.ends()[0]
        self.assertEqual(server["state"], "failed")
        self.assertRegex(server["error"], "^the connection broke: .*receive")
        self.tell("f")
        first, second = self.process()["adapters"]
        self.assertEqual((first["connections"], first["totals"]["connections_broken"]), ([], 1))
        self.assertEqual(first["last_error"], f"127.0.0.1: {server['error']}")
        self.assertEqual(second["totals"]["connects_failed"], 1)
        self.tell("x")
        self.assertEqual(len(self.process()["adapters"]), 1)

    def test_drops(self):
        self.start_job()
        self.tell("u")
        self.eventually(lambda: self.ends()[0]["drops"], {
            "no_receive": 2, "too_long": 0, "buffer_full": 0, "wrong_key": 0, "send_error": 0})
        sender = self.ends()[1]
        self.assertEqual((sender["service"], sender["totals"]["sent_bytes"]), ("ud", 200))
        self.assertIn("dropped 2 with no receive", self.dapple("status", self.pid).stdout)

    def test_prometheus_and_any_bytes_in_a_name(self):
        name = b'a"b\\c\x1b[31m\xff'
        conf = self.conf(b'"a\\"b\\\\c\x1b[31m\xff"' + entry("", DEVICE).encode())
        self.start_job(name, env=conf)
        self.tell("crst")
        self.assertEqual(self.process()["adapters"][0]["name"], 'a"b\\c\x1b[31m\ufffd')
        self.assertIn('a"b\\c\\x1b[31m\\xff (', self.dapple("status", self.pid).stdout)

        label = r'[a-z]+="(?:[^"\\]|\\["\\])*"'
        declared, samples = [], {}
        for line in self.dapple("status", "--prometheus", self.pid).stdout.splitlines():
            if found := re.fullmatch(r"# TYPE (\w+) (counter|gauge)", line):
                self.assertNotIn(found[1], declared)
                declared.append(found[1])
            elif not line.startswith("# HELP "):
                found = re.fullmatch(rf"((\w+)\{{{label}(?:,{label})*\}}) (\d+)", line)
                self.assertTrue(found, line)
                self.assertEqual(found[2], declared[-1])
                self.assertNotIn(found[1], samples)
                samples[found[1]] = int(found[3])
        sent = [value for key, value in samples.items() if "dapple_sent_bytes_total" in key]
        self.assertEqual(sent, [0, 100])

    def test_another_user_sees_nothing(self):
        self.need(os.geteuid() == 0, "root, to become a second user")
        self.folder.chmod(0o755)
        command = self.copy_tree(self.folder)
        libraries = {"LD_LIBRARY_PATH": str(self.folder / "lib")}

        def become(user):
            return lambda: (os.setgroups([]), os.setgid(user), os.setuid(user))

        self.start_job(program=shutil.copy(JOB, self.folder), env=libraries, before=become(NOBODY))
        self.tell("c")
        for user, seen in ((NOBODY, True), (NOBODY - 1, False), (0, False)):
            report = self.json("status", program=command, env=libraries, before=become(user))
            self.assertEqual(self.job.pid in [each["pid"] for each in report["processes"]], seen)
        refusal = self.dapple("status", self.pid, program=command, env=libraries,
                              before=become(NOBODY - 1), status=1)
        self.assertEqual(refusal.stdout, "")
        self.assertIn("another user", refusal.stderr)

    def test_a_file_size_limit_does_not_kill_the_job(self):
        self.start_job(before=lambda: signal.signal(signal.SIGXFSZ, signal.SIG_DFL))
        self.tell("c")
        resource.prlimit(self.job.pid, resource.RLIMIT_FSIZE, (0, 0))
        self.tell("f")

    def test_a_process_that_is_absent_or_has_no_adapter(self):
        self.assertIn("no process", self.dapple("status", "999999999", status=1).stderr)
        self.assertIn("no Dapple adapter", self.dapple("status", str(os.getpid()), status=1).stderr)

    def test_ping_and_perf_name_their_link(self):
        _, port = self.serve("ping")
        words = ("ping", "-d", DEVICE, "-p", port, "-c", "1", "127.0.0.1")
        self.assertEqual(self.json(*words)["link"], LINK)
        self.assertIn(f" by {LINK}, because ", self.dapple(*words).stdout)
        words = ("perf", "-d", DEVICE, "-o", "send,ud", "-m", "latency", "-n", "5", "--wait")
        self.assertEqual([row["link"] for row in self.json(*words)["results"]], [LINK, None])
        self.assertIn(f"Link: {LINK}, because ", self.dapple(*words).stdout)


main()
