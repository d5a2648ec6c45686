"""napictl on a pseudo-terminal of its own, as a job in the foreground."""

import fcntl
import os
import pty
import re
import select
import signal
import struct
import termios
from contextlib import contextmanager

from tests.support.running import eventually, spawn


class Screen:
    def __init__(self, columns, lines):
        self.master, self.slave = pty.openpty()
        self.process = None
        self._written = b""
        self.resize(columns, lines)

    def resize(self, columns, lines):
        self._height = lines
        fcntl.ioctl(self.master, termios.TIOCSWINSZ, struct.pack("4H", lines, columns, 0, 0))

    def press(self, keys):
        os.write(self.master, keys.encode())

    def modes(self):
        return termios.tcgetattr(self.slave)

    def written(self):
        while select.select([self.master], [], [], 0)[0]:
            self._written += os.read(self.master, 1 << 16)
        return self._written.decode(errors="replace")

    def styled_lines(self):
        """The last frame of `top` that is as high as the terminal."""
        for frame in reversed(self.written().split("\x1b[1;1H\x1b[K")[1:]):
            lines = re.split(r"\x1b\[\d+;1H\x1b\[K", frame)
            if len(lines) == self._height:
                return lines
        return []

    def lines(self):
        return [re.sub(r"\x1b\[[\d;]*m", "", line) for line in self.styled_lines()]

    def wait_for(self, pattern):
        def matching():
            lines = self.lines()
            assert self.process.poll() is None, self.written()
            return re.search(pattern, "\n".join(lines), re.M) and lines

        return eventually(matching)

    def wait_for_exit(self):
        eventually(lambda: self.written() is not None and self.process.poll() is not None)
        return self.process.returncode


@contextmanager
def on_terminal(*arguments, columns=80, lines=24, **environment):
    screen = Screen(columns, lines)
    inherited = {key: value for key, value in os.environ.items() if key != "NO_COLOR"}
    screen.process = spawn(
        *arguments,
        stdin=screen.slave,
        stdout=screen.slave,
        stderr=screen.slave,
        env=inherited | {"TERM": "xterm", "PYTHONIOENCODING": "utf-8"} | environment,
        start_new_session=True,
        preexec_fn=_take_control,
    )
    try:
        yield screen
    finally:
        screen.process.kill()
        screen.process.wait()
        os.close(screen.master)
        os.close(screen.slave)


def _take_control():
    fcntl.ioctl(0, termios.TIOCSCTTY, 0)
    signal.signal(signal.SIGINT, signal.SIG_DFL)  # a shell's background job ignores it
