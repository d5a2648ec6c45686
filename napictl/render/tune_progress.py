"""An experiment's progress, on standard error.

It is drawn only between runs, so that drawing is no part of what they measure.
"""

import os
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from itertools import count

from napictl.render.output import say
from napictl.tune.experiment import Step

_BAR = 24
_ERASE = "\r\x1b[K"


@contextmanager
def progress(total: int) -> Iterator[Callable[[Step], None]]:
    """Yields the function to call before each run: it draws a bar, or for a log prints a line."""
    on_terminal = sys.stderr.isatty() and os.environ.get("TERM") != "dumb"
    counter, started = count(), time.monotonic()

    def announce(step: Step) -> None:
        done = next(counter)
        text = f"run {done + 1} of {total}: {step}"
        if done:
            text += f"; {_roughly((time.monotonic() - started) / done * (total - done))} left"
        if on_terminal:
            _draw(f"[{'#' * (_BAR * done // total):{_BAR}}] {text}")
        else:
            say("note", text)

    try:
        yield announce
    finally:
        if on_terminal:
            _draw("")


def _roughly(seconds: float) -> str:
    return f"{seconds / 60:.0f}min" if seconds >= 100 else f"{seconds:.0f}s"


def _draw(text: str) -> None:
    with suppress(OSError):  # a lost terminal must not keep the settings from being restored
        columns = os.get_terminal_size(sys.stderr.fileno()).columns or 80
        os.write(sys.stderr.fileno(), (_ERASE + text[: columns - 1]).encode())
