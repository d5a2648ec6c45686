"""Rounding, limits and resets of the driver's settings, and doctor's checks of them."""

import time

import pytest

from napictl.core.changes import Address, Change
from napictl.core.model import Device
from napictl.profile.load import DEVICE_KEYS
from napictl.registry import kind_of, options
from napictl.state.journal import Journal
from tests.support.daemons import section
from tests.support.faults import before_each_write, count_writes, fail
from tests.support.memory import Clock
from tests.support.rounds import Rounds
from tests.support.running import HOSTS, napictl
from tests.support.trials import with_driver

EVERYTHING = {
    "channels": 3,
    "rx-ring": 1000,
    "tx-ring": '"max"',
    "gro": "false",
    "lro": "true",
    "rx-usecs": 8,
    "tx-usecs": 16,
    "rx-frames": 4,
    "tx-frames": 32,
    "adaptive-rx": "false",
    "adaptive-tx": "false",
    "preset": '"suspend20"',
    "threaded": "true",
    "cpus": '"5,2"',
    "rps-cpus": '"2-3"',
    "rps-flow-count": 64,
    "thread-priority": '"rr:5"',
    "rss-queues": '"0-1"',
    "rss-udp-ports": "true",
    "[[device.queue]]\nids": 2,
    "ports": '"tcp/6379"',
}


def ethtool(host, name, kind):
    return host.nics[name].ethtool[kind]


def test_a_failure_at_each_write_of_every_setting(host, write_profile, monkeypatch):
    napictl("set", "eth1", "--rx-ring", "512", "--rx-usecs", "10", "--preset", "defer20")
    write_profile(section("eth1", "\n".join(f"{k} = {v}" for k, v in EVERYTHING.items())))
    before = host.values()
    for _ in range(2):  # the third queue keeps its CPUs while it is gone, which saves writes
        with monkeypatch.context() as patch:
            log = count_writes(patch)
            napictl("apply", "--clear-overrides")
        napictl("undo")
    written = {key for _, values in log for key in values}
    assert written >= {setting.name for setting in options(Device, front_ends=False)}
    for step in range(len(log)):
        with monkeypatch.context() as patch:
            before_each_write(patch, lambda n, step=step: n == step and fail())
            napictl("apply", "--clear-overrides", expect=1)
        assert host.values() == before, log[step]


def test_a_rounded_value_is_drift_only_once_it_is_changed(host, write_profile, monkeypatch):
    write_profile(section("eth0", "rx-ring = 1000"))
    result = napictl("apply", "--json")
    assert "rx-ring 1000 is rounded to 1024" in result.err
    assert [(c["old"], c["new"]) for c in result.json["changes"]] == [(256, 1024)]
    log = count_writes(monkeypatch)
    napictl("diff")
    napictl("apply")
    assert (Rounds(host).run(), log) == ([], [])
    ethtool(host, "eth0", "rings")["rx"] = 992
    napictl("diff", expect=3)


def test_the_daemon_learns_a_rounding_itself(host, write_profile):
    write_profile(section("eth0", "rx-ring = 250\ntx-ring = 500"))
    rounds = Rounds(host)
    assert rounds.run() == rounds.run() == []
    [repair] = (entry.message for entry in rounds.log if entry.event == "repair")
    assert repair == "eth0: set tx-ring 512 (1 value)"


def test_damaged_roundings_cost_one_more_write(host):
    napictl("set", "eth0", "--rx-ring", "1000")
    Journal().replace("rounded.json", "{")
    napictl("diff", expect=3)
    napictl("apply")
    napictl("diff")


@pytest.mark.parametrize(
    ("setting", "old", "new", "found", "rounded"),
    [
        ("rx-ring", 256, 520, 1024, True),
        ("rx-ring", 256, 8, 64, True),
        ("rx-ring", 256, 250, 256, True),
        ("rx-ring", 4032, 4096, 4032, True),
        ("rx-ring", 256, 512, 256, False),
        ("rx-ring", 256, 300, 256, False),
        ("rx-ring", 1024, 512, 1024, False),
        ("rx-ring", 1024, 100, 1024, False),
        ("rx-ring", 512, 4096, 256, False),
        ("rx-usecs", 50, 51, 50, True),
        ("rx-usecs", 3012, 3000, 3012, True),
        ("rx-usecs", 64, 100, 64, False),
        ("tx-frames", 0, 1, 0, False),
        ("tx-frames", 1, 0, 1, False),
        ("adaptive-rx", "off", "on", "off", False),
        ("rps-cpus", "", "0-3", "0-1", True),
        ("rps-cpus", "", "0-3", "", False),
        ("rps-cpus", "4", "0-3", "4", False),
    ],
)
def test_what_counts_as_rounding(setting, old, new, found, rounded):
    change = Change("key", "eth0", setting, "*", Address(), old, new)
    assert kind_of(setting).is_rounding(change, found) is rounded


def test_a_value_past_the_limit_writes_nothing(host, monkeypatch):
    log = count_writes(monkeypatch)
    refusal = napictl("set", "eth0", "--channels", "3", "--tx-ring", "1025", expect=1).err
    assert "tx-ring can be at most 1024" in refusal and log == []


def test_undo_restores_what_one_reset_took_from_another(host):
    napictl("set", "eth1", "--rx-ring", "512", "--rx-usecs", "10", "--preset", "defer20")
    before = host.values()
    napictl("set", "eth1", "--channels", "3")
    assert ethtool(host, "eth1", "rings")["rx"] == 256
    napictl("undo")
    assert host.values() == before


def test_a_value_that_a_later_reset_wipes_fails_the_command(host, monkeypatch):
    before, kind = host.values(), kind_of("lro")

    def write(host, address, values, real=kind.write):
        real(host, address, values)
        ethtool(host, "eth0", "rings")["rx"] = 256

    monkeypatch.setattr(kind, "write", write)
    refusal = napictl("set", "eth0", "--rx-ring", "512", "--lro", "on", expect=1).err
    assert "can't combine rx-ring 512" in refusal and host.values() == before


def test_the_next_port_is_reset_only_once_the_link_is_back(host, monkeypatch):
    clock, times = Clock(monkeypatch), []
    monkeypatch.setattr("time.monotonic", lambda: clock.now_ns / 1e9)
    read = host.read

    def with_carrier(path):
        if path.endswith("/carrier"):
            return "0" if times and clock.now_ns < times[-1] + 3e9 else "1"
        return read(path)

    monkeypatch.setattr(host, "read", with_carrier)
    before_each_write(monkeypatch, lambda n: times.append(clock.now_ns))
    napictl("set", "eth0", "eth1", "--rx-ring", "512")
    assert 3e9 <= times[1] - times[0] < 4e9 and clock.now_ns == times[1]


@pytest.mark.parametrize(
    ("driver", "key", "value", "resets"),
    [
        ("ice", "rx-ring", "512", True),
        ("ice", "lro", "on", True),
        ("vmxnet3", "lro", "on", False),
        ("ice", "adaptive-rx", "off", False),
        ("mlx5_core", "adaptive-rx", "off", True),
    ],
)
def test_a_reset_is_announced_and_only_reported_by_the_daemon(
    host, write_profile, driver, key, value, resets
):
    with_driver(host, "eth0", driver)
    Rounds(host).run()  # the device has appeared
    write_profile(section("eth0", f'{key} = "{value}"\nrx-frames = 4\ngro = "off"'))
    assert (f"changing {key} resets the NIC" in napictl("apply", "-n").err) is resets
    problems = Rounds(host).run()
    assert [f"has {key} " in problem for problem in problems] == [True] * resets
    left = napictl("diff", "--json", expect=3 * resets).json["changes"]
    assert [change["setting"] for change in left] == [key] * resets


def test_only_all_shows_them_and_with_limits(host):
    napictl("set", "eth0", "--queues", "1", "--rps-flow-count", "60", "--threaded", "on")
    napictl("set", "eth0", "--queues", "1", "--thread-priority", "9")
    [plain] = napictl("show", "eth0", "--json").json["devices"]
    [full] = napictl("show", "eth0", "--json", "--all").json["devices"]
    assert "channels" in plain and not {"rx_ring", "gro", "limits"} & plain.keys()
    assert (full["rx_ring"], full["limits"]["rx_ring"]) == (256, {"max": 4096, "fixed": False})
    assert [q.get("rps_flow_count") for q in full["queues"]] == [0, 64, None, None]
    assert [napi["thread_priority"] for napi in full["napis"]] == [None, 9]
    text = napictl("show", "eth0", "--all").out
    assert "channels 2 (at most 3)" in text and "rps-flow-count 0 (rx 0); 64 (rx 1)" in text


def test_an_export_leaves_out_defaults_and_what_the_driver_chooses(host):
    napictl("set", "eth0", "--adaptive-tx", "off", "--threaded", "on")
    [exported] = napictl("export", "eth0", "--json").json["device"]
    assert {"rx-ring", "adaptive-rx", "tx-usecs"} <= exported.keys() <= set(DEVICE_KEYS)
    assert not {"rx-usecs", "rps-cpus", "thread-priority"} & exported.keys()


def test_a_priority_needs_threads_and_a_spinning_one_earns_a_warning(host, monkeypatch):
    assert "no NAPI thread" in napictl("set", "eth0", "--thread-priority", "5", expect=1).err
    assert "not a priority" in napictl("set", "eth0", "--thread-priority", "100", expect=2).err
    napictl("set", "eth0", "--thread-priority", "normal")
    napictl("set", "eth0", "--threaded", "on")
    for napi in host.nics["eth0"].napis:
        napi["threaded"] = 2
    assert "starves" in napictl("set", "eth0", "--thread-priority", "5", "-n").err


def test_an_old_snapshot_has_none_of_them():
    recorded = ("--from", HOSTS / "mlx5-two-nodes.json")
    assert napictl("show", "--all", "--json", *recorded).json["devices"][0]["rx_ring"] is None


def test_a_key_like_no_other_gets_no_suggestion(host, write_profile):
    write_profile(section("eth0", "mtu = 9000"))
    assert "nearest" not in napictl("check", expect=2).err


@pytest.mark.parametrize(
    ("dropped", "ring", "severity", "fix"),
    [
        (50, 256, "info", "napictl set eth0 --rx-ring max"),
        (50_000, 256, "warning", "napictl set eth0 --rx-ring max"),
        (50_000, 4096, "info", "napictl set eth0 --channels 3"),
    ],
)
def test_doctor_finds_ring_overruns(host, tmp_path, dropped, ring, severity, fix):
    def overruns(*source):
        listed = napictl("doctor", "--json", *source, expect=None).json["findings"]
        return [(f["severity"], f["fix"]) for f in listed if f["id"] == "ring-overruns"]

    assert overruns() == []
    ethtool(host, "eth0", "rings")["rx"] = ring
    for name, count in (("rx_packets", 10**6), ("rx_missed_errors", dropped)):
        host._files[f"{host.nics['eth0'].path}/statistics/{name}"] = str(count)
    (tmp_path / "host.json").write_text(napictl("snapshot").out)
    assert overruns() == overruns("--from", tmp_path / "host.json") == [(severity, fix)]


def test_the_daemon_does_not_take_its_own_failing_writes_for_a_restart(
    host, write_profile, monkeypatch
):
    """The kernel announces a write of coalescing, even one that the driver ignores."""
    write_profile(section("eth0", 'rx-usecs = 8\ngro = "off"'))
    monkeypatch.setattr("napictl.daemon.backoff.FIRST_RETRY_S", 3600.0)
    rounds, ifindex, writes = Rounds(host), host.nics["eth0"].link["ifindex"], []

    def announce(*arguments):
        writes.append(arguments)
        rounds.events[ifindex] = time.monotonic()

    monkeypatch.setattr(host, "netlink_set", announce)
    for _ in range(3):
        assert (len(rounds.run()), len(writes)) == (2, 3)  # one withdraws the wish for gro
    monkeypatch.delattr(host, "netlink_set")
    rounds.events[ifindex] = time.monotonic()
    assert rounds.run() == []
