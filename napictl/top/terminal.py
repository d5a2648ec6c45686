"""Full-screen use of the terminal: drawing, reading keys, and restoring it afterwards."""

import errno
import os
import re
import select
import signal
import sys
import termios
import tty
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from typing import Any

from napictl.host import signals
from napictl.render.output import is_terminal, print_text, terminal_size

# The alternate screen, no cursor, and no wrapping of a line that a resize made too long.
_ENTER_SCREEN = "\x1b[?1049h\x1b[?25l\x1b[?7l"
_LEAVE_SCREEN = "\x1b[?7h\x1b[?25h\x1b[?1049l"
_KEY = re.compile(r"\x1b[\[O][0-9;]*.|.", re.S)
_KEY_NAMES = {
    **{f"\x1b{lead}{end}": name for lead in "[O" for end, name in (("A", "up"), ("B", "down"))},
    **dict.fromkeys(("\x1b[H", "\x1bOH", "\x1b[1~"), "home"),
    **dict.fromkeys(("\x1b[F", "\x1bOF", "\x1b[4~"), "end"),
    "\x1b[5~": "page-up",
    "\x1b[6~": "page-down",
}
_STDIN = 0


def can_redraw() -> bool:
    """True if standard output is a terminal that can show a full-screen view."""
    return is_terminal() and os.environ.get("TERM", "") not in ("", "dumb", "unknown")


class Terminal:
    """The screen and keyboard of the live view. `give_back` undoes what `take` did."""

    def __init__(self, pipe: signals.Pipe) -> None:
        self._pipe = pipe
        self._taken = ExitStack()
        self.give_back = self._taken.close
        self._has_keys = False

    def take(self) -> None:
        """Switch to the alternate screen and, if the keyboard is ours, to unbuffered keys."""
        self._has_keys = _owns_keyboard()
        if self._has_keys:
            self._taken.callback(_restore_modes, termios.tcgetattr(_STDIN))
            tty.setcbreak(_STDIN, termios.TCSANOW)
        self._taken.callback(print_text, _LEAVE_SCREEN)
        print_text(_ENTER_SCREEN)

    @property
    def size(self) -> tuple[int, int]:
        return terminal_size()

    def can_show(self, text: str) -> bool:
        """True if the output's encoding has every character of the text."""
        encoding = sys.stdout.encoding or "utf-8"
        return text.encode(encoding, "ignore").decode(encoding) == text

    def draw(self, lines: Sequence[str]) -> bool:
        """Replace the screen's lines, without escaping. Return False if the terminal is gone."""
        return print_text("".join(f"\x1b[{n};1H\x1b[K{text}" for n, text in enumerate(lines, 1)))

    def wait(self, seconds: float) -> list[str] | None:
        """Wait for keys and return them: [] if the screen needs redrawing, None on a timeout."""
        ready = select.select([self._pipe.fd, *[_STDIN] * self._has_keys], [], [], seconds)[0]
        if self._pipe.fd in ready:
            if signal.SIGTSTP in self._pipe.read():
                self._suspend()
            return []
        return self._read_keys() if ready else None

    def _read_keys(self) -> list[str]:
        typed = b""
        with suppress(OSError):
            typed = os.read(_STDIN, 1024)
        self._has_keys = bool(typed)  # a closed terminal is always ready
        return [_KEY_NAMES.get(key, key) for key in _KEY.findall(typed.decode("latin-1"))]

    def _suspend(self) -> None:
        """Handle Ctrl-Z: restore the terminal, stop, and take it again once continued."""
        self.give_back()
        handler = signal.signal(signal.SIGTSTP, signal.SIG_DFL)
        signal.raise_signal(signal.SIGTSTP)
        signal.signal(signal.SIGTSTP, handler)
        self.take()


@contextmanager
def full_screen() -> Iterator[Terminal]:
    """Take over the terminal for the block, and restore it however the block ends."""
    # A resize and Ctrl-Z only end the wait, so neither is handled while a frame is drawn.
    with signals.piped(signal.SIGWINCH, signal.SIGTSTP) as pipe:
        terminal = Terminal(pipe)
        try:
            terminal.take()
            yield terminal
        finally:
            with signals.deferred():
                terminal.give_back()


def _owns_keyboard() -> bool:
    """True if standard input is a terminal that this process may read and configure.

    A background job, as under timeout(1), would be stopped for trying.
    """
    if not os.isatty(_STDIN):
        return False
    try:
        return os.tcgetpgrp(_STDIN) == os.getpgrp()
    except OSError as error:
        return error.errno == errno.ENOTTY  # not our controlling terminal: no job control


def _restore_modes(modes: list[Any]) -> None:
    with suppress(termios.error):  # the terminal may be gone
        termios.tcsetattr(_STDIN, termios.TCSANOW, modes)
