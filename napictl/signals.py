"""Signals that ask us to stop unwind the stack, but never in the middle of a write."""

import signal
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from napictl.errors import Interrupted

_STOPPING = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGQUIT)


@contextmanager
def _handled(react: Callable[[str], None]) -> Iterator[None]:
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
    """No Exception, as it strikes anywhere: also in code that catches those, such as pyroute2."""


@contextmanager
def raised() -> Iterator[None]:
    """A signal unwinds the block, and leaves it as Interrupted."""
    stopping = False

    def stop(name: str) -> None:
        nonlocal stopping
        if not stopping:  # a hang-up sends two, and the second would cut the clean-up short
            stopping = True
            raise Stop(name)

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
        if self.names:
            raise Interrupted(self.names[0])


@contextmanager
def deferred(arrived: Deferred | None = None) -> Iterator[Deferred]:
    """One that comes after the last check is too late: the work is done, and is reported so."""
    arrived = arrived or Deferred()
    with _handled(arrived.names.append):
        yield arrived
