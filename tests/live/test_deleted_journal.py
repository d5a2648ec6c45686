"""After `rm -r /run/napictl` there is still one daemon, and one command at a time."""

import os
import signal
from contextlib import ExitStack, closing, contextmanager

from napictl.state.daemon import DaemonLock
from napictl.state.journal import Journal
from tests.support.daemons import NEVER, running_daemon, section, state
from tests.support.namespaces import flap, sh
from tests.support.rawnetlink import SUSPEND20, timings
from tests.support.running import eventually, spawn


@contextmanager
def stopped(daemon):
    daemon.process.send_signal(signal.SIGSTOP)
    os.waitid(os.P_PID, daemon.process.pid, os.WSTOPPED)
    try:
        yield
    finally:
        daemon.process.send_signal(signal.SIGCONT)


def refusal():
    with spawn("daemon") as second:
        try:
            assert second.wait(20) == 1
        finally:
            second.kill()
        return second.stderr.read()


def test_the_first_daemon_stays_alone_and_keeps_its_profiles(v0, write_profile):
    write_profile(section(v0))
    with running_daemon(interval=NEVER) as first:
        with stopped(first):
            sh("rm -r /run/napictl")
            assert f"already running, as PID {first.process.pid}" in refusal()
        assert eventually(state).pid == first.process.pid
        assert f"already running, as PID {first.process.pid}" in refusal()
        flap(v0)
        eventually(lambda: set(timings(v0)) == {SUSPEND20})


def test_a_daemon_that_was_overtaken_ends():
    with running_daemon() as first, ExitStack() as stack:
        with stopped(first):
            os.rename("/run/napictl", "/run/aside")
            stack.enter_context(closing(DaemonLock(Journal())))
        assert first.process.wait(60) == 1
        assert "already running" in first.process.stderr.read()


def test_a_waiting_command_takes_the_new_lock():
    with ExitStack() as holder:

        def delete():
            sh("rm -r /run/napictl")
            holder.close()

        holder.enter_context(Journal().lock())
        with Journal().lock(check=delete):
            assert Journal().is_locked()
