"""Observing comes before planning and can be recorded, and all who judge a server agree."""

import json
import re
import time
from itertools import count
from typing import get_args

import pytest

from napictl.core.keys import UnitKey
from napictl.discover.survey import Survey
from napictl.engine.profiles import StatePlanner
from napictl.engine.surveys import record_observations, survey_from_records
from napictl.server.harm import Cause, assess
from napictl.server.measure import Patience, measure
from napictl.server.place import observe_apps
from napictl.server.record import from_json, to_json
from napictl.state.folder import Folder
from napictl.state.journal import Journal
from tests.support.findings import faults, findings
from tests.support.running import napictl

WEB = "web.service"


@pytest.fixture
def host(busy_host):
    return busy_host


def suspend():
    """Turn both halves on without steering, and return the ids of the warnings."""
    napictl("set", "eth0", "--preset", "suspend20")
    report = napictl("app", "set", "--unit", WEB, "--preset", "suspend20", "--json").json
    return {warning.partition(":")[0] for warning in report["warnings"]}


def memcached(host):
    """One process whose main thread accepts, and whose four others say nothing without traffic."""
    [pid] = host.serve(WEB, 1, name="memcached")
    epolls, fds = host.processes([pid])[0]["epolls"], count(5)
    epolls += [epolls[0] | {"fd": (fd := next(fds)), "file": fd} for _ in range(4)]
    host.put(f"/proc/{pid}/cmdline", "memcached\0-t4\0-N4\0")


SERVERS = pytest.mark.parametrize("start", [lambda host: host.serve(WEB, 4), memcached])


def metric(name):
    [family] = [f for f in napictl("metrics", "--json").json["metrics"] if f["name"] == name]
    return sum(sample["value"] for sample in family["samples"])


@pytest.mark.parametrize(
    ("load", "starves", "cause"),
    [
        ({}, False, "epoll-several-napis"),
        ({"upstream": 8}, False, "proxy-several-napis"),
        ({"clients": 1, "loopback": 1}, True, "epoll-local-clients"),
        ({"clients": 0, "without_napi": 8}, False, "app-without-napi"),
    ],
)
def test_a_command_doctor_and_a_recording_give_the_same_cause(host, load, starves, cause):
    host.serve(WEB, 2)
    host.load(WEB, **load)
    host.starving = {WEB} if starves else set()
    assert cause in suspend()
    assert faults("eth0", "--unit", WEB).keys() - {"queues-on-one-cpu"} == {cause}
    survey = Survey(host)
    app = survey.app(UnitKey(WEB))
    server = survey.observer.observe(app)
    found = measure(survey, survey.receiving().devices, [server], Patience(0, 2))
    stored = json.loads(json.dumps(to_json(found.servers[0])))
    assert [(harm.cause, harm.degree) for harm in assess(from_json(stored))] == [(cause, "present")]
    assert to_json(from_json(stored)) == stored


def test_a_server_is_not_blamed_for_a_queue_that_another_starves(host):
    [culprit] = host.serve("other.service", 1, 8080)
    host.serve(WEB, 1)
    host.load(WEB, clients=1)
    suspend()
    napictl("app", "set", "--unit", "other.service", "--preset", "suspend20")
    host.starving = {"other.service"}
    found = findings("eth0", "--unit", WEB)
    assert not found.keys() & set(get_args(Cause))
    assert found["not-checked"]["fix"] == f"napictl doctor --pid {culprit}"
    assert "no queue goes unpolled" not in str(found)


@SERVERS
def test_planning_neither_sleeps_nor_samples_nor_opens_the_journal(host, monkeypatch, start):
    start(host)
    napictl("enable", "eth0", "--unit", WEB)
    planner = StatePlanner(survey := Survey(host), Journal().state())
    host.costs.clear()
    planner.observe(survey)
    assert host.costs["listings"] and bool(host.costs["samples"]) == (start is memcached)
    host.costs.clear()
    monkeypatch.setattr(time, "sleep", lambda _: pytest.fail("it sleeps"))
    monkeypatch.setattr(Folder, "__init__", lambda *_: pytest.fail("it opens the journal"))
    plan = planner(survey)
    assert "irq-cpus" in {item.setting for item in plan.wanted} and not +host.costs


@SERVERS
def test_metrics_counts_a_servers_drift_without_disturbing_it(host, start):
    start(host)
    napictl("enable", "eth0", "--unit", WEB)
    host.costs.clear()
    assert metric("napictl_drift_values") == 0
    host.write(f"/proc/irq/{host.nics['eth0'].irqs[0]}/smp_affinity_list", "7")
    assert metric("napictl_drift_values") == 1
    assert not +host.costs


def test_of_a_server_that_has_changed_metrics_counts_only_what_needs_no_observation(host):
    host.serve(WEB, 4)
    napictl("enable", "eth0", "--unit", WEB)
    host.serve(WEB, 4)
    host.costs.clear()
    assert (metric("napictl_drift_values"), metric("napictl_obstacles")) == (8, 0)
    assert not +host.costs
    host.run_daemon(1)
    host.set_affinity(host._units[WEB][0], [7])
    assert metric("napictl_drift_values") == len(
        napictl("diff", "--json", expect=3).json["changes"]
    )


def test_a_server_that_has_changed_brings_no_drift_on_the_one_placed_after_it(host):
    for unit, port, nic in ((WEB, 80, "eth0"), ("b.service", 81, "eth1")):
        host.serve(unit, 2, port)
        napictl("enable", nic, "--unit", unit, "--cpus", "0-3")
    host.serve(WEB, 2)
    assert set(re.findall(r'napictl_drift{target="(.*?)"', napictl("metrics").out)) == {WEB}


def test_the_daemon_samples_no_server_that_cannot_be_steered(host):
    memcached(host)
    napictl("enable", "eth0", "--unit", WEB)
    napictl("set", "eth0", "--rss-queues", "0-1")
    host.costs.clear()
    assert "refused" in [entry["event"] for entry in host.run_daemon(30)]
    assert not host.costs["samples"]


def test_a_command_also_judges_a_named_server_in_another_namespace(host, monkeypatch):
    host.serve(WEB, 1)
    host.load(WEB, clients=0, without_napi=8)
    monkeypatch.setattr(host, "contains", lambda pid: False)
    assert "app-without-napi" in suspend()


def test_a_server_that_ends_before_it_is_placed_is_only_pending(host):
    pids = host.serve(WEB, 4)
    napictl("enable", "eth0", "--unit", WEB)
    planner = StatePlanner(survey := Survey(host), Journal().state())
    planner.observe(survey)
    for pid in pids:
        del host._files[f"/proc/{pid}/task/{pid}/status"]
        host._files.pop(f"/proc/{pid}/status")
    host._is_worker = lambda pid: False
    [obstacle] = planner(survey).obstacles
    assert obstacle.pending and "have just ended" in obstacle.error.message


def test_a_plan_for_which_nothing_was_observed_lets_no_worker_poll(host):
    host.serve(WEB, 4)
    napictl("enable", "eth0", "--unit", WEB)
    changes = StatePlanner(survey := Survey(host), Journal().state())(survey).changes
    assert [(c.setting, c.new) for c in changes] == [("prefer-busy-poll", "off")] * 4


def test_recording_one_server_keeps_the_record_of_another(host):
    host.serve(WEB, 2)
    host.serve("b.service", 2, 81)
    for unit in (WEB, "b.service"):
        observe_apps(survey := Survey(host), {UnitKey(unit): {"cpus": "local"}})
        with Journal().lock():
            record_observations(survey, Journal())
    survey = survey_from_records(host, Journal())
    assert len(survey.observer.observe(survey.app(UnitKey(WEB))).acceptors) == 2
