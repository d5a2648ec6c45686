"""Faults, injected just above each kind's write."""

import errno

from napictl.registry import KINDS


def before_each_write(monkeypatch, act):
    """Call act(n) before the n-th write, counting from 0; it may raise OSError. Returns the log."""
    log = []
    for kind in KINDS:

        def write(host, address, values, real=kind.write):
            log.append((address, dict(values)))
            act(len(log) - 1)
            real(host, address, values)

        monkeypatch.setattr(kind, "write", write)
    return log


def fail(code=errno.EIO):
    raise OSError(code, "injected fault")


def count_writes(monkeypatch):
    return before_each_write(monkeypatch, lambda n: None)


class Killed(BaseException):
    """Like SIGKILL, it runs no rollback, and the lock goes with the process."""


def kill():
    raise Killed
