"""The daemon's loop and its guard, from the command line, on a modelled host."""

import pytest

from napictl.core.errors import Failure
from napictl.host.base import News
from napictl.nic.survey import DeviceSurvey
from tests.support.daemons import section
from tests.support.prometheus import Scrape
from tests.support.running import napictl

WEB = "web.service"


@pytest.fixture
def host(busy_host):
    return busy_host


@pytest.fixture
def enabled(host):
    host.serve(WEB, 4)
    host.load(WEB)
    napictl("enable", "--unit", WEB)


def polling(host):
    return [polls for *_, polls in host.workers(WEB)]


def events(log):
    return [entry["event"] for entry in log if entry["event"] not in ("profiles", "stop")]


def defer(host, name="eth1"):
    return host.values()[name][0][0][0]


def test_an_event_brings_a_repair_at_once_and_a_silent_loss_at_the_interval(host, write_profile):
    write_profile(section("eth1"))
    nic, seen = host.nics["eth1"], []

    def flap():
        host.restart(nic)
        return News(links=frozenset([nic.link["ifindex"]]))

    def look():
        seen.append(defer(host))

    script = {1: flap, 1.1: look, 10: lambda: host.restart(nic), 10.5: look, 17.5: look}
    assert events(host.run_daemon(18, script)) == ["repair"] * 3
    assert seen == [100, 0, 100]


def test_a_reload_adopts_an_edit_and_a_broken_one_leaves_the_old_in_force(host, write_profile):
    def edit(text):
        write_profile(text)
        return News(reload=True)

    script = {
        1: lambda: edit(section("eth1", 'preset = "defer20"\ndefer-hard-irqs = 5')),
        2: lambda: edit("[[device"),
        3: lambda: host.restart(host.nics["eth1"]),
    }
    assert events(host.run_daemon(11, script)) == ["repair", "broken-profile", "repair"]
    assert defer(host) == 5


def test_it_reverts_for_a_timer_that_was_lost(host):
    napictl("set", "eth1", "--preset", "defer20", "--revert-after", "5")
    seen = []
    assert events(host.run_daemon(7, {4.9: lambda: seen.append(defer(host))})) == ["revert"]
    assert (seen, defer(host)) == ([100], 0)


def test_a_trip_takes_suspension_off_and_the_retry_brings_it_back(host, enabled):
    seen = {}

    def look(when):
        seen[when] = polling(host), napictl("status", "--json").json["daemon"]["guard_trips"]

    script = {
        9: lambda: look("healthy"),
        10: lambda: host.starving.add(WEB),
        11.5: lambda: look("tripped"),
        16: host.starving.clear,
        50: lambda: look("retried"),
    }
    log = host.run_daemon(51, script)
    assert seen["healthy"] == seen["retried"] == ([True] * 4, [])
    assert seen["tripped"][0] == [False] * 4 and defer(host, "eth0") == 100
    assert [(trip["app"], trip["cause"]) for trip in seen["tripped"][1]] == [(WEB, "never-polls")]
    assert events(log) == ["repair", "guard", "guard-retry", "repair"]


def test_guard_off_leaves_a_starving_server_alone(host, enabled):
    napictl("app", "set", "--unit", WEB, "--guard", "off")
    host.starving.add(WEB)
    assert (events(host.run_daemon(10)), polling(host)) == ([], [True] * 4)


def test_metrics_keep_a_wait_for_a_minute_or_two_and_only_while_the_daemon_runs(host, enabled):
    napictl("app", "set", "--unit", WEB, "--guard", "off")
    seen = {}

    def scrape(when):
        metrics = Scrape(napictl("metrics").out)
        names = ("longest_wait_seconds", "busy_polled_share")
        seen[when] = [v for name in names for v in metrics.values(name, device="eth0", queue=0)]

    script = {5: lambda: host.starving.add(WEB), 10: host.starving.clear}
    host.run_daemon(131, script | {t: lambda t=t: scrape(t) for t in (3, 9, 70, 130)})
    scrape("ended")
    assert (seen[3], seen[130], seen["ended"]) == ([1e-6, 1], [1e-6, 1], [])
    assert 1.8 < seen[9][0] < 4.2 and seen[70][0] == pytest.approx(5, abs=1.1)


def test_a_daemon_that_cannot_measure_says_why_it_guards_nothing(host, enabled):
    host.untraceable = Failure("the kernel's lockdown forbids tracing it", "lift it")
    [entry] = [entry for entry in host.run_daemon(3) if entry["event"] == "unguarded"]
    assert entry["message"].endswith("wait: the kernel's lockdown forbids tracing it; lift it")


def test_a_round_with_nothing_to_repair_surveys_once_and_disturbs_no_server(
    host, enabled, write_profile, monkeypatch
):
    write_profile(section("eth1", 'preset = "defer20"\ncpus = "4-7"\nrx-ring = 512'))
    napictl("apply")
    begin = DeviceSurvey.__init__
    monkeypatch.setattr(
        DeviceSurvey, "__init__", lambda *args: host.costs.update(["surveys"]) or begin(*args)
    )
    assert events(host.run_daemon(105, {4: host.costs.clear}, "--interval", "10")) == []
    assert +host.costs == {"surveys": 10}
