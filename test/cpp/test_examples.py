#!/usr/bin/env python3
"""Runs the two datagram examples in separate processes, on the device that DAPL_DEVICE names.

    test_examples.py KEY_VALUE MULTICAST [unittest's arguments]
"""

import contextlib
import os
import queue
import re
import signal
import subprocess
import sys
import threading
import time
import unittest

KEY_VALUE, MULTICAST = sys.argv[1:3]
PATIENCE = 60
SOFT = os.environ.get("DAPL_DEVICE", "").startswith("soft")


class Ended(AssertionError):
    """A program ended while a line was awaited."""


class Program:
    """A running example. Threads read its output, so that it never waits for the test."""

    def __init__(self, test, *command):
        pipe = subprocess.PIPE
        self.process = subprocess.Popen(
            command, stdin=pipe, stdout=pipe, stderr=pipe, text=True, bufsize=1
        )
        self.lines, self.complaints = queue.Queue(), queue.Queue()
        self.readers = [
            threading.Thread(target=self.copy, args=streams, daemon=True)
            for streams in (
                (self.process.stdout, self.lines),
                (self.process.stderr, self.complaints),
            )
        ]
        for reader in self.readers:
            reader.start()
        test.addCleanup(self.kill)

    @staticmethod
    def copy(stream, lines):
        with stream:
            for line in stream:
                lines.put(line.rstrip("\n"))
        lines.put(None)

    def tell(self, line):
        self.process.stdin.write(line + "\n")

    def hear(self):
        line = self.lines.get(timeout=PATIENCE)
        if line is None:
            self.kill()
            raise Ended(f"{self.process.args} ended: {list(self.complaints.queue)}")
        return line

    def await_complaint(self, words):
        while words not in self.complaints.get(timeout=PATIENCE):
            pass

    def stop(self):
        self.process.send_signal(signal.SIGSTOP)
        os.waitpid(self.process.pid, os.WUNTRACED)

    def resume(self):
        self.process.send_signal(signal.SIGCONT)

    def finish(self):
        self.process.stdin.close()
        return self.process.wait(PATIENCE)

    def kill(self):
        self.process.kill()
        self.process.wait()
        self.process.stdin.close()
        for reader in self.readers:
            reader.join()


class KeyValue(unittest.TestCase):
    def serve(self, qualifier):
        server = Program(self, KEY_VALUE, "serve", qualifier)
        where = re.fullmatch(r"serving at \[?(.+?)\]?:(\d+), TCP port (\d+)", server.hear())
        self.assertEqual(int(where[3]), int(where[2]) + 1000)
        return server, where[1], where[2]

    def serve_out_of_the_way(self):
        """Any other listener would take the lowest free qualifier while the server is down."""
        first = 20000 + os.getpid() % 10000
        for qualifier in range(first, first + 10):
            with contextlib.suppress(Ended):
                return self.serve(str(qualifier))
        return self.serve(str(first + 10))

    def ask(self, client, request):
        client.tell(request)
        return client.hear()

    def test_clients_outlive_a_stop_and_two_restarts(self):
        server, host, qualifier = self.serve_out_of_the_way()
        first, second = (Program(self, KEY_VALUE, "ask", host, qualifier) for _ in range(2))
        self.assertEqual(self.ask(first, "colour=blue"), "blue")
        self.assertEqual(self.ask(second, "colour"), "blue")

        # It answers every copy of the request, and the client must pass over the late replies.
        server.stop()
        first.tell("size=9")
        for _ in range(2):
            first.await_complaint("no reply yet")
        server.resume()
        self.assertEqual(first.hear(), "9")
        self.assertEqual(self.ask(first, "colour"), "blue")

        server.kill()
        second.tell("colour")
        for _ in range(3):
            second.await_complaint("no reply yet")
        server, _, _ = self.serve(qualifier)
        self.assertEqual(second.hear(), "(not set)")
        self.assertEqual(self.ask(second, "colour=red"), "red")

        # This time nobody sees it go.
        server.kill()
        self.serve(qualifier)
        self.assertEqual(self.ask(first, "colour=green"), "green")
        self.assertEqual(self.ask(second, "colour"), "green")
        self.assertEqual((first.finish(), second.finish()), (0, 0))


class Multicast(unittest.TestCase):
    GROUP = f"239.77.{os.getpid() // 256 % 256}.{os.getpid() % 256}"
    WINDOW = 25  # lines in flight, which no buffer is too small for

    def subscribe(self):
        subscriber = Program(self, MULTICAST, "subscribe", self.GROUP)
        self.assertRegex(subscriber.hear(), f"^joined {self.GROUP}:")
        return subscriber

    @staticmethod
    def text(number):
        return f"line {number} ".ljust(200, ".")

    def publish(self, count):
        numbers = range(self.published + 1, self.published + count + 1)
        for number in numbers:
            self.publisher.tell(self.text(number))
        self.published += count
        return numbers

    def expect(self, numbers, *subscribers):
        for subscriber in subscribers:
            for number in numbers:
                self.assertEqual(subscriber.hear(), f"{number} {self.text(number)}")

    def test_a_late_and_a_stopped_subscriber_hold_up_nobody(self):
        steady, stopped = self.subscribe(), self.subscribe()
        self.publisher, self.published = Program(self, MULTICAST, "publish", self.GROUP), 0
        self.assertGreaterEqual(int(re.search(r"\d+", self.publisher.hear())[0]), 200)
        self.expect(self.publish(self.WINDOW), steady, stopped)

        late = self.subscribe()
        numbers = self.publish(self.WINDOW)
        self.assertEqual(late.hear(), f"missed {self.WINDOW}; lost here: none")
        self.expect(numbers, steady, stopped, late)

        # More than its socket keeps.
        stopped.stop()
        last = self.published
        for _ in range(24):
            self.expect(self.publish(self.WINDOW), steady, late)
        stopped.resume()

        # It gets a new line once it has room, and has then accounted for every number.
        backlog, deadline = self.published, time.monotonic() + PATIENCE
        while last <= backlog:
            self.assertLess(time.monotonic(), deadline)
            try:
                line = stopped.lines.get(timeout=0.1)
            except queue.Empty:
                self.expect(self.publish(1), steady, late)
                continue
            if missed := re.match(r"missed (\d+);", line):
                if SOFT:  # an RDMA device may not count what it drops
                    self.assertNotIn("lost here: none", line)
                last += int(missed[1])
                line = stopped.hear()
            last += 1
            self.assertEqual(line, f"{last} {self.text(last)}")

        self.assertEqual(self.publisher.finish(), 0)
        self.assertRegex(self.publisher.hear(), f"^published {self.published};")


if __name__ == "__main__":
    unittest.main(argv=sys.argv[:1] + sys.argv[3:])
