"""`enable` from its command line to its verdict, on a modelled host."""

from collections import Counter
from pathlib import Path

import pytest

from napictl.core.errors import Failure
from napictl.server import catalog, observe
from napictl.server.catalog import ServerType
from tests.support.findings import findings
from tests.support.running import napictl

WEB = "web.service"


@pytest.fixture
def host(busy_host):
    return busy_host


def enable(*options, **expect):
    return napictl("enable", "--unit", WEB, *options, **expect)


def test_it_finds_the_nic_steers_pins_and_proves_that_suspension_works(host):
    host.serve(WEB, 4)
    host.load(WEB)
    before = host.values()
    report = enable("--json").json
    assert host.workers(WEB) == [(n, str(n), True) for n in range(4)]
    assert (report["way"], report["proven"]) == ("listeners", True)
    assert [report[when]["busy_polled_share"] for when in ("before", "after")] == [0, 1]
    rows = [(w["device"], w["queue"], w["irq_cpus"], w["connections"]) for w in report["workers"]]
    assert rows == [("eth0", n, str(n), 8) for n in range(4)]
    assert "suspension-working" in findings()
    assert "Nothing to change." in enable().out
    napictl("undo")
    assert host.values() == before


def test_a_dry_run_gives_the_layout_and_changes_nothing(host):
    host.serve(WEB, 4)
    before = host.values()
    report = enable("eth0", "--dry-run", "--json").json
    assert [(w["queue"], w["worker_cpus"]) for w in report["workers"]] == [
        (n, str(n)) for n in range(4)
    ]
    assert (host.values(), report["proven"]) == (before, False)


@pytest.mark.parametrize(
    ("load", "told"),
    [
        ({"upstream": 8}, "web.service is a proxy"),
        ({"loopback": 1}, "busy loopback clients"),
        ({"clients": 0, "without_napi": 8}, "without a NAPI id"),
    ],
)
def test_a_server_whose_traffic_foretells_harm_is_refused(host, load, told):
    host.serve(WEB, 4)
    host.load(WEB, **load)
    before = host.values()
    refusal = enable("eth0", expect=1).err
    assert told in refusal and "--preset defer20" in refusal and "rolled back" not in refusal
    assert host.values() == before
    enable("eth0", "--preset", "defer20")


def test_a_replica_is_no_proxy_and_a_proxy_may_have_the_only_queue(host):
    host.serve(WEB, 4)
    host.load(WEB, clients=8, upstream=1)
    enable("--dry-run")
    host.load(WEB, clients=0, upstream=8)
    assert "is a proxy" in enable("--dry-run", expect=1).err
    assert enable("--channels", "1", "--json").json["way"] == "one-queue"


def test_a_harm_that_only_suspension_shows_is_rolled_back(host):
    host.serve(WEB, 4)
    host.load(WEB)
    host.starving.add(WEB)
    before = host.values()
    refusal = enable(expect=1).err
    assert "the check found harm (epoll-local-clients)" in refusal and "rolled back" in refusal
    assert "hint: give local clients a server of their own; or run 'napictl enable" in refusal
    assert host.values() == before


def test_where_waits_cannot_be_measured_suspension_takes_guard_off(host):
    host.serve(WEB, 4)
    host.load(WEB)
    host.untraceable, before = (
        Failure("there is no tracepoint", "use another kernel"),
        host.values(),
    )
    for options in ((), ("--dry-run",), ("--guard", "on")):
        refusal = enable(*options, expect=1).err
        assert "there is no tracepoint" in refusal and "--guard off" in refusal
    assert host.values() == before
    enable("--preset", "defer20")
    report = enable("--guard", "off", "--save", "--json").json
    assert host.workers(WEB) == [(n, str(n), True) for n in range(4)] and not report["proven"]
    assert "could not check how long packets wait: there is no tracepoint" in report["warnings"]
    assert 'guard = "off"' in Path(report["saved"]).read_text()


def test_it_waits_only_briefly_for_earlier_connections_and_then_proves_nothing(host):
    host.serve(WEB, 4)
    host.load(WEB)
    host.early = [0]
    report = enable("--json").json
    assert (report["early_connections"], report["proven"]) == (1, False)
    assert not any(polls for *_, polls in host.workers(WEB))


def test_a_flow_rule_that_takes_a_reset_needs_channels_to_be_named(host):
    host._symlinks[host.nics["eth0"].path.replace("net/eth0", "driver")] = "../../drivers/i40e"
    host.serve(WEB, 1, 6379, "redis-server")
    assert "ntuple would reset the NIC" in enable("eth0", expect=1).err
    assert enable("eth0", "--channels", "4", "--json").json["way"] == "ports"


def test_save_writes_a_profile_that_leaves_no_drift_until_undo(host, tmp_path):
    host.serve(WEB, 4)
    enable("eth0", "--save")
    [profile] = (tmp_path / "napictl.d").iterdir()
    assert 'steer = "eth0"' in profile.read_text() and napictl("diff").out == "No drift.\n"
    napictl("undo")
    assert not profile.exists()


def test_a_new_server_is_one_row(host, monkeypatch):
    def advice():
        host.serve(WEB, 5, name="newd")
        too_many = enable("eth0", expect=1).err
        host.serve(WEB, 1, name="newd")
        host.load(WEB)
        return too_many, findings("--unit", WEB)["epoll-several-napis"]["fix"]

    host.nics["eth0"].flows.read = lambda kind, count: []  # no flow rules, which would also do
    assert [("newd" in text, "share" in text) for text in advice()] == [(False, False)] * 2
    row = ServerType("newd", "share {port}", "add 'share' to newd.conf", "threads {count}")
    monkeypatch.setattr(catalog, "SERVERS", [*catalog.SERVERS, row])
    too_many, fix = advice()
    assert 'put "threads 4" in the configuration of newd' in too_many
    assert fix == "add 'share' to newd.conf, and run 'napictl enable'"


def test_a_busy_thread_that_it_has_waited_for_is_pinned(host, monkeypatch):
    host.serve(WEB, 4)
    looks, real = Counter(), observe.runners

    def asleep_once(host, pid, instances):
        looks[pid] += 1
        return real(host, pid, instances) if looks[pid] == 30 else {}

    monkeypatch.setattr(observe, "runners", asleep_once)
    enable("eth0")
    assert [cpus for _, cpus, _ in host.workers(WEB)] == list("0123")


def test_workers_that_poll_only_by_the_sysctl_are_no_reason_to_roll_back(host):
    host.serve(WEB, 4)
    host.load(WEB, upstream=2)
    host.early = [0]
    host.put("/proc/sys/net/core/busy_poll", 50)
    assert enable("--json").json["early_connections"] == 1
