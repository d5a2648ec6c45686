"""The guard finds harm however light the load, and spares a healthy server beside anything."""

import ast
import os
import signal
import subprocess
import sys
import time
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import Event

import pytest

from tests.support import harms
from tests.support.daemons import running_daemon, state
from tests.support.findings import findings
from tests.support.namespaces import private_namespaces
from tests.support.running import COMMAND, ROOT, eventually, napictl

LONG_ENOUGH_S = 3  # for the guard to trip three times over


def tripped():
    return {(trip.name.split()[0], trip.cause) for trip in eventually(lambda: state().trips)}


def favour(server):
    """Other tests must not keep a healthy server off its CPU: it would really starve its queue."""
    for thread in os.listdir(f"/proc/{server.pids[0]}/task"):
        os.setpriority(os.PRIO_PROCESS, int(thread), -15)


def assert_left_alone(server, meanwhile=lambda: None):
    favour(server)
    server.suspend()
    with running_daemon(interval="7s"):
        meanwhile()
        time.sleep(LONG_ENOUGH_S)
        assert "napictl_longest_wait_seconds" in napictl("metrics").out
        assert (state().cannot_guard, state().trip_count) == (None, 0)


@pytest.mark.parametrize("busy", [False, pytest.param(True, marks=pytest.mark.exclusive)])
def test_a_timeout_of_0_is_found_at_ten_requests_a_second(busy):
    with harms.crowd(busy=busy), harms.timeout_zero(light=True) as server:
        server.suspend()
        eventually(lambda: "epoll-zero-timeout" in findings())
        with running_daemon():
            assert tripped() == {("haproxy", "spins")}


def test_a_queue_that_was_starved_before_the_daemon_began_is_found_among_5000_timers():
    with harms.crowd(timers=5000), harms.loopback_clients() as server:
        server.suspend()
        eventually(lambda: server.worst_ping(0.5) > 0.4)
        with running_daemon():
            assert tripped() == {("memcached", "never-polls")}


def test_guarding_a_healthy_server_beside_3000_timers_reads_nothing_of_them(tmp_path):
    log = tmp_path / "opened"
    with harms.crowd(timers=3000) as sleepers, harms.healthy("nginx", "bursts") as server:
        favour(server)
        server.suspend()
        tracing = ("strace", "-f", "-o", log, "-e", "trace=%file", "timeout", str(LONG_ENOUGH_S))
        daemon = subprocess.run([*tracing, *COMMAND, "daemon", "--json"], capture_output=True)
        assert_left_alone(server)
    opened = log.read_text()
    assert b'"guard"' not in daemon.stdout and "daemon-waits.json" in opened
    assert "timer_list" not in opened and f"/proc/{sleepers}/task" not in opened


def _harm_elsewhere(harm):
    with private_namespaces(), harms.HARMS[harm]() as server:
        server.suspend()
        _began.set()
        _ended.wait(harms.SECONDS)
        return server.worst_ping()


_began, _ended = Event(), Event()


@pytest.mark.parametrize("harm", ["timeout_zero", "loopback_clients"])
def test_a_starved_queue_in_another_namespace_costs_a_healthy_server_nothing(harm):
    _began.clear()
    _ended.clear()
    with ProcessPoolExecutor(1) as pool:
        worst_ping = pool.submit(_harm_elsewhere, harm)
        try:
            assert _began.wait(60)
            with harms.healthy("nginx", "bursts") as server:
                favour(server)
                napictl("enable", "v0", "--pid", *server.pids, "--cpus", "none")
                assert_left_alone(server)
        finally:
            _ended.set()
        assert worst_ping.result() > 0.01


@pytest.mark.parametrize(
    ("harm", "other"), [("timeout_zero", "memcached"), ("loopback_clients", "nginx")]
)
def test_a_healthy_neighbour_neither_hides_a_harm_nor_takes_the_blame(harm, other):
    with harms.HARMS[harm]() as server, harms.neighbour(other, "bursts") as neighbour:
        favour(neighbour)
        server.suspend()
        neighbour.suspend()
        with running_daemon():
            tripped()
            time.sleep(LONG_ENOUGH_S)
            assert {name for name, _ in tripped()} == {server.name}


def test_the_culprit_is_found_from_within_a_pid_namespace():
    script = """
from napictl.host.live import LiveHost
from napictl.nic.survey import DeviceSurvey
from napictl.server.apps import scan_processes
from napictl.server.measure import Patience, by_program, measure
from tests.support import harms
with harms.timeout_zero() as server, LiveHost() as host:
    server.suspend()
    survey, servers = DeviceSurvey(host), by_program(host, scan_processes(host)[0])
    [found] = measure(survey, survey.receiving().devices, servers, Patience(20, 20)).servers
    print((found.starvations[0].suspender.pid, *server.pids))
"""
    command = ("unshare", "--pid", "--fork", "--mount-proc", sys.executable, "-c", script)
    suspender, server = ast.literal_eval(subprocess.check_output(command, cwd=ROOT, text=True))
    assert suspender == server < 1000


@pytest.mark.parametrize("load", ["idle", "bursts", "saturation"])
@pytest.mark.parametrize("name", ["memcached", "memcached-by-napi", "nginx"])
def test_a_healthy_server_is_left_alone(name, load):
    with harms.healthy(name, load) as server:
        assert_left_alone(server)


@pytest.mark.parametrize("seconds", [0.1, 2])
def test_one_pause_is_no_trip(seconds):
    def pause_while_it_suspends():
        os.kill(server.pids[0], signal.SIGSTOP)
        time.sleep(seconds)
        os.kill(server.pids[0], signal.SIGCONT)

    with harms.healthy("nginx", "saturation") as server:
        assert_left_alone(server, pause_while_it_suspends)


@pytest.mark.parametrize(
    ("load", "cost", "background"),
    [("trickle", 0, "system"), ("pair", 0.003, None), ("saturation", 0.00005, "user")],
)
def test_a_server_that_is_busy_with_its_own_work_but_polls_in_time_is_left_alone(
    load, cost, background
):
    with harms.toiling(load, cost, background) as server:
        assert_left_alone(server)


def test_slow_requests_that_keep_other_traffic_waiting_trip_without_a_cause():
    with harms.toiling("single", 0.03) as server:
        server.suspend()
        with server.link.start(*server.asking("probe", harms.SECONDS, 0.001)):
            finding = eventually(lambda: findings().get("queue-starved"))
            assert "The cause is unknown" in finding["message"]
            with running_daemon():
                assert {cause for _, cause in tripped()} == {"unknown"}
