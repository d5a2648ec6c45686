"""The installed units, through real boots with systemd as PID 1 and irqbalance running."""

import json
import os
import re
import signal
import socket
import subprocess
import sys
import time
from contextlib import contextmanager
from pathlib import Path

import pytest

from napictl.state.journal import Journal
from tests.lab.guest.nics import NICS
from tests.support import rawnetlink
from tests.support.daemons import overwrite, problem, state
from tests.support.findings import findings
from tests.support.namespaces import flap, sh
from tests.support.programs import busy_polled_share, started
from tests.support.rawnetlink import SUSPEND20, timings
from tests.support.running import eventually, napictl
from tests.vm import flows, knobs
from tests.vm.ethtool import has
from tests.vm.irqs import affinity, vectors

GUEST = {"systemd": True, "alone": True, "exclusive": True}

RENAMED, SPARE, LATE = (NICS[driver] for driver in ("virtio_net", "e1000e", "vmxnet3"))
DEFER50 = (100, 50_000, 0)
SHIPPED_DROP_IN = "/usr/local/share/napictl/reach-apps.conf"
DROP_IN = "/etc/systemd/system/napictl.service.d/reach-apps.conf"
LINK_DROP_IN = "/etc/systemd/network/99-default.link.d/usecs.conf"

DEVICES = """
[[device]]
match = {{ name = "{renamed}" }}
preset = "suspend20"
threaded = "on"
channels = 3
cpus = "3,1,2"
other-cpus = "0,3"
rx-ring = 128
rps-cpus = "1"
rps-flow-count = 64
thread-priority = 5
rss-queues = "1"
rss-udp-ports = "off"

[[device]]
match = {{ driver = "netdevsim" }}
optional = true

[[device.queue]]
ids = "1"
ports = "tcp/6379"

[[device]]
match = {{ driver = "vmxnet3" }}
preset = "defer50"
cpus = "2"
tx-ring = 1024
lro = "off"

[[device]]
match = {{ driver = "e1000e" }}
rx-usecs = 100
gro = "off"
"""
RENAMED_HAS = {"rx-ring": "128", "rps-cpus": "1", "rps-flow-count": "64", "thread-priority": "5"}
LATE_HAS = {"tx-ring": "1024", "lro": "off"}

# Emulation is slow, so both timeouts are ten times the usual.
MEMCACHED = """
[[device]]
match = { driver = "virtio_net" }
channels = 1
preset = "suspend200"
irq-suspend-timeout = "200ms"

[[app]]
unit = "memcached.service"
preset = "suspend200"
"""

ADMINS_POLICY = '#!/bin/sh\necho "$2" >>/run/irqbalance/asked\n'


def write(path, text):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Path(path).write_text(text)


def unit(name, key):
    return sh(f"systemctl show --value --property={key} {name}").strip()


def journal(match):
    sh("journalctl --sync")
    return [json.loads(line) for line in sh(f"journalctl -b -o json {match}").splitlines()]


def configure_irqbalance(interval):
    arguments = f"--interval={interval} --policyscript=/usr/local/bin/admins-policy -i 9 -i 0 -i 8"
    write("/etc/default/irqbalance", f'IRQBALANCE_ARGS="{arguments}"\n')


def renamed_nic():
    """The timings, and the CPUs of each RX queue's IRQ and thread and of the remaining IRQ."""
    try:
        irqs = {name.partition("-")[2]: affinity(irq) for name, irq in vectors(RENAMED).items()}
        napis = {napi["id"]: napi for napi in rawnetlink.napis(RENAMED.name)}
        rx = [napis[q["napi_id"]] for q in rawnetlink.queues(RENAMED.name) if q["type"] == 0]
        return (
            set(timings(RENAMED.name)),
            [irqs[f"input.{number}"] for number in range(len(rx))],
            [os.sched_getaffinity(napi["pid"]) for napi in rx],
            irqs["config"],
        )
    except (OSError, LookupError):  # it is being reset
        return None


AS_IN_THE_PROFILE = ({SUSPEND20}, ["3", "1", "2"], [{3}, {1}, {2}], "0,3")


def late_nic():
    pins = {affinity(irq) for name, irq in vectors(LATE).items() if "rxtx" in name}
    return set(timings(LATE.name)), pins


def restored(what, condition):
    start = time.monotonic()
    eventually(condition)
    print(f"\n{what}: back after {time.monotonic() - start:.1f} s")


@contextmanager
def until_irqbalance_places():
    """Ends once it has narrowed an IRQ that nobody pinned, as it does for all after a rescan."""
    [control] = (irq for name, irq in vectors(LATE).items() if "event" in name)
    write(f"/proc/irq/{control}/smp_affinity_list", "0-3")
    yield str(control)
    eventually(lambda: affinity(control) != "0-3")


def a_full_round_of_irqbalance():
    pid = int(unit("irqbalance", "MainPID"))
    with until_irqbalance_places() as control:
        rescans = asked().count(control)
        eventually(lambda: os.kill(pid, signal.SIGHUP) or asked().count(control) > rescans)


def asked():
    """The IRQs that reached the admin's own policy script."""
    path = Path("/run/irqbalance/asked")
    return path.read_text().split() if path.exists() else []


@pytest.fixture(autouse=True)
def logs():
    yield
    print(sh("journalctl -b -n 25 -o short-monotonic -t napictl -t systemd"))


def with_the_daemon():
    sh("make install")
    write("/etc/napictl.d/50-nics.toml", DEVICES.format(renamed=RENAMED.name))
    write("/usr/local/bin/admins-policy", ADMINS_POLICY)
    os.chmod("/usr/local/bin/admins-policy", 0o755)
    configure_irqbalance(interval=1)
    write(LINK_DROP_IN, "[Link]\nRxCoalesceSec=150us\n")
    late = "/etc/systemd/network/80-vmxnet3.network.d/late.conf"
    write(late, "[Link]\nActivationPolicy=manual\n")
    sh("systemctl enable --no-reload napictl irqbalance")


after_a_boot_with_the_daemon = pytest.mark.reboot(prepare=with_the_daemon)


@after_a_boot_with_the_daemon
def test_the_daemon_serves_a_renamed_nic_and_a_late_one():
    assert RENAMED.name.startswith("enp")
    eventually(lambda: renamed_nic() == AS_IN_THE_PROFILE)
    eventually(lambda: "is down" in unit("napictl", "StatusText"))
    LATE.configure()
    restored("late link", lambda: late_nic() == ({DEFER50}, {"2"}))
    eventually(lambda: unit("napictl", "StatusText") == "keeps 3 devices")
    assert has(RENAMED.name, RENAMED_HAS) and has(LATE.name, LATE_HAS)
    assert has(SPARE.name, {"rx-usecs": "100", "gro": "off"})
    assert (unit("napictl", "NRestarts"), unit("napictl", "DropInPaths")) == ("0", "")
    assert journal(f"NAPICTL_EVENT=repair NAPICTL_TARGET={LATE.name}")


@after_a_boot_with_the_daemon
def test_the_daemon_steers_from_its_sandbox():
    assert (set(flows.table(RENAMED.name)), flows.udp_ports(RENAMED.name)) == ({1}, set())


@after_a_boot_with_the_daemon
@pytest.mark.kernels("series")
def test_the_daemon_makes_flow_rules_from_its_sandbox():
    before = set(os.listdir("/sys/class/net"))
    knobs.add_netdevsim(1, ports=1, queues=2)
    try:
        sh("udevadm settle")
        [name] = set(os.listdir("/sys/class/net")) - before
        eventually(lambda: list(flows.rules(name).values()) == [(6379, 1)] * 2)
        assert set(flows.table(name)) == {0}
    finally:
        knobs.delete_netdevsim(1)


@after_a_boot_with_the_daemon
def test_doctor_knows_the_link_file_that_udev_applied():
    finding = findings(SPARE.name)["link-file-competes"]
    assert finding["severity"] == "warning"
    assert f"RxCoalesceSec=150us from {LINK_DROP_IN}" in finding["message"]
    os.unlink(LINK_DROP_IN)


@after_a_boot_with_the_daemon
def test_the_running_unit_is_rated_3_or_better():
    print(sh("systemd-analyze security --threshold=30 napictl.service").splitlines()[-1])


@after_a_boot_with_the_daemon
def test_the_values_come_back():
    flap(LATE.name)
    restored("flap", lambda: late_nic() == ({DEFER50}, {"2"}))
    sh(f"ethtool -L {RENAMED.name} combined 2")  # virtio_net rewrites the affinities
    restored("channels", lambda: renamed_nic() == ({SUSPEND20}, ["3", "1"], [{3}, {1}], "0,3"))
    problem("has 2 channels, not 3")
    overwrite(LATE.name)
    restored("overwrite", lambda: late_nic() == ({DEFER50}, {"2"}))
    device = Path("/sys/class/net", RENAMED.name, "device").resolve()
    for action in ("unbind", "bind"):
        Path("/sys/bus/virtio/drivers/virtio_net", action).write_text(device.name)
    restored("rebind", lambda: renamed_nic() == AS_IN_THE_PROFILE)
    eventually(lambda: has(RENAMED.name, RENAMED_HAS))


@after_a_boot_with_the_daemon
def test_irqbalance_leaves_the_daemon_nothing_to_repair():
    a_full_round_of_irqbalance()
    eventually(lambda: renamed_nic() == AS_IN_THE_PROFILE and not state().problems)
    repairs = state().repairs
    a_full_round_of_irqbalance()
    assert (renamed_nic(), state().repairs) == (AS_IN_THE_PROFILE, repairs)


@after_a_boot_with_the_daemon
def test_a_transient_timer_reverts_after_the_session_is_killed_and_it_stays_so():
    sh("systemctl stop napictl")  # or it might stand in for the timer
    assert Path("/run/napictl/pinned-irqs").exists()
    write("/etc/napictl.d/60-bad.toml", '[[device]]\nmatch.driver = "vmxnet3"\npreset = "base"\n')
    script = "napictl apply --revert-after 3 && touch /run/applied; sleep 600"
    sh(f"systemd-run --unit=session --collect sh -c '{script}'")
    eventually(Path("/run/applied").exists)
    sh("systemctl kill --signal=KILL session")
    eventually(lambda: not Journal().numbers())
    eventually(lambda: "reverted, as nobody" in sh("journalctl -b -u napictl-revert-*"))
    sh("systemctl start napictl")
    flap(LATE.name)
    eventually(lambda: late_nic() == ({DEFER50}, {"2"}))


@after_a_boot_with_the_daemon
def test_the_sandboxed_daemon_comes_back_after_its_folder_is_deleted():
    sh("rm -r /run/napictl")
    assert eventually(state).pid == int(unit("napictl", "MainPID"))


@after_a_boot_with_the_daemon
def test_a_reload_fails_on_a_broken_profile_and_names_what_apps_need():
    pid = unit("napictl", "MainPID")
    write("/etc/napictl.d/60-bad.toml", "[[devise]]\n")
    assert subprocess.run(["systemctl", "reload", "napictl"]).returncode
    write("/etc/napictl.d/60-bad.toml", '[[app]]\nunit = "systemd-networkd"\npreset = "base"\n')
    sh("systemctl reload napictl")
    assert f"copy {SHIPPED_DROP_IN} to {DROP_IN}" in problem("no permission")
    assert DROP_IN in state().cannot_guard
    assert unit("napictl", "MainPID") == pid


def with_the_oneshots():
    Path("/etc/napictl.d/60-bad.toml").unlink(missing_ok=True)
    write("/etc/systemd/system/napictl@.service.d/wait.conf", "[Service]\nEnvironment=WAIT=300\n")
    sh("systemctl disable --no-reload napictl")
    sh(f"systemctl enable --no-reload napictl@{RENAMED.name} napictl@{LATE.name}")


after_a_boot_with_the_oneshots = pytest.mark.reboot(prepare=with_the_oneshots)


@after_a_boot_with_the_oneshots
def test_the_oneshots_serve_a_renamed_nic_and_a_late_one():
    assert state() is None
    eventually(lambda: unit(f"napictl@{RENAMED.name}", "ActiveState") == "active")
    assert renamed_nic() == AS_IN_THE_PROFILE
    assert unit(f"napictl@{LATE.name}", "ActiveState") == "activating"
    LATE.configure()
    eventually(lambda: unit(f"napictl@{LATE.name}", "ActiveState") == "active")
    assert late_nic() == ({DEFER50}, {"2"})
    assert has(RENAMED.name, RENAMED_HAS) and has(LATE.name, LATE_HAS)


@after_a_boot_with_the_oneshots
def test_pins_hold_through_rounds_of_irqbalance_and_the_admins_script_gets_the_rest():
    a_full_round_of_irqbalance()
    Path("/run/irqbalance/asked").unlink()
    for _ in range(2):
        a_full_round_of_irqbalance()
        assert (renamed_nic(), late_nic()) == (AS_IN_THE_PROFILE, ({DEFER50}, {"2"}))
    assert {str(irq) for irq in vectors(SPARE).values()} <= set(asked())
    assert not {str(irq) for irq in vectors(RENAMED).values()} & set(asked())


@after_a_boot_with_the_oneshots
def test_a_pin_holds_in_the_interval_that_ignores_sighup_and_undo_releases_it():
    configure_irqbalance(interval=3)
    sh("systemctl restart irqbalance")
    pid, other = unit("irqbalance", "MainPID"), vectors(SPARE)[SPARE.name]
    with until_irqbalance_places():
        napictl("pin", SPARE.name, "--other-cpus", "0,3")  # irqbalance would never choose two
    assert affinity(other) == "0,3"
    with socket.socket(socket.AF_UNIX) as irqbalance:
        irqbalance.settimeout(60)
        irqbalance.connect(f"/run/irqbalance/irqbalance{pid}.sock")
        irqbalance.send(b"setup")
        admins_bans = re.findall(rb"IRQ ([0-9]+)", irqbalance.recv(4096))
    assert set(admins_bans) == {b"9", b"0", b"8"}
    Path("/run/irqbalance/asked").unlink()
    napictl("undo")
    eventually(lambda: str(other) in asked())
    assert unit("irqbalance", "MainPID") == pid


def with_memcached():
    os.unlink("/etc/napictl.d/50-nics.toml")
    write("/etc/napictl.d/50-memcached.toml", MEMCACHED)
    write(DROP_IN, Path(SHIPPED_DROP_IN).read_text())
    write("/etc/memcached.conf", "-u memcache\n-t 1\n")
    sh(f"systemctl disable --no-reload napictl@{RENAMED.name} napictl@{LATE.name} irqbalance")
    sh("systemctl enable --no-reload napictl memcached")


after_a_boot_with_memcached = pytest.mark.reboot(prepare=with_memcached)


@after_a_boot_with_memcached
def test_a_profile_alone_gives_memcached_suspension_after_boot_and_restart(virtio_net, outside):
    load = ("memcaslap", "-s", f"{RENAMED.address}:11211", "-T", "1", "-c", "64", "-t", "100s")
    for verb in ("is-active", "restart"):
        sh(f"systemctl {verb} memcached")
        eventually(lambda: sh("ss -Hltn sport = 11211"))
        with outside.start(*load, timeout=110) as running:
            restored(f"suspension ({verb})", lambda: busy_polled_share(2000) > 0.5)
            running.stop()
    assert state().problems == ()


@after_a_boot_with_memcached
def test_the_guard_trips_on_loopback_clients_and_recovers(virtio_net, outside):
    def prefers():
        epolls = napictl("app", "show", "--unit", "memcached", "--json").json["epolls"]
        return {epoll["prefer_busy_poll"] for epoll in epolls}

    asker = ("-I", "-S", "tests/support/asker.py")
    flood = (sys.executable, *asker, "flood", "memcached", "127.0.0.1", "200")
    remote = ("python3", *asker, "ask", "memcached", RENAMED.address, "200", "1", "0.1")
    assert (state().cannot_guard, state().trip_count, prefers()) == (None, 0, {"on"})
    with outside.start(*remote, timeout=210) as client:
        eventually(lambda: sh(f"ss -Htn state established dst {RENAMED.peer} sport = 11211"))
        with started(*flood), started(*flood):
            restored("guard", lambda: state().trips)
            assert prefers() == {"off"}
            assert " 0% packet loss" in outside.run("ping", "-c5", "-i0.2", RENAMED.address).stdout
        client.stop()
    assert journal("NAPICTL_EVENT=guard NAPICTL_TARGET=memcached.service")
    eventually(lambda: not state().problems)
    assert prefers() == {"on"}
