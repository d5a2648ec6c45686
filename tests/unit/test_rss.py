"""RSS and dedicated queues, with each other and with channels. tests/vm has the real ioctls."""

import itertools

import pytest
from hypothesis import given
from hypothesis import strategies as st

from napictl.kinds import rss_table
from napictl.kinds.rss import RSS_QUEUES
from tests.support import memory
from tests.support.daemons import section
from tests.support.faults import fail
from tests.support.flows import SIZE
from tests.support.properties import seeded
from tests.support.rounds import Rounds
from tests.support.running import napictl

WEIGHTED = [0] * 2 + [1] * 6 + [3] * 8
REDIS = "--queues 3 --ports tcp/6379"


@pytest.fixture
def host(monkeypatch, tmp_path):
    return memory.install(monkeypatch, tmp_path, memory.MemoryHost(queues=4, most=6))


@pytest.fixture
def nic(host):
    return host.nics["eth0"].flows


def set_(options, expect=0):
    return napictl("set", "eth0", *options.split(), expect=expect)


def shown():
    [device] = napictl("show", "eth0", "--all", "--json").json["devices"]
    dedicated = (f"{q['id']}={q['ports']}" for q in device["queues"] if q.get("ports"))
    return device["rss_queues"], " ".join(dedicated)


def block(queue, ports):
    return f'[[device.queue]]\nids = "{queue}"\nports = "{ports}"\n'


def admins_rule(nic, queue, port=22):
    nic.ntuple = True
    nic.rules[7] = {"flow": "tcp4", "port": port, "queue": queue, "own": False}


def findings(*more):
    found = napictl("doctor", "eth0", "--json", *more, expect=None).json["findings"]
    return [finding for finding in found if finding["id"] == "rss-unused-queues"]


@seeded
@given(st.lists(st.integers(0, 3), min_size=1, max_size=40).map(tuple))
def test_any_table_comes_back_from_its_text(table):
    text = RSS_QUEUES.parse(rss_table.to_text(table, 4))
    assert rss_table.from_text(text, 4, len(table)) == table


@pytest.mark.parametrize(
    "options",
    [
        "--ports 6379",
        "--ports tcp/0",
        "--ports tcp/65536",
        "--ports ,",
        "--ports sctp/9",
        "--rss-queues none",
        "--rss-queues table:0*0",
        "--queues 1 --rss-queues 0",
    ],
)
def test_bad_input(host, options):
    set_(options, expect=2)


@pytest.mark.parametrize(
    ("first", "options", "reason"),
    [
        ("", "--ports tcp/80", "needs a queue"),
        ("", "--queues 2-3 --ports tcp/80", "leads to one queue"),
        ("", "--rss-queues 2-4", "no RX queue 4"),
        ("", "--queues 1 --ports tcp/1,tcp/2,tcp/3,tcp/4,tcp4/5", "room for 8 flow rules, not 9"),
        ("--rss-queues 3", REDIS, "no queue left"),
        (REDIS, "--rss-queues 3", "no queue left"),
        (REDIS, "--queues 2 --ports tcp/6379", "already goes to queue 3"),
        (REDIS, "--channels 3", "tcp/6379 goes to queue 3"),
        ("--queues 0 --ports tcp/80", "--channels 1", "no queue left"),
        ("--rss-queues 0-2", "--channels 2", "RSS uses queue 2"),
    ],
)
def test_a_refusal_gives_its_reason_and_changes_nothing(host, first, options, reason):
    if first:
        set_(first)
    before = host.values()
    assert reason in set_(f"{options} --dry-run", expect=None).err
    assert reason in set_(options, expect=1).err
    assert host.values() == before


@pytest.mark.parametrize(
    ("commands", "expected"),
    [
        ([REDIS], ("0-2", "3=tcp/6379")),
        ([REDIS, "--ports none"], ("default", "")),
        ([REDIS, "--queues 3 --ports udp4/53"], ("0-2", "3=udp4/53")),
        ([REDIS, "--rss-queues 1-N"], ("1-2", "3=tcp/6379")),
        (["--rss-queues 0", REDIS, "--rss-queues default"], ("0-2", "3=tcp/6379")),
        (["--rss-queues 0-1", REDIS, "--ports none"], ("0-1", "")),
        ([REDIS, "--channels 6"], ("0-2,4-5", "3=tcp/6379")),
        (["--queues 0 --ports tcp/80", "--channels 2"], ("1", "0=tcp/80")),
        ([REDIS, "--channels 2 --ports none"], ("default", "")),
        (["--rss-queues 0-2", "--channels 2 --rss-queues 1"], ("1", "")),
        (["--channels 6 --rss-queues 4-5"], ("4-5", "")),
        (["--channels 6 --rss-queues 0-3"], ("0-3", "")),
    ],
)
def test_each_command_of_a_series_is_undone_exactly(host, commands, expected):
    states = []
    for options in commands:
        states.append(host.values())
        set_(options)
    assert shown() == expected
    assert Rounds(host).run() == []
    assert shown() == expected
    for state in reversed(states):
        napictl("undo")
        assert host.values() == state


@pytest.mark.parametrize("way_back", ["undo", "reset"])
def test_an_admins_table_keeps_its_weights_and_comes_back(host, nic, way_back):
    nic.table = list(WEIGHTED)
    before = host.values()
    set_(REDIS)
    assert shown() == ("table:0*4,1*12", "3=tcp/6379")
    napictl(way_back)
    assert host.values() == before


def test_an_admins_table_is_exported(host, nic, tmp_path):
    nic.table = list(WEIGHTED)
    (file := tmp_path / "exported.toml").write_text(napictl("export", "eth0").out)
    nic.table = None
    napictl("apply", file)
    assert nic.table == WEIGHTED


def test_uneven_hash_fields_come_back(host, nic):
    nic.fields = {"udp4": 0xF4, "udp6": 0}
    assert "unevenly" in napictl("export", "eth0").out
    set_("--rss-udp-ports off")
    assert nic.fields == {"udp4": 0x34, "udp6": 0x30}
    napictl("undo")
    assert nic.fields == {"udp4": 0xF4, "udp6": 0}


def test_a_table_that_the_driver_chose_lets_channels_go(host, nic, monkeypatch):
    monkeypatch.setattr(nic, "entries", lambda queues: [n % min(queues, 3) for n in range(SIZE)])
    set_("--channels 2")
    assert shown() == ("default", "")


def test_a_driver_that_does_not_spread_again_is_told_to(host, nic):
    nic.table = nic.entries(4)
    set_("--channels 6")
    assert shown() == ("default", "")


def test_an_admins_rule_is_never_touched(host, nic):
    set_(REDIS)
    del nic.rules[7]
    admins_rule(nic, queue=2)
    assert "flow rule 7 already steers tcp4/22" in set_("--queues 1 --ports tcp/22", 1).err
    assert "flow rule 7 leads to queue 2" in set_("--channels 2 --ports none", 1).err
    napictl("undo")
    assert (list(nic.rules), nic.ntuple, nic.table) == ([7], True, None)


def test_an_admins_rule_stays_on_a_queue_whose_ports_change(host, nic):
    admins_rule(nic, queue=3)
    before = dict(nic.rules)
    assert "which napictl didn't make" in set_(REDIS).err
    assert nic.rules[7] == before[7]
    set_("--queues 3 --ports none")
    assert nic.rules == before


def test_a_rule_that_the_driver_refuses_is_named(host, nic, monkeypatch):
    write = nic.write
    monkeypatch.setattr(
        nic, "write", lambda k, e, n: fail(22) if e.get("flow") == "tcp6" else write(k, e, n)
    )
    refusal = set_(REDIS, expect=1).err
    assert "cannot set tcp6/6379 of rx 3" in refusal and "write tcp4/6379" in refusal


def test_a_profile_moves_a_port_and_the_daemon_keeps_rss_off_it(host, nic, write_profile):
    set_(REDIS)
    write_profile(section("eth0", 'rss-queues = "all"\n' + block(1, "tcp/6379")))
    napictl("apply", "--clear-overrides")
    assert shown() == ("0,2-3", "1=tcp/6379")
    for lost in ({"table": None}, {"rules": {}, "ntuple": False}):
        vars(nic).update(lost)
        napictl("diff", expect=3)
        assert Rounds(host).run() == []
        assert shown() == ("0,2-3", "1=tcp/6379")


@pytest.mark.parametrize("channels", [3, 4, 6])
def test_a_failure_of_any_write_leaves_all_as_it_was(host, write_profile, monkeypatch, channels):
    set_("--queues 1 --ports udp/53")
    set_("--queues 2 --ports tcp/80")
    keys = f'channels = {channels}\nrss-udp-ports = "on"\nrss-queues = "default"\n'
    write_profile(section("eth0", keys + block(1, "tcp/80,tcp/81") + block(2, "udp/53")))
    before, write = host.values(), host.netlink_set
    for failing in itertools.count():
        calls = itertools.count()

        def faulty(*arguments, calls=calls, failing=failing):
            return fail() if next(calls) == failing else write(*arguments)

        monkeypatch.setattr(host, "netlink_set", faulty)
        if not napictl("apply", "--clear-overrides", expect=None).code:
            break
        assert host.values() == before
    assert next(calls) == failing > 10


def test_doctor_names_unused_queues_unless_they_are_meant(host, nic, tmp_path):
    assert findings() == []
    nic.table = [0] * SIZE
    admins_rule(nic, queue=1)
    set_(REDIS)
    [finding] = findings()
    assert "RX queue 2," in finding["message"]
    (file := tmp_path / "host.json").write_text(napictl("snapshot").out)
    assert findings("--from", file) == [finding]
    napictl(*finding["fix"].split()[1:])
    assert (shown()[0], findings()) == ("0-2", [])
    set_("--rss-queues 0")
    assert findings() == []
