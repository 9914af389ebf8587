"""A command on a terminal of its own, into which a test types."""

import os
import re
import select
import subprocess
import termios
import time
from contextlib import suppress

from tests.support import live


class Terminal:
    def __init__(self, service, *arguments):
        self._ours, self._theirs = os.openpty()
        self.resize(31, 101)
        self._settings = termios.tcgetattr(self._theirs)
        self.screen, self._seen = b"", 0
        self.process = subprocess.Popen(
            (*live.DISPATCHER, *arguments),
            cwd=service.folder,
            env={**service.environment, "TERM": "vt220"},
            preexec_fn=lambda: os.login_tty(self._theirs),
        )

    def __enter__(self):
        return self

    def __exit__(self, *exception):
        self.process.kill()
        self.process.wait()
        os.close(self._ours)
        os.close(self._theirs)

    def resize(self, rows, columns):
        termios.tcsetwinsize(self._ours, (rows, columns))

    def type(self, keys):
        os.write(self._ours, keys.encode())

    def expect(self, pattern):
        """Waits for the pattern in what was shown since the last match, and returns the match."""
        give_up_at = time.monotonic() + live.PATIENCE
        while not (found := re.compile(pattern.encode()).search(self.screen, self._seen)):
            assert time.monotonic() < give_up_at, self.screen[-2000:]
            self._read()
        self._seen = found.end()
        return found

    def finish(self):
        """Returns the exit code, and checks that the terminal is as it was."""
        live.wait_for(lambda: not self._read() and self.process.poll() is not None, "the command to end")
        self._read()
        assert termios.tcgetattr(self._theirs) == self._settings
        assert b"Traceback" not in self.screen, self.screen.decode()
        return self.process.returncode

    def _read(self):
        with suppress(OSError):
            if select.select([self._ours], [], [], 0.02)[0]:
                self.screen += os.read(self._ours, 2**16)
                return True
        return False


def use_a_shell(terminal):
    """Checks the size, a resize and Ctrl-C in a shell that has been started on the terminal."""
    terminal.type("until [ \"`stty size`\" = '31 101' ]; do sleep 0.05; done; echo sized $((1+1))\n")
    terminal.expect("sized 2")
    terminal.resize(40, 120)
    terminal.type("until [ \"`stty size`\" = '40 120' ]; do sleep 0.05; done; echo sized $((1+2))\n")
    terminal.expect("sized 3")
    terminal.type("sh -c 'echo asleep $((2+2)); exec sleep 1000'\n")
    terminal.expect("asleep 4")
    terminal.type("\x03")
    terminal.expect(r"[#$] ")
    terminal.type("echo code $?\n")
    terminal.expect("code 130")
