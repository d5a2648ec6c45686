"""What the daemon tells a service manager, here played by the test, and the programs it keeps."""

import os
import socket
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

import pytest

from napictl.state.journal import Journal
from tests.support.daemons import NEVER, overwrite, problem, running_daemon, section, state
from tests.support.namespaces import mount
from tests.support.rawnetlink import SUSPEND20, timings
from tests.support.running import COMMAND, eventually, napictl, spawn

APP = '[[app]]\nunit = "cache.service"\npreset = "suspend20"\n'

# For each line it opens one more epoll instance if asked to, and prints each one's prefer flag.
SERVER = """
import fcntl, select, sys
epolls = [select.epoll()]
for line in sys.stdin:
    epolls += [select.epoll() for _ in line.strip()]
    print(*(fcntl.ioctl(e.fileno(), 0x80088A02, bytes(8))[6] for e in epolls), flush=True)
"""


class Manager:
    def __init__(self, connection):
        self._connection = connection
        self.environment = os.environ | {"NOTIFY_SOCKET": "/run/notify"}

    def until(self, wanted):
        """The assignments up to this one."""
        heard = []
        while wanted not in heard:
            heard += self._connection.recv(4096).decode().split("\n")
        return heard


@pytest.fixture
def manager(namespaces):
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as connection:
        connection.bind("/run/notify")
        connection.settimeout(60)
        yield Manager(connection)


@pytest.fixture
def start_server(namespaces, write_profile):
    """Starts a process as the only member of cache.service, in a stand-in for the cgroup tree."""
    write_profile(APP)
    mount("tmpfs", "/sys/fs/cgroup")
    cgroup = Path("/sys/fs/cgroup/system.slice/cache.service")
    cgroup.mkdir(parents=True)

    @contextmanager
    def start():
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
        with subprocess.Popen([sys.executable, "-c", SERVER], **pipes) as server:

            def flags(new_workers=0):
                print("+" * new_workers, file=server.stdin, flush=True)
                return server.stdout.readline().strip()

            assert flags() == "0"
            (cgroup / "cgroup.procs").write_text(f"{server.pid}\n")
            yield flags

    return start


def test_it_is_ready_once_the_values_are_in_force(v0, write_profile, manager):
    write_profile(section(v0))
    with running_daemon(wait=False, env=manager.environment) as daemon:
        assert "STATUS=keeps 1 device" in manager.until("READY=1")
        assert timings(v0) == [SUSPEND20] * 4
        write_profile(section(v0, 'preset = "defer50"'))
        daemon.reload()
        assert "RELOADING=1" in manager.until("READY=1")
        assert timings(v0) == [(100, 50_000, 0)] * 4
    manager.until("STOPPING=1")


def test_a_held_lock_starves_neither_the_watchdog_nor_a_stop(v0, write_profile, manager):
    write_profile(section(v0))
    environment = manager.environment | {"WATCHDOG_USEC": "400000"}
    with running_daemon(wait=False, env=environment) as daemon:
        manager.until("READY=1")
        with Journal().lock():
            overwrite(v0)
            for _ in range(20):  # more than the socket can have queued
                manager.until("WATCHDOG=1")
            daemon.process.terminate()
            manager.until("STOPPING=1")
            assert daemon.process.wait(60) == 0
    assert timings(v0) == [(100, 7000, 20_000_000)] * 4


def test_on_a_terminal_it_logs_plain_lines(v0, write_profile):
    write_profile(section(v0))
    with spawn("daemon") as process:
        eventually(state)
        process.terminate()
        out, err = process.communicate(timeout=60)
    assert out == ""
    assert err.splitlines()[1] == (
        "info: v0: set defer-hard-irqs 100, gro-flush-timeout 20us, "
        "irq-suspend-timeout 20ms (12 values)"
    )


def test_it_follows_a_program_through_restarts_and_new_workers(start_server):
    with running_daemon() as daemon:
        assert "pending: cache.service is not running" in state().summary
        for _ in range(6):  # more than a rival is allowed
            with start_server() as flags:
                eventually(lambda: flags() == "1")
                flags(new_workers=2)
                eventually(lambda: flags() == "1 1 1")
    assert daemon.entries("back-off") == []


def test_the_end_of_a_process_is_an_event(start_server):
    with start_server() as flags, running_daemon(interval=NEVER):
        assert flags() == "1"
        [pid] = Path("/sys/fs/cgroup/system.slice/cache.service/cgroup.procs").read_text().split()
        os.kill(int(pid), 9)
        eventually(lambda: "is not running" in state().summary)


def test_a_reset_reaches_what_only_the_daemon_changed(start_server):
    with start_server() as flags, running_daemon():
        assert flags() == "1"
        napictl("reset")
        assert flags() == "0"


def test_without_the_rights_it_names_the_drop_in(v0, start_server, write_profile, manager):
    write_profile(section(v0), "60-nic.toml")
    confined = ["setpriv", "--bounding-set=-all,+net_admin", *COMMAND, "daemon"]
    with start_server() as flags, subprocess.Popen(confined, env=manager.environment) as daemon:
        try:
            manager.until("READY=1")
            assert "/etc/systemd/system/napictl.service.d/reach-apps.conf" in problem("permission")
            assert (flags(), timings(v0)) == ("0", [SUSPEND20] * 4)
        finally:
            daemon.terminate()
