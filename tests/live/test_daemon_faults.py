"""Single rounds in this process, where a write can be made to fail."""

import socket
import time

import pytest

from napictl.daemon import backoff
from napictl.host.live import LiveHost
from tests.support.daemons import section
from tests.support.faults import before_each_write, fail
from tests.support.namespaces import add_veth, flap, sh
from tests.support.rawnetlink import BASE, SUSPEND20, timings
from tests.support.rounds import Rounds


@pytest.fixture
def rounds(v0, write_profile):
    add_veth("w0", "w1")
    write_profile(section(v0) + section("w0"))
    with LiveHost() as host:
        yield Rounds(host)


@pytest.mark.parametrize("failing", range(4))
def test_a_failed_repair_is_rolled_back_and_the_next_device_is_served(rounds, monkeypatch, failing):
    monkeypatch.setattr(backoff, "FIRST_RETRY_S", 0.0)
    before_each_write(monkeypatch, lambda n: n == failing and fail())
    [problem] = rounds.run()
    assert problem.startswith("v0: cannot set")
    assert (timings("v0"), timings("w0")) == ([BASE] * 4, [SUSPEND20] * 4)
    assert rounds.run() == []
    assert timings("v0") == [SUSPEND20] * 4


def test_a_failure_is_not_retried_early_unless_the_link_restarts(rounds, monkeypatch):
    monkeypatch.setattr(backoff, "FIRST_RETRY_S", 3600.0)
    writes = before_each_write(monkeypatch, lambda n: n == 0 and fail())
    problems, count = rounds.run(), len(writes)
    assert len(problems) == 1
    assert (rounds.run(), len(writes)) == (problems, count)
    rounds.events[socket.if_nametoindex("v0")] = time.monotonic()
    assert rounds.run() == []
    assert timings("v0") == [SUSPEND20] * 4


def test_an_incomplete_rollback_is_told(rounds, monkeypatch):
    before_each_write(monkeypatch, lambda n: n in (1, 2) and fail())
    assert "the rollback is incomplete" in rounds.run()[0]


def test_a_device_that_vanishes_midway_holds_up_no_other(rounds, monkeypatch):
    before_each_write(monkeypatch, lambda n: n == 1 and sh("ip link del v0"))
    rounds.run()
    assert timings("w0") == [SUSPEND20] * 4


def test_a_flap_in_the_middle_of_a_repair_is_no_problem(rounds, monkeypatch):
    def restart(n):
        if n == 1:
            flap("v0")
            rounds.events[socket.if_nametoindex("v0")] = time.monotonic()

    before_each_write(monkeypatch, restart)
    assert rounds.run() == rounds.run() == []
    assert timings("v0") == [SUSPEND20] * 4


def test_refused_channels_are_tried_once_and_cost_no_other_value(
    rounds, monkeypatch, write_profile
):
    write_profile(section("v0", 'preset = "suspend20"\nchannels = 2'))
    rounds.profiles.reload()
    writes = before_each_write(monkeypatch, lambda n: "channels" in writes[n][1] and fail())
    for _ in range(2):
        assert "v0 has 4 channels, not 2" in rounds.run()[0]
    assert sum("channels" in values for _, values in writes) == 1
    assert [entry.event for entry in rounds.log if "cannot set" in entry.message] == ["failure"]
    assert timings("v0") == [SUSPEND20] * 4


def test_channels_refused_while_down_are_tried_again_once_up(rounds, monkeypatch, write_profile):
    write_profile(section("v0", 'preset = "suspend20"\nchannels = 2'))
    rounds.profiles.reload()
    sh("ip link set v0 down")
    writes = before_each_write(monkeypatch, lambda n: n == 0 and fail())
    rounds.run()
    rounds.run()
    assert len(writes) == 1
    sh("ip link set v0 up")
    assert rounds.run() == []
    assert timings("v0") == [SUSPEND20] * 2
