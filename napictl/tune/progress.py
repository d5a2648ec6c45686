"""An experiment's progress, on standard error.

It is drawn only between runs, so that drawing is no part of what they measure.
"""

import io
import os
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from itertools import count

from rich.console import Console
from rich.progress import BarColumn, Progress, TextColumn

from napictl.render.output import say
from napictl.tune.experiment import Step


@contextmanager
def progress(total: int) -> Iterator[Callable[[Step], None]]:
    """Yield a function to call before each run. It draws a bar on a terminal, or prints a line."""
    on_terminal = sys.stderr.isatty() and os.environ.get("TERM") not in ("dumb", "unknown")
    bar = _bar() if on_terminal else None
    counter, started = count(), time.monotonic()

    def announce(step: Step) -> None:
        done = next(counter)
        text = f"run {done + 1} of {total}: {step}"
        if done:
            left = (time.monotonic() - started) / done * (total - done)
            text += f"; {left / 60:.0f}min left" if left >= 100 else f"; {left:.0f}s left"
        if bar is None:
            say("note", text)
            return
        with suppress(OSError):  # a lost terminal is no reason to end the experiment
            bar.update(bar.task_ids[0], description=text, total=total, completed=done, refresh=True)
            bar.start()
            bar.console.show_cursor()  # rich hides it, and after SIGKILL it would stay hidden

    try:
        yield announce
    finally:
        if bar is not None:
            with suppress(OSError):
                bar.stop()


def _bar() -> Progress:
    # Unbuffered, or Python would fail at exit when it flushes to a terminal that is gone.
    raw = io.FileIO(sys.stderr.fileno(), "w", closefd=False)
    bar = Progress(
        BarColumn(24),
        TextColumn("{task.description}", markup=False),
        console=Console(file=io.TextIOWrapper(raw, sys.stderr.encoding, "replace")),
        auto_refresh=False,
        transient=True,
        redirect_stdout=False,
        redirect_stderr=False,
    )
    bar.add_task("")
    return bar
