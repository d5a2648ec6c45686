"""Faults, injected just above the kernel's write calls."""

import errno

from napictl.host import writes


def before_each_write(monkeypatch, act):
    """Call act(n) before the n-th write, counting from 0; it may raise OSError. Returns the log."""
    real, log = writes._write, []

    def write(host, target, values):
        log.append((target, dict(values)))
        act(len(log) - 1)
        real(host, target, values)

    monkeypatch.setattr(writes, "_write", write)
    return log


def fail(code=errno.EIO):
    raise OSError(code, "injected fault")


def count_writes(monkeypatch):
    return before_each_write(monkeypatch, lambda n: None)
