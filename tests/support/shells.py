"""Typing in a real interactive shell, on a pseudo-terminal."""

import os
import pty
import select
import subprocess
import time
from contextlib import contextmanager

_COMMANDS = {
    "bash": ["bash", "--norc", "-i"],
    "zsh": ["zsh", "--no-rcs", "--emacs", "-i"],
    "fish": ["fish", "--private", "-i"],
}
_LINE_START, _LINE_END = "\x01", "\x05"
_PATIENCE_S = 60  # only ends a test that has already failed


class Shell:
    def __init__(self, name, terminal):
        self.name = name
        self._terminal = terminal
        self._screen = ""

    def type(self, keys):
        os.write(self._terminal, keys.encode())

    def wait_for(self, *texts):
        """The output since the last call, once it has all of these."""
        give_up = time.monotonic() + _PATIENCE_S
        while not all(text in self._screen for text in texts):
            assert time.monotonic() < give_up, f"no {texts} in {self._screen!r}"
            if select.select([self._terminal], [], [], 1)[0]:
                self._screen += os.read(self._terminal, 1 << 16).decode(errors="replace")
        screen, self._screen = self._screen, ""
        return screen

    def run(self, command):
        # The quotes tell the mark from the echo of what was typed.
        self.type(f"{command}; echo 'DO''NE'\r")
        return self.wait_for("DONE")

    def words_after(self, keys):
        """Type a line, and return the words that a command would receive from it."""
        self.type(f"{keys}{_LINE_START}printf '<%s>' {_LINE_END}")
        printed = self.run("").rpartition("<napictl>")[2].partition(">DONE")[0]
        return printed.removeprefix("<").split("><")


@contextmanager
def shell(name, home, environment):
    terminal, its_end = pty.openpty()
    process = subprocess.Popen(
        ["setsid", "--ctty", *_COMMANDS[name]],
        **dict.fromkeys(("stdin", "stdout", "stderr"), its_end),
        cwd=home,
        env={"HOME": str(home), "TERM": "vt100", "LANG": "C.UTF-8", **environment},
    )
    os.close(its_end)
    try:
        yield Shell(name, terminal)
    finally:
        process.kill()
        process.wait()
        os.close(terminal)
