"""Servers that make a suspended queue wait, on one virtio-net queue with its clients outside."""

import json
import re
import sys
from contextlib import contextmanager

from tests.lab.guest import outside
from tests.support import steered
from tests.support.namespaces import sh
from tests.support.programs import started
from tests.support.running import eventually, napictl

_ASKER = ("-I", "-S", "tests/support/asker.py")
_SECONDS = 280


@contextmanager
def _suspending(nic, server, timeout_ms):
    napictl("set", nic.name, "--channels", "1")
    napictl("set", nic.name, "--preset", "suspend400", "--irq-suspend-timeout", f"{timeout_ms}ms")
    napictl("app", "set", *server.named, "--preset", "suspend400")
    try:
        yield server
    finally:
        while not napictl("undo", expect=None).code:
            pass


def _ask(protocol, nic, seconds, pause):
    return "python3", *_ASKER, "ask", protocol, nic.address, seconds, 1, pause


@contextmanager
def loopback_clients(nic, timeout_ms):
    """memcached always has a local request ready. A remote client gives it a NAPI to suspend."""
    flood = (sys.executable, *_ASKER, "flood", "memcached", "127.0.0.1", str(_SECONDS))
    with (
        steered.memcached(1, "") as server,
        _suspending(nic, server, timeout_ms),
        outside.start(*_ask("memcached", nic, _SECONDS, 0.1), timeout=_SECONDS + 10),
    ):
        eventually(lambda: sh(f"ss -Htn state established dst {nic.peer} sport = 11211"))
        with started(*flood), started(*flood):
            eventually(lambda: steered.connections() == 3)
            yield server


@contextmanager
def zero_timeout(nic, timeout_ms):
    with (
        steered.haproxy(1, "", "busy-polling") as server,
        _suspending(nic, server, timeout_ms),
    ):
        yield server


def requests(nic, seconds):
    """The times of those that one client has HAProxy answer, in seconds."""
    return json.loads(outside.run(*_ask("http", nic, seconds, 0), timeout=seconds + 30).stdout)


def asking(nic):
    return outside.start(*_ask("http", nic, _SECONDS, 0), timeout=_SECONDS + 10)


def pings(nic, count, interval):
    """Their times in seconds; None for one that was unanswered when ping gave up."""
    # With a deadline, ping goes on sending until it has `count` answers.
    deadline = round(count * interval) + 10
    command = ("ping", "-n", f"-i{interval}", f"-c{count}", f"-w{deadline}", nic.address)
    report = outside.run(*command, check=False, timeout=deadline + 10).stdout
    times = {int(n): float(t) / 1000 for n, t in re.findall(r"seq=(\d+) .*time=([\d.]+)", report)}
    return [times.get(number) for number in range(1, count + 1)]
