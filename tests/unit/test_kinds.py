"""The contract that every kind of setting keeps, and what is particular to some."""

import json
import re
from contextlib import nullcontext
from dataclasses import replace

import pytest

from napictl.core.changes import Rule, grouped
from napictl.core.errors import Failure
from napictl.core.keys import UnitKey
from napictl.core.model import App
from napictl.discover.survey import Survey
from napictl.engine.commands import set_devices
from napictl.engine.commit import rehearse
from napictl.host.recorded import RecordedHost
from napictl.kinds.base import IntentKind
from napictl.kinds.irq import read_pins
from napictl.kinds.napi_thread import ThreadKind
from napictl.registry import KINDS, kind_of
from napictl.state.journal import Journal
from napictl.state.wanted import State
from tests.support import memory, scopes
from tests.support.daemons import section
from tests.support.faults import before_each_write, count_writes, fail
from tests.support.rounds import Rounds
from tests.support.running import ROOT, napictl
from tests.support.trials import RateHost, registered
from tests.support.tx_maxrate import TxMaxRate

UNIT = "web.service"
# For each kind, what a profile says to change every one of its settings.
PROFILES = {
    "Channels": "channels = 3",
    "Rings": 'rx-ring = "max"\ntx-ring = 512',
    "Features": 'gro = "off"\nlro = true',
    "Coalescing": "rx-usecs = 8\ntx-usecs = 16\nrx-frames = 4\ntx-frames = 32\n"
    "adaptive-rx = false\nadaptive-tx = false",
    "NapiValues": 'preset = "suspend20"\nthreaded = "on"',
    "EpollValues": 'preset = "napibusy"',
    "Steering": 'steer = "eth1"',
    "WorkerCpus": 'steer = "eth1"\ncpus = "5,2"',
    "IrqCpus": 'cpus = "5,2"',
    "XpsCpus": 'cpus = "5,2"',
    "ThreadPriority": 'thread-priority = 50\nthreaded = "on"',
    "Rps": 'rps-cpus = "2-3"\nrps-flow-count = 64',
    "RssUdpPorts": 'rss-udp-ports = "on"',
    "Ntuple": '[[device.queue]]\nids = 1\nports = "udp/53"',
    "RssQueues": "rss-queues = [1]",
    "Ports": '[[device.queue]]\nids = 0\nports = ["tcp/6379", "udp6/53"]',
    "ThreadCpus": 'cpus = "5,2"\nthreaded = "on"',
    "TxMaxRate": "tx-maxrate = 100",
}
# An intent has no place on a host, and tests of its own.
TESTED = [*(kind for kind in KINDS if not isinstance(kind, IntentKind)), TxMaxRate()]


@pytest.fixture
def host(monkeypatch, tmp_path):
    host = memory.install(monkeypatch, tmp_path, RateHost())
    host.serve(UNIT, 2)
    return host


def name_of(kind):
    return type(kind).__name__


@pytest.fixture(params=TESTED, ids=name_of)
def kind(request, write_profile):
    body = PROFILES[type(request.param).__name__]
    is_app = request.param.applies_to is App
    write_profile(f'[[app]]\nunit = "{UNIT}"\n{body}' if is_app else section("eth1", body))
    with nullcontext() if request.param in KINDS else registered(request.param):
        yield request.param


def places(host, kind):
    survey = Survey(host)
    subject = survey.app(UnitKey(UNIT)) if kind.applies_to is App else survey.select(["eth1"])[0][0]
    return {setting.name: survey.places(subject, setting.name) for setting in kind.settings}


def test_each_setting_has_one_kind():
    claims = grouped((s.name for kind in KINDS for s in kind.settings), str)
    assert {name for name, own in claims.items() if own[1:]} == set()


def test_it_is_planned_written_once_and_undone(host, kind, monkeypatch):
    before = host.values()
    changes = napictl("apply", "--json").json["changes"]
    for name, found in places(host, kind).items():
        written = {change["new"] for change in changes if change["setting"] == name}
        assert set() < written <= {place.value for place in found}
        assert len({place.slots[0] for place in found}) == len(found)
    log = count_writes(monkeypatch)
    napictl("diff")
    napictl("apply")
    assert log == []
    napictl("undo")
    assert host.values() == before


def test_a_failure_of_its_last_write_leaves_all_as_it_was(host, kind, monkeypatch):
    before = host.values()
    with monkeypatch.context() as patch:
        log = count_writes(patch)
        napictl("apply")
        last = max(n for n, (_, values) in enumerate(log) if kind_of(min(values)) is kind)
    napictl("undo")
    before_each_write(monkeypatch, lambda n: n == last and fail(22))
    assert "injected fault" in napictl("apply", expect=1).err
    assert host.values() == before


def test_a_write_that_does_nothing_is_caught(host, kind, monkeypatch):
    monkeypatch.setattr(kind, "write", lambda *arguments: None)
    assert "reads back as" in napictl("apply", expect=1).err


def test_reset_restores_it(host, kind):
    before = host.values()
    napictl("apply")
    napictl("reset")
    assert host.values() == before


def test_the_daemon_keeps_it(host, kind):
    napictl("diff", expect=3)
    assert Rounds(host).run() == []
    napictl("diff")


def test_its_export_loads_again(host, kind, tmp_path):
    napictl("apply")
    tuned = host.values()
    (file := tmp_path / "exported.toml").write_text(napictl("export", "eth1").out)
    napictl("undo")
    assert host.values() != tuned
    napictl("apply", file)
    assert host.values() == tuned


@pytest.mark.parametrize("check", scopes.CHECKS)
@pytest.mark.parametrize(
    ("kind", "setting"),
    [
        pytest.param(kind, setting, id=setting.name)
        for kind in TESTED
        if kind.applies_to is not App
        for setting in kind.options
    ],
    indirect=["kind"],
)
def test_each_option_of_a_device(host, kind, setting, check):
    """With the value that its kind's profile gives it."""
    for nic in host.nics.values():  # or an export would leave their numbers to the driver
        if not setting.name.startswith("adaptive"):
            nic.ethtool["coalesce"] |= {"use-adaptive-rx": 0, "use-adaptive-tx": 0}
    changes = napictl("apply", "--json").json["changes"]
    value = next(change["new"] for change in changes if change["setting"] == setting.name)
    napictl("undo")
    if isinstance(kind, ThreadKind):
        napictl("set", "eth1", "--threaded", "on")
    check(host, scopes.Sample(setting, str(value)))


def test_an_app_without_a_place_for_an_option_is_refused(host, monkeypatch):
    monkeypatch.setattr(kind_of("prefer-busy-poll"), "get", lambda *arguments: ())
    refusal = napictl("app", "set", "--unit", UNIT, "--prefer-busy-poll", "on", expect=1).err
    assert "has no epoll instance" in refusal


def test_only_kinds_that_must_agree_share_a_group():
    groups = grouped(TESTED[:-1], lambda kind: kind.group)
    assert {group: {*map(name_of, kinds)} for group, kinds in groups.items() if kinds[1:]} == {
        "cpus": {"IrqCpus", "XpsCpus", "ThreadCpus", "WorkerCpus"},
        "rss": {"Ntuple", "RssQueues", "Ports"},
    }
    assert {"channels", "rings", "features", "coalescing"} <= groups.keys()  # the log's events


def test_a_snapshot_has_what_it_reads(host, kind):
    napictl("apply")
    document = json.loads(napictl("snapshot").out)
    if kind is kind_of("steering"):  # a recording has no addresses
        assert RecordedHost(document).listeners() == []
        return
    if kind.applies_to is App:  # which `snapshot` leaves out, though a recording can hold it
        document["processes"] = host.processes([5000, 5001])
        document["files"] |= {p: text for p, text in host._files.items() if p.endswith("/status")}
        document["files"][f"/sys/fs/cgroup/{UNIT}/cgroup.procs"] = "5000\n5001\n"
    assert places(RecordedHost(document), kind) == places(host, kind)


def test_a_setting_that_no_kind_claims_is_an_error(host):
    with pytest.raises(Failure, match="no setting rx-jumbo-ring"):
        rehearse(host, Journal(), set_devices(["eth0"], Rule({"rx-jumbo-ring": 512})), State())


def test_the_example_in_contributing_is_a_whole_setting(host, write_profile):
    [module] = re.findall(r"```python\n(.*?)```", (ROOT / "CONTRIBUTING.md").read_text(), re.S)
    exec(module, example := {})
    host.put(path := f"{host.nics['eth0'].path}/tx_queue_len", 1000)
    with registered(example["TxQueueLength"]()):
        assert "1000  77" in napictl("set", "eth0", "--tx-queue-len", "77").out
        assert napictl("show", "eth0", "--json", "--all").json["devices"][0]["tx_queue_len"] == 77
        assert "tx-queue-len 77" in napictl("show", "eth0", "--all").out
        assert json.loads(napictl("snapshot").out)["files"][path] == "77\n"
        write_profile(napictl("export", "eth0").out)
        napictl("undo")
        assert host.read_int(path) == 1000
        assert "tx-queue-len" in napictl("diff", expect=3).out
        Rounds(host).run()
        assert host.read_int(path) == 77
        assert "doesn't let" in napictl("set", "eth1", "--tx-queue-len", "77", expect=1).err


def test_irqbalance_hears_of_a_pin_before_it_is_written_and_of_its_end(host, monkeypatch):
    seen = []
    with monkeypatch.context() as patch:
        before_each_write(patch, lambda n: seen.append((read_pins(Journal()), host.rescans)))
        napictl("pin", "eth0", "--cpus", "3", "--queues", "1")
    assert ([pin[:2] for pin in seen[0][0]], seen[0][1]) == ([(103, "ice-eth0-TxRx-1")], 1)
    napictl("undo")
    assert (read_pins(Journal()), host.rescans) == ([], 2)


def test_a_profiles_pins_stay_listed_beside_others_until_they_are_reset(host, write_profile):
    write_profile(section("eth0", 'cpus = "1-2"'))
    napictl("apply")
    napictl("pin", "eth1", "--cpus", "3")
    assert [pin.irq for pin in read_pins(Journal())] == [102, 103, 106, 107]
    napictl("reset", "eth0")
    Rounds(host).run()
    assert [pin.irq for pin in read_pins(Journal())] == [106, 107]


def test_values_wait_for_the_queues_of_a_slow_driver(host):
    host.reset_delay = 3
    napictl("set", "eth1", "--channels", "3", "--preset", "defer20")
    assert [values for values, *_ in host.values()["eth1"]] == [[100, 20_000, 0, 0]] * 3


def test_undo_clears_the_queues_that_it_takes_away(host):
    napictl("set", "eth0", "--channels", "3", "--preset", "suspend20")
    napictl("undo")
    napictl("set", "eth0", "--channels", "3")
    assert [values for values, *_ in host.values()["eth0"]] == [[0, 0, 0, 0]] * 3


def test_a_queue_list_makes_no_value_for_a_queue_that_cannot_exist(host, tmp_path):
    block = '[[device.queue]]\nids = "0-65535"\npreset = "suspend20"\ncpus = "all"\n'
    (file := tmp_path / "wide.toml").write_text(section("eth0", block * 10))
    assert "eth0 has no RX queue 2-65535" in napictl("apply", file).err
    slots = {str(item.slot) for item in Journal().state().overrides}
    assert slots == {"rx-0", "rx-1", "rx-2", "tx-0", "tx-1"}


def test_advice_does_not_scan_the_changes_once_for_each(host, kind, monkeypatch):
    class Counted(list):
        scans = 0

        def __iter__(self):
            self.scans += 1
            return super().__iter__()

    advise, scans = kind.advise, {}

    def advise_on_copies(plan, view):
        for copies in (1, 20):
            changes = Counted(plan.changes * copies)
            advise(replace(plan, changes=changes), view)
            scans[copies] = changes.scans

    monkeypatch.setattr(kind, "advise", advise_on_copies)
    napictl("apply", "--dry-run")
    assert scans[20] == scans[1]
