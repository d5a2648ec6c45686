"""Signals during an experiment: none interrupts a step, and none is lost.

A transaction swallows a signal that comes too late to stop it, which is right for a command that
is about to exit. An experiment would carry on, so it also listens on the wake-up descriptor,
which hears of every signal, whoever handles it.
"""

import os
import signal
from collections.abc import Iterator
from contextlib import contextmanager

from napictl import signals
from napictl.errors import Interrupted


class Stop:
    """Readable once a signal has arrived."""

    def __init__(self, fd: int) -> None:
        self.fd = fd

    def check(self) -> None:
        try:
            number = os.read(self.fd, 1)[0]
        except BlockingIOError:
            return
        raise Interrupted(signal.Signals(number).name)


@contextmanager
def listening() -> Iterator[Stop]:
    reader, writer = os.pipe2(os.O_NONBLOCK | os.O_CLOEXEC)
    previous = signal.set_wakeup_fd(writer, warn_on_full_buffer=False)
    try:
        with signals.deferred():
            yield Stop(reader)
    finally:
        signal.set_wakeup_fd(previous)
        os.close(reader)
        os.close(writer)
