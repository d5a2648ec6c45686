"""What a scope's base class does for a kind, tried with tx-maxrate."""

import pytest

from napictl.core.keys import EVERY_SLOT
from napictl.kinds.base import Description
from tests.support import memory, scopes
from tests.support.daemons import section
from tests.support.faults import count_writes
from tests.support.rounds import Rounds
from tests.support.running import napictl
from tests.support.trials import RateHost, registered
from tests.support.tx_maxrate import TxMaxRate

RATE = ("--tx-maxrate", "100")


@pytest.fixture
def host(monkeypatch, tmp_path):
    return memory.install(monkeypatch, tmp_path, RateHost(queues=3))


@pytest.fixture(autouse=True)
def kind(host):
    with registered(TxMaxRate()) as kind:
        yield kind


def test_it_shows_on_the_tx_queue():
    napictl("set", "eth1", *RATE, "--queues", "1")
    [device] = napictl("show", "eth1", "--all", "--json").json["devices"]
    shown = [(q["type"], q["tx_maxrate"]) for q in device["queues"] if "tx_maxrate" in q]
    assert shown == [("tx", 0), ("tx", 100), ("tx", 0)]
    assert "tx-maxrate 0 (tx 0,2); 100 (tx 1)" in napictl("show", "eth1", "--all").out


def test_its_export_applies(host, write_profile):
    napictl("set", "eth1", *RATE, "--queues", "0,2")
    [device] = napictl("export", "eth1", "--json").json["device"]
    assert (device["tx-maxrate"], device["queue"]) == (100, [{"ids": "1", "tx-maxrate": 0}])
    write_profile(napictl("export", "eth1").out)
    napictl("undo")
    assert host.rates() == [0, 0, 0]
    napictl("apply")
    assert host.rates() == [100, 0, 100]


def test_a_napi_means_its_tx_queue(host):
    napictl("set", "eth1", *RATE, "--napi", host.nics["eth1"].napis[2]["id"])
    assert host.rates() == [0, 0, 100]


def test_queues_are_counted_in_its_direction(host, monkeypatch):
    every = host._queues
    monkeypatch.setattr(
        host, "_queues", lambda nic: [q for q in every(nic) if q["type"] == "tx" or not q["id"]]
    )
    napictl("set", "eth1", *RATE, "--queues", "2")
    assert host.rates() == [0, 0, 100]
    assert "has no TX queue 3" in napictl("set", "eth1", *RATE, "--queues", "3", expect=1).err


def test_a_missing_file_is_the_cause_and_nothing_is_written(host, monkeypatch):
    log = count_writes(monkeypatch)
    refusal = napictl("set", "eth0", *RATE, "--preset", "defer20", expect=1).err
    assert "eth0 has no TX queue with tx-maxrate" in refusal
    del host._files[host.rate_files[1]]
    assert "TX queue 1 has no tx-maxrate" in napictl("set", "eth1", *RATE, expect=1).err
    assert log == []
    napictl("set", "eth1", *RATE, "--queues", "0,2")
    assert host.rates() == [100, None, 100]


def test_a_nic_that_lacks_it_gets_the_rest_from_the_daemon_only(host, write_profile):
    write_profile(section("eth*", 'preset = "defer20"\ntx-maxrate = 100'))
    before = host.values()
    napictl("apply", expect=1)
    assert host.values() == before
    [problem] = Rounds(host).run()
    assert problem.startswith("eth0 has no TX queue with tx-maxrate")
    assert [values[:2] for values, *_ in host.values()["eth0"]] == [[100, 20_000]] * 3
    assert host.rates() == [100] * 3


def on_rx_queues(kind):
    describe = kind.describe
    return lambda *arguments: Description(places={"rx": describe(*arguments).places["tx"]})


@pytest.mark.parametrize(
    ("check", "member", "make_fault"),
    [
        (scopes.shows_where_it_is_held, "describe", on_rx_queues),
        (scopes.survives_an_export, "export", lambda _: lambda *_: None),
        (
            scopes.changes_only_what_is_selected,
            "_select_by_napi",
            lambda _: lambda *_: [EVERY_SLOT],
        ),
        (scopes.is_refused_where_it_is_missing, "check", lambda _: lambda *_: None),
    ],
)
def test_the_contract_catches_a_kind_with_this_fault(host, kind, check, member, make_fault):
    setattr(kind, member, make_fault(kind))
    with pytest.raises(AssertionError):
        check(host, scopes.Sample(kind.options[0], "100"))
