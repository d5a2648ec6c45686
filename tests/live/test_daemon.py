"""The daemon puts values back, whatever took them away."""

import os
import signal
import subprocess
from pathlib import Path

import pytest

from napictl.state.daemon import BackOff
from tests.support import rawnetlink
from tests.support.daemons import (
    NEVER,
    add_canary,
    overwrite,
    problem,
    running_daemon,
    section,
    state,
    two_rounds,
)
from tests.support.namespaces import add_veth, flap, sh
from tests.support.rawnetlink import BASE, SUSPEND20, timings
from tests.support.running import eventually, napictl

CHANNELS = section("v0", 'preset = "suspend20"\nchannels = 2')


def tuned(name, queues=4):
    return eventually(lambda: timings(name) == [SUSPEND20] * queues)


def test_it_applies_at_start_and_leaves_the_values_at_stop(v0, write_profile):
    path = write_profile(section(v0))
    with running_daemon() as daemon:
        assert timings(v0) == [SUSPEND20] * 4
        [repair] = daemon.entries("repair")
        assert (repair["target"], len(repair["changes"])) == (v0, 12)
        assert {change["origin"] for change in repair["changes"]} == {path}
        status = napictl("status", "--json").json
        assert status["daemon"]["pid"] == daemon.process.pid
        assert (status["daemon"]["summary"], status["transactions"]) == ("keeps 1 device", [])
    assert timings(v0) == [SUSPEND20] * 4
    assert state() is None
    napictl("reset")
    assert timings(v0) == [BASE] * 4


def test_events_alone_bring_the_values_back(v0, write_profile):
    write_profile(section(v0))
    with running_daemon(interval=NEVER):
        flap(v0)
        tuned(v0)
        sh(f"ethtool -K {v0} gro off")
        eventually(lambda: "pending: v0 has no NAPIs" in state().summary)
        sh(f"ethtool -K {v0} gro on")
        tuned(v0)


def test_a_change_of_channels_is_an_event(v0, write_profile):
    sh(f"ethtool -L {v0} rx 2 tx 2")
    sh("ip link set v1 down")  # without a carrier to drop, only ethtool's group tells
    write_profile(section(v0))
    with running_daemon(interval=NEVER):
        sh(f"ethtool -L {v0} rx 4 tx 4")
        tuned(v0)


def test_a_silent_overwrite_is_found_and_nothing_else_is_written(v0, write_profile):
    write_profile(section(v0))
    with running_daemon() as daemon:
        rawnetlink.napi_set(rawnetlink.napis(v0)[2]["id"], defer_hard_irqs=1)
        tuned(v0)
    assert [len(entry["changes"]) for entry in daemon.entries("repair")] == [12, 1]


def test_a_device_may_come_late_be_renamed_and_come_again(write_profile):
    write_profile(section("lan0"))
    with running_daemon(interval=NEVER):
        problem("matches no device")
        for _ in range(2):
            add_veth()
            sh("ip link set v0 down")
            sh("ip link set v0 name lan0 up")
            tuned("lan0")
            eventually(lambda: not state().problems)
            sh("ip link del lan0")


def test_lost_events_cause_a_round(v0, write_profile):
    write_profile(section(v0))
    add_veth("noise", "noise-peer", queues=1)
    with running_daemon(interval=NEVER) as daemon:
        daemon.process.send_signal(signal.SIGSTOP)
        room = int(Path("/proc/sys/net/core/rmem_default").read_text())
        storm = "".join(f"link set noise mtu {1400 + n % 2}\n" for n in range(room // 500))
        subprocess.run(["ip", "-batch", "-"], input=storm, text=True, check=True)
        flap(v0)
        sockets = Path("/proc/net/netlink").read_text().splitlines()[1:]
        assert any(int(line.split()[8]) for line in sockets), "nothing was dropped"
        daemon.process.send_signal(signal.SIGCONT)
        tuned(v0)


def test_a_new_port_of_a_bridge_is_tuned(v0, write_profile):
    sh("ip link add br0 type bridge")
    write_profile(section("br0"))
    with running_daemon(interval=NEVER):
        assert timings(v0) == [BASE] * 4
        sh(f"ip link set {v0} master br0")
        tuned(v0)


def test_what_one_device_cannot_have_holds_up_nothing_else(v0, write_profile):
    add_veth("w0", "w1")
    write_profile(section(v0, 'preset = "suspend20"\ncpus = "0"') + section("w0"))
    xps = Path("/sys/class/net/v0/queues/tx-0/xps_cpus")
    unpinned = xps.read_text()
    with running_daemon():
        problem("v0 has no interrupts to pin")
        assert timings(v0) == timings("w0") == [SUSPEND20] * 4
        assert xps.read_text() == unpinned  # half a pin is none


def test_a_reload_takes_a_good_profile_and_survives_a_broken_one(v0, write_profile):
    write_profile(section(v0, 'preset = "defer50"'))
    with running_daemon(interval=NEVER) as daemon:
        write_profile(section(v0))
        daemon.reload()
        tuned(v0)
        path = write_profile(section(v0, 'presett = "base"'))
        daemon.reload()
        assert path in problem("the old profiles stay in force")
        flap(v0)
        tuned(v0)
        write_profile(section(v0, 'preset = "base"'))
        daemon.reload()
        eventually(lambda: timings(v0) == [BASE] * 4 and not state().problems)


def test_an_edit_alone_changes_nothing(v0, write_profile):
    add_canary()
    write_profile(section(v0))
    with running_daemon():
        write_profile(section(v0, 'preset = "base"'))
        two_rounds()
        assert timings(v0) == [SUSPEND20] * 4


def test_files_replace_the_folders(v0, write_profile, tmp_path):
    write_profile(section(v0, 'preset = "defer50"'))
    (file := tmp_path / "mine.toml").write_text(section(v0))
    with running_daemon(file):
        assert timings(v0) == [SUSPEND20] * 4
        assert napictl("status", "--json").json["overrides"] == []


def test_channels_are_set_when_a_device_appears_and_only_then(v0, write_profile):
    write_profile(CHANNELS)
    with running_daemon():
        assert timings(v0) == [SUSPEND20] * 2
        sh(f"ethtool -L {v0} rx 3 tx 3")
        problem("v0 has 3 channels, not 2")
        flap(v0)
        tuned(v0, 3)
    with running_daemon():  # a restart is no appearance
        problem("v0 has 3 channels, not 2")
        sh(f"ip link del {v0}")
        add_veth()
        tuned(v0, 2)
        eventually(lambda: not state().problems)


def test_a_reload_never_changes_channels(v0, write_profile):
    with running_daemon() as daemon:
        write_profile(CHANNELS)
        daemon.reload()
        assert "run 'napictl apply'" in problem("v0 has 4 channels, not 2")
        tuned(v0, 4)


def test_it_backs_off_from_a_rival_until_the_next_apply(v0, write_profile):
    add_canary()
    write_profile(section(v0))
    with running_daemon() as daemon:
        eventually(lambda: overwrite(v0) or state().backoffs)
        assert state().backoffs == (BackOff(v0, "gro-flush-timeout"),)
        assert "keeps overwriting gro-flush-timeout" in napictl("status").out
        rawnetlink.napi_set(rawnetlink.napis(v0)[0]["id"], defer_hard_irqs=1)
        two_rounds()
        assert timings(v0) == [(100, 7000, 20_000_000)] * 4  # other settings are still kept
        assert len(daemon.entries("back-off")) == 1
        napictl("apply")
        eventually(lambda: not state().backoffs)
        overwrite(v0)
        tuned(v0)


@pytest.mark.parametrize("keeps_napis", [False, True])
def test_a_flapping_link_is_no_rival(v0, write_profile, keeps_napis):
    write_profile(section(v0))
    with running_daemon(interval=NEVER) as daemon:
        for count in range(12):
            if keeps_napis:  # as a driver that rewrites values in place when it restarts
                daemon.process.send_signal(signal.SIGSTOP)
                overwrite(v0)
                sh(f"ip link set {v0} mtu {1400 + count}")
                daemon.process.send_signal(signal.SIGCONT)
            else:
                flap(v0)
            tuned(v0)
    assert daemon.entries("back-off") == []


def test_a_dry_run_only_tells(v0, write_profile):
    write_profile(CHANNELS)
    with running_daemon("--dry-run", wait=False) as daemon:
        eventually(lambda: len(daemon.entries("dry-run")) == 2)
    assert "would set channels 2" in daemon.entries("dry-run")[0]["message"]
    assert timings(v0) == [BASE] * 4
    assert not os.path.exists("/run/napictl")


def test_it_works_in_a_named_namespace(v0, write_profile):
    write_profile(section(v0))
    sh("ip netns add blue")
    sh("ip -n blue link add v0 type veth peer name v1")
    sh("ip netns exec blue ethtool -K v0 gro on")
    with running_daemon("--netns", "blue", interval=NEVER):
        sh("ip -n blue link set v0 up")
        eventually(lambda: state().repairs)
        [device] = napictl("show", v0, "--netns", "blue", "--json").json["devices"]
        assert {napi["irq_suspend_timeout_ns"] for napi in device["napis"]} == {20_000_000}
        assert timings(v0) == [BASE] * 4


def test_what_stops_it_from_starting(write_profile):
    assert "100ms or more" in napictl("daemon", "--interval", "1ms", expect=2).err
    assert "cannot read /missing.toml" in napictl("daemon", "/missing.toml", expect=2).err
    with running_daemon() as daemon:
        assert f"as PID {daemon.process.pid}" in napictl("daemon", expect=1).err
        assert state().summary == "keeps nothing"
