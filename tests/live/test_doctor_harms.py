"""doctor, and the commands that write, beside stock servers that suspension harms or helps."""

import json
import os
import shutil
import subprocess
from contextlib import contextmanager

import pytest

from napictl.doctor import after_change
from napictl.host import napi_struct
from tests.live.programs import client, puppet, puppets  # noqa: F401
from tests.support import harms, servers
from tests.support.daemons import running_daemon
from tests.support.findings import faults, findings, run_fix
from tests.support.programs import add_client_link, list_as_unit
from tests.support.running import COMMAND, eventually, napictl

# ruff: noqa: F811

pytestmark = pytest.mark.exclusive

SUSPEND = ("--preset", "suspend20")
ROWS = {
    "timeout_zero": ("epoll-zero-timeout", "remove 'busy-polling'"),
    "loopback_clients": ("epoll-local-clients", "loopback clients keep memcached"),
    "several_queues": ("epoll-several-napis", "Redis has one epoll instance"),
    "proxy": ("proxy-several-napis", "nginx is a proxy"),
}


@pytest.fixture(autouse=True)
def tools():
    if missing := [tool for tool in (*harms.TOOLS, *servers.TOOLS) if not shutil.which(tool)]:
        pytest.skip(f"needs {', '.join(missing)}")


def with_finding(finding_id, *arguments):
    """All findings. On a busy machine, a sample may fall where the clients had no CPU."""
    return eventually(lambda: finding_id in (found := findings(*arguments)) and found)


def warned(*command):
    return [text.partition(":")[0] for text in napictl(*command, "--json").json["warnings"]]


def eventually_warns(finding_id, *command):
    def attempt():
        ids = warned(*command)
        if "--dry-run" not in command:
            napictl("undo")
        return finding_id in ids

    eventually(attempt)


@pytest.mark.parametrize("harm", ROWS)
def test_a_harm_has_its_own_warning_until_the_fix_has_run(harm):
    finding_id, words = ROWS[harm]
    with harms.HARMS[harm]() as server:
        server.suspend()
        found = with_finding(finding_id)
        others = {other for other, _ in ROWS.values()} - {finding_id}
        assert not others & found.keys() and "suspension-failing" in found
        assert (found[finding_id]["severity"], found[finding_id]["device"]) == ("warning", "v0")
        assert words in found[finding_id]["message"]
        run_fix(found[finding_id])
        assert not faults()


@pytest.mark.parametrize("server", servers.SERVERS)
def test_a_healthy_server_is_said_to_work(server, tmp_path):
    def says_so():
        return "\nSuspension works: " in napictl("doctor", expect=None).out

    add_client_link()
    with servers.SERVERS[server](tmp_path) as pid, servers.load(server):
        napictl("set", "v0", *SUSPEND)
        assert not {*warned("app", "set", "--pid", pid, *SUSPEND)} & {i for i, _ in ROWS.values()}
        eventually(says_so)
        assert not faults()


def test_it_does_not_ask_for_the_half_that_the_guard_took_off():
    with harms.timeout_zero() as server, running_daemon():
        server.suspend()
        eventually(lambda: not any(e["prefer_busy_poll"] == "on" for e in epolls(server)))
        assert "suspend-without-app" not in with_finding("guard-tripped")
        run_fix(findings("--pid", *server.pids)["guard-tripped"])
        eventually(lambda: not faults("--pid", *server.pids))


def epolls(server):
    return napictl("app", "show", "--pid", *server.pids, "--json").json["epolls"]


def test_where_waits_cannot_be_measured_it_does_not_vouch_for_the_queues(monkeypatch):
    monkeypatch.setattr(napi_struct, "_members", lambda: None)
    with harms.timeout_zero() as server:
        server.suspend()
        found = with_finding("suspension-unconfirmed")
    assert "packets wait: the kernel doesn't describe" in found["not-checked"]["message"]
    assert "unpolled queues not checked" in found["suspension-unconfirmed"]["message"]


def test_whichever_command_completes_a_harm_warns(write_profile):
    with harms.timeout_zero() as server:
        program = ("app", "set", "--pid", *server.pids, *SUSPEND)
        assert "epoll-zero-timeout" not in warned(*program)
        eventually_warns("epoll-zero-timeout", "set", "v0", *SUSPEND)
        napictl("undo")
        list_as_unit("system.slice/haproxy.service", *server.pids)
        device, app = '[[device]]\nmatch = { name = "v0" }', '[[app]]\nunit = "haproxy"'
        write_profile("".join(f'{head}\npreset = "suspend20"\n' for head in (device, app)))
        eventually_warns("epoll-zero-timeout", "apply")
        napictl("set", "v0", *SUSPEND)
        eventually_warns("epoll-zero-timeout", *program)


@pytest.mark.parametrize("harm", ["loopback_clients", "several_queues"])
def test_a_dry_run_foresees_what_the_sample_shows(harm):
    with harms.HARMS[harm]() as server:
        halves = [("set", "v0", *SUSPEND), ("app", "set", "--pid", *server.pids, *SUSPEND)]
        for first, second in (halves, reversed(halves)):
            napictl(*first)
            eventually_warns(ROWS[harm][0], *second, "--dry-run")
            napictl("undo")


def test_a_command_takes_no_sample_without_both_halves_and_survives_a_fault(
    puppet, client, monkeypatch
):
    calls = []
    monkeypatch.setattr(after_change, "_examine", lambda *_: calls.append(1) or 1 / 0)
    puppet.serve(client, 1)
    napictl("set", "v0", *SUSPEND)
    napictl("undo")
    napictl("app", "set", "--pid", puppet.pid, *SUSPEND)
    assert not calls
    assert napictl("set", "v0", *SUSPEND, "--json").json["changes"] and calls


@pytest.mark.parametrize("client", [4], indirect=True)
def test_a_command_without_the_rights_to_look_is_silent(puppet, client):
    puppet(f"put({puppet.serve(client, 64)}, 0, 64, 1)")
    eventually_warns("epoll-several-napis", "set", "v0", *SUSPEND)
    confined = ("setpriv", "--bounding-set=-all,+net_admin,+sys_nice", *COMMAND)
    report = subprocess.check_output([*confined, "set", "v0", *SUSPEND, "--json"])
    assert not [text for text in json.loads(report)["warnings"] if "epoll" in text.split(":")[0]]


@contextmanager
def memcached(queues, *options):
    add_client_link(queues)
    with servers.memcached(None, *options) as pid, servers.load("memcached"):
        napictl("set", "v0", *SUSPEND)
        napictl("app", "set", "--pid", pid, *SUSPEND)
        yield pid


def test_workers_that_get_no_connections_are_counted_without_the_helper_threads():
    with memcached(1, "-t3", "-N3"):
        finding = with_finding("worker-without-connections")["worker-without-connections"]
    assert "to 2 workers" in finding["message"] and "-N" in finding["fix"]


def test_few_clients_for_each_worker_prove_nothing():
    with memcached(2, "-t8", "-N8"):  # 64 connections
        assert "worker-without-connections" not in with_finding("workers-share-cpu")


def test_workers_share_a_cpu_until_each_has_its_own():
    cpus = sorted(os.sched_getaffinity(0))
    if len(cpus) < 2:
        pytest.skip("needs a second CPU")
    with memcached(2, "-t2", "-N2") as pid:
        assert with_finding("workers-share-cpu")["workers-share-cpu"]["severity"] == "warning"
        for index, thread in enumerate(sorted(map(int, os.listdir(f"/proc/{pid}/task")))):
            os.sched_setaffinity(thread, {cpus[index % 2]})
        assert "workers-share-cpu" not in findings()
