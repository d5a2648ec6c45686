"""The daemon keeps what `enable` set up, as workers, connections and NAPIs come and go."""
# ruff: noqa: F811

import json
import os
import signal
import subprocess
from contextlib import contextmanager

import pytest

from tests.live.enabling import (  # noqa: F401
    SERVER6,
    clients,
    enable,
    is_steered,
    is_untouched,
    link,
    narrow_peer,
    steering,
    tools,
)
from tests.support import steered
from tests.support.daemons import problem, running_daemon, state
from tests.support.findings import findings
from tests.support.namespaces import flap, sh
from tests.support.programs import IN_CLIENT, SERVER, list_as_unit, started
from tests.support.rawnetlink import napis
from tests.support.running import COMMAND, eventually, napictl

pytestmark = pytest.mark.exclusive


def test_earlier_connections_keep_their_workers_from_polling(link):
    with steered.nginx() as server, running_daemon():
        with clients(server, everywhere=False):
            done = enable(server, "--json")
            assert "48 connections from before the steering" in done.err
            assert (done.json["early_connections"], done.json["proven"]) == (48, False)
            napictl("app", "set", *server.named, "--prefer-busy-poll", "on")
            eventually(lambda: "from before the steering" in state().summary)
            assert not any(server.preferring().values())
            found = findings(*server.named)
            assert "steering-early-connections" in found and "suspend-without-app" not in found
        eventually(lambda: all(server.preferring().values()))
        napictl("undo")
        assert is_untouched(server)


def test_the_daemon_keeps_it_through_reloads_crashes_and_flaps(link):
    def settled(workers):
        return list(server.preferring().values()) == [True] * workers

    with steered.nginx() as server, running_daemon():
        enable(server)
        server.reload(4)
        eventually(lambda: settled(4))
        os.kill(victim := server.pids()[1], signal.SIGKILL)
        eventually(lambda: victim not in server.pids() and settled(4))
        assert is_steered(server)

        old = napis("v0")[0]["id"]
        flap("v0")
        sh(f"ip address add {SERVER6}/64 dev v0 nodad")
        eventually(lambda: napictl("diff", expect=None).code == 0 and settled(4))
        assert napis("v0")[0]["id"] != old and is_steered(server)

        server.reload(6)
        assert "worker_processes 4;" in problem("6 workers for 4 queues")
        assert "steering-impossible" in findings()
        eventually(lambda: not any(server.preferring().values()))
        # A round that the reload overtook takes another.
        eventually(lambda: steering(server) == {"off"})
        with clients(server):
            assert len(server.feeds()) == 6

        server.reload(3)
        sh("ethtool -L v0 rx 3 tx 3")
        narrow_peer(3)
        eventually(lambda: napictl("diff", expect=None).code == 0 and settled(3))
        assert is_steered(server, 3)
        sh("ethtool -L v0 rx 4 tx 4")
        narrow_peer(4)
        server.reload(4)
        eventually(lambda: napictl("diff", expect=None).code == 0 and settled(4))
        napictl("undo")
        assert not any(server.preferring().values()) and not is_steered(server)


@contextmanager
def churning():
    """Gives a function that ends it, and returns how many connections were answered and lost."""
    command = (*IN_CLIENT, *steered.PYTHON, steered.ASKER, "churn", "http", SERVER, "240")
    with subprocess.Popen(command, stdout=subprocess.PIPE) as process:

        def stop():
            process.terminate()
            return json.loads(process.stdout.read())

        try:
            eventually(lambda: sh("ss -Htan sport = 80 or dport = 80").count("\n") > 20)
            yield stop
        finally:
            process.kill()


@pytest.mark.parametrize("start", [steered.nginx, steered.haproxy])
def test_no_connection_is_lost_under_churn(link, start):
    with start() as server, running_daemon(), churning() as stop:
        for _ in range(2):
            enable(server)
            napictl("undo")
        enable(server)
        if start is steered.nginx:
            server.reload(4)
        flap("v0")  # which the clients outlast by sending again
        eventually(lambda: not napictl("diff", expect=None).code)
        napictl("undo")
        answered, lost = stop()
    assert (answered > 100, lost) == (True, 0)


def test_workers_get_their_cpus_and_so_do_their_heirs_until_undo(link):
    cpus = sorted(os.sched_getaffinity(0))[:2]
    with steered.nginx(2) as server, running_daemon():
        before = list(server.masks().values())
        napictl("app", "set", *server.named, "--cpus", ",".join(map(str, cpus)))
        pinned = [before[0], *({cpu} for cpu in cpus)]
        assert list(server.masks().values()) == pinned
        server.reload(2)
        eventually(lambda: list(server.masks().values()) == pinned)
        napictl("undo")
        assert list(server.masks().values()) == before


def test_a_daemon_without_the_rights_to_steer_lets_no_worker_poll(link, write_profile):
    with steered.nginx() as server:
        list_as_unit("system.slice/web.service", *server.pids())
        write_profile('[[app]]\nunit = "web"\npreset = "suspend20"\nsteer = "v0"\n')
        napictl("app", "set", "--unit", "web", "--preset", "suspend20", expect=0)
        weaker = ("setpriv", "--bounding-set=-sys_admin", *COMMAND, "daemon")
        with started(*weaker):
            assert "CAP_SYS_ADMIN" in eventually(lambda: state() and " ".join(state().problems))
            eventually(lambda: not any(server.preferring().values()))


def test_the_daemon_follows_haproxy_to_new_listeners(link):
    with steered.haproxy(more="master-worker") as server, running_daemon():
        eventually(lambda: len(server.epolls()) == 5)
        enable(server)
        [_, old] = server.pids()
        os.kill(server.pid, signal.SIGUSR2)
        eventually(
            lambda: old not in server.pids() and list(server.preferring().values()) == [True] * 5
        )
        eventually(lambda: not napictl("diff", expect=None).code)
        assert is_steered(server)
