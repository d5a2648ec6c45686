"""The measured waits, against packets sent at known times and against an independent client."""

import fcntl
import json
import select
import socket
import struct
import subprocess
import time

import pytest

from napictl.host.live import LiveHost
from napictl.monitor.counters import read_busy_polled
from tests.support import harms, rawnetlink, waits
from tests.support.daemons import running_daemon
from tests.support.findings import findings, run_fix
from tests.support.prometheus import Scrape
from tests.support.running import COMMAND, eventually, napictl
from tests.support.traffic import PORT, Wire
from tests.support.waits import measured_during

SO_BUSY_POLL, EPIOCSPARAMS = 46, 0x40088A01
FIGURES = ("mean_wait_ns", "p99_wait_ns", "longest_wait_ns", "busy_polled_share")
WITHOUT_BPF = ("setpriv", "--bounding-set=-bpf,-perfmon,-sys_admin", *COMMAND)


@pytest.fixture
def wire():
    return Wire("v0", "v1")


def defer(wire, count, flush_ns):
    [napi] = rawnetlink.napis(wire.name)
    rawnetlink.napi_set(napi["id"], defer_hard_irqs=count, gro_flush_timeout=flush_ns)


@pytest.mark.parametrize("light", [True, pytest.param(False, marks=pytest.mark.exclusive)])
@pytest.mark.parametrize("name", waits.SET_UPS)
def test_a_client_sees_the_wait_that_is_measured(name, light):
    with waits.set_up(name, light) as server:
        server.suspend("suspend20", "--irq-suspend-timeout", "50ms")
        waits.check_against_client(server, name, light, timeout_s=0.05, seconds=1)


@pytest.mark.parametrize("count", [1, 2, 100])
@pytest.mark.parametrize("flush_ms", [130, 300])
def test_packets_that_wait_for_the_timer_have_the_time_between_two_polls(wire, count, flush_ms):
    """The first of 51 packets interrupts, and the others wait for the timer's poll."""

    def burst():
        wire.send(1)
        receiver.recv(200)
        began = time.monotonic_ns()
        wire.send(50)
        for _ in range(50):
            receiver.recv(200)
        return time.monotonic_ns() - began

    defer(wire, count, flush_ms * 10**6)
    with socket.socket(type=socket.SOCK_DGRAM) as receiver:
        receiver.bind((wire.address, PORT))
        receiver.settimeout(60)
        device, seen_ns = measured_during("v0", burst)
    longest = device["longest_wait_ns"]
    assert 0.99 * flush_ms * 10**6 < longest and seen_ns / 2 < longest < seen_ns * 2
    assert (device["mean_wait_ns"], device["p99_wait_ns"]) == (longest * 50 // 51, longest)
    assert (device["busy_polled_share"], device["timer_polls_per_second"] > 0) == (0, True)
    assert {key: device["queues"][0][key] for key in FIGURES} == {k: device[k] for k in FIGURES}


def test_the_p99_leaves_out_a_rare_long_wait(wire):
    def traffic():
        for flush_ms, bursts, size in ((400, 1, 1), (30, 4, 60)):
            defer(wire, 1, flush_ms * 10**6)
            for _ in range(bursts):
                wire.send(1 + size)
                time.sleep(flush_ms * 3 / 1000)

    defer(wire, 1, 1)
    device, _ = measured_during("v0", traffic)
    assert 29 * 10**6 < device["p99_wait_ns"] < 390 * 10**6 < device["longest_wait_ns"]


@pytest.mark.parametrize(("count", "flush_ns"), [(0, 0), (100, 0), (0, 10**9), (2, 20_000)])
def test_the_time_between_packets_is_no_wait_once_the_irq_is_unmasked(wire, count, flush_ns):
    def traffic():
        for _ in range(3):
            wire.send(1)
            time.sleep(0.3)

    defer(wire, count, flush_ns)
    device, _ = measured_during("v0", traffic)
    assert (device["longest_wait_ns"], device["mean_wait_ns"]) == (0, 0)


def test_each_deferral_is_a_timer_poll_and_other_napis_do_not_count(wire):
    other = Wire("w0", "w1", subnet=2)

    def traffic():
        wire.send(1)
        other.send(30)
        time.sleep(1)

    for each in (wire, other):
        defer(each, 40, 5_000_000)
    device, _ = measured_during("v0", traffic)
    assert device["timer_polls_per_second"] == device["empty_polls_per_second"]
    assert device["empty_polls_per_second"] / device["packets_per_second"] == pytest.approx(40)


def test_a_wait_that_is_still_going_on_counts(wire):
    defer(wire, 1, 3600 * 10**9)
    device, _ = measured_during("v0", lambda: (wire.send(2), time.sleep(0.3)))
    assert device["longest_wait_ns"] == device["ongoing_wait_ns"] >= 3 * 10**8


@pytest.fixture
def receiver(wire):
    with wire.masked_receiver() as own:
        yield own


def test_the_busy_polled_share_is_what_the_kernel_counts(wire, receiver):
    def traffic():
        wire.send(30)
        receiver.setsockopt(socket.SOL_SOCKET, SO_BUSY_POLL, 10**7)
        receiver.setblocking(True)
        for _ in range(30):
            receiver.recv(200)

    device, _ = measured_during("v0", traffic)
    with LiveHost() as host:
        assert 0 < device["busy_polled_share"] == round(read_busy_polled(host) / 30, 6)


def test_a_queue_that_is_never_polled_shows_only_while_events_restart_its_timer(wire, receiver):
    def events(count):
        for _ in range(count):
            assert epoll.poll(0)
        time.sleep(0.1)

    [napi] = rawnetlink.napis(wire.name)
    rawnetlink.napi_set(napi["id"], irq_suspend_timeout=7200 * 10**9)
    with select.epoll() as epoll:
        fcntl.ioctl(epoll, EPIOCSPARAMS, struct.pack("IHBx", 0, 64, 1))
        epoll.register(receiver, select.EPOLLOUT)
        quiet, held = (measured_during("v0", lambda n=n: events(n))[0] for n in (0, 3))
    assert quiet["ongoing_wait_ns"] == 0 and held["ongoing_wait_ns"] >= 10**8


def test_queues_that_the_driver_does_not_link_are_shown_by_their_napis(v0):
    ids = [napi["id"] for napi in rawnetlink.napis(v0)]
    top = ("top", v0, "--count", 1, "--interval", "0.05")
    [device] = napictl(*top, "--json").json["devices"]
    assert [(napi["id"], napi["longest_wait_ns"]) for napi in device["napis"]] == [
        (napi, 0) for napi in sorted(ids)
    ]
    assert {queue["longest_wait_ns"] for queue in device["queues"]} == {None}
    assert all(f" napi{napi} " in napictl(*top).out for napi in ids)


def test_without_the_rights_waits_are_unknown_and_enable_needs_the_guard_off():
    def run(*command):
        return subprocess.run([*WITHOUT_BPF, *map(str, command)], capture_output=True, text=True)

    reason = "no permission to trace polls"
    with harms.healthy("nginx", "light") as server:
        top = ("top", "--count", 1, "--interval", "0.1")
        report = json.loads(run(*top, "--json").stdout)
        assert reason in report["waits_unknown"] and reason in run(*top).stdout
        assert {report["devices"][0][key] for key in FIGURES} == {None}
        enable = ("enable", "v0", "--pid", *server.pids, "--cpus", "none")
        refused = run(*enable)
        assert (refused.returncode, rawnetlink.timings("v0")) == (1, [(0, 0, 0)])
        assert reason in refused.stderr and "--guard off" in refused.stderr
        assert run(*enable, "--guard", "off").returncode == 0
        assert rawnetlink.timings("v0") == [rawnetlink.SUSPEND20]
        assert reason in run("doctor").stdout


def test_metrics_have_the_waits_of_suspended_queues_from_the_daemon():
    def scrape():
        return Scrape(napictl("metrics").out)

    with harms.timeout_zero(light=True) as server, harms.neighbour("memcached", "light") as other:
        napictl("app", "set", "--pid", *server.pids, "--guard", "off")
        server.suspend()
        other.suspend("defer20")
        with running_daemon():
            eventually(lambda: any(wait > 0.019 for wait in scrape().values("p99_wait_seconds")))
            metrics = scrape()
        assert scrape().values("longest_wait_seconds") == []
    mean, longest = (metrics.value(f"{k}_wait_seconds", device="v0") for k in ("mean", "longest"))
    assert 0 < mean <= longest and metrics.value("busy_polled_share") == 0
    assert metrics.value("empty_polls_per_second") > 0


def test_doctor_warns_of_empty_polls_until_its_fix_has_run():
    with harms.healthy("nginx", "trickle"):
        assert "empty-polls" not in findings()
        napictl("set", "v0", "--preset", "defer20")
        finding = eventually(lambda: findings().get("empty-polls"))
        assert (finding["severity"], finding["device"]) == ("warning", "v0")
        run_fix(finding)
        assert "empty-polls" not in findings()
