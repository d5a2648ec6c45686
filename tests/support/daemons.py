"""A daemon as a process of its own, and waiting for it without guessing at times."""

import json
import os
import signal
import subprocess
import tempfile
from contextlib import contextmanager
from pathlib import Path

from napictl.state.daemon import daemon_status
from napictl.state.journal import Journal
from tests.support.namespaces import add_veth, flap
from tests.support.rawnetlink import timings
from tests.support.running import eventually, spawn

NEVER = "3600"  # as --interval: only an event can start a round

_CANARY = '[[device]]\nmatch = { name = "canary" }\npreset = "defer10"\n'


def section(name, body='preset = "suspend20"'):
    return f'[[device]]\nmatch = {{ name = "{name}" }}\n{body}\n'


def overwrite(name, nanoseconds=7000):
    """Change every NAPI of a device, which the kernel announces to nobody."""
    Path("/sys/class/net", name, "gro_flush_timeout").write_text(str(nanoseconds))


def state():
    return daemon_status(Journal())


def problem(text):
    """Wait for a problem that has this text, and return it."""
    return eventually(lambda: next((p for p in state().problems if text in p), None))


def add_canary():
    """A device for `two_rounds`. Call it before the daemon starts."""
    add_veth("canary", "canary-peer", queues=1)
    Path("/run/napictl.d").mkdir(exist_ok=True)
    Path("/run/napictl.d/00-canary.toml").write_text(_CANARY)


def two_rounds():
    """Return once a whole round has begun and ended, so that what it left alone is known."""
    for _ in range(2):
        flap("canary")
        eventually(lambda: timings("canary") == [(100, 10_000, 0)])


class Daemon:
    def __init__(self, process, log):
        self.process = process
        self._log = log
        self.text = None  # the log, once the file is gone

    def entries(self, event):
        lines = (self.text or self._log.read_text()).split("\n")[:-1]
        return [entry for entry in map(json.loads, lines) if entry["event"] == event]

    def reload(self):
        self.process.send_signal(signal.SIGHUP)

    def stop(self):
        self.process.terminate()
        assert (self.process.wait(60), self.process.stderr.read()) == (0, "")


@contextmanager
def running_daemon(*arguments, interval="100ms", wait=True, **options):
    """By default, the block begins after the daemon's first round."""
    with tempfile.NamedTemporaryFile() as log:
        command = ["daemon", "--json", "--interval", interval, *arguments]
        with spawn(*command, stdout=log, stdin=subprocess.DEVNULL, **options) as process:
            daemon = Daemon(process, Path(log.name))
            try:
                if wait:
                    eventually(lambda: process.poll() is not None or state())
                    assert process.poll() is None, process.stderr.read()
                yield daemon
                if process.returncode is None:
                    daemon.stop()
            finally:
                process.kill()
                daemon.text = Path(log.name).read_text()
                if "PYTEST_CURRENT_TEST" in os.environ:  # which shows it on a failure
                    print(daemon.text[-4000:])
