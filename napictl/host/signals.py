"""Signals that ask us to stop unwind the stack, but never in the middle of a write."""

import os
import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager

from napictl.core.errors import Interrupted

_STOPPING = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGQUIT)


@contextmanager
def _handled(react: Callable[[str], None]) -> Iterator[None]:
    """Call `react` with the name of each stopping signal that arrives during the block."""
    previous = {
        number: signal.signal(number, lambda caught, _: react(signal.Signals(caught).name))
        for number in _STOPPING
        if signal.getsignal(number) is not signal.SIG_IGN  # as under nohup
    }
    try:
        yield
    finally:
        for number, handler in previous.items():
            signal.signal(number, handler)


class Stop(BaseException):
    """Raised wherever the program is when a stopping signal arrives.

    It is no Exception, so that it passes through code that catches those, such as pyroute2.
    """


class _Postponement(threading.local):
    """The signals that wait for the end of a `postponed` block; None outside one."""

    names: list[str] | None = None


_postponement = _Postponement()


def _stop(name: str) -> None:
    if _postponement.names is None:
        raise Stop(name)
    _postponement.names.append(name)


@contextmanager
def postponed() -> Iterator[None]:
    """Keep `Stop` out of a short block that would mishandle it, and raise it afterwards.

    Unlike `deferred`, this changes no handler, so it is cheap and leaves other reactions alone.
    """
    outer, names = _postponement.names, list[str]()
    try:
        _postponement.names = names
        yield
    finally:
        _postponement.names = outer
        if names:
            _stop(names[0])


@contextmanager
def raised() -> Iterator[None]:
    """Let a stopping signal unwind the block, and then raise Interrupted."""
    stopping = False

    def stop(name: str) -> None:
        nonlocal stopping
        if not stopping:  # a hang-up sends two, and the second would cut the clean-up short
            stopping = True
            _stop(name)

    try:
        with _handled(stop):
            yield
    except Stop as signalled:
        raise Interrupted(str(signalled)) from None


class Deferred:
    """The signals that arrived while they were put off."""

    def __init__(self) -> None:
        self.names: list[str] = []

    def check(self) -> None:
        """Raise Interrupted if a signal has arrived."""
        if self.names:
            raise Interrupted(self.names[0])


@contextmanager
def deferred(arrived: Deferred | None = None) -> Iterator[Deferred]:
    """Collect stopping signals during the block, which looks for them with `check`.

    One that comes after the last check is too late: the work is done, and is reported so.
    """
    arrived = arrived or Deferred()
    with _handled(arrived.names.append):
        yield arrived


class Pipe:
    """A pipe that is readable once a signal has arrived, whichever Python handler took it."""

    def __init__(self, fd: int) -> None:
        self.fd = fd

    def read(self) -> list[signal.Signals]:
        """List the signals since the last call, without waiting."""
        try:
            return [signal.Signals(number) for number in os.read(self.fd, 4096)]
        except BlockingIOError:
            return []

    def check(self) -> None:
        """Raise Interrupted if a signal has arrived since the last read."""
        if arrived := self.read():
            raise Interrupted(arrived[0].name)


@contextmanager
def piped(*numbers: signal.Signals) -> Iterator[Pipe]:
    """Yield a pipe to which every handled signal is written during the block.

    The given signals do nothing else; the others keep their handlers.
    """
    with ExitStack() as stack:
        reader, writer = os.pipe2(os.O_NONBLOCK | os.O_CLOEXEC)
        stack.callback(os.close, reader)
        stack.callback(os.close, writer)
        previous = signal.set_wakeup_fd(writer, warn_on_full_buffer=False)
        stack.callback(signal.set_wakeup_fd, previous)
        for number in numbers:
            stack.callback(signal.signal, number, signal.signal(number, lambda *_: None))
        yield Pipe(reader)
