"""Drives the explorer in a real pseudo-terminal, and sees only what a terminal would."""

import fcntl
import os
import pty
import re
import select
import struct
import subprocess
import termios
import time
from pathlib import Path

QUIET_S = 0.08  # a frame has ended when nothing follows it for this long


class Terminal:
    def __init__(self, command, columns=200, rows=50):
        self._master, slave = pty.openpty()
        fcntl.ioctl(slave, termios.TIOCSWINSZ, struct.pack("HHHH", rows, columns, 0, 0))
        env = {k: v for k, v in os.environ.items() if k not in ("COLORTERM", "NO_COLOR", "COLUMNS", "LINES")}
        env |= {"TERM": "xterm-256color", "LC_ALL": "C.UTF-8"}
        self._began_s = time.perf_counter()
        self._process = subprocess.Popen(
            list(map(str, command)), stdin=slave, stdout=slave, stderr=slave, env=env, start_new_session=True
        )
        os.close(slave)

    def _read(self, timeout_s):
        try:
            return (
                os.read(self._master, 1 << 20) if select.select([self._master], [], [], timeout_s)[0] else b""
            )
        except OSError:  # the program has ended
            return b""

    def seconds_until(self, text):
        """From the start of the process until `text` is on screen."""
        seen = b""
        while text.encode() not in seen:
            if not (more := self._read(120)):
                raise RuntimeError(f"{text!r} never appeared; the screen ended with {seen[-500:]!r}")
            seen = seen[-100:] + more
        return time.perf_counter() - self._began_s

    def seconds_until_true(self, test):
        """From the start of the process until `test` holds. The screen is read meanwhile."""
        while not test():
            if self._process.poll() is not None:
                raise RuntimeError("the program ended first")
            until_s = time.perf_counter() + 0.1
            while (left_s := until_s - time.perf_counter()) > 0:
                self._read(left_s)
        return time.perf_counter() - self._began_s

    def settle(self, quiet_s=QUIET_S, first_s=None):
        """Seconds until the last byte, and the number of bytes."""
        began_s = last_s = time.perf_counter()
        size = 0
        while more := self._read(quiet_s if size or first_s is None else first_s):
            size, last_s = size + len(more), time.perf_counter()
        return last_s - began_s, size

    def press(self, key):
        os.write(self._master, key.encode())
        return self.settle(first_s=0.5)

    def hold(self, keys, seconds=1.5, per_second=30):
        """How long the screen goes on changing after a held key is released."""
        for index in range(int(seconds * per_second)):
            until_s = time.perf_counter() + (1 / per_second if index else 0)
            while (left_s := until_s - time.perf_counter()) > 0:
                self._read(left_s)
            os.write(self._master, keys[index % len(keys)].encode())
        return self.settle(0.3)[0]

    def peak_mb(self):
        status = Path(f"/proc/{self._process.pid}/status").read_text()
        return int(re.search(r"VmHWM:\s*(\d+)", status)[1]) * 1024 / 1e6

    def quit(self, key="q"):
        """Seconds until the process has ended."""
        began_s = time.perf_counter()
        os.write(self._master, key.encode())
        while self._process.poll() is None:
            self._read(0.005)
        os.close(self._master)
        return time.perf_counter() - began_s
